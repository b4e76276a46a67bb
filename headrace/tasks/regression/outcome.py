"""Regression's metrics and baseline."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace.datasets.dataset import Split
from headrace.datasets.label import Label
from headrace.formats.charts import Figure, Series, chart, number
from headrace.tasks.metrics import LOSS, SIZE, Floats, Metric, Terms
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs, worst

RMSE = Metric("rmse", "RMSE", True, SIZE)
_MAX_POINTS = 1_500


class RegressionOutcome(Outcome):
    metrics = (LOSS, RMSE, Metric("mae", "MAE", True, SIZE), Metric("r2", "R²", False, (-np.inf, 1)))
    primary = RMSE
    baseline_name = "always the mean"

    def __init__(self, label: Label, split: Split, batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        self.actual = np.asarray(split.labels)
        self.predicted = np.concatenate([batch["value"] for batch in batches])
        self.baseline = np.full_like(self.actual, label.mean)

    def terms(self, chosen: Chosen = ALL) -> Terms:
        return regression_terms(self.actual[chosen], self.predicted[chosen]).weighted(self.weights_of(chosen))

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        return regression_terms(self.actual[chosen], self.baseline[chosen]).weighted(self.weights_of(chosen))

    def columns(self) -> dict[str, Any]:
        return numbered_columns("label", self.actual) | numbered_columns("prediction", self.predicted)

    def figures(self) -> list[Figure]:
        return _residual_figures(self.actual.ravel(), self.predicted.ravel())

    def mistakes(self, most: int) -> dict[int, str]:
        actual, predicted = self.actual.ravel(), self.predicted.ravel()
        return {
            at: f"{number(actual[at])}, said {number(predicted[at])}" for at in worst(abs(actual - predicted), most)
        }


def numbered_columns(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """NAME, NAME_2 and so on, for each of an example's values."""
    steps = values.reshape(len(values), -1).T
    return {f"{name}_{at + 1}" if at else name: step for at, step in enumerate(steps)}


def regression_terms(actual: np.ndarray, predicted: np.ndarray) -> Terms:
    """With several values an example, as in a forecast, all of them are pooled."""
    actual = actual.reshape(len(actual), -1).astype(np.float64)
    errors, centred = predicted.reshape(len(actual), -1) - actual, actual - actual.mean()
    terms = {
        "count": np.ones(len(actual)),
        "squared": (errors**2).mean(axis=1),
        "absolute": np.abs(errors).mean(axis=1),
        "value": centred.mean(axis=1),
        "value_squared": (centred**2).mean(axis=1),
    }

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        mean = {name: total / sums["count"] for name, total in sums.items()}
        variance = mean["value_squared"] - mean["value"] ** 2
        return {
            "loss": mean["squared"],
            "rmse": np.sqrt(mean["squared"]),
            "mae": mean["absolute"],
            "r2": np.where(variance > 1e-12 * mean["value_squared"], 1 - mean["squared"] / variance, np.nan),
        }

    return Terms(terms, formula)


def _residual_figures(actual: np.ndarray, predicted: np.ndarray) -> list[Figure]:
    residuals = actual - predicted
    shown = np.random.default_rng(0).permutation(len(actual))[:_MAX_POINTS]
    caption = f"{len(shown):,} of {len(actual):,}, drawn at random." if len(shown) < len(actual) else ""
    ends = [predicted[shown].min(), predicted[shown].max()]
    fit = [Series("", predicted[shown], actual[shown], "dots"), Series("perfect", ends, ends, "guide")]
    counts, edges = np.histogram(residuals, bins=min(40, max(5, len(residuals) // 8)))
    spread = [Series("", (edges[1:] + edges[:-1]) / 2, counts, "bars")]
    return [
        Figure("Actual against predicted", chart(fit, "predicted", "actual"), caption),
        Figure("Residuals", chart(spread, "actual − predicted", "examples")),
    ]
