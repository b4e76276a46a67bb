"""Raw data of any kind, through a model, to a table of predictions."""

from pathlib import Path

from headrace import events
from headrace.errors import HeadraceError, count
from headrace.formats.tables.output import write_table
from headrace.kinds.kind import PredictRequest
from headrace.models.trained import load_model
from headrace.training.devices import share_gpu_memory


def write_predictions(
    folder: Path, request: PredictRequest, path: Path, format: str, escape: bool, future: bool
) -> int:
    model = load_model(folder)
    share_gpu_memory()
    frames = model.kind.future(model, request) if future else model.kind.predictions(model, request)
    if not (rows := write_table(frames, path, format, escape)):
        raise HeadraceError(f"{request.data.name} has a header but no rows.")
    events.summarize(count(rows, "prediction"))
    return rows
