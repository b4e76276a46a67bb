"""The forecast of the next steps, as a row for each series and time, and what is said of all series together."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.tables.columns import as_text
from headrace.kinds.kind import Predictor
from headrace.kinds.series.cadence import Cadence
from headrace.kinds.series.extents import Extents
from headrace.kinds.series.future_steps import Detail, Findings, FutureSteps
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_input import read_rows, too_short
from headrace.kinds.series.timeline import is_dated, moment_text

_NAMED = 5  # series, in a message


def future_rows(model: Predictor, data: Any, info: SeriesManifest) -> Iterator[pl.DataFrame]:
    """Rows after the last label give the times and the known columns. Without them, the times go on in step."""
    rows = read_rows(data, info)
    cadence = info.cadence or rows.cadence()
    checks = FutureChecks(info, rows.extents, rows.times.parts, cadence, lambda name, at: rows.frame[name].gather(at))
    steps = FutureSteps(rows, info, cadence, rows.extents.last_label_time(rows.times.moments))
    yield steps.forecast(model, {}, checks.judge([steps.findings()]))


class FutureChecks:
    """What is said of all series together. `cells` gives a column's cells at a few places among the sorted rows."""

    def __init__(
        self,
        info: SeriesManifest,
        series: Extents,
        parts: list[str],
        cadence: Cadence | None,
        cells: Callable[[str, np.ndarray], pl.Series],
    ) -> None:
        self._info = info
        self._parts = parts
        self._cadence = cadence
        self._cells = cells
        short = series.history < info.window.lookback
        if short.all():
            raise too_short(info)
        if short.any():
            named = self._named(series.begins[short])
            events.warn(f"no forecast for {named}, with fewer than {info.window.lookback} rows of history.")
        self.lasts = series.ends[~short] - 1  # the last row of each history that is long enough

    def judge(self, found: Sequence[Findings]) -> list[Detail]:
        """Returns the `details` of all, so that a column has one type throughout."""
        self._check_plans(found)
        self._refuse_blanks(found)
        self._check_origins(found)
        self._check_times(found)
        if self._info.time and not all(part.is_given for part in found):
            if not self._cadence:
                raise HeadraceError("the data does not show how far apart its times are. Add the future rows.")
            if not self._cadence.is_even:
                events.warn(
                    "the times are uneven, so the future ones are a guess. Add rows for them, with a blank label."
                )
        return list(map(max, zip(*(part.details for part in found), strict=True)))

    def _check_plans(self, found: Sequence[Findings]) -> None:
        window = self._info.window
        if len(unplanned := np.concatenate([part.unplanned for part in found])):
            text = (
                f"the model needs {listing(window.known)} for the {count(window.horizon, 'step')} after the "
                "last label, as rows with a blank label"
            )
            if len(unplanned) == len(self.lasts):
                raise HeadraceError(f"{text}, and the data has {max(part.most_planned for part in found) or 'none'}.")
            events.warn(f"no forecast for {self._named(unplanned)}: {text}.")
        if beyond := sum(part.beyond for part in found):
            events.warn(
                f"left out {count(beyond, 'future row')} beyond the horizon of {count(window.horizon, 'step')}."
            )

    def _refuse_blanks(self, found: Sequence[Findings]) -> None:
        for name in (each.name for each in self._info.features):
            if blanks := [each.blanks[name] for each in found if name in each.blanks]:
                firsts, counts = np.transpose(blanks)
                raise HeadraceError(
                    f"'{name}' must be known for the forecast steps, and is blank in "
                    f"{count(int(counts.sum()), 'future row')}, first in row {firsts.min() + 1:,}."
                )

    def _check_origins(self, found: Sequence[Findings]) -> None:
        if len(behind := np.concatenate([part.behind for part in found])):
            events.warn(
                f"the history of {self._named(behind)} ends before the others'. The steps between are forecast first, "
                "so that all forecasts start together."
            )
        ended = np.concatenate([part.ended for part in found])
        if len(ended) and self._cadence and self._cadence.is_even:
            events.warn(f"the history of {self._named(ended)} ends long before the others', and so does its forecast.")

    def _check_times(self, found: Sequence[Findings]) -> None:
        too_odd = [part for part in found if part.is_too_odd]
        if not (odd := next((part.odd for part in too_odd or found if part.odd), None)):
            return
        before, after = (moment_text(moment, is_dated(self._parts)) for moment in odd[1:])
        where = f"in {self._named(np.array(odd[:1]))}, {after} follows {before}"
        text = f"the future rows must follow the last label step by step, and {where}"
        if too_odd:
            raise HeadraceError(f"{text}.")
        events.warn(f"{text}. It is forecast as the next step.")

    def _named(self, places: np.ndarray) -> str:
        if not (group := self._info.split.group):
            return "the series"
        names = as_text(self._cells(group, places[:_NAMED])).fill_null("(blank)")
        return f"{group} {listing([*names, *[''] * (len(places) - len(names))], _NAMED)}"
