"""The profile keys of Argo Workflows."""

from typing import Literal

from pydantic import Field

from headrace.targets.kubernetes.profile import KubernetesProfile


class ArgoProfile(KubernetesProfile):
    default_accounts = ["default"]

    artifact_store: Literal["s3", "gcs", "azure"] = Field(
        "s3", description="The kind of Argo's artifact repository. Only a pipeline with `for_each` needs it."
    )
