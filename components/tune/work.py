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
from headrace.kinds.kind import load_dataset
from headrace.models.algorithm import decision_settings
from headrace.models.settings import Settings
from headrace.models.trained import load_model
from headrace.runtime.run_context import context
from headrace.storage.paths import AnyPath
from headrace.training.monitoring import watching

from ..train.work import check_streaming, fit_model, require_unseen_test
from .space import default_space, with_point
from .study import Study, Trial

_NOT_COMPARABLE = ("class_weights", "algorithm", "epochs")  # trials that differ in these cannot be judged midway
_WARM_UP = 5  # epochs or rounds before a trial can be stopped early


def search(
    dataset_folder: AnyPath, folder: Path, given_space: dict[str, Any], trials: int, metric: str, settings: Settings
) -> tuple[dict[str, Any], float, list[dict[str, Any]]]:
    """Run the trials and save the best model in `folder`. Return its settings, its score, and a row for each trial."""
    dataset = load_dataset(dataset_folder)
    space = given_space or default_space(settings)
    _check(dataset, space, settings)
    study = Study(space, settings.seed, _checkpoint_path(dataset, space, metric, settings))
    can_prune = not any(name.partition(".")[0] in _NOT_COMPARABLE for name in space)
    with tempfile.TemporaryDirectory(prefix="headrace-") as scratch, events.warning_once():
        best_folder = Path(scratch, "best")
        while len(study.trials) < trials:
            # In the default space the usual settings go first, so that the search cannot end below them.
            has_usual_settings = not given_space and not study.trials
            asked = None if has_usual_settings else study.ask()
            if asked is None and not has_usual_settings:
                events.note("the search ends early, since all the settings in the space have been tried")
                break
            trial = Trial(dict(asked.params) if asked else {})
            trial_folder = Path(tempfile.mkdtemp(dir=scratch))
            title = f"trial {len(study.trials) + 1} of {trials}"
            point = study.point(trial.drawn)
            pruning = asked if can_prune else None
            _run_trial(trial, pruning, title, dataset, with_point(settings, point), metric, trial_folder)
            study.tell(trial)
            events.note(f"{title}: {trial.result}   {_in_words(point)}")
            if trial is study.best:
                shutil.rmtree(best_folder, ignore_errors=True)
                trial_folder.rename(best_folder)
            shutil.rmtree(trial_folder, ignore_errors=True)

        best = study.best
        if not best or best.score is None:
            raise HeadraceError(f"no trial succeeded. The last one {study.trials[-1].result}")
        best_point = study.point(best.drawn)
        if best_folder.is_dir():
            shutil.copytree(best_folder, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
        else:  # the best trial ran before a kill, so its model is lost
            fit_model(dataset, folder, with_point(settings, best_point))
    pruned = sum(trial.state == "pruned" for trial in study.trials)
    events.summarize(f"validation {best.result} after {count(len(study.trials), 'trial')}, {pruned} stopped early")
    rows = [
        {"settings": study.point(trial.drawn), "state": trial.state, "score": trial.score} for trial in study.trials
    ]
    return best_point, best.score, rows


def _checkpoint_path(dataset: StoredDataset, space: dict[str, Any], metric: str, settings: Settings) -> Path | None:
    """Name the file for the finished trials after all that decides them. None if the step has no checkpoints."""
    checkpoint_folder = context().checkpoints
    if not checkpoint_folder:
        return None
    decisive = [*dataset.learnt_fingerprints, json.dumps([space, metric]), repr(decision_settings(settings))]
    return checkpoint_folder / f"{settings.checkpoint_identity(decisive)}.trials.json"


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


def _run_trial(
    trial: Trial,
    pruning: optuna.Trial | None,
    title: str,
    dataset: StoredDataset,
    settings: Settings,
    metric_name: str,
    folder: Path,
) -> None:
    """Train and score a model, and fill in `trial`. A failure, as by too high a rate, does not end the search."""
    first_part: str | None = None

    def watch(part: str, step: int, loss: float) -> None:
        nonlocal first_part
        if first_part is None:
            first_part = part
        if part != first_part:  # of a model with several parts, the first speaks for it
            return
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
        trial.state = "pruned"
        trial.result = "stopped early"
    except Stopped:
        raise
    except HeadraceError as error:
        trial.state = "failed"
        trial.result = f"failed: {error}"
    else:
        metric = choose_metric(outcome, metric_name)
        trial.score = outcome.terms().metrics()[metric.name]
        trial.badness = float(metric.gain(0.0, trial.score))
        trial.result = f"{metric.title} {trial.score:.4g}"


def _in_words(point: dict[str, Any]) -> str:
    texts = (f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}" for name, value in point.items())
    return ", ".join(texts) or "the usual settings"
