"""From a table to a dataset of windows.

After the table is read, a plain one takes these passes:

1. count each series' rows, send their times and labels to partitions of whole series, and sort those (`histories`);
2. split each series, and mark its windows (`splitting`);
3. fit the features on the table's training rows, and the label on the partitions (`statistics`);
4. send the rows' cells to the partitions, each of which writes a shard (`writing`).

Gaps, given splits, folds and weights each add passes of their own.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import given_splits, rows_in_their_source
from headrace.datasets.manifest import DatasetManifest, SplitRule
from headrace.datasets.privacy import PROFILE_FILE, Profiler, write_profile
from headrace.datasets.row_identity import decimals_by_column, id_keys, row_keys
from headrace.datasets.splits import TRAIN, VALIDATION, Shares
from headrace.datasets.writer import DatasetWriter
from headrace.engines.blocks import Read
from headrace.engines.destination import Destination
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.series.cadence import Cadence
from headrace.kinds.series.histories import Histories, SeriesBlock, SortedTable, find_gaps, sort_table, with_fillers
from headrace.kinds.series.layout import Layout, check_for_leaks, known_features, named_like_a_time
from headrace.kinds.series.manifest import SeriesManifest, Window
from headrace.kinds.series.splitting import Cuts, Splitter, WindowCounts, assign_windows, split_ends
from headrace.kinds.series.statistics import (
    Statistics,
    calendar_seasons,
    check_window_weights,
    find_season,
    season_errors,
)
from headrace.kinds.series.timeline import with_months_as_dates
from headrace.kinds.series.writing import Contents, send_cells, write_splits
from headrace.kinds.table.features import CONSTANT, Feature
from headrace.kinds.table.fitting import fit_features, fit_sources
from headrace.kinds.table.roles import IDENTIFIER, Roles, announce_columns, first_rows

_CYCLE_DAYS = {"hour": 1, "weekday": 7, "day": 365, "month": 365}
_SEEN = (TRAIN, VALIDATION, VALIDATION)  # by split, the last one whose rows its windows are measured against


@dataclass(frozen=True)
class Framing:
    """The user's settings that say how rows become windows. Most are inputs of `preprocess_series`."""

    time: list[str]
    in_file_order: bool  # whether the user asked for that, so that no time is looked for
    lookback: int
    horizon: int
    shuffle: bool
    known: list[str]
    season: int | None
    fold: tuple[int, int] | None  # which, from 1, and of how many
    allow_leaks: list[str]


@dataclass(frozen=True)
class _SplitSeries:
    """Histories whose rows have their splits and windows.

    Attributes:
        cadence: Its `fill_lag` says whether gaps are filled.
        seasons: The `calendar_seasons` that were tried.
        season_errors: How well each of those repeats.
    """

    histories: Histories
    cadence: Cadence | None
    counts: WindowCounts
    seasons: list[int] | None
    season_errors: np.ndarray


def preprocess(
    source: TableSource, destination: Destination, roles: Roles, framing: Framing, options: ReadOptions, shares: Shares
) -> DatasetManifest:
    """Read a table of one or more series, and write it as a dataset of windows."""
    options = _with_months_read(roles.spelt(options, source), source, framing)
    lookback = framing.lookback
    horizon = framing.horizon
    with (
        events.collecting_warnings() as warnings,
        _read(source, roles, options, framing) as (table, roles, framing, layout),
        DatasetWriter(destination) as writer,
    ):
        given = given_splits(source, table, roles.split)
        distinct_times = bool(framing.time) and not layout.has_events(framing.time)
        sorted_table = sort_table(table, roles, framing.time, distinct_times, given, lookback)
        _judge_repeats(sorted_table, layout, framing.time)

        split = _fill_and_split(sorted_table, given is not None, framing, shares)
        histories = split.histories
        counts = split.counts
        cadence = split.cadence
        sorted_table = replace(sorted_table, histories=histories)  # which frees any without fillers
        counts.check(histories, lookback, horizon, shares)

        training = sorted_table.rows_up_to(counts.last_trained)
        features, left_out = _fit(table, roles, framing, options, training)
        announce_columns(features, left_out)
        if roles.weight:
            check_window_weights(histories, roles.weight)
        season = framing.season or find_season(histories, counts.ends[TRAIN], split.seasons, split.season_errors)
        statistics = Statistics(histories, counts, roles.label, cadence, season, lookback, horizon)
        window = Window(
            lookback=lookback,
            horizon=horizon,
            typical_change=statistics.typical_change,
            known=known_features(framing.known, framing.time, features, left_out, roles),
            scale=statistics.scale,
        )
        check_for_leaks(table, layout, roles, framing.time, features, window, framing.allow_leaks)
        _note_uneven_times(cadence, framing.time, features, window.known)
        if season > 1 and not framing.season:
            events.note(f"the season is taken as {season} steps; `season` overrides")
        if cadence and cadence.fill_lag:
            cadence = cadence.model_copy(update={"fill_lag": statistics.best_fill_lag()})
        statistics.warn_of_rounding()

        learnt = [feature.name for feature in features]
        raw = roles.raw_columns(learnt)
        keyed = list(dict.fromkeys([*raw, *framing.time]))
        # Without a time, the gate knows windows by their cells, which rounding changes.
        decimals = {} if framing.time else decimals_by_column(table, map(first_rows(table).get_column, raw))
        keys = id_keys(table, roles.id) if roles.id else row_keys(table, keyed)[0]
        sources = fit_sources(table, [name for name in raw if name not in learnt], training)
        write_profile(Profiler(table, raw).read_all().finish(), writer.folder / "train" / PROFILE_FILE)

        cells = send_cells(table, sorted_table.partitioning, keys, rows_in_their_source(source, table))
        contents = Contents(table.columns, features, window, fills_by_season=bool(cadence and cadence.fill_lag > 1))
        write_splits(writer, histories, cells, counts, _measures(statistics, histories), contents)
        manifest = SeriesManifest(
            kind="series",
            shapes=writer.shapes([window.rows, len(features)], [horizon] if horizon > 1 else []),
            label=statistics.label,
            split=SplitRule(by="time", group=roles.group, id=roles.id, shuffle_training=framing.shuffle),
            window=window,
            time=[table.columns[name] for name in framing.time],
            learnt_until=statistics.learnt_until(given is not None) if framing.time else None,
            time_parts=sorted_table.time_parts,
            cadence=cadence,
            season=season,
            distinct_times=distinct_times,
            columns=list(table.columns),
            features=features,
            left_out=left_out,
            keyed=keyed,
            decimals=decimals,
            derive=roles.formulas_for(learnt),
            sources=sources,
            weight=roles.weight,
            warnings=warnings,
        )
        return writer.finish(manifest)


def _with_months_read(options: ReadOptions, source: TableSource, framing: Framing) -> ReadOptions:
    """Return the options with the time typed as a date if it is months, or else any column that may be the time."""
    if framing.time or framing.in_file_order:
        return with_months_as_dates(options, source, framing.time)
    for name in named_like_a_time(source.columns):
        with suppress(HeadraceError):  # the user has not said that it is the time
            options = with_months_as_dates(options, source, [name])
    return options


@contextmanager
def _read(
    source: TableSource, roles: Roles, options: ReadOptions, framing: Framing
) -> Iterator[tuple[TypedTable, Roles, Framing, Layout]]:
    """Read the table, and settle its group and its time. A column whose role changes how it is read is read again."""
    unread = [name for name in roles.not_learnt if name not in framing.time]
    with roles.read(source, options, unread, None) as table:
        _require_numbers(table, roles.label)
        layout = Layout(table, roles, unread, framing.time)
        group = None if framing.in_file_order else layout.find_group()
        if group and group not in framing.known:
            events.note(f"'{group}' is taken as the group, since it tells several series apart; `group` overrides")
            roles = replace(roles, group=group)
        else:
            framing = replace(framing, time=[] if framing.in_file_order else layout.choose_time())
            if not set(framing.time) & set(unread):
                yield table, roles, framing, layout
                return
    with _read(source, roles, options, framing) as settled:
        yield settled


def _require_numbers(table: TypedTable, label: str) -> None:
    if table.columns[label].type != "number":
        first = pl.concat(table.blocks.map(lambda block: block.column(label).drop_nulls().head(1_000)))
        holds = listing(first.head(1_000).unique(maintain_order=True), 3)
        raise HeadraceError(f"a forecast needs numbers, but label '{label}' holds {holds or 'no values'}.")


def _judge_repeats(sorted_table: SortedTable, layout: Layout, time: list[str]) -> None:
    """Stop if the rows that repeat a time are other series, and not corrections."""
    repeats = sorted_table.report.repeats
    if repeats.conflicts:
        separators = layout.separating_columns(time)
        if separators or repeats.are_many(sorted_table.report.rows):
            raise repeats.error(sorted_table.dated, layout.advice_on_repeats(separators))
    repeats.warn(sorted_table.dated)


def _fill_and_split(sorted_table: SortedTable, is_given: bool, framing: Framing, shares: Shares) -> _SplitSeries:
    """Split the series, with their gaps filled unless that would leave too few windows."""
    histories = sorted_table.histories
    cadence = sorted_table.cadence
    dated = sorted_table.dated
    if not cadence:
        return _split(histories, None, dated, is_given, framing, shares)
    gaps = find_gaps(sorted_table, cadence, framing.lookback)
    if cadence.has_steps and gaps.can_be_filled(histories.rows, dated):
        filling = cadence.model_copy(update={"fill_lag": 1})
        filled = with_fillers(histories, cadence, framing.lookback) if gaps.count else histories
        split = _split(filled, filling, dated, is_given, framing, shares)
        if not gaps.count or split.counts.are_enough_between_gaps(framing.lookback, framing.horizon):
            gaps.warn(filling, dated)
            return split
    gaps.warn(cadence, dated)
    return _split(histories, cadence, dated, is_given, framing, shares)


def _split(
    histories: Histories, cadence: Cadence | None, dated: bool, is_given: bool, framing: Framing, shares: Shares
) -> _SplitSeries:
    """Cut the series and mark their windows. The same pass tries the calendar's seasons on the training rows."""
    cuts = _choose_cuts(histories, is_given, framing, shares)
    moments = cuts.moments
    seasons = [] if framing.season else calendar_seasons(cadence, dated)

    def split(block: SeriesBlock, most_rows: np.ndarray) -> tuple[WindowCounts, np.ndarray]:
        ends = split_ends(block, Cuts(most_rows, moments))
        counts = assign_windows(block, ends, framing.lookback, framing.horizon)
        return counts, season_errors(block, cadence, seasons or [])

    counts, errors = histories.reduce_with(
        split, cuts.most_rows, lambda earlier, later: (earlier[0].merged(later[0]), earlier[1] + later[1]), "splitting"
    )
    return _SplitSeries(histories, cadence, counts, seasons, errors)


def _choose_cuts(histories: Histories, is_given: bool, framing: Framing, shares: Shares) -> Cuts:
    splitter = Splitter(histories, bool(framing.time), framing.lookback, framing.horizon, shares)
    if not is_given:
        return splitter.fold(*framing.fold) if framing.fold else splitter.drawn()
    if framing.fold:
        raise HeadraceError("a backtest makes its own splits, so none can be given. Set `split` to none.")
    return splitter.given()


def _fit(
    table: TypedTable, roles: Roles, framing: Framing, options: ReadOptions, training: Read
) -> tuple[list[Feature], dict[str, str]]:
    """Return the features, of which the label is the first, and why each other column is left out."""
    names, left_out = roles.choose_features(table, options)
    for name in framing.known:
        if left_out.get(name) == IDENTIFIER and table.columns[name].type == "number":  # the user has asked for it
            names.append(name)
            del left_out[name]
    for counter in framing.time[:1]:
        # A counter or a year only grows, so the test split would hold values that training never saw.
        if table.columns[counter].type == "number" and counter != roles.label:
            names = [name for name in names if name != counter]
            left_out[counter] = "the time"
    features, constant = fit_features(table, [roles.label, *names], training, public=framing.time)
    if roles.label in constant:
        raise HeadraceError(f"label '{roles.label}' never changes in the training split, so there is nothing to learn.")
    left_out |= dict.fromkeys(constant, CONSTANT)
    features = list(map(_as_calendar, features))
    left_out |= {feature.name: "too short a span for calendar features" for feature in features if not feature.width}
    return [feature for feature in features if feature.name not in left_out], left_out


def _as_calendar(feature: Feature) -> Feature:
    """Return a date with only the parts whose cycle the training rows go through twice, and others as they are."""
    if feature.type != "date" or feature.date_order == "time":
        return feature
    time, *parts = feature.slots
    days = (time.quantiles[-1] - time.quantiles[0]) / 86_400
    return replace(feature, slots=[slot for slot in parts if days >= 2 * _CYCLE_DAYS[slot.part]])


def _note_uneven_times(cadence: Cadence | None, time: list[str], features: list[Feature], known: list[str]) -> None:
    if cadence and not cadence.is_even and not known and any(feature.name in time for feature in features):
        events.note(
            f"only {cadence.even:.0%} of the rows come one step after the last, so the model cannot tell the calendar "
            f"of the steps that it forecasts. If their times are known, set `known` to {time[0]}"
        )


def _measures(statistics: Statistics, histories: Histories) -> dict[str, np.ndarray]:
    """Return what a window's errors are measured against, as splits × series: in MASE, and in training's loss."""
    measures = {"naive_errors": np.array([statistics.seasonal_errors(up_to) for up_to in _SEEN])}
    if histories.has_several:
        std = statistics.label.std
        changes = np.array([statistics.typical_changes(up_to) for up_to in _SEEN])
        measures["sizes"] = changes * std / (statistics.typical_change or std)
    return measures
