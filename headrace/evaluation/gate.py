"""The gate: comparing a candidate with the live model and the baseline, and deciding whether to promote it.

Both models are scored on the test examples that `evaluation.overlap` finds fair. Whatever the scores, the gate refuses
a candidate that would undo a rollback or lose the live model's rule, and any candidate if the live model's score
cannot be believed.
"""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.datasets.manifest import Record
from headrace.datasets.privacy import MIN_ROWS
from headrace.errors import HeadraceError, count, listing
from headrace.evaluation.bootstrap import Bootstrap, Lead, paired_lead
from headrace.evaluation.overlap import Overlap, Unfair, find_overlap
from headrace.evaluation.report import write_report
from headrace.evaluation.scoring import choose_metric, require_same_task, score
from headrace.evaluation.slices import slices_of
from headrace.formats.tables.names import find_slices
from headrace.kinds.kind import load_dataset
from headrace.models.manifest import ModelManifest
from headrace.models.trained import TrainedModel, load_model
from headrace.storage.manifest import MANIFEST, VERSIONS
from headrace.storage.paths import as_path
from headrace.storage.registry import Registry, Version
from headrace.tasks.metrics import Metric
from headrace.tasks.outcome import Outcome

_Check = tuple[bool, str]  # whether it passed, and what was found

_FEWEST_IN_A_SLICE = 30


@dataclass(frozen=True)
class Rules:
    """What a candidate must achieve. The fields are the inputs of `compare_models` that have the same names."""

    metric: str
    margin: float | None
    risk: float
    floors: dict[str, float]
    slices: list[str]
    slice_floor: float | None
    slice_drop: float | None
    check_live: bool

    @property
    def limits_slices(self) -> bool:
        """Whether any limit is set on the slices."""
        return self.slice_floor is not None or self.slice_drop is not None


class SliceScores(Record):
    """Both models' scores on one slice. It is `judged` if it is large enough for the limits to apply."""

    value: str
    examples: int
    candidate: float | None
    live: float | None
    judged: bool


class Verdict(Record):
    """Whether a candidate is promoted and why, with the scores behind that. It is stored as JSON."""

    format: str
    version: int
    metric: str
    risk: float
    model: str  # the candidate's fingerprint
    live_model: str | None
    live_version: int
    examples: int
    left_out: int
    learnt: int  # test examples that the live model learnt from. Others are left out to keep the mix
    grouped: bool
    test_metrics: dict[str, float]  # on every test example; the other metrics are on those compared
    metrics: dict[str, float]
    live_metrics: dict[str, float] | None
    baseline: dict[str, float]
    leads: dict[str, Lead]
    slices: dict[str, list[SliceScores]]
    promote: bool = False
    reasons: list[str] = []


@dataclass(frozen=True)
class RecordedScore:
    """The live model's metrics on held-out examples when it was made, and how many those were."""

    metrics: dict[str, float]
    examples: int


@dataclass(frozen=True)
class LiveModel:
    """The model that a candidate would replace.

    Attributes:
        model: The model itself.
        number: Its version, or 0 if it is in no registry.
        recorded: The score that it was made with, if that is known.
        withdrawn: The versions that were rolled back to make it live, by their models' fingerprints.
    """

    model: TrainedModel
    number: int
    recorded: RecordedScore | None
    withdrawn: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class _LiveResult:
    """What came of scoring the live model on the candidate's test split.

    Attributes:
        overlap: The test examples that both are scored on.
        outcome: The live model's predictions, if it can be scored on those.
        objections: What forbids a promotion, whatever the scores.
    """

    overlap: Overlap
    outcome: Outcome | None
    objections: list[str]


def compare(
    dataset_folder: Path, model_folder: Path, registry: str, rules: Rules, verdict_file: Path, report: Path
) -> Verdict:
    """Judge a model on a dataset's test split against a registry's live one, and write the verdict and its report."""
    dataset = load_dataset(dataset_folder)
    model = load_model(model_folder)
    if rules.limits_slices and not rules.slices:
        raise HeadraceError("`slice_floor` and `slice_drop` need columns in `slices`.")
    columns = find_slices(rules.slices, dataset.info.columns)
    live = _load_live(registry, dataset)
    split = dataset["test"]
    candidate = score(dataset, split, model)
    metric = choose_metric(candidate, rules.metric)
    floors = {choose_metric(candidate, name): limit for name, limit in rules.floors.items()}
    if live:
        live_result = _score_live(live, model, dataset, candidate, metric, rules)
    else:
        live_result = _LiveResult(_all_of(candidate), outcome=None, objections=[])
    for objection in live_result.objections:
        events.warn(f"{objection}.")

    # Every figure but the floors' comes from the same examples, so that the figures add up.
    live_outcome = live_result.outcome
    compared = live_result.overlap.fair if live_outcome else _all_of(candidate).fair
    groups = _groups(candidate, compared)
    candidate_terms = candidate.terms(compared)
    baseline_terms = candidate.baseline_terms(compared)
    leads = {"baseline": paired_lead(metric, candidate_terms, baseline_terms, groups, rules.risk)}
    if live_outcome:
        leads["live"] = paired_lead(metric, candidate_terms, live_outcome.terms(compared), groups, rules.risk)
    verdict = Verdict(
        format="verdict",
        version=VERSIONS["verdict"],
        metric=metric.name,
        risk=rules.risk,
        model=model.fingerprint,
        live_model=live.model.fingerprint if live else None,
        live_version=live.number if live else 0,
        examples=len(compared),
        left_out=len(split) - len(compared),
        learnt=live_result.overlap.learnt if live_outcome else 0,
        grouped=candidate.groups is not None,
        test_metrics=candidate.terms().metrics(),
        metrics=candidate_terms.metrics(),
        live_metrics=live_outcome.terms(compared).metrics() if live_outcome else None,
        baseline=baseline_terms.metrics(),
        leads=leads,
        slices={name: list(_slices(name, candidate, live_outcome, compared, metric)) for name in columns},
    )

    checks = [(False, objection) for objection in live_result.objections]
    if not checks:
        checks.append(_against_live(verdict, metric, rules, live_result.overlap))
    checks.append(_against_baseline(leads["baseline"], candidate, metric))
    checks += _against_floors(verdict, floors)
    checks += _against_slice_limits(verdict, metric, rules)
    promote = all(passed for passed, _ in checks)
    reasons = [text for passed, text in checks if passed == promote]  # a refusal lists only what failed
    verdict = verdict.model_copy(update={"promote": promote, "reasons": reasons})
    verdict_file.write_text(json.dumps(verdict.dump(), indent=1))
    write_report(report, "comparison.html", verdict=verdict, titles=candidate.titles)
    events.summarize(f"{'promote' if promote else 'refuse'}: {verdict.reasons[0]}")
    return verdict


def _load_live(location: str, dataset: StoredDataset) -> LiveModel | None:
    """Load the live model of a registry, or the model that lies at `location`. Return None if there is neither."""
    registry = Registry(location)
    version = registry.live()
    if not version and not (as_path(location) / MANIFEST).is_file():
        return None
    model = load_model(registry.model_location(version) if version else location)
    live_data = model.info.dataset
    if live_data.label.name.casefold() != dataset.info.label.name.casefold():
        raise HeadraceError(
            f"the live model predicts '{live_data.label.name}', and the candidate '{dataset.info.label.name}'. "
            "Use another registry."
        )
    require_same_task(dataset, model)
    if version:
        recorded = RecordedScore(version["metrics"], live_data.examples("test"))
        return LiveModel(model, version["number"], recorded, _withdrawn(registry, version))
    # Validation chose the likeliest class, whatever the model now decides by.
    has_rule = model.info.decision and model.info.decision.in_words()
    if not model.info.validation or has_rule:
        return LiveModel(model, 0, None)
    return LiveModel(model, 0, RecordedScore(model.info.validation, live_data.examples("validation")))


def _withdrawn(registry: Registry, version: Version) -> dict[str, int]:
    """Return the numbers of the versions that were rolled back to reach this one, by their models' fingerprints."""
    withdrawn = {}
    while version.get("restores"):
        version = registry.version(version["replaces"])
        withdrawn[version["model"]] = version["number"]
    return withdrawn


def _score_live(
    live: LiveModel, model: TrainedModel, dataset: StoredDataset, candidate: Outcome, metric: Metric, rules: Rules
) -> _LiveResult:
    """Score the live model where that is fair, and look for reasons not to go by the scores."""
    _warn_of_fewer_quantiles(live.model.info, model.info)
    objections = list(_objections(live, model)) if rules.check_live else []
    try:
        overlap = find_overlap(live.model, dataset, candidate.split)
    except Unfair as reason:
        return _LiveResult(_all_of(candidate), None, [f"the models cannot be compared fairly: {reason}", *objections])
    if not len(overlap.fair) or metric.name not in candidate.terms(overlap.fair).metrics():
        return _LiveResult(overlap, None, objections)

    live_outcome = score(dataset, candidate.split, live.model, model)
    if rules.check_live:
        live_score = _LiveScore(live_outcome, overlap.fair, _groups(candidate, overlap.fair))
        doubt = _find_doubt(live_score, live.recorded, overlap.is_later, dataset.task == "classification")
        if doubt:
            objections.insert(0, doubt)
    return _LiveResult(overlap, live_outcome, objections)


def _all_of(outcome: Outcome) -> Overlap:
    """Return the overlap that keeps every example of the outcome's split."""
    return Overlap(np.arange(len(outcome.split)), 0)


def _groups(outcome: Outcome, chosen: np.ndarray) -> np.ndarray:
    """Return each chosen example's unit for the bootstrap: its group, or else its key, so that copies count once."""
    return np.take(outcome.split.array("keys") if outcome.groups is None else outcome.groups, chosen)


def _slices(
    column: str, candidate: Outcome, live_outcome: Outcome | None, examples: np.ndarray, metric: Metric
) -> Iterator[SliceScores]:
    """Score both models on each slice of the compared `examples` by one raw column."""
    values = candidate.split.rows([column]).to_series().gather(examples)
    keys = np.take(candidate.split.array("keys"), examples)
    for name, positions in slices_of(values, keys):
        chosen = examples[positions]
        if len(chosen) < MIN_ROWS:  # their figures would give their labels away
            continue
        candidate_score = candidate.terms(chosen).metrics().get(metric.name)
        live_score = live_outcome.terms(chosen).metrics().get(metric.name) if live_outcome else None
        judged = len(chosen) >= _FEWEST_IN_A_SLICE and candidate_score is not None
        yield SliceScores(value=name, examples=len(chosen), candidate=candidate_score, live=live_score, judged=judged)


# The checks on the scores


def _against_live(verdict: Verdict, metric: Metric, rules: Rules, overlap: Overlap) -> _Check:
    """Check that the candidate is better than the live model, or within the margin of it."""
    if not verdict.live_model:
        return True, "no model is live yet"
    if verdict.live_model == verdict.model:
        return False, "the candidate is the model that is already live"
    lead = verdict.leads.get("live")
    if not lead or not verdict.live_metrics:
        if overlap.is_later:
            return False, "too few of the test examples are newer than what the live model learnt from. Add new data"
        return False, "the live model learnt from too many of the test examples. Keep its split, or add new data"
    name = metric.name
    figures = f"{metric.title} {verdict.metrics[name]:.4g} against {verdict.live_metrics[name]:.4g}, {_in_words(lead)}"
    passed = lead.is_above(-(rules.margin or 0))
    claim = f"within {rules.margin:g} of the live model, or better" if rules.margin else "better than the live model"
    if passed:
        return True, f"the candidate is {claim} ({figures})"
    advantage = f". {overlap.advantage}" if overlap.advantage else ""
    return False, f"the candidate is not shown to be {claim} ({figures}){advantage}"


def _against_baseline(lead: Lead, outcome: Outcome, metric: Metric) -> _Check:
    """Check that the candidate beats the trivial baseline beyond noise."""
    passed = lead.is_above(0)
    figures = f"{metric.title}: {_in_words(lead)}"
    verb = "beats" if passed else "is not shown to beat"
    return passed, f"the candidate {verb} the trivial baseline, {outcome.baseline_name} ({figures})"


def _against_floors(verdict: Verdict, floors: dict[Metric, float]) -> Iterator[_Check]:
    """Check each metric that has a limit, on the whole test split."""
    where = f" on all {verdict.examples + verdict.left_out:,} test examples" if verdict.left_out else ""
    for metric, floor in floors.items():
        value = verdict.test_metrics[metric.name]
        passed = bool(metric.gain(value, floor) >= 0)
        verb = "meets" if passed else "misses"
        yield passed, f"{metric.title} {value:.4g} {verb} its limit of {floor:g}{where}"


def _against_slice_limits(verdict: Verdict, metric: Metric, rules: Rules) -> list[_Check]:
    """Return a failed check for each limit that a slice breaks, or else one passed check for all slices."""
    if not rules.limits_slices:
        return []
    judged = [(column, row) for column, rows in verdict.slices.items() for row in rows if row.judged]
    failures: list[_Check] = []
    for column, row in judged:
        assert row.candidate is not None
        where = f"where {column} is {row.value}, {metric.title} {row.candidate:.4g}"
        if rules.slice_floor is not None and metric.gain(row.candidate, rules.slice_floor) < 0:
            failures.append((False, f"{where} misses its limit of {rules.slice_floor:g}"))
        if rules.slice_drop is None or row.live is None:
            continue
        if metric.gain(row.live, row.candidate) > rules.slice_drop:
            reason = f"{where} is more than {rules.slice_drop:g} behind the live model's {row.live:.4g}"
            failures.append((False, reason))
    if failures:
        return failures
    return [(True, f"{count(len(judged), 'slice')} large enough to judge, and none beyond its limits")]


def _in_words(lead: Lead) -> str:
    if lead.low is None:
        return f"a lead of {lead.size:.3g}, on too few examples to be sure"
    return f"a lead of {lead.size:.3g}, between {lead.low:.3g} and {lead.high:.3g}"


# What a promotion would undo


def _objections(live: LiveModel, model: TrainedModel) -> Iterator[str]:
    """Yield a reason for each thing that a promotion would undo: a rollback, or the live model's rule."""
    if model.fingerprint in live.withdrawn:
        yield (
            f"the candidate is the model of version {live.withdrawn[model.fingerprint]}, which was rolled back. "
            "To make it live again, name that version in `headrace models rollback --to`"
        )
    lost = _lost_rule(live.model.info, model.info)
    if lost:
        yield lost


def _lost_rule(live: ModelManifest, candidate: ModelManifest) -> str | None:
    """Return the reason to refuse a candidate that has no rule where the live model has one, or else None.

    A rule is a threshold, costs or quantiles. AUC and RMSE do not see these, so a candidate without them would pass
    and then answer very differently.
    """
    live_rule = live.decision.in_words() if live.decision else ""
    candidate_rule = candidate.decision.in_words() if candidate.decision else ""
    if live_rule and not candidate_rule:
        lost = f"in the live model {live_rule}, and the candidate has no `threshold` or `costs`, nor `class_weights`"
    elif live.dataset.label.quantiles and not candidate.dataset.label.quantiles:
        lost = f"the live model gives the quantiles {listing(live.dataset.label.quantiles)}, and the candidate none"
    else:
        return None
    return f"{lost}. Train it with them; or, to give them up, set `check_live` to false for one run"


def _warn_of_fewer_quantiles(live: ModelManifest, candidate: ModelManifest) -> None:
    """Warn if the candidate was given other quantiles, since clients may still read the live model's."""
    lost = sorted(set(live.dataset.label.quantiles) - set(candidate.dataset.label.quantiles))
    if lost and candidate.dataset.label.quantiles:
        events.warn(f"the live model gives the quantiles {listing(lost)}, and the candidate does not.")


# Whether the live model's score can be believed

_STANDARD_ERRORS = 3
# Chance is an AUC of 0.5 and an R² of 0. A model that has merely aged sinks towards those, and not far below.
_FAR_BELOW_CHANCE = {"auc": 0.42, "r2": -0.5}
_CHANCE = {"auc": 0.5, "r2": 0.0}
# A score is far above its record only if it has gained more than both of these.
_LEAST_SHARE_OF_ERROR_GONE = 0.1
_LEAST_GAIN = 0.01
_FEWEST_OF_A_CLASS = 15
_IF_IT_IS_RIGHT = "If the data is right, set `check_live` to false for one run"


class _LiveScore:
    """The live model's metrics on the `chosen` examples of its `outcome`, with their standard errors."""

    def __init__(self, outcome: Outcome, chosen: np.ndarray, groups: np.ndarray) -> None:
        self.outcome = outcome
        self.chosen = chosen
        terms = outcome.terms(chosen)
        self.metrics = terms.metrics()
        self._trials = terms.trials
        self._samples = Bootstrap(len(chosen), groups).samples(terms)

    def standard_error(self, name: str) -> float:
        """Return a metric's standard error over the resamples, or infinity if it is defined on none."""
        defined = self._samples[name][np.isfinite(self._samples[name])]
        return float(defined.std()) if len(defined) else math.inf

    def error_at(self, name: str, value: float) -> float:
        """Return the standard error if the true score were `value`.

        A perfect score on few examples does not vary over the resamples, so a high one also gets the error of a share.
        """
        trials = self._trials.get(name)
        as_a_share = 0.0
        if trials and self.metrics[name] > 0.95:
            as_a_share = math.sqrt(max(0.0, value * (1 - value)) / trials)
        return max(self.standard_error(name), as_a_share)

    def metric(self, name: str) -> Metric:
        """Return the task's metric of this name."""
        return next(metric for metric in self.outcome.metrics if metric.name == name)


def _find_doubt(live: _LiveScore, recorded: RecordedScore | None, is_later: bool, has_classes: bool) -> str | None:
    """Say why the score cannot be believed and what to check, or return None if it can be.

    `is_later` says that the examples are newer than all that the live model learnt from, so it cannot remember them.
    """
    doubt = _swapped_classes(live) if has_classes else None
    doubt = doubt or _below_chance(live, recorded)
    if not doubt and recorded and not is_later:
        doubt = _above_its_record(live, recorded)
    return f"{doubt}. {_IF_IT_IS_RIGHT}" if doubt else None


def _below_chance(live: _LiveScore, recorded: RecordedScore | None) -> str | None:
    """Look for a score far worse than chance, which points to labels that have changed their meaning."""
    for name, limit in _FAR_BELOW_CHANCE.items():
        value = live.metrics.get(name)
        if value is None or value > limit:
            continue
        if recorded and recorded.metrics.get(name, math.inf) < _CHANCE[name]:  # it never was better than chance
            continue
        if value + _STANDARD_ERRORS * live.error_at(name, _CHANCE[name]) > _CHANCE[name]:
            continue
        how = "swapped" if name == "auc" else "to have another unit or sign"
        return (
            f"the labels seem {how}: the live model's {live.metric(name).title} is {value:.3g}, far below chance. "
            "Check what the label and the columns mean in this export"
        )
    return None


def _swapped_classes(live: _LiveScore) -> str | None:
    """Look for classes that have changed places. Among many classes, a few such leave the score above chance."""
    columns = live.outcome.columns()
    rows = pl.DataFrame({name: columns[name].gather(live.chosen) for name in ("label", "prediction")})
    pairs = rows.group_by("label", "prediction").len()
    examples = pl.col("len").sum().over("label")
    mostly = pairs.filter((examples >= _FEWEST_OF_A_CLASS) & (pl.col("len") > 0.6 * examples)).sort("label")
    taken_for = dict(zip(mostly["label"], mostly["prediction"], strict=True))
    for first, second in taken_for.items():
        if first != second and _leads_back(first, taken_for):
            return (
                f"the labels seem swapped: the live model takes most examples of '{first}' for '{second}', and "
                f"most of '{second}' for '{taken_for[second]}'. Check what the label means in this export"
            )
    return None


def _leads_back(start: object, taken_for: dict[object, object]) -> bool:
    """Whether going from each class to the one that it is taken for returns to `start`."""
    current = start
    for _ in taken_for:
        current = taken_for.get(current)
        if current == start:
            return True
    return False


def _above_its_record(live: _LiveScore, recorded: RecordedScore) -> str | None:
    """Look for a score far better than the recorded one, which points to test rows that the model remembers."""
    # These run up to 1 and have no unit, so they do not rise merely because the new labels vary less.
    names = ("r2", live.outcome.primary.name, "accuracy")
    name = next((name for name in names if name in live.metrics and name in recorded.metrics), None)
    if name is None or live.metric(name).lower_is_better:
        return None
    recorded_value = recorded.metrics[name]
    value = live.metrics[name]
    noise = live.error_at(name, recorded_value) * math.sqrt(1 + len(live.chosen) / recorded.examples)
    allowed_gain = max(_STANDARD_ERRORS * noise, _LEAST_SHARE_OF_ERROR_GONE * (1 - recorded_value), _LEAST_GAIN)
    if value - recorded_value <= allowed_gain:
        return None
    return (
        f"the live model's {live.metric(name).title} is {value:.3g} here, far above its recorded "
        f"{recorded_value:.3g}, so it seems to remember these rows, or the labels have changed. Check whether old rows "
        "came back with slightly changed values. If so, give newer rows as `test_data`, and set `id` to a column that "
        "names each row, so that the next live model knows its rows"
    )
