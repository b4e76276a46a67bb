"""Images decoded once, in parallel, into scratch files, until their splits are known."""

import math
import uuid
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from headrace import events
from headrace.datasets.keys import Keys
from headrace.datasets.moments import Moments, Scaling
from headrace.datasets.shard_writer import ShardWriter
from headrace.datasets.splits import SPLITS, TRAIN, Splits
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count, listing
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
from headrace.kinds.files.blocks import Reader, Stretch, content_of, cut, map_blocks, map_files
from headrace.kinds.images.copies import THUMBNAIL_SIDE, keys_of_originals, thumbnail_of
from headrace.kinds.images.scales import scale_fault
from headrace.storage.places import Place, delete_folder, size_of, writing

_BLOCK_BYTES = 32 << 20
_PHOTO_SIDE = 64


class ImageInfo(Scaling):
    size: int
    black: float = 0.0  # both for images of more than 8 bits
    white: float
    photos: bool  # as against drawings and scans

    @property
    def levels(self) -> Levels:
        return Levels(self.black, self.white)


def _widest(extents: Collection[Extent]) -> Extent:
    return Extent(
        min(extent.low for extent in extents),
        max(extent.high for extent in extents),
        max(extent.peak for extent in extents),
    )


def _fitted_levels(extent: Extent) -> Levels:
    """The bits in use, or the range in use where that would leave little contrast or cut values off."""
    low, high, peak = extent.low, extent.high, extent.peak
    white = FULL_WHITE
    if 0 < peak < FULL_WHITE / 4:  # 10 or 12 bits stored in 16 would be nearly black
        white = 1.0 if peak <= 1 else 2.0 ** max(8, math.ceil(math.log2(peak + 1))) - 1
    if high > low and (low < -white / 255 or high > white or high < white / 8 or high - low < white / 32):
        return Levels(low, high)
    return Levels(0.0, white)


def pixels_key(pixels: np.ndarray) -> int:
    return xxhash.xxh3_64_intdigest(pixels.tobytes())


def usual_side(files: Sequence[Place], engine: Engine) -> int:
    """The median side of a sample of the images."""
    sides = [each for each in map_files(engine, _side, files[:: max(1, len(files) // 100)]) if each is not None]
    return round(float(np.median(sides))) if sides else _PHOTO_SIDE


def _side(source: Path | bytes) -> float | None:
    try:
        with open_image(source) as image:
            return math.sqrt(image.width * image.height)
    except Unreadable:
        return None


@dataclass
class _Found:
    """What decoding a block of files showed."""

    numbers: list[tuple[int, ...]] = field(default_factory=list)  # of each that could be read: see `_decode_block`
    keys: list[int] = field(default_factory=list)
    thumbnails: bytearray = field(default_factory=bytearray)
    problems: dict[int, str] = field(default_factory=dict)
    coloured: int = 0
    extents: dict[int, Extent] = field(default_factory=dict)  # of those with more than 8 bits


def _decode_block(size: int, levels: Levels, reader: Reader, block: tuple[int, Sequence[Place], Place]) -> _Found:
    def attempt(source: Path | bytes) -> Picture | str:
        try:
            return decode(source, size, levels)
        except Unreadable as error:
            return str(error)

    (first, files, scratch), found = block, _Found()
    with writing(scratch) as pixels:
        for at, picture in enumerate(reader.map(attempt, files)):
            if isinstance(picture, str):
                found.problems[first + at] = picture
                continue
            pixels.write(picture.pixels.tobytes())
            found.numbers.append((first + at, *picture.size, picture.orientation, size_of(files[at])))
            found.keys.append(pixels_key(picture.pixels))
            found.thumbnails += thumbnail_of(picture.pixels)
            red, green, blue = (picture.pixels[::4, ::4, channel].tobytes() for channel in range(3))
            found.coloured += not red == green == blue
            if picture.extent:
                found.extents[first + at] = picture.extent
    return found


@dataclass(frozen=True)
class ImageBlock:
    """The images of one shard."""

    size: int
    levels: Levels
    pixels: list[tuple[Stretch, np.ndarray]]  # some decoded images, and which of them are the shard's
    held_out: list[Place]

    def store(self, reader: Reader, shard: ShardWriter, splits: Splits) -> Moments:
        """The pixels, and for validation and test the files too."""
        moments, stride, done = Moments(), max(1, self.size // 16), 0
        for stretch, chosen in self.pixels:
            pixels = np.frombuffer(stretch.read_bytes(), np.uint8).reshape(-1, self.size, self.size, 3)
            pixels = pixels if len(chosen) == len(pixels) else pixels[chosen]
            own, done = splits[done : done + len(chosen)], done + len(chosen)
            shard.add(own, {"features": pixels})
            moments.add(pixels[own == TRAIN, ::stride, ::stride].reshape(-1, 3))
        files = reader.map(self._servable, self.held_out, self.held_out)
        for split, content in zip(splits[splits > TRAIN], files, strict=True):
            shard.append_blob(SPLITS[split], "files", content)
        return moments

    def _servable(self, source: Path | bytes, file: Place) -> bytes:
        try:
            return servable_bytes(content_of(source), self.levels)
        except Unreadable as error:
            raise HeadraceError(f"{file} cannot be read: {error}.") from None


class DecodedImages:
    """Knows the images that could be read; `kept` gives their positions among `files`."""

    def __init__(self, files: Sequence[Place], size: int, engine: Engine, scratch: Place) -> None:
        self.size, self.levels = size, FULL_RANGE
        self._files, self._bytes_each = files, size * size * 3
        extents = self._decode_all(engine, first := scratch / uuid.uuid4().hex)
        levels = _fitted_levels(_widest(extents.values())) if extents else FULL_RANGE
        self._check_scales(extents, levels)
        if levels != FULL_RANGE:
            self.levels = levels
            events.note(f"in the deep images, {levels.black:,.6g} is taken as black and {levels.white:,.6g} as white")
            delete_folder(first)
            self._decode_all(engine, scratch / uuid.uuid4().hex)

    def _check_scales(self, extents: dict[int, Extent], levels: Levels) -> None:
        """All deep images share one black and one white, so those on a smaller scale would come out black."""
        if not extents:
            return
        brightest = self._files[max(extents, key=lambda position: extents[position].high)]
        if small := [self._files[position] for position, extent in extents.items() if scale_fault(extent, levels)]:
            raise HeadraceError(
                f"the images are on different scales: the values of {count(len(small), 'image')} run from 0 to 1 "
                f"({listing(small, 3)}), and those of {brightest} up to {_widest(extents.values()).high:,.6g}. "
                "Store them all on one scale."
            )
        faintest = levels.black + (levels.white - levels.black) / 200
        if dark := [self._files[at] for at, extent in extents.items() if extent.low < extent.high < faintest]:
            events.warn(
                f"{count(len(dark), 'image')} will be all black beside {brightest}, which may be on another scale: "
                f"{listing(dark, 3)}."
            )

    def _decode_all(self, engine: Engine, folder: Place) -> dict[int, Extent]:
        slices = cut(len(self._files), _BLOCK_BYTES // self._bytes_each)
        self._scratch = [folder / str(number) for number in range(len(slices))]
        blocks = [(own.start, self._files[own], file) for own, file in zip(slices, self._scratch, strict=True)]
        self.problems: dict[int, str] = {}
        numbers, keys = [], []
        extents: dict[int, Extent] = {}
        self._coloured = 0
        self._thumbnails = bytearray()
        for found in map_blocks(engine, partial(_decode_block, self.size, self.levels), blocks, "decoding"):
            numbers.append(np.array(found.numbers, np.int64).reshape(-1, 5))
            keys.append(np.array(found.keys, np.uint64))
            self.problems |= found.problems
            self._thumbnails += found.thumbnails
            self._coloured += found.coloured
            extents |= found.extents
        self._starts = np.cumsum([0, *map(len, keys)])  # the images before each scratch file's
        self.keys = np.concatenate(keys)
        self.kept, self.widths, self.heights, self.orientations, self._file_bytes = np.concatenate(numbers).T
        return extents

    def split_keys(self) -> Keys:
        """Like `keys`, but shared by an image and its copies at another quality or size."""
        return keys_of_originals(self.keys, np.frombuffer(self._thumbnails, np.uint8).reshape(-1, THUMBNAIL_SIDE**2))

    def stored_bytes(self, splits: Splits) -> np.ndarray:
        return self._bytes_each + np.where(splits > TRAIN, self._file_bytes, 0)

    def block(self, chosen: np.ndarray, splits: Splits) -> ImageBlock:
        """`chosen` are ascending positions among the images that could be read, and `splits` is of all those."""
        owners, pixels = np.searchsorted(self._starts, chosen, "right") - 1, []
        for number in np.unique(owners):
            own = chosen[owners == number] - self._starts[number]
            start, length = (int(each) * self._bytes_each for each in (own[0], own[-1] + 1 - own[0]))
            pixels.append((Stretch(self._scratch[number], start, length), own - own[0]))
        held_out = [self._files[position] for position in self.kept[chosen[splits[chosen] > TRAIN]]]
        return ImageBlock(self.size, self.levels, pixels, held_out)

    def arrays(self) -> dict[str, np.ndarray]:
        return {"keys": self.keys, "source_rows": self.kept}

    def info(self, moments: Moments) -> ImageInfo:
        if max(moments.fitted()["std"]) < 2:
            events.warn(
                "the images have almost no contrast. Colour images of more than 8 bits are read by their top 8."
            )
        large = np.median(np.minimum(self.widths, self.heights)) >= _PHOTO_SIDE
        photos = bool(large and self._coloured > len(self.kept) / 2)
        return ImageInfo(size=self.size, **self.levels._asdict(), photos=photos, **moments.fitted())

    def dimensions(self) -> dict[str, list[int]]:
        """Columns for slices."""
        return {"width": self.widths.tolist(), "height": self.heights.tolist()}
