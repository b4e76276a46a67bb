import json
import os
import pty
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import HEADRACE, cli, run_json, statuses, write
from pictures import colour_folders, mask_folders, sound_folders, tones

pytestmark = pytest.mark.slow


def test_the_main_job_and_its_cache(shared_data):
    shutil.copyfile(shared_data / "penguins/penguins.csv", "data.csv")
    job = ["table", "-p", "data=data.csv", "-p", "label=species", "-p", "slices=island"]
    done = cli("run", *job, "--json")
    outputs = json.loads(done.stdout)["outputs"]
    assert outputs["classes"] == ["Adelie", "Chinstrap", "Gentoo"]
    assert outputs["metrics"]["accuracy"] >= 0.95
    assert sum(shape["features"][0] for shape in outputs["shapes"].values()) == 344
    assert Path(outputs["report"]).is_file()
    assert "\x1b" not in done.stderr
    assert "cpu_feature_guard" not in done.stderr
    assert "cpu_feature_guard" in cli("runs", "logs", "last", "train").stdout

    again = run_json(*job)
    assert (set(statuses(again).values()), again["outputs"]) == ({"cached"}, outputs)
    assert statuses(run_json(*job, "-p", "epochs=2")) == {"preprocess": "cached", "train": "ran", "evaluate": "ran"}

    before = os.stat("data.csv")
    Path("data.csv").write_text(Path("data.csv").read_text().replace("39.1", "39.2", 1))
    os.utime("data.csv", ns=(before.st_atime_ns, before.st_mtime_ns))
    edited = run_json(*job, "-p", "epochs=2")
    assert set(statuses(edited).values()) == {"ran"}
    assert edited["steps"]["preprocess"]["reason"] == "data changed: data.csv"


def test_a_wrong_label_fails_with_one_message():
    write("data.csv", "x,income\n1,a\n2,b\n")
    errors = cli("run", "table", "-p", "data=data.csv", "-p", "label=incme", code=1).stderr
    assert errors.count("label 'incme' is not a column of data.csv. Did you mean 'income'?") == 1
    assert "Traceback" not in errors


@pytest.mark.parametrize("job", [["table"], ["retrain", "-p", "registry=models"]])
def test_a_wrong_slice_fails_before_training(job):
    write("data.csv", "x,region,y\n" + "".join(f"{n % 37},{'ns'[n % 2]},{n % 3}\n" for n in range(200)))
    run = run_json(*job, "-p", "data=data.csv", "-p", "label=y", "-p", "slices=regon", code=1)
    assert [statuses(run)[name] for name in ("preprocess", "train", "evaluate")] == ["ran", "skipped", "failed"]
    assert run["steps"]["evaluate"]["error"] == "slice 'regon' is not a column of the data. Did you mean 'region'?"
    shown = cli("run", *job, "-p", "data=data.csv", "-p", "label=y", "-p", "slices=regon", code=1).stdout
    assert "Its outputs so far" in shown
    assert ("validate/report.html" in shown) == (job[0] == "retrain")


def test_init_writes_a_project_that_runs_with_a_progress_bar_on_a_terminal():
    cli("init", "new project")
    assert "Nothing was written" in cli("init", "new project", code=2).stderr
    terminal, device = pty.openpty()
    command = [*HEADRACE, "run", "new project/pipeline.yaml", "--json"]
    runner = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=device, env={**os.environ, "TERM": "xterm"})
    os.close(device)
    screen = b""
    try:
        while piece := os.read(terminal, 4096):
            screen += piece
    except OSError:  # how Linux ends a terminal's output
        pass
    assert json.loads(runner.communicate()[0])["outputs"]["good_enough"] is True
    assert "━" in screen.decode()


@pytest.mark.parametrize(
    ("pipeline", "make", "params", "metric"),
    [
        ("forecast", lambda: write("y.csv", "y\n" + "1\n5\n3\n" * 60), ["-p", "label=y", "-p", "lookback=4"], "rmse"),
        ("images", lambda: colour_folders("data"), [], "accuracy"),
        ("segmentation", lambda: mask_folders("data"), [], "foreground_iou"),
        ("arrays", lambda: tones("data"), ["-p", "slices=speaker"], "auc"),
        ("audio", lambda: sound_folders("data", 6), ["-p", "slices=sample_rate"], "accuracy"),
    ],
)
def test_each_stock_pipeline_runs_with_one_command(pipeline, make, params, metric):
    outputs = run_json(pipeline, "-p", f"data={make()}", "-p", "epochs=2", *params)["outputs"]
    assert {"dataset", "shapes", "classes", "model", "metrics", "report"} <= outputs.keys()
    assert {"loss", metric} <= outputs["metrics"].keys()


def test_editing_the_model_file_reruns_train():
    cli("init")
    write("m.py", "import keras\ndef build(x, units, width): return keras.layers.Dense(units)(x)  # one")
    job = ["table", "-p", "data=customers.csv", "-p", "label=churned", "-p", "epochs=1"]
    job += ["-p", "model=m.py:build", "-p", "model_args=width=3"]
    run_json(*job)
    write("m.py", Path("m.py").read_text().replace("one", "two"))
    steps = run_json(*job)["steps"]
    assert (steps["preprocess"]["status"], steps["train"]["reason"]) == ("cached", "model_fn changed: m.py:build")
