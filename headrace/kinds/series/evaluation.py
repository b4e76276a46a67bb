"""Evaluating forecasts.

A forecast's outcome, in all and for each series, beside two baselines: the last value and the seasonal one.

A forecast's part of the report.

The forecasts of several folds as one outcome.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from headrace.datasets.manifest import DatasetManifest
from headrace.errors import HeadraceError, count, listing
from headrace.formats.charts import Figure, Series, chart, number, table
from headrace.formats.tables.columns import as_text
from headrace.kinds.series.manifest import SeriesManifest
from headrace.kinds.series.raw_input import row_times
from headrace.kinds.series.statistics import seasonal_forecasts
from headrace.kinds.series.windows import JoinedWindows, Windows, WindowSplit, last_known
from headrace.tasks.metrics import SIZE, Floats, Metric, Terms
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs
from headrace.tasks.regression.outcome import RegressionOutcome

BASELINES = {"last_value": "the last value", "seasonal": "the value a season before"}
_CHUNK = 50_000


class Forecast(RegressionOutcome):
    """A model's forecasts for a split's windows, beside the truth and the baselines."""

    metrics = (*RegressionOutcome.metrics, Metric("mase", "MASE", True, SIZE))
    split: WindowSplit

    def __init__(self, info: SeriesManifest, split: WindowSplit, batches: Iterator[Outputs]) -> None:
        super().__init__(info.label, split, batches)
        self._info, self.series = info, split.array("series")
        past = Windows(split.array("values"), split.starts, split.lookback)
        last = [last_known(past[start : start + _CHUNK], info.label.mean) for start in range(0, len(past), _CHUNK)]
        last_values = np.broadcast_to(np.concatenate(last), self.actual.T.shape).T
        self.baselines = {"last_value": last_values}
        if info.season > 1:
            stored = (split.array("season_values"), split.array("season_lags"), split.starts + split.lookback)
            seasonal = seasonal_forecasts(*stored, split.horizon).reshape(self.actual.shape)
            self.baselines["seasonal"] = np.where(np.isnan(seasonal), last_values, seasonal)
        self._naive = split.array("naive_errors") if split.has("naive_errors") else np.zeros(len(split))
        self._best_baselines = self._find_best_baselines()
        self.baseline_name = self._name_best_baselines()

    def _find_best_baselines(self) -> dict[str, str]:
        """Return, for each metric, the baseline that does best in it over the whole split."""
        scores = self.scores()["baselines"]
        best = {}
        for metric in self.metrics:
            if metric.name in scores["last_value"]:
                gains = {key: float(metric.gain(figures[metric.name], 0)) for key, figures in scores.items()}
                best[metric.name] = max(gains, key=gains.__getitem__)
        return best

    def _name_best_baselines(self) -> str:
        main = self._best_baselines.get(self.primary.name, "last_value")
        exceptions = {self.titles[name]: key for name, key in self._best_baselines.items() if key != main}
        if not exceptions:
            return BASELINES[main]
        (other,) = set(exceptions.values())
        return f"{BASELINES[main]}, or for {' and '.join(exceptions)} {BASELINES[other]}"

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        """Return the terms of the baselines, with each metric taken from the one that does best in it."""
        best = self._best_baselines
        by_baseline = {key: self.point_terms(self.baselines[key], chosen) for key in sorted(set(best.values()))}
        terms = {f"{key} {name}": values for key, part in by_baseline.items() for name, values in part.terms.items()}

        def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
            metrics = {}
            for key, part in by_baseline.items():
                metrics[key] = part.formula({name: sums[f"{key} {name}"] for name in part.terms})
            return {name: metrics[key][name] for name, key in best.items()}

        counted = {"count": np.ones(len(self.actual[chosen]))}
        return Terms(counted | terms, formula).weighted(self.weights_of(chosen))

    def point_terms(self, predicted: np.ndarray, chosen: Chosen) -> Terms:
        """Return regression's terms and those of MASE. A series that always repeated itself exactly has no MASE."""
        actual, naive = self.actual[chosen], self._naive[chosen]
        errors = np.abs(predicted[chosen] - actual).reshape(len(actual), -1).mean(axis=1)
        counted = naive > 1e-9 * np.abs(actual).reshape(len(actual), -1).mean(axis=1)
        terms = {"scaled": np.where(counted, errors / np.where(counted, naive, 1), 0), "has_scale": counted * 1.0}
        mase = Terms(terms, lambda sums: {"mase": sums["scaled"] / sums["has_scale"]})
        return Terms.joined([super().point_terms(predicted, chosen), mase])

    def scores(self, chosen: Chosen = ALL) -> dict[str, Any]:
        """Return the model's `metrics` and those of the `baselines`, over the chosen windows."""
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
        """Each series' scores. The worst comes first, by its RMSE against that of its better baseline."""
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
        found = []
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


_SHOWN_STEPS = 240
_SHOWN_HORIZONS = 6
_TABLE_ROWS = 200


def forecast_figures(outcome: Forecast, info: SeriesManifest) -> list[Figure]:
    """Draw a forecast's figures: the baselines, some series against their forecasts, and the error by step ahead."""
    names = [each.name for each in info.time]
    times = outcome.split.stored_rows(names) if names else None
    figures = [_baselines(outcome)]
    if len(ranked := outcome.by_series) > 1:
        largest = max(ranked, key=lambda each: each["metrics"]["rmse"])
        shown = {
            "the largest errors": largest,
            "typical": ranked[len(ranked) // 2],
            "the worst against its baseline": ranked[0],
        }
        for why, row in {each["number"]: (why, each) for why, each in shown.items()}.values():
            title = f"Forecast against actual: {info.split.group} {row['series']} ({why})"
            figures.append(_horizons(outcome, np.flatnonzero(outcome.series == row["number"]), times, title, info))
        figures.append(series_table(ranked, info.split.group or "", list(outcome.baselines)))
    else:
        figures.append(_horizons(outcome, np.arange(len(outcome.series)), times, "Forecast against actual", info))
    if outcome.split.horizon > 1:
        named = {"model": outcome.predicted} | {BASELINES[key]: each for key, each in outcome.baselines.items()}
        ahead = np.arange(1, outcome.split.horizon + 1)
        errors = [
            Series(name, ahead, np.sqrt(np.average((values - outcome.actual) ** 2, 0, outcome.weights)))
            for name, values in named.items()
        ]
        figures.append(Figure("Error by step ahead", chart(errors, "steps ahead", "RMSE", 980), wide=True))
    return [*figures, *outcome.figures()]


def _baselines(outcome: Forecast) -> Figure:
    scores = outcome.scores()
    named = {"the model": scores["metrics"]} | {BASELINES[key]: each for key, each in scores["baselines"].items()}
    keys = [key for key in ("rmse", "mae", "mase") if key in scores["metrics"]]
    rows = [[name, *(number(each.get(key)) for key in keys)] for name, each in named.items()]
    return Figure("Against the baselines", table(["Forecast", *(outcome.titles[key] for key in keys)], rows), wide=True)


def series_table(ranked: list[dict[str, Any]], group: str, baselines: list[str]) -> Figure:
    """Tabulate the errors of the `ranked` series, the worst first, beside those of the baselines."""
    more = {key: title for key, title in (("mase", "MASE"), ("coverage", "Coverage")) if key in ranked[0]["metrics"]}
    rows = [
        [
            each["series"],
            number(each["metrics"]["rmse"]),
            *(number(each["baselines"][key]["rmse"]) for key in baselines),
            *(number(each["metrics"].get(key)) for key in more),
            ", ".join(key.replace("_", " ") for key in each["loses_to"]),
        ]
        for each in ranked[: min(_TABLE_ROWS, max(20, sum(bool(each["loses_to"]) for each in ranked)))]
    ]
    titles = [group, "RMSE", *(f"{key.replace('_', ' ').capitalize()} RMSE" for key in baselines), *more.values()]
    rest = f" The evaluation's manifest lists all {len(ranked):,}." if len(rows) < len(ranked) else ""
    return Figure(
        "By series", table([*titles, "Loses to"], rows), f"The worst against its baselines first.{rest}", True
    )


def _horizons(
    outcome: Forecast, windows: np.ndarray, times: pl.DataFrame | None, title: str, info: SeriesManifest
) -> Figure:
    """The last forecasts of one series that do not overlap, each over its whole horizon, after what led up to them."""
    split, horizon = outcome.split, outcome.split.horizon
    firsts, most = split.starts[windows] + split.lookback, _SHOWN_STEPS if horizon == 1 else _SHOWN_HORIZONS
    # The rows of a series' last windows lie together, unless a gap in its label or another fold comes between.
    wanted = firsts[-1] - horizon * np.arange(np.clip(_SHOWN_STEPS // horizon, 1, most))
    found = np.isin(wanted, firsts)
    wanted = wanted[: len(wanted) if found.all() else found.argmin()][::-1]
    chosen, begin = windows[np.searchsorted(firsts, wanted)], wanted[0] - min(split.lookback, _SHOWN_STEPS // 2)
    rows = np.arange(begin, wanted[-1] + horizon)
    steps = wanted[:, None] - begin + np.arange(horizon)

    def apart(values: np.ndarray) -> np.ndarray:
        """A NaN after each forecast breaks the line there."""
        return (
            values.ravel() if horizon == 1 else np.pad(values * 1.0, [(0, 0), (0, 1)], constant_values=np.nan).ravel()
        )

    lines, levels = [Series("actual", rows - begin, split.array("values")[rows])], list(outcome.quantiles)
    if len(levels) > 1:
        low, high = (outcome.quantiles[level][chosen].reshape(steps.shape) for level in (levels[0], levels[-1]))
        x, low, high = (each.T if horizon == 1 else each for each in (steps, low, high))
        around = [
            np.pad(np.hstack(each) * 1.0, [(0, 0), (0, 1)], constant_values=np.nan)
            for each in ((x, x[:, ::-1]), (high, low[:, ::-1]))
        ]
        name = f"quantiles {levels[0]:g} to {levels[-1]:g}"
        lines.append(Series(name, np.nan_to_num(around[0]).ravel(), around[1].ravel(), "band"))
    lines.append(Series("forecast", np.nan_to_num(apart(steps)), apart(outcome.predicted[chosen])))
    labels = [str(each) for each in rows - rows[-1]] if times is None else time_texts(times[rows.tolist(), :])
    caption = f"The last {count(len(chosen), 'forecast')}, of {count(horizon, 'step')} each"
    caption += f": {labels[steps[0, 0]]} to {labels[-1]}." if times is not None else "."
    x_label = "steps before the end" if times is None else ", ".join(times.columns)
    return Figure(title, chart(lines, x_label, info.label.name, 980, x_names=labels), caption, True)


def time_texts(times: pl.DataFrame) -> list[str]:
    """Return each row's time as one text. A column whose times are all midnight shows only the dates."""

    def cell(value: object) -> str:
        return f"{value:.12g}" if isinstance(value, float) else str(value)

    texts = [[cell(value) for value in each] for each in times]
    days = [[text.removesuffix(" 00:00:00") for text in each] for each in texts]
    columns = [
        short if all(len(text) <= 10 for text in short) else full for short, full in zip(days, texts, strict=True)
    ]
    return [" ".join(row) for row in zip(*columns, strict=True)]


class Backtest:
    """The forecasts of a backtest's folds, pooled in `outcome`, with each fold's period and scores in `folds`."""

    def __init__(self, info: DatasetManifest, outcomes: list[Outcome]) -> None:
        folds = [each for each in outcomes if isinstance(each, Forecast)]
        if not isinstance(info, SeriesManifest) or len(folds) < len(outcomes):
            raise HeadraceError("a backtest is of series, and a fold is of another kind of data.")
        if len({(each.split.lookback, each.split.horizon, *each.outputs) for each in folds}) > 1:
            raise HeadraceError("the folds differ in `lookback`, `horizon` or `quantiles`, so they cannot be pooled.")
        self.outcome = Forecast(info, JoinedWindows([each.split for each in folds]), (each.outputs for each in folds))
        self.fold_numbers = np.repeat(np.arange(1, len(folds) + 1), [len(each.split) for each in folds])
        self.folds = [_period(info, each) | each.scores() for each in folds]

    def figure(self) -> Figure:
        """Tabulate each fold's period and errors, beside those of the baselines."""
        titles, baselines = self.outcome.titles, list(self.outcome.baselines)
        keys = [key for key in ("rmse", "mase", "coverage") if key in self.folds[0]["metrics"]]
        rows = [
            [
                f"{each['first']} to {each['last']}",
                f"{each['examples']:,}",
                *(number(each["metrics"].get(key)) for key in keys),
                *(number(each["baselines"].get(key, {}).get("rmse")) for key in baselines),
            ]
            for each in self.folds
        ]
        others = [f"{key.replace('_', ' ').capitalize()} RMSE" for key in baselines]
        caption = "Each has its own model, trained on what came before. Training and data below are the last one's."
        return Figure(
            "By fold", table(["Period", "Forecasts", *map(titles.__getitem__, keys), *others], rows), caption, True
        )


def _period(info: SeriesManifest, fold: Forecast) -> dict[str, Any]:
    split = fold.split
    if not info.time:
        first, last = (
            f"row {each + 1:,}" for each in (split.source_rows.min(), split.source_rows.max() + split.horizon - 1)
        )
    else:
        times, begins = split.stored_rows([each.name for each in info.time]), split.starts + split.lookback
        moments, ends = row_times(info, times).moments, begins + split.horizon - 1
        first, last = time_texts(times[[int(begins[moments[begins].argmin()]), int(ends[moments[ends].argmax()])], :])
    return {"first": first, "last": last, "examples": len(split)}
