"""Publishing a model with its metrics and lineage."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace import __version__, events
from headrace.errors import HeadraceError
from headrace.evaluation.verdict import Verdict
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
    model, registry = TrainedModel(folder), Registry(location)
    _refuse_a_pods_own_disk(location)
    content = parse_manifest(verdict_file.read_bytes(), str(verdict_file))
    verdict = Verdict.parse(content, "the verdict") if content["format"] == "verdict" else None
    if not verdict or verdict.model != model.fingerprint:
        raise HeadraceError("the verdict is not about this model, or its weights have changed since it was compared.")
    compared = verdict.live_version
    if (registry.version(compared)["model"] if compared else None) != verdict.live_model:
        raise HeadraceError(f"the model was compared against one that is not in {location}.")
    replaces_saved_model = verdict.promote and compared and is_saved_model(registry.version(compared))
    if replaces_saved_model and not model.info.saved_model and not any_format:
        raise HeadraceError(
            f"the model passed the gate, but it is no SavedModel, and {location} holds SavedModels, which TensorFlow "
            "Serving may be reading. If nothing does, set `any_format`. Nothing was changed."
        )
    made = None
    if verdict.promote:
        try:
            check_model(folder, verdict.model)
        except HeadraceError as error:
            raise HeadraceError(f"the model cannot go live: {error} Nothing was changed.") from None
        made = registry.publish(folder, compared, _facts(model, verdict, code_version), records)
    if live := registry.live():
        registry.settle(live)
    number = live["number"] if live else 0
    if verdict.promote and not made:
        successor = registry.version(compared + 1)
        if (successor["model"], successor["run"]) == (
            model.fingerprint,
            context().run,
        ):  # an earlier attempt at this step
            made = successor
        else:
            events.warn(f"version {number} went live after the comparison, so this model is not promoted. Run again.")
    events.summarize(
        f"live as version {made['number']}"
        if made
        else f"not promoted; version {number} stays live"
        if number
        else "not promoted"
    )
    return bool(made), number


def _refuse_a_pods_own_disk(location: str) -> None:
    """A compiled step's pod is deleted when it ends, with all that no volume holds."""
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


def _facts(model: TrainedModel, verdict: Verdict, code_version: str | None) -> dict[str, Any]:
    dataset, training = model.info.dataset, model.info.training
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
    """The project's commit, which is marked as dirty unless it holds the functions that the model was trained with."""
    references = [value for value in settings.values() if isinstance(value, str) and ".py:" in value]
    return project_commit(Path(reference.rpartition(":")[0]).name for reference in references)
