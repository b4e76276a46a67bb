"""A forecast's outcome: beside the last known value, and drawn against time."""

from typing import Any

import numpy as np

from headrace.data.dataset import Split, StoredDataset, WindowSplit
from headrace.data.series.windows import Windows, last_known
from headrace.errors import HeadraceError, count
from headrace.evaluation.charts import Figure, Series, chart
from headrace.evaluation.outcomes import Regression
from headrace.training.trained import TrainedModel

_SHOWN_STEPS = 240
_SHOWN_SERIES = 3
_CHUNK = 50_000


class Forecast(Regression):
    baseline_name = "the last value"

    def __init__(self, dataset: StoredDataset, split: Split, model: TrainedModel) -> None:
        assert isinstance(split, WindowSplit)
        if model.kind.units != split.horizon:
            raise HeadraceError(f"the model's horizon is {model.kind.units}, but the dataset's is {split.horizon}.")
        super().__init__(dataset, split, model)
        past = Windows(split.array("values"), split.starts, split.lookback)
        last = [last_known(past[start : start + _CHUNK], dataset.target.mean) for start in range(0, len(past), _CHUNK)]
        self.baseline = np.broadcast_to(np.concatenate(last), self.actual.T.shape).T

    def columns(self) -> dict[str, Any]:
        if self.actual.ndim == 1:
            return super().columns()
        steps = range(self.actual.shape[1])
        named = (("label", self.actual), ("prediction", self.predicted))
        return {f"{name}_{step + 1}" if step else name: values[:, step] for name, values in named for step in steps}

    def figures(self) -> list[Figure]:
        actual, predicted, baseline = (
            each.reshape(len(each), -1) for each in (self.actual, self.predicted, self.baseline)
        )
        series, manifest = self.split.array("series"), self.dataset.manifest
        group, time = manifest["split"]["group"], [each["name"] for each in manifest["time"]]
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
                Figure(title, chart(lines, "steps before the end", self.dataset.target.name, 980), caption + ".", True)
            )
        if actual.shape[1] > 1:
            ahead = np.arange(1, actual.shape[1] + 1)
            named = (("model", predicted), (self.baseline_name, baseline))
            errors = [Series(name, ahead, np.sqrt(((values - actual) ** 2).mean(axis=0))) for name, values in named]
            figures.append(Figure("Error by step ahead", chart(errors, "steps ahead", "RMSE"), wide=True))
        return [*figures, *super().figures()]


def _cell(value: object) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")
