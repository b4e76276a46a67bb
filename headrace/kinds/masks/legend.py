"""Reading masks, and finding which of their values are classes.

`survey_masks` reads each mask beside its image, and counts the values. From those counts `find_legend` tells classes
from soft edges and from unlabelled pixels, and the `Legend` then turns any mask into class positions.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from headrace import events
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError, listing
from headrace.formats.pictures import ORIENTATION, UnreadableImage, load_upright, open_image
from headrace.kinds.files.blocks import FileReader, ScratchRange, block_slices, map_blocks
from headrace.storage.paths import AnyPath
from headrace.tasks.segmentation.outcome import IGNORED

MaskValues = Literal["auto", "classes", "binary"]

COLOUR = 1 << 24  # marks a value as 0xRRGGBB; a grey colour is held as its level
_FIRST_SIDEWAYS = 5  # the EXIF orientations from this one on swap width and height
_PLAUSIBLE_CLASSES = 32
_SHADE_DISTANCE = 48  # values of 8 bits that are nearer than this may be shades of one class


# Reading one mask


@dataclass(frozen=True)
class Mask:
    """A decoded mask, turned upright."""

    values: np.ndarray  # one whole number a pixel
    palette: dict[int, int] | None = None  # where they are indices: the colour of each that is used
    orientation: int = 1


class MaskFile(NamedTuple):
    """A mask's file, with the size and the EXIF orientation of its image."""

    file: AnyPath | ScratchRange
    name: Path
    image_size: tuple[int, int]  # width and height
    image_orientation: int

    def read_aligned(self, source: Path | bytes, by_colour: bool) -> Mask:
        """Decode the mask, and turn it like its image if it was drawn on the image as stored and not as shown."""
        width, height = self.image_size

        def has_images_proportions(shape: tuple[int, ...]) -> bool:
            return abs(shape[1] * height - shape[0] * width) <= max(width, height, *shape)  # to a pixel

        mask = _read_mask(source, by_colour)
        values = mask.values
        is_sideways = not has_images_proportions(values.shape) and has_images_proportions(values.shape[::-1])
        if is_sideways and self.image_orientation >= _FIRST_SIDEWAYS:
            stored = Image.fromarray(values)
            stored.getexif()[ORIENTATION] = self.image_orientation
            values = np.asarray(ImageOps.exif_transpose(stored))
        if not has_images_proportions(values.shape):
            raise UnreadableImage(f"it is {values.shape[1]}×{values.shape[0]}, but its image is {width}×{height}")
        return replace(mask, values=values)

    def fits_either_way(self, mask: Mask) -> bool:
        """Tell whether only the image was turned, in a way that the mask's proportions do not show."""
        width, height = self.image_size
        keeps_proportions = self.image_orientation < _FIRST_SIDEWAYS or width == height
        return self.image_orientation > 1 and mask.orientation == 1 and keeps_proportions


def _read_mask(source: Path | bytes, by_colour: bool) -> Mask:
    """Decode a mask. One with a palette gives its indices, or with `by_colour` its colours."""
    with open_image(source) as image:
        orientation = load_upright(image)
        if image.mode == "P" and not by_colour and not _has_grey_palette(image):
            indices = np.asarray(image)
            colours = np.array(image.getpalette()).reshape(-1, 3) @ [1 << 16, 1 << 8, 1]
            used = np.flatnonzero(np.bincount(indices.ravel()))
            palette = {int(index): int(colours[index % len(colours)]) for index in used}
            return Mask(indices.astype(np.int32), palette, orientation)
        if len(image.getbands()) == 1 and image.mode != "P":
            values = np.nan_to_num(np.asarray(image))
            is_from_0_to_1 = values.dtype.kind == "f" and (values % 1).any() and values.max() <= 1
            scale = 255 if is_from_0_to_1 else 1
            return Mask(np.rint(values * scale).astype(np.int32), None, orientation)
        red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")).astype(np.int32), -1, 0)
    values = np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)
    if alpha.min() < 255:  # drawn on a transparent layer
        drawn = values[alpha > 0]
        is_drawn_in_black = not len(drawn) or drawn.max() == 0
        values = alpha if is_drawn_in_black else np.where(alpha >= 128, values, 0)
    return Mask(values, None, orientation)


def _has_grey_palette(image: Any) -> bool:
    """An optimiser, or GIF, turns a grey mask into a palette whose order differs from file to file."""
    palette = np.array(image.getpalette() or [0, 0, 0]).reshape(-1, 3)
    return bool((palette == palette[:, :1]).all())


# Counting the values of all masks


@dataclass
class ValueCounts:
    """How often each value occurs in some masks, and how often amid its like, as classes do and soft edges do not."""

    pixels: Counter[int] = field(default_factory=Counter)
    inner: Counter[int] = field(default_factory=Counter)  # the pixels whose four neighbours have their value
    all_indexed: bool = True  # whether every mask has a palette
    white_beside_numbers: bool = False  # whether some mask has both 255 and a value between that and 0
    palette: set[tuple[int, int]] = field(default_factory=set)  # each index in use, with each colour that it has
    has_colours: bool = False  # in a mask without a palette

    @classmethod
    def of(cls, mask: Mask) -> "ValueCounts":
        """Count the values of one mask."""
        values = mask.values
        middle = values[1:-1, 1:-1]
        neighbours = (values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:])
        is_inner = np.logical_and.reduce([middle == neighbour for neighbour in neighbours])
        pixels = _count(values)
        return cls(
            pixels=pixels,
            inner=_count(middle[is_inner]),
            all_indexed=mask.palette is not None,
            white_beside_numbers=255 in pixels and any(0 < value < 255 for value in pixels),
            palette=set((mask.palette or {}).items()),
            has_colours=max(pixels) >= COLOUR,
        )

    @property
    def palettes_differ(self) -> bool:
        """Whether an index means nothing, as when an optimiser has given each file a palette of its own."""
        indices = {index for index, _ in self.palette}
        return len(indices) < len(self.palette) or bool(self.palette and self.has_colours)

    def add(self, other: "ValueCounts") -> None:
        """Take in the counts of other masks."""
        self.pixels.update(other.pixels)
        self.inner.update(other.inner)
        self.all_indexed &= other.all_indexed
        self.palette |= other.palette
        self.has_colours |= other.has_colours
        self.white_beside_numbers |= other.white_beside_numbers
        if len(self.pixels) > 200_000:  # photographs, not masks: keep the verdict cheap
            self.pixels = Counter(dict(self.pixels.most_common(50_000)))


def _count(values: np.ndarray) -> Counter[int]:
    distinct, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


@dataclass
class Survey:
    """What reading some masks showed. A mask is known by its position among all."""

    counts: ValueCounts = field(default_factory=ValueCounts)
    problems: dict[int, str] = field(default_factory=dict)  # why each unusable mask is so
    unsure: list[int] = field(default_factory=list)  # the masks that would fit their image either way up

    def add(self, other: "Survey") -> None:
        """Take in the survey of later masks."""
        self.counts.add(other.counts)
        self.problems |= other.problems
        self.unsure += other.unsure


def survey_masks(masks: Sequence[MaskFile], by_colour: bool, engine: Engine) -> Survey:
    """Read all the masks, in blocks."""

    def survey_one(source: Path | bytes, position: int, mask_file: MaskFile) -> Survey:
        try:
            mask = mask_file.read_aligned(source, by_colour)
        except UnreadableImage as error:
            return Survey(problems={position: str(error)})
        return Survey(ValueCounts.of(mask), unsure=[position] if mask_file.fits_either_way(mask) else [])

    def survey_block(reader: FileReader, block: tuple[slice, Sequence[MaskFile]]) -> Survey:
        rows, mask_files = block
        files = [mask_file.file for mask_file in mask_files]
        return _merged(reader.map(survey_one, files, range(rows.start, rows.stop), mask_files))

    blocks = [(rows, masks[rows]) for rows in block_slices(len(masks))]
    return _merged(map_blocks(engine, survey_block, blocks, "masks"))


def _merged(surveys: Iterable[Survey]) -> Survey:
    total = Survey()
    for survey in surveys:
        total.add(survey)
    return total


# From values to classes


@dataclass(frozen=True)
class Legend:
    """Maps mask values to class positions. With no `values`, all that is not zero is class 1."""

    values: list[int]
    ignore: int | None

    @property
    def classes(self) -> list[Any]:
        """The classes as a user knows them: numbers, or colours such as #e0e0c0."""
        if any(value >= COLOUR for value in self.values):
            return ["#{:02x}{:02x}{:02x}".format(*colour) for colour in _rgb(np.array(self.values))]
        return [0, 1] if self.values in ([], [0, 255], [0, 65_535]) else list(self.values)

    def apply(self, mask: np.ndarray) -> np.ndarray:
        """Give each pixel the position of the class that is nearest to its value, or `IGNORED`."""
        distinct, inverse = np.unique(mask, return_inverse=True)
        if self.values:
            distances = np.stack([_distance(distinct, value) for value in self.values])
            positions = distances.argmin(axis=0)
        else:
            positions = distinct != 0
        return np.where(distinct == self.ignore, IGNORED, positions).astype(np.uint8)[inverse].reshape(mask.shape)


def parse_ignore(text: str | None) -> int | None:
    """Turn the `ignore` setting, a number or a colour, into a mask value."""
    if text is None:
        return None
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        raise HeadraceError(f"`ignore` must be a number or a colour such as #e0e0c0, not '{text}'.")
    is_grey = text[1:3] == text[3:5] == text[5:]
    return int(text[1:3], 16) if is_grey else COLOUR | int(text[1:], 16)


def find_legend(counts: ValueCounts, mask_values: MaskValues, ignore: int | None) -> Legend:
    """Decide what the masks' values mean, or ask where they leave it open."""
    values = sorted(value for value in counts.pixels if value != ignore)
    if len(values) < 2:
        raise HeadraceError(
            f"every mask holds only the value {listing(values) or ignore}, so there is nothing to learn."
        )
    if mask_values == "binary":
        if 0 not in values:
            raise HeadraceError(f"`mask_values` is binary, but no mask has a zero. They hold {listing(values)}.")
        return Legend([], ignore)
    if mask_values == "auto":
        values, ignore = _guess_classes(counts, values, ignore)
    if len(values) >= IGNORED:
        raise HeadraceError(
            f"the masks hold {len(values):,} different values, and the limit is {IGNORED - 1} classes. If they number "
            "objects, set `mask_values` to binary."
        )
    return Legend(sorted(values, key=lambda value: tuple(_rgb(np.array([value]))[0])), ignore)


def _guess_classes(counts: ValueCounts, values: list[int], ignore: int | None) -> tuple[list[int], int | None]:
    """Return the values that are classes, and the one of unlabelled pixels."""
    solid = [] if counts.all_indexed else _behind_soft_edges(counts, values)
    white_stands_apart = len(values) > 2 and values[-1] == 255 and values[-2] < len(values) + _PLAUSIBLE_CLASSES
    if solid:
        events.note(
            f"the masks have soft edges: their {len(values):,} shades go to the nearest of {len(solid)} classes"
        )
        values = solid
    elif ignore is None and white_stands_apart:
        if not counts.white_beside_numbers:
            raise _which_are_classes(values, "`ignore` to 255 if it marks unlabelled pixels; or set ")
        events.warn("255 beside class numbers is taken as unlabelled. If it is a class, set `mask_values` to classes.")
        values = values[:-1]
        ignore = 255
    if len(values) > _PLAUSIBLE_CLASSES and not counts.all_indexed:
        raise _which_are_classes(values, "")
    return values, ignore


def _which_are_classes(values: list[int], first_option: str) -> HeadraceError:
    shown = listing(Legend(values, None).classes, 8)
    return HeadraceError(
        f"the masks hold the values {shown}: which are classes? Set {first_option}`mask_values` to binary if all "
        "but zero are one class, or to classes if each value is a class of its own."
    )


def _behind_soft_edges(counts: ValueCounts, values: list[int]) -> list[int]:
    """Return the few solid values that blurring or JPEG has smeared into many, or none if the values are crisp."""
    brightest = values[-1]
    if len(values) < 5 or brightest < 128:
        return []
    has_16_bits = 255 < brightest < COLOUR
    reach = _SHADE_DISTANCE * (257 if has_16_bits else 1)
    solid: list[int] = []

    def is_apart_from_solid(value: int, distance: float) -> bool:
        return not solid or bool(_distance(np.array(solid), value).min() > distance)

    filling = [value for value in values if counts.inner[value] > 0.25 * counts.pixels[value]]
    fewest_inner = 1e-4 * counts.pixels.total()
    for value in sorted(filling, key=counts.inner.__getitem__, reverse=True):
        if counts.inner[value] >= fewest_inner and is_apart_from_solid(value, reach):
            solid.append(value)
    if len(solid) == 1 and brightest < COLOUR and brightest - solid[0] > reach:
        solid.append(brightest)  # lines too thin to have an inside
    # Numbered objects or classes fill areas with values all along the range; smears only near the solid ones.
    far_from_solid = [value for value in filling if is_apart_from_solid(value, reach / 3)]
    is_smeared = len(values) >= 2 * len(solid) + 1 and len(filling) < 0.6 * len(values)
    has_other_areas = sum(counts.inner[value] for value in far_from_solid) > 0.02 * counts.pixels.total()
    return sorted(solid) if len(solid) > 1 and is_smeared and not has_other_areas else []


def _rgb(values: np.ndarray) -> np.ndarray:
    colours = np.stack([values >> 16 & 255, values >> 8 & 255, values & 255], axis=-1)
    return np.where(values[:, None] >= COLOUR, colours, values[:, None])


def _distance(values: np.ndarray, other: int) -> np.ndarray:
    differences = (_rgb(values) - _rgb(np.array([other]))).astype(np.float64)
    return np.asarray(np.sqrt((differences**2).mean(axis=-1)))
