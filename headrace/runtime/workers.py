"""Several copies of one step that work as one. TF_CONFIG tells each its place, and the first is the chief.

The chief can tell the others a yes or no before any starts TensorFlow. Workers that each asked the cache could get
different answers, and those that train would wait for the others for ever. The answer goes over the chief's TensorFlow
port, which is the one port that every platform leaves open between workers.
"""

import json
import os
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from headrace.errors import HeadraceError, count

PORT = 2222
_LOOKUP_SECONDS = 600
_WAIT_SECONDS = 1_800  # a worker may still be waiting for its node or its image
_GREETING_SECONDS = 5
_ANSWERS = {True: b"headrace yes\n", False: b"headrace no\n"}


@dataclass(frozen=True)
class Team:
    """The addresses of a step's workers, and this process's number among them. A lone process is a team of one."""

    addresses: tuple[str, ...] = ("",)
    index: int = 0

    @classmethod
    def current(cls) -> "Team":
        """Read this process's team from TF_CONFIG."""
        try:
            config = json.loads(os.environ.get("TF_CONFIG") or "{}")
            if "cluster" not in config:
                return cls()
            chiefs = config["cluster"].get("chief", [])
            task = config["task"]
            index = int(task["index"]) + (len(chiefs) if task["type"] == "worker" else 0)
            return cls((*chiefs, *config["cluster"].get("worker", [])), index)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise HeadraceError("TF_CONFIG must be JSON with a `cluster` of workers and this one's `task`.") from None

    @property
    def size(self) -> int:
        """The number of workers."""
        return len(self.addresses)

    @property
    def is_chief(self) -> bool:
        """Whether this is the first worker, whose outputs are kept."""
        return self.index == 0

    def join(self) -> None:
        """Make this the process's team, by setting TF_CONFIG."""
        task = {"type": "worker", "index": self.index}
        os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": self.addresses}, "task": task})


def join_hosts(addresses: Sequence[str], index: int) -> None:
    """Join a team once all of its hosts' names resolve, which they do a while after their machines appear."""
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
    """Make a copy of `work` for each of `number` workers on this machine. Each needs a process of its own."""
    with ExitStack() as probes:
        servers = [probes.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(number)]
        addresses = tuple(f"127.0.0.1:{server.getsockname()[1]}" for server in servers)

    def as_worker(index: int) -> Callable[[], Any]:
        def run() -> Any:
            Team(addresses, index).join()
            return work()

        return run

    return [as_worker(index) for index in range(number)]


@contextmanager
def announcing(team: Team, question: str) -> Iterator[Callable[[bool], None]]:
    """Give the chief a function that tells the other workers its answer to a question.

    It listens at once, so the workers wait for however long the chief takes to decide.
    """
    if team.size == 1:
        yield lambda _: None
        return
    with _listen(team) as server:
        yield lambda answer: _announce(server, team, question, answer)


def hear_decision(team: Team, question: str) -> bool:
    """Wait for the chief's answer to a question, on any other worker.

    Until the chief listens, its port is closed or is TensorFlow's from the turn before.
    """
    deadline = time.monotonic() + _WAIT_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(_chief(team), _GREETING_SECONDS) as connection:
            connection.settimeout(None)
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            connection.sendall(_greeting(question, team.index))
            answer = _read_line(connection)
            if answer in _ANSWERS.values():
                return answer == _ANSWERS[True]
        time.sleep(0.25)
    raise HeadraceError(f"the first worker, at {team.addresses[0]}, did not answer in {_WAIT_SECONDS} s.")


def _announce(server: socket.socket, team: Team, question: str, answer: bool) -> None:
    """Answer once all workers are there and the port is free again, since one that hears starts TensorFlow."""
    awaited = {_greeting(question, index) for index in range(1, team.size)}
    deadline = time.monotonic() + _WAIT_SECONDS
    workers: dict[bytes, socket.socket] = {}
    server.settimeout(1)
    with ExitStack() as connections:
        while len(workers) < len(awaited):
            if time.monotonic() > deadline:
                missing = len(awaited) - len(workers)
                raise HeadraceError(f"{count(missing, 'worker')} did not appear in {_WAIT_SECONDS} s.")
            with suppress(OSError):
                connection = connections.enter_context(server.accept()[0])
                connection.settimeout(_GREETING_SECONDS)
                greeting = _read_line(connection)
                if greeting in awaited:
                    workers[greeting] = connection
                else:
                    connection.close()
        server.close()
        for connection in workers.values():
            with suppress(OSError):  # a worker that has ended is for the platform to notice
                connection.sendall(_ANSWERS[answer])
                connection.recv(1)  # it closes first, so the port is left with no connection that lingers


def _listen(team: Team) -> socket.socket:
    host, port = _chief(team)
    try:
        if host.startswith("127.") or host == "localhost":
            return socket.create_server((host, port))
        if socket.has_dualstack_ipv6():
            return socket.create_server(("", port), family=socket.AF_INET6, dualstack_ipv6=True)
        return socket.create_server(("", port))
    except OSError as error:
        raise HeadraceError(f"cannot listen for the other workers on port {port}: {error.strerror}.") from None


def _chief(team: Team) -> tuple[str, int]:
    host, _, port = team.addresses[0].rpartition(":")
    return host.strip("[]"), int(port)


def _greeting(question: str, index: int) -> bytes:
    return f"headrace worker {index} asks: {question}\n".encode()


def _read_line(connection: socket.socket) -> bytes:
    with connection.makefile("rb") as reader:
        return reader.readline(200)
