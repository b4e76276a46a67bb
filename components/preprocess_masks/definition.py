"""The `preprocess_masks` component, which makes a dataset from images and their masks."""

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
def preprocess_masks(
    data: Input[Folder],
    dataset: Output[Dataset],
    size: Side | None = None,
    mask_values: Literal["auto", "classes", "binary"] = "auto",
    ignore: str | None = None,
    max_unusable: Share = 0.1,
    test_size: TestSize = 0.2,
    val_size: ValSize = 0.1,
    seed: Seed = 0,
    test_data: Input[Folder] | None = None,
    val_data: Input[Folder] | None = None,
    labels: Input[Data] | None = None,
    engine: EngineName = "local",
    shards: Location | None = None,
    group: Literal["auto", "none"] = "auto",
) -> Prepared:
    """Pair images with their masks, find the classes, and split them.

    Args:
        data: A folder that holds images/ and masks/, or Pascal VOC's folders. With `labels`, any folder of images.
        dataset: The images as 8-bit RGB and the masks as class positions, split.
        size: Both are stretched to this many pixels square. By default 256, or less if they are smaller.
        mask_values: classes makes each value a class; binary makes all that is not zero one class.
        ignore: The value of unlabelled pixels, such as 255 or #e0e0c0. They are neither learnt nor scored.
        max_unusable: The share of unpaired or unreadable files that is skipped, with their names, before
            the step fails.
        test_size: The test split's share of the whole.
        val_size: The validation split's share of the whole.
        seed: Chooses the split.
        test_data: Your own test split, in the same form as `data`.
        val_data: Your own validation split. Without it, that is drawn from `data`.
        labels: A COCO file to draw the masks from; or a folder or a glob of several, such as one for each split.
        engine: ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.
        shards: A bucket prefix or a shared folder for the dataset's shards. `dataset` then holds only their index.
        group: auto keeps one individual's images in one split, where paths such as patient7_slice3.png name ten or
            more. none turns that off.

    Returns:
        shapes: Each split's images × height × width × 3, and its masks.
        classes: The masks' values or colours, sorted, or their names where the source has any. Masks of 0
            and 255 give 0 and 1.
    """
    from headrace.datasets.splits import Shares
    from headrace.kinds.masks.preprocess import preprocess

    shares = Shares(test_size, val_size)
    with preprocessing(engine, dataset, shards) as (running, destination):
        manifest = preprocess(
            data,
            given_data(val_data, test_data),
            labels,
            running,
            destination,
            size=size,
            mask_values=mask_values,
            ignore=ignore,
            max_unusable=max_unusable,
            shares=shares,
            seed=seed,
            finds_group=group == "auto",
        )
    return Prepared.of(manifest)


preprocess_masks.reads_in_place = read_by_nodes
