"""SageMaker's instance types: their sizes, their disks, and which kind of job has them."""

from functools import cache
from typing import Any

import botocore.session

from headrace import events
from headrace.graph.model import Step
from headrace.runtime.machine import has_own_disk
from headrace.targets.packaging import first_fitting_machine, machine_sizes
from headrace.targets.profile import step_setting
from headrace.targets.program import Unsupported
from headrace.targets.sagemaker.profile import SageMakerProfile

# Cores, GiB and GPUs; the cheaper first.
_USUAL = machine_sizes(
    {
        "ml.m5.xlarge": (4, 16, 0),
        "ml.m5.2xlarge": (8, 32, 0),
        "ml.m5.4xlarge": (16, 64, 0),
        "ml.m5.12xlarge": (48, 192, 0),
        "ml.m5.24xlarge": (96, 384, 0),
        "ml.r5.24xlarge": (96, 768, 0),
        "ml.g5.xlarge": (4, 16, 1),
        "ml.g5.2xlarge": (8, 32, 1),
        "ml.g5.4xlarge": (16, 64, 1),
        "ml.g5.8xlarge": (32, 128, 1),
        "ml.g5.16xlarge": (64, 256, 1),
        "ml.g5.12xlarge": (48, 192, 4),
        "ml.g5.24xlarge": (96, 384, 4),
        "ml.g5.48xlarge": (192, 768, 8),
    }
)
_KNOWN = _USUAL | machine_sizes(
    {
        "ml.m5.large": (2, 8, 0),
        "ml.c5.xlarge": (4, 8, 0),
        "ml.c5.2xlarge": (8, 16, 0),
        "ml.c5.4xlarge": (16, 32, 0),
        "ml.c5.9xlarge": (36, 72, 0),
        "ml.g4dn.xlarge": (4, 16, 1),
        "ml.g4dn.2xlarge": (8, 32, 1),
        "ml.g4dn.4xlarge": (16, 64, 1),
        "ml.g4dn.12xlarge": (48, 192, 4),
        "ml.p4d.24xlarge": (96, 1152, 8),
    }
)
# The GB of an instance's own disk, where it is known.
_DISKS = {
    "g4dn": {"": 125, "2": 225, "4": 225, "8": 900, "12": 900, "16": 900},
    "g5": {"": 250, "2": 450, "4": 600, "8": 900, "16": 1_900, "12": 3_800, "24": 3_800, "48": 7_600},
    "g6": {"": 250, "2": 450, "4": 600, "8": 900, "16": 1_880, "12": 3_760, "24": 3_760, "48": 7_520},
    "p4d": {"24": 8_000},
}
_FIX = "Give the step an `instance_type` in the profile."


def cluster(step: Step, profile: SageMakerProfile, kind: str) -> dict[str, Any]:
    """Choose a step's instances and volume, as a request has them. `kind` is `Processing` or `Training`."""
    name = _instance_type(step, profile, kind)
    family, _, size = name.removeprefix("ml.").partition(".")
    disk = _DISKS.get(family, {}).get(size.removesuffix("xlarge"))
    volume = profile.volume_gb
    if disk and volume > disk:
        events.warn(f"step '{step.name}' gets the {disk} GB of {name}'s own disk, and not the {volume} of `volume_gb`.")
        volume = disk
    config = {"InstanceType": name, "InstanceCount": step.resources.workers, "VolumeSizeInGB": volume}
    key = profile.volume_kms_key or profile.kms_key
    if key and not has_own_disk(name):  # an instance's own disk is encrypted in hardware, and a key for it is refused
        config["VolumeKmsKeyId"] = key
    return config


def _instance_type(step: Step, profile: SageMakerProfile, kind: str) -> str:
    name = step_setting(profile, step, "instance_type")
    unknown = [choice for choice in profile.instance_types if choice not in _KNOWN]
    if unknown:
        raise Unsupported(step, "sagemaker", f"the size of {unknown[0]}, in `instance_types`, is not known. {_FIX}")
    if name and name not in _offered(kind):
        if name in _offered("Training") | _offered("Processing"):
            raise Unsupported(step, "sagemaker", f"it is a {kind} job, and those cannot run on {name}. {_FIX}")
        events.warn(f"step '{step.name}' is to run on {name}, which this version of botocore does not know.")
    if name and name not in _KNOWN:
        if step.resources.gpus and name.startswith(("ml.p2.", "ml.p3")):
            events.warn(f"the GPUs of {name} are older than the T4, which is the least that the GPU image needs.")
        return str(name)
    allowed = [name] if name else [choice for choice in profile.instance_types or _USUAL if choice in _offered(kind)]
    return first_fitting_machine(step, {choice: _KNOWN[choice] for choice in allowed}, "sagemaker", _FIX)


@cache
def _offered(kind: str) -> set[str]:
    """Give the instance types that a kind of job can run on, as far as botocore knows."""
    return set(botocore.session.get_session().get_service_model("sagemaker").shape_for(f"{kind}InstanceType").enum)
