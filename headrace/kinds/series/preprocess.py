"""From a table to windows: order the rows, cut them in time, fit, write."""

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
from headrace.kinds.series.cadence import Cadence, find_cadence, sample_for_cadence
from headrace.kinds.series.gaps import best_fill_lag, find_gaps, keeps_enough, with_fillers
from headrace.kinds.series.histories import Histories, SeriesBlock, SortedTable, mark_first_rows, sort_table
from headrace.kinds.series.layout import Layout, check_for_leaks, known_features, named_like_a_time
from headrace.kinds.series.manifest import SeriesManifest, Window
from headrace.kinds.series.splitting import Cuts, Splitter, cut_windows, mark_windows
from headrace.kinds.series.statistics import Statistics, find_season, fit_scale, keep_seasonal_baseline, series_means
from headrace.kinds.series.timeline import is_dated, with_months_as_dates
from headrace.kinds.series.writing import Contents, write_splits
from headrace.kinds.table.features import CONSTANT, Feature, Slot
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


def preprocess(
    source: TableSource, destination: Destination, roles: Roles, framing: Framing, options: ReadOptions, shares: Shares
) -> DatasetManifest:
    """Read a table of one or more series, and write it as a dataset of windows."""
    options = with_months_as_dates(roles.spelt(options, source), source, framing.time)
    if not (framing.time or framing.in_file_order):
        for name in named_like_a_time(source.columns):
            with suppress(HeadraceError):  # the user has not said that it is the time
                options = with_months_as_dates(options, source, [name])
    lookback = framing.lookback
    horizon = framing.horizon
    with (
        events.collecting_warnings() as warnings,
        _read(source, roles, options, framing) as (table, roles, framing, layout),
        DatasetWriter(destination) as writer,
    ):
        given = given_splits(source, table, roles.split)
        distinct_times = bool(framing.time) and not layout.has_events(framing.time)
        sorted_table = sort_table(table, roles, framing.time, distinct_times, given)
        dated = is_dated(sorted_table.time_parts)
        _judge_repeats(sorted_table, layout, framing.time)
        sorted_table, cadence = _in_steps(sorted_table, given is not None, framing, shares)
        histories = sorted_table.histories
        cuts = _split(histories, given is not None, framing, shares)
        counts = cut_windows(histories, cuts, lookback, horizon, shares)

        training = mark_first_rows(table, sorted_table, cuts[TRAIN], "training")
        features, left_out = _fit(table, roles, framing, options, training)
        announce_columns(features, left_out)
        statistics = Statistics(histories, roles.label, roles.weight, int(cuts[TRAIN].sum()))
        label = statistics.label
        changes = np.array([statistics.typical_changes(up_to) for up_to in _SEEN])
        window = Window(
            lookback=lookback,
            horizon=horizon,
            typical_change=statistics.typical_change,
            known=known_features(framing.known, framing.time, features, left_out, roles),
            scale=fit_scale(histories, counts.windows[TRAIN], statistics, lookback, horizon),
        )
        check_for_leaks(table, layout, roles, framing.time, features, window, framing.allow_leaks)
        _note_uneven_times(cadence, framing.time, features, window.known)
        season = framing.season or _guess_season(histories, cadence, cuts[TRAIN], dated)
        errors = keep_seasonal_baseline(histories, cadence, season)
        if cadence and cadence.fill_lag:
            fill_lag = best_fill_lag(season, series_means(errors), changes[TRAIN])
            cadence = cadence.model_copy(update={"fill_lag": fill_lag})
        statistics.warn_of_rounding()

        learnt = [each.name for each in features]
        raw = roles.raw_columns(learnt)
        keyed = list(dict.fromkeys([*raw, *framing.time]))
        # Without a time, the gate knows windows by their cells, which rounding changes.
        decimals = {} if framing.time else decimals_by_column(table, map(first_rows(table).get_column, raw))
        keys = id_keys(table, roles.id) if roles.id else row_keys(table, keyed)[0]
        sources = fit_sources(table, [name for name in raw if name not in learnt], training)
        write_profile(Profiler(table, raw).read_all().finish(), writer.folder / "train" / PROFILE_FILE)
        by_series = {"naive_errors": np.array([series_means(errors, each) for each in _SEEN])}
        if histories.has_several:
            by_series["sizes"] = changes * label.std / (window.typical_change or label.std)
        positions = rows_in_their_source(source, table)
        fills_by_season = bool(cadence and cadence.fill_lag > 1)
        contents = Contents(features, window, counts, keys, positions, by_series, bool(roles.weight), fills_by_season)
        write_splits(table, writer, sorted_table, contents)
        manifest = SeriesManifest(
            kind="series",
            shapes=writer.shapes([window.rows, len(features)], [horizon] if horizon > 1 else []),
            label=label,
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


def _judge_repeats(sorted_table: SortedTable, layout: Layout, time: list[str]) -> None:
    """Stop if the rows that repeat a time are other series, and not corrections."""
    repeats = sorted_table.repeats
    dated = is_dated(sorted_table.time_parts)
    if repeats.conflicts:
        separators = layout.separating_columns(time)
        if separators or repeats.are_many(sorted_table.partitioning.rows):
            raise repeats.error(dated, layout.advice_on_repeats(separators))
    repeats.warn(dated)


def _in_steps(
    sorted_table: SortedTable, is_given: bool, framing: Framing, shares: Shares
) -> tuple[SortedTable, Cadence | None]:
    """Find the cadence, and fill the gaps unless that would leave too few windows."""
    histories = sorted_table.histories
    dated = is_dated(sorted_table.time_parts)
    cadence = _cadence(histories, dated) if framing.time else None
    if not cadence:
        return sorted_table, None
    gaps = find_gaps(histories, cadence, framing.lookback)
    fills = cadence.has_steps and gaps.can_be_filled(histories.rows, dated)
    if fills and gaps.count:
        filled = with_fillers(sorted_table, cadence, framing.lookback)
        cuts = _split(filled, is_given, framing, shares)
        windows = mark_windows(filled, cuts, framing.lookback, framing.horizon).windows
        fills = keeps_enough(windows, cuts, framing.lookback, framing.horizon)
        if fills:
            sorted_table = replace(sorted_table, histories=filled)
    if fills:
        cadence = cadence.model_copy(update={"fill_lag": 1})
    gaps.warn(cadence, dated)
    return sorted_table, cadence


def _cadence(histories: Histories, dated: bool) -> Cadence | None:
    total = histories.rows

    def sample(block: SeriesBlock) -> np.ndarray:
        return sample_for_cadence(block["time"], block.series.start + block.series_by_row(), block.rows.start, total)

    times, series = np.concatenate(list(histories.map(sample)), axis=1)
    return find_cadence(times, series, dated)


def _require_numbers(table: TypedTable, label: str) -> None:
    if table.columns[label].type != "number":
        first = pl.concat(table.blocks.map(lambda block: block.column(label).drop_nulls().head(1_000)))
        holds = listing(first.head(1_000).unique(maintain_order=True), 3)
        raise HeadraceError(f"a forecast needs numbers, but label '{label}' holds {holds or 'no values'}.")


def _split(histories: Histories, is_given: bool, framing: Framing, shares: Shares) -> Cuts:
    splitter = Splitter(histories, bool(framing.time), framing.lookback, framing.horizon, shares)
    if not is_given:
        return splitter.fold(*framing.fold) if framing.fold else splitter.drawn()
    if framing.fold:
        raise HeadraceError("a backtest makes its own splits, so none can be given. Set `split` to none.")
    return splitter.given()


def _guess_season(histories: Histories, cadence: Cadence | None, training: np.ndarray, dated: bool) -> int:
    season = find_season(histories, cadence, training, dated)
    if season > 1:
        events.note(f"the season is taken as {season} steps; `season` overrides")
    return season


def _note_uneven_times(cadence: Cadence | None, time: list[str], features: list[Feature], known: list[str]) -> None:
    if cadence and not cadence.is_even and not known and any(each.name in time for each in features):
        events.note(
            f"only {cadence.even:.0%} of the rows come one step after the last, so the model cannot tell the calendar "
            f"of the steps that it forecasts. If their times are known, set `known` to {time[0]}"
        )


def _fit(
    table: TypedTable, roles: Roles, framing: Framing, options: ReadOptions, training: Read
) -> tuple[list[Feature], dict[str, str]]:
    """Return the features, of which the label is the first, and why each other column is left out."""
    names, left_out = roles.choose_features(table, options)
    for name in framing.known:
        if left_out.get(name) == IDENTIFIER and table.columns[name].type == "number":  # the user has asked for it
            names.append(name)
            del left_out[name]
    for name in framing.time:
        # A counter or a year only grows, so the test split would hold values that training never saw.
        if name == framing.time[0] and table.columns[name].type == "number" and name != roles.label:
            names, left_out[name] = [each for each in names if each != name], "the time"
    names = [roles.label, *names]
    features, constant = fit_features(table, names, training, public=framing.time)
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
    """Return the parts of a date whose cycle the training rows go through at least twice."""
    time, *parts = slots
    days = (time.quantiles[-1] - time.quantiles[0]) / 86_400
    return [part for part in parts if days >= 2 * _CYCLE_DAYS[part.part]]
