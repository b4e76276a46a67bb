"""Decoding a sound file to mono samples at one rate."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from headrace.errors import require

# The last three cannot be read. They are named as unusable, and not passed over.
SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".wma"}
_MAGIC_BYTES = (b"fLaC", b"OggS")
RATES = range(1_000, 768_001)
_SAMPLES_AT_ONCE = 1 << 18
_LOUDEST = 1e10
_HEADROOM = 16  # a file of floats may go beyond 1, but hardly by more than these 24 dB
FAR_BEYOND_ONE = 100
_INTEGER_SCALES = (2.0**15, 2.0**23, 2.0**31)
_SILENT = 2.5 / 2**15  # the range of 16-bit samples that hold only dither


class UnreadableSound(Exception):
    """A sound that cannot be used. The text says why."""


class Level(NamedTuple):
    """The peak of a sound's samples, and whether all are whole numbers, which together tell their scale.

    Some programs store samples of 16 bits as floats, undivided.
    """

    peak: float = 1.0
    are_whole: bool = False

    @classmethod
    def of(cls, samples: np.ndarray) -> "Level":
        """Measure these samples."""
        return cls(float(np.abs(samples).max(initial=0)), np.array_equal(samples, np.rint(samples)))

    @property
    def is_of_integers(self) -> bool:
        """Whether the samples are on an integer's scale, and not on that of -1 to 1."""
        return self.peak > FAR_BEYOND_ONE or (self.are_whole and self.peak > 1)

    @property
    def is_unclear(self) -> bool:
        """Whether it is too loud for the scale of -1 to 1, and too quiet to be sure of an integer's."""
        return self.peak > _HEADROOM and not self.is_of_integers

    def full_scale(self) -> float:
        """Return what to divide the samples by, to bring them to -1 to 1."""
        if self.is_unclear:
            raise UnreadableSound(f"its samples reach {self.peak:.3g}, on an unclear scale. Store them from -1 to 1")
        if not self.is_of_integers:
            return 1.0
        return next((scale for scale in _INTEGER_SCALES if self.peak <= 2 * scale), _INTEGER_SCALES[-1])


def is_silent(samples: np.ndarray) -> bool:
    """Tell whether the samples vary by no more than dither does."""
    return bool(np.ptp(samples) <= _SILENT)


def starts_as_sound(file: IO[bytes]) -> bool:
    """Tell by its first bytes whether a file is WAV, FLAC or OGG."""
    start = file.read(12)
    return start.startswith(_MAGIC_BYTES) or start[8:] == b"WAVE"


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Any]:
    require("soundfile", "reading sounds")
    import soundfile

    file = io.BytesIO(source) if isinstance(source, bytes) else os.fsencode(source)
    try:
        with soundfile.SoundFile(file) as sound:
            if sound.samplerate not in RATES:
                raise UnreadableSound(f"its sample rate is {sound.samplerate:,}")
            yield sound
    except soundfile.LibsndfileError as error:
        raise UnreadableSound(f"not a whole WAV, FLAC or OGG file: {error.error_string.rstrip('.').lower()}") from None


def rate_and_seconds(source: Path | bytes) -> tuple[int, float]:
    """Read a file's sample rate and length from its header."""
    with _opened(source) as sound:
        return sound.samplerate, sound.frames / sound.samplerate


def level_of_file(source: Path | bytes) -> Level:
    """Measure a whole file. Only one of floats is read for this, since all others are decoded to -1 to 1."""
    with _opened(source) as sound:
        if sound.subtype not in ("FLOAT", "DOUBLE"):
            return Level()
        level = Level(0.0, True)
        while True:
            block = sound.read(_SAMPLES_AT_ONCE, "float32")
            if not len(block):
                return level
            in_block = Level.of(block)
            level = Level(max(level.peak, in_block.peak), level.are_whole and in_block.are_whole)


def read_sound(source: Path | bytes, rate: int, most: int) -> tuple[np.ndarray, bool]:
    """Return the first `most` samples as float32, with the channels averaged, and whether there are more."""
    with _opened(source) as sound:
        # A little more than is kept, since resampling looks ahead.
        wanted = (most + rate // 10) * sound.samplerate // rate + 1
        blocks = [np.zeros(0, np.float32)]
        while wanted > 0:
            block = sound.read(min(wanted, _SAMPLES_AT_ONCE), "float32", always_2d=True)
            if not len(block):
                break
            blocks.append(block.mean(axis=1))
            wanted -= len(block)
        samples = resampled(np.concatenate(blocks), sound.samplerate, rate)
    return samples[:most], len(samples) > most


def resampled(samples: np.ndarray, old_rate: int, rate: int) -> np.ndarray:
    """Bring samples to `rate`, and raise `UnreadableSound` if there are none or some are not finite."""
    if not np.isfinite(samples).all() or np.abs(samples).max(initial=0) > _LOUDEST:
        raise UnreadableSound("it holds NaN or infinite samples")
    if old_rate != rate:
        require("soxr", "resampling a sound")
        import soxr

        samples = soxr.resample(samples, old_rate, rate)
    if not len(samples):
        raise UnreadableSound("it has no samples")
    return samples
