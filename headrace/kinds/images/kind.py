"""The kind images: encoded files go in, and a class, tags or a number come out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys
from headrace.formats.charts import TILE
from headrace.formats.pictures import decode, png_bytes
from headrace.kinds.encoding import Encoding
from headrace.kinds.files.blocks import FileReader, read_bytes
from headrace.kinds.files.kind import FolderKind, UnusualValues
from headrace.kinds.images.decoded import pixels_key
from headrace.kinds.images.manifest import ImagesManifest
from headrace.kinds.images.raw_input import (
    IMAGES,
    ImageChecker,
    image_contents,
    sent_batches,
    sent_decoding_bytes,
    sent_image,
)
from headrace.kinds.kind import Batch, Predictor, TensorInfo, require_unchanged
from headrace.kinds.request import Request
from headrace.storage.paths import AnyPath
from headrace.tasks.outcome import Outputs

_PIXELS_IN_A_BATCH = 1_000_000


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
        checker = ImageChecker(self.info.image)
        for batch in self.in_batches(image_contents(data, checker)):
            names, contents = zip(*batch, strict=True)
            checker.unusual.examples += len(batch)
            yield {"image": list(contents), "+file": np.array(names, dtype=object)}
        checker.unusual.stop_or_warn()

    def new_input_log(self) -> UnusualValues:
        return UnusualValues("image")

    def predict_files(
        self, model: Predictor, reader: FileReader, files: list[AnyPath]
    ) -> tuple[Iterator[Outputs], UnusualValues]:
        checker = ImageChecker(self.info.image)
        checker.unusual.examples = len(files)

        def checked(source: Path | bytes, file: AnyPath) -> bytes:
            return checker.checked(str(file), read_bytes(source))

        batches = self.in_batches(reader.map(checked, files, files))
        return model.predict_batches({"image": batch} for batch in batches), checker.unusual

    def request_batches(self, request: Request) -> Iterator[Batch]:
        checker = ImageChecker(self.info.image)
        contents = (sent_image(cell, position, checker) for position, cell in enumerate(request.field("image")))
        for batch in sent_batches(contents, self.most_in_a_batch):
            yield {"image": np.array(batch, object)}
        checker.unusual.warn()

    def decoding_bytes(self, request: Request) -> int:
        return sent_decoding_bytes(request.field("image"))

    def blank_batch(self) -> Batch:
        return {"image": np.array([png_bytes(np.zeros((8, 8, 3), np.uint8))], object)}

    def picture(self, split: Split, at: int) -> Image.Image:
        picture = Image.fromarray(decode(split.blob("files", at), None, self.info.image.levels).pixels)
        picture.thumbnail((2 * TILE[0], 2 * TILE[1]))
        return picture
