"""The `import_model` component, which makes a model of an ONNX file."""

from typing import Literal

from headrace.graph.artifacts import Data, Dataset, Input, Model, Output
from headrace.graph.component import component

from ..common import TENSORFLOW


@component(preload=TENSORFLOW)
def import_model(
    dataset: Input[Dataset],
    file: Input[Data],
    model: Output[Model],
    columns: list[str] = [],
    takes: Literal["auto", "columns", "stored"] = "auto",
    gives: Literal["auto", "probabilities", "logits"] = "auto",
    classes: list[str] = [],
    pixels: Literal["auto", "0..1", "0..255", "-1..1", "imagenet"] = "auto",
) -> None:
    """Make a model of an ONNX file, for evaluate, the gate, a registry and predict.

    The file must not have been trained on the dataset's test split. Headrace cannot check that.

    Args:
        dataset: What it was trained on.
        file: The .onnx file, or a folder that holds it and its weights.
        model: The file, with a manifest that says what it takes and gives.
        columns: The columns that it takes, in order. By default all of them, or those that its inputs are named after.
        takes: The columns in their own units, or the dataset's stored features. auto tries it on both.
        gives: What its scores are. auto takes them for probabilities if they lie from 0 to 1, or have a fixed sum.
        classes: The class of each score. By default as the model's own labels show, or else the dataset's, which
            are sorted.
        pixels: For images, the range that it takes. imagenet is torchvision's mean and deviation. auto is 0..1,
            unless the model is clearly more often right with another.
    """
    from headrace.models.imported.adapter import Hints
    from headrace.models.imported.saving import import_onnx

    import_onnx(file, dataset, model, Hints(columns, takes, gives, classes), pixels)
