"""Training one small CNN on JPEG files. Headrace's time includes its decoding; both include tracing."""

import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from .base import Pair, Side

IMAGES, CLASSES, SIZE, BATCH, EPOCHS = 1_000, 4, 96, 32, 10


def build(images: Any, units: int) -> Any:
    import keras

    for width in (16, 32, 64):
        images = keras.layers.Conv2D(width, 3, strides=2, padding="same", activation="relu")(images)
    return keras.layers.Dense(units)(keras.layers.GlobalAveragePooling2D()(images))


def write_photos(folder: Path) -> None:
    """Smooth shapes under grain, which compress about as photographs do."""
    random = np.random.default_rng(0)
    for number in range(IMAGES):
        shapes = Image.fromarray(random.integers(0, 200, (12, 16, 3), np.uint8)).resize(
            (500, 375), Image.Resampling.BICUBIC
        )
        pixels = np.asarray(shapes, np.int16) + random.integers(-12, 12, (375, 500, 1)) + 12 * (number % CLASSES)
        (folder / str(number % CLASSES)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
            folder / f"{number % CLASSES}/{number}.jpg", quality=90
        )


def prepare(folder: Path, precision: str = "float32") -> tuple[Side, Side]:
    import keras
    import tensorflow as tf

    from headrace import load_dataset
    from headrace.components import preprocess_images
    from headrace.kinds.loading import kind_of
    from headrace.models.network.building import build_model
    from headrace.training.devices import make_strategy
    from headrace.training.input import Blocks
    from headrace.training.loop import Trainer
    from headrace.training.schedule import Schedule

    write_photos(folder / "photos")
    strategy, _ = make_strategy("1")

    def ours() -> float:
        began = time.perf_counter()
        preprocess_images(folder / "photos", folder / "dataset", SIZE, test_size=0.004, val_size=0)
        dataset = load_dataset(folder / "dataset")
        with strategy.scope():
            model, optimizer = build_model(kind_of(dataset.info).encoding(), build, precision), keras.optimizers.Adam()
        task = kind_of(dataset.info).task
        trainer = Trainer(strategy, model, optimizer, task.loss(), task.running_metrics())
        trainer.fit(Blocks(dataset["train"], BATCH, seed=0), None, Schedule(EPOCHS, 0, 1e-3))
        return EPOCHS * len(dataset["train"]) / (time.perf_counter() - began)

    def theirs() -> float:
        began = time.perf_counter()
        dataset = keras.utils.image_dataset_from_directory(folder / "photos", image_size=(SIZE, SIZE), batch_size=BATCH)
        pixels = keras.Input((SIZE, SIZE, 3))
        model = keras.Model(pixels, build(keras.layers.Rescaling(1 / 255)(pixels), CLASSES))
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
        model.fit(dataset.prefetch(tf.data.AUTOTUNE), epochs=EPOCHS, shuffle=False, verbose=0)
        return EPOCHS * IMAGES / (time.perf_counter() - began)

    return ours, theirs


def without_bfloat16() -> str | None:
    from headrace.training.devices import has_fast_bfloat16

    return None if has_fast_bfloat16() else "precision=auto is float32 here"


WORK, BASELINE = (
    f"{EPOCHS} epochs of a small CNN at {SIZE} px on {IMAGES:,} JPEGs of 500×375",
    "image_dataset_from_directory with fit",
)
PAIRS = {
    "cnn": Pair(f"{WORK}, float32", BASELINE, 1.8, prepare),
    "cnn-auto": Pair(
        f"{WORK}, precision=auto", BASELINE, 4, partial(prepare, precision="bfloat16"), obstacle=without_bfloat16
    ),
}
