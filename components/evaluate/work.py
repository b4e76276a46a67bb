"""From a model and a dataset to an evaluation folder and its report."""

from pathlib import Path

import polars as pl

from headrace import events
from headrace.errors import HeadraceError
from headrace.evaluation.assessment import Assessment, assess
from headrace.evaluation.importance import permutation_importance
from headrace.evaluation.report import write_report
from headrace.evaluation.scoring import score
from headrace.formats.tables.names import find_slices
from headrace.formats.tables.output import write_csv
from headrace.kinds.loading import kind_of, load_dataset
from headrace.models.trained import load_model
from headrace.storage.manifest import write_manifest


def evaluate_and_report(
    dataset_folder: Path,
    model_folder: Path,
    folder: Path,
    report: Path,
    slices: list[str],
    split_name: str,
    importance: bool,
) -> Assessment:
    dataset, model = load_dataset(dataset_folder), load_model(model_folder)
    split = dataset[split_name]
    columns = find_slices(slices, dataset.info.columns)
    if not len(split):
        raise HeadraceError(f"the dataset's {split_name} split is empty, so there is nothing to score.")
    outcome = score(dataset, split, model)
    with events.collecting_warnings() as warnings:
        result = assess(outcome, columns)
    kind = kind_of(dataset.info)
    ranked = permutation_importance(outcome, kind.task, model) if importance else []
    training, curves = model.algorithm.describe(model.info.training, kind.task)
    write_report(
        report,
        "evaluation.html",
        kind.report_template,
        result=result,
        split=split_name,
        titles=outcome.titles,
        kind=kind,
        dataset=dataset.info,
        figures=kind.figures(outcome, model),
        importance=ranked,
        decision=outcome.decision.in_words(),
        definitions=outcome.definitions(),
        training=training,
        curves=curves,
        # Losing to the baseline has a banner of its own.
        warnings=[*dataset.info.warnings, *(warnings if result.beats_baseline else warnings[1:])],
    )
    files = {} if (names := kind.file_names(split)) is None else {"file": names}
    with (folder / "predictions.csv").open("wb") as file:
        write_csv(pl.DataFrame({"source_row": split.source_rows, **files, **outcome.columns()}), file)
    more = {"importance": [each.dump() for each in ranked], "warnings": warnings}
    write_manifest(folder, "evaluation", {"task": dataset.task, "split": split_name, **result.dump(), **more})
    name, title = outcome.primary.name, outcome.primary.title
    spread = f" ({interval[0]:.4g} to {interval[1]:.4g})" if (interval := result.intervals[name]) else ""
    events.summarize(f"{title} {result.metrics[name]:.4g}{spread}, baseline {result.baseline[name]:.4g}")
    return result
