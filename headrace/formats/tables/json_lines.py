"""JSON Lines, through Polars' parser."""

import io
import re
from collections.abc import Iterator

import polars as pl

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.columns import as_text, flatten
from headrace.formats.tables.names import MAX_COLUMNS, too_many_columns
from headrace.formats.tables.spans import Span
from headrace.formats.tables.text import TextFile

# Python writes these, though JSON has none of them. A text is matched too, so that it is passed over.
_NOT_JSON = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')
_IN_JSON = {b"NaN": b"null", b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}


class JsonLinesFile:
    separator = ""

    def __init__(self, text: TextFile, name: str) -> None:
        self.name = name
        self.rows = 0
        self.names: list[str] = []
        self._text = text

    def measure(self, span: Span | None = None) -> tuple[int, list[str]]:
        """A key may first appear on the last line, so finding the columns takes a pass of its own."""
        shapes = [(frame.height, frame.columns) for frame in self._blocks(span)]
        return sum(height for height, _ in shapes), list(dict.fromkeys(name for _, names in shapes for name in names))

    def add_measured(self, rows: int, names: list[str]) -> None:
        self.rows, self.names = self.rows + rows, list(dict.fromkeys([*self.names, *names]))

    def frames(self, span: Span | None = None) -> Iterator[pl.DataFrame]:
        for frame in self._blocks(span):
            absent, own = pl.Series([None] * frame.height), set(frame.columns)
            yield pl.DataFrame({str(at): frame[each] if each in own else absent for at, each in enumerate(self.names)})

    def _blocks(self, span: Span | None) -> Iterator[pl.DataFrame]:
        line = span.line if span else 1
        for block in [span.read()] if span else self._text.blocks(quoted=False):
            if (keys := block.count(b'":', 0, block.find(b"\n") % (len(block) + 1))) > 5 * MAX_COLUMNS:
                raise too_many_columns(f"a line of {self.name}", keys)
            if b"NaN" in block or b"Infinity" in block:
                block = _NOT_JSON.sub(lambda found: found[1] or _IN_JSON[found[0]], block)
            frames = list(self._read(block, line))
            if len(frames) > 1:
                frames = [pl.DataFrame([as_text(each) for each in frame]) for frame in frames]
            if frames:
                yield pl.concat(frames, how="diagonal")
            line += block.count(b"\n")

    def _read(self, block: bytes, line: int) -> Iterator[pl.DataFrame]:
        """Halving a block that fails finds a broken line, and parts lines whose types differ."""
        if not block.strip():
            return
        try:
            frame = pl.read_ndjson(io.BytesIO(block), infer_schema_length=None)
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException):
            block = block.rstrip()
            if not (cut := block.find(b"\n", len(block) // 2) + 1 or block.rfind(b"\n") + 1):
                text = shorten(block[:200].decode(errors="replace"))
                raise HeadraceError(f"{self.name}, line {line:,}: not a JSON object: {text}") from None
            yield from self._read(block[:cut], line)
            yield from self._read(block[cut:], line + block.count(b"\n", 0, cut))
        else:
            yield flatten(frame)
