"""Images with masks: encoded files in, a class for each pixel out."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, count
from headrace.formats.charts import Figure, number
from headrace.formats.galleries import gallery
from headrace.formats.tables.parts import Part, TableOutput
from headrace.kinds.files.blocks import Reader, map_blocks, numbered
from headrace.kinds.files.folders import path_text
from headrace.kinds.files.unusual import Unusual
from headrace.kinds.images.kind import ImagesKind, ImagesManifest
from headrace.kinds.kind import Predictor, PredictRequest
from headrace.kinds.masks.drawing import overlay, write_mask
from headrace.storage.places import Place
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

    def write_predictions(self, model: Predictor, request: PredictRequest, output: TableOutput, future: bool) -> None:
        if future:
            self.future(model, request)  # which refuses
        if inner := [each for name in ("images", "JPEGImages") if (each := request.data / name).is_dir()]:
            request = replace(request, data=inner[0])
        files, parts = self.files_to_predict(request, output.engine), output.parts
        folder, masks = output.engine.reachable(output.place_for("masks", request.files)), _mask_names(files)

        def predict(reader: Reader, block: tuple[int, list[Path], list[Place], list[Path]]) -> tuple[Part, Unusual]:
            number, names, own, own_masks = block
            answers, unusual = self.predict_files(model, reader, own)
            contents = (each for batch in answers for each in batch["mask_png"])
            for mask, content in zip(own_masks, contents, strict=True):
                write_mask(decode_mask(content), self.label.classes, folder / mask)
            rows = {"file": list(map(path_text, names)), "prediction": list(map(path_text, own_masks))}
            return parts.write(number, [pl.DataFrame(rows)]), unusual

        blocks = numbered(self.most_in_a_batch, list(files), list(files.values()), masks)
        total = Unusual("image")
        for part, unusual in map_blocks(output.engine, predict, blocks, "predicting"):
            output.add(part)
            total.add(unusual)
        total.stop_or_warn()
        if not output.engine.is_local and isinstance(folder, Path):
            _require_here(folder, masks)
        if folder.parent == parts.folder:
            events.note(f"the masks are under {folder}")

    def figures(self, outcome: Outcome, model: Predictor) -> list[Figure]:
        assert isinstance(outcome, SegmentationOutcome)
        split, scores = outcome.split, outcome.image_iou()
        ranked = np.argsort(scores, kind="stable")
        middle = max(_SHOWN_EACH, len(ranked) // 2 - 1)
        figures = []
        for title, first in (("The worst masks", 0), ("Typical masks", middle)):
            tiles = []
            for at in ranked[first : first + _SHOWN_EACH].tolist():
                (answer,) = model.predict_batches([{"image": [split.blob("files", at)]}])
                masks = (decode_mask(split.blob("masks", at)), decode_mask(answer["mask_png"][0]))
                picture = overlay(split.blob("files", at), masks, outcome.background, self.info.image.levels)
                tiles.append((picture, f"IoU {number(scores[at])}", f"source row {split.source_rows[at]}"))
            if tiles:
                figures.append(Figure(title, gallery(tiles, "strips"), "Image, true mask, predicted mask.", wide=True))
        return figures


def _mask_names(images: Iterable[Path]) -> list[Path]:
    taken: dict[Path, None] = {}
    for name in images:
        mask = name.with_suffix(".png")
        while mask in taken:  # a.jpg beside a.png
            mask = mask.with_name(f"{mask.stem}_{name.suffix[1:]}.png")
        taken[mask] = None
    return list(taken)


def _require_here(folder: Path, masks: list[Path]) -> None:
    """A node may have a folder of its own at the same path."""
    if lost := [mask for mask in masks if not (folder / mask).is_file()]:
        raise HeadraceError(
            f"the nodes wrote {count(len(lost), 'mask')} to a {folder} that this step cannot see. Set `shards` to a "
            "bucket prefix, or use a disk that every node mounts at the same path."
        )
