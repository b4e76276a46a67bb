"""A text file as UTF-8 blocks of whole lines, whatever its compression, encoding and line endings."""

import bz2
import codecs
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO, Literal, Protocol

from headrace.errors import HeadraceError

BLOCK_BYTES = 16 << 20
MAX_ROW_BYTES = 64 << 20
_OPENERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh9": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_BOMS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


class Readable(Protocol):
    """A Path, or a remote object that opens like one."""

    @property
    def name(self) -> str: ...
    @property
    def suffix(self) -> str: ...
    def open(self, mode: Literal["rb"]) -> BinaryIO: ...


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("headrace-1252", _as_windows_1252)


@contextmanager
def open_bytes(path: Readable) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as raw:
            magic = raw.read(8)
            raw.seek(0)
            opener = next((each for start, each in _OPENERS.items() if magic.startswith(start)), None)
            yield opener(raw, "rb") if opener else raw
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        raise HeadraceError(f"cannot read {path.name}: {getattr(error, 'strerror', None) or error}.") from None


def text_blocks(path: Readable, encoding: str | None, quoted: bool, size: int | None = None) -> Iterator[bytes]:
    """With `quoted`, a block never ends at a line break that lies inside quotes."""
    rest = b""
    for piece in _utf8_pieces(path, encoding, size or BLOCK_BYTES):
        if end := _last_row_end(rest, quoted):
            yield _unix_lines(rest[:end])
        elif len(rest) > MAX_ROW_BYTES:
            raise HeadraceError(f"{path.name} has a row of more than {MAX_ROW_BYTES >> 20} MB.")
        rest = rest[end:] + piece
    if rest:
        yield _unix_lines(rest)


def _utf8_pieces(path: Readable, encoding: str | None, size: int) -> Iterator[bytes]:
    with open_bytes(path) as file:
        piece = file.read(size)
        name = next((each for bom, each in _BOMS.items() if piece.startswith(bom)), encoding)
        name = name or _guess_encoding(piece, path)
        # Bytes that are not UTF-8 are Windows-1252, even when the first comes deep in the file.
        errors = "headrace-1252" if name.startswith("utf-8") and not encoding else "strict"
        try:
            decoder = codecs.getincrementaldecoder(name)(errors)
            while piece:
                plain = name == "utf-8" and piece.isascii() and not decoder.getstate()[0]
                yield piece if plain else decoder.decode(piece).encode()
                piece = file.read(size)
            if tail := decoder.decode(b"", final=True):
                yield tail.encode()
        except LookupError:
            raise HeadraceError(f"'{name}' is not an encoding. Examples: cp1251, shift_jis, gb18030.") from None
        except UnicodeError:
            raise HeadraceError(f"{path.name} is not valid {name} text. Set `encoding`.") from None


def _guess_encoding(start: bytes, path: Readable) -> str:
    head = start[:4096]
    odd, even = head[1::2].count(0), head[::2].count(0)
    if max(odd, even) > len(head) / 4 and min(odd, even) < len(head) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    if sum(byte < 9 or 13 < byte < 27 for byte in head) > max(2, len(head) / 50):
        raise HeadraceError(f"{path.name} is not a table: it is not CSV, TSV, Parquet, JSON Lines or .xlsx.")
    # Western text has an accent here and there; runs of other bytes are another script's encoding.
    text = start[:200_000].decode("utf-8", errors="replace")
    if text.count("\ufffd" * 4) * 4 > max(7, text.count("\ufffd") / 10):
        raise HeadraceError(
            f"{path.name} is neither UTF-8 nor Windows-1252 text. Set `encoding`, such as cp1251 or shift_jis."
        )
    return "utf-8"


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


def _unix_lines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
