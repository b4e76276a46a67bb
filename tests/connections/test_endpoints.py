"""`deploy_model` on SageMaker, against a mock with the service's rules."""

import json
import re
import shutil
from functools import cache
from importlib import import_module
from pathlib import Path

import boto3
import pytest
import yaml
from compiling import compiled, sagemaker_requests
from helpers import ROOT, in_process, run_json, write
from loopback import json_server
from sagemaker_hosting import SageMakerHosting
from same_process import cli

from headrace import HeadraceError, load_model
from headrace.components import deploy_model

MODEL = ROOT / "tests/released/304d321/registry/1"
ROLE = "arn:aws:iam::123456789012:role/serving"
SITE = {"platform": "sagemaker", "name": "churn", "storage": "s3://live/models", "image": "ecr/cpu:1", "role": ROLE}
NEXT = SITE | {"image": "ecr/cpu:2"}
KEY = "1234abcd-12ab-34cd-56ef-1234567890ab"
shared_session = cache(boto3.Session)


@pytest.fixture
def sagemaker(moto, only_loopback, monkeypatch):
    boto3.client("s3").create_bucket(Bucket="live")
    monkeypatch.setattr(import_module("headrace.components.deploy_model.deployment"), "_LONGEST_PAUSE", 0.001)
    monkeypatch.setattr("boto3.Session", shared_session)  # making one for each deployment takes a third of the time
    platform = SageMakerHosting()
    with json_server(platform.answer) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL_SAGEMAKER", url)
        yield platform


def pipeline(inputs, **keys):
    step = {"use": "deploy_model", "with": SITE | {"model": "s3://models/churn"} | inputs}
    return write("p.yaml", yaml.safe_dump({"name": "p", "steps": {"deploy": step}, **keys}))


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


def test_a_gpu_instance_gets_a_driver_that_runs_cuda_12(sagemaker, capfd):
    for instance_type in ("ml.g4dn.xlarge", "ml.g6e.xlarge", "ml.p4d.24xlarge", "ml.m5.large", "ml.g5.xlarge"):
        deploy_model(MODEL, **SITE | {"image": "ecr/headrace-gpu:1"}, instance_type=instance_type)
        assert instance_type == "ml.m5.large" or sagemaker.driver() >= 525, instance_type
    assert "unused" not in capfd.readouterr().err

    variant = {"InferenceAmiVersion": "al2-ami-sagemaker-inference-gpu-3-1"}
    deploy_model(MODEL, **SITE, extra={"ProductionVariants": [variant], "ModelDataDownloadTimeoutInSeconds": 900})
    assert (sagemaker.driver(), sagemaker.variant()["ModelDataDownloadTimeoutInSeconds"]) == (550, 900)
    assert "leaves the GPUs of ml.g5.xlarge unused" in capfd.readouterr().err


def test_an_update_keeps_all_of_an_endpoint_that_has_scaled_out(sagemaker):
    variant = {
        "VariantName": "main",
        "InstanceType": "ml.c5.2xlarge",
        "InitialInstanceCount": 2,
        "RoutingConfig": {"RoutingStrategy": "LEAST_OUTSTANDING_REQUESTS"},
        "ManagedInstanceScaling": {"Status": "ENABLED", "MinInstanceCount": 2, "MaxInstanceCount": 9},
    }
    shadow = {"VariantName": "shadow", "InstanceType": "ml.m5.large", "InitialInstanceCount": 1, "ModelName": "old"}
    rollout = {"BlueGreenUpdatePolicy": {"TrafficRoutingConfiguration": {"Type": "CANARY", "WaitIntervalInSeconds": 9}}}
    sagemaker.start([variant], ShadowProductionVariants=[shadow], MetricsConfig={"EnableEnhancedMetrics": True})
    sagemaker.live["LastDeploymentConfig"] = rollout
    sagemaker.scale("main", 6, automatically=True)

    assert deploy_model(MODEL, **SITE).changed and sagemaker.counts() == {"main": 6}
    config = sagemaker.config_of(sagemaker.live)
    assert variant.items() <= sagemaker.variant().items() and sagemaker.variant()["ModelName"] != "old"
    assert shadow.items() <= config["ShadowProductionVariants"][0].items() and config["MetricsConfig"]
    assert sagemaker.model_of(sagemaker.live)["PrimaryContainer"]["Environment"] == {"TZ": "UTC"}
    assert sagemaker.live["LastDeploymentConfig"] == rollout

    sagemaker.scale("main", 3)
    assert not deploy_model(MODEL, **SITE).changed
    assert deploy_model(MODEL, **NEXT, replicas=1).changed and sagemaker.counts() == {"main": 3}
    sagemaker.scale("main", 8)
    assert deploy_model(MODEL, **SITE).changed and sagemaker.counts() == {"main": 8}  # back to an earlier version
    with pytest.raises(HeadraceError, match="must be deregistered as scalable targets"):
        deploy_model(MODEL, **SITE, instance_type="ml.m5.large")


def test_replicas_raises_the_count_and_lowers_only_a_count_that_it_set(sagemaker):
    deploy_model(MODEL, **SITE, replicas=4)
    for inputs, expected in [(NEXT, 4), (SITE | {"replicas": 2}, 2), (SITE | {"replicas": 3}, 3)]:
        assert deploy_model(MODEL, **inputs).changed and sagemaker.counts() == {"AllTraffic": expected}
    sagemaker.scale("AllTraffic", 7)
    assert deploy_model(MODEL, **NEXT, replicas=2).changed and sagemaker.counts() == {"AllTraffic": 7}


def test_of_several_variants_only_the_named_one_gets_the_model(sagemaker):
    sagemaker.start([{"VariantName": name, "InstanceType": "ml.m5.large", "InitialInstanceCount": 1} for name in "ab"])
    sagemaker.scale("a", 5, weight=9.0)
    with pytest.raises(HeadraceError, match=r"has the variants a, b\. Name the one .* `extra: {VariantName: NAME}`"):
        deploy_model(MODEL, **SITE)
    assert not sagemaker.writes

    assert deploy_model(MODEL, **SITE, replicas=2, extra={"VariantName": "b"}).changed
    assert sagemaker.counts() == {"a": 5, "b": 2} and sagemaker.live["ProductionVariants"][0]["DesiredWeight"] == 9
    assert sagemaker.variant(0)["ModelName"] == "old" and sagemaker.variant(1)["ModelName"] != "old"
    assert deploy_model(MODEL, **SITE, extra={"VariantName": "a", "ProductionVariants": None}).changed
    assert sagemaker.counts() == {"a": 5}


def test_an_endpoint_whose_instance_type_cannot_be_kept_needs_one(sagemaker):
    sagemaker.start([{"VariantName": "main", "ServerlessConfig": {"MemorySizeInMB": 2048, "MaxConcurrency": 5}}])
    with pytest.raises(HeadraceError, match=r"is serverless.* give `instance_type`"):
        deploy_model(MODEL, **SITE)
    assert deploy_model(MODEL, **SITE, instance_type="ml.c5.large").changed and sagemaker.counts() == {"main": 1}

    sagemaker.scale("main", 3)
    sagemaker.made["EndpointConfig"].clear()
    with pytest.raises(HeadraceError, match=r"was deleted.* Give `instance_type`"):
        deploy_model(MODEL, **NEXT)
    assert deploy_model(MODEL, **NEXT, instance_type="ml.c5.large").changed and sagemaker.counts() == {"main": 3}


def test_what_was_just_created_is_waited_for(sagemaker):
    sagemaker.lag = 2
    assert deploy_model(MODEL, **SITE).changed and deploy_model(MODEL, **NEXT).changed
    sagemaker.lag = 1_000
    with pytest.raises(HeadraceError, match="Could not find"):
        deploy_model(MODEL, **SITE | {"image": "ecr/cpu:3"})


def test_an_asynchronous_endpoint_gives_its_own_url_and_takes_variables(sagemaker):
    variables = {"HEADRACE_MAX_BODY_MB": "200"}
    extra = {"AsyncInferenceConfig": {"OutputConfig": {"S3OutputPath": "s3://live/out"}}, "Environment": variables}
    assert deploy_model(MODEL, **SITE, extra=extra).url.endswith("/endpoints/churn/async-invocations")
    assert not deploy_model(MODEL, **SITE, extra=extra).changed
    assert deploy_model(MODEL, **NEXT).url.endswith("/async-invocations")
    assert sagemaker.model_of(sagemaker.live)["PrimaryContainer"]["Environment"] == variables


@pytest.mark.parametrize(
    ("inputs", "params", "endpoint_key"),
    [
        ({}, {}, "profile-key"),
        ({"instance_type": "ml.g5.xlarge"}, {}, None),
        ({"extra": {"KmsKeyId": KEY, "Tags": [{"Key": "team", "Value": "churn"}]}}, {}, KEY),
        ({"extra": "$params.extra"}, {"extra": {"type": "dict", "default": {"KmsKeyId": "alias/ml"}}}, "alias/ml"),
    ],
)
def test_the_profile_s_tags_and_the_keys_reach_the_endpoint_under_the_policy(inputs, params, endpoint_key, sagemaker):
    files = compiled("sagemaker", pipeline(inputs, params=params), tags={"team": "churn"}, kms_key="profile-key")
    sagemaker.policy = json.loads(files["iam-policy.json"])
    words = sagemaker_requests(files)["deploy"]["AppSpecification"]["ContainerArguments"]
    flags = dict(zip(words[::2], words[1::2], strict=True))
    from_profile = {"tags": json.loads(flags["--tags"]), "kms_key": flags["--kms_key"]}
    given = {"extra": params["extra"]["default"]} if params else inputs

    deploy_model(MODEL, **SITE, **given, **from_profile)
    assert sagemaker.config_of(sagemaker.live).get("KmsKeyId") == endpoint_key
    assert list(sagemaker.tags.values()) == [{"team": "churn"}] * 3
    deploy_model(MODEL, **NEXT, **given, tags={"cost": "7"})
    assert sagemaker.tags[sagemaker.live["EndpointArn"]] == {"team": "churn", "cost": "7"}


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"platform": "kserve", "name": "Churn"}, "`name` is 'Churn', and KServe takes only lower-case"),
        ({"platform": "kserve", "name": "$params.name"}, "`name` is '7-days'"),
        ({"platform": "kserve", "namespace": "ML_team"}, "`namespace` is 'ML_team'"),
        ({"role": None}, "needs `role`"),
        ({"storage": "gs://live"}, "SageMaker needs a prefix on s3://"),
        ({"extra": {"ProductionVariants": [{"InstanceType": "ml.c5.large"}]}}, "makes from `instance_type`"),
        ({"extra": {"ProductionVariants": [{}, {}]}}, "must be a list of one mapping"),
        ({"extra": {"ServerlessConfig": {"MaxConcurrency": 1}}}, "cannot set ServerlessConfig"),
    ],
)
def test_what_the_platform_would_refuse_is_refused_before_any_step(inputs, message):
    pipeline(inputs | {"model": str(MODEL)}, params={"name": {"type": "str", "default": "7-days"}})
    for command in (["check"], ["compile", "--target", "argo", "-o", "out"], ["run"]):
        assert re.search(f"step 'deploy': .*{message}", cli(*command, "p.yaml", code=2).stderr)


def test_a_name_that_only_the_schedule_gives_is_checked_too():
    schedule = {"cron": "0 3 * * *", "with": {"name": "Churn"}}
    pipeline({"platform": "kserve", "name": "$params.name"}, params={"name": {"type": "str"}}, schedule=schedule)
    assert "`name` is 'Churn'" in cli("compile", "p.yaml", "--target", "argo", "-o", "out", code=2).stderr


def test_what_may_work_is_accepted():
    assert in_process("check", pipeline({"name": "7-Days"}))[0] == 0
    later = {"role": {"type": "str", "default": None}, "platform": {"type": "str"}}
    assert in_process("check", pipeline({"role": "$params.role"}, params=later))[0] == 0
    assert in_process("check", pipeline({"name": "Churn", "platform": "$params.platform"}, params=later))[0] == 0
    long_host = pipeline({"platform": "kserve", "name": "c" * 40, "namespace": "n" * 13})
    assert "has 64 characters. Unless KServe runs on Knative" in cli("check", long_host).stderr
