"""query_table on SQLite, and the checks that come before any database."""

import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import ROOT, cli, customers, in_process, run_json, write

import headrace
from headrace import HeadraceError, Pipeline, load_dataset
from headrace.components import predict, preprocess_table, query_table, validate_data
from headrace.components.query_table.result import ResultBatch, write_result
from headrace.components.query_table.statement import prepare

SECRET = "hunter2xyz"
LEAKY = f"postgresql://me:{SECRET}@127.0.0.1:9/shop"


@pytest.fixture
def shop():
    with closing(sqlite3.connect("shop.db")) as connection:
        customers(300).to_sql("customers", connection, index_label="id")
    return "sqlite:///shop.db"


def query(database, sql, **values):
    query_table(database, Path("table"), sql, values=values)
    return pq.read_table("table")


def test_values_are_bound_and_only_placeholders_are_touched(shop):
    sql = """SELECT :text AS text, '12:30 :text 5%' AS "a :name", :none AS none -- it's :not this
        FROM customers /* nor :this */ WHERE id IN :ids AND id NOT IN (:others) AND id >= :end; -- done"""
    text = "'; DROP TABLE customers; -- :ids ?"
    found = query(shop, sql, text=text, none=None, ids=[1, 2, 3, 4], others=[2, 4], end=2)
    assert found.to_pylist() == [{"text": text, "a :name": "12:30 :text 5%", "none": None}]


@pytest.mark.parametrize(
    ("style", "text", "parameters"),
    [
        ("qmark", "SELECT 5 % ? WHERE a IN (?, ?)", (2, "x", "y")),
        ("format", "SELECT 5 %% %s WHERE a IN (%s, %s)", (2, "x", "y")),
        ("numeric", "SELECT 5 % :1 WHERE a IN (:2, :3)", (2, "x", "y")),
        ("named", "SELECT 5 % :p1 WHERE a IN (:p2, :p3)", {"p1": 2, "p2": "x", "p3": "y"}),
    ],
)
def test_another_drivers_style_is_followed(style, text, parameters):
    statement = prepare("SELECT 5 % :n WHERE a IN :names", {"n": 2, "names": ["x", "y"]}, "some_other")
    assert (statement.text(style), statement.parameters(style)) == (text, parameters)


@pytest.mark.parametrize(
    ("sql", "values", "message"),
    [
        ("SELECT :day", {"dya": 1}, "uses :day, which `values` lacks. Did you mean 'dya'"),
        ("SELECT ':day'", {"day": 1}, "'day', which the query does not use"),
        ("SELECT '${run.date}'", {}, r"\${run.date} is not filled in"),
        ("SELECT 1 WHERE 1 IN :ids", {"ids": []}, "'ids' is an empty list"),
        ("SELECT :ids", {"ids": [1]}, "must follow IN"),
        ("SELECT :ids", {"ids": {"a": 1}}, "must be text, a number"),
        ("SELECT 1; DELETE FROM customers", {}, "more than one statement"),
        ("DELETE FROM customers", {}, "must only read"),
        ("WITH a AS (SELECT 1) DELETE FROM customers RETURNING id", {}, "readonly"),
        ("-- nothing", {}, "is empty"),
        ("SELECT 'a", {}, "not closed"),
        ("SELECT regoin FROM customers", {}, "the query failed: no such column: regoin"),
        ("SELECT id, region AS id FROM customers", {}, "more than one column named 'id'"),
        ("SELECT * FROM customers WHERE joined > :day", {"day": "2099-01-01"}, "no rows, with day = '2099-01-01'"),
    ],
)
def test_a_faulty_query_is_explained_and_leaves_nothing(shop, sql, values, message):
    with pytest.raises(HeadraceError, match=message):
        query(shop, sql, **values)
    assert [path.name for path in Path().iterdir()] == ["shop.db"]
    assert query(shop, "SELECT * FROM customers").num_rows == 300


@pytest.mark.parametrize(
    ("database", "settings", "message"),
    [
        ("sqlite:///absent.db", {}, "absent.db does not exist"),
        ("nosuch://127.0.0.1/a", {}, "no driver for nosuch://"),
        ("shop.db", {}, "must be a URL"),
        ("postgresql://127.0.0.1:port/a", {}, "not a valid URL"),
        ("postgresql://me@127.0.0.1:9/a", {"password_variable": "UNSET_ONE"}, "UNSET_ONE is empty or not set"),
        ("mysql://me@127.0.0.1:9/a", {}, "cannot connect to mysql://me@127.0.0.1:9/a"),
        ("sqlite:///a.db", {"workgroup": "a"}, "`workgroup` is a setting of Athena"),
        ("sqlite:///a.db", {"sql_file": Path("a.sql")}, "not both"),
    ],
)
def test_faulty_settings_are_explained(database, settings, message):
    with pytest.raises(HeadraceError, match=message):
        query_table(database, Path("table"), "SELECT 1", **settings)
    assert not list(Path().iterdir())


def test_sqlite_compares_a_time_as_text_only_on_request(shop):
    sql, moment = "SELECT 1 AS a WHERE '2027-03-01 01:00:00' < {}", "2027-03-01T01:30:00+01:00"
    with pytest.raises(HeadraceError, match="no rows"):
        query(shop, sql.format("datetime(:time)"), time=moment)
    with pytest.raises(HeadraceError, match=r"SQLite would compare .* as text.*datetime\(:name\)"):
        query(shop, sql.format(":time"), time=moment)
    assert len(query(shop, sql.format("CAST(:time AS TEXT)"), time=moment)) == 1


@pytest.mark.parametrize(
    ("batches", "kind", "cells"),
    [
        ([[None], [1], [None]], pa.int64(), [None, 1, None]),
        ([[1], [2.5], [3]], pa.float64(), [1, 2.5, 3]),
        ([[Decimal(1)], [Decimal("0.25"), 2]], pa.float64(), [1, 0.25, 2]),
        ([[2**53 + 1], [2**64 + 1]], pa.decimal128(38, 0), [2**53 + 1, 2**64 + 1]),
        ([[1], [1.5], ["n/a", 1]], pa.string(), ["1", "1.5", "n/a", "1"]),
        ([[2**53 + 1], [1.5], ["n/a"]], pa.string(), [str(2**53 + 1), "1.5", "n/a"]),
        ([[None], [None]], pa.string(), [None, None]),
    ],
)
def test_a_later_batch_can_widen_a_column(batches, kind, cells):
    assert write_result((ResultBatch(["a"], [each]) for each in batches), Path("table")) == (len(cells), ["a"])
    column = pq.read_table("table")["a"]
    assert (column.type, column.to_pylist()) == (kind, cells)


@pytest.mark.slow
def test_the_other_components_read_the_result_as_they_read_the_csv_file(shop, churn):
    query(shop, "SELECT * FROM customers ORDER BY id")
    customers(300).to_csv("table.csv", index_label="id")
    for name in ("table", "table.csv"):
        preprocess_table(Path(name), Path(f"{name}-dataset"), "churned", id="id")
        predict(churn / "model", Path(name), Path(f"{name}-scores"), Path("masks"))
    ours, theirs = (load_dataset(f"{name}-dataset")["train"].features for name in ("table", "table.csv"))
    np.testing.assert_array_equal(ours, theirs)
    assert Path("table-scores").read_text() == Path("table.csv-scores").read_text()
    assert not validate_data(Path("table"), profile=Path("profile"), report=Path("report.html")).problems


@pytest.mark.slow
def test_a_pipeline_finds_its_files_beside_it_and_queries_every_time(shop):
    write("project/new.sql", "SELECT * FROM customers WHERE joined < :day AND region IN :regions")
    Path("shop.db").rename("project/shop.db")
    pipeline = """
        steps:
          query:
            use: query_table
            with: {database: "sqlite:///shop.db", sql_file: new.sql, values: {day: $run.date, regions: [north, Île]}}
        outputs: {rows: $query.rows}
    """
    rows = int(customers(300).region.isin(["north", "Île"]).sum())
    assert run_json(write("project/p.yaml", pipeline))["outputs"]["rows"] == rows
    with closing(sqlite3.connect("project/shop.db")) as connection, connection:
        connection.execute("INSERT INTO customers (region, joined) VALUES ('north', '2020-01-01')")
    write("outer.yaml", "steps: {inner: {use: project/p.yaml}}\noutputs: {rows: $inner.rows}")
    assert run_json("outer.yaml")["outputs"]["rows"] == run_json("project/p.yaml")["outputs"]["rows"] == rows + 1


def step(database="sqlite:///a.db", sql="SELECT 1", more=""):
    return f"steps: {{q: {{use: query_table, with: {{database: '{database}', sql: '{sql}'}}, {more}}}}}\n"


def schedule(values):
    return f"schedule: {{cron: 0 3 * * *, with: {values}}}\n"


TEXT_PARAMETER = "params: {p: {type: str, default: 'sqlite:///a.db'}, go: {type: bool, default: false}}\n"


@pytest.mark.parametrize(
    "pipeline",
    [
        step(LEAKY),
        step(f"postgresql://me@127.0.0.1/shop?sslmode=require&password={SECRET}"),
        step(f"mssql+pyodbc:///?odbc_connect=UID%3Dme%3BPWD%3D{SECRET}"),
        step(f"postgresql://me@corp:a/{SECRET}#@127.0.0.1/shop"),
        step(f"host=127.0.0.1 password={SECRET}"),
        step(LEAKY + "_${run.date}"),
        "params: {p: {type: str}}\n" + step("postgresql://me:${params.p}@127.0.0.1/shop"),
        f"params: {{p: {{type: str, default: 'me:{SECRET}'}}}}\n" + step("postgresql://${params.p}@127.0.0.1/shop"),
        f"params: {{p: {{type: str, default: '{LEAKY}'}}}}\n" + step("$params.p"),
        TEXT_PARAMETER + step("$params.p") + schedule({"p": LEAKY}),
        step("$item", more=f"for_each: ['{LEAKY}']"),
        f"steps: {{a: {{use: inner.yaml, with: {{p: '{LEAKY}'}}}}}}",
    ],
)
def test_a_password_in_the_file_is_refused_and_not_repeated(pipeline):
    write("inner.yaml", TEXT_PARAMETER + step("$params.p"))
    with pytest.raises(HeadraceError, match=r"p\.yaml:\d.*'database'.* must not hold a password") as caught:
        Pipeline.load(write("p.yaml", pipeline)).check()
    assert SECRET not in str(caught.value)
    assert len(str(caught.value).splitlines()) == 1


def test_a_password_in_a_parameter_is_refused_even_for_a_step_that_is_skipped():
    write("p.yaml", TEXT_PARAMETER + step("$params.p", more="when: $params.go"))
    with pytest.raises(HeadraceError, match="parameter 'p' must not hold a password"):
        headrace.run("p.yaml", {"p": LEAKY})
    harmless = "postgresql://me@corp@127.0.0.1:5432/shop?passfile=/a&sslmode=require"
    assert in_process("check", "p.yaml", "-p", f"p={harmless}")[0] == 0


@pytest.mark.slow
def test_a_password_in_a_parameter_reaches_no_file():
    write("p.yaml", TEXT_PARAMETER + step("$params.p") + schedule({}))
    Path("home").mkdir()
    profile = ["--profile", ROOT / "pipelines/profiles/argo.yaml", "-o", "compiled.yaml"]
    commands = [["run"], ["run", "--json", "--tick", "2027-03-01T03:00"], ["check"], ["compile", *profile]]
    for command in commands:
        done = cli(*command, "p.yaml", "-p", f"p={LEAKY}", code=2)
        assert "must not hold a password" in done.stderr
        assert SECRET not in done.stdout + done.stderr
    assert not [path for path in Path().rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    "pipeline",
    [
        step(sql="SELECT ${run.date}"),
        TEXT_PARAMETER + step(sql="$params.p") + schedule({"p": "SELECT ${run.date}"}),
        step(sql="$item", more="for_each: ['SELECT ${run.date}']"),
        "steps: {a: {use: inner.yaml, with: {p: 'SELECT ${run.date}'}}}",
        TEXT_PARAMETER + "steps: {a: {use: pasting.yaml, with: {p: a}}}",
    ],
)
def test_pasting_into_a_query_is_refused(pipeline):
    write("inner.yaml", TEXT_PARAMETER + step(sql="$params.p"))
    write("pasting.yaml", TEXT_PARAMETER + step(sql="SELECT ${params.p}"))
    with pytest.raises(HeadraceError, match="give the value in `values`"):
        Pipeline.load(write("p.yaml", pipeline)).check()
