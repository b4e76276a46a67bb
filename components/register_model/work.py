"""Publishing a model with its metrics and lineage."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace import __version__, events
from headrace.errors import HeadraceError
from headrace.evaluation.gate import Verdict
from headrace.migrations import upgrade_verdict
from headrace.models.trained import TrainedModel, check_model
from headrace.runtime.code_version import CODE_VERSION_VARIABLE, project_commit
from headrace.runtime.run_context import GPUS_VARIABLE, SOURCES_VARIABLE, context
from headrace.storage.manifest import parse_manifest
from headrace.storage.paths import is_remote
from headrace.storage.registry import Registry, is_saved_model


def register(
    folder: Path,
    verdict_file: Path,
    location: str,
    code_version: str | None,
    any_format: bool,
    records: Mapping[str, Path],
) -> tuple[bool, int]:
    """Act on the verdict about the model in `folder`. Return whether it went live, and the version that is live now.

    `records` are the files to keep with a new version, by name.
    """
    model = TrainedModel(folder)
    registry = Registry(location)
    _refuse_a_pods_own_disk(location)
    verdict = _read_verdict(verdict_file, model)
    compared = registry.version(verdict.live_version) if verdict.live_version else None
    if (compared["model"] if compared else None) != verdict.live_model:
        raise HeadraceError(f"the model was compared against one that is not in {location}.")

    published = None
    if verdict.promote:
        if compared and is_saved_model(compared) and not model.info.saved_model and not any_format:
            raise HeadraceError(
                f"the model passed the gate, but it is no SavedModel, and {location} holds SavedModels, which "
                "TensorFlow Serving may be reading. If nothing does, set `any_format`. Nothing was changed."
            )
        try:
            check_model(folder, verdict.model)
        except HeadraceError as error:
            raise HeadraceError(f"the model cannot go live: {error} Nothing was changed.") from None
        published = registry.publish(folder, verdict.live_version, _lineage(model, verdict, code_version), records)

    live = registry.live()
    if live:
        registry.settle(live)
    live_number = live["number"] if live else 0
    if verdict.promote and not published:
        successor = registry.version(verdict.live_version + 1)
        is_by_an_earlier_attempt = successor["model"] == model.fingerprint and successor["run"] == context().run
        if is_by_an_earlier_attempt:
            published = successor
        else:
            events.warn(
                f"version {live_number} went live after the comparison, so this model is not promoted. Run again."
            )

    if published:
        events.summarize(f"live as version {published['number']}")
    elif live:
        events.summarize(f"not promoted; version {live_number} stays live")
    else:
        events.summarize("not promoted")
    return bool(published), live_number


def _read_verdict(file: Path, model: TrainedModel) -> Verdict:
    """Read a verdict, and refuse a file that is none or that is about other weights."""
    content = parse_manifest(file.read_bytes(), str(file))
    if content["format"] == "verdict":
        verdict = Verdict.parse(upgrade_verdict(content), "the verdict")
        if verdict.model == model.fingerprint:
            return verdict
    raise HeadraceError("the verdict is not about this model, or its weights have changed since it was compared.")


def _refuse_a_pods_own_disk(location: str) -> None:
    """Refuse a registry that no volume holds, since a compiled step's pod is deleted when it ends."""
    is_in_a_compiled_pod = "KUBERNETES_SERVICE_HOST" in os.environ and GPUS_VARIABLE in os.environ
    if not is_in_a_compiled_pod or is_remote(location):
        return
    path = Path(location).resolve()
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    if existing.stat().st_dev == os.stat("/").st_dev:
        raise HeadraceError(
            f"no volume is mounted at {location}, so the registry would be lost with this pod. Give `registry` a "
            "location in a bucket, or mount a volume there."
        )


def _lineage(model: TrainedModel, verdict: Verdict, code_version: str | None) -> dict[str, Any]:
    """Return what the registry records of a new version: its scores, and the data, settings and code behind it."""
    dataset = model.info.dataset
    training = model.info.training
    return {
        "model": model.fingerprint,
        "replaces": verdict.live_version,
        "metric": verdict.metric,
        "metrics": verdict.test_metrics,
        "reasons": verdict.reasons,
        "run": context().run,
        "data": {
            "fingerprint": training.data,
            "sources": json.loads(os.environ.get(SOURCES_VARIABLE, "[]")),
            "kind": dataset.kind,
            "label": dataset.label.name,
            "shapes": dataset.shapes_as_json(),
            "split": dataset.split.dump(),
        },
        "parameters": training.settings,
        "code": {
            "headrace": __version__,
            "project": code_version or os.environ.get(CODE_VERSION_VARIABLE) or _commit(training.settings),
        },
    }


def _commit(settings: dict[str, Any]) -> str | None:
    """Return the project's commit, marked as dirty unless it holds the functions that the model was trained with."""
    references = [value for value in settings.values() if isinstance(value, str) and ".py:" in value]
    return project_commit(Path(reference.rpartition(":")[0]).name for reference in references)
