"""A table that blocks write as parts, which are then joined into one file, or left as shards and listed."""

import io
import shutil
import uuid
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow.parquet

from headrace import events
from headrace.engines.destination import Destination
from headrace.engines.engine import Engine
from headrace.errors import count, listing
from headrace.formats.tables.output import write_csv
from headrace.runtime.run_context import context
from headrace.storage.places import Place, delete_folder, writing


@dataclass
class Part:
    file: Place
    rows: int = 0
    header: int = 0  # its bytes, in CSV
    escaped: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class PartPlace:
    """What work on a block needs to know of the output."""

    folder: Place
    format: str
    escape: bool

    def write(self, number: int, frames: Iterable[pl.DataFrame]) -> Part:
        """A part without rows has no file."""
        part, file, writer = Part(self.folder / f"part-{number:05}.{self.format}"), None, None
        with ExitStack() as files:
            for frame in (each for each in frames if each.height):
                file = file or files.enter_context(writing(part.file))
                if self.format == "csv":
                    if not part.rows:
                        write_csv(frame.clear(), header := io.BytesIO(), True, self.escape)
                        part.header = file.write(header.getvalue())
                    part.escaped += write_csv(frame, file, False, self.escape)
                else:
                    table = frame.to_arrow().rename_columns([name.strip() for name in frame.columns])
                    writer = writer or files.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
                    writer.write_table(table.cast(writer.schema))
                part.rows += frame.height
        return part


class TableOutput(ExitStack):
    """Blocks write to `parts`. What they return goes to `add`, in order."""

    def __init__(self, destination: Destination, format: str, escape: bool, engine: Engine) -> None:
        super().__init__()
        self.engine, self._destination = engine, destination
        if destination.shards:  # a folder of its own, where no earlier run's parts lie
            folder = engine.reachable(destination.shards) / f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{uuid.uuid4().hex[:6]}"
            self.push(lambda failure, *_: delete_folder(folder) if failure else None)  # no part outlives a failed step
        else:
            folder = self.enter_context(engine.scratch())
        self.parts = PartPlace(folder, format, escape)
        self._written: list[Part] = []
        self._joiner = None
        if not destination.shards and (engine.is_local or not isinstance(folder, Path)):
            self._joiner = self.enter_context(_Joiner(destination.path, format))

    def place_for(self, name: str, folder: Path) -> Place:
        """Where blocks write the files that belong in another output of the step, a folder."""
        if self._destination.shards:
            return self.parts.folder / name
        return folder if self.engine.is_local else Destination.of(name, folder, None).folder

    def add(self, part: Part) -> None:
        if part.rows:
            self._written.append(part)
            if self._joiner:
                self._joiner.add(part)
                if isinstance(part.file, Path):
                    part.file.unlink()

    def finish(self) -> int:
        """Returns the number of rows."""
        path, format, written = self._destination.path.absolute(), self.parts.format, self._written
        if self._destination.shards:
            listed = pl.DataFrame(
                {"file": [str(each.file) for each in written], "rows": [each.rows for each in written]}
            )
            with path.open("wb") as file:
                (listed.write_csv if format == "csv" else listed.write_parquet)(file)
            context().shards[str(self.parts.folder)] = [part.file.name for part in written]
            events.note(f"the rows are in {count(len(written), 'file')} under {self.parts.folder}")
        elif not self._joiner:
            list(self.engine.map(lambda parts: _join(parts, path, format), [written]))
        elif not self.engine.is_local:
            events.note("this step joined the nodes' parts into one file. With `shards`, they stay in the bucket")
        if escaped := sum((each.escaped for each in written), Counter[str]()):
            events.warn(
                f"{count(escaped.total(), 'cell')} of {listing(escaped)} got a leading apostrophe, so that a "
                "spreadsheet does not run them. For the exact text, set `escape_formulas` to false, or `format` to "
                "parquet."
            )
        return sum(each.rows for each in written)


def _join(parts: Sequence[Part], path: Path, format: str) -> None:
    with _Joiner(path, format) as joiner:
        for part in parts:
            joiner.add(part)


class _Joiner(ExitStack):
    def __init__(self, path: Path, format: str) -> None:
        super().__init__()
        self._file, self._format = self.enter_context(writing(path)), format
        self._writer: Any = None

    def add(self, part: Part) -> None:
        with part.file.open("rb") as source:
            if self._format == "csv":
                source.seek(part.header if self._file.tell() else 0)
                shutil.copyfileobj(source, self._file, 8 << 20)
                return
            reader = pyarrow.parquet.ParquetFile(source)
            self._writer = self._writer or self.enter_context(
                pyarrow.parquet.ParquetWriter(self._file, reader.schema_arrow)
            )
            for batch in reader.iter_batches(1 << 17, use_threads=False):
                self._writer.write_batch(batch.cast(self._writer.schema))
