"""Work on blocks of files. Where a block ends depends on the data alone, so that every engine merges alike."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from headrace.engines.engine import Engine, Item, Result
from headrace.engines.threads import in_threads, usable_cores
from headrace.errors import HeadraceError
from headrace.storage.places import BucketPath, Place, read_range, size_of
from headrace.storage.retries import THREADS

MOST_FILES = 512  # in a block
_FEWEST_FILES = 16
_ENOUGH_BLOCKS = 256
_BYTES_FETCHED_AT_ONCE = 256 << 20


@dataclass(frozen=True)
class Stretch:
    """Of a scratch file. A file for each example would cost a request to write it and another to delete it."""

    file: Place
    start: int
    length: int

    def read_bytes(self) -> bytes:
        if len(content := read_range(self.file, self.start, self.length)) != self.length:
            raise HeadraceError(f"the scratch file {self.file} is cut short.")
        return content


@dataclass(frozen=True)
class Reader:
    """How work on a block gets at its files."""

    threads: int
    is_local: bool

    def fetch(self, file: Place | Stretch) -> Path | bytes:
        """Fetching is kept apart from decoding, or a node's fault would pass for the file's, which is then skipped."""
        return file if self.is_local and isinstance(file, Path) else content_of(file)

    def map(
        self, work: Callable[..., Result], files: Sequence[Place | Stretch], *more: Iterable[Any]
    ) -> Iterator[Result]:
        """`work` is given each file, fetched, and its item of each of `more`."""
        threads = self.threads
        if sizes := [size_of(each) for each in files if isinstance(each, BucketPath)]:  # most of the time is waiting
            threads = max(threads, min(THREADS, _BYTES_FETCHED_AT_ONCE // max(1, *sizes)))
        return in_threads(lambda each: work(self.fetch(each[0]), *each[1:]), zip(files, *more, strict=True), threads)


def content_of(file: Place | Stretch | bytes) -> bytes:
    if isinstance(file, bytes):
        return file
    try:
        return file.read_bytes()
    except OSError as error:
        raise HeadraceError(f"cannot read {file}: {error.strerror}.") from None


def cut(files: int, most: int | None = None, batch: int = 1) -> list[slice]:
    """Blocks of at most `most` files, and of whole batches where a batch fits one."""
    size = -(-max(_FEWEST_FILES, files // _ENOUGH_BLOCKS) // batch) * batch
    size = max(1, min(size, MOST_FILES // batch * batch or MOST_FILES, files if most is None else most))
    return [slice(start, min(start + size, files)) for start in range(0, files, size)]


def numbered(batch: int, *columns: Sequence[Any] | pl.DataFrame, first: int = 0) -> list[Any]:
    """Blocks to predict: each one's number, and its share of each of `columns`."""
    slices = cut(len(columns[0]), batch=batch)
    shares = [
        [rows_of(each, own) if isinstance(each, pl.DataFrame) else each[own] for own in slices] for each in columns
    ]
    return list(zip(range(first, first + len(slices)), *shares, strict=True))


def rows_of(frame: pl.DataFrame, own: slice) -> pl.DataFrame:
    """A plain slice of a column of lists would take the whole column's values along to its node."""
    if not any(dtype.is_nested() for dtype in frame.dtypes):
        return frame[own]
    frame[own].write_parquet(copy := io.BytesIO(), compression="uncompressed")
    return pl.read_parquet(copy.getvalue())


def map_blocks(
    engine: Engine, work: Callable[[Reader, Item], Result], blocks: Sequence[Item], text: str = ""
) -> Iterator[Result]:
    """Where there are fewer blocks than cores, each block's files share the rest."""
    reader = Reader(-(-usable_cores() // max(1, len(blocks))) if engine.is_local else 1, engine.is_local)
    return engine.map(lambda block: work(reader, block), blocks, text)


def map_files(
    engine: Engine, work: Callable[[Path | bytes], Result], files: Sequence[Place], text: str = ""
) -> list[Result]:
    """For work that gives a few numbers for each file."""
    blocks = [files[rows] for rows in cut(len(files))]
    results = map_blocks(engine, lambda reader, own: list(reader.map(work, own)), blocks, text)
    return [each for block in results for each in block]
