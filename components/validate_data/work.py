"""Profiling a table, comparing it with the data that the live model learnt from, and writing the report."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from headrace import events
from headrace.datasets.privacy import PROFILE_FILE, Profile, Profiler, read_profile, write_profile
from headrace.errors import HeadraceError, count
from headrace.evaluation.drift import Difference, column_figure, differences
from headrace.evaluation.report import write_report
from headrace.formats.charts import Figure
from headrace.formats.tables.columns import ColumnType
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import read_typed
from headrace.kinds.table.entities import column_of_individuals
from headrace.migrations import upgrade_profile
from headrace.storage.downloads import local_path
from headrace.storage.manifest import MANIFEST, parse_manifest
from headrace.storage.paths import as_path
from headrace.storage.registry import Registry, live_model
from headrace.tasks.decision import Decision

_MOST_FIGURES = 60
_MOST_DIFFERENCES = 100  # of the problems, and of the warnings


@dataclass(frozen=True)
class DifferenceLimits:
    """The sizes above which a difference is a warning or a problem, by rule. None turns a rule off."""

    warn: Mapping[str, float | None]
    stop: Mapping[str, float | None]


@dataclass(frozen=True)
class _ColumnRow:
    """One column in the report's table."""

    name: str
    earlier: dict[str, Any]  # what the earlier profile has of it, if anything
    now: dict[str, Any]
    sizes: dict[str, float]  # of its differences, by rule
    verdict: str  # stops, warns or nothing


def validate(
    source: TableSource,
    options: ReadOptions,
    registry: str | None,
    limits: DifferenceLimits,
    ignore: list[str],
    group: str | None,
    profile_path: Path,
    report: Path,
) -> tuple[list[str], list[str]]:
    """Write a table's profile and its report, and return the problems and the warnings in words."""
    before, reference = _earlier_profile(registry)
    earlier_columns: dict[str, Any] = before["columns"] if before else {}
    names = _names_in(source, earlier_columns)
    ignored = {name.casefold() for name in ignore}
    unused = {names[name] for name in names if not earlier_columns[name]}
    unused |= {name for name in source.columns if name.casefold() in ignored}
    earlier_label = before.get("label", "") if before else ""
    types = _types_as_before(earlier_columns, earlier_label, names)
    types |= {name: options.types[given] for given, name in _names_in(source, options.types).items()}

    with read_typed(source, replace(options, types=types), unused, names.get(earlier_label)) as table:
        compared = [name for name in table.columns if name not in unused]
        owner = source.find(group, "group") if group else column_of_individuals(table)
        profiler = Profiler(table, compared, owner).read_all()
        now = profiler.finish()
        sample = profiler.sample
    write_profile(now, profile_path)

    measured = differences(before, now, sample, names) if before else []
    relevant = [difference for difference in measured if difference.column.casefold() not in ignored]
    stopping = [difference for difference in relevant if difference.exceeds(limits.stop)]
    warning = [difference for difference in relevant if difference.exceeds(limits.warn) and difference not in stopping]
    problems = [difference.text for difference in stopping[:_MOST_DIFFERENCES]]
    warnings = [difference.text for difference in warning[:_MOST_DIFFERENCES]]
    for text in [*problems, *warnings]:
        events.warn(f"{text}.")

    verdicts = {difference.column: "warns" for difference in warning}
    verdicts |= {difference.column: "stops" for difference in stopping}
    rows = _column_rows(earlier_columns, now, names, relevant, verdicts)
    write_report(
        report,
        "validation.html",
        name=source.name,
        rows=now["rows"],
        reference=reference,
        problems=problems,
        warnings=warnings,
        columns=rows,
        figures=_figures(rows[:_MOST_FIGURES], sample),
    )
    result = "nothing to compare with"
    if before:
        result = f"{count(len(stopping), 'problem')}, {count(len(warning), 'warning')}"
    events.summarize(f"{count(now['rows'], 'row')}, {result}")
    return problems, warnings


def live_settings(registry: str) -> dict[str, Any]:
    """Return the inputs of `train` that give the live model's rule: none if it has no rule, or no model is live."""
    if _is_a_profile(registry):
        return {}
    location = live_model(registry)
    directory = as_path(location)
    if not (directory / MANIFEST).is_file():
        return {}
    manifest = parse_manifest((directory / MANIFEST).read_bytes(), location)
    decision = Decision.parse(manifest.get("decision") or {}, "the live model's manifest")
    settings: dict[str, Any] = {}
    if decision.costs:
        settings["costs"] = decision.costs
    elif decision.threshold is not None:
        settings["threshold"] = decision.goal or f"{decision.threshold:.12g}"
    is_named = manifest.get("training", {}).get("settings", {}).get("positive")
    if decision.positive is not None and (settings or is_named):  # the rarer class may be another one by now
        settings["positive"] = str(decision.positive)
    quantiles = manifest.get("dataset", {}).get("target", {}).get("quantiles")
    if quantiles:
        settings["quantiles"] = quantiles
    return settings


def _is_a_profile(location: str) -> bool:
    return Path(location).is_file() or location.endswith(".json")


def _earlier_profile(location: str | None) -> tuple[Profile | None, str]:
    """Return the profile to compare with, if any, and what the report calls its source.

    `location` is a profile, a model's folder or a registry.
    """
    if not location:
        return None, ""
    if _is_a_profile(location):
        return upgrade_profile(read_profile(local_path(location))), Path(location).name
    registry = Registry(location)
    live = registry.live()
    name = f"version {live['number']}" if live else f"the model in {location}"
    folder = as_path(registry.model_location(live) if live else location)
    if (folder / PROFILE_FILE).is_file():
        return upgrade_profile(read_profile(local_path(folder / PROFILE_FILE))), name
    if (folder / MANIFEST).is_file():
        events.warn(f"{name} keeps no profile of its data, so nothing is compared.")
    return None, ""


def _names_in(source: TableSource, names: Iterable[str]) -> dict[str, str]:
    """Return how the table spells each of these columns, without those that it lacks."""
    spellings = {}
    for name in names:
        with suppress(HeadraceError):
            spellings[name] = source.find(name, "column")
    return spellings


def _types_as_before(earlier_columns: dict[str, Any], label: str, names: dict[str, str]) -> dict[str, ColumnType]:
    """Return the types that are kept and not inferred again: those of texts, and of a label that was a category."""
    types: dict[str, ColumnType] = {
        names[name]: "text" for name in names if earlier_columns[name].get("type") == "text"
    }
    if label in names and earlier_columns[label].get("type") == "category":
        types[names[label]] = "category"  # tags such as 1,2 are no decimals
    return types


def _column_rows(
    earlier_columns: dict[str, Any],
    now: Profile,
    names: dict[str, str],
    measured: list[Difference],
    verdicts: dict[str, str],
) -> list[_ColumnRow]:
    """Make the report's table, with the columns that matter most first."""
    earlier_names = {name: earlier_name for earlier_name, name in names.items()}
    sizes: dict[str, dict[str, float]] = {}
    for difference in measured:
        sizes.setdefault(difference.column, {})[difference.rule] = difference.size
    rows = []
    for name, column in now["columns"].items():
        if column:
            earlier_name = earlier_names.get(name, name)
            earlier = earlier_columns.get(earlier_name, {})
            rows.append(_ColumnRow(name, earlier, column, sizes.get(earlier_name, {}), verdicts.get(earlier_name, "")))
    return sorted(rows, key=lambda row: (row.verdict != "stops", not row.verdict, -row.sizes.get("drift", 0)))


def _figures(rows: list[_ColumnRow], sample: pl.DataFrame) -> list[Figure]:
    figures = []
    for row in rows:
        caption = f"Drift {row.sizes['drift']:.3f}." if "drift" in row.sizes else ""
        figure = column_figure(row.name, row.earlier, row.now, sample[row.name].drop_nulls(), caption)
        if figure:
            figures.append(figure)
    return figures
