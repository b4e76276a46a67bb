"""Finding out what a model of another make takes and gives, by trying it on held-out examples."""

import math
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import numpy as np
import tensorflow as tf

from headrace import events
from headrace.datasets.dataset import Split, StoredDataset
from headrace.datasets.label import Label
from headrace.errors import HeadraceError, listing
from headrace.kinds.kind import Batch, Kind
from headrace.models.imported.adapter import (
    AdaptedModel,
    Adapter,
    Answers,
    Hints,
    Run,
    Takes,
    are_names,
    class_positions,
    look_up,
    network_outputs,
    positions_by_name,
)
from headrace.tasks.classification.deciding import fit_calibration
from headrace.tasks.decision import Scored

_IN_WORDS = {"columns": "the columns in their own units", "stored": "the dataset's stored features"}
_MOST_BATCHES = 8
_MOST_OUTPUTS = 5_000_000
_MOST_TRAINING_EXAMPLES = 50_000  # that are read whole. With more, the validation split is large enough
_TRAINING_EXAMPLES_TRIED = 2_000
_ROUNDING = 1e-6
_WIDEST_LOGITS = 5  # their usual distance from their mean
_MUCH_OF_THE_SKILL = 0.7  # a share that a model seldom keeps when it is given the wrong form of input
_ALIKE = 0.05  # the mean difference between two sets of probabilities, or of standardised values
_LEAST_AGREEMENT = 0.9  # between a model's labels and its scores. A vote can tie where the scores do not
_HEAD_START = 2.5  # in examples, so that a few ties do not make two classes change places
_CLEAR_LEAD = 2.5  # in standard errors


@dataclass(frozen=True)
class Sample:
    """Batches of raw examples, the stored labels of them all, and the split that the model learnt from."""

    batches: list[Batch]
    labels: np.ndarray
    training: Split | None


@dataclass(frozen=True)
class Reading:
    """One way to call the model and to read its answers, and how well that predicts a sample."""

    adapter: Adapter
    predicted: np.ndarray  # probabilities, or standardised values
    losses: np.ndarray  # one for each example
    mistakes: np.ndarray  # the same, but however sure the model was
    fault: str = ""  # why the model must be refused, if this is the way to call it
    skill: float = 0.0  # for a classifier, how far the mean recall of its classes is above chance


class _Contradiction(HeadraceError):
    """A model's own labels and scores disagree."""


def sample_of(dataset: StoredDataset, kind: Kind[Any]) -> Sample:
    """Take a few batches from all over the validation split, which may be sorted by class."""
    names = [name for name in ("validation", "test") if dataset.has(name) and len(dataset[name])]
    if not names:
        raise HeadraceError("the dataset has neither validation nor test examples to try the model on.")
    split = dataset[names[0]]
    batches = kind.raw_batches(split)
    first = next(batches)
    outputs_in_a_batch = _examples_in(first) * split.labels[0].size * max(1, len(kind.label.classes))
    wanted = int(np.clip(_MOST_OUTPUTS // outputs_in_a_batch, 1, _MOST_BATCHES))
    stride = math.ceil(len(split) / (_examples_in(first) * wanted))

    chosen = []
    labels = []
    start = 0
    for number, batch in enumerate(islice(chain([first], batches), stride * (wanted - 1) + 1)):
        end = start + _examples_in(batch)
        if number % stride == 0:
            chosen.append(batch)
            labels.append(np.asarray(split.labels[start:end]))
        start = end
    return Sample(chosen, np.concatenate(labels), dataset["train"] if dataset.has("train") else None)


def _examples_in(batch: Batch) -> int:
    return len(next(iter(batch.values())))


def fit_adapter(run: Run, draft: Adapter, hints: Hints, kind: Kind[Any], sample: Sample) -> Adapter:
    """Complete `draft` with what the model takes and gives, or refuse the model."""
    trials = try_inputs(run, draft, hints, kind, sample)
    best = trials[0]
    if len(trials) > 1:
        on_columns, on_stored = trials
        hinted = _as_hinted(draft, hints, kind.label)
        evidence = _on_training_examples(run, hinted, hints, kind.label, sample.training) or trials
        best = on_stored if _takes_stored(*evidence) else on_columns
    if best.fault:
        raise HeadraceError(best.fault)
    guessed = " (found by trying it; `takes` overrides)" if len(trials) > 1 else ""
    gives = "scores, which are calibrated on held-out examples" if best.adapter.scale != 1 else best.adapter.gives
    events.note(f"the model takes {_IN_WORDS[best.adapter.takes]}{guessed}, and gives {gives}")
    return best.adapter


def try_inputs(run: Run, draft: Adapter, hints: Hints, kind: Kind[Any], sample: Sample) -> list[Reading]:
    """Try each form of input that the model might take: a bare array may hold the columns or the stored features."""
    draft = _as_hinted(draft, hints, kind.label)
    trials = []
    failures = []
    for form in _possible_forms(draft, hints, kind, sample):
        adapter = draft.model_copy(update={"takes": form})
        try:
            model = AdaptedModel(run, adapter, kind)
            answers = _joined([model.answers(batch) for batch in sample.batches])
            trials.append(_trial(answers, adapter, hints, kind.label, sample.labels))
        except _Contradiction:  # the other form might hide it, by giving every example the same answer
            raise
        except HeadraceError as error:
            failures.append(f"Given {_IN_WORDS[form]}, {error}")
    if not trials:
        raise HeadraceError(f"the model does not fit the dataset. {' '.join(failures)}")
    return trials


def lead(losses: np.ndarray, others: np.ndarray) -> float:
    """Return by how many standard errors `losses` are lower than the `others` of the same examples."""
    gains = others - losses
    return float(gains.mean() * np.sqrt(len(gains)) / (gains.std() + 1e-12))


def _as_hinted(adapter: Adapter, hints: Hints, label: Label) -> Adapter:
    if hints.gives != "auto" and label.classes:
        adapter = adapter.model_copy(update={"gives": hints.gives})
    if hints.classes:
        adapter = adapter.model_copy(update={"classes": _stated_order(hints, label)})
    return adapter


def _stated_order(hints: Hints, label: Label) -> list[int]:
    """Return the position among the dataset's classes of each class that the user has listed."""
    if not label.classes:
        raise HeadraceError(f"`classes` is for a classifier, and the dataset's task is {label.task}.")
    order: list[int] = class_positions(hints.classes, label.classes).tolist()
    if len(set(order)) < len(order):
        raise HeadraceError(f"`classes` names a class twice: {listing(hints.classes, 10)}.")
    if label.has_tags and len(order) < len(label.classes):
        raise HeadraceError(f"`classes` must name every tag: {listing(label.classes, 10)}.")
    return order


def _possible_forms(draft: Adapter, hints: Hints, kind: Kind[Any], sample: Sample) -> list[Takes]:
    has_columns = kind.named_columns(sample.batches[0]) is not None
    if hints.takes == "columns" and not has_columns:
        raise HeadraceError(f"data of kind {kind.info.kind} has no named columns, so the model must take it as stored.")
    if hints.takes != "auto":
        return [hints.takes]
    if draft.columns:
        return ["columns"]
    return ["columns", "stored"] if has_columns else ["stored"]


def _on_training_examples(
    run: Run, draft: Adapter, hints: Hints, label: Label, training: Split | None
) -> list[Reading]:
    """Try the columns and the stored features of training examples. Return no trials if that cannot be done.

    Even a weak model fits what it has learnt from, whereas a few held-out examples may favour the wrong form by luck.
    """
    if training is None or not 0 < len(training) <= _MOST_TRAINING_EXAMPLES:
        return []
    chosen = np.arange(0, len(training), 1 + len(training) // _TRAINING_EXAMPLES_TRIED)
    stored, truth = training.gather(chosen)
    inputs = (training.to_polars()[0][chosen], stored)
    try:
        return [_trial(_joined([run(model_input)]), draft, hints, label, truth) for model_input in inputs]
    except Exception:  # the model's own errors are of any class. It may not take a gap that only these rows have
        return []


def _takes_stored(on_columns: Reading, on_stored: Reading) -> bool:
    """Say whether the model was fitted on the stored features rather than the columns. Raise if that is unclear."""
    lead_of_stored = lead(on_stored.losses, on_columns.losses)
    if np.abs(on_columns.predicted - on_stored.predicted).mean() < _ALIKE:
        # The columns are about standardised already, and most models are fitted on them.
        return lead_of_stored > 2
    # Scaling the columns can improve the loss of a model that was fitted on them, such as one with class weights.
    works_on_columns = on_columns.skill > _MUCH_OF_THE_SKILL * on_stored.skill > 0
    if abs(lead_of_stored) < 1 or (lead_of_stored > 0 and works_on_columns):
        raise HeadraceError(
            f"the model does about as well on {_IN_WORDS['columns']} as on {_IN_WORDS['stored']}, with other answers. "
            "Say which it was fitted on: set `takes` to columns or stored."
        )
    return lead_of_stored > 0


def _joined(parts: list[Answers]) -> Answers:
    """Join the answers for all batches, with a row of scores for each example."""
    scores = np.concatenate([part.scores for part in parts]).astype(np.float64)
    if not np.isfinite(scores).all():
        raise HeadraceError("it predicts NaN or infinity. Does it fill in missing values, which are NaN?")
    labels = [part.labels.reshape(-1) for part in parts if part.labels is not None]
    return replace(
        parts[0],
        scores=scores[:, None] if scores.ndim == 1 else scores,
        labels=np.concatenate(labels) if labels else None,
    )


def _trial(answers: Answers, adapter: Adapter, hints: Hints, label: Label, truth: np.ndarray) -> Reading:
    """Work out how to read the model's answers for this task, and measure them against the `truth`."""
    if not label.classes:
        return _trial_of_values(answers, adapter, label, truth)
    adapter = adapter.model_copy(update={"gives": _kind_of_scores(answers.scores, adapter, label)})
    if label.has_tags:
        return _trial_of_tags(answers, adapter, label, truth)
    return _trial_of_classes(answers, adapter, hints, label, truth)


def _mean_by_example(values: np.ndarray) -> np.ndarray:
    return np.asarray(values.reshape(len(values), -1).mean(axis=1))


def _trial_of_values(answers: Answers, adapter: Adapter, label: Label, truth: np.ndarray) -> Reading:
    if answers.classes is not None or answers.scores.size != truth.size:
        raise HeadraceError(f"it must give {truth[0].size} number(s) for each example, as the task is {label.task}.")
    values = answers.scores.reshape(truth.shape)
    errors = _mean_by_example(np.abs(values - truth))
    return Reading(adapter, (values - label.mean) / label.std, errors, errors)


def _trial_of_tags(answers: Answers, adapter: Adapter, label: Label, truth: np.ndarray) -> Reading:
    if answers.scores.shape != truth.shape:
        raise HeadraceError(f"it gives an array of shape {answers.scores.shape}, and its tags need {truth.shape}.")
    probabilities = tf.sigmoid(network_outputs(answers.scores, adapter, label)).numpy()
    errors = np.abs(probabilities - truth)
    return Reading(adapter, probabilities, _mean_by_example(errors), _mean_by_example(errors > 0.5))


def _kind_of_scores(scores: np.ndarray, adapter: Adapter, label: Label) -> str:
    """Tell probabilities from logits. Percentages, votes and a sigmoid for each class count as probabilities."""
    are_shares = scores.min() >= -_ROUNDING
    if scores.max() > 1 + _ROUNDING:
        totals = scores.sum(axis=-1)
        are_shares &= scores.shape[-1] > 1 and not label.has_tags and np.allclose(totals, totals.mean(), rtol=1e-3)
    if adapter.gives == "probabilities" and not are_shares:
        raise HeadraceError(
            f"its scores run from {scores.min():.3g} to {scores.max():.3g}, so they are no probabilities. "
            "Leave `gives` out."
        )
    if adapter.gives != "values":
        return adapter.gives
    return "probabilities" if are_shares else "logits"


def _trial_of_classes(answers: Answers, adapter: Adapter, hints: Hints, label: Label, truth: np.ndarray) -> Reading:
    classes = len(label.classes)
    order = _order_of_scores(answers, adapter, label, truth)
    adapter = adapter.model_copy(update={"classes": order})
    is_named = False  # whether the model's labels are the dataset's own names, which settles the order
    if answers.labels is not None:
        positions = _positions_of_labels(answers, order, label)
        is_named = positions.items() <= positions_by_name(label.classes).items()
        adapter = _following_own_labels(answers, adapter.model_copy(update={"labels": positions}), hints, label)

    logits = network_outputs(answers.scores, adapter, label).numpy()
    is_labelled = truth < classes  # a mask has unlabelled pixels
    truth = np.minimum(truth, classes - 1).astype(int)
    fault = ""
    if hints.may_differ_in_order and not hints.classes and not is_named:
        pairing = _likelier_pairing(logits.argmax(axis=-1)[is_labelled], truth[is_labelled], classes)
        if pairing is not None:
            fault = _order_in_doubt([label.classes[pairing[position]] for position in order], label)
            logits = logits[..., np.argsort(pairing)]  # so that the forms of input are still compared fairly
    if answers.labels is not None and adapter.gives == "logits" and hints.gives == "auto":
        adapter = adapter.model_copy(update={"scale": _scale_of_margins(logits, truth)})
        logits = logits * adapter.scale

    probabilities = tf.nn.softmax(logits).numpy()
    of_truth = np.take_along_axis(probabilities, truth[..., None], -1)[..., 0]
    losses = _mean_by_example(-np.log(of_truth.clip(1e-3)) * is_labelled)
    is_wrong = probabilities.argmax(axis=-1) != truth
    mistakes = _mean_by_example(is_wrong & is_labelled)
    skill = _skill(~is_wrong[is_labelled], truth[is_labelled])
    return Reading(adapter, probabilities, losses, mistakes, fault, skill)


def _skill(is_right: np.ndarray, truth: np.ndarray) -> float:
    """Return how far the mean recall of the classes that occur is above chance."""
    examples = np.bincount(truth)
    occurs = examples > 0
    recalls = np.bincount(truth, is_right)[occurs] / examples[occurs]
    return float((recalls.sum() - 1) / max(1, len(recalls)))


def _order_of_scores(answers: Answers, adapter: Adapter, label: Label, truth: np.ndarray) -> list[int]:
    """Return the class of each score, as the user or else the model states it. By default, in the dataset's order."""
    order = adapter.classes or list(range(len(label.classes)))
    if answers.classes is not None and not adapter.classes:
        order = class_positions(answers.classes, label.classes).tolist()
    widths = (1, 2) if len(order) == 2 else (len(order),)
    if answers.scores.shape[:-1] != truth.shape or answers.scores.shape[-1] not in widths:
        wanted = (*truth.shape, len(order))
        raise HeadraceError(f"it gives an array of shape {answers.scores.shape}, and its classes need {wanted}.")
    return order


def _positions_of_labels(answers: Answers, order: list[int], label: Label) -> dict[str, int]:
    """Return the dataset's class for each label that the model can give: a class's name, or a score's number."""
    assert answers.labels is not None
    if answers.classes is not None:
        if are_names(answers.classes, label.classes):
            return positions_by_name(label.classes)
        return dict(zip(positions_by_name(answers.classes), order, strict=True))
    # With the classes 1, 2 and 3, the labels 1 and 2 could be either, so the scores are asked first.
    are_numbers = answers.scores.shape[-1] > 1 and np.array_equal(answers.labels, answers.scores.argmax(axis=-1))
    if not are_numbers and are_names(np.unique(answers.labels), label.classes):
        return positions_by_name(label.classes)
    return {str(number): position for number, position in enumerate(order)}


def _following_own_labels(answers: Answers, adapter: Adapter, hints: Hints, label: Label) -> Adapter:
    """Return the adapter with the scores in the order that the model's labels bear out.

    A converter can get the order wrong: skl2onnx swaps the two scores of a support vector machine.
    """
    assert adapter.labels and adapter.classes
    own_labels = look_up(answers.labels, adapter.labels, label.classes)
    are_probabilities = adapter.gives == "probabilities"
    is_stated = answers.classes is not None or bool(hints.classes)
    if answers.is_ordered or (are_probabilities and is_stated):
        return adapter
    logits = network_outputs(answers.scores, adapter, label).numpy()
    pairing = _pairing_by_own_labels(logits, own_labels, are_probabilities)
    if pairing is None:
        raise _Contradiction(
            "the model's own labels do not follow from its scores, whichever class each score stands for. Export it "
            "with a score for each class: for an SVC, with `decision_function_shape='ovr'`."
        )
    return adapter.model_copy(update={"classes": pairing[adapter.classes].tolist()})


def _order_in_doubt(likelier: list[Any], label: Label) -> str:
    return (
        f"the model is far more often right if its outputs stand for {listing(likelier, 10)} than for the dataset's "
        f"{listing(label.classes, 10)}. Give the class of each output, in order, as `classes`."
    )


def _scale_of_margins(margins: np.ndarray, truth: np.ndarray) -> float:
    """Fit the factor that makes logits of a decision function, whose unit is arbitrary."""
    is_known = np.isfinite(margins[0])  # a class that the model never saw has no margin
    is_scored = is_known[truth]
    if not is_scored.any():
        return 1.0
    known = margins[is_scored][:, is_known]
    spread = float(known.std(axis=1).mean())
    first_guess = _WIDEST_LOGITS / max(spread, _WIDEST_LOGITS)
    position_among_known = np.cumsum(is_known) - 1
    scored = Scored(known * first_guess, position_among_known[truth[is_scored]], np.ones(len(known)))
    return first_guess * fit_calibration(scored, np.zeros(known.shape[1]), 0.0)[0]


def _best_pairing(predicted: np.ndarray, actual: np.ndarray, classes: int) -> np.ndarray:
    """Pair each class in `predicted` with the class in `actual` that goes with it most often, using none twice."""
    pairs, counts = np.unique(predicted.astype(np.int64) * classes + actual, return_counts=True)
    predicted_classes, actual_classes = np.divmod(pairs, classes)
    strengths = counts + _HEAD_START * (predicted_classes == actual_classes)
    pairing = np.full(classes, -1)
    is_taken = np.zeros(classes, bool)
    for pair in np.argsort(-strengths, kind="stable"):
        is_free = pairing[predicted_classes[pair]] < 0 and not is_taken[actual_classes[pair]]
        if is_free and strengths[pair] > _HEAD_START:
            pairing[predicted_classes[pair]] = actual_classes[pair]
            is_taken[actual_classes[pair]] = True
    # A class without a partner keeps its position if that is free, and otherwise takes any that is.
    unmoved = np.flatnonzero((pairing < 0) & ~is_taken)
    pairing[unmoved] = unmoved
    is_taken[unmoved] = True
    pairing[pairing < 0] = np.flatnonzero(~is_taken)
    return pairing


def _pairing_by_own_labels(logits: np.ndarray, own_labels: np.ndarray, are_probabilities: bool) -> np.ndarray | None:
    """Return the class that each score stands for, going by the model's own labels. None if no order fits them."""
    classes = logits.shape[-1]
    likeliest = logits.argmax(axis=-1)
    if classes == 2 and len(np.unique(own_labels)) == 2:
        # The model may have a threshold of its own, so only the ranking of the scores must fit.
        ranked = own_labels[np.argsort(logits[:, 1] - logits[:, 0], kind="stable")]
        upwards = np.mean(ranked == np.sort(own_labels))
        downwards = np.mean(ranked[::-1] == np.sort(own_labels))
        if max(upwards, downwards) < _LEAST_AGREEMENT:
            return None
        return np.array([0, 1] if upwards >= downwards else [1, 0])
    if classes == 2 and are_probabilities:  # a threshold may give every example the less likely class
        return np.arange(2)
    pairing = _best_pairing(likeliest, own_labels, classes)
    return pairing if np.mean(pairing[likeliest] == own_labels) >= _LEAST_AGREEMENT else None


def _likelier_pairing(predicted: np.ndarray, truth: np.ndarray, classes: int) -> np.ndarray | None:
    """Return another reading of the model's classes, if that makes it right for most examples, and far more often."""
    pairing = _best_pairing(predicted, truth, classes)
    is_right = predicted == truth
    would_be_right = pairing[predicted] == truth
    gained = int((would_be_right & ~is_right).sum())
    lost = int((is_right & ~would_be_right).sum())
    is_clear = gained > 2 * lost and gained - lost > _CLEAR_LEAD * np.sqrt(gained + lost)
    return pairing if is_clear and would_be_right.mean() > 0.5 else None
