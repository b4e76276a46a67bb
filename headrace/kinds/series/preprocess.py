"""From a table to windows: order the rows, cut them in time, fit, write."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from headrace import events
from headrace.datasets.given_splits import given_splits, rows_in_their_source
from headrace.datasets.label import Label
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.profile import PROFILE_FILE, Profiler, write_profile
from headrace.datasets.rows import hash_cells, id_keys, row_keys
from headrace.datasets.splits import SPLITS, TEST, TRAIN, UNUSED, Shares, Splits
from headrace.datasets.weights import check_weights, read_weights
from headrace.datasets.writer import DatasetWriter
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.series.cutting import bootstrap_blocks, complete_in_time, covered_rows, cut_windows, row_splits
from headrace.kinds.series.manifest import SeriesManifest, Window
from headrace.kinds.series.periods import with_months_as_dates
from headrace.kinds.series.timeline import in_time_order, moments, report_irregularities
from headrace.kinds.series.windows import window_keys
from headrace.kinds.table.features import Feature, Slot, encode, fit_features, fit_sources
from headrace.kinds.table.reporting import CONSTANT, announce_columns
from headrace.kinds.table.roles import Roles, readable_rows

_CYCLE_DAYS = {"hour": 1, "weekday": 7, "day": 365, "month": 365}


@dataclass(frozen=True)
class Framing:
    time: list[str]
    lookback: int
    horizon: int
    shuffle: bool


def preprocess(
    source: TableSource, folder: Path, roles: Roles, framing: Framing, options: ReadOptions, shares: Shares
) -> DatasetManifest:
    options = with_months_as_dates(roles.spelt(options, source), source, framing.time)
    unread = [name for name in roles.not_learnt if name not in framing.time]
    lookback, horizon = framing.lookback, framing.horizon
    with (
        events.collecting_warnings() as warnings,
        roles.read(source, options, unread, None) as table,
        DatasetWriter(folder) as writer,
    ):
        if table.columns[roles.label].type != "number":
            holds = listing(table.column(roles.label).drop_nulls().head(1_000).unique(maintain_order=True), 3)
            raise HeadraceError(f"a forecast needs numbers, but label '{roles.label}' holds {holds or 'no values'}.")
        given, positions = given_splits(source, table, roles.split), rows_in_their_source(source, table)
        by_file = None if roles.split in table.columns else given  # a column must not reorder the rows
        order, series, times = _arrange(table, roles.group, framing.time, by_file)
        values = table.column(roles.label).to_numpy()[order]
        if given is None:
            splits = row_splits(series, times, lookback, horizon, shares)
        else:
            splits = complete_in_time(given[order], series, times, lookback, horizon, shares)
        starts = cut_windows(series, splits, values, lookback, horizon, shares)
        _report_losses(series, values, lookback + horizon)

        training = np.zeros(table.rows, bool)
        training[order[splits == TRAIN]] = True
        features, left_out = _fit(table, roles, framing, options, training)
        announce_columns(features, left_out)
        labelled = starts[TRAIN] + lookback
        weights = _window_weights(table, roles.weight, order, [own + lookback for own in starts])
        label = Label(roles.label, "regression").fitted(values[labelled], weights[TRAIN] if weights else None)
        change = np.sqrt(np.nanmean(np.append((values[labelled] - values[labelled - 1]) ** 2, 0)))

        learnt = [each.name for each in features]
        raw = roles.raw_columns(learnt)
        named = list(dict.fromkeys([*raw, *framing.time]))
        keys = (id_keys(table, roles.id) if roles.id else row_keys(table, named)[0])[order]
        for split, own in zip(SPLITS, starts, strict=True):
            rows, first = covered_rows(own, lookback + horizon, len(order)), own + lookback
            for frame in table.take(order[rows]):
                writer.append(split, "features", encode(features, frame))
                if split != "train":
                    writer.append_rows(split, readable_rows(table, frame))
            arrays = {
                "values": values[rows],
                "starts": np.searchsorted(rows, own),
                "source_rows": positions[order[first]],
                "keys": window_keys(keys, first),
                "groups": bootstrap_blocks(series[own], lookback),
                "series": series[own],
                **({"weights": weights[SPLITS.index(split)]} if weights else {}),
            }
            for name, array in arrays.items():
                writer.append(split, name, array)
            writer.counts[split] = len(own)
        profiler = Profiler(table, raw)
        for _, frame in table.frames(raw):
            profiler.add(frame)
        write_profile(profiler.finish(), folder / "train" / PROFILE_FILE)
        manifest = SeriesManifest(
            kind="series",
            shapes=writer.shapes([lookback, len(features)], [horizon] if horizon > 1 else []),
            label=label,
            split=SplitRule(by="time", group=roles.group, id=roles.id, shuffle_training=framing.shuffle),
            window=Window(lookback=lookback, horizon=horizon, typical_change=float(change)),
            time=[table.columns[name] for name in framing.time],
            learnt_until=_learnt_until(times, splits, given is not None),
            columns=list(table.columns),
            features=features,
            left_out=left_out,
            derive=roles.formulas_for(learnt),
            sources=fit_sources(table, [name for name in raw if name not in learnt], training),
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _window_weights(
    table: TypedTable, name: str | None, order: np.ndarray, firsts: list[np.ndarray]
) -> list[np.ndarray]:
    """By split. A window has the weight of its first forecast step."""
    if not name:
        return []
    splits = np.full(table.rows, UNUSED, np.int8)
    for split, first in enumerate(firsts):
        splits[order[first]] = split
    weights = read_weights(table, name, splits != UNUSED)
    check_weights(weights, splits, name)
    return [weights[order[first]] for first in firsts]


def _learnt_until(times: np.ndarray | None, splits: Splits, is_given: bool) -> float | None:
    """None where the user holds out whole series, whose time then says nothing of what was learnt."""
    if times is None or (is_given and times[splits == TEST].min() <= times[splits != TEST].max()):
        return None
    return float(times[splits != TEST].max())


def _arrange(
    table: TypedTable, group: str | None, time: list[str], given: Splits | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The rows in order of series and time, with each one's series number and time."""
    series = np.zeros(table.rows, np.int64)
    if group:
        series = np.unique(hash_cells(table.column(group)), return_inverse=True)[1]
        events.note(f"{count(int(series.max()) + 1, 'series', 'series')}, told apart by '{group}'")
    if not time:
        if dates := [name for name, column in table.columns.items() if column.type == "date"]:
            events.note(f"rows are taken in file order; to sort them and check for gaps, set `time` to {dates[0]}")
        order = np.argsort(series, kind="stable") if given is None else np.lexsort((given, series))
        return order, series[order], None
    times, dated = moments([table.columns[name] for name in time], [table.column(name).to_numpy() for name in time])
    order, rising = in_time_order(times, series, dated)
    if undated := int(np.isnan(times).sum()):
        events.warn(
            f"left out {count(undated, 'row')} without a time; the first is row {np.isnan(times).argmax() + 1:,}."
        )
    report_irregularities(times[order], series[order], dated, bool(group))
    return order, series[order], rising


def _report_losses(series: np.ndarray, values: np.ndarray, needed: int) -> None:
    if short := int(np.count_nonzero((lengths := np.bincount(series))[lengths < needed])):
        events.warn(f"left out {count(short, 'series', 'series')} shorter than lookback and horizon together.")
    if gaps := int(np.isnan(values).sum()):
        events.warn(
            f"the label is missing in {count(gaps, 'row')}; windows that would have to forecast one are left out."
        )


def _fit(
    table: TypedTable, roles: Roles, framing: Framing, options: ReadOptions, training: np.ndarray
) -> tuple[list[Feature], dict[str, str]]:
    """The label comes first among the features."""
    names, left_out = roles.choose_features(table, options)
    for name in framing.time:
        # A counter or a year only grows, so the test split would hold values that training never saw.
        if name == framing.time[0] and table.columns[name].type == "number" and name != roles.label:
            names, left_out[name] = [each for each in names if each != name], "the time"
    names = [roles.label, *names]
    frames = (frame.filter(training[rows]) for rows, frame in table.frames(names))
    features, constant = fit_features([table.columns[name] for name in names], frames, int(training.sum()))
    if roles.label in constant:
        raise HeadraceError(f"label '{roles.label}' never changes in the training split, so there is nothing to learn.")
    left_out |= dict.fromkeys(constant, CONSTANT)
    features = [
        replace(each, slots=_calendar(each.slots)) if each.type == "date" and each.date_order != "time" else each
        for each in features
    ]
    left_out |= {each.name: "too short a span for calendar features" for each in features if not each.width}
    return [each for each in features if each.name not in left_out], left_out


def _calendar(slots: list[Slot]) -> list[Slot]:
    """The parts of a date whose cycle the training rows go through at least twice."""
    time, *parts = slots
    days = (time.quantiles[-1] - time.quantiles[0]) / 86_400
    return [part for part in parts if days >= 2 * _CYCLE_DAYS[part.part]]
