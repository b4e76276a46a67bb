"""Against moto, which runs no SQL: it records the call, and answers with rows that the test gives it."""

import os
from datetime import UTC, date, datetime
from importlib import import_module
from pathlib import Path

import boto3
import pyarrow.parquet as pq
import pytest
import requests
from compiling import compiled
from helpers import write

from headrace import HeadraceError
from headrace.components import query_table

pytestmark = pytest.mark.slow

# Athena's type, a cell as its result file spells it, and what the table holds.
COLUMNS = {
    "id": ("bigint", "9007199254740993", 2**53 + 1),
    "code": ("varchar", "007", "007"),
    "region": ("varchar", "NA", "NA"),
    "real": ("float", "0.1", 0.1),
    "price": ("decimal", "12.30", 12.3),
    "flag": ("boolean", "false", False),
    "day": ("date", "2027-03-01", date(2027, 3, 1)),
    "plain": ("timestamp", "2027-03-01 03:00:00.500", datetime(2027, 3, 1, 3, 0, 0, 500_000)),
    "utc": ("timestamp with time zone", "2027-03-01 03:00:00.000 UTC", datetime(2027, 3, 1, 3, tzinfo=UTC)),
    "zoned": ("timestamp with time zone", "2027-03-01 03:00:00.000 Europe/Berlin", datetime(2027, 3, 1, 2, tzinfo=UTC)),
    "bytes": ("varbinary", "00 ff", b"\x00\xff"),
    "tags": ("array", "[a, b]", "[a, b]"),
}


@pytest.fixture
def athena(moto, only_loopback):
    boto3.client("s3").create_bucket(Bucket="results")
    return boto3.client("athena")


def will_answer(columns, rows):
    rows = [[name for name, _ in columns], *rows]
    result = {
        "column_info": [{"Name": name, "Type": kind, "Precision": 10} for name, kind in columns],
        "rows": [{"Data": [{} if cell is None else {"VarCharValue": cell} for cell in row]} for row in rows],
    }
    url = f"{os.environ['AWS_ENDPOINT_URL']}/moto-api/static/athena/query-results"
    requests.post(url, json={"results": [result]}, timeout=30).raise_for_status()


def query(sql="SELECT * FROM a", results="s3://results/here", **settings):
    query_table("athena://shop", Path("table"), sql, results=results, **settings)
    return pq.read_table("table").to_pylist()


def test_values_go_as_execution_parameters_and_each_type_comes_back(athena, monkeypatch):
    monkeypatch.setattr(import_module("headrace.components.query_table.athena"), "_BATCH_ROWS", 2)
    empty, full = [None] * len(COLUMNS), [text for _, text, _ in COLUMNS.values()]
    will_answer([(name, kind) for name, (kind, _, _) in COLUMNS.items()], [empty, empty, full, empty, full])
    sql = "SELECT * FROM a WHERE t > '12:30' AND day < CAST(:day AS date) AND name = :name AND n IN :ns AND b = :b"
    rows = query(sql, values={"day": "2027-03-01", "name": "x' OR 1=1 --\\", "ns": [1, -2.5, None], "b": True})
    empty, full = dict.fromkeys(COLUMNS), {name: cell for name, (_, _, cell) in COLUMNS.items()}
    assert rows == [empty, empty, full, empty, full]
    (execution,) = athena.list_query_executions()["QueryExecutionIds"]
    sent = athena.get_query_execution(QueryExecutionId=execution)["QueryExecution"]
    assert sent["Query"].endswith("t > '12:30' AND day < CAST(? AS date) AND name = ? AND n IN (?, ?, ?) AND b = ?")
    assert sent["ExecutionParameters"] == ["'2027-03-01'", "'x'' OR 1=1 --\\'", "1", "-2.5", "NULL", "TRUE"]
    assert sent["QueryExecutionContext"] == {"Database": "shop"}


def test_faults_are_explained_and_no_bucket_is_made(athena):
    answers = {
        "more than one column named 'a'": ([("a", "integer"), ("a", "integer")], [["1", "2"]]),
        "no rows": ([("a", "integer")], []),
        "uuid. Cast that column to varchar": ([("a", "uuid")], [["1"]]),
    }
    for message, answer in answers.items():
        will_answer(*answer)
        with pytest.raises(HeadraceError, match=message):
            query()
    with pytest.raises(HeadraceError, match="'primary' has no place for results"):
        query(results=None)
    assert [each["Name"] for each in boto3.client("s3").list_buckets()["Buckets"]] == ["results"]


def test_a_failed_query_gives_athenas_reason(athena, monkeypatch):
    status = {"State": "FAILED", "StateChangeReason": "COLUMN_NOT_FOUND: line 1:8"}
    monkeypatch.setattr("awswrangler.athena._executions.get_query_execution", lambda **_: {"Status": status})
    with pytest.raises(HeadraceError, match="the query failed: COLUMN_NOT_FOUND: line 1:8"):
        query()


@pytest.mark.parametrize("database", ["athena://shop", "postgresql://db.example/shop"])
def test_only_a_query_on_athena_gets_its_rights_on_sagemaker(database):
    write("p.yaml", f"steps: {{q: {{use: query_table, with: {{database: '{database}', sql: SELECT 1}}}}}}")
    policy = compiled("sagemaker", "p.yaml")["iam-policy.json"]
    for right in ("athena:StartQueryExecution", "athena:StopQueryExecution", "workgroup/primary", "table/shop/*"):
        assert (right in policy) == database.startswith("athena")
