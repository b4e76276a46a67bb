"""Evaluating forecasts, in all and for each series, beside two baselines: the last value and the seasonal one.

`Forecast` is a split's outcome, `forecast_figures` draws its part of the report, and `Backtest` pools several folds.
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
_SHOWN_STEPS = 240
_SHOWN_HORIZONS = 6
_TABLE_ROWS = 200


class Forecast(RegressionOutcome):
    """A model's forecasts for a split's windows, beside the truth and the baselines."""

    metrics = (*RegressionOutcome.metrics, Metric("mase", "MASE", True, SIZE))
    split: WindowSplit

    def __init__(self, info: SeriesManifest, split: WindowSplit, batches: Iterator[Outputs]) -> None:
        super().__init__(info.label, split, batches)
        self._info = info
        self.series = split.array("series")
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
        actual = self.actual[chosen]
        naive = self._naive[chosen]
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
        group = self._info.split.group
        if not group:
            return []
        order = np.argsort(self.series, kind="stable")
        members = np.split(order, np.flatnonzero(np.diff(self.series[order])) + 1)
        names = as_text(self.split.rows([group]).to_series().gather([windows[0] for windows in members]))
        rows = []
        for name, chosen in zip(names.fill_null("(blank)"), members, strict=True):
            scores = self.scores(chosen)
            if "rmse" in scores["metrics"]:  # its weights may all be zero
                row = {"series": name, "number": int(self.series[chosen[0]]), "examples": len(chosen), **scores}
                rows.append(row | {"loses_to": _loses_to(scores)})
        return sorted(rows, key=lambda row: -_shortfall(row))

    def details(self) -> dict[str, Any]:
        by_series = [{key: value for key, value in row.items() if key != "number"} for row in self.by_series]
        return {"season": self._info.season, "baselines": self.scores()["baselines"], "by_series": by_series}

    def definitions(self) -> str:
        naive = "the last value" if self._info.season == 1 else f"the value {self._info.season} steps before"
        mase = f"MASE is each series' mean absolute error, divided by that of {naive} in its earlier rows."
        return f"{mase if self._naive.any() else ''} {super().definitions()}".strip()

    def cautions(self) -> list[str]:
        cautions = []
        for key, name in BASELINES.items():
            losers = [row["series"] for row in self.by_series if key in row["loses_to"]]
            if losers and len(self.by_series) > 1:
                cautions.append(
                    f"the model loses to {name} in {len(losers):,} of {len(self.by_series):,} series: "
                    f"{self._info.split.group} {listing(losers, 10)}."
                )
        return [*cautions, *super().cautions()]


def _loses_to(scores: dict[str, Any]) -> list[str]:
    return [name for name, baseline in scores["baselines"].items() if scores["metrics"]["rmse"] > baseline["rmse"]]


def _shortfall(scores: dict[str, Any]) -> float:
    model = scores["metrics"]["rmse"]
    best_baseline = min(baseline["rmse"] for baseline in scores["baselines"].values())
    return float(model / (model + best_baseline)) if model else 0.0


def forecast_figures(outcome: Forecast, info: SeriesManifest) -> list[Figure]:
    """Draw a forecast's figures: the baselines, some series against their forecasts, and the error by step ahead."""
    names = [column.name for column in info.time]
    times = outcome.split.stored_rows(names) if names else None
    figures = [_baselines(outcome)]
    ranked = outcome.by_series
    if len(ranked) > 1:
        largest = max(ranked, key=lambda row: row["metrics"]["rmse"])
        shown = {
            "the largest errors": largest,
            "typical": ranked[len(ranked) // 2],
            "the worst against its baseline": ranked[0],
        }
        for why, row in {row["number"]: (why, row) for why, row in shown.items()}.values():
            title = f"Forecast against actual: {info.split.group} {row['series']} ({why})"
            figures.append(_horizons(outcome, np.flatnonzero(outcome.series == row["number"]), times, title, info))
        figures.append(_series_table(ranked, info.split.group or "", list(outcome.baselines)))
    else:
        figures.append(_horizons(outcome, np.arange(len(outcome.series)), times, "Forecast against actual", info))
    if outcome.split.horizon > 1:
        named = {"model": outcome.predicted} | {BASELINES[key]: values for key, values in outcome.baselines.items()}
        ahead = np.arange(1, outcome.split.horizon + 1)
        errors = [
            Series(name, ahead, np.sqrt(np.average((values - outcome.actual) ** 2, 0, outcome.weights)))
            for name, values in named.items()
        ]
        figures.append(Figure("Error by step ahead", chart(errors, "steps ahead", "RMSE", 980), wide=True))
    return [*figures, *outcome.figures()]


def _baselines(outcome: Forecast) -> Figure:
    scores = outcome.scores()
    named = {"the model": scores["metrics"]} | {BASELINES[key]: metrics for key, metrics in scores["baselines"].items()}
    keys = [key for key in ("rmse", "mae", "mase") if key in scores["metrics"]]
    rows = [[name, *(number(metrics.get(key)) for key in keys)] for name, metrics in named.items()]
    return Figure("Against the baselines", table(["Forecast", *(outcome.titles[key] for key in keys)], rows), wide=True)


def _series_table(ranked: list[dict[str, Any]], group: str, baselines: list[str]) -> Figure:
    """Tabulate the errors of the `ranked` series, the worst first, beside those of the baselines."""
    more = {key: title for key, title in (("mase", "MASE"), ("coverage", "Coverage")) if key in ranked[0]["metrics"]}
    losers = sum(bool(row["loses_to"]) for row in ranked)
    rows = [
        [
            row["series"],
            number(row["metrics"]["rmse"]),
            *(number(row["baselines"][key]["rmse"]) for key in baselines),
            *(number(row["metrics"].get(key)) for key in more),
            ", ".join(key.replace("_", " ") for key in row["loses_to"]),
        ]
        for row in ranked[: min(_TABLE_ROWS, max(20, losers))]
    ]
    titles = [group, "RMSE", *(f"{key.replace('_', ' ').capitalize()} RMSE" for key in baselines), *more.values()]
    rest = f" The evaluation's manifest lists all {len(ranked):,}." if len(rows) < len(ranked) else ""
    return Figure(
        "By series", table([*titles, "Loses to"], rows), f"The worst against its baselines first.{rest}", True
    )


def _horizons(
    outcome: Forecast, windows: np.ndarray, times: pl.DataFrame | None, title: str, info: SeriesManifest
) -> Figure:
    """Draw the last forecasts of one series that do not overlap, each over its horizon, after what led up to them."""
    split = outcome.split
    horizon = split.horizon
    all_firsts = split.starts[windows] + split.lookback
    firsts = _last_without_overlap(all_firsts, horizon)
    chosen = windows[np.searchsorted(all_firsts, firsts)]
    begin = firsts[0] - min(split.lookback, _SHOWN_STEPS // 2)
    rows = np.arange(begin, firsts[-1] + horizon)
    steps = firsts[:, None] - begin + np.arange(horizon)

    def as_strokes(values: np.ndarray) -> np.ndarray:
        """Return a row for each forecast. Forecasts of one step make one stroke together."""
        return values.reshape(1 if horizon == 1 else len(chosen), -1)

    x = as_strokes(steps)
    lines = [Series("actual", rows - begin, split.array("values")[rows])]
    levels = list(outcome.quantiles)
    if len(levels) > 1:
        low = as_strokes(outcome.quantiles[levels[0]][chosen])
        high = as_strokes(outcome.quantiles[levels[-1]][chosen])
        outline_x = np.nan_to_num(_with_breaks(np.hstack([x, x[:, ::-1]])))
        outline_y = _with_breaks(np.hstack([high, low[:, ::-1]]))
        lines.append(Series(f"quantiles {levels[0]:g} to {levels[-1]:g}", outline_x, outline_y, "band"))
    line_x = np.nan_to_num(_with_breaks(x))
    lines.append(Series("forecast", line_x[:-1], _with_breaks(as_strokes(outcome.predicted[chosen]))[:-1]))

    caption = f"The last {count(len(chosen), 'forecast')}, of {count(horizon, 'step')} each"
    if times is None:
        x_label = "steps before the end"
        x_names = [str(step) for step in rows - rows[-1]]
    else:
        x_label = ", ".join(times.columns)
        x_names = _time_texts(times[rows.tolist(), :])
        caption += f": {x_names[steps[0, 0]]} to {x_names[-1]}"
    return Figure(title, chart(lines, x_label, info.label.name, 980, x_names=x_names), f"{caption}.", True)


def _last_without_overlap(firsts: np.ndarray, horizon: int) -> np.ndarray:
    """Return the last of these first forecast rows that lie a horizon apart, back to any gap or change of fold."""
    most = _SHOWN_STEPS if horizon == 1 else _SHOWN_HORIZONS
    backwards = firsts[-1] - horizon * np.arange(np.clip(_SHOWN_STEPS // horizon, 1, most))
    is_unbroken = np.logical_and.accumulate(np.isin(backwards, firsts))
    return np.asarray(backwards[is_unbroken][::-1])


def _with_breaks(strokes: np.ndarray) -> np.ndarray:
    """Join rows end to end, with a NaN after each, at which a chart breaks its line."""
    return np.pad(strokes * 1.0, [(0, 0), (0, 1)], constant_values=np.nan).ravel()


def _time_texts(times: pl.DataFrame) -> list[str]:
    """Return each row's time as one text. A column whose times are all midnight shows only the dates."""

    def cell(value: object) -> str:
        return f"{value:.12g}" if isinstance(value, float) else str(value)

    columns = []
    for column in times:
        texts = [cell(value) for value in column]
        days = [text.removesuffix(" 00:00:00") for text in texts]
        columns.append(days if all(len(day) <= 10 for day in days) else texts)
    return [" ".join(row) for row in zip(*columns, strict=True)]


class Backtest:
    """The forecasts of a backtest's folds, pooled in `outcome`, with each fold's period and scores in `folds`."""

    def __init__(self, info: DatasetManifest, outcomes: list[Outcome]) -> None:
        folds = [outcome for outcome in outcomes if isinstance(outcome, Forecast)]
        if not isinstance(info, SeriesManifest) or len(folds) < len(outcomes):
            raise HeadraceError("a backtest is of series, and a fold is of another kind of data.")
        if len({(fold.split.lookback, fold.split.horizon, *fold.outputs) for fold in folds}) > 1:
            raise HeadraceError("the folds differ in `lookback`, `horizon` or `quantiles`, so they cannot be pooled.")
        self.outcome = Forecast(info, JoinedWindows([fold.split for fold in folds]), (fold.outputs for fold in folds))
        self.fold_numbers = np.repeat(np.arange(1, len(folds) + 1), [len(fold.split) for fold in folds])
        self.folds = [_period(info, fold) | fold.scores() for fold in folds]

    def figure(self) -> Figure:
        """Tabulate each fold's period and errors, beside those of the baselines."""
        titles = self.outcome.titles
        baselines = list(self.outcome.baselines)
        keys = [key for key in ("rmse", "mase", "coverage") if key in self.folds[0]["metrics"]]
        rows = [
            [
                f"{row['first']} to {row['last']}",
                f"{row['examples']:,}",
                *(number(row["metrics"].get(key)) for key in keys),
                *(number(row["baselines"].get(key, {}).get("rmse")) for key in baselines),
            ]
            for row in self.folds
        ]
        others = [f"{key.replace('_', ' ').capitalize()} RMSE" for key in baselines]
        caption = "Each has its own model, trained on what came before. Training and data below are the last one's."
        return Figure(
            "By fold", table(["Period", "Forecasts", *map(titles.__getitem__, keys), *others], rows), caption, True
        )


def _period(info: SeriesManifest, fold: Forecast) -> dict[str, Any]:
    """Return the first and the last step that a fold forecasts, as text, and the number of its windows."""
    split = fold.split
    if info.time:
        times = split.stored_rows([column.name for column in info.time])
        moments = row_times(info, times).moments
        begins = split.starts + split.lookback
        ends = begins + split.horizon - 1
        first, last = _time_texts(times[[int(begins[moments[begins].argmin()]), int(ends[moments[ends].argmax()])], :])
    else:
        first = f"row {split.source_rows.min() + 1:,}"
        last = f"row {split.source_rows.max() + split.horizon:,}"
    return {"first": first, "last": last, "examples": len(split)}
