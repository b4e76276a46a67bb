"""Making a dataset from labelled sound files. Each is decoded twice: to check it, and then to store it."""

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
from headrace.datasets.splits import SPLITS, TRAIN, Shares, Splits
from headrace.datasets.writer import DatasetWriter, ShardWriter
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count, listing
from headrace.formats.sounds import Level, UnreadableSound, is_silent, level_of_file, rate_and_seconds, read_sound
from headrace.kinds.arrays.manifest import ArrayInfo, FrameStatistics, Sampling, SpectrogramSample
from headrace.kinds.audio.manifest import SOUNDS, AudioManifest, Mel, samples_in
from headrace.kinds.files.blocks import FileReader, map_files
from headrace.kinds.files.examples import write_shards
from headrace.kinds.files.labels import LabelledFiles, LabelSource, labelled_files
from headrace.kinds.files.listing import FileTree, trees_at
from headrace.storage.paths import AnyPath

_LOWEST_MIXED_RATE = 16_000  # the model's, where the files have several
_LONGEST_DEFAULT = 30  # seconds, which is also how much of a sound its key is made from
_CLEAR_SHARE = 0.9  # of the frequencies that a rate can hold: resampling dulls the rest


@dataclass(frozen=True)
class SpectrogramSettings:
    """The user's settings for the spectrograms. None leaves one to be fitted."""

    sample_rate: int | None
    seconds: float | None
    bands: int


@dataclass(frozen=True)
class _Sound:
    """What checking a readable file showed."""

    key: int  # of its own samples, so that no setting moves it to another split
    rate: int
    seconds: float
    level: Level
    is_silent: bool


def preprocess(
    data: AnyPath,
    held_out: Mapping[str, AnyPath],
    source: LabelSource,
    engine: Engine,
    destination: Destination,
    *,
    settings: SpectrogramSettings,
    max_unusable: float,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    """Find, check, split and store the labelled sounds in `data`, and return the dataset's manifest.

    `held_out` has the folders of `val_data` and `test_data`. The keywords come from the inputs of `preprocess_audio`.
    """
    with events.collecting_warnings() as warnings, DatasetWriter(destination) as writer:
        folder = FileTree.at(data, engine)
        examples = labelled_files(folder, trees_at(held_out, engine), SOUNDS, source)

        sounds, rescales = _usable_sounds(examples, engine, max_unusable)
        positions = np.array(list(sounds), np.int64)
        keys = np.array([sound.key for sound in sounds.values()], np.uint64)
        rates = np.array([sound.rate for sound in sounds.values()])
        seconds = np.array([sound.seconds for sound in sounds.values()])
        examples.keep_only(positions)
        splits = examples.split(keys, keys, shares, seed, folder.name)

        mel = _fit_mel(settings, rates[splits == TRAIN], seconds[splits == TRAIN], rescales)
        _announce(mel, rates, seconds)
        examples.add_file_columns({"seconds": seconds, "sample_rate": rates})
        examples.arrays |= {"keys": keys, "source_rows": positions, "rates": np.full(len(keys), mel.sample_rate)}
        array = _write_sounds(writer, engine, examples, splits, seconds, mel)
        manifest = AudioManifest(
            kind="audio",
            **examples.manifest_fields(writer, splits, array.shape),
            split=examples.split_rule(seed),
            array=array,
            mel=mel,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _usable_sounds(examples: LabelledFiles, engine: Engine, max_unusable: float) -> tuple[dict[int, _Sound], bool]:
    """Check every file. Return the usable ones by position, and whether floats on an integer's scale are divided."""
    checked = dict(enumerate(map_files(engine, _sound_or_problem, examples.paths, "checking sounds")))
    problems = {position: result for position, result in checked.items() if isinstance(result, str)}
    sounds = {position: result for position, result in checked.items() if isinstance(result, _Sound)}
    rescales = _are_on_usual_scales([sound.level for sound in sounds.values()])
    if rescales:
        problems |= _unclear_scales(sounds)
    silent = [position for position, sound in sounds.items() if sound.is_silent and position not in problems]
    problems |= dict.fromkeys(_failed_recordings(examples, silent), "it is silent")
    examples.report_unusable(dict(sorted(problems.items())), max_unusable)
    return {position: sound for position, sound in sounds.items() if position not in problems}, rescales


def _sound_or_problem(source: Path | bytes) -> _Sound | str:
    try:
        rate, seconds = rate_and_seconds(source)
        samples, has_more = read_sound(source, rate, _LONGEST_DEFAULT * rate)
        level = level_of_file(source)
    except UnreadableSound as error:
        return str(error)
    key = xxhash.xxh3_64_intdigest(samples.tobytes())
    return _Sound(key, rate, seconds if has_more else len(samples) / rate, level, is_silent(samples))


def _are_on_usual_scales(levels: list[Level]) -> bool:
    """Return False for measurements in their own units, such as pascals, which dividing the loudest would distort."""
    in_between = sum(level.peak > 2 and not level.is_of_integers for level in levels)
    if in_between > 0.2 * len(levels):
        events.note("many sounds go far beyond -1 to 1, so all are taken in the units that they have")
        return False
    undivided = sum(level.is_of_integers for level in levels)
    if undivided:
        events.note(f"brought to -1 to 1: {count(undivided, 'sound')} with floats on the scale of integers")
    return True


def _unclear_scales(sounds: dict[int, _Sound]) -> dict[int, str]:
    """Say why each sound that cannot be brought to -1 to 1 is unusable."""
    problems = {}
    for position, sound in sounds.items():
        try:
            sound.level.full_scale()
        except UnreadableSound as error:
            problems[position] = str(error)
    return problems


def _failed_recordings(examples: LabelledFiles, silent: list[int]) -> list[int]:
    """Return those of the `silent` positions whose label does not stand for silence, and warn of the others."""
    has_failed = np.zeros(len(examples.files), bool)
    classes = examples.classes
    if classes is not None:
        are_silent = np.isin(np.arange(len(classes)), silent)
        silent_share = np.bincount(classes, are_silent)[classes] / np.bincount(classes)[classes]
        has_failed = are_silent & (silent_share < 0.5)
    kept = [examples.files[position].name for position in silent if not has_failed[position]]
    if kept:
        events.warn(f"kept {count(len(kept), 'silent sound')}, since the label may stand for silence: {listing(kept)}.")
    return [position for position in silent if has_failed[position]]


def _fit_mel(settings: SpectrogramSettings, rates: np.ndarray, seconds: np.ndarray, rescales: bool) -> Mel:
    """Choose what the user has left open, from the training sounds' rates and lengths."""
    low_rate, high_rate = np.quantile(rates, [0.05, 0.95], method="nearest").astype(int).tolist()
    default_rate = low_rate if low_rate == high_rate else max(low_rate, _LOWEST_MIXED_RATE)
    rate = settings.sample_rate or default_rate
    length = settings.seconds or min(_LONGEST_DEFAULT, float(np.quantile(seconds, 0.99, method="higher")))
    # The bands stop where the lower rates do. Else the model could tell a file's rate, and learn its class by that.
    highest = _CLEAR_SHARE * (settings.sample_rate or low_rate) / 2
    samples = math.ceil(max(length, 0.05) * rate)
    return Mel(sample_rate=rate, samples=samples, bands=settings.bands, highest=highest, rescales=rescales)


def _announce(mel: Mel, rates: np.ndarray, seconds: np.ndarray) -> None:
    commonest_first = listing(rate for rate, _ in Counter(rates.tolist()).most_common())
    events.note(
        f"sounds at {commonest_first} Hz; the model takes {mel.sample_rate} Hz, and listens up to {mel.highest:.0f} Hz "
        "(`sample_rate` overrides)"
    )
    cut = int((seconds > mel.seconds + 1e-3).sum())
    text = f"the sounds last {seconds.min():.3g} to {seconds.max():.3g} s, and the first {mel.seconds:.3g} s are heard"
    if cut > 0.05 * len(seconds):
        events.warn(f"{text}, which cuts {count(cut, 'sound')} short. `seconds` overrides.")
    else:
        events.note(text)


def _write_sounds(
    writer: DatasetWriter, engine: Engine, examples: LabelledFiles, splits: Splits, seconds: np.ndarray, mel: Mel
) -> ArrayInfo:
    """Write the shards, and describe the spectrograms for the manifest."""
    paths = examples.paths
    samples = np.minimum(np.round(seconds * mel.sample_rate), mel.samples).astype(np.int64)
    sampling = Sampling.of(-(-samples // mel.hop), splits, mel.bands)
    statistics = FrameStatistics()
    for shard_statistics in write_shards(
        writer,
        engine,
        examples,
        splits,
        sizes=4 * (mel.frames * mel.bands + np.where(splits > TRAIN, samples, 0)),
        locate_content=lambda chosen: ([paths[position] for position in chosen], sampling[chosen]),
        add_content=partial(_add_sounds, mel),
        text="spectrograms",
    ):
        statistics.merge(shard_statistics)
    return ArrayInfo(
        shape=[mel.frames, mel.bands],
        time_axis=0,
        fixed=False,
        path="file",
        spectrogram=SpectrogramSample(statistics.sample).fitted(logarithm=False),
        **statistics.moments.fitted(),
    )


def _add_sounds(
    mel: Mel, reader: FileReader, shard: ShardWriter, splits: Splits, content: tuple[list[AnyPath], Sampling]
) -> FrameStatistics:
    """Add a shard's spectrograms. Validation and test keep their waveforms too."""

    def read(source: Path | bytes, file: AnyPath) -> tuple[np.ndarray, np.ndarray]:
        try:
            samples, _ = samples_in(source, mel)
        except UnreadableSound as error:
            raise HeadraceError(f"{file} cannot be read: {error}.") from None
        return samples, mel.spectrogram(samples)

    files, sampling = content
    features = np.empty((len(files), mel.frames, mel.bands), np.float32)
    for position, (samples, spectrogram) in enumerate(reader.map(read, files, files)):
        features[position] = spectrogram
        if splits[position] != TRAIN:
            shard.append_blob(SPLITS[splits[position]], "waveforms", samples.tobytes())
    shard.add(splits, {"features": features})
    return FrameStatistics.of(features, 0, splits, sampling)
