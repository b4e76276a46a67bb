"""A forecast's outcome: beside the last known value, and drawn against time."""

from collections.abc import Iterator

import numpy as np

from headrace.datasets.dataset import Split
from headrace.errors import count
from headrace.formats.charts import Figure, Series, chart
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.windows import Windows, last_known
from headrace.tasks.outcome import Outputs
from headrace.tasks.regression.outcome import RegressionOutcome

_SHOWN_STEPS = 240
_SHOWN_SERIES = 3
_CHUNK = 50_000


class Forecast(RegressionOutcome):
    baseline_name = "the last value"

    def __init__(self, info: SeriesManifest, split: Split, batches: Iterator[Outputs]) -> None:
        super().__init__(info.label, split, batches)
        self._info = info
        past = Windows(split.array("values"), split.array("starts"), info.window.lookback)
        last = [last_known(past[start : start + _CHUNK], info.label.mean) for start in range(0, len(past), _CHUNK)]
        self.baseline = np.broadcast_to(np.concatenate(last), self.actual.T.shape).T

    def figures(self) -> list[Figure]:
        actual, predicted, baseline = (
            each.reshape(len(each), -1) for each in (self.actual, self.predicted, self.baseline)
        )
        series = self.split.array("series")
        group, time = self._info.split.group, [each.name for each in self._info.time]
        rows = self.split.rows([*time, *([group] if group else [])]) if time or group else None
        figures = []
        for number in np.argsort(-np.bincount(series), kind="stable")[:_SHOWN_SERIES]:
            if not len(shown := np.flatnonzero(series == number)[-_SHOWN_STEPS:]):
                continue
            steps = np.arange(1 - len(shown), 1)
            lines = [Series("actual", steps, actual[shown, 0]), Series("forecast", steps, predicted[shown, 0])]
            caption = f"The last {count(len(shown), 'step')}, each forecast one step ahead"
            if rows is not None and time:
                ends = (" ".join(_cell(rows[name][int(at)]) for name in time) for at in shown[[0, -1]])
                caption += f": {' to '.join(ends)}"
            title = "Forecast against actual" + (
                f": {rows[group][int(shown[0])]}" if rows is not None and group else ""
            )
            figures.append(
                Figure(title, chart(lines, "steps before the end", self._info.label.name, 980), caption + ".", True)
            )
        if actual.shape[1] > 1:
            ahead = np.arange(1, actual.shape[1] + 1)
            named = (("model", predicted), (self.baseline_name, baseline))
            errors = [
                Series(name, ahead, np.sqrt(np.average((values - actual) ** 2, 0, self.weights)))
                for name, values in named
            ]
            figures.append(Figure("Error by step ahead", chart(errors, "steps ahead", "RMSE"), wide=True))
        return [*figures, *super().figures()]


def _cell(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
