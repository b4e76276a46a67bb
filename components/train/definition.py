"""The `train` component, which fits a model to a dataset."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from headrace.graph.artifacts import Dataset, Input, Model, Output
from headrace.graph.component import component, with_fields_as_inputs
from headrace.models.settings import Settings
from headrace.storage.paths import is_remote

from ..common import TENSORFLOW


class Trained(NamedTuple):
    validation: dict[str, float]


@component(preload=TENSORFLOW, size="large")
@with_fields_as_inputs
def train(dataset: Input[Dataset], model: Output[Model], settings: Settings) -> Trained:
    """Train a model on a dataset on any number of devices and workers, and export it.

    The model is sized from the dataset's manifest, and its SavedModel takes raw input.

    Args:
        dataset: What a preprocess step wrote.
        model: A SavedModel, a Keras file or LightGBM's, and a manifest that lists the inputs.

    Returns:
        validation: The loss, and any accuracy, of the exported weights on the validation split.
    """
    from .work import train_model

    return Trained(train_model(dataset, model, settings.overridden()))


def read_by_shard(arguments: Mapping[str, Any]) -> tuple[str, ...]:
    """Name the inputs that are not downloaded: training needs only some of a dataset's shards, and fetches those."""
    location = arguments["dataset"]
    if not is_remote(location):
        return ()
    from headrace.datasets.dataset import is_sharded
    from headrace.storage.paths import as_path

    return ("dataset",) if arguments["stream"] or is_sharded(as_path(location)) else ()


train.reads_in_place = read_by_shard
