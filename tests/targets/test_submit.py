"""`submit` and `schedule`, with each platform's real client against a server on loopback."""

import json
from datetime import datetime, timedelta
from pathlib import Path
from types import SimpleNamespace
from zoneinfo import ZoneInfo

import pytest
from graph_cases import GRAPHS, TARGETS
from helpers import in_process, write
from loopback import json_server, self_signed
from platform_apis import change_profile

from headrace import HeadraceError

pytestmark = pytest.mark.usefixtures("only_loopback")
SMALL = """
name: table
params: {data: {type: uri}, label: {type: str}, epochs: {type: int, default: 1}}
steps:
  preprocess: {use: preprocess_table, with: {data: $params.data, label: $params.label}}
  train: {use: train, with: {dataset: $preprocess.dataset, epochs: $params.epochs}}
"""
STOCK_JOB = ["table", "--profile", "site.yaml", "-p", "label=it's $(x)", "-p", "epochs=3"]
JOB = ["small.yaml", *STOCK_JOB[1:]]


@pytest.fixture(autouse=True)
def small_pipeline(isolated):
    write("small.yaml", SMALL)


@pytest.fixture(autouse=True)
def no_pause_between_polls(monkeypatch):
    monkeypatch.setattr("headrace.targets.client.time", SimpleNamespace(sleep=lambda seconds: None))


@pytest.mark.parametrize("target", TARGETS)
def test_submit_creates_then_updates_and_follows_the_run(target, api):
    data = "az://in/a.csv" if target == "azureml" else "s3://in/a.csv"
    code, said = in_process("submit", *STOCK_JOB, "-p", f"data={data}", "--wait", "--json")
    assert (code, json.loads(said)["status"]) == (0, "succeeded")
    assert json.loads(said)["run"] and json.loads(said)["link"].startswith("http")
    api.fails = True
    code, said = in_process("submit", *STOCK_JOB, "-p", f"data={data}", "--set", "steps.train.retries=1", "--wait")
    assert code == (0 if target == "sagemaker" else 1) and said.startswith("Run ")  # moto's runs always succeed
    first, _ = api.runs()
    label = "it's $(x)" if target == "sagemaker" else "percent:it%27s%20%24%28x%29"
    assert (first["label"], str(first["epochs"]), first["data"][-6:]) == (label, "3", "/a.csv")
    assert target == "azureml" or len(api.pipelines()) == 1


@pytest.mark.parametrize("target", ["sagemaker"])
def test_submit_refuses_what_sagemaker_would_cut(api):
    with pytest.raises(HeadraceError, match="parameter 'drop' takes 304 characters"):
        in_process("submit", *STOCK_JOB, "-p", "data=s3://in/a.csv", "-p", f"drop={'x' * 300}")
    assert not api.pipelines()


@pytest.mark.parametrize("target", TARGETS)
def test_schedules_are_created_updated_paused_listed_and_deleted(target, api):
    def create(*changes):
        assert in_process("schedule", "create", GRAPHS / "scheduled.yaml", "--profile", "site.yaml", *changes)[0] == 0
        (listed,) = json.loads(in_process("schedule", "list", "--profile", "site.yaml", "--json")[1])
        return listed

    first = create()
    assert first == create() and (first["name"], first["paused"]) == ("scheduled", False)
    changed = create("--set", "schedule.cron=17 4 * * *", "--set", "schedule.paused=true")
    assert "17 4 * *" in changed["cron"] and changed["paused"]
    assert not create()["paused"]
    assert in_process("schedule", "delete", "scheduled", "--profile", "site.yaml")[0] == 0
    assert json.loads(in_process("schedule", "list", "--profile", "site.yaml", "--json")[1]) == []
    with pytest.raises(HeadraceError, match="no schedule 'scheduled'"):
        in_process("schedule", "delete", "scheduled", "--profile", "site.yaml")


SCHEDULED = ["small.yaml", "--profile", "site.yaml", "--set", "schedule.cron=0 3 * * *", "-p", "label=y"]


@pytest.mark.parametrize("target", ["sagemaker", "argo"])
def test_submit_leaves_the_pipeline_of_a_schedule_alone(target, api):
    def scheduled():
        if target == "argo":
            return json.dumps(next(each for each in api.pipelines() if each["metadata"]["name"] == "table"))
        return api.client.describe_pipeline(PipelineName="table")["PipelineDefinition"]

    in_process("schedule", "create", *SCHEDULED, "-p", "data=s3://in/nightly/")
    before = scheduled()
    assert in_process("submit", *JOB, "-p", "data=s3://in/a.csv", "--set", "steps.train.retries=1")[0] == 0
    assert scheduled() == before and "s3://in/nightly/" in before and len(api.pipelines()) == 2


@pytest.mark.parametrize("target", TARGETS)
def test_a_second_schedule_does_not_replace_the_first_unasked(target, api):
    def create(data, *more):
        in_process("schedule", "create", *SCHEDULED, "-p", f"data=s3://in/{data}/", *more)
        listed = json.loads(in_process("schedule", "list", "--profile", "site.yaml", "--json")[1])
        return sorted(each["name"] for each in listed)

    Path("site.yaml").write_text(Path("site.yaml").read_text().replace("Europe/Berlin", "UTC"))
    assert create("churn") == create("churn", "-p", "epochs=2") == ["table"]
    with pytest.raises(HeadraceError, match=r"'table' exists for other locations\. Give --name"):
        create("fraud")
    assert create("fraud", "--name", "fraud") == create("moved", "--replace") == ["fraud", "table"]


@pytest.mark.parametrize("target", ["azureml"])
def test_an_azure_schedule_starts_after_it_is_created(api):
    before = datetime.now(ZoneInfo("Europe/Berlin")).replace(tzinfo=None)
    in_process("schedule", "create", GRAPHS / "scheduled.yaml", "--profile", "site.yaml")
    (schedule,) = api.listed("schedules")
    assert (
        before < datetime.fromisoformat(schedule["properties"]["trigger"]["startTime"]) < before + timedelta(minutes=5)
    )


@pytest.mark.parametrize("target", ["sagemaker"])
@pytest.mark.parametrize("images", ["localhost/headrace", "123456789012.dkr.ecr.eu-west-1.amazonaws.com/headrace"])
def test_submit_refuses_an_image_that_sagemaker_cannot_pull(api, images):
    change_profile(images=images)
    with pytest.raises(HeadraceError, match=f"only from ECR in the job's region, and so not {images}-base"):
        in_process("submit", *JOB, "-p", "data=s3://in/a.csv")
    assert not api.pipelines()


@pytest.mark.parametrize("target", ["sagemaker"])
def test_a_run_that_completed_with_failures_has_ended_and_its_pipeline_is_tagged(api, monkeypatch):
    from moto.sagemaker.models import SageMakerModelBackend

    describe, status = (
        SageMakerModelBackend.describe_pipeline_execution,
        {"PipelineExecutionStatus": "CompletedWithFailures"},
    )
    monkeypatch.setattr(
        SageMakerModelBackend, "describe_pipeline_execution", lambda *a, **k: describe(*a, **k) | status
    )
    change_profile(tags={"team": "churn"})
    assert in_process("submit", *JOB, "-p", "data=s3://in/a.csv", "--wait")[0] == 1
    assert api.client.list_tags(ResourceArn=api.pipelines()[0]["PipelineArn"])["Tags"] == [
        {"Key": "team", "Value": "churn"}
    ]


@pytest.mark.parametrize(
    ("target", "key", "header", "prefix"),
    [
        ("kfp", "cookie_file", "Cookie", ""),
        ("kfp", "token_file", "Authorization", "Bearer "),
        ("argo", "token_file", "Authorization", "Bearer "),
    ],
)
def test_a_server_with_its_own_ca_and_a_sign_in_is_reached(target, key, header, prefix, api):
    with json_server(api, self_signed("ca.pem"), needs={header: f"{prefix}session=1"}) as url:
        change_profile(host=url, ca_file="ca.pem", namespace="argo")
        if target == "kfp":
            with pytest.raises(HeadraceError, match="sign-in page, give `cookie_file` or `token_file`"):
                in_process("submit", *JOB, "-p", "data=s3://in/a.csv")
        change_profile(**{key: str(write("credential", "session=1\n"))})
        assert in_process("submit", *JOB, "-p", "data=s3://in/a.csv")[0] == 0
    assert len(api.runs()) == 1
