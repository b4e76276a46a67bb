"""The training loop: many steps in each graph call, under any strategy, for any kind of data."""

import math
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import numpy as np
import tensorflow as tf

from headrace import events
from headrace.errors import HeadraceError
from headrace.kinds.encoding import Augment
from headrace.tasks.task import PerExample
from headrace.training.checkpoints import Checkpoints, History, State
from headrace.training.input import BatchBlocks
from headrace.training.monitoring import TensorBoardLogs, report_loss
from headrace.training.optimization import TrainingSchedule, unscaled


class Trainer:
    """Trains a Keras model, a whole block of batches in each graph call.

    The model and the optimiser must have been made in the strategy's scope. With `members`, the model's outputs have a
    second axis for an ensemble. Each member learns alone, and their mean is scored. `xla` compiles the training steps,
    and `xla_scores` the validation steps as well.
    """

    def __init__(
        self,
        strategy: Any,
        model: Any,
        optimizer: Any,
        loss: PerExample,
        metrics: dict[str, PerExample] | None = None,
        augment: Augment | None = None,
        xla: bool = False,
        scale_loss: bool = False,
        members: int = 0,
        xla_scores: bool = False,
    ) -> None:
        self._strategy = strategy
        self._model = model
        self._optimizer = optimizer
        self._has_own_schedule = not isinstance(optimizer.get_config()["learning_rate"], float)
        self._loss = loss
        self._metrics = metrics or {}
        self._augment = augment
        self._members = members
        self._scale_loss = scale_loss
        self._score_names = ["loss", *self._metrics]
        with strategy.scope():
            optimizer.build(model.trainable_variables)
        self._xla = xla
        self._train_block = self._compile(self._train_step, xla)
        self._score_block = self._compile(self._score_step, xla and xla_scores)

    def fit(
        self,
        training: BatchBlocks,
        validation: BatchBlocks | None,
        schedule: TrainingSchedule,
        checkpoints: Checkpoints | None = None,
        logs: TensorBoardLogs | None = None,
    ) -> History:
        """Train until the schedule ends. With early stopping, the model is left with its best weights."""
        variables = [*self._model.variables, *self._optimizer.variables]
        restored = checkpoints.restore(variables) if checkpoints else None
        state = restored or State(schedule)
        schedule = state.schedule
        history = state.history
        throughput = _Throughput()
        with ExitStack() as streams:
            blocks = streams.enter_context(training.distribute(self._strategy, state.block))
            validation_blocks = streams.enter_context(validation.distribute(self._strategy)) if validation else None
            while len(history.epochs) < schedule.epochs and not schedule.exhausted:
                began = time.perf_counter()
                block = next(blocks)
                waited = time.perf_counter() - began
                self._train_one_block(training, block, state)
                examples = int(training.batch_sizes(state.block).sum())
                throughput.add(history, examples, time.perf_counter() - began, waited)
                state.block += 1
                if state.block % training.blocks_per_epoch == 0:
                    scores = self._score(validation, validation_blocks) if validation else {}
                    self._end_epoch(state, training, scores)
                    if logs:
                        logs.show(history)
                if checkpoints:
                    checkpoints.save_if_due(state, variables)
        if logs:  # a training that resumes at its end has shown nothing yet
            logs.show(history)
        if state.best_weights:
            self._model.set_weights(state.best_weights)
        else:
            history.best_epoch = len(history.epochs)
        return history

    def _train_one_block(self, training: BatchBlocks, block: Any, state: State) -> None:
        schedule = state.schedule
        epoch, block_in_epoch = divmod(state.block, training.blocks_per_epoch)
        first_step = epoch * training.steps_per_epoch + block_in_epoch * training.steps_per_block
        rates = schedule.rates(first_step + np.arange(training.steps_per_block), training.steps_per_epoch)
        batch_sizes = training.batch_sizes(block_in_epoch)
        arguments = _block_arguments(block, batch_sizes, rates, state.loss_scale.value)
        *sums, overflows = self._call(training=True, arguments=arguments)
        if self._scale_loss:
            steps = int(np.count_nonzero(batch_sizes))
            state.loss_scale.observe(overflows / self._strategy.num_replicas_in_sync, steps)
        state.totals = np.add(state.totals or 0.0, sums, dtype=np.float64).tolist()
        _require_finite(state.totals[0], "training", epoch + 1)

        message = f"epoch {epoch + 1} of at most {schedule.epochs}"
        if state.history.epochs:
            message += f": {_in_words(state.history.epochs[-1])}"
        epochs_done = (state.block + 1) / training.blocks_per_epoch
        events.progress(epochs_done, schedule.epochs, message)

    def _end_epoch(self, state: State, training: BatchBlocks, scores: dict[str, float]) -> None:
        """Add the epoch to the history, and keep the weights if its validation `scores` are the best so far."""
        epoch = len(state.history.epochs) + 1
        row = {
            name: total / len(training.examples) for name, total in zip(self._score_names, state.totals, strict=True)
        }
        row |= {f"val_{name}": value for name, value in scores.items()}
        state.totals = []
        state.history.epochs.append({"epoch": epoch, **row})
        print(f"epoch {epoch}: {_in_words(row)}")
        if scores:
            _require_finite(scores["loss"], "validation", epoch)
            report_loss("network", epoch, scores["loss"])
            if state.schedule.patience and state.schedule.observe(scores["loss"]):
                state.history.best_epoch = epoch
                state.best_weights = self._model.get_weights()

    def _call(self, training: bool, arguments: tuple[Any, ...]) -> Any:
        """Run the graph that trains on a block, or the one that scores it. Do without XLA if that fails."""
        run_block = self._train_block if training else self._score_block
        try:
            return run_block(*arguments).numpy()
        except (tf.errors.InvalidArgumentError, tf.errors.UnimplementedError):
            if not self._xla:
                raise
        events.note("XLA cannot compile this model, so it trains without")
        self._xla = False
        self._train_block = self._compile(self._train_step, xla=False)
        self._score_block = self._compile(self._score_step, xla=False)
        return self._call(training, arguments)

    def _score(self, validation: BatchBlocks, blocks: Any) -> dict[str, float]:
        """Return the mean loss and metrics over one pass through the validation split."""
        totals = np.zeros(len(self._score_names))
        for block in range(validation.blocks_per_epoch):
            batch_sizes = validation.batch_sizes(block)
            # Scoring reads neither the rates nor the scale, but its graph takes the same arguments.
            arguments = _block_arguments(next(blocks), batch_sizes, rates=batch_sizes, scale=1)
            totals += self._call(training=False, arguments=arguments)[:-1]
        means = totals / len(validation.examples)
        return dict(zip(self._score_names, means.tolist(), strict=True))

    def _compile(self, step: Callable[..., Any], xla: bool) -> Any:
        """Make a graph that runs `step` over a block's batches, and sums the loss, the metrics and the overflows.

        Each replica keeps its sums on its own device until the block ends, so no step waits for the host.
        """

        def run_block(block: Any, steps: Any, sizes: Any, rates: Any, scale: Any) -> Any:
            def body(number: Any, totals: Any) -> Any:
                if step == self._train_step and not self._has_own_schedule:
                    self._optimizer.learning_rate.assign(rates[number])
                return number + 1, self._strategy.run(step, args=(block, number, sizes[number], scale, totals))

            start = (0, self._strategy.run(lambda: tf.zeros(len(self._score_names) + 1)))
            _, totals = tf.while_loop(lambda number, _: number < steps, body, start, parallel_iterations=1)
            return self._strategy.reduce("SUM", totals, axis=None)

        # Autograph would rewrite our own code for nothing; Keras applies it to the user's layers itself.
        return tf.function(run_block, jit_compile=xla, autograph=False)

    def _train_step(self, block: Any, number: Any, batch_size: Any, scale: Any, totals: Any) -> Any:
        """Learn from batch `number` of a replica's share, and return `totals` with that batch's sums added."""
        features, labels, weights, draws = (part[number] for part in block)
        if self._augment:
            features, labels = self._augment(features, labels, draws)
        with tf.GradientTape() as tape:
            outputs = self._model(features, training=True)
            losses = self._member_losses(labels, outputs) if self._members else self._loss(labels, outputs)
            # Gradients are summed over replicas, so each divides by the size of the global batch.
            objective = tf.reduce_sum(losses * weights) / batch_size
            if self._model.losses:
                penalties = [tf.reduce_sum(tf.cast(penalty, tf.float32)) for penalty in self._model.losses]
                objective += tf.add_n(penalties) / self._strategy.num_replicas_in_sync
            if self._scale_loss:
                scale /= 2 ** totals[-1]  # halved for each overflow so far in this block
                objective *= scale
        variables = self._model.trainable_variables
        gradients = tape.gradient(objective, variables)
        overflow = 0.0
        if self._scale_loss:
            gradients, overflow = unscaled(gradients, scale)
        self._optimizer.apply_gradients(zip(gradients, variables, strict=True))
        return totals + self._sums(losses, labels, self._ensemble_mean(outputs), weights, overflow)

    def _score_step(self, block: Any, number: Any, batch_size: Any, scale: Any, totals: Any) -> Any:
        features, labels, weights, _ = (part[number] for part in block)
        outputs = self._ensemble_mean(self._model(features, training=False))
        return totals + self._sums(self._loss(labels, outputs), labels, outputs, weights, 0.0)

    def _member_losses(self, labels: Any, outputs: Any) -> Any:
        """Return each example's loss as the mean of the losses that the ensemble's members have alone."""
        losses = self._loss(tf.repeat(labels, self._members, axis=0), tf.reshape(outputs, (-1, outputs.shape[-1])))
        return tf.reduce_mean(tf.reshape(losses, (-1, self._members)), axis=1)

    def _ensemble_mean(self, outputs: Any) -> Any:
        return tf.reduce_mean(outputs, axis=1) if self._members else outputs

    def _sums(self, losses: Any, labels: Any, outputs: Any, weights: Any, overflow: Any) -> Any:
        """Return a batch's weighted sums of the loss and of each metric, and then its overflow count."""
        values = tf.stack([losses, *(metric(labels, outputs) for metric in self._metrics.values())])
        return tf.concat([tf.reduce_sum(values * weights, axis=1), [overflow]], axis=0)


def _block_arguments(block: Any, batch_sizes: np.ndarray, rates: np.ndarray, scale: float) -> tuple[Any, ...]:
    """Convert the arguments of a block's graph to arrays of fixed types, so that it is traced only once."""
    steps = np.array(np.count_nonzero(batch_sizes), np.int32)
    return block, steps, batch_sizes.astype(np.float32), rates.astype(np.float32), np.array(scale, np.float32)


class _Throughput:
    """Measures the examples a second, and the share of time that is spent waiting for them."""

    def __init__(self) -> None:
        self._blocks = 0
        self._totals = np.zeros(3)

    def add(self, history: History, examples: int, seconds: float, waited: float) -> None:
        """Count one more block, and update the figures in `history`."""
        self._blocks += 1
        if self._blocks == 2:  # the first block also compiled, so it counts only until there is a second
            self._totals = np.zeros(3)
        self._totals += [examples, seconds, waited]
        total_examples, total_seconds, total_waited = self._totals
        history.examples_per_second = float(total_examples / total_seconds)
        history.input_wait = float(total_waited / total_seconds)


def _require_finite(loss: float, split: str, epoch: int) -> None:
    if not math.isfinite(loss):
        raise HeadraceError(
            f"the {split} loss became non-finite ({loss}) in epoch {epoch}, so training stopped. "
            "Lower `learning_rate`, or check the model and the loss for a division by zero or log(0)."
        )


def _in_words(row: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in row.items() if name != "epoch")


def can_compile(model: Any) -> bool:
    """Say whether XLA supports every layer. Those that use cuDNN's recurrent ops say that it does not."""
    return all(layer.supports_jit for layer in model._flatten_layers())


def worth_compiling(strategy: Any, training: BatchBlocks, schedule: TrainingSchedule) -> bool:
    """Say whether the training is long enough to gain from XLA.

    XLA about halves a dense network's step on one device, but first takes about a second. That is won back after
    450 to 1,000 steps, the sooner the wider the table. This is a rule and not a trial, so that the same settings always
    give the same weights.
    """
    return bool(strategy.num_replicas_in_sync == 1 and _likely_epochs(schedule) * training.steps_per_epoch >= 750)


def worth_compiling_scores(validation: BatchBlocks | None, schedule: TrainingSchedule) -> bool:
    """Say whether validation gains from XLA. On a CPU, compiling costs about what it saves on 100,000 examples."""
    return validation is not None and _likely_epochs(schedule) * len(validation.examples) >= 200_000


def _likely_epochs(schedule: TrainingSchedule) -> int:
    if not schedule.patience:
        return schedule.epochs
    return min(schedule.epochs, 2 * schedule.patience)
