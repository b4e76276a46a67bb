from pathlib import Path

import numpy as np
import pytest
from helpers import customers, write
from training_runs import small_dataset

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import preprocess_table, train

pytestmark = pytest.mark.usefixtures("tf")


class Numbered:
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def gather(self, indices):
        return indices.astype(np.float32)[..., None], indices


def global_batches(examples, batch_size, devices, epochs):
    from headrace.training.devices import make_strategy
    from headrace.training.input import BatchBlocks

    strategy, _ = make_strategy(str(devices))
    blocks = BatchBlocks(Numbered(examples), batch_size, seed=1)
    with blocks.distribute(strategy) as iterator:
        taken = [next(iterator) for _ in range(epochs * blocks.blocks_per_epoch)]
    batches = []
    for block in taken:
        _, labels, weights, _ = (np.concatenate(strategy.experimental_local_results(part), 1) for part in block)
        batches += [sorted(each[real > 0]) for each, real in zip(labels, weights, strict=True) if real.any()]
    return batches


@pytest.mark.parametrize(("examples", "batch_size"), [(5, 4), (1_031, 4), (10, 64)])
def test_each_epoch_holds_every_example_once_in_batches_that_ignore_the_devices(examples, batch_size):
    batches = global_batches(examples, batch_size, 1, epochs=2)
    first, second = batches[: len(batches) // 2], batches[len(batches) // 2 :]
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(examples))
    assert first != second or examples < 20
    assert global_batches(examples, batch_size, 3, epochs=2) == batches


@pytest.mark.slow
def test_any_number_of_devices_gives_the_same_weights(churn):
    examples = len(load_dataset(churn / "dataset")["train"])
    weights = []
    for devices in ("1", "2", "3"):
        # The last batch has one example, so the other replicas are empty.
        train(churn / "dataset", Path(devices), epochs=25, batch_size=examples - 1, patience=0, devices=devices)
        weights.append(np.concatenate([each.ravel() for each in load_model(devices).keras_model().get_weights()]))
    np.testing.assert_allclose(weights[1], weights[0], atol=1e-4)
    np.testing.assert_allclose(weights[2], weights[0], atol=1e-4)


def test_early_stopping_restores_the_best_weights():
    customers(400).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "churned")
    (validation,) = train(Path("dataset"), Path("model"), epochs=300, patience=4, learning_rate=0.01)
    model, split = load_model("model"), load_dataset("dataset")["validation"]
    losses = [epoch["val_loss"] for epoch in model.manifest["training"]["epochs"]]
    assert len(losses) == np.argmin(losses) + 1 + 4
    served = model.predict(split.rows())["probabilities"][np.arange(len(split)), split.labels]
    assert -np.log(served).mean() == pytest.approx(min(losses), rel=1e-4) == validation["loss"]


def test_a_non_finite_loss_stops_the_step(churn):
    with pytest.raises(HeadraceError, match=r"non-finite.*epoch 1.*learning_rate"):
        train(churn / "dataset", Path("model"), optimizer="sgd", learning_rate=1e12, epochs=3)
    assert not Path("model/manifest.json").exists()


def test_absent_gpus_are_named(churn):
    with pytest.raises(HeadraceError, match="GPU:1, but this machine has no GPU"):
        train(churn / "dataset", Path("model"), devices="GPU:1")


MODELS = """
import keras
import tensorflow as tf

def tensor(images, masks, width=4):
    hidden = keras.layers.BatchNormalization()(keras.layers.Dense(width, activation="relu")(images))
    return keras.layers.Dense(masks)(keras.layers.Dropout(0.1)(hidden))

def functional(x, units):
    return keras.Model(x, keras.layers.Dense(units, kernel_regularizer="l2")(x))

def sequential(x, units):
    return keras.Sequential([keras.layers.Dense(units)])

def one_argument(x): ...
def nothing(x, units): ...
def wrong_shape(x, units): return keras.layers.Dense(7)(x)
def broken(x, units): return keras.layers.Conv2D(3, 3)(x)
def hinge(labels, logits): return keras.losses.categorical_hinge(tf.one_hot(labels, 2), logits)
def averaged(labels, logits): return tf.reduce_mean(logits)
"""


@pytest.mark.parametrize(
    "options",
    [
        {"model_fn": "m.py:tensor", "model_args": {"width": 9}, "devices": "2", "class_weights": "balanced"},
        {"model_fn": "m.py:functional", "loss": "m.py:hinge", "optimizer": "rmsprop"},
        {"model_fn": "m.py:sequential", "precision": "bfloat16"},
    ],
)
def test_the_users_model_trains_and_takes_raw_rows(churn, options):
    write("m.py", MODELS)
    train(churn / "dataset", Path("model"), epochs=4, learning_rate=0.01, **options)
    fresh = customers(500, seed=1)
    assert (load_model("model").predict(fresh)["label"] == fresh.churned).mean() > 0.72


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_fn": "m.py:tensr"}, "Did you mean 'tensor'"),
        ({"model_fn": "m.py:one_argument"}, r"takes \(x\), but is called with two arguments"),
        ({"model_fn": "m.py:tensor", "model_args": {"depth": 1}}, "unexpected keyword argument 'depth'"),
        ({"model_fn": "m.py:nothing"}, "but gave NoneType"),
        ({"model_fn": "m.py:wrong_shape"}, r"shape \(None, 2\), but gave \(None, 7\)"),
        ({"model_fn": "m.py:broken"}, r"m\.py:17: ValueError"),
        ({"loss": "m.py:averaged"}, "one value for each example"),
        ({"class_weights": {"goen": 2}}, "Did you mean 'gone'"),
    ],
)
def test_a_wrong_model_is_reported_before_training(churn, options, message, capsys):
    write("m.py", MODELS)
    with pytest.raises(HeadraceError, match=message):
        train(churn / "dataset", Path("model"), **options)
    assert "epoch 1" not in capsys.readouterr().out


def test_each_share_lies_on_its_replica_s_device():
    from headrace.training.devices import make_strategy
    from headrace.training.input import BatchBlocks

    strategy, _ = make_strategy("3")
    with BatchBlocks(Numbered(30), 6, seed=1).distribute(strategy) as iterator:
        shares = strategy.experimental_local_results(next(iterator))
    assert [{part.device[-5:] for part in share} for share in shares] == [{"CPU:0"}, {"CPU:1"}, {"CPU:2"}]


def test_compiled_validation_gives_the_plain_one_s_figures(monkeypatch):
    from headrace.models.network import fit

    monkeypatch.setattr(fit, "worth_compiling", lambda *_: True)
    dataset = small_dataset()
    found = []
    for compiled in (False, True):
        monkeypatch.setattr(fit, "worth_compiling_scores", lambda *_, answer=compiled: answer)
        found.append(train(dataset, Path(f"model-{compiled}"), epochs=2, devices="1").validation)
    assert found[1] == pytest.approx(found[0], rel=1e-5)
