"""What a model is shown of a stored window, in Keras ops: the label's scaled past, and what is known of each step.

That includes the calendar of the forecast steps. Where the model is not given their times, it counts on from the
window's last row, as it then does in training too.
"""

from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
from keras import ops

from headrace.kinds.series.cadence import DAY, MONTH, WEEK, Cadence
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.statistics import window_size
from headrace.kinds.table.encoding import encode_slots
from headrace.kinds.table.features import Feature, Slot

_RANGES = {"hour": (0, 24), "weekday": (0, 7), "day": (1, 31), "month": (1, 12)}  # the first value, and how many
_MONTH_LENGTHS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_MONTH_STARTS = np.cumsum(_MONTH_LENGTHS) - _MONTH_LENGTHS
WILD = 8.0  # in a window's own unit


@dataclass(frozen=True)
class Scaled:
    """The label's past is `centre` + `unit` × `past`, standardised as the label is."""

    past: Any
    centre: Any
    unit: Any
    size: list[Any]  # what the scaling has taken away, within training's range


class WindowInputs:
    """Computes a model's inputs from stored windows. `sized_for` is that of the network's configuration."""

    def __init__(self, info: SeriesManifest, sized_for: int) -> None:
        self.info = info
        self.label = info.label
        self.lookback = info.window.lookback
        self.scale = info.window.scale
        self.sized_for = sized_for

    @property
    def step(self) -> float:
        """A typical change from one row to the next, in standardised units."""
        return self.info.window.typical_change / self.label.std or 1.0

    def past(self, stored: Any) -> Any:
        """Return the label's past, standardised as the label is. Its last value fills any gaps."""
        slot = self.info.features[0].slots[0]
        std = self.label.std
        past = stored[:, : self.lookback, 0] * (slot.scale / std) + (slot.center - self.label.mean) / std
        gaps = ops.isnan(past)
        known = ops.where(gaps, 0.0, past)
        recency = ops.multiply(ops.cast(ops.logical_not(gaps), "float32"), np.arange(1, self.lookback + 1, dtype="f"))
        is_latest = ops.cast(ops.equal(recency, ops.max(recency, axis=1, keepdims=True)), "float32")
        return ops.where(gaps, ops.sum(known * is_latest, axis=1, keepdims=True), known)

    def scaled(self, stored: Any) -> Scaled:
        """Return the label's past in each window's own unit, with the centre and the unit that scale it back."""
        past = self.past(stored)
        scale = self.scale
        mean = self.label.mean
        std = self.label.std
        centre = past[:, -1:] if scale.wanders else ops.mean(past, axis=1, keepdims=True)
        unit = ops.zeros_like(centre) + scale.factor / std
        size = []
        if scale.by != "constant":
            unit = (window_size(scale.by, past + mean / std, ops) + scale.floor / std) * scale.factor
            low, high = np.log(np.array(scale.units) / std).tolist()
            size.append((ops.clip(ops.log(unit), low, high) - (low + high) / 2) * (2 / max(high - low, 1)))
            if scale.by != "level" and not scale.wanders:  # so that it can tell growth in per cent
                size.append(ops.arcsinh((centre + mean / std) / unit) / 2)
        if not scale.wanders and scale.by in ("constant", "spread"):
            size.append(ops.arcsinh(ops.clip(centre, *((level - mean) / std for level in scale.levels))))
        return Scaled((past - centre) / unit, centre, unit, size)

    def known(self, stored: Any) -> tuple[Any, list[Feature]]:
        """Return all rows of the known features but the calendar, or None if there are none, and those features."""
        calendar = {position for position, _ in _calendar_slots(self.info).values()}
        positions = _slot_ranges(self.info.features)
        known = [feature for feature in self.info.features if feature.name in self.info.window.known]
        known = [feature for feature in known if positions[feature.name].start not in calendar]
        if not known:
            return None, []
        slots = [stored[:, :, positions[feature.name].start : positions[feature.name].stop] for feature in known]
        return ops.concatenate(slots, axis=-1), known

    def step_inputs(self, stored: Any, scaled: Scaled) -> list[Any]:
        """Return what is known of each forecast step, as tensors of batch × horizon × channels.

        They are its calendar, its known features, and the label's values at its place in the season.
        """
        inputs = future_calendar(stored, self.info)
        rows, known = self.known(stored)
        if known:
            renamed = [replace(feature, input=f"{feature.input}.future") for feature in known]
            inputs.append(encode_slots(rows[:, self.lookback :], renamed, self.sized_for))
            inputs += self.departures(rows, known)
        season = self.info.season
        if 1 < season <= self.lookback:
            ago = self.lookback + np.arange(self.info.window.horizon) - np.arange(self.lookback)[:, None]
            same = (ago % season == 0).astype(np.float32)
            latest = same * (ago == np.where(same, ago, np.inf).min(axis=0))
            means = [ops.matmul(scaled.past, weights / weights.sum(axis=0)) for weights in (same, latest)]
            inputs.append(ops.clip(ops.stack(means, axis=-1), -WILD, WILD))
        return inputs

    def departures(self, rows: Any, known: list[Feature]) -> list[Any]:
        """Return how far each known number, such as a price, lies from its mean over the lookback, at each step."""
        positions = _slot_ranges(known)
        features = [feature for feature in known if feature.type == "number"]
        if not features:
            return []
        numbers = ops.take(rows, [positions[feature.name][-1] for feature in features], axis=-1)
        numbers = ops.where(ops.isnan(numbers), 0.0, numbers)
        slots = [feature.slots[0] for feature in features]
        usual = ops.mean(numbers[:, : self.lookback], axis=1, keepdims=True)
        change = numbers[:, self.lookback :] - usual
        level = ops.abs(ops.add(usual, np.array([slot.center / slot.scale for slot in slots], np.float32)))
        positive = np.array([slot.quantiles[0] > 0 for slot in slots])
        return [ops.clip(ops.where(positive, 5 * change / (level + 1e-6), change), -WILD, WILD)]


def _slot_ranges(features: list[Feature]) -> dict[str, range]:
    """Return the positions of each feature's slots, among those of all these features."""
    ends = accumulate(feature.width for feature in features)
    return {feature.name: range(end - feature.width, end) for feature, end in zip(features, ends, strict=True)}


# The calendar


def _calendar_slots(info: SeriesManifest) -> dict[str, tuple[int, Slot]]:
    """Return the stored parts of the time, such as `weekday`, each with its slot's position and the slot."""
    time_parts = dict(zip((column.name for column in info.time), info.time_parts, strict=False))
    positions = _slot_ranges(info.features)
    slots = {}
    for feature in info.features:
        if feature.name in time_parts:
            for position, slot in zip(positions[feature.name], feature.slots, strict=False):
                part = time_parts[feature.name] if slot.part == "value" else slot.part
                if part in _RANGES:
                    slots[part] = position, slot
    return slots


def future_calendar(stored: Any, info: SeriesManifest) -> list[Any]:
    """Return each part of the forecast steps' time, one-hot, as batch × horizon × the part's values."""
    window = info.window
    slots = _calendar_slots(info)
    if info.cadence and info.cadence.months:  # on which weekday a month begins says little
        slots = {part: slot for part, slot in slots.items() if part == "month"}
    rows = stored[:, window.lookback :] if window.known else stored[:, -1:]
    rows = ops.where(ops.isnan(rows), 0.0, rows)
    parts = {
        part: ops.round((rows[:, :, position] * slot.scale + slot.center) * 64) / 64
        for part, (position, slot) in slots.items()
    }
    if not window.known:
        parts = _continued(parts, info.cadence, window.horizon) if info.cadence and info.cadence.is_even else {}
    return [_one_hot(values, *_RANGES[part]) for part, values in parts.items()]


def _one_hot(values: Any, first: int, size: int) -> Any:
    """Encode values one-hot. A fraction is shared, so half past seven is half of seven and half of eight."""
    distances = ops.subtract(ops.expand_dims(values, -1), np.arange(first, first + size, dtype=np.float32))
    return ops.relu(1 - ops.abs(distances))


def _continued(last: dict[str, Any], cadence: Cadence, horizon: int) -> dict[str, Any]:
    """Count the `last` row's parts on, from batch × 1 to batch × horizon. No year is stored, so none is a leap year."""
    ahead = np.arange(1, horizon + 1, dtype=np.float32)
    if not last:
        return {}
    if cadence.months:
        return {"month": ops.mod(ops.add(last["month"] - 1, ahead * cadence.months), 12) + 1}
    hour = last.get("hour", next(iter(last.values())) * 0)
    hours = ops.add(hour, _hours_ahead(last, cadence, ahead))
    days = ops.floor((hours + 1 / 64) / 24)
    coming = {"hour": hours - 24 * days} if "hour" in last else {}
    if "weekday" in last:
        coming["weekday"] = ops.mod(last["weekday"] + days, 7)
    if "month" in last:
        starts = ops.take(_MONTH_STARTS.astype(np.float32), ops.cast(ops.clip(last["month"] - 1, 0, 11), "int64"))
        in_year = ops.cast(ops.mod(starts + last.get("day", 15.0) - 1 + days, 365), "int64")
        months = np.repeat(np.arange(12), _MONTH_LENGTHS)
        coming["month"] = ops.take((months + 1).astype(np.float32), in_year)
        if "day" in last:
            coming["day"] = ops.take((np.arange(365) - _MONTH_STARTS[months] + 1).astype(np.float32), in_year)
    elif "day" in last:
        coming["day"] = ops.mod(last["day"] - 1 + days, MONTH / DAY) + 1
    return coming


def _hours_ahead(last: dict[str, Any], cadence: Cadence, ahead: np.ndarray) -> Any:
    if not cadence.phases or "weekday" not in last:
        return ahead * np.float32(cadence.step / 3_600)
    phases = np.array(cadence.phases)
    weeks, phase = np.divmod(np.arange(len(phases))[:, None] + ahead.astype(np.int64), len(phases))
    table = ((weeks * WEEK + phases[phase] - phases[:, None]) / 3_600).astype(np.float32)
    now = last["weekday"] * 24 + last.get("hour", 23.9) + 1 / 64
    passed = ops.sum(ops.cast(ops.greater_equal(now, (phases / 3_600).astype(np.float32)), "float32"), axis=1)
    return ops.take(table, ops.cast(ops.maximum(passed - 1, 0), "int64"), axis=0)
