"""The networks that both sides of a pair train. They have a file of their own, so that `model_fn` can name them."""

from typing import Any

COLUMNS = 20


def plain_mlp() -> Any:
    import keras

    layers = [keras.layers.Dense(128, "relu"), keras.layers.Dense(64, "relu"), keras.layers.Dense(2)]
    return keras.Sequential([keras.Input((COLUMNS,)), *layers])


def mlp_of_table(encoded: Any, units: int) -> Any:
    """Each number's inputs start with the number itself, which is all that the baseline has."""
    return plain_mlp()(encoded[:, :: encoded.shape[1] // COLUMNS])


def small_cnn(images: Any, units: int) -> Any:
    import keras

    for width in (16, 32, 64):
        images = keras.layers.Conv2D(width, 3, strides=2, padding="same", activation="relu")(images)
    return keras.layers.Dense(units)(keras.layers.GlobalAveragePooling2D()(images))
