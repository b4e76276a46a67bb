"""A registered version's commit says whether it holds all the code that made the model."""

import json
import subprocess
from pathlib import Path

import pytest
from helpers import in_process, write

import headrace
from headrace.components import compare_models, register_model, train

STEPS = """
from headrace import component
from headrace.runtime.code_version import project_commit

@component
def compute() -> int:
    import helper
    return helper.VALUE

@component(cache=False)
def commit(code_version: str | None = None) -> str:
    return project_commit()
"""
PIPELINE = "steps: {compute: {use: steps.py:compute}, commit: {use: steps.py:commit, after: [compute]}}"


def git(*arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    return subprocess.check_output(["git", *identity, *arguments], text=True).strip()


def commit(*files):
    git("add", "--force", *files)
    git("commit", "--quiet", "--message", "Add files")
    return git("rev-parse", "--short=12", "HEAD")


@pytest.fixture(autouse=True)
def repository(monkeypatch):
    monkeypatch.delenv("HEADRACE_CODE_VERSION", raising=False)
    git("init", "--quiet")
    commit(write(".gitignore", "helper.py\n"))


def test_a_run_s_commit_is_dirty_while_git_ignores_a_file_that_a_step_imported():
    def recorded():
        steps = headrace.run("p.yaml", quiet=True).steps
        return steps["compute"].status, steps["commit"].outputs["result"]

    write("helper.py", "VALUE = 1")
    write("unused.py", "")
    first = commit(write("steps.py", STEPS), write("p.yaml", PIPELINE))
    assert [recorded(), recorded()] == [("ran", f"{first}-dirty"), ("cached", f"{first}-dirty")]
    second = commit("helper.py")
    assert recorded() == ("cached", second)


def test_a_version_s_commit_is_dirty_while_git_does_not_track_its_model_function(churn):
    def registered(registry):
        compare_models(churn / "dataset", Path("model"), registry, Path("verdict.json"), Path("report.html"))
        register_model(Path("model"), Path("verdict.json"), registry)
        (version,) = json.loads(in_process("models", "list", registry, "--json")[1])
        return version["code"]["project"]

    write("net.py", "import keras\ndef build(x, units): return keras.layers.Dense(units)(x)")
    train(churn / "dataset", Path("model"), model_fn="net.py:build", epochs=3, learning_rate=0.05)
    assert registered("first") == git("rev-parse", "--short=12", "HEAD") + "-dirty"
    clean = commit("net.py")
    assert registered("second") == clean
