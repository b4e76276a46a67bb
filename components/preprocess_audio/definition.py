"""The `preprocess_audio` component, which makes a dataset from labelled sound files."""

from typing import Annotated, Literal

from pydantic import Field

from headrace.errors import require
from headrace.graph.artifacts import Data, Dataset, Folder, Input, Output
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import EngineName, Prepared, Seed, Share, TestSize, ValSize, given_data, preprocessing, read_by_nodes


@component
def preprocess_audio(
    data: Input[Folder],
    dataset: Output[Dataset],
    sample_rate: Annotated[int, Field(ge=2_000, le=384_000)] | None = None,
    seconds: Annotated[float, Field(ge=0.05, le=600)] | None = None,
    bands: Annotated[int, Field(ge=8, le=256)] = 64,
    max_unusable: Share = 0.1,
    test_size: TestSize = 0.2,
    val_size: ValSize = 0.1,
    seed: Seed = 0,
    test_data: Input[Folder] | None = None,
    val_data: Input[Folder] | None = None,
    labels: Input[Data] | None = None,
    label: str | None = None,
    path: str | None = None,
    task: Literal["auto", "classification", "regression", "multilabel"] = "auto",
    group: str | None = None,
    split: str | None = None,
    weight: str | None = None,
    encoding: str | None = None,
    engine: EngineName = "local",
    shards: Location | None = None,
) -> Prepared:
    """Bring WAV, FLAC and OGG files of any sample rate to log-mel spectrograms of one size, and split them.

    Args:
        data: A folder for each class, directly or under train/, validation/ and test/. With `labels`, any folder.
        dataset: The spectrograms, split. Validation and test also keep their waveforms.
        sample_rate: The rate that the model takes. By default that of the files. Where they have several, the lowest,
            but at least 16,000.
        seconds: How much of each sound is heard. By default, enough for 99% of them, and at most 30.
        bands: The spectrogram's mel bands.
        max_unusable: The share of unreadable files that is skipped, with their names, before the step fails.
        test_size: The test split's share of the whole, unless there is a folder for it.
        val_size: The validation split's share of the whole, unless there is a folder for it.
        seed: Chooses the split.
        test_data: Your own test split, in the same form as `data`.
        val_data: Your own validation split. Without it, that is drawn from `data`.
        labels: A table with a row for each sound, in place of class folders.
        label: Its column to predict. By default the one named label or class, or the only other one.
        path: Its column of file names, with or without folders and extension. By default, the one that has them.
        task: auto takes text and codes as classes, and counts as numbers. multilabel takes a cell such as a;b as tags.
        group: Its column whose files stay in one split, such as a speaker. With class folders it can be subfolder, the
            folder inside the class's. By default, a column or a part of the paths that plainly names ten or more
            individuals. none turns that off.
        split: Its column that says train, validation or test.
        weight: Its column of sample weights, for training and for the metrics.
        encoding: Needed only if the table is not UTF-8, UTF-16 or Windows-1252.
        engine: ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.
        shards: A bucket prefix or a shared folder for the dataset's shards. `dataset` then holds only their index.

    Returns:
        shapes: Each split's sounds × frames × bands, and its labels.
        classes: The sorted classes; empty for regression.
    """
    for module in ("soundfile", "soxr"):
        require(module, "reading sounds")
    from headrace.datasets.splits import Shares
    from headrace.kinds.audio.preprocess import SpectrogramSettings, preprocess
    from headrace.kinds.files.labels import LabelSource

    source = LabelSource(labels, label, path, task, group, split, weight, encoding)
    shares = Shares(test_size, val_size)
    with preprocessing(engine, dataset, shards) as (running, destination):
        manifest = preprocess(
            data,
            given_data(val_data, test_data),
            source,
            running,
            destination,
            settings=SpectrogramSettings(sample_rate, seconds, bands),
            max_unusable=max_unusable,
            shares=shares,
            seed=seed,
        )
    return Prepared.of(manifest)


preprocess_audio.reads_in_place = read_by_nodes
