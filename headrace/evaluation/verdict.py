"""The gate's verdict, and the decision rules that it guards.

The gate's verdict, as named fields.

What a live model was asked to decide, which a retrain must not lose unasked: its threshold, costs and quantiles.

AUC and RMSE do not see these, so a candidate without them would pass the gate and then answer very differently.
"""

from pathlib import Path
from typing import Any

from headrace import events
from headrace.datasets.manifest import Record
from headrace.errors import listing
from headrace.evaluation.bootstrap import Lead
from headrace.models.manifest import ModelManifest
from headrace.storage.manifest import MANIFEST, parse_manifest
from headrace.storage.paths import as_path
from headrace.storage.registry import live_model
from headrace.tasks.decision import Decision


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
    learnt: int = 0  # test examples that the live model learnt from. Others are left out to keep the mix
    grouped: bool
    test_metrics: dict[str, float]  # on every test example; the other metrics are on those compared
    metrics: dict[str, float]
    live_metrics: dict[str, float] | None
    baseline: dict[str, float]
    leads: dict[str, Lead]
    slices: dict[str, list[SliceScores]]
    promote: bool = False
    reasons: list[str] = []


def live_settings(registry: str) -> dict[str, Any]:
    """Return the inputs of `train` that give the live model's rule: none if it has no rule, or no model is live."""
    if Path(registry).is_file() or registry.endswith(".json"):  # a profile
        return {}
    location = live_model(registry)
    directory = as_path(location)
    if not (directory / MANIFEST).is_file():
        return {}
    manifest = parse_manifest((directory / MANIFEST).read_bytes(), location)
    decision = Decision.parse(manifest.get("decision") or {}, "the live model's manifest")
    settings: dict[str, Any] = {}
    if decision.costs:
        settings["costs"] = decision.costs
    elif decision.threshold is not None:
        settings["threshold"] = decision.goal or f"{decision.threshold:.12g}"
    is_named = manifest.get("training", {}).get("settings", {}).get("positive")
    if decision.positive is not None and (settings or is_named):  # the rarer class may be another one by now
        settings["positive"] = str(decision.positive)
    quantiles = manifest.get("dataset", {}).get("target", {}).get("quantiles")
    if quantiles:
        settings["quantiles"] = quantiles
    return settings


def lost_rule(live: ModelManifest, candidate: ModelManifest) -> str | None:
    """Return the reason to refuse a candidate that has no rule where the live model has one, or else None."""
    live_rule = live.decision.in_words() if live.decision else ""
    candidate_rule = candidate.decision.in_words() if candidate.decision else ""
    if live_rule and not candidate_rule:
        lost = f"in the live model {live_rule}, and the candidate has no `threshold` or `costs`, nor `class_weights`"
    elif live.dataset.label.quantiles and not candidate.dataset.label.quantiles:
        lost = f"the live model gives the quantiles {listing(live.dataset.label.quantiles)}, and the candidate none"
    else:
        return None
    return f"{lost}. Train it with them; or, to give them up, set `check_live` to false for one run"


def warn_of_fewer_quantiles(live: ModelManifest, candidate: ModelManifest) -> None:
    """Warn if the candidate was given other quantiles, since clients may still read the live model's."""
    lost = sorted(set(live.dataset.label.quantiles) - set(candidate.dataset.label.quantiles))
    if lost and candidate.dataset.label.quantiles:
        events.warn(f"the live model gives the quantiles {listing(lost)}, and the candidate does not.")
