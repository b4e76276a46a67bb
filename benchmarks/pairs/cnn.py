"""Training one small CNN on JPEG files. Both sides decode and trace, and Headrace's also exports its model."""

import tempfile
import time
from functools import partial
from pathlib import Path

import networks
import numpy as np
from PIL import Image

from .base import Pair, Side

IMAGES, CLASSES, SIZE, BATCH, EPOCHS = 1_000, 4, 96, 32, 10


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
    from headrace.components import preprocess_images, train

    write_photos(folder / "photos")

    def ours() -> float:
        dataset, model = (Path(tempfile.mkdtemp(dir=folder)) for _ in range(2))
        began = time.perf_counter()
        preprocess_images(folder / "photos", dataset, SIZE, test_size=0.004, val_size=0)
        train(
            dataset,
            model,
            model_fn=f"{networks.__file__}:small_cnn",
            epochs=EPOCHS,
            batch_size=BATCH,
            optimizer="adam",
            augment="none",
            precision=precision,
        )
        return EPOCHS * len(load_dataset(dataset)["train"]) / (time.perf_counter() - began)

    def theirs() -> float:
        began = time.perf_counter()
        dataset = keras.utils.image_dataset_from_directory(folder / "photos", image_size=(SIZE, SIZE), batch_size=BATCH)
        pixels = keras.Input((SIZE, SIZE, 3))
        model = keras.Model(pixels, networks.small_cnn(keras.layers.Rescaling(1 / 255)(pixels), CLASSES))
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
        f"{WORK}, precision=auto", BASELINE, 4, partial(prepare, precision="auto"), obstacle=without_bfloat16
    ),
}
