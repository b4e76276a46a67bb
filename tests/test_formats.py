import json
import shutil
import sqlite3
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cli, write

from headrace import HeadraceError, Pipeline, load_dataset, load_model
from headrace.datasets.inspection import inspect_location

SAMPLES = ROOT / "tests/formats/1"


@pytest.fixture
def outputs():
    shutil.copytree(SAMPLES / "home", "home")
    run = json.loads(cli("runs", "show", "--json").stdout)
    assert (run["status"], list(run["steps"])) == ("succeeded", ["preprocess", "train", "evaluate"])
    return run["outputs"]


def test_a_stored_pipeline_history_dataset_model_and_evaluation_open(outputs, tf):
    assert Pipeline.load(SAMPLES / "pipeline.yaml").check().outputs.keys() == outputs.keys()
    scored, test = pd.read_csv(Path(outputs["evaluation"], "predictions.csv")), load_dataset(outputs["dataset"])["test"]
    model = load_model(outputs["model"])
    for chances in (model.predict(test.rows())["probabilities"], model.keras_model()(test.features).numpy()):
        np.testing.assert_allclose(chances[:, 0], scored.probability_gone, atol=1e-5)
    assert inspect_location(outputs["evaluation"])["metrics"] == outputs["metrics"]


def test_a_stored_checkpoint_opens(outputs, tf):
    from headrace.training.checkpoints import Checkpoints

    (path,) = shutil.copytree(SAMPLES / "checkpoints", Path("checkpoints")).iterdir()
    with np.load(path) as stored:
        variables = [tf.Variable(np.zeros_like(stored[f"arr_{number}"])) for number in range(stored["variables"])]
    state = Checkpoints(Path("checkpoints"), path.name.partition("-")[0], 60).restore(variables)
    assert len(state.history.epochs) == 2
    np.testing.assert_allclose(variables[0], load_model(outputs["model"]).keras_model().get_weights()[0], atol=1e-5)


def test_a_newer_history_is_refused(outputs):
    connection = sqlite3.connect("home/history.sqlite")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "Upgrade Headrace" in cli("runs", "list", code=1).stderr


def test_a_stored_registry_and_schedule_ledger_open(tf):
    from headrace.components import validate_data
    from headrace.local.home import Home
    from headrace.scheduling.ledger import Ledger

    shutil.copytree(ROOT / "tests/formats/registry-1", "stored")
    (version,) = json.loads(cli("models", "list", "stored/registry", "--json").stdout)
    assert version["live"] and version["metrics"]["auc"] > 0.7
    assert len(load_model("stored/registry").predict(SAMPLES / "data.csv")["label"]) == len(
        pd.read_csv(SAMPLES / "data.csv")
    )
    pd.read_csv(SAMPLES / "data.csv").drop(columns="churned").to_csv("new.csv", index=False)
    found = validate_data(Path("new.csv"), Path("profile"), Path("report"), "stored/registry", fail=False)
    assert found.problems == ["column 'churned' is absent"]
    ledger = Ledger(Home("stored"))
    assert ledger.outcome(ledger.schedules()["nightly"].key, datetime(2024, 5, 1, 3, tzinfo=UTC))[0] == "succeeded"


@pytest.mark.parametrize("format", ["registry", "checkpoint", "pipeline", "ledger"])
def test_a_newer_version_of_each_other_format_is_refused(format, tf):
    from headrace.training.checkpoints import Checkpoints

    if format == "checkpoint":
        np.savez("id-1.npz", state=json.dumps({"version": 2}))
        with pytest.raises(HeadraceError, match="Upgrade Headrace"):
            Checkpoints(Path(), "id", 60).restore([])
        return
    write("newer/_versions/1.json", '{"format": "registry", "version": 2}')
    write("p.yaml", "version: 2")
    Path("home").mkdir()
    sqlite3.connect("home/schedules.sqlite").execute("PRAGMA user_version = 2").connection.close()
    command = {
        "registry": ["models", "list", "newer"],
        "pipeline": ["check", "p.yaml"],
        "ledger": ["schedule", "list"],
    }[format]
    assert "Upgrade Headrace" in cli(*command, code=2 if format == "pipeline" else 1).stderr
