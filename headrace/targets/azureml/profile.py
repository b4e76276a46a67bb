"""The profile keys of an Azure ML workspace."""

from pathlib import Path
from typing import Literal

from headrace.graph.faults import Faults
from headrace.graph.spec import Resources, read_spec
from headrace.targets.profile import Profile, StepProfile


class AzureStep(StepProfile):
    compute: str | None = None


class AzureProfile(Profile):
    step_type = AzureStep

    experiment: str | None = None
    subscription: str | None = None
    resource_group: str | None = None
    workspace: str | None = None
    storage_account: str | None = None
    computes: dict[str, Resources] = {}
    identity: Literal["managed", "user", "none"] | None = None
    identity_client_id: str | None = None
    input_types: dict[str, Literal["uri_file", "uri_folder"]] = {}

    @property
    def storage_env(self) -> dict[str, str | None]:
        return super().storage_env | {"AZURE_STORAGE_ACCOUNT": self.storage_account}

    def settle(self, faults: Faults, folder: Path) -> None:
        super().settle(faults, folder)
        self.computes = {
            name: read_spec(Resources, data or {}, ("computes", name), f"compute '{name}'", faults)
            for name, data in self.computes.items()
        }
        if self.identity_client_id and self.identity in ("user", "none"):
            faults.add(
                ("identity_client_id",), f"a client id names a managed identity, and 'identity' is {self.identity}."
            )
