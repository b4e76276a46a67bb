"""How a dataset stores sounds: as log-mel spectrograms, which are computed here in NumPy.

`kinds.audio.encoding` computes the same inside a SavedModel.
"""

from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from headrace.datasets.manifest import Record
from headrace.formats.sounds import (
    SUFFIXES,
    level_of_file,
    read_sound,
    starts_as_sound,
)
from headrace.kinds.arrays.manifest import ArraysManifest
from headrace.kinds.files.listing import FileType

SOUNDS = FileType("sound", "WAV, FLAC or OGG", SUFFIXES, starts_as_sound)

QUIET = 1e-9  # added to each band's power, so that rounding to 16 bits is not heard
_HOP_SECONDS = 0.016
_LOWEST = 20  # hertz


class Mel(Record):
    """How a dataset's spectrograms are made from samples."""

    sample_rate: int
    samples: int  # the most that the model hears
    bands: int
    highest: float  # in hertz
    rescales: bool = False  # whether a file of floats on an integer's scale is brought to -1 to 1

    @property
    def seconds(self) -> float:
        """The length of the part of a sound that the model hears."""
        return self.samples / self.sample_rate

    @property
    def hop(self) -> int:
        """The samples from one frame's start to the next's. A frame is two hops long."""
        return round(_HOP_SECONDS * self.sample_rate)

    @property
    def frames(self) -> int:
        """The number of frames in a stored spectrogram."""
        return -(-self.samples // self.hop)

    @property
    def fft_length(self) -> int:
        """The smallest power of two that holds a frame."""
        return 1 << (2 * self.hop - 1).bit_length()

    @cached_property
    def window(self) -> np.ndarray:
        """Hann's window, scaled so that a tone has the same power at any rate."""
        return np.asarray(np.hanning(2 * self.hop + 1)[:-1] / self.hop, np.float32)

    @cached_property
    def filters(self) -> np.ndarray:
        """Triangles on HTK's mel scale, as frequencies × bands. None is narrower than the frequencies lie apart."""
        low, high = np.log1p(np.array([_LOWEST, self.highest]) / 700)
        edges = 700 * np.expm1(np.linspace(low, high, self.bands + 2))
        hertz = np.fft.rfftfreq(self.fft_length, 1 / self.sample_rate)[:, None]
        widths = np.maximum(np.diff(edges), hertz[1])
        below = widths[:-1]
        above = widths[1:]
        away = hertz - edges[1:-1]
        return np.asarray(np.maximum(0, 1 - np.where(away < 0, -away / below, away / above)), np.float32)

    def spectrogram(self, samples: np.ndarray) -> np.ndarray:
        """Return frames × bands. A frame that starts past the sound's end is NaN."""
        heard_frames = -(-len(samples) // self.hop)
        padded = np.pad(samples, (0, (heard_frames + 1) * self.hop - len(samples)))
        frames = sliding_window_view(padded, 2 * self.hop)[:: self.hop]
        spectrum = np.fft.rfft(frames * self.window, self.fft_length)
        power = spectrum.real**2 + spectrum.imag**2
        values = np.full((self.frames, self.bands), np.nan, np.float32)
        # Not by BLAS, whose sums depend on its number of threads.
        values[:heard_frames] = np.log(np.einsum("tf,fb->tb", power, self.filters) + QUIET)
        return values


class AudioManifest(ArraysManifest):
    """Sounds are stored as arrays, which `mel` makes from their waveforms."""

    mel: Mel


def samples_in(source: Path | bytes, mel: Mel) -> tuple[np.ndarray, bool]:
    """Return the samples of a file that the model hears, and whether there are more."""
    samples, is_cut = read_sound(source, mel.sample_rate, mel.samples)
    if mel.rescales:
        samples = samples / np.float32(level_of_file(source).full_scale())
    return samples, is_cut
