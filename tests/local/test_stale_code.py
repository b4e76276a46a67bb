"""The cache never serves what other code made."""

import os
import py_compile
import shutil
from functools import partial
from pathlib import Path

import helpers
import pytest
import same_process
from helpers import write

STEP = """
import importlib.util, pathlib, runpy, sys

from headrace import component

HERE = pathlib.Path(__file__).parent


@component
def answer() -> int:
    {}
"""
LOADERS = {
    "import": "import helper; return helper.VALUE",
    "runpy": "return runpy.run_path(str(HERE / 'helper.py'))['VALUE']",
    "exec": "exec((HERE / 'helper.py').read_text(), found := {}); return found['VALUE']",
    "by path": "spec = importlib.util.spec_from_file_location('x', HERE / 'helper.py'); "
    "spec.loader.exec_module(module := importlib.util.module_from_spec(spec)); return module.VALUE",
}


@pytest.fixture(autouse=True)
def home_in_the_project(monkeypatch):
    monkeypatch.delenv("HEADRACE_HOME")


def project(body, helper="one/helper.py"):
    write("one/steps.py", STEP.format(body))
    write("one/p.yaml", "steps: {answer: {use: 'steps.py:answer'}}")
    return write(helper, "VALUE = 1\n")


def run(folder="one", run_json=same_process.run_json):
    before = os.getcwd()
    os.chdir(folder)
    try:
        step = run_json("p.yaml")["steps"]["answer"]
    finally:
        os.chdir(before)
    return step["status"], step["outputs"]["result"]


@pytest.mark.parametrize("loader", LOADERS)
def test_an_edit_is_seen_in_a_copy_and_behind_stale_bytecode(loader):
    helper = project(LOADERS[loader])
    py_compile.compile(helper)
    assert run() == ("ran", 1)
    shutil.copytree("one", "two")
    assert run("two") == ("cached", 1)
    write("two/helper.py", "VALUE = 2\n")
    os.utime("two/helper.py", ns=(helper.stat().st_atime_ns, helper.stat().st_mtime_ns))
    assert [run("two"), run("two")] == [("ran", 2), ("cached", 2)]
    Path("one").rename("moved")
    assert run("moved") == ("cached", 1)


def test_a_helper_beside_the_project_is_the_copy_s():
    project("sys.path.append(str(HERE / '../lib')); import helper; return helper.VALUE", "lib/helper.py")
    assert run() == ("ran", 1)
    for name in ("one", "lib"):
        shutil.copytree(name, f"copy/{name}")
    write("copy/lib/helper.py", "VALUE = 2\n")
    assert run("copy/one") == ("ran", 2)


def test_an_optional_import_that_appears_is_seen(monkeypatch):
    project("return __import__('extra').VALUE if importlib.util.find_spec('extra') else 0")
    run_anew = partial(run, run_json=helpers.run_json)  # since Python reads PYTHONPATH as it starts
    assert [run_anew(), run_anew()] == [("ran", 0), ("cached", 0)]
    monkeypatch.setenv("PYTHONPATH", str(write("site/extra.py", "VALUE = 5\n").parent.absolute()))
    assert run_anew() == ("ran", 5)
    write("one/extra.py", "VALUE = 6\n")
    assert run_anew() == ("ran", 6)
