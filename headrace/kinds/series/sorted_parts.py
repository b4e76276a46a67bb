"""Raw rows in order of series and time, as parts in a scratch folder."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.engines.blocks import Block, Blocks
from headrace.engines.exchange import Inbox, Receipt, as_bytes, from_bytes, inboxes, key_order, send
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_blocks import RawBlock, as_written
from headrace.kinds.series.raw_input import (
    blank_rows,
    find_repeats,
    judge_repeats,
    series_keys,
    time_cells,
    too_short,
    warn_of_undated,
)
from headrace.kinds.series.repeats import Repeats
from headrace.kinds.series.sort_keys import Sorting, plan_sorting
from headrace.kinds.series.steps import rows_reached_back
from headrace.kinds.series.timeline import moments, note_clock_change, time_parts_in_blocks
from headrace.kinds.table.predictions import Selection
from headrace.storage.places import Place, delete_folder, write_file

_Moment = tuple[int, float]  # a row's series and time


class SortedPart(Block):
    """Its files hold the data's columns under their positions, and "series", "time", "row" and "cell 0" and so on."""

    folder: Place

    def __init__(self, number: int, rows: slice, folder: Place, names: list[str]) -> None:
        super().__init__(number, rows, folder)
        self._names = names

    def read(self, piece: str = "whole") -> pl.DataFrame:
        """Its "head" and its "tail" are what its neighbours' windows reach."""
        return from_bytes((self.folder / piece).read_bytes())

    def named(self, stored: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([stored[str(at)].alias(name) for at, name in enumerate(self._names)])

    def frame(self, names: list[str]) -> pl.DataFrame:
        whole = self.named(self.read())
        return pl.DataFrame([whole[name] for name in names])


@dataclass(frozen=True)
class _Sorted:
    rows: int
    first: _Moment
    last: _Moment
    fall: float | None  # the first time that is earlier than the one before it
    repeats: Repeats


def plan_for_model(
    blocks: Blocks[RawBlock], select: Selection, info: SeriesManifest, part_rows: int, folder: Place
) -> tuple[Sorting, list[str]]:
    """Also the parts of the time. Each block then keeps the time columns' "cells"."""
    columns, names = as_written(info.time, blocks, select.names), list(select.names.values())
    parts = info.time_parts
    if columns and not parts:  # a model from before they were recorded
        parts = time_parts_in_blocks(columns, blocks, lambda block: time_cells(columns, select(block.frame(names))))

    def read(block: RawBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        frame = select(block.frame(names))
        cells, is_blank = time_cells(columns, frame), blank_rows(frame)
        times = moments(parts, cells) if columns else np.zeros(len(block))
        block.keep("cells", np.array(cells, np.float64).reshape(len(cells), len(block)))
        return series_keys(info, frame), np.where(is_blank, np.nan, times), np.isnan(times) & ~is_blank

    sorting = plan_sorting(blocks, read, parts, part_rows, folder)
    if sorting.undated[0]:
        warn_of_undated(info, *sorting.undated)
    if not sorting.rows:
        raise too_short(info)
    return sorting, parts


def sort_blocks(
    blocks: Blocks[RawBlock], select: Selection, sorting: Sorting, info: SeriesManifest, folder: Place
) -> Blocks[SortedPart]:
    names, mail = list(select.names.values()), folder / "mail"

    def scatter(block: RawBlock) -> Receipt:
        series, times, rows = sorting.numbers(block["hashes"]), block["times"], block.positions
        own = {"series": series, "time": times, "row": rows}
        own |= {f"cell {at}": each for at, each in enumerate(block["cells"])}
        cells = [each.alias(str(at)) for at, each in enumerate(select(block.frame(names)))]
        return send(mail, block.number, pl.DataFrame(own).hstack(cells), sorting.addressees(series, times, rows))

    def gather(addressed: tuple[int, Inbox]) -> _Sorted:
        number, frame = addressed[0], addressed[1].frame()
        frame = frame[key_order(sorting.keys(*(frame[name].to_numpy() for name in ("series", "time", "row"))))]
        named = SortedPart(number, slice(0, 0), folder, [*select.names]).named(frame)
        is_kept, repeats = find_repeats(info, named, frame["series"].to_numpy(), frame["time"].to_numpy())
        frame = frame.filter(is_kept)
        falls = frame["time"].filter((frame["time"].diff() < 0) & (frame["series"].diff() == 0))
        pieces = {"whole": frame, "head": frame.head(info.window.horizon), "tail": frame.tail(rows_reached_back(info))}
        for name, piece in pieces.items():
            write_file(folder / str(number) / name, as_bytes(piece))
        first, last = ((frame["series"][at], frame["time"][at]) for at in (0, -1))
        return _Sorted(frame.height, first, last, falls[0] if len(falls) else None, repeats)

    addressed = inboxes(mail, blocks.map(scatter, "sorting"), sorting.parts)
    found = list(blocks.engine.map(gather, list(enumerate(addressed)), "sorting"))
    if blocks.engine.is_local:
        delete_folder(mail)
    parts, falls, start, last = [], [], 0, (-1, 0.0)
    for number, each in enumerate(found):
        parts.append(SortedPart(number, slice(start, start + each.rows), folder / str(number), [*select.names]))
        falls += [each.first[1] if each.first < last else None, each.fall]
        start, last = start + each.rows, each.last
    if sorting.direction:
        note_clock_change(next(each for each in falls if each is not None))
    judge_repeats(info, Repeats.joined([part.repeats for part in found]), sorting.rows)
    return Blocks(blocks.engine, parts)
