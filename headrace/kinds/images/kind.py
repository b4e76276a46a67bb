"""Images: encoded files in, a class out."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from PIL import Image

from headrace.datasets.dataset import Split
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.marks import name_marks
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError
from headrace.formats.galleries import TILE
from headrace.formats.pictures import decode, png_bytes
from headrace.formats.tables.parts import Part, TableOutput
from headrace.kinds.files.blocks import Reader, content_of, map_blocks, numbered
from headrace.kinds.files.folders import IMAGES, path_text
from headrace.kinds.files.unusual import Unusual
from headrace.kinds.images.decoded import ImageInfo, pixels_key
from headrace.kinds.images.raw_input import ImageChecker, image_contents, sent_batches, sent_decoding_bytes, sent_image
from headrace.kinds.kind import Batch, Identity, Kind, Predictor, PredictRequest, TensorInfo, require_unchanged
from headrace.kinds.request import Request
from headrace.storage.places import Place
from headrace.tasks.outcome import Outputs

if TYPE_CHECKING:
    from headrace.kinds.encoding import Encoding

_SERVING_PIXELS = 1_000_000


class ImagesManifest(DatasetManifest):
    image: ImageInfo


class ImagesKind(Kind[ImagesManifest]):
    manifest_type = ImagesManifest
    activity = "Classifying"

    def __init__(self, info: ImagesManifest) -> None:
        super().__init__(info)
        if info.label.task == "regression":
            self.activity = "Predicting"

    def identity_as(self, other: ImagesManifest, split: Split) -> Identity:
        keys, then = split.array("keys"), other.image
        if then.size != self.info.image.size:
            pictures = (decode(content, then.size, self.info.image.levels) for content in split.blobs("files"))
            keys = np.array([pixels_key(each.pixels) for each in pictures], np.uint64)
        return Identity(keys, name_marks(self.file_names(split)))

    def encoded_as(self, other: ImagesManifest) -> dict[str, Any]:
        require_unchanged("image size", other.image.size, self.info.image.size)
        require_unchanged("range of pixel values", other.image.levels, self.info.image.levels)
        return {"image": other.image}

    def encoding(self) -> "Encoding[ImagesManifest]":
        from headrace.kinds.images.encoding import ImagesEncoding, PhotosEncoding

        image = self.info.image
        return (
            PhotosEncoding(self) if image.photos and image.size >= 32 and self.label.classes else ImagesEncoding(self)
        )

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

    @property
    def most_in_a_batch(self) -> int:
        return int(np.clip(_SERVING_PIXELS // self.info.image.size**2, 1, 32))

    def request_batches(self, request: Request) -> Iterator[Batch]:
        checker = ImageChecker(self.info.image)
        contents = (sent_image(cell, at, checker) for at, cell in enumerate(request.field("image")))
        yield from ({"image": np.array(batch, object)} for batch in sent_batches(contents, self.most_in_a_batch))
        checker.unusual.warn()

    def decoding_bytes(self, request: Request) -> int:
        return sent_decoding_bytes(request.field("image"))

    def blank_batch(self) -> Batch:
        return {"image": np.array([png_bytes(np.zeros((8, 8, 3), np.uint8))], object)}

    def write_predictions(self, model: Predictor, request: PredictRequest, output: TableOutput, future: bool) -> None:
        if future:
            self.future(model, request)  # which refuses
        files, parts = self.files_to_predict(request, output.engine), output.parts

        def predict(reader: Reader, block: tuple[int, list[str], list[Place]]) -> tuple[Part, Unusual]:
            number, names, own = block
            answers, unusual = self.predict_files(model, reader, own)
            found = pl.concat(map(self.task.columns, answers))
            return parts.write(number, [pl.DataFrame({"file": names}).hstack(found)]), unusual

        blocks = numbered(self.most_in_a_batch, list(map(path_text, files)), list(files.values()))
        total = Unusual("image")
        for part, unusual in map_blocks(output.engine, predict, blocks, "predicting"):
            output.add(part)
            total.add(unusual)
        total.stop_or_warn()

    def files_to_predict(self, request: PredictRequest, engine: Engine) -> dict[Path, Place]:
        if request.keep:
            raise HeadraceError("`keep` names columns, and images have none. Each row has its file's name.")
        return IMAGES.find(request.data, engine)

    def predict_files(self, model: Predictor, reader: Reader, files: list[Place]) -> tuple[Iterator[Outputs], Unusual]:
        """The outputs, and a record of the unusual images, which is complete once the outputs have been read."""
        checker = ImageChecker(self.info.image)
        checker.unusual.examples = len(files)
        contents = reader.map(lambda source, file: checker.checked(str(file), content_of(source)), files, files)
        return model.predict_batches({"image": batch} for batch in self.in_batches(contents)), checker.unusual

    def file_names(self, split: Split) -> pl.Series:
        return split.rows(["file"]).to_series()

    def picture(self, split: Split, at: int) -> Image.Image:
        picture = Image.fromarray(decode(split.blob("files", at), None, self.info.image.levels).pixels)
        picture.thumbnail((2 * TILE[0], 2 * TILE[1]))
        return picture
