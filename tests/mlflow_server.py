"""A real MLflow server on loopback, with SQLite behind it."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from importlib.util import find_spec

import requests
from helpers import needs, wait_until


class Mlflow:
    """Read through the REST API, so that no test depends on the client that Headrace uses."""

    def __init__(self, uri, folder):
        self.uri, self.folder = uri, folder

    def call(self, path, body=None, **query):
        method = "GET" if body is None else "POST"
        answer = requests.request(method, f"{self.uri}/api/2.0/mlflow/{path}", params=query, json=body, timeout=60)
        answer.raise_for_status()
        return answer.json()

    def experiment(self, name):
        return self.call("experiments/get-by-name", experiment_name=name)["experiment"]["experiment_id"]

    def runs(self, experiment):
        """Oldest first. Each is its `info`, with `params`, `metrics` and `tags` as mappings."""
        body = {"experiment_ids": [self.experiment(experiment)], "order_by": ["start_time ASC"]}
        return [
            run["info"]
            | {
                part: {each["key"]: each["value"] for each in run["data"].get(part, [])}
                for part in ("params", "metrics", "tags")
            }
            for run in self.call("runs/search", body).get("runs", [])
        ]

    def curve(self, run, key):
        points = self.call("metrics/get-history", run_id=run["run_id"], metric_key=key, max_results=25_000)["metrics"]
        return sorted((int(each["step"]), each["value"]) for each in points)

    def file(self, run, path):
        answer = requests.get(f"{self.uri}/get-artifact", {"run_id": run["run_id"], "path": path}, timeout=60)
        answer.raise_for_status()
        return answer.content


@contextmanager
def running_mlflow(folder):
    needs(find_spec("mlflow") and find_spec("alembic"), "the MLflow server is not installed")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    command += [f"--backend-store-uri=sqlite:///{folder}/mlflow.db", f"--artifacts-destination={folder}/artifacts"]
    settings = {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "DO_NOT_TRACK": "true",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }

    def is_up():
        assert server.poll() is None, (folder / "server.log").read_text()
        try:
            return requests.get(f"http://127.0.0.1:{port}/health", timeout=60).ok
        except requests.ConnectionError:
            return False

    with (
        (folder / "server.log").open("w") as log,
        subprocess.Popen(
            command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log, start_new_session=True
        ) as server,
    ):
        try:
            wait_until(is_up, 240)
            yield Mlflow(f"http://127.0.0.1:{port}", folder)
        finally:
            if server.poll() is None:
                os.killpg(server.pid, signal.SIGKILL)
