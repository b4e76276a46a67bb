"""`headrace doctor` on SageMaker: asking an AWS account for the roles, images and quotas that a pipeline needs."""

import json
from collections.abc import Callable
from typing import Any

import boto3
from botocore.config import Config
from botocore.exceptions import ClientError

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.storage.paths import BucketPath
from headrace.targets.checkup import Checkup
from headrace.targets.client import explaining
from headrace.targets.profile import step_setting
from headrace.targets.program import Program
from headrace.targets.sagemaker.instances import cluster
from headrace.targets.sagemaker.policy import POLICY_FILE, SCHEDULER_POLICY_FILE, Policies, secret_names
from headrace.targets.sagemaker.profile import EcrImage, SageMakerProfile, unpullable
from headrace.targets.stock import Inputs, athena_queries, deployments
from headrace.targets.target import find_target

_ABSENT = ("NoSuchEntity", "NoSuchBucket", "404", "NotFoundException", ".NotFound")  # how such an error's code ends
_STEPS_QUOTA = "Maximum number of steps allowed per pipeline"
_QUICK = Config(connect_timeout=5, read_timeout=20, retries={"mode": "standard", "total_max_attempts": 2})


def examine(program: Program[SageMakerProfile], checkup: Checkup) -> None:
    """Sign in to the account, and check all that the program needs of it."""
    account = None
    with checkup.asking("account", "Sign in to AWS, and set `region` in the profile.", vital=True):
        account = _Account(program, checkup)
    if account:
        account.examine()


class _Account:
    """The AWS account that a program would run in. Making one checks that the user is signed in."""

    def __init__(self, program: Program[SageMakerProfile], checkup: Checkup) -> None:
        self._program = program
        self._profile = program.profile
        self._checkup = checkup
        self._clients: dict[tuple[str, str | None], Any] = {}  # by service and region
        self._session = boto3.Session(region_name=self._profile.region)
        self._region = self._client("sagemaker").meta.region_name
        checkup.ok("account", f"{self._client('sts').get_caller_identity()['Arn']}, in {self._region}")

    def examine(self) -> None:
        """Check the roles, images, buckets, secrets, keys, network, quotas and Athena's workgroups."""
        profile = self._profile
        policies = Policies(self._program)
        for key in ("role", "storage_root"):
            if not getattr(profile, key):
                self._checkup.problem("profile", f"it has no `{key}`.", "`submit` and `schedule` need it.")
        if profile.role:
            self._check_role(profile.role, "sagemaker", policies.execution(), POLICY_FILE)
        starter = profile.scheduler_role or profile.role
        if self._program.graph.schedule and starter:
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
        for query in athena_queries(self._program):
            with self._checkup.asking("Athena", "See that the role may write to the workgroup's result location."):
                self._check_workgroup(query, policies)

    def _check_role(self, role: str, service: str, policy: dict[str, Any], file: str) -> None:
        principal = f"{service}.amazonaws.com"
        name = role.rpartition("/")[2]
        attach = (
            f"aws iam put-role-policy --role-name {name} --policy-name headrace-{self._program.name}-{service} "
            f"--policy-document file://{file}"
        )
        with self._checkup.asking("role"):
            described = _describe_or_none(self._client("iam").get_role, RoleName=name)
            if not described:
                fix = f"Create it for {principal} to assume, and then: {attach}"
                self._checkup.problem("role", f"{role} does not exist.", fix)
                return
            if principal in str(described["Role"]["AssumeRolePolicyDocument"]):
                self._checkup.ok("role", role)
            else:
                self._checkup.problem(
                    "role", f"{principal} may not assume {role}.", "Add it to the role's trust policy."
                )
        with self._checkup.asking("rights", f"See that {name} has the {file} that `headrace compile` writes."):
            denied = {action: None for statement in policy["Statement"] for action in self._denied(role, statement)}
            if denied:
                self._checkup.problem("rights", f"{name} may not {listing(denied, 12)}.", attach)
            else:
                self._checkup.ok("rights", f"{name} has all that {file} grants")

    def _denied(self, role: str, statement: dict[str, Any]) -> list[str]:
        """IAM is asked about one resource that each pattern stands for."""
        samples = [arn if arn == "*" else arn.replace("*", "x").replace("?", "x") for arn in statement["Resource"]]
        context = [
            _context_entry(key, value)
            for condition in statement.get("Condition", {}).values()
            for key, value in condition.items()
        ]
        results = self._client("iam").simulate_principal_policy(
            PolicySourceArn=role,
            ActionNames=[action.removesuffix("*") for action in statement["Action"]],
            ResourceArns=samples,
            ContextEntries=context,
        )["EvaluationResults"]
        return [result["EvalActionName"] for result in results if result["EvalDecision"] != "allowed"]

    def _check_workgroup(self, query: Inputs, policies: Policies) -> None:
        """See that the role may write where the workgroup will put a query's results."""
        name = query.get("workgroup", "primary")
        if not name:
            self._checkup.warning("Athena", "not checked: the workgroup is not known before a run.")
            return
        workgroup = _find_workgroup(self._client("athena", query.get("region")), name)
        if not workgroup:
            self._checkup.problem("Athena", f"the workgroup '{name}' does not exist.", "Correct `workgroup`.")
            return
        configuration = workgroup.get("Configuration", {})
        if configuration.get("ManagedQueryResultsConfiguration", {}).get("Enabled"):
            self._checkup.ok("Athena", f"the workgroup '{name}' keeps its results itself")
            return
        own_results = configuration.get("ResultConfiguration", {})
        is_enforced = configuration.get("EnforceWorkGroupConfiguration")
        location = own_results.get("OutputLocation")
        if not location and "results" not in query:
            self._checkup.problem("Athena", f"the workgroup '{name}' has no place for results.", "Give `results`.")
            return
        if query.get("results") and not (is_enforced and location):
            location = query["results"]
        key = own_results.get("EncryptionConfiguration", {}).get("KmsKey") if is_enforced else None
        if location and (key or location.rstrip("/") != str(query.get("results")).rstrip("/")):
            self._check_results(name, location, policies.workgroup_results(location, key))
        else:
            self._checkup.ok("Athena", f"the workgroup '{name}' writes under `results`")

    def _check_results(self, workgroup: str, location: str, statements: list[dict[str, Any]]) -> None:
        role = self._profile.role
        text = f"the workgroup '{workgroup}' writes its results to {location}"
        fix = f"{POLICY_FILE} does not cover that. Add these statements to the role: {json.dumps(statements)}"
        if not role:
            self._checkup.warning("Athena", f"{text}.", fix)
            return
        try:
            with explaining():
                denied = [action for statement in statements for action in self._denied(role, statement)]
        except HeadraceError as error:
            self._checkup.warning("Athena", f"{text}, and the role's rights there were not checked: {error}", fix)
            return
        if denied:
            self._checkup.problem("Athena", f"{text}, where the role may not {listing(denied, 12)}.", fix)
        else:
            self._checkup.ok("Athena", text)

    def _check_images(self) -> None:
        problem = unpullable(self._program, self._region)
        if problem:
            self._checkup.problem("image", problem)
        for image in self._program.images:
            ecr = EcrImage.parse(image)
            if ecr and ecr.region == self._region:
                wanted = {"imageDigest": ecr.digest} if ecr.digest else {"imageTag": ecr.tag or "latest"}
                describe = self._client("ecr").describe_images
                images = _describe_or_none(
                    describe, registryId=ecr.account, repositoryName=ecr.repository, imageIds=[wanted]
                )
                self._report("image", image, images, "Push it, or set `images` or `image` in the profile.")

    def _check_regions(self) -> None:
        uris = [self._profile.storage_root, *(place.uri for place in self._program.places if place.mounted)]
        for bucket in sorted({BucketPath.parse(uri).bucket for uri in uris if uri}):
            head = _describe_or_none(self._client("s3").head_bucket, Bucket=bucket) or {}
            region = head.get("BucketRegion", self._region)
            if region != self._region:
                fix = f"Use a bucket in {self._region}, where the jobs run."
                self._checkup.problem("storage", f"the bucket {bucket} is in {region}.", fix)

    def _check_secrets(self) -> None:
        for name in secret_names(self._program):
            secret = _describe_or_none(self._client("secretsmanager").describe_secret, SecretId=name)
            self._report("secrets", name, secret, f"aws secretsmanager create-secret --name {name} ...")

    def _check_keys(self) -> None:
        for key in filter(None, (self._profile.kms_key, self._profile.volume_kms_key)):
            self._report(
                "keys",
                key,
                _describe_or_none(self._client("kms").describe_key, KeyId=key),
                "Correct it in the profile.",
            )

    def _check_vpc(self) -> None:
        ec2 = self._client("ec2")
        fix = "Correct it in the profile."
        for subnet in self._profile.subnets:
            self._report("VPC", subnet, _describe_or_none(ec2.describe_subnets, SubnetIds=[subnet]), fix)
        for group in self._profile.security_groups:
            self._report("VPC", group, _describe_or_none(ec2.describe_security_groups, GroupIds=[group]), fix)

    def _check_quotas(self) -> None:
        """A new account's quota for most instance types, and for all with GPUs, is zero."""
        pages = self._client("service-quotas").get_paginator("list_service_quotas")
        listed = pages.paginate(ServiceCode="sagemaker", PaginationConfig={"PageSize": 100}).search("Quotas")
        quotas = {quota["QuotaName"]: quota["Value"] for quota in listed}
        for job in self._program.jobs.values():
            kind = "Training" if job.trains else "Processing"
            wanted = cluster(job.step, self._profile, kind)
            spot = job.trains and step_setting(self._profile, job.step, "spot")
            name = f"{wanted['InstanceType']} for {'spot training' if spot else kind.lower()} job usage"
            self._check_quota(quotas, name, wanted["InstanceCount"], f"step '{job.step.name}'", "set `instance_types`")
        for inputs in deployments(self._program, "sagemaker"):
            if inputs.get("instance_type") and inputs.get("region", self._region) == self._region:
                name = f"{inputs['instance_type']} for endpoint usage"
                replicas = int(inputs.get("replicas") or 1)
                self._check_quota(quotas, name, replicas, "the endpoint", "give another `instance_type`")
        with events.sending_to(lambda _: None):  # compiling has said it all once
            definition = json.loads(
                find_target(self._program.profile.target).render(self._program, None)["pipeline.json"]
            )
        other_fix = "split the pipeline. `on_exit` adds a step for each other step"
        self._check_quota(quotas, _STEPS_QUOTA, _count_steps(definition["Steps"]), "the pipeline", other_fix)

    def _check_quota(self, quotas: dict[str, float], name: str, needed: int, user: str, other_fix: str) -> None:
        if name not in quotas:
            self._checkup.warning("quota", f"not checked: AWS lists no '{name}'.")
        elif quotas[name] < needed:
            text = f"'{name}' is {quotas[name]:g}, and {user} needs {needed}."
            self._checkup.problem("quota", text, f"Ask for more in Service Quotas, or {other_fix}.")
        else:
            self._checkup.ok("quota", f"'{name}' is {quotas[name]:g}")

    def _report(self, subject: str, name: str, description: Any, fix: str) -> None:
        if description:
            self._checkup.ok(subject, name)
        else:
            self._checkup.problem(subject, f"{name} does not exist.", fix)

    def _client(self, service: str, region: str | None = None) -> Any:
        if (service, region) not in self._clients:
            self._clients[service, region] = self._session.client(service, region, config=_QUICK)
        return self._clients[service, region]


def _count_steps(steps: list[dict[str, Any]]) -> int:
    """Count a definition's steps, with those inside its conditions and loops."""
    total = len(steps)
    for step in steps:
        for branch in ("IfSteps", "ElseSteps", "ForEachBody"):
            total += _count_steps(step.get("Arguments", {}).get(branch, []))
    return total


def _context_entry(key: str, value: str | list[str]) -> dict[str, Any]:
    """Give IAM's simulator the value that meets one of a statement's conditions."""
    if isinstance(value, list):
        return {"ContextKeyName": key, "ContextKeyValues": value, "ContextKeyType": "stringList"}
    return {"ContextKeyName": key, "ContextKeyValues": [value], "ContextKeyType": "string"}


def _find_workgroup(athena: Any, name: str) -> Any:
    try:
        return athena.get_work_group(WorkGroup=name).get("WorkGroup")
    except ClientError as error:
        if "not found" not in str(error):  # Athena has no code of its own for this
            raise
        return None


def _describe_or_none(describe: Callable[..., Any], **name: Any) -> Any:
    """Call one of AWS's describing operations, and give None if there is no such thing."""
    try:
        return describe(**name)
    except ClientError as error:
        if not error.response["Error"]["Code"].endswith(_ABSENT):
            raise
        return None
