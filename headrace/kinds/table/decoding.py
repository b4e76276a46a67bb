"""From the stored form, or from a model's raw input, back to named columns in their own units.

To go on training an earlier model, the stored form is also recoded as that model's dataset would have stored it.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.spelling import is_same_scale
from headrace.kinds.kind import Batch, require_unchanged
from headrace.kinds.table.features import (
    CONSTANT,
    FIRST_CODE,
    SLOT_LIMIT,
    UNSEEN_CODE,
    Feature,
    Slot,
    TableManifest,
    by_feature,
    encode,
    is_unlisted,
    slot_count,
)

_DAY = 86_400
_DIGITS = 12

_CELLS_AT_ONCE = 4_000_000


def decode(features: list[Feature], stored: np.ndarray, rare: pl.DataFrame | None = None) -> pl.DataFrame:
    """Turn the stored form back into named columns. `rare` has the cells that `rare_words` kept.

    A date of which only parts are stored, as in a series, gives a column for each.
    """
    columns = []
    for feature, slots in by_feature(features, stored):
        rare_cells = pl.Series(dtype=pl.String) if rare is None else rare["word"].filter(rare["column"] == feature.name)
        if feature.type == "text":
            columns.append(rare_cells.alias(feature.name))
        elif feature.is_category:
            codes = slots[:, 0].astype(np.int64)
            words = pl.Series([*[None] * FIRST_CODE, *feature.vocabulary, *[None] * feature.buckets], dtype=pl.String)
            words = words.gather(codes)
            if len(rare_cells):
                words = words.scatter(np.flatnonzero(is_unlisted(feature, codes)), rare_cells)
            columns.append(_column(feature, words))
        elif feature.type == "number":
            columns.append(_column(feature, _numbers(slots[:, 0], feature.slots[0], feature.dtype)))
        elif feature.slots[0].part == "time" or feature.date_order == "time":
            columns.append(_column(feature, _seconds(feature, slots)))
        else:
            for position, slot in enumerate(feature.slots):
                columns.append(_numbers(slots[:, position], slot, "float64").alias(f"{feature.name}_{slot.part}"))
    return pl.DataFrame(columns)


def parse_inputs(features: list[Feature], batch: Batch) -> pl.DataFrame:
    """Return a model's raw input as typed columns, with the rows of each window one after another."""
    columns = []
    for feature in features:
        values = np.asarray(batch[feature.input]).reshape(-1)
        if feature.type == "number":  # by way of text, so that 0.1 in float32 stays 0.1
            columns.append(pl.Series(feature.name, values).cast(pl.String).cast(pl.Float64).fill_nan(None))
        else:
            cells = pl.Series(feature.name, values.tolist(), pl.String).replace("", None)
            columns.append(cells if feature.is_string else _iso_seconds(feature, cells))
    return pl.DataFrame(columns)


def as_columns(features: list[Feature], typed: pl.DataFrame) -> pl.DataFrame:
    """Turn the features' parsed values into the columns that a user's model is given."""
    return pl.DataFrame([_column(feature, typed[feature.name]) for feature in features])


def _iso_seconds(feature: Feature, cells: pl.Series) -> pl.Series:
    if feature.date_order == "time":
        return cells.str.to_time("%H:%M:%S%.f").cast(pl.Int64) / 1e9
    return cells.str.to_datetime("%Y-%m-%dT%H:%M:%S%.f", time_unit="us").dt.epoch("us") / 1e6


def _column(feature: Feature, values: pl.Series) -> pl.Series:
    """Return a feature's values as a user's model gets them.

    Known categories come first and sorted, so that each has one code in every split.
    """
    if feature.type == "boolean":
        values = (values == "true").cast(pl.Float64)
    elif feature.is_category:
        others = values.filter(~values.is_in(feature.vocabulary)).drop_nulls().unique().sort()
        values = values.cast(pl.Enum([*sorted(feature.vocabulary), *others]))
    elif feature.type == "date":
        values = values / 3_600 if feature.date_order == "time" else feature.readable(values)
    return values.alias(feature.name)


def _numbers(stored: np.ndarray, slot: Slot, dtype: str) -> pl.Series:
    """Undo a slot's scaling. Each result has the fewest decimals that are stored so: 3, and not 3.0000001."""
    values = stored.astype(np.float64) * slot.scale + slot.center
    undecided = np.flatnonzero(~np.isnan(values))
    first = max(0, int(-np.log10(slot.scale)) - 1)
    for places in range(first, first + _DIGITS):
        rounded = values[undecided].round(places)
        again = (rounded.astype(dtype).astype(np.float64) - slot.center) / slot.scale
        fits = again.astype(np.float32) == stored[undecided]
        values[undecided[fits]] = rounded[fits]
        undecided = undecided[~fits]
    return pl.Series(values, nan_to_null=True)


def _seconds(feature: Feature, slots: np.ndarray) -> pl.Series:
    """Return a stored date as seconds. The whole date is stored only roughly, and the hour says the rest."""
    parts = {
        slot.part: slots[:, at].astype(np.float64) * slot.scale + slot.center for at, slot in enumerate(feature.slots)
    }
    clock = (parts["hour"] * 3_600).round(1) if "hour" in parts else feature.slots[0].center % _DAY
    days = np.round((parts["time"] - clock) / _DAY) if "time" in parts else np.zeros(len(slots))
    return pl.Series(days * _DAY + clock, nan_to_null=True)


def with_earlier_features(then: TableManifest, now: TableManifest) -> dict[str, Any]:
    """Return the manifest's fields that change for a model that starts from an earlier one.

    Statistics and vocabularies are the earlier ones, and the notation is the new data's.
    """
    old = {feature.name: feature for feature in then.features}
    new = {feature.name: feature for feature in now.features}
    gone = [name for name in old if name not in new]
    if gone:
        why = f"is {now.left_out[gone[0]]}" if gone[0] in now.left_out else "is absent"
        raise HeadraceError(f"the model to start from learnt from the column '{gone[0]}', which {why} here.")
    added = [name for name in new if name not in old and name not in then.left_out]
    if added:
        raise HeadraceError(
            f"the model to start from has no input for {listing(added)}. Name it in `drop`, or train a new model."
        )
    unused = [name for name in new if name not in old]
    if unused:
        events.warn(f"left out, as in the model to start from: {listing(unused)}.")
    features = []
    for name, feature in old.items():
        current = new[name]
        require_unchanged(f"type of '{name}'", feature.type, current.type)
        if not is_same_scale(feature.unit, current.unit):
            require_unchanged(f"unit of '{name}'", feature.unit or "none", current.unit or "none")
        require_unchanged(f"formula of '{name}'", then.derive.get(name), now.derive.get(name))
        lost = {slot.part for slot in feature.slots} - {slot.part for slot in current.slots}
        if lost:
            raise HeadraceError(f"the model to start from uses the {min(lost)} of '{name}', which is not stored here.")
        notation = {key: getattr(current, key) for key in ("decimal", "date_order", "markers", "words", "scaled")}
        if feature.type == "number":
            notation["reads_amounts"] = current.reads_amounts
        features.append(replace(feature, **notation))
    # Their cells are part of each row's key, as a constant column's are.
    return {"features": features, "left_out": now.left_out | dict.fromkeys(unused, CONSTANT)}


def recoded(
    stored: np.ndarray, now: list[Feature], wanted: list[Feature], texts: pl.DataFrame | None, path: Path
) -> np.ndarray:
    """Rewrite what the features `now` stored as the `wanted` ones would have, into a memory-mapped file at `path`.

    `texts` has the decoded rows, where the stored codes do not tell texts or rare categories.
    """
    if not len(stored):
        return np.zeros((0, slot_count(wanted)), np.float32)
    result = np.lib.format.open_memmap(path, "w+", np.float32, (len(stored), slot_count(wanted)))
    size = 1 + _CELLS_AT_ONCE // result.shape[1]
    for start in range(0, len(stored), size):
        rows = slice(start, start + size)
        stored_by_name = {feature.name: (feature, slots) for feature, slots in by_feature(now, stored[rows])}
        for feature, slots in by_feature(wanted, result[rows]):
            if texts is not None and feature.type in ("text", "category"):
                slots[:] = encode([feature], texts[feature.name][rows].cast(pl.String).to_frame())
            else:
                slots[:] = _converted(*stored_by_name[feature.name], feature)
    return np.asarray(result)


def _converted(feature: Feature, slots: np.ndarray, wanted: Feature) -> np.ndarray:
    if feature.is_category:
        codes = encode([wanted], pl.DataFrame([pl.Series(wanted.name, feature.vocabulary, pl.String)]))
        by_code = np.concatenate([np.arange(FIRST_CODE), codes.ravel(), np.full(feature.buckets, UNSEEN_CODE)])
        return by_code[slots.astype(np.int64)]
    values = {slot.part: slots[:, at] * np.float64(slot.scale) + slot.center for at, slot in enumerate(feature.slots)}
    scaled = np.stack([(values[slot.part] - slot.center) / slot.scale for slot in wanted.slots], axis=1)
    return np.asarray(scaled.clip(-SLOT_LIMIT, SLOT_LIMIT))
