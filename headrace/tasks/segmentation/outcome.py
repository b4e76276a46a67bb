"""A segmentation's outcome. Masks are compared at their images' own size."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image

from headrace.datasets.dataset import Split
from headrace.datasets.label import Label
from headrace.errors import HeadraceError, listing
from headrace.tasks.metrics import ACCURACY, LOSS, SHARE, SMALLEST_PROBABILITY, Floats, Metric, Terms, ratio
from headrace.tasks.outcome import ALL, Chosen, Outcome, Outputs

IGNORED = 255  # in stored masks, which hold class positions
BACKGROUND = "background"  # the first class, where classes have names
MEAN_IOU = Metric("mean_iou", "Mean IoU", bounds=SHARE)


class SegmentationOutcome(Outcome):
    """Each image's counts of pixels by class. The baseline gives every pixel the commonest class."""

    metrics = (LOSS, ACCURACY, MEAN_IOU, Metric("foreground_iou", "Foreground IoU", bounds=SHARE))
    primary = MEAN_IOU

    def __init__(self, label: Label, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        if classes != label.classes:
            raise HeadraceError(
                f"the model's classes ({listing(classes)}) are not the dataset's ({listing(label.classes)})."
            )
        self._classes = classes
        counts = np.array(label.counts)
        self._shares = counts / counts.sum()
        self._commonest = int(counts.argmax())
        self.background = 0 if classes[0] in (0, "#000000", BACKGROUND) else self._commonest
        self.baseline_name = f"every pixel '{classes[self._commonest]}'"
        true_masks = split.blobs("masks")
        hits = []
        actual = []
        predicted = []
        losses = []
        for batch in batches:
            for content, probabilities in zip(batch["mask_png"], batch["probabilities"], strict=True):
                truth = decode_mask(next(true_masks))
                confusion = _confusion(np.asarray(truth), np.asarray(decode_mask(content)), len(counts))
                hits.append(confusion.diagonal().copy())
                actual.append(confusion.sum(axis=1))
                predicted.append(confusion.sum(axis=0))
                losses.append(_loss(truth, probabilities))
        # The counts are images × classes.
        self._hits = np.array(hits)
        self._actual = np.array(actual)
        self._predicted = np.array(predicted)
        self._losses = np.array(losses)

    def terms(self, chosen: Chosen = ALL) -> Terms:
        counts = (self._hits[chosen], self._actual[chosen], self._predicted[chosen])
        return _segmentation_terms(*counts, self._losses[chosen], self.background)

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        actual = self._actual[chosen]
        is_commonest = np.arange(actual.shape[1]) == self._commonest
        hits = actual * is_commonest
        predicted = actual.sum(axis=1, keepdims=True) * is_commonest
        losses = -(actual @ np.log(self._shares.clip(SMALLEST_PROBABILITY))) / np.maximum(actual.sum(axis=1), 1)
        return _segmentation_terms(hits, actual, predicted, losses, self.background)

    def image_iou(self) -> np.ndarray:
        """Return each image's foreground IoU. Rightly finding nothing counts as 1."""
        hits = np.delete(self._hits, self.background, axis=1)
        union = np.delete(self._actual + self._predicted - self._hits, self.background, axis=1)
        present = (union > 0).sum(axis=1)
        mean_iou = (hits / np.maximum(union, 1)).sum(axis=1) / np.maximum(present, 1)
        return np.where(present, mean_iou, 1.0)

    def columns(self) -> dict[str, Any]:
        return {"foreground_iou": self.image_iou()}

    def by_class(self) -> list[dict[str, Any]]:
        hits = self._hits.sum(axis=0)
        actual = self._actual.sum(axis=0)
        predicted = self._predicted.sum(axis=0)
        return [
            {
                "class": name,
                "pixels": int(actual[code]),
                "iou": ratio(hits[code], actual[code] + predicted[code] - hits[code]),
                "dice": ratio(2 * hits[code], actual[code] + predicted[code]),
            }
            for code, name in enumerate(self._classes)
        ]

    def details(self) -> dict[str, Any]:
        return {"foreground_iou_by_image": float(self.image_iou().mean())}


def _segmentation_terms(
    hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray, losses: Floats, background: int
) -> Terms:
    """Return the terms of segmentation's metrics, from each image's counts of pixels by class.

    Pixels are pooled over images, and classes that do not occur are left out of the means.
    """

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        def mean(values: Floats) -> Floats:
            return np.asarray(np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1))

        iou = sums["hits"] / (sums["actual"] + sums["predicted"] - sums["hits"])
        return {
            "loss": sums["loss"] / sums["count"],
            "accuracy": sums["hits"].sum(axis=1) / sums["actual"].sum(axis=1),
            "mean_iou": mean(iou),
            "foreground_iou": mean(np.delete(iou, background, axis=1)),
        }

    terms = {"count": np.ones(len(hits)), "hits": hits, "actual": actual, "predicted": predicted, "loss": losses}
    return Terms(terms, formula)


def decode_mask(content: bytes) -> Image.Image:
    """Open the bytes of a PNG mask, whose pixels are class positions."""
    return Image.open(io.BytesIO(content), formats=["PNG"])


def _confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Count an image's labelled pixels, with a row for each true class and a column for each predicted one."""
    known = truth != IGNORED
    pairs = truth[known].astype(np.int64) * classes + predicted[known]
    return np.bincount(pairs, minlength=classes * classes).reshape(classes, classes)


def _loss(truth: Image.Image, probabilities: np.ndarray) -> float:
    """Return an image's cross-entropy at the model's own size, where it gives its probabilities."""
    small = np.asarray(truth.resize(probabilities.shape[:2], Image.Resampling.NEAREST))
    known = small != IGNORED
    of_labels = probabilities[known, small[known]]
    return float(-np.log(of_labels.clip(SMALLEST_PROBABILITY)).mean()) if len(of_labels) else 0.0
