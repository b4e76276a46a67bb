"""Moving rows between blocks through a scratch folder, which is how they are sorted without being held.

A sender writes one file, with a piece for each addressee. An addressee reads its own pieces alone, so each row is
written once and read once.
"""

import io
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl

from headrace.storage.places import Place, read_range, write_file

Receipt = np.ndarray  # a row for each piece: its addressee, its sender, its first byte and its size


@dataclass(frozen=True)
class Inbox:
    folder: Place
    pieces: Receipt

    def frames(self) -> list[pl.DataFrame]:
        """In the senders' order."""
        return [
            from_bytes(read_range(self.folder / str(sender), start, size))
            for _, sender, start, size in self.pieces.tolist()
        ]


def send(folder: Place, sender: int, frame: pl.DataFrame, addressees: np.ndarray) -> Receipt:
    """Each row to its addressee. A row with a negative one goes nowhere."""
    order = np.argsort(addressees, kind="stable")
    order = order[addressees[order] >= 0]
    own, starts, lengths = np.unique(addressees[order], return_index=True, return_counts=True)
    ordered = frame[order]
    pieces = [as_bytes(ordered.slice(*each)) for each in zip(starts.tolist(), lengths.tolist(), strict=True)]
    if pieces:
        write_file(folder / str(sender), *pieces)
    sizes = np.array(list(map(len, pieces)), np.int64)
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
    count = firsts.shape[1]
    if not count:
        return np.zeros(keys.shape[1], np.int64)
    order = key_order(np.concatenate([firsts, keys], axis=1))
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(order < count)
    return numbers[count:]


def key_order(keys: np.ndarray) -> np.ndarray:
    return np.asarray(np.lexsort(keys[::-1]))


def as_bytes(frame: pl.DataFrame) -> bytes:
    # In the newer layout, a slice of a text column may take the whole column's characters along.
    frame.write_ipc_stream(content := io.BytesIO(), compat_level=pl.CompatLevel.oldest())
    return content.getvalue()


def from_bytes(content: bytes) -> pl.DataFrame:
    return pl.read_ipc_stream(content)
