"""The profile keys of an AWS account."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, Field

from headrace.graph.faults import Faults
from headrace.targets.profile import BucketProfile, Key, StepProfile, matching

Role = Annotated[
    str, matching(r"arn:aws[a-z-]*:iam::\d{12}:role/.+", "a role's ARN, as arn:aws:iam::ACCOUNT:role/NAME")
]
Subnet = Annotated[str, matching(r"subnet-[0-9a-z]+", "a subnet's id, such as subnet-0a1b2c3d")]
SecurityGroup = Annotated[str, matching(r"sg-[0-9a-z]+", "a security group's id, such as sg-0a1b2c3d")]


def _tags(tags: dict[str, str]) -> dict[str, str]:
    for key, value in tags.items():
        if not re.fullmatch(r"[\w .:/=+@-]{1,128}", key) or not re.fullmatch(r"[\w .:/=+@-]{0,256}", value):
            raise ValueError("must be short texts of letters, digits, spaces and _.:/=+-@")
    return tags


class SageMakerStep(StepProfile):
    instance_type: str | None = None
    spot: bool | None = None


class SageMakerProfile(BucketProfile):
    step_type = SageMakerStep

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

    def settle(self, faults: Faults, folder: Path) -> None:
        super().settle(faults, folder)
        if bool(self.subnets) != bool(self.security_groups):
            key = "subnets" if self.subnets else "security_groups"
            faults.add((key,), "a VPC needs 'subnets' and 'security_groups'.")
