"""How a dataset stores images: their size, their keys, and the values that are black and white.

An image of more than 8 bits, called deep here, has no fixed white. A dataset chooses one pair of levels for all its
deep images, and its model then expects new ones on that scale.
"""

import math

import numpy as np
import xxhash

from headrace import events
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.moments import Scaling
from headrace.errors import HeadraceError, count, listing
from headrace.formats.pictures import (
    FULL_RANGE,
    FULL_WHITE,
    SUFFIXES,
    Extent,
    Levels,
    starts_as_image,
)
from headrace.kinds.files.listing import FileType
from headrace.storage.paths import AnyPath

IMAGES = FileType("image", "JPEG, PNG, GIF, BMP, WebP or TIFF", SUFFIXES, starts_as_image)

_WHOLE_NUMBERS = 100  # a range of at least this is not that of floats from 0 to 1
_FAR_OUTSIDE = 4  # times the range


class ImageInfo(Scaling):
    """How the images are stored, with the mean and spread of each colour in the training split."""

    size: int  # pixels square
    black: float = 0.0  # `black` and `white` are for images of more than 8 bits
    white: float
    photos: bool  # as against drawings and scans

    @property
    def levels(self) -> Levels:
        """The values that stand for black and white in an image of more than 8 bits."""
        return Levels(self.black, self.white)


class ImagesManifest(DatasetManifest):
    """The manifest of the kinds images and masks."""

    image: ImageInfo


def pixels_key(pixels: np.ndarray) -> int:
    """Return an image's key, which is a hash of its pixels as they are stored."""
    return xxhash.xxh3_64_intdigest(pixels.tobytes())


def fit_levels(extents: list[tuple[AnyPath, Extent]]) -> Levels:
    """Choose one black and one white for all the deep images, and refuse those that would come out black."""
    if not extents:
        return FULL_RANGE
    widest = Extent(
        low=min(extent.low for _, extent in extents),
        high=max(extent.high for _, extent in extents),
        peak=max(extent.peak for _, extent in extents),
    )
    levels = _levels_for(widest)
    brightest = next(file for file, extent in extents if extent.high == widest.high)
    small = [file for file, extent in extents if scale_problem(extent, levels)]
    if small:
        raise HeadraceError(
            f"the images are on different scales: the values of {count(len(small), 'image')} run from 0 to 1 "
            f"({listing(small, 3)}), and those of {brightest} up to {widest.high:,.6g}. "
            "Store them all on one scale."
        )
    faintest = levels.black + (levels.white - levels.black) / 200
    dark = [file for file, extent in extents if extent.low < extent.high < faintest]
    if dark:
        events.warn(
            f"{count(len(dark), 'image')} will be all black beside {brightest}, which may be on another scale: "
            f"{listing(dark, 3)}."
        )
    return levels


def _levels_for(extent: Extent) -> Levels:
    """Span the bits in use, or the range in use where that would leave little contrast or cut values off."""
    white = FULL_WHITE
    if 0 < extent.peak <= 1:
        white = 1.0
    elif 1 < extent.peak < FULL_WHITE / 4:  # 10 or 12 bits stored in 16 would be nearly black
        bits = max(8, math.ceil(math.log2(extent.peak + 1)))
        white = 2.0**bits - 1
    cuts_off = extent.low < -white / 255 or extent.high > white
    lacks_contrast = extent.high < white / 8 or extent.high - extent.low < white / 32
    if extent.high > extent.low and (cuts_off or lacks_contrast):
        return Levels(extent.low, extent.high)
    return Levels(0.0, white)


def scale_problem(extent: Extent | None, levels: Levels) -> str:
    """Say why an image with these values would come out all black or all white, or nothing if it would not."""
    if not extent:
        return ""
    span = levels.white - levels.black
    would_be_black = extent.is_from_0_to_1 and span >= _WHOLE_NUMBERS
    would_be_white = extent.high - levels.black > _FAR_OUTSIDE * span and extent.low < extent.high
    if not would_be_black and not would_be_white:
        return ""
    return (
        f"its values run from {extent.low:,.4g} to {extent.high:,.6g}, on another scale than the one from "
        f"{levels.black:,.6g} for black to {levels.white:,.6g} for white"
    )
