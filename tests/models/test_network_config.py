"""Checkpoints and models carry their network's configuration, so a change of the defaults does not lose them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import write
from training_runs import small_dataset, weights

from headrace import load_dataset, load_model
from headrace.components import train
from headrace.runtime.run_context import Context, within

pytestmark = pytest.mark.usefixtures("tf")


@pytest.fixture
def change_defaults(monkeypatch):
    """A function that makes a table's stock network another, as a later release might."""
    from headrace.kinds.table.encoding import TableEncoding

    usual_config = TableEncoding.stock_config

    def change(epochs, **fields):
        def stock_config(encoding):
            config = usual_config(encoding)
            return replace(config, defaults=replace(config.defaults, epochs=epochs), **fields)

        monkeypatch.setattr(TableEncoding, "stock_config", stock_config)

    return change


def config_of(model):
    return load_model(model).manifest["training"]["config"]


def train_with_checkpoints(dataset, model, **settings):
    with within(Context(checkpoints=Path("checkpoints"))):
        train(dataset, Path(model), checkpoint_seconds=0, **settings)


@pytest.mark.parametrize("newest", ["lost", "damaged"])
def test_a_training_ends_with_the_network_and_the_defaults_that_it_began_with(change_defaults, said, newest):
    dataset = small_dataset()
    change_defaults(epochs=3)
    train_with_checkpoints(dataset, "whole")
    last = max(Path("checkpoints").iterdir())
    with np.load(last) as stored:
        header = json.loads(str(stored["state"]))
    assert (header["version"], header["config"]) == (2, config_of("whole"))
    if newest == "lost":
        last.unlink()
    else:
        last.write_bytes(last.read_bytes()[:1_000])

    change_defaults(epochs=1, architecture="mlp", widths=[8], members=0)
    train_with_checkpoints(dataset, "resumed")
    assert "note: going on from a checkpoint, with 2 epochs done" in said
    assert config_of("resumed") == config_of("whole")
    np.testing.assert_array_equal(weights("resumed"), weights("whole"))

    train_with_checkpoints(dataset, "afresh", seed=1)
    training = load_model("afresh").manifest["training"]
    assert (training["config"]["widths"], len(training["epochs"])) == ([8], 1)


def test_start_from_builds_the_stored_network(churn, change_defaults):
    change_defaults(epochs=1, architecture="mlp", widths=[8], members=0)
    train(churn / "dataset", Path("model"), start_from=churn / "model", epochs=1, learning_rate=1e-12)
    assert config_of("model") == config_of(churn / "model")
    assert config_of("model")["architecture"] == "mlp_ensemble"
    np.testing.assert_allclose(weights("model"), weights(churn / "model"), atol=1e-6)


@pytest.mark.parametrize("release", ["51e1c97"])
@pytest.mark.parametrize("pipeline", ["forecast", "audio"])
def test_a_model_function_is_given_what_a_release_gave_it(released, pipeline):
    dataset, earlier = Path(released[pipeline]["dataset"]), load_model(released[pipeline]["model"])
    same = {name: earlier.info.training.settings[name] for name in ("model_fn", "quantiles")}
    train(dataset, Path("model"), start_from=earlier.folder, epochs=1, learning_rate=1e-12, **same)
    stored = load_dataset(dataset)["train"].features[:4]
    now, then = (model.keras_model()(stored) for model in (load_model("model"), earlier))
    np.testing.assert_allclose(now, then, rtol=1e-4, atol=1e-5)


def test_a_model_function_is_recorded_as_the_architecture():
    write("own.py", "import keras\n\ndef build(encoded, units):\n    return keras.layers.Dense(units)(encoded)\n")
    train(small_dataset(), Path("model"), model_fn="own.py:build", epochs=1)
    config = config_of("model")
    assert (config["architecture"], config["members"], config["defaults"]["epochs"]) == ("model_fn", 0, 100)
