"""From a candidate and a registry to a verdict."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events
from headrace.data.dataset import load_dataset
from headrace.data.tables.names import find_slices
from headrace.errors import HeadraceError, count
from headrace.evaluation.bootstrap import gain
from headrace.evaluation.comparison import Lead, paired_lead
from headrace.evaluation.outcomes import Outcome
from headrace.evaluation.overlap import seen_by
from headrace.evaluation.report import write_report
from headrace.evaluation.scores import LABELS
from headrace.evaluation.scoring import choose_metric, score
from headrace.evaluation.slices import slices_of
from headrace.storage.directories import open_directory
from headrace.storage.manifest import MANIFEST, VERSIONS
from headrace.storage.registry import Registry
from headrace.training.trained import TrainedModel, load_model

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
) -> dict[str, Any]:
    dataset, model = load_dataset(dataset_folder), load_model(model_folder)
    if not rules.slices and (rules.slice_floor, rules.slice_drop) != (None, None):
        raise HeadraceError("`slice_floor` and `slice_drop` need columns in `slices`.")
    columns = find_slices(rules.slices, dataset.manifest["columns"])
    live, number = _live(registry)
    if live and (theirs := live.manifest["dataset"]["target"]["name"]).casefold() != dataset.target.name.casefold():
        raise HeadraceError(
            f"the live model predicts '{theirs}', and the candidate '{dataset.target.name}'. Use another registry."
        )
    split = dataset["test"]
    ours, rival = score(dataset, split, model), score(dataset, split, live) if live else None
    metric = choose_metric(ours, rules.metric)
    for name in rules.floors:
        choose_metric(ours, name)
    fair = np.flatnonzero(~seen_by(live, dataset, split)) if live else np.arange(len(split))
    # The baseline and the floors concern the candidate alone, so they use every test example.
    leads = {
        "baseline": paired_lead(
            metric, ours.terms(), ours.baseline_terms(), _groups(ours, np.arange(len(split))), rules.risk
        )
    }
    can_compare = rival is not None and len(fair) > 0 and metric in ours.terms(fair).metrics()
    if rival and can_compare:
        leads["live"] = paired_lead(metric, ours.terms(fair), rival.terms(fair), _groups(ours, fair), rules.risk)
    shown = fair if can_compare else np.arange(len(split))
    verdict: dict[str, Any] = {
        "format": "verdict",
        "version": VERSIONS["verdict"],
        "metric": metric,
        "risk": rules.risk,
        "model": model.fingerprint,
        "live_model": live and live.fingerprint,
        "live_version": number,
        "examples": len(shown),
        "left_out": len(split) - len(shown),
        "grouped": ours.groups is not None,
        "test_metrics": ours.terms().metrics(),
        "metrics": ours.terms(shown).metrics(),
        "live_metrics": rival.terms(shown).metrics() if rival and can_compare else None,
        "baseline": ours.baseline_terms(shown).metrics(),
        "leads": {name: asdict(lead) for name, lead in leads.items()},
        "slices": {name: list(_slices(name, ours, rival if can_compare else None, shown, metric)) for name in columns},
    }
    checks = [
        _against_live(verdict, leads.get("live"), rules),
        _against_baseline(leads["baseline"], ours, metric),
        *_limits(verdict, rules),
    ]
    promote = all(passed for passed, _ in checks)
    verdict |= {"promote": promote, "reasons": [text for passed, text in checks if passed == promote]}
    verdict_file.write_text(json.dumps(verdict, indent=1))
    write_report(report, "comparison.html", verdict=verdict)
    events.summarize(f"{'promote' if promote else 'refuse'}: {verdict['reasons'][0]}")
    return verdict


def _live(location: str) -> tuple[TrainedModel | None, int]:
    registry = Registry(location)
    if version := registry.live():
        return load_model(registry.model_location(version)), version["number"]
    return load_model(location) if open_directory(location).has(MANIFEST) else None, 0


def _groups(outcome: Outcome, chosen: np.ndarray) -> np.ndarray:
    """Copies of one example are one observation."""
    return np.take(outcome.split.array("keys") if outcome.groups is None else outcome.groups, chosen)


def _in_words(lead: Lead) -> str:
    return f"a lead of {lead.size:.3g}, " + (
        "on too few examples to be sure" if lead.low is None else f"between {lead.low:.3g} and {lead.high:.3g}"
    )


def _against_live(verdict: dict[str, Any], lead: Lead | None, rules: Rules) -> Check:
    if not verdict["live_model"]:
        return True, "no model is live yet"
    if verdict["live_model"] == verdict["model"]:
        return False, "the candidate is the model that is already live"
    if lead is None:
        return False, "the live model trained on the test examples, which leaves too few to compare on"
    name = verdict["metric"]
    figures = (
        f"{LABELS[name]} {verdict['metrics'][name]:.4g} against {verdict['live_metrics'][name]:.4g}, {_in_words(lead)}"
    )
    passed = lead.is_above(-(rules.margin or 0))
    claim = f"within {rules.margin:g} of the live model, or better" if rules.margin else "better than the live model"
    return passed, f"the candidate is {'' if passed else 'not shown to be '}{claim} ({figures})"


def _against_baseline(lead: Lead, outcome: Outcome, metric: str) -> Check:
    passed, figures = lead.is_above(0), f"{LABELS[metric]}: {_in_words(lead)}"
    verb = "beats" if passed else "is not shown to beat"
    return passed, f"the candidate {verb} the trivial baseline, {outcome.baseline_name} ({figures})"


def _limits(verdict: dict[str, Any], rules: Rules) -> Iterator[Check]:
    for name, floor in rules.floors.items():
        passed = bool(gain(name, value := verdict["test_metrics"][name], floor) >= 0)
        yield passed, f"{LABELS[name]} {value:.4g} {'meets' if passed else 'misses'} its limit of {floor:g}"
    metric, faults, judged = verdict["metric"], [], 0
    for column, row in ((name, each) for name, rows in verdict["slices"].items() for each in rows if each["judged"]):
        judged, where = judged + 1, f"where {column} is {row['value']}, {LABELS[metric]} {row['candidate']:.4g}"
        if rules.slice_floor is not None and gain(metric, row["candidate"], rules.slice_floor) < 0:
            faults.append(f"{where} misses its limit of {rules.slice_floor:g}")
        if (
            rules.slice_drop is not None
            and row["live"] is not None
            and gain(metric, row["live"], row["candidate"]) > rules.slice_drop
        ):
            faults.append(f"{where} is more than {rules.slice_drop:g} behind the live model's {row['live']:.4g}")
    yield from ((False, text) for text in faults)
    if (rules.slice_floor, rules.slice_drop) != (None, None) and not faults:
        yield True, f"{count(judged, 'slice')} large enough to judge, and none beyond its limits"


def _slices(
    column: str, ours: Outcome, rival: Outcome | None, examples: np.ndarray, metric: str
) -> Iterator[dict[str, Any]]:
    for name, positions in slices_of(ours.split.rows([column]).to_series().gather(examples)):
        chosen = examples[positions]
        candidate, live = (each and each.terms(chosen).metrics().get(metric) for each in (ours, rival))
        judged = len(chosen) >= _FEWEST_IN_A_SLICE and candidate is not None
        yield {"value": name, "examples": len(chosen), "candidate": candidate, "live": live, "judged": judged}
