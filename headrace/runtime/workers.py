"""Several copies of one step that work as one. TF_CONFIG tells each its place, and the first is the chief."""

import json
import os
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from headrace.errors import HeadraceError

PORT = 2222
_LOOKUP_SECONDS = 600


@dataclass(frozen=True)
class Team:
    addresses: tuple[str, ...] = ("",)
    index: int = 0

    @classmethod
    def current(cls) -> "Team":
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            if "cluster" not in config:
                return cls()
            chiefs, task = config["cluster"].get("chief", []), config["task"]
            index = int(task["index"]) + (len(chiefs) if task["type"] == "worker" else 0)
            return cls((*chiefs, *config["cluster"].get("worker", [])), index)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise HeadraceError("TF_CONFIG must be JSON with a `cluster` of workers and this one's `task`.") from None

    @property
    def size(self) -> int:
        return len(self.addresses)

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    def join(self) -> None:
        task = {"type": "worker", "index": self.index}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": self.addresses}, "task": task})


def join_hosts(addresses: Sequence[str], index: int) -> None:
    """Names appear a while after their machines do."""
    deadline = time.monotonic() + _LOOKUP_SECONDS
    for host in (address.rpartition(":")[0] for address in addresses):
        while True:
            try:
                socket.getaddrinfo(host, None)
                break
            except socket.gaierror:
                if time.monotonic() > deadline:
                    raise HeadraceError(f"the worker {host} did not appear in {_LOOKUP_SECONDS} s.") from None
                time.sleep(1)
    Team(tuple(addresses), index).join()


def on_loopback(number: int, work: Callable[[], Any]) -> list[Callable[[], Any]]:
    """`work` as each of `number` workers on this machine, to be run in a process apiece."""
    with ExitStack() as probes:
        servers = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(number)]
        addresses = tuple(f"127.0.0.1:{server.getsockname()[1]}" for server in servers)

    def as_worker(index: int) -> Callable[[], Any]:
        def run() -> Any:
            Team(addresses, index).join()
            return work()

        return run

    return [as_worker(index) for index in range(number)]
