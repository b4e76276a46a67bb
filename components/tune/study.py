"""An Optuna study whose finished trials are kept in the step's checkpoint folder."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import TrialState

from headrace import events
from headrace.models.space import is_whole

_RANDOM_TRIALS = 6
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


@dataclass
class Trial:
    drawn: dict[str, Any]  # a choice is its position in the list
    state: Literal["complete", "pruned", "failed"] = "complete"
    result: str = ""  # in words
    score: float | None = None
    badness: float | None = None  # the score, turned so that lower is better
    losses: list[tuple[int, float]] = field(default_factory=list)


class Study:
    """Each trial is drawn from the seed, its number and the trials before it, so a kill changes nothing."""

    def __init__(self, space: dict[str, Any], seed: int, path: Path | None) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._space, self._seed, self._path = space, seed, path
        self._distributions = {name: _distribution(name, each) for name, each in space.items()}
        self.trials: list[Trial] = []
        if path and path.is_file():
            try:
                self.trials = [Trial(**each) for each in json.loads(path.read_bytes())]
                events.note(f"going on from a checkpoint, with {len(self.trials)} trials done")
            except (ValueError, TypeError) as error:
                events.warn(f"the checkpoint {path.name} cannot be used ({error}).")

    def ask(self) -> optuna.Trial:
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=(self._seed + len(self.trials)) % 2**32
        )
        study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner(n_startup_trials=3))
        study.add_trials(
            optuna.trial.create_trial(
                state=_STATES[each.state],
                value=each.badness,
                params=each.drawn,
                distributions={name: self._distributions[name] for name in each.drawn},
                intermediate_values=dict(each.losses),
            )
            for each in self.trials
        )
        return study.ask(self._distributions)

    def point(self, drawn: dict[str, Any]) -> dict[str, Any]:
        return {
            name: self._space[name][each] if isinstance(self._space[name], list) else each
            for name, each in drawn.items()
        }

    def tell(self, trial: Trial) -> None:
        self.trials.append(trial)
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            partial = self._path.with_name(f".{self._path.name}.partial")
            partial.write_text(json.dumps([asdict(each) for each in self.trials]))
            partial.replace(self._path)

    @property
    def best(self) -> Trial | None:
        return min(
            (each for each in self.trials if each.state == "complete"), key=lambda each: each.badness or 0, default=None
        )


def _distribution(name: str, given: list[Any] | dict[str, Any]) -> BaseDistribution:
    if isinstance(given, list):
        return CategoricalDistribution(range(len(given)))
    if is_whole(name, given):
        return IntDistribution(given["low"], given["high"], bool(given.get("log")), given.get("step", 1))
    return FloatDistribution(given["low"], given["high"], bool(given.get("log")), given.get("step"))
