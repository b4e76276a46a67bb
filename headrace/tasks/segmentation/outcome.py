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
MEAN_IOU = Metric("mean_iou", "Mean IoU", False, SHARE)


class SegmentationOutcome(Outcome):
    metrics = (LOSS, ACCURACY, MEAN_IOU, Metric("foreground_iou", "Foreground IoU", False, SHARE))
    primary = MEAN_IOU

    def __init__(self, label: Label, split: Split, classes: list[Any], batches: Iterator[Outputs]) -> None:
        super().__init__(split)
        if classes != label.classes:
            raise HeadraceError(
                f"the model's classes ({listing(classes)}) are not the dataset's ({listing(label.classes)})."
            )
        self._classes = classes
        counts = np.array(label.counts)
        self._shares, self._commonest = counts / counts.sum(), int(counts.argmax())
        self.background = 0 if classes[0] in (0, "#000000", BACKGROUND) else self._commonest
        self.baseline_name = f"every pixel '{classes[self._commonest]}'"
        size, truths = len(counts), split.blobs("masks")
        rows = []
        for batch in batches:
            for content, probabilities in zip(batch["mask_png"], batch["probabilities"], strict=True):
                truth, guess = decode_mask(next(truths)), np.asarray(decode_mask(content))
                known = np.asarray(truth) != IGNORED
                pairs = np.asarray(truth)[known].astype(np.int64) * size + guess[known]
                confusion = np.bincount(pairs, minlength=size * size).reshape(size, size)
                rows.append(
                    (confusion.diagonal().copy(), confusion.sum(1), confusion.sum(0), _loss(truth, probabilities))
                )
        self._hits, self._actual, self._said, self._losses = (np.array(each) for each in zip(*rows, strict=True))

    def terms(self, chosen: Chosen = ALL) -> Terms:
        counts = (self._hits[chosen], self._actual[chosen], self._said[chosen])
        return segmentation_terms(*counts, self._losses[chosen], self.background)

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        actual = self._actual[chosen]
        only = np.arange(actual.shape[1]) == self._commonest
        losses = -(actual @ np.log(self._shares.clip(SMALLEST_PROBABILITY))) / np.maximum(actual.sum(axis=1), 1)
        return segmentation_terms(
            actual * only, actual, actual.sum(axis=1, keepdims=True) * only, losses, self.background
        )

    def image_iou(self) -> np.ndarray:
        """Each image's foreground IoU. Rightly finding nothing counts as 1."""
        hits, union = (
            np.delete(each, self.background, 1) for each in (self._hits, self._actual + self._said - self._hits)
        )
        present = (union > 0).sum(axis=1)
        return np.where(present, (hits / np.maximum(union, 1)).sum(axis=1) / np.maximum(present, 1), 1.0)

    def columns(self) -> dict[str, Any]:
        return {"foreground_iou": self.image_iou()}

    def by_class(self) -> list[dict[str, Any]]:
        hits, actual, said = (each.sum(axis=0) for each in (self._hits, self._actual, self._said))
        return [
            {
                "class": name,
                "pixels": int(actual[code]),
                "iou": ratio(hits[code], actual[code] + said[code] - hits[code]),
                "dice": ratio(2 * hits[code], actual[code] + said[code]),
            }
            for code, name in enumerate(self._classes)
        ]

    def details(self) -> dict[str, Any]:
        return {"foreground_iou_by_image": float(self.image_iou().mean())}


def segmentation_terms(
    hits: np.ndarray, actual: np.ndarray, said: np.ndarray, losses: Floats, background: int
) -> Terms:
    """From each image's pixel counts by class. Pixels are pooled over images; classes that do not occur
    are left out of the means."""

    def formula(sums: dict[str, Floats]) -> dict[str, Floats]:
        def mean(values: Floats) -> Floats:
            return np.asarray(np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1))

        iou = sums["hits"] / (sums["actual"] + sums["said"] - sums["hits"])
        return {
            "loss": sums["loss"] / sums["count"],
            "accuracy": sums["hits"].sum(axis=1) / sums["actual"].sum(axis=1),
            "mean_iou": mean(iou),
            "foreground_iou": mean(np.delete(iou, background, axis=1)),
        }

    return Terms({"count": np.ones(len(hits)), "hits": hits, "actual": actual, "said": said, "loss": losses}, formula)


def decode_mask(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=["PNG"])


def _loss(truth: Image.Image, probabilities: np.ndarray) -> float:
    """Cross-entropy at the model's own size, where it gives its probabilities."""
    small = np.asarray(truth.resize(probabilities.shape[:2], Image.Resampling.NEAREST))
    known = small != IGNORED
    own = probabilities[known, small[known]]
    return float(-np.log(own.clip(SMALLEST_PROBABILITY)).mean()) if len(own) else 0.0
