"""Fitting the network and the trees, and weighing them on the validation split."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from headrace import events
from headrace.datasets.dataset import SampledSplit, StoredDataset
from headrace.errors import require
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted
from headrace.models.auto.history import BlendTraining
from headrace.models.export import (
    Scorer,
    blend_weights,
    export,
    mean_loss,
    score_validation,
    validation_metrics,
    validation_rows,
)
from headrace.models.manifest import parse_training
from headrace.models.network.earlier import EarlierNetwork
from headrace.models.network.fit import export_network, network_scorer, train_network
from headrace.models.saved_model import without_cudnn
from headrace.models.settings import Settings
from headrace.models.trained import load_model
from headrace.models.trees.history import why_no_trees
from headrace.tasks.decision import Scored
from headrace.tasks.task import Task


def fit_blend(dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
    """Fit a network and trees, and save their blend in `folder`. Return None on every worker but the chief."""
    no_trees_reason = why_no_trees(kind.encoding())
    if not no_trees_reason:
        require("lightgbm", "training trees")
    earlier_network = None
    earlier_trees = None
    if settings.start_from:
        earlier = load_model(settings.start_from)
        earlier_record = parse_training(BlendTraining, earlier.info.training)
        earlier_network = EarlierNetwork(earlier, earlier_record.network)
        earlier_trees = earlier_record.trees

    network = train_network(dataset, kind, settings, folder, earlier_network)
    if not network:
        return None
    encoding = network.encoding
    if no_trees_reason:
        events.note(f"the network is all of the model: {no_trees_reason}")
        record = BlendTraining(settings=settings.recorded(), network=network.record, weights={"network": 1})
        events.summarize(network.record.in_brief())
        exported = export_network(network.model, encoding, dataset, settings, folder)
        return exported.fitted(record, network.record.kept_validation)

    from headrace.models.trees.fit import Forests, fit_forests

    earlier_forests = Forests.read(earlier.folder, earlier_trees) if earlier_trees else None
    forests = fit_forests(dataset, encoding, settings, earlier_forests)
    forests.write(folder)

    scorers = {"network": network_scorer(network.model), "trees": forests.scorer(encoding)}
    with without_cudnn(network.model):
        scored = {name: score_validation(scorer, encoding, dataset) for name, scorer in scorers.items()}
        weights, scored["blend"] = _weigh(list(scored.values()), kind.task, settings)
        blend = _blend(list(scorers.values()), weights)
        exported = export(blend, encoding, settings, lambda: scored["blend"], folder)
    record = BlendTraining(
        settings=settings.recorded(),
        network=network.record,
        trees=forests.record({}),
        weights=dict(zip(scorers, weights.tolist(), strict=True)),
        **_primary_scores(dataset, kind, {name: part.outputs for name, part in scored.items()}),
    )
    events.summarize(record.in_brief())
    return exported.fitted(record, validation_metrics(kind.task, scored["blend"]))


def _weigh(parts: list[Scored], task: Task, settings: Settings) -> tuple[np.ndarray, Scored]:
    """Choose the parts' weights by their outputs on the validation split. Return those, and the blend's outputs."""
    labels = parts[0].labels
    example_weights = parts[0].weights
    if settings.class_weights != "none":  # as both parts were trained
        example_weights = example_weights * task.class_weights(settings.weights_by_class)[labels]
    outputs = [part.outputs for part in parts]
    weights = blend_weights(outputs, lambda blend: mean_loss(task, labels, blend, example_weights))
    blended = (np.stack(outputs, axis=-1) @ weights).astype(np.float32)
    return weights, replace(parts[0], outputs=blended)


def _blend(parts: list[Scorer], weights: np.ndarray) -> Scorer:
    """Return the weighted sum of the parts. Even a part with a weight of 0 keeps its variables, for `start_from`."""

    def call(stored: Any) -> Any:
        return sum(part.call(stored) * float(weight) for part, weight in zip(parts, weights, strict=True) if weight)

    variables: dict[str, Any] = {}
    for part in parts:
        variables |= part.variables
    return Scorer(call, variables)


def _primary_scores(dataset: StoredDataset, kind: Kind[Any], outputs: dict[str, np.ndarray]) -> dict[str, Any]:
    """Score the parts and the blend by the metric that evaluation leads with, as fields for `BlendTraining`."""
    if not len(outputs["blend"]):
        return {}
    split = dataset["validation"]
    sample = SampledSplit(split, validation_rows(len(split), outputs["blend"].shape[1]))
    scores = {}
    for name, raw_outputs in outputs.items():
        predictions = {key: tensor.numpy() for key, tensor in kind.task.outputs(raw_outputs).items()}
        outcome = kind.task.outcome(sample, dataset.classes, iter([predictions]))
        scores[name] = outcome.terms().metrics()[outcome.primary.name]
    return {"metric": outcome.primary.title, "scores": scores}
