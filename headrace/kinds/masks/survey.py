"""Reading each mask beside its image, to learn which values the masks hold and which masks cannot be used."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from headrace.engines.engine import Engine
from headrace.formats.pictures import ORIENTATION, Unreadable
from headrace.kinds.files.blocks import Reader, Stretch, cut, map_blocks
from headrace.kinds.masks.legend import Census, Mask, read_mask
from headrace.storage.places import Place


class MaskFile(NamedTuple):
    file: Place | Stretch
    name: Path
    size: tuple[int, int]  # both of its image
    orientation: int

    def aligned(self, source: Path | bytes, by_colour: bool) -> Mask:
        """The mask, turned like its image if it was drawn on the image as stored and not as shown."""
        mask, (width, height) = read_mask(source, by_colour), self.size
        values = mask.values

        def fits(shape: tuple[int, ...]) -> bool:
            return abs(shape[1] * height - shape[0] * width) <= max(width, height, *shape)  # to a pixel

        if not fits(values.shape) and self.orientation >= 5 and fits(values.shape[::-1]):
            stored = Image.fromarray(values)
            stored.getexif()[ORIENTATION] = self.orientation
            values = np.asarray(ImageOps.exif_transpose(stored))
        if not fits(values.shape):
            raise Unreadable(f"it is {values.shape[1]}×{values.shape[0]}, but its image is {width}×{height}")
        return replace(mask, values=values)


@dataclass
class Survey:
    census: Census = field(default_factory=Census)
    faults: dict[int, str] = field(default_factory=dict)  # why each unusable mask is so
    unsure: list[int] = field(default_factory=list)  # the masks that would fit their image either way up

    def add(self, other: "Survey") -> None:
        self.census.add(other.census)
        self.faults |= other.faults
        self.unsure += other.unsure


def survey(masks: Sequence[MaskFile], by_colour: bool, engine: Engine) -> Survey:
    def one(source: Path | bytes, at: int, own: MaskFile) -> Survey:
        try:
            mask = own.aligned(source, by_colour)
        except Unreadable as error:
            return Survey(faults={at: str(error)})
        turn, (width, height) = own.orientation, own.size
        is_unsure = turn > 1 and mask.orientation == 1 and (turn < 5 or width == height)
        return Survey(Census.of(mask), unsure=[at] if is_unsure else [])

    def look(reader: Reader, block: tuple[slice, Sequence[MaskFile]]) -> Survey:
        (rows, own), found = block, Survey()
        for each in reader.map(one, [mask.file for mask in own], range(rows.start, rows.stop), own):
            found.add(each)
        return found

    total = Survey()
    for found in map_blocks(engine, look, [(rows, masks[rows]) for rows in cut(len(masks))], "masks"):
        total.add(found)
    return total
