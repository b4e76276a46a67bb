"""The kind masks: encoded images go in, and a class for each pixel comes out, which is drawn as a picture."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image, ImageColor

from headrace import events
from headrace.datasets.dataset import Split
from headrace.errors import HeadraceError, count
from headrace.formats.charts import Figure, gallery, number
from headrace.formats.pictures import decode
from headrace.formats.tables.output import TableOutput
from headrace.kinds.encoding import Encoding
from headrace.kinds.files.blocks import FileReader
from headrace.kinds.files.kind import UnusualValues
from headrace.kinds.files.listing import path_text
from headrace.kinds.images.kind import ImagesKind
from headrace.kinds.images.manifest import ImagesManifest
from headrace.kinds.kind import Predictor, PredictRequest
from headrace.storage.paths import AnyPath, writing
from headrace.tasks.outcome import Outcome
from headrace.tasks.segmentation.outcome import IGNORED, SegmentationOutcome, decode_mask

_SHOWN_IN_A_FIGURE = 3
_STRIP_HEIGHT = 200
_CLASS_COLOURS = np.array(
    [(255, 90, 60), (60, 200, 255), (120, 230, 80), (255, 210, 40), (220, 100, 255), (255, 140, 190)]
)


class MasksKind(ImagesKind):
    """Images whose label is a mask. Each prediction is a PNG file, which the table of predictions names."""

    activity = "Segmenting"

    def encoding(self) -> Encoding[ImagesManifest]:
        from headrace.kinds.masks.encoding import MasksEncoding

        return MasksEncoding(self)

    def predict_data(self, model: Predictor, request: PredictRequest, output: TableOutput) -> None:
        for name in ("images", "JPEGImages"):  # so that a dataset's own masks are not taken for images
            if (request.data / name).is_dir():
                request = replace(request, data=request.data / name)
                break
        files = self.files_to_predict(request, output.engine)
        folder = output.engine.reachable(output.place_for("masks", request.files))
        all_mask_names = _mask_names(files)

        def predict(
            reader: FileReader, names: list[Path], paths: list[AnyPath], mask_names: list[Path]
        ) -> tuple[pl.DataFrame, UnusualValues]:
            outputs, log = self.predict_files(model, reader, paths)
            pngs = (png for batch in outputs for png in batch["mask_png"])
            for mask_name, png in zip(mask_names, pngs, strict=True):
                _write_mask(decode_mask(png), self.label.classes, folder / mask_name)
            rows = {"file": list(map(path_text, names)), "prediction": list(map(path_text, mask_names))}
            return pl.DataFrame(rows), log

        self.predict_in_blocks(output, predict, [(list(files), list(files.values()), all_mask_names)])
        if not output.engine.is_local and isinstance(folder, Path):
            _require_here(folder, all_mask_names)
        if folder.parent == output.parts.folder:
            events.note(f"the masks are under {folder}")

    def figures(self, outcome: Outcome, model: Predictor) -> list[Figure]:
        assert isinstance(outcome, SegmentationOutcome)
        scores = outcome.image_iou()
        worst_first = np.argsort(scores, kind="stable")
        middle = max(_SHOWN_IN_A_FIGURE, len(worst_first) // 2 - 1)
        figures = []
        for title, first in (("The worst masks", 0), ("Typical masks", middle)):
            tiles = []
            for position in worst_first[first : first + _SHOWN_IN_A_FIGURE].tolist():
                strip = self._strip(model, outcome.split, position, outcome.background)
                source_row = outcome.split.source_rows[position]
                tiles.append((strip, f"IoU {number(scores[position])}", f"source row {source_row}"))
            if tiles:
                figures.append(Figure(title, gallery(tiles, "strips"), "Image, true mask, predicted mask.", wide=True))
        return figures

    def _strip(self, model: Predictor, split: Split, position: int, background: int) -> Image.Image:
        content = split.blob("files", position)
        (outputs,) = model.predict_batches([{"image": [content]}])
        true_mask = decode_mask(split.blob("masks", position))
        predicted_mask = decode_mask(outputs["mask_png"][0])
        image = Image.fromarray(decode(content, None, self.info.image.levels).pixels)
        return _overlay(image, [true_mask, predicted_mask], background)


def _mask_names(images: Iterable[Path]) -> list[Path]:
    """Give each image's mask a name of its own, even for a.jpg beside a.png."""
    taken: dict[Path, None] = {}
    for image in images:
        mask = image.with_suffix(".png")
        while mask in taken:
            mask = mask.with_name(f"{mask.stem}_{image.suffix[1:]}.png")
        taken[mask] = None
    return list(taken)


def _require_here(folder: Path, masks: list[Path]) -> None:
    """Fail if masks are missing here, as when a node has a folder of its own at the same path."""
    lost = [mask for mask in masks if not (folder / mask).is_file()]
    if lost:
        raise HeadraceError(
            f"the nodes wrote {count(len(lost), 'mask')} to a {folder} that this step cannot see. Set `shards` to a "
            "bucket prefix, or use a disk that every node mounts at the same path."
        )


def _write_mask(mask: Image.Image, classes: list[Any], file: AnyPath) -> None:
    """Write a mask of class positions with the training masks' numbers or colours. Named classes keep positions."""
    if not isinstance(classes[0], str):
        numbers = np.array(classes, np.uint8 if max(classes) < 256 else np.uint16)
        mask = Image.fromarray(numbers[np.asarray(mask)])
    elif all(re.fullmatch(r"#[0-9a-f]{6}", name) for name in classes):
        mask.putpalette([channel for colour in classes for channel in ImageColor.getrgb(colour)])
    else:
        mask.putpalette([0, 0, 0, *np.resize(_CLASS_COLOURS, 3 * (len(classes) - 1)).tolist()])
    with writing(file) as opened:
        mask.save(opened, "PNG")


def _overlay(image: Image.Image, masks: Sequence[Image.Image], background: int) -> Image.Image:
    """Draw the image, and then the image under each mask, side by side."""
    width = int(np.clip(_STRIP_HEIGHT * image.width / image.height, 20, 2 * _STRIP_HEIGHT))
    size = (width, _STRIP_HEIGHT)
    pixels = np.asarray(image.resize(size))
    gap = np.full((_STRIP_HEIGHT, 4, 3), 255, np.uint8)
    panels = [pixels]
    for mask in masks:
        classes = np.asarray(mask.resize(size, Image.Resampling.NEAREST)).astype(int)
        colours = np.where(classes[..., None] == IGNORED, 128, _CLASS_COLOURS[(classes - 1) % len(_CLASS_COLOURS)])
        tinted = np.where(classes[..., None] == background, pixels, 0.45 * pixels + 0.55 * colours)
        panels += [gap, tinted.astype(np.uint8)]
    return Image.fromarray(np.concatenate(panels, axis=1))
