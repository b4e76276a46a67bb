"""Starting the engine that a component's `engine` input names."""

import os
from contextlib import AbstractContextManager

from headrace.engines.engine import Engine, on_threads
from headrace.errors import require
from headrace.memory import keep_freed_memory
from headrace.storage.paths import AnyPath


def open_engine(name: str, shared: AnyPath) -> AbstractContextManager[Engine]:
    """Start the engine of this name. A cluster's nodes keep any scratch files under `shared`."""
    keep_freed_memory()
    return on_ray(shared) if name == "ray" else on_threads()


def on_ray(shared: AnyPath) -> AbstractContextManager[Engine]:
    """Join or start a Ray cluster, with a message if Ray is not installed."""
    require("ray", "`engine` ray")
    if not os.environ.get("RAY_ADDRESS"):  # a cluster of our own listens on loopback; Ray reads this as it is imported
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    from headrace.engines.ray_engine import connected

    return connected(shared)
