"""Running work on blocks of files. Where a block ends depends on the data alone, so that every engine merges alike."""

import io
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from headrace.engines.engine import Engine, Item, Result, in_threads, usable_cores
from headrace.errors import HeadraceError
from headrace.storage.paths import AnyPath, BucketPath, read_range, size_of
from headrace.storage.store import THREADS

MOST_FILES = 512  # in a block
_FEWEST_FILES = 16
_ENOUGH_BLOCKS = 256
_BYTES_FETCHED_AT_ONCE = 256 << 20


@dataclass(frozen=True)
class ScratchRange:
    """A range of a scratch file. A file for each example would cost a request to write it and another to delete it."""

    file: AnyPath
    start: int
    length: int

    def read_bytes(self) -> bytes:
        """Read the whole range, or fail."""
        content = read_range(self.file, self.start, self.length)
        if len(content) != self.length:
            raise HeadraceError(f"the scratch file {self.file} is cut short.")
        return content


@dataclass(frozen=True)
class FileReader:
    """Gives the work on one block its files, several at a time."""

    threads: int
    is_local: bool

    def fetch(self, file: AnyPath | ScratchRange) -> Path | bytes:
        """Return the file's path if this machine is sure to have it, and else its content.

        Fetching is kept apart from decoding, or a node's fault would pass for the file's, which is then skipped.
        """
        if self.is_local and isinstance(file, Path):
            return file
        return read_bytes(file)

    def map(
        self, work: Callable[..., Result], files: Sequence[AnyPath | ScratchRange], *more: Iterable[Any]
    ) -> Iterator[Result]:
        """Call `work` in threads with each file, fetched, and with its item of each of `more`."""
        threads = self.threads
        remote_sizes = [size_of(file) for file in files if isinstance(file, BucketPath)]
        if remote_sizes:  # most of the time is waiting
            threads = max(threads, min(THREADS, _BYTES_FETCHED_AT_ONCE // max(1, *remote_sizes)))

        def fetch_and_work(arguments: tuple[Any, ...]) -> Result:
            file, *others = arguments
            return work(self.fetch(file), *others)

        return in_threads(fetch_and_work, zip(files, *more, strict=True), threads)


def read_bytes(file: AnyPath | ScratchRange | bytes) -> bytes:
    """Return a file's content, whether or not it has been fetched."""
    if isinstance(file, bytes):
        return file
    try:
        return file.read_bytes()
    except OSError as error:
        raise HeadraceError(f"cannot read {file}: {error.strerror}.") from None


def block_slices(files: int, most: int | None = None, batch: int = 1) -> list[slice]:
    """Cut so many files into blocks of at most `most`, and of whole batches where a batch fits a block."""
    wanted = max(_FEWEST_FILES, files // _ENOUGH_BLOCKS)
    in_whole_batches = math.ceil(wanted / batch) * batch
    largest = MOST_FILES // batch * batch or MOST_FILES
    size = max(1, min(in_whole_batches, largest, files if most is None else most))
    return [slice(start, min(start + size, files)) for start in range(0, files, size)]


def numbered_blocks(batch: int, *columns: Sequence[Any] | pl.DataFrame, first: int = 0) -> list[Any]:
    """Cut `columns` into blocks to predict: tuples of a number, from `first`, and a part of each column."""
    blocks = []
    for number, rows in enumerate(block_slices(len(columns[0]), batch=batch), first):
        parts = [slice_rows(column, rows) if isinstance(column, pl.DataFrame) else column[rows] for column in columns]
        blocks.append((number, *parts))
    return blocks


def slice_rows(frame: pl.DataFrame, rows: slice) -> pl.DataFrame:
    """Slice a frame for a block. A plain slice of a column of lists would take all its values along to the node."""
    if not any(dtype.is_nested() for dtype in frame.dtypes):
        return frame[rows]
    copy = io.BytesIO()
    frame[rows].write_parquet(copy, compression="uncompressed")
    return pl.read_parquet(copy.getvalue())


def map_blocks(
    engine: Engine, work: Callable[[FileReader, Item], Result], blocks: Sequence[Item], text: str = ""
) -> Iterator[Result]:
    """Run `work` on each block. Where there are fewer blocks than cores, each block's reader gets a share of them."""
    threads = math.ceil(usable_cores() / max(1, len(blocks))) if engine.is_local else 1
    reader = FileReader(threads, engine.is_local)
    return engine.map(lambda block: work(reader, block), blocks, text)


def map_files(
    engine: Engine, work: Callable[[Path | bytes], Result], files: Sequence[AnyPath], text: str = ""
) -> list[Result]:
    """Run `work` on each file. All the results are held at once, so each should be a few numbers."""
    blocks = [files[rows] for rows in block_slices(len(files))]
    by_block = map_blocks(engine, lambda reader, block: list(reader.map(work, block)), blocks, text)
    return [result for results in by_block for result in results]
