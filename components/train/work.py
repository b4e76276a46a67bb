"""From settings and a dataset to a trained, exported model."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace import events
from headrace.data.dataset import load_dataset
from headrace.errors import HeadraceError, count
from headrace.training.devices import make_strategy
from headrace.training.export import export_model
from headrace.training.input import Blocks, Examples
from headrace.training.kinds import kind_of
from headrace.training.kinds.base import Kind
from headrace.training.loop import PerExample, Trainer, worth_compiling
from headrace.training.network import build_model, make_optimizer
from headrace.training.objectives import running_metrics, stock_loss, with_class_weights
from headrace.training.schedule import Schedule
from headrace.training.user_model import user_loss, user_network


@dataclass(frozen=True)
class Settings:
    epochs: int | None
    batch_size: int | None
    patience: int
    seed: int
    devices: str
    precision: str
    model_fn: str | None
    model_args: dict[str, Any]
    loss: str | None
    optimizer: str
    learning_rate: float | None
    class_weights: str | dict[str, float]


def train_and_export(dataset_folder: Path, model_folder: Path, settings: Settings) -> dict[str, float]:
    dataset = load_dataset(dataset_folder)
    strategy, devices = make_strategy(settings.devices)
    keras.utils.set_random_seed(settings.seed)
    kind = kind_of(dataset.manifest)
    defaults = kind.defaults()
    if settings.model_args and not settings.model_fn:
        raise HeadraceError("`model_args` is given, but no model function to pass them to.")
    network = kind.stock_network
    if settings.model_fn:
        network = user_network(settings.model_fn, settings.model_args, kind.output_shape)  # type: ignore[assignment]
    schedule = Schedule(
        settings.epochs or defaults.epochs,
        settings.patience,
        settings.learning_rate or defaults.learning_rate,
    )
    training = Blocks(kind.examples(dataset["train"]), settings.batch_size or defaults.batch_size, settings.seed)
    held_out = kind.examples(dataset["validation"])
    validation = Blocks(held_out, training.batch_size * (4 if kind.dense else 1), None) if len(held_out) else None
    if settings.patience and not validation:
        events.note("there is no validation part, so early stopping is off")

    with strategy.scope():
        model = build_model(kind, network, settings.precision)
        optimizer = make_optimizer(settings.optimizer, schedule.learning_rate, defaults.weight_decay)
    loss = _loss(kind, settings, training.examples)
    xla = kind.dense and worth_compiling(strategy, training, schedule)
    trainer = Trainer(strategy, model, optimizer, loss, running_metrics(kind.target), None, xla)
    history = trainer.fit(training, validation, schedule)

    events.progress(1, 1, "exporting")
    # Built anew, so that the exported model is float32 and tied to no device.
    with tf.device("CPU:0"):
        final = build_model(kind, network, "float32")
        final.set_weights(model.get_weights())
    used = {
        **asdict(settings),
        **{name: Path(value).name for name in ("model_fn", "loss") if (value := getattr(settings, name))},
        "epochs": schedule.epochs,
        "batch_size": training.batch_size,
        "learning_rate": schedule.learning_rate,
    }
    record = {"settings": used, "devices": devices, "parameters": model.count_params(), **asdict(history)}
    export_model(final, kind, model_folder, record)
    best = f", kept epoch {history.best_epoch}" if history.best_epoch < len(history.epochs) else ""
    speed = f"{history.examples_per_second:,.0f} examples/s"
    events.summarize(f"{count(len(history.epochs), 'epoch')}{best}, on {devices}, {speed}")
    kept = history.epochs[history.best_epoch - 1]
    return {name.removeprefix("val_"): value for name, value in kept.items() if name.startswith("val_")}


def _loss(kind: Kind, settings: Settings, examples: Examples) -> PerExample:
    loss = stock_loss(kind.target)
    if settings.loss:
        labels = examples.gather(np.arange(7) % len(examples))[1]
        loss = user_loss(settings.loss, tf.constant(labels), tf.zeros((7, *kind.output_shape, kind.units)))
    if settings.class_weights != "none":
        weights = settings.class_weights if isinstance(settings.class_weights, dict) else None
        loss = with_class_weights(loss, kind.target, weights)
    return loss
