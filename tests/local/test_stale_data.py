"""The cache never serves a result whose step would now read something else."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import boto3
import pytest
from compiled_steps import image_and_bucket, run_step
from compiling import compiled
from helpers import customers, write
from step_records import CACHED_LINE

import headrace

STEPS = """
import datetime, glob, os, shutil, sqlite3, subprocess, time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from headrace import File, Input, Output, component

@component
def read(how: str, given: str | list | dict | None = None) -> str:
    return str(eval(how))

@component
def with_polars(stem: str) -> int:
    import polars
    return polars.read_csv(f"{stem}.csv", has_header=False).item()

@component
def with_sql() -> int:
    import polars
    return polars.sql("select * from read_csv('data/n.csv')").collect_schema().names()[0]

@component
def day() -> str:
    return time.strftime("%F")

@component
def with_compiled_code() -> str:
    import xxhash
    return xxhash.VERSION

@component
def year() -> int:
    return datetime.date.today().year

@component
def pure(source: Input[File], made: Output[File], separator: str = "/") -> None:
    import tempfile
    with tempfile.TemporaryDirectory() as scratch:
        made.write_text(separator.join(Path(shutil.copy(source, scratch)).read_text()))

@component
def export(target: str) -> int:
    return Path(target).write_text("exported")

@component
def same(text: str) -> str:
    return text
"""
AT_IMPORT = "import headrace\nN = open('data/n.csv').read()\n@headrace.component\ndef read() -> str:\n    return N\n"


def reading(how, given=None, **keys):
    return {"use": "steps.py:read", "with": {"how": how, "given": given}, **keys}


def command(script, *words, **keys):
    return {"command": ["sh", "-c", f'{script} > "$0"', "$outputs.result", *words], "outputs": {"result": "str"}} | keys


# Each gives the number that `set_number` has stored.
SEEN = {
    "path": reading("open(given).read()", "data/n.csv"),
    "folder": reading("next(Path(given).iterdir()).read_text()", "data"),
    "glob": reading("open(glob.glob(given)[0]).read()", "data/*.csv"),
    "nested": reading("open(given['files'][0]).read()", {"files": ["data/n.csv"]}),
    "fixed": reading("open('data/' + 'n.csv').read()"),
    "thread": reading("ThreadPoolExecutor().submit(Path('data', 'n.csv').read_text).result()"),
    "listing": reading("len(os.listdir('inbox'))"),
    "exists": reading("1 + os.path.exists('inbox/' + '1')"),
    "variable": reading("os.environ['NUMBER']"),
    "at_import": {"use": "at_import.py:read"},
    "polars": {"use": "steps.py:with_polars", "with": {"stem": "data/n"}},
    "sql": {"use": "steps.py:with_sql"},
    "trusted_command": command('cat "$1"/n.csv', "data", cache=True),
}
UNSEEN = {
    "database": reading("sqlite3.connect('shop' + '.db').execute('PRAGMA user_version').fetchone()[0]"),
    "process": reading("subprocess.check_output(['cat', 'data/n.csv'], text=True)"),
    "opens": command("cat data/n.csv"),
    "given_folder": command('cat "$1"/*', "data"),
    "given_glob": command("cat $1", "data/*.csv"),
}


def set_number(number, monkeypatch):
    write("data/n.csv", str(number))
    write(f"inbox/{number - 1}", "")
    monkeypatch.setenv("NUMBER", str(number))
    with closing(sqlite3.connect("shop.db")) as database:
        database.execute(f"PRAGMA user_version = {number}")


@pytest.fixture(autouse=True)
def project(monkeypatch):
    write("steps.py", STEPS)
    write("at_import.py", AT_IMPORT)
    set_number(1, monkeypatch)


def run(steps):
    return headrace.run(write("p.yaml", json.dumps({"steps": steps})), quiet=True).steps


def ran(steps):
    return {name for name, step in steps.items() if step.status == "ran"}


def test_a_step_gives_the_present_value_and_is_cached_only_where_all_that_it_read_was_seen(monkeypatch):
    assert {int(step.outputs["result"]) for step in run(SEEN | UNSEEN).values()} == {1}
    again = run(SEEN | UNSEEN)
    assert ran(again) == set(UNSEEN)
    assert again["database"].reason == "it opens a database, which the cache cannot check"
    set_number(2, monkeypatch)
    changed = run(SEEN | UNSEEN)
    assert {name: int(step.outputs["result"]) for name, step in changed.items()} == dict.fromkeys(SEEN | UNSEEN, 2)
    assert changed["path"].reason == "file changed: n.csv"


def test_what_cannot_be_seen_runs_again_unless_the_user_opts_in_and_later_steps_stay_cached():
    steps = {
        "effect": {"command": ["sh", "-c", "echo once >> log"]},
        "uri": reading("given", "s3://bucket/rates.csv"),
        "compiled": {"use": "steps.py:with_compiled_code"},
        "date": {"use": "steps.py:year"},
        "day": {"use": "steps.py:day"},
        "export": command("echo same"),
        "later": {"use": "steps.py:same", "with": {"text": "$export.result"}},
        "pure": {"use": "steps.py:pure", "with": {"source": "data/n.csv"}},
        "opted_in": UNSEEN["database"] | {"cache": True},
    }
    run(steps)
    assert ran(run(steps)) == {"effect", "uri", "compiled", "date", "day", "export"}
    assert Path("log").read_text() == "once\nonce\n"
    assert ran(run({"opted_out": UNSEEN["database"]})) == {"opted_out"}


def test_a_file_that_a_step_wrote_is_restored_and_one_that_it_used_up_is_not_counted_again():
    steps = {
        "export": {"use": "steps.py:export", "with": {"target": "exported.txt"}},
        "consume": reading("sum(os.remove(path) is None for path in glob.glob('inbox/*'))"),
    }
    assert run(steps)["consume"].outputs == {"result": "1"}
    Path("exported.txt").unlink()
    assert run(steps)["consume"].outputs == {"result": "0"}
    assert Path("exported.txt").read_text() == "exported"


def test_a_copy_of_a_project_reads_its_own_files(monkeypatch):
    steps = {"beside": reading("(Path(__file__).parent / 'data' / 'n.csv').read_text()")}
    run(steps)
    write("copy/data/n.csv", "2")
    shutil.copy("steps.py", "copy")
    monkeypatch.chdir("copy")
    assert run(steps)["beside"].outputs == {"result": "2"}


def test_a_result_that_an_earlier_release_cached_is_not_served():
    steps = {"fixed": SEEN["fixed"]}
    run(steps)
    with closing(sqlite3.connect("home/history.sqlite")) as history, history:
        history.execute("UPDATE steps SET record = json_remove(record, '$.imports.reads')")
    assert run(steps)["fixed"].reason == "made by an earlier release"


@pytest.mark.parametrize("name", ["path", "glob", "fixed", "variable", "database"])
def test_the_cache_in_a_bucket_follows_the_same_rules(name, monkeypatch):
    def result(**plan):
        flags = {key: value for key, value in (SEEN | UNSEEN)[name]["with"].items() if value}
        (record,) = run_step("steps.py:read", flags, cache="s3://b/cache", **plan).records()
        return record.status, record.values["result"]

    with image_and_bucket(monkeypatch):
        assert [result(), result()] == [("ran", "1"), ("cached" if name in SEEN else "ran", "1")]
        set_number(2, monkeypatch)
        assert result() == ("ran", "2")
        result(trusted=True)
        assert result(trusted=True) == ("cached", "2")


def test_a_component_in_a_pipeline_of_kubeflow_s_sdk_is_kept_out_of_kubeflow_s_cache():
    from kfp import dsl

    stop_if = headrace.to_kfp("stop_if", images="registry.example.com/headrace")

    @dsl.pipeline
    def theirs():
        stop_if(problems=[])

    (task,) = theirs.pipeline_spec.root.dag.tasks.values()
    assert not task.caching_options.enable_cache


@pytest.mark.parametrize("keys", [{}, {"cache": True}])
def test_a_compiled_command_uses_the_profile_s_cache_only_if_it_opts_in(keys):
    file = write("p.yaml", json.dumps({"steps": {"export": command("date", **keys)}}))
    assert ("s3://b/cache" in compiled("argo", file, cache="s3://b/cache")["pipeline.yaml"]) == bool(keys)


def test_a_step_whose_shards_are_gone_makes_them_again():
    customers(200).to_csv("customers.csv", index=False)
    given = {"data": "customers.csv", "label": "churned", "shards": "shards"}
    steps = {"prepare": {"use": "preprocess_table", "with": given}}
    run(steps)
    write("shards/train/another_runs.npy", "")
    assert ran(run(steps)) == set()
    shard = next(Path("shards/test").glob("*/features.npy"))
    shard.unlink()
    assert run(steps)["prepare"].reason.startswith("shards are gone")
    assert shard.is_file()


BACKBONE_STEP = """
from headrace import component
from headrace.graph.values import NameOrFolder

@component
def load(backbone: NameOrFolder) -> str:
    return backbone
"""


def test_a_folder_in_a_bucket_that_a_value_names_counts_by_its_objects_in_both_caches(moto, monkeypatch):
    for variable in ("HEADRACE_GPUS", "HEADRACE_RUN"):  # which a compiled step sets
        monkeypatch.setenv(variable, "")
    monkeypatch.setattr("headrace.runtime.bucket_cache.image_fingerprint", lambda: "one image")
    bucket = boto3.resource("s3").create_bucket(Bucket="models")
    write("backbones.py", BACKBONE_STEP)
    given = {"backbone": "s3://models/net"}

    def statuses():
        local = run({"load": {"use": "backbones.py:load", "with": given}})["load"]
        compiled = run_step("backbones.py:load", given, cache="s3://models/cache", records="")
        return local.status, "cached" if CACHED_LINE in compiled.log else "ran"

    assert [statuses(), statuses()] == [("ran", "ran")] * 2  # nothing is there to list
    for weights in ("first", "other"):
        bucket.put_object(Key="net/weights", Body=weights)
        assert [statuses(), statuses()] == [("ran", "ran"), ("cached", "cached")]
