"""From a candidate and a registry to a verdict."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from headrace import events
from headrace.datasets.dataset import StoredDataset
from headrace.datasets.privacy import MIN_ROWS
from headrace.errors import HeadraceError, count
from headrace.evaluation.comparison import Lead, paired_lead
from headrace.evaluation.decision_rules import lost_rule, warn_of_fewer_quantiles
from headrace.evaluation.doubts import LiveScore, RecordedScore, find_doubt
from headrace.evaluation.overlap import Overlap, Unfair, find_overlap
from headrace.evaluation.report import write_report
from headrace.evaluation.scoring import choose_metric, require_same_task, score
from headrace.evaluation.slices import slices_of
from headrace.evaluation.verdict import SliceScores, Verdict
from headrace.formats.tables.names import find_slices
from headrace.kinds.loading import load_dataset
from headrace.models.trained import TrainedModel, load_model
from headrace.storage.directories import open_directory
from headrace.storage.manifest import MANIFEST, VERSIONS
from headrace.storage.registry import Registry, Version
from headrace.tasks.metrics import Metric
from headrace.tasks.outcome import Outcome

_FEWEST_IN_A_SLICE = 30
Check = tuple[bool, str]  # whether it passed, and what was found


@dataclass(frozen=True)
class Rules:
    metric: str
    margin: float | None
    risk: float
    floors: dict[str, float]
    slices: list[str]
    slice_floor: float | None
    slice_drop: float | None
    check_live: bool


@dataclass(frozen=True)
class Live:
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
class Rivalry:
    """How the candidate stands to the live model.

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
    dataset = load_dataset(dataset_folder)
    model = load_model(model_folder)
    if not rules.slices and (rules.slice_floor, rules.slice_drop) != (None, None):
        raise HeadraceError("`slice_floor` and `slice_drop` need columns in `slices`.")
    columns = find_slices(rules.slices, dataset.info.columns)
    live = _live(registry, dataset)
    split = dataset["test"]
    ours = score(dataset, split, model)
    metric = choose_metric(ours, rules.metric)
    floors = {choose_metric(ours, name): limit for name, limit in rules.floors.items()}
    rivalry = _meet(live, model, dataset, ours, metric, rules) if live else Rivalry(_all_of(ours), None, [])
    for objection in rivalry.objections:
        events.warn(f"{objection}.")

    # Every figure but the floors' comes from the same examples, so that the figures add up.
    rival = rivalry.outcome
    shown = (rivalry.overlap if rival else _all_of(ours)).fair
    groups = _groups(ours, shown)
    leads = {"baseline": paired_lead(metric, ours.terms(shown), ours.baseline_terms(shown), groups, rules.risk)}
    if rival:
        leads["live"] = paired_lead(metric, ours.terms(shown), rival.terms(shown), groups, rules.risk)
    verdict = Verdict(
        format="verdict",
        version=VERSIONS["verdict"],
        metric=metric.name,
        risk=rules.risk,
        model=model.fingerprint,
        live_model=live.model.fingerprint if live else None,
        live_version=live.number if live else 0,
        examples=len(shown),
        left_out=len(split) - len(shown),
        learnt=rivalry.overlap.learnt if rival else 0,
        grouped=ours.groups is not None,
        test_metrics=ours.terms().metrics(),
        metrics=ours.terms(shown).metrics(),
        live_metrics=rival.terms(shown).metrics() if rival else None,
        baseline=ours.baseline_terms(shown).metrics(),
        leads=leads,
        slices={name: list(_slices(name, ours, rival, shown, metric)) for name in columns},
    )
    against_live = [(False, objection) for objection in rivalry.objections]
    checks = [
        *(against_live or [_against_live(verdict, metric, rules, rivalry.overlap)]),
        _against_baseline(leads["baseline"], ours, metric),
        *_limits(verdict, metric, floors, rules),
    ]
    promote = all(passed for passed, _ in checks)
    reasons = [text for passed, text in checks if passed == promote]
    verdict = verdict.model_copy(update={"promote": promote, "reasons": reasons})
    verdict_file.write_text(json.dumps(verdict.dump(), indent=1))
    write_report(report, "comparison.html", verdict=verdict, titles=ours.titles)
    events.summarize(f"{'promote' if promote else 'refuse'}: {verdict.reasons[0]}")
    return verdict


def _live(location: str, dataset: StoredDataset) -> Live | None:
    registry = Registry(location)
    version = registry.live()
    if not version and not open_directory(location).has(MANIFEST):
        return None
    model = load_model(registry.model_location(version) if version else location)
    then = model.info.dataset
    if then.label.name.casefold() != dataset.info.label.name.casefold():
        raise HeadraceError(
            f"the live model predicts '{then.label.name}', and the candidate '{dataset.info.label.name}'. "
            "Use another registry."
        )
    require_same_task(dataset, model)
    if version:
        recorded = RecordedScore(version["metrics"], then.examples("test"))
        return Live(model, version["number"], recorded, _withdrawn(registry, version))
    # Validation chose the likeliest class, whatever the model now decides by.
    has_rule = model.info.decision and model.info.decision.in_words()
    if not model.info.validation or has_rule:
        return Live(model, 0, None)
    return Live(model, 0, RecordedScore(model.info.validation, then.examples("validation")))


def _withdrawn(registry: Registry, version: Version) -> dict[str, int]:
    withdrawn = {}
    while version.get("restores"):
        version = registry.version(version["replaces"])
        withdrawn[version["model"]] = version["number"]
    return withdrawn


def _all_of(outcome: Outcome) -> Overlap:
    return Overlap(np.arange(len(outcome.split)), 0)


def _objections(live: Live, model: TrainedModel) -> Iterator[str]:
    """What a promotion would undo."""
    if model.fingerprint in live.withdrawn:
        yield (
            f"the candidate is the model of version {live.withdrawn[model.fingerprint]}, which was rolled back. "
            "To make it live again, name that version in `headrace models rollback --to`"
        )
    lost = lost_rule(live.model.info, model.info)
    if lost:
        yield lost


def _meet(
    live: Live, model: TrainedModel, dataset: StoredDataset, ours: Outcome, metric: Metric, rules: Rules
) -> Rivalry:
    """Score the live model where that is fair, and look for reasons not to go by the scores."""
    warn_of_fewer_quantiles(live.model.info, model.info)
    objections = list(_objections(live, model)) if rules.check_live else []
    try:
        overlap = find_overlap(live.model, dataset, ours.split)
    except Unfair as reason:
        return Rivalry(_all_of(ours), None, [f"the models cannot be compared fairly: {reason}", *objections])
    if not len(overlap.fair) or metric.name not in ours.terms(overlap.fair).metrics():
        return Rivalry(overlap, None, objections)

    rival = score(dataset, ours.split, live.model, model)
    if rules.check_live:
        live_score = LiveScore(rival, overlap.fair, _groups(ours, overlap.fair))
        doubt = find_doubt(live_score, live.recorded, overlap.is_later, dataset.task == "classification")
        objections = [doubt, *objections] if doubt else objections
    return Rivalry(overlap, rival, objections)


def _groups(outcome: Outcome, chosen: np.ndarray) -> np.ndarray:
    """Copies of one example are one observation."""
    return np.take(outcome.split.array("keys") if outcome.groups is None else outcome.groups, chosen)


def _in_words(lead: Lead) -> str:
    return f"a lead of {lead.size:.3g}, " + (
        "on too few examples to be sure" if lead.low is None else f"between {lead.low:.3g} and {lead.high:.3g}"
    )


def _against_live(verdict: Verdict, metric: Metric, rules: Rules, overlap: Overlap) -> Check:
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


def _against_baseline(lead: Lead, outcome: Outcome, metric: Metric) -> Check:
    passed, figures = lead.is_above(0), f"{metric.title}: {_in_words(lead)}"
    verb = "beats" if passed else "is not shown to beat"
    return passed, f"the candidate {verb} the trivial baseline, {outcome.baseline_name} ({figures})"


def _limits(verdict: Verdict, metric: Metric, floors: dict[Metric, float], rules: Rules) -> Iterator[Check]:
    where = f" on all {verdict.examples + verdict.left_out:,} test examples" if verdict.left_out else ""
    for limited, floor in floors.items():
        passed = bool(limited.gain(value := verdict.test_metrics[limited.name], floor) >= 0)
        yield passed, f"{limited.title} {value:.4g} {'meets' if passed else 'misses'} its limit of {floor:g}{where}"
    faults, judged = [], 0
    for column, row in ((name, each) for name, rows in verdict.slices.items() for each in rows if each.judged):
        assert row.candidate is not None
        judged, where = judged + 1, f"where {column} is {row.value}, {metric.title} {row.candidate:.4g}"
        if rules.slice_floor is not None and metric.gain(row.candidate, rules.slice_floor) < 0:
            faults.append(f"{where} misses its limit of {rules.slice_floor:g}")
        if (
            rules.slice_drop is not None
            and row.live is not None
            and metric.gain(row.live, row.candidate) > rules.slice_drop
        ):
            faults.append(f"{where} is more than {rules.slice_drop:g} behind the live model's {row.live:.4g}")
    yield from ((False, text) for text in faults)
    if (rules.slice_floor, rules.slice_drop) != (None, None) and not faults:
        yield True, f"{count(judged, 'slice')} large enough to judge, and none beyond its limits"


def _slices(
    column: str, ours: Outcome, rival: Outcome | None, examples: np.ndarray, metric: Metric
) -> Iterator[SliceScores]:
    values = ours.split.rows([column]).to_series().gather(examples)
    for name, positions in slices_of(values, np.take(ours.split.array("keys"), examples)):
        chosen = examples[positions]
        if len(chosen) < MIN_ROWS:  # their figures would give their labels away
            continue
        candidate, live = (each.terms(chosen).metrics().get(metric.name) if each else None for each in (ours, rival))
        judged = len(chosen) >= _FEWEST_IN_A_SLICE and candidate is not None
        yield SliceScores(value=name, examples=len(chosen), candidate=candidate, live=live, judged=judged)
