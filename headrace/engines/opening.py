"""From a component's `engine` to one that is running."""

from contextlib import AbstractContextManager, nullcontext

from headrace.engines.engine import LOCAL, Engine
from headrace.errors import require
from headrace.memory import keep_freed_memory
from headrace.storage.places import Place


def open_engine(name: str, shared: Place) -> AbstractContextManager[Engine]:
    """A cluster's nodes keep their scratch files under `shared`."""
    keep_freed_memory()
    return on_ray(shared) if name == "ray" else nullcontext(LOCAL)


def on_ray(shared: Place) -> AbstractContextManager[Engine]:
    require("ray", "`engine` ray")
    from headrace.engines.ray_engine import connected

    return connected(shared)
