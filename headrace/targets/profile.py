"""A profile: what differs from one site to the next."""

import re
from dataclasses import replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from headrace import events
from headrace.errors import UsageError, suggest
from headrace.graph.faults import COMMAND_LINE, Faults, KeyPath
from headrace.graph.model import Graph, Step
from headrace.graph.spec import Resources, Secrets, Spec, Zone, read_spec
from headrace.graph.yaml_source import MAX_BYTES, read_yaml
from headrace.storage.store import S3_ENCRYPTION, S3_KMS_KEY, S3_REQUESTER_PAYS


def _matching(pattern: str, demand: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value, re.ASCII):
            raise ValueError(f"must be {demand}")
        return value

    return AfterValidator(check)


_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
Namespace = Annotated[str, _matching(_LABEL, "up to 63 lower-case letters, digits and inner hyphens")]
ObjectName = Annotated[str, _matching(rf"{_LABEL}(\.{_LABEL})*", "lower-case letters, digits, inner hyphens and dots")]
Image = Annotated[str, _matching(r"\w[\w./:@-]*", "an image's name, such as registry.example.com/ml/churn")]
Bucket = Annotated[str, _matching(r"(s3|az|minio|gs)://[^/].*", "a prefix on s3://, az://, minio:// or gs://")]
Role = Annotated[
    str, _matching(r"arn:aws[a-z-]*:iam::\d{12}:role/.+", "a role's ARN, as arn:aws:iam::ACCOUNT:role/NAME")
]
Key = Annotated[str, _matching(r"(arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:key/)?[\w-]+", "a KMS key's id or ARN")]
Subnet = Annotated[str, _matching(r"subnet-[0-9a-z]+", "a subnet's id, such as subnet-0a1b2c3d")]
SecurityGroup = Annotated[str, _matching(r"sg-[0-9a-z]+", "a security group's id, such as sg-0a1b2c3d")]


def _tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if not re.fullmatch(r"[\w .:/=+@-]{1,128}", key) or not re.fullmatch(r"[\w .:/=+@-]{0,256}", value):
            raise ValueError("must be short texts of letters, digits, spaces and _.:/=+-@")
    return tags


class StepProfile(Spec):
    resources: Resources = Resources.model_construct()
    image: Image | None = None
    instance_type: str | None = None
    compute: str | None = None
    spot: bool | None = None


class Toleration(Spec):
    key: str | None = None
    operator: Literal["Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Profile(Spec):
    target: Literal["kfp", "argo", "sagemaker", "azureml"]
    images: Image | None = None
    image: Image | None = None
    gpu_image: Image | None = None
    storage_root: Bucket | None = None
    env: dict[str, str] = {}
    secrets: Secrets = {}
    defaults: dict[str, StepProfile] = {}
    steps: dict[str, StepProfile] = {}
    parallelism: Annotated[int, Field(ge=1, le=50)] | None = None
    s3_encryption: Literal["AES256", "aws:kms", "aws:kms:dsse"] | None = None
    kms_key: Key | None = None
    requester_pays: bool = False

    host: str | None = None
    ca_file: str | None = None
    token_file: str | None = None
    cookie_file: str | None = None
    kube_context: str | None = None
    run_as_user: Annotated[int, Field(ge=0)] | Literal["any"] = 1_000
    restarts: Annotated[int, Field(ge=0, le=100)] | None = None
    namespace: Namespace | None = None
    service_account: ObjectName | None = None
    image_pull_secrets: list[ObjectName] = []
    gpu_resource: str = "nvidia.com/gpu"
    gpu_node_selector: dict[str, str] = {}
    gpu_tolerations: list[dict[str, str]] = []
    experiment: str | None = None
    timezone: Zone = "UTC"
    artifact_store: Literal["s3", "gcs", "azure"] = "s3"

    role: Role | None = None
    scheduler_role: Role | None = None
    region: str | None = None
    instance_types: list[str] = []
    volume_gb: Annotated[int, Field(ge=1, le=16_384)] = 50
    spot: bool = False
    subnets: Annotated[list[Subnet], Field(max_length=16)] = []
    security_groups: Annotated[list[SecurityGroup], Field(max_length=5)] = []
    network_isolation: bool = False
    encrypt_traffic: bool = False
    volume_kms_key: Key | None = None
    tags: Annotated[dict[str, str], Field(max_length=40), AfterValidator(_tags)] = {}

    subscription: str | None = None
    resource_group: str | None = None
    workspace: str | None = None
    storage_account: str | None = None
    computes: dict[str, Resources] = {}
    identity: Literal["managed", "user", "none"] | None = None
    identity_client_id: str | None = None
    input_types: dict[str, Literal["uri_file", "uri_folder"]] = {}

    @property
    def step_env(self) -> dict[str, str]:
        """`env`, and what tells a step's own storage client of the site."""
        settings = {
            S3_ENCRYPTION: self.s3_encryption,
            S3_KMS_KEY: self.kms_key,
            S3_REQUESTER_PAYS: "true" if self.requester_pays else None,
            "AZURE_STORAGE_ACCOUNT": self.storage_account,
        }
        return {name: value for name, value in settings.items() if value} | self.env

    def need(self, key: str, purpose: str) -> Any:
        if not (value := getattr(self, key)):
            raise UsageError(f"{purpose} needs `{key}` in the profile. See {example_profile(self.target)}.")
        return value


_KUBERNETES = (
    "host ca_file token_file kube_context namespace service_account run_as_user image_pull_secrets restarts "
    "gpu_resource gpu_node_selector gpu_tolerations storage_root parallelism"
)
_OWN_KEYS = {
    "kfp": f"{_KUBERNETES} cookie_file experiment timezone",
    "argo": f"{_KUBERNETES} artifact_store",
    "sagemaker": "storage_root parallelism role scheduler_role region instance_types instance_type volume_gb spot "
    "subnets security_groups network_isolation encrypt_traffic volume_kms_key tags",
    "azureml": "subscription resource_group workspace storage_account computes compute experiment identity "
    "identity_client_id input_types",
}


def example_profile(target: str) -> Path:
    return Path(str(files("headrace.pipelines"))) / "profiles" / f"{target}.yaml"


def load_profile(path: str | None, target: str | None) -> Profile:
    if path is None:
        if target is None:
            raise UsageError("give --target, or a --profile that names one.")
        return Profile.model_construct(target=target)
    if not Path(path).is_file():
        raise UsageError(f"there is no profile {path}. Examples to copy are in {example_profile('kfp').parent}.")
    with open(path, "rb") as file:
        document, faults = read_yaml(file.read(MAX_BYTES + 1), path)
    if isinstance(document, dict) and target and document.setdefault("target", target) != target:
        faults.add(("target",), f"this profile is for {document['target']}, and --target is {target}.")
    profile = read_spec(Profile, document, (), "the profile", faults)
    faults.raise_any()
    _refuse_others_keys(document, (), profile.target, faults)
    for section in ("defaults", "steps"):
        found = {
            name: _step(data, (section, name), profile.target, faults)
            for name, data in getattr(profile, section).items()
        }
        setattr(profile, section, found)
    profile.computes = {
        name: read_spec(Resources, data or {}, ("computes", name), f"compute '{name}'", faults)
        for name, data in profile.computes.items()
    }
    for position, toleration in enumerate(profile.gpu_tolerations):
        read_spec(Toleration, toleration, ("gpu_tolerations", position), "a toleration", faults)
    _refuse_contradictions(profile, faults)
    faults.raise_any()
    for key in ("ca_file", "token_file", "cookie_file"):
        if name := getattr(profile, key):
            setattr(profile, key, str(Path(path).parent / Path(name).expanduser()))
    return profile


def _refuse_contradictions(profile: Profile, faults: Faults) -> None:
    if bool(profile.subnets) != bool(profile.security_groups):
        faults.add(
            ("subnets" if profile.subnets else "security_groups",), "a VPC needs 'subnets' and 'security_groups'."
        )
    if profile.kms_key and profile.s3_encryption == "AES256":
        faults.add(("s3_encryption",), "AES256 uses S3's own keys, so it cannot go with 'kms_key'.")
    if profile.identity_client_id and profile.identity in ("user", "none"):
        faults.add(
            ("identity_client_id",), f"a client id names a managed identity, and 'identity' is {profile.identity}."
        )


def _step(data: Any, path: KeyPath, target: str, faults: Faults) -> StepProfile:
    spec = read_spec(StepProfile, data, path, f"'{path[1]}' of the profile", faults)
    _refuse_others_keys(data if isinstance(data, dict) else {}, path, target, faults)
    if "resources" in spec.model_fields_set:
        spec.resources = read_spec(
            Resources, spec.resources, (*path, "resources"), f"'resources' of '{path[1]}'", faults
        )
    return spec


def _refuse_others_keys(data: dict[str, Any], path: KeyPath, target: str, faults: Faults) -> None:
    for key in data:
        if (owners := [name for name, keys in _OWN_KEYS.items() if key in keys.split()]) and target not in owners:
            faults.add((*path, key), f"'{key}' is a key for {' and '.join(owners)}, and this profile is for {target}.")


def with_profile(graph: Graph, profile: Profile) -> Graph:
    """In rising order of strength: the profile's `defaults`, the file, the profile's `steps`, and --set."""
    for name in profile.steps.keys() - graph.steps.keys():
        events.warn(f"the profile sets step '{name}', which this pipeline does not have.{suggest(name, graph.steps)}")
    place = Faults(graph.places).place

    def settled(step: Step) -> Step:
        weak = profile.defaults.get(step.component.name, StepProfile.model_construct())
        strong = profile.steps.get(step.name, StepProfile.model_construct())
        path = ("steps", step.name.partition(".")[0])
        own = step.resources.given
        forced = {key: value for key, value in own.items() if place((*path, "resources", key)) == COMMAND_LINE}
        forced_image = step.image if place((*path, "image")) == COMMAND_LINE else None
        return replace(
            step,
            resources=Resources.model_construct(**weak.resources.given | own | strong.resources.given | forced),
            image=forced_image or strong.image or step.image or weak.image,
        )

    return replace(graph, steps={name: settled(step) for name, step in graph.steps.items()})


def step_setting(profile: Profile, step: Step, key: str) -> Any:
    found = (
        getattr(each, key) for each in (profile.steps.get(step.name), profile.defaults.get(step.component.name)) if each
    )
    return next((value for value in found if value is not None), getattr(profile, key, None))
