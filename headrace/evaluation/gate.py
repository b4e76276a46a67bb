"""From a candidate and a registry to a verdict."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.evaluation.comparison import Lead, paired_lead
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
from headrace.storage.registry import Registry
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


def compare(
    dataset_folder: Path, model_folder: Path, registry: str, rules: Rules, verdict_file: Path, report: Path
) -> Verdict:
    dataset, model = load_dataset(dataset_folder), load_model(model_folder)
    if not rules.slices and (rules.slice_floor, rules.slice_drop) != (None, None):
        raise HeadraceError("`slice_floor` and `slice_drop` need columns in `slices`.")
    columns = find_slices(rules.slices, dataset.info.columns)
    live, number = _live(registry)
    if live and (theirs := live.info.dataset.label.name).casefold() != dataset.info.label.name.casefold():
        raise HeadraceError(
            f"the live model predicts '{theirs}', and the candidate '{dataset.info.label.name}'. Use another registry."
        )
    split = dataset["test"]
    ours, rival, overlap, obstacle = score(dataset, split, model), None, Overlap(np.arange(len(split)), 0), None
    if live:
        require_same_task(dataset, live)
        try:
            overlap = find_overlap(live, dataset, split)
            rival = score(dataset, split, live, model)
        except Unfair as reason:
            obstacle = f"the models cannot be compared fairly: {reason}"
            events.warn(f"{obstacle}.")
        if dataset.info.split.group and not live.info.dataset.split.group and dataset.info.split.by == "key":
            events.warn("the live model was not split by group, so other rows of the test groups may flatter it.")
        _warn_of_other_decision(live, model)
    metric = choose_metric(ours, rules.metric)
    floors = {choose_metric(ours, name): limit for name, limit in rules.floors.items()}
    fair = overlap.fair
    # The baseline and the floors concern the candidate alone, so they use every test example.
    leads = {
        "baseline": paired_lead(
            metric, ours.terms(), ours.baseline_terms(), _groups(ours, np.arange(len(split))), rules.risk
        )
    }
    can_compare = rival is not None and len(fair) > 0 and metric.name in ours.terms(fair).metrics()
    if rival and can_compare:
        leads["live"] = paired_lead(metric, ours.terms(fair), rival.terms(fair), _groups(ours, fair), rules.risk)
    shown = fair if can_compare else np.arange(len(split))
    verdict = Verdict(
        format="verdict",
        version=VERSIONS["verdict"],
        metric=metric.name,
        risk=rules.risk,
        model=model.fingerprint,
        live_model=live.fingerprint if live else None,
        live_version=number,
        examples=len(shown),
        left_out=len(split) - len(shown),
        learnt=overlap.learnt,
        grouped=ours.groups is not None,
        test_metrics=ours.terms().metrics(),
        metrics=ours.terms(shown).metrics(),
        live_metrics=rival.terms(shown).metrics() if rival and can_compare else None,
        baseline=ours.baseline_terms(shown).metrics(),
        leads=leads,
        slices={name: list(_slices(name, ours, rival if can_compare else None, shown, metric)) for name in columns},
    )
    checks = [
        (False, obstacle) if obstacle else _against_live(verdict, metric, rules),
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


def _live(location: str) -> tuple[TrainedModel | None, int]:
    registry = Registry(location)
    if version := registry.live():
        return load_model(registry.model_location(version)), version["number"]
    return load_model(location) if open_directory(location).has(MANIFEST) else None, 0


def _warn_of_other_decision(live: TrainedModel, model: TrainedModel) -> None:
    """AUC does not see a threshold, so a retrain that has lost its own would pass unnoticed."""
    then, now = (each.info.decision.in_words() if each.info.decision else "" for each in (live, model))
    if then and not now:
        events.warn(f"in the live model {then}, and the candidate has no `threshold` or `costs`.")
    if lost := sorted(set(live.info.dataset.label.quantiles) - set(model.info.dataset.label.quantiles)):
        events.warn(f"the live model gives the quantiles {listing(lost)}, and the candidate does not.")


def _groups(outcome: Outcome, chosen: np.ndarray) -> np.ndarray:
    """Copies of one example are one observation."""
    return np.take(outcome.split.array("keys") if outcome.groups is None else outcome.groups, chosen)


def _in_words(lead: Lead) -> str:
    return f"a lead of {lead.size:.3g}, " + (
        "on too few examples to be sure" if lead.low is None else f"between {lead.low:.3g} and {lead.high:.3g}"
    )


def _against_live(verdict: Verdict, metric: Metric, rules: Rules) -> Check:
    if not verdict.live_model:
        return True, "no model is live yet"
    if verdict.live_model == verdict.model:
        return False, "the candidate is the model that is already live"
    if not (lead := verdict.leads.get("live")) or not verdict.live_metrics:
        return False, "the live model learnt from too many of the test examples. Keep its split, or add new data"
    name = metric.name
    figures = f"{metric.title} {verdict.metrics[name]:.4g} against {verdict.live_metrics[name]:.4g}, {_in_words(lead)}"
    passed = lead.is_above(-(rules.margin or 0))
    claim = f"within {rules.margin:g} of the live model, or better" if rules.margin else "better than the live model"
    return passed, f"the candidate is {'' if passed else 'not shown to be '}{claim} ({figures})"


def _against_baseline(lead: Lead, outcome: Outcome, metric: Metric) -> Check:
    passed, figures = lead.is_above(0), f"{metric.title}: {_in_words(lead)}"
    verb = "beats" if passed else "is not shown to beat"
    return passed, f"the candidate {verb} the trivial baseline, {outcome.baseline_name} ({figures})"


def _limits(verdict: Verdict, metric: Metric, floors: dict[Metric, float], rules: Rules) -> Iterator[Check]:
    for limited, floor in floors.items():
        passed = bool(limited.gain(value := verdict.test_metrics[limited.name], floor) >= 0)
        yield passed, f"{limited.title} {value:.4g} {'meets' if passed else 'misses'} its limit of {floor:g}"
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
    for name, positions in slices_of(ours.split.rows([column]).to_series().gather(examples)):
        chosen = examples[positions]
        candidate, live = (each.terms(chosen).metrics().get(metric.name) if each else None for each in (ours, rival))
        judged = len(chosen) >= _FEWEST_IN_A_SLICE and candidate is not None
        yield SliceScores(value=name, examples=len(chosen), candidate=candidate, live=live, judged=judged)
