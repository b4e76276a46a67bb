"""One request for predictions, from its body to its reply, within the server's limits."""

import asyncio
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import polars as pl
from starlette.requests import ClientDisconnect
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from headrace import events
from headrace.errors import HeadraceError, count, shorten, suggest
from headrace.kinds.kind import Predictor
from headrace.kinds.table.drift import recent_rows
from headrace.serving.batching import FromThread
from headrace.serving.calls import Call, Refused, json_reply
from headrace.serving.metrics import Metrics
from headrace.serving.versions import Served
from headrace.tasks.outcome import Outputs

# From the body, the headers and the query.
ReadCall = Callable[[bytes, Mapping[str, str], Mapping[str, str], Served], Call]

HELD_BODIES = 16  # of the largest size, that may be in memory at once
_SMALL_BODY = 16_384  # a larger one is parsed in a thread, so that it holds up no other
_READERS = 16
_SHOWN_WARNINGS = 5
_reading = threading.local()


@dataclass(frozen=True)
class Limits:
    body_bytes: int
    queue: int
    upload_seconds: float = 60


def collect_or_print(event: events.Event) -> None:
    """What is said about a request's input goes to its client, and not to the log."""
    if (warnings := getattr(_reading, "warnings", None)) is None:
        events.print_event(event)
    elif event["event"] == "warning":
        warnings.append(event["text"])


class Predictions:
    def __init__(self, limits: Limits, metrics: Metrics) -> None:
        self._limits, self._metrics = limits, metrics
        self._readers = ThreadPoolExecutor(_READERS, "reader")
        self._queued = self._held_bytes = 0
        metrics.queued.set_function(lambda: self._queued)

    async def respond(
        self, http: HttpRequest, protocol: str, read: ReadCall, find: Callable[[HttpRequest], Served]
    ) -> Response:
        started, body = time.perf_counter(), bytearray()
        self._queued += 1
        try:
            if self._queued > self._limits.queue:
                raise Refused(503, f"the queue is full, with {count(self._limits.queue, 'request')}. Try again.")
            served = find(http)
            await self._receive(http, body)
            reply = await self._answer(http, bytes(body), read, served)
            reply.headers["x-model-version"] = served.version
            self._metrics.seconds.observe(time.perf_counter() - started)
        except Exception as error:
            reply = error_reply(error)
        finally:
            self._queued -= 1
            self._held_bytes -= len(body)
        self._metrics.requests.labels(protocol, reply.status_code).inc()
        return reply

    async def _receive(self, http: HttpRequest, body: bytearray) -> None:
        most = self._limits.body_bytes
        if http.headers.get("content-encoding", "identity") != "identity":
            raise Refused(415, "the body must not be compressed.")
        if int(http.headers.get("content-length", 0)) > most:
            raise _too_large(most)
        try:
            async with asyncio.timeout(self._limits.upload_seconds):
                async for piece in http.stream():
                    if len(body) + len(piece) > most:
                        raise _too_large(most)
                    if self._held_bytes + len(piece) > HELD_BODIES * most:
                        raise Refused(503, "too many large requests are waiting. Try again.")
                    body += piece
                    self._held_bytes += len(piece)
        except (TimeoutError, ClientDisconnect):
            raise Refused(408, f"the body did not arrive within {self._limits.upload_seconds:g} s.") from None

    async def _answer(self, http: HttpRequest, body: bytes, read: ReadCall, served: Served) -> Response:
        loop, query = asyncio.get_running_loop(), http.query_params if http.scope["query_string"] else {}

        def read_checked() -> Call:
            call = read(body, http.headers, query, served)
            if not call.request.size:
                raise HeadraceError("the request holds no examples.")
            if call.request.size > served.most_examples:
                raise Refused(413, f"this model takes at most {count(served.most_examples, 'example')} in a request.")
            return call

        call = read_checked() if len(body) <= _SMALL_BODY else await loop.run_in_executor(self._readers, read_checked)
        warnings = _reading.warnings = list[str]()
        recent_rows.set(served.recent_rows)
        if not call.future and (batch := served.model.kind.plain_batch(call.request)):
            return self._reply(call, await served.batcher.run(batch), warnings)
        model = FromThread(served.batcher, loop)
        return await loop.run_in_executor(self._readers, self._answer_in_thread, call, served, model)

    def _answer_in_thread(self, call: Call, served: Served, model: Predictor) -> Response:
        kind = served.model.kind
        warnings = _reading.warnings = list[str]()
        recent_rows.set(served.recent_rows)
        if call.future:
            outputs = {each.name: _as_output(each) for each in pl.concat(kind.future(model, call.request))}
        else:
            outputs = kind.answer(model, call.request)
        return self._reply(call, outputs, warnings)

    def _reply(self, call: Call, outputs: Outputs, warnings: list[str]) -> Response:
        reply = call.reply(_chosen(outputs, call.outputs))
        for text in warnings[:_SHOWN_WARNINGS]:
            reply.headers.append("x-model-warning", shorten(text.encode("unicode_escape").decode(), 400).rstrip("…"))
        if warnings:
            self._metrics.warned.inc()
        return reply


def _as_output(column: pl.Series) -> Any:
    return (column.dt.to_string("iso:strict") if column.dtype.is_temporal() else column).to_numpy()


def _chosen(outputs: Outputs, wanted: list[str]) -> Outputs:
    for name in wanted:
        if name not in outputs:
            raise HeadraceError(f"there is no output '{shorten(name)}'.{suggest(shorten(name), outputs, 'There are')}")
    return {name: outputs[name] for name in wanted} or outputs


def _too_large(most: int) -> Refused:
    return Refused(413, f"the body is larger than the limit of {most / 1e6:g} MB.")


def error_reply(error: Exception) -> Response:
    if not isinstance(error, HeadraceError):
        traceback.print_exception(error)
        return json_reply({"error": f"the server failed with {type(error).__name__}. Its log has the details."}, 500)
    reply = json_reply({"error": shorten(str(error), 2_000)}, getattr(error, "status", 400))
    if reply.status_code == 503:
        reply.headers["retry-after"] = "1"
    return reply
