"""Faults, for real. After each, no process is left, nothing partial is taken for whole, and the command succeeds."""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest
from helpers import HEADRACE, cli, customers, run_json, statuses, wait_until, write

from headrace import HeadraceError, load_model

pytestmark = pytest.mark.slow

STEPS = """
import time
from pathlib import Path
from headrace import Folder, Input, Output, component

@component
def grow(part: Output[Folder], text: str, before: list[Input[Folder]]) -> int:
    for number in range(20):
        (part / str(number)).write_text(text)
        time.sleep(0.005)
    while Path("hold").exists() and text == "held":
        time.sleep(0.02)
    return sum(len(file.read_text()) for folder in [*before, part] for file in folder.iterdir())
"""
PIPELINE = """
params: {text: {type: str, default: cc}}
steps:
  a: {use: steps.py:grow, for_each: [a, bb], with: {text: $item, before: []}}
  b: {use: steps.py:grow, with: {text: $params.text, before: $a.part}}
outputs: {total: $b.result, part: $b.part}
"""


@pytest.fixture(autouse=True)
def pipeline():
    write("steps.py", STEPS)
    write("p.yaml", PIPELINE)


def alive(processes):
    return [each for each in processes if each.is_running() and each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize("seed", range(8))
def test_kill_9_of_the_runner_or_of_one_of_its_processes_at_a_random_moment(seed):
    chance, family = random.Random(seed), []
    with psutil.Popen([*HEADRACE, "run", "p.yaml"], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as runner:
        wait_until(lambda: list(Path().glob("home/work/*/*/outputs/part/0")) or runner.poll() is not None)
        time.sleep(chance.uniform(0, 0.25))
        try:
            family = runner.children(recursive=True)
            (chance.choice(family) if seed % 2 and family else runner).send_signal(signal.SIGKILL)
        except psutil.NoSuchProcess:
            pass  # it had just ended
    wait_until(lambda: not alive(family))
    result = run_json("p.yaml")
    assert result["outputs"]["total"] == 100 and len(os.listdir(result["outputs"]["part"])) == 20
    assert not list(Path("home/work").iterdir())


def test_prune_keeps_what_kept_and_running_runs_need():
    first, _, last = (run_json("p.yaml", "-p", f"text={text}") for text in ("old", "middle", "new"))
    Path("home/checkpoints/abandoned").mkdir(parents=True)
    assert cli("runs", "prune", "--keep", "1", "--dry-run").stdout.startswith("Would remove 2 runs")
    assert cli("runs", "prune", "--older-than", "1d").stdout.startswith("Removed 0 runs")
    assert cli("runs", "prune", "--keep", "1").stdout.startswith("Removed 2 runs")
    assert not Path(first["outputs"]["part"]).exists() and not Path("home/checkpoints/abandoned").exists()
    assert [each["run"] for each in json.loads(cli("runs", "list", "--json").stdout)] == [last["run"]]
    assert set(statuses(run_json("p.yaml", "-p", "text=new")).values()) == {"cached"}
    assert statuses(run_json("p.yaml", "-p", "text=old"))["b"] == "ran"
    Path("hold").touch()
    with subprocess.Popen([*HEADRACE, "run", "p.yaml", "-p", "text=held"], stderr=subprocess.DEVNULL) as going:
        try:
            wait_until(lambda: list(Path().glob("home/work/*/b/outputs/part/19")))
            assert "1 run kept" in cli("runs", "prune", "--keep", "0").stdout
        finally:
            Path("hold").unlink()
    assert going.returncode == 0
    cli("runs", "prune", "--keep", "0")
    assert not list(Path("home").glob("runs/*")) and not list(Path("home").glob("logs/*"))


def test_paths_may_hold_spaces_accents_and_glob_characters(monkeypatch):
    folder = Path("données [2024] *?").absolute()
    folder.mkdir()
    customers(300).to_csv(folder / "a [1].csv", index=False)
    write(folder / "mö[d]el.py", "import keras\ndef build(x, units): return keras.layers.Dense(units)(x)")
    monkeypatch.setenv("HEADRACE_HOME", str(folder / "hóme [x]"))
    job = [
        "-p",
        f"data={folder}/a [[]*.csv",
        "-p",
        "label=churned",
        "-p",
        "epochs=1",
        "-p",
        f"model={folder}/mö[d]el.py:build",
    ]
    run_json("table", *job, "-o", f"model={folder}/out [m]")
    made = run_json("predict", "-p", f"model={folder}/out [m]", "-p", f"data={folder}/a [1].csv")
    assert made["outputs"]["rows"] == 300


@pytest.mark.parametrize("op", ["WriteFile", "SaveV2", "PrintV2"])
def test_a_model_that_would_write_a_file_is_refused_unloaded(churn, tf, op):
    path = str(Path("written").absolute())
    writers = {
        "WriteFile": lambda: tf.io.write_file(path, "x"),
        "SaveV2": lambda: tf.raw_ops.SaveV2(prefix=path, tensor_names=["x"], shape_and_slices=[""], tensors=[1.0]),
        "PrintV2": lambda: tf.print("x", output_stream=f"file://{path}"),
    }
    shutil.copytree(churn / "model", "model", ignore=shutil.ignore_patterns("saved_model"))
    serve = tf.function(lambda: (writers[op](), {"label": tf.constant([1])})[1], input_signature=[], autograph=False)
    tf.saved_model.save(tf.Module(), "model/saved_model", signatures=serve)
    with pytest.raises(HeadraceError, match=f"is refused: it can reach outside itself, by {op}"):
        load_model("model").predict(customers(3))
    assert not list(Path().glob("written*"))
