"""The `train` component on one GPU, beside a tuned Keras `fit` of the same network on the same examples.

The baseline is plain Keras, and takes the standardised numbers or the rescaled pixels, without Headrace's encoding.
Both sides leave out their start, in which they trace and compile.
"""

from pathlib import Path
from typing import Any

import numpy as np

from .base import Pair, Side
from .cnn import IMAGES, SIZE, write_photos
from .mlp import fit_rate

ROWS, COLUMNS = 1_000_000, 20


def mlp(values: Any, units: int) -> Any:
    import keras

    for width in (512, 256):
        values = keras.layers.Dense(width, "relu")(values)
    return keras.layers.Dense(units)(values)


def mlp_of_table(encoded: Any, units: int) -> Any:
    """Give the MLP only the first of each number's encoded inputs, which is the number itself."""
    return mlp(encoded[:, :: encoded.shape[1] // COLUMNS], units)


def cnn(images: Any, units: int) -> Any:
    import keras

    for width in (32, 64, 128, 256):
        images = keras.layers.Conv2D(width, 3, padding="same", activation="relu")(images)
        images = keras.layers.MaxPooling2D()(images)
    return keras.layers.Dense(units)(keras.layers.GlobalAveragePooling2D()(images))


def keras_mlp(units: int) -> Any:
    import keras

    numbers = keras.Input((COLUMNS,))
    return keras.Model(numbers, mlp(numbers, units))


def keras_cnn(units: int) -> Any:
    import keras

    pixels = keras.Input((SIZE, SIZE, 3), dtype="uint8")
    logits = cnn(keras.layers.Rescaling(1 / 255)(pixels), units)
    return keras.Model(pixels, keras.layers.Activation("linear", dtype="float32")(logits))


def sides(folder: Path, model_fn: Any, keras_model: Any, batch: int, epochs: int, precision: str) -> tuple[Side, Side]:
    """Return the two sides: `train` with `model_fn`, and `fit` of what `keras_model` builds for so many classes."""
    import keras
    import tensorflow as tf

    from headrace import load_dataset, load_model
    from headrace.components import train
    from headrace.training.devices import share_gpu_memory

    share_gpu_memory()
    dataset = load_dataset(folder / "dataset")
    split = dataset["train"]
    source = folder / "network.py"
    source.write_text(f"from {__name__} import {model_fn.__name__} as build\n")

    def ours() -> float:
        settings = {"epochs": epochs, "batch_size": batch, "patience": 0, "augment": "none", "devices": "1"}
        settings |= {"model_fn": f"{source}:build", "optimizer": "adam", "precision": precision}
        train(folder / "dataset", folder / "model", **settings)
        return float(load_model(folder / "model").manifest["training"]["examples_per_second"])

    def theirs() -> float:
        keras.config.set_dtype_policy("mixed_float16" if precision == "float16" else "float32")
        try:
            model = keras_model(len(dataset.classes))
        finally:
            keras.config.set_dtype_policy("float32")
        optimizer = keras.optimizers.Adam()
        model.compile(
            keras.optimizers.LossScaleOptimizer(optimizer) if precision == "float16" else optimizer,
            keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=["accuracy"],
            steps_per_execution=min(32, len(split) // batch),
        )
        with tf.device("CPU:0"):
            held = tf.constant(np.asarray(split.features)), tf.constant(np.asarray(split.labels))
        rows = tf.data.Dataset.range(len(split)).shuffle(len(split)).batch(batch, drop_remainder=True)
        batches = rows.map(lambda indices: tuple(tf.gather(part, indices) for part in held), tf.data.AUTOTUNE)
        return fit_rate(model, batches.prefetch(tf.data.AUTOTUNE), len(split) // batch * batch, epochs)

    return ours, theirs


def prepare_table(folder: Path, rows: int = ROWS, epochs: int = 5) -> tuple[Side, Side]:
    import polars as pl

    from headrace.components import preprocess_table

    random = np.random.default_rng(0)
    values = random.normal(size=(rows, COLUMNS))
    labels = values @ random.normal(size=COLUMNS) + random.normal(size=rows) > 0
    pl.DataFrame(values).with_columns(y=labels).write_parquet(folder / "data.parquet")
    preprocess_table(folder / "data.parquet", folder / "dataset", "y", test_size=0.01, val_size=0)
    return sides(folder, mlp_of_table, keras_mlp, 1_024, epochs, "float32")


def prepare_images(folder: Path, epochs: int = 100, precision: str = "float16") -> tuple[Side, Side]:
    from headrace.components import preprocess_images

    write_photos(folder / "photos")
    preprocess_images(folder / "photos", folder / "dataset", SIZE, test_size=0.008, val_size=0)
    return sides(folder, cnn, keras_cnn, 32, epochs, precision)


def without_gpu() -> str | None:
    import tensorflow as tf

    return None if tf.config.list_physical_devices("GPU") else "TensorFlow finds no GPU on this machine"


BASELINE = "Keras fit with its own choice of XLA, prefetching and steps_per_execution"
PAIRS = {
    "gpu-mlp": Pair(f"a 512-256 MLP on {ROWS:,} rows, on one GPU", BASELINE, None, prepare_table, obstacle=without_gpu),
    "gpu-cnn": Pair(
        f"a CNN on {IMAGES:,} images at {SIZE} px, in float16 on one GPU",
        BASELINE,
        None,
        prepare_images,
        obstacle=without_gpu,
    ),
}
