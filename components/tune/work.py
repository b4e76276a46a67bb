"""Running the trials of a search, and keeping the best one's model."""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import optuna

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.errors import HeadraceError, Stopped, count
from headrace.evaluation.scoring import choose_metric, score
from headrace.kinds.loading import load_dataset
from headrace.models.algorithm import decision_settings
from headrace.models.settings import Settings
from headrace.models.space import default_space, with_point
from headrace.models.trained import load_model
from headrace.runtime.run_context import context
from headrace.storage.places import Place
from headrace.training.watching import watching

from ..train.work import check_streaming, fit_model, require_unseen_test
from .study import Study, Trial

_NOT_COMPARABLE = ("class_weights", "algorithm", "epochs")  # trials that differ in these cannot be judged midway
_WARM_UP = 5  # epochs or rounds


def search(
    dataset_folder: Place, folder: Path, given: dict[str, Any], trials: int, metric: str, settings: Settings
) -> tuple[dict[str, Any], float, list[dict[str, Any]]]:
    dataset, space = load_dataset(dataset_folder), given or default_space(settings)
    _check(dataset, space, settings)
    decisive = [*dataset.learnt_fingerprints, json.dumps([space, metric]), repr(decision_settings(settings))]
    place = context().checkpoints
    study = Study(space, settings.seed, place and place / f"{settings.checkpoint_identity(decisive)}.trials.json")
    prunes = not any(name.partition(".")[0] in _NOT_COMPARABLE for name in space)
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch, events.warning_once():
        kept = Path(scratch, "best")
        while len(study.trials) < trials:
            # The usual settings go first, so that the search cannot end below them.
            asked = study.ask() if given or study.trials else None
            trial, model = Trial(dict(asked.params) if asked else {}), Path(tempfile.mkdtemp(dir=scratch))
            title = f"trial {len(study.trials) + 1} of {trials}"
            point = study.point(trial.drawn)
            _run(trial, asked if prunes else None, title, dataset, with_point(settings, point), metric, model)
            study.tell(trial)
            events.note(f"{title}: {trial.result}   {_in_words(point)}")
            if trial is study.best:
                shutil.rmtree(kept, ignore_errors=True)
                model.rename(kept)
            shutil.rmtree(model, ignore_errors=True)
        if not (best := study.best) or best.score is None:
            raise HeadraceError(f"no trial succeeded. The last one {study.trials[-1].result}")
        if kept.is_dir():
            shutil.copytree(kept, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        else:  # it ran before a kill
            fit_model(dataset, folder, with_point(settings, study.point(best.drawn)))
    pruned = sum(each.state == "pruned" for each in study.trials)
    events.summarize(f"validation {best.result} after {count(len(study.trials), 'trial')}, {pruned} stopped early")
    rows = [{"settings": study.point(each.drawn), "state": each.state, "score": each.score} for each in study.trials]
    return study.point(best.drawn), best.score, rows


def _check(dataset: StoredDataset, space: dict[str, Any], settings: Settings) -> None:
    if not (dataset.has("validation") and len(dataset["validation"])):
        raise HeadraceError("trials are scored on the validation split, and the dataset has none. Raise `val_size`.")
    if context().workers > 1:
        raise HeadraceError("`tune` runs its trials on one machine, so its step cannot have several workers.")
    if not space:
        raise HeadraceError("there is nothing to search. Name some settings in `space`.")
    check_streaming(settings)
    if settings.start_from:
        require_unseen_test(load_model(settings.start_from), dataset)


def _run(
    trial: Trial,
    pruning: optuna.Trial | None,
    title: str,
    dataset: StoredDataset,
    settings: Settings,
    metric_name: str,
    folder: Path,
) -> None:
    """Fills in `trial`. One that fails, as by too high a learning rate, does not end the search."""
    first: list[str] = []

    def watch(part: str, step: int, loss: float) -> None:
        first[:] = first or [part]
        if part == first[0]:  # of a model with several parts, the first speaks for it
            trial.losses.append((step, loss))
            if pruning:
                pruning.report(loss, step)
                if step >= _WARM_UP and pruning.should_prune():
                    raise optuna.TrialPruned

    try:
        with watching(watch), events.only_progress(title):
            fit_model(dataset, folder, settings)
            outcome = score(dataset, dataset["validation"], load_model(folder))
    except optuna.TrialPruned:
        trial.state, trial.result = "pruned", "stopped early"
    except Stopped:
        raise
    except HeadraceError as error:
        trial.state, trial.result = "failed", f"failed: {error}"
    else:
        metric = choose_metric(outcome, metric_name)
        trial.score = outcome.terms().metrics()[metric.name]
        trial.badness, trial.result = float(metric.gain(0.0, trial.score)), f"{metric.title} {trial.score:.4g}"


def _in_words(point: dict[str, Any]) -> str:
    texts = (f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in point.items())
    return ", ".join(texts) or "the usual settings"
