"""Images decoded once, in parallel, into a scratch file, until their splits are known."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np
import polars as pl
import xxhash

from headrace import events
from headrace.datasets.moments import Moments, Scaling
from headrace.datasets.splits import SPLITS, TRAIN, Splits
from headrace.datasets.writer import DatasetWriter
from headrace.formats.parallel import map_in_order
from headrace.formats.pictures import FULL_WHITE, Picture, Unreadable, decode, open_image, servable_bytes

_BATCH_BYTES = 32 << 20
_PHOTO_SIDE = 64


class ImageInfo(Scaling):
    size: int
    white: float  # the value of a white pixel in images of more than 8 bits
    photos: bool  # as against drawings and scans


def pixels_key(pixels: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(pixels.tobytes())


def path_text(path: Path) -> str:
    return path.as_posix().encode(errors="replace").decode()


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
        self.white = FULL_WHITE
        self._paths = paths
        self._scratch = scratch
        peak = self._decode_all()
        if 0 < peak < FULL_WHITE / 4:  # 10 or 12 bits stored in 16 would be nearly black
            self.white = 1.0 if peak <= 1 else 2.0 ** max(8, math.ceil(math.log2(peak + 1))) - 1
            events.note(f"the deep images use values up to {peak:,.6g}, so {self.white:,.0f} is taken as white")
            self._decode_all()

    def _decode_all(self) -> float:
        def attempt(path: Path) -> Picture | Unreadable:
            try:
                return decode(path, self.size, self.white)
            except Unreadable as error:
                return error

        self.problems: dict[int, str] = {}
        self.sizes: list[tuple[int, int]] = []
        self.orientations: list[int] = []
        kept, keys, peak, self._coloured = [], [], 0.0, 0
        self._scratch.seek(0)
        for position, result in enumerate(map_in_order(attempt, self._paths, "decoding")):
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
            peak = max(peak, result.deep_peak)
        self.kept, self.keys = np.array(kept, np.int64), np.array(keys, np.uint64)
        return peak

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
        files = map_in_order(lambda path: servable_bytes(path.read_bytes(), self.white), paths, "writing")
        for split, content in zip(splits[held_out], files, strict=True):
            writer.append_blob(SPLITS[split], "files", content)
        large = np.median([min(each) for each in self.sizes]) >= _PHOTO_SIDE
        photos = bool(large and self._coloured > len(self.kept) / 2)
        return ImageInfo(size=self.size, white=self.white, photos=photos, **moments.fitted())


def describe_files(names: Sequence[Path], images: DecodedImages) -> pl.DataFrame:
    """The columns that a report names files by, and that slices can use."""
    widths, heights = zip(*images.sizes, strict=True)
    files, folders = [path_text(name) for name in names], [path_text(name.parent) for name in names]
    return pl.DataFrame({"file": files, "folder": folders, "width": widths, "height": heights})
