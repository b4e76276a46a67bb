"""Training throughput of one MLP. Both sides leave out their first epoch, which traces and compiles."""

import statistics
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .base import Pair, Side

ROWS, COLUMNS, BATCH, EPOCHS = 200_000, 20, 256, 3


def build() -> Any:
    import keras

    layers = [keras.layers.Dense(128, "relu"), keras.layers.Dense(64, "relu"), keras.layers.Dense(2)]
    return keras.Sequential([keras.Input((COLUMNS,)), *layers])


def fit_rate(model: Any, dataset: Any, examples: int, epochs: int) -> float:
    import keras

    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(dataset, epochs=epochs, callbacks=[clock], shuffle=False, verbose=0)
    return float(statistics.median(examples / np.diff(ends)))


def prepare(folder: Path, replicas: int = 1, tuned: bool = False) -> tuple[Side, Side]:
    import keras
    import tensorflow as tf

    from headrace.datasets.dataset import Split
    from headrace.datasets.label import Label
    from headrace.tasks.classification.task import Classification
    from headrace.training.devices import make_strategy
    from headrace.training.input import Blocks
    from headrace.training.loop import Trainer, worth_compiling
    from headrace.training.schedule import Schedule

    random = np.random.default_rng(0)
    features = random.normal(size=(ROWS, COLUMNS)).astype(np.float32)
    labels = (features @ random.normal(size=COLUMNS) + random.normal(size=ROWS) > 0).astype(np.int32)
    np.save(folder / "features.npy", features)
    np.save(folder / "labels.npy", labels)
    strategy, _ = make_strategy(str(replicas))

    def ours() -> float:
        with strategy.scope():
            model, optimizer = build(), keras.optimizers.Adam()
        task, schedule = Classification(Label("y", "classification", [0, 1])), Schedule(EPOCHS, 0, 1e-3)
        blocks = Blocks(Split(folder), BATCH, seed=0)
        xla = worth_compiling(strategy, blocks, schedule)
        trainer = Trainer(strategy, model, optimizer, task.loss(), task.running_metrics(), xla=xla)
        history = trainer.fit(blocks, None, schedule)
        assert history.epochs[-1]["accuracy"] > 0.85
        return history.examples_per_second

    def theirs() -> float:
        with strategy.scope():
            model = build()
            model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        dataset = tf.data.Dataset.from_tensor_slices((features, labels)).shuffle(10_000).batch(BATCH)
        return fit_rate(model, dataset.prefetch(tf.data.AUTOTUNE), ROWS, EPOCHS)

    def theirs_tuned() -> float:
        model, loss = build(), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
        model.compile("adam", loss, metrics=["accuracy"], steps_per_execution=32)
        held = tf.constant(features), tf.constant(labels)
        batches = tf.data.Dataset.range(ROWS).shuffle(ROWS).batch(BATCH, drop_remainder=True)
        dataset = batches.map(lambda rows: tuple(tf.gather(each, rows) for each in held))
        return fit_rate(model, dataset.prefetch(tf.data.AUTOTUNE), ROWS // BATCH * BATCH, EPOCHS)

    return ours, theirs_tuned if tuned else theirs


WORK, PLAIN = (
    f"training a 128-64 MLP, batch {BATCH}, {ROWS:,} rows",
    "Keras fit on from_tensor_slices, under MirroredStrategy",
)
PAIRS = {
    "mlp": Pair(f"{WORK}, one replica", PLAIN, 8, prepare),
    "mlp-2": Pair(f"{WORK}, two replicas", PLAIN, 8, partial(prepare, replicas=2)),
    "mlp-tuned": Pair(
        f"{WORK}, one replica",
        "Keras fit with a gather for each batch and steps_per_execution=32",
        1.3,
        partial(prepare, tuned=True),
    ),
}
