"""From a dataset's splits to the batches that a network learns from and is validated on."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.kinds.encoding import Encoding
from headrace.models.settings import Settings
from headrace.training.input import Blocks
from headrace.training.streamed_split import StreamedSplit
from headrace.training.streaming import StreamedBlocks


@contextmanager
def open_batches(
    dataset: StoredDataset, encoding: Encoding[Any], settings: Settings
) -> Iterator[tuple[Blocks, Blocks | None]]:
    """`settings` have their defaults filled in."""
    assert settings.epochs and settings.batch_size
    shuffle, varied = dataset.info.split.shuffle_training, settings.epochs * (1 - encoding.unvaried_share)
    encodes_first = encoding.encoded_input() is not None
    if settings.stream and encodes_first:
        events.note("each worker passes every example through the frozen backbone, and keeps only the features")
    elif settings.stream and not shuffle:
        events.note("the training split is not shuffled, so each worker streams its share in order")

    def blocks(split: Split, augment: str, size: int, seed: int, **how: Any) -> Blocks:
        if isinstance(split, StreamedSplit) and not encodes_first:
            return StreamedBlocks(split, encoding.kind.task.examples, size, seed, **how)
        examples = stack.enter_context(encoding.examples(split, augment))
        # An encoding may give each example several times over, as it is and mirrored.
        weights = None if (own := split.weights) is None else np.resize(own, len(examples))
        return Blocks(examples, size, seed, weights=weights, **how)

    with ExitStack() as stack:
        how = {"shuffle": shuffle, "draws": encoding.draws, "varied_epochs": varied}
        training = blocks(dataset["train"], settings.augment, settings.batch_size, settings.seed, **how)
        validation = None
        if dataset.has("validation") and len(held_out := dataset["validation"]):
            validation = blocks(held_out, "none", training.batch_size * (4 if encoding.dense else 1), 0, shuffle=False)
        yield training, validation
