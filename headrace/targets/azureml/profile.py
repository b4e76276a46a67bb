"""The profile keys of an Azure ML workspace."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from headrace.graph.faults import Faults
from headrace.graph.spec import Resources, read_spec
from headrace.targets.profile import Profile, StepProfile


class AzureStep(StepProfile):
    """The settings of one step on Azure ML, or of all steps that use one component."""

    compute: str | None = Field(None, description="The name of the cluster that the step runs on.")


class AzureProfile(Profile):
    """The settings of an Azure ML workspace."""

    step_type = AzureStep

    experiment: str | None = Field(
        None, description="The experiment that jobs belong to. By default, the pipeline's name."
    )
    subscription: str | None = Field(
        None,
        description="The id of the workspace's subscription. `submit` and `schedule` need it, and sign in with "
        "`DefaultAzureCredential`.",
    )
    resource_group: str | None = Field(
        None, description="The workspace's resource group, which `submit` and `schedule` need."
    )
    workspace: str | None = Field(None, description="The workspace's name, which `submit` and `schedule` need.")
    storage_account: str | None = Field(
        None, description="The storage account of locations that are written as `az://CONTAINER/PATH`."
    )
    computes: dict[str, Resources] = Field(
        {},
        description="Clusters by name, each with its `cpus`, `memory` and `gpus`. A step gets the first that fits. "
        "Without any, a step gets serverless compute of a fitting size.",
    )
    identity: Literal["managed", "user", "none"] | None = Field(
        None,
        description="The identity that jobs reach data with. `managed` is the compute's. `user` is yours, and serves "
        "mounted inputs only. `none` leaves the choice to Azure ML. By default a job that uses `az://` "
        "gets `managed`, unless `env` holds a key for the account.",
    )
    identity_client_id: str | None = Field(
        None, description="The client id of a user-assigned managed identity, for every job."
    )
    input_types: dict[str, Literal["uri_file", "uri_folder"]] = Field(
        {},
        description="Whether a parameter's location is a file or a folder, such as `{data: uri_file}`. Give it where "
        "`compile` would have to guess.",
    )

    @property
    def storage_env(self) -> dict[str, str | None]:
        return super().storage_env | {"AZURE_STORAGE_ACCOUNT": self.storage_account}

    @property
    def has_gpus(self) -> bool:
        return super().has_gpus or any(compute.gpus for compute in self.computes.values())

    @property
    def storage_identity(self) -> str:
        if self.identity_client_id:
            return f"the managed identity {self.identity_client_id}"
        return f"the managed identity of {' and '.join(self.computes) or 'the workspace'}"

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
