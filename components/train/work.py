"""From settings and a dataset to a trained, exported model."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace import events
from headrace.data.dataset import Split, StoredDataset, load_dataset
from headrace.errors import HeadraceError, count
from headrace.runtime.run_context import context
from headrace.storage.fingerprint import fingerprint, fingerprint_bytes
from headrace.training.backbone import PretrainedKind
from headrace.training.checkpoints import Checkpoints
from headrace.training.devices import deterministic_ops, has_fast_bfloat16, make_strategy, uses_gpus
from headrace.training.export import export_model
from headrace.training.input import Blocks, Examples
from headrace.training.kinds import kind_of
from headrace.training.kinds.base import Kind
from headrace.training.kinds.images import ImagesKind
from headrace.training.loop import PerExample, Trainer, can_compile, worth_compiling
from headrace.training.network import Network, build_model, make_optimizer
from headrace.training.objectives import (
    mean_per_example,
    over_labelled_pixels,
    running_metrics,
    stock_loss,
    with_class_weights,
)
from headrace.training.schedule import Schedule
from headrace.training.tensorboard import TensorBoardLogs
from headrace.training.trained import GROUPS_FILE, KEYS_FILE
from headrace.training.user_model import user_loss, user_network
from headrace.training.worker_sync import WorkerSync, explaining_lost_workers
from headrace.usercode import split_reference


@dataclass(frozen=True)
class Settings:
    epochs: int | None
    batch_size: int | None
    patience: int | None
    seed: int
    devices: str
    precision: str
    model_fn: str | None
    model_args: dict[str, Any]
    loss: str | None
    optimizer: str
    learning_rate: float | None
    class_weights: str | dict[str, float]
    augment: str
    backbone: str | None
    checkpoint_seconds: float
    tensorboard: str | None
    deterministic: bool


@explaining_lost_workers()
def train_and_export(dataset_folder: Path, model_folder: Path, settings: Settings) -> dict[str, float]:
    dataset = load_dataset(dataset_folder)
    strategy, devices = make_strategy(settings.devices)
    sync, kind = WorkerSync(strategy), kind_of(dataset.manifest)
    if settings.backbone:
        kind = PretrainedKind(kind, settings.backbone)
    kind.on_gpu = uses_gpus(strategy)
    keras.utils.set_random_seed(settings.seed)
    settings = _with_defaults(settings, kind)
    assert settings.epochs and settings.batch_size and settings.learning_rate and settings.patience is not None
    network = user_network(settings.model_fn, settings.model_args, kind.output_shape) if settings.model_fn else None
    with strategy.scope():
        encoded = kind.feature_input() if isinstance(kind, PretrainedKind) else None
        model = build_model(kind, network or kind.stock_network, settings.precision, encoded)
        optimizer = make_optimizer(settings.optimizer, settings.learning_rate, kind.defaults().weight_decay)
    loss = _loss(kind, settings, dataset["train"])
    augment = kind.augmenter(settings.augment) if kind.draws and settings.augment != "none" else None
    schedule = Schedule(settings.epochs, settings.patience, settings.learning_rate)

    with (
        deterministic_ops() if settings.deterministic else nullcontext(),
        _examples(dataset, kind, settings.augment) as (examples, held_out),
    ):
        shuffle = dataset.manifest["split"].get("shuffle_training", True)
        training = Blocks(examples, settings.batch_size, settings.seed, shuffle, kind.draws)
        validation = None
        if held_out is not None and len(held_out):
            validation = Blocks(held_out, training.batch_size * (4 if kind.dense else 1), 0, shuffle=False)
        elif settings.patience:
            events.note("there is no validation part, so early stopping is off")
        xla = (kind.dense or kind.on_gpu) and can_compile(model) and worth_compiling(strategy, training, schedule)
        trainer = Trainer(
            strategy,
            model,
            optimizer,
            loss,
            running_metrics(kind.target),
            augment,
            xla,
            settings.precision == "float16",
        )
        data = [fingerprint(dataset.folder / split) for split in ("train", "validation") if dataset.has(split)]
        checkpoints = _checkpoints(data, settings, sync)
        logs = TensorBoardLogs(model_folder / "tensorboard", settings.tensorboard) if sync.is_chief else None
        with checkpoints.saving_on_sigterm() if checkpoints else nullcontext(), logs or nullcontext():
            history = trainer.fit(training, validation, schedule, checkpoints, logs.show if logs else lambda _: None)
    sync.anyone(True)  # nobody leaves while another still needs it
    if not sync.is_chief:
        return {}

    events.progress(1, 1, "exporting")
    used = asdict(replace(settings, batch_size=training.batch_size))
    del used["tensorboard"]
    used |= {name: Path(used[name]).name for name in ("model_fn", "loss", "backbone") if (used[name] or "")[:1] == "/"}
    record = {"settings": used, "devices": devices, "parameters": model.count_params(), **asdict(history)}
    record["data"] = fingerprint_bytes("".join(data).encode())
    _keep_provenance(dataset, model_folder)
    export_model(_portable(model, kind, network or kind.stock_network), kind, model_folder, record)
    best = f", kept epoch {history.best_epoch}" if history.best_epoch < len(history.epochs) else ""
    speed = f"{history.examples_per_second:,.0f} examples/s, {history.input_wait:.0%} waiting for input"
    events.summarize(f"{count(len(history.epochs), 'epoch')}{best}, on {devices}, {speed}")
    kept = history.epochs[history.best_epoch - 1]
    return {name.removeprefix("val_"): value for name, value in kept.items() if name.startswith("val_")}


def _with_defaults(settings: Settings, kind: Kind) -> Settings:
    if settings.model_args and not settings.model_fn:
        raise HeadraceError("`model_args` is given, but no model function to pass them to.")
    if settings.augment in ("crop", "flip") and not isinstance(kind, ImagesKind):
        raise HeadraceError(f"`augment` is for images, and this dataset is of kind {kind.dataset['kind']}.")
    open_ones = (
        name for name in ("epochs", "batch_size", "learning_rate", "patience") if getattr(settings, name) is None
    )
    if settings.precision == "auto":
        is_faster = isinstance(kind, ImagesKind) and not settings.backbone and has_fast_bfloat16()
        precision = "float16" if kind.on_gpu and not kind.dense else "bfloat16" if is_faster else "float32"
        settings = replace(settings, precision=precision)
    return replace(settings, **{name: getattr(kind.defaults(), name) for name in open_ones})


@contextmanager
def _examples(dataset: StoredDataset, kind: Kind, augment: str) -> Iterator[tuple[Examples, Examples | None]]:
    held_out = dataset["validation"] if dataset.has("validation") else None
    if not isinstance(kind, PretrainedKind):
        yield kind.examples(dataset["train"]), None if held_out is None else kind.examples(held_out)
        return
    with tempfile.TemporaryFile() as first, tempfile.TemporaryFile() as second:
        yield (
            kind.features_of(dataset["train"], kind.mirrors(augment), first),
            None if held_out is None else kind.features_of(held_out, False, second),
        )


def _keep_provenance(dataset: StoredDataset, folder: Path) -> None:
    """What the model has seen, so that a later comparison can leave it out, and a later table be checked."""
    splits = [dataset[name] for name in ("train", "validation") if dataset.has(name)]
    is_grouped = dataset.manifest["split"].get("group") and dataset.kind != "series"  # a series is split in time
    for file, name in [(KEYS_FILE, "keys"), *[(GROUPS_FILE, "groups")] * bool(is_grouped)]:
        np.save(folder / file, np.concatenate([split.array(name) for split in splits if split.has(name)]))
    if (profile := dataset.folder / "train" / "profile.json").is_file():
        shutil.copyfile(profile, folder / profile.name)


def _checkpoints(data: list[str], settings: Settings, sync: WorkerSync) -> Checkpoints | None:
    if not (folder := context().checkpoints):
        return None
    # The devices and the interval may differ between attempts without changing the result.
    decisive = asdict(replace(settings, devices="", checkpoint_seconds=0))
    del decisive["tensorboard"]
    if not settings.deterministic:  # as stored checkpoints have it
        del decisive["deterministic"]
    decisive["precision"] = decisive["precision"].replace("float32", "auto")  # as stored checkpoints have it
    for name in ("model_fn", "loss"):
        if decisive[name]:
            file, function = split_reference(decisive[name])
            decisive[name] = function + fingerprint(Path(file))
    identity = fingerprint_bytes(repr([decisive, data]).encode())[:16]
    return Checkpoints(folder, identity, settings.checkpoint_seconds, sync)


def _portable(trained: Any, kind: Kind, network: Network) -> Any:
    """The model built anew, so that it is float32 and tied to no device."""
    kind.on_gpu = False
    with tf.device("CPU:0"):
        encoded = kind.feature_input() if isinstance(kind, PretrainedKind) else None
        model = build_model(kind, network, "float32", encoded)
        model.set_weights(trained.get_weights())
        return model if encoded is None else build_model(kind, lambda features, _: model(features), "float32")


def _loss(kind: Kind, settings: Settings, split: Split) -> PerExample:
    loss = stock_loss(kind.target, kind.label_smoothing)
    if settings.loss:
        labels = kind.examples(split).gather(np.arange(7) % len(split))[1]
        labels = np.zeros(labels.shape, np.int32) if kind.output_shape else labels
        loss = user_loss(settings.loss, tf.constant(labels), tf.zeros((7, *kind.output_shape, kind.units)))
        loss = mean_per_example(over_labelled_pixels(loss) if kind.output_shape else loss)
    if settings.class_weights != "none":
        weights = settings.class_weights if isinstance(settings.class_weights, dict) else None
        loss = with_class_weights(loss, kind.target, weights)
    return loss
