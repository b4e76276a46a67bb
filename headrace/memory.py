"""Settings of the C allocator and of Python's garbage collector."""

import gc
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module

_OPTIONS = {-1: 512 << 20, -2: 64 << 20, -3: 32 << 20}  # M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD


def keep_freed_memory() -> None:
    """Have glibc keep large buffers that are freed. It would hand them back at once, and fault each new one in anew."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        for option, size in _OPTIONS.items():
            ctypes.CDLL(None).mallopt(option, size)


@contextmanager
def importing() -> Iterator[None]:
    """Pause the garbage collector for a block of imports, which make little garbage. It costs a fifth of their time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


@contextmanager
def freezing_imports() -> Iterator[None]:
    """Keep the garbage collector from searching, again and again, the modules that a block imports as it works.

    Whatever is alive during such an import is exempt from collection too. So it suits only code that does not count on
    the collector to free something large, as a Keras model or a user's code may.
    """
    module_count = len(sys.modules)

    def after_collection(phase: str, _: object) -> None:
        nonlocal module_count
        if phase == "stop" and len(sys.modules) != module_count:
            module_count = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(after_collection)
    try:
        yield
    finally:
        gc.callbacks.remove(after_collection)


def preload(modules: Iterable[str]) -> None:
    """Import those of the modules that are not imported yet."""
    absent = [name for name in modules if name not in sys.modules]
    if absent:
        with importing():
            for name in absent:
                import_module(name)
