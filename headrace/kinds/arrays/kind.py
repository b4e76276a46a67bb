"""The kind arrays: .npy files that a table names go in, and a class or a number comes out.

A user's arrays, in any form, are checked here and turned into float32 arrays of the shape that a model takes.
"""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from PIL import Image, ImageDraw

from headrace import events
from headrace.datasets.dataset import Split
from headrace.datasets.keys import Keys
from headrace.datasets.row_identity import hash_ids
from headrace.formats.charts import TILE
from headrace.formats.npy import (
    Unusable,
    as_float32,
    fit_length,
    has_shape,
    read_array,
)
from headrace.formats.tables.delimited import Skip
from headrace.formats.tables.output import TableOutput
from headrace.formats.tables.source import TableSource
from headrace.kinds.arrays.listing import ArrayFiles, names_in, naming_the_array
from headrace.kinds.arrays.manifest import ArraysManifest, is_on_another_scale
from headrace.kinds.encoding import Encoding
from headrace.kinds.files.blocks import FileReader
from headrace.kinds.files.kind import FileKind, UnusualValues
from headrace.kinds.kind import Batch, Predictor, PredictRequest, TensorInfo, require_unchanged
from headrace.kinds.request import Request, bad_cell, content_of, is_list, numbers_of, without_padding
from headrace.kinds.table.reader import Selection, beside
from headrace.storage.paths import AnyPath

_VALUES_IN_A_BATCH = 2_000_000
_HEAT_COLOURS = np.array([(20, 10, 60), (110, 30, 130), (220, 80, 90), (250, 170, 60), (252, 250, 190)])


class ArraysKind(FileKind[ArraysManifest]):
    """Arrays with one axis of any length, which is padded or cropped to the model's."""

    manifest_type = ArraysManifest

    @property
    def name_column(self) -> str:
        return self.info.array.path

    def keys_as(self, other: ArraysManifest, split: Split) -> Keys:
        """If the other dataset made its keys from an `id` column that this one has too, so are these."""
        if other.split.id and other.split.id in self.info.columns:
            return hash_ids(split.rows([other.split.id]).to_series())
        return super().keys_as(other, split)

    def encoded_as(self, other: ArraysManifest) -> dict[str, Any]:
        require_unchanged("array shape", other.array.open_shape, self.info.array.open_shape)
        return {"array": self.info.array.with_encoding_of(other.array)}

    def encoding(self) -> Encoding[ArraysManifest]:
        from headrace.kinds.arrays.encoding import ArraysEncoding, SpectrogramEncoding

        return SpectrogramEncoding(self) if self.info.array.spectrogram else ArraysEncoding(self)

    @property
    def most_in_a_batch(self) -> int:
        return min(max(1, _VALUES_IN_A_BATCH // math.prod(self.info.array.shape)), super().most_in_a_batch)

    def inputs(self) -> list[TensorInfo]:
        shape = [None, *self.info.array.open_shape]
        return [TensorInfo(name="array", type="array", dtype="float32", shape=shape, missing="NaN")]

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        size = self.most_in_a_batch
        for start in range(0, len(split), size):
            features, _ = split.gather(np.arange(start, min(start + size, len(split))))
            yield {"array": features}

    def feed(self, data: Any) -> Iterator[Batch]:
        log = self.new_input_log()
        yield from self._batches(_arrays_of(data, self.name_column, self.info.array.open_shape), log)
        log.stop_or_warn()

    def request_batches(self, request: Request) -> Iterator[Batch]:
        shape = self.info.array.open_shape
        cells = enumerate(request.field("array"))
        arrays = ((f"example {position + 1:,}", _sent_array(cell, position, shape)) for position, cell in cells)
        log = self.new_input_log()
        yield from self._batches(arrays, log)
        log.warn()

    def _batches(self, arrays: Iterator[tuple[str, np.ndarray]], log: UnusualValues) -> Iterator[Batch]:
        """Bring named arrays to the model's length, and note in `log` those that are unlike training's."""
        info = self.info.array
        for batch in self.in_batches(arrays):
            log.examples += len(batch)
            log.cropped += [name for name, values in batch if values.shape[info.time_axis] > 2 * info.length]
            log.rescaled += [name for name, values in batch if is_on_another_scale(values, info.magnitudes)]
            yield {"array": np.stack([fit_length(values, info.time_axis, info.length) for _, values in batch])}

    def new_input_log(self) -> UnusualValues:
        return UnusualValues("array")

    def predict_data(self, model: Predictor, request: PredictRequest, output: TableOutput) -> None:
        files = ArrayFiles.find(request.data, output.engine)
        skip: Skip = "none" if request.skip == "none" else "auto"
        source = TableSource(files.table, request.encoding, skip, keep=request.keep)
        column = source.find(self.name_column, "the column of file names")

        def read(content: Path | bytes, name: str) -> tuple[str, np.ndarray]:
            with naming_the_array(name):
                values = read_array(content)
                _require_shape(values, self.info.array.open_shape)
            return name, values

        def predict(reader: FileReader, rows: pl.DataFrame, paths: list[AnyPath]) -> tuple[pl.DataFrame, UnusualValues]:
            log = self.new_input_log()
            batches = self._batches(reader.map(read, paths, names_in(rows[column])), log)
            return beside(rows, self.prediction_columns(model.predict_batches(batches))), log

        self.predict_in_blocks(output, predict, _listings(source, column, files))

    def picture(self, split: Split, at: int) -> Image.Image:
        return array_picture(split, at, self.info.array.time_axis)


def _listings(source: TableSource, column: str, files: ArrayFiles) -> Iterator[tuple[pl.DataFrame, list[AnyPath]]]:
    """Yield the kept columns and the files of each batch of the table, and at the end pass on the reader's notes.

    A batch of the table names far more arrays than a block holds, so the table is read here and not by the blocks.
    """
    select = Selection({column: column} | source.kept)
    rows_before = 0
    for batch in source.batches():
        rows = select(batch.frame)
        paths = []
        for number, name in enumerate(names_in(rows[column]), rows_before):
            with naming_the_array(name or f"array {number}"):
                paths.append(files.locate(name))
        yield rows, paths
        rows_before += len(rows)
    for note in source.new_notes():
        events.note(note)


def _arrays_of(data: Any, path_column: str, shape: list[int | None]) -> Iterator[tuple[str, np.ndarray]]:
    """Yield names and values from a table, an array, a .npy file, or a list of those two. `shape` has None for time."""
    if isinstance(data, str | os.PathLike) and Path(data).suffix.lower() != ".npy":
        data = TableSource(Path(data))
    if isinstance(data, TableSource):
        yield from _arrays_in_table(data, path_column, shape)
        return
    is_single = isinstance(data, str | os.PathLike) or getattr(data, "ndim", 0) == len(shape)
    for number, item in enumerate([data] if is_single else data):
        is_path = isinstance(item, str | os.PathLike)
        name = str(item) if is_path and item else f"array {number}"
        with naming_the_array(name):
            values = read_array(Path(item)) if is_path else as_float32(np.asarray(item))
            _require_shape(values, shape)
        yield name, values


def _arrays_in_table(
    source: TableSource, path_column: str, shape: list[int | None]
) -> Iterator[tuple[str, np.ndarray]]:
    files = ArrayFiles(source.locations[""])
    column = source.find(path_column, "the column of file names")
    names = (name for batch in source.batches() for name in names_in(batch.frame[column]))
    for number, name in enumerate(names):
        with naming_the_array(name or f"array {number}"):
            file = files.locate(name)
            values = read_array(file if isinstance(file, Path) else file.read_bytes())
            _require_shape(values, shape)
        yield str(name), values


def _sent_array(cell: Any, position: int, shape: list[int | None]) -> np.ndarray:
    """Return the array in one cell of a request, which holds numbers or a .npy file's content."""
    try:
        if is_list(cell):
            values = numbers_of(cell, "array", position)
        else:
            values = read_array(content_of(cell, "array", position))
        _require_shape(values, shape)
        return as_float32(without_padding(values, shape.index(None)))
    except Unusable as error:
        raise bad_cell("array", position, f"cannot be used: {error}") from None


def _require_shape(values: np.ndarray, shape: list[int | None]) -> None:
    """Raise `Unusable` unless the array has this shape, in which None stands for any size."""
    if not has_shape(values.shape, shape):
        raise Unusable(f"its shape is {values.shape}, but the model takes {tuple(shape)}")


def array_picture(split: Split, position: int, time_axis: int) -> Image.Image:
    """Draw one of a split's arrays: a signal of up to three channels as lines, and any other as a heat map."""
    features, _ = split.gather(np.array([position]))
    frames = np.moveaxis(features[0], time_axis, 0)
    frames = frames.reshape(len(frames), -1)
    frames = frames[~np.isnan(frames[:, 0])]
    levels = (frames - frames.min()) / (np.ptp(frames) or 1)
    if levels.shape[1] <= 3:
        picture = Image.new("RGB", TILE, "white")
        across = np.linspace(0, TILE[0], len(levels))
        for channel, colour in zip(levels.T, _HEAT_COLOURS, strict=False):
            ImageDraw.Draw(picture).line(list(zip(across, (1 - channel) * TILE[1], strict=True)), tuple(colour))
        return picture
    stops = np.linspace(0, 1, len(_HEAT_COLOURS))
    heat = [np.interp(levels.T[::-1], stops, channel) for channel in _HEAT_COLOURS.T]
    return Image.fromarray(np.stack(heat, axis=-1).astype(np.uint8)).resize(TILE, Image.Resampling.NEAREST)
