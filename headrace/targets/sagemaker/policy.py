"""The least that a pipeline's roles must be allowed, as IAM policies."""

import re
from collections.abc import Iterator
from typing import Any

from headrace import events
from headrace.graph.spec import split_secret
from headrace.storage.paths import BucketPath
from headrace.targets.program import Program
from headrace.targets.sagemaker.profile import EcrImage, SageMakerProfile
from headrace.targets.stock import Inputs, athena_queries, deployments, is_query

POLICY_FILE = "iam-policy.json"
SCHEDULER_POLICY_FILE = "iam-scheduler-policy.json"
_TO_SAGEMAKER = {"Condition": {"StringEquals": {"iam:PassedToService": "sagemaker.amazonaws.com"}}}
_DEPLOYED = ("model", "endpoint-config", "endpoint")
# Athena writes its results with the caller's rights, and in parts.
_ATHENA_ON_BUCKET = "GetBucketLocation ListBucket ListBucketMultipartUploads"
_ATHENA_ON_OBJECTS = "AbortMultipartUpload GetObject ListMultipartUploadParts PutObject"
_NETWORK_INTERFACES = (
    "CreateNetworkInterface CreateNetworkInterfacePermission DeleteNetworkInterface DeleteNetworkInterfacePermission "
    "DescribeDhcpOptions DescribeNetworkInterfaces DescribeSecurityGroups DescribeSubnets DescribeVpcs"
)


class Policies:
    """Writes a program's policies. What the profile does not settle, such as the account, is left open."""

    def __init__(self, program: Program[SageMakerProfile]) -> None:
        self._program = program
        self._profile = program.profile
        self._role = self._profile.role or "arn:aws:iam::*:role/*"
        _, self._partition, _, _, self._account, _ = self._role.split(":", 5)
        self._endpoints = deployments(program, "sagemaker")

    def execution(self) -> dict[str, Any]:
        """Write the policy of `role`, which starts the jobs and which they run as."""
        profile = self._profile
        kinds = sorted({"Training" if job.trains else "Processing" for job in self._program.jobs.values()})
        served = [inputs["image"] for inputs in self._endpoints if inputs["image"] and inputs.get("role") == self._role]
        images = filter(None, map(EcrImage.parse, [*self._program.images, *served]))
        return _policy(
            _allow(
                "RunJobs",
                "sagemaker",
                "AddTags " + " ".join(f"{verb}{kind}Job" for kind in kinds for verb in ("Create", "Describe", "Stop")),
                [self._arn("sagemaker", f"{kind.lower()}-job/pipelines-*") for kind in kinds],
            ),
            _allow("PassOwnRole", "iam", "PassRole", [self._role]) | _TO_SAGEMAKER,
            _allow(
                "WriteLogs",
                "logs",
                "CreateLogGroup CreateLogStream DescribeLogStreams PutLogEvents",
                [self._arn("logs", "log-group:/aws/sagemaker/*")],
            ),
            _allow("WriteMetrics", "cloudwatch", "PutMetricData", ["*"]),
            _allow("SignInToEcr", "ecr", "GetAuthorizationToken", ["*"]),
            _allow(
                "PullImages",
                "ecr",
                "BatchCheckLayerAvailability BatchGetImage GetDownloadUrlForLayer",
                [
                    f"arn:{self._partition}:ecr:{image.region}:{image.account}:repository/{image.repository}"
                    for image in images
                ],
            ),
            *self._storage(),
            *self._deploying(),
            *self._querying(),
            _allow(
                "ReadSecrets",
                "secretsmanager",
                "GetSecretValue",
                [self._arn("secretsmanager", f"secret:{name}-??????") for name in secret_names(self._program)],
            ),
            *self._keys(),
            _allow("JoinVpc", "ec2", _NETWORK_INTERFACES, ["*"] if profile.subnets else []),
        )

    def scheduler(self) -> dict[str, Any]:
        """Write the policy of `scheduler_role`, which starts scheduled runs."""
        pipeline = self._arn("sagemaker", f"pipeline/{self._program.name}")
        return _policy(_allow("StartRuns", "sagemaker", "StartPipelineExecution", [pipeline]))

    def workgroup_results(self, location: str, key: str | None) -> list[dict[str, Any]]:
        """Give the statements for a result location, and its key, that an Athena workgroup sets by itself."""
        keys = [self._key_arn(key, None)] if key else []
        decrypting = _allow("UseResultsKey", "kms", "Decrypt GenerateDataKey", keys)
        return list(_policy(*self._athena_results([location]), decrypting)["Statement"])

    def _storage(self) -> list[dict[str, Any]]:
        places = [place for place in self._program.places if place.uri.lower().startswith("s3://")]
        written = [f"{place.uri.rstrip('/')}/" for place in places if place.writes]
        root = self._profile.storage_root
        if root:
            written.append(f"{root.rstrip('/')}/{self._program.name}/")
        read = [place.uri for place in places if not place.writes]
        buckets = [f"arn:{self._partition}:s3:::{BucketPath.parse(uri).bucket}" for uri in (*read, *written)]
        return [
            # Without the right to list, S3 calls a missing object forbidden.
            _allow("ListBuckets", "s3", "GetBucketLocation ListBucket", buckets),
            _allow("ReadData", "s3", "GetObject", list(map(self._objects, read))),
            _allow(
                "WriteOutputs",
                "s3",
                "AbortMultipartUpload DeleteObject GetObject PutObject",
                list(map(self._objects, written)),
            ),
        ]

    def _deploying(self) -> list[dict[str, Any]]:
        """A live endpoint's configuration, model and rollback alarms are read, whoever made them."""
        ours = []
        anyone_s = []
        alarms = []
        roles = []
        for inputs in self._endpoints:
            name = str(inputs["name"] or "").lower()
            region = _region(inputs)
            ours += [self._arn("sagemaker", f"{kind}/{name}*", region) for kind in _DEPLOYED]
            anyone_s += [self._arn("sagemaker", f"{kind}/*", region) for kind in _DEPLOYED]
            alarms.append(self._arn("cloudwatch", "alarm:*", region))
            roles.append(inputs.get("role") or self._role)
        deploying = "AddTags CreateModel CreateEndpointConfig CreateEndpoint UpdateEndpoint DeleteEndpoint"
        return [
            _allow("Deploy", "sagemaker", deploying, ours),
            _allow("SeeEndpoints", "sagemaker", "DescribeModel DescribeEndpointConfig DescribeEndpoint", anyone_s),
            _allow("SeeAlarms", "cloudwatch", "DescribeAlarms", alarms),
            _allow("PassEndpointRole", "iam", "PassRole", roles) | _TO_SAGEMAKER,
        ]

    def _querying(self) -> list[dict[str, Any]]:
        """Where a table's files lie is known only to the catalog, so the right to read them is the user's to add."""
        workgroups = []
        tables = []
        results = []
        for inputs in athena_queries(self._program):
            name = str(inputs["database"]).removeprefix("athena://").rstrip("/")
            region = _region(inputs)
            workgroup = inputs.get("workgroup", "primary") or "*"
            catalog = inputs.get("catalog", "AwsDataCatalog") or "*"
            workgroups.append(self._arn("athena", f"workgroup/{workgroup}", region))
            workgroups.append(self._arn("athena", f"datacatalog/{catalog}", region))
            tables += [self._arn("glue", part, region) for part in ("catalog", f"database/{name}", f"table/{name}/*")]
        for job in self._program.jobs.values():
            if workgroups and is_query(job.step):
                results += [place.uri for place in job.places if place.writes and place.uri.startswith("s3://")]
        running = "GetDataCatalog GetQueryExecution GetQueryResults GetWorkGroup StartQueryExecution StopQueryExecution"
        reading = "BatchGetPartition GetDatabase GetPartition GetPartitions GetTable"
        return [
            _allow("RunQueries", "athena", running, workgroups),
            _allow("ReadCatalog", "glue", reading, tables),
            *self._athena_results(results),
        ]

    def _athena_results(self, locations: list[str]) -> list[dict[str, Any]]:
        buckets = [f"arn:{self._partition}:s3:::{BucketPath.parse(location).bucket}" for location in locations]
        objects = [self._objects(f"{location.rstrip('/')}/") for location in locations]
        return [
            _allow("ListQueryResults", "s3", _ATHENA_ON_BUCKET, buckets),
            _allow("WriteQueryResults", "s3", _ATHENA_ON_OBJECTS, objects),
        ]

    def _keys(self) -> list[dict[str, Any]]:
        """Cover the profile's keys and the endpoints'. IAM knows a key by an alias only through a condition."""
        keys: list[tuple[str, str | None]] = [
            (key, None) for key in (self._profile.kms_key, self._profile.volume_kms_key) if key
        ]
        for inputs in self._endpoints:
            named = [inputs.get("kms_key"), *_key_ids(inputs.get("extra"))]
            keys += [(key, _region(inputs)) for key in named if key]
        by_id = [self._key_arn(key, region) for key, region in keys if "alias/" not in key]
        by_alias = [self._key_arn(key, region) for key, region in keys if "alias/" in key]
        aliases = sorted({key[key.index("alias/") :] for key, _ in keys if "alias/" in key})
        using = "CreateGrant Decrypt DescribeKey Encrypt GenerateDataKey*"
        return [
            _allow("UseKeys", "kms", using, by_id),
            _allow("UseKeysByAlias", "kms", using, by_alias)
            | {"Condition": {"ForAnyValue:StringEquals": {"kms:ResourceAliases": aliases}}},
        ]

    def _key_arn(self, key: str, region: str | None) -> str:
        """Give the ARN of a key, or for an alias that of every key where the alias lies."""
        key = re.sub(r"alias/.*", "key/*", key)
        if key.startswith("arn:"):
            return key
        return self._arn("kms", f"key/{key.removeprefix('key/')}", region)

    def _objects(self, uri: str) -> str:
        """Give the ARN of all objects that start with a URI, as a channel takes it. A glob ends at a wildcard."""
        remote = BucketPath.parse(uri)
        start = re.split(r"[*?\[$]", remote.key)[0]
        return f"arn:{self._partition}:s3:::{remote.bucket}/{start}*"

    def _arn(self, service: str, resource: str, region: str | None = None) -> str:
        return f"arn:{self._partition}:{service}:{region or self._profile.region or '*'}:{self._account}:{resource}"


def warn_of_workgroup_results(program: Program[SageMakerProfile]) -> None:
    """Say where Athena may write that the policy cannot cover, since only the account knows the place."""
    for inputs in athena_queries(program):
        workgroup = f"the Athena workgroup '{inputs['workgroup']}'" if inputs.get("workgroup") else "Athena's workgroup"
        if not inputs.get("results"):
            actions = ", ".join(f"s3:{action}" for action in f"{_ATHENA_ON_BUCKET} {_ATHENA_ON_OBJECTS}".split())
            events.warn(
                f"{POLICY_FILE} does not cover the result location of {workgroup}. Give that location as `results`, "
                f"or allow the role {actions} there. `headrace doctor` looks it up, and prints the statements."
            )
        elif "workgroup" in inputs:
            events.note(
                f"If {workgroup} enforces a result location other than `results`, {POLICY_FILE} does not cover it. "
                "`headrace doctor` looks it up."
            )


def secret_names(program: Program[SageMakerProfile]) -> list[str]:
    """List the secrets of Secrets Manager that a program's steps read."""
    wanted = (pair for job in program.jobs.values() for pair in job.plan.secrets.items())
    return sorted({split_secret(reference, variable)[0] for variable, reference in wanted})


def _region(inputs: Inputs) -> str | None:
    """Give a step's own region: None if it has the profile's, and * if only a run will know it."""
    if "region" not in inputs:
        return None
    return inputs["region"] or "*"


def _key_ids(settings: Any) -> Iterator[str]:
    """Find each KmsKeyId in SageMaker's settings, such as that of DataCaptureConfig."""
    if isinstance(settings, list):
        for item in settings:
            yield from _key_ids(item)
    if isinstance(settings, dict):
        if isinstance(settings.get("KmsKeyId"), str):
            yield settings["KmsKeyId"]
        yield from _key_ids(list(settings.values()))


def _allow(name: str, service: str, actions: str, resources: list[str]) -> dict[str, Any]:
    allowed = [f"{service}:{action}" for action in actions.split()]
    return {"Sid": name, "Effect": "Allow", "Action": allowed, "Resource": sorted(set(resources))}


def _policy(*statements: dict[str, Any]) -> dict[str, Any]:
    return {"Version": "2012-10-17", "Statement": [statement for statement in statements if statement["Resource"]]}
