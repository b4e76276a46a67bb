"""`headrace doctor` against each platform's API on loopback. platforms/check_doctor.py has a real cluster."""

import json

import boto3
import pytest
from graph_cases import GRAPHS
from helpers import doctor, in_process
from loopback import json_server
from platform_apis import change_profile

pytestmark = pytest.mark.usefixtures("only_loopback")


def trusting(service):
    statement = {"Effect": "Allow", "Principal": {"Service": service}, "Action": "sts:AssumeRole"}
    return json.dumps({"Version": "2012-10-17", "Statement": [statement]})


@pytest.fixture
def account(api):
    """All that the example profile names."""
    boto3.client("iam").create_role(
        RoleName="headrace-pipelines", AssumeRolePolicyDocument=trusting("sagemaker.amazonaws.com")
    )
    boto3.client("s3").create_bucket(Bucket="example-bucket")
    for number, flavor in enumerate(("base", "cpu", "gpu")):
        boto3.client("ecr").create_repository(repositoryName=f"headrace-{flavor}")
        manifest = {
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "layers": [],
            "n": number,
        }
        boto3.client("ecr").put_image(
            repositoryName=f"headrace-{flavor}", imageManifest=json.dumps(manifest), imageTag="0.1.0-root"
        )


@pytest.mark.parametrize("target", ["sagemaker"])
def test_an_empty_account_lacks_the_role_the_bucket_and_the_images(api):
    code, said = in_process("doctor", "--profile", "site.yaml")
    assert code == 1 and "5 problems" in said
    for text in ("role/headrace-pipelines does not exist", "bucket example-bucket does not exist", "put-role-policy"):
        assert text in said
    assert not boto3.client("iam").list_roles()["Roles"] and not boto3.client("s3").list_buckets()["Buckets"]


@pytest.mark.parametrize("target", ["sagemaker"])
def test_a_ready_account_passes_until_the_pipeline_needs_more(account):
    assert doctor() == {}
    boto3.client("s3").create_bucket(Bucket="far", CreateBucketConfiguration={"LocationConstraint": "eu-west-1"})
    assert doctor("table", "-p", "data=s3://far/a.csv") == {
        "storage": "the bucket far is in eu-west-1. s3://far/a.csv does not exist."
    }
    assert doctor(GRAPHS / "secrets.yaml") == {"secrets": "service does not exist."}
    assert doctor("table", "-p", "data=ftp://b/a.csv").keys() == {"pipeline"}
    change_profile(
        scheduler_role=None,
        kms_key="1234abcd-12ab-34cd-56ef-1234567890ab",
        subnets=["subnet-1a"],
        security_groups=["sg-1a"],
    )
    found = doctor(GRAPHS / "scheduled.yaml")
    assert found.keys() == {"role", "keys", "VPC"} and "scheduler.amazonaws.com may not assume" in found["role"]


@pytest.mark.parametrize("target", ["sagemaker"])
def test_denied_actions_and_quotas_of_zero_are_named(account, monkeypatch):
    """moto has neither call, so these two are answered here."""
    from aws_shapes import check_request
    from botocore.client import BaseClient

    call = BaseClient._make_api_call

    def answer(self, operation, request):
        if operation == "SimulatePrincipalPolicy":
            check_request("iam", operation, request)
            decisions = {
                name: "implicitDeny" if name == "iam:PassRole" else "allowed" for name in request["ActionNames"]
            }
            return {
                "EvaluationResults": [
                    {"EvalActionName": name, "EvalDecision": each} for name, each in decisions.items()
                ]
            }
        if operation == "ListServiceQuotas":
            quotas = {"ml.g5.xlarge for training job usage": 0.0, "ml.m5.xlarge for processing job usage": 4.0}
            return {"Quotas": [{"QuotaName": name, "Value": value} for name, value in quotas.items()]}
        return call(self, operation, request)

    monkeypatch.setattr(BaseClient, "_make_api_call", answer)
    assert doctor() == {
        "rights": "headrace-pipelines may not iam:PassRole.",
        "quota": "'ml.g5.xlarge for training job usage' is 0, and step 'train' needs 1.",
    }


@pytest.fixture
def registry(api):
    """It has all but the GPU image."""
    with json_server(lambda method, path, query, body: None if "-gpu" in path else b"") as url:
        change_profile(images=f"{url.removeprefix('http://')}/ml/headrace", storage_root=None)
        yield


@pytest.mark.parametrize(("target", "old"), [("argo", "v3.5.9"), ("kfp", "2.15.0")])
def test_an_old_server_and_a_missing_image_are_named(api, registry, old):
    found = doctor()
    assert found.keys() == {"image"} and "headrace-gpu:0.1.0 is not in its registry" in found["image"]
    api.version = old
    assert old in doctor()["version"]
    change_profile(host="http://127.0.0.1:9")
    assert doctor().keys() == {"server", "cluster", "image"}


@pytest.mark.parametrize("target", ["azureml"])
def test_a_missing_compute_and_a_compute_without_identity_are_named(api):
    change_profile(images="localhost/headrace", defaults={"evaluate": {"compute": "absent"}})
    found = doctor()
    assert found["compute"] == "absent does not exist." and "cpu-cluster has no managed identity" in found["identity"]
    change_profile(defaults={}, identity="user")
    assert doctor() == {}
