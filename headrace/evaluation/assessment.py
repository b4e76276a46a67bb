"""Evaluating one model: its metrics with intervals, its slices, its columns' importance, and the files that hold them.

An evaluation is a folder with a manifest and predictions.csv, and a report beside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.dataset import SampledSplit, StoredDataset
from headrace.datasets.manifest import Record
from headrace.datasets.privacy import MIN_ROWS
from headrace.errors import HeadraceError, count
from headrace.evaluation.bootstrap import LEVEL, RESAMPLES, Bootstrap, Interval, paired_lead
from headrace.evaluation.report import write_report
from headrace.evaluation.scoring import score
from headrace.evaluation.slices import slices_of
from headrace.formats.charts import Figure
from headrace.formats.tables.names import find_slices
from headrace.formats.tables.output import write_csv
from headrace.kinds.kind import Batch, Kind, kind_of, load_dataset
from headrace.models.trained import TrainedModel, load_model
from headrace.storage.manifest import write_manifest
from headrace.tasks.decision import parse_goal
from headrace.tasks.metrics import Metric, Terms
from headrace.tasks.outcome import ALL, Chosen, Outcome
from headrace.tasks.task import Task


class Assessment(Record):
    """A model's metrics on a split, with intervals, the baseline's, and those of each class and slice.

    A task adds its own keys, such as `confusion_matrix`.
    """

    primary_metric: str
    baseline_name: str
    examples: int
    metrics: dict[str, float]
    intervals: dict[str, Interval | None]
    baseline: dict[str, float]
    lead_interval: Interval | None
    beats_baseline: bool
    bootstrap: dict[str, Any]
    by_class: list[dict[str, Any]]
    slices: dict[str, list[dict[str, Any]]]


class Importance(Record):
    """What a model loses when one raw column is shuffled."""

    column: str
    loss: float  # how much worse the primary metric gets
    interval: Interval | None


@dataclass(frozen=True)
class Extras:
    """What an evaluation holds beside its outcome: the split's name, and what a component adds to each file."""

    split: str
    importance: list[Importance] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)  # for predictions.csv
    manifest: dict[str, Any] = field(default_factory=dict)


def evaluate_and_report(
    dataset_folder: Path,
    model_folder: Path,
    folder: Path,
    report: Path,
    slices: list[str],
    split_name: str,
    importance: bool,
) -> Assessment:
    """Score a model on one split of a dataset, and write the evaluation to `folder` and its page to `report`."""
    dataset = load_dataset(dataset_folder)
    model = load_model(model_folder)
    split = dataset[split_name]
    slice_columns = find_slices(slices, dataset.info.columns)
    if not len(split):
        raise HeadraceError(f"the dataset's {split_name} split is empty, so there is nothing to score.")
    outcome = score(dataset, split, model)
    importances = _permutation_importance(outcome, kind_of(dataset.info).task, model) if importance else []
    return write_evaluation(outcome, dataset, model, slice_columns, Extras(split_name, importances), folder, report)


def write_evaluation(
    outcome: Outcome,
    dataset: StoredDataset,
    model: TrainedModel,
    slices: list[str],
    extras: Extras,
    folder: Path,
    report: Path,
) -> Assessment:
    """Assess an outcome, and write its report, and its predictions and manifest into `folder`."""
    with events.collecting_warnings() as warnings:
        result = assess(outcome, slices)
    kind = kind_of(dataset.info)
    training, curves = model.algorithm.describe(model.info.training, kind.task)
    in_banner = outcome.cautions() if result.beats_baseline else warnings[:1]
    other_warnings = [warning for warning in warnings if warning not in in_banner]
    folder.mkdir(parents=True, exist_ok=True)  # a step has made it, but a call from Python has not
    report.parent.mkdir(parents=True, exist_ok=True)
    write_report(
        report,
        "evaluation.html",
        kind.report_template,
        result=result,
        split=extras.split,
        titles=outcome.titles,
        kind=kind,
        dataset=dataset.info,
        figures=[*extras.figures, *kind.figures(outcome, model)],
        importance=extras.importance,
        decision=outcome.decision.in_words(),
        definitions=outcome.definitions(),
        training=training,
        curves=curves,
        cautions=in_banner,
        warnings=[*_about_warnings(dataset), *other_warnings],
    )
    _write_predictions(folder / "predictions.csv", outcome, kind, extras.columns)
    manifest = {
        "task": dataset.task,
        "split": extras.split,
        **result.dump(),
        "importance": [importance.dump() for importance in extras.importance],
        "warnings": warnings,
        **extras.manifest,
    }
    write_manifest(folder, "evaluation", manifest)
    events.summarize(_summary(result, outcome.primary))
    return result


def _write_predictions(path: Path, outcome: Outcome, kind: Kind[Any], extra_columns: dict[str, Any]) -> None:
    columns = {"source_row": outcome.split.source_rows, **extra_columns}
    file_names = kind.file_names(outcome.split)
    if file_names is not None:
        columns["file"] = file_names
    columns |= outcome.columns()
    with path.open("wb") as file:
        write_csv(pl.DataFrame(columns), file)


def _summary(result: Assessment, metric: Metric) -> str:
    interval = result.intervals[metric.name]
    spread = f" ({interval[0]:.4g} to {interval[1]:.4g})" if interval else ""
    return f"{metric.title} {result.metrics[metric.name]:.4g}{spread}, baseline {result.baseline[metric.name]:.4g}"


def _about_warnings(dataset: StoredDataset) -> list[str]:
    """Say only where the dataset's warnings are, since they quote cells and file names that a report must not."""
    if not dataset.info.warnings:
        return []
    warnings = count(len(dataset.info.warnings), "warning")
    return [f"Preprocessing gave {warnings}, which may quote the data. See the run's log, or the dataset's manifest."]


# Scores


def assess(outcome: Outcome, slice_columns: list[str]) -> Assessment:
    """Score an outcome as a whole and in slices by some raw columns, and warn if the model is weak."""
    slices = _slice_scores(outcome, slice_columns)
    assessment = Assessment(
        primary_metric=outcome.primary.name,
        baseline_name=outcome.baseline_name,
        **_scores(outcome, ALL, len(outcome.split)),
        bootstrap={"resamples": RESAMPLES, "level": LEVEL, "grouped": outcome.groups is not None},
        by_class=outcome.by_class(),
        slices=slices,
        **outcome.details(),
    )
    _warn_of_weakness(assessment, outcome)
    return assessment


def _slice_scores(outcome: Outcome, columns: list[str]) -> dict[str, list[dict[str, Any]]]:
    if not columns:
        return {}
    rows = outcome.split.rows(columns)
    keys = outcome.split.array("keys") if outcome.split.has("keys") else None
    scores = {}
    for column in rows.get_columns():
        scores[column.name] = [
            {"value": name, **_scores(outcome, chosen, len(chosen))} for name, chosen in slices_of(column, keys)
        ]
    return scores


def _scores(outcome: Outcome, chosen: Chosen, examples: int) -> dict[str, Any]:
    """Return the metrics of the chosen examples with intervals, and for the whole split the lead over the baseline."""
    if chosen is not ALL and examples < MIN_ROWS:  # their figures would give their labels away
        return {"examples": examples, "metrics": {}, "intervals": {}, "baseline": {}}
    groups = None if outcome.groups is None else outcome.groups[chosen]
    # One group says nothing of how groups vary; its examples still say how sure its own figure is.
    if groups is not None and len(np.unique(groups)) <= 1:
        groups = None
    bootstrap = Bootstrap(examples, groups)
    model = outcome.terms(chosen)
    baseline = outcome.baseline_terms(chosen)
    metrics = model.metrics()
    samples = bootstrap.samples(model)
    intervals = {
        metric.name: bootstrap.interval(metric, model, samples[metric.name], metrics[metric.name])
        for metric in outcome.metrics
        if metric.name in metrics
    }
    scores: dict[str, Any] = {
        "examples": examples,
        "metrics": metrics,
        "intervals": intervals,
        "baseline": baseline.metrics(),
    }
    if chosen is ALL:
        lead = paired_lead(outcome.primary, model, baseline, groups, 1 - LEVEL)
        scores["lead_interval"] = None if lead.low is None else (lead.low, lead.high)
        scores["beats_baseline"] = lead.is_above(0)
    return scores


def _warn_of_weakness(assessment: Assessment, outcome: Outcome) -> None:
    """Warn if the model does not beat the baseline or misses its threshold's goal, and give the task's own warnings."""
    metric = outcome.primary
    model_score = assessment.metrics[metric.name]
    baseline_score = assessment.baseline[metric.name]
    if not assessment.beats_baseline:
        end = ", a lead that chance could give." if metric.gain(model_score, baseline_score) > 0 else "."
        events.warn(
            f"THE MODEL DOES NOT BEAT THE TRIVIAL BASELINE ({assessment.baseline_name}): {metric.title} "
            f"{model_score:.4g} against {baseline_score:.4g}{end}"
        )
    else:
        caveat = outcome.caveat(assessment.metrics, assessment.baseline)
        if caveat:
            events.warn(caveat)
    for text in outcome.cautions():
        events.warn(text)
    goal = parse_goal(outcome.decision.goal)
    if goal:
        name, least = goal
        interval = assessment.intervals.get(name)
        if interval and interval[1] < least:
            reached = assessment.metrics[name]
            events.warn(f"the threshold was chosen for a {name} of {least:g}, and gives {reached:.3g} here.")


# Permutation importance: how much worse a model does when one raw column's values are shuffled

_MOST_COLUMNS = 200
_PREDICTIONS = 20_000  # shared among the columns, within the two limits below
_FEWEST_PER_COLUMN = 250
_MOST_PER_COLUMN = 2_000


def _permutation_importance(outcome: Outcome, task: Task, model: TrainedModel) -> list[Importance]:
    """Measure each raw column's importance on a sample of the outcome's split, and put the most important first.

    The list is empty for a model with one column or too many, and for a kind of data that has no columns to shuffle.
    """
    columns = len(model.kind.needed_columns())
    if columns > _MOST_COLUMNS:
        events.note(f"importance is measured for up to {_MOST_COLUMNS} columns, and the model has {columns:,}")
    if not 1 < columns <= _MOST_COLUMNS:
        return []
    random = np.random.default_rng(0)
    sample_size = np.clip(_PREDICTIONS // columns, _FEWEST_PER_COLUMN, _MOST_PER_COLUMN)
    chosen = np.sort(np.resize(random.permutation(len(outcome.split)), sample_size))  # a small split is repeated
    sample = SampledSplit(outcome.split, chosen)
    metric = outcome.primary

    def terms_of(batch: Batch) -> Terms:
        outputs = model.predict_batches(_smaller_batches(batch, model.kind.most_in_a_batch))
        sample_outcome = task.outcome(sample, model.classes, outputs)
        sample_outcome.judge_by(outcome.decision)
        return sample_outcome.terms()

    # The first batch is the sample as it is, and each later one has one column shuffled.
    batches = model.kind.shuffled_columns(outcome.split, chosen, random.permutation(len(chosen)))
    first = next(batches, None)
    if first is None:
        return []
    unshuffled = terms_of(first[1])
    unshuffled_score = unshuffled.metrics().get(metric.name)
    if unshuffled_score is None:
        return []
    bootstrap = Bootstrap(len(chosen), chosen if outcome.groups is None else outcome.groups[chosen])
    samples = bootstrap.samples(unshuffled)[metric.name]

    importances: list[Importance] = []
    for column, batch in batches:
        events.progress(len(importances), columns, "shuffling columns")
        shuffled = terms_of(batch)
        losses = metric.gain(samples, bootstrap.samples(shuffled)[metric.name])
        interval = None
        if bootstrap.units > 2:
            interval = np.nanquantile(losses, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).tolist()
        loss = float(metric.gain(unshuffled_score, shuffled.metrics()[metric.name]))
        importances.append(Importance(column=column, loss=loss, interval=interval))
    return sorted(importances, key=lambda importance: -importance.loss)


def _smaller_batches(batch: Batch, size: int) -> Iterator[Batch]:
    examples = len(next(iter(batch.values())))
    for start in range(0, examples, size):
        yield {name: values[start : start + size] for name, values in batch.items()}
