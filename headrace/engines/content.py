"""Where the bytes behind a kept array or frame lie, and how work and results are pickled without those bytes.

They lie in memory, in a scratch file, or on Ray in a *pack*: one object in a node's store, with the bytes that a task
has kept. This module imports no Polars, because a node must limit that library's threads before it loads.
"""

import io
import os
import pickle
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import pyarrow


class Content(ABC):
    """Kept bytes, wherever they lie."""

    @abstractmethod
    def read(self) -> memoryview:
        """Return the bytes, read-only."""

    def __reduce__(self) -> Any:
        return InMemory, (bytes(self.read()),)


class InMemory(Content):
    """Bytes that this process holds."""

    def __init__(self, content: bytes | memoryview) -> None:
        self._content = content

    def read(self) -> memoryview:
        return memoryview(self._content).toreadonly()


class ScratchFile(Content):
    """Bytes in a temporary file, which is deleted when nothing refers to it any more."""

    def __init__(self) -> None:
        descriptor, self.path = tempfile.mkstemp(prefix="headrace-")
        os.close(descriptor)
        weakref.finalize(self, _delete, self.path)

    def append(self, content: bytes | memoryview) -> None:
        """Add bytes at the end."""
        with open(self.path, "ab") as file:
            file.write(content)

    def read(self) -> memoryview:
        with pyarrow.memory_map(os.fsencode(self.path)) as mapped:
            return memoryview(mapped.read_buffer()).toreadonly()


def _delete(path: str) -> None:
    with suppress(FileNotFoundError):  # a step's whole temporary folder may be gone
        os.remove(path)


_PACK_BYTES = 64 << 20

# By name: Ray's references to packs or, in a task, the packs themselves. A pack is a list of arrays of bytes.
Packs = dict[str, Any]
_Place = tuple[str, int]  # a pack's name, and a position in it


class Packed(Content):
    """Kept bytes in Ray's object store."""

    def __init__(self, name: str, position: int, pack: Any) -> None:
        self.name = name
        self.position = position
        self.pack = pack

    def read(self) -> memoryview:
        pack = self.pack
        if not isinstance(pack, list):  # in the step, which reads only a table's first rows
            import ray

            pack = ray.get(pack)
        return memoryview(pack[self.position]).toreadonly()


@dataclass
class Message:
    """A pickled value, and apart from it the packs that its handles refer to."""

    pickled: bytes
    packs: Packs


def wrap(value: Any) -> Message:
    """Pickle a value without the bytes that are already in the object store. The message names their packs."""
    packs: Packs = {}

    def place_of(content: Content) -> _Place | None:
        if not isinstance(content, Packed):
            return None
        packs[content.name] = content.pack
        return content.name, content.position

    return Message(_pickled(value, place_of), packs)


def wrap_in_packs(value: Any, task: str) -> Message:
    """Pickle what a task returns. The bytes that it has newly kept go into packs, and the message has only those."""
    packs: Packs = {}
    sizes: list[int] = []

    def place_of(content: Content) -> _Place:
        if isinstance(content, Packed):
            return content.name, content.position
        if not sizes or sizes[-1] > _PACK_BYTES:
            sizes.append(0)
        name = pack_name(task, len(sizes) - 1)
        packs.setdefault(name, []).append(content)
        sizes[-1] += len(content.read())
        return name, len(packs[name]) - 1

    return Message(_pickled(value, place_of), packs)


def _pickled(value: Any, place_of: Callable[[Content], _Place | None]) -> bytes:
    """Pickle a value. Of any content that has a place, only the place is written."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, part: Any) -> _Place | None:
            return place_of(part) if issubclass(type(part), Content) else None

    file = io.BytesIO()
    Pickler(file).dump(value)
    return file.getvalue()


def pack_name(task: str, number: int) -> str:
    """Return the name of one of a task's packs, which the step knows without reading what the task returned."""
    return f"{task}-{number}"


def unwrap(pickled: bytes, packs: Packs) -> Any:
    """Return the value of a message. A handle whose pack is not among these can be passed on, but not read."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: _Place) -> Packed:
            name, position = place
            return Packed(name, position, packs.get(name))

    return Unpickler(io.BytesIO(pickled)).load()
