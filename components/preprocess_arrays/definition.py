from typing import Literal

from headrace.graph.artifacts import ArrayManifest, Dataset, Input, Output
from headrace.graph.component import component

from ..common import Positive, Prepared, Seed, TestSize, ValSize, given_data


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
) -> Prepared:
    """Gather the .npy files that a manifest names, such as spectrograms, bring them to one length, and split them.

    Args:
        data: A table with a row for each array. The files lie in or below its folder.
        dataset: The arrays as float32, split.
        label: The manifest's column to predict.
        path: The column of file names, relative to the manifest. By default, the one that names .npy files.
        task: auto takes text, or up to 20 whole numbers, as classes.
        group: A column whose arrays stay in one split, such as a speaker.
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

    Returns:
        shapes: Each split's arrays and labels.
        classes: The sorted classes; empty for regression.
    """
    from headrace.datasets.splits import Shares
    from headrace.formats.tables.inference import ReadOptions
    from headrace.formats.tables.source import TableSource
    from headrace.kinds.arrays.preprocess import Listing, preprocess
    from headrace.kinds.table.roles import Roles

    source = TableSource(data, encoding, skip_rows, given_data(val_data, test_data))
    listing = Listing(
        source,
        Roles.find(source, label, [], group, id, split, weight, {}),
        path,
        ReadOptions(decimal=decimal, not_missing=not_missing),
        task,
    )
    return Prepared.of(preprocess(listing, dataset, time_axis, length, content, Shares(test_size, val_size), seed))
