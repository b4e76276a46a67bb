"""From a user's images, in any form, to the bytes that an exported model takes."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from headrace.errors import HeadraceError
from headrace.formats.pictures import Levels, Unreadable, decode, open_image, png_bytes, servable_bytes
from headrace.kinds.files.folders import IMAGES
from headrace.kinds.files.tree import Tree
from headrace.kinds.request import bad_cell, content_of, is_list, numbers_of

MOST_SENT_PIXELS = 64_000_000  # a few kilobytes of PNG can hold that many


def image_contents(data: Any, levels: Levels) -> Iterator[tuple[str, bytes]]:
    """A name and encoded bytes for a file, a folder, bytes, a Pillow image, a uint8 array, or a list of these."""
    single = isinstance(data, str | os.PathLike | bytes | Image.Image) or getattr(data, "ndim", 0) in (2, 3)
    for number, item in enumerate([data] if single else data):
        if isinstance(item, str | os.PathLike):
            path = Path(item)
            for name, file in (IMAGES.in_folder(Tree.at(path)) if path.is_dir() else {path: path}).items():
                if not file.is_file():
                    raise HeadraceError(f"{file} does not exist.")
                yield name.as_posix(), checked_image(name.as_posix(), file.read_bytes(), levels)
        elif isinstance(item, bytes):
            yield str(number), checked_image(f"image {number}", item, levels)
        elif isinstance(item, Image.Image) or getattr(item, "dtype", None) == np.uint8:
            yield str(number), png_bytes(np.asarray(item.convert("RGBA") if isinstance(item, Image.Image) else item))
        else:
            raise HeadraceError(f"image {number} must be a path, encoded bytes, a Pillow image or a uint8 array.")


def sent_image(cell: Any, at: int, levels: Levels) -> bytes:
    """From a request: a file's content, or pixels."""
    if is_list(cell):
        pixels = numbers_of(cell, "image", at)
        pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
        is_picture = pixels.size and pixels.ndim >= 2 and pixels.shape[2:] in ((), (3,), (4,))
        if not is_picture or pixels.dtype.kind not in "iu" or pixels.min() < 0 or pixels.max() > 255:
            raise bad_cell("image", at, "must be base64, or whole numbers from 0 to 255 as height × width × colours")
        return png_bytes(pixels.astype(np.uint8))
    content = content_of(cell, "image", at)
    with suppress(Unreadable), open_image(content) as image:
        if image.width * image.height > MOST_SENT_PIXELS:
            raise bad_cell("image", at, f"has more than {MOST_SENT_PIXELS:,} pixels")
    return checked_image(f"field 'image' of example {at + 1:,}", content, levels)


def checked_image(name: str, content: bytes, levels: Levels) -> bytes:
    try:
        decode(content, 8, levels)  # TensorFlow's own error would name no file
        return servable_bytes(content, levels)
    except Unreadable as error:
        raise HeadraceError(f"{name} cannot be read: {error}.") from None
