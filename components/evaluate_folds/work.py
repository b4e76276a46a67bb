"""From the folds of a backtest to one evaluation."""

import shutil
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, count
from headrace.evaluation.assessment import Assessment, Extras, write_evaluation
from headrace.evaluation.scoring import score
from headrace.formats.tables.names import find_slices
from headrace.kinds.kind import load_dataset
from headrace.kinds.series.evaluation import Backtest
from headrace.models.trained import load_model


def pool(
    dataset_folders: list[Path], model_folders: list[Path], folder: Path, report: Path, last: Path, slices: list[str]
) -> tuple[Assessment, list[dict[str, Any]]]:
    """Write the pooled evaluation and a copy of the `last` model. Return the evaluation, and each fold's figures."""
    if not model_folders or len(dataset_folders) != len(model_folders):
        raise HeadraceError(
            f"there are {count(len(dataset_folders), 'dataset')} and {count(len(model_folders), 'model')}."
        )
    outcomes = []
    for number, (dataset_folder, model_folder) in enumerate(zip(dataset_folders, model_folders, strict=True), 1):
        dataset = load_dataset(dataset_folder)
        model = load_model(model_folder)
        if model.info.training.data != dataset.learnt_fingerprint:
            raise HeadraceError(
                f"model {number} was not trained on dataset {number}, so it may have seen its test split."
            )
        columns = find_slices(slices, dataset.info.columns)
        outcomes.append(score(dataset, dataset["test"], model))
    backtest = Backtest(dataset.info, outcomes)
    extras = Extras("test", [], [backtest.figure()], {"fold": backtest.fold_numbers}, {"folds": backtest.folds})
    shutil.copytree(model.folder, last, dirs_exist_ok=True, copy_function=shutil.copyfile)
    result = write_evaluation(backtest.outcome, dataset, model, columns, extras, folder, report)
    brief = ("first", "last", "examples")
    return result, [{key: fold[key] for key in brief} | {"rmse": fold["metrics"]["rmse"]} for fold in backtest.folds]
