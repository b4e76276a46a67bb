"""A segmentation's outcome. Masks are compared at their images' own size."""

import io
from typing import Any

import numpy as np
from PIL import Image

from headrace.data.dataset import Split, StoredDataset
from headrace.data.pictures.masks import IGNORED
from headrace.errors import HeadraceError, listing
from headrace.evaluation.charts import Figure, number
from headrace.evaluation.galleries import gallery, overlay
from headrace.evaluation.outcomes import ALL, Chosen, Outcome, predict_split, ratio
from headrace.evaluation.scores import SMALLEST_PROBABILITY, Terms, segmentation_terms
from headrace.training.trained import TrainedModel

_SHOWN_EACH = 3


class Segmentation(Outcome):
    primary = "mean_iou"

    def __init__(self, dataset: StoredDataset, split: Split, model: TrainedModel) -> None:
        super().__init__(dataset, split)
        if model.classes != dataset.classes:
            raise HeadraceError(
                f"the model's classes ({listing(model.classes)}) are not the dataset's ({listing(dataset.classes)})."
            )
        self._model = model
        counts = np.array(dataset.target.counts)
        self._shares, self._commonest = counts / counts.sum(), int(counts.argmax())
        self._background = 0 if dataset.classes[0] in (0, "#000000") else self._commonest
        self.baseline_name = f"every pixel '{dataset.classes[self._commonest]}'"
        size, truths = len(counts), split.blobs("masks")
        self._confusion = np.zeros((size, size), np.int64)
        rows = []
        for batch in predict_split(model, split):
            for content, probabilities in zip(batch["mask_png"], batch["probabilities"], strict=True):
                truth, guess = _decode(next(truths)), np.asarray(_decode(content))
                known = np.asarray(truth) != IGNORED
                pairs = np.asarray(truth)[known].astype(np.int64) * size + guess[known]
                confusion = np.bincount(pairs, minlength=size * size).reshape(size, size)
                self._confusion += confusion
                rows.append(
                    (confusion.diagonal().copy(), confusion.sum(1), confusion.sum(0), _loss(truth, probabilities))
                )
        self._hits, self._actual, self._said, self._losses = (np.array(each) for each in zip(*rows, strict=True))

    def terms(self, chosen: Chosen = ALL) -> Terms:
        counts = (self._hits[chosen], self._actual[chosen], self._said[chosen])
        return segmentation_terms(*counts, self._losses[chosen], self._background)

    def baseline_terms(self, chosen: Chosen = ALL) -> Terms:
        actual = self._actual[chosen]
        only = np.arange(actual.shape[1]) == self._commonest
        losses = -(actual @ np.log(self._shares.clip(SMALLEST_PROBABILITY))) / np.maximum(actual.sum(axis=1), 1)
        return segmentation_terms(
            actual * only, actual, actual.sum(axis=1, keepdims=True) * only, losses, self._background
        )

    def _image_iou(self) -> np.ndarray:
        """Each image's foreground IoU. Rightly finding nothing counts as 1."""
        hits, union = (
            np.delete(each, self._background, 1) for each in (self._hits, self._actual + self._said - self._hits)
        )
        present = (union > 0).sum(axis=1)
        return np.where(present, (hits / np.maximum(union, 1)).sum(axis=1) / np.maximum(present, 1), 1.0)

    def columns(self) -> dict[str, Any]:
        return {"file": self.split.rows(["file"]).to_series(), "foreground_iou": self._image_iou()}

    def by_class(self) -> list[dict[str, Any]]:
        hits, actual, said = (each.sum(axis=0) for each in (self._hits, self._actual, self._said))
        return [
            {
                "class": name,
                "pixels": int(actual[code]),
                "iou": ratio(hits[code], actual[code] + said[code] - hits[code]),
                "dice": ratio(2 * hits[code], actual[code] + said[code]),
            }
            for code, name in enumerate(self.dataset.classes)
        ]

    def details(self) -> dict[str, Any]:
        return {"foreground_iou_by_image": float(self._image_iou().mean())}

    def figures(self) -> list[Figure]:
        scores = self._image_iou()
        ranked, names = np.argsort(scores, kind="stable"), self.split.rows(["file"]).to_series()
        middle = max(_SHOWN_EACH, len(ranked) // 2 - 1)
        figures = []
        for title, chosen in (
            ("The worst masks", ranked[:_SHOWN_EACH]),
            ("Typical masks", ranked[middle:][:_SHOWN_EACH]),
        ):
            tiles = []
            for at in chosen.tolist():
                (answer,) = self._model.predict_batches([{"image": [self.split.blob("files", at)]}])
                masks = (_decode(self.split.blob("masks", at)), _decode(answer["mask_png"][0]))
                picture = overlay(
                    self.split.blob("files", at), masks, self._background, self.dataset.manifest["image"]["white"]
                )
                tiles.append((picture, f"IoU {number(scores[at])}", names[at]))
            if tiles:
                figures.append(Figure(title, gallery(tiles, "strips"), "Image, true mask, predicted mask.", wide=True))
        return figures


def _decode(content: bytes) -> Image.Image:
    return Image.open(io.BytesIO(content), formats=["PNG"])


def _loss(truth: Image.Image, probabilities: np.ndarray) -> float:
    """Cross-entropy at the model's own size, where it gives its probabilities."""
    small = np.asarray(truth.resize(probabilities.shape[:2], Image.Resampling.NEAREST))
    known = small != IGNORED
    own = probabilities[known, small[known]]
    return float(-np.log(own.clip(SMALLEST_PROBABILITY)).mean()) if len(own) else 0.0
