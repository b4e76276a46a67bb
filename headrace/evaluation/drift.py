"""How a table differs from the one that a model learnt from, by the size of each difference.

A test of significance would flag every column of a large table, so sizes are used, less what chance gives.
Findings and figures quote only what the profiles hold, and never a cell of the sample.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.privacy import MIN_ROWS
from headrace.datasets.profile import Profile, cumulative, measured
from headrace.errors import listing, shorten
from headrace.formats.charts import Figure, Series, chart, number, paired_bars
from headrace.formats.tables.markers import MISSING

# A finding warns, or stops the run, when its size is above these. None turns that off.
WARN: dict[str, float | None] = {
    "absent": 0,
    "retyped": 0,
    "new": 0,
    "missing": 0.05,
    "unseen": 0.02,
    "drift": 0.1,
    "fewer_rows": 0.5,
    "more_rows": 9,
}
STOP: dict[str, float | None] = {
    "absent": 0,
    "retyped": 0,
    "new": None,
    "missing": 0.25,
    "unseen": 0.3,
    "drift": 0.3,
    "fewer_rows": 0.9,
    "more_rows": None,
}
_COMPARED_CATEGORIES = 20
_SHOWN_CATEGORIES = 10
_SMALLEST_SHOWN = 0.01  # of the rows. A smaller category would be drawn as 0%, and may well name a person


@dataclass(frozen=True)
class Finding:
    rule: str
    column: str
    size: float
    text: str

    def exceeds(self, limits: Mapping[str, float | None]) -> bool:
        return (limit := limits[self.rule]) is not None and self.size > limit


def findings(before: Profile, now: Profile, sample: pl.DataFrame, names: Mapping[str, str]) -> Iterator[Finding]:
    """Every measure, large or not. `names` gives each earlier column's name now, where it still exists."""
    change, rows = (
        now["rows"] / before["rows"] - 1,
        f"there are {now['rows']:,} rows, against {before['rows']:,} before",
    )
    yield Finding("more_rows" if change > 0 else "fewer_rows", "", abs(change), rows)
    for name in now["columns"]:
        if name not in names.values():
            yield Finding("new", name, 1, f"column '{name}' is new")
    for name, old in before["columns"].items():
        if old and name not in names:
            yield Finding("absent", name, 1, f"column '{name}' is absent")
        elif old and (new := now["columns"][names[name]]):
            values = _without_former_gaps(old, sample[names[name]].drop_nulls())
            yield from _column_findings(name, old, new, values, is_label=name == before.get("label"))


def _without_former_gaps(old: dict[str, Any], values: pl.Series) -> pl.Series:
    """NA is no new category if it is what the earlier profile counted as missing."""
    if values.dtype != pl.String or "shares" not in old:
        return values
    was_a_gap = values.is_in([marker for marker in MISSING if marker not in old["shares"]])
    return values.filter(~was_a_gap) if was_a_gap.sum() <= 1.5 * old["missing"] * len(values) else values


def _column_findings(
    name: str, old: dict[str, Any], new: dict[str, Any], values: pl.Series, is_label: bool
) -> Iterator[Finding]:
    how = "is empty" if new["missing"] == 1 else f"is missing in {new['missing']:.1%} of rows"
    # A column with nothing left is the worst case, however many gaps it had before.
    rise = 1 if new["missing"] == 1 else new["missing"] - old["missing"]
    yield Finding("missing", name, rise, f"column '{name}' {how}, against {old['missing']:.1%} missing before")
    if not (len(values) and old["sampled"]):
        return
    spread = math.sqrt(1 / len(values) + 1 / old["sampled"])
    if old["type"] != new["type"]:
        examples = _such_as(list(new.get("shares", ())))
        yield Finding("retyped", name, 1, f"column '{name}' was a {old['type']} and is now a {new['type']}{examples}")
    elif old["type"] in ("number", "text"):  # dates move on by nature
        ordered, edges = np.sort(measured(values)), np.array(old["edges"])
        distance = np.abs(np.array(cumulative(ordered, edges)) - [old["below"], old["up_to"]]).max()
        measure = "median length" if old["type"] == "text" else "median"
        size = max(0.0, float(distance) - 1.36 * spread)  # Kolmogorov and Smirnov's 95% bound
        yield Finding(
            "drift",
            name,
            size,
            f"column '{name}' has shifted by {size:.2f}: "
            f"its {measure} was {number(_median(old))} and is {number(_median(new))}",
        )
    elif old["type"] != "date":
        yield from _category_findings(name, old, new, values, spread, is_label)


def _median(column: dict[str, Any]) -> float:
    return float(column["edges"][np.searchsorted(column["up_to"][:-1], 0.5)])


def _such_as(words: list[str]) -> str:
    return f", such as {listing(repr(shorten(word, 30)) for word in words[:3])}" if words else ""


def _category_findings(
    name: str, old: dict[str, Any], new: dict[str, Any], values: pl.Series, spread: float, is_label: bool
) -> Iterator[Finding]:
    unseen = values.filter(~values.is_in(list(old["shares"])))
    share, usual = len(unseen) / len(values), old["novel"]
    examples = _such_as([word for word in new["shares"] if word not in old["shares"]])
    size = max(0.0, share - usual - 2 * spread * math.sqrt(usual * (1 - usual)))
    yield Finding("unseen", name, size, f"column '{name}' has unseen categories in {share:.1%} of rows{examples}")
    words, then, now = _shares(old, values, _COMPARED_CATEGORIES)
    size = max(0.0, float(np.abs(now - then).sum() / 2 - spread * np.sqrt(then * (1 - then)).sum() * 0.75))
    most = int(np.abs(now - then).argmax())
    hint = ", so the labels seem swapped" if is_label and _have_changed_places(then, now) else ""
    yield Finding(
        "drift",
        name,
        size,
        f"column '{name}' has shifted by {size:.2f}: "
        f"{shorten(words[most], 30)!r} was {then[most]:.1%} of it and is {now[most]:.1%}{hint}",
    )


def _have_changed_places(then: np.ndarray, now: np.ndarray) -> bool:
    """Whether the classes have the same shares as before, but which has which has changed."""
    return bool(now[-1] < 0.05 and np.abs(np.sort(now) - np.sort(then)).sum() < 0.2 * np.abs(now - then).sum())


def _shares(old: dict[str, Any], values: pl.Series, most: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    # An earlier release's profile also lists rare values.
    words = [word for word, share in old["shares"].items() if round(share * old["sampled"]) >= MIN_ROWS][:most]
    counts = dict(values.alias("word").value_counts().iter_rows())
    then, now = [old["shares"][word] for word in words], [counts.get(word, 0) / len(values) for word in words]
    return [*words, "(others)"], np.array([*then, max(0, 1 - sum(then))]), np.array([*now, max(0, 1 - sum(now))])


def column_figure(
    name: str, old: dict[str, Any], new: dict[str, Any], values: pl.Series, caption: str
) -> Figure | None:
    """The column as it is, over what it was if that is of the same type."""
    if new["type"] == "date" or not len(values):
        return None
    both = old.get("type") == new["type"] and old["sampled"]
    if "edges" in new:
        named = [("live model's data", old), ("this data", new)] if both else [("this data", new)]
        lines = [Series(label, *_steps(each)) for label, each in named]
        return Figure(name, chart(lines, "characters" if new["type"] == "text" else name, "share at or below"), caption)
    reference = old if both else new
    large_enough = sum(share >= _SMALLEST_SHOWN for share in reference["shares"].values())
    words, then, now = _shares(reference, values, min(large_enough, _SHOWN_CATEGORIES))
    shown = slice(None if max(then[-1], now[-1]) > 1e-9 else -1)
    shares = {"live model's data": then[shown]} if both else {}
    return Figure(name, paired_bars(words[shown], {**shares, "this data": now[shown]}), caption)


def _steps(column: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Without the extremes, which would squeeze the rest into a corner."""
    kept = slice(1, -1) if len(column["edges"]) > 50 else slice(None)
    return np.repeat(column["edges"][kept], 2), np.stack([column["below"][kept], column["up_to"][kept]], 1).ravel()
