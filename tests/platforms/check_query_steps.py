"""query_table in a container: on this machine, and compiled for each target."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from graph_cases import GRAPHS, TARGETS, recorded
from helpers import needs, run_json, write

NUMBERS = """
WITH RECURSIVE numbers(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM numbers WHERE i < :last)
SELECT i * 0.5 AS x, i % 2 AS label FROM numbers  -- it's $(not) {{a}} :value
WHERE :code = '007' AND :id = 9007199254740993 AND date(:day) = :day AND i NOT IN :gaps
"""


@pytest.mark.parametrize("target", TARGETS)
def test_a_compiled_query_gets_its_values_and_hands_its_table_on(target, site, shared):
    values = {"last": "$params.last", "code": "007", "id": 2**53 + 1, "day": "$run.date", "gaps": [1, 2]}
    record = {"state": str(shared), "name": "shapes", "value": "$prepare.shapes"}
    steps = {
        "query": {"use": "query_table", "with": {"database": "sqlite://", "sql": NUMBERS, "values": values}},
        "prepare": {"use": "preprocess_table", "with": {"data": "$query.table", "label": "label"}},
        "record": {"use": f"{GRAPHS}/steps.py:record", "with": record},
    }
    pipeline = {"params": {"last": {"type": "int", "default": 200}}, "steps": steps}
    platform = site.compile(write("p.yaml", json.dumps(pipeline)))
    assert platform.run(), platform.log
    assert sum(shape["labels"][0] for shape in recorded(shared)["shapes"].values()) == 198


def test_a_local_container_sees_sqlites_file_and_its_write_ahead_log():
    needs(shutil.which("podman") or shutil.which("docker"), "neither podman nor Docker is installed")
    step = {"use": "query_table", "with": {"database": "sqlite:///a.db", "sql": "SELECT * FROM a"}}
    write("p.yaml", json.dumps({"steps": {"query": step}, "outputs": {"rows": "$query.rows"}}))
    with closing(sqlite3.connect("a.db")) as connection:
        connection.executescript("CREATE TABLE a AS SELECT 1 AS n; PRAGMA journal_mode = WAL; INSERT INTO a VALUES (2)")
        assert run_json("p.yaml", "--containers")["outputs"]["rows"] == 2


def test_a_local_container_gets_googles_key_file_and_athena_the_variables_of_aws(monkeypatch):
    needs(shutil.which("podman") or shutil.which("docker"), "neither podman nor Docker is installed")
    steps = """
        import os
        from pathlib import Path
        from headrace import component
        from headrace.graph.values import Database, Location

        @component
        def look(place: Location | None = None, database: Database | None = None) -> list[str]:
            key = os.environ.get("GOOGLE_APPLICATION_CREDENTIALS")
            return [Path(key).read_text() if key else "", os.environ.get("AWS_ACCESS_KEY_ID", "")]
    """
    write("steps.py", steps)
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(write("keys/key.json", "hush").absolute()))
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", "http://127.0.0.1:9")
    given = {"gs": {"place": "gs://b/r"}, "athena": {"database": "athena://a"}}
    pipeline = {name: {"use": "steps.py:look", "with": inputs, "cache": False} for name, inputs in given.items()}
    found = run_json(write("p.yaml", json.dumps({"steps": pipeline})), "--containers")["steps"]
    assert [found[name]["outputs"]["result"] for name in given] == [["hush", ""], ["", "test-user"]]
