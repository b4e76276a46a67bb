"""What bounds a server's memory and connections."""

import asyncio
from collections import deque
from dataclasses import dataclass

SMALL_BODY = 16_384  # bytes. Such a request is read at once, and never waits for a larger one
HELD_BODIES = 16  # of the largest size, that may be arriving or waiting at once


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
