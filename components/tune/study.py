"""An Optuna study whose finished trials are kept in the step's checkpoint folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from headrace import events

from .space import is_whole

_RANDOM_TRIALS = 6
_MOST_DRAWS = 2_000  # for one trial. If so many give nothing new, the space is used up
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass
class Trial:
    """One trial of a search, with the fields that its checkpoint stores."""

    drawn: dict[str, Any]  # by setting, a value from its range or a position in its list of choices
    state: Literal["complete", "pruned", "failed"] = "complete"
    result: str = ""  # in words
    score: float | None = None
    badness: float | None = None  # the score, turned so that lower is better
    losses: list[tuple[int, float]] = field(default_factory=list)  # each epoch or round, and its validation loss


class Study:
    """Draws the trials of a search, and keeps the finished ones in the file at `path`, if there is one.

    Each trial is drawn from the seed, its number and the trials before it, so a kill changes nothing.
    """

    def __init__(self, space: dict[str, Any], seed: int, path: Path | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space = space
        self._seed = seed
        self._path = path
        self._distributions = {name: _distribution(name, dimension) for name, dimension in space.items()}
        self.trials: list[Trial] = []
        if path and path.is_file():
            try:
                self.trials = [Trial(**stored) for stored in json.loads(path.read_bytes())]
                events.note(f"going on from a checkpoint, with {len(self.trials)} trials done")
            except (ValueError, TypeError) as error:
                events.warn(f"the checkpoint {path.name} cannot be used ({error}).")

    def ask(self) -> optuna.Trial | None:
        """Draw a trial with settings that no finished one had. Return None if there are no more."""
        seed = (self._seed + len(self.trials)) % 2**32
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner(n_startup_trials=3))
        study.add_trials(self._for_optuna(trial) for trial in self.trials)
        tried = [trial.drawn for trial in self.trials]
        at_random = optuna.samplers.RandomSampler(seed)
        for _ in range(_MOST_DRAWS):
            asked = study.ask(self._distributions)
            if asked.params not in tried:
                return asked
            study.sampler = at_random  # TPE would keep drawing the best settings so far
        return None

    def point(self, drawn: dict[str, Any]) -> dict[str, Any]:
        """Turn what a trial drew into the values of settings, by looking each choice up in its list."""
        point = {}
        for name, value in drawn.items():
            dimension = self._space[name]
            point[name] = dimension[value] if isinstance(dimension, list) else value
        return point

    def tell(self, trial: Trial) -> None:
        """Add a finished trial, and save the checkpoint."""
        self.trials.append(trial)
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            partial = self._path.with_name(f".{self._path.name}.partial")
            partial.write_text(json.dumps([asdict(finished) for finished in self.trials]))
            partial.replace(self._path)

    @property
    def best(self) -> Trial | None:
        """The complete trial with the best score, if any trial is complete."""
        complete = [trial for trial in self.trials if trial.state == "complete"]
        return min(complete, key=lambda trial: trial.badness or 0, default=None)

    def _for_optuna(self, trial: Trial) -> optuna.trial.FrozenTrial:
        return optuna.trial.create_trial(
            state=_STATES[trial.state],
            value=trial.badness,
            params=trial.drawn,
            distributions={name: self._distributions[name] for name in trial.drawn},
            intermediate_values=dict(trial.losses),
        )


def _distribution(name: str, dimension: list[Any] | dict[str, Any]) -> BaseDistribution:
    if isinstance(dimension, list):
        return CategoricalDistribution(range(len(dimension)))
    if is_whole(name, dimension):
        return IntDistribution(
            dimension["low"], dimension["high"], bool(dimension.get("log")), dimension.get("step", 1)
        )
    return FloatDistribution(dimension["low"], dimension["high"], bool(dimension.get("log")), dimension.get("step"))
