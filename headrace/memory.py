"""Settings of the C allocator and of Python's garbage collector."""

import gc
import platform
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module

_OPTIONS = {-1: 512 << 20, -2: 64 << 20, -3: 32 << 20}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD


def keep_freed_memory() -> None:
    """glibc hands large buffers back to the kernel at once, so each new one would be faulted in anew."""
    import ctypes

    if platform.libc_ver()[0] == "glibc":
        for option, size in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


@contextmanager
def importing() -> Iterator[None]:
    """Imports make little garbage. Collecting during them costs a fifth of their time, and more at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def preload(modules: Iterable[str]) -> None:
    if absent := [name for name in modules if name not in sys.modules]:
        with importing():
            for name in absent:
                import_module(name)
