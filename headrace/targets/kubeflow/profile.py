"""The profile keys of Kubeflow Pipelines."""

from headrace.graph.spec import Zone
from headrace.targets.kubernetes.profile import KubernetesProfile
from headrace.targets.kubernetes.rights import rule


class KubeflowProfile(KubernetesProfile):
    default_accounts = ["pipeline-runner", "default-editor"]  # standalone, and as part of Kubeflow
    own_rules = [  # for its driver and its launcher
        rule("", "configmaps", "get") | {"resourceNames": ["kfp-launcher"]},
        rule("", "secrets", "get") | {"resourceNames": ["mlpipeline-minio-artifact"]},
        rule("", "pods", "get"),
        rule("argoproj.io", "workflows", "get"),
    ]

    cookie_file: str | None = None
    experiment: str | None = None
    timezone: Zone = "UTC"
