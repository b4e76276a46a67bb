"""The kind images: encoded files go in, and a class, tags or a number come out.

A user's images, in any form, are checked here and turned into the bytes that an exported model takes.
"""

import io
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys
from headrace.errors import HeadraceError
from headrace.formats.charts import TILE
from headrace.formats.pictures import (
    DEEP_MODES,
    Extent,
    Levels,
    UnreadableImage,
    decode,
    open_image,
    png_bytes,
    servable_bytes,
)
from headrace.kinds.encoding import Encoding
from headrace.kinds.files.blocks import FileReader, read_bytes
from headrace.kinds.files.kind import FolderKind, UnusualValues
from headrace.kinds.images.manifest import IMAGES, ImageInfo, ImagesManifest, pixels_key, scale_problem
from headrace.kinds.kind import Batch, Predictor, TensorInfo, require_unchanged
from headrace.kinds.request import Request, bad_cell, content_of, is_list, numbers_of
from headrace.storage.paths import AnyPath
from headrace.tasks.outcome import Outputs

MOST_SENT_PIXELS = 64_000_000  # a few kilobytes of PNG can hold that many
_PIXELS_IN_A_BATCH = 1_000_000
_BYTES_OF_A_PIXEL = 20  # while a model decodes it


class ImagesKind(FolderKind[ImagesManifest]):
    """Images, whose model takes a file's bytes and decodes them itself."""

    manifest_type = ImagesManifest
    file_type = IMAGES
    activity = "Classifying"

    def __init__(self, info: ImagesManifest) -> None:
        super().__init__(info)
        if info.label.task == "regression":
            self.activity = "Predicting"

    def keys_as(self, other: ImagesManifest, split: Split) -> Keys:
        """A key is a hash of the stored pixels, so for another size the files are decoded again."""
        if other.image.size == self.info.image.size:
            return super().keys_as(other, split)
        pictures = (decode(content, other.image.size, self.info.image.levels) for content in split.blobs("files"))
        return np.array([pixels_key(picture.pixels) for picture in pictures], np.uint64)

    def encoded_as(self, other: ImagesManifest) -> dict[str, Any]:
        require_unchanged("image size", other.image.size, self.info.image.size)
        require_unchanged("range of pixel values", other.image.levels, self.info.image.levels)
        return {"image": other.image}

    def encoding(self) -> Encoding[ImagesManifest]:
        from headrace.kinds.images.encoding import ImagesEncoding, PhotosEncoding

        image = self.info.image
        if image.photos and image.size >= 32 and self.label.classes:
            return PhotosEncoding(self)
        return ImagesEncoding(self)

    @property
    def most_in_a_batch(self) -> int:
        return int(np.clip(_PIXELS_IN_A_BATCH // self.info.image.size**2, 1, 32))

    def inputs(self) -> list[TensorInfo]:
        return [TensorInfo(name="image", type="encoded image", dtype="string", shape=[None])]

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        return ({"image": batch} for batch in self.in_batches(split.blobs("files")))

    def feed(self, data: Any) -> Iterator[Batch]:
        checker = _ImageChecker(self.info.image)
        for batch in self.in_batches(_image_contents(data, checker)):
            names, contents = zip(*batch, strict=True)
            checker.unusual.examples += len(batch)
            yield {"image": list(contents), "+file": np.array(names, dtype=object)}
        checker.unusual.stop_or_warn()

    def new_input_log(self) -> UnusualValues:
        return UnusualValues("image")

    def predict_files(
        self, model: Predictor, reader: FileReader, files: list[AnyPath]
    ) -> tuple[Iterator[Outputs], UnusualValues]:
        checker = _ImageChecker(self.info.image)
        checker.unusual.examples = len(files)

        def checked(source: Path | bytes, file: AnyPath) -> bytes:
            return checker.checked(str(file), read_bytes(source))

        batches = self.in_batches(reader.map(checked, files, files))
        return model.predict_batches({"image": batch} for batch in batches), checker.unusual

    def request_batches(self, request: Request) -> Iterator[Batch]:
        checker = _ImageChecker(self.info.image)
        contents = (_sent_image(cell, position, checker) for position, cell in enumerate(request.field("image")))
        for batch in _sent_batches(contents, self.most_in_a_batch):
            yield {"image": np.array(batch, object)}
        checker.unusual.warn()

    def decoding_bytes(self, request: Request) -> int:
        return _sent_decoding_bytes(request.field("image"))

    def blank_batch(self) -> Batch:
        return {"image": np.array([png_bytes(np.zeros((8, 8, 3), np.uint8))], object)}

    def picture(self, split: Split, at: int) -> Image.Image:
        picture = Image.fromarray(decode(split.blob("files", at), None, self.info.image.levels).pixels)
        picture.thumbnail((2 * TILE[0], 2 * TILE[1]))
        return picture


class _ImageChecker:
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
        except UnreadableImage as error:
            raise HeadraceError(f"{name} cannot be read: {error}.") from None
        problem = scale_problem(extent, levels)
        if problem:
            raise HeadraceError(f"{name} does not fit the model: {problem}. Store it as the training images were.")
        if _is_far_darker(extent, levels, float(np.mean(self._info.mean))):
            self.unusual.rescaled.append(name)
        return servable


def _is_far_darker(extent: Extent | None, levels: Levels, usual_grey: float) -> bool:
    """Tell whether even an image's bright parts are far below the training images' mean, as 12 bits are among 16."""
    if not extent or extent.low == extent.high:
        return False
    brightest_grey = 255 * (extent.high - levels.black) / (levels.white - levels.black)
    return brightest_grey < usual_grey / 4


def _image_contents(data: Any, checker: _ImageChecker) -> Iterator[tuple[str, bytes]]:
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


# Images in a request to a server


def _sent_image(cell: Any, position: int, checker: _ImageChecker) -> bytes:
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
    if _pixel_count(content) > MOST_SENT_PIXELS:
        raise bad_cell("image", position, f"has more than {MOST_SENT_PIXELS:,} pixels")
    return checker.checked(f"field 'image' of example {position + 1:,}", content)


def _sent_batches(contents: Iterator[bytes], most: int) -> Iterator[list[bytes]]:
    """Yield batches of up to `most` images, with no more pixels together than one image may have."""
    batch: list[bytes] = []
    pixels = 0
    for content in contents:
        size = _pixel_count(content)
        if batch and (len(batch) == most or pixels + size > MOST_SENT_PIXELS):
            yield batch
            batch = []
            pixels = 0
        batch.append(content)
        pixels += size
    yield batch


def _sent_decoding_bytes(cells: Sequence[Any]) -> int:
    """Estimate how much memory the files among a request's images take once they are decoded."""
    files = (content_of(cell, "image", position) for position, cell in enumerate(cells) if not is_list(cell))
    return _BYTES_OF_A_PIXEL * sum(map(_pixel_count, files))


def _pixel_count(content: bytes) -> int:
    """Return how many pixels a file's header announces, or 0 if it is no image."""
    with suppress(UnreadableImage), open_image(content) as image:
        return image.width * image.height
    return 0
