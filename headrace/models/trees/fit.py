"""From settings and a dataset to forests, and their weighted sum."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.errors import HeadraceError
from headrace.kinds.encoding import Encoding
from headrace.models.blending import blend_weights
from headrace.models.export import Scorer, mean_loss
from headrace.models.settings import Settings
from headrace.models.trees.boosting import MOST_QUICK_ROUNDS, MOST_ROUNDS, QUICK, RECIPES, Boosted, Rows, boost
from headrace.models.trees.forest import Forest, Tree, read_trees
from headrace.models.trees.history import FORESTS_FOLDER, ForestRecord, TreesTraining
from headrace.models.trees.limits import MAX_TREES

_QUICK_FROM = 30_000_000  # rows times columns times outputs
_QUICK_FROM_OUTPUTS = 10
_CELLS_AT_ONCE = 4_000_000
_CURVE_POINTS = 100


@dataclass(frozen=True)
class Forests:
    """Records, and the text of each of their files."""

    records: list[ForestRecord]
    texts: dict[str, str]
    recipe: int

    @classmethod
    def read(cls, folder: Path, training: TreesTraining) -> "Forests":
        names = [name for each in training.forests for name in each.files]
        try:
            texts = {name: (folder / FORESTS_FOLDER / Path(name).name).read_text() for name in names}
        except OSError as error:
            raise HeadraceError(f"the model in {folder} is damaged: {error}") from None
        return cls(training.forests, texts, training.recipe)

    def record(self, settings: dict[str, Any]) -> TreesTraining:
        return TreesTraining(settings=settings, forests=self.records, recipe=self.recipe)

    def write(self, folder: Path) -> None:
        (folder / FORESTS_FOLDER).mkdir(parents=True, exist_ok=True)
        for name, text in self.texts.items():
            (folder / FORESTS_FOLDER / Path(name).name).write_text(_without_ranges(text))

    def trees(self, first_output: int) -> Iterator[Tree]:
        for record in self.records:
            for output, name in enumerate(record.files, first_output):
                for tree in read_trees(self.texts[name]):
                    yield replace(tree, output=tree.output + output, weight=record.weight)

    def scorer(self, encoding: Encoding[Any]) -> Scorer:
        forest = Forest(list(self.trees(_first_output(encoding))), encoding.units)

        @tf.function(autograph=False, reduce_retracing=True)  # type: ignore[untyped-decorator]
        def call(stored: Any) -> Any:
            given = encoding.tree_input(stored)
            assert given
            scores = forest(given.columns) if given.scale is None else forest(given.columns) * given.scale
            return scores if given.start is None else scores + given.start

        return Scorer(call, {"forest": forest.variables})


def _without_ranges(text: str) -> str:
    """LightGBM notes each column's smallest and largest value. Those are single rows' cells, and are not needed."""
    return re.sub(r"(?m)^feature_infos=.*$", lambda line: re.sub(r"\[\S+:\S+\]", "[-inf:inf]", line[0]), text, count=1)


def _first_output(encoding: Encoding[Any]) -> int:
    """Of two classes only the second gets trees, and the first's logit stays 0."""
    return int(encoding.kind.task.objective == "softmax" and encoding.units == 2)


def fit_forests(
    dataset: StoredDataset, encoding: Encoding[Any], settings: Settings, earlier: Forests | None
) -> Forests:
    """New trees learn what the `earlier` ones get wrong."""
    before = earlier or Forests([], {}, encoding.tree_recipe)
    encoding.tree_recipe = before.recipe
    if sum(each.trees for each in before.records) > MAX_TREES:
        raise HeadraceError(f"the model to start from has grown past {MAX_TREES:,} trees. Train a new one.")
    start, first = earlier.scorer(encoding) if earlier else None, _first_output(encoding)
    with ExitStack() as stack:
        training, categorical = _rows(
            dataset["train"], encoding, settings, start, stack.enter_context(tempfile.TemporaryFile())
        )
        validation = Rows(training.columns[:0], training.labels[:0], None, None)
        if dataset.has("validation") and len(dataset["validation"]):
            validation = _rows(
                dataset["validation"], encoding, settings, start, stack.enter_context(tempfile.TemporaryFile())
            )[0]
        else:
            events.note("there is no validation split, so the trees get a fixed number of rounds")
        fitted = {
            name: _boost_all(name, own | {"seed": settings.seed % 2**31}, encoding, training, validation, categorical)
            for name, own in _recipes(settings, training, encoding.units - first).items()
        }
    outputs = [_validation_outputs(each, validation, encoding.units, first) for each in fitted.values()]
    weights = blend_weights(
        outputs, lambda each: mean_loss(encoding.kind.task, validation.labels, each, validation.weights)
    )
    records, texts = list(before.records), dict(before.texts)
    for (name, parts), weight in zip(fitted.items(), weights, strict=True):
        if weight:
            files = {f"{len(texts) + at}.txt": each.text for at, each in enumerate(parts)}
            trees = sum(text.count("\nTree=") for text in files.values())
            records.append(ForestRecord(name=name, files=list(files), weight=weight, trees=trees, **_curve(parts)))
            texts |= files
    return Forests(records, texts, before.recipe)


def _recipes(settings: Settings, training: Rows, outputs: int) -> dict[str, dict[str, Any]]:
    is_large = training.columns.size * outputs > _QUICK_FROM or outputs > _QUICK_FROM_OUTPUTS
    given: dict[str, Any] = {"most_rounds": MOST_QUICK_ROUNDS if is_large else MOST_ROUNDS}
    if settings.learning_rate and settings.algorithm == "trees":
        given["learning_rate"] = settings.learning_rate
    if settings.tree_args:
        if "bagging_fraction" in settings.tree_args:  # which LightGBM ignores without a frequency
            given["bagging_freq"] = 1
        return {"own": given | settings.tree_args}
    recipes = {"quick": QUICK} if is_large else RECIPES
    return {name: recipe | given for name, recipe in recipes.items()}


def _rows(
    split: Split, encoding: Encoding[Any], settings: Settings, earlier: Scorer | None, scratch: IO[bytes]
) -> tuple[Rows, tuple[int, ...]]:
    """The columns go by way of a file: LightGBM keeps only a byte or two of each cell in memory."""
    examples, labels, starts, scales = encoding.kind.task.examples(split), [], [], []
    size = 1 + _CELLS_AT_ONCE // max(1_000, examples.gather(np.zeros(1, np.int64))[0].size)
    for first in range(0, len(split), size):
        stored, own = examples.gather(np.arange(first, min(first + size, len(split))))
        given = encoding.tree_input(stored := tf.constant(stored))
        assert given
        scratch.write(given.columns.numpy().tobytes())
        labels.append(own)
        if given.scale is not None:
            scales.append(given.scale.numpy()[:, 0])
        if (start := earlier.call(stored) if earlier else given.start) is not None:
            starts.append(np.broadcast_to(start, (len(own), encoding.units))[:, _first_output(encoding) :])
    scratch.flush()
    assert given
    columns = np.asarray(np.memmap(scratch, np.float32, "r", shape=(len(split), given.columns.shape[1])))
    all_labels, weights = np.concatenate(labels), split.weights
    if settings.class_weights != "none":
        weights = encoding.kind.task.class_weights(settings.weights_by_class)[all_labels] * (
            1 if weights is None else weights
        )
    weights = None if weights is None else weights / weights.mean()
    start, scale = (np.concatenate(each) if each else None for each in (starts, scales))
    return Rows(columns, all_labels, start, weights, scale), given.categorical


def _boost_all(
    name: str,
    own: dict[str, Any],
    encoding: Encoding[Any],
    training: Rows,
    validation: Rows,
    categorical: tuple[int, ...],
) -> list[Boosted]:
    """LightGBM fits all classes together, but only one tag or number at a time."""
    objective, units = encoding.kind.task.objective, encoding.units
    if objective == "softmax":
        own = own | ({"objective": "multiclass", "num_class": units} if units > 2 else {"objective": "binary"})
        return [boost(name, own, training, validation, categorical)]
    goals: list[dict[str, Any]] = [{"objective": "binary" if objective == "sigmoid" else "regression"}]
    goals += [{"objective": "quantile", "alpha": level} for level in encoding.label.quantiles]
    parts = []
    for at in range(units):
        part, column = divmod(at, units // len(goals))
        rows, held_out = (each.for_output(at, column, 1 if part else 2) for each in (training, validation))
        parts.append(boost(name if units == 1 else f"{name} {at + 1}", own | goals[part], rows, held_out, categorical))
    return parts


def _validation_outputs(parts: list[Boosted], validation: Rows, units: int, first: int) -> np.ndarray:
    outputs = np.zeros((len(validation.labels), units))
    if len(outputs):
        outputs[:, first:] = np.column_stack([each.validation for each in parts])
        outputs *= 1 if validation.scale is None else validation.scale[:, None]
        outputs[:, first:] += 0 if validation.start is None else validation.start
    return outputs


def _curve(parts: list[Boosted]) -> dict[str, Any]:
    """The mean over the outputs, of which each keeps its last loss once it has stopped."""
    if not (longest := max(len(each.losses) for each in parts)):
        return {}
    rounds = np.unique(np.linspace(0, longest - 1, _CURVE_POINTS).astype(int))
    losses = np.mean([np.take(each.losses, rounds, mode="clip") for each in parts], axis=0)
    return {"rounds": (rounds + 1).tolist(), "losses": losses.tolist()}
