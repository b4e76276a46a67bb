"""Reading masks, and working out which of their values are classes."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from headrace import events
from headrace.errors import HeadraceError, listing
from headrace.formats.pictures import load_upright, open_image
from headrace.tasks.segmentation.outcome import IGNORED

MaskValues = Literal["auto", "classes", "binary"]

COLOUR = 1 << 24  # marks a value as 0xRRGGBB; a grey colour is held as its level
_PLAUSIBLE_CLASSES = 32
_SHADE_DISTANCE = 48


@dataclass(frozen=True)
class Mask:
    values: np.ndarray  # one whole number a pixel
    palette: dict[int, int] | None = None  # where they are indices: the colour of each that is used
    orientation: int = 1


def read_mask(source: Path | bytes, by_colour: bool) -> Mask:
    with open_image(source) as image:
        orientation = load_upright(image)
        if image.mode == "P" and not by_colour and not _is_grey_ramp(image):
            indices, colours = np.asarray(image), np.array(image.getpalette()).reshape(-1, 3) @ [1 << 16, 1 << 8, 1]
            used = np.flatnonzero(np.bincount(indices.ravel()))
            return Mask(
                indices.astype(np.int32), {int(at): int(colours[at % len(colours)]) for at in used}, orientation
            )
        if len(image.getbands()) == 1 and image.mode != "P":
            values = np.nan_to_num(np.asarray(image))
            scale = 255 if values.dtype.kind == "f" and (values % 1).any() and values.max() <= 1 else 1
            return Mask(np.rint(values * scale).astype(np.int32), None, orientation)
        red, green, blue, alpha = np.moveaxis(np.asarray(image.convert("RGBA")).astype(np.int32), -1, 0)
    values = np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)
    if alpha.min() < 255:  # drawn on a transparent layer
        drawn = values[alpha > 0]
        values = alpha if not len(drawn) or drawn.max() == 0 else np.where(alpha >= 128, values, 0)
    return Mask(values, None, orientation)


def _is_grey_ramp(image: Any) -> bool:
    """An optimiser, or GIF, turns a grey mask into a palette whose order differs from file to file."""
    palette = np.array(image.getpalette() or [0, 0, 0]).reshape(-1, 3)
    return bool((palette == palette[:, :1]).all())


@dataclass
class Census:
    """How often each value occurs, and how often amid its like, as classes do and soft edges do not."""

    pixels: Counter[int] = field(default_factory=Counter)
    inner: Counter[int] = field(default_factory=Counter)
    indexed: bool = True
    white_beside_numbers: bool = False
    palette: set[tuple[int, int]] = field(default_factory=set)  # each index in use, with each colour that it has
    has_colours: bool = False  # in a mask without a palette

    @property
    def palettes_differ(self) -> bool:
        """An optimiser gives each file a palette of its own, and an index then means nothing."""
        indices = {index for index, _ in self.palette}
        return len(indices) < len(self.palette) or bool(self.palette and self.has_colours)

    @classmethod
    def of(cls, mask: Mask) -> "Census":
        values, palette = mask.values, mask.palette
        middle = values[1:-1, 1:-1]
        sides = (values[:-2, 1:-1], values[2:, 1:-1], values[1:-1, :-2], values[1:-1, 2:])
        pixels, inner = _count(values), _count(middle[np.logical_and.reduce([middle == side for side in sides])])
        white = 255 in pixels and any(0 < value < 255 for value in pixels)
        return cls(pixels, inner, palette is not None, white, set((palette or {}).items()), max(pixels) >= COLOUR)

    def add(self, other: "Census") -> None:
        self.pixels.update(other.pixels)
        self.inner.update(other.inner)
        self.indexed &= other.indexed
        self.palette |= other.palette
        self.has_colours |= other.has_colours
        self.white_beside_numbers |= other.white_beside_numbers
        if len(self.pixels) > 200_000:  # photographs, not masks: keep the verdict cheap
            self.pixels = Counter(dict(self.pixels.most_common(50_000)))


def _count(values: np.ndarray) -> Counter[int]:
    found, times = np.unique(values, return_counts=True)
    return Counter(dict(zip(found.tolist(), times.tolist(), strict=True)))


@dataclass(frozen=True)
class Legend:
    """Maps mask values to class positions. With no `values`, all that is not zero is class 1."""

    values: list[int]
    ignore: int | None

    @property
    def classes(self) -> list[Any]:
        if any(value >= COLOUR for value in self.values):
            return ["#{:02x}{:02x}{:02x}".format(*colour) for colour in _rgb(np.array(self.values))]
        return [0, 1] if self.values in ([], [0, 255], [0, 65_535]) else list(self.values)

    def apply(self, mask: np.ndarray) -> np.ndarray:
        found, inverse = np.unique(mask, return_inverse=True)
        if self.values:
            distances = np.stack([_distance(found, value) for value in self.values])
            positions = distances.argmin(axis=0)
        else:
            positions = found != 0
        return np.where(found == self.ignore, IGNORED, positions).astype(np.uint8)[inverse].reshape(mask.shape)


def parse_ignore(text: str | None) -> int | None:
    if text is None or re.fullmatch(r"-?\d+", text):
        return None if text is None else int(text)
    if not re.fullmatch(r"#[0-9a-fA-F]{6}", text):
        raise HeadraceError(f"`ignore` must be a number or a colour such as #e0e0c0, not '{text}'.")
    return int(text[1:3], 16) if text[1:3] == text[3:5] == text[5:] else COLOUR | int(text[1:], 16)


def find_legend(census: Census, meaning: MaskValues, ignore: int | None) -> Legend:
    values = sorted(value for value in census.pixels if value != ignore)
    if len(values) < 2:
        raise HeadraceError(
            f"every mask holds only the value {listing(values) or ignore}, so there is nothing to learn."
        )
    if meaning == "binary":
        if 0 not in values:
            raise HeadraceError(f"`mask_values` is binary, but no mask has a zero. They hold {listing(values)}.")
        return Legend([], ignore)
    if meaning == "auto":
        if not census.indexed and (solid := _behind_soft_edges(census, values)):
            events.note(
                f"the masks have soft edges: their {len(values):,} shades go to the nearest of {len(solid)} classes"
            )
            values = solid
        elif ignore is None and len(values) > 2 and values[-1] == 255 and values[-2] < len(values) + _PLAUSIBLE_CLASSES:
            if not census.white_beside_numbers:
                raise _question(values, "`ignore` to 255 if it marks unlabelled pixels; or set ")
            events.warn(
                "255 beside class numbers is taken as unlabelled. If it is a class, set `mask_values` to classes."
            )
            values, ignore = values[:-1], 255
        if len(values) > _PLAUSIBLE_CLASSES and not census.indexed:
            raise _question(values, "")
    if len(values) >= IGNORED:
        raise HeadraceError(
            f"the masks hold {len(values):,} different values, and the limit is {IGNORED - 1} classes. If they number "
            "objects, set `mask_values` to binary."
        )
    return Legend(sorted(values, key=lambda value: tuple(_rgb(np.array([value]))[0])), ignore)


def _question(values: list[int], first_option: str) -> HeadraceError:
    shown = listing(Legend(values, None).classes, 8)
    return HeadraceError(
        f"the masks hold the values {shown}: which are classes? Set {first_option}`mask_values` to binary if all "
        "but zero are one class, or to classes if each value is a class of its own."
    )


def _behind_soft_edges(census: Census, values: list[int]) -> list[int]:
    """The few solid values that blurring or JPEG has smeared into many. Empty if the values are crisp."""
    brightest = values[-1]
    if len(values) < 5 or brightest < 128:
        return []
    reach = _SHADE_DISTANCE * (257 if 255 < brightest < COLOUR else 1)
    filled = [value for value in values if census.inner[value] > 0.25 * census.pixels[value]]
    least = 1e-4 * census.pixels.total()
    solid: list[int] = []
    for value in sorted(filled, key=census.inner.__getitem__, reverse=True):
        if census.inner[value] >= least and (not solid or _distance(np.array(solid), value).min() > reach):
            solid.append(value)
    if len(solid) == 1 and brightest < COLOUR and brightest - solid[0] > reach:
        solid.append(brightest)  # lines too thin to have an inside
    # Numbered objects or classes fill areas with values all along the range; smears only near the solid ones.
    strays = [value for value in filled if not solid or _distance(np.array(solid), value).min() > reach / 3]
    smeared = len(values) >= 2 * len(solid) + 1 and len(filled) < 0.6 * len(values)
    crowded = sum(census.inner[value] for value in strays) > 0.02 * census.pixels.total()
    return sorted(solid) if len(solid) > 1 and smeared and not crowded else []


def _rgb(values: np.ndarray) -> np.ndarray:
    colours = np.stack([values >> 16 & 255, values >> 8 & 255, values & 255], axis=-1)
    return np.where(values[:, None] >= COLOUR, colours, values[:, None])


def _distance(values: np.ndarray, other: int) -> np.ndarray:
    return np.asarray(np.sqrt(((_rgb(values) - _rgb(np.array([other]))).astype(np.float64) ** 2).mean(axis=-1)))
