"""From labelled sound files to a dataset. Each is decoded twice: to check it, and then to store it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from headrace import events
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.marks import name_marks
from headrace.datasets.shard_writer import ShardWriter
from headrace.datasets.splits import SPLITS, TRAIN, Shares, Splits
from headrace.datasets.writer import DatasetWriter
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count, listing
from headrace.formats.sounds import Level, Unreadable, is_silent, level_of_file, rate_and_seconds, read_sound
from headrace.kinds.arrays.frames import Frames, Sampling
from headrace.kinds.arrays.kind import ArrayInfo
from headrace.kinds.arrays.spectrograms import SpectrogramSample
from headrace.kinds.audio.kind import AudioManifest
from headrace.kinds.audio.mel import Mel
from headrace.kinds.audio.raw_input import SOUNDS, samples_in
from headrace.kinds.files.blocks import Reader, map_files
from headrace.kinds.files.folders import report_unusable
from headrace.kinds.files.labelled import LabelledFiles
from headrace.kinds.files.labels import LabelSource, labelled_files
from headrace.kinds.files.storing import Facts, write_shards
from headrace.kinds.files.tree import Tree, trees_at
from headrace.storage.places import Place

_MIXED_RATE = 16_000
_LONGEST_DEFAULT = 30  # seconds, which is also how much of a sound its key is made from
_CLEAR = 0.9  # of the frequencies that a rate can hold: resampling dulls the rest


@dataclass(frozen=True)
class Framing:
    sample_rate: int | None
    seconds: float | None
    bands: int


@dataclass(frozen=True)
class _Sound:
    key: int  # of its own samples, so that no setting moves it to another split
    rate: int
    seconds: float
    level: Level
    is_silent: bool


def preprocess(
    data: Place,
    given: Mapping[str, Place],
    source: LabelSource,
    engine: Engine,
    destination: Destination,
    framing: Framing,
    max_unusable: float,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    with events.collecting_warnings() as warnings, DatasetWriter(destination) as writer:
        folder = Tree.at(data, engine)
        found = labelled_files(folder, trees_at(given, engine), SOUNDS, source)
        checked = map_files(engine, _checked, [file.path for file in found.files], "checking sounds")
        rescales = _are_on_usual_scales(checked)
        checked = _without_silence(found, _without_unclear_scales(checked) if rescales else checked)
        faults = {
            str(file.name): each for file, each in zip(found.files, checked, strict=True) if isinstance(each, str)
        }
        report_unusable(found.problems | faults, len(checked) + len(found.problems), max_unusable)
        kept = np.flatnonzero([isinstance(each, _Sound) for each in checked])
        files, sounds = found.only(kept), [each for each in checked if isinstance(each, _Sound)]
        keys = np.array([each.key for each in sounds], np.uint64)
        rates, seconds = np.array([each.rate for each in sounds]), np.array([each.seconds for each in sounds])
        files = files.with_found_group(keys)
        splits = files.split(keys, keys, shares, seed, folder.name)
        mel = _fit_mel(framing, rates[splits == TRAIN], seconds[splits == TRAIN], rescales)
        _announce(mel, rates, seconds)
        rows = files.rows_with({"seconds": seconds, "sample_rate": rates})
        own = {"keys": keys, "source_rows": kept, "rates": np.full(len(kept), mel.sample_rate)}
        facts = Facts(splits, files.arrays | own, rows, name_marks(rows["file"]))
        array = _write_sounds(writer, engine, facts, [file.path for file in files.files], seconds, mel)
        manifest = AudioManifest(
            kind="audio",
            shapes=writer.shapes(array.shape, list(files.arrays["labels"].shape[1:])),
            **files.manifest_fields(splits, seed),
            array=array,
            mel=mel,
            columns=rows.columns,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _checked(source: Path | bytes) -> _Sound | str:
    try:
        rate, seconds = rate_and_seconds(source)
        samples, has_more = read_sound(source, rate, _LONGEST_DEFAULT * rate)
        level = level_of_file(source)
    except Unreadable as error:
        return str(error)
    key = xxhash.xxh3_64_intdigest(samples.tobytes())
    return _Sound(key, rate, seconds if has_more else len(samples) / rate, level, is_silent(samples))


def _are_on_usual_scales(checked: list[_Sound | str]) -> bool:
    """False for measurements in units of their own, such as pascals, where dividing the loudest would distort them."""
    levels = [sound.level for sound in checked if isinstance(sound, _Sound)]
    in_between = sum(level.peak > 2 and not level.is_of_integers for level in levels)
    if in_between > 0.2 * len(levels):
        events.note("many sounds go far beyond -1 to 1, so all are taken in the units that they have")
        return False
    if undivided := sum(level.is_of_integers for level in levels):
        events.note(f"brought to -1 to 1: {count(undivided, 'sound')} with floats on the scale of integers")
    return True


def _without_unclear_scales(checked: list[_Sound | str]) -> list[_Sound | str]:
    def judged(sound: _Sound) -> _Sound | str:
        try:
            sound.level.full_scale()
        except Unreadable as error:
            return str(error)
        return sound

    return [judged(sound) if isinstance(sound, _Sound) else sound for sound in checked]


def _without_silence(files: LabelledFiles, checked: list[_Sound | str]) -> list[_Sound | str]:
    """A silent file is a failed recording, unless silence is what its label stands for."""
    silent = np.array([isinstance(sound, _Sound) and sound.is_silent for sound in checked])
    has_failed = np.zeros(len(silent), bool)
    if files.label.task == "classification":
        classes = files.arrays["labels"]
        silent_share = np.bincount(classes, silent)[classes] / np.bincount(classes)[classes]
        has_failed = silent & (silent_share < 0.5)
    if kept := [files.files[position].name for position in np.flatnonzero(silent & ~has_failed)]:
        events.warn(f"kept {count(len(kept), 'silent sound')}, since the label may stand for silence: {listing(kept)}.")
    return ["it is silent" if failed else sound for sound, failed in zip(checked, has_failed, strict=True)]


def _fit_mel(framing: Framing, rates: np.ndarray, seconds: np.ndarray, rescales: bool) -> Mel:
    """The bands stop where the lower rates do. Else the model could tell a file's rate, and learn its class by that."""
    low, high = (int(each) for each in np.quantile(rates, [0.05, 0.95], method="nearest"))
    rate = framing.sample_rate or (low if low == high else max(low, _MIXED_RATE))
    length = framing.seconds or min(_LONGEST_DEFAULT, float(np.quantile(seconds, 0.99, method="higher")))
    highest = _CLEAR * (framing.sample_rate or low) / 2
    samples = math.ceil(max(length, 0.05) * rate)
    return Mel(sample_rate=rate, samples=samples, bands=framing.bands, highest=highest, rescales=rescales)


def _announce(mel: Mel, rates: np.ndarray, seconds: np.ndarray) -> None:
    found = listing(rate for rate, _ in Counter(rates.tolist()).most_common())
    events.note(
        f"sounds at {found} Hz; the model takes {mel.sample_rate} Hz, and listens up to {mel.highest:.0f} Hz "
        "(`sample_rate` overrides)"
    )
    heard = mel.samples / mel.sample_rate
    cut = int((seconds > heard + 1e-3).sum())
    text = f"the sounds last {seconds.min():.3g} to {seconds.max():.3g} s, and the first {heard:.3g} s are heard"
    if cut > 0.05 * len(seconds):
        events.warn(f"{text}, which cuts {count(cut, 'sound')} short. `seconds` overrides.")
    else:
        events.note(text)


def _write_sounds(
    writer: DatasetWriter, engine: Engine, facts: Facts, files: list[Place], seconds: np.ndarray, mel: Mel
) -> ArrayInfo:
    samples = np.minimum(np.round(seconds * mel.sample_rate), mel.samples).astype(np.int64)
    sampling, frames = Sampling.of(-(-samples // mel.hop), facts.splits, mel.bands), Frames()
    for own in write_shards(
        writer,
        engine,
        facts,
        4 * (mel.frames * mel.bands + np.where(facts.splits > TRAIN, samples, 0)),
        lambda chosen: ([files[at] for at in chosen], sampling[chosen]),
        partial(_store, mel),
        "spectrograms",
    ):
        frames.merge(own)
    shape, spectrogram = [mel.frames, mel.bands], SpectrogramSample(frames.sample).fitted(logarithm=False)
    return ArrayInfo(
        shape=shape, time_axis=0, fixed=False, path="file", spectrogram=spectrogram, **frames.moments.fitted()
    )


def _store(mel: Mel, reader: Reader, shard: ShardWriter, splits: Splits, block: tuple[list[Place], Sampling]) -> Frames:
    """Validation and test keep their waveforms too."""

    def one(source: Path | bytes, file: Place) -> tuple[np.ndarray, np.ndarray]:
        try:
            samples = samples_in(source, mel)[0]
        except Unreadable as error:
            raise HeadraceError(f"{file} cannot be read: {error}.") from None
        return samples, mel.spectrogram(samples)

    files, sampling = block
    features = np.empty((len(files), mel.frames, mel.bands), np.float32)
    for at, (samples, values) in enumerate(reader.map(one, files, files)):
        features[at] = values
        if splits[at] != TRAIN:
            shard.append_blob(SPLITS[splits[at]], "waveforms", samples.tobytes())
    shard.add(splits, {"features": features})
    return Frames.of(features, 0, splits, sampling)
