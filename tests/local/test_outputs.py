"""An output replaces no input and no registry, and anything else only once it is whole."""

import errno
import json
import os
import runpy
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import boto3
import pytest
from helpers import ROOT, in_process, write
from same_process import cli

import headrace
from headrace import HeadraceError
from headrace.components import predict, preprocess_table, train

STEPS = """
    from pathlib import Path
    from headrace import Data, File, Folder, Input, Output, component
    from headrace.storage.manifest import write_manifest

    @component
    def make(data: Input[Data], table: Output[File], model: Output[Folder], names: list[str] = ["a", "b"]) -> None:
        table.write_text("made")
        for name in names:
            (model / name).write_text(" ".join(names))
        write_manifest(model, "model", {})
"""
PIPELINE = """
    params: {data: {type: uri}, names: {type: list, default: [a, b]}}
    steps: {make: {use: steps.py:make, with: {data: $params.data, names: $params.names}}}
    outputs: {table: $make.table, model: $make.model}
"""


@pytest.fixture(autouse=True)
def project():
    write("steps.py", STEPS)
    write("p.yaml", PIPELINE)
    write("in.csv", "x\n1\n")
    write("exports/a.csv", "x\n1\n")
    write("elsewhere.csv", "x\n2\n")
    Path("exports/b.csv").symlink_to("../elsewhere.csv")
    Path("link.csv").symlink_to("in.csv")
    Path("here").symlink_to(".")
    os.link("in.csv", "hard.csv")
    shutil.copytree(ROOT / "tests/released/304d321/registry", "stored/models")


def contents(folder="."):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def step(**flags):
    words = [word for name, value in flags.items() for word in (f"--{name}", value)]
    return in_process("step", "steps.py:make", *words)


HARMFUL = [
    ("in.csv", {"table": "in.csv"}, "is (input|parameter) 'data'"),
    ("in.csv", {"table": "exports/../here/in.csv"}, "'data'"),
    ("in.csv", {"table": "link.csv"}, "'data'"),
    ("link.csv", {"table": "in.csv"}, "'data'"),
    ("in.csv", {"table": "hard.csv"}, "'data'"),
    ("exports/a.csv", {"model": "exports"}, "holds .* 'data'"),
    ("exports", {"table": "exports/a.csv"}, "part of .* 'data'"),
    ("exports", {"table": "exports/new.csv"}, "next run would read it"),
    ("exports", {"table": "elsewhere.csv"}, "a file of .* 'data'"),
    ("exports/*.csv", {"table": "exports/new.csv"}, "'data' matches"),
    ("in.csv", {"model": "stored/models"}, "is the model registry"),
    ("in.csv", {"model": "stored/models/1"}, "inside the model registry"),
    ("in.csv", {"table": "stored/models/_versions/1.json"}, "inside the model registry"),
    ("in.csv", {"model": "stored"}, "holds the model registry"),
    ("in.csv", {"model": "elsewhere.csv"}, "is a file"),
    ("in.csv", {"table": "steps.py"}, "of step 'make'|the code of make"),
    ("in.csv", {"table": "out", "model": "here/out"}, "would both be written"),
]


@pytest.mark.parametrize(("data", "outputs", "message"), HARMFUL)
def test_a_harmful_place_is_refused_before_any_work(data, outputs, message):
    make = runpy.run_path("steps.py")["make"]
    before = contents()
    places = {"table": "new-table", "model": "new-model", **outputs}
    with pytest.raises(HeadraceError, match=message):
        headrace.run("p.yaml", {"data": data}, output=outputs)
    with pytest.raises(HeadraceError, match=message):
        step(data=data, **places)
    if "holds" not in message:  # in Python, a folder is often one to add files to
        with pytest.raises(HeadraceError, match=message):
            make(Path(data), Path(places["table"]), Path(places["model"]))
    assert {name: content for name, content in contents().items() if "__pycache__" not in name} == before


def test_the_stock_pipelines_refuse_their_inputs_and_registries():
    error = cli("run", "predict", "-p", "model=stored/models", "-p", "data=in.csv", "-o", "predictions=in.csv", code=2)
    assert "output 'predictions' cannot go to in.csv, which is parameter 'data'" in error.stderr
    table = {"data": "in.csv", "label": "x"}
    shutil.copytree("stored/models/1", "model")
    for pipeline, params, output, message in [
        ("retrain", {"registry": "new"}, {"model": "new"}, "is the model registry"),
        ("retrain", {"registry": "new"}, "new", "inside the model registry"),
        ("retrain", {"registry": "new"}, {"report": "out/", "comparison": "out/"}, "would both be written"),
        ("table", {"start_from": "model"}, {"model": "model"}, "is parameter 'start_from'"),
        ("table", {"model": "steps.py:make"}, {"report": "steps.py"}, "is parameter 'model'"),
    ]:
        with pytest.raises(HeadraceError, match=message):
            headrace.run(pipeline, table | params, output=output)


def test_a_pipelines_own_files_and_database_are_safe():
    write("outer.yaml", "steps: {inner: {use: p.yaml, with: {data: in.csv}}}\noutputs: {table: $inner.table}")
    for file in ("outer.yaml", "p.yaml"):
        with pytest.raises(HeadraceError, match=f"is the pipeline's file {file}"):
            headrace.run("outer.yaml", output={"table": file})
    sqlite3.connect("shop.db").close()
    query = "{use: query_table, with: {database: 'sqlite:///shop.db', sql: SELECT 1}}"
    write("q.yaml", f"steps: {{q: {query}}}\noutputs: {{table: $q.table}}")
    with pytest.raises(HeadraceError, match="is input 'database' of step 'q'"):
        headrace.run("q.yaml", output={"table": "shop.db"})


def test_harmless_places_are_taken_again_and_again():
    for _ in range(2):
        outputs = {"table": "exports/out/page.html", "model": "exports/out"}
        headrace.run("p.yaml", {"data": "exports"}, output=outputs, quiet=True)
    assert sorted(contents("exports/out")) == ["a", "b", "manifest.json", "page.html"]
    assert step(data="exports/*.csv", table="exports/table.txt", model="stored/models-2")[0] == 0

    Path("fetched").mkdir()
    Path("fetched/model").symlink_to("../stored/models")
    with pytest.raises(HeadraceError, match="is the model registry"):
        in_process("runs", "fetch", "last", "model", "--to", "fetched", "--replace")
    shutil.copytree("exports/out", "model")
    in_process("runs", "fetch", "last", "model", "--to", ".", "--replace")
    assert Path("model/page.html").read_text() == "made"


@pytest.mark.parametrize("is_working_directory", [False, True])
def test_a_full_disk_leaves_the_old_folder_and_the_users_files(monkeypatch, is_working_directory):
    project, out = Path.cwd(), Path("out").absolute()

    def run(names):
        params = {"data": project / "in.csv", "names": names}
        headrace.run(project / "p.yaml", params, output={"model": out}, quiet=True)

    def copy_until_full(source, target, copy=shutil.copyfile):
        if Path(source).name == "c":
            Path(target).write_text("cut")
            raise OSError(errno.ENOSPC, "No space left on device")
        return copy(source, target)

    run(["a", "b"])
    write("out/notes/mine.txt", "mine")
    Path("out/empty").mkdir()
    out.chmod(0o750)
    before = contents(out)
    monkeypatch.chdir(out if is_working_directory else project)
    with monkeypatch.context() as full, pytest.raises(HeadraceError, match="the disk is full"):
        full.setattr(shutil, "copyfile", copy_until_full)
        run(["a", "c"])
    assert contents(out) == before
    run(["a", "c"])
    assert sorted(contents(out)) == ["a", "c", "manifest.json", "notes/mine.txt"] and (out / "a").read_text() == "a c"
    assert (out / "empty").is_dir() and out.stat().st_mode & 0o777 == 0o750
    assert not list(project.glob(".*partial"))


KILLED = """
    import os, signal, sys
    from headrace.cli.main import cli

    changes = 0

    def kill_before_a_change(event, arguments):
        global changes
        changes += event in ("os.rename", "os.link", "os.remove")
        if changes == limit:
            os.kill(os.getpid(), signal.SIGKILL)

    cli(["step", "steps.py:make", "--data", "in.csv", "--model", "new", "--names", "a,c"], standalone_mode=False)
    for limit in range(1, 100):
        os.system(f"cp -a old out-{limit}")
        if not os.fork():
            sys.addaudithook(kill_before_a_change)
            cli(["step", "steps.py:make", "--data", "in.csv", "--model", f"out-{limit}", "--names", "a,c"])
        if not os.wait()[1]:
            break
"""


def test_a_kill_at_any_point_leaves_the_old_folder_or_the_new():
    step(data="in.csv", model="old")
    write("old/mine.txt", "mine")
    subprocess.run([sys.executable, write("killed.py", KILLED)], check=True, capture_output=True)
    old, new = contents("old"), contents("new") | {"mine.txt": b"mine"}
    left = [
        {name: content for name, content in contents(folder).items() if not name.startswith(".partial-")}
        for folder in Path().glob("out-*")
    ]
    assert all(files in (old, new) for files in left)
    assert left.count(old) > 1 and left.count(new) > 1


def test_a_call_that_fails_leaves_the_old_output(churn):
    shutil.copytree(churn / "model", "model")
    write("scored.csv", "old")
    before = contents()
    with pytest.raises(HeadraceError, match="Body Mass"):
        predict(Path("model"), Path("in.csv"), Path("scored.csv"), Path("masks"))
    with pytest.raises(HeadraceError):
        preprocess_table(Path("in.csv"), Path("model"), "absent")
    with pytest.raises(HeadraceError, match="is input 'start_from'"):
        train(churn / "dataset", Path("model"), start_from=Path("model"))
    assert contents() == before


def test_a_call_adds_to_a_folder_that_holds_its_input_unless_a_name_is_taken():
    make = runpy.run_path("steps.py")["make"]
    with pytest.raises(HeadraceError, match="is input 'data'"):
        make(Path("in.csv"), Path("table"), Path(), ["in.csv"])
    write("manifest.json", '{"headrace": "0.1.0", "files": ["in.csv", "exports/a.csv"]}')
    make(Path("in.csv"), Path("table"), Path())
    assert (
        Path("a").read_text() == "a b" and Path("in.csv").read_text() == Path("exports/a.csv").read_text() == "x\n1\n"
    )


def test_in_a_bucket_a_failure_at_any_point_leaves_the_old_artifact_or_the_new(moto, only_loopback, monkeypatch):
    from headrace.storage.s3 import S3Store

    bucket = boto3.resource("s3").create_bucket(Bucket="bucket")
    bucket.put_object(Key="data/a.csv", Body=b"x")
    bucket.put_object(Key="models/_versions/1.json", Body=b"{}")
    for place, message in [("data/a.csv", "part of input 'data'"), ("models/1/x", "inside the model registry")]:
        with pytest.raises(HeadraceError, match=message):
            step(data="s3://bucket/data/", table=f"s3://bucket/{place}")

    step(data="in.csv", table="table", checkpoints="s3://bucket/data")
    assert [item.key for item in bucket.objects.filter(Prefix="data/")] == ["data/a.csv"]

    write("steps.py", Path("steps.py").read_text() + SHOW)
    uploads_left = 0

    def upload(self, path, key, real=S3Store.upload):
        nonlocal uploads_left
        uploads_left -= 1
        if uploads_left < 0:
            raise HeadraceError("the connection broke off.")
        real(self, path, key)

    seen = []
    bucket.put_object(Key="out/mine", Body=b"mine")
    for allowed in (1, 3, 5):  # within the spare copy, at the marker, and among the objects themselves
        step(data="in.csv", model="s3://bucket/out")
        uploads_left = allowed
        with monkeypatch.context() as failing, pytest.raises(HeadraceError, match="broke off"):
            failing.setattr(S3Store, "upload", upload)
            step(data="in.csv", model="s3://bucket/out", names="a,c")
        seen.append(in_process("step", "steps.py:show", "--folder", "s3://bucket/out")[1])
    assert ["a=a b, b=a b, mine=mine" in text for text in seen] == [True, True, False]
    assert "a=a c, c=a c, mine=mine" in seen[2]
    step(data="in.csv", model="s3://bucket/out", names="d")
    assert [item.key for item in bucket.objects.filter(Prefix="out/")] == ["out/d", "out/manifest.json", "out/mine"]


SHOW = """
@component
def show(folder: Input[Folder]) -> str:
    return ", ".join(f"{file.name}={file.read_text()}" for file in sorted(folder.iterdir()) if not file.suffix)
"""


@pytest.mark.parametrize("kind", ["train/model", "preprocess/dataset", "evaluate/evaluation"])
def test_the_users_files_stay_although_an_earlier_release_listed_them(kind):
    for number, old in enumerate(sorted(ROOT.glob(f"tests/released/304d321/home/runs/*/{kind}"))[:2]):
        out = shutil.copytree(old, Path(f"out{number}"))
        mine = ["notes.txt", "exports/a.csv", "train/cat/1.jpg", "train/mine.npy"]
        for name in mine:
            write(out / name, "mine")
        manifest = json.loads((out / "manifest.json").read_text())
        write(out / "manifest.json", json.dumps(manifest | {"files": manifest["files"] + mine}))
        step(data="in.csv", model=str(out))
        assert set(contents(out)) == {"a", "b", "manifest.json", *mine}


@pytest.mark.parametrize(
    ("place", "message"), [("stored/models/shards", "inside the model registry"), ("exports/shards", "inside .*'data'")]
)
def test_shards_go_into_no_registry_and_no_input(place, message):
    before = contents()
    with pytest.raises(HeadraceError, match=message):
        preprocess_table(Path("exports"), Path("dataset"), "x", shards=place)
    with pytest.raises(HeadraceError, match=message):
        in_process("step", "preprocess_table", "--data=exports", "--label=x", "--dataset=made", "--shards", place)
    with pytest.raises(HeadraceError, match=message):
        headrace.run("table", {"data": "exports", "label": "x", "shards": place}, quiet=True)
    assert before.items() <= contents().items() and not Path(place).exists()


def test_tensorboard_logs_go_into_no_registry(churn):
    with pytest.raises(HeadraceError, match="'tensorboard' cannot be stored/models, which is the model registry"):
        train(churn / "dataset", Path("model"), tensorboard="stored/models")
