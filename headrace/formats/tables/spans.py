"""Cutting a large text file into spans of whole rows, each of which can be read by itself.

Whether a line break ends a row depends on all the quotes before it. So each stretch of bytes is surveyed for both
cases, and the surveys are then followed from the file's start.
"""

import codecs
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from headrace.engines.engine import Engine
from headrace.errors import HeadraceError
from headrace.formats.tables.text import MAX_ROW_BYTES, NOT_ASCII, TextFile, count_bytes, open_bytes, unix_lines

# Those in which a line break's byte, and a quote's, mean nothing else.
_CUTTABLE = re.compile(r"ascii|utf-8(-sig)?|cp125\d|iso8859-\d+")


@dataclass(frozen=True)
class Span:
    text: TextFile
    start: int
    stop: int
    line: int  # of its first row, from 1
    encoding: str
    is_last: bool = False

    def read(self) -> bytes:
        """As UTF-8 with Unix line endings."""
        content = _bytes_of(self.text, self.start, self.stop)
        if not content.isascii():
            try:
                decoded = content.decode(self.encoding)
            except UnicodeError:
                raise self.text.not_valid(self.encoding) from None
            content = (decoded if self.start else decoded.removeprefix("\ufeff")).encode()
        return unix_lines(content)


class LargeText(NamedTuple):
    text: TextFile
    size: int
    quoted: bool  # whether a line break may lie inside quotes


class _RowEnd(NamedTuple):
    offset: int
    lines: int  # in the stretch, up to there


class _Survey(NamedTuple):
    ends: tuple[_RowEnd | None, _RowEnd | None]  # the last row's, if the stretch starts outside quotes, and inside
    quotes: int
    lines: int
    first_other: int | None  # the first byte that is not ASCII


def cut_at_rows(files: Sequence[LargeText], block_bytes: int, engine: Engine) -> list[list[Span] | None]:
    """None for a file that must be read from its start, as one in UTF-16 must."""
    # A short last stretch joins the one before, so that a footer is read with the rows above it.
    starts = [range(0, file.size - block_bytes // 16, block_bytes) for file in files]
    stretches = [
        (file, start, file.size if start == own[-1] else start + block_bytes)
        for file, own in zip(files, starts, strict=True)
        for start in own
    ]
    surveys = engine.map(lambda stretch: _survey(*stretch), stretches, "finding the rows")
    return [_spans(file, list(islice(surveys, len(own)))) for file, own in zip(files, starts, strict=True)]


def _survey(file: LargeText, start: int, stop: int) -> _Survey:
    content = _bytes_of(file.text, start, stop)
    other = None if content.isascii() and b"\0" not in content else NOT_ASCII.search(content)

    def lines_in(piece: bytes) -> int:
        return count_bytes(unix_lines(piece.removesuffix(b"\r")), b"\n")

    lines, quotes, ends = lines_in(content), 0, [content.rfind(b"\n") + 1, 0]
    if file.quoted and b'"' in content:
        values = np.frombuffer(content, np.uint8)
        marks, breaks = np.flatnonzero(values == ord('"')), np.flatnonzero(values == ord("\n"))
        quotes, is_odd = len(marks), np.searchsorted(marks, breaks) % 2 == 1
        ends = [int(own[-1]) + 1 if len(own) else 0 for own in (breaks[~is_odd], breaks[is_odd])]
    outside, inside = (_RowEnd(start + end, lines - lines_in(content[end:])) if end else None for end in ends)
    return _Survey((outside, inside), quotes, lines, other and start + other.start())


def _spans(file: LargeText, surveys: list[_Survey]) -> list[Span] | None:
    encoding = file.text.encoding(next((each.first_other for each in surveys if each.first_other is not None), None))
    if not (_can_be_cut(encoding) and any(surveys[0].ends)):  # with no line feed, lines end in carriage returns
        return None
    spans, coming = [], Span(file.text, 0, file.size, 1, encoding, is_last=True)
    inside, lines = 0, 0
    for survey in surveys[:-1]:
        end, other = survey.ends[inside], survey.ends[1 - inside]
        if not end and other and other.offset - coming.start > MAX_ROW_BYTES // 2:
            end, inside = other, 1 - inside  # a stray quote, such as an inch mark, and not an open field
        if end:
            spans.append(replace(coming, stop=end.offset, is_last=False))
            coming = replace(coming, start=end.offset, line=lines + end.lines + 1)
        inside, lines = (inside + survey.quotes) % 2, lines + survey.lines
    if any(span.stop - span.start > 2 * MAX_ROW_BYTES for span in [*spans, coming]):
        raise file.text.too_long()
    return [*spans, coming]


def _can_be_cut(encoding: str) -> bool:
    with suppress(LookupError):  # reading it will say so
        return bool(_CUTTABLE.fullmatch(codecs.lookup(encoding).name))
    return False


def _bytes_of(text: TextFile, start: int, stop: int) -> bytes:
    with open_bytes(text.path) as file:
        file.seek(start)
        content = file.read(stop - start)
    if len(content) < stop - start:
        raise HeadraceError(f"{text.path.name} changed while it was read.")
    return content
