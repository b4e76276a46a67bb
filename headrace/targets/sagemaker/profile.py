"""The profile keys of an AWS account, and whether SageMaker can pull a pipeline's images there."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from headrace.graph.faults import Faults
from headrace.graph.model import Step
from headrace.targets.profile import BucketProfile, Key, StepProfile, matching
from headrace.targets.program import Program
from headrace.targets.stock import is_deployment

Role = Annotated[
    str, matching(r"arn:aws[a-z-]*:iam::\d{12}:role/.+", "a role's ARN, as arn:aws:iam::ACCOUNT:role/NAME")
]
Subnet = Annotated[str, matching(r"subnet-[0-9a-z]+", "a subnet's id, such as subnet-0a1b2c3d")]
SecurityGroup = Annotated[str, matching(r"sg-[0-9a-z]+", "a security group's id, such as sg-0a1b2c3d")]
_ECR = re.compile(r"(\d{12})\.dkr[.-]ecr(?:-fips)?\.([a-z0-9-]+)\.[a-z0-9.]+/([^:@]+)(?::([^@]+))?(?:@(.+))?")


def _tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if not re.fullmatch(r"[\w .:/=+@-]{1,128}", key) or not re.fullmatch(r"[\w .:/=+@-]{0,256}", value):
            raise ValueError("must be short texts of letters, digits, spaces and _.:/=+-@")
    return tags


class SageMakerStep(StepProfile):
    """The settings of one step on SageMaker, or of all steps that use one component."""

    instance_type: str | None = Field(
        None, description="The step's instance type. It may have any name, and need not be among `instance_types`."
    )
    spot: bool | None = Field(
        None, description="Whether this step trains on spot instances. By default, as the profile's `spot` says."
    )


class SageMakerProfile(BucketProfile):
    """The settings of an AWS account, for SageMaker Pipelines."""

    step_type = SageMakerStep

    role: Role | None = Field(
        None,
        description="The ARN of the role that the jobs run as. Without it, the pipeline has the required parameter "
        "`headrace_role`.",
    )
    scheduler_role: Role | None = Field(
        None, description="The ARN of the role that starts scheduled runs. By default, `role`."
    )
    region: str | None = Field(None, description="The AWS region of the pipeline and its jobs.")
    instance_types: list[str] = Field(
        [],
        description="The instance types to choose from, in order. A step gets the first that fits its resources. By "
        "default, sizes of m5, r5 and g5.",
    )
    volume_gb: Annotated[int, Field(ge=1, le=16_384)] = Field(
        50,
        description="The size of each job's volume, in GB. An instance with a disk of its own, such as a g5, has no "
        "more than that disk.",
    )
    spot: bool = Field(
        False, description="Whether training steps run on spot instances. It can also be set for one step."
    )
    subnets: Annotated[list[Subnet], Field(max_length=16)] = Field(
        [],
        description="The subnets of the jobs' VPC. The VPC needs an endpoint for S3, and one for Secrets Manager if "
        "steps have secrets.",
    )
    security_groups: Annotated[list[SecurityGroup], Field(max_length=5)] = Field(
        [], description="The security groups of the jobs' VPC. Give them together with `subnets`."
    )
    network_isolation: bool = Field(
        False,
        description="`true` gives no container a network. A step that must itself reach a registry, a glob, a secret, "
        "the cache, MLflow or its record is then a compile error.",
    )
    encrypt_traffic: bool = Field(False, description="Whether to encrypt what a job's instances send each other.")
    volume_kms_key: Key | None = Field(
        None, description="The id or ARN of the KMS key for the volumes of jobs and endpoints. By default, `kms_key`."
    )
    tags: Annotated[dict[str, str], Field(max_length=40), AfterValidator(_tags)] = Field(
        {}, description="Tags for the pipeline, every job, and what `deploy_model` creates."
    )

    @property
    def tag_list(self) -> list[dict[str, str]]:
        """The `tags`, as AWS's requests take them."""
        return [{"Key": key, "Value": value} for key, value in self.tags.items()]

    @property
    def has_gpus(self) -> bool:
        return super().has_gpus or any(re.match(r"ml\.[gp]\d", name) for name in self.instance_types)

    @property
    def isolates_steps(self) -> bool:
        return self.network_isolation

    @property
    def storage_identity(self) -> str:
        return f"the role {self.role}"

    def default_inputs(self, step: Step) -> dict[str, Any]:
        """Give an endpoint the tags and the key that the jobs have."""
        if not is_deployment(step) or step.inputs["platform"] == "kserve":
            return {}
        inputs: dict[str, Any] = {"tags": self.tags} if self.tags else {}
        key = self.volume_kms_key or self.kms_key
        if key and step.inputs.get("region") in (None, self.region):  # a key works only in its own region
            inputs["kms_key"] = key
        return inputs

    def settle(self, faults: Faults, folder: Path) -> None:
        super().settle(faults, folder)
        if bool(self.subnets) != bool(self.security_groups):
            key = "subnets" if self.subnets else "security_groups"
            faults.add((key,), "a VPC needs 'subnets' and 'security_groups'.")


@dataclass(frozen=True)
class EcrImage:
    """The parts of the name of an image in ECR."""

    account: str
    region: str
    repository: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, image: str) -> "EcrImage | None":
        """Split an image's name, or give None if the image is not in ECR."""
        match = _ECR.fullmatch(image)
        return cls(*match.groups()) if match else None


def unpullable(program: Program[SageMakerProfile], region: str | None) -> str | None:
    """Say why jobs in a region could not pull the pipeline's images, and what to do. Give None if they can."""
    wrong = []
    for image in program.images:
        ecr = EcrImage.parse(image)
        if not ecr or (region and ecr.region != region):
            wrong.append(image)
    if not wrong:
        return None
    return (
        f"SageMaker pulls images only from ECR in the job's region, and so not {', '.join(wrong)}. Push to ECR, "
        f"and set `images: ACCOUNT.dkr.ecr.{region or 'REGION'}.amazonaws.com/headrace`, or `image`, in the profile. "
        "A step that has an image of its own, as an imported component does, needs its own `image`."
    )
