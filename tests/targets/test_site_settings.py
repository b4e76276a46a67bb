"""What a company's cluster or account demands, and what `compile` says before anything fails there."""

import json
from pathlib import Path

import pytest
import yaml
from aws_shapes import check_request
from compiling import compiled, load_yaml, sagemaker_requests
from graph_cases import GRAPHS
from helpers import write

from headrace import HeadraceError

pytestmark = pytest.mark.usefixtures("only_loopback")
KEY = "arn:aws:kms:us-east-1:123456789012:key/1234abcd"
VPC = {"subnets": ["subnet-1a"], "security_groups": ["sg-1a"]}
RETRAIN = ["retrain", "-p", "data=s3://in/days/*.csv", "-p", "registry=s3://models/churn"]


def test_every_sagemaker_job_has_the_vpc_the_keys_and_the_tags():
    site = VPC | {"kms_key": KEY, "tags": {"team": "churn"}, "network_isolation": True, "encrypt_traffic": True}
    requests = sagemaker_requests(compiled("sagemaker", "table", **site))
    network = {"EnableNetworkIsolation": True, "EnableInterContainerTrafficEncryption": True}
    network["VpcConfig"] = {"Subnets": ["subnet-1a"], "SecurityGroupIds": ["sg-1a"]}
    train, evaluate = requests["train"], requests["evaluate"]
    assert network.items() <= train.items() and evaluate["NetworkConfig"] == network
    assert train["OutputDataConfig"]["KmsKeyId"] == evaluate["ProcessingOutputConfig"]["KmsKeyId"] == KEY
    assert evaluate["ProcessingResources"]["ClusterConfig"]["VolumeKmsKeyId"] == KEY
    assert "VolumeKmsKeyId" not in train["ResourceConfig"]  # a g5 has its own disk
    assert train["Tags"] == evaluate["Tags"] == [{"Key": "team", "Value": "churn"}]
    check_request("sagemaker", "CreateTrainingJob", train | {"TrainingJobName": "a"})
    check_request("sagemaker", "CreateProcessingJob", evaluate | {"ProcessingJobName": "a"})


@pytest.mark.parametrize(
    ("job", "site", "message"),
    [
        (["retrain"], {"network_isolation": True}, "reach parameter 'registry' by itself, which `network_isolation`"),
        (["table"], {"network_isolation": True, "requester_pays": True}, "reach parameter 'data' by itself"),
        ([GRAPHS / "secrets.yaml"], {"network_isolation": True}, "reach its secrets by itself"),
        (["table"], {"subnets": ["subnet-1a"]}, "a VPC needs 'subnets' and 'security_groups'"),
        (["table"], {"steps": {"evaluate": {"instance_type": "ml.p4d.24xlarge"}}}, "Processing job.*ml.p4d.24xlarge"),
    ],
)
def test_what_an_account_s_settings_rule_out_is_refused(job, site, message):
    with pytest.raises(HeadraceError, match=message):
        compiled("sagemaker", *job, **site)


def test_a_volume_is_no_larger_than_an_instance_s_own_disk(said):
    from moto.ec2.models.instance_types import INSTANCE_TYPES

    from headrace.runtime.machine import has_own_disk
    from headrace.targets.sagemaker import instances

    requests = sagemaker_requests(compiled("sagemaker", "table", volume_gb=1_000))
    assert requests["train"]["ResourceConfig"]["VolumeSizeInGB"] == 250 and "gets the 250 GB" in "".join(said)
    assert requests["evaluate"]["ProcessingResources"]["ClusterConfig"]["VolumeSizeInGB"] == 1_000
    for family, sizes in instances._DISKS.items():
        disks = {size: INSTANCE_TYPES[f"{family}.{size}xlarge"]["InstanceStorageInfo"] for size in sizes}
        assert sizes == {size: disk["TotalSizeInGB"] for size, disk in disks.items()}
    for name in instances._offered("Training") | instances._offered("Processing"):
        if known := INSTANCE_TYPES.get(name.removeprefix("ml.")):
            assert has_own_disk(name) == known["InstanceStorageSupported"], name


def test_sagemaker_repeats_few_at_once_and_waits_minutes_for_quota():
    def loop(**site):
        steps = json.loads(compiled("sagemaker", "sweep", **site)["pipeline.json"])["Steps"]
        return next(each["Arguments"] for each in steps if each["Type"] == "ForEach")

    assert (loop()["MaxConcurrency"], loop(parallelism=7)["MaxConcurrency"]) == (2, 7)
    (policy,) = (
        each
        for each in loop()["ForEachBody"][0]["RetryPolicies"]
        if "SageMaker.RESOURCE_LIMIT" in each["ExceptionType"]
    )
    assert policy["IntervalSeconds"] >= 60 and policy["MaxAttempts"] >= 10


def test_the_policy_grants_what_this_pipeline_uses_and_no_more():
    def granted(*job, **site):
        statements = json.loads(compiled("sagemaker", *job, **site)["iam-policy.json"])["Statement"]
        found = {}
        for each in statements:
            for action in each["Action"]:
                found.setdefault(action, set()).update(resource.split(":", 5)[-1] for resource in each["Resource"])
        return found

    plain, full = granted(*RETRAIN), granted(GRAPHS / "secrets.yaml", kms_key=KEY, **VPC)
    assert plain["s3:PutObject"] == {"example-bucket/headrace/retrain/*", "models/churn/*"}
    assert plain["s3:GetObject"] - plain["s3:PutObject"] == {"in/days/*"}
    assert {action.partition(":")[0] for action in full.keys() - plain.keys()} == {"secretsmanager", "kms", "ec2"}
    assert full["secretsmanager:GetSecretValue"] == {"secret:service-??????"} and full["kms:Decrypt"] == {
        "key/1234abcd"
    }
    assert "sagemaker:CreateTrainingJob" in plain.keys() - full.keys()
    assert full["ecr:BatchGetImage"] == {"repository/headrace-base"}


def test_only_a_pipeline_with_workers_may_create_jobs_and_its_role_is_its_own():
    (plain, _), (workers, binding) = (
        yaml.safe_load_all(compiled("kfp", each, service_account=None)["rbac.yaml"])
        for each in ("table", GRAPHS / "workers.yaml")
    )
    assert "jobs" not in str(plain["rules"]) and "jobs" in str(workers["rules"])
    assert plain["metadata"]["name"] != workers["metadata"]["name"]
    assert [each["name"] for each in binding["subjects"]] == ["pipeline-runner", "default-editor"]


@pytest.mark.parametrize(
    ("site", "security"),
    [
        ({"run_as_user": 2_000}, {"runAsNonRoot": True, "runAsUser": 2_000}),
        ({"run_as_user": "any"}, {"runAsNonRoot": True}),
        ({"run_as_user": 0}, {}),
        ({"image": "example.com/mine:1-root", "gpu_image": "example.com/mine:2-root"}, {}),
    ],
)
def test_the_profile_chooses_the_pod_s_user(site, security):
    template = load_yaml(compiled("argo", "table", **site)["pipeline.yaml"])["spec"]["templates"][1]
    assert {
        key: value for key, value in template.get("securityContext", {}).items() if key != "seccompProfile"
    } == security


@pytest.mark.parametrize(
    ("code", "message", "earlier", "again"),
    [
        (-1, "pod deleted", 5, True),
        (137, "Pod was terminated in response to imminent node shutdown.", 5, True),
        (143, 'main: Error (exit code 143): {"error": "stopped by SIGTERM."}', 5, True),
        (143, "Pod was active on the node longer than the specified deadline", 2, False),
        (137, "main: OOMKilled (exit code 137)", 1, True),
        (137, "main: OOMKilled (exit code 137)", 2, False),
        (1, 'main: Error (exit code 1): {"error": "pod deleted"}', 0, False),
    ],
)
def test_argo_starts_a_new_pod_for_what_the_container_cannot_repeat(code, message, earlier, again):
    from platforms.stand_ins.expressions import evaluate

    template = load_yaml(compiled("argo", GRAPHS / "attempts.yaml")["pipeline.yaml"])["spec"]["templates"][1]
    last = {"retries": str(earlier), "lastRetry.exitCode": str(code), "lastRetry.message": message}
    assert evaluate(template["retryStrategy"]["expression"], last) == again


def test_a_cron_workflow_may_start_a_little_late():
    assert (
        load_yaml(compiled("argo", GRAPHS / "scheduled.yaml")["schedule.yaml"])["spec"]["startingDeadlineSeconds"] >= 60
    )


@pytest.mark.parametrize(
    ("location", "site", "mounted", "warns"),
    [
        ("az://in/a.csv", {}, "uri_file", False),
        ("az://in/a.csv/", {}, "uri_folder", False),
        ("az://in/a.parquet", {}, None, False),
        ("az://in/a.parquet", {"input_types": {"data": "uri_file"}}, "uri_file", False),
        ("https://host/download", {}, "uri_file", False),
        ("azureml://datastores/d/paths/days/", {}, "uri_folder", False),
        ("azureml:churn:1", {}, "uri_folder", True),
        ("azureml:churn:1", {"input_types": {"data": "uri_file"}}, "uri_file", False),
    ],
)
def test_azure_is_told_file_or_folder_or_the_guess_is_printed(location, site, mounted, warns, said):
    given = load_yaml(compiled("azureml", "table", "-p", f"data={location}", **site)["pipeline.yaml"])["inputs"]["data"]
    assert given["type"] == mounted if mounted else given == location
    assert ("input_types: {data: uri_file}" in "".join(said)) == warns


def test_azure_jobs_that_use_the_storage_account_get_an_identity():
    from azure.ai.ml import load_job

    def identities(**site):
        job = ["retrain", "-p", "data=az://in/a.csv", "-p", "registry=az://models/churn"]
        jobs = load_yaml(compiled("azureml", *job, **site)["pipeline.yaml"])["jobs"]
        assert load_job("out/pipeline.yaml")._validate().passed
        assert jobs["register"]["environment_variables"]["AZURE_STORAGE_ACCOUNT"] == "examplestorage"
        return jobs["register"].get("identity"), jobs["train"].get("identity")

    assert identities() == ({"type": "managed"}, None)
    assert identities(identity_client_id="abc") == ({"type": "managed", "client_id": "abc"},) * 2
    assert identities(env={"AZURE_STORAGE_SAS_TOKEN": "x"}) == (None, None)
    with pytest.raises(HeadraceError, match="reaches parameter 'registry' by itself, which needs `identity: managed`"):
        identities(identity="user")


STEPS = """
from typing import TYPE_CHECKING
import numpy, helper
from headrace import component
if TYPE_CHECKING:
    import seaborn
try:
    import ujson
except ImportError:
    pass

@component
def plain() -> int:
    return 1

@component
def fit() -> int:
    from xgboost import svm
    return helper.fit()

@component
def deep() -> int:
    import keras
"""


@pytest.mark.parametrize(
    ("step", "warning"),
    [
        ("use: steps.py:plain", None),
        ("use: steps.py:fit", "imports xgboost, which the base image lacks. Build an image"),
        ("use: steps.py:deep", "imports keras, which the base image lacks. Give the step `image: cpu`"),
        ("use: steps.py:deep, image: cpu", None),
    ],
)
def test_an_inlined_step_that_imports_what_the_image_lacks_gets_a_warning(step, warning, said):
    write("steps.py", STEPS)
    write("helper.py", "import json, polars")
    compiled("argo", write("p.yaml", f"steps: {{one: {{{step}}}}}"))
    assert [warning in each for each in said] == [True] if warning else not said


def test_sagemaker_images_outside_ecr_or_not_root_get_a_warning(said):
    compiled("sagemaker", "table", image="example.com/mine:1", defaults={})
    assert "only from ECR" in "".join(said) and "example.com/mine:1 must run as root" in "".join(said)


def test_writes_are_encrypted_and_reads_paid_for_as_the_profile_says(moto, monkeypatch):
    import boto3
    from botocore.endpoint import Endpoint

    from headrace.storage.downloads import local_path
    from headrace.storage.paths import BucketPath

    site = {"kms_key": KEY, "requester_pays": True}
    template = load_yaml(compiled("argo", "table", **site)["pipeline.yaml"])["spec"]["templates"][1]
    for each in template["container"]["env"]:
        monkeypatch.setenv(each["name"], each["value"])
    boto3.client("s3").create_bucket(Bucket="bucket")
    sent, send = [], Endpoint._send
    monkeypatch.setattr(Endpoint, "_send", lambda self, request: sent.append(request) or send(self, request))
    store = BucketPath.parse("s3://bucket/").store
    Path("large").write_bytes(bytes(9 << 20))  # in parts
    store.upload(Path("large"), "in/large")
    assert store.create(b"x", "in/small") and len(list(local_path("s3://bucket/in").iterdir())) == 2
    assert {each.headers["x-amz-request-payer"] for each in sent} == {b"requester"}
    for key in ("in/large", "in/small"):
        head = boto3.client("s3").head_object(Bucket="bucket", Key=key)
        assert (head["ServerSideEncryption"], head["SSEKMSKeyId"]) == ("aws:kms", KEY)


@pytest.mark.parametrize(
    ("registry", "passed"),
    [("S3://b/r", {"AWS_ACCESS_KEY_ID"}), ("az://c/r", {"AZURE_STORAGE_KEY"}), ("/here", set())],
)
def test_a_container_gets_only_the_credentials_of_its_own_store(registry, passed, monkeypatch):
    from headrace.components import register_model
    from headrace.local.child import _cloud_settings

    names = {"AWS_ACCESS_KEY_ID", "AZURE_STORAGE_KEY", "AZURE_OPENAI_API_KEY"}
    for name in names:
        monkeypatch.setenv(name, "hush")
    assert set(_cloud_settings(register_model, {"registry": registry})) & names == passed
    with pytest.raises(HeadraceError, match="ftp:// is not supported"):
        _cloud_settings(register_model, {"registry": "ftp://b/r"})
