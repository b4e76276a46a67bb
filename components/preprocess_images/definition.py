"""The `preprocess_images` component, which makes a dataset from labelled images."""

from typing import Literal

from headrace.graph.artifacts import Data, Dataset, Folder, Input, Output
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import (
    EngineName,
    Prepared,
    Seed,
    Share,
    Side,
    TestSize,
    ValSize,
    given_data,
    preprocessing,
    read_by_nodes,
)


@component
def preprocess_images(
    data: Input[Folder],
    dataset: Output[Dataset],
    size: Side | None = None,
    backbone: str | None = None,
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
    """Decode a folder of images once, and split them.

    Args:
        data: A folder for each class, directly or under train/, validation/ and test/. With `labels`, any folder.
        dataset: The images as 8-bit RGB, split.
        size: Images are stretched to this many pixels square. By default 64, less if they are smaller, and 224
            with a backbone.
        backbone: The backbone that train will use, if any. It only makes the default size 224.
        max_unusable: The share of unreadable files that is skipped, with their names, before the step fails.
        test_size: The test split's share of the whole, unless there is a folder for it.
        val_size: The validation split's share of the whole, unless there is a folder for it.
        seed: Chooses the split.
        test_data: Your own test split, in the same form as `data`.
        val_data: Your own validation split. Without it, that is drawn from `data`.
        labels: A table with a row for each image, or a COCO file, in place of class folders.
        label: Its column to predict. By default the one named label or class, or the only other one.
        path: Its column of file names, with or without folders and extension. By default, the one that has them.
        task: auto takes text and codes as classes, and counts as numbers. multilabel takes a cell such as a;b as tags.
        group: Its column whose files stay in one split, such as a patient. With class folders it can be subfolder, the
            folder inside the class's. By default, a column or a part of the paths that plainly names ten or more
            individuals. none turns that off.
        split: Its column that says train, validation or test.
        weight: Its column of sample weights, for training and for the metrics.
        encoding: Needed only if the table is not UTF-8, UTF-16 or Windows-1252.
        engine: ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.
        shards: A bucket prefix or a shared folder for the dataset's shards. `dataset` then holds only their index.

    Returns:
        shapes: Each split's images × height × width × 3, and its labels.
        classes: The sorted classes; empty for regression.
    """
    from headrace.datasets.splits import Shares
    from headrace.kinds.files.labels import LabelSource
    from headrace.kinds.images.preprocess import preprocess

    source = LabelSource(labels, label, path, task, group, split, weight, encoding)
    shares = Shares(test_size, val_size)
    with preprocessing(engine, dataset, shards) as (running, destination):
        manifest = preprocess(
            data,
            given_data(val_data, test_data),
            source,
            running,
            destination,
            size=size or (224 if backbone else None),
            max_unusable=max_unusable,
            shares=shares,
            seed=seed,
        )
    return Prepared.of(manifest)


preprocess_images.reads_in_place = read_by_nodes
