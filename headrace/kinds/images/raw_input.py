"""A user's images.

Black and white in images of more than 8 bits, whose values may be on another scale than a dataset's or a model's.

Turning a user's images, in any form, into the bytes that an exported model takes.
"""

import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from headrace import events
from headrace.errors import HeadraceError, count, listing
from headrace.formats.pictures import (
    DEEP_MODES,
    FULL_RANGE,
    FULL_WHITE,
    SUFFIXES,
    Extent,
    Levels,
    Unreadable,
    decode,
    open_image,
    png_bytes,
    servable_bytes,
    starts_as_image,
)
from headrace.kinds.files.kind import UnusualValues
from headrace.kinds.files.listing import FileType
from headrace.kinds.images.manifest import ImageInfo
from headrace.kinds.request import bad_cell, content_of, is_list, numbers_of
from headrace.storage.paths import AnyPath

_WHOLE_NUMBERS = 100  # a range of at least this is not that of floats from 0 to 1
_FAR_OUTSIDE = 4  # times the range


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


def is_far_darker(extent: Extent | None, levels: Levels, usual_grey: float) -> bool:
    """Tell whether even an image's bright parts are far below the training images' mean, as 12 bits are among 16."""
    if not extent or extent.low == extent.high:
        return False
    brightest_grey = 255 * (extent.high - levels.black) / (levels.white - levels.black)
    return brightest_grey < usual_grey / 4


IMAGES = FileType("image", "JPEG, PNG, GIF, BMP, WebP or TIFF", SUFFIXES, starts_as_image)
MOST_SENT_PIXELS = 64_000_000  # a few kilobytes of PNG can hold that many
_BYTES_OF_A_PIXEL = 20  # while a model decodes it


class ImageChecker:
    """Checks the images that a model is given, and remembers those that are far darker than its training's."""

    def __init__(self, info: ImageInfo) -> None:
        self._info = info
        self.unusual = UnusualValues("image")

    def checked(self, name: str, content: bytes) -> bytes:
        """Return the content in a form that the model decodes. `name` stands for it in messages."""
        levels = self._info.levels
        try:
            extent = decode(content, 8, levels).extent  # TensorFlow's own error would name no file
            servable = servable_bytes(content, levels)
        except Unreadable as error:
            raise HeadraceError(f"{name} cannot be read: {error}.") from None
        if problem := scale_problem(extent, levels):
            raise HeadraceError(f"{name} does not fit the model: {problem}. Store it as the training images were.")
        if is_far_darker(extent, levels, float(np.mean(self._info.mean))):
            self.unusual.rescaled.append(name)
        return servable


def image_contents(data: Any, checker: ImageChecker) -> Iterator[tuple[str, bytes]]:
    """Yield names and encoded bytes for a file, a folder, bytes, a Pillow image, a uint8 array, or a list of these."""
    is_single = isinstance(data, str | os.PathLike | bytes | Image.Image) or getattr(data, "ndim", 0) in (2, 3)
    for number, item in enumerate([data] if is_single else data):
        if isinstance(item, str | os.PathLike):
            for name, file in IMAGES.at_path(Path(item)).items():
                yield name.as_posix(), checker.checked(name.as_posix(), file.read_bytes())
        elif isinstance(item, bytes):
            yield str(number), checker.checked(f"image {number}", item)
        elif isinstance(item, Image.Image) and item.mode in DEEP_MODES:  # Pillow's own conversion would clip it
            tiff = io.BytesIO()
            item.save(tiff, "TIFF")
            yield str(number), checker.checked(f"image {number}", tiff.getvalue())
        elif isinstance(item, Image.Image):
            yield str(number), png_bytes(np.asarray(item.convert("RGBA")))
        elif getattr(item, "dtype", None) == np.uint8:
            yield str(number), png_bytes(np.asarray(item))
        else:
            raise HeadraceError(f"image {number} must be a path, encoded bytes, a Pillow image or a uint8 array.")


def pixel_count(content: bytes) -> int:
    """Return how many pixels a file's header announces, or 0 if it is no image."""
    with suppress(Unreadable), open_image(content) as image:
        return image.width * image.height
    return 0


def sent_decoding_bytes(cells: Sequence[Any]) -> int:
    """Estimate how much memory the files among a request's images take once they are decoded."""
    files = (content_of(cell, "image", position) for position, cell in enumerate(cells) if not is_list(cell))
    return _BYTES_OF_A_PIXEL * sum(map(pixel_count, files))


def sent_batches(contents: Iterator[bytes], most: int) -> Iterator[list[bytes]]:
    """Yield batches of up to `most` images, with no more pixels together than one image may have."""
    batch: list[bytes] = []
    pixels = 0
    for content in contents:
        size = pixel_count(content)
        if batch and (len(batch) == most or pixels + size > MOST_SENT_PIXELS):
            yield batch
            batch = []
            pixels = 0
        batch.append(content)
        pixels += size
    yield batch


def sent_image(cell: Any, position: int, checker: ImageChecker) -> bytes:
    """Return the bytes for the model from one cell of a request, which holds a file's content or pixels."""
    if is_list(cell):
        pixels = numbers_of(cell, "image", position)
        if pixels.shape[2:] == (1,):
            pixels = pixels[..., 0]
        is_picture = pixels.size and pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,))
        if not is_picture or pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
            raise bad_cell(
                "image", position, "must be base64, or whole numbers from 0 to 255 as height × width × colours"
            )
        return png_bytes(pixels.astype(np.uint8))
    content = content_of(cell, "image", position)
    if pixel_count(content) > MOST_SENT_PIXELS:
        raise bad_cell("image", position, f"has more than {MOST_SENT_PIXELS:,} pixels")
    return checker.checked(f"field 'image' of example {position + 1:,}", content)
