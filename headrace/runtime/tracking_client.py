"""The process that talks to MLflow. It reads a job from standard input, and answers with lines of JSON."""

import json
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from shutil import copyfile
from typing import Any
from urllib.parse import urlsplit

from headrace.runtime.tracking import FAILED_TAG, is_workspace

_IDENTITY_TAG = "headrace.identity"
_CHOSEN_TAG = "headrace.chosen"
_TIMEOUT = "MLFLOW_HTTP_REQUEST_TIMEOUT"
_RETRIES = "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
_BATCH_BYTES = 500_000  # half of what a server takes
_CHOOSING_SECONDS = 15.0


class _Session:
    """The calls to MLflow for one job."""

    def __init__(self, job: dict[str, Any]) -> None:
        from mlflow import MlflowClient

        self._job = job
        self._own_limits = {name: os.environ[name] for name in (_TIMEOUT, _RETRIES) if name in os.environ}
        self._set_limits(timeout=5, retries=0)  # MLflow's own would wait for minutes on a server that is down
        signal.alarm(120)  # for a database, this makes the tables
        self._plain_client = MlflowClient(job["uri"])

    def log(self) -> None:
        experiment = self._experiment()
        self._set_limits(timeout=10, retries=1)  # it is up, so it may be just busy
        run = self._run(experiment)
        _answer(run=run.info.run_id, experiment=experiment)
        try:
            self._log_values(run)
        except Exception:
            self._set_limits(timeout=3, retries=0)
            raise
        finally:
            self._set_status(run.info.run_id)
        self._log_reports(run.info.run_id)

    @property
    def _client(self) -> Any:
        """MLflow's client, with a new deadline for the next call: a server may send a byte now and then for ever."""
        signal.alarm((int(os.environ[_TIMEOUT]) + 5) * (int(os.environ[_RETRIES]) + 1))
        return self._plain_client

    def _set_limits(self, timeout: int, retries: int) -> None:
        os.environ.update({_TIMEOUT: str(timeout), _RETRIES: str(retries)} | self._own_limits)

    def _experiment(self) -> str:
        from mlflow.exceptions import MlflowException

        name = self._job["experiment"]
        experiment = self._client.get_experiment_by_name(name)
        if not experiment:
            try:
                return str(self._client.create_experiment(name))
            except MlflowException:  # another step may have been quicker
                experiment = self._client.get_experiment_by_name(name)
                if not experiment:
                    raise
        if experiment.lifecycle_stage != "active":
            variable = f"{self._job['prefix']}MLFLOW_EXPERIMENT_NAME"
            raise ValueError(f"the experiment '{name}' is deleted. Restore it, or set {variable}.")
        return str(experiment.experiment_id)

    def _run(self, experiment: str) -> Any:
        tags = {_IDENTITY_TAG: self._job["identity"]}
        if self._job["failed_tag"]:
            return self._shared_run(experiment, tags)
        return self._client.create_run(experiment, self._job["started"], tags, self._job["name"])

    def _shared_run(self, experiment: str, tags: dict[str, str]) -> Any:
        """Find or create the one MLflow run that all steps of a run on a platform log to.

        MLflow cannot create a run only if there is none. So each step that finds none creates a candidate, all but the
        lowest withdraw, and the one that finds itself alone is marked as chosen.
        """
        mine = None
        query = f"tags.`{_IDENTITY_TAG}` = '{self._job['identity']}'"
        deadline = time.monotonic() + _CHOOSING_SECONDS
        while True:
            runs = self._client.search_runs([experiment], query)
            candidates = {run.info.run_id for run in runs} | ({mine} if mine else set())
            chosen = min((run.info.run_id for run in runs if _CHOSEN_TAG in run.data.tags), default=None)
            if chosen:
                break
            if not candidates:
                mine = self._client.create_run(experiment, self._job["started"], tags, self._job["name"]).info.run_id
            elif candidates == {mine} or time.monotonic() > deadline:  # or else a candidate's step has died
                chosen = min(candidates)
                self._client.set_tag(chosen, _CHOSEN_TAG, "true")
                break
            elif mine and mine != min(candidates):
                self._client.delete_run(mine)
                mine = None
            else:
                time.sleep(0.2)
        if mine and mine != chosen:
            self._client.delete_run(mine)
        return self._client.get_run(chosen)

    def _log_values(self, run: Any) -> None:
        from mlflow.entities import Metric, Param, RunTag

        job = self._job
        run_id = run.info.run_id
        if job["status"] != "FAILED" and job["failed_tag"] in run.data.tags:  # the platform tried the step again
            self._client.delete_tag(run_id, job["failed_tag"])
        for batch in _batches(job["tags"].items(), 100):
            self._client.log_batch(run_id, tags=[RunTag(*pair) for pair in batch])
        # A parameter cannot be changed.
        for batch in _batches((pair for pair in job["params"].items() if pair[0] not in run.data.params), 100):
            self._client.log_batch(run_id, params=[Param(*pair) for pair in batch])
        for batch in _batches(job["metrics"], 1_000):
            self._client.log_batch(
                run_id, metrics=[Metric(key, value, job["ended"], step) for key, step, value in batch]
            )

    def _set_status(self, run_id: str) -> None:
        def another_step_failed() -> bool:
            tags = self._client.get_run(run_id).data.tags if self._job["failed_tag"] else {}
            return any(name.startswith(f"{FAILED_TAG}/") for name in tags)

        status = "FAILED" if another_step_failed() else self._job["status"]
        self._client.set_terminated(run_id, status, self._job["ended"])
        if status != "FAILED" and another_step_failed():  # just now, so its status may have been overwritten
            self._client.set_terminated(run_id, "FAILED", self._job["ended"])

    def _log_reports(self, run_id: str) -> None:
        for place, path in self._job["reports"].items():
            folder, _, name = place.rpartition("/")
            with tempfile.TemporaryDirectory(prefix="headrace-") as scratch:
                self._client.log_artifact(run_id, str(copyfile(path, Path(scratch, name))), folder)


def _batches(items: Any, most: int) -> Iterator[list[Any]]:
    batch: list[Any] = []
    size = 0
    for item in items:
        length = len(json.dumps(item)) + 100
        if len(batch) == most or size + length > _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
        batch.append(item)
        size += length
    if batch:
        yield batch


def _explain(error: Exception, job: dict[str, Any]) -> str:
    """Put an error of MLflow's client into one sentence. Its own words may be a whole page of HTML."""
    text = str(error) or type(error).__name__
    if re.search(r"(?i)timed out|timeout exception", text):
        return "it does not answer."
    match = re.search(r"\[Errno -?\d+\] ([^'\"()]+)", text)
    if match:
        return f"{match[1].strip()}."
    match = re.search(r"\[SSL: (\w+)\]", text)
    if match:
        fix = " MLFLOW_TRACKING_SERVER_CERT_PATH names a certificate to trust." if "CERTIFICATE" in match[1] else ""
        return f"TLS failed ({match[1]}).{fix}"
    if "Invalid Host header" in text:
        host = urlsplit(job["uri"]).netloc
        return f"it refuses the name {host}. Add that to the server's --allowed-hosts or MLFLOW_SERVER_ALLOWED_HOSTS."
    if "got unsupported URI" in text and is_workspace(job["uri"]):
        return "its client needs the package azureml-mlflow, which is not installed."
    match = re.search(r"error code (\d{3})|too many (\d{3}) error|(\d{3}) (?:Client|Server) Error", text)
    if match:
        status = next(filter(None, match.groups()))
        start = f"{job['prefix']}MLFLOW_TRACKING"
        fix = f" Check {start}_TOKEN, or {start}_USERNAME and {start}_PASSWORD."
        return f"it answered with status {status}.{fix if status in ('401', '403') else ''}"
    return text


def _answer(**facts: str) -> None:
    print(f"\n{json.dumps(facts)}", flush=True)


def main() -> None:
    """Log the job on standard input, and end the process."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends the process
    job = json.load(sys.stdin)
    try:
        _Session(job).log()
    except Exception as error:
        _answer(error=_explain(error, job))
    os._exit(0)  # without waiting for the client's threads


if __name__ == "__main__":
    main()
