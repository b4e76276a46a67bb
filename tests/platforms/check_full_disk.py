"""A disk that fills at each stage of a run. Mounting one needs root."""

import subprocess
from pathlib import Path

import pytest
from helpers import HEADRACE, customers, needs, run_json

from headrace import load_model


@pytest.fixture
def disk(monkeypatch):
    (folder := Path("disk").absolute()).mkdir()
    mounted = subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", folder], capture_output=True)
    needs(mounted.returncode == 0, "a small disk cannot be mounted here")
    monkeypatch.setenv("HEADRACE_HOME", str(folder))
    yield lambda size: subprocess.run(["mount", "-o", f"remount,size={size}k", folder], check=True)
    subprocess.run(["umount", folder], check=True)  # which fails if any process still has a file open


def test_a_full_disk_is_named_and_the_same_command_then_succeeds(disk, tf):
    customers(3_000).to_csv("data.csv", index=False)
    job = ["table", "-p", "data=data.csv", "-p", "label=churned", "-p", "epochs=1"]
    said = []
    for kilobytes in (16, 60, 200, 400, 550, 700, 50_000):
        disk(kilobytes)
        done = subprocess.run([*HEADRACE, "run", *job], capture_output=True, text=True)
        said += [done.stderr] if done.returncode else []
    assert len(said) > 3 and all("disk is full" in each and "Traceback" not in each for each in said), said
    outputs = run_json(*job)["outputs"]
    assert len(load_model(outputs["model"]).predict("data.csv")["label"]) == 3_000
    assert not list(Path("disk/work").iterdir())
