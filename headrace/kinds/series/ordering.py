"""Putting a table's rows in order of series and time. Only a few numbers of each move: the rest stays in its block."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.rows import hash_cells
from headrace.datasets.splits import SPLITS
from headrace.engines.blocks import Block, Read, kept
from headrace.engines.exchange import Inbox, Receipt, inboxes, key_order, send
from headrace.errors import HeadraceError, count
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.series.extents import Extents, after_last_label
from headrace.kinds.series.ordered import Ordered, OrderedPart
from headrace.kinds.series.repeats import Repeats, without_repeats
from headrace.kinds.series.sort_keys import Sorting, plan_sorting
from headrace.kinds.series.timeline import is_dated, moments, note_clock_change, time_parts_in_blocks
from headrace.kinds.table.roles import Roles
from headrace.storage.places import Place, delete_folder


@dataclass(frozen=True)
class Arranged:
    """Each block of the table keeps its rows' "parts", and each part the "order" of the rows that it is sent."""

    rows: Ordered  # without those that have no time or repeat one, and those after a series' last label
    time_parts: list[str]
    sorting: Sorting
    repeats: Repeats
    arrays: list[str]  # that each part keeps, beside "times"


@dataclass(frozen=True)
class _Gathered:
    extents: Extents
    latest: float  # in its last series
    repeats: Repeats


def arrange(
    table: TypedTable,
    roles: Roles,
    time: list[str],
    distinct_times: bool,
    given: Read | None,
    reach: int,
    folder: Place,
) -> Arranged:
    """The parts also keep any "given" splits and "weights"."""
    by_file = None if roles.split in table.columns else given  # a column must not reorder the rows
    sorting, time_parts = _plan(table, roles.group, time, by_file, folder / "series")
    carried = {"values": _column(roles.label)} | ({"given": given} if given else {})
    carried |= {"weights": _column(roles.weight)} if roles.weight else {}
    found = _sort(table, sorting, distinct_times, is_dated(time_parts), carried, folder) if sorting.rows else []
    if not any(each.extents.history.any() for each in found):
        raise HeadraceError(f"no row has both a time and a value of the label '{roles.label}'.")

    blocks, extents, start = [], [], 0
    for number, each in enumerate(found):
        rows = slice(start, start + int(each.extents.lengths.sum()))
        blocks.append(Block(number, rows, folder / "sorted" / str(number)))
        extents.append(each.extents.moved(start))
        start = rows.stop
    whole, (lengths, history) = Extents.joined(extents), np.zeros((2, len(sorting.series)), np.int64)
    lengths[whole.numbers], history[whole.numbers] = whole.lengths, whole.history
    everything = Ordered(table.blocks.engine, blocks, lengths, 1, folder)
    if sorting.direction:
        falls = everything.map(lambda part: part["times"][part["times"] < part.previous("times")][:1])
        for moment in np.concatenate(list(falls))[:1]:
            note_clock_change(moment)
    if future := int(whole.future.sum()):
        events.note(f"left out {count(future, 'row')} after the last label of a series, as its future")
    arrays = ["order", "rows", *carried]
    if future or sorting.direction:
        blocks = _histories(everything, history, _latest_before(found), arrays)
    histories = Ordered(table.blocks.engine, blocks, history, reach, folder)
    return Arranged(histories, time_parts, sorting, Repeats.joined([part.repeats for part in found]), arrays)


def mark_first_rows(table: TypedTable, arranged: Arranged, sizes: np.ndarray, name: str) -> Read:
    """Have each block of the table keep a mask of the rows that are among so many first ones of their series."""
    sorting = arranged.sorting

    def last_keys(part: OrderedPart, sizes: np.ndarray) -> np.ndarray:
        is_last = part.ranks == part.by_row(sizes) - 1
        _, *keys = sorting.keys(part.members, part["times"], part["rows"])
        return np.array([part.sums(np.where(is_last, each, 0)) for each in keys])

    def mark(block: TableBlock) -> None:
        series, times = sorting.numbers(block["hashes"]), block["times"]
        (_, key, row), (last_key, last_row) = (
            sorting.keys(series, times, block.positions),
            sorting.series[name][:, series],
        )
        block.keep(name, ~np.isnan(times) & ((key < last_key) | ((key == last_key) & (row <= last_row))))

    sorting.series.keep(name, np.where(sizes > 0, arranged.rows.by_series(last_keys, sizes), np.nan))
    table.blocks.run(mark)
    return kept(name)


def _column(name: str) -> Read:
    return lambda block: block.column(name).to_numpy()


def _plan(
    table: TypedTable, group: str | None, time: list[str], by_file: Read | None, folder: Place
) -> tuple[Sorting, list[str]]:
    def cells(block: TableBlock) -> list[np.ndarray]:
        return [block.column(name).to_numpy() for name in time]

    def read(block: TableBlock) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        hashes = hash_cells(block.frame([group]).to_series()) if group else np.zeros(len(block), np.uint64)
        times = moments(parts, cells(block)) if time else np.zeros(len(block)) + (by_file(block) if by_file else 0)
        return hashes, times, np.isnan(times)

    parts = time_parts_in_blocks([table.columns[name] for name in time], table.blocks, cells) if time else []
    part_rows = -(-table.rows // len(table.blocks.each))  # a part then takes as much memory as a block
    sorting = plan_sorting(table.blocks, read, parts, part_rows, folder, by_hash=True)
    if group:
        events.note(f"{count(len(sorting.series), 'series', 'series')}, told apart by '{group}'")
    if undated := sorting.undated[0]:
        events.warn(f"left out {count(undated, 'row')} without a time; the first is row {sorting.undated[1] + 1:,}.")
    return sorting, parts


def _sort(
    table: TypedTable, sorting: Sorting, distinct_times: bool, dated: bool, carried: dict[str, Read], folder: Place
) -> list[_Gathered]:
    engine, mail = table.blocks.engine, folder / "mail"

    def scatter(block: TableBlock) -> Receipt:
        own = {"series": sorting.numbers(block["hashes"]), "times": block["times"], "rows": block.positions}
        block.keep("parts", parts := sorting.addressees(*own.values()).astype(np.int32))
        own |= {name: read(block) for name, read in carried.items()}
        return send(mail, block.number, pl.DataFrame(own), parts)

    def gather(addressed: tuple[int, Inbox]) -> _Gathered:
        number, frame = addressed[0], addressed[1].frame()
        order = key_order(sorting.keys(*(frame[name].to_numpy() for name in ("series", "times", "rows"))))
        own = {each.name: each.to_numpy()[order] for each in frame} | {"order": order.astype(np.int32)}
        repeats = Repeats()
        if distinct_times:
            # Rows of two given splits are no repeats, but an overlap, which is refused later.
            series_and_split = own["series"] * len(SPLITS) + own.get("given", 0)
            is_kept, repeats = without_repeats(series_and_split, own["times"], own["values"], dated)
            own = {name: values[is_kept] for name, values in own.items()}
        series = own.pop("series")
        part = Block(number, slice(0, len(series)), folder / "sorted" / str(number))
        for name, values in own.items():
            part.keep(name, values)
        return _Gathered(
            Extents.of(series, after_last_label(series, own["values"])),
            own["times"][series == series[-1]].max(),
            repeats,
        )

    addressed = inboxes(mail, table.blocks.map(scatter, "sorting"), sorting.parts)
    found = list(engine.map(gather, list(enumerate(addressed)), "sorting"))
    if engine.is_local:
        delete_folder(mail)
    return found


def _latest_before(parts: list[_Gathered]) -> list[float]:
    """For each part, the latest time that its first series has in earlier ones."""
    found, series, latest = [], -1, -np.inf
    for part in parts:
        first, last = part.extents.numbers[[0, -1]]
        found.append(latest if first == series else -np.inf)
        series, latest = last, max(latest, part.latest) if last == series else part.latest
    return found


def _histories(rows: Ordered, history: np.ndarray, latest: list[float], names: list[str]) -> list[Block]:
    """The parts without each series' future, and with times that never fall, although the clock may go back."""
    folder, frees_disk = rows.folder / "history", rows.engine.is_local

    def shorten(part: OrderedPart, latest: float, history: np.ndarray) -> int:
        is_past, shorter = part.ranks < part.by_row(history), Block(part.number, part.rows, folder / str(part.number))
        frame = pl.DataFrame({"time": np.append(latest, part["times"]), "series": np.append(0, part.members)})
        shorter.keep("times", frame.select(pl.col("time").cum_max().over("series"))["time"].to_numpy()[1:][is_past])
        for name in names:
            shorter.keep(name, part[name][is_past])
        if frees_disk and part.folder:  # elsewhere the part may be worked on again
            delete_folder(part.folder)
        return int(is_past.sum())

    blocks, start = [], 0
    for number, size in enumerate(rows.map_with(shorten, history, each=latest, text="sorting")):
        blocks += [Block(number, slice(start, start + size), folder / str(number))] if size else []
        start += size
    return blocks
