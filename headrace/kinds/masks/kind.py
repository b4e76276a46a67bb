"""Images with masks: encoded files in, a class for each pixel out."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from headrace.formats.charts import Figure, number
from headrace.formats.galleries import gallery
from headrace.kinds.files.folders import path_text
from headrace.kinds.images.kind import ImagesKind, ImagesManifest
from headrace.kinds.kind import Predictor, PredictRequest
from headrace.kinds.masks.drawing import overlay, write_mask
from headrace.tasks.outcome import Outcome
from headrace.tasks.segmentation.outcome import SegmentationOutcome, decode_mask

if TYPE_CHECKING:
    from headrace.kinds.encoding import Encoding

_SHOWN_EACH = 3


class MasksKind(ImagesKind):
    activity = "Segmenting"

    def encoding(self) -> "Encoding[ImagesManifest]":
        from headrace.kinds.masks.encoding import MasksEncoding

        return MasksEncoding(self)

    def predictions(self, model: Predictor, request: PredictRequest) -> Iterator[pl.DataFrame]:
        if inner := [each for name in ("images", "JPEGImages") if (each := request.data / name).is_dir()]:
            request = replace(request, data=inner[0])
        taken = set()
        for names, batch in self.predicted_files(model, request):
            rows = []
            for name, content in zip(names, batch["mask_png"], strict=True):
                mask = name.with_suffix(".png")
                while mask in taken:  # a.jpg beside a.png
                    mask = mask.with_name(f"{mask.stem}_{name.suffix[1:]}.png")
                taken.add(mask)
                write_mask(decode_mask(content), self.label.classes, request.files / mask)
                rows.append({"file": path_text(name), "prediction": path_text(mask)})
            yield pl.DataFrame(rows)

    def figures(self, outcome: Outcome, model: Predictor) -> list[Figure]:
        assert isinstance(outcome, SegmentationOutcome)
        split, scores = outcome.split, outcome.image_iou()
        ranked, names = np.argsort(scores, kind="stable"), self.file_names(split)
        middle = max(_SHOWN_EACH, len(ranked) // 2 - 1)
        figures = []
        for title, first in (("The worst masks", 0), ("Typical masks", middle)):
            tiles = []
            for at in ranked[first : first + _SHOWN_EACH].tolist():
                (answer,) = model.predict_batches([{"image": [split.blob("files", at)]}])
                masks = (decode_mask(split.blob("masks", at)), decode_mask(answer["mask_png"][0]))
                picture = overlay(split.blob("files", at), masks, outcome.background, self.info.image.levels)
                tiles.append((picture, f"IoU {number(scores[at])}", names[at]))
            if tiles:
                figures.append(Figure(title, gallery(tiles, "strips"), "Image, true mask, predicted mask.", wide=True))
        return figures
