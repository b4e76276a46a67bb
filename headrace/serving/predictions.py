"""One request for predictions, from its body to its reply, within the server's limits."""

import asyncio
import threading
import time
import traceback
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import polars as pl
from starlette.requests import Request as HttpRequest
from starlette.responses import Response

from headrace import events
from headrace.errors import HeadraceError, count, shorten, suggest
from headrace.kinds.kind import Predictor, joined
from headrace.kinds.symptoms import recent_rows
from headrace.serving.calls import Call, Refused, json_reply, parsing_cost, too_many_examples, wants_future
from headrace.serving.limits import SMALL_BODY, Body, Budget, Limits, Uploads
from headrace.serving.metrics import Metrics
from headrace.serving.versions import MOST_CHARACTERS, FromThread, Served
from headrace.tasks.outcome import Outputs

# A protocol's way to read a request, from its body, its headers and its query.
ReadCall = Callable[[bytes, Mapping[str, str], Mapping[str, str], Served], Call]

_READERS = 16
_SHOWN_WARNINGS = 10
_BYTES_OF_AN_OUTPUT = 60  # as an array's value, as a Python number and as text
_SMALL_WORK_BYTES = 2_000_000  # a request that needs no more waits for no larger one
_WORK_BYTES = 300_000_000  # for decoding files and writing answers, in all the larger requests together
_reading = threading.local()  # its `warnings` are those of the request that this thread is reading


def collect_or_print(event: events.Event) -> None:
    """Handle an event: keep a warning about a request's input for its client, and log what belongs to no request."""
    warnings = getattr(_reading, "warnings", None)
    if warnings is None:
        events.print_event(event)
    elif event["event"] == "warning":
        warnings.append(event["text"])


def _collect_warnings() -> list[str]:
    """Return the list that this thread's warnings go to from now on."""
    warnings: list[str] = []
    _reading.warnings = warnings
    return warnings


class Predictions:
    """Answers requests for predictions.

    Large requests take turns, so that memory does not grow with their number. Small ones pass them.
    """

    def __init__(self, limits: Limits, metrics: Metrics) -> None:
        self._limits = limits
        self._metrics = metrics
        self._readers = ThreadPoolExecutor(_READERS, "reader")
        self._uploads = Uploads(limits.body_bytes)
        self._parsing = Budget(limits.body_bytes)  # in bytes of plain JSON, which take several times as many parsed
        self._working = Budget(_WORK_BYTES)
        self._unanswered = 0
        self._arrived = 0  # of those, the ones whose bodies are whole
        metrics.queued.set_function(lambda: self._unanswered)

    async def respond(
        self, http: HttpRequest, protocol: str, read: ReadCall, find: Callable[[HttpRequest], Served]
    ) -> Response:
        """Return the reply to a request, which may be a refusal. `find` gives the version that is to answer it."""
        started = time.perf_counter()
        body = Body()
        self._unanswered += 1
        try:
            await self._uploads.receive(http, body)
            served = find(http)  # only now, or a stalled upload would keep an old version in memory
            reply = await self._queue(http, body, read, served)
            reply.headers["x-model-version"] = served.version
            self._metrics.seconds.observe(time.perf_counter() - started)
        except Exception as error:
            reply = error_reply(error)
            traceback.clear_frames(error.__traceback__)  # they hold the parsed body, and may be in a cycle
        finally:
            self._unanswered -= 1
            self._uploads.release(body)
        self._metrics.requests.labels(protocol, reply.status_code).inc()
        return reply

    async def _queue(self, http: HttpRequest, body: Body, read: ReadCall, served: Served) -> Response:
        """Wait until there is memory to parse the body, and then answer it."""
        if self._arrived >= self._limits.queue:
            raise Refused(503, f"the queue is full, with {count(self._limits.queue, 'request')}. Try again.")
        self._arrived += 1
        size = len(body.content)
        share = 0
        try:
            if size <= SMALL_BODY:
                call, work_bytes = _read_checked(http, body.take(), read, served)
            else:
                share = await self._parsing.take(parsing_cost(body.content))
                loop = asyncio.get_running_loop()
                call, work_bytes = await loop.run_in_executor(
                    self._readers, _read_checked, http, body.take(), read, served
                )
            if work_bytes <= _SMALL_WORK_BYTES:
                return await self._answer(call, served, size)
            return await self._answer_in_turn(call, served, size, work_bytes)
        finally:
            self._arrived -= 1
            self._parsing.give_back(share)

    async def _answer_in_turn(self, call: Call, served: Served, body_size: int, work_bytes: int) -> Response:
        share = await self._working.take(work_bytes)
        try:
            return await self._answer(call, served, body_size)
        finally:
            self._working.give_back(share)

    async def _answer(self, call: Call, served: Served, body_size: int) -> Response:
        """Answer a few plain rows on the event loop, and any other request in a thread."""
        warnings = _collect_warnings()
        if not call.request.size:
            return self._reply(call, served.model.empty_outputs(), warnings)
        recent_rows.set(served.recent_rows)
        may_be_plain = not wants_future(call.parameters) and body_size <= MOST_CHARACTERS
        batch = served.model.kind.plain_batch(call.request) if may_be_plain else None
        if batch:
            return self._reply(call, await served.batcher.run(batch, body_size), warnings)
        loop = asyncio.get_running_loop()
        model = FromThread(served.batcher, loop)
        return await loop.run_in_executor(self._readers, self._answer_in_thread, call, served, model)

    def _answer_in_thread(self, call: Call, served: Served, model: Predictor) -> Response:
        kind = served.model.kind
        warnings = _collect_warnings()
        recent_rows.set(served.recent_rows)
        if wants_future(call.parameters):
            forecasts = pl.concat(kind.future(model, call.request))
            outputs = {column.name: _as_output(column) for column in forecasts}
        elif call.holds_signature:
            outputs = joined(model.predict_batches(kind.signature_batches(call.request)))
        else:
            outputs = kind.answer(model, call.request)
        return self._reply(call, outputs, warnings)

    def _reply(self, call: Call, outputs: Outputs, warnings: list[str]) -> Response:
        reply = call.reply(_chosen(outputs, call.outputs))
        for text in warnings[:_SHOWN_WARNINGS]:
            ascii_text = text.encode("unicode_escape").decode()
            reply.headers.append("x-model-warning", shorten(ascii_text, 400).rstrip("…"))
        if call.pass_on_warnings:
            call.pass_on_warnings(reply, warnings)
        if warnings:
            self._metrics.warned.inc()
        return reply


def _read_checked(http: HttpRequest, body: bytes, read: ReadCall, served: Served) -> tuple[Call, int]:
    """Return the call that a body holds, and about how many bytes of memory it takes to answer."""
    query = http.query_params if http.scope["query_string"] else {}
    call = read(body, http.headers, query, served)
    if not call.request.size:
        if call.may_be_empty:
            return call, 0
        raise HeadraceError("the request holds no examples.")
    if call.request.size > served.most_examples:
        raise too_many_examples(served.most_examples)
    answer_bytes = call.request.size * served.output_values * _BYTES_OF_AN_OUTPUT
    return call, answer_bytes + served.model.kind.decoding_bytes(call.request)


def _as_output(column: pl.Series) -> Any:
    if column.dtype.is_temporal():
        column = column.dt.to_string("iso:strict")
    return column.to_numpy()


def _chosen(outputs: Outputs, wanted: list[str]) -> Outputs:
    if not wanted:
        return outputs
    for name in wanted:
        if name not in outputs:
            raise HeadraceError(f"there is no output '{shorten(name)}'.{suggest(shorten(name), outputs, 'There are')}")
    return {name: outputs[name] for name in wanted}


def error_reply(error: Exception) -> Response:
    """Return the JSON reply for an error. One that is not ours is a 500, whose details go only to the log."""
    if not isinstance(error, HeadraceError):
        traceback.print_exception(error)
        return json_reply({"error": f"the server failed with {type(error).__name__}. Its log has the details."}, 500)
    reply = json_reply({"error": shorten(str(error), 2_000)}, getattr(error, "status", 400))
    if reply.status_code == 503:
        reply.headers["retry-after"] = "1"
    return reply
