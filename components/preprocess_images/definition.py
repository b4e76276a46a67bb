from headrace.graph.artifacts import Dataset, Folder, Input, Output
from headrace.graph.component import component

from ..common import Prepared, Seed, Share, Side, TestSize, ValSize, given_data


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
) -> Prepared:
    """Decode a folder of images once, and split them.

    Args:
        data: A folder for each class, directly or under train/, validation/ and test/.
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

    Returns:
        shapes: Each split's images × height × width × 3, and its labels.
        classes: The class folders' names, sorted.
    """
    from headrace.datasets.splits import Shares
    from headrace.kinds.images.preprocess import preprocess

    return Prepared.of(
        preprocess(
            data,
            given_data(val_data, test_data),
            dataset,
            size or (224 if backbone else None),
            max_unusable,
            Shares(test_size, val_size),
            seed,
        )
    )
