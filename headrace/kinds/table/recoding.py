"""A table's stored features as an earlier model's dataset would have stored them."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.formats.tables.amounts import is_same_scale
from headrace.kinds.kind import require_unchanged
from headrace.kinds.table.decoding import by_feature
from headrace.kinds.table.features import FIRST_CODE, SLOT_LIMIT, UNSEEN_CODE, Feature, encode, slot_count
from headrace.kinds.table.manifest import TableManifest
from headrace.kinds.table.reporting import CONSTANT

_CELLS_AT_ONCE = 4_000_000


def with_earlier_features(then: TableManifest, now: TableManifest) -> dict[str, Any]:
    """The manifest's fields that change. Statistics and vocabularies are the old ones, and notation is the new."""
    old, new = ({each.name: each for each in info.features} for info in (then, now))
    if gone := [name for name in old if name not in new]:
        why = f"is {now.left_out[gone[0]]}" if gone[0] in now.left_out else "is absent"
        raise HeadraceError(f"the model to start from learnt from the column '{gone[0]}', which {why} here.")
    if added := [name for name in new if name not in old and name not in then.left_out]:
        raise HeadraceError(
            f"the model to start from has no input for {listing(added)}. Name it in `drop`, or train a new model."
        )
    if unused := [name for name in new if name not in old]:
        events.warn(f"left out, as in the model to start from: {listing(unused)}.")
    features = []
    for name, feature in old.items():
        own = new[name]
        require_unchanged(f"type of '{name}'", feature.type, own.type)
        if not is_same_scale(feature.unit, own.unit):
            require_unchanged(f"unit of '{name}'", feature.unit or "none", own.unit or "none")
        require_unchanged(f"formula of '{name}'", then.derive.get(name), now.derive.get(name))
        if lost := {slot.part for slot in feature.slots} - {slot.part for slot in own.slots}:
            raise HeadraceError(f"the model to start from uses the {min(lost)} of '{name}', which is not stored here.")
        notation = {key: getattr(own, key) for key in ("decimal", "date_order", "markers", "words", "scaled")}
        if feature.type == "number":
            notation["recipe"] = own.recipe
        features.append(replace(feature, **notation))
    # Their cells are part of each row's key, as a constant column's are.
    return {"features": features, "left_out": now.left_out | dict.fromkeys(unused, CONSTANT)}


def recoded(
    stored: np.ndarray, now: list[Feature], wanted: list[Feature], texts: pl.DataFrame | None, path: Path
) -> np.ndarray:
    if not len(stored):
        return np.zeros((0, slot_count(wanted)), np.float32)
    result = np.lib.format.open_memmap(path, "w+", np.float32, (len(stored), slot_count(wanted)))
    size = 1 + _CELLS_AT_ONCE // result.shape[1]
    for rows in (slice(start, start + size) for start in range(0, len(stored), size)):
        own = {feature.name: (feature, slots) for feature, slots in by_feature(now, stored[rows])}
        for feature, slots in by_feature(wanted, result[rows]):
            if texts is not None and feature.type in ("text", "category"):
                slots[:] = encode([feature], texts[feature.name][rows].cast(pl.String).to_frame())
            else:
                slots[:] = _converted(*own[feature.name], feature)
    return np.asarray(result)


def _converted(feature: Feature, slots: np.ndarray, wanted: Feature) -> np.ndarray:
    if feature.is_category:
        codes = encode([wanted], pl.DataFrame([pl.Series(wanted.name, feature.vocabulary, pl.String)]))
        by_code = np.concatenate([np.arange(FIRST_CODE), codes.ravel(), np.full(feature.buckets, UNSEEN_CODE)])
        return by_code[slots.astype(np.int64)]
    values = {each.part: slots[:, at] * np.float64(each.scale) + each.center for at, each in enumerate(feature.slots)}
    scaled = np.stack([(values[each.part] - each.center) / each.scale for each in wanted.slots], axis=1)
    return np.asarray(scaled.clip(-SLOT_LIMIT, SLOT_LIMIT))
