"""Turning typed columns into one float32 matrix, with statistics fitted on training rows.

A number takes one slot, centred and scaled, NaN where missing. A date takes one for each calendar part.
A category takes one, holding its code, and text one for each of its `terms`.
`ops` does the same inside exported models.
"""

import keyword
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Annotated

import numpy as np
import polars as pl
from numpy.typing import NDArray

from headrace.errors import HeadraceError
from headrace.formats.parallel import block_workers
from headrace.formats.tables.coding import by_word
from headrace.formats.tables.columns import UNLESS_EMPTY, Column
from headrace.formats.tables.spelling import by_folded, folded
from headrace.formats.tables.typed import TypedTable
from headrace.kinds.table.terms import fit_terms, term_codes

UNSEEN_CODE, MISSING_CODE, FIRST_CODE = 0, 1, 2
MAX_VOCABULARY = 50_000
SAMPLE_CELLS = 8_000_000
SLOT_LIMIT = 1e30
_QUANTILES = 64
_MAX_COUNTED = 1_000_000
_SAMPLE_CHARACTERS = 20_000_000


@dataclass(frozen=True)
class Slot:
    part: str  # "value", or one of a date's
    center: float
    scale: float
    quantiles: list[float]


@dataclass(frozen=True)
class Feature(Column):
    """A column and what was fitted on it. Strings have a vocabulary; numbers and dates have a dtype and slots."""

    input: str = ""  # its name in the SavedModel
    missing_share: float = 0.0
    dtype: Annotated[str, UNLESS_EMPTY] = ""
    slots: Annotated[list[Slot], UNLESS_EMPTY] = field(default_factory=list)
    vocabulary: Annotated[list[str], UNLESS_EMPTY] = field(default_factory=list)
    unseen_share: Annotated[float, UNLESS_EMPTY] = 0.0  # of the rows to come, whose word training will not have met
    rarity: Annotated[list[float], UNLESS_EMPTY] = field(default_factory=list)  # of each of a text's terms
    length: Annotated[int, UNLESS_EMPTY] = 0  # how many terms a text keeps

    @cached_property
    def spellings(self) -> dict[str, str | None]:
        """The commonest known word for each folded form, and None for that of one of the user's markers."""
        known = {key: words[0] for key, words in by_folded(self.vocabulary).items()}
        return {**dict.fromkeys(by_folded(self.markers)), **known}

    def as_trained(self, text: pl.Series) -> pl.Series:
        """Parsed text, with each word that training knew in another spelling given that one."""
        other = text.filter(~text.is_in(self.vocabulary)).unique()
        keys = folded(other) if len(other) else other
        changes = {word: self.spellings[key] for word, key in zip(other, keys, strict=True) if key in self.spellings}
        return text.replace(list(changes), pl.Series(list(changes.values()), dtype=pl.String)) if changes else text

    @property
    def width(self) -> int:
        return 1 if self.is_category else self.length or len(self.slots)


def date_parts(seconds: NDArray[np.float64], date_order: str) -> dict[str, NDArray[np.float64]]:
    hour = seconds % 86400 / 3600
    if date_order == "time":
        return {"hour": hour}
    days, absent = np.floor(seconds / 86400), seconds * 0
    dates = np.nan_to_num(days).astype(np.int64).astype("datetime64[D]")
    months = dates.astype("datetime64[M]")
    return {
        "time": seconds,
        "month": months.astype(np.int64) % 12 + 1 + absent,
        "day": (dates - months).astype(np.int64) + 1 + absent,
        "weekday": (days + 3) % 7,
        "hour": hour,
    }


def fit_features(columns: list[Column], frames: Iterable[pl.DataFrame], rows: int) -> tuple[list[Feature], list[str]]:
    """Fit on `rows` training rows. Returns the features, and the names of columns that never vary."""
    share = min(1.0, max(20_000, min(200_000, SAMPLE_CELLS // max(1, len(columns)))) / max(1, rows))
    fitters = [_fitter(each) for each in columns]
    random = np.random.default_rng(0)
    with block_workers() as pool:
        for frame in frames:
            sampled = np.flatnonzero(random.random(frame.height) < share)
            for job in [pool.submit(fitter.add, frame[fitter.column.name], sampled) for fitter in fitters]:
                job.result()
        fitted = dict(zip((each.name for each in columns), pool.map(lambda each: each.finish(), fitters), strict=True))
    kept = [each for each in fitted.values() if each]
    inputs = signature_names([each.name for each in kept])
    features = [replace(each, input=name) for each, name in zip(kept, inputs, strict=True)]
    return features, [name for name, found in fitted.items() if not found]


def _fitter(column: Column) -> "_CategoryFitter | _TextFitter | _NumberFitter":
    if column.is_category:
        return _CategoryFitter(column)
    return _TextFitter(column) if column.type == "text" else _NumberFitter(column)


def fit_sources(table: TypedTable, names: list[str], training: np.ndarray) -> list[Feature]:
    """Columns that only formulas use. Prediction reads and checks them as it does features."""
    if not names:
        return []
    frames = table.map(lambda rows, frame: frame.filter(training[rows]), names)
    fitted, constant = fit_features([table.columns[name] for name in names], frames, int(training.sum()))
    return [*fitted, *(Feature(**asdict(table.columns[name]), unseen_share=1, missing_share=1) for name in constant)]


def slot_count(features: list[Feature]) -> int:
    return sum(feature.width for feature in features)


def encode(features: list[Feature], frame: pl.DataFrame) -> NDArray[np.float32]:
    slots = np.empty((slot_count(features), frame.height), np.float32)
    position = 0
    for feature in features:
        values = frame[feature.name]
        if feature.type == "text":
            codes = term_codes(values.cast(pl.String), feature.vocabulary, feature.length)
            slots[position : position + feature.length] = codes.T
            position += feature.length
            continue
        if feature.is_category:
            slots[position] = by_word(values, partial(_codes, feature))
            position += 1
            continue
        # Rounded as the exported model's input will be, so that both see the same number.
        with np.errstate(over="ignore"):
            numbers = values.to_numpy().astype(feature.dtype).astype(np.float64)
        parts = date_parts(numbers, feature.date_order) if feature.type == "date" else {"value": numbers}
        for slot in feature.slots:
            scaled = parts[slot.part] - slot.center
            scaled /= slot.scale
            slots[position] = scaled.clip(-SLOT_LIMIT, SLOT_LIMIT, out=scaled)
            position += 1
    return np.ascontiguousarray(slots.T)


def _codes(feature: Feature, text: pl.Series) -> np.ndarray:
    text = feature.as_trained(text)
    codes = text.cast(pl.Enum(feature.vocabulary), strict=False).to_physical().cast(pl.Int32) + FIRST_CODE
    return np.where(text.is_null().to_numpy(), MISSING_CODE, codes.fill_null(UNSEEN_CODE))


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
    def __init__(self, column: Column) -> None:
        self.column = column
        self._samples: list[NDArray[np.float64]] = []
        self._low, self._high = np.inf, -np.inf
        self._rows = self._missing = 0

    def add(self, values: pl.Series, sampled: NDArray[np.intp]) -> None:
        numbers = values.to_numpy()
        self._rows += len(numbers)
        self._missing += values.null_count()
        if values.count():
            self._low, self._high = min(self._low, np.nanmin(numbers)), max(self._high, np.nanmax(numbers))
            sample = numbers[sampled]
            self._samples.append(sample[~np.isnan(sample)])

    def finish(self) -> Feature | None:
        if self._low > self._high or (self._low == self._high and not self._missing):
            return None
        sample = np.concatenate(self._samples)
        if not len(sample) or sample.min() == sample.max():
            sample = np.append(sample, [self._low, self._high])
        fitted = Feature(**asdict(self.column), missing_share=self._missing / self._rows)
        if self.column.type == "date":
            parts = date_parts(sample, self.column.date_order).items()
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
    def __init__(self, column: Column) -> None:
        self.column = column
        self._counts = pl.DataFrame(schema={"word": pl.String, "count": pl.Int64})
        self._rows = self._missing = 0

    def add(self, values: pl.Series, sampled: NDArray[np.intp]) -> None:
        self._rows += len(values)
        self._missing += values.null_count()
        counts = values.drop_nulls().alias("word").value_counts().cast(self._counts.schema)
        self._counts = pl.concat([self._counts, counts]).group_by("word").sum()
        if self._counts.height > _MAX_COUNTED:
            self._counts = self._most_common(_MAX_COUNTED // 2)

    def finish(self) -> Feature | None:
        if self._counts.height < (1 if self._missing else 2):
            return None
        common = self._most_common(MAX_VOCABULARY)
        if common.height > 100:  # words met once stand in for those that the model will meet for the first time
            common = common.head(max(100, (common["count"] > 1).sum()))  # type: ignore[arg-type]
        met_again = int(common["count"].filter(common["count"] > 1).sum())
        return Feature(
            **asdict(self.column),
            missing_share=self._missing / self._rows,
            vocabulary=common["word"].to_list(),
            unseen_share=(self._rows - self._missing - met_again) / self._rows,
        )

    def _most_common(self, limit: int) -> pl.DataFrame:
        return self._counts.sort(["count", "word"], descending=[True, False]).head(limit)


class _TextFitter:
    def __init__(self, column: Column) -> None:
        self.column = column
        self._sample = pl.Series(dtype=pl.String)
        self._every = 1  # of the sampled rows, so that long texts are thinned evenly
        self._rows = self._missing = 0

    def add(self, values: pl.Series, sampled: NDArray[np.intp]) -> None:
        self._rows += len(values)
        self._missing += values.null_count()
        self._sample.append(values.gather(sampled[:: self._every]).cast(pl.String).drop_nulls())
        while self._sample.str.len_bytes().cast(pl.Int64).sum() > _SAMPLE_CHARACTERS and len(self._sample) > 1_000:
            self._sample, self._every = self._sample.gather_every(2), 2 * self._every

    def finish(self) -> Feature | None:
        if self._sample.n_unique() < (1 if self._missing else 2):
            return None
        vocabulary, rarity, length = fit_terms(self._sample)
        if not vocabulary:
            raise HeadraceError(f"text column '{self.column.name}' has no word that occurs in two training rows.")
        fitted = Feature(**asdict(self.column), missing_share=self._missing / self._rows)
        return replace(fitted, vocabulary=vocabulary, rarity=rarity, length=length)
