"""The kind audio: files or waveforms go in, and a class, tags or a number come out.

A user's sounds, in any form, are checked here and turned into the samples that an exported model takes.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from headrace import events
from headrace.datasets.dataset import Split
from headrace.errors import HeadraceError, count, listing
from headrace.formats.npy import fit_length
from headrace.formats.sounds import (
    FAR_BEYOND_ONE,
    RATES,
    Level,
    UnreadableSound,
    is_silent,
    rate_and_seconds,
    resampled,
)
from headrace.kinds.arrays.kind import array_picture
from headrace.kinds.audio.manifest import SOUNDS, AudioManifest, Mel, samples_in
from headrace.kinds.encoding import Encoding
from headrace.kinds.files.blocks import FileReader
from headrace.kinds.files.kind import FolderKind
from headrace.kinds.kind import Batch, Predictor, TensorInfo, require_unchanged
from headrace.kinds.request import Request, bad_cell, content_of, is_list, numbers_of, without_padding
from headrace.storage.paths import AnyPath
from headrace.tasks.outcome import Outputs

_SAMPLES_IN_A_BATCH = 2_000_000


@dataclass
class UnusualSounds:
    """The `InputLog` of sounds. It names those that a model cannot hear as it heard its training's."""

    mel: Mel
    cut: list[str] = field(default_factory=list)  # it hears only their start
    dull: list[str] = field(default_factory=list)  # their rate cannot hold its highest frequencies
    silent: list[str] = field(default_factory=list)

    def add(self, other: "UnusualSounds") -> None:
        """Take in the record of later inputs."""
        self.cut += other.cut
        self.dull += other.dull
        self.silent += other.silent

    def stop_or_warn(self) -> None:
        """Warn of the unusual sounds. None is a reason to stop."""
        if self.cut:
            cut = count(len(self.cut), "sound")
            events.warn(f"the model hears only the first {self.mel.seconds:.3g} s of {cut}: {listing(self.cut, 3)}.")
        if self.dull:
            dull = count(len(self.dull), "sound")
            events.warn(
                f"the model listens up to {self.mel.highest:,.0f} Hz, which the sample rate of {dull} "
                f"does not reach: {listing(self.dull, 3)}."
            )
        if self.silent:
            events.warn(f"the model hears only silence in {count(len(self.silent), 'sound')}: {listing(self.silent)}.")


class AudioKind(FolderKind[AudioManifest]):
    """Sounds, whose model takes mono samples at one rate."""

    manifest_type = AudioManifest
    file_type = SOUNDS

    def encoded_as(self, other: AudioManifest) -> dict[str, Any]:
        mel = self.info.mel
        require_unchanged("`sample_rate`", other.mel.sample_rate, mel.sample_rate)
        require_unchanged("`bands`", other.mel.bands, mel.bands)
        require_unchanged("highest frequency", other.mel.highest, mel.highest)
        return {"array": self.info.array.with_encoding_of(other.array)}

    def encoding(self) -> Encoding[AudioManifest]:
        from headrace.kinds.audio.encoding import AudioEncoding

        return AudioEncoding(self)

    @property
    def most_in_a_batch(self) -> int:
        return min(max(1, _SAMPLES_IN_A_BATCH // self.info.mel.samples), super().most_in_a_batch)

    def inputs(self) -> list[TensorInfo]:
        description = f"mono samples from -1 to 1, at {self.info.mel.sample_rate} Hz"
        return [TensorInfo(name="waveform", type=description, dtype="float32", shape=[None, None], missing="NaN")]

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        """The split may be another dataset's, at another rate."""
        mel = self.info.mel
        stored = zip(split.blobs("waveforms"), split.array("rates").tolist(), strict=True)
        sounds = (resampled(np.frombuffer(content, np.float32), rate, mel.sample_rate) for content, rate in stored)
        batches = self.in_batches(samples[: mel.samples] for samples in sounds)
        return ({"waveform": _padded(batch)} for batch in batches)

    def feed(self, data: Any) -> Iterator[Batch]:
        for batch in self.in_batches(_waveforms(data, self.info.mel)):
            names, sounds = zip(*batch, strict=True)
            yield {"waveform": _padded(sounds), "+file": np.array(names, object)}

    def new_input_log(self) -> UnusualSounds:
        return UnusualSounds(self.info.mel)

    def predict_files(
        self, model: Predictor, reader: FileReader, files: list[AnyPath]
    ) -> tuple[Iterator[Outputs], UnusualSounds]:
        log = self.new_input_log()

        def hear_file(source: Path | bytes, file: AnyPath) -> tuple[np.ndarray, UnusualSounds]:
            return _hear(source, str(file), str(file), self.info.mel)

        def sounds() -> Iterator[np.ndarray]:
            for samples, unusual in reader.map(hear_file, files, files):
                log.add(unusual)
                yield samples

        return model.predict_batches({"waveform": _padded(batch)} for batch in self.in_batches(sounds())), log

    def request_batches(self, request: Request) -> Iterator[Batch]:
        """All have one length, so that those of several requests fit in one batch."""
        mel = self.info.mel
        for batch in self.in_batches(_sent_waveforms(request.field("waveform", "audio"), mel)):
            yield {"waveform": np.stack([fit_length(samples, 0, mel.samples) for _, samples in batch])}

    def picture(self, split: Split, at: int) -> Image.Image:
        return array_picture(split, at, time_axis=0)


def _padded(sounds: Sequence[np.ndarray]) -> np.ndarray:
    """Stack sounds, with NaN after those that are shorter than the longest."""
    longest = max(map(len, sounds))
    return np.stack([fit_length(samples, 0, longest) for samples in sounds])


def _waveforms(data: Any, mel: Mel) -> Iterator[tuple[str, np.ndarray]]:
    """Yield names and samples for a file, a folder, a file's bytes, samples, (samples, rate), or a list of these."""
    return _hear_all(_named_sounds(data), mel, "sound")


def _named_sounds(data: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.shape[1] < data.shape[0]:
        raise HeadraceError(
            f"an array of shape {data.shape} is taken for many sounds. Average a sound's channels first."
        )
    has_rate = isinstance(data, tuple) and len(data) == 2 and isinstance(data[1], int | np.integer)
    is_single = has_rate or isinstance(data, str | os.PathLike | bytes) or getattr(data, "ndim", 0) == 1
    for number, item in enumerate([data] if is_single else data):
        if isinstance(item, str | os.PathLike):
            for name, file in SOUNDS.at_path(Path(item)).items():
                yield name.as_posix(), file
        else:
            yield str(number), item


def _hear_all(sounds: Iterator[tuple[str, Any]], mel: Mel, noun: str) -> Iterator[tuple[str, np.ndarray]]:
    log = UnusualSounds(mel)
    for name, sound in sounds:
        samples, unusual = _hear(sound, name, name if isinstance(sound, Path) else f"{noun} {name}", mel)
        log.add(unusual)
        yield name, samples
    log.stop_or_warn()


def _hear(sound: Any, name: str, name_in_errors: str, mel: Mel) -> tuple[np.ndarray, UnusualSounds]:
    """Return what the model hears of a file, its bytes, samples or (samples, rate), and what is unusual about it."""
    try:
        if isinstance(sound, Path | bytes):
            rate, _ = rate_and_seconds(sound)
            samples, is_cut = samples_in(sound, mel)
        else:
            if not isinstance(sound, tuple):
                sound = (sound, mel.sample_rate)
            values, rate = sound
            needed = (mel.samples + mel.sample_rate) * rate // mel.sample_rate  # what is heard, and a second more
            samples = resampled(_as_samples(np.asarray(values), mel)[:needed], rate, mel.sample_rate)
            is_cut = len(samples) > mel.samples
    except UnreadableSound as error:
        raise HeadraceError(f"{name_in_errors} cannot be read: {error}.") from None
    samples = samples[: mel.samples]
    return samples, UnusualSounds(
        mel,
        cut=[name] if is_cut else [],
        dull=[name] if rate < 2 * mel.highest else [],
        silent=[name] if is_silent(samples) else [],
    )


def _as_samples(values: np.ndarray, mel: Mel) -> np.ndarray:
    if values.ndim != 1 or values.dtype not in (np.int16, np.float32, np.float64):
        raise UnreadableSound(
            f"it has shape {values.shape} and type {values.dtype}, and not one axis of floats or int16"
        )
    if values.dtype == np.int16:
        return values.astype(np.float32) / np.float32(32_768)
    level = Level.of(values)
    if level.peak > FAR_BEYOND_ONE or (mel.rescales and (level.is_of_integers or level.is_unclear)):
        raise UnreadableSound("its samples lie far beyond -1 to 1. Divide those of 16 bits by 32,768")
    return values.astype(np.float32)


# Sounds in a request to a server


def _sent_waveforms(cells: Sequence[Any], mel: Mel) -> Iterator[tuple[str, np.ndarray]]:
    """Yield names and samples for a request's cells: a file's content, samples, or {"samples": ..., "rate": ...}."""
    sounds = ((str(position + 1), _sent_sound(cell, position)) for position, cell in enumerate(cells))
    return _hear_all(sounds, mel, "field 'waveform' of example")


def _sent_sound(cell: Any, position: int) -> Any:
    if isinstance(cell, dict) and "samples" in cell:
        rate = cell.get("rate")
        if type(rate) is not int or rate not in RATES:
            problem = f"needs a `rate` from {RATES[0]:,} to {RATES[-1]:,} beside its samples"
            raise bad_cell("waveform", position, problem)
        return _sent_samples(cell["samples"], position), rate
    if is_list(cell):
        return _sent_samples(cell, position)
    return content_of(cell, "waveform", position)


def _sent_samples(cell: Any, position: int) -> np.ndarray:
    values = numbers_of(cell, "waveform", position)
    return values if values.dtype == np.int16 else without_padding(values.astype(np.float64), 0)
