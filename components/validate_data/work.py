"""From a table and a registry to findings, a profile and a report."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from headrace import events
from headrace.datasets.privacy import PROFILE_FILE, Profile, Profiler, read_profile, write_profile
from headrace.errors import HeadraceError, count
from headrace.evaluation.drift import Finding, column_figure, findings
from headrace.evaluation.report import write_report
from headrace.formats.tables.columns import ColumnType
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import read_typed
from headrace.kinds.table.entities import column_of_individuals
from headrace.storage.downloads import local_path
from headrace.storage.manifest import MANIFEST
from headrace.storage.paths import as_path
from headrace.storage.registry import Registry

Limits = Mapping[str, float | None]
_MOST_FIGURES = 60
_MOST_FINDINGS = 100


def validate(
    source: TableSource,
    options: ReadOptions,
    registry: str | None,
    limits: tuple[Limits, Limits],
    ignore: list[str],
    group: str | None,
    profile_path: Path,
    report: Path,
) -> tuple[list[str], list[str]]:
    """The problems and the warnings."""
    before, reference = _reference(registry) if registry else (None, "")
    earlier: dict[str, Any] = before["columns"] if before else {}
    names, types = _matched(source, earlier), _matched(source, options.types)
    ignored = {name.casefold() for name in ignore}
    unused = {names[name] for name, column in earlier.items() if not column and name in names}
    unused |= {name for name in source.columns if name.casefold() in ignored}
    kept: dict[str, ColumnType] = {
        found: "text" for name, found in names.items() if earlier[name].get("type") == "text"
    }
    label = names.get(before.get("label", "")) if before else None
    if before and label and earlier[before["label"]].get("type") == "category":
        kept[label] = "category"  # tags such as 1,2 are no decimals
    options = replace(options, types=kept | {found: options.types[name] for name, found in types.items()})
    with read_typed(source, options, unused, label) as table:
        compared = [name for name in table.columns if name not in unused]
        owner = source.find(group, "group") if group else column_of_individuals(table)
        profiler = Profiler(table, compared, owner).read_all()
        now, sample = profiler.finish(), profiler.sample
    write_profile(now, profile_path)
    found = (
        [each for each in findings(before, now, sample, names) if each.column.casefold() not in ignored]
        if before
        else []
    )
    stopping = [each for each in found if each.exceeds(limits[1])]
    warning = [each for each in found if each.exceeds(limits[0]) and each not in stopping]
    problems, warnings = ([each.text for each in some[:_MOST_FINDINGS]] for some in (stopping, warning))
    for text in [*problems, *warnings]:
        events.warn(f"{text}.")
    verdicts = {each.column: word for some, word in ((warning, "warns"), (stopping, "stops")) for each in some}
    context = _columns(earlier, now, sample, names, found, verdicts)
    write_report(
        report,
        "validation.html",
        name=source.name,
        rows=now["rows"],
        reference=reference,
        problems=problems,
        warnings=warnings,
        **context,
    )
    outcome = (
        f"{count(len(stopping), 'problem')}, {count(len(warning), 'warning')}" if before else "nothing to compare with"
    )
    events.summarize(f"{count(now['rows'], 'row')}, {outcome}")
    return problems, warnings


def _reference(location: str) -> tuple[Profile | None, str]:
    if Path(location).is_file() or location.endswith(".json"):
        return read_profile(local_path(location)), Path(location).name
    registry, name = Registry(location), f"the model in {location}"
    if live := registry.live():
        location, name = registry.model_location(live), f"version {live['number']}"
    folder = as_path(location)
    if (folder / PROFILE_FILE).is_file():
        return read_profile(local_path(folder / PROFILE_FILE)), name
    if (folder / MANIFEST).is_file():
        events.warn(f"{name} keeps no profile of its data, so nothing is compared.")
    return None, ""


def _matched(source: TableSource, names: Mapping[str, Any]) -> dict[str, str]:
    found = {}
    for name in names:
        with suppress(HeadraceError):
            found[name] = source.find(name, "column")
    return found


def _columns(
    earlier: dict[str, Any],
    now: Profile,
    sample: pl.DataFrame,
    names: dict[str, str],
    found: list[Finding],
    verdicts: dict[str, str],
) -> dict[str, Any]:
    """The report's table and plots, with what matters most first."""
    was = {new: old for old, new in names.items()}
    sizes: dict[str, dict[str, float]] = {}
    for each in found:
        sizes.setdefault(each.column, {})[each.rule] = each.size
    rows = [
        {"name": name, "own": was.get(name, name), "type": column["type"], "missing": column["missing"]}
        for name, column in now["columns"].items()
        if column
    ]
    for row in rows:
        own = row["own"]
        row |= {
            "before": earlier.get(own, {}).get("missing"),
            "sizes": sizes.get(own, {}),
            "verdict": verdicts.get(own, ""),
        }
    rows.sort(key=lambda row: (row["verdict"] != "stops", not row["verdict"], -row["sizes"].get("drift", 0)))
    figures = (
        column_figure(
            row["name"],
            earlier.get(row["own"], {}),
            now["columns"][row["name"]],
            sample[row["name"]].drop_nulls(),
            f"Drift {row['sizes']['drift']:.3f}." if "drift" in row["sizes"] else "",
        )
        for row in rows[:_MOST_FIGURES]
    )
    return {"columns": rows, "figures": list(filter(None, figures))}
