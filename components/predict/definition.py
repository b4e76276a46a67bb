"""The `predict` component, which runs a model on new data."""

from typing import Literal, NamedTuple

from headrace.graph.artifacts import Data, File, Folder, Input, Model, Output
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import TENSORFLOW, EngineName, read_by_nodes


class Predicted(NamedTuple):
    rows: int


@component(preload=TENSORFLOW, cache=False)
def predict(
    model: Input[Model],
    data: Input[Data],
    predictions: Output[File],
    masks: Output[Folder],
    keep: list[str] = [],
    format: Literal["csv", "parquet"] = "csv",
    encoding: str | None = None,
    escape_formulas: bool = True,
    skip_rows: Literal["auto", "none"] = "auto",
    future: bool = False,
    engine: EngineName = "local",
    shards: Location | None = None,
    allow_drift: list[str] = [],
) -> Predicted:
    """Stream raw data through a model, and write a row for each input, in the input's order.

    Args:
        model: What train wrote, a version in a registry, or a registry, which stands for its live version.
        data: A table, a folder of images or sounds, or a manifest of arrays or its folder. No label is needed.
        predictions: `prediction`, and each class's probability. For a series, the forecast that follows the row.
        masks: For segmentation, a PNG for each image, unless `shards` gets them. Otherwise it is empty.
        keep: Columns of the table or manifest to copy beside the predictions, such as an id.
        format: What `predictions` is written as.
        encoding: Needed only if the text is not UTF-8, UTF-16 or Windows-1252.
        escape_formulas: In CSV, puts an apostrophe before kept text that a spreadsheet would run, such as @bob.
        skip_rows: auto leaves out, and reports, titles, units, repeated headers and remarks under the table.
        future: For a series, write only the steps after its last label, as a row for each series and time. Rows at the
            end with a blank label give their times and the known columns.
        engine: ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.
        shards: A bucket prefix or a shared folder for the predictions as many files. `predictions` then lists them.
        allow_drift: Columns to predict from even if they are unreadable, empty, recoded or on another scale. For files
            on another scale, image or array.

    Returns:
        rows: How many were written.
    """
    from headrace.engines.destination import Destination
    from headrace.kinds.kind import PredictRequest
    from headrace.kinds.symptoms import allowing_drift

    from .work import write_predictions

    request = PredictRequest(data, keep, encoding, masks, "headers" if skip_rows == "auto" else "none")
    destination = Destination.of("predictions", predictions, shards)
    with allowing_drift(allow_drift):
        return Predicted(write_predictions(model, request, destination, format, escape_formulas, future, engine))


predict.reads_in_place = read_by_nodes
