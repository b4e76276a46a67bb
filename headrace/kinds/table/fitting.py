"""Fitting each column's statistics on the training rows: a summary of each block, and their merge."""

import keyword
import re
import unicodedata
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace.engines.blocks import Read, uniform_from
from headrace.engines.engine import LOCAL
from headrace.errors import HeadraceError
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock
from headrace.kinds.table.features import Feature, Slot, date_parts
from headrace.kinds.table.terms import fit_terms

MAX_VOCABULARY = 50_000
SAMPLE_CELLS = 8_000_000
_QUANTILES = 64
_MAX_COUNTED = 1_000_000
_SAMPLE_CHARACTERS = 20_000_000


@dataclass(frozen=True)
class _Summary:
    """Of one column's training cells in one block."""

    missing: int
    content: Any  # a sample, or counts
    low: float = np.inf
    high: float = -np.inf


def fit_features(table: TypedTable, names: list[str], training: Read) -> tuple[list[Feature], list[str]]:
    """Fit on the rows in the mask `training`. Returns the features, and the names of columns that never vary."""
    columns = [table.columns[name] for name in names]
    before = np.cumsum([0, *table.blocks.map(lambda block: np.count_nonzero(training(block)))]).tolist()
    rows = before.pop()
    share = min(1.0, max(20_000, min(200_000, SAMPLE_CELLS // max(1, len(columns)))) / max(1, rows))

    def summarise(placed: tuple[TableBlock, int]) -> list[_Summary]:
        block, start = placed
        frame = block.frame(names).filter(training(block))
        sampled = np.flatnonzero(uniform_from(start, frame.height) < share)
        return [_fitter(column).summarise(frame[column.name], sampled) for column in columns]

    fitters, missing = [_fitter(each)() for each in columns], np.zeros(len(columns), np.int64)
    for summaries in table.blocks.engine.map(summarise, list(zip(table.blocks.each, before, strict=True)), "fitting"):
        missing += [each.missing for each in summaries]
        for fitter, summary in zip(fitters, summaries, strict=True):
            fitter.add(summary)

    def finish(at: int) -> Feature | None:
        blank = int(missing[at])
        return fitters[at].finish(
            Feature(**asdict(columns[at]), missing_share=blank / max(1, rows)), rows - blank, rows
        )

    fitted = dict(zip(names, LOCAL.map(finish, range(len(names))), strict=True))
    kept = [each for each in fitted.values() if each]
    inputs = signature_names([each.name for each in kept])
    features = [replace(each, input=name) for each, name in zip(kept, inputs, strict=True)]
    return features, [name for name, found in fitted.items() if not found]


def fit_sources(table: TypedTable, names: list[str], training: Read) -> list[Feature]:
    """Columns that only formulas use. Prediction reads and checks them as it does features."""
    if not names:
        return []
    fitted, constant = fit_features(table, names, training)
    return [*fitted, *(Feature(**asdict(table.columns[name]), unseen_share=1, missing_share=1) for name in constant)]


def _fitter(column: Column) -> "type[_CategoryFitter | _TextFitter | _NumberFitter]":
    if column.is_category:
        return _CategoryFitter
    return _TextFitter if column.type == "text" else _NumberFitter


def signature_names(columns: list[str]) -> list[str]:
    """A distinct ASCII identifier for each column. A name that already is one keeps it."""

    def usable(name: str) -> bool:
        return bool(re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII)) and not keyword.iskeyword(name) and name != "self"

    names: dict[str, str] = {}
    taken: set[str] = set()
    for column in sorted(columns, key=lambda each: not usable(each)):
        plain = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", column.replace("ß", "ss")))
        stem = column if usable(column) else re.sub(r"[^A-Za-z0-9]+", "_", plain).strip("_")
        name = stem = stem if usable(stem) else f"column_{stem}".rstrip("_")
        number = 1
        while name.lower() in taken:
            number += 1
            name = f"{stem}_{number}"
        taken.add(name.lower())
        names[column] = name
    return [names[column] for column in columns]


class _NumberFitter:
    def __init__(self) -> None:
        self._samples: list[NDArray[np.float64]] = []
        self._low, self._high = np.inf, -np.inf

    @staticmethod
    def summarise(values: pl.Series, sampled: NDArray[np.intp]) -> _Summary:
        sample = values.gather(sampled).drop_nulls().to_numpy()
        extremes: Any = (values.min(), values.max()) if values.count() else ()
        return _Summary(values.null_count(), sample, *extremes)

    def add(self, summary: _Summary) -> None:
        self._samples.append(summary.content)
        self._low, self._high = min(self._low, summary.low), max(self._high, summary.high)

    def finish(self, fitted: Feature, present: int, rows: int) -> Feature | None:
        if self._low > self._high or (self._low == self._high and present == rows):
            return None
        sample = np.concatenate(self._samples)
        if not len(sample) or sample.min() == sample.max():
            sample = np.append(sample, [self._low, self._high])
        if fitted.type == "date":
            parts = date_parts(sample, fitted.date_order).items()
            slots = [_fit_slot(part, each) for at, (part, each) in enumerate(parts) if not at or np.ptp(each)]
            return replace(fitted, dtype="float64", slots=slots)
        slot = _fit_slot("value", sample)
        # float32 keeps seven digits: too few for values that lie close together far from zero.
        fine = abs(slot.center) < 1e4 * slot.scale and slot.scale > 1e-30 and max(-self._low, self._high) < 1e30
        return replace(fitted, dtype="float32" if fine else "float64", slots=[slot])


def _fit_slot(part: str, sample: NDArray[np.float64]) -> Slot:
    """The median, and a spread that a few wild values cannot inflate."""
    ordered = np.sort(sample)
    center, cut = float(ordered[len(ordered) // 2]), (len(ordered) + 900) // 1_000
    spread = np.clip(ordered, ordered[cut], ordered[-1 - cut]) - center
    if not spread.any():
        spread = ordered - center
    largest = float(np.abs(spread).max())
    scale = largest * float((spread / largest).std()) if largest else 1.0
    # Where one value fills most of a column (zero, often), quantiles of the rest say more.
    others = ordered[ordered != center]
    if 0 < len(others) < len(ordered) / 2:
        ordered = np.sort(np.append(others, center))
    quantiles = ordered[np.linspace(0, len(ordered) - 1, _QUANTILES + 1).round().astype(int)]
    return Slot(part, center, scale or 1.0, quantiles.tolist())


class _CategoryFitter:
    _SCHEMA = pl.Schema({"word": pl.String(), "count": pl.Int64()})

    def __init__(self) -> None:
        self._counts = [pl.DataFrame(schema=self._SCHEMA)]
        self._waiting = 0

    @classmethod
    def summarise(cls, values: pl.Series, sampled: NDArray[np.intp]) -> _Summary:
        return _Summary(values.null_count(), values.drop_nulls().alias("word").value_counts().cast(cls._SCHEMA))

    def add(self, summary: _Summary) -> None:
        self._counts.append(summary.content)
        self._waiting += summary.content.height
        if self._waiting > _MAX_COUNTED or len(self._counts) > 100:
            merged = self._merged()
            self._counts = [_most_common(merged, _MAX_COUNTED // 2) if merged.height > _MAX_COUNTED else merged]
            self._waiting = 0

    def finish(self, fitted: Feature, present: int, rows: int) -> Feature | None:
        if (counts := self._merged()).height < (2 if present == rows else 1):
            return None
        common = _most_common(counts, MAX_VOCABULARY)
        if common.height > 100:  # words met once stand in for those that the model will meet for the first time
            common = common.head(max(100, (common["count"] > 1).sum()))  # type: ignore[arg-type]
        met_again = int(common["count"].filter(common["count"] > 1).sum())
        return replace(fitted, vocabulary=common["word"].to_list(), unseen_share=(present - met_again) / rows)

    def _merged(self) -> pl.DataFrame:
        return pl.concat(self._counts).group_by("word").sum()


def _most_common(counts: pl.DataFrame, limit: int) -> pl.DataFrame:
    return counts.sort(["count", "word"], descending=[True, False]).head(limit)


class _TextFitter:
    def __init__(self) -> None:
        self._sample = pl.Series(dtype=pl.String)
        self._every = 1  # of the sampled rows, so that long texts are thinned evenly

    @staticmethod
    def summarise(values: pl.Series, sampled: NDArray[np.intp]) -> _Summary:
        return _Summary(values.null_count(), values.gather(sampled).cast(pl.String))

    def add(self, summary: _Summary) -> None:
        self._sample.append(summary.content.gather_every(self._every).drop_nulls())
        while self._sample.str.len_bytes().cast(pl.Int64).sum() > _SAMPLE_CHARACTERS and len(self._sample) > 1_000:
            self._sample, self._every = self._sample.gather_every(2), 2 * self._every

    def finish(self, fitted: Feature, present: int, rows: int) -> Feature | None:
        if self._sample.n_unique() < (2 if present == rows else 1):
            return None
        vocabulary, rarity, length = fit_terms(self._sample)
        if not vocabulary:
            raise HeadraceError(f"text column '{fitted.name}' has no word that occurs in two training rows.")
        return replace(fitted, vocabulary=vocabulary, rarity=rarity, length=length)
