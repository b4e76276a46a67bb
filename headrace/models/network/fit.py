"""From settings and a dataset to a trained, exported network."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.errors import HeadraceError, count
from headrace.kinds.encoding import Encoding
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted
from headrace.models.network.batches import open_batches
from headrace.models.network.building import Network, build_model, make_optimizer
from headrace.models.network.earlier import EarlierNetwork, earlier_network
from headrace.models.network.export import export_network
from headrace.models.network.history import NetworkTraining
from headrace.models.network.user_model import user_loss, user_network, user_optimizer
from headrace.models.settings import Settings
from headrace.runtime.run_context import context
from headrace.tasks.task import PerExample
from headrace.training.checkpoints import Checkpoints
from headrace.training.devices import deterministic_ops, has_fast_bfloat16, make_strategy, uses_gpus
from headrace.training.loop import Trainer, can_compile, worth_compiling, worth_compiling_scores
from headrace.training.schedule import Schedule
from headrace.training.tensorboard import TensorBoardLogs
from headrace.training.worker_sync import WorkerSync, explaining_lost_workers

_WORSE = 1.15


@dataclass(frozen=True)
class TrainedNetwork:
    model: Any  # from stored examples to logits
    encoding: Encoding[Any]
    record: NetworkTraining


def fit_network(dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
    if not (trained := train_network(dataset, kind, settings, folder, earlier_network(settings))):
        return None
    exported = export_network(trained.model, trained.encoding, dataset, settings, folder)
    events.summarize(trained.record.in_brief())
    return exported.fitted(trained.record, trained.record.kept_validation)


@explaining_lost_workers()
def train_network(
    dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path, earlier: EarlierNetwork | None
) -> TrainedNetwork | None:
    """None on every worker but the chief."""
    strategy, devices = make_strategy(str(settings.devices))
    sync = WorkerSync(strategy)
    encoding = kind.encoding().with_backbone(settings.backbone) if settings.backbone else kind.encoding()
    encoding.on_gpu = uses_gpus(strategy)
    if earlier:
        earlier.configure(encoding, settings)
    elif settings.model_fn or (encoding.recipe > 1 and _has_first_recipe_checkpoint(dataset, kind, settings, sync)):
        encoding.recipe = 1
    stage = partial(_train_stage, dataset, strategy, sync, devices)
    start = earlier.give_weights if earlier else None
    if not settings.finetune:
        trained = stage(encoding, settings, start, folder)
    elif earlier and earlier.training.settings.get("finetune"):
        trained = stage(encoding.unfrozen(), settings, start, folder)
    else:
        whole = encoding.unfrozen()
        usual = replace(settings, epochs=None, batch_size=None, learning_rate=None, patience=None, finetune=False)
        head = stage(encoding, usual, start, None)
        events.note(
            f"the head has settled after {count(len(head.record.epochs), 'epoch')}; now the backbone learns too"
        )
        trained = stage(whole, settings, partial(_continue_from, head.model), folder)
        trained = _unless_worse(trained, head)
    sync.anyone(True)  # nobody leaves while another still needs it
    return replace(trained, model=_portable(trained.model, trained.encoding, settings)) if sync.is_chief else None


def _continue_from(head: Any, whole: Any) -> None:
    for variable, weight in zip(whole.variables[-len(head.variables) :], head.variables, strict=True):
        variable.assign(weight.numpy())


def _unless_worse(finetuned: TrainedNetwork, head: TrainedNetwork) -> TrainedNetwork:
    """The fine-tuned network, or the head on the frozen backbone where fine-tuning did clear harm."""
    before, after = head.record.kept_validation, finetuned.record.kept_validation
    if not before or after["loss"] <= _WORSE * before["loss"]:
        return finetuned
    events.warn(
        f"`finetune` raised the validation loss from {before['loss']:.3g} to {after['loss']:.3g}, so the model keeps "
        "the frozen backbone. A lower `learning_rate` may do better."
    )
    return head


def _network(encoding: Encoding[Any], settings: Settings) -> Network:
    if settings.model_fn:
        has_classes = bool(encoding.label.classes)
        return user_network(
            settings.model_fn, settings.model_args, encoding.output_shape, has_classes, bool(settings.loss)
        )
    return encoding.stock_network


def _train_stage(
    dataset: StoredDataset,
    strategy: Any,
    sync: WorkerSync,
    devices: str,
    encoding: Encoding[Any],
    given: Settings,
    start: Callable[[Any], None] | None,
    folder: Path | None,
) -> TrainedNetwork:
    """Its model is still the strategy's. `start` gives that its first weights, and `folder` gets the logs."""
    keras.utils.set_random_seed(given.seed)
    settings = _with_defaults(given, encoding)
    peak = settings.learning_rate
    assert peak

    with strategy.scope():
        model = build_model(encoding, _network(encoding, settings), settings.precision, encoding.encoded_input())
        if start:
            start(model)
        if ":" in settings.optimizer:
            optimizer = user_optimizer(settings.optimizer, peak)
            if not np.isclose(
                rate := float(optimizer.learning_rate.numpy()), peak, atol=0
            ):  # the function's own rate holds
                settings = replace(settings, learning_rate=rate or peak)
        else:
            optimizer = make_optimizer(settings.optimizer, peak, settings.weight_decay or 0)
    assert settings.epochs and settings.batch_size and settings.learning_rate and settings.patience is not None
    loss = _loss(encoding, settings, dataset["train"])
    augment = encoding.augmenter(settings.augment) if encoding.draws and settings.augment != "none" else None
    schedule = Schedule(settings.epochs, settings.patience, settings.learning_rate)

    with ExitStack() as stack:
        if settings.deterministic:
            stack.enter_context(deterministic_ops())
        training, validation = stack.enter_context(open_batches(dataset, encoding, settings))
        if not validation and settings.patience:
            events.note("there is no validation split, so early stopping is off")

        # On a CPU, XLA makes a bfloat16 step about five times slower.
        suits_xla = (encoding.on_gpu or (encoding.dense and settings.precision != "bfloat16")) and can_compile(model)
        xla, scale_loss = suits_xla and worth_compiling(strategy, training, schedule), settings.precision == "float16"
        metrics = encoding.kind.task.running_metrics()
        xla_scores = not encoding.on_gpu and worth_compiling_scores(validation, schedule)
        trainer = Trainer(
            strategy, model, optimizer, loss, metrics, augment, xla, scale_loss, encoding.members, xla_scores
        )
        checkpoints = logs = None
        if place := context().checkpoints:
            identity = _identity(dataset, encoding, given)
            checkpoints = Checkpoints(place, identity, settings.checkpoint_seconds, sync)
            stack.enter_context(checkpoints.saving_on_sigterm())
        if sync.is_chief and folder:
            stack.enter_context(logs := TensorBoardLogs(folder / "tensorboard", settings.tensorboard))
        history = trainer.fit(training, validation, schedule, checkpoints, logs.show if logs else lambda _: None)

    record = NetworkTraining(
        settings=replace(settings, batch_size=training.batch_size).recorded(),
        devices=devices,
        parameters=model.count_params(),
        recipe=encoding.recipe,
        sized_for=encoding.training_examples,
        **asdict(history),
    )
    return TrainedNetwork(model, encoding, record)


def _identity(dataset: StoredDataset, encoding: Encoding[Any], given: Settings) -> str:
    settings = replace(_with_defaults(given, encoding), weight_decay=given.weight_decay)
    recipe = [f"recipe {encoding.recipe}"] if encoding.recipe > 1 else []
    return settings.checkpoint_identity([*dataset.learnt_fingerprints, *recipe])


def _has_first_recipe_checkpoint(dataset: StoredDataset, kind: Kind[Any], given: Settings, sync: WorkerSync) -> bool:
    """A training that began with the first recipe ends with it."""
    if not (place := context().checkpoints):
        return sync.anyone(False)
    (first := kind.encoding()).recipe = 1
    return sync.anyone(Checkpoints(place, _identity(dataset, first, given), 0).exist)


def _with_defaults(settings: Settings, encoding: Encoding[Any]) -> Settings:
    if settings.model_args and not settings.model_fn:
        raise HeadraceError("`model_args` is given, but no model function to pass them to.")
    if settings.augment in ("crop", "flip") and not encoding.augments:
        raise HeadraceError(
            f"`augment` {settings.augment} is for images, and this dataset is of kind {encoding.info.kind}."
        )
    if settings.weight_decay is not None and settings.optimizer != "adamw":
        raise HeadraceError("`weight_decay` is for the optimizer adamw.")
    if settings.precision == "auto":
        if encoding.on_gpu and not encoding.dense:
            settings = replace(settings, precision="float16")
        else:
            is_faster = encoding.gains_from_bfloat16 and has_fast_bfloat16()
            settings = replace(settings, precision="bfloat16" if is_faster else "float32")
    names = ("epochs", "batch_size", "learning_rate", "patience", "weight_decay")
    return replace(
        settings, **{name: getattr(encoding.defaults(), name) for name in names if getattr(settings, name) is None}
    )


def _loss(encoding: Encoding[Any], settings: Settings, split: Split) -> PerExample:
    task = encoding.kind.task
    loss = task.loss(encoding.label_smoothing)
    if reference := settings.loss:
        labels = task.examples(split).gather(np.arange(7) % len(split))[1]
        outputs = tf.zeros((len(labels), *encoding.output_shape, encoding.units))
        loss = _mean_per_example(task.user_loss(lambda each: user_loss(reference, tf.constant(each), outputs), labels))
    if settings.class_weights == "none":
        return loss
    weights = task.class_weights(settings.weights_by_class)
    return lambda labels, outputs: loss(labels, outputs) * tf.gather(weights.astype(np.float32), labels)


def _mean_per_example(loss: PerExample) -> PerExample:
    def averaged(labels: Any, outputs: Any) -> Any:
        values = loss(labels, outputs)
        return tf.reduce_mean(values, axis=list(range(1, values.shape.rank)))

    return averaged


def _portable(trained: Any, encoding: Encoding[Any], settings: Settings) -> Any:
    """The model built anew, so that it is float32 and tied to no device."""
    encoding.on_gpu = False
    with tf.device("CPU:0"):
        encoded = encoding.encoded_input()
        model = build_model(encoding, _network(encoding, settings), "float32", encoded)
        model.set_weights(trained.get_weights())
        if encoding.members:
            model = keras.Model(model.input, keras.ops.mean(model.output, axis=1), name=model.name)
        if encoded is not None:
            return build_model(encoding, lambda features, _: model(features), "float32")
        return encoding.for_prediction(model, settings.augment)
