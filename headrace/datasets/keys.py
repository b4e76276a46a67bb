"""Hashes of 64 bits that are the same on every machine and in every release.

They decide splits, so changing them would move rows between users' splits.
"""

from collections.abc import Iterable

import numpy as np
import xxhash
from numpy.typing import NDArray

Keys = NDArray[np.uint64]

_EXACT_IN_FLOAT32 = 2**24  # every whole number up to this


def mix(keys: Keys) -> Keys:
    """Return the keys with their bits scrambled."""
    mixed = keys.copy()
    mix_in_place(mixed)
    return mixed


def mix_in_place(keys: Keys) -> None:
    """Scramble each key's bits, with the output function of splitmix64."""
    keys += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        keys ^= keys >> np.uint64(shift)
        keys *= np.uint64(factor)
    keys ^= keys >> np.uint64(31)


def hash_texts(texts: Iterable[str]) -> Keys:
    """Return a 64-bit key for each text, which is the same on every machine and in every release."""
    return np.fromiter((xxhash.xxh3_64_intdigest(text.encode(errors="replace")) for text in texts), np.uint64)


def hash_numbers(numbers: NDArray[np.float64]) -> Keys:
    """Return a key for each number.

    Fractions count to float32's precision, so a table keeps its keys when saved in another format.
    """
    with np.errstate(over="ignore"):
        single = numbers.astype(np.float32)
    single += 0.0  # which turns -0.0 into 0.0
    rounded = single.astype(np.float64)
    if np.fmax.reduce(np.abs(single), initial=0) >= _EXACT_IN_FLOAT32:
        is_large_and_whole = (np.abs(numbers) > _EXACT_IN_FLOAT32) & (numbers == np.floor(numbers))
        np.copyto(rounded, numbers, where=is_large_and_whole)
    keys = rounded.view(np.uint64)
    mix_in_place(keys)
    return keys


def with_occurrence(keys: Keys, earlier: np.ndarray) -> Keys:
    """Mix in how often each key has come before. Appending rows leaves the earlier ones' unchanged."""
    return mix(keys + mix(earlier.astype(np.uint64)))


def shortened(keys: Keys) -> Keys:
    """Return the keys sorted, and cut to so few bits that one wrong guess in about two hundred matches one of them."""
    bits = len(keys).bit_length() + 7
    return np.unique(keys & np.uint64(2**bits - 1))


def as_short_as(keys: Keys, others: Keys) -> Keys:
    """Cut the keys to the bits that `others` have, which may have been `shortened`."""
    return keys & np.uint64(2 ** int(others.max(initial=0)).bit_length() - 1)


def ranks_within(sorted_values: np.ndarray) -> NDArray[np.int64]:
    """Number the values 0, 1, 2… along each run of equal ones."""
    return np.arange(len(sorted_values)) - np.searchsorted(sorted_values, sorted_values)
