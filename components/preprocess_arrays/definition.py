"""The `preprocess_arrays` component, which makes a dataset from a table that names .npy files."""

from typing import Literal

from headrace.graph.artifacts import ArrayManifest, Dataset, Input, Output
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import EngineName, Positive, Prepared, Seed, TestSize, ValSize, given_data, preprocessing, read_by_nodes


@component
def preprocess_arrays(
    data: Input[ArrayManifest],
    dataset: Output[Dataset],
    label: str = "label",
    path: str | None = None,
    task: Literal["auto", "classification", "regression"] = "auto",
    group: str | None = None,
    time_axis: int | None = None,
    length: Positive | None = None,
    test_size: TestSize = 0.1,
    val_size: ValSize = 0.1,
    seed: Seed = 0,
    decimal: Literal["auto", ".", ","] = "auto",
    encoding: str | None = None,
    id: str | None = None,
    not_missing: list[str] = [],
    skip_rows: Literal["auto", "none"] = "auto",
    test_data: Input[ArrayManifest] | None = None,
    val_data: Input[ArrayManifest] | None = None,
    split: str | None = None,
    weight: str | None = None,
    content: Literal["auto", "spectrogram", "other"] = "auto",
    engine: EngineName = "local",
    shards: Location | None = None,
) -> Prepared:
    """Gather the .npy files that a manifest names, such as spectrograms, bring them to one length, and split them.

    Args:
        data: A table with a row for each array. The files lie in or below its folder.
        dataset: The arrays as float32, split.
        label: The manifest's column to predict.
        path: The column of file names, relative to the manifest. By default, the one that names .npy files.
        task: auto takes text and codes as classes, and counts as numbers.
        group: A column whose arrays stay in one split, such as a speaker. By default, one that plainly names ten or
            more individuals. none turns that off.
        time_axis: The axis to pad or crop. By default the one whose size varies, else the first.
        length: The size of that axis. By default, enough for 99% of the training arrays.
        test_size: The test split's share of the whole.
        val_size: The validation split's share of the whole.
        seed: Chooses the split.
        decimal: The manifest's decimal mark, where the file leaves it open.
        encoding: Needed only if the manifest is not UTF-8, UTF-16 or Windows-1252.
        id: A column that names each row for good. It decides the row's split, and is not learnt from.
        not_missing: Words such as NA that are real categories or classes here.
        skip_rows: auto leaves out, and reports, titles, units, blank rows, repeated headers and footers.
        test_data: Your own test split, in the same form as `data`.
        val_data: Your own validation split. Without it, that is drawn from `data`.
        split: A column that says train, validation or test. none also ignores the names of a folder's files.
        weight: A column of sample weights, for training and for the metrics. It is not learnt from.
        content: A spectrogram is normalised and augmented as sound is. auto takes arrays for spectrograms where they
            have 16 channels or more, and each goes with the next.
        engine: ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.
        shards: A bucket prefix or a shared folder for the dataset's shards. `dataset` then holds only their index.

    Returns:
        shapes: Each split's arrays and labels.
        classes: The sorted classes; empty for regression.
    """
    from headrace.datasets.splits import NO_COLUMN, Shares
    from headrace.formats.tables.inference import ReadOptions
    from headrace.formats.tables.source import TableSource
    from headrace.kinds.arrays.listing import ArrayFiles
    from headrace.kinds.arrays.preprocess import ArrayTable, preprocess
    from headrace.kinds.table.roles import Roles

    shares = Shares(test_size, val_size)
    options = ReadOptions(decimal=decimal, not_missing=not_missing)
    with preprocessing(engine, dataset, shards) as (running, destination):
        held_out = {name: ArrayFiles.find(given, running) for name, given in given_data(val_data, test_data).items()}
        files = ArrayFiles.find(data, running)
        source = TableSource(files.table, encoding, skip_rows, {name: other.table for name, other in held_out.items()})
        roles = Roles.find(source, label, [], None if group == NO_COLUMN else group, id, split, weight, {})
        table = ArrayTable(source, {"": files, **held_out}, roles, path, options, task, finds_group=group is None)
        manifest = preprocess(
            table, running, destination, time_axis=time_axis, length=length, content=content, shares=shares, seed=seed
        )
    return Prepared.of(manifest)


preprocess_arrays.reads_in_place = read_by_nodes
