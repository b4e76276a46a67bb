"""Writing a table, as Parquet or as CSV that is safe to open in a spreadsheet.

Each block writes a part file. `TableOutput` joins the parts into one file, or leaves them as shards and lists them.
"""

import io
import shutil
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow.parquet

from headrace import events
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import count, listing
from headrace.formats.tables.columns import exact_text, is_compound
from headrace.runtime.run_context import context
from headrace.storage.paths import AnyPath, delete_folder, writing

# What a spreadsheet would run. A plain signed number, or a lone dash, is left alone.
_FORMULA = r"^\s*(?:[=@]|[-+].*[A-Za-z(|!=])|^[\t\r]"
_EXPONENT = r"^[-+][\d.]+[eE][-+]?\d+$"


def write_csv(frame: pl.DataFrame, file: IO[bytes], header: bool = True, escape: bool = True) -> Counter[str]:
    """Write a frame as CSV, and return how many cells of each column were escaped.

    With `escape`, text that starts like a formula gets a leading apostrophe.
    """
    columns: list[pl.Series] = []
    escaped: Counter[str] = Counter()
    for cells in frame:
        if is_compound(cells.dtype) or cells.dtype == pl.Duration:
            cells = exact_text(cells)
        written = _escape_formulas(cells) if escape and cells.dtype == pl.String else cells
        if written is not cells:
            escaped[cells.name] = int((cells != written).sum())
        columns.append(written.alias(str(len(columns))))
    if header:
        names = pl.Series([name.strip() for name in frame.columns], dtype=pl.String)
        if escape:
            names = _escape_formulas(names)
        names.to_frame().transpose().write_csv(file, include_header=False)
    # A row of one empty cell would be a blank line, which readers skip.
    null = '""' if len(columns) == 1 else ""
    pl.DataFrame(columns).write_csv(file, include_header=False, null_value=null)
    return escaped


def _escape_formulas(text: pl.Series) -> pl.Series:
    """Return `text` itself if no cell needs an apostrophe."""
    risky = (text.str.contains(_FORMULA) & ~text.str.contains(_EXPONENT)).fill_null(False)
    return ("'" + text).zip_with(risky, text) if risky.any() else text


@dataclass
class PartFile:
    """What one block wrote of a table."""

    file: AnyPath
    rows: int = 0
    header_bytes: int = 0  # in CSV
    escaped: Counter[str] = field(default_factory=Counter)  # cells, by column


@dataclass(frozen=True)
class PartWriter:
    """Writes a table's part files. It is all that work on a block needs of the output, so an engine can send it."""

    folder: AnyPath
    format: str
    escape: bool

    def write(self, number: int, frames: Iterable[pl.DataFrame]) -> PartFile:
        """Write the part of the block with this number. Without rows, no file is made."""
        part = PartFile(self.folder / f"part-{number:05}.{self.format}")
        file = None
        writer = None
        with ExitStack() as files:
            for frame in frames:
                if not frame.height:
                    continue
                file = file or files.enter_context(writing(part.file))
                if self.format == "csv":
                    if not part.rows:
                        header = io.BytesIO()
                        write_csv(frame.clear(), header, header=True, escape=self.escape)
                        part.header_bytes = file.write(header.getvalue())
                    part.escaped += write_csv(frame, file, header=False, escape=self.escape)
                else:
                    table = frame.to_arrow().rename_columns([name.strip() for name in frame.columns])
                    writer = writer or files.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
                    writer.write_table(table.cast(writer.schema))
                part.rows += frame.height
        return part


class TableOutput(ExitStack):
    """A table that a step writes.

    Blocks write with `parts`, what they return goes to `add` in order, and `finish` completes the table.
    """

    def __init__(self, destination: Destination, format: str, escape: bool, engine: Engine) -> None:
        super().__init__()
        self.engine = engine
        self._destination = destination
        if destination.shards:  # a folder of its own, where no earlier run's parts lie
            folder = engine.reachable(destination.shards) / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
            self.push(lambda failure, *_: delete_folder(folder) if failure else None)  # no part outlives a failed step
        else:
            folder = self.enter_context(engine.scratch())
        self.parts = PartWriter(folder, format, escape)
        self._written: list[PartFile] = []
        self._joiner = None
        if not destination.shards and (engine.is_local or not isinstance(folder, Path)):
            self._joiner = self.enter_context(_Joiner(destination.path, format))

    def place_for(self, name: str, folder: Path) -> AnyPath:
        """Return where blocks write the files that belong in another output of the step, a folder."""
        if self._destination.shards:
            return self.parts.folder / name
        return folder if self.engine.is_local else Destination.of(name, folder, None).folder

    def add(self, part: PartFile) -> None:
        """Take the next block's part."""
        if part.rows:
            self._written.append(part)
            if self._joiner:
                self._joiner.add(part)
                if isinstance(part.file, Path):
                    part.file.unlink()

    def finish(self) -> int:
        """List the shards or join the parts, warn of escaped cells, and return the number of rows."""
        path = self._destination.path.absolute()
        format = self.parts.format
        if self._destination.shards:
            self._list_shards(path)
        elif not self._joiner:
            list(self.engine.map(lambda parts: _join(parts, path, format), [self._written]))
        elif not self.engine.is_local:
            events.note("this step joined the nodes' parts into one file. With `shards`, they stay in the bucket")
        escaped = sum((part.escaped for part in self._written), Counter[str]())
        if escaped:
            events.warn(
                f"{count(escaped.total(), 'cell')} of {listing(escaped)} got a leading apostrophe, so that a "
                "spreadsheet does not run them. For the exact text, set `escape_formulas` to false, or `format` to "
                "parquet."
            )
        return sum(part.rows for part in self._written)

    def _list_shards(self, path: Path) -> None:
        parts = self._written
        listed = pl.DataFrame({"file": [str(part.file) for part in parts], "rows": [part.rows for part in parts]})
        with path.open("wb") as file:
            if self.parts.format == "csv":
                listed.write_csv(file)
            else:
                listed.write_parquet(file)
        context().shards[str(self.parts.folder)] = [part.file.name for part in parts]
        events.note(f"the rows are in {count(len(parts), 'file')} under {self.parts.folder}")


def _join(parts: Sequence[PartFile], path: Path, format: str) -> None:
    with _Joiner(path, format) as joiner:
        for part in parts:
            joiner.add(part)


class _Joiner(ExitStack):
    """Appends part files to one file."""

    def __init__(self, path: Path, format: str) -> None:
        super().__init__()
        self._file = self.enter_context(writing(path))
        self._format = format
        self._writer: Any = None

    def add(self, part: PartFile) -> None:
        with part.file.open("rb") as source:
            if self._format == "csv":
                source.seek(part.header_bytes if self._file.tell() else 0)
                shutil.copyfileobj(source, self._file, 8 << 20)
                return
            reader = pyarrow.parquet.ParquetFile(source)
            self._writer = self._writer or self.enter_context(
                pyarrow.parquet.ParquetWriter(self._file, reader.schema_arrow)
            )
            for batch in reader.iter_batches(1 << 17, use_threads=False):
                self._writer.write_batch(batch.cast(self._writer.schema))
