"""From a table to windows: order the rows, cut them in time, fit, write.

This process orders and cuts by a few numbers for each row. The table's other columns stay with its blocks.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import given_splits, rows_in_their_source
from headrace.datasets.label import Label
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.profile import PROFILE_FILE, Profiler, write_profile
from headrace.datasets.rows import id_keys, row_keys
from headrace.datasets.splits import SPLITS, TEST, TRAIN, UNUSED, VALIDATION, Shares, Splits
from headrace.datasets.weights import check_weights, read_weights
from headrace.datasets.writer import DatasetWriter
from headrace.engines.blocks import Read, kept
from headrace.engines.destination import Destination
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.series.cadence import Cadence
from headrace.kinds.series.cutting import (
    bootstrap_blocks,
    complete_in_time,
    covered_rows,
    cut_windows,
    fold_splits,
    row_splits,
)
from headrace.kinds.series.known import known_features
from headrace.kinds.series.manifest import SeriesManifest, Window
from headrace.kinds.series.ordering import Ordered, arrange
from headrace.kinds.series.periods import with_months_as_dates
from headrace.kinds.series.scales import fit_scale, stops_at_zero, typical_changes
from headrace.kinds.series.seasons import earlier_values, find_season, mean_by_series, seasonal_lags, step_positions
from headrace.kinds.series.timeline import is_dated
from headrace.kinds.series.windows import window_keys
from headrace.kinds.series.writing import StoredSplit, write_splits
from headrace.kinds.table.features import Feature, Slot
from headrace.kinds.table.fitting import fit_features, fit_sources
from headrace.kinds.table.reporting import CONSTANT, announce_columns
from headrace.kinds.table.roles import Roles

_CYCLE_DAYS = {"hour": 1, "weekday": 7, "day": 365, "month": 365}


@dataclass(frozen=True)
class Framing:
    time: list[str]
    lookback: int
    horizon: int
    shuffle: bool
    known: list[str]
    season: int | None
    fold: tuple[int, int] | None  # which, from 1, and of how many


def preprocess(
    source: TableSource, destination: Destination, roles: Roles, framing: Framing, options: ReadOptions, shares: Shares
) -> DatasetManifest:
    options = with_months_as_dates(roles.spelt(options, source), source, framing.time)
    unread = [name for name in roles.not_learnt if name not in framing.time]
    lookback, horizon = framing.lookback, framing.horizon
    with (
        events.collecting_warnings() as warnings,
        roles.read(source, options, unread, None) as table,
        DatasetWriter(destination) as writer,
    ):
        _require_numbers(table, roles.label)
        read_given = given_splits(source, table, roles.split)
        given = table.blocks.joined(read_given) if read_given else None
        by_file = None if roles.split in table.columns else given  # a column must not reorder the rows
        ordered = arrange(table, roles.label, roles.group, framing.time, by_file)
        order, series, values = ordered.order, ordered.series, ordered.values
        if not len(order):
            raise HeadraceError(f"no row has both a time and a value of the label '{roles.label}'.")
        splits = _split(ordered, given, framing, shares)
        starts = cut_windows(series, splits, values, lookback, horizon, shares)
        _report_losses(series[splits != UNUSED], values[splits != UNUSED], lookback + horizon)

        training = _mark(table, "training", order[splits == TRAIN])
        features, left_out = _fit(table, roles, framing, options, training)
        announce_columns(features, left_out)
        labelled = starts[TRAIN] + lookback
        weights = _window_weights(table, roles.weight, order, [own + lookback for own in starts])
        label = Label(roles.label, "regression").fitted(values[labelled], weights[TRAIN] if weights else None)
        if stops_at_zero(values[splits == TRAIN]):
            events.note(f"'{label.name}' is often near zero and never below, so no forecast will be negative")
            label = replace(label, stops_at_zero=True)
        window = Window(
            lookback=lookback,
            horizon=horizon,
            typical_change=float(np.sqrt(np.nanmean(np.append((values[labelled] - values[labelled - 1]) ** 2, 0)))),
            known=known_features(framing.known, framing.time, features, left_out, roles),
            scale=fit_scale(values, series, splits == TRAIN, starts[TRAIN], lookback, horizon),
        )
        cadence = ordered.cadence(splits == TRAIN)
        _note_uneven_times(cadence, framing.time, features, window.known)
        season, lags = _season(ordered, splits == TRAIN, cadence, framing.season)
        earlier = earlier_values(values, lags)
        _warn_of_rounding(typical_changes(values, series, splits == TRAIN), values, series, label)

        learnt = [each.name for each in features]
        raw = roles.raw_columns(learnt)
        named = list(dict.fromkeys([*raw, *framing.time]))
        keys = table.blocks.joined(id_keys(table, roles.id) if roles.id else row_keys(table, named)[0])[order]
        positions = table.blocks.joined(rows_in_their_source(source, table))
        stored = {}
        for split, own in zip(SPLITS, starts, strict=True):
            rows, first = covered_rows(own, lookback + horizon, len(order)), own + lookback
            seen = (splits == TRAIN) | ((splits == VALIDATION) & (split != "train"))
            sizes = typical_changes(values, series, seen) * label.std / (window.typical_change or label.std)
            by_row = {
                "values": values[rows],
                **({} if split == "train" else {"season_values": earlier[rows], "season_lags": lags[rows]}),
            }
            by_window = {
                "starts": np.searchsorted(rows, own),
                "source_rows": positions[order[first]],
                "keys": window_keys(keys, first),
                "groups": bootstrap_blocks(series[own], lookback),
                "series": series[own],
                "naive_errors": mean_by_series(np.abs(values - earlier), series, seen)[series[own]],
                **({"sizes": sizes[series[own]]} if series[0] != series[-1] else {}),
                **({"weights": weights[SPLITS.index(split)]} if weights else {}),
            }
            stored[split] = StoredSplit(rows, own, by_row, by_window)
        del keys, positions, earlier, lags
        write_splits(table, writer, features, order, stored)
        profiler = Profiler(table, raw).read_all()
        write_profile(profiler.finish(), writer.folder / "train" / PROFILE_FILE)
        manifest = SeriesManifest(
            kind="series",
            shapes=writer.shapes([window.rows, len(features)], [horizon] if horizon > 1 else []),
            label=label,
            split=SplitRule(by="time", group=roles.group, id=roles.id, shuffle_training=framing.shuffle),
            window=window,
            time=[table.columns[name] for name in framing.time],
            learnt_until=_learnt_until(ordered.times, splits, given is not None),
            time_parts=ordered.time_parts,
            cadence=cadence,
            season=season,
            columns=list(table.columns),
            features=features,
            left_out=left_out,
            derive=roles.formulas_for(learnt),
            sources=fit_sources(table, [name for name in raw if name not in learnt], training),
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _require_numbers(table: TypedTable, label: str) -> None:
    if table.columns[label].type != "number":
        first = pl.concat(table.blocks.map(lambda block: block.column(label).drop_nulls().head(1_000)))
        holds = listing(first.head(1_000).unique(maintain_order=True), 3)
        raise HeadraceError(f"a forecast needs numbers, but label '{label}' holds {holds or 'no values'}.")


def _mark(table: TypedTable, name: str, rows: np.ndarray) -> Read:
    """Have each block keep a mask of these rows."""
    mask = np.zeros(table.rows, bool)
    mask[rows] = True
    handed = [(block, mask[block.rows]) for block in table.blocks.each]
    list(table.blocks.engine.map(lambda each: each[0].keep(name, each[1]), handed))
    return kept(name)


def _window_weights(
    table: TypedTable, name: str | None, order: np.ndarray, firsts: list[np.ndarray]
) -> list[np.ndarray]:
    """By split. A window has the weight of its first forecast step."""
    if not name:
        return []
    splits = np.full(table.rows, UNUSED, np.int8)
    for split, first in enumerate(firsts):
        splits[order[first]] = split
    weights = table.blocks.joined(read_weights(table, name, _mark(table, "weighed", splits != UNUSED)))
    check_weights(weights, splits, name)
    return [weights[order[first]] for first in firsts]


def _learnt_until(times: np.ndarray | None, splits: Splits, is_given: bool) -> float | None:
    """None where the user holds out whole series, whose time then says nothing of what was learnt."""
    if times is None or (is_given and times[splits == TEST].min() <= times[splits != TEST].max()):
        return None
    return float(times[(splits == TRAIN) | (splits == VALIDATION)].max())


def _split(rows: Ordered, given: Splits | None, framing: Framing, shares: Shares) -> Splits:
    cut = (rows.series, rows.times, framing.lookback, framing.horizon, shares)
    if given is None:
        return fold_splits(*cut, *framing.fold) if framing.fold else row_splits(*cut)
    if framing.fold:
        raise HeadraceError("a backtest makes its own splits, so none can be given. Set `split` to none.")
    return complete_in_time(given[rows.order], *cut)


def _season(rows: Ordered, training: np.ndarray, cadence: Cadence | None, given: int | None) -> tuple[int, np.ndarray]:
    """Also each row's distance to the row of one season earlier."""
    positions, dated = step_positions(rows.series, rows.times, cadence), is_dated(rows.time_parts)
    even = cadence if cadence and cadence.is_even else None
    season = given or find_season(rows.values[training], rows.series[training], positions[training], even, dated)
    if not given and season > 1:
        events.note(f"the season is taken as {season} steps; `season` overrides")
    return season, seasonal_lags(rows.series, positions, season)


def _note_uneven_times(cadence: Cadence | None, time: list[str], features: list[Feature], known: list[str]) -> None:
    if cadence and not cadence.is_even and not known and any(each.name in time for each in features):
        events.note(
            f"only {cadence.even:.0%} of the rows come one step after the last, so the model cannot tell the calendar "
            f"of the steps that it forecasts. If their times are known, set `known` to {time[0]}"
        )


def _warn_of_rounding(changes: np.ndarray, values: np.ndarray, series: np.ndarray, label: Label) -> None:
    """A model computes in float32, which keeps seven digits."""
    distances = mean_by_series(np.abs(values - label.mean), series, np.ones(len(series), bool))
    if series[0] != series[-1] and (lost := int((changes < 1e-6 * distances).sum())):
        events.warn(
            f"{count(lost, 'series', 'series')} move by less than a millionth of the others' size, which rounding "
            "hides from the model. Train on the small series apart, or bring all to one unit with `derive`."
        )


def _report_losses(series: np.ndarray, values: np.ndarray, needed: int) -> None:
    if short := int(np.count_nonzero((lengths := np.bincount(series))[lengths < needed])):
        events.warn(f"left out {count(short, 'series', 'series')} shorter than lookback and horizon together.")
    if gaps := int(np.isnan(values).sum()):
        events.warn(
            f"the label is missing in {count(gaps, 'row')}; windows that would have to forecast one are left out."
        )


def _fit(
    table: TypedTable, roles: Roles, framing: Framing, options: ReadOptions, training: Read
) -> tuple[list[Feature], dict[str, str]]:
    """The label comes first among the features."""
    names, left_out = roles.choose_features(table, options)
    for name in framing.time:
        # A counter or a year only grows, so the test split would hold values that training never saw.
        if name == framing.time[0] and table.columns[name].type == "number" and name != roles.label:
            names, left_out[name] = [each for each in names if each != name], "the time"
    names = [roles.label, *names]
    features, constant = fit_features(table, names, training)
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
