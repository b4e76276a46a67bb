"""examples/warehouse from end to end, with real PostgreSQL, MLflow and `headrace serve`."""

import json
import re
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import quote

import pandas as pd
import pytest
import requests
from helpers import HEADRACE, ROOT, cli, wait_until
from mlflow_server import running_mlflow
from pages import copy_recipe, follow
from postgres import postgres  # noqa: F401

from headrace.graph.spec import ticks_after
from headrace.local.history import Home
from headrace.scheduling import Invocation, Ledger

EXAMPLE = ROOT / "examples/warehouse"
PIPELINE = str(EXAMPLE / "pipeline.yaml")
HOOK_SECRET = "the-secret-part-of-the-hook"
# One who leaves in the first week, over the price, and one who leaves in the second, over support.
CUSTOMERS = [
    {"plan": "plus", "monthly_price": 88, "support_tickets": 0, "logins": 20},
    {"plan": "plus", "monthly_price": 12, "support_tickets": 8, "logins": 20},
]


@contextmanager
def webhook():
    posts = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/{HOOK_SECRET}", posts
        finally:
            server.shutdown()


@contextmanager
def in_background(log, *arguments):
    """Gives a function that waits for a pattern in the command's output."""

    def wait_for(pattern):
        def has_come():
            assert process.poll() is None, Path(log).read_text()
            return re.search(pattern, Path(log).read_text())

        wait_until(has_come, 300)
        return has_come()

    with open(log, "w") as output, subprocess.Popen([*HEADRACE, *arguments], stdout=output, stderr=output) as process:
        try:
            yield wait_for
        finally:
            process.terminate()


def answer_of(server, version):
    """Once that version answers."""

    def ask():
        return requests.post(f"{server}/v1/models/model:predict", json={"instances": CUSTOMERS}, timeout=60)

    wait_until(lambda: ask().headers.get("x-model-version") == str(version), 120)
    return [each["label"] for each in ask().json()["predictions"]]


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield stack.enter_context


def test_from_the_warehouse_to_a_live_model(postgres, running, monkeypatch):  # noqa: F811
    for folder in ("registry", "mlflow"):
        Path(folder).mkdir()
    hook, posts = running(webhook())
    monkeypatch.setenv("DB_PASSWORD", postgres.password)
    monkeypatch.setenv("WEBHOOK_URL", hook)
    serving = running(in_background("serve.log", "serve", "registry", "--port=0", "--poll-seconds=0.2"))
    mlflow = running(running_mlflow(Path("mlflow").absolute()))
    params = {"database": postgres.url, "registry": "registry"}
    request = Invocation(PIPELINE, params)
    arguments = [PIPELINE, *request.flags, f"--mlflow={mlflow.uri}"]
    ticks = ticks_after(request.schedule()[1], datetime.now(UTC) - timedelta(weeks=2))
    first, second = next(ticks), next(ticks)
    start = first.date() - timedelta(weeks=1)
    subprocess.run([sys.executable, EXAMPLE / "make_data.py", postgres.url, f"--start={start}"], check=True)

    # The Monday before last, as a backfill.
    cli("backfill", *arguments, f"--from={first.date()}", f"--to={first.date()}")
    server = serving(r"http://127\.0\.0\.1:\d+")[0]
    assert answer_of(server, 1) == ["yes", "no"]

    # Last Monday, which the scheduler catches up with as if it had been stopped since the one before.
    Ledger(Home()).advance(request.key, first)
    with in_background("schedule.log", "schedule", "serve", *arguments, "--set=schedule.catch_up=true") as scheduler:
        assert scheduler(r"  (succeeded|failed).*")[1] == "succeeded", Path("schedule.log").read_text()
    assert answer_of(server, 2) == ["no", "yes"]
    assert not posts

    postgres.execute("ALTER TABLE renewals RENAME TO renewals_old")
    again = cli("backfill", *arguments, f"--from={second.date()}", f"--to={second.date()}", "--again", "--json", code=1)
    (failed,), (post,) = json.loads(again.stdout), posts
    assert post["message"] == f"The retrain for {second.date()} failed at query."
    assert (post["run"], post["step"]) == (failed["run"], "query")
    assert 'relation "renewals" does not exist' in post["error"]
    assert answer_of(server, 2) == ["no", "yes"]

    runs = mlflow.runs("warehouse")
    assert [run["status"] for run in runs] == ["FINISHED", "FINISHED", "FAILED"]
    assert [run["tags"]["headrace.tick"] for run in runs] == [each.isoformat() for each in (first, second, second)]
    assert runs[2]["run_name"] == failed["run"] and "renewals" in runs[2]["tags"]["headrace.failed/query"]
    for week, run in enumerate(runs[:2]):
        result = json.loads(cli("runs", "show", run["tags"]["headrace.run"], "--json").stdout)
        ids = pd.read_parquet(result["steps"]["query"]["outputs"]["table"])["customer_id"]
        assert list(ids) == list(range(week * 3_000 + 1, week * 3_000 + 3_001))
        assert result["outputs"]["promoted"] and run["metrics"]["retrain.register/version"] == week + 1
        assert run["params"]["day"] == str(first.date() + timedelta(weeks=week))
        assert run["metrics"]["auc"] == result["outputs"]["metrics"]["auc"] > 0.8
        assert len(mlflow.curve(run, "retrain.train/model/val_loss")) > 1
        assert mlflow.file(run, "retrain.evaluate/report.html") == Path(result["outputs"]["report"]).read_bytes()

    for target in ("kfp", "argo", "sagemaker"):
        profile = ROOT / f"pipelines/profiles/{target}.yaml"
        given = Invocation(PIPELINE, params | {"registry": "s3://bucket/churn"}).flags
        cli("compile", PIPELINE, *given, "--profile", profile, "-o", f"compiled/{target}")
        assert list(Path("compiled", target).glob("schedule.*"))

    files = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    assert {path.parts[0] for path in files} >= {"home", "registry", "mlflow", "compiled", "schedule.log"}
    for secret in (postgres.password, quote(postgres.password, safe=""), HOOK_SECRET):
        assert not [path for path, content in files.items() if secret.encode() in content]
        assert secret not in json.dumps(post)


def test_the_recipe_can_be_followed(postgres, running, monkeypatch):  # noqa: F811
    Path("mlflow").mkdir()
    (hook, posts), mlflow = running(webhook()), running(running_mlflow(Path("mlflow").absolute()))
    given = {"DB_PASSWORD": postgres.password, "WEBHOOK_URL": hook, "DATABASE": postgres.url, "MLFLOW": mlflow.uri}
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    follow(copy_recipe("warehouse"))
    assert [run["status"] for run in mlflow.runs("warehouse")] == ["FINISHED", "FINISHED", "FAILED"]
    assert [post["step"] for post in posts] == ["query"] and Path("models/2").is_dir()
