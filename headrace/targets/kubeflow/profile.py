"""The profile keys of an installation of Kubeflow Pipelines, and the pipeline root that follows from them.

The pipeline root is where Kubeflow keeps artifacts. Its launcher runs in each step's container, and moves them with
AWS's SDK for Go. It has only the step's variables to go by. Unlike boto3, it needs a region, and it puts the bucket's
name in front of the server's.
"""

import ipaddress
from dataclasses import replace
from importlib.util import find_spec
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from headrace import events
from headrace.graph.model import Step
from headrace.graph.spec import Zone
from headrace.targets.kubernetes.manifests import rule
from headrace.targets.kubernetes.profile import KubernetesProfile
from headrace.targets.profile import matching
from headrace.targets.program import Program, Unsupported

_SECONDS = 5
# The variables that say where a bucket is. Of each pair, the first one that is set counts.
REGIONS = ("AWS_REGION", "AWS_DEFAULT_REGION")
ENDPOINTS = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
PipelineRoot = Annotated[
    str, matching(r"default|(s3|gs|minio)://[^/\s]\S*", "`default`, or a prefix on s3://, gs:// or minio://")
]
_KEY = "AWS_ACCESS_KEY_ID"
_AWS_HOSTS = (".amazonaws.com", ".amazonaws.com.cn")
_REGION_OF_OTHER_SERVERS = "us-east-1"  # which boto3 signs with there too


class KubeflowProfile(KubernetesProfile):
    """The settings of an installation of Kubeflow Pipelines."""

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
        region = bucket_region(root)
        if region:
            events.note(f"{root} is in {region}. For `compile`, add `AWS_REGION: {region}` to `env` in the profile.")
            # EKS sets neither variable in a container that has one of them, and boto3 reads only the second.
            self.env = self.env | dict.fromkeys(REGIONS, region)


def pipeline_root(program: Program[KubeflowProfile]) -> str | None:
    """Give the prefix for the pipeline's artifacts, or None to leave them in the installation's own store."""
    root = program.profile.wanted_root
    if root and not program.profile.pipeline_root and launcher_obstacle(program):
        return None
    return root


def launcher_obstacle(program: Program[KubeflowProfile]) -> str | None:
    """Say why a stock installation's launcher could not use the profile's bucket, if there is a reason."""
    profile = program.profile
    if not (profile.wanted_root or "").startswith("s3://"):
        return None
    for job in program.jobs.values():
        step = _with_address(job.step, profile)
        if _has(profile, _KEY) and not _has(step, _KEY):
            return f"step '{step.name}' has no Headrace in its image, so it does not get the profile's keys"
        for name in ("AWS_REGION", *ENDPOINTS):
            if name in profile.env and step.env[name] != profile.env[name]:
                return f"step '{step.name}' sets another {name}, which the launcher would follow"
        if _has(step, *ENDPOINTS) and not _is_aws(step) and not _is_ip_address(_host(step)):
            return f"the launcher uses no path-style addresses, so it would ask for BUCKET.{_host(step) or 'SERVER'}"
    return None


def prepare_launchers(program: Program[KubeflowProfile]) -> None:
    """Give each step the variables that its launcher needs, or stop where the bucket's region is not known."""
    profile = program.profile
    root = pipeline_root(program)
    if profile.wanted_root and not root:
        events.warn(
            f"artifacts stay in Kubeflow's own store, and not in {profile.wanted_root}: {launcher_obstacle(program)}. "
            "Set `pipeline_root` in the profile to choose: `default`, or a bucket that Kubeflow is set up for."
        )
    if not (root or "").startswith("s3://"):
        return
    for job in program.jobs.values():
        job.step = _with_region(_with_address(job.step, profile), profile)
    if profile.pipeline_root or not lacks_region(program):
        return
    reason = f"Kubeflow's launcher needs the region of {root} to upload a step's results."
    fix = "Add the bucket's region to `env` in the profile, as `AWS_REGION: eu-west-1`."
    if any(_has(job.step, _KEY) for job in program.jobs.values()):
        raise Unsupported("the profile", "kfp", f"{reason} {fix}")
    # A cluster that gives its pods an AWS identity gives them a region with it.
    events.warn(f"{reason} {fix} Without it, the cluster must set AWS_REGION, as EKS does for an account with a role.")


def lacks_region(program: Program[KubeflowProfile]) -> bool:
    """Say whether some step has no region of S3 among its variables."""
    return not all(_has(job.step, *REGIONS) for job in program.jobs.values())


def _with_address(step: Step, profile: KubeflowProfile) -> Step:
    """Add where the bucket is, which a command without Headrace does not get from the profile otherwise."""
    names = [name for name in (*REGIONS, *ENDPOINTS) if not _has(step, name)]
    env = {name: profile.env[name] for name in names if name in profile.env}
    secrets = {name: profile.secrets[name] for name in names if name in profile.secrets}
    return replace(step, env=step.env | env, secrets=step.secrets | secrets)


def _with_region(step: Step, profile: KubeflowProfile) -> Step:
    """Set AWS_REGION where its value follows from the other variables. The launcher reads that one first."""
    if _has(step, "AWS_REGION"):
        return step
    region = profile.env.get("AWS_DEFAULT_REGION")
    if not _has(step, *REGIONS) and _has(step, *ENDPOINTS) and not _is_aws(step):
        region = _REGION_OF_OTHER_SERVERS
    if not region:
        return step
    return replace(step, env=step.env | {"AWS_REGION": region})


def _has(holder: Step | KubeflowProfile, *variables: str) -> bool:
    return any(holder.env.get(name) or name in holder.secrets for name in variables)


def _host(step: Step) -> str:
    """The host of the step's S3 server. It is empty if the step names none, or takes it from a secret."""
    for name in ENDPOINTS:
        if _has(step, name):
            return urlsplit(step.env.get(name, "")).hostname or ""
    return ""


def _is_aws(step: Step) -> bool:
    return _host(step).endswith(_AWS_HOSTS)


def _is_ip_address(host: str) -> bool:
    """S3's endpoint rules put the bucket into the path for such a host."""
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True


def bucket_region(uri: str) -> str | None:
    """Ask S3 for the region of an s3:// location. Give None if S3 cannot be asked or does not know the bucket.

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
