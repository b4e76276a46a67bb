"""Making a dataset from labelled images.

The images are decoded once, in parallel, and wait in scratch files until their splits are known. One that was saved
again, at another quality or size, is known by its thumbnail and shares a split with the original. Masks use the same
`DecodedImages`.
"""

import math
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from headrace import events
from headrace.datasets.keys import Keys
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.moments import Moments
from headrace.datasets.splits import SPLITS, TRAIN, Shares, Splits
from headrace.datasets.writer import DatasetWriter, ShardWriter
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, count
from headrace.formats.pictures import (
    FULL_RANGE,
    Extent,
    Levels,
    Picture,
    UnreadableImage,
    decode,
    open_image,
    servable_bytes,
)
from headrace.kinds.files.blocks import FileReader, ScratchRange, block_slices, map_blocks, map_files, read_bytes
from headrace.kinds.files.examples import write_shards
from headrace.kinds.files.labels import LabelSource, labelled_files
from headrace.kinds.files.listing import FileTree, trees_at
from headrace.kinds.images.annotations import coco_as_table, naming_the_format
from headrace.kinds.images.manifest import IMAGES, ImageInfo, ImagesManifest, fit_levels, pixels_key
from headrace.storage.paths import AnyPath, delete_folder, size_of, writing

_LARGEST_DEFAULT_SIZE = 64
_PHOTO_SIDE = 64
_BLOCK_BYTES = 32 << 20


def preprocess(
    data: AnyPath,
    held_out: Mapping[str, AnyPath],
    source: LabelSource,
    engine: Engine,
    destination: Destination,
    *,
    size: int | None,
    max_unusable: float,
    shares: Shares,
    seed: int,
) -> DatasetManifest:
    """Find, check, split and store the labelled images in `data`, and return the dataset's manifest.

    `held_out` has the folders of `val_data` and `test_data`. The keywords come from the inputs of `preprocess_images`.
    """
    with events.collecting_warnings() as warnings, engine.scratch() as scratch, DatasetWriter(destination) as writer:
        folder = FileTree.at(data, engine)
        with naming_the_format(data, source.labels), coco_as_table(source) as table:
            examples = labelled_files(folder, trees_at(held_out, engine), IMAGES, table)

        size = size or int(np.clip(usual_side(examples.paths, engine), 8, _LARGEST_DEFAULT_SIZE))
        images = DecodedImages(examples.paths, size, engine, scratch)
        examples.report_unusable(images.problems, max_unusable)
        split_keys = images.split_keys()
        examples.keep_only(images.readable)
        splits = examples.split(images.keys, split_keys, shares, seed, folder.name)

        examples.add_file_columns(images.size_columns())
        examples.arrays = images.arrays() | examples.arrays
        moments = Moments()
        for shard_moments in write_shards(
            writer,
            engine,
            examples,
            splits,
            sizes=images.stored_bytes(splits),
            locate_content=lambda chosen: images.locate(chosen, splits),
            add_content=add_images,
        ):
            moments.merge(shard_moments)
        manifest = ImagesManifest(
            kind="images",
            image=images.info(moments),
            **examples.manifest_fields(writer, splits, [size, size, 3]),
            split=examples.split_rule(seed),
            warnings=warnings,
        )
        return writer.finish(manifest)


def usual_side(files: Sequence[AnyPath], engine: Engine) -> int:
    """Return the median side of a sample of about a hundred of the images."""
    sample = files[:: max(1, len(files) // 100)]
    sides = [side for side in map_files(engine, _side, sample) if side is not None]
    return round(float(np.median(sides))) if sides else _PHOTO_SIDE


def _side(source: Path | bytes) -> float | None:
    try:
        with open_image(source) as image:
            return math.sqrt(image.width * image.height)
    except UnreadableImage:
        return None


# Decoding and storing


@dataclass(frozen=True)
class ShardImages:
    """Where the images of one shard are to be had."""

    size: int
    levels: Levels
    pixels: list[tuple[ScratchRange, np.ndarray]]  # runs of decoded images, and which in each run are the shard's
    held_out: list[AnyPath]  # the files of those for validation and test


class DecodedImages:
    """Decodes files to `size` pixels square, and knows the images that could be read.

    Attributes:
        problems: Why each unreadable file is so, by its position.
        readable: The positions of the other files. `keys`, `widths`, `heights` and `orientations` are of those.
    """

    def __init__(self, files: Sequence[AnyPath], size: int, engine: Engine, scratch: AnyPath) -> None:
        self.size = size
        self.levels = FULL_RANGE
        self._files = files
        self._image_bytes = size * size * 3
        first_folder = scratch / uuid.uuid4().hex
        extents = self._decode_all(engine, first_folder)
        levels = fit_levels([(files[position], extent) for position, extent in extents.items()])
        if levels != FULL_RANGE:
            self.levels = levels
            events.note(f"in the deep images, {levels.black:,.6g} is taken as black and {levels.white:,.6g} as white")
            delete_folder(first_folder)
            self._decode_all(engine, scratch / uuid.uuid4().hex)

    def _decode_all(self, engine: Engine, folder: AnyPath) -> dict[int, Extent]:
        """Decode every file into `folder`, and return the extents of the deep images by position."""
        slices = block_slices(len(self._files), _BLOCK_BYTES // self._image_bytes)
        self._scratch_files = [folder / str(number) for number in range(len(slices))]
        blocks = [(rows.start, self._files[rows], file) for rows, file in zip(slices, self._scratch_files, strict=True)]
        self.problems: dict[int, str] = {}
        self._coloured = 0
        self._thumbnails = bytearray()
        measurements = []
        keys = []
        extents: dict[int, Extent] = {}
        for summary in map_blocks(engine, partial(_decode_block, self.size, self.levels), blocks, "decoding"):
            measurements.append(np.array(summary.measurements, np.int64).reshape(-1, 5))
            keys.append(np.array(summary.keys, np.uint64))
            self.problems |= summary.problems
            self._thumbnails += summary.thumbnails
            self._coloured += summary.coloured
            extents |= summary.extents
        self._block_starts = np.cumsum([0, *map(len, keys)])  # the images before each scratch file's
        self.keys = np.concatenate(keys)
        self.readable, self.widths, self.heights, self.orientations, self._file_bytes = np.concatenate(measurements).T
        return extents

    def split_keys(self) -> Keys:
        """Return keys that an image shares with its copies at another quality or size."""
        return _keys_of_originals(self.keys, np.frombuffer(self._thumbnails, np.uint8).reshape(-1, _THUMBNAIL_SIDE**2))

    def stored_bytes(self, splits: Splits) -> np.ndarray:
        """Return about how many bytes each image takes in a shard."""
        return self._image_bytes + np.where(splits > TRAIN, self._file_bytes, 0)

    def locate(self, chosen: np.ndarray, splits: Splits) -> ShardImages:
        """Say where a shard's images are. `chosen` are ascending positions among the readable ones, as in `splits`."""
        block_numbers = np.searchsorted(self._block_starts, chosen, "right") - 1
        pixels = []
        for number in np.unique(block_numbers):
            in_block = chosen[block_numbers == number] - self._block_starts[number]
            first = int(in_block[0])
            run = int(in_block[-1]) + 1 - first
            byte_range = ScratchRange(self._scratch_files[number], first * self._image_bytes, run * self._image_bytes)
            pixels.append((byte_range, in_block - first))
        held_out = self.readable[chosen[splits[chosen] > TRAIN]]
        return ShardImages(self.size, self.levels, pixels, [self._files[position] for position in held_out])

    def arrays(self) -> dict[str, np.ndarray]:
        """Return what a dataset stores to tell the images apart."""
        return {"keys": self.keys, "source_rows": self.readable}

    def size_columns(self) -> dict[str, list[int]]:
        """Return the originals' widths and heights, as columns for slices."""
        return {"width": self.widths.tolist(), "height": self.heights.tolist()}

    def info(self, moments: Moments) -> ImageInfo:
        """Describe the images for the manifest, given the moments of the training pixels."""
        scaling = moments.fitted()
        if max(scaling["std"]) < 2:
            events.warn(
                "the images have almost no contrast. Colour images of more than 8 bits are read by their top 8."
            )
        are_large = np.median(np.minimum(self.widths, self.heights)) >= _PHOTO_SIDE
        are_photos = bool(are_large and self._coloured > len(self.readable) / 2)
        return ImageInfo(size=self.size, **self.levels._asdict(), photos=are_photos, **scaling)


@dataclass
class _BlockSummary:
    """What decoding a block of files showed. Positions count among all the files."""

    # For each readable image: its position, width, height, EXIF orientation, and its file's bytes.
    measurements: list[tuple[int, ...]] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)
    thumbnails: bytearray = field(default_factory=bytearray)
    problems: dict[int, str] = field(default_factory=dict)
    coloured: int = 0  # how many are not grey
    extents: dict[int, Extent] = field(default_factory=dict)  # of the images with more than 8 bits


def _decode_block(
    size: int, levels: Levels, reader: FileReader, block: tuple[int, Sequence[AnyPath], AnyPath]
) -> _BlockSummary:
    """Write the pixels of the block's readable images, end to end, into its scratch file."""

    def picture_or_problem(source: Path | bytes) -> Picture | str:
        try:
            return decode(source, size, levels)
        except UnreadableImage as error:
            return str(error)

    first_position, files, scratch = block
    summary = _BlockSummary()
    with writing(scratch) as scratch_file:
        for index, picture in enumerate(reader.map(picture_or_problem, files)):
            position = first_position + index
            if isinstance(picture, str):
                summary.problems[position] = picture
                continue
            scratch_file.write(picture.pixels.tobytes())
            summary.measurements.append((position, *picture.size, picture.orientation, size_of(files[index])))
            summary.keys.append(pixels_key(picture.pixels))
            summary.thumbnails += _thumbnail(picture.pixels)
            summary.coloured += _is_coloured(picture.pixels)
            if picture.extent:
                summary.extents[position] = picture.extent
    return summary


def _is_coloured(pixels: np.ndarray) -> bool:
    red, green, blue = (pixels[::4, ::4, channel].tobytes() for channel in range(3))
    return not red == green == blue


def add_images(reader: FileReader, shard: ShardWriter, splits: Splits, images: ShardImages) -> Moments:
    """Add a shard's pixels, and for validation and test the files too. Return the moments of the training pixels."""

    def servable(source: Path | bytes, file: AnyPath) -> bytes:
        try:
            return servable_bytes(read_bytes(source), images.levels)
        except UnreadableImage as error:
            raise HeadraceError(f"{file} cannot be read: {error}.") from None

    moments = Moments()
    stride = max(1, images.size // 16)
    added = 0
    for byte_range, chosen in images.pixels:
        pixels = np.frombuffer(byte_range.read_bytes(), np.uint8).reshape(-1, images.size, images.size, 3)
        if len(chosen) != len(pixels):
            pixels = pixels[chosen]
        run_splits = splits[added : added + len(chosen)]
        added += len(chosen)
        shard.add(run_splits, {"features": pixels})
        moments.add(pixels[run_splits == TRAIN, ::stride, ::stride].reshape(-1, 3))
    contents = reader.map(servable, images.held_out, images.held_out)
    for split, content in zip(splits[splits > TRAIN], contents, strict=True):
        shard.append_blob(SPLITS[split], "files", content)
    return moments


# Finding near copies

_THUMBNAIL_SIDE = 8
_SAME_GREY = 3  # the most that saving again changes a thumbnail's pixel
_LEAST_CONTRAST = 8  # a standard deviation. Flatter thumbnails are alike by chance
_BANDS = 4
_NEIGHBOURS = (1, 2)


def _thumbnail(pixels: np.ndarray) -> bytes:
    """Shrink an image to a few grey pixels, in which the noise of compression averages out."""
    return Image.fromarray(pixels).convert("L").resize((_THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX).tobytes()


def _keys_of_originals(keys: Keys, thumbnails: np.ndarray) -> Keys:
    """Return, for each image, the lowest key among its copies and itself."""
    distinct, firsts, inverse = np.unique(keys, return_index=True, return_inverse=True)
    originals = _lowest_connected(*_alike_pairs(thumbnails[firsts]), len(distinct))
    # Very many that look alike are no copies, but a fixed camera's pictures of like things.
    is_crowd = np.bincount(originals)[originals] > max(3, len(distinct) // 50)
    originals[is_crowd] = np.flatnonzero(is_crowd)
    copies = int((originals != np.arange(len(distinct))).sum())
    if copies:
        events.note(f"found {count(copies, 'near copy', 'near copies')}, which will not be split from the originals")
    return np.asarray(distinct[originals][inverse])


def _alike_pairs(thumbnails: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of the pairs of thumbnails that are alike, as two arrays.

    All pairs would be too many, so only neighbours in a few sorted orders are compared. Each order goes by which pixels
    of one band are brighter than the mean. Noise may change that, but rarely in all the bands.
    """
    means = thumbnails.mean(axis=1, dtype=np.float32)
    has_contrast = thumbnails.std(axis=1, dtype=np.float32) >= _LEAST_CONTRAST
    firsts = []
    seconds = []
    for band in range(_BANDS):
        signs = np.packbits(thumbnails[:, band::_BANDS] > means[:, None], axis=1)
        order = np.lexsort((means, *signs.T))
        order = order[has_contrast[order]]
        ordered = thumbnails[order].astype(np.int16)
        for step in _NEIGHBOURS:
            is_alike = np.abs(ordered[step:] - ordered[:-step]).max(axis=1) <= _SAME_GREY
            firsts.append(order[:-step][is_alike])
            seconds.append(order[step:][is_alike])
    return np.concatenate(firsts), np.concatenate(seconds)


def _lowest_connected(firsts: np.ndarray, seconds: np.ndarray, size: int) -> np.ndarray:
    """Return, for each position, the lowest one that any chain of pairs leads to."""
    lowest = np.arange(size)
    while (lowest[firsts] != lowest[seconds]).any():
        ends = np.stack([lowest[firsts], lowest[seconds]])
        np.minimum.at(lowest, ends.max(axis=0), ends.min(axis=0))
        while (lowest != lowest[lowest]).any():
            lowest = lowest[lowest]
    return lowest
