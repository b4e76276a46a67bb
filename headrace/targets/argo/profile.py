"""The profile keys of an installation of Argo Workflows, and the containers that its controller adds to a pod."""

from typing import Annotated, Any, Literal

from pydantic import Field

from headrace.targets.kubernetes.manifests import CONFINED
from headrace.targets.kubernetes.profile import KubernetesProfile

# By `pod_layout`, the name of the container that Argo adds to each field of a pod.
_CONTAINERS = {
    "init": {"initContainers": "init", "containers": "wait"},
    "initless": {"containers": "supervisor"},
    "any": {},
}


class ArgoProfile(KubernetesProfile):
    """The settings of an installation of Argo Workflows."""

    default_accounts = ["default"]

    artifact_store: Literal["s3", "gcs", "azure"] = Field(
        "s3", description="The kind of Argo's artifact repository. Only a pipeline with `for_each` needs it."
    )
    keep_days: Annotated[int, Field(ge=1)] | Literal["forever"] = Field(
        30,
        description="How many days a finished workflow and its pods stay on the cluster, or `forever`. "
        "Artifacts are never deleted.",
    )
    pod_layout: Literal["init", "initless", "any"] = Field(
        "init",
        description="The containers that the controller adds to a pod, which are confined like the step's. `init` is "
        "Argo's default, and `initless` is for a controller with `initlessPod`. `any` runs under both, and leaves "
        "their security context to the controller.",
    )


def executor_patch(profile: ArgoProfile) -> dict[str, Any]:
    """Give the part of a `podSpecPatch` that brings Argo's own containers up to Pod Security's `restricted` level.

    A patch is merged by name, and adds any container that the pod lacks. So no one patch confines both layouts.
    """
    containers = _CONTAINERS[profile.pod_layout]
    return {field: [{"name": name, "securityContext": CONFINED}] for field, name in containers.items()}


def with_layout_hint(message: str) -> str:
    """Name the profile's key where Kubernetes refused a pod for a container that only the patch has."""
    if "].image: Required value" not in message:
        return message
    return f"{message}. The profile's `pod_layout` does not match the `initlessPod` setting of Argo's controller."
