"""Decoding an image file to upright 8-bit RGB. A SavedModel for images does the same in TensorFlow's ops."""

import io
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from headrace.errors import HeadraceError

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF")
SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".heic", ".avif"}
MAX_PIXELS = 170_000_000
FULL_WHITE = 65_535.0
ORIENTATION = 0x0112  # the EXIF tag
DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")  # Pillow's modes of more than 8 bits

# Pillow warns of what `open_image` refuses, and of metadata that does not matter here.
warnings.filterwarnings("ignore", module=r"PIL\.")


class UnreadableImage(Exception):
    """An image that cannot be used. The text says why."""


class Levels(NamedTuple):
    """The values of black and of white in images of more than 8 bits."""

    black: float = 0.0
    white: float = FULL_WHITE


class Extent(NamedTuple):
    """The range of the values in an image of more than 8 bits."""

    low: float  # `low` and `high` leave out the few most extreme pixels
    high: float
    peak: float
    has_fractions: bool = False

    @property
    def is_from_0_to_1(self) -> bool:
        """Whether the values are fractions, with 0 for black and 1 for white."""
        return self.has_fractions and self.low > -0.1 and self.high < 1.1


FULL_RANGE = Levels()


@dataclass(frozen=True)
class Picture:
    """A decoded image, with what was learnt of its file."""

    pixels: np.ndarray
    size: tuple[int, int]  # the upright original's width and height
    orientation: int  # the EXIF orientation that was undone
    extent: Extent | None  # if it has more than 8 bits


def starts_as_image(file: IO[bytes]) -> bool:
    """Tell by its header whether a file is an image in one of `FORMATS`."""
    try:
        with Image.open(file, formats=FORMATS):
            return True
    except HeadraceError:  # the bucket's fault, and not the file's
        raise
    except Exception:
        return False


def open_image(source: Path | bytes) -> Image.Image:
    """Open an image, of which only the header is read so far."""
    try:
        image = Image.open(io.BytesIO(source) if isinstance(source, bytes) else source, formats=FORMATS)
    except Image.DecompressionBombError:
        raise UnreadableImage(f"more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise UnreadableImage("not a JPEG, PNG, GIF, BMP, WebP or TIFF image") from None
    except Exception as error:
        raise UnreadableImage(getattr(error, "strerror", None) or str(error)) from None
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise UnreadableImage(f"more than {MAX_PIXELS:,} pixels")
    return image


def load_upright(image: Image.Image) -> int:
    """Decode in place, and return the EXIF orientation that was undone."""
    try:
        orientation = image.getexif().get(ORIENTATION, 1)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Exception as error:  # Pillow's decoders raise all sorts on damaged files
        raise UnreadableImage(f"damaged: {error}") from None
    return orientation if orientation in range(1, 9) else 1


def decode(source: Path | bytes, size: int | None, levels: Levels = FULL_RANGE) -> Picture:
    """Decode an image, and stretch it to `size` pixels square if that is given.

    An image's key is a hash of these pixels, so other pixels mean other splits.
    """
    with open_image(source) as image:
        width, height = image.size
        if size:
            # A JPEG decodes and resizes faster at a half, a quarter or an eighth. With this much to spare, it stays
            # within about a grey level, on average, of the SavedModel's full decoding.
            image.draft(None, (3 * size // 2,) * 2)
        orientation = load_upright(image)
        if orientation >= 5 and image.format != "TIFF":  # Pillow gives a TIFF's size upright
            width, height = height, width
        rgb, extent = _as_rgb(image, levels)
        if size:
            rgb = rgb.resize((size, size), Image.Resampling.BILINEAR)
        return Picture(np.asarray(rgb), (width, height), orientation, extent)


def _as_rgb(image: Image.Image, levels: Levels) -> tuple[Image.Image, Extent | None]:
    if image.mode in DEEP_MODES:  # Pillow's own conversion would clip these at 255
        values = np.asarray(image, np.float32)
        span = levels.white - levels.black
        above_black = (np.nan_to_num(values, nan=levels.black) - levels.black).clip(0, span)
        grey = np.clip(above_black * (255 / span) + 0.5, 0, 255).astype(np.uint8)
        return Image.fromarray(grey).convert("RGB"), _extent(values[np.isfinite(values)])
    try:
        if image.has_transparency_data and image.format != "GIF":
            page = Image.new("RGBA", image.size, "white")
            return Image.alpha_composite(page, image.convert("RGBA")).convert("RGB"), None
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        return rgb, None
    except ValueError:
        raise UnreadableImage(f"the colour mode {image.mode} is not supported") from None


def _extent(values: np.ndarray) -> Extent | None:
    if len(values) < 8:
        return None
    spare = 2 + len(values) // 2_000  # hot and dead pixels
    ordered = np.partition(values, [spare, -1 - spare])
    has_fractions = bool((values[:: 1 + len(values) // 10_000] % 1).any())
    return Extent(float(ordered[spare]), float(ordered[-1 - spare]), float(values.max()), has_fractions)


def servable_bytes(content: bytes, levels: Levels) -> bytes:
    """Return the file as it is if a SavedModel of any release decodes it as Pillow does, and else as a PNG."""
    with open_image(content) as image:
        decodes_alike = (
            image.format in ("JPEG", "MPO")
            or (image.format == "PNG" and content[24] >= 8)  # its bit depth
            or (image.format in ("BMP", "WEBP") and image.mode == "RGB" and not getattr(image, "is_animated", False))
        )
    return content if decodes_alike else png_bytes(decode(content, None, levels).pixels)


def png_bytes(pixels: np.ndarray) -> bytes:
    """Encode pixels as a PNG, with the fastest compression."""
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG", compress_level=1)
    return stream.getvalue()
