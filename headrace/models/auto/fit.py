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
from headrace.models.blending import blend_weights
from headrace.models.export import Scorer, export, mean_loss, on_validation, validation_figures, validation_rows
from headrace.models.kernels import without_cudnn
from headrace.models.network.earlier import EarlierNetwork
from headrace.models.network.export import export_network, network_scorer
from headrace.models.network.fit import train_network
from headrace.models.settings import Settings
from headrace.models.trained import load_model
from headrace.models.trees.limits import obstacle


def fit_blend(dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
    if not (reason := obstacle(kind.encoding())):
        require("lightgbm", "training trees")
    earlier = load_model(settings.start_from) if settings.start_from else None
    then = BlendTraining.parse(earlier.info.training.dump(), "the model's manifest") if earlier else None
    begun = EarlierNetwork(earlier, then.network) if earlier and then else None
    if not (network := train_network(dataset, kind, settings, folder, begun)):
        return None
    encoding, task = network.encoding, kind.task
    if reason:
        events.note(f"the network is all of the model: {reason}")
        record = BlendTraining(settings=settings.recorded(), network=network.record, weights={"network": 1})
        events.summarize(network.record.in_brief())
        exported = export_network(network.model, encoding, dataset, settings, folder)
        return exported.fitted(record, network.record.kept_validation)

    from headrace.models.trees.fit import Forests, fit_forests

    grown = Forests.read(earlier.folder, then.trees) if earlier and then and then.trees else None
    forests = fit_forests(dataset, encoding, settings, grown)
    forests.write(folder)
    parts = {"network": network_scorer(network.model), "trees": forests.scorer(encoding)}
    with without_cudnn(network.model):
        scored = {name: on_validation(each, encoding, dataset) for name, each in parts.items()}
        outputs, held_out = [each.outputs for each in scored.values()], scored["network"]
        counted = held_out.weights
        if settings.class_weights != "none":  # as both were trained
            counted = counted * task.class_weights(settings.weights_by_class)[held_out.labels]
        weights = blend_weights(outputs, lambda each: mean_loss(task, held_out.labels, each, counted))
        scored["blend"] = replace(held_out, outputs=(np.stack(outputs, axis=-1) @ weights).astype(np.float32))
        exported = export(_blend(list(parts.values()), weights), encoding, settings, lambda: scored["blend"], folder)
    record = BlendTraining(
        settings=settings.recorded(),
        network=network.record,
        trees=forests.record({}),
        weights=dict(zip(parts, weights.tolist(), strict=True)),
        **_scores(dataset, kind, {name: each.outputs for name, each in scored.items()}),
    )
    events.summarize(record.in_brief())
    return exported.fitted(record, validation_figures(task, scored["blend"]))


def _blend(parts: list[Scorer], weights: np.ndarray) -> Scorer:
    """Every part's variables are kept, for `start_from`."""

    def call(stored: Any) -> Any:
        return sum(part.call(stored) * float(weight) for part, weight in zip(parts, weights, strict=True) if weight)

    return Scorer(call, {name: each for part in parts for name, each in part.variables.items()})


def _scores(dataset: StoredDataset, kind: Kind[Any], outputs: dict[str, np.ndarray]) -> dict[str, Any]:
    """By the metric that evaluation leads with."""
    if not len(outputs["blend"]):
        return {}
    split, scores = dataset["validation"], {}
    sample = SampledSplit(split, validation_rows(len(split), outputs["blend"].shape[1]))
    for name, each in outputs.items():
        answers = {key: tensor.numpy() for key, tensor in kind.task.outputs(each).items()}
        outcome = kind.task.outcome(sample, dataset.classes, iter([answers]))
        scores[name] = outcome.terms().metrics()[outcome.primary.name]
    return {"metric": outcome.primary.title, "scores": scores}
