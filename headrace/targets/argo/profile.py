"""The profile keys of Argo Workflows."""

from typing import Literal

from headrace.targets.kubernetes.profile import KubernetesProfile


class ArgoProfile(KubernetesProfile):
    default_accounts = ["default"]

    artifact_store: Literal["s3", "gcs", "azure"] = "s3"
