"""The SageMaker target: what SageMaker can express, and `to_sagemaker`. Its SDK is imported only when used."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from headrace.errors import require
from headrace.graph.artifacts import Artifact
from headrace.graph.component import Component
from headrace.graph.expressions import Reference
from headrace.runtime.machine import is_gpu_instance
from headrace.targets.arguments import ArgumentBuilder
from headrace.targets.checkup import Checkup
from headrace.targets.client import Client
from headrace.targets.commands import needs_headrace
from headrace.targets.cron import CronFields
from headrace.targets.exporting import single_job
from headrace.targets.packaging import image_for_gpu_machine
from headrace.targets.profile import step_setting
from headrace.targets.program import Job, Program, Schedule
from headrace.targets.sagemaker.contract import LONGEST_ARGUMENT, MOST_WORDS, SageMakerContract
from headrace.targets.sagemaker.policy import warn_of_workgroup_results
from headrace.targets.sagemaker.profile import SageMakerProfile
from headrace.targets.target import Target

_SECONDS_TO_FAIL = 600  # before its deadline, at which a step ends itself


class SageMaker(Target[SageMakerProfile]):
    """Compiles to a pipeline definition of processing and training jobs, and starts it through boto3."""

    profile_type = SageMakerProfile
    contract = SageMakerContract()
    longest_argument = LONGEST_ARGUMENT
    most_arguments = MOST_WORDS
    mounts_as_root = True
    reads_values_file = True
    runs_commands = True
    carries_only_folders = True

    def render(self, program: Program[SageMakerProfile], schedule: Schedule | None) -> dict[str, str]:
        require("sagemaker", "compiling for sagemaker")
        warn_of_workgroup_results(program)
        with _without_aws():
            from headrace.targets.sagemaker.compiler import render

            return render(program, schedule)

    def client(self, profile: SageMakerProfile) -> Client[SageMakerProfile]:
        require("boto3", "working with sagemaker")
        from headrace.targets.sagemaker.client import SageMakerClient

        return SageMakerClient(profile)

    def examine(self, program: Program[SageMakerProfile], checkup: Checkup) -> None:
        from headrace.targets.sagemaker.doctor import examine

        examine(program, checkup)

    def cron(self, fields: CronFields) -> str:
        if fields.weekdays and fields.days != "*":
            raise ValueError("EventBridge takes days of the month or of the week, and not both.")
        days, names = ("?", fields.weekday_names) if fields.weekdays else (fields.days, "?")
        return f"cron({fields.minutes} {fields.hours} {days} {fields.months} {names} *)"

    def tests_in_container(self, has_exit: bool) -> bool:
        """It starts nothing that waits for a step in a branch not taken, so with `on_exit` it gets no branches."""
        return has_exit

    def can_test(self, family: str, reference: Reference, from_training: bool) -> bool:
        """Only a processing job has a property file."""
        return super().can_test(family, reference, from_training) and not from_training

    def can_mount(self, name: str, kind: type[Artifact], location: str | None, profile: SageMakerProfile) -> bool:
        """A channel cannot agree to pay."""
        return not profile.requester_pays and (location is None or location.startswith("s3://"))

    def mounted_location(self, kind: type[Artifact], location: str) -> str:
        """It takes a URI as a prefix, so without a slash a registry's version 1 would bring 10 too."""
        is_folder = kind.layout == "folder" and not location.endswith((".tar.gz", ".tgz"))
        return f"{location.rstrip('/')}/" if is_folder else location

    def complete(self, job: Job, program: Program[SageMakerProfile], builder: ArgumentBuilder) -> None:
        """Its own time limit stops a job, which is not the failure that `on_exit` waits for."""
        job.plan.timeout = job.step.timeout
        if not job.step.timeout and any(step.at_exit for step in program.graph.steps.values()):
            job.plan.timeout = job.deadline - _SECONDS_TO_FAIL
        job.plan.secrets = job.step.secrets
        if is_gpu_instance(step_setting(program.profile, job.step, "instance_type") or ""):
            job.image = image_for_gpu_machine(job, program.profile)

    def check_bare(self, job: Job) -> None:
        """It repeats no failed job, fills in no secret, and stops a late job without failing it."""
        for key in ("retries", "secrets", "timeout"):
            if getattr(job.step, key):
                raise needs_headrace(job.step, self.name, f"`{key}`")


def to_sagemaker(
    component: Component | str,
    inputs: dict[str, Any],
    *,
    role: Any,
    storage_root: Any,
    name: str | None = None,
    image: str | None = None,
    images: str | None = None,
    resources: dict[str, Any] | None = None,
    instance_type: Any = None,
) -> Any:
    """Turn a component into a step of a pipeline that is written with the SageMaker SDK.

    An input is a value, an S3 URI, or a pipeline variable. The step's `output(NAME)` is such a variable: an artifact's
    URI, or a processing step's value for a condition. `instance_type` is a name or a pipeline variable, and by
    default the first type that fits `resources`.
    """
    require("sagemaker", "to_sagemaker")
    from headrace.targets.sagemaker.export import exported_step

    profile = SageMakerProfile.model_construct(target="sagemaker", images=images)
    job = single_job(component, profile, image, resources, name, as_step=True)
    return exported_step(job, profile, inputs, role, storage_root, instance_type)


@contextmanager
def _without_aws() -> Iterator[None]:
    """Hide the account from the sagemaker SDK. It makes clients as it is imported, which would look for credentials."""
    import boto3

    before = dict(os.environ)
    session = boto3.DEFAULT_SESSION
    for name in [name for name in before if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="unused",
        AWS_SECRET_ACCESS_KEY="unused",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        MLFLOW_DISABLE_TELEMETRY="true",
    )
    boto3.DEFAULT_SESSION = None
    logging.disable(logging.INFO)
    placeholder = logging.NullHandler()
    logging.root.addHandler(placeholder)  # or the SDK turns on every library's log for good
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)
        boto3.DEFAULT_SESSION = session
        logging.disable(logging.NOTSET)
        logging.root.removeHandler(placeholder)
