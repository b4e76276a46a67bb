"""Compiling: offline, and to the same bytes each time."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from headrace import events
from headrace.errors import require
from headrace.graph.binding import Binding
from headrace.targets.lowering import lower
from headrace.targets.profile import Profile
from headrace.targets.program import Program
from headrace.targets.schedules import plan_schedule

MODULES = {"kfp": "kubeflow", "argo": "argo", "sagemaker": "sagemaker", "azureml": "azureml"}
SDKS = {"kfp": "kfp", "argo": "hera", "sagemaker": "sagemaker", "azureml": "azure.ai.ml"}
_LIST = ".headrace-compiled"  # names the files that the last compile wrote


@dataclass(frozen=True)
class Compiled:
    program: Program
    files: dict[str, str]

    def write(self, folder: Path) -> list[Path]:
        """Files of an earlier compile that this one has not, such as a schedule since removed, are deleted."""
        folder.mkdir(parents=True, exist_ok=True)
        earlier = (folder / _LIST).read_text().split() if (folder / _LIST).is_file() else []
        for name in set(earlier) & set(os.listdir(folder)) - self.files.keys():
            (folder / name).unlink()
        for name, text in {**self.files, _LIST: "".join(f"{name}\n" for name in self.files)}.items():
            (folder / name).write_text(text, encoding="utf-8", newline="\n")
        return [folder / name for name in self.files]


def compile_pipeline(
    binding: Binding, profile: Profile, as_defaults: bool = True, with_schedule: bool = True
) -> Compiled:
    target = profile.target
    with events.warning_once():
        program = lower(binding, profile, as_defaults)
        schedule = plan_schedule(program) if with_schedule else None
        if target != "azureml":
            require(SDKS[target], f"compiling for {target}")
        with _without_aws() if target == "sagemaker" else nullcontext():
            files = import_module(f"headrace.targets.{MODULES[target]}.compiler").render(program, schedule)
    return Compiled(program, files)


@contextmanager
def _without_aws() -> Iterator[None]:
    """The sagemaker SDK makes clients as it is imported, and those would go looking for credentials."""
    import boto3

    before, session = dict(os.environ), boto3.DEFAULT_SESSION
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
    logging.root.addHandler(placeholder := logging.NullHandler())  # or the SDK turns on every library's log for good
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        os.environ.clear()
        os.environ.update(before)
        boto3.DEFAULT_SESSION = session
        logging.disable(logging.NOTSET)
        logging.root.removeHandler(placeholder)
