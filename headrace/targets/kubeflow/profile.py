"""An installation of Kubeflow Pipelines.

Asking S3 for a bucket's region.

The profile keys of Kubeflow Pipelines.
"""

from importlib.util import find_spec
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from headrace import events
from headrace.graph.spec import Zone
from headrace.targets.kubernetes.profile import KubernetesProfile
from headrace.targets.kubernetes.rights import rule
from headrace.targets.profile import matching

_SECONDS = 5


def bucket_region(uri: str) -> str | None:
    """The region of an s3:// location, or None if S3 cannot be asked or does not know the bucket.

    S3 names the region even when it refuses the request, so this needs no credentials.
    """
    if not find_spec("boto3"):
        return None
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError

    config = Config(
        signature_version=UNSIGNED,
        connect_timeout=_SECONDS,
        read_timeout=_SECONDS,
        retries={"total_max_attempts": 1},
    )
    try:
        answer = boto3.Session().client("s3", config=config).head_bucket(Bucket=urlsplit(uri).netloc)
    except ClientError as error:
        answer = error.response
    except BotoCoreError:
        return None
    region: str | None = answer["ResponseMetadata"]["HTTPHeaders"].get("x-amz-bucket-region")
    return region


# The variables that say where a bucket is. Of each pair, the first one that is set counts.
REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
PipelineRoot = Annotated[
    str, matching(r"default|(s3|gs|minio)://[^/\s]\S*", "`default`, or a prefix on s3://, gs:// or minio://")
]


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
    pipeline_root: PipelineRoot | None = Field(
        None,
        description="Where Kubeflow keeps the artifacts: a prefix that the installation is set up for, or `default` "
        "for its own store. Without it, that is `storage_root` if Kubeflow's launcher can reach it.",
    )

    @property
    def wanted_root(self) -> str | None:
        """The prefix that the profile asks Kubeflow to keep artifacts under, if any."""
        root = self.pipeline_root or self.storage_root or ""
        return root if root.startswith(("s3://", "gs://", "minio://")) else None

    def look_up(self) -> None:
        """Add the region of a bucket on AWS, which Kubeflow's launcher does not find by itself."""
        root = self.wanted_root or ""
        variables = self.env.keys() | self.secrets.keys()
        if not root.startswith("s3://") or variables & {*REGIONS, *ENDPOINTS}:
            return
        if region := bucket_region(root):
            events.note(f"{root} is in {region}. For `compile`, add `AWS_REGION: {region}` to `env` in the profile.")
            # EKS sets neither variable in a container that has one of them, and boto3 reads only the second.
            self.env = self.env | dict.fromkeys(REGIONS, region)
