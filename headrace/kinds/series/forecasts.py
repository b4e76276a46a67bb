"""A forecast's outcome: beside the last value and that of a season before, in all and for each series."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from headrace.errors import count, listing
from headrace.formats.tables.columns import as_text
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.seasons import seasonal_forecasts
from headrace.kinds.series.windows import Windows, WindowSplit, last_known
from headrace.tasks.metrics import SIZE, Metric, Terms
from headrace.tasks.outcome import ALL, Chosen, Outputs
from headrace.tasks.regression.outcome import RegressionOutcome

BASELINES = {"last_value": "the last value", "seasonal": "the value a season before"}
_CHUNK = 50_000


class Forecast(RegressionOutcome):
    metrics = (*RegressionOutcome.metrics, Metric("mase", "MASE", True, SIZE))
    baseline_name = BASELINES["last_value"]
    split: WindowSplit

    def __init__(self, info: SeriesManifest, split: WindowSplit, batches: Iterator[Outputs]) -> None:
        super().__init__(info.label, split, batches)
        self._info, self.series = info, split.array("series")
        past = Windows(split.array("values"), split.starts, split.lookback)
        last = [last_known(past[start : start + _CHUNK], info.label.mean) for start in range(0, len(past), _CHUNK)]
        self.baseline = np.broadcast_to(np.concatenate(last), self.actual.T.shape).T
        self.baselines = {"last_value": self.baseline}
        if info.season > 1:
            stored = (split.array("season_values"), split.array("season_lags"), split.starts + split.lookback)
            seasonal = seasonal_forecasts(*stored, split.horizon).reshape(self.actual.shape)
            self.baselines["seasonal"] = np.where(np.isnan(seasonal), self.baseline, seasonal)
        self._naive = split.array("naive_errors") if split.has("naive_errors") else np.zeros(len(split))

    def point_terms(self, predicted: np.ndarray, chosen: Chosen) -> Terms:
        """A series that has always repeated itself exactly has no MASE."""
        actual, naive = self.actual[chosen], self._naive[chosen]
        errors = np.abs(predicted[chosen] - actual).reshape(len(actual), -1).mean(axis=1)
        counted = naive > 1e-9 * np.abs(actual).reshape(len(actual), -1).mean(axis=1)
        terms = {"scaled": np.where(counted, errors / np.where(counted, naive, 1), 0), "has_scale": counted * 1.0}
        mase = Terms(terms, lambda sums: {"mase": sums["scaled"] / sums["has_scale"]})
        return Terms.joined([super().point_terms(predicted, chosen), mase])

    def scores(self, chosen: Chosen = ALL) -> dict[str, Any]:
        weights = self.weights_of(chosen)
        return {
            "metrics": self.terms(chosen).metrics(),
            "baselines": {
                name: self.point_terms(values, chosen).weighted(weights).metrics()
                for name, values in self.baselines.items()
            },
        }

    @cached_property
    def by_series(self) -> list[dict[str, Any]]:
        """The worst first, by its RMSE against the better baseline's."""
        if not (group := self._info.split.group):
            return []
        order, found = np.argsort(self.series, kind="stable"), []
        members = np.split(order, np.flatnonzero(np.diff(self.series[order])) + 1)
        names = as_text(self.split.rows([group]).to_series().gather([each[0] for each in members]))
        for name, chosen in zip(names.fill_null("(blank)"), members, strict=True):
            if "rmse" in (scores := self.scores(chosen))["metrics"]:  # its weights may all be zero
                row = {"series": name, "number": int(self.series[chosen[0]]), "examples": len(chosen), **scores}
                found.append(row | {"loses_to": _loses_to(scores)})
        return sorted(found, key=lambda each: -_shortfall(each))

    def details(self) -> dict[str, Any]:
        by_series = [{key: value for key, value in each.items() if key != "number"} for each in self.by_series]
        return {"season": self._info.season, "baselines": self.scores()["baselines"], "by_series": by_series}

    def definitions(self) -> str:
        naive = "the last value" if self._info.season == 1 else f"the value {self._info.season} steps before"
        mase = f"MASE is each series' mean absolute error, divided by that of {naive} in its earlier rows."
        return f"{mase if self._naive.any() else ''} {super().definitions()}".strip()

    def cautions(self) -> list[str]:
        found, scores = [], self.scores()
        if "seasonal" in _loses_to(scores):
            own, seasonal = scores["metrics"]["rmse"], scores["baselines"]["seasonal"]["rmse"]
            found.append(
                f"the model loses to the seasonal baseline, the value {count(self._info.season, 'step')} before: "
                f"RMSE {own:.4g} against {seasonal:.4g}."
            )
        for key, name in BASELINES.items():
            if len(self.by_series) > 1 and (
                losers := [row["series"] for row in self.by_series if key in row["loses_to"]]
            ):
                found.append(
                    f"the model loses to {name} in {len(losers):,} of {len(self.by_series):,} series: "
                    f"{self._info.split.group} {listing(losers, 10)}."
                )
        return [*found, *super().cautions()]


def _loses_to(scores: dict[str, Any]) -> list[str]:
    return [name for name, each in scores["baselines"].items() if scores["metrics"]["rmse"] > each["rmse"]]


def _shortfall(scores: dict[str, Any]) -> float:
    own, best = scores["metrics"]["rmse"], min(each["rmse"] for each in scores["baselines"].values())
    return float(own / (own + best)) if own else 0.0
