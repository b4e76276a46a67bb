"""What a pipeline needs of an AWS account."""

from collections.abc import Callable
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from headrace.errors import listing
from headrace.storage.locations import Remote
from headrace.targets.doctor import Checkup
from headrace.targets.profile import step_setting
from headrace.targets.program import Program
from headrace.targets.sagemaker.images import EcrImage, unpullable
from headrace.targets.sagemaker.instances import cluster
from headrace.targets.sagemaker.policy import POLICY_FILE, SCHEDULER_POLICY_FILE, Policies, secret_names
from headrace.targets.sagemaker.profile import SageMakerProfile

_ABSENT = ("NoSuchEntity", "NoSuchBucket", "404", "NotFoundException", ".NotFound")  # how such an error's code ends
_QUICK = Config(connect_timeout=5, read_timeout=20, retries={"mode": "standard", "total_max_attempts": 2})


def examine(program: Program[SageMakerProfile], checkup: Checkup) -> None:
    account = None
    with checkup.asking("account", "Sign in to AWS, and set `region` in the profile.", vital=True):
        account = _Account(program, checkup)
    if account:
        account.examine()


class _Account:
    def __init__(self, program: Program[SageMakerProfile], checkup: Checkup) -> None:
        self._program, self._profile, self._checkup = program, program.profile, checkup
        self._session = boto3.Session(region_name=self._profile.region)
        self._region = self._client("sagemaker").meta.region_name
        checkup.ok("account", f"{self._client('sts').get_caller_identity()['Arn']}, in {self._region}")

    def examine(self) -> None:
        profile, policies = self._profile, Policies(self._program)
        for key in ("role", "storage_root"):
            if not getattr(profile, key):
                self._checkup.problem("profile", f"it has no `{key}`.", "`submit` and `schedule` need it.")
        if profile.role:
            self._check_role(profile.role, "sagemaker", policies.execution(), POLICY_FILE)
        if self._program.graph.schedule and (starter := profile.scheduler_role or profile.role):
            self._check_role(starter, "scheduler", policies.scheduler(), SCHEDULER_POLICY_FILE)
        for subject, check in {
            "image": self._check_images,
            "storage": self._check_regions,
            "secrets": self._check_secrets,
            "keys": self._check_keys,
            "VPC": self._check_vpc,
            "quota": self._check_quotas,
        }.items():
            with self._checkup.asking(subject):
                check()

    def _check_role(self, role: str, service: str, policy: dict[str, Any], file: str) -> None:
        iam, principal, name = self._client("iam"), f"{service}.amazonaws.com", role.rpartition("/")[2]
        attach = (
            f"aws iam put-role-policy --role-name {name} --policy-name headrace-{self._program.name}-{service} "
            f"--policy-document file://{file}"
        )
        with self._checkup.asking("role"):
            if not (found := _found(iam.get_role, RoleName=name)):
                fix = f"Create it for {principal} to assume, and then: {attach}"
                self._checkup.problem("role", f"{role} does not exist.", fix)
                return
            if principal in str(found["Role"]["AssumeRolePolicyDocument"]):
                self._checkup.ok("role", role)
            else:
                self._checkup.problem(
                    "role", f"{principal} may not assume {role}.", "Add it to the role's trust policy."
                )
        with self._checkup.asking("rights", f"See that {name} has the {file} that `headrace compile` writes."):
            denied = {each: None for statement in policy["Statement"] for each in self._denied(role, statement)}
            if denied:
                self._checkup.problem("rights", f"{name} may not {listing(denied, 12)}.", attach)
            else:
                self._checkup.ok("rights", f"{name} has all that {file} grants")

    def _denied(self, role: str, statement: dict[str, Any]) -> list[str]:
        """IAM is asked about one resource that each pattern stands for."""
        samples = [each if each == "*" else each.replace("*", "x").replace("?", "x") for each in statement["Resource"]]
        conditions = statement.get("Condition", {}).get("StringEquals", {})
        results = self._client("iam").simulate_principal_policy(
            PolicySourceArn=role,
            ActionNames=[action.removesuffix("*") for action in statement["Action"]],
            ResourceArns=samples,
            ContextEntries=[
                {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}
                for key, value in conditions.items()
            ],
        )["EvaluationResults"]
        return [each["EvalActionName"] for each in results if each["EvalDecision"] != "allowed"]

    def _check_images(self) -> None:
        if problem := unpullable(self._program, self._region):
            self._checkup.problem("image", problem)
        for image in self._program.images:
            if (ecr := EcrImage.parse(image)) and ecr.region == self._region:
                wanted = {"imageDigest": ecr.digest} if ecr.digest else {"imageTag": ecr.tag or "latest"}
                describe = self._client("ecr").describe_images
                found = _found(describe, registryId=ecr.account, repositoryName=ecr.repository, imageIds=[wanted])
                self._report("image", image, found, "Push it, or set `images` or `image` in the profile.")

    def _check_regions(self) -> None:
        uris = [self._profile.storage_root, *(place.uri for place in self._program.places if place.mounted)]
        for bucket in sorted({Remote.parse(uri).bucket for uri in uris if uri}):
            found = _found(self._client("s3").head_bucket, Bucket=bucket) or {}
            if (region := found.get("BucketRegion", self._region)) != self._region:
                fix = f"Use a bucket in {self._region}, where the jobs run."
                self._checkup.problem("storage", f"the bucket {bucket} is in {region}.", fix)

    def _check_secrets(self) -> None:
        for name in secret_names(self._program):
            found = _found(self._client("secretsmanager").describe_secret, SecretId=name)
            self._report("secrets", name, found, f"aws secretsmanager create-secret --name {name} ...")

    def _check_keys(self) -> None:
        for key in filter(None, (self._profile.kms_key, self._profile.volume_kms_key)):
            self._report("keys", key, _found(self._client("kms").describe_key, KeyId=key), "Correct it in the profile.")

    def _check_vpc(self) -> None:
        ec2, fix = self._client("ec2"), "Correct it in the profile."
        for subnet in self._profile.subnets:
            self._report("VPC", subnet, _found(ec2.describe_subnets, SubnetIds=[subnet]), fix)
        for group in self._profile.security_groups:
            self._report("VPC", group, _found(ec2.describe_security_groups, GroupIds=[group]), fix)

    def _check_quotas(self) -> None:
        """A new account's quota for most instance types, and for all with GPUs, is zero."""
        pages = self._client("service-quotas").get_paginator("list_service_quotas")
        listed = pages.paginate(ServiceCode="sagemaker", PaginationConfig={"PageSize": 100}).search("Quotas")
        quotas = {each["QuotaName"]: each["Value"] for each in listed}
        for job in self._program.jobs.values():
            kind = "Training" if job.trains else "Processing"
            wanted, spot = (
                cluster(job.step, self._profile, kind),
                job.trains and step_setting(self._profile, job.step, "spot"),
            )
            name = f"{wanted['InstanceType']} for {'spot training' if spot else kind.lower()} job usage"
            if name not in quotas:
                self._checkup.warning("quota", f"not checked: AWS lists no '{name}'.")
            elif quotas[name] < wanted["InstanceCount"]:
                text = f"'{name}' is {quotas[name]:g}, and step '{job.step.name}' needs {wanted['InstanceCount']}."
                self._checkup.problem("quota", text, "Ask for more in Service Quotas, or set `instance_types`.")
            else:
                self._checkup.ok("quota", f"'{name}' is {quotas[name]:g}")

    def _report(self, subject: str, name: str, found: Any, fix: str) -> None:
        if found:
            self._checkup.ok(subject, name)
        else:
            self._checkup.problem(subject, f"{name} does not exist.", fix)

    def _client(self, service: str) -> Any:
        return self._session.client(service, config=_QUICK)


def _found(describe: Callable[..., Any], **name: Any) -> Any:
    try:
        return describe(**name)
    except ClientError as error:
        if not error.response["Error"]["Code"].endswith(_ABSENT):
            raise
        return None
