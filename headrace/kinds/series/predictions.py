"""A table of any size through a forecaster: sorted into parts, each of which is forecast by itself."""

import numpy as np
import polars as pl

from headrace.engines.exchange import Inbox, Receipt, inboxes, send
from headrace.formats.tables.parts import Part, TableOutput
from headrace.formats.tables.source import TableSource
from headrace.kinds.kind import Predictor, joined
from headrace.kinds.series.future import FutureChecks
from headrace.kinds.series.future_steps import FutureSteps
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_blocks import RawBlock, store_blocks
from headrace.kinds.series.raw_input import check_windows, names_to_read, row_batches
from headrace.kinds.series.stretches import SortedRows, Stretch
from headrace.kinds.table.predictions import Selection, beside
from headrace.storage.places import Place
from headrace.tasks.regression.outcome import predicted_columns

_MOST_ROWS, _FEWEST_ROWS = 250_000, 20_000  # in a block, and about as many in a sorted part
_CELLS = 4_000_000  # read and forecast, in one


def write_forecasts(
    model: Predictor, info: SeriesManifest, source: TableSource, folder: Place, output: TableOutput
) -> None:
    """A row for each of the source's. Forecasts are sent back to the blocks that their rows came from."""
    select, engine, mail, parts = (
        Selection.find(names_to_read(info), source),
        source.engine,
        folder / "mail",
        output.parts,
    )
    kept, copies = Selection(source.kept), list(source.kept.values())
    names = list(dict.fromkeys([*select.names.values(), *copies]))
    blocks = store_blocks(source, names, size := _part_rows(info, names), folder / "raw")
    rows = SortedRows(blocks, select, info, size, folder)
    check_windows(rows.extents, info)
    read, starts = rows.read, np.array([each.rows.start for each in blocks.each])

    def forecast(stretch: Stretch) -> tuple[Receipt, list[str]]:
        if not (made := list(model.predict_batches(row_batches(read(stretch), info)))):
            return np.zeros((0, 4), np.int64), []
        places = (outputs := joined(made)).pop("last_row")
        columns = predicted_columns(outputs)
        frame = pl.DataFrame({"row": places, **columns})
        owners = np.asarray(np.searchsorted(starts, places, "right") - 1)
        return send(mail, stretch.part.number, frame, owners), list(columns)

    receipts, columns = [], list[str]()
    for receipt, own in engine.map(forecast, rows.stretches(), "predicting"):
        receipts.append(receipt)
        columns = columns or own

    def write(addressed: tuple[RawBlock, Inbox]) -> Part:
        block, inbox = addressed
        values = np.full((len(columns), len(block)), np.nan)  # a row with too short a past has no forecast
        if inbox:
            frame = inbox.frame()
            values[:, frame["row"].to_numpy() - block.rows.start] = frame.drop("row").to_numpy().T
        forecasts = pl.DataFrame(dict(zip(columns, values, strict=True)), nan_to_null=True)
        return parts.write(block.number, [beside(kept(block.frame(copies)), forecasts) if copies else forecasts])

    addressed = list(zip(blocks.each, inboxes(mail, receipts, len(blocks.each)), strict=True))
    for part in engine.map(write, addressed, "writing"):
        output.add(part)


def write_future(
    model: Predictor, info: SeriesManifest, source: TableSource, folder: Place, output: TableOutput
) -> None:
    """Only the parts in which a history ends are forecast."""
    written = {info.split.group, *(each.name for each in info.time)}
    keep = {name: copy for name, copy in source.kept.items() if name not in written}
    select = Selection(Selection.find(names_to_read(info), source).names | {copy: copy for copy in keep.values()})
    engine, parts = source.engine, output.parts
    names = list(dict.fromkeys(select.names.values()))
    blocks = store_blocks(source, names, size := _part_rows(info, names), folder / "raw")
    rows = SortedRows(blocks, select, info, size, folder)
    read, cadence = rows.read, info.cadence or rows.cadence()
    checks = FutureChecks(info, rows.extents, rows.time_parts, cadence, rows.cells)
    origin = rows.last_label_time

    def steps_in(stretch: Stretch) -> FutureSteps:
        return FutureSteps(read(stretch), info, cadence, origin)

    found = list(engine.map(lambda stretch: steps_in(stretch).findings(), rows.stretches(checks.lasts), "checking"))
    details = checks.judge(found)

    def write(stretch: Stretch) -> Part:
        return parts.write(stretch.part.number, [steps_in(stretch).forecast(model, keep, details)])

    usable = np.concatenate([findings.usable for findings in found])
    for part in engine.map(write, rows.stretches(usable), "predicting"):
        output.add(part)


def _part_rows(info: SeriesManifest, names: list[str]) -> int:
    cells = len(names) + info.window.horizon * (1 + len(info.label.quantiles))
    return min(_MOST_ROWS, max(_FEWEST_ROWS, _CELLS // cells))
