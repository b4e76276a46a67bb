"""The encodings of arrays and of spectrograms, with their convolutional networks.

A spectrogram is normalised and varied in the form of frames: batch × time × bands, as logarithms in units of their
spread, with NaN after its end.
"""

import math
from dataclasses import replace
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from headrace.kinds.arrays.manifest import ArraysManifest
from headrace.kinds.encoding import (
    Augment,
    Defaults,
    EncodedKind,
    Encoding,
    NetworkConfig,
    batch_for,
    epochs_for,
    standardise,
)

Info = TypeVar("Info", bound=ArraysManifest)

DRAWS = 20
_UNCHANGED = 0.2  # the share of the examples
_LOUD_RANGE = 2.2  # below the peak. What is fainter is mostly the room


class ArraysEncoding(Encoding[Info]):
    """Standardised channels, and convolutions along the time axis."""

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 40_000, 20, 100)
        batch_size = batch_for(self.training_examples, 16, 128)
        return Defaults(epochs, batch_size, learning_rate=2e-3, weight_decay=0.1, patience=self.default_patience)

    def stock_config(self) -> NetworkConfig:
        return replace(super().stock_config(), architecture="cnn_1d", widths=[64, 96, 128])

    def stored_input(self) -> Any:
        return keras.Input(self.info.array.shape, name="array")

    def _steps(self, stored: Any) -> Any:
        """Reshape to batch × time × channels, where all the other axes are the channels."""
        array = self.info.array
        steps = ops.moveaxis(stored, array.time_axis + 1, 1) if array.time_axis else stored
        return ops.reshape(steps, (-1, array.length, math.prod(array.shape) // array.length))

    def encode(self, stored: Any) -> Any:
        """Standardise the channels, and put zero for padding."""
        scaled = standardise(self._steps(stored), self.info.array)
        return ops.where(ops.isnan(scaled), 0.0, scaled)

    def stock_network(self, encoded: Any, units: int) -> Any:
        def convolve(hidden: Any, width: int, kernel: int, strides: int) -> Any:
            layer = keras.layers.Conv1D(
                width, kernel, strides, "same", activation="relu", kernel_initializer="he_normal"
            )
            return layer(hidden)

        hidden = encoded
        while hidden.shape[1] > 512:  # raw signals are long and narrow
            hidden = convolve(hidden, 32, 15, 4)
        hidden = convolve(hidden, 64, 5, 1)
        for width in self.config.widths:
            hidden = convolve(hidden, width, 5, 2)
        while hidden.shape[1] > 24:
            hidden = convolve(hidden, 128, 3, 2)
        pooled = [keras.layers.GlobalAveragePooling1D()(hidden), keras.layers.GlobalMaxPooling1D()(hidden)]
        if self.info.array.fixed:  # the axis may not be time at all, so position may matter
            pooled.append(keras.layers.Dense(128, activation="relu")(keras.layers.Flatten()(hidden)))
        hidden = keras.layers.Concatenate()(pooled)
        if self.label.classes:
            hidden = keras.layers.LayerNormalization()(hidden)
        return keras.layers.Dense(units, kernel_initializer="zeros")(hidden)

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        array = self.info.array
        axis = array.time_axis + 1
        cropped = raw["array"][(slice(None),) * axis + (slice(array.length),)]
        padding = [[0, 0] for _ in range(len(array.shape) + 1)]
        padding[axis][1] = array.length - tf.shape(cropped)[axis]
        return tf.ensure_shape(tf.pad(cropped, padding, constant_values=np.nan), [None, *array.shape])


class SpectrogramEncoding(ArraysEncoding[Info]):
    """For spectrograms. What tells one voice or microphone from another is removed, or varied until it says nothing."""

    def __init__(self, kind: EncodedKind[Info]) -> None:
        super().__init__(kind)
        assert self.info.array.spectrogram
        self._spectrogram = self.info.array.spectrogram
        self.draws = DRAWS if self.label.classes else 0  # a number may well be a pitch or a length

    def defaults(self) -> Defaults:
        epochs = epochs_for(self.training_examples, 30_000, 12, 100)
        batch_size = batch_for(self.training_examples, 16, 64)
        # A few held-out voices would pick an epoch by luck, so the decay runs its course.
        return Defaults(epochs, batch_size, learning_rate=3e-3, weight_decay=0.1, patience=0)

    def stock_config(self) -> NetworkConfig:
        return replace(
            super().stock_config(),
            architecture="spectrogram_cnn",
            widths=[32, 96, 128],
            label_smoothing=0.1,
            augmentation={"pitch": 0.08, "tempo": 0.25, "colour": 0.3},
            # Where the classes do differ by pitch or tempo, these epochs teach it exactly.
            unvaried_share=0.25,
        )

    def _frames(self, stored: Any) -> Any:
        """Return batch × time × bands, as logarithms in units of their spread."""
        steps = self._steps(stored)
        if self._spectrogram.offset:
            steps = ops.log(ops.abs(steps) + self._spectrogram.offset)
        return steps / self._spectrogram.spread

    def stock_input(self, stored: Any) -> Any:
        return self._frames(stored)

    def augmenter(self, augment: str) -> Augment:
        array = self.info.array
        offset = self._spectrogram.offset
        other_sizes = [size for axis, size in enumerate(array.shape) if axis != array.time_axis]

        def change(stored: Any, labels: Any, draws: Any) -> tuple[Any, Any]:
            varied = vary(self._frames(stored), draws, **self.config.augmentation)
            frames = varied * self._spectrogram.spread
            if offset:
                frames = tf.abs(tf.exp(frames) - offset)
            steps = tf.reshape(frames, (-1, array.length, *other_sizes))
            return ops.moveaxis(steps, 1, array.time_axis + 1), labels

        return change

    def stock_network(self, encoded: Any, units: int) -> Any:
        """Convolve over time and frequency, which a shift in pitch disturbs little, and then over time."""
        layers = keras.layers
        usual = {"padding": "same", "activation": "relu", "kernel_initializer": "he_normal"}
        plane_width, band_width, time_width = self.config.widths
        views, peak = _normalised(encoded)
        stride = math.ceil(encoded.shape[2] / 40)
        hidden = layers.Conv2D(16, (5, max(5, 2 * stride + 1)), (2, stride), **usual)(views)
        for pool in ((1, 2), (2, 2)):
            hidden = layers.Conv2D(plane_width, 3, **usual)(layers.MaxPooling2D(pool, padding="same")(hidden))
        hidden = layers.MaxPooling2D((1, 2), padding="same")(hidden)
        hidden = layers.Conv1D(band_width, 3, **usual)(layers.Reshape((hidden.shape[1], -1))(hidden))
        hidden = layers.Conv1D(time_width, 5, 2, **usual)(hidden)
        while hidden.shape[1] > 32:
            hidden = layers.Conv1D(time_width, 3, 2, **usual)(hidden)
        pooled = [layers.GlobalAveragePooling1D()(hidden), layers.GlobalMaxPooling1D()(hidden)]
        if self.info.array.fixed:
            pooled.append(layers.Dense(64, activation="relu")(layers.Flatten()(hidden)))
        features = layers.Concatenate()(pooled)
        if self.label.classes:
            features = layers.LayerNormalization()(features)
        # All else is blind to loudness, which may be what the label is about.
        usual_peak = self._spectrogram.peak / self._spectrogram.spread
        loudness = layers.Dense(16, "relu", kernel_initializer="he_normal")(peak - usual_peak)
        return layers.Dense(units, kernel_initializer="zeros")(layers.Concatenate()([features, loudness]))


def _normalised(frames: Any) -> tuple[Any, Any]:
    """Return three views as channels, and the peak that each is measured from, in Keras ops.

    They are the loud part; the same less its mean spectrum, which holds the voice and the microphone; and all of it.
    """
    is_past_end = ops.isnan(frames)
    heard = ops.cast(ops.logical_not(is_past_end), "float32")
    frames = ops.where(is_past_end, -1e4, frames)
    peak = ops.max(frames, axis=(1, 2), keepdims=True)
    loud = ops.maximum(frames - peak, -_LOUD_RANGE)
    weights = heard * ops.exp(ops.max(loud, axis=2, keepdims=True))
    mean = ops.sum(loud * weights, axis=1, keepdims=True) / (ops.sum(weights, axis=1, keepdims=True) + 1e-6)
    views = [0.7 * (loud + _LOUD_RANGE), 1.5 * (loud - mean), 0.3 * (ops.maximum(frames - peak, -20.0) + 2)]
    return ops.stack([view * heard for view in views], axis=-1), peak[:, 0]


def vary(frames: Any, draws: Any, pitch: float, tempo: float, colour: float) -> Any:
    """Vary each example, as another speaker might sound through another microphone and in noise.

    `pitch`, `tempo` and `colour` say how far each is changed at most.
    """
    chance = tf.unstack(draws[..., None, None], DRAWS, axis=1)  # each from 0 to 1
    signed = tf.unstack((2 * draws - 1)[..., None, None], DRAWS, axis=1)  # the same, from -1 to 1
    height = np.linspace(0, 1, frames.shape[2], dtype=np.float32)
    moment = np.arange(frames.shape[1], dtype=np.float32)[:, None]
    heard = tf.cast(~tf.math.is_nan(frames[:, :, :1]), tf.float32)
    values = tf.where(heard > 0, frames, 0.0)
    length = tf.reduce_sum(heard, axis=1, keepdims=True)

    # Bend the pitch.
    bend = 0.8 * signed[1] * np.sqrt(height) + 0.3 * signed[2] * np.sin(np.pi * height)
    bend += 0.2 * signed[3] * np.sin(2 * np.pi * height)
    positions = tf.clip_by_value(height + pitch * bend, 0, 1) * (len(height) - 1)
    values = values @ tf.nn.relu(1 - tf.abs(positions - np.arange(len(height), dtype=np.float32)[:, None]))

    # Change the tempo, and trim the start and the end.
    positions = moment * tf.exp(tempo * signed[4]) + 0.12 * (length - 1) * chance[5] ** 2
    end = tf.maximum((length - 1) * (1 - 0.15 * chance[6] ** 2), positions[:, :1])
    values = _resampled(values, tf.minimum(positions, end))
    heard = tf.cast(positions <= end, tf.float32)

    # Colour the spectrum as a microphone does, and add a floor of noise.
    waves = np.arange(1, 7, dtype=np.float32)[:, None]
    values += colour * ((2 * draws[:, 7:13] - 1) @ (np.cos(np.pi * waves * height) / np.sqrt(waves)))[:, None]
    noise = tf.reduce_max(values, axis=(1, 2), keepdims=True) - 1.5 - 3 * chance[13] - 0.5 * signed[14] * (height - 0.5)
    values = noise + 0.25 * tf.nn.softplus(4 * (values - noise))

    # Hide a band and a moment.
    mean = tf.reduce_sum(values * heard, axis=1, keepdims=True) / tf.reduce_sum(heard, axis=1, keepdims=True)
    in_band = tf.cast(tf.abs(height - chance[15]) < 0.08 * chance[16], tf.float32)
    in_moment = tf.cast(tf.abs(moment - length * chance[17]) < 0.07 * length * chance[18], tf.float32)
    values += (mean - values) * tf.maximum(in_band, in_moment)
    return tf.where(chance[0] < _UNCHANGED, frames, tf.where(heard > 0, values, np.nan))


def _resampled(values: Any, positions: Any) -> Any:
    """Interpolate each example's frames at these positions, which are batch × time × 1."""
    count, length, bands = values.shape
    rows = tf.reshape(values, (-1, bands))
    first_rows = np.arange(count)[:, None] * length
    before = tf.gather(rows, tf.cast(tf.floor(positions[..., 0]), tf.int64) + first_rows)
    after = tf.gather(rows, tf.cast(tf.math.ceil(positions[..., 0]), tf.int64) + first_rows)
    return before + (after - before) * (positions - tf.floor(positions))
