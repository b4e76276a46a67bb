"""The server under large requests and stalled clients."""

import json
import select
import socket
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import numpy as np
import pytest
from helpers import customers, wait_until
from servers import INFER, PREDICT, rows_of, running

ROW = rows_of(customers(1))[0]
GOOD = {"instances": [ROW]}
PING = b"GET /ping HTTP/1.1\r\n\r\n"
HALF_A_HEADER = b"POST /invocations HTTP/1.1\r\ncontent-le"


@pytest.fixture(scope="module")
def server(churn):
    with running(churn / "model", body_bytes=1_000_000) as client:
        yield client


@pytest.fixture
def connect():
    """Opens a connection to a server, and sends some bytes on it."""
    with ExitStack() as connections:

        def opened(server, sent=b""):
            connection = connections.enter_context(socket.socket())
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4_096)
            connection.settimeout(60)
            connection.connect(("127.0.0.1", int(server.address.rpartition(":")[2])))
            connection.sendall(sent)
            return connection

        yield opened


def upload(length, start=b"[", path="/invocations"):
    return f"POST {path} HTTP/1.1\r\ncontent-length: {length}\r\n\r\n".encode() + start


def until_closed(connection):
    received = bytearray()
    with suppress(ConnectionError):
        while piece := connection.recv(1 << 20):
            received += piece
    return bytes(received)


def is_closed(connection):
    """Without reading from it. Bytes that are sent to a closed connection are answered by a reset."""
    try:
        connection.send(b"\r\n")
    except ConnectionError:
        return True
    return False


def with_peak_memory(send, times):
    """The replies to several requests at once, and the most memory that Python held meanwhile."""
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(times) as pool:
            replies = list(pool.map(lambda _: send(), range(times)))
        return replies, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_bodies_of_little_but_brackets_are_refused_before_they_are_parsed(churn):
    with running(churn / "model") as server:
        for path, content_type, body in [
            (PREDICT, "application/json", b"[" + b"{}," * 5_000_000 + b"{}]"),
            (INFER, "application/json", b'{"inputs": [' + b"[[[[]]]]," * 1_600_000 + b"[]]}"),
            (PREDICT, "application/jsonlines", b"{}\n" * 5_000_000),
        ]:
            replies, peak = with_peak_memory(lambda: server.send(path, body, content_type=content_type), 6)  # noqa: B023
            assert [reply.status for reply in replies] == [413] * 6
            assert peak < 2 * 6 * len(body)
        assert server.send(PREDICT, GOOD).status == 200


def test_long_texts_go_through_the_model_a_few_at_a_time(churn):
    rows = [ROW | {"größe": size, "region": "x" * 600_000} for size in range(5)]
    with running(churn / "model") as server:
        together = server.predict(rows)["probabilities"]
        assert server.metric("headrace_batch_examples_count") > 2
        np.testing.assert_allclose(together, [server.predict([row])["probabilities"][0] for row in rows], atol=1e-6)
        assert "longer than 2,000,000" in server.refusal({"instances": [ROW | {"region": "x" * 2_000_001}]})


def test_six_large_bodies_take_little_more_memory_than_one(server):
    body = json.dumps({"instances": [ROW | {"other": [[]] * 100_000}]})
    _, peak_of_one = with_peak_memory(lambda: server.send(PREDICT, body), 1)
    replies, peak_of_six = with_peak_memory(lambda: server.send(PREDICT, body), 6)
    assert [reply.status for reply in replies] == [200] * 6
    assert peak_of_six < 2.5 * peak_of_one


def test_too_much_of_anything_is_refused(server):
    tensor = {"name": "größe", "datatype": "UINT8", "shape": [900_000], "parameters": {"binary_data_size": 900_000}}
    head = json.dumps({"inputs": [tensor]}).encode()
    length = {"inference_header_content_length": len(head)}
    assert "at most 100,000 examples" in server.refusal(head + bytes(900_000), INFER, 413, **length)
    assert "at most 100,000 examples" in server.refusal("1\n" * 100_001, status=413, content_type="application/jsonl")
    assert "more than 20,000 cells" in server.refusal("," * 900_000, status=413, content_type="text/csv")
    assert "must not be compressed" in server.refusal(GOOD, status=415, content_encoding="gzip")


def test_good_requests_are_served_beside_stalled_uploads(server, connect):
    for _ in range(512):
        connect(server, upload(100))
    large = [connect(server, upload(1_000_000, bytes(999_000))) for _ in range(16)]
    wait_until(lambda: server.metric("headrace_queued_requests") == 512 + 16)
    assert server.send(PREDICT, GOOD).status == 200
    assert server.send(PREDICT, {"instances": [ROW | {"other": "x" * 900_000}]}).status == 200
    for connection in large:
        connection.sendall(bytes(1_000))
    assert b"503" in {connection.recv(12)[9:] for connection in large}  # the one that made room


def test_connections_that_stall_or_drip_are_closed(churn, connect):
    with running(churn / "model", stall_seconds=0.3, upload_seconds=0.6, idle_seconds=0.3) as server:
        silent = [connect(server, sent) for sent in (b"", HALF_A_HEADER, upload(100), PING, PING + HALF_A_HEADER)]
        refused_early = connect(server, upload(99_000_000))
        dripping = [connect(server, sent) for sent in (b"GET / HTTP/1.1\r\na: ", upload(1_000_000), PING)]
        drops = [b"a", b" ", b"\r\n"]

        def all_are_closed():
            closed = 0
            for connection, drop in zip(dripping, drops, strict=True):
                try:
                    connection.send(drop)
                except ConnectionError:
                    closed += 1
            return closed == len(dripping)

        wait_until(all_are_closed, 20)
        assert [until_closed(connection)[9:12] for connection in silent] == [b"", b"408", b"408", b"200", b"200"]
        assert until_closed(refused_early).count(b"HTTP/1.1") == 1


def large_answer():
    """A request whose answer, which repeats its id, is more than the operating system buffers."""
    inputs = [{"name": name, "datatype": "BYTES", "shape": [1], "data": [cell]} for name, cell in ROW.items()]
    body = json.dumps({"id": "x" * 8_000_000, "inputs": inputs}).encode()
    return upload(len(body), body, INFER)


@pytest.mark.parametrize("limit", [{"stall_seconds": 0.5}, {"unread_bytes": 1_000_000, "stall_seconds": 600}])
def test_a_client_that_never_reads_its_answer_loses_it(limit, churn, connect):
    with running(churn / "model", **limit) as server:
        request = large_answer()
        not_reading = connect(server, request)
        assert select.select([not_reading], [], [], 60)[0]
        assert len(server.send(INFER, request.partition(b"\r\n\r\n")[2]).json["id"]) == 8_000_000
        wait_until(lambda: is_closed(not_reading), 20)


def test_at_the_limit_a_new_connection_takes_the_place_of_the_longest_silent(churn, connect):
    with running(churn / "model", connections=8, stall_seconds=600) as server:
        stalled = [connect(server, HALF_A_HEADER) for _ in range(20)]
        assert server.send(PREDICT, GOOD).status == 200
        assert len(select.select(stalled, [], [], 0)[0]) == 20 - 7


@pytest.mark.parametrize("endless", [b"a: " + b"a" * 70_000, b"a: b\r\n" * 300], ids=["long", "many"])
def test_a_header_is_bounded(endless, server, connect):
    assert until_closed(connect(server, b"GET / HTTP/1.1\r\n" + endless))[9:12] == b"431"


def test_a_few_requests_may_be_sent_ahead_of_their_answers_but_not_thousands(server, connect):
    last = b"GET /ping HTTP/1.1\r\nconnection: close\r\n\r\n"
    assert until_closed(connect(server, PING * 15 + last)).count(b"HTTP/1.1 200") == 16
    assert until_closed(connect(server, PING * 2_000 + last)).count(b"HTTP/1.1 200") < 100
