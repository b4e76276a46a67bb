"""Images decoded once, in parallel, into a scratch file, until their splits are known."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import xxhash

from headrace import events
from headrace.datasets.moments import Moments, Scaling
from headrace.datasets.splits import SPLITS, TRAIN, Splits
from headrace.datasets.writer import DatasetWriter
from headrace.engines.engine import LOCAL
from headrace.formats.pictures import (
    FULL_RANGE,
    FULL_WHITE,
    Extent,
    Levels,
    Picture,
    Unreadable,
    decode,
    open_image,
    servable_bytes,
)

_BATCH_BYTES = 32 << 20
_PHOTO_SIDE = 64


class ImageInfo(Scaling):
    size: int
    black: float = 0.0  # both for images of more than 8 bits
    white: float
    photos: bool  # as against drawings and scans

    @property
    def levels(self) -> Levels:
        return Levels(self.black, self.white)


def _fitted_levels(extents: list[Extent]) -> Levels:
    """The bits in use, or the range in use where that would leave little contrast or cut values off."""
    low, high, peak = (
        min(each.low for each in extents),
        max(each.high for each in extents),
        max(each.peak for each in extents),
    )
    white = FULL_WHITE
    if 0 < peak < FULL_WHITE / 4:  # 10 or 12 bits stored in 16 would be nearly black
        white = 1.0 if peak <= 1 else 2.0 ** max(8, math.ceil(math.log2(peak + 1))) - 1
    if high > low and (low < -white / 255 or high > white or high < white / 8 or high - low < white / 32):
        return Levels(low, high)
    return Levels(0.0, white)


def pixels_key(pixels: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(pixels.tobytes())


def usual_side(paths: Sequence[Path]) -> int:
    """The median side of a sample of the images."""
    sides = []
    for path in paths[:: max(1, len(paths) // 100)]:
        try:
            with open_image(path) as image:
                sides.append(math.sqrt(image.width * image.height))
        except Unreadable:
            continue
    return round(float(np.median(sides))) if sides else _PHOTO_SIDE


class DecodedImages:
    """Holds the images that could be read; `kept` gives their positions among `paths`."""

    def __init__(self, paths: Sequence[Path], size: int, scratch: BinaryIO) -> None:
        self.size = size
        self.levels = FULL_RANGE
        self._paths = paths
        self._scratch = scratch
        if (extents := self._decode_all()) and (levels := _fitted_levels(extents)) != FULL_RANGE:
            self.levels = levels
            events.note(f"in the deep images, {levels.black:,.6g} is taken as black and {levels.white:,.6g} as white")
            self._decode_all()

    def _decode_all(self) -> list[Extent]:
        def attempt(path: Path) -> Picture | Unreadable:
            try:
                return decode(path, self.size, self.levels)
            except Unreadable as error:
                return error

        self.problems: dict[int, str] = {}
        self.sizes: list[tuple[int, int]] = []
        self.orientations: list[int] = []
        kept, keys, extents, self._coloured = [], [], [], 0
        self._scratch.seek(0)
        for position, result in enumerate(LOCAL.map_each(attempt, self._paths, "decoding")):
            if isinstance(result, Unreadable):
                self.problems[position] = str(result)
                continue
            self._scratch.write(result.pixels.tobytes())
            kept.append(position)
            keys.append(pixels_key(result.pixels))
            self.sizes.append(result.size)
            self.orientations.append(result.orientation)
            red, green, blue = (result.pixels[::4, ::4, channel].tobytes() for channel in range(3))
            if not red == green == blue:
                self._coloured += 1
            extents += [result.extent] if result.extent else []
        self.kept, self.keys = np.array(kept, np.int64), np.array(keys, np.uint64)
        return extents

    def batches(self) -> Iterator[tuple[slice, np.ndarray]]:
        each = self.size * self.size * 3
        step = max(1, _BATCH_BYTES // each)
        self._scratch.seek(0)
        for start in range(0, len(self.kept), step):
            rows = slice(start, min(start + step, len(self.kept)))
            pixels = np.frombuffer(self._scratch.read((rows.stop - start) * each), np.uint8)
            yield rows, pixels.reshape(-1, self.size, self.size, 3)

    def write(self, writer: DatasetWriter, splits: Splits) -> ImageInfo:
        """Store the pixels, and for validation and test the files too."""
        moments = Moments()
        stride = max(1, self.size // 16)
        for rows, pixels in self.batches():
            writer.add(splits[rows], {"features": pixels, "keys": self.keys[rows], "source_rows": self.kept[rows]})
            moments.add(pixels[splits[rows] == TRAIN, ::stride, ::stride].reshape(-1, 3))
        held_out = np.flatnonzero(splits > TRAIN)
        paths = [self._paths[position] for position in self.kept[held_out]]
        files = LOCAL.map_each(lambda path: servable_bytes(path.read_bytes(), self.levels), paths, "writing")
        for split, content in zip(splits[held_out], files, strict=True):
            writer.append_blob(SPLITS[split], "files", content)
        if max(moments.fitted()["std"]) < 2:
            events.warn(
                "the images have almost no contrast. Colour images of more than 8 bits are read by their top 8."
            )
        large = np.median([min(each) for each in self.sizes]) >= _PHOTO_SIDE
        photos = bool(large and self._coloured > len(self.kept) / 2)
        return ImageInfo(size=self.size, **self.levels._asdict(), photos=photos, **moments.fitted())

    def dimensions(self) -> dict[str, list[int]]:
        """Columns for slices."""
        return {"width": [each[0] for each in self.sizes], "height": [each[1] for each in self.sizes]}
