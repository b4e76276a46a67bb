"""Kubeflow as it is installed: its launcher, which uploads the artifacts, and the UI's server in front of its API."""

import json
import re
import textwrap
from pathlib import Path

import boto3
import pytest
import yaml
from graph_cases import GRAPHS
from helpers import ROOT, doctor, in_process, write
from platform_apis import change_profile, serving_api
from platforms.stand_ins.kubeflow_launcher import open_bucket
from run_apis import RUN_APIS, Started
from step_records import record_line

from headrace import HeadraceError

pytestmark = pytest.mark.usefixtures("only_loopback")
KEYS = {"AWS_ACCESS_KEY_ID": "storage", "AWS_SECRET_ACCESS_KEY": "storage"}
ROOT_URI = "s3://my-bucket/headrace"
OWN_STEP = {"use": f"{GRAPHS}/steps.py:score", "with": {"given": 0.5}}
COMMAND = {"image": "registry.example.com/tool:1", "command": ["tool"]}


def pipeline(**steps):
    return write("p.yaml", json.dumps({"name": "churn", "steps": steps or {"score": OWN_STEP}}))


def compiled(file, **profile):
    write("site.yaml", yaml.safe_dump({"target": "kfp", "storage_root": ROOT_URI} | profile))
    assert in_process("compile", file, "--profile", "site.yaml", "-o", "out")[0] == 0
    return list(yaml.safe_load_all(Path("out/pipeline.yaml").read_text()))


def addresses(spec, platform, has_identity=False):
    """The addresses that the steps' launchers upload to. None stands for the installation's own store."""
    settings = platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
    opened = set()
    for name, executor in spec["deploymentSpec"]["executors"].items():
        variables = {variable["name"]: variable["value"] for variable in executor["container"].get("env", [])}
        for secret in settings[name].get("secretAsEnv", []):
            variables |= {key["envVar"]: "from-a-secret" for key in secret["keyToEnv"]}
        opened.add(open_bucket(spec.get("defaultPipelineRoot", ""), variables, has_identity))
    return opened


@pytest.fixture
def kubeflow(request, monkeypatch, tmp_path):
    with serving_api("kfp", request, monkeypatch, tmp_path, RUN_APIS["kfp"]()) as api:
        change_profile(images="localhost/headrace", storage_root=None)
        yield api


def test_the_guide_s_profile_and_the_example_lead_to_an_upload():
    block = re.search(r"```yml\n( *target: kfp.*?)```", (ROOT / "docs/kubeflow.md").read_text(), re.DOTALL)[1]
    guide = yaml.safe_load(textwrap.dedent(block))
    assert addresses(*compiled("table", **guide)) == {"https://my-bucket.s3.eu-west-1.amazonaws.com"}
    example = yaml.safe_load((ROOT / "pipelines/profiles/kfp.yaml").read_text())
    opened = addresses(*compiled(pipeline(), **example), has_identity=True)
    assert opened == {"https://example-bucket.s3.us-east-1.amazonaws.com"}


def test_keys_without_a_region_stop_the_compiler_and_a_cluster_s_identity_does_not(said):
    with pytest.raises(HeadraceError, match=r"needs the region of s3://my-bucket/headrace .* `AWS_REGION: "):
        compiled(pipeline(), secrets=KEYS)
    spec, _ = compiled(pipeline())
    assert spec["defaultPipelineRoot"] == ROOT_URI and "the cluster must set AWS_REGION" in said[-1]


@pytest.mark.parametrize(
    ("profile", "address"),
    [
        ({"env": {"AWS_DEFAULT_REGION": "eu-west-1"}}, "https://my-bucket.s3.eu-west-1.amazonaws.com"),
        ({"secrets": KEYS | {"AWS_REGION": "storage"}}, "https://my-bucket.s3.from-a-secret.amazonaws.com"),
        ({"env": {"AWS_ENDPOINT_URL": "http://127.0.0.1:9000"}}, "http://127.0.0.1:9000/my-bucket"),
        ({"env": {"AWS_ENDPOINT_URL": "http://minio.ml.svc:9000", "AWS_REGION": "us-east-1"}}, None),
        ({"env": {"AWS_ENDPOINT_URL_S3": "https://minio.example.com"}}, None),
        ({"secrets": KEYS | {"AWS_ENDPOINT_URL": "storage"}}, None),
        ({"pipeline_root": "default"}, None),
    ],
)
def test_the_launcher_can_open_the_root_whatever_server_has_the_bucket(profile, address):
    assert addresses(*compiled(pipeline(), **{"secrets": KEYS} | profile)) == {address}


@pytest.mark.parametrize(
    "profile",
    [
        {"storage_root": "gs://my-bucket/headrace"},
        {"storage_root": "minio://mlpipeline/headrace", "env": {"AWS_ENDPOINT_URL": "http://seaweedfs.kubeflow:9000"}},
        {"pipeline_root": "s3://set-up/artifacts", "env": {"AWS_ENDPOINT_URL": "http://minio.ml.svc:9000"}},
    ],
)
def test_a_root_that_the_installation_knows_is_kept(profile, said):
    spec, _ = compiled(pipeline(), secrets=KEYS, **profile)
    assert spec["defaultPipelineRoot"] == profile.get("pipeline_root", profile.get("storage_root")) and not said


def test_a_command_without_headrace_gets_the_region_but_never_the_keys(said):
    file = pipeline(score=OWN_STEP, tool=COMMAND)
    env = {"AWS_REGION": "eu-west-1"}
    assert addresses(*compiled(file, env=env), has_identity=True) == {"https://my-bucket.s3.eu-west-1.amazonaws.com"}
    spec, platform = compiled(file, env=env, secrets=KEYS)
    assert addresses(spec, platform) == {None} and "step 'tool'" in said[-1] and "`pipeline_root`" in said[-1]
    assert "secretAsEnv" not in platform["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-tool"]


def test_a_step_s_own_region_does_not_lead_its_launcher_astray():
    file = pipeline(score=OWN_STEP | {"env": {"AWS_DEFAULT_REGION": "us-west-2"}})
    opened = addresses(*compiled(file, env={"AWS_DEFAULT_REGION": "eu-west-1"}, secrets=KEYS))
    assert opened == {"https://my-bucket.s3.eu-west-1.amazonaws.com"}
    file = pipeline(score=OWN_STEP | {"env": {"AWS_REGION": "us-west-2"}})
    assert addresses(*compiled(file, env={"AWS_REGION": "eu-west-1"}, secrets=KEYS)) == {None}


def test_submit_looks_the_region_up_and_doctor_names_a_wrong_one(kubeflow, moto):
    boto3.client("s3").create_bucket(Bucket="my-bucket", CreateBucketConfiguration={"LocationConstraint": "eu-west-3"})
    change_profile(storage_root=ROOT_URI, secrets=KEYS, env={})
    assert in_process("submit", pipeline(), "--profile", "site.yaml")[0] == 0
    uploaded = kubeflow.listed("versions")[-1]["pipeline_spec"]
    opened = addresses(uploaded["pipeline_spec"], uploaded["platform_spec"])
    assert opened == {"https://my-bucket.s3.eu-west-3.amazonaws.com"}

    code, said = in_process("doctor", "p.yaml", "--profile", "site.yaml")
    assert code == 0 and "AWS_REGION: eu-west-3" in " ".join(said.split())
    change_profile(env={"AWS_REGION": "us-east-1"})
    assert "is in eu-west-3" in doctor("p.yaml")["artifacts"]


@pytest.mark.parametrize("host", ["standalone", "multi-user", "API server"])
def test_logs_outputs_errors_and_the_version_are_read_through_each_host(kubeflow, host):
    kubeflow.is_behind_ui = host != "API server"
    if host == "multi-user":
        kubeflow.multi_user_namespace = "team-churn"
        change_profile(host=yaml.safe_load(Path("site.yaml").read_text())["host"] + "/pipeline", namespace="team-churn")
    file = pipeline(score=OWN_STEP, again=OWN_STEP)
    assert in_process("submit", file, "--profile", "site.yaml")[0] == 0
    printed = "scoring\n"
    scored = record_line("", "succeeded", values={"metrics": {"auc": 0.5}})
    failed = record_line("", "failed", error="no column 'x'")
    containers = [Started("score", log=f"{printed}{scored}\n"), Started("again", end="error", log=f"{failed}\n")]
    run = kubeflow.play(containers)

    def runs(*arguments):
        return in_process("runs", *arguments, "--profile", "site.yaml")

    steps = json.loads(runs("show", "--json")[1])["steps"]
    assert steps["score"]["outputs"] == {"metrics": {"auc": 0.5}} and steps["again"]["error"] == "no column 'x'"
    assert runs("logs", "last", "score") == (0, printed)
    kubeflow.delete_pods(run)
    assert runs("logs", "last", "score") == ((0, printed) if kubeflow.is_behind_ui else (1, ""))

    kubeflow.version = "2.15.0"
    assert "2.15.0" in doctor("p.yaml")["version"]
