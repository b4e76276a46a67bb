"""Retraining that is left alone, and checkpoints that outlive a machine, on real object stores."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import HEADRACE, cli, customers, run_json, wait_until, write

from headrace import load_model
from headrace.storage.registry import Registry


def orders(rows, seed):
    """A task that more data makes a model better at."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 8)).round(3), columns=list("abcdefgh"))
    risk = frame.a + 2 * frame.b * frame.c + 2 * np.sin(3 * frame.d) + 1.5 * frame.e * frame.f
    return frame.assign(late=np.where(risk + random.logistic(size=rows) > 0, "yes", "no"))


@pytest.mark.exhaustive
def test_five_days_of_backfill(s3):
    first, third = orders(800, 1), orders(800, 3)
    days = [
        first,
        first,
        third.assign(late=third.late.sample(frac=1, random_state=0).to_numpy()),
        orders(800, 4).assign(c="broken"),
        orders(12_000, 5),
    ]
    for number, frame in enumerate(days, 1):
        s3.put(f"orders/2024-05-0{number}/part-0.csv", frame.to_csv(index=False).encode())
    write(
        "nightly.yaml",
        f"""
        params:
          data: {{type: uri}}
        steps:
          retrain:
            use: retrain
            with: {{data: $params.data, label: late, registry: "{s3.uri}/models", epochs: 15}}
        outputs: {{promoted: $retrain.promoted, reasons: $retrain.reasons}}
        schedule:
          cron: "0 3 * * *"
          timezone: Europe/Berlin
          with: {{data: "{s3.uri}/orders/${{run.date}}/"}}
    """,
    )
    ticks = json.loads(
        cli("backfill", "nightly.yaml", "--from", "2024-05-01", "--to", "2024-05-05", "--json", code=1).stdout
    )
    runs = [json.loads(cli("runs", "show", each["run"], "--json").stdout) for each in ticks]
    assert [each["outputs"].get("promoted") for each in runs] == [True, False, False, None, True]
    assert [each["status"] for each in ticks] == ["succeeded"] * 3 + ["failed", "succeeded"]
    assert any("baseline" in each for each in runs[2]["outputs"]["reasons"])
    assert "column 'c'" in ticks[3]["reason"] and runs[3]["steps"]["retrain.train"]["status"] == "skipped"
    assert Path(runs[3]["steps"]["retrain.validate"]["outputs"]["report"]).is_file()
    versions = json.loads(cli("models", "list", f"{s3.uri}/models", "--json").stdout)
    assert [each["run"] for each in versions] == [ticks[0]["run"], ticks[4]["run"]]
    assert {"models/2/saved_model.pb", "models/2/variables/variables.index"} <= set(s3.names())
    made = run_json("predict", "-p", f"model={s3.uri}/models", "-p", f"data={s3.uri}/orders/2024-05-01/")
    assert (pd.read_csv(made["outputs"]["predictions"]).prediction == first.late).mean() > 0.75


def test_of_many_writers_one_gets_each_number(cloud, churn):
    def publish(name):
        return Registry(f"{cloud.uri}/models").publish(churn / "model", 0, {"model": name, "replaces": 0})

    with ThreadPoolExecutor(4) as pool:
        (winner,) = filter(None, pool.map(publish, "abcd"))
    registry = Registry(f"{cloud.uri}/models")
    assert registry.live() == winner and not [name for name in cloud.names() if "_incoming" in name]
    assert registry.publish(churn / "model", 1, {"model": "e", "replaces": 1})["number"] == 2
    assert registry.roll_back(None)["restores"] == 1
    assert len(load_model(f"{cloud.uri}/models").predict(customers(5))["label"]) == 5


def test_training_goes_on_from_a_checkpoint_in_a_bucket(s3, churn):
    job = ["step", "train", "--dataset", churn / "dataset", "--model", "model", "--epochs", "150", "--patience", "0"]
    job += ["--checkpoints", f"{s3.uri}/saved", "--checkpoint_seconds", "0", "--batch_size", "32"]
    with subprocess.Popen([*HEADRACE, *job], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as pod:
        wait_until(s3.names, 200)
        pod.send_signal(signal.SIGKILL)
    assert "going on from a checkpoint" in cli(*job).stderr
    assert len(load_model("model").manifest["training"]["epochs"]) == 150 and not s3.names()
