import json
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cli

from headrace import Pipeline, load_dataset, load_model
from headrace.data.inspection import inspect_location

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
