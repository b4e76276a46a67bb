"""A regression's outcome, and the quantiles that a model may give beside the mean.

Forecasts and the task itself also name and widen quantiles with these functions, which need no TensorFlow.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from headrace import events
from headrace.datasets.dataset import Split
from headrace.datasets.label import Label
from headrace.datasets.privacy import MIN_ROWS, blurred, without_extremes
from headrace.formats.charts import Figure, Series, chart, number
from headrace.tasks.metrics import LOSS, SHARE, SIZE, Floats, Metric, Terms
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs, worst

RMSE = Metric("rmse", "RMSE", lower_is_better=True, bounds=SIZE)

_MAX_POINTS = 40
_SHORTFALL = 0.1  # an interval that covers this much less than it should gets a warning


class RegressionOutcome(Outcome):
    """Predicted numbers and any quantiles. The baseline always predicts the training split's mean."""

    metrics: tuple[Metric, ...] = (
        LOSS,
        RMSE,
        Metric("mae", "MAE", lower_is_better=True, bounds=SIZE),
        Metric("r2", "R²", bounds=(-np.inf, 1)),
        Metric("coverage", "Coverage", bounds=SHARE),
        Metric("quantile_loss", "Quantile loss", lower_is_better=True, bounds=SIZE),
    )
    primary = RMSE
    baseline_name = "always the mean"

    def __init__(self, label: Label, split: Split, batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        self.actual = np.asarray(split.labels)
        all_batches = list(batches)
        self.outputs = {name: np.concatenate([batch[name] for batch in all_batches]) for name in all_batches[0]}
        self.predicted = self.outputs["value"]
        self.quantiles = quantiles_in(self.outputs)
        self.baseline = np.full_like(self.actual, label.mean)

    def terms(self, chosen: Chosen = ALL) -> Terms:
        parts = [self.point_terms(self.predicted, chosen)]
        if self.quantiles:
            quantiles = {level: values[chosen] for level, values in self.quantiles.items()}
            parts.append(_quantile_terms(self.actual[chosen], quantiles))
        return Terms.joined(parts).weighted(self.weights_of(chosen))

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        return self.point_terms(self.baseline, chosen).weighted(self.weights_of(chosen))

    def point_terms(self, predicted: np.ndarray, chosen: Chosen) -> Terms:
        """Return the unweighted terms of the model's or the baseline's predictions, without quantiles."""
        return regression_terms(self.actual[chosen], predicted[chosen])

    def definitions(self) -> str:
        if len(self.quantiles) < 2:
            return ""
        low = min(self.quantiles)
        high = max(self.quantiles)
        return f"Coverage is the share of values between the quantiles {low:g} and {high:g}; {high - low:.3g} is right."

    def cautions(self) -> list[str]:
        if len(self.quantiles) < 2:
            return []
        promised = max(self.quantiles) - min(self.quantiles)
        covered = self.terms().metrics()["coverage"]
        chance = 2 * np.sqrt(promised * (1 - promised) / len(self.actual))
        if promised - covered <= max(chance, min(_SHORTFALL, 1 - promised)):
            return []
        return [f"the interval is meant to cover {promised:.0%} of the values, and covers {covered:.0%}."]

    def columns(self) -> dict[str, Any]:
        return _numbered_columns("label", self.actual) | predicted_columns(self.outputs)

    def figures(self) -> list[Figure]:
        actual = self.actual.ravel()
        predicted = self.predicted.ravel()
        if len(actual) < MIN_ROWS:  # both figures pool the examples, so that no single label can be read from them
            return []
        return [_fit_figure(actual, predicted), _residual_figure(actual, predicted)]

    def mistakes(self, most: int) -> dict[int, str]:
        actual = self.actual.ravel()
        predicted = self.predicted.ravel()
        return {
            position: f"{number(actual[position])}, said {number(predicted[position])}"
            for position in worst(abs(actual - predicted), most)
        }


def regression_terms(actual: np.ndarray, predicted: np.ndarray) -> Terms:
    """Return the terms of the loss, RMSE, MAE and R². An example's several values, as in a forecast, are pooled."""
    actual = actual.reshape(len(actual), -1).astype(np.float64)
    errors = predicted.reshape(len(actual), -1) - actual
    centred = actual - actual.mean()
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


def _quantile_terms(actual: np.ndarray, quantiles: dict[float, np.ndarray]) -> Terms:
    """Return the terms of the mean pinball loss, and of the coverage between the outermost quantiles."""
    pinball = sum(
        np.maximum(level * (actual - predicted), (level - 1) * (actual - predicted))
        for level, predicted in quantiles.items()
    )
    by_value = {"quantile_loss": np.asarray(pinball) / len(quantiles)}
    if len(quantiles) > 1:
        by_value["coverage"] = (quantiles[min(quantiles)] <= actual) & (actual <= quantiles[max(quantiles)])
    by_example = {name: values.reshape(len(values), -1).mean(axis=1) for name, values in by_value.items()}
    return Terms.means(by_example, trials={})


def predicted_columns(outputs: Outputs) -> dict[str, np.ndarray]:
    """Return the columns of a model's predictions, followed by those of each quantile."""
    columns = _numbered_columns("prediction", outputs["value"])
    for level, values in quantiles_in(outputs).items():
        columns |= _numbered_columns(quantile_name(level), values)
    return columns


def _numbered_columns(name: str, values: np.ndarray) -> dict[str, np.ndarray]:
    """Return a column for each of an example's values, named NAME, NAME_2 and so on."""
    columns = values.reshape(len(values), math.prod(values.shape[1:])).T
    return {f"{name}_{index + 1}" if index else name: column for index, column in enumerate(columns)}


def _fit_figure(actual: np.ndarray, predicted: np.ndarray) -> Figure:
    """Draw the median and the middle half of the labels, for pools of examples with similar predictions."""
    pools = np.array_split(np.argsort(predicted), min(_MAX_POINTS, len(actual) // MIN_ROWS))
    means = np.array([predicted[pool].mean() for pool in pools])
    lower, middle, upper = np.array([np.quantile(actual[pool], [0.25, 0.5, 0.75]) for pool in pools]).T
    ordered = np.sort(actual)
    series = [
        Series("middle half", np.append(means, means[::-1]), blurred(np.append(upper, lower[::-1]), ordered), "band"),
        Series("median", means, blurred(middle, ordered), "dots"),
        Series("perfect", means[[0, -1]], means[[0, -1]], "guide"),
    ]
    caption = f"Each dot stands for about {len(pools[0]):,} examples with similar predictions."
    return Figure("Actual against predicted", chart(series, "predicted", "actual"), caption)


def _residual_figure(actual: np.ndarray, predicted: np.ndarray) -> Figure:
    """Draw a histogram of the errors."""
    residuals = np.sort(actual - predicted)
    usual = without_extremes(residuals)
    bins = min(40, max(5, len(residuals) // 8))
    counts, edges = np.histogram(residuals.clip(usual[0], usual[-1]), bins=bins)
    bars = Series("", (edges[1:] + edges[:-1]) / 2, counts, "bars")
    return Figure("Residuals", chart([bars], "actual − predicted", "examples"), "The outer bars hold the extremes too.")


# Quantiles

_PREFIX = "quantile_"
_FEWEST_TO_CALIBRATE = 20
_FACTORS = np.geomspace(0.25, 8, 101)


def quantile_name(level: float) -> str:
    """Return the name of a quantile's output and column, such as quantile_0.9."""
    return f"{_PREFIX}{level:g}"


def quantiles_in(outputs: dict[str, Any]) -> dict[float, Any]:
    """Return the quantiles among a model's outputs by level, the lowest first."""
    by_level = {
        float(name.removeprefix(_PREFIX)): values for name, values in outputs.items() if name.startswith(_PREFIX)
    }
    return dict(sorted(by_level.items()))


def middle_of(outputs: dict[str, Any]) -> Any:
    """Return the median, or the mean if the model gives no median."""
    return outputs.get(quantile_name(0.5), outputs["value"])


def can_calibrate(outputs: dict[str, np.ndarray]) -> bool:
    """Return whether the quantiles make an interval around the middle, for enough examples to calibrate it on."""
    levels = quantiles_in(outputs)
    return min(levels) < 0.5 < max(levels) and len(outputs["value"]) >= _FEWEST_TO_CALIBRATE


def widened(outputs: dict[str, Any], factor: Any) -> dict[str, Any]:
    """Multiply each quantile's distance from the middle by `factor`. They share one middle, so none passes another."""
    middle = middle_of(outputs)
    return outputs | {
        quantile_name(level): middle + (values - middle) * factor for level, values in quantiles_in(outputs).items()
    }


def fitted_widening(outputs: dict[str, np.ndarray], actual: np.ndarray, weights: np.ndarray, lowest: float) -> float:
    """Return the factor at which the outermost quantiles cover their share of the validation split.

    A model errs less on what it learnt from, so its quantiles come out too narrow. `lowest` is the least
    value that the model will predict.
    """
    levels = quantiles_in(outputs)
    low = min(levels)
    high = max(levels)
    if not can_calibrate(outputs):
        if low < 0.5 < high:
            events.warn("the validation split is too small to calibrate the quantiles on, so they may be too narrow.")
        return 1.0
    needed = ("value", quantile_name(low), quantile_name(0.5), quantile_name(high))
    ends = {name: outputs[name] for name in needed if name in outputs}

    def coverage(factor: float) -> float:
        moved = widened(ends, factor)
        inside = (moved[quantile_name(low)] <= actual) & (actual <= np.maximum(moved[quantile_name(high)], lowest))
        return float(np.average(inside.reshape(len(inside), -1).mean(axis=1), weights=weights))

    def badness(factor: float) -> float:
        # Where many values are equal, as zeros are, the coverage hardly moves. The penalty then keeps the factor at 1.
        return float(abs(coverage(factor) - (high - low)) + 0.02 * abs(np.log(factor)))

    factor = float(min(_FACTORS, key=badness))
    events.note(f"the quantiles are spread by {factor:.2f}, and cover {coverage(factor):.0%} of the validation split")
    return factor
