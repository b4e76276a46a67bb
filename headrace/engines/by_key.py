"""What depends on all the examples that share a key, wherever they lie.

Each block sums its own keys up, and sorts them. Keys are hashes, so a range of them is an even share, which one task
gathers from all blocks. Its answers go back the same way.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from headrace.engines.blocks import Block, Blocks, Read
from headrace.storage.places import Place, read_range, write_file

_KEYS_IN_A_RANGE = 2_000_000
_MOST_RANGES = 256  # each reads from every block

# From sorted keys, with the values of equal keys in the examples' order, to an answer for each.
Combine = Callable[[np.ndarray, np.ndarray], np.ndarray]


def count_distinct(blocks: Blocks[Block], keys: Read) -> int:
    if len(blocks.each) == 1:
        return len(_distinct(keys(blocks.each[0])))
    sent = _send(blocks, lambda block: (own := _distinct(keys(block)), own))
    return sum(blocks.engine.map(lambda pieces: len(_distinct(_gather(pieces)[:, 0])), sent.by_range()))


def lowest_by_key(blocks: Blocks[Block], keys: Read, values: Read, result: str) -> None:
    """Keep as `result` the lowest value among the examples with each one's key. No value may be negative."""

    def summarise(block: Block) -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(own := keys(block))
        starts = _starts(own[order])
        return own[order][starts], np.minimum.reduceat(values(block)[order], starts)

    def combine(keys: np.ndarray, lowest: np.ndarray) -> np.ndarray:
        starts = _starts(keys)
        return np.repeat(np.minimum.reduceat(lowest, starts), np.diff(starts, append=len(keys)))

    def keep(block: Block, answers: np.ndarray) -> None:
        block.keep(result, answers[np.unique(keys(block), return_inverse=True)[1]])

    _exchange(blocks, summarise, combine, keep)


def count_earlier(blocks: Blocks[Block], keys: Read, result: str) -> None:
    """Keep as `result` how many earlier examples have each one's key."""

    def combine(keys: np.ndarray, counts: np.ndarray) -> np.ndarray:
        before = np.cumsum(counts) - counts
        return np.asarray(before - before[np.searchsorted(keys, keys)])

    def keep(block: Block, answers: np.ndarray) -> None:
        order = np.argsort(own := keys(block), kind="stable")
        starts, earlier = _starts(own[order]), np.empty(len(own), np.int64)
        earlier[order] = np.arange(len(own)) + np.repeat(answers - starts, np.diff(starts, append=len(own)))
        block.keep(result, earlier)

    _exchange(blocks, lambda block: np.unique(keys(block), return_counts=True), combine, keep)


@dataclass(frozen=True)
class _Pieces:
    """A range of rows in each of some files, of two numbers a row."""

    folder: Place
    bounds: np.ndarray  # [files, 2]


@dataclass(frozen=True)
class _Sent:
    folder: Place
    edges: np.ndarray  # [blocks, ranges + 1]: where each range starts in each block's file

    def by_range(self) -> list[_Pieces]:
        return [_Pieces(self.folder, self.edges[:, at : at + 2]) for at in range(self.edges.shape[1] - 1)]


def _exchange(
    blocks: Blocks[Block],
    summarise: Callable[[Block], tuple[np.ndarray, np.ndarray]],
    combine: Combine,
    keep: Callable[[Block, np.ndarray], None],
) -> None:
    if len(blocks.each) == 1:
        blocks.run(lambda block: keep(block, combine(*summarise(block)).astype(np.int64)))
        return
    sent = _send(blocks, summarise)
    answered = sent.folder / "answers"

    def answer(numbered: tuple[int, _Pieces]) -> None:
        pairs = _gather(numbered[1])
        order = np.argsort(pairs[:, 0], kind="stable")
        if len(pairs):
            pairs[order, 1] = combine(pairs[order, 0], pairs[order, 1])
        write_file(answered / str(numbered[0]), pairs.tobytes())

    def receive(addressed: tuple[Block, _Pieces]) -> None:
        keep(addressed[0], _gather(addressed[1])[:, 1].astype(np.int64))

    list(blocks.engine.map(answer, list(enumerate(sent.by_range()))))
    sizes = np.diff(sent.edges, axis=1)
    bounds = np.stack([(ends := sizes.cumsum(axis=0)) - sizes, ends], axis=-1)
    addressed = [(block, _Pieces(answered, own)) for block, own in zip(blocks.each, bounds, strict=True)]
    list(blocks.engine.map(receive, addressed))


def _send(blocks: Blocks[Block], summarise: Callable[[Block], tuple[np.ndarray, np.ndarray]]) -> _Sent:
    assert blocks.each[0].folder
    folder = blocks.each[0].folder.parent / uuid.uuid4().hex
    ranges = min(_MOST_RANGES, 1 + blocks.rows // _KEYS_IN_A_RANGE)
    firsts = np.array([2**64 * at // ranges for at in range(ranges)], np.uint64)

    def send(block: Block) -> np.ndarray:
        keys, values = summarise(block)
        write_file(folder / str(block.number), np.stack([keys, values.astype(np.uint64)], axis=1).tobytes())
        return np.append(np.searchsorted(keys, firsts), len(keys))

    return _Sent(folder, np.array(list(blocks.map(send))))


def _gather(pieces: _Pieces) -> np.ndarray:
    content = bytearray()
    for number, (start, stop) in enumerate(pieces.bounds.tolist()):
        if stop > start:
            content += read_range(pieces.folder / str(number), 16 * start, 16 * (stop - start))
    return np.frombuffer(content, np.uint64).reshape(-1, 2)


def _starts(ordered: np.ndarray) -> np.ndarray:
    """Where each run of equal values begins."""
    return np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))


def _distinct(keys: np.ndarray) -> np.ndarray:
    ordered = np.sort(keys)
    return ordered[_starts(ordered)] if len(keys) else keys
