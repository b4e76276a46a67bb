"""What the machine of a step has: its GPUs, its memory and cores, and on SageMaker its disk.

Most libraries do not see a container's limits, nor say that they have missed its GPU.
"""

import math
import os
import re
from pathlib import Path

from headrace import events
from headrace.errors import HeadraceError
from headrace.runtime.run_context import GPUS_VARIABLE

# NVIDIA's device plug-in sets NVIDIA_VISIBLE_DEVICES to a pod's own GPUs. Images set it to "all", GPU or not.
_NO_PARTICULAR_GPU = ("", "none", "void", "all")

CGROUP = Path("/sys/fs/cgroup")
# Those of OpenMP, which NumPy and LightGBM follow, and of TensorFlow.
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")


def refuse_to_leave_gpus_idle() -> None:
    """Stop a step on a platform that is about to train on the CPU although its container has a GPU.

    A pod has a GPU only if it asked for one. A rented machine may just happen to have one, so there it is a warning.
    """
    is_on_a_platform = GPUS_VARIABLE in os.environ
    is_hidden_on_purpose = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if not is_on_a_platform or is_hidden_on_purpose or not _has_gpu():
        return
    problem = (
        "this step's container has a GPU, and TensorFlow finds none. Run the step in the GPU image, on a node with "
        "NVIDIA's driver; in Kubeflow's SDK, `set_container_image` chooses it. Or give `devices` as CPU:0."
    )
    if "KUBERNETES_SERVICE_HOST" in os.environ:
        raise HeadraceError(problem)
    events.warn(problem)


def _has_gpu() -> bool:
    is_named = os.environ.get("NVIDIA_VISIBLE_DEVICES", "") not in _NO_PARTICULAR_GPU
    return is_named or any(Path("/dev").glob("nvidia[0-9]*"))


def usable_memory() -> int:
    """Give the bytes that the container may use, or else those of the machine."""
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _numbers_in("memory.max") or _numbers_in("memory/memory.limit_in_bytes")
    return min([machine, *limit])


def fit_threads_to_cpu_limit() -> None:
    """Keep libraries from starting a thread for each core of a large node, all of which the limit would throttle."""
    limit = _numbers_in("cpu.max") or _numbers_in("cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")
    if not limit:
        return
    quota, period = limit
    cores = math.ceil(quota / period)
    if cores < (os.cpu_count() or 1):
        for variable in _THREAD_VARIABLES:
            os.environ.setdefault(variable, str(cores))


def _numbers_in(*files: str) -> list[int]:
    """The numbers in some of the cgroup's files. There are none if a file is absent, or says "max" or -1."""
    try:
        words = " ".join((CGROUP / name).read_text() for name in files).split()
    except OSError:
        return []
    return [int(word) for word in words] if all(word.isdecimal() for word in words) else []


def has_own_disk(instance_type: str) -> bool:
    """Say whether a SageMaker instance type has an NVMe disk for a volume. That is encrypted with no key."""
    return bool(re.match(r"ml\.(g\d|p[4-9]|trn|[a-z]+\d+d)", instance_type))


def is_gpu_instance(instance_type: str) -> bool:
    """Say whether one of SageMaker's instance types has GPUs."""
    return bool(re.match(r"ml\.(g|gr|p)\d", instance_type))
