"""Against moto, which runs no SQL: it records the call, and answers with rows that the test gives it."""

import json
import math
import os
from datetime import UTC, date, datetime, time, timedelta
from importlib import import_module
from pathlib import Path

import boto3
import pyarrow.parquet as pq
import pytest
import requests
from botocore.client import BaseClient
from compiling import compiled
from helpers import in_process, write
from iam_policies import allows
from same_process import cli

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
    "empty": ("varchar", "", ""),
    "word": ("varchar", "NaN", "NaN"),
    "lines": ("varchar", "a,\n\nb", "a,\n\nb"),
    "far": ("double", "-Infinity", -math.inf),
    "key": ("uuid", "12151fd2-7586-11e9-8f9e-2a86e4085a59", "12151fd2-7586-11e9-8f9e-2a86e4085a59"),
    "host": ("ipaddress", "10.0.0.1", "10.0.0.1"),
    "clock": ("time", "03:04:05.600", time(3, 4, 5, 600_000)),
    "zoned_clock": ("time with time zone", "03:04:05.600+01:00", "03:04:05.600+01:00"),
    "wait": ("interval day to second", "-2 03:00:00.500", -timedelta(days=2, hours=3, milliseconds=500)),
    "age": ("interval year to month", "1-2", timedelta(days=425)),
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


def test_a_workgroup_that_keeps_its_results_gives_the_same_cells(athena):
    managed = {"ManagedQueryResultsConfiguration": {"Enabled": True}}
    athena.create_work_group(Name="managed", Configuration=managed)
    will_answer([(name, kind) for name, (kind, _, _) in COLUMNS.items()], [[text for _, text, _ in COLUMNS.values()]])
    assert query(results=None, workgroup="managed") == [{name: cell for name, (_, _, cell) in COLUMNS.items()}]


def test_one_column_keeps_its_nulls_and_its_texts_wherever_a_read_ends(athena, monkeypatch):
    texts = [None, "", 'say "a"\n,"b"\n', None, "é" * 20, "NaN", None]
    # moto does not double a quote as Athena does.
    will_answer([("a\nb", "varchar")], [[text and text.replace('"', '""')] for text in texts])
    monkeypatch.setattr(import_module("headrace.components.query_table.athena"), "_READ_BYTES", 7)
    assert [row["a\nb"] for row in query()] == texts


def test_faults_are_explained_and_no_bucket_is_made(athena):
    answers = {
        "more than one column named 'a'": ([("a", "integer"), ("a", "integer")], [["1", "2"]]),
        "no rows": ([("a", "integer")], []),
        "column 'a' holds a date that cannot be read": ([("a", "date")], [["+10000-01-01"]]),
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


# What AWS lists for a result location, in its article "athena-output-bucket-error".
ON_BUCKET = ("GetBucketLocation", "ListBucket", "ListBucketMultipartUploads")
ON_OBJECTS = ("GetObject", "ListMultipartUploadParts", "AbortMultipartUpload", "PutObject")


def may_write_results(policy, bucket, folder):
    needed = dict.fromkeys(ON_BUCKET, bucket) | dict.fromkeys(ON_OBJECTS, f"{bucket}/{folder}/a.csv")
    return all(allows(policy, f"s3:{action}", f"arn:aws:s3:::{place}") for action, place in needed.items())


def write_query(**inputs):
    step = {"use": "query_table", "with": {"database": "athena://shop", "sql": "SELECT 1", **inputs}}
    return write("p.yaml", json.dumps({"steps": {"q": step}}))


def test_the_policy_covers_the_results_or_compile_says_that_it_does_not():
    files = compiled("sagemaker", write_query(results="s3://results/here", region="eu-west-1"))
    policy = json.loads(files["iam-policy.json"])
    assert may_write_results(policy, "results", "here") and not may_write_results(policy, "results", "there")
    assert allows(policy, "athena:StartQueryExecution", "arn:aws:athena:eu-west-1:123456789012:workgroup/primary")
    write_query(workgroup="team")
    said = cli("compile", "p.yaml", "--profile", "site.yaml", "-o", "out").stderr
    assert "does not cover the result location of the Athena workgroup 'team'" in said and "s3:PutObject" in said


def test_doctor_names_the_statements_for_a_workgroup_s_own_location(athena, monkeypatch):
    """moto cannot simulate a policy, so the one that `compile` wrote is judged here."""
    for name, is_enforced in {"strict": True, "lax": False}.items():
        place = {"ResultConfiguration": {"OutputLocation": "s3://theirs/out/"}}
        athena.create_work_group(Name=name, Configuration=place | {"EnforceWorkGroupConfiguration": is_enforced})
    policy = json.loads(compiled("sagemaker", write_query(results="s3://results/here"))["iam-policy.json"])
    call = BaseClient._make_api_call

    def answer(self, operation, request):
        if operation != "SimulatePrincipalPolicy":
            return call(self, operation, request)
        results = []
        for action in request["ActionNames"]:
            is_allowed = all(allows(policy, action, resource) for resource in request["ResourceArns"])
            results.append({"EvalActionName": action, "EvalDecision": "allowed" if is_allowed else "implicitDeny"})
        return {"EvaluationResults": results}

    def finding(**inputs):
        findings = json.loads(in_process("doctor", write_query(**inputs), "--profile", "site.yaml", "--json")[1])
        return next(finding for finding in findings if finding["subject"] == "Athena")

    monkeypatch.setattr(BaseClient, "_make_api_call", answer)
    assert finding(workgroup="lax", results="s3://results/here")["level"] == "ok"
    assert "has no place for results" in finding()["text"]
    assert finding(workgroup="lax")["level"] == "problem"
    problem = finding(workgroup="strict", results="s3://results/here")
    assert problem["level"] == "problem" and "s3://theirs/out/" in problem["text"]
    policy["Statement"] += json.loads(problem["fix"].partition("to the role: ")[2])
    assert may_write_results(policy, "theirs", "out") and finding(workgroup="strict")["level"] == "ok"
