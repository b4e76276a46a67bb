"""From an outcome to an evaluation folder and its report."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.errors import count
from headrace.evaluation.assessment import Assessment, assess
from headrace.evaluation.importance import Importance
from headrace.evaluation.report import write_report
from headrace.formats.charts import Figure
from headrace.formats.tables.output import write_csv
from headrace.kinds.loading import kind_of
from headrace.models.trained import TrainedModel
from headrace.storage.manifest import write_manifest
from headrace.tasks.outcome import Outcome


@dataclass(frozen=True)
class Extras:
    """What the outcome does not say."""

    split: str
    importance: list[Importance] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)  # for predictions.csv
    manifest: dict[str, Any] = field(default_factory=dict)


def write_evaluation(
    outcome: Outcome,
    dataset: StoredDataset,
    model: TrainedModel,
    slices: list[str],
    extras: Extras,
    folder: Path,
    report: Path,
) -> Assessment:
    with events.collecting_warnings() as warnings:
        result = assess(outcome, slices)
    kind, split = kind_of(dataset.info), outcome.split
    training, curves = model.algorithm.describe(model.info.training, kind.task)
    in_banner = outcome.cautions() if result.beats_baseline else warnings[:1]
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
        warnings=[*_about_warnings(dataset), *(each for each in warnings if each not in in_banner)],
    )
    files = {} if (names := kind.file_names(split)) is None else {"file": names}
    with (folder / "predictions.csv").open("wb") as file:
        write_csv(pl.DataFrame({"source_row": split.source_rows, **extras.columns, **files, **outcome.columns()}), file)
    more = {"importance": [each.dump() for each in extras.importance], "warnings": warnings, **extras.manifest}
    write_manifest(folder, "evaluation", {"task": dataset.task, "split": extras.split, **result.dump(), **more})
    name, title = outcome.primary.name, outcome.primary.title
    spread = f" ({interval[0]:.4g} to {interval[1]:.4g})" if (interval := result.intervals[name]) else ""
    events.summarize(f"{title} {result.metrics[name]:.4g}{spread}, baseline {result.baseline[name]:.4g}")
    return result


def _about_warnings(dataset: StoredDataset) -> list[str]:
    """The dataset's warnings quote cells and file names, so a report only says where they are."""
    if not dataset.info.warnings:
        return []
    warnings = count(len(dataset.info.warnings), "warning")
    return [f"Preprocessing gave {warnings}, which may quote the data. See the run's log, or the dataset's manifest."]
