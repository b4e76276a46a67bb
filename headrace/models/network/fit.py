"""Fitting a network: from a dataset and settings to a trained Keras model, and its export.

`train_network` chooses the devices and the network's configuration, and trains in one stage, or in two if a backbone is
fine-tuned. A stage builds the model, its optimizer, its loss and its batches, and hands them to `training.loop`.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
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
from headrace.kinds.encoding import MODEL_FN, Defaults, Encoding, NetworkConfig
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted
from headrace.models.export import Exported, Scorer, export, score_validation
from headrace.models.manifest import KERAS_FILE
from headrace.models.network.earlier import EarlierNetwork, earlier_network, open_checkpoints
from headrace.models.network.history import NetworkTraining
from headrace.models.network.user_model import user_loss, user_network, user_optimizer
from headrace.models.saved_model import save_keras, without_cudnn
from headrace.models.settings import Precision, Settings
from headrace.tasks.task import PerExample
from headrace.training.devices import (
    WorkerSync,
    deterministic_ops,
    explaining_lost_workers,
    has_fast_bfloat16,
    make_strategy,
    uses_gpus,
)
from headrace.training.input import BatchBlocks, StreamedBlocks
from headrace.training.loop import Trainer, can_compile, worth_compiling, worth_compiling_scores
from headrace.training.monitoring import TensorBoardLogs
from headrace.training.optimization import TrainingSchedule
from headrace.training.streamed_split import StreamedSplit

Network = Callable[[Any, int], Any]  # from the encoded input and the number of output units, to the outputs

_OPTIMIZER_CLASSES = {
    "adam": "Adam",
    "adamw": "Adam",
    "sgd": "SGD",
    "rmsprop": "RMSprop",
    "adagrad": "Adagrad",
    "lion": "Lion",
}

_CLEARLY_WORSE = 1.15  # times the validation loss before fine-tuning


@dataclass(frozen=True)
class TrainedNetwork:
    """A network after training and before export."""

    model: Any  # from stored examples to logits
    encoding: Encoding[Any]
    record: NetworkTraining


def fit_network(dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
    """Train a network and save it in `folder`. Return None on every worker but the chief."""
    trained = train_network(dataset, kind, settings, folder, earlier_network(settings))
    if not trained:
        return None
    exported = export_network(trained.model, trained.encoding, dataset, settings, folder)
    events.summarize(trained.record.in_brief())
    return exported.fitted(trained.record, trained.record.kept_validation)


@explaining_lost_workers()
def train_network(
    dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path, earlier: EarlierNetwork | None
) -> TrainedNetwork | None:
    """Train a network, in two stages if it is fine-tuned. Return None on every worker but the chief."""
    strategy, devices = make_strategy(str(settings.devices))
    sync = WorkerSync(strategy)
    encoding = kind.encoding()
    if settings.backbone:
        encoding = encoding.with_backbone(settings.backbone)
    encoding.on_gpu = uses_gpus(strategy)
    if earlier:
        earlier.require_same_layers(settings)
        if earlier.is_finetuned:
            encoding = encoding.unfrozen()
    encoding.config = _new_config(encoding, settings)
    if earlier:
        encoding.config = earlier.continued_config(encoding.config)

    train_stage = partial(_train_stage, dataset, strategy, sync, devices)
    initialize = earlier.give_weights if earlier else None
    if not settings.finetune or (earlier and earlier.is_finetuned):
        trained = train_stage(encoding, settings, initialize, folder)
    else:
        unfrozen = encoding.unfrozen()
        unfrozen.config = _new_config(unfrozen, settings)
        for_head = replace(settings, epochs=None, batch_size=None, learning_rate=None, patience=None, finetune=False)
        head = train_stage(encoding, for_head, initialize, None)
        head_epochs = count(len(head.record.epochs), "epoch")
        events.note(f"the head has settled after {head_epochs}; now the backbone learns too")
        finetuned = train_stage(unfrozen, settings, partial(_copy_head_weights, head.model), folder)
        trained = _unless_worse(finetuned, head)

    sync.anyone(True)  # no worker leaves while another still needs it
    if not sync.is_chief:
        return None
    return replace(trained, model=_portable_model(trained.model, trained.encoding, settings))


def _new_config(encoding: Encoding[Any], settings: Settings) -> NetworkConfig:
    return encoding.model_fn_config() if settings.model_fn else encoding.stock_config()


def _copy_head_weights(head: Any, whole: Any) -> None:
    """Give the last variables of the `whole` network the weights of the `head` that was trained alone."""
    for variable, weight in zip(whole.variables[-len(head.variables) :], head.variables, strict=True):
        variable.assign(weight.numpy())


def _unless_worse(finetuned: TrainedNetwork, head: TrainedNetwork) -> TrainedNetwork:
    """Return the fine-tuned network, or the head on the frozen backbone where fine-tuning did clear harm."""
    before = head.record.kept_validation
    after = finetuned.record.kept_validation
    if not before or after["loss"] <= _CLEARLY_WORSE * before["loss"]:
        return finetuned
    events.warn(
        f"`finetune` raised the validation loss from {before['loss']:.3g} to {after['loss']:.3g}, so the model keeps "
        "the frozen backbone. A lower `learning_rate` may do better."
    )
    return head


def _train_stage(
    dataset: StoredDataset,
    strategy: Any,
    sync: WorkerSync,
    devices: str,
    encoding: Encoding[Any],
    given: Settings,
    initialize: Callable[[Any], None] | None,
    folder: Path | None,
) -> TrainedNetwork:
    """Build a model and train it. The result's variables still belong to the strategy.

    `given` are the user's settings, before any defaults. `initialize` gives the model its first weights, and `folder`
    gets the TensorBoard logs.
    """
    _check_settings(given, encoding)
    given = replace(given, precision=_choose_precision(given, encoding))
    checkpoints, encoding.config = open_checkpoints(dataset, given, encoding.config, sync)
    settings = _with_defaults(given, encoding.config.defaults)
    keras.utils.set_random_seed(settings.seed)
    with strategy.scope():
        model = _build_model(
            encoding, _choose_network(encoding, settings), settings.precision, encoding.encoded_input()
        )
        if initialize:
            initialize(model)
        optimizer, peak_rate = _optimizer_and_peak_rate(settings)
    settings = replace(settings, learning_rate=peak_rate)
    assert settings.epochs and settings.batch_size and settings.patience is not None
    loss = _make_loss(encoding, settings, dataset["train"])
    augment = encoding.augmenter(settings.augment) if encoding.draws and settings.augment != "none" else None
    schedule = TrainingSchedule(settings.epochs, settings.patience, peak_rate)

    with ExitStack() as stack:
        if settings.deterministic:
            stack.enter_context(deterministic_ops())
        training, validation = stack.enter_context(_open_batches(dataset, encoding, settings))
        if not validation and settings.patience:
            events.note("there is no validation split, so early stopping is off")

        # On a CPU, XLA makes a bfloat16 step about five times slower.
        gains_from_xla = encoding.on_gpu or (encoding.dense and settings.precision != "bfloat16")
        trainer = Trainer(
            strategy,
            model,
            optimizer,
            loss,
            metrics=encoding.kind.task.running_metrics(),
            augment=augment,
            xla=gains_from_xla and can_compile(model) and worth_compiling(strategy, training, schedule),
            scale_loss=settings.precision == "float16",
            members=encoding.config.members,
            xla_scores=not encoding.on_gpu and worth_compiling_scores(validation, schedule),
        )
        if checkpoints:
            stack.enter_context(checkpoints.saving_on_sigterm())
        logs = None
        if sync.is_chief and folder:
            logs = stack.enter_context(TensorBoardLogs(folder / "tensorboard", settings.tensorboard))
        history = trainer.fit(training, validation, schedule, checkpoints, logs)

    record = NetworkTraining(
        settings=replace(settings, batch_size=training.batch_size).recorded(),
        devices=devices,
        parameters=model.count_params(),
        config=encoding.config,
        **asdict(history),
    )
    return TrainedNetwork(model, encoding, record)


def _check_settings(settings: Settings, encoding: Encoding[Any]) -> None:
    """Refuse settings that do not go together, or that do not suit the kind of data."""
    if settings.model_args and not settings.model_fn:
        raise HeadraceError("`model_args` is given, but no model function to pass them to.")
    if settings.augment in ("crop", "flip") and not encoding.augments:
        raise HeadraceError(
            f"`augment` {settings.augment} is for images, and this dataset is of kind {encoding.info.kind}."
        )
    if settings.weight_decay is not None and settings.optimizer != "adamw":
        raise HeadraceError("`weight_decay` is for the optimizer adamw.")


def _choose_precision(settings: Settings, encoding: Encoding[Any]) -> Precision:
    """Return the `precision` setting, or for auto the fastest that suits the network and the devices."""
    if settings.precision != "auto":
        return settings.precision
    if encoding.on_gpu and not encoding.dense:
        return "float16"
    if encoding.gains_from_bfloat16 and has_fast_bfloat16():
        return "bfloat16"
    return "float32"


def _with_defaults(settings: Settings, defaults: Defaults) -> Settings:
    """Fill in the settings that the user left open."""
    left_open = {name: value for name, value in asdict(defaults).items() if getattr(settings, name) is None}
    return replace(settings, **left_open)


def _choose_network(encoding: Encoding[Any], settings: Settings) -> Network:
    """Return the user's model function if there is one, and otherwise the kind's stock network."""
    if not settings.model_fn:
        return encoding.stock_network
    return user_network(
        settings.model_fn,
        settings.model_args,
        encoding.output_shape,
        has_classes=bool(encoding.label.classes),
        has_own_loss=bool(settings.loss),
    )


def _build_model(encoding: Encoding[Any], network: Network, precision: str, encoded: Any = None) -> Any:
    """Put the kind's encoding in front of `network`, in a model that gives float32 logits or standardised values.

    The model takes the stored form, unless `encoded` is given: an Input for what is encoded already.
    """
    stored = encoded
    if encoded is None:
        stored = encoding.stored_input()
        encode = encoding.encode if encoding.config.architecture == MODEL_FN else encoding.stock_input
        with _computing_in(precision if encoding.learns_to_encode else "float32"):
            encoded = encode(stored)
    with _computing_in(precision):
        outputs = network(encoded, encoding.units)
    if outputs.dtype != "float32":
        outputs = keras.ops.cast(outputs, "float32")
    return keras.Model(stored, outputs, name="headrace", dtype="float32")


@contextmanager
def _computing_in(precision: str) -> Iterator[None]:
    previous = keras.config.dtype_policy()
    keras.config.set_dtype_policy(precision if precision == "float32" else f"mixed_{precision}")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous)


def _optimizer_and_peak_rate(settings: Settings) -> tuple[Any, float]:
    """Make the optimizer. Where a user's function sets a rate of its own, that becomes the schedule's peak."""
    peak_rate = settings.learning_rate
    assert peak_rate
    if ":" not in settings.optimizer:
        return _make_optimizer(settings.optimizer, peak_rate, settings.weight_decay or 0), peak_rate
    optimizer = user_optimizer(settings.optimizer, peak_rate)
    user_rate = float(optimizer.learning_rate.numpy())
    if user_rate and not np.isclose(user_rate, peak_rate, atol=0):
        return optimizer, user_rate
    return optimizer, peak_rate


def _make_optimizer(name: str, learning_rate: float, weight_decay: float) -> Any:
    """Make a stock optimizer. Only adamw decays weights, and it spares biases and the parameters of normalisation."""
    options: dict[str, float | None] = {}
    if name == "sgd":
        options["momentum"] = 0.9
    elif name == "adamw":
        options["weight_decay"] = weight_decay or None
    optimizer_class = getattr(keras.optimizers, _OPTIMIZER_CLASSES[name])
    optimizer = optimizer_class(learning_rate=learning_rate, **options)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer


def _make_loss(encoding: Encoding[Any], settings: Settings, split: Split) -> PerExample:
    """Return the task's loss or the user's, times any class weights. The user's is first tried on labels of `split`."""
    task = encoding.kind.task
    loss = task.loss(encoding.config.label_smoothing)
    reference = settings.loss
    if reference:
        _, sample_labels = task.examples(split).gather(np.arange(7) % len(split))
        sample_outputs = tf.zeros((len(sample_labels), *encoding.output_shape, encoding.units))

        def load_and_try(labels: Any) -> PerExample:
            return user_loss(reference, tf.constant(labels), sample_outputs)

        loss = _mean_per_example(task.user_loss(load_and_try, sample_labels))
    if settings.class_weights == "none":
        return loss
    weights = task.class_weights(settings.weights_by_class)
    return lambda labels, outputs: loss(labels, outputs) * tf.gather(weights.astype(np.float32), labels)


def _mean_per_example(loss: PerExample) -> PerExample:
    def averaged(labels: Any, outputs: Any) -> Any:
        values = loss(labels, outputs)
        return tf.reduce_mean(values, axis=list(range(1, values.shape.rank)))

    return averaged


@contextmanager
def _open_batches(
    dataset: StoredDataset, encoding: Encoding[Any], settings: Settings
) -> Iterator[tuple[BatchBlocks, BatchBlocks | None]]:
    """Open the training split, and any validation split, as blocks. `settings` must have their defaults filled in."""
    assert settings.epochs and settings.batch_size
    shuffle = dataset.info.split.shuffle_training
    has_frozen_backbone = encoding.encoded_input() is not None
    if settings.stream and has_frozen_backbone:
        events.note("each worker passes every example through the frozen backbone, and keeps only the features")
    elif settings.stream and not shuffle:
        events.note("the training split is not shuffled, so each worker streams its share in order")

    with ExitStack() as stack:

        def open_blocks(split: Split, augment: str, batch_size: int, seed: int, **options: Any) -> BatchBlocks:
            if isinstance(split, StreamedSplit) and not has_frozen_backbone:
                return StreamedBlocks(split, encoding.kind.task.examples, batch_size, seed, **options)
            examples = stack.enter_context(encoding.examples(split, augment))
            weights = split.weights
            if weights is not None:  # an encoding may give each example several times over, as it is and mirrored
                weights = np.resize(weights, len(examples))
            return BatchBlocks(examples, batch_size, seed, weights=weights, **options)

        training = open_blocks(
            dataset["train"],
            settings.augment,
            settings.batch_size,
            settings.seed,
            shuffle=shuffle,
            draws=encoding.draws,
            varied_epochs=settings.epochs * (1 - encoding.config.unvaried_share),
        )
        validation = None
        validation_split = dataset["validation"] if dataset.has("validation") else None
        if validation_split is not None and len(validation_split):
            batch_size = training.batch_size * (4 if encoding.dense else 1)
            validation = open_blocks(validation_split, "none", batch_size, seed=0, shuffle=False)
        yield training, validation


def _portable_model(trained: Any, encoding: Encoding[Any], settings: Settings) -> Any:
    """Build a trained model anew for prediction: from the stored form, in float32, and tied to no device."""
    encoding.on_gpu = False
    with tf.device("CPU:0"):
        encoded = encoding.encoded_input()
        model = _build_model(encoding, _choose_network(encoding, settings), "float32", encoded)
        model.set_weights(trained.get_weights())
        if encoding.config.members:
            model = keras.Model(model.input, keras.ops.mean(model.output, axis=1), name=model.name)
        if encoded is not None:  # only a head was trained, so the frozen backbone goes in front of it
            return _build_model(encoding, lambda features, _: model(features), "float32")
        return encoding.for_prediction(model, settings.augment)


def export_network(
    model: Any, encoding: Encoding[Any], dataset: StoredDataset, settings: Settings, folder: Path
) -> Exported:
    """Write the SavedModel, and beside it a Keras file with the same calibration that takes the stored form."""
    scorer = network_scorer(model)
    with without_cudnn(model):
        exported = export(scorer, encoding, settings, lambda: score_validation(scorer, encoding, dataset), folder)
    logits = model.outputs[0]
    decision = exported.decision
    if decision and (decision.scale != 1 or decision.offsets):
        logits = keras.layers.Rescaling(decision.scale, decision.offsets or 0.0, name="calibration")(logits)
    answers = encoding.kind.task.keras_outputs(logits)
    save_keras(keras.Model(model.inputs[0], answers, name=model.name), folder / KERAS_FILE)
    return exported


def network_scorer(model: Any) -> Scorer:
    """Wrap a Keras model for export."""
    # Not Keras' `weights`: the graph may also read the state of a layer's random generator.
    variables = [variable.value for variable in model.variables]
    return Scorer(lambda stored: model(stored, training=False), {"weights": variables})
