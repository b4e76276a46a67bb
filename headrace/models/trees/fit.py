"""Fitting gradient-boosted trees with LightGBM.

A model is the weighted sum of a few forests, each fitted with a preset of LightGBM's parameters and weighed on the
validation split. It keeps the forests in LightGBM's text format, and is exported as TensorFlow ops.
"""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import lightgbm
import numpy as np
import polars as pl
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.errors import HeadraceError, listing, shorten
from headrace.kinds.encoding import Encoding
from headrace.kinds.kind import Kind
from headrace.models.algorithm import Fitted
from headrace.models.export import Scorer, blend_weights, export, mean_loss, score_validation, validation_metrics
from headrace.models.manifest import parse_training
from headrace.models.settings import Settings
from headrace.models.trained import load_model
from headrace.models.trees.forest import Forest, Tree, read_trees
from headrace.models.trees.history import FORESTS_FOLDER, MAX_TREES, ForestRecord, TreesTraining, why_no_trees
from headrace.runtime.workers import Team
from headrace.training.devices import share_gpu_memory
from headrace.training.monitoring import report_loss

_COMMON = {
    "learning_rate": 0.03,
    "num_leaves": 31,
    "max_depth": 8,
    "min_data_in_leaf": 10,
    "min_data_per_group": 30,
    "feature_fraction": 0.4,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "lambda_l2": 1,
    "cat_smooth": 20,
    "max_bin": 1_023,
}
# No one shape of tree suits every table, and these three make different mistakes.
_SHAPES: dict[str, dict[str, Any]] = {
    "deep": {},
    "shallow": {"learning_rate": 0.06, "num_leaves": 12, "max_depth": 4, "min_data_in_leaf": 5, "lambda_l2": 5},
    "randomised": {
        "extra_trees": True,
        "learning_rate": 0.05,
        "min_data_in_leaf": 3,
        "feature_fraction": 0.7,
        "lambda_l2": 3,
    },
}
_PRESETS = {name: _COMMON | shape for name, shape in _SHAPES.items()}
_QUICK = _COMMON | {"learning_rate": 0.1, "max_bin": 255, "min_data_in_leaf": 5}
# Where `num_iterations` is not given, the validation split decides within this.
_MOST_ROUNDS = 3_000
_MOST_QUICK_ROUNDS = 1_000
# The rate is LightGBM's own. Its bins of three values would join classes that lie apart in a small table.
_UNLESS_GIVEN = {"learning_rate": 0.1, "min_data_in_bin": 1}
_SAME_EVERY_TIME = {"deterministic": True, "force_col_wise": True, "verbose": -1}
# These two are divided by the learning rate, to give a number of rounds.
_PATIENCE = 4
_LENGTH_WITHOUT_VALIDATION = 12
_REPORT_EVERY = 20
_CELLS_PER_THREAD = 200_000

# Data beyond either of these gets one quick forest.
_QUICK_FROM = 30_000_000  # rows times columns times outputs
_QUICK_FROM_OUTPUTS = 10
_CELLS_AT_ONCE = 4_000_000
_CURVE_POINTS = 100
_MOST_EAGER_LEAVES = 250_000  # rows times trees

_FOR_NETWORKS = ("epochs", "batch_size", "patience", "precision", "optimizer", "weight_decay", "augment", "tensorboard")


@dataclass(frozen=True)
class Forests:
    """The forests of one model: their records, and by file name the text of their trees."""

    records: list[ForestRecord]
    texts: dict[str, str]
    columns: str

    @classmethod
    def read(cls, folder: Path, training: TreesTraining) -> "Forests":
        """Read the forests that `training` lists from a model's folder."""
        names = [name for forest in training.forests for name in forest.files]
        try:
            texts = {name: (folder / FORESTS_FOLDER / Path(name).name).read_text() for name in names}
        except OSError as error:
            raise HeadraceError(f"the model in {folder} is damaged: {error}") from None
        return cls(training.forests, texts, training.columns)

    def record(self, settings: dict[str, Any]) -> TreesTraining:
        """Return the manifest's record of these forests, which were trained with `settings`."""
        return TreesTraining(settings=settings, forests=self.records, columns=self.columns)

    def write(self, folder: Path) -> None:
        """Write the trees' text files into a model's folder."""
        (folder / FORESTS_FOLDER).mkdir(parents=True, exist_ok=True)
        for name, text in self.texts.items():
            (folder / FORESTS_FOLDER / Path(name).name).write_text(_without_ranges(text))

    def trees(self, first_output: int) -> Iterator[Tree]:
        """Yield every tree, with its forest's weight and the number of the model's output that it adds to."""
        for record in self.records:
            for output, name in enumerate(record.files, first_output):
                for tree in read_trees(self.texts[name]):
                    yield replace(tree, output=tree.output + output, weight=record.weight)

    def scorer(self, encoding: Encoding[Any]) -> Scorer:
        """Return the weighted sum of the forests as TensorFlow ops on stored examples."""
        forest = Forest(list(self.trees(_first_output(encoding))), encoding.units)

        def score(stored: Any) -> Any:
            tree_input = encoding.tree_input(stored)
            assert tree_input
            scores = forest(tree_input.columns)
            if tree_input.scale is not None:
                scores = scores * tree_input.scale
            if tree_input.start is not None:
                scores = scores + tree_input.start
            return scores

        score_in_graph = tf.function(score, autograph=False, reduce_retracing=True)

        def call(stored: Any) -> Any:
            # Tracing takes longer than scoring a few rows, and what is being traced already needs no graph of its own.
            is_large = tf.executing_eagerly() and len(stored) * forest.trees > _MOST_EAGER_LEAVES
            return score_in_graph(stored) if is_large else score(stored)

        return Scorer(call, {"forest": forest.variables})


@dataclass(frozen=True)
class _Examples:
    """A split's examples, as the arrays that LightGBM takes."""

    columns: np.ndarray
    labels: np.ndarray
    start: np.ndarray | None  # the scores to go on from
    weights: np.ndarray | None
    scale: np.ndarray | None = None  # what the trees' scores are multiplied by

    def for_output(self, output: int, label_column: int, power: int) -> "_Examples":
        """Return the examples from which to fit one output of several.

        With a `scale`, the labels come in its units, and the weights make an error to this `power` count as it does
        in the task's loss.
        """
        labels = self.labels[:, label_column].copy()
        start = None if self.start is None else self.start[:, output].copy()
        if self.scale is None or start is None:
            return _Examples(self.columns, labels, start, self.weights)
        error_units = self.labels[:, -1]
        weights = (self.scale / error_units) ** power
        if self.weights is not None:
            weights = weights * self.weights
        return _Examples(self.columns, (labels - start) / self.scale, np.zeros(len(labels)), weights / weights.mean())


@dataclass(frozen=True)
class _Boosted:
    """What one call of LightGBM has fitted."""

    text: str  # the trees, in LightGBM's text format
    validation: np.ndarray  # raw scores, without the start
    losses: list[float]  # on the validation split, after each round


def fit_trees(dataset: StoredDataset, kind: Kind[Any], settings: Settings, folder: Path) -> Fitted | None:
    """Fit forests and save them in `folder`. Return None on every worker but the chief."""
    share_gpu_memory()
    encoding = kind.encoding()
    reason = why_no_trees(encoding)
    if reason:
        raise HeadraceError(f"{reason}. Use the algorithm network.")
    if not Team.current().is_chief:
        return None
    unused = settings.changed(_FOR_NETWORKS)
    if unused:
        events.warn(f"{listing(unused, 10)}: only for a network, and so without effect on trees.")

    earlier = None
    if settings.start_from:
        model = load_model(settings.start_from)
        earlier = Forests.read(model.folder, parse_training(TreesTraining, model.info.training))
    forests = fit_forests(dataset, encoding, settings, earlier)
    forests.write(folder)

    scorer = forests.scorer(encoding)
    scored = score_validation(scorer, encoding, dataset)
    exported = export(scorer, encoding, settings, lambda: scored, folder)
    record = forests.record(settings.recorded())
    events.summarize(record.in_brief())
    return exported.fitted(record, validation_metrics(kind.task, scored))


def fit_forests(
    dataset: StoredDataset, encoding: Encoding[Any], settings: Settings, earlier: Forests | None
) -> Forests:
    """Fit a forest for each preset and weigh them. They join any `earlier` ones, and learn what those get wrong."""
    base = earlier or Forests([], {}, encoding.tree_columns)
    if base.columns != encoding.tree_columns:
        raise HeadraceError("the trees to start from split on other columns than this Headrace makes. Train new ones.")
    if sum(record.trees for record in base.records) > MAX_TREES:
        raise HeadraceError(f"the model to start from has grown past {MAX_TREES:,} trees. Train a new one.")
    earlier_scorer = earlier.scorer(encoding) if earlier else None
    first_output = _first_output(encoding)

    with ExitStack() as stack:
        scratch = stack.enter_context(tempfile.TemporaryFile())
        training, categorical = _read_examples(dataset["train"], encoding, settings, earlier_scorer, scratch)
        if dataset.has("validation") and len(dataset["validation"]):
            scratch = stack.enter_context(tempfile.TemporaryFile())
            validation, _ = _read_examples(dataset["validation"], encoding, settings, earlier_scorer, scratch)
        else:
            events.note("there is no validation split, so the trees get a fixed number of rounds")
            validation = _Examples(training.columns[:0], training.labels[:0], None, None)
        fitted = {}
        for name, preset in _forest_presets(settings, training, encoding.units - first_output).items():
            seeded = preset | {"seed": settings.seed % 2**31}
            fitted[name] = _boost_outputs(name, seeded, encoding, training, validation, categorical)

    def validation_loss(blend: np.ndarray) -> float:
        return mean_loss(encoding.kind.task, validation.labels, blend, validation.weights)

    outputs = [_validation_outputs(parts, validation, encoding.units, first_output) for parts in fitted.values()]
    return _with_new_forests(base, fitted, blend_weights(outputs, validation_loss))


def _read_examples(
    split: Split, encoding: Encoding[Any], settings: Settings, earlier: Scorer | None, scratch: IO[bytes]
) -> tuple[_Examples, tuple[int, ...]]:
    """Encode a split for LightGBM. Return its examples, and the numbers of the categorical columns.

    The columns are mapped from the `scratch` file: LightGBM keeps only a byte or two of each cell in memory.
    """
    task = encoding.kind.task
    examples = task.examples(split)
    first_features, _ = examples.gather(np.zeros(1, np.int64))
    batch_size = 1 + _CELLS_AT_ONCE // max(1_000, first_features.size)
    label_batches = []
    start_batches = []
    scale_batches = []
    for offset in range(0, len(split), batch_size):
        features, batch_labels = examples.gather(np.arange(offset, min(offset + batch_size, len(split))))
        stored = tf.constant(features)
        tree_input = encoding.tree_input(stored)
        assert tree_input
        scratch.write(tree_input.columns.numpy().tobytes())
        label_batches.append(batch_labels)
        if tree_input.scale is not None:
            scale_batches.append(tree_input.scale.numpy()[:, 0])
        batch_start = earlier.call(stored) if earlier else tree_input.start
        if batch_start is not None:
            for_each_output = np.broadcast_to(batch_start, (len(batch_labels), encoding.units))
            start_batches.append(for_each_output[:, _first_output(encoding) :])
    scratch.flush()

    assert tree_input
    columns = np.asarray(np.memmap(scratch, np.float32, "r", shape=(len(split), tree_input.columns.shape[1])))
    labels = np.concatenate(label_batches)
    start = np.concatenate(start_batches) if start_batches else None
    scale = np.concatenate(scale_batches) if scale_batches else None
    weights = split.weights
    if settings.class_weights != "none":
        class_weights = task.class_weights(settings.weights_by_class)[labels]
        weights = class_weights if weights is None else class_weights * weights
    if weights is not None:
        weights = weights / weights.mean()
    return _Examples(columns, labels, start, weights, scale), tree_input.categorical


def _forest_presets(settings: Settings, training: _Examples, outputs: int) -> dict[str, dict[str, Any]]:
    """Return LightGBM's parameters for each forest: the user's, a quick one for large data, or the usual three."""
    is_large = training.columns.size * outputs > _QUICK_FROM or outputs > _QUICK_FROM_OUTPUTS
    given: dict[str, Any] = {"most_rounds": _MOST_QUICK_ROUNDS if is_large else _MOST_ROUNDS}
    if settings.learning_rate and settings.algorithm == "trees":
        given["learning_rate"] = settings.learning_rate
    if settings.tree_args:
        if "bagging_fraction" in settings.tree_args:  # which LightGBM ignores without a frequency
            given["bagging_freq"] = 1
        return {"own": given | settings.tree_args}
    presets = {"quick": _QUICK} if is_large else _PRESETS
    return {name: preset | given for name, preset in presets.items()}


def _boost_outputs(
    name: str,
    preset: dict[str, Any],
    encoding: Encoding[Any],
    training: _Examples,
    validation: _Examples,
    categorical: tuple[int, ...],
) -> list[_Boosted]:
    """Fit one forest's trees for every output. LightGBM fits all classes together, but one tag or number at a time."""
    task_objective = encoding.kind.task.objective
    units = encoding.units
    if task_objective == "softmax":
        for_classes = {"objective": "multiclass", "num_class": units} if units > 2 else {"objective": "binary"}
        return [_boost(name, preset | for_classes, training, validation, categorical)]

    # The outputs are one for each column of the labels, and then as many again for each quantile.
    objectives: list[dict[str, Any]] = [{"objective": "binary" if task_objective == "sigmoid" else "regression"}]
    objectives += [{"objective": "quantile", "alpha": level} for level in encoding.label.quantiles]
    label_columns = units // len(objectives)
    parts = []
    for output in range(units):
        objective_index, label_column = divmod(output, label_columns)
        power = 2 if objective_index == 0 else 1  # a mean's loss squares the error, and a quantile's does not
        part = _boost(
            name if units == 1 else f"{name} {output + 1}",
            preset | objectives[objective_index],
            training.for_output(output, label_column, power),
            validation.for_output(output, label_column, power),
            categorical,
        )
        parts.append(part)
    return parts


def _boost(
    name: str, preset: dict[str, Any], training: _Examples, validation: _Examples, categorical: tuple[int, ...]
) -> _Boosted:
    """Fit a forest with the parameters in `preset`, which also has `most_rounds`. Others have LightGBM's defaults."""
    # Polars counts only the cores that a container's CPU limit allows. OpenMP crawls with more threads than that.
    threads = int(np.clip(training.columns.size // _CELLS_PER_THREAD, 1, pl.thread_pool_size()))
    parameters = _UNLESS_GIVEN | _SAME_EVERY_TIME | {"num_threads": threads} | preset
    most_rounds = parameters.pop("most_rounds")
    rounds = parameters.pop("num_iterations", most_rounds)
    rate = max(parameters["learning_rate"], 1e-3)
    usual_length = int(_LENGTH_WITHOUT_VALIDATION / rate) + 1
    losses: list[float] = []

    def as_dataset(examples: _Examples, reference: Any = None) -> Any:
        start = examples.start
        if start is not None and "num_class" not in parameters:
            start = start.ravel()
        return lightgbm.Dataset(
            examples.columns,
            examples.labels,
            reference,
            examples.weights,
            init_score=start,
            categorical_feature=list(categorical),
        )

    def report_round(state: Any) -> None:
        events.progress(state.iteration + 1, None, f"rounds of the {name} forest")
        losses.extend(float(result[2]) for result in state.evaluation_result_list)
        if losses and len(losses) % _REPORT_EVERY == 0:
            report_loss(name, len(losses), losses[-1])

    def stop_when_sure(state: Any) -> None:
        # Where the classes lie apart, the loss falls for ever. Once its sum is under ln 2, no example is in doubt.
        if len(losses) >= usual_length and losses[-1] * len(validation.labels) < np.log(2):
            raise lightgbm.EarlyStopException(int(np.argmin(losses)), state.evaluation_result_list)

    training_set = as_dataset(training)
    validation_sets = []
    callbacks = [report_round]
    if len(validation.labels):
        validation_sets.append(as_dataset(validation, training_set))
        patience = int(np.clip(_PATIENCE / rate, 20, 200))
        callbacks.append(lightgbm.early_stopping(patience, verbose=False))
        if parameters["objective"] in ("binary", "multiclass"):
            callbacks.append(stop_when_sure)
    elif "num_iterations" not in preset:
        rounds = min(rounds, usual_length)
    try:
        booster = lightgbm.train(parameters, training_set, rounds, validation_sets, callbacks=callbacks)
    except (lightgbm.basic.LightGBMError, ValueError) as error:
        raise HeadraceError(f"LightGBM cannot fit the trees: {shorten(str(error).strip(), 300)}") from None
    scores = np.zeros(0)
    if validation_sets:
        scores = booster.predict(validation.columns, raw_score=True, num_threads=threads)
    return _Boosted(booster.model_to_string(), np.asarray(scores), losses)


def _validation_outputs(parts: list[_Boosted], validation: _Examples, units: int, first_output: int) -> np.ndarray:
    """Return what the model would give for the validation split, if this were its only new forest."""
    outputs = np.zeros((len(validation.labels), units))
    if not len(outputs):
        return outputs
    outputs[:, first_output:] = np.column_stack([part.validation for part in parts])
    if validation.scale is not None:
        outputs *= validation.scale[:, None]
    if validation.start is not None:
        outputs[:, first_output:] += validation.start
    return outputs


def _with_new_forests(base: Forests, fitted: dict[str, list[_Boosted]], weights: np.ndarray) -> Forests:
    """Add the `fitted` forests to `base`, but for those with a weight of 0. Their files are numbered on."""
    records = list(base.records)
    texts = dict(base.texts)
    for (name, parts), weight in zip(fitted.items(), weights, strict=True):
        if not weight:
            continue
        files = {f"{number}.txt": part.text for number, part in enumerate(parts, start=len(texts))}
        trees = sum(text.count("\nTree=") for text in files.values())
        records.append(ForestRecord(name=name, files=list(files), weight=weight, trees=trees, **_curve(parts)))
        texts |= files
    return Forests(records, texts, base.columns)


def _curve(parts: list[_Boosted]) -> dict[str, Any]:
    """Return a forest's learning curve: the mean loss of its parts. One that has stopped keeps its last loss."""
    longest = max(len(part.losses) for part in parts)
    if not longest:
        return {}
    rounds = np.unique(np.linspace(0, longest - 1, _CURVE_POINTS).astype(int))
    losses = np.mean([np.take(part.losses, rounds, mode="clip") for part in parts], axis=0)
    return {"rounds": (rounds + 1).tolist(), "losses": losses.tolist()}


def _first_output(encoding: Encoding[Any]) -> int:
    """Return the first output that gets trees. Of two classes only the second does, and the first's logit stays 0."""
    return int(encoding.kind.task.objective == "softmax" and encoding.units == 2)


def _without_ranges(text: str) -> str:
    """Blank each column's smallest and largest value in LightGBM's text. They are rows' cells, and are not needed."""

    def blank(line: re.Match[str]) -> str:
        return re.sub(r"\[\S+:\S+\]", "[-inf:inf]", line[0])

    return re.sub(r"(?m)^feature_infos=.*$", blank, text, count=1)
