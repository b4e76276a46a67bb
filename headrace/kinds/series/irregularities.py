"""Telling the user where a series' times repeat, fall or have gaps."""

from dataclasses import dataclass

import numpy as np

from headrace import events
from headrace.errors import count
from headrace.kinds.series.cadence import DAY, MONTH
from headrace.kinds.series.ordered import Ordered, OrderedPart
from headrace.kinds.series.timeline import moment_text, note_clock_change, span_text


@dataclass(frozen=True)
class _Found:
    """In one part."""

    falls: list[float]  # the first, if there is any
    repeats: int
    first_repeat: float
    gaps: int
    absent: int  # steps
    longest: tuple[float, float]  # a step, and the time that it follows


def report_irregularities(rows: Ordered, sample: np.ndarray, dated: bool, grouped: bool) -> None:
    """`sample` is that of `sample_for_cadence`."""
    usual = _usual_step(*sample, dated=dated)
    found = list(rows.map(lambda part: _look(part, usual)))
    if falls := [time for each in found for time in each.falls]:
        note_clock_change(falls[0])
    if repeats := sum(each.repeats for each in found):
        first = moment_text(next(each.first_repeat for each in found if each.repeats), dated)
        advice = "" if grouped else " If the table holds several series, name their column in `group`."
        events.warn(f"{count(repeats, 'row')} repeat the time of the row before, first at {first}.{advice}")
    if gaps := sum(each.gaps for each in found):
        absent, after = sum(each.absent for each in found), max(found, key=lambda each: each.longest[0]).longest[1]
        events.warn(
            f"the series has {count(gaps, 'gap')}, with {count(absent, 'step')} of {span_text(usual, dated)} absent; "
            f"the longest follows {moment_text(after, dated)}. Windows run across them."
        )


def _usual_step(times: np.ndarray, series: np.ndarray, *, dated: bool) -> float:
    steps = np.diff(times)[np.diff(series) == 0]
    usual = float(np.quantile(steps[steps > 0], 0.5, method="lower")) if (steps > 0).any() else np.inf
    return round(usual / MONTH) * MONTH if dated and 28 * DAY <= usual < np.inf else usual  # months differ in length


def _look(part: OrderedPart, usual: float) -> _Found:
    times, earlier = part["times"], part.previous("times")
    steps = times - earlier
    gaps, longest = steps[steps > 1.5 * usual], np.nan_to_num(steps).argmax()
    return _Found(
        times[steps < 0][:1].tolist(),
        int((steps == 0).sum()),
        times[(steps == 0).argmax()],
        len(gaps),
        int(np.round(gaps / usual - 1).sum()),
        (gaps.max(initial=0), earlier[longest]),
    )
