"""What `read_rows` gives and says, for a table of any size: a sorted part at a time, with the rows around it."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.engines.blocks import Blocks
from headrace.errors import RowError
from headrace.kinds.series.cadence import Cadence, find_cadence, sample_for_cadence
from headrace.kinds.series.extents import Extents, after_last_label
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_blocks import RawBlock, as_written
from headrace.kinds.series.raw_input import Rows, Times, too_short
from headrace.kinds.series.sorted_parts import SortedPart, plan_for_model, sort_blocks
from headrace.kinds.series.steps import check_step, rows_reached_back
from headrace.kinds.series.timeline import is_dated
from headrace.kinds.table.predictions import Selection
from headrace.kinds.table.reader import InputReader, Notation
from headrace.kinds.table.tallies import Tally
from headrace.storage.places import Place


@dataclass(frozen=True)
class Stretch:
    """A part, and the rows before and after it that its windows reach. They may lie in several other parts."""

    part: SortedPart
    before: list[SortedPart]
    after: list[SortedPart]
    rows_after: int
    has_more_history: bool  # whether its last series has a label in a later row


@dataclass(frozen=True)
class StretchReader:
    info: SeriesManifest
    notation: Notation
    time_parts: list[str]

    def __call__(self, stretch: Stretch) -> Rows:
        info, part, own = self.info, stretch.part, stretch.part.read()
        before = pl.concat([own.clear(), *(each.read("tail") for each in stretch.before)]).tail(rows_reached_back(info))
        piece = "head" if stretch.rows_after <= info.window.horizon else "whole"
        after = pl.concat([own.clear(), *(each.read(piece) for each in stretch.after)]).head(stretch.rows_after)
        stored = pl.concat([before, own, after], rechunk=True)
        frame, series = part.named(stored), stored["series"].to_numpy()
        cells = [stored[f"cell {at}"].to_numpy() for at in range(len(info.time))]
        times = Times(self.time_parts, cells, stored["time"].to_numpy())
        inputs = InputReader(info, self.notation).arrays(frame)
        is_future = after_last_label(series, inputs[info.features[0].input])
        if stretch.has_more_history:
            is_future &= series != series[-1]
        inside, offset = slice(len(before), len(before) + len(own)), part.rows.start - len(before)
        return Rows(frame, stored["row"].to_numpy(), series, times, inputs, is_future, inside, offset)


@dataclass(frozen=True)
class _Checked:
    tallies: dict[str, Tally]
    extents: Extents
    sample: np.ndarray
    last_label_time: float


class SortedRows:
    """It holds a few numbers for each part and each series."""

    def __init__(
        self, blocks: Blocks[RawBlock], select: Selection, info: SeriesManifest, part_rows: int, folder: Place
    ) -> None:
        if not blocks.rows:
            raise too_short(info)
        sorting, self.time_parts = plan_for_model(blocks, select, info, part_rows, folder / "series")
        self._parts = parts = sort_blocks(blocks, select, sorting, info, folder / "sorted")
        self._info, self._starts = info, [each.rows.start for each in parts.each]
        notation, checked = self._check_all()
        self.read = StretchReader(info, notation, self.time_parts)
        self.extents = Extents.joined([each.extents for each in checked])
        self._sample = np.concatenate([each.sample for each in checked], axis=1)
        self.last_label_time = max(part.last_label_time for part in checked)
        check_step(info, self._sample[0], self._sample[1], self.time_parts)
        total = InputReader(info, notation)
        for part, each in zip(parts.each, checked, strict=True):
            total.add(len(part), each.tallies)
        total.warn(of_drift=True, blanks_expected=int(self.extents.future.sum()))

    def cadence(self) -> Cadence | None:
        return find_cadence(self._sample[0], self._sample[1], is_dated(self.time_parts))

    def stretches(self, holding: np.ndarray | None = None) -> list[Stretch]:
        """All, or those whose parts hold any of these sorted rows. Those also reach all of their series' future."""
        parts, window, found = list(self._parts.each), self._info.window, []
        for at in range(len(parts)) if holding is None else np.unique(self._owners(holding)).tolist():
            rows = parts[at].rows
            first = max(0, rows.start - rows_reached_back(self._info))
            stop = min(self._parts.rows, rows.stop + window.horizon)
            if holding is not None:
                stop = max(stop, self.extents.end_of_future(rows.stop - 1))
            before = parts[bisect_right(self._starts, first) - 1 : at]
            after = parts[at + 1 : bisect_left(self._starts, stop)]
            found.append(Stretch(parts[at], before, after, stop - rows.stop, self.extents.has_label_after(stop - 1)))
        return found

    def cells(self, name: str, places: np.ndarray) -> pl.Series:
        """A column's, at a few rising places."""
        owners = self._owners(places)
        wanted = [(self._parts.each[at], places[owners == at] - self._starts[at]) for at in np.unique(owners)]
        return pl.concat(self._parts.engine.map(lambda each: each[0].frame([name]).to_series().gather(each[1]), wanted))

    def _owners(self, places: np.ndarray) -> np.ndarray:
        return np.asarray(np.searchsorted(self._starts, places, "right") - 1)

    def _check_all(self) -> tuple[Notation, list[_Checked]]:
        info, parts = self._info, self._parts
        columns = as_written(info.raw_features, parts, {name: name for name in info.raw_names})
        rows = parts.rows

        def check(notation: Notation) -> list[_Checked]:
            return list(parts.map(lambda part: _check(part, info, notation, rows), "checking"))

        checked, factors = check(Notation(columns, {})), dict[str, set[float]]()
        for name, tally in (each for part in checked for each in part.tallies.items()):
            if tally.factor is not None:
                factors.setdefault(name, set()).add(tally.factor)
        # A part of small values alone can take percentages for fractions, and so call for too large a factor.
        notation = Notation(columns, {name: min(each) for name, each in factors.items()})
        return notation, check(notation) if any(len(each) > 1 for each in factors.values()) else checked


def _check(part: SortedPart, info: SeriesManifest, notation: Notation, rows: int) -> _Checked:
    stored, reader = part.read(), InputReader(info, notation)
    series, times = stored["series"].to_numpy(), stored["time"].to_numpy()
    try:
        labels = reader.parsed(part.named(stored))[0].to_numpy()
    except RowError as error:
        raise error.at(stored["row"][error.row]) from None
    extents = Extents.of(series, after_last_label(series, labels))
    sample = sample_for_cadence(times, series, part.rows.start, rows)
    return _Checked(reader.tallies, extents.moved(part.rows.start), sample, extents.last_label_time(times))
