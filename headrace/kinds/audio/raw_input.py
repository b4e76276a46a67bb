"""From a user's sounds, in any form, to the samples that an exported model takes."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.sounds import (
    FAR_BEYOND_ONE,
    RATES,
    SUFFIXES,
    Level,
    Unreadable,
    is_silent,
    level_of_file,
    rate_and_seconds,
    read_sound,
    resampled,
    starts_as_sound,
)
from headrace.kinds.audio.mel import Mel
from headrace.kinds.files.folders import FileType
from headrace.kinds.files.tree import Tree
from headrace.kinds.request import bad_cell, content_of, is_list, numbers_of, without_padding

SOUNDS = FileType("sound", "WAV, FLAC or OGG", SUFFIXES, starts_as_sound)


def waveforms(data: Any, mel: Mel) -> Iterator[tuple[str, np.ndarray]]:
    """A name and samples for a file, a folder, a file's bytes, samples, (samples, rate), or a list of these."""
    return _read(_items(data), mel, "sound")


def sent_waveforms(cells: Sequence[Any], mel: Mel) -> Iterator[tuple[str, np.ndarray]]:
    """From a request: a file's content, samples, or {"samples": ..., "rate": ...}."""
    return _read(((str(at + 1), _sent(cell, at)) for at, cell in enumerate(cells)), mel, "field 'waveform' of example")


def _sent(cell: Any, at: int) -> Any:
    if isinstance(cell, dict) and "samples" in cell:
        if type(rate := cell.get("rate")) is not int or rate not in RATES:
            raise bad_cell("waveform", at, f"needs a `rate` from {RATES[0]:,} to {RATES[-1]:,} beside its samples")
        return _sent_samples(cell["samples"], at), rate
    return _sent_samples(cell, at) if is_list(cell) else content_of(cell, "waveform", at)


def _sent_samples(cell: Any, at: int) -> np.ndarray:
    values = numbers_of(cell, "waveform", at)
    return values if values.dtype == np.int16 else without_padding(values.astype(np.float64), 0)


@dataclass
class Unheard:
    """The names of the sounds that the model hears only in part, that lack its highest frequencies, or are silent."""

    cut: list[str] = field(default_factory=list)
    dull: list[str] = field(default_factory=list)
    silent: list[str] = field(default_factory=list)

    def add(self, other: "Unheard") -> None:
        self.cut += other.cut
        self.dull += other.dull
        self.silent += other.silent

    def warn(self, mel: Mel) -> None:
        if cut := self.cut:
            seconds = mel.samples / mel.sample_rate
            events.warn(
                f"the model hears only the first {seconds:.3g} s of {count(len(cut), 'sound')}: {listing(cut, 3)}."
            )
        if dull := self.dull:
            events.warn(
                f"the model listens up to {mel.highest:,.0f} Hz, which the sample rate of {count(len(dull), 'sound')} "
                f"does not reach: {listing(dull, 3)}."
            )
        if self.silent:
            events.warn(f"the model hears only silence in {count(len(self.silent), 'sound')}: {listing(self.silent)}.")


def samples_in(source: Path | bytes, mel: Mel) -> tuple[np.ndarray, bool]:
    """The samples of a file that the model hears, and whether there are more."""
    samples, is_cut = read_sound(source, mel.sample_rate, mel.samples)
    if mel.rescales:
        samples = samples / np.float32(level_of_file(source).full_scale())
    return samples, is_cut


def hear(item: Any, name: str, what: str, mel: Mel) -> tuple[np.ndarray, Unheard]:
    """`name` stands for it in a warning, and `what` in an error."""
    try:
        if isinstance(item, Path | bytes):
            rate = rate_and_seconds(item)[0]
            samples, is_cut = samples_in(item, mel)
        else:
            given, rate = item if isinstance(item, tuple) else (item, mel.sample_rate)
            heard = (mel.samples + mel.sample_rate) * rate // mel.sample_rate  # and a second more
            samples = resampled(_as_samples(np.asarray(given), mel)[:heard], rate, mel.sample_rate)
            is_cut = len(samples) > mel.samples
    except Unreadable as error:
        raise HeadraceError(f"{what} cannot be read: {error}.") from None
    samples = samples[: mel.samples]
    return samples, Unheard(
        cut=[name] if is_cut else [],
        dull=[name] if rate < 2 * mel.highest else [],
        silent=[name] if is_silent(samples) else [],
    )


def _read(items: Iterator[tuple[str, Any]], mel: Mel, noun: str) -> Iterator[tuple[str, np.ndarray]]:
    unheard = Unheard()
    for name, item in items:
        samples, own = hear(item, name, name if isinstance(item, Path) else f"{noun} {name}", mel)
        unheard.add(own)
        yield name, samples
    unheard.warn(mel)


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
            yield from ((name.as_posix(), path / name) for name in SOUNDS.in_folder(Tree.at(path)))
        elif not path.is_file():
            raise HeadraceError(f"{path} does not exist.")
        else:
            yield path.as_posix(), path


def _as_samples(values: np.ndarray, mel: Mel) -> np.ndarray:
    if values.ndim != 1 or values.dtype not in (np.int16, np.float32, np.float64):
        raise Unreadable(f"it has shape {values.shape} and type {values.dtype}, and not one axis of floats or int16")
    if values.dtype == np.int16:
        return values.astype(np.float32) / np.float32(32_768)
    level = Level.of(values)
    if level.peak > FAR_BEYOND_ONE or (mel.rescales and (level.is_of_integers or level.is_unclear)):
        raise Unreadable("its samples lie far beyond -1 to 1. Divide those of 16 bits by 32,768")
    return values.astype(np.float32)
