"""Chunks from a bucket, kept on the disk for later epochs while there is room."""

import io
import math
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import IO

import numpy as np

from headrace.errors import HeadraceError

LIMIT_VARIABLE = "HEADRACE_STREAM_CACHE_GB"
Arrays = dict[str, np.ndarray]


class ChunkCache:
    """It leaves half of the free space free, also where workers share a disk.

    Nothing is evicted: each epoch reads every chunk once, so no chunk is worth more than another.
    """

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._lock = file, threading.Lock()
        self._spared = _free_bytes() // 2
        self._limit = min(self._spared, _stated_limit())
        self._places: dict[Hashable, tuple[int, int, tuple[str, ...]]] = {}
        self.size = 0

    def get(self, key: Hashable, fetch: Callable[[], Arrays]) -> Arrays:
        if key not in self._places:
            self._keep(key, arrays := fetch())
            return arrays
        start, length, names = self._places[key]
        content = io.BytesIO(os.pread(self._file.fileno(), length, start))
        return {name: np.load(content, allow_pickle=False) for name in names}

    def _keep(self, key: Hashable, arrays: Arrays) -> None:
        content = io.BytesIO()
        for each in arrays.values():
            np.save(content, each, allow_pickle=False)
        length = content.tell()
        with self._lock, suppress(OSError):  # a full disk only means fetching it again
            if key in self._places or self.size + length > self._limit or _free_bytes() - length < self._spared:
                return
            if os.pwrite(self._file.fileno(), content.getvalue(), self.size) == length:
                self._places[key] = self.size, length, tuple(arrays)
                self.size += length


def _free_bytes() -> int:
    return shutil.disk_usage(tempfile.gettempdir()).free


def _stated_limit() -> float:
    """A container may be allowed less than its node has free."""
    text = os.environ.get(LIMIT_VARIABLE)
    with suppress(ValueError):
        if (gigabytes := float(text or math.inf)) >= 0:
            return gigabytes * 1e9
    raise HeadraceError(f"{LIMIT_VARIABLE} must be a number of gigabytes, not '{text}'.")
