"""From a dataset's splits to the batches that a network learns from and is validated on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from headrace.datasets.dataset import StoredDataset
from headrace.kinds.encoding import Encoding
from headrace.models.settings import Settings
from headrace.training.input import Blocks


@contextmanager
def open_batches(
    dataset: StoredDataset, encoding: Encoding[Any], settings: Settings
) -> Iterator[tuple[Blocks, Blocks | None]]:
    """`settings` have their defaults filled in."""
    assert settings.epochs and settings.batch_size
    with ExitStack() as stack:
        examples = stack.enter_context(encoding.examples(dataset["train"], settings.augment))
        shuffle = dataset.info.split.shuffle_training
        # An encoding may give each example several times over, as it is and mirrored.
        weights = None if (own := dataset["train"].weights) is None else np.resize(own, len(examples))
        varied = settings.epochs * (1 - encoding.unvaried_share)
        training = Blocks(examples, settings.batch_size, settings.seed, shuffle, encoding.draws, weights, varied)
        validation = None
        if dataset.has("validation") and len(dataset["validation"]):
            held_out = stack.enter_context(encoding.examples(dataset["validation"], "none"))
            size = training.batch_size * (4 if encoding.dense else 1)
            validation = Blocks(held_out, size, 0, shuffle=False, weights=dataset["validation"].weights)
        yield training, validation
