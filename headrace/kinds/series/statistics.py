"""What is learnt of the label and the times from the sorted rows: a summary of each part, and their merge."""

from dataclasses import dataclass, replace

import numpy as np

from headrace import events
from headrace.datasets.label import Label, LabelSums
from headrace.datasets.splits import SPLITS, TEST, TRAIN, UNUSED, VALIDATION
from headrace.datasets.weights import first_wrong_weight, require_some_weight, wrong_weight
from headrace.engines.blocks import kept, uniform_from
from headrace.errors import count
from headrace.kinds.series.ordered import Ordered, OrderedPart
from headrace.kinds.series.series_means import series_means, sums_by_split

_VALUES_SAMPLED = 200_000


@dataclass(frozen=True)
class _Summary:
    label: LabelSums
    moves: np.ndarray  # into the first forecast step of training windows: the sum of squares, and the count
    lowest: float  # in training, as the samples are
    values: np.ndarray
    spans: list[tuple[float, float]]  # each split's first and last time


class Statistics:
    """`training` is how many rows that split has."""

    def __init__(self, rows: Ordered, name: str, weight: str | None, training: int) -> None:
        if weight:
            _check_weights(rows, weight)
        label, found = Label(name, "regression"), list[_Summary]()
        sums = np.zeros((2, 2, 3, len(rows.lengths)))
        summaries = rows.map(lambda part: _summarise(part, label, bool(weight), training), "fitting")
        for part, (summary, by_series) in zip(rows.each, summaries, strict=True):
            sums[..., part.series] += by_series
            found.append(summary)
        self.label = label.with_sums([each.label for each in found])
        if min(each.lowest for each in found) >= 0 and _is_often_near_zero(np.concatenate([e.values for e in found])):
            events.note(f"'{name}' is often near zero and never below, so no forecast will be negative")
            self.label = replace(self.label, stops_at_zero=True)
        squares, moves = np.sum([each.moves for each in found], axis=0)
        self.typical_change = float(np.sqrt(squares / (moves + 1)))
        self.means, self.squared_changes = series_means(sums[0]), sums[1]
        self._rows = rows
        self._spans = np.array([each.spans for each in found])

    def learnt_until(self, is_given: bool) -> float | None:
        """None where the user holds out whole series, whose time then says nothing of what was learnt."""
        latest = float(self._spans[:, [TRAIN, VALIDATION], 1].max())
        return None if is_given and self._spans[:, TEST, 0].min() <= latest else latest

    def warn_of_rounding(self, changes: np.ndarray) -> None:
        """A model computes in float32, which keeps seven digits. `changes` are each series' typical ones."""
        if not self._rows.has_several:
            return
        mean = self.label.mean
        distances = series_means(
            self._rows.by_series(lambda part: sums_by_split(part, abs(part["values"] - mean))), TEST
        )
        if lost := int((changes < 1e-6 * distances).sum()):
            events.warn(
                f"{count(lost, 'series', 'series')} move by less than a millionth of the others' size, which rounding "
                "hides from the model. Train on the small series apart, or bring all to one unit with `derive`."
            )


def _summarise(part: OrderedPart, label: Label, has_weights: bool, training: int) -> tuple[_Summary, np.ndarray]:
    """Also the `sums_by_split` of the values, and of their squared changes."""
    values, times, splits = part["values"], part["times"], part["splits"]
    is_training, has_window = splits == TRAIN, part["windows"] == TRAIN
    sums = label.sums(values[has_window], part["weights"][has_window] if has_weights else None)
    squares, known = (values - part.previous("values")) ** 2, is_training & ~np.isnan(values)
    sampled = uniform_from(part.rows.start, len(part)) < _VALUES_SAMPLED / training
    summary = _Summary(
        sums,
        np.array([np.nansum(squares[has_window]), np.count_nonzero(~np.isnan(squares[has_window]))]),
        values[known].min(initial=np.inf),
        values[known & sampled],
        [
            (own.min(initial=np.inf), own.max(initial=-np.inf))
            for own in (times[splits == at] for at in range(len(SPLITS)))
        ],
    )
    return summary, np.array([sums_by_split(part, values), sums_by_split(part, squares)])


def _is_often_near_zero(values: np.ndarray) -> bool:
    return bool(len(values) and np.quantile(values, 0.02) <= 0.02 * np.median(values))


def _check_weights(rows: Ordered, name: str) -> None:
    """A window has the weight of its first forecast step."""
    found = rows.map(lambda part: first_wrong_weight(part["weights"], part["windows"] != UNUSED, part["rows"]))
    if wrong := min(filter(None, found), default=None):
        raise wrong_weight(name, *wrong)
    require_some_weight(rows, kept("weights"), kept("windows"), name)
