"""Logging to a real MLflow server, and to servers that are down, hang or refuse."""

import base64
import json
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import requests
import yaml
from azure_jobs import OWN
from compiling import compiled
from helpers import HEADRACE, cli, customers, needs, run_json, statuses, wait_until, write
from mlflow_server import running_mlflow

import headrace
from headrace.runtime.tracking import log_step

STEPS = """
import time
from pathlib import Path
from headrace import Output, Report, component

@component(cache=False)
def score(report: Output[Report], mode: str = "", text: str = "") -> dict:
    report.write_text("<p>fine</p>")
    if mode == "fail":
        raise ValueError("a bad day")
    if mode == "wait":
        Path("waiting").touch()
        time.sleep(120)
    if mode == "awkward":
        odd = {"f1 (%)": 1, "f1 [%]": 2, "../up": 3, "": 4, "größe": 5, "x" * 300 + "a": 6, "x" * 300 + "b": 7}
        return odd | {f"class {number}": number for number in range(8, 900)}
    return {"auc": 0.75}
"""


@pytest.fixture(scope="module")
def mlflow(tmp_path_factory):
    with running_mlflow(tmp_path_factory.mktemp("mlflow")) as server:
        yield server


def small(name, **more):
    write("steps.py", STEPS)
    document = {
        "name": name,
        "params": {"mode": {"type": "str", "default": ""}, "text": {"type": "str", "default": ""}},
        "steps": {"score": {"use": "steps.py:score", "with": {"mode": "$params.mode", "text": "$params.text"}}},
        "outputs": {"metrics": "$score.result"},
    }
    return write("p.yaml", json.dumps(document | more))


@contextmanager
def in_front_of(mlflow, refuse):
    """A proxy, which answers with the status that `refuse` gives for a request, or else passes it on."""

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if status := refuse(self):
                content = b"<html>No.</html>"
            else:
                kind = {"Content-Type": self.headers.get("Content-Type")}
                passed = requests.request(self.command, mlflow.uri + self.path, data=body, headers=kind, timeout=60)
                status, content = passed.status_code, passed.content
            self.send_response(status)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

        do_GET = do_POST = do_PUT = answer

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield f"127.0.0.1:{proxy.server_port}"
        finally:
            proxy.shutdown()


def test_a_sweep_is_logged_whole_and_so_is_its_cached_repeat(mlflow):
    customers(600).to_csv("data.csv", index=False)
    arguments = ["sweep", "-p", "data=data.csv", "-p", "label=churned", "-p", "epochs=3", "-p", "importance=false"]
    arguments += ["-p", 'settings=[{"learning_rate": 0.01}, {"algorithm": "trees"}]', "--mlflow", mlflow.uri]
    results = [run_json(*arguments), run_json(*arguments)]
    assert set(statuses(results[1]).values()) == {"cached"}, results[1]["steps"]
    for result, run in zip(results, mlflow.runs("sweep"), strict=True):
        assert (run["status"], run["run_name"], run["tags"]["headrace.run"]) == ("FINISHED", *[result["run"]] * 2)
        assert result["mlflow"]["url"] == f"{mlflow.uri}/#/experiments/{run['experiment_id']}/runs/{run['run_id']}"
        assert run["start_time"] == datetime.fromisoformat(result["started"]).timestamp() * 1_000
        assert run["end_time"] - run["start_time"] == pytest.approx(result["seconds"] * 1_000, abs=2)
        assert (run["params"]["label"], run["params"]["train/0/model/learning_rate"]) == ("churned", "0.01")
        assert run["metrics"].items() >= result["outputs"]["metrics"].items()
        network, trees = (
            json.loads(Path(each, "manifest.json").read_text())["training"]
            for each in result["steps"]["train"]["outputs"]["model"]
        )
        assert mlflow.curve(run, "train/0/model/val_loss") == [
            (each["epoch"], each["val_loss"]) for each in network["epochs"]
        ]
        forest = trees["forests"][0]
        expected = list(zip(forest["rounds"], forest["losses"], strict=True))
        assert expected and mlflow.curve(run, f"train/1/model/{forest['name']}/val_loss") == expected
        assert mlflow.curve(run, "select/scores") == list(enumerate(result["outputs"]["scores"]))
        assert mlflow.file(run, "evaluate/report.html") == Path(result["outputs"]["report"]).read_bytes()


def test_awkward_names_and_long_values_all_arrive(mlflow, monkeypatch, capfd):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name := 'it\'s "ours"/größe')
    result = headrace.run(small("awkward"), {"mode": "awkward", "text": "ü" * 9_000}, mlflow=mlflow.uri)
    (run,), said = mlflow.runs(name), capfd.readouterr()
    assert "warning" not in result.mlflow and not said.out and f"MLflow: {result.mlflow['url']}" in said.err
    assert sorted(value for key, value in run["metrics"].items() if key.startswith("score/")) == list(range(1, 900))
    assert run["metrics"]["größe"] == 5 and run["params"]["text"] == "ü" * 4_999 + "…"


def test_failed_and_interrupted_runs_say_so(mlflow):
    with pytest.raises(headrace.RunFailed) as raised:
        headrace.run(small("endings"), {"mode": "fail"}, mlflow=mlflow.uri)
    with subprocess.Popen([*HEADRACE, "run", "p.yaml", "-p", "mode=wait", "--mlflow", mlflow.uri]) as process:
        wait_until(Path("waiting").exists)
        process.send_signal(signal.SIGTERM)
    failed, killed = mlflow.runs("endings")
    assert (failed["status"], killed["status"], process.returncode) == ("FAILED", "KILLED", 130)
    assert "a bad day" in failed["tags"]["headrace.failed/score"] and raised.value.run.mlflow["run"] == failed["run_id"]


def test_a_password_in_the_address_is_sent_and_shown_nowhere(mlflow):
    wanted = "Basic " + base64.b64encode(b"me:open/sesame").decode()
    with in_front_of(mlflow, lambda request: request.headers["Authorization"] != wanted and 401) as address:
        good = cli("run", small("guarded"), "--json", f"--mlflow=http://me:open%2Fsesame@{address}")
        bad = cli("run", "p.yaml", "--json", f"--mlflow=http://me:shut-sesame@{address}")
    (run,) = mlflow.runs("guarded")
    assert mlflow.file(run, "score/report.html") == b"<p>fine</p>"
    assert "status 401. Check MLFLOW_TRACKING_TOKEN" in json.loads(bad.stdout)["mlflow"]["warning"]
    assert "sesame" not in good.stdout + good.stderr + bad.stdout + bad.stderr + str(run)
    assert not [path for path in Path("home").rglob("*") if path.is_file() and b"sesame" in path.read_bytes()]


def test_a_server_that_refuses_the_name_that_it_is_called_by_says_so(mlflow):
    host = mlflow.uri.replace("http://127.0.0.1", "127.1")  # the same address, in a spelling that it does not know
    warning = run_json(small("misnamed"), f"--mlflow=http://{host}")["mlflow"]["warning"]
    assert f"refuses the name {host}" in warning and "MLFLOW_SERVER_ALLOWED_HOSTS" in warning
    assert "TOKEN" not in warning


def test_a_refused_report_leaves_the_metrics(mlflow):
    with in_front_of(mlflow, lambda request: request.command == "PUT" and 403) as address:
        result = run_json(small("partly"), f"--mlflow=http://{address}")
    (run,) = mlflow.runs("partly")
    assert "has only a part of this run: it answered with status 403" in result["mlflow"]["warning"]
    assert (result["status"], run["status"], run["metrics"]["auc"]) == ("succeeded", "FINISHED", 0.75)


def test_a_server_that_hangs_is_one_quick_warning():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        began, uri = time.monotonic(), f"http://127.0.0.1:{silent.getsockname()[1]}"
        done = cli("run", small("hanging"), "--mlflow", uri)
    assert time.monotonic() - began < 45
    warnings = [line for line in done.stderr.splitlines() if "MLflow" in line]
    assert warnings == [f"warning: MLflow at {uri} did not get this run: it does not answer."]
    assert "with 1 warning above" in done.stdout and "it does not answer." in cli("runs", "show").stdout


def test_a_backfill_shows_that_the_server_is_down():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        pipeline, uri = small("down", schedule={"cron": "0 3 * * *"}), f"http://127.0.0.1:{closed.getsockname()[1]}"
        done = cli("backfill", pipeline, "--from=2024-01-01", "--to=2024-01-01", "--json", "--mlflow", uri)
    (tick,) = json.loads(done.stdout)
    assert tick["status"] == "succeeded" and tick["warning"].endswith("did not get this run: Connection refused.")
    assert done.stderr.count("warning") == 1


def test_steps_that_start_together_share_a_run_and_a_failure_stays(mlflow, said):
    together = threading.Barrier(3, timeout=60)

    def hold_until_all_would_create_one(request):
        if request.path.endswith("runs/create"):
            together.wait()

    def log(uri, turn, error=None):
        outputs = {"loss": float("nan") if turn == 2 else turn}
        step = {"step": f"train[{turn}]", "inputs": {"seed": turn}, "outputs": outputs, "error": error}
        log_step(uri, pipeline="cluster", run='it\'s `a` "run"', **step)

    with in_front_of(mlflow, hold_until_all_would_create_one) as address, ThreadPoolExecutor(3) as pool:
        list(pool.map(log, [f"http://{address}"] * 3, range(3), ["out of memory", None, None]))
    (run,) = mlflow.runs("cluster")
    assert run["metrics"] == {"train/0/loss": 0, "train/1/loss": 1, "train/2/loss": "NaN"}
    assert (run["status"], run["tags"]["headrace.failed/train/0"]) == ("FAILED", "out of memory")
    log(mlflow.uri, 3)
    assert mlflow.runs("cluster")[0]["status"] == "FAILED"
    log(mlflow.uri, 0)  # the platform tried it again
    (run,) = mlflow.runs("cluster")
    assert run["status"] == "FINISHED" and run["params"] == {f"train/{turn}/seed": str(turn) for turn in range(4)}
    assert all(line.startswith("note: logged to MLflow") for line in said)


def test_compiled_steps_log_to_the_server_of_the_profile(mlflow, tmp_path):
    modes = {"good": "", "bad": "fail"}
    steps = {name: {"use": "steps.py:score", "with": {"mode": mode}} for name, mode in modes.items()}
    files = compiled("argo", small("compiled", steps=steps, outputs={}), mlflow=mlflow.uri)
    templates = {each["name"]: each for each in yaml.safe_load(files["pipeline.yaml"])["spec"]["templates"]}
    for name, code in (("bad", 1), ("good", 0)):
        container = templates[name]["container"]
        words = [str(tmp_path) if each == "/tmp" else each for each in container["command"][1:] + container["args"]]
        given = [each for each in container["env"] if each["name"].startswith("HEADRACE_")]
        variables = {each["name"]: each["value"].replace("{{workflow.uid}}", "uid-7") for each in given}
        cli(*(each.replace("{{workflow.uid}}", "uid-7") for each in words), code=code, env=os.environ | variables)
    (run,) = mlflow.runs("compiled")
    assert (run["run_name"], run["status"], run["metrics"]) == ("uid-7", "FAILED", {"good/result/auc": 0.75})
    assert run["params"]["bad/mode"] == "fail" and "a bad day" in run["tags"]["headrace.failed/bad"]
    assert mlflow.file(run, "good/report.html") == b"<p>fine</p>"


@pytest.mark.parametrize("target", ["azureml"])
def test_a_step_on_azure_signs_in_with_the_user_s_token(mlflow, site):
    with in_front_of(mlflow, lambda request: request.headers["Authorization"] != "Bearer my-token" and 401) as address:
        platform = site.compile(small("azure"), mlflow=f"http://{address}", env={"MLFLOW_TRACKING_TOKEN": "my-token"})
        assert platform.run(), platform.log
    (run,) = mlflow.runs("azure")
    assert run["metrics"] == {"score/result/auc": 0.75} and OWN not in str(run)


def test_the_base_image_can_log_a_step(mlflow):
    script = (
        "import sys, pathlib; from headrace.runtime.tracking import log_step;"
        "(page := pathlib.Path('report.html')).write_text('<p>fine</p>');"
        "log_step(sys.argv[1], pipeline='in-image', run='r', step='s', inputs={}, outputs={'auc': 0.5, 'report': page})"
    )
    command = ["podman", "run", "--rm", "--timeout=200", "--memory=1g", "--network=host", "--entrypoint=python"]
    needs(shutil.which("podman"), "podman is not installed")
    subprocess.run([*command, f"localhost/headrace-base:{headrace.__version__}", "-c", script, mlflow.uri], check=True)
    (run,) = mlflow.runs("in-image")
    assert (run["metrics"], mlflow.file(run, "s/report.html")) == ({"s/auc": 0.5}, b"<p>fine</p>")
