"""A text file as UTF-8 blocks of whole lines, whatever its compression, encoding and line endings."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, Protocol

import numpy as np

from headrace.errors import HeadraceError
from headrace.text_encoding import USUAL_ENCODINGS, usual_encoding_of

BLOCK_BYTES = 16 << 20
MAX_ROW_BYTES = 64 << 20
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
NOT_ASCII = re.compile(rb"[\x00\x80-\xff]")
_SAMPLE_BYTES = 100_000
_CONTEXT_BYTES = 64  # before the first byte that is not ASCII, for the word that it is in
_PACKED_BYTES = 1 << 20


class Readable(Protocol):
    """A Path, or a remote object that opens like one."""

    @property
    def name(self) -> str: ...
    @property
    def suffix(self) -> str: ...
    def open(self, mode: Literal["rb"]) -> BinaryIO: ...


@contextmanager
def open_bytes(path: Readable) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as raw:
            magic = raw.read(8)
            raw.seek(0)
            opener = next((each for start, each in _OPENERS.items() if magic.startswith(start)), None)
            # An unpacker reads a few kilobytes at a time, and in a bucket each read is a request.
            yield opener(io.BufferedReader(raw, _PACKED_BYTES), "rb") if opener else raw
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise HeadraceError(f"cannot read {path.name}: {getattr(error, 'strerror', None) or error}.") from None


class TextFile:
    def __init__(self, path: Readable, encoding: str | None) -> None:
        self.path = path
        self._encoding = encoding
        self.assumed = ""  # an encoding other than UTF-8, once the reading has come to a byte that shows it

    def start(self) -> bytes:
        return next(self._pieces(4_096), b"")

    def blocks(self, quoted: bool, size: int | None = None) -> Iterator[bytes]:
        """With `quoted`, a block never ends at a line break that lies inside quotes."""
        rest = b""
        for piece in self._pieces(size or BLOCK_BYTES):
            if end := _last_row_end(rest, quoted):
                yield unix_lines(rest[:end])
            elif len(rest) > MAX_ROW_BYTES:
                raise self.too_long()
            rest = rest[end:] + piece
        if rest:
            yield unix_lines(rest)

    def _pieces(self, size: int) -> Iterator[bytes]:
        """ASCII passes as it is, so an encoding is needed only where the first other byte comes."""
        decoder = None
        with open_bytes(self.path) as file:
            try:
                while piece := file.read(size):
                    if decoder is None and (self._encoding or not piece.isascii() or b"\0" in piece):
                        piece += file.read(_SAMPLE_BYTES)
                        decoder = codecs.getincrementaldecoder(self._encoding_for(piece))()
                        yield decoder.decode(piece).removeprefix("\ufeff").encode()
                    else:
                        yield decoder.decode(piece).encode() if decoder else piece
                if decoder:
                    decoder.decode(b"", final=True)
            except LookupError:
                raise HeadraceError(
                    f"'{self._encoding}' is not an encoding. Examples: cp1251, shift_jis, gb18030."
                ) from None
            except UnicodeError:
                raise self.not_valid(self._encoding or "") from None

    def is_packed(self) -> bool:
        with self.path.open("rb") as file:
            return file.read(8).startswith(tuple(_OPENERS))

    def encoding(self, first_other: int | None) -> str:
        """Of a file that is not packed, from the place of its first byte that is not ASCII."""
        if self._encoding or first_other is None:
            return self._encoding or "utf-8"
        with open_bytes(self.path) as file:
            file.seek(max(0, first_other - _CONTEXT_BYTES))
            return self._encoding_for(file.read(_SAMPLE_BYTES))

    def too_long(self) -> HeadraceError:
        return HeadraceError(f"{self.path.name} has a row of more than {MAX_ROW_BYTES >> 20} MB.")

    def not_valid(self, encoding: str) -> HeadraceError:
        shown = USUAL_ENCODINGS.get(encoding, encoding)
        return HeadraceError(f"{self.path.name} is not valid {shown} text throughout. Set `encoding`.")

    def _encoding_for(self, piece: bytes) -> str:
        """The encoding that was given, or else the one of the first piece that is not ASCII."""
        if self._encoding:
            return self._encoding
        first = NOT_ASCII.search(piece)
        start = max(0, first.start() - _CONTEXT_BYTES) if first else 0
        encoding = usual_encoding_of(piece[start : start + _SAMPLE_BYTES])
        if encoding is None:
            raise HeadraceError(
                f"{self.path.name} is not a table, or its text does not look like UTF-8, UTF-16 or Windows-1252. "
                "Set `encoding`, such as cp1252, mac_roman, cp850 or shift_jis, or save it as UTF-8."
            )
        self._encoding = "utf-8" if encoding == "ascii" else encoding  # later bytes need not be ASCII
        if USUAL_ENCODINGS[encoding] != "UTF-8":
            self.assumed = USUAL_ENCODINGS[encoding]
        return self._encoding


def _last_row_end(text: bytes, quoted: bool) -> int:
    newline = b"\n" if b"\n" in text else b"\r"
    last = end = text.rfind(newline) + 1
    if quoted and b'"' in text:
        quotes = text.count(b'"', 0, end)
        while quotes % 2 and end:
            earlier = text.rfind(newline, 0, end - 1) + 1
            quotes -= text.count(b'"', earlier, end)
            end = earlier
        if not end and len(text) > MAX_ROW_BYTES // 2:
            return last  # a stray quote, such as an inch mark, and not an open field
    return end


def unix_lines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def count_bytes(block: bytes, character: bytes) -> int:
    """Faster than bytes.count, in pieces that fit the processor's cache."""
    pieces = np.array_split(np.frombuffer(block, np.uint8), 1 + len(block) // 200_000)
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in pieces)
