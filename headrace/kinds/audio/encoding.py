"""Turning a waveform into its spectrogram, inside the SavedModel. It must agree with `Mel.spectrogram`."""

from typing import Any

import numpy as np
import tensorflow as tf

from headrace.kinds.arrays.encoding import SpectrogramEncoding
from headrace.kinds.audio.manifest import QUIET, AudioManifest


class AudioEncoding(SpectrogramEncoding[AudioManifest]):
    """The encoding of spectrograms, which it first makes from waveforms."""

    def prepare(self, module: Any, raw: dict[str, Any]) -> Any:
        mel = self.info.mel
        heard = raw["waveform"][:, : mel.samples]
        missing = (mel.frames + 1) * mel.hop - tf.shape(heard)[1]
        padded = tf.pad(heard, [(0, 0), (0, missing)], constant_values=np.nan)
        hops = tf.reshape(padded, (-1, mel.frames + 1, mel.hop))
        is_past_end = tf.reduce_all(tf.math.is_nan(hops[:, :-1]), axis=-1, keepdims=True)
        hops = tf.where(tf.math.is_nan(hops), 0.0, hops)
        frames = tf.concat([hops[:, :-1], hops[:, 1:]], axis=-1)
        spectrum = tf.signal.rfft(frames * mel.window, [mel.fft_length])
        power = tf.square(tf.math.real(spectrum)) + tf.square(tf.math.imag(spectrum))
        return tf.where(is_past_end, np.nan, tf.math.log(power @ mel.filters + QUIET))
