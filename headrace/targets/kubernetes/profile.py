"""The profile keys of a Kubernetes cluster."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import Field

from headrace.graph.faults import Faults
from headrace.graph.spec import Spec, read_spec
from headrace.targets.profile import BucketProfile, matching

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
Namespace = Annotated[str, matching(_LABEL, "up to 63 lower-case letters, digits and inner hyphens")]
ObjectName = Annotated[str, matching(rf"{_LABEL}(\.{_LABEL})*", "lower-case letters, digits, inner hyphens and dots")]


class Toleration(Spec):
    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class KubernetesProfile(BucketProfile):
    default_accounts: ClassVar[list[str]]  # whose pods run where `service_account` is not given
    own_rules: ClassVar[list[dict[str, Any]]] = []  # the rights that the platform's own containers need

    host: str | None = None
    ca_file: str | None = None
    token_file: str | None = None
    kube_context: str | None = None
    run_as_user: Annotated[int, Field(ge=0)] | Literal["any"] = 1_000
    restarts: Annotated[int, Field(ge=0, le=100)] | None = None
    namespace: Namespace | None = None
    service_account: ObjectName | None = None
    image_pull_secrets: list[ObjectName] = []
    gpu_resource: str = "nvidia.com/gpu"
    gpu_node_selector: dict[str, str] = {}
    gpu_tolerations: list[dict[str, str]] = []

    @property
    def accounts(self) -> list[str]:
        return [self.service_account] if self.service_account else self.default_accounts

    def settle(self, faults: Faults, folder: Path) -> None:
        super().settle(faults, folder)
        for position, toleration in enumerate(self.gpu_tolerations):
            read_spec(Toleration, toleration, ("gpu_tolerations", position), "a toleration", faults)
        for key in type(self).model_fields:
            if key.endswith("_file") and (name := getattr(self, key)):
                setattr(self, key, str(folder / Path(name).expanduser()))


P = TypeVar("P", bound=KubernetesProfile)
