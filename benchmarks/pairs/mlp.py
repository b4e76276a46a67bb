"""Training one MLP. For a rate, both sides leave out their first epoch, which traces and compiles."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import networks
import numpy as np
from networks import COLUMNS, plain_mlp

from .base import Pair, Side

ROWS, BATCH, EPOCHS = 200_000, 256, 3
WHOLE_EPOCHS = 20


def fit_rate(model: Any, dataset: Any, examples: int, epochs: int) -> float:
    import keras

    ends: list[float] = []
    clock = keras.callbacks.LambdaCallback(on_epoch_end=lambda *_: ends.append(time.perf_counter()))
    model.fit(dataset, epochs=epochs, callbacks=[clock], shuffle=False, verbose=0)
    return float(statistics.median(examples / np.diff(ends)))


def made_up(rows: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    features = random.normal(size=(rows, COLUMNS)).astype(np.float32)
    return features, (features @ random.normal(size=COLUMNS) + random.normal(size=rows) > 0).astype(np.int32)


def tuned_for_fit(features: np.ndarray, labels: np.ndarray) -> tuple[Any, Any]:
    """A compiled model and its batches."""
    import keras
    import tensorflow as tf

    model, loss = plain_mlp(), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile("adam", loss, metrics=["accuracy"], steps_per_execution=32)
    held = tf.constant(features), tf.constant(labels)
    batches = tf.data.Dataset.range(len(labels)).shuffle(len(labels)).batch(BATCH, drop_remainder=True)
    return model, batches.map(lambda rows: tuple(tf.gather(each, rows) for each in held)).prefetch(tf.data.AUTOTUNE)


def prepare(folder: Path, replicas: int = 1, tuned: bool = False) -> tuple[Side, Side]:
    import keras
    import tensorflow as tf

    from headrace.datasets.dataset import Split
    from headrace.datasets.label import Label
    from headrace.tasks.classification.task import Classification
    from headrace.training.devices import make_strategy
    from headrace.training.input import BatchBlocks
    from headrace.training.loop import Trainer, worth_compiling
    from headrace.training.optimization import TrainingSchedule

    features, labels = made_up(ROWS)
    np.save(folder / "features.npy", features)
    np.save(folder / "labels.npy", labels)
    strategy, _ = make_strategy(str(replicas))

    def ours() -> float:
        with strategy.scope():
            model, optimizer = plain_mlp(), keras.optimizers.Adam()
        task, schedule = Classification(Label("y", "classification", [0, 1])), TrainingSchedule(EPOCHS, 0, 1e-3)
        blocks = BatchBlocks(Split(folder), BATCH, seed=0)
        xla = worth_compiling(strategy, blocks, schedule)
        trainer = Trainer(strategy, model, optimizer, task.loss(), task.running_metrics(), xla=xla)
        history = trainer.fit(blocks, None, schedule)
        assert history.epochs[-1]["accuracy"] > 0.85
        return history.examples_per_second

    def theirs() -> float:
        with strategy.scope():
            model = plain_mlp()
            model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        dataset = tf.data.Dataset.from_tensor_slices((features, labels)).shuffle(10_000).batch(BATCH)
        return fit_rate(model, dataset.prefetch(tf.data.AUTOTUNE), ROWS, EPOCHS)

    def theirs_tuned() -> float:
        return fit_rate(*tuned_for_fit(features, labels), ROWS // BATCH * BATCH, EPOCHS)

    return ours, theirs_tuned if tuned else theirs


def through_train(folder: Path, **settings: Any) -> tuple[Side, Side]:
    """Whole calls, each with its tracing, validation and export."""
    import pandas as pd

    from headrace import load_dataset
    from headrace.components import preprocess_table, train

    features, labels = made_up(ROWS * 5 // 4)
    pd.DataFrame(features).add_prefix("x").assign(label=labels).to_parquet(folder / "data.parquet")
    preprocess_table(folder / "data.parquet", folder / "dataset", "label", test_size=0.1, val_size=0.1)
    dataset = load_dataset(folder / "dataset")
    training, validation = (
        (np.array(dataset[name].features), np.array(dataset[name].labels)) for name in ("train", "validation")
    )

    def ours() -> float:
        began = time.perf_counter()
        model = Path(tempfile.mkdtemp(dir=folder))
        found = train(folder / "dataset", model, epochs=WHOLE_EPOCHS, batch_size=BATCH, patience=0, **settings)
        assert found.validation["accuracy"] > 0.85
        return time.perf_counter() - began

    def theirs() -> float:
        began = time.perf_counter()
        model, batches = tuned_for_fit(*training)
        model.fit(
            batches,
            epochs=WHOLE_EPOCHS,
            validation_data=validation,
            validation_batch_size=4_096,
            shuffle=False,
            verbose=0,
        )
        model.export(tempfile.mkdtemp(dir=folder), verbose=False)
        return time.perf_counter() - began

    return ours, theirs


WORK, PLAIN = (
    f"training a 128-64 MLP, batch {BATCH}, {ROWS:,} rows",
    "Keras fit on from_tensor_slices, under MirroredStrategy",
)
TUNED = "Keras fit with a gather for each batch and steps_per_execution=32"
PAIRS = {
    "mlp-train": Pair(f"{WORK}, {WHOLE_EPOCHS} epochs through the train component", TUNED, 4, through_train, "s"),
    "mlp-train-same": Pair(
        f"{WORK}, {WHOLE_EPOCHS} epochs through the train component, given the baseline's network",
        TUNED,
        4,
        partial(through_train, model_fn=f"{networks.__file__}:mlp_of_table", optimizer="adam"),
        "s",
    ),
    "mlp": Pair(f"{WORK}, one replica", PLAIN, 8, prepare),
    "mlp-2": Pair(f"{WORK}, two replicas", PLAIN, 8, partial(prepare, replicas=2)),
    "mlp-tuned": Pair(
        f"{WORK}, one replica",
        TUNED,
        1.3,
        partial(prepare, tuned=True),
    ),
}
