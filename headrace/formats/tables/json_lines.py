"""JSON Lines, through Polars' parser."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence

import polars as pl

from headrace.errors import HeadraceError, shorten
from headrace.formats.tables.columns import as_text, flatten
from headrace.formats.tables.names import MAX_COLUMNS, distinct_names, too_many_columns
from headrace.formats.tables.spans import Span
from headrace.formats.tables.text import TextFile

# Python writes these, though JSON has none of them. A text is matched too, so that it is passed over.
_NOT_JSON = re.compile(rb'("(?:[^"\\]++|\\.)*+")|NaN|-?Infinity')
_IN_JSON = {b"NaN": b"null", b"Infinity": b'"inf"', b"-Infinity": b'"-inf"'}

Types = dict[str, set[pl.DataType]]  # each block finds a column's type by itself


class JsonLinesFile:
    format = "jsonl"
    separator = ""

    def __init__(self, text: TextFile, name: str) -> None:
        self.name = name
        self.rows = 0
        self._text = text
        self._types: Types = {}

    @property
    def names(self) -> list[str]:
        return list(self._types)

    def types(self, positions: Sequence[int]) -> list[set[pl.DataType]]:
        types = list(self._types.values())
        return [types[at] for at in positions]

    def measure(self, span: Span | None = None) -> tuple[int, Types]:
        """A key may first appear on the last line, so finding the columns takes a pass of its own."""
        return _types_in(self._blocks(span))

    def add_measured(self, rows: int, types: Types) -> None:
        self.rows += rows
        for name, own in types.items():
            self._types.setdefault(name, set()).update(own)

    def frames(self, span: Span | None = None) -> Iterator[pl.DataFrame]:
        for frame in self._blocks(span):
            absent, own = pl.Series([None] * frame.height), set(frame.columns)
            yield pl.DataFrame({str(at): frame[each] if each in own else absent for at, each in enumerate(self.names)})

    def _blocks(self, span: Span | None) -> Iterator[pl.DataFrame]:
        line = span.line if span else 1
        for block in [span.read()] if span else self._text.blocks(quoted=False):
            if (keys := block.count(b'":', 0, block.find(b"\n") % (len(block) + 1))) > 5 * MAX_COLUMNS:
                raise too_many_columns(f"a line of {self.name}", keys)
            first_line = block[: block.find(b"\n") % (len(block) + 1)]
            if _with_distinct_keys(first_line) != first_line:  # as in the export of a join; Polars would drop one
                block = b"\n".join(map(_with_distinct_keys, block.split(b"\n")))
            if b"NaN" in block or b"Infinity" in block:
                block = _NOT_JSON.sub(lambda found: found[1] or _IN_JSON[found[0]], block)
            if frames := list(self._read(block, line)):
                yield frames[0] if len(frames) == 1 else _rejoined(frames)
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
            # Arrow has no integers beyond 64 bits. As text they stay exact, as they do in a CSV file.
            if frame.width:  # lines that are all {} have rows but no columns from which to build a new frame
                frame = flatten(frame)
            yield _with_text(frame, {name for name, dtype in frame.schema.items() if dtype == pl.Int128})


def _with_distinct_keys(line: bytes) -> bytes:
    """The line itself, unless one of its objects repeats a key."""
    has_repeats = False

    def to_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
        nonlocal has_repeats
        if len(dict(pairs)) == len(pairs):
            return dict(pairs)
        has_repeats = True
        keys, values = zip(*pairs, strict=True)
        return dict(zip(distinct_names(keys), values, strict=True))

    try:
        row = json.loads(line, object_pairs_hook=to_object)
    except (ValueError, RecursionError):  # the parser will name the line
        return line
    return json.dumps(row).encode() if has_repeats else line


def _rejoined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    """A block's parts, with text in the columns whose types they disagree on."""
    _, types = _types_in(frames)
    mixed = {name for name, own in types.items() if len(own - {pl.Null()}) > 1}
    # Polars would leave out the rows of a frame without columns.
    frames = [each if each.width else pl.DataFrame(dict.fromkeys(types, [None] * each.height)) for each in frames]
    return pl.concat([_with_text(each, mixed) for each in frames], how="diagonal_relaxed")


def _with_text(frame: pl.DataFrame, names: set[str]) -> pl.DataFrame:
    """In place, because lines that are all {} have rows but no columns from which to build a new frame."""
    for at, name in enumerate(frame.columns):
        if name in names:
            frame.replace_column(at, as_text(frame.to_series(at)))
    return frame


def _types_in(frames: Iterable[pl.DataFrame]) -> tuple[int, Types]:
    """With the number of rows."""
    rows, types = 0, Types()
    for frame in frames:
        rows += frame.height
        for name, dtype in frame.schema.items():
            types.setdefault(name, set()).add(dtype)
    return rows, types
