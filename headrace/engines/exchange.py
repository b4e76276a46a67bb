"""Moving rows between blocks through a scratch folder, which is how they are sorted without being held.

A sender writes one file, with a piece for each addressee. An addressee reads its own pieces alone, so each row is
written once and read once.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow
import pyarrow.ipc

from headrace.storage.places import Place, read_range, write_file

Receipt = np.ndarray  # a row for each piece: its addressee, its sender, its first byte and its size
# In the newer layout, a slice of a text column may take the whole column's characters along.
_FLAT_TEXT = pl.CompatLevel.oldest()


@dataclass(frozen=True)
class Inbox:
    folder: Place
    pieces: Receipt

    def __len__(self) -> int:
        return len(self.pieces)

    def frame(self) -> pl.DataFrame:
        """In the senders' order. There must be a piece."""
        contents = (read_range(self.folder / str(sender), *span) for _, sender, *span in self.pieces.tolist())
        tables = [pyarrow.ipc.open_stream(each).read_all() for each in contents]
        return pl.DataFrame(pyarrow.concat_tables(tables).combine_chunks())


def send(folder: Place, sender: int, frame: pl.DataFrame, addressees: np.ndarray) -> Receipt:
    """Each row to its addressee. A row with a negative one goes nowhere."""
    counts = np.bincount(addressees + 1)
    # NumPy sorts short integers in linear time.
    order = np.argsort((addressees + 1).astype(np.min_scalar_type(len(counts))), kind="stable")[counts[:1].sum() :]
    if not len(own := np.flatnonzero(counts[1:])):
        return np.zeros((0, 4), np.int64)
    # There may be thousands of pieces, and Arrow takes far less time than Polars for each.
    (batch,) = frame[order].to_arrow(compat_level=_FLAT_TEXT).combine_chunks().to_batches()
    schema, lengths = batch.schema.serialize(), counts[own + 1]
    pieces = [batch.slice(*each).serialize() for each in zip(lengths.cumsum() - lengths, lengths, strict=True)]
    write_file(folder / str(sender), *(each for piece in pieces for each in (schema, piece)))
    sizes = np.array([schema.size + each.size for each in pieces])
    return np.column_stack([own, np.full(len(own), sender), sizes.cumsum() - sizes, sizes]).astype(np.int64)


def inboxes(folder: Place, receipts: Iterable[Receipt], addressees: int) -> list[Inbox]:
    pieces = np.concatenate(list(receipts))
    pieces = pieces[np.argsort(pieces[:, 0], kind="stable")]
    return [Inbox(folder, own) for own in np.split(pieces, np.searchsorted(pieces[:, 0], np.arange(1, addressees)))]


def boundaries(sample: np.ndarray, ranges: int) -> np.ndarray:
    """The first key of each range but the first. Keys are columns, all different, whose first row matters most.

    There may be fewer ranges than were asked for, and none is empty.
    """
    places = np.unique(sample.shape[1] * np.arange(1, ranges) // ranges)
    return np.asarray(sample[:, key_order(sample)[places[places > 0]]])


def range_numbers(keys: np.ndarray, firsts: np.ndarray) -> np.ndarray:
    """For each key, how many of the `boundaries` it has reached."""
    low, high = (np.searchsorted(firsts[0], keys[0], side) for side in ("left", "right"))
    while len(left := np.flatnonzero(low < high)):  # a binary search among the boundaries that begin as it does
        middle, reached = (low[left] + high[left]) // 2, np.ones(len(left), bool)
        for key, first in zip(keys[:0:-1, left], firsts[:0:-1, middle], strict=True):
            reached = (key > first) | ((key == first) & reached)
        low[left], high[left] = np.where(reached, [middle + 1, high[left]], [low[left], middle])
    return np.asarray(low)


def key_order(keys: np.ndarray) -> np.ndarray:
    return np.asarray(np.lexsort(keys[::-1]))


def as_bytes(frame: pl.DataFrame) -> bytes:
    frame.write_ipc_stream(content := io.BytesIO(), compat_level=_FLAT_TEXT)
    return content.getvalue()


def from_bytes(content: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(content)
