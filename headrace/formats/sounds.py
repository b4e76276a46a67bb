"""Decoding a sound file to mono samples at one rate."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np

from headrace.errors import require

# The last three cannot be read. They are named as unusable, and not passed over.
SUFFIXES = {".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".m4a", ".aac", ".wma"}
_STARTS = (b"fLaC", b"OggS")
RATES = range(1_000, 768_001)
_BLOCK = 1 << 18
_LOUDEST = 1e10


class Unreadable(Exception):
    """A sound that cannot be used. The text says why."""


def starts_as_sound(file: IO[bytes]) -> bool:
    start = file.read(12)
    return start.startswith(_STARTS) or start[8:] == b"WAVE"


@contextmanager
def _opened(source: Path | bytes) -> Iterator[Any]:
    require("soundfile", "reading sounds")
    import soundfile

    try:
        with soundfile.SoundFile(io.BytesIO(source) if isinstance(source, bytes) else os.fsencode(source)) as sound:
            if sound.samplerate not in RATES:
                raise Unreadable(f"its sample rate is {sound.samplerate:,}")
            yield sound
    except soundfile.LibsndfileError as error:
        raise Unreadable(f"not a whole WAV, FLAC or OGG file: {error.error_string.rstrip('.').lower()}") from None


def rate_and_seconds(source: Path | bytes) -> tuple[int, float]:
    with _opened(source) as sound:
        return sound.samplerate, sound.frames / sound.samplerate


def read_sound(source: Path | bytes, rate: int, most: int) -> tuple[np.ndarray, bool]:
    """The first `most` samples as float32, with the channels averaged, and whether there are more."""
    with _opened(source) as sound:
        # A little more than is kept, since resampling looks ahead.
        wanted, pieces = (most + rate // 10) * sound.samplerate // rate + 1, [np.zeros(0, np.float32)]
        while wanted > 0 and len(block := sound.read(min(wanted, _BLOCK), "float32", always_2d=True)):
            pieces.append(block.mean(axis=1))
            wanted -= len(block)
        samples = resampled(np.concatenate(pieces), sound.samplerate, rate)
    return samples[:most], len(samples) > most


def resampled(samples: np.ndarray, own_rate: int, rate: int) -> np.ndarray:
    if not np.isfinite(samples).all() or np.abs(samples).max(initial=0) > _LOUDEST:
        raise Unreadable("it holds NaN or infinite samples")
    if own_rate != rate:
        require("soxr", "resampling a sound")
        import soxr

        samples = soxr.resample(samples, own_rate, rate)
    if not len(samples):
        raise Unreadable("it has no samples")
    return samples
