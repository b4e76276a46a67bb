from typing import NamedTuple

from headrace.graph.artifacts import Dataset, Input, Model, Output
from headrace.graph.component import component, with_fields_as_inputs
from headrace.models.settings import Settings

from ..common import TENSORFLOW


class Trained(NamedTuple):
    validation: dict[str, float]


@component(preload=TENSORFLOW)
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
