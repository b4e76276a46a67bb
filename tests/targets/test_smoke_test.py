"""The stock pipeline `smoke_test` and the command `smoke-test`, with each platform's real client on loopback.

What the containers leave is written by hand here. tests/platforms/check_smoke.py runs real ones.
"""

import json
import signal
from pathlib import Path
from types import SimpleNamespace

import boto3
import pytest
import same_process
import yaml
from compiling import compiled, sagemaker_requests
from graph_cases import TARGETS
from helpers import cli, in_process, run_json, statuses, write
from loopback import Reply, json_server
from platform_apis import change_profile, serving_api
from run_apis import Started, azureml, nodes, sagemaker
from run_apis.live import LIVE_APIS
from step_records import record_line

from headrace import HeadraceError
from headrace.components.smoke_test.definition import check, start

pytestmark = pytest.mark.usefixtures("only_loopback")
SLOW_BUT_ARGO = [each if each == "argo" else pytest.param(each, marks=pytest.mark.slow) for each in TARGETS]
BUCKET = "example-bucket"
USERS_FILES = ["headrace/models/1/saved_model.pb", "headrace/smoke-test/an-earlier-run/x", "cache/entry/result.json"]
NO_GPUS = {"defaults": {}, "gpu_node_selector": {}, "gpu_tolerations": []}
# As each platform reports that it could not store a step's outputs. Sources: Argo's workflow/artifacts/s3, Kubeflow's
# launcher_v2.go, a SageMaker job's FailureReason, and the errors of Azure ML's data runtime.
REFUSED_UPLOADS = {
    "argo": "wait: Error (exit code 64): failed to put file: Access Denied.",
    "kfp": f'failed to upload output artifact "data" to remote storage URI "s3://{BUCKET}/x": api error AccessDenied',
    "sagemaker": "ClientError: Artifact upload failed:Error 7: AccessDenied (403): Access Denied",
    "azureml": "Error Code: ScriptExecution.WriteStreams.Authentication\nDestinationError(PermissionDenied(None))",
}


@pytest.fixture
def s3(moto):
    client = boto3.client("s3")
    client.create_bucket(Bucket=BUCKET)
    for key in USERS_FILES:
        client.put_object(Bucket=BUCKET, Key=key, Body=b"the user's")
    return client


def keys(s3):
    return sorted(each["Key"] for each in s3.list_objects_v2(Bucket=BUCKET)["Contents"])


@pytest.fixture
def api(target, s3, request, monkeypatch, tmp_path):
    """A platform on which a run will leave a file in each of its places in the bucket."""
    monkeypatch.setattr("headrace.targets.client.time", SimpleNamespace(sleep=lambda seconds: None))
    with serving_api(target, request, monkeypatch, tmp_path, LIVE_APIS[target]()) as platform:
        platform.target = target
        platform.bucket = BUCKET
        change_profile(cache=f"s3://{BUCKET}/cache")
        folders = ["cache/smoke-test"] + ([] if target == "azureml" else ["headrace/smoke-test"])
        records_root = {"azureml": "cache", "sagemaker": "headrace/smoke-test"}.get(target, "headrace")
        folders.append(f"{records_root}/headrace-runs")
        for folder in folders:
            s3.put_object(Bucket=BUCKET, Key=f"{folder}/{platform.uid}/left", Body=b"x")
        yield platform


def ran(target, *jobs):
    folder = write("output/values.json", "{}").parent
    outputs = dict.fromkeys(["all-values", "data", "dataset", "model"], folder)
    if target == "azureml":
        return [Started(job, outputs={"headrace_values": folder}) for job in jobs]
    turns = [(job, turn) for job in jobs for turn in ([0, 1] if job == "loop" else [None])]
    return [Started(job, turn, outputs={} if target == "sagemaker" else outputs) for job, turn in turns]


def failed(job, error):
    log = f"working\n{record_line(job, 'failed', error=error)}\nerror: {error}\n"
    return Started(job, end="error", log=log, message=json.dumps({"error": error}))


def smoke_test(*arguments, code):
    exit_code, said = in_process("smoke-test", "--profile", "site.yaml", "--json", *arguments)
    assert exit_code == code, said
    report = json.loads(said)
    return {result["subject"]: result for result in report["results"]}, report["left"]


def with_status(results, status):
    return [subject for subject, result in results.items() if result["status"] == status]


@pytest.mark.parametrize("target", SLOW_BUT_ARGO)
def test_a_success_leaves_nothing_and_spares_the_user_s_pipeline_of_the_same_name(target, api, s3):
    api.containers = ran(target, "start", "preprocess", "train", "loop", "check")
    if target != "azureml":
        assert in_process("submit", "smoke_test", "--profile", "site.yaml")[0] == 0
    pipelines = api.stored()["pipelines"]
    if target == "argo":
        s3.put_object(Bucket=BUCKET, Key=f"{api.uid}/loop/all-values/0/values.json", Body=b"{}")
    results, left = smoke_test(code=0)
    assert with_status(results, "not tried") == (["storage", "workers"] if target == "azureml" else ["workers"])
    assert not with_status(results, "failed") and results["GPU"]["text"] == "TensorFlow trained on 1 GPU"
    assert left == [] and keys(s3) == sorted(USERS_FILES) and not getattr(api, "blobs", None)
    assert api.stored()["pipelines"] == pipelines and len(api.stored()["runs"]) == int(target == "sagemaker")


@pytest.mark.parametrize("target", SLOW_BUT_ARGO)
def test_an_upload_that_the_platform_is_refused_names_the_bucket_and_the_right(target, api, s3, monkeypatch):
    refusal = REFUSED_UPLOADS[target]
    for messages in (nodes.MESSAGES, sagemaker.REASONS, azureml.ERRORS):
        monkeypatch.setitem(messages, "refused", refusal)
    if target == "kfp":  # its launcher writes to the step's log
        api.containers = [Started("start", end="error", log=f"{{}}\n{refusal}\n")]
    else:
        api.containers = [Started("start", end="refused", log="{}\n")]
    results, left = smoke_test(code=1)
    assert with_status(results, "failed") == ["artifacts"] and results["training"]["status"] == "not tried"
    assert ("az://blobstore" if target == "azureml" else f"s3://{BUCKET}") in results["artifacts"]["text"]
    assert ("Storage Blob Data Contributor" if target == "azureml" else "s3:PutObject") in results["artifacts"]["fix"]
    is_kept = target in ("argo", "azureml")
    assert keys(s3) == sorted(USERS_FILES) and not api.stored()["pipelines"] and len(api.stored()["runs"]) == is_kept
    assert len(left) == 1 + is_kept and "--- the log of start\n{}" in Path(left[0].partition(" has ")[0]).read_text()


@pytest.mark.parametrize("target", SLOW_BUT_ARGO)
def test_ctrl_c_stops_the_run_and_cleans_up(target, api, s3, monkeypatch):
    api.containers = [*ran(target, "start"), Started("preprocess", end="running")]
    ctrl_c = SimpleNamespace(sleep=lambda seconds: signal.raise_signal(signal.SIGINT))
    monkeypatch.setattr("headrace.targets.client.time", ctrl_c)
    results, left = smoke_test(code=130)
    assert results["cache"]["status"] == "worked" and results["registry"]["text"] == "the test was interrupted"
    assert api.was_stopped and api.stored() == {"runs": [], "pipelines": []}
    assert left == [] and keys(s3) == sorted(USERS_FILES)


@pytest.mark.parametrize("target", ["argo"])
def test_each_failure_is_put_on_its_own_line_with_a_fix(target, api):
    before_training = ran(target, "start", "preprocess", "loop")
    api.containers = [*before_training, failed("train", "this step was given 1 GPU, and TensorFlow finds none.")]
    results, _ = smoke_test(code=1)
    assert with_status(results, "failed") == ["GPU"] and "--gpus 0" in results["GPU"]["fix"]

    api.containers = [*before_training, *ran(target, "train"), failed("check", "check 'loop' failed: wrong\x1b[2J.")]
    code, said = in_process("smoke-test", "--profile", "site.yaml", "--gpus", "0")
    lines = [" ".join(line.split()) for line in said.splitlines()]
    assert code == 1 and "failed loop wrong\\x1b[2J." in lines and "6 worked, 1 failed, 4 not tried." in lines

    api.containers, api.skipped = [*before_training, *ran(target, "train")], ["never", "check"]
    assert with_status(smoke_test(code=1)[0], "failed") == ["condition"]

    api.containers, api.skipped = [Started("start", end="waiting")], []
    results, _ = smoke_test("--timeout", "0", code=1)
    assert "ImagePullBackOff" in results["steps"]["text"] and "Push the images" in results["steps"]["fix"]
    assert api.was_stopped and not api.stored()["pipelines"]


@pytest.mark.parametrize("target", ["argo"])
def test_what_is_kept_or_out_of_reach_is_named(target, api, s3):
    api.containers = ran(target, "start", "preprocess", "train", "loop", "check")
    before = keys(s3)
    (kept,) = smoke_test("--keep", code=0)[1]
    assert keys(s3) == before and api.stored()["pipelines"][0] in kept and api.stored()["runs"][0] in kept
    api.bucket = "argo-s-own"
    (left,) = smoke_test(code=0)[1]
    assert "s3://argo-s-own" in left and keys(s3) == sorted(USERS_FILES)


@pytest.mark.parametrize("target", ["argo"])
def test_a_platform_that_does_not_answer_and_wrong_switches(target, api):
    change_profile(host="http://127.0.0.1:9")
    results, _ = smoke_test(code=1)
    assert with_status(results, "failed") == ["steps"] and "headrace doctor" in results["steps"]["fix"]
    for switch, value in (("--storage", "a/folder"), ("--storage", "s3://"), ("--timeout", "soon")):
        assert f"{switch} must be" in same_process.cli("smoke-test", switch, value, code=2).stderr
    assert "--profile is empty" in same_process.cli("smoke-test", "--profile", "", code=2).stderr


@pytest.mark.parametrize(
    ("site", "switches", "expected"),
    [
        (NO_GPUS, [], (0, 1)),
        ({}, [], (1, 1)),
        ({}, ["--set", "steps.train.resources.gpus=0", "--set", "steps.train.resources.workers=2"], (0, 2)),
        ({"defaults": {}}, [], (1, 1)),
        ({"defaults": {}, "image": "registry.example.com/project:1"}, [], (0, 1)),
        ({"defaults": {"train": {"resources": {"gpus": 0}}}}, [], (0, 1)),
        (NO_GPUS | {"steps": {"fit": {"resources": {"gpus": 8, "workers": 16}}}}, [], (1, 2)),
    ],
)
def test_it_asks_for_a_gpu_and_two_workers_where_the_profile_has_them(site, switches, expected, said):
    files = compiled("argo", "smoke_test", *switches, **site)
    templates = {each["name"]: each for each in yaml.safe_load(files["pipeline.yaml"])["spec"]["templates"]}
    words = templates["check"]["container"]["args"]
    flags = dict(zip(words[::2], words[1::2], strict=True))
    assert (int(flags.get("--gpus", 0)), int(flags.get("--workers", 1))) == expected
    assert ("nvidia.com/gpu" in json.dumps(templates["train"])) == bool(expected[0])
    assert ("jobs" in files["rbac.yaml"]) == (expected[1] > 1) and not said


@pytest.mark.slow
def test_its_rights_cover_its_own_folders_and_no_step_uses_the_cache():
    files = compiled("sagemaker", "smoke_test", cache="s3://other/cache")
    (writing,) = (
        each for each in json.loads(files["iam-policy.json"])["Statement"] if "s3:PutObject" in each["Action"]
    )
    folders = [f"{BUCKET}/headrace/smoke-test/*", "other/cache/smoke-test/*"]
    assert writing["Resource"] == [f"arn:aws:s3:::{folder}" for folder in folders]
    assert "s3://other/cache" not in json.dumps(sagemaker_requests(files))
    isolated = compiled("sagemaker", "smoke_test", cache="s3://other/cache", network_isolation=True)
    assert "s3://other" not in isolated["pipeline.json"]


def test_its_helpers_are_not_listed_among_the_components():
    listed = in_process("components")[1]
    assert "smoke_test" in listed and not {"start", "square", "never", "check"} & {*map(first_word, listed.split("\n"))}


def first_word(line):
    return line.strip().partition(" ")[0]


def test_the_first_step_leaves_nothing_and_names_what_a_bucket_lacks(s3, said, monkeypatch):
    assert start(Path("data.csv"), f"s3://{BUCKET}/headrace", f"s3://{BUCKET}/cache")
    assert keys(s3) == sorted(USERS_FILES) and len(Path("data.csv").read_text().splitlines()) == 1_001
    with pytest.raises(HeadraceError, match=r"'cache' failed: steps cannot write to the bucket absent.*does not exist"):
        start(Path("data.csv"), None, "s3://absent/cache")

    objects = {}

    def careless_store(method, path, query, body):
        """It ignores If-None-Match once `objects` has that key, and refuses to delete."""
        if method == "DELETE":
            return Reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        if method == "PUT" and path in objects and "careless" not in objects:
            return Reply(412, b"<Error><Code>PreconditionFailed</Code></Error>")
        if method == "PUT":
            objects[path] = body
            return b""
        if "prefix" not in query:
            return objects[path]
        key = f"{query['prefix']}uploaded.txt"
        entry = f"<Key>{key}</Key><Size>{len(objects[f'/b/{key}'])}</Size><ETag>1</ETag>"
        return f"<ListBucketResult><Contents>{entry}</Contents></ListBucketResult>".encode()

    with json_server(careless_store) as url:
        monkeypatch.setenv("AWS_ENDPOINT_URL", url)
        assert start(Path("data.csv"), None, "s3://b/cache") and "s3:DeleteObject" in said[-1]
        with pytest.raises(HeadraceError, match="cannot delete from the bucket b, which takes the right s3:DeleteO"):
            start(Path("data.csv"), "s3://b/root")
        objects["careless"] = True
        with pytest.raises(HeadraceError, match="does not honour conditional writes"):
            start(Path("data.csv"), "s3://b/root")


@pytest.mark.slow
def test_on_this_machine_it_leaves_nothing_and_keeps_the_log_of_a_failure(s3):
    report = json.loads(cli("smoke-test", "--storage", f"s3://{BUCKET}/headrace", "--json").stdout)
    results = {result["subject"]: result for result in report["results"]}
    assert with_status(results, "not tried") == ["cache", "GPU", "workers"] and not with_status(results, "failed")
    assert keys(s3) == sorted(USERS_FILES) and not list(Path().iterdir())
    said = cli("smoke-test", "--storage", "s3://absent", code=1).stdout
    (log,) = Path("home/logs").iterdir()
    assert "failed     storage    steps cannot write to the bucket absent." in said and "Create the bucket" in said
    assert log.name in said and "the log of start" in log.read_text()


@pytest.mark.slow
def test_the_pipeline_runs_by_itself_and_its_last_step_notices_each_wrong_result(tf):
    run = run_json("smoke_test")
    assert {name for name, status in statuses(run).items() if status != "ran"} == {"never"}
    made = {"dataset": Path(run["steps"]["preprocess"]["outputs"]["dataset"])}
    made |= {"model": Path(run["steps"]["train"]["outputs"]["model"]), "shapes": run["outputs"]["shapes"]}
    made |= {"squares": [4, 9]}
    wrong_shapes = made["shapes"] | {"test": {"features": [1, 3], "labels": [1]}}
    wrong = {"shapes": {"shapes": wrong_shapes}, "loop": {"squares": [9, 4]}, "workers": {"workers": 2}}
    wrong["GPU"] = {"gpus": 1}
    for subject, change in wrong.items():
        with pytest.raises(HeadraceError, match=f"check '{subject}' failed"):
            check(**made | change)
