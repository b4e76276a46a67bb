"""The least that a pipeline's roles must be allowed, as IAM policies."""

import re
from typing import Any

from headrace.graph.spec import split_secret
from headrace.storage.locations import Remote
from headrace.targets.program import Program
from headrace.targets.sagemaker.images import EcrImage
from headrace.targets.sagemaker.profile import SageMakerProfile
from headrace.targets.stock_steps import athena_queries, deployments

POLICY_FILE, SCHEDULER_POLICY_FILE = "iam-policy.json", "iam-scheduler-policy.json"
_TO_SAGEMAKER = {"Condition": {"StringEquals": {"iam:PassedToService": "sagemaker.amazonaws.com"}}}
_DEPLOYED = ("model", "endpoint-config", "endpoint")
_NETWORK_INTERFACES = (
    "CreateNetworkInterface CreateNetworkInterfacePermission DeleteNetworkInterface DeleteNetworkInterfacePermission "
    "DescribeDhcpOptions DescribeNetworkInterfaces DescribeSecurityGroups DescribeSubnets DescribeVpcs"
)


class Policies:
    """What no profile has settled, such as the account, is left open."""

    def __init__(self, program: Program[SageMakerProfile]) -> None:
        self._program, self._profile = program, program.profile
        role = self._profile.role or "arn:aws:iam::*:role/*"
        self._role, self._partition, self._account = role, role.split(":")[1], role.split(":")[4]

    def execution(self) -> dict[str, Any]:
        """For `role`, which starts the jobs and which they run as."""
        profile, jobs = self._profile, self._program.jobs.values()
        kinds = sorted({"Training" if job.trains else "Processing" for job in jobs})
        images = filter(None, map(EcrImage.parse, self._program.images))
        keys = sorted({key for key in (profile.kms_key, profile.volume_kms_key) if key})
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
                    f"arn:{self._partition}:ecr:{each.region}:{each.account}:repository/{each.repository}"
                    for each in images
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
            _allow(
                "UseKeys",
                "kms",
                "CreateGrant Decrypt DescribeKey Encrypt GenerateDataKey*",
                [key if key.startswith("arn:") else self._arn("kms", f"key/{key}") for key in keys],
            ),
            _allow("JoinVpc", "ec2", _NETWORK_INTERFACES, ["*"] if profile.subnets else []),
        )

    def scheduler(self) -> dict[str, Any]:
        """For `scheduler_role`."""
        pipeline = self._arn("sagemaker", f"pipeline/{self._program.name}")
        return _policy(_allow("StartRuns", "sagemaker", "StartPipelineExecution", [pipeline]))

    def _storage(self) -> list[dict[str, Any]]:
        places = [place for place in self._program.places if place.uri.lower().startswith("s3://")]
        written = [f"{place.uri.rstrip('/')}/" for place in places if place.writes]
        if root := self._profile.storage_root:
            written.append(f"{root.rstrip('/')}/{self._program.name}/")
        read = [place.uri for place in places if not place.writes]
        buckets = [f"arn:{self._partition}:s3:::{Remote.parse(uri).bucket}" for uri in (*read, *written)]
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
        """A live endpoint's configuration and model are read, whoever made them."""
        found = deployments(self._program, "sagemaker")
        own = [
            self._arn("sagemaker", f"{kind}/{(each['name'] or '').lower()}*") for each in found for kind in _DEPLOYED
        ]
        anyone_s = [self._arn("sagemaker", f"{kind}/*") for _ in found for kind in _DEPLOYED]
        return [
            _allow(
                "Deploy",
                "sagemaker",
                "CreateModel CreateEndpointConfig CreateEndpoint UpdateEndpoint DeleteEndpoint",
                own,
            ),
            _allow("SeeEndpoints", "sagemaker", "DescribeModel DescribeEndpointConfig DescribeEndpoint", anyone_s),
            _allow("PassEndpointRole", "iam", "PassRole", [each.get("role") or self._role for each in found])
            | _TO_SAGEMAKER,
        ]

    def _querying(self) -> list[dict[str, Any]]:
        """Where a table's files lie is known only to the catalog, so the right to read them is the user's to add."""
        workgroups, tables = [], []
        for each in athena_queries(self._program):
            name = str(each["database"]).removeprefix("athena://").rstrip("/")
            workgroups.append(f"workgroup/{each.get('workgroup', 'primary') or '*'}")
            workgroups.append(f"datacatalog/{each.get('catalog', 'AwsDataCatalog') or '*'}")
            tables += ["catalog", f"database/{name}", f"table/{name}/*"]
        running = "GetDataCatalog GetQueryExecution GetQueryResults GetWorkGroup StartQueryExecution StopQueryExecution"
        reading = "BatchGetPartition GetDatabase GetPartition GetPartitions GetTable"
        return [
            _allow("RunQueries", "athena", running, [self._arn("athena", each) for each in workgroups]),
            _allow("ReadCatalog", "glue", reading, [self._arn("glue", each) for each in tables]),
        ]

    def _objects(self, uri: str) -> str:
        """All that starts alike, as a channel takes it. A glob counts up to its first wildcard."""
        remote = Remote.parse(uri)
        start = re.split(r"[*?\[$]", remote.key)[0]
        return f"arn:{self._partition}:s3:::{remote.bucket}/{start}*"

    def _arn(self, service: str, resource: str) -> str:
        return f"arn:{self._partition}:{service}:{self._profile.region or '*'}:{self._account}:{resource}"


def secret_names(program: Program[SageMakerProfile]) -> list[str]:
    wanted = (pair for job in program.jobs.values() for pair in job.plan.secrets.items())
    return sorted({split_secret(reference, variable)[0] for variable, reference in wanted})


def _allow(name: str, service: str, actions: str, resources: list[str]) -> dict[str, Any]:
    allowed = [f"{service}:{action}" for action in actions.split()]
    return {"Sid": name, "Effect": "Allow", "Action": allowed, "Resource": sorted(set(resources))}


def _policy(*statements: dict[str, Any]) -> dict[str, Any]:
    return {"Version": "2012-10-17", "Statement": [each for each in statements if each["Resource"]]}
