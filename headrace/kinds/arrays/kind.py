"""Arrays with one axis of any length, such as spectrograms."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from PIL import Image, ImageDraw

from headrace import events
from headrace.datasets.dataset import Split
from headrace.datasets.manifest import DatasetManifest
from headrace.datasets.marks import name_marks
from headrace.datasets.moments import Scaling
from headrace.datasets.rows import hash_ids
from headrace.formats.galleries import TILE
from headrace.formats.npy import fit_length, read_array
from headrace.formats.tables.delimited import Skip
from headrace.formats.tables.parts import Part, TableOutput
from headrace.formats.tables.source import TableSource
from headrace.kinds.arrays.listing import ArrayFiles
from headrace.kinds.arrays.raw_input import arrays_of, names_in, naming, require_shape, sent_array
from headrace.kinds.arrays.scales import is_on_another_scale
from headrace.kinds.arrays.spectrograms import Spectrogram
from headrace.kinds.files.blocks import Reader, map_blocks, numbered
from headrace.kinds.files.unusual import Unusual
from headrace.kinds.kind import Batch, Identity, Kind, Predictor, PredictRequest, TensorInfo, require_unchanged
from headrace.kinds.request import Request
from headrace.kinds.table.predictions import Selection, beside
from headrace.storage.places import Place

if TYPE_CHECKING:
    from headrace.kinds.encoding import Encoding

_SERVING_VALUES = 2_000_000
_HEAT = np.array([(20, 10, 60), (110, 30, 130), (220, 80, 90), (250, 170, 60), (252, 250, 190)])


class ArrayInfo(Scaling):
    shape: list[int]
    time_axis: int
    fixed: bool  # whether all the arrays had one length
    path: str  # the column that names the files
    spectrogram: Spectrogram | None = None
    magnitudes: list[float] | None = None  # the least and the most that a training array's root mean square can be

    def with_encoding_of(self, other: "ArrayInfo") -> "ArrayInfo":
        return self.model_copy(update={name: getattr(other, name) for name in ("mean", "std", "spectrogram")})

    @property
    def length(self) -> int:
        return self.shape[self.time_axis]

    @property
    def open_shape(self) -> list[int | None]:
        return [None if axis == self.time_axis else size for axis, size in enumerate(self.shape)]


class ArraysManifest(DatasetManifest):
    array: ArrayInfo


class ArraysKind(Kind[ArraysManifest]):
    manifest_type = ArraysManifest

    def identity_as(self, other: ArraysManifest, split: Split) -> Identity:
        column = other.split.id if other.split.id in self.info.columns else None
        keys = hash_ids(split.rows([column]).to_series()) if column else split.array("keys")
        return Identity(keys, name_marks(self.file_names(split)))

    def encoded_as(self, other: ArraysManifest) -> dict[str, Any]:
        require_unchanged("array shape", other.array.open_shape, self.info.array.open_shape)
        return {"array": self.info.array.with_encoding_of(other.array)}

    def encoding(self) -> "Encoding[ArraysManifest]":
        from headrace.kinds.arrays.encoding import ArraysEncoding, SpectrogramEncoding

        return SpectrogramEncoding(self) if self.info.array.spectrogram else ArraysEncoding(self)

    @property
    def most_in_a_batch(self) -> int:
        return min(max(1, _SERVING_VALUES // math.prod(self.info.array.shape)), super().most_in_a_batch)

    def inputs(self) -> list[TensorInfo]:
        shape = [None, *self.info.array.open_shape]
        return [TensorInfo(name="array", type="array", dtype="float32", shape=shape, missing="NaN")]

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        for start in range(0, len(split), size := self.most_in_a_batch):
            yield {"array": split.gather(np.arange(start, min(start + size, len(split))))[0]}

    def feed(self, data: Any) -> Iterator[Batch]:
        unusual = Unusual("array")
        yield from self._batches(arrays_of(data, self.info.array.path, self.info.array.open_shape), unusual)
        unusual.stop_or_warn()

    def request_batches(self, request: Request) -> Iterator[Batch]:
        shape = self.info.array.open_shape
        cells = enumerate(request.field("array"))
        unusual = Unusual("array")
        yield from self._batches(((f"example {at + 1:,}", sent_array(cell, at, shape)) for at, cell in cells), unusual)
        unusual.warn()

    def _batches(self, arrays: Iterator[tuple[str, np.ndarray]], unusual: Unusual) -> Iterator[Batch]:
        """Each array comes with a name, which is added to `unusual` if the array is unlike training's."""
        info = self.info.array
        for batch in self.in_batches(arrays):
            unusual.examples += len(batch)
            unusual.cropped += [name for name, values in batch if values.shape[info.time_axis] > 2 * info.length]
            unusual.rescaled += [name for name, values in batch if is_on_another_scale(values, info.magnitudes)]
            yield {"array": np.stack([fit_length(values, info.time_axis, info.length) for _, values in batch])}

    def write_predictions(self, model: Predictor, request: PredictRequest, output: TableOutput, future: bool) -> None:
        if future:
            self.future(model, request)  # which refuses
        files, parts = ArrayFiles.find(request.data, output.engine), output.parts
        skip: Skip = "none" if request.skip == "none" else "auto"
        source = TableSource(files.manifest, request.encoding, skip, keep=request.keep)
        column = source.find(self.info.array.path, "the column of file names")
        kept = Selection({column: column} | source.kept)

        def read(content: Path | bytes, name: str) -> tuple[str, np.ndarray]:
            with naming(name, 0):
                require_shape(values := read_array(content), self.info.array.open_shape)
            return name, values

        def predict(reader: Reader, block: tuple[int, pl.DataFrame, list[Place]]) -> tuple[Part, Unusual]:
            number, rows, own = block
            unusual = Unusual("array")
            batches = self._batches(reader.map(read, own, names_in(rows[column])), unusual)
            found = pl.concat(map(self.task.columns, model.predict_batches(batches)))
            return parts.write(number, [beside(rows, found)]), unusual

        # A block of the manifest names far more than a block of arrays, so it is read here and cut again.
        rows_before = blocks_before = 0
        total = Unusual("array")
        for batch in source.batches():
            rows, located = kept(batch.frame), []
            for number, name in enumerate(names_in(rows[column]), rows_before):
                with naming(name, number):
                    located.append(files.locate(name))
            blocks = numbered(self.most_in_a_batch, rows, located, first=blocks_before)
            for part, unusual in map_blocks(output.engine, predict, blocks, "predicting"):
                output.add(part)
                total.add(unusual)
            rows_before, blocks_before = rows_before + len(rows), blocks_before + len(blocks)
        for note in source.new_notes():
            events.note(note)
        total.stop_or_warn()

    def file_names(self, split: Split) -> pl.Series:
        return split.rows([self.info.array.path]).to_series()

    def picture(self, split: Split, at: int) -> Image.Image:
        steps = np.moveaxis(split.gather(np.array([at]))[0][0], self.info.array.time_axis, 0)
        return array_picture(steps.reshape(len(steps), -1))


def array_picture(values: np.ndarray) -> Image.Image:
    """Of time × channels."""
    values = values[~np.isnan(values[:, 0])]
    levels = (values - values.min()) / (np.ptp(values) or 1)
    if levels.shape[1] <= 3:  # a signal, not a spectrogram
        picture = Image.new("RGB", TILE, "white")
        across = np.linspace(0, TILE[0], len(levels))
        for channel, colour in zip(levels.T, _HEAT, strict=False):
            ImageDraw.Draw(picture).line(list(zip(across, (1 - channel) * TILE[1], strict=True)), tuple(colour))
        return picture
    heat = [np.interp(levels.T[::-1], np.linspace(0, 1, len(_HEAT)), channel) for channel in _HEAT.T]
    return Image.fromarray(np.stack(heat, axis=-1).astype(np.uint8)).resize(TILE, Image.Resampling.NEAREST)
