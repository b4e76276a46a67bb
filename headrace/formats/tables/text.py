"""A text file as UTF-8 blocks of whole rows, whatever its compression, encoding and line endings.

`TextFile.blocks` reads a file from its start. `cut_at_rows` cuts a large one into byte ranges that can be read apart.
"""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, BinaryIO, Literal, NamedTuple, Protocol

import numpy as np

from headrace.engines.engine import Engine
from headrace.errors import HeadraceError
from headrace.text_encoding import USUAL_ENCODINGS, usual_encoding_of

BLOCK_BYTES = 16 << 20
MAX_ROW_BYTES = 64 << 20
_DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_NOT_ASCII = re.compile(rb"[\x00\x80-\xff]")
_SAMPLE_BYTES = 100_000
_CONTEXT_BYTES = 64  # before the first byte that is not ASCII, for the word that it is in
_COMPRESSED_BUFFER_BYTES = 1 << 20
_SLICE_BYTES = 256 << 10  # which fit the processor's cache
# The encodings in which a line break's byte, and a quote's, mean nothing else.
_CUTTABLE = re.compile(r"ascii|utf-8(-sig)?|cp125\d|iso8859-\d+")


class Readable(Protocol):
    """A Path, or a remote object that opens like one."""

    @property
    def name(self) -> str:
        """The last part of the path."""

    @property
    def suffix(self) -> str:
        """The name's extension, with its dot."""

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        """Open the file for reading."""


@contextmanager
def open_bytes(path: Readable) -> Iterator[BinaryIO]:
    """Open a file, and decompress it if it is gzip, bzip2 or xz. A failure to read it becomes a `HeadraceError`."""
    try:
        with path.open("rb") as raw:
            magic = raw.read(8)
            raw.seek(0)
            decompress = next((opener for start, opener in _DECOMPRESSORS.items() if magic.startswith(start)), None)
            # A decompressor reads a few kilobytes at a time, and in a bucket each read is a request.
            yield decompress(io.BufferedReader(raw, _COMPRESSED_BUFFER_BYTES), "rb") if decompress else raw
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise HeadraceError(f"cannot read {path.name}: {getattr(error, 'strerror', None) or error}.") from None


class TextFile:
    """A file of text. Without an `encoding`, it guesses one when it meets the first byte that is not ASCII."""

    def __init__(self, path: Readable, encoding: str | None) -> None:
        self.path = path
        self._encoding = encoding
        self.guessed_encoding = ""  # if the guess was not UTF-8

    def start(self) -> bytes:
        """Return the first few kilobytes, as UTF-8."""
        return next(self._read_as_utf8(4_096), b"")

    def blocks(self, quoted: bool, size: int | None = None) -> Iterator[bytes]:
        """Yield blocks of whole lines. With `quoted`, none ends at a line break that lies inside quotes."""
        pending = b""
        for content in self._read_as_utf8(size or BLOCK_BYTES):
            end = _last_row_end(pending, quoted)
            if end:
                yield _unix_lines(pending[:end])
            elif len(pending) > MAX_ROW_BYTES:
                raise self.too_long()
            pending = pending[end:] + content
        if pending:
            yield _unix_lines(pending)

    def read_range(self, start: int, stop: int) -> bytes:
        """Return some bytes of a file that is not compressed, as they are stored."""
        with open_bytes(self.path) as file:
            file.seek(start)
            content = file.read(stop - start)
        if len(content) < stop - start:
            raise HeadraceError(f"{self.path.name} changed while it was read.")
        return content

    def is_compressed(self) -> bool:
        """Tell whether the file is gzip, bzip2 or xz, and so can only be read from its start."""
        with self.path.open("rb") as file:
            return file.read(8).startswith(tuple(_DECOMPRESSORS))

    def encoding(self, first_non_ascii: int | None) -> str:
        """Return the encoding of a file that is not compressed, given the offset of its first byte beyond ASCII."""
        if self._encoding or first_non_ascii is None:
            return self._encoding or "utf-8"
        with open_bytes(self.path) as file:
            file.seek(max(0, first_non_ascii - _CONTEXT_BYTES))
            return self._encoding_for(file.read(_SAMPLE_BYTES))

    def too_long(self) -> HeadraceError:
        """Make the error for a row beyond `MAX_ROW_BYTES`."""
        return HeadraceError(f"{self.path.name} has a row of more than {MAX_ROW_BYTES >> 20} MB.")

    def not_valid(self, encoding: str) -> HeadraceError:
        """Make the error for bytes that the encoding does not allow."""
        shown = USUAL_ENCODINGS.get(encoding, encoding)
        return HeadraceError(f"{self.path.name} is not valid {shown} text throughout. Set `encoding`.")

    def _read_as_utf8(self, size: int) -> Iterator[bytes]:
        """ASCII passes as it is, so an encoding is needed only where the first other byte comes."""
        decoder = None
        with open_bytes(self.path) as file:
            try:
                while content := file.read(size):
                    if decoder:
                        yield decoder.decode(content).encode()
                    elif self._encoding or not content.isascii() or b"\0" in content:
                        content += file.read(_SAMPLE_BYTES)
                        decoder = codecs.getincrementaldecoder(self._encoding_for(content))()
                        yield decoder.decode(content).removeprefix("\ufeff").encode()
                    else:
                        yield content
                if decoder:
                    decoder.decode(b"", final=True)
            except LookupError:
                raise HeadraceError(
                    f"'{self._encoding}' is not an encoding. Examples: cp1251, shift_jis, gb18030."
                ) from None
            except UnicodeError:
                raise self.not_valid(self._encoding or "") from None

    def _encoding_for(self, content: bytes) -> str:
        """Return the encoding that was given, or else guess it from the first content that is not ASCII."""
        if self._encoding:
            return self._encoding
        start = max(0, (_first_non_ascii(content) or 0) - _CONTEXT_BYTES)
        encoding = usual_encoding_of(content[start : start + _SAMPLE_BYTES])
        if encoding is None:
            raise HeadraceError(
                f"{self.path.name} is not a table, or its text does not look like UTF-8, UTF-16 or Windows-1252. "
                "Set `encoding`, such as cp1252, mac_roman, cp850 or shift_jis, or save it as UTF-8."
            )
        self._encoding = "utf-8" if encoding == "ascii" else encoding  # later bytes need not be ASCII
        if USUAL_ENCODINGS[encoding] != "UTF-8":
            self.guessed_encoding = USUAL_ENCODINGS[encoding]
        return self._encoding


def _last_row_end(text: bytes, quoted: bool) -> int:
    """Return the offset after the last whole row, or 0 if there is none."""
    newline = b"\n" if b"\n" in text else b"\r"
    last_line_end = text.rfind(newline) + 1
    end = last_line_end
    if quoted and b'"' in text:
        quotes = text.count(b'"', 0, end)
        while quotes % 2 and end:
            earlier = text.rfind(newline, 0, end - 1) + 1
            quotes -= text.count(b'"', earlier, end)
            end = earlier
        if not end and len(text) > MAX_ROW_BYTES // 2:
            return last_line_end  # a stray quote, such as an inch mark, and not an open field
    return end


def _unix_lines(text: bytes) -> bytes:
    if b"\r" not in text:
        return text
    if not _count_lone_returns(text):  # replacing one byte is several times as quick as replacing two
        return text.replace(b"\r", b"")
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def count_bytes(block: bytes, character: bytes) -> int:
    """Count one character in a block, several times as quickly as `bytes.count`."""
    codes = np.frombuffer(block, np.uint8)
    starts = range(0, len(codes), _SLICE_BYTES)
    return sum(int(np.count_nonzero(codes[start : start + _SLICE_BYTES] == ord(character))) for start in starts)


def _count_lone_returns(text: bytes) -> int:
    """Count the carriage returns that no line feed follows."""
    codes = np.frombuffer(text, np.uint8)
    total = int(text.endswith(b"\r"))
    for start in range(0, len(codes), _SLICE_BYTES):
        window = codes[start : start + _SLICE_BYTES + 1]
        total += int(np.count_nonzero((window[:-1] == ord("\r")) & (window[1:] != ord("\n"))))
    return total


def _first_non_ascii(content: bytes) -> int | None:
    """Return the offset of the first byte that is zero or beyond ASCII. The slow pattern sees only one slice."""
    if content.isascii() and b"\0" not in content:
        return None
    for start in range(0, len(content), _SLICE_BYTES):
        window = content[start : start + _SLICE_BYTES]
        if not window.isascii() or b"\0" in window:
            break
    match = _NOT_ASCII.search(content, start)
    assert match
    return match.start()


# Cutting a large file


@dataclass(frozen=True)
class ByteRange:
    """Whole rows of a text file, which can be read without the rest of it."""

    text: TextFile
    start: int
    stop: int
    line: int  # of its first row, from 1
    encoding: str
    is_last: bool = False

    def read(self) -> bytes:
        """Return the rows as UTF-8 with Unix line endings."""
        content = self.text.read_range(self.start, self.stop)
        if not content.isascii():
            try:
                decoded = content.decode(self.encoding)
            except UnicodeError:
                raise self.text.not_valid(self.encoding) from None
            if self.encoding != "utf-8":
                content = decoded.encode()
            if self.start == 0:
                content = content.removeprefix(codecs.BOM_UTF8)
        return _unix_lines(content)


class LargeText(NamedTuple):
    """A text file that is to be cut into byte ranges."""

    text: TextFile
    size: int
    quoted: bool  # whether a line break may lie inside quotes


class _RowEnd(NamedTuple):
    """The position just after a row."""

    offset: int  # in the file
    lines: int  # from the start of the scan


class _Scan(NamedTuple):
    """What the bytes between two arbitrary offsets hold."""

    last_row_ends: tuple[_RowEnd | None, _RowEnd | None]  # if the scan starts outside quotes, and if inside
    quotes: int
    lines: int
    first_non_ascii: int | None


def cut_at_rows(files: Sequence[LargeText], block_bytes: int, engine: Engine) -> list[list[ByteRange] | None]:
    """Cut each file into byte ranges. One that must be read from its start, as UTF-16 must, gives None.

    Whether a line break ends a row depends on all the quotes before it. So the engine scans every `block_bytes` for
    both cases at once, and the scans are then followed from the file's start.
    """
    to_scan = []
    scan_counts = []
    for file in files:
        # A short last scan joins the one before, so that a footer is read with the rows above it.
        starts = range(0, file.size - block_bytes // 16, block_bytes)
        for start in starts:
            stop = file.size if start == starts[-1] else start + block_bytes
            to_scan.append((file, start, stop))
        scan_counts.append(len(starts))
    scans = engine.map(lambda arguments: _scan(*arguments), to_scan, "finding the rows")
    return [_byte_ranges(file, list(islice(scans, number))) for file, number in zip(files, scan_counts, strict=True)]


def _scan(file: LargeText, start: int, stop: int) -> _Scan:
    content = file.text.read_range(start, stop)
    lines = _count_lines(content)

    def last_row_end(end: int) -> _RowEnd | None:
        return _RowEnd(start + end, lines - _count_lines(content[end:])) if end else None

    if file.quoted and b'"' in content:
        codes = np.frombuffer(content, np.uint8)
        quote_offsets = np.flatnonzero(codes == ord('"'))
        line_ends = np.flatnonzero(codes == ord("\n"))
        follows_odd_quotes = np.searchsorted(quote_offsets, line_ends) % 2 == 1
        quotes = len(quote_offsets)
        if_outside = last_row_end(_after_last(line_ends[~follows_odd_quotes]))
        if_inside = last_row_end(_after_last(line_ends[follows_odd_quotes]))
    else:
        quotes = 0
        if_outside = last_row_end(content.rfind(b"\n") + 1)
        if_inside = None
    first_non_ascii = _first_non_ascii(content)
    if first_non_ascii is not None:
        first_non_ascii += start
    return _Scan((if_outside, if_inside), quotes, lines, first_non_ascii)


def _count_lines(content: bytes) -> int:
    """A carriage return at the very end does not count, since its line feed may start the next scan."""
    lines = count_bytes(content, b"\n")
    if b"\r" in content:
        lines += _count_lone_returns(content) - content.endswith(b"\r")
    return lines


def _after_last(offsets: np.ndarray) -> int:
    return int(offsets[-1]) + 1 if len(offsets) else 0


def _byte_ranges(file: LargeText, scans: list[_Scan]) -> list[ByteRange] | None:
    non_ascii_offsets = [scan.first_non_ascii for scan in scans if scan.first_non_ascii is not None]
    encoding = file.text.encoding(min(non_ascii_offsets, default=None))
    # With no line feed, lines end in carriage returns.
    if not (_can_be_cut(encoding) and any(scans[0].last_row_ends)):
        return None
    ranges = []
    rest = ByteRange(file.text, 0, file.size, 1, encoding, is_last=True)
    in_quotes = 0  # or 1
    lines = 0
    for scan in scans[:-1]:
        end = scan.last_row_ends[in_quotes]
        other_end = scan.last_row_ends[1 - in_quotes]
        if not end and other_end and other_end.offset - rest.start > MAX_ROW_BYTES // 2:
            end = other_end  # a stray quote, such as an inch mark, and not an open field
            in_quotes = 1 - in_quotes
        if end:
            ranges.append(replace(rest, stop=end.offset, is_last=False))
            rest = replace(rest, start=end.offset, line=lines + end.lines + 1)
        in_quotes = (in_quotes + scan.quotes) % 2
        lines += scan.lines
    ranges.append(rest)
    if any(byte_range.stop - byte_range.start > 2 * MAX_ROW_BYTES for byte_range in ranges):
        raise file.text.too_long()
    return ranges


def _can_be_cut(encoding: str) -> bool:
    try:
        return bool(_CUTTABLE.fullmatch(codecs.lookup(encoding).name))
    except LookupError:  # reading the file will say so
        return False
