"""Masks as pictures, for the report and for `predict`."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageColor

from headrace.formats.pictures import Levels, decode
from headrace.storage.places import Place, writing
from headrace.tasks.segmentation.outcome import IGNORED

_STRIP_HEIGHT = 200
_CLASS_COLOURS = np.array(
    [(255, 90, 60), (60, 200, 255), (120, 230, 80), (255, 210, 40), (220, 100, 255), (255, 140, 190)]
)


def overlay(content: bytes, masks: Sequence[Image.Image], background: int, levels: Levels) -> Image.Image:
    """The image, then the image under each mask, side by side."""
    image = Image.fromarray(decode(content, None, levels).pixels)
    size = (int(np.clip(_STRIP_HEIGHT * image.width / image.height, 20, 2 * _STRIP_HEIGHT)), _STRIP_HEIGHT)
    pixels = np.asarray(image.resize(size))
    panels, gap = [pixels], np.full((_STRIP_HEIGHT, 4, 3), 255, np.uint8)
    for mask in masks:
        classes = np.asarray(mask.resize(size, Image.Resampling.NEAREST)).astype(int)
        colours = np.where(classes[..., None] == IGNORED, 128, _CLASS_COLOURS[(classes - 1) % len(_CLASS_COLOURS)])
        panels += [
            gap,
            np.where(classes[..., None] == background, pixels, 0.45 * pixels + 0.55 * colours).astype(np.uint8),
        ]
    return Image.fromarray(np.concatenate(panels, axis=1))


def write_mask(positions: Image.Image, classes: list[Any], file: Place) -> None:
    """With the classes' own numbers or colours, as the training masks had them. Named classes keep their positions."""
    if isinstance(classes[0], str) and not all(re.fullmatch(r"#[0-9a-f]{6}", each) for each in classes):
        positions.putpalette([0, 0, 0, *np.resize(_CLASS_COLOURS, 3 * (len(classes) - 1)).tolist()])
    elif isinstance(classes[0], str):
        positions.putpalette([part for colour in classes for part in ImageColor.getrgb(colour)])
    else:
        positions = Image.fromarray(
            np.array(classes, np.uint8 if max(classes) < 256 else np.uint16)[np.asarray(positions)]
        )
    with writing(file) as opened:
        positions.save(opened, "PNG")
