"""Raw data of any kind, through a model, to a table of predictions."""

from dataclasses import replace
from pathlib import Path

from headrace import events
from headrace.engines.destination import Destination
from headrace.engines.opening import open_engine
from headrace.errors import HeadraceError, count
from headrace.formats.tables.output import TableOutput
from headrace.kinds.kind import PredictRequest
from headrace.models.trained import load_model, shared


def write_predictions(
    folder: Path,
    request: PredictRequest,
    destination: Destination,
    format: str,
    escape: bool,
    future: bool,
    engine: str,
) -> int:
    """Predict with the model in `folder`, write the table to `destination`, and return its number of rows."""
    model = load_model(folder)
    with (
        open_engine(engine, destination.beside) as running,
        shared(model, running) as predictor,
        TableOutput(destination, format, escape, running) as output,
    ):
        request = replace(request, data=running.reachable(request.data))
        model.kind.write_predictions(predictor, request, output, future)
        rows = output.finish()
        if not rows:
            raise HeadraceError(f"{request.data.name} has a header but no rows.")
    events.summarize(count(rows, "prediction"))
    return rows
