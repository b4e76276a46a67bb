"""A step in an Azure ML job."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from headrace.errors import UsageError
from headrace.graph.component import Component
from headrace.runtime.contract import Contract, Flags
from headrace.runtime.plan import SOURCE
from headrace.runtime.step import artifact_inputs

REQUIRED = "(required)"  # a job cannot have an input without a value


class AzureContract(Contract):
    rewrites = re.compile(r"'|\$\{\{|\$\[\[|^azureml:|^\(required\)$")  # a command goes through a shell

    def alters_argument(self, text: str, computed: bool = False, variables: Collection[str] = ()) -> str | None:
        """A computed text is read from a file by the job's shell, and any other is quoted for it."""
        if found := re.search(r"\n\Z" if computed else r"\$\{\{|\$\[\[|[\r\n]", text):
            return f"holds {found[0]!r}, which the platform would replace"
        return None

    @contextmanager
    def starting(self, flags: Flags) -> Iterator[Flags]:
        if unset := [flag for flag, text in flags.items() if text == REQUIRED]:
            name = unset[0].removeprefix(f"{SOURCE}params_")
            raise UsageError(f"'{name}' was given no value: set the job's inputs that say {REQUIRED}.")
        yield {f"{SOURCE}run_id": os.environ.get("AZUREML_ROOT_RUN_ID", "")} | flags

    def job_flags(self, component: Component, given: Flags) -> Flags:
        """Inputs that the job has mounted, and named in the environment."""
        found = {
            name: os.environ.get(f"AZURE_ML_INPUT_{name}") or os.environ.get(f"AZURE_ML_INPUT_{name.upper()}")
            for name in artifact_inputs(component)
        }
        return {name: path for name, path in found.items() if path}
