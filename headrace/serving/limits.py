"""What bounds a server's memory, and keeps slow clients from holding it up.

`Budget` shares memory among requests, `Uploads` bounds the bodies that are arriving, and `Connections` closes those
of clients that stall. uvicorn by itself has no time limit for a header, a body or an answer, and at its limit on
connections it refuses the newest.
"""

import asyncio
import resource
import time
from collections import deque
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any

from starlette.requests import Request as HttpRequest
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from headrace.serving.calls import Refused, dump_json

SMALL_BODY = 16_384  # bytes. Such a request is read at once, and never waits for a larger one
_HELD_BODIES = 16  # of the largest size, that may be arriving or waiting at once

_MOST_HEADER_BYTES = 65_536
_MOST_HEADERS = 200
_MOST_PIPELINED = 64  # requests that were sent without waiting for the answers before them
_OTHER_FILES = 200  # that the process may need open beside its connections


@dataclass(frozen=True)
class Limits:
    """The limits of `headrace serve`, most of which are its flags."""

    body_bytes: int
    queue: int  # requests that have arrived whole, and are not answered yet
    upload_seconds: float = 60  # for a whole body
    stall_seconds: float = 20  # for a whole header, and for a pause in a body or in reading an answer
    connections: int = 4_096
    idle_seconds: float = 75  # longer than a load balancer's, which would otherwise reuse a connection as it closes
    unread_bytes: int = 256_000_000  # of all the answers that their clients have yet to read


class Budget:
    """An amount of memory that requests take shares of, in the order in which they ask.

    A request that needs more than there is gets all of it, and so runs alone.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._free = size
        self._waiting: deque[tuple[int, asyncio.Event]] = deque()

    async def take(self, wanted: int) -> int:
        """Wait for a share, and return it for `give_back`. Only a server that is stopping cancels the wait."""
        share = min(wanted, self._size)
        granted = asyncio.Event()
        self._waiting.append((share, granted))
        self._grant()
        await granted.wait()
        return share

    def give_back(self, share: int) -> None:
        """Free a share that `take` returned."""
        self._free += share
        self._grant()

    def _grant(self) -> None:
        while self._waiting and self._waiting[0][0] <= self._free:
            share, granted = self._waiting.popleft()
            self._free -= share
            granted.set()


class Body:
    """The bytes of one request, from its first until it is answered."""

    def __init__(self) -> None:
        self.content = bytearray()
        self.counted = 0  # the bytes that count towards the limit, which a small body's do not
        self.is_dropped = False

    def take(self) -> bytes:
        """Hand over the content, of which no copy is kept."""
        content = bytes(self.content)
        self.content.clear()
        return content


class Uploads:
    """Receives the bodies of requests, within a limit on the bytes that all of them hold.

    When the limit is reached, the upload that has been silent the longest makes room for the others.
    """

    def __init__(self, body_bytes: int) -> None:
        self._most_bytes = body_bytes
        self._held_bytes = 0
        self._arriving: dict[Body, None] = {}  # the large ones, from the longest silent to the latest heard

    async def receive(self, http: HttpRequest, body: Body) -> None:
        """Fill `body`, or raise Refused. Either way, `release` must follow."""
        if http.headers.get("content-encoding", "identity") != "identity":
            raise Refused(415, "the body must not be compressed.")
        if int(http.headers.get("content-length", 0)) > self._most_bytes:
            raise self._too_large()
        while True:
            message = await http.receive()
            if message["type"] == "http.disconnect":  # the client gave up, or `Connection` did
                raise Refused(408, "the body did not arrive.")
            if not body.is_dropped:
                self._add(body, message["body"])
            if body.is_dropped:
                raise Refused(503, "too many large requests are waiting. Try again.")
            if not message["more_body"]:
                self._arriving.pop(body, None)
                return

    def release(self, body: Body) -> None:
        """Free a body's bytes."""
        self._arriving.pop(body, None)
        self._held_bytes -= body.counted
        body.counted = 0
        body.content.clear()

    def _add(self, body: Body, chunk: bytes) -> None:
        size = len(body.content) + len(chunk)
        if size > self._most_bytes:
            raise self._too_large()
        body.content += chunk
        if size <= SMALL_BODY:
            return
        self._held_bytes += size - body.counted
        body.counted = size
        self._arriving.pop(body, None)  # so that it moves to the end
        self._arriving[body] = None
        while self._held_bytes > _HELD_BODIES * self._most_bytes:
            stalest = next(iter(self._arriving))  # this one, if no other is arriving
            stalest.is_dropped = True
            self.release(stalest)

    def _too_large(self) -> Refused:
        return Refused(413, f"the body is larger than the limit of {self._most_bytes / 1e6:g} MB.")


class Connections:
    """All of a server's open connections. One timer looks at them in turn, which costs a request nothing."""

    def __init__(self, limits: Limits) -> None:
        self.limits = limits
        most_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._most = limits.connections
        if most_files != resource.RLIM_INFINITY:
            self._most = min(self._most, max(most_files - _OTHER_FILES, most_files // 2))
        self._open: set[Connection] = set()
        self._unread: dict[Connection, int] = {}  # the size of each answer that is still being sent
        self._timer: asyncio.TimerHandle | None = None

    def add(self, connection: "Connection") -> None:
        """Admit a new connection. At the limit, it takes the place of the one that has been silent the longest."""
        if len(self._open) >= self._most:
            not_served = [other for other in self._open if not other.is_being_served()]
            silent = min(not_served, key=lambda other: other.last_active, default=connection)
            silent.drop(503, "the server has too many connections. Try again.")
            if silent is connection:
                return
        self._open.add(connection)
        if not self._timer:
            self._check_later()

    def remove(self, connection: "Connection") -> None:
        """Forget a connection that is closed."""
        self._open.discard(connection)
        self._unread.pop(connection, None)

    def hold_answer(self, connection: "Connection", size: int) -> None:
        """Count an answer that could not be sent at once. Beyond the limit, the slowest readers lose theirs."""
        self._unread = {other: held for other, held in self._unread.items() if other.unsent_bytes()}
        while self._unread and size + sum(self._unread.values()) > self.limits.unread_bytes:
            slowest = min(self._unread, key=lambda other: other.last_read)
            slowest.abort()
        self._unread[connection] = size

    def _check_later(self) -> None:
        pause = min(1, self.limits.stall_seconds / 4, self.limits.upload_seconds / 4)
        self._timer = asyncio.get_running_loop().call_later(pause, self._check)

    def _check(self) -> None:
        self._check_later()
        now = time.monotonic()
        for connection in list(self._open):
            connection.close_if_late(now)


class Connection(HttpToolsProtocol):
    """uvicorn's HTTP connection, with a deadline whenever it is the client's turn to send or to read."""

    def __init__(self, connections: Connections, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._connections = connections
        self._limits = connections.limits
        self.last_active = time.monotonic()
        self._deadline = self.last_active + self._limits.stall_seconds
        self._awaited = "header"  # or "body", or "" between requests
        self._header_bytes = 0  # at most this many have arrived since the parser last passed something on
        self.last_read = self.last_active  # when the client last took some of an answer
        self._last_unsent = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connections.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._connections.remove(self)
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self.last_active = time.monotonic()
        self._header_bytes += len(data)
        super().data_received(data)
        if self._header_bytes > _MOST_HEADER_BYTES or len(self.headers or ()) > _MOST_HEADERS:
            self.drop(431, "the request's header is too large.")

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._awaited = "header"
        self._deadline = self.last_active + self._limits.stall_seconds

    def on_headers_complete(self) -> None:
        if len(self.pipeline) >= _MOST_PIPELINED:
            raise ConnectionAbortedError  # which ends the parsing, and with it the connection
        super().on_headers_complete()
        self._header_bytes = 0
        self._awaited = "body"
        self._deadline = self.last_active + self._limits.upload_seconds
        if self.flow.write_paused:
            self._take_no_more_requests()

    def on_body(self, body: bytes) -> None:
        self._header_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        self._awaited = ""
        self._deadline = self.last_active + self._limits.idle_seconds

    def on_response_complete(self) -> None:
        self.last_active = time.monotonic()
        self.last_read = self.last_active
        if not self._awaited:
            self._deadline = self.last_active + self._limits.idle_seconds
        self._last_unsent = self.unsent_bytes()
        if self._last_unsent:
            self._connections.hold_answer(self, self._last_unsent)
            if self.pipeline and self.flow.write_paused:
                self._take_no_more_requests()
        super().on_response_complete()

    def _take_no_more_requests(self) -> None:
        """Close once the last answer is sent. Another would wait behind it, in memory that nothing counts."""
        self.cycle.disconnected = True
        self.transport.close()

    def unsent_bytes(self) -> int:
        """Return how much of an answer the operating system has not yet taken."""
        return self.transport.get_write_buffer_size()

    def is_being_served(self) -> bool:
        """Say whether a request has arrived whole, and the server has yet to answer it."""
        if not self.cycle or self.cycle.response_complete or self.transport.is_closing():
            return False
        return not self.cycle.more_body or bool(self.pipeline)

    def close_if_late(self, now: float) -> None:
        """Close the connection if its client has missed a deadline."""
        unsent = self.unsent_bytes()
        if unsent != self._last_unsent:
            self._last_unsent = unsent
            self.last_active = now
            self.last_read = now
            if not self._awaited:  # a connection is idle only once its answer is read
                self._deadline = now + self._limits.idle_seconds
        if unsent:
            if now > self.last_read + self._limits.stall_seconds:
                self.abort()
            return
        has_stalled = self._awaited == "body" and now > self.last_active + self._limits.stall_seconds
        if (has_stalled or now > self._deadline) and not self.is_being_served():
            self.drop(408, f"the request's {self._awaited} did not arrive in time.")

    def drop(self, status: int, reason: str) -> None:
        """Close the connection now, and say why if its client has begun a request that has no answer yet."""
        is_answered = self._awaited == "body" and self.cycle.response_started
        has_begun = self._awaited and (self.scope is not None or status != 408)
        if has_begun and not is_answered and not self.transport.is_closing() and not self.unsent_bytes():
            content = dump_json({"error": reason}) + b"\n"
            lines = [
                f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
                "content-type: application/json",
                f"content-length: {len(content)}",
                "connection: close",
            ]
            if status == 503:
                lines.append("retry-after: 1")
            self.transport.write("\r\n".join(lines).encode() + b"\r\n\r\n" + content)
        self.abort()

    def abort(self) -> None:
        """Close the connection now, and lose whatever is unsent."""
        self._connections.remove(self)
        if self.cycle:
            self.cycle.disconnected = True  # or its request would be answered into a closed transport
        self.transport.abort()
