"""The profile keys of Kubeflow Pipelines."""

from pydantic import Field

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

    cookie_file: str | None = Field(
        None,
        description="A file with the Cookie header of a browser that is signed in, as a path from the profile's "
        "folder. Without it, the cookie is read from `KFP_COOKIE`.",
    )
    experiment: str | None = Field(
        None, description="The experiment that runs belong to. By default, the pipeline's name."
    )
    timezone: Zone = Field("UTC", description="The time zone that the installation runs all of its schedules in.")
