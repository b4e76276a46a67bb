"""From a model and a dataset to an evaluation folder and its report."""

from pathlib import Path

from headrace.errors import HeadraceError
from headrace.evaluation.assessment import Assessment, Extras, permutation_importance, write_evaluation
from headrace.evaluation.scoring import score
from headrace.formats.tables.names import find_slices
from headrace.kinds.kind import kind_of, load_dataset
from headrace.models.trained import load_model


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
    importances = permutation_importance(outcome, kind_of(dataset.info).task, model) if importance else []
    return write_evaluation(outcome, dataset, model, slice_columns, Extras(split_name, importances), folder, report)
