import json
import shutil
from pathlib import Path

import boto3
import pytest
import yaml
from aws_shapes import check_request
from compiling import compiled
from helpers import ROOT, run_json, write
from loopback import Reply, json_server

from headrace import HeadraceError, load_model
from headrace.components import deploy_model

MODEL = ROOT / "tests/released/304d321/registry/1"
ROLE = "arn:aws:iam::123456789012:role/serving"
SITE = {"platform": "sagemaker", "name": "churn", "storage": "s3://live/models", "image": "ecr/cpu:1", "role": ROLE}
PING_FAILED = "The primary container for production variant AllTraffic did not pass the ping health check."


class SageMaker:
    """After the API reference. A change is at first not visible, then under way, and then ends. `bad` images fail."""

    def __init__(self):
        self.made, self.writes, self.coming, self.clock = {"Model": {}, "EndpointConfig": {}, "Endpoint": {}}, [], [], 0

    def answer(self, method, path, query, body):
        operation = query.headers["X-Amz-Target"].partition(".")[2]
        check_request("sagemaker", operation, body)
        kind = next(each for each in ("Model", "EndpointConfig", "Endpoint") if operation.endswith(each))
        name, made = body[f"{kind}Name"], self.made[kind]
        if operation.startswith("Describe"):
            if kind == "Endpoint" and self.coming:
                made[name] = self.coming.pop(0)
            return made.get(name) or refusal(f'Could not find {kind.lower()} "{name}".')
        self.writes.append(operation)
        if (now := made.get(name)) and operation.startswith("Create"):
            return refusal(f"Cannot create already existing {kind.lower()}.")
        if kind != "Endpoint":
            made[name] = body
        elif operation == "DeleteEndpoint":
            self.coming = [now, self.state(now, "Deleting"), None]
        elif now and now["EndpointStatus"] != "InService":
            return refusal(f"Cannot update {now['EndpointStatus']} endpoint.")
        else:
            start = [now, self.state(now, "Updating")] if now else [self.state(body, "Creating")]
            failed = self.state(now or body, "InService" if now else "Failed") | {"FailureReason": PING_FAILED}
            image = self.model_of(body)["PrimaryContainer"]["Image"]
            self.coming = [*start, failed if "bad" in image else self.state(body, "InService")]
        return {}

    def state(self, endpoint, status):
        self.clock += 1
        names = {key: endpoint[key] for key in ("EndpointName", "EndpointConfigName")}
        return names | {"EndpointStatus": status, "LastModifiedTime": self.clock}

    def config_of(self, endpoint):
        return self.made["EndpointConfig"][endpoint["EndpointConfigName"]]

    def model_of(self, endpoint):
        return self.made["Model"][self.config_of(endpoint)["ProductionVariants"][0]["ModelName"]]

    @property
    def live(self):
        return self.made["Endpoint"]["churn"]


def refusal(message):
    return Reply(400, {"__type": "ValidationException", "message": message})


@pytest.fixture
def sagemaker(moto, monkeypatch):
    boto3.client("s3").create_bucket(Bucket="live")
    with json_server((platform := SageMaker()).answer) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER", url)
        yield platform


def stored():
    return boto3.client("s3").list_objects_v2(Bucket="live")["Contents"]


def test_an_endpoint_is_created_left_alone_and_updated_with_its_network_and_capture_kept(sagemaker):
    capture = {
        "InitialSamplingPercentage": 5,
        "DestinationS3Uri": "s3://live/c",
        "CaptureOptions": [{"CaptureMode": "Input"}],
    }
    network = {"SecurityGroupIds": ["sg-1"], "Subnets": ["subnet-1"]}
    made = deploy_model(MODEL, **SITE, extra={"DataCaptureConfig": capture, "VpcConfig": network})
    assert made.changed and made.url.endswith("/endpoints/churn/invocations")
    assert (sagemaker.live["EndpointStatus"], sagemaker.coming) == ("InService", [])
    first = sagemaker.model_of(sagemaker.live)["PrimaryContainer"]["ModelDataSource"]["S3DataSource"]["S3Uri"]
    assert load_model(first).fingerprint == load_model(MODEL).fingerprint

    writes, objects = list(sagemaker.writes), stored()
    assert not deploy_model(MODEL, **SITE).changed
    assert (sagemaker.writes, stored()) == (writes, objects)

    (shutil.copytree(MODEL, Path("next")) / "note.txt").write_text("another model")
    assert deploy_model(Path("next"), **SITE, replicas=2).changed and sagemaker.writes[-1] == "UpdateEndpoint"
    config, model = sagemaker.config_of(sagemaker.live), sagemaker.model_of(sagemaker.live)
    assert first not in json.dumps(model) and config["ProductionVariants"][0]["InitialInstanceCount"] == 2
    assert (config["DataCaptureConfig"], model["VpcConfig"]) == (capture, network)
    assert all(each in stored() for each in objects)


def test_a_version_that_does_not_start_fails_with_the_reason_and_the_old_one_stays_live(sagemaker):
    with pytest.raises(HeadraceError, match=r"did not pass the ping health check\. The endpoint is Failed"):
        deploy_model(MODEL, **SITE | {"image": "bad"})
    assert deploy_model(MODEL, **SITE).changed and sagemaker.writes[-2:] == ["DeleteEndpoint", "CreateEndpoint"]
    old = sagemaker.live["EndpointConfigName"]
    with pytest.raises(HeadraceError, match=rf"did not pass the ping health check\. {old} stays live"):
        deploy_model(MODEL, **SITE | {"image": "bad"})
    assert not deploy_model(MODEL, **SITE).changed  # although its FailureReason is still there


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"role": None}, "needs `role`"),
        ({"storage": "gs://live"}, "SageMaker needs a prefix on s3://"),
        ({"extra": {"Tagz": "x"}}, 'Unknown parameter in input: "Tagz"'),
        ({"wait_minutes": 1e-6}, "is still Creating after"),
    ],
)
def test_what_cannot_work_says_why(change, message, sagemaker):
    with pytest.raises(HeadraceError, match=message):
        deploy_model(MODEL, **SITE | change)


@pytest.mark.parametrize(("target", "file"), [("sagemaker", "iam-policy.json"), ("argo", "rbac.yaml")])
def test_only_a_pipeline_that_deploys_there_is_given_the_rights(target, file):
    def rights(platform):
        step = {"use": "deploy_model", "with": SITE | {"model": "s3://models/churn", "platform": platform}}
        return compiled(target, write("p.yaml", yaml.safe_dump({"name": "p", "steps": {"deploy": step}})))[file]

    own, other = ("sagemaker", "kserve") if target == "sagemaker" else ("kserve", "sagemaker")
    for right in ("sagemaker:UpdateEndpoint", "endpoint/churn*", ROLE) if target == own else ("inferenceservices",):
        assert right in rights(own) and right not in rights(other)


@pytest.mark.slow
def test_in_a_pipeline_a_registry_stands_for_its_live_version_on_each_run(sagemaker):
    step = {"use": "deploy_model", "with": SITE | {"model": str(MODEL.parent)}}
    write("p.yaml", yaml.safe_dump({"steps": {"deploy": step}, "outputs": {"changed": "$deploy.changed"}}))
    assert [run_json("p.yaml")["outputs"]["changed"] for _ in range(2)] == [True, False]
    assert not deploy_model(MODEL, **SITE).changed
