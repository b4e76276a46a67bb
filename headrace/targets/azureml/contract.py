"""How Azure ML starts a step and gives it data.

Data from outside the pipeline is a mounted input, which must be declared a file or a folder before the run.
"""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from headrace.errors import UsageError
from headrace.graph.artifacts import Artifact
from headrace.graph.component import Component
from headrace.runtime.contract import Contract, Flags
from headrace.runtime.plan import SOURCE
from headrace.runtime.step import artifact_inputs
from headrace.targets.azureml.profile import AzureProfile

REQUIRED = "(required)"  # a job cannot have an input without a value

FILE = "uri_file"
FOLDER = "uri_folder"
_MOUNTED = ("azureml:", "wasbs://", "abfss://", "adl://", "https://", "http://")
_ARCHIVES = (".tar.gz", ".tgz")
# Not .parquet, which names a folder as often as a file.
_SINGLE_FILES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".xlsx", ".gz")


class AzureContract(Contract):
    """A step in an Azure ML job, whose command is one line for a shell."""

    rewrites = re.compile(r"'|\$\{\{|\$\[\[|^azureml:|^\(required\)$")  # a command goes through a shell

    def alters_argument(self, text: str, computed: bool = False, variables: Collection[str] = ()) -> str | None:
        """A computed text is read from a file by the job's shell, and any other is quoted for it."""
        match = re.search(r"\n\Z" if computed else r"\$\{\{|\$\[\[|[\r\n]", text)
        if match:
            return f"holds {match[0]!r}, which the platform would replace"
        return None

    @contextmanager
    def starting(self, flags: Flags) -> Iterator[Flags]:
        unset = [flag for flag, text in flags.items() if text == REQUIRED]
        if unset:
            name = unset[0].removeprefix(f"{SOURCE}params_")
            raise UsageError(f"'{name}' was given no value: set the job's inputs that say {REQUIRED}.")
        yield {f"{SOURCE}run_id": os.environ.get("AZUREML_ROOT_RUN_ID", "")} | flags

    def job_flags(self, component: Component, given: Flags) -> Flags:
        """Inputs that the job has mounted, and named in the environment."""
        paths = {
            name: os.environ.get(f"AZURE_ML_INPUT_{name}") or os.environ.get(f"AZURE_ML_INPUT_{name.upper()}")
            for name in artifact_inputs(component)
        }
        return {name: path for name, path in paths.items() if path}


def input_type(name: str, kind: type[Artifact], location: str, profile: AzureProfile) -> str | None:
    """Give FILE or FOLDER for an input, or None where neither the profile, the kind nor the location settles it."""
    if name in profile.input_types:
        return profile.input_types[name]
    if location.endswith("/"):
        return FOLDER
    if kind.layout == "file" or location.lower().endswith(_ARCHIVES) or location.startswith("http"):
        return FILE
    if kind.layout == "folder":
        return FOLDER
    return FILE if location.lower().endswith(_SINGLE_FILES) else None


def is_mountable(name: str, kind: type[Artifact], location: str, profile: AzureProfile) -> bool:
    """Say whether Azure ML is to mount a location. A step can fetch az:// by itself, so that needs no guess."""
    if location.startswith("az://"):
        return bool(profile.storage_account and input_type(name, kind, location, profile))
    return location.startswith(_MOUNTED)


def data_input(location: str | None, kind: str, profile: AzureProfile) -> dict[str, str]:
    """Declare a mounted input of a job. `kind` is FILE or FOLDER."""
    if location and location.startswith("az://"):
        container, _, path = location.removeprefix("az://").partition("/")
        location = f"wasbs://{container}@{profile.storage_account}.blob.core.windows.net/{path}"
    return {"type": kind, **({"path": location} if location else {}), "mode": "ro_mount"}
