"""What blocks of raw rows are sorted by. It gives the order of `in_time_order`, without holding the rows."""

from dataclasses import dataclass, replace

import numpy as np

from headrace.engines.blocks import Block, Blocks, uniform_from
from headrace.engines.exchange import boundaries
from headrace.kinds.series.extents import run_starts
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_blocks import RawBlock, as_written
from headrace.kinds.series.raw_input import blank_rows, series_keys, time_cells, too_short, warn_of_undated
from headrace.kinds.series.timeline import count_falls, is_dated, is_the_clock, moments, telling_rows, time_parts
from headrace.kinds.table.predictions import Selection
from headrace.storage.places import Place

_SAMPLED_IN_A_PART = 100


@dataclass(frozen=True)
class Sorting:
    parts: list[str]  # of the time
    direction: int  # 1 or -1 where the rows keep the file's order or its reverse, and 0 where they go by time
    series: Block  # it keeps each one's hash, and its first row, which is its number
    firsts: np.ndarray  # the key at which each part but the first begins

    def numbers(self, hashes: np.ndarray) -> np.ndarray:
        return np.asarray(self.series["firsts"][np.searchsorted(self.series["hashes"], hashes)])

    def keys(self, series: np.ndarray, times: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.array([series, self.direction * rows if self.direction else times, rows], np.float64)


@dataclass(frozen=True)
class _Survey:
    """Of one block. Only rows that have a time are sorted."""

    hashes: np.ndarray  # of its series
    firsts: np.ndarray  # each one's first row
    edges: np.ndarray  # each one's first and last time in the file's order, or NaN
    falls: np.ndarray  # forwards and backwards
    sorted_rows: int
    undated: tuple[int, int]  # how many, and the first
    sample: tuple[np.ndarray, np.ndarray, np.ndarray]  # hashes, times and rows


def plan_sorting(
    blocks: Blocks[RawBlock], select: Selection, info: SeriesManifest, part_rows: int, folder: Place
) -> Sorting:
    """Each block then keeps its rows' "hashes", their "times", and the time columns' "cells"."""
    columns, names = as_written(info.time, blocks, select.names), list(select.names.values())
    parts = info.time_parts
    if columns and not parts:  # a model from before they were recorded

        def telling(block: RawBlock) -> np.ndarray:
            cells = time_cells(columns, select(block.frame(names)))
            return np.array(cells)[:, telling_rows(cells)]

        parts = time_parts(columns, list(np.concatenate(list(blocks.map(telling)), axis=1)))

    def survey(block: RawBlock) -> _Survey:
        frame = select(block.frame(names))
        cells, is_blank = time_cells(columns, frame), blank_rows(frame)
        times = moments(parts, cells) if columns else np.zeros(len(block))
        undated = block.positions[np.isnan(times) & ~is_blank]
        block.keep("hashes", hashes := series_keys(info, frame))
        block.keep("times", times := np.where(is_blank, np.nan, times))
        block.keep("cells", np.array(cells, np.float64).reshape(len(cells), len(block)))
        return _survey(block, hashes, times, undated, _SAMPLED_IN_A_PART / part_rows)

    series, sorted_rows, undated, samples = _Series(), 0, [], []
    for found in blocks.map(survey, "ordering"):
        series.add(found)
        sorted_rows += found.sorted_rows
        undated += [found.undated] if found.undated[0] else []
        samples.append(found.sample)
    if undated:
        warn_of_undated(info, sum(rows for rows, _ in undated), undated[0][1])
    if not sorted_rows:
        raise too_short(info)
    forwards, backwards = (is_dated(parts) and is_the_clock(each, sorted_rows) for each in series.falls)
    (kept := Block(0, slice(0, len(series.hashes)), folder)).keep("hashes", series.hashes)
    kept.keep("firsts", series.firsts)
    whole = Sorting(parts, 1 if forwards else -1 if backwards else 0, kept, np.zeros((3, 0)))
    hashes, times, rows = map(np.concatenate, zip(*samples, strict=True))
    sample = whole.keys(series.firsts[np.searchsorted(series.hashes, hashes)], times, rows)
    return replace(whole, firsts=boundaries(sample, -(-sorted_rows // part_rows)))


def _survey(block: Block, hashes: np.ndarray, times: np.ndarray, undated: np.ndarray, share: float) -> _Survey:
    order = np.argsort(hashes, kind="stable")
    firsts = order[run_starts(hashes[order])]
    order = order[~np.isnan(times[order])]
    own, begins, edges = times[order], run_starts(hashes[order]), np.full((2, len(firsts)), np.nan)
    at = np.searchsorted(hashes[firsts], hashes[order[begins]])
    edges[:, at] = own[begins], own[np.append(begins, len(own))[1:] - 1]
    inside = np.flatnonzero(hashes[order[1:]] == hashes[order[:-1]])
    sampled = (uniform_from(block.rows.start, len(block)) < share) & ~np.isnan(times)
    return _Survey(
        hashes[firsts],
        block.rows.start + firsts,
        edges,
        _falls(own[inside], own[inside + 1]),
        len(order),
        (len(undated), int(undated[0]) if len(undated) else 0),
        (hashes[sampled], times[sampled], block.positions[sampled]),
    )


class _Series:
    """Those of all blocks so far, in the order of their hashes."""

    def __init__(self) -> None:
        self.hashes, self.firsts, self._lasts = np.zeros(0, np.uint64), np.zeros(0, np.int64), np.zeros(0)
        self.falls = np.zeros((2, 2), np.int64)

    def add(self, block: _Survey) -> None:
        at = np.searchsorted(self.hashes, block.hashes)
        if (new := at == np.searchsorted(self.hashes, block.hashes, "right")).any():
            self.hashes = np.insert(self.hashes, at[new], block.hashes[new])
            self.firsts = np.insert(self.firsts, at[new], block.firsts[new])
            self._lasts = np.insert(self._lasts, at[new], np.nan)
            at = np.searchsorted(self.hashes, block.hashes)
        first, last = block.edges
        self.falls += block.falls + _falls(self._lasts[at], first)
        self._lasts[at] = np.where(np.isnan(last), self._lasts[at], last)


def _falls(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.array([count_falls(before, after), count_falls(after, before)])
