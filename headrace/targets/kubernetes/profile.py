"""The profile keys of a Kubernetes cluster."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field

from headrace.graph.faults import Faults
from headrace.graph.spec import Spec, read_spec, split_secret
from headrace.targets.profile import BucketProfile, matching

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
Namespace = Annotated[str, matching(_LABEL, "up to 63 lower-case letters, digits and inner hyphens")]
ObjectName = Annotated[str, matching(rf"{_LABEL}(\.{_LABEL})*", "lower-case letters, digits, inner hyphens and dots")]


class Toleration(Spec):
    """A taint that the pods of steps with GPUs tolerate."""

    key: str | None = Field(None, description="The key of the taint to tolerate.")
    operator: Literal["Equal", "Exists"] | None = Field(
        None, description="`Equal` matches the taint's value, and `Exists` matches any value."
    )
    value: str | None = Field(None, description="The taint's value, for `Equal`.")
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = Field(
        None, description="The effect to tolerate. By default, every effect."
    )


def _list_toleration_keys(schema: dict[str, Any]) -> None:
    """The field holds plain mappings, as pods take them, so its type does not name their keys."""
    schema["items"] = Toleration.model_json_schema()


class KubernetesProfile(BucketProfile):
    """The profile keys that Kubeflow and Argo share."""

    default_accounts: ClassVar[list[str]]  # whose pods run where `service_account` is not given
    own_rules: ClassVar[list[dict[str, Any]]] = []  # the rights that the platform's own containers need

    host: str | None = Field(None, description="The address of Kubeflow's API, or of the Argo Server.")
    ca_file: str | None = Field(
        None,
        description="The certificate of the server's private CA, as a path from the profile's folder. Without it, "
        "Argo's client reads `REQUESTS_CA_BUNDLE`.",
    )
    token_file: str | None = Field(
        None,
        description="A file with your token, as a path from the profile's folder. Without it, the token is read from "
        "`KFP_TOKEN` or `ARGO_TOKEN`.",
    )
    kube_context: str | None = Field(
        None, description="The kubeconfig context that `doctor` uses. By default, the current one."
    )
    run_as_user: Annotated[int, Field(ge=0)] | Literal["any"] = Field(
        1_000,
        description="The pods' user. Pods also get everything else that Pod Security's `restricted` level demands. "
        "`any` leaves the number to the cluster, as OpenShift needs. With 0, or an image whose tag ends "
        "in `-root`, no security context is set.",
    )
    restarts: Annotated[int, Field(ge=0, le=100)] | None = Field(
        None,
        description="How often a step gets a new pod after a preemption: by default 10 times on Argo, and for "
        "workers. On Kubeflow, setting it gives a new pod after any failure too, and needs Kubeflow 2.18.",
    )
    namespace: Namespace | None = Field(None, description="The namespace that the pipeline runs in.")
    service_account: ObjectName | None = Field(
        None,
        description="The service account that the pods run as. Without it, `rbac.yaml` is for `default` on Argo, and "
        "for both `pipeline-runner` and `default-editor` on Kubeflow.",
    )
    image_pull_secrets: list[ObjectName] = Field([], description="The Secrets that pods pull their images with.")
    gpu_resource: str = Field(
        "nvidia.com/gpu",
        description="The resource that a step with GPUs requests. Such a step also gets a memory-backed `/dev/shm`.",
    )
    gpu_node_selector: dict[str, str] = Field({}, description="The node selector of steps with GPUs.")
    gpu_tolerations: list[dict[str, str]] = Field(
        [], description="The tolerations of steps with GPUs.", json_schema_extra=_list_toleration_keys
    )

    @property
    def accounts(self) -> list[str]:
        """The service accounts that the pods may run as."""
        return [self.service_account] if self.service_account else self.default_accounts

    @property
    def has_gpus(self) -> bool:
        return super().has_gpus or bool(self.gpu_node_selector or self.gpu_tolerations)

    @property
    def storage_identity(self) -> str:
        for variable, secret in self.secrets.items():
            if variable.startswith(("AWS_", "AZURE_", "GOOGLE_")):
                return f"the keys in the secret {split_secret(secret, variable)[0]}"
        return f"the cloud identity of the service account {' or '.join(self.accounts)}"

    def settle(self, faults: Faults, folder: Path) -> None:
        super().settle(faults, folder)
        for position, toleration in enumerate(self.gpu_tolerations):
            read_spec(Toleration, toleration, ("gpu_tolerations", position), "a toleration", faults)
        for key in type(self).model_fields:
            if key.endswith("_file") and getattr(self, key):
                setattr(self, key, str(folder / Path(getattr(self, key)).expanduser()))


P = TypeVar("P", bound=KubernetesProfile)
