"""How a table differs from the one that a model learnt from, by the size of each difference.

A test of significance would flag every column of a large table, so sizes are used, less what chance gives.
Differences and figures quote only what the profiles hold, and never a cell of the sample.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.privacy import Profile, cumulative, measured
from headrace.errors import listing, shorten
from headrace.formats.charts import Figure, Series, chart, number, paired_bars
from headrace.formats.tables.spelling import MISSING

# A difference warns, or stops the run, when its size is above these. None turns that off.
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
class Difference:
    """One way in which a table differs from the earlier one.

    Attributes:
        rule: What was measured, as a key of `WARN` and `STOP`.
        column: The column's name, or nothing for a difference about the whole table.
        size: How large the difference is, on the scale of the rule's limits.
        text: The difference in words.
    """

    rule: str
    column: str
    size: float
    text: str

    def exceeds(self, limits: Mapping[str, float | None]) -> bool:
        """Tell whether its size is above its rule's limit."""
        limit = limits[self.rule]
        return limit is not None and self.size > limit


def differences(before: Profile, now: Profile, sample: pl.DataFrame, names: Mapping[str, str]) -> Iterator[Difference]:
    """Yield every difference between two profiles, large or not.

    `sample` has rows of the table as it is now. `names` gives each earlier column's name now, where it still exists.
    """
    growth = now["rows"] / before["rows"] - 1
    rule = "more_rows" if growth > 0 else "fewer_rows"
    yield Difference(rule, "", abs(growth), f"there are {now['rows']:,} rows, against {before['rows']:,} before")
    for name in now["columns"]:
        if name not in names.values():
            yield Difference("new", name, 1, f"column '{name}' is new")
    for name, old in before["columns"].items():
        if not old:
            continue
        if name not in names:
            yield Difference("absent", name, 1, f"column '{name}' is absent")
            continue
        new = now["columns"][names[name]]
        if new:
            values = _without_former_gaps(old, sample[names[name]].drop_nulls())
            yield from _column_differences(name, old, new, values, is_label=name == before.get("label"))


def _without_former_gaps(old: dict[str, Any], values: pl.Series) -> pl.Series:
    """Drop texts such as NA where the earlier profile counted them as missing, so they are no new category."""
    if values.dtype != pl.String or "shares" not in old:
        return values
    was_a_gap = values.is_in([marker for marker in MISSING if marker not in _known_categories(old)])
    return values.filter(~was_a_gap) if was_a_gap.sum() <= 1.5 * old["missing"] * len(values) else values


def _column_differences(
    name: str, old: dict[str, Any], new: dict[str, Any], values: pl.Series, is_label: bool
) -> Iterator[Difference]:
    """Compare one column's `old` and `new` profiles. `values` are its cells in the sample, without the gaps."""
    how = "is empty" if new["missing"] == 1 else f"is missing in {new['missing']:.1%} of rows"
    # A column with nothing left is the worst case, however many gaps it had before.
    rise = 1 if new["missing"] == 1 else new["missing"] - old["missing"]
    yield Difference("missing", name, rise, f"column '{name}' {how}, against {old['missing']:.1%} missing before")
    if not (len(values) and old["sampled"]):
        return
    spread = math.sqrt(1 / len(values) + 1 / old["sampled"])  # how chance scales with the two samples' sizes
    if old["type"] != new["type"]:
        examples = _such_as(list(new.get("shares", ())))
        yield Difference(
            "retyped", name, 1, f"column '{name}' was a {old['type']} and is now a {new['type']}{examples}"
        )
    elif old["type"] in ("number", "text"):  # dates move on by nature
        yield _distribution_shift(name, old, new, values, spread)
    elif old["type"] != "date":
        yield _unseen_categories(name, old, new, values, spread)
        yield _category_shift(name, old, values, spread, is_label)


def _distribution_shift(
    name: str, old: dict[str, Any], new: dict[str, Any], values: pl.Series, spread: float
) -> Difference:
    """Measure the largest gap between the two cumulative distributions of numbers, or of texts' lengths."""
    shares_now = np.array(cumulative(np.sort(measured(values)), np.array(old["edges"])))
    distance = np.abs(shares_now - [old["below"], old["up_to"]]).max()
    size = max(0.0, float(distance) - 1.36 * spread)  # Kolmogorov and Smirnov's 95% bound
    measure = "median length" if old["type"] == "text" else "median"
    change = f"its {measure} was {number(_median(old))} and is {number(_median(new))}"
    return Difference("drift", name, size, f"column '{name}' has shifted by {size:.2f}: {change}")


def _median(column: dict[str, Any]) -> float:
    return float(column["edges"][np.searchsorted(column["up_to"][:-1], 0.5)])


def _such_as(words: list[str]) -> str:
    if not words:
        return ""
    quoted = [repr(shorten(word, 30)) for word in words[:3]]
    return f", such as {listing(quoted)}"


def _unseen_categories(
    name: str, old: dict[str, Any], new: dict[str, Any], values: pl.Series, spread: float
) -> Difference:
    """Measure the share of rows whose category the earlier profile lacks, beyond the share that is usual."""
    known = _known_categories(old)
    unseen = values.filter(~values.is_in(known))
    share = len(unseen) / len(values)
    usual = old["novel"]
    size = max(0.0, share - usual - 2 * spread * math.sqrt(usual * (1 - usual)))
    examples = _such_as([word for word in new["shares"] if word not in known])
    return Difference("unseen", name, size, f"column '{name}' has unseen categories in {share:.1%} of rows{examples}")


def _known_categories(column: dict[str, Any]) -> list[str]:
    """List the categories that a column's profile knows. The `rare` ones are never quoted or drawn."""
    return [*column["shares"], *column.get("rare", ())]


def _category_shift(name: str, old: dict[str, Any], values: pl.Series, spread: float, is_label: bool) -> Difference:
    """Measure the total variation distance between the categories' shares, less what chance gives."""
    words, then, now = _shares(old, values, _COMPARED_CATEGORIES)
    changes = np.abs(now - then)
    by_chance = spread * np.sqrt(then * (1 - then)).sum() * 0.75
    size = max(0.0, float(changes.sum() / 2 - by_chance))
    largest = int(changes.argmax())
    change = f"{shorten(words[largest], 30)!r} was {then[largest]:.1%} of it and is {now[largest]:.1%}"
    hint = ", so the labels seem swapped" if is_label and _have_changed_places(then, now) else ""
    return Difference("drift", name, size, f"column '{name}' has shifted by {size:.2f}: {change}{hint}")


def _have_changed_places(then: np.ndarray, now: np.ndarray) -> bool:
    """Tell whether the classes have the same shares as before, but which has which has changed."""
    return bool(now[-1] < 0.05 and np.abs(np.sort(now) - np.sort(then)).sum() < 0.2 * np.abs(now - then).sum())


def _shares(old: dict[str, Any], values: pl.Series, most: int) -> tuple[list[str], np.ndarray, np.ndarray]:
    """Return the commonest categories of a profile and "(others)", with their shares in it and in `values`."""
    words = list(old["shares"])[:most]
    counts = dict(values.alias("word").value_counts().iter_rows())
    then = [old["shares"][word] for word in words]
    now = [counts.get(word, 0) / len(values) for word in words]
    return [*words, "(others)"], np.array([*then, max(0, 1 - sum(then))]), np.array([*now, max(0, 1 - sum(now))])


def column_figure(
    name: str, old: dict[str, Any], new: dict[str, Any], values: pl.Series, caption: str
) -> Figure | None:
    """Draw a column as it is, over what it was if that is of the same type. A date or an empty column has no figure."""
    if new["type"] == "date" or not len(values):
        return None
    is_comparable = old.get("type") == new["type"] and old["sampled"]
    if "edges" in new:
        lines = [Series("live model's data", *_steps(old))] if is_comparable else []
        lines.append(Series("this data", *_steps(new)))
        axis = "characters" if new["type"] == "text" else name
        return Figure(name, chart(lines, axis, "share at or below"), caption)
    reference = old if is_comparable else new
    large_enough = sum(share >= _SMALLEST_SHOWN for share in reference["shares"].values())
    words, then, now = _shares(reference, values, min(large_enough, _SHOWN_CATEGORIES))
    has_others = max(then[-1], now[-1]) > 1e-9
    shown = slice(None) if has_others else slice(-1)
    bars = {"live model's data": then[shown]} if is_comparable else {}
    bars["this data"] = now[shown]
    return Figure(name, paired_bars(words[shown], bars), caption)


def _steps(column: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the corners of a cumulative distribution, without the extremes, which would squeeze the rest aside."""
    kept = slice(1, -1) if len(column["edges"]) > 50 else slice(None)
    values = np.repeat(column["edges"][kept], 2)
    shares = np.stack([column["below"][kept], column["up_to"][kept]], 1).ravel()
    return values, shares
