"""`runs --profile`, with each platform's real client against a server on loopback.

What the containers leave is written by hand here. tests/platforms/check_runs.py reads what real ones leave.
"""

import io
import json
import tarfile
from pathlib import Path

import boto3
import pytest
from graph_cases import GRAPHS, TARGETS
from helpers import in_process, statuses, write
from loopback import Reply, json_server
from platform_apis import change_profile, serving_api
from run_apis import RUN_APIS, Started
from step_records import CACHED_LINE, record_line, upload_record

from headrace import HeadraceError
from headrace.extensions import Client

pytestmark = pytest.mark.usefixtures("only_loopback")
SLOW_BUT_ARGO = [each if each == "argo" else pytest.param(each, marks=pytest.mark.slow) for each in TARGETS]
ESCAPE = "\x1b]0;a title\x07"


def step(function, given, **more):
    return {"use": f"{GRAPHS}/steps.py:{function}", "with": given, **more}


PIPELINE = {
    "name": "churn",
    "params": {"auc": {"type": "float", "default": 0.5}},
    "steps": {
        "first_score": step("score", {"given": "$params.auc"}),
        "each": step("same", {"text": "$item"}, for_each="$first_score.names"),
        "last": step("record", {"state": "s", "name": "n"}, after="each"),
    },
    "outputs": {"metrics": "$first_score.metrics"},
}


@pytest.fixture
def api(target, request, monkeypatch, tmp_path):
    if target == "sagemaker":
        request.getfixturevalue("moto")
        boto3.client("s3").create_bucket(Bucket="example-bucket")
    with serving_api(target, request, monkeypatch, tmp_path, RUN_APIS[target]()) as found:
        found.target = target
        if target in ("kfp", "argo"):
            change_profile(storage_root=None)
        yield found


def submit(pipeline=PIPELINE, *arguments):
    assert in_process("submit", write("p.yaml", json.dumps(pipeline)), "--profile", "site.yaml", *arguments)[0] == 0


def runs(*arguments, code=0):
    found, said = in_process("runs", *arguments, "--profile", "site.yaml")
    assert found == code, said
    return said


def shown(*arguments):
    return json.loads(runs("show", *arguments, "--json"))


def logged(state, **record):
    return record_line("", state, **record) + "\n"


def succeeded(api, job, values, uid="", turn=None, log="", state="succeeded", **record):
    """A container that left these values where its platform keeps them, and a record in its log if it has a state."""
    own_values = {name: value for name, value in values.items() if not name.startswith("headrace_")}
    log += logged(state, values=own_values, turn=turn, **record) if state else ""
    container, text = Started(job, turn, log=log + json.dumps(values, indent=2) + "\n"), json.dumps(values)
    folder = write(f"stored/{uid}{job}{turn}/values.json", text).parent
    if api.target == "argo" and turn is None:
        container.parameters = {
            name: each if isinstance(each, str) else json.dumps(each) for name, each in values.items()
        }
    elif api.target == "sagemaker":
        key = "/".join(map(str, ["headrace/churn", uid, job, *([] if turn is None else ["all-values", turn])]))
        boto3.client("s3").put_object(Bucket="example-bucket", Key=f"{key}/values.json", Body=text)
    container.outputs = {"headrace_values" if api.target == "azureml" else "all-values": folder}
    return container


def scored(api, auc, uid):
    return succeeded(api, "first-score", {"metrics": {"auc": auc}, "names": ["a", "b"]}, uid)


@pytest.mark.parametrize("target", TARGETS)
def test_a_step_that_fails_waits_or_is_killed_says_why(target, api):
    submit()
    error = f"no column 'x'{ESCAPE}"
    log = f"\x1b[1mreading\x1b[0m{ESCAPE}\n{logged('failed', error=error)}error: {error}\n"
    failed = api.play([Started("first-score", end="error", log=log, message=json.dumps({"error": error}))])
    killed = api.play([Started("first-score", end="memory", log="error: an earlier line of its own\n")])
    waiting = api.play([Started("first-score", end="waiting")])

    run = shown(failed)
    assert statuses(run) == {"first_score": "failed", "each": "skipped", "last": "skipped"}
    assert (run["status"], run["steps"]["first_score"]["error"], run.get("error")) == ("failed", error, None)
    assert [run["steps"][name]["reason"] for name in ("each", "last")] == ["first_score failed", "each was skipped"]
    assert "\x1b" not in runs("show", failed) and "no column 'x'\\x1b]0;" in runs("show", failed)
    assert runs("logs", failed, "first_score").startswith("reading\\x1b]0;a title\\x07\nerror: no column")
    with pytest.raises(HeadraceError, match="has no 'metrics': step 'first_score' failed"):
        runs("fetch", failed, "metrics", "--to", "out")

    reason = shown(killed)["steps"]["first_score"]["error"]
    assert ("OOMKilled" if target in ("argo", "kfp") else "memory") in reason
    assert reason.endswith(". Give the step a higher `resources.memory`.")

    run = shown()
    assert (run["run"], run["status"], set(statuses(run).values())) == (waiting, "running", {"pending"})
    words = {"sagemaker": "waits for an instance", "azureml": "scale up"}.get(target, "ImagePullBackOff")
    assert words in run["steps"]["first_score"]["reason"] and run["steps"]["last"]["reason"] == "it waits for each"


@pytest.mark.parametrize("target", SLOW_BUT_ARGO)
def test_a_record_in_the_log_is_read_and_not_shown_and_a_step_without_one_has_the_platform_s_word(target, api):
    submit({"name": "churn", "steps": {"good": step("same", {"text": "a"}), "bad": step("same", {"text": "b"})}})
    good = succeeded(api, "good", {"result": "a"}, "u1", log="50% ", attempts=3, warnings=["few rows"])
    steps = shown(api.play([good], uid="u1"))["steps"]
    assert [steps["good"][key] for key in ("outputs", "attempts", "warnings")] == [{"result": "a"}, 3, ["few rows"]]
    assert runs("logs", "last", "good").startswith("50% \n{")

    good = succeeded(api, "good", {"result": "a"}, "u2", state=None)
    bad = Started("bad", end="error", log=logged("failed", error="cut short")[:-9] + "\n")
    run = shown(api.play([good, bad], uid="u2"))
    assert statuses(run) == {"good": "ran", "bad": "failed"}
    assert run["steps"]["good"]["outputs"] == {"result": "a"}
    words = {"sagemaker": "AlgorithmError", "azureml": "status code 1"}.get(target, "exit code 1")
    assert words in run["steps"]["bad"]["error"] and "step 'bad' has left no record." in run["gaps"]


@pytest.mark.parametrize("target", SLOW_BUT_ARGO)
def test_a_run_without_records_is_read_from_its_ordinary_logs(target, api):
    change_profile(cache="s3://example-bucket/cache")
    steps = {name: step("same", {"text": name}, retries=2) for name in ("retried", "kept", "unmet", "bad")}
    submit({"name": "churn", "steps": steps})
    retry = "attempt 1 of 3 failed, trying again: busy\n"
    logs = {"retried": retry, "kept": f"{CACHED_LINE}\n", "unmet": "skipped: the condition 1 > 2 is false\n"}
    jobs = [succeeded(api, name, {"result": name}, "u1", log=log, state=None) for name, log in logs.items()]
    run = shown(api.play([*jobs, Started("bad", end="error", log=f"{retry * 2}error: no x\nerror: no y\n")], uid="u1"))
    assert statuses(run) == {"retried": "ran", "kept": "cached", "unmet": "skipped", "bad": "failed"}
    steps = run["steps"]
    assert [steps[name]["outputs"] for name in logs] == [{"result": "retried"}, {"result": "kept"}, {}]
    assert (steps["retried"]["attempts"], steps["bad"]["attempts"], steps["bad"]["error"]) == (2, 3, "no x\nno y")
    assert steps["unmet"]["reason"] == "the condition 1 > 2 is false" and "gaps" not in run


@pytest.mark.parametrize("target", ["kfp"])
def test_a_run_without_records_on_kubeflow_without_a_storage_root_has_its_outputs(api, moto):
    submit({"name": "churn", "steps": {"a": step("write", {"text": "hello"})}})
    boto3.client("s3").create_bucket(Bucket="example-bucket")
    boto3.client("s3").put_object(Bucket="example-bucket", Key="v2/a/file", Body="hello")
    api.play([succeeded(api, "a", {"file": "/minio/example-bucket/v2/a/file", "result": 5}, state=None)])
    assert shown()["steps"]["a"]["outputs"] == {"file": "s3://example-bucket/v2/a/file", "result": 5}
    runs("fetch", "last", "a.file", "--to", "out")
    assert [path.read_text() for path in Path("out").rglob("*") if path.is_file()] == ["hello"]


@pytest.mark.parametrize("target", SLOW_BUT_ARGO)
def test_a_value_that_is_too_large_for_the_logged_record_is_still_shown(api):
    submit({"name": "churn", "steps": {"a": step("same", {"text": "a"})}})
    values = {"result": "a" * 200_000}
    run = shown(api.play([succeeded(api, "a", values, "u1", attempts=2)], uid="u1"))
    assert (run["steps"]["a"]["outputs"], run["steps"]["a"]["attempts"]) == (values, 2) and "gaps" not in run


@pytest.mark.parametrize(("target", "root"), [("argo", "headrace"), ("sagemaker", "headrace/churn")])
def test_the_records_are_found_in_the_bucket_though_no_plan_names_it(api, moto, root):
    change_profile(storage_root="s3://example-bucket/headrace")
    submit({"name": "churn", "steps": {"a": step("same", {"text": "a"})}})
    boto3.client("s3").create_bucket(Bucket="example-bucket")
    upload_record(f"s3://example-bucket/{root}", "u1", "a", "succeeded", job="a", warnings=["few rows"])
    run = shown(api.play([succeeded(api, "a", {"result": "a"}, "u1", state=None)], uid="u1"))
    assert run["steps"]["a"]["warnings"] == ["few rows"]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["azureml"])
def test_the_records_name_the_turn_that_failed_in_a_container_with_a_whole_loop(api):
    submit()
    log = logged("succeeded", turn=0, values={"result": "a"}) + logged("failed", turn=1, error="no b")
    steps = shown(api.play([scored(api, 0.9, ""), Started("each", end="error", log=log)]))["steps"]
    assert (steps["each[0]"]["outputs"], steps["each[1]"]["error"]) == ({"result": "a"}, "no b")
    assert steps["each"]["error"] == "each[1] failed."


@pytest.mark.parametrize("target", SLOW_BUT_ARGO)
def test_runs_are_listed_newest_first_found_by_a_part_and_compared(target, api, monkeypatch):
    monkeypatch.setattr("headrace.targets.argo.reader._PAGE", 4)
    submit()
    assert runs("list") == f"No runs yet on {target}.\n"
    ids = [api.play([scored(api, n / 100, f"uid{n:02}x")], uid=f"uid{n:02}x") for n in range(21)]
    submit(PIPELINE, "-p", "auc=0.25")
    ids.append(api.play([scored(api, 0.99, "uid21x")], uid="uid21x"))
    for name in ids[:14] if target == "argo" else ():
        api.archive(name)

    api.calls.clear()
    listed = json.loads(runs("list", "--json"))
    assert len(api.calls) <= 10 * 20
    assert [each["run"] for each in listed] == ids[:1:-1] and not any("gaps" in each for each in listed)
    assert [each["headline"]["value"] for each in listed] == [0.99, *(n / 100 for n in range(20, 1, -1))]
    assert runs("list", "-n", "1").splitlines()[1].split()[1:3] == ["churn", "succeeded"]

    table = json.loads(runs("compare", ids[1][-4:], "last", "--json"))
    assert (table["params"], table["metrics"]) == ({"auc": [0.5, 0.25]}, {"auc": [0.01, 0.99]})
    with pytest.raises(HeadraceError, match="'x' fits several runs"):
        runs("show", "x")
    with pytest.raises(HeadraceError, match=f"there is no run '../other' on {target}"):
        runs("show", "../other")


@pytest.mark.parametrize("target", ["argo", "kfp", pytest.param("sagemaker", marks=pytest.mark.slow)])
def test_turns_attempts_and_helpers(target, api):
    submit()
    before = [scored(api, 0.9, "u1"), succeeded(api, "each-for-each", {"result": [0, 1]}, "u1")]
    first = succeeded(api, "each", {"result": "a"}, "u1", turn=0, log="the second pod\n")
    turns = [Started("each", 0, "preempted"), first, Started("each", 1, "deadline", log="slow\n")]
    run = shown(api.play([*before, *turns], uid="u1"))
    assert statuses(run) == {
        "first_score": "ran",
        "each": "failed",
        "each[0]": "ran",
        "each[1]": "failed",
        "last": "skipped",
    }
    assert (run["steps"]["each[0]"]["attempts"], run["steps"]["each[0]"]["outputs"]) == (2, {"result": "a"})
    assert ("stopped" if target == "sagemaker" else "deadline") in run["steps"]["each[1]"]["error"]
    said = runs("logs", "last", "each")
    assert (
        said.index("each[0] (ran)") < said.index("the second pod") < said.index("each[1] (failed)") < said.index("slow")
    )

    run = shown(api.play([*before, first, Started("each", 1, "running")], uid="u1" if target != "sagemaker" else "u2"))
    assert (run["steps"]["each"]["status"], run["steps"]["each"]["outputs"]) == ("running", {})

    # On SageMaker a step counts the list that it returns, so only a parameter's list needs the helper there.
    params = PIPELINE["params"] | {"names": {"type": "list[str]", "default": ["a"]}}
    loop = PIPELINE["steps"]["each"] | {"for_each": "$params.names", "after": "first_score"}
    submit(PIPELINE | {"params": params, "steps": PIPELINE["steps"] | {"each": loop}})
    refusal = "`for_each` of step 'each' has no items"
    helper = Started("each-for-each", end="error", message=json.dumps({"error": refusal}))
    helper.log = logged("failed", error=refusal)
    run = shown(api.play([before[0], helper], uid="u3"))
    assert list(run["steps"]) == ["first_score", "each", "last"]
    assert run["steps"]["each"]["error"] == f"counting its items failed: {refusal}"


@pytest.mark.parametrize("target", ["argo", "kfp", pytest.param("sagemaker", marks=pytest.mark.slow)])
def test_on_exit_is_one_step_and_may_skip_itself(target, api):
    last = step("record", {"state": "s", "name": "n"}, when="$run.status == succeeded")
    submit(PIPELINE | {"on_exit": last})
    job = "on-exit-after-first-score" if target == "sagemaker" else "on-exit"
    skipped = succeeded(api, job, {}, "u1", state="skipped", summary="the condition failed == succeeded is false")
    api.play([Started("first-score", end="memory"), skipped], uid="u1")
    (run,) = json.loads(runs("list", "--json"))
    assert list(run["steps"]) == ["first_score", "each", "last", "on_exit"] and "gaps" not in run
    assert run["steps"]["on_exit"]["reason"] == "the condition failed == succeeded is false"


@pytest.mark.parametrize("target", ["argo"])
def test_argo_without_the_names_that_submit_stores_and_after_its_pods_are_gone(api):
    submit()
    del api.pipelines()[0]["spec"]["workflowMetadata"]  # as `kubectl apply` leaves it
    own = api.play([scored(api, 0.9, ""), Started("each-for-each", end="waiting")])
    api.live[own]["metadata"]["labels"] = {"workflows.argoproj.io/cron-workflow": "churn"}
    other = api.live[api.play([])]
    other["metadata"]["labels"], other["spec"] = {}, {"entrypoint": "theirs"}
    api.archive(own)
    (run,) = json.loads(runs("list", "--json"))
    assert statuses(run) == {"first-score": "ran", "each": "pending", "last": "pending"}
    assert run["outputs"] == {"metrics": {"auc": 0.9}} and '"auc": 0.9' in runs("logs", "last", "first-score")

    offloaded = api.live[api.play([scored(api, 0.9, "")])]["status"]
    offloaded |= {"nodes": None, "offloadNodeStatusVersion": "fnv:1"}
    assert shown()["steps"] == {} and "offloaded" in shown()["gaps"][0]


@pytest.mark.parametrize("target", ["argo"])
def test_a_command_without_headrace_is_one_step(api):
    command = {"image": "registry.example/tool:1", "command": ["tool", "$inputs.n", "$outputs.rows"]}
    command |= {"inputs": {"n": "float"}, "outputs": {"rows": "int"}, "with": {"n": "$params.auc"}}
    copies = {"image": "registry.example/tool:1", "command": ["tool"], "for_each": [1, 2]}
    submit(PIPELINE | {"steps": {"count": command, "twice": copies}, "outputs": {"rows": "$count.rows"}})
    file = write("rows", "12\n")
    containers = [
        Started("count-inputs", outputs={"headrace_files": file}),
        Started("count", outputs={"rows": file}),
        Started("count-values", parameters={"rows": "12"}),
        Started("twice-0"),
        Started("twice-1", end="memory"),
    ]
    run = shown(api.play(containers))
    assert statuses(run) == {"count": "ran", "twice": "failed", "twice[0]": "ran", "twice[1]": "failed"}
    assert run["outputs"] == {"rows": 12}


FOLDER = {"name": "churn", "steps": {"make": step("nothing", {})}, "outputs": {"folder": "$make.folder"}}


@pytest.mark.parametrize("target", ["argo", pytest.param("azureml", marks=pytest.mark.slow)])
def test_a_name_from_the_platform_cannot_leave_the_folder(target, api):
    submit(FOLDER)
    container = succeeded(api, "make", {})
    container.outputs["folder"] = write("made/fine.txt", "fine").parent
    api.play([container])
    objects = api.objects if target == "argo" else api.blobs
    key = next(each for each in objects if each.endswith("fine.txt"))
    objects[key.replace("fine.txt", "../../../escaped.txt")] = b"escaped"
    with pytest.raises(HeadraceError, match=r"cannot fetch 'folder' from .*would not lie in the output's folder"):
        runs("fetch", "--to", "out/here")
    assert not [*Path("out/here").iterdir(), *Path().rglob("escaped.txt")]
    objects.popitem()
    runs("fetch", "--to", "out/here")
    assert Path("out/here/folder/fine.txt").read_text() == "fine"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["kfp"])
def test_kubeflow_s_records_and_what_is_left_without_its_older_api(api, moto):
    boto3.client("s3").create_bucket(Bucket="example-bucket")
    change_profile(storage_root=(root := "s3://example-bucket/headrace"))
    submit()
    api.has_older_api = api.retries_everything = False
    turns = [Started("each", 0), Started("each", 1, "memory")]
    run = api.play([Started("first-score", log="scoring\n"), Started("each-for-each"), *turns])
    upload_record(
        root, run, "first_score", "cached", job="first-score", warnings=["few rows"], values={"metrics": {"auc": 1}}
    )
    upload_record(root, run, "each.for_each", "succeeded", job="each-for-each")
    upload_record(root, run, "each", "succeeded", job="each", turn=0, values={"result": "a"})
    upload_record(root, run, "each", "running", job="each", turn=1)
    found = shown()
    assert list(statuses(found).values()) == ["cached", "failed", "ran", "failed", "skipped"]
    assert (found["outputs"], found["steps"]["first_score"]["warnings"]) == ({"metrics": {"auc": 1}}, ["few rows"])
    assert runs("logs", "last", "first_score") == "scoring\n"
    api.logs.clear()
    assert runs("logs", "last", "first_score", code=1) == ""


@pytest.mark.slow
@pytest.mark.parametrize("target", ["kfp"])
def test_a_step_that_left_a_record_is_read_without_its_log(api, moto):
    boto3.client("s3").create_bucket(Bucket="example-bucket")
    change_profile(storage_root=(root := "s3://example-bucket/headrace"))
    steps = {"good": step("same", {"text": "a"}, retries=3), "bad": step("same", {"text": "b"}, retries=1)}
    submit({"name": "churn", "steps": steps | {"wordy": step("same", {"text": "c"})}})
    wordy = Started("wordy", end="error", message=json.dumps({"error": "the first kilobyte"}))
    run = api.play([Started("good"), Started("bad", end="error"), wordy])
    upload_record(root, run, "wordy", "failed", job="wordy", error="the first kilobyte, and the rest")
    upload_record(root, run, "good", "succeeded", job="good", attempts=3, values={"result": "a"})
    upload_record(root, run, "bad", "failed", job="bad", attempts=2, error="no good")
    api.logs.clear()
    found = shown()
    assert "gaps" not in found
    assert (found["steps"]["good"]["attempts"], found["steps"]["good"]["outputs"]) == (3, {"result": "a"})
    assert (found["steps"]["bad"]["attempts"], found["steps"]["bad"]["error"]) == (2, "no good")
    assert found["steps"]["wordy"]["error"] == "the first kilobyte, and the rest"


@pytest.mark.slow
@pytest.mark.parametrize("target", ["sagemaker"])
def test_a_training_job_and_a_bucket_that_cannot_be_read(api):
    def archive(key, name, text):
        with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as packed:
            packed.add(write(name, text), name)
        boto3.client("s3").put_object(Bucket="example-bucket", Key=f"job/output/{key}", Body=content.getvalue())

    api.pipelines["someone-elses"] = json.dumps({"Steps": []})
    theirs = "arn:aws:sagemaker:us-east-1:123456789012:pipeline/someone-elses/execution/1"
    api.executions[theirs] = {"pipeline": "someone-elses", "began": 2e9, "state": "Executing"}
    assert (
        in_process("submit", "table", "--profile", "site.yaml", "-p", "data=s3://in/a.csv", "-p", "label=2020")[0] == 0
    )
    archive("model.tar.gz", "manifest.json", "{}")
    archive("output.tar.gz", "values.json", json.dumps({"validation": {"auc": 0.8}}))
    model = {"model": "s3://example-bucket/job/output/model.tar.gz"}
    api.play([Started("preprocess"), Started("train", outputs=model), Started("evaluate", end="running")])
    run = shown()
    assert statuses(run) == {"preprocess": "ran", "train": "ran", "evaluate": "running"}
    assert run["steps"]["train"]["outputs"] == model | {"validation": {"auc": 0.8}}
    assert (run["params"]["label"], run["params"]["group"]) == ("2020", None)
    assert run["gaps"][0].startswith("cannot read the values of preprocess")
    runs("fetch", "last", "model", "--to", "out")
    assert Path("out/model/manifest.json").read_text() == "{}"
    for end, key, words in [
        ("error", "error", "the loss is NaN."),
        ("deadline", "error", "it was stopped: MaxRuntimeExceeded. Give the step a higher `timeout`."),
        ("waiting", "reason", "Training job waiting for capacity"),
    ]:
        api.play([Started("preprocess"), Started("train", end=end, message=json.dumps({"error": words}))])
        assert shown()["steps"]["train"][key] == words


@pytest.mark.slow
@pytest.mark.parametrize("target", ["azureml"])
def test_a_step_is_known_to_be_cached_from_its_log_where_the_bucket_cannot_be_read(api, moto):
    change_profile(cache="s3://no-such-bucket/cache")
    submit()
    api.play([succeeded(api, "first-score", {"metrics": {"auc": 1}}, state="cached")])
    run = shown()
    assert run["steps"]["first_score"]["status"] == "cached" and "gaps" not in run
    api.logs = dict.fromkeys(api.logs, "")
    run = shown()
    assert run["steps"]["first_score"]["status"] == "ran" and "the steps' records" in run["gaps"][0]


@pytest.mark.slow
@pytest.mark.parametrize("target", ["azureml"])
def test_an_azure_schedule_s_runs_have_the_names_too(api):
    in_process("schedule", "create", GRAPHS / "scheduled.yaml", "--profile", "site.yaml")
    (schedule,) = api.listed("schedules")
    assert "scheduled" in schedule["properties"]["action"]["jobDefinition"]["properties"]["headrace-names"]


@pytest.mark.parametrize("target", ["argo"])
@pytest.mark.parametrize(
    ("reply", "message"),
    [
        (Reply(401, {"code": 16, "message": "token not valid"}), "asks for a sign-in. Give `token_file`"),
        (Reply(200, b"<html>Sign in</html>", {"Content-Type": "text/html"}), "asks for a sign-in"),
        (Reply(403, {"code": 7, "message": "Permission denied"}), "Argo answers 403 for .*: Permission denied"),
    ],
)
def test_a_refusal_is_not_taken_for_an_empty_list(api, reply, message):
    with json_server(lambda *_: reply) as url, pytest.raises(HeadraceError, match=message):
        change_profile(host=url)
        runs("list")


@pytest.mark.parametrize("target", ["argo"])
def test_a_target_that_cannot_read_runs_says_so(api, monkeypatch):
    monkeypatch.setattr("headrace.targets.argo.client.ArgoClient.runs", Client.runs)
    with pytest.raises(HeadraceError, match="the target 'argo' cannot read its runs"):
        runs("list")


@pytest.mark.parametrize("target", ["sagemaker"])
def test_a_check_that_sagemaker_makes_by_itself_shows_as_a_step(target, api):
    gate = {"use": "stop_if", "with": {"problems": "$first_score.names"}}
    submit(PIPELINE | {"steps": {"first_score": PIPELINE["steps"]["first_score"], "gate": gate}})
    values = {"metrics": {"auc": 0.5}, "headrace_check": {"passed": True, "error": ""}}
    passed = shown(api.play([succeeded(api, "first-score", values, "one")], uid="one"))
    assert statuses(passed) == {"first_score": "ran", "gate": "ran"}
    assert passed["steps"]["first_score"]["outputs"] == {"metrics": {"auc": 0.5}}
    failed = shown(api.play([scored(api, 0.5, "two")], uid="two", gate="step 'gate' stops the run: a; b."))
    assert (failed["steps"]["gate"]["status"], failed["steps"]["gate"]["error"]) == ("failed", "a; b.")
