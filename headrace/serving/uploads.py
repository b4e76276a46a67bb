"""Receiving the bodies of requests, within a limit on the bytes that all of them hold."""

from starlette.requests import Request as HttpRequest

from headrace.serving.calls import Refused
from headrace.serving.limits import HELD_BODIES, SMALL_BODY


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
    """When the limit is reached, the upload that has been silent the longest makes room for the others."""

    def __init__(self, body_bytes: int) -> None:
        self._most = body_bytes
        self._held = 0
        self._arriving: dict[Body, None] = {}  # the large ones, in the order of their latest pieces

    async def receive(self, http: HttpRequest, body: Body) -> None:
        """Fill `body`, or raise Refused. Either way, `release` must follow."""
        if http.headers.get("content-encoding", "identity") != "identity":
            raise Refused(415, "the body must not be compressed.")
        if int(http.headers.get("content-length", 0)) > self._most:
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
        self._held -= body.counted
        body.counted = 0
        body.content.clear()

    def _add(self, body: Body, piece: bytes) -> None:
        size = len(body.content) + len(piece)
        if size > self._most:
            raise self._too_large()
        body.content += piece
        if size <= SMALL_BODY:
            return
        self._held += size - body.counted
        body.counted = size
        self._arriving.pop(body, None)
        self._arriving[body] = None
        while self._held > HELD_BODIES * self._most:
            stalest = next(iter(self._arriving))  # this one, if no other is arriving
            stalest.is_dropped = True
            self.release(stalest)

    def _too_large(self) -> Refused:
        return Refused(413, f"the body is larger than the limit of {self._most / 1e6:g} MB.")
