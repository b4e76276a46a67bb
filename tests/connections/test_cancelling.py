"""A query does not outlive its step, however the step ends."""

import signal
import subprocess
from pathlib import Path

import boto3
import pytest
from helpers import HEADRACE, run_json, wait_until, write
from postgres import postgres  # noqa: F401

from headrace.components import query_table

pytestmark = pytest.mark.slow


@pytest.fixture
def slow_athena(moto, only_loopback):
    """Athena's queries never end by themselves. Gives a function that lists their states."""
    from moto.moto_api import state_manager

    state_manager.set_transition("athena::execution", {"progression": "manual", "times": 10**9})
    boto3.client("s3").create_bucket(Bucket="results")
    client = boto3.client("athena")

    def states():
        executions = client.list_query_executions()["QueryExecutionIds"]
        answers = [client.get_query_execution(QueryExecutionId=execution) for execution in executions]
        return [answer["QueryExecution"]["Status"]["State"] for answer in answers]

    yield states
    state_manager.unset_transition("athena::execution")


def test_an_interrupted_call_cancels_its_query_on_athena(slow_athena, monkeypatch):
    def interrupt(**_):
        raise KeyboardInterrupt

    monkeypatch.setattr("awswrangler.athena._executions.get_query_execution", interrupt)
    with pytest.raises(KeyboardInterrupt):
        query_table("athena://shop", Path("table"), "SELECT 1", results="s3://results/")
    assert slow_athena() == ["CANCELLED"]


def test_a_killed_run_cancels_its_query_on_athena(slow_athena, monkeypatch):
    from moto.athena.models import AthenaBackend

    polls = []
    answer = AthenaBackend.get_query_execution
    monkeypatch.setattr(AthenaBackend, "get_query_execution", lambda *given: polls.append(1) or answer(*given))
    inputs = "{database: 'athena://shop', sql: SELECT 1, results: 's3://results/'}"
    write("p.yaml", f"steps: {{q: {{use: query_table, with: {inputs}}}}}")
    with subprocess.Popen([*HEADRACE, "run", "p.yaml"]) as run:
        try:
            wait_until(lambda: polls)
        finally:
            run.kill()
    wait_until(lambda: slow_athena() == ["CANCELLED"])


def sleeping(database):
    sql = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
    return database.execute(sql)


def test_each_attempt_that_times_out_cancels_its_statement(postgres, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    inputs = f"{{database: '{postgres.url}', sql: SELECT pg_sleep(600)}}"
    write("p.yaml", f"steps: {{q: {{use: query_table, timeout: 2, retries: 1, with: {inputs}}}}}")
    step = run_json("p.yaml", code=1)["steps"]["q"]
    assert step["attempts"] == 2 and "timed out" in step["error"]
    wait_until(lambda: not sleeping(postgres))


def test_a_step_that_its_platform_stops_cancels_its_statement(postgres, monkeypatch):  # noqa: F811
    monkeypatch.setenv("PGPASSWORD", postgres.password)
    flags = ["--database", postgres.url, "--sql", "SELECT pg_sleep(600)", "--table", "table"]
    with subprocess.Popen([*HEADRACE, "step", "query_table", *flags]) as step:
        try:
            wait_until(lambda: sleeping(postgres))
        finally:
            step.terminate()
    assert step.returncode == 128 + signal.SIGTERM
    wait_until(lambda: not sleeping(postgres))
