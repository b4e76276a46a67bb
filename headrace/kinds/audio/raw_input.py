"""From a user's sounds, in any form, to the samples that an exported model takes."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.sounds import Unreadable, is_sound, rate_and_seconds, read_sound, resampled
from headrace.kinds.audio.mel import Mel
from headrace.kinds.files.folders import FileType

SOUNDS = FileType("sound", "WAV, FLAC or OGG", is_sound)


def waveforms(data: Any, mel: Mel) -> Iterator[tuple[str, np.ndarray]]:
    """A name and samples for a file, a folder, a file's bytes, samples, (samples, rate), or a list of these."""
    cut, dull = [], []
    for name, item in _items(data):
        try:
            if isinstance(item, Path | bytes):
                rate, (samples, is_cut) = rate_and_seconds(item)[0], read_sound(item, mel.sample_rate, mel.samples)
            else:
                given, rate = item if isinstance(item, tuple) else (item, mel.sample_rate)
                samples = resampled(_as_samples(np.asarray(given)), rate, mel.sample_rate)
                is_cut = len(samples) > mel.samples
        except Unreadable as error:
            what = name if isinstance(item, Path) else f"sound {name}"
            raise HeadraceError(f"{what} cannot be read: {error}.") from None
        if is_cut:
            cut.append(name)
        if rate < 2 * mel.highest:
            dull.append(name)
        yield name, samples[: mel.samples]
    if cut:
        seconds = mel.samples / mel.sample_rate
        events.warn(f"the model hears only the first {seconds:.3g} s of {count(len(cut), 'sound')}: {listing(cut, 3)}.")
    if dull:
        events.warn(
            f"the model listens up to {mel.highest:,.0f} Hz, which the sample rate of {count(len(dull), 'sound')} "
            f"does not reach: {listing(dull, 3)}."
        )


def _items(data: Any) -> Iterator[tuple[str, Any]]:
    is_pair = isinstance(data, tuple) and len(data) == 2 and isinstance(data[1], int | np.integer)
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.shape[1] < data.shape[0]:
        raise HeadraceError(
            f"an array of shape {data.shape} is taken for many sounds. Average a sound's channels first."
        )
    single = is_pair or isinstance(data, str | os.PathLike | bytes) or getattr(data, "ndim", 0) == 1
    for number, item in enumerate([data] if single else data):
        if not isinstance(item, str | os.PathLike):
            yield str(number), item
        elif (path := Path(item)).is_dir():
            yield from ((name.as_posix(), path / name) for name in SOUNDS.in_folder(path))
        elif not path.is_file():
            raise HeadraceError(f"{path} does not exist.")
        else:
            yield path.as_posix(), path


def _as_samples(values: np.ndarray) -> np.ndarray:
    if values.ndim != 1 or values.dtype not in (np.int16, np.float32, np.float64):
        raise Unreadable(f"it has shape {values.shape} and type {values.dtype}, and not one axis of floats or int16")
    if values.dtype != np.int16 and np.abs(values).max(initial=0) > 100:
        raise Unreadable("its samples lie far beyond -1 to 1. Divide those of 16 bits by 32,768")
    return values.astype(np.float32) / np.float32(32_768 if values.dtype == np.int16 else 1)
