"""What a compiled step tells others: its record, MLflow, and `on_exit`."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from click.testing import CliRunner
from compiled_steps import image_and_bucket, run_step
from graph_cases import GRAPHS, TEXT, recorded
from helpers import ROOT, write

from headrace import HeadraceError
from headrace.cli.components import step
from headrace.runtime.contract import write_failure
from headrace.runtime.plan import Plan
from headrace.runtime.records import StepRecord, read_records, record_line, records_in_log, write_record
from headrace.targets.kubernetes.contract import first_failure

STEPS = GRAPHS / "steps.py"


@pytest.fixture(autouse=True)
def store(monkeypatch):
    with image_and_bucket(monkeypatch) as found:
        yield found


@pytest.mark.parametrize(
    ("use", "flags", "plan", "expected"),
    [
        ("same", {"text": "a"}, {}, {"status": "ran", "outputs": {"result": "a"}, "turn": None, "attempts": 1}),
        ("check", {"word": "no", "in.run_index": 3}, {}, {"status": "failed", "error": "cannot use no", "turn": 3}),
        (
            "check",
            {"word": "test-secret-key"},
            {"retries": 1},
            {"status": "failed", "error": "cannot use ***", "attempts": 2},
        ),
        ("check", {}, {}, {"status": "failed", "error": "check needs --word (str)."}),
        ("absent", {}, {}, {"status": "failed"}),
        ("check", {}, {"when": [[1, ">", 2]]}, {"status": "skipped", "reason": "the condition 1 > 2 is false"}),
    ],
)
def test_a_record_says_how_the_step_ended(use, flags, plan, expected):
    done = run_step(f"{STEPS}:{use}", flags, **plan)
    (record,) = done.records()
    assert done.logged == [record]
    assert vars(record).items() >= (expected | {"name": "my_step", "job": "my-step"}).items()
    assert record.started <= record.ended


def test_neither_a_record_nor_the_platform_s_message_repeats_a_step_s_secret(monkeypatch):
    monkeypatch.setenv("ADDRESS", "open sesame")
    monkeypatch.setenv("HEADRACE_SECRET_ADDRESS", "")
    done = run_step(f"{STEPS}:check", {"word": "open sesame"}, hidden=["ADDRESS"])
    (record,) = done.records()
    assert done.logged == [record]
    assert record.error == json.loads(Path("ml/output/message").read_text())["error"] == "cannot use ***"


def test_a_step_without_a_bucket_logs_the_record_of_each_turn():
    plan = {"records": "", "step": "", "job": "", "items": ["a", "b"], "inputs": {"text": {"@": ["item"]}}}
    done = run_step(f"{STEPS}:same", {"headrace.values": "out/values/"}, "azureml", **plan)
    assert [(record.turn, record.outputs) for record in done.logged] == [(0, {"result": "a"}), (1, {"result": "b"})]
    assert not Path("bucket").exists() and "warning" not in done.log


def test_a_bucket_that_refuses_the_record_is_a_warning(store):
    store.refused.add("upload")
    done = run_step(f"{STEPS}:same", {"text": "a"})
    assert done.outputs == {"result": "a"} and "warning: this step's record is only in its log: access" in done.log
    assert [(record.status, record.warnings) for record in done.logged] == [("ran", [])]


def test_a_step_waits_only_once_for_a_bucket_that_hangs(store, monkeypatch):
    released = threading.Event()
    uploads = []
    monkeypatch.setattr("headrace.runtime.reporting._UPLOAD_SECONDS", 0.2)
    monkeypatch.setattr(store, "upload", lambda path, key: uploads.append(key) or released.wait(60))
    done = run_step(f"{STEPS}:same", {"text": "a"})
    released.set()
    assert done.outputs == {"result": "a"} and done.log.count("s3://b has not answered in 0.2 s.") == 1
    assert len(uploads) <= 1 and done.logged[0].status == "ran"


def test_the_filter_for_secrets_leaves_the_logged_record_whole(monkeypatch):
    monkeypatch.setenv("WORD", "succeeded")
    plan = Plan("argo", hidden=["WORD"]).dump()
    command = [sys.executable, "-m", "headrace", "step", f"{STEPS}:same", "--headrace.plan", plan]
    done = subprocess.run([*command, "--text", "it succeeded"], capture_output=True, text=True, check=True)
    (record,) = records_in_log(done.stderr.splitlines())
    assert (record.status, record.outputs) == ("ran", {"result": "it ***"})


def step_in_process(use, plan, *flags):
    """Give the lines of a step's log that hold its records."""
    command = [sys.executable, "-m", "headrace", "step", f"{STEPS}:{use}", "--headrace.plan", plan.dump(), *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    return [line for line in done.stderr.splitlines() if "headrace-record:" in line]


@pytest.mark.parametrize(("use", "status"), [("same", "ran"), ("check", "failed"), ("same", "skipped")])
def test_the_logged_record_holds_no_secret_and_no_password(use, status, monkeypatch):
    secrets = {"WORD": "hush-1", "DB": "postgresql://me:hush-2@db/x", "HOOK": "https://chat.test/services/hush-3"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    undeclared = "mysql://me:hush@4@db/x https://me:hush-5@chat.test/in https://chat.test/in?token=hush-6"
    text = f"{' '.join(secrets.values())} hush-2 /services/hush-3 {undeclared}"
    plan = Plan("argo", hidden=list(secrets), when=[[text, "==", "b"]] if status == "skipped" else [])
    (line,) = step_in_process(use, plan, *(["--word", text] if use == "check" else ["--text", text, "--result", "r"]))
    assert "hush" not in line and "mysql://me:***@db/x" in line
    assert records_in_log([line])[0].status == status


def test_the_logged_record_stays_short_and_keeps_its_small_values():
    long = "x" * 1_000_000
    outputs = {"text": long, "rows": list(range(100_000)), "auc": 0.9, "model": "s3://b/model"}
    record = StepRecord("a", "ran", outputs=outputs, artifacts=["model"], error=long, summary=long)
    record.warnings = [long[:5_000]] * 500
    line = record_line(record)
    (logged,) = records_in_log([line])
    assert len(line) < 16_000 and logged.is_partial and logged.outputs == {"auc": 0.9, "model": "s3://b/model"}
    assert logged.warnings[-1] == "its log has 480 more."


@pytest.mark.parametrize("target", ["argo", "sagemaker"])
def test_a_step_finds_where_its_record_goes_without_being_told_in_its_arguments(target, monkeypatch):
    if target == "argo":
        monkeypatch.setenv("HEADRACE_RECORDS", "s3://b/p")
        monkeypatch.setenv("HEADRACE_RUN", "r7")
    output = {"OutputName": "all", "S3Output": {"S3Uri": "s3://b/p/r7/a-b", "LocalPath": "/opt/ml/processing/outputs"}}
    write("ml/config/processingjobconfig.json", json.dumps({"ProcessingOutputConfig": {"Outputs": [output]}}))
    plan = Plan(target, step="a.b", job="a-b", inputs={"text": {"@": ["run", "id"]}}).dump()
    assert "job" not in plan
    CliRunner().invoke(step, [f"{STEPS}:same", "--headrace.plan", plan])
    (record,) = read_records("s3://b/p", "r7")
    assert (record.name, record.job, record.outputs) == ("a.b", "a-b", {"result": "r7"})


def test_a_record_is_written_in_the_released_format():
    released = json.loads((ROOT / "tests/released/51e1c97/step-record.json").read_text())
    write("bucket/headrace-runs/r/train.1.json", json.dumps(released))
    (record,) = read_records("s3://b", "r")
    write_record("s3://b", "again", record)
    assert json.loads(Path("bucket/headrace-runs/again/train.1.json").read_text()) == released | {"attempts": 0}


def test_a_newer_record_is_refused_and_an_unknown_key_is_not():
    write("bucket/headrace-runs/r/a.json", json.dumps({"version": 1, "step": "a", "job": "a", "later": 1}))
    write_record("s3://b", "r2", StepRecord("other run", "running", job="b"))
    assert read_records("s3://b/", "r") == [StepRecord("a", "running", job="a")]
    write("bucket/headrace-runs/r/a.json", '{"version": 2}')
    with pytest.raises(HeadraceError, match="newer Headrace"):
        read_records("s3://b", "r")


def test_mlflow_hears_of_a_result_a_hit_and_a_failure(monkeypatch):
    calls = []
    monkeypatch.setattr("headrace.runtime.tracking.log_step", lambda uri, started, **named: calls.append((uri, named)))
    plan = {"mlflow": "http://127.0.0.1:9", "pipeline": "p", "cache": "s3://b/cache"}
    for _ in range(2):
        run_step(f"{STEPS}:write", {"text": "a", "file": "out/file", "in.run_index": 1}, **plan)
    run_step(f"{STEPS}:check", {"word": "no"}, **plan)
    run = {"pipeline": "p", "run": "r1"}
    outputs = {"file": Path("out/file").absolute(), "result": 1}
    worked = run | {"step": "my_step[1]", "inputs": {"text": "a", "times": 1}, "outputs": outputs, "error": None}
    failed = run | {"step": "my_step", "inputs": {"word": "no"}, "outputs": {}, "error": "cannot use no"}
    assert calls == [(plan["mlflow"], each) for each in (worked, worked, failed)]


@pytest.mark.parametrize(
    ("target", "status", "records", "expected"),
    [
        ("kfp", "COMPLETE", {"b": "failed"}, ("", "")),
        ("kfp", "FAILED", {"b": "failed", "a": "failed"}, ("first", "a said no")),
        ("kfp", "FAILED", {"a": "running", "b": "failed"}, ("second", "b said no")),
        ("kfp", "FAILED", {"a": "ran", "on-exit": "running"}, ("", "no reason was recorded")),
        ("kfp", "FAILED", None, ("", "the reason is not known")),
        ("sagemaker", "failed", {}, ("first", "no reason was recorded")),
    ],
)
def test_on_exit_finds_the_failure_in_the_records(target, status, records, expected, store):
    for job, state in (records or {}).items():
        error = f"{job} said no" if state == "failed" else None
        write_record("s3://b/root", "r1", StepRecord(job, state, error=error, job=job))
    store.refused = {"list"} if records is None else set()
    facts = {"value": [{"@": ["run", "failed_step"]}, {"@": ["run", "error"]}]}
    plan = {"inputs": facts, "may_fail": [["a", "first"], ["b", "second"]], "records": "s3://b/root"}
    run_step(f"{STEPS}:record", {"state": ".", "name": "exit", "in.run_status": status}, target, **plan)
    step, error = recorded(".")["exit"]
    assert step == expected[0] and error.startswith(expected[1]) and bool(error) == bool(expected[1])


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ({"a(0)": "pod deleted", "b(0)": "no", "b": "No more retries left"}, ("second", "no")),
        ({"b": "late", "a(10)": "last", "a(9)": "earlier", "a": "No more retries left"}, ("first", "last")),
        ({"a": "", "a(0:0)(0)": "pod deleted", "a(10:10)": "ten", "a(2:x:2,y:z)": "two"}, ("first", "two")),
        ({"a": "main: OOMKilled (exit code 137): {}"}, ("first", "main: OOMKilled (exit code 137): {}")),
        ({"a": 'Error (exit code 1): {"error": "as 3.5 has it"}'}, ("first", "as 3.5 has it")),
        ({"p-x1": "Max duration limit exceeded"}, ("", "Max duration limit exceeded")),
    ],
)
def test_argo_s_failures_include_attempts_that_were_made_good(nodes, expected):
    listed = [{"displayName": name, "message": message} for name, message in nodes.items()]
    found = first_failure(json.dumps(json.dumps(listed)), {"a": "first", "b": "second"})
    assert (found.step, found.error) == expected


def test_a_termination_message_holds_nothing_that_argo_or_kubernetes_would_fill_in():
    write_failure(reason := f"{TEXT} {{{{{{x $$$(y) \\$(z)")
    message = Path("ml/output/message").read_text()
    assert json.loads(message) == {"error": reason} and not any(each in message for each in ("{{", "$(", "$$"))
