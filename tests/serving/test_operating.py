import asyncio
import json
import shutil
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, cli, customers, in_process, wait_until
from servers import PREDICT, promote, rows_of, running, started

from headrace import load_model
from headrace.components import train
from headrace.models.trained import TrainedModel
from headrace.serving.versions import Batcher

BODY = {"instances": rows_of(customers(1))}


def half_sent(server, body=b""):
    body = body or json.dumps(BODY).encode()
    connection = server.connect()
    connection.putrequest("POST", PREDICT)
    connection.putheader("content-length", len(body))
    connection.endheaders(body[:10])
    return connection, body[10:]


def test_beyond_its_limits_it_refuses_at_once_and_recovers(churn, monkeypatch):
    may_predict = threading.Event()
    predict_batches = TrainedModel.predict_batches

    def held_up(model, batches):
        may_predict.wait(60)
        return predict_batches(model, batches)

    with running(churn / "model", body_bytes=1_000, queue=2) as server, ThreadPoolExecutor(3) as pool:
        with closing(half_sent(server, bytes(1_001))[0]) as announced:  # refused before it has arrived
            assert announced.getresponse().status == 413
        assert "limit of 0.001 MB" in server.refusal(iter([bytes(600)] * 2), status=413)  # in chunks
        assert server.send(PREDICT, bytes(5_000_000)).status == 413
        monkeypatch.setattr(TrainedModel, "predict_batches", held_up)
        replies = as_completed([pool.submit(server.send, PREDICT, BODY) for _ in range(3)])
        reply = next(replies).result()
        assert (reply.status, reply.headers["retry-after"], server.send("/ping").status) == (503, "1", 200)
        may_predict.set()
        assert [waiting.result().status for waiting in replies] == [200, 200]
        assert server.send(PREDICT, BODY).status == 200
        assert server.metric('headrace_requests_total{code="503",protocol="v1"}') == 1
    with running(churn / "model", upload_seconds=0.05) as server:
        with closing(half_sent(server)[0]) as stalled:
            assert stalled.getresponse().status == 408
        wait_until(lambda: server.metric("headrace_queued_requests") == 0)


def test_a_request_that_the_model_fails_on_fails_no_other_in_its_batch():
    sizes = []

    class Halving:
        def predict_batches(self, batches):
            for batch in batches:
                if (batch["x"] < 0).any():
                    raise ValueError("negative")
                yield {"y": batch["x"] / 2}

    async def ask(*batches):
        batcher = Batcher(Halving(), 3, ThreadPoolExecutor(1), sizes.append)
        return await asyncio.gather(*(batcher.run({"x": np.array(x)}) for x in batches), return_exceptions=True)

    one, bad, other = asyncio.run(ask([2], [-1], [4]))
    assert (one["y"], other["y"], type(bad)) == ([1], [2], ValueError)
    sizes.clear()
    found = asyncio.run(ask([2], [[2, 4]], [4, 6], [8]))  # another shape, and one too many
    assert [each["y"].tolist() for each in found] == [[1], [[1, 2]], [2, 3], [4]] and sizes == [3, 1, 1]


@pytest.mark.slow
def test_it_follows_promotions_and_rollbacks_under_load_and_keeps_its_version_when_the_next_is_broken(churn, capfd):
    train(churn / "dataset", Path("other"), epochs=1, seed=3)
    answers = [load_model(each).predict(BODY["instances"])["probabilities"] for each in (churn / "model", "other")]
    assert not np.allclose(*answers, atol=1e-3)
    Path("registry").mkdir()
    replies, done = [], threading.Event()

    def keep_asking():
        while not done.wait(0.005):
            replies.append(server.send(PREDICT, BODY))

    def wait_for(version):
        wait_until(lambda: replies and replies[-1].headers["x-model-version"] == str(version))

    with running("registry") as server, ThreadPoolExecutor(4) as pool, ExitStack() as stop:
        assert server.send("/ping").status == 503 and "no version yet" in server.refusal(BODY, status=503)
        promote(churn / "model", "registry")
        wait_until(lambda: server.send("/ping").status == 200)
        stop.callback(done.set)
        asking = [pool.submit(keep_asking) for _ in range(4)]
        wait_for(1)
        promote("other", "registry")
        wait_for(2)
        assert in_process("models", "rollback", "registry")[0] == 0
        wait_for(3)
        (shutil.copytree("other", Path("broken")) / "saved_model/saved_model.pb").write_bytes(b"cut short")
        promote("broken", "registry")
        wait_until(lambda: server.metric("headrace_model_load_failures_total") > 1)
        assert (server.metric("headrace_model_version"), server.metric("headrace_model_behind")) == (3, 1)
        promote(churn / "model", "registry")
        wait_for(5)
        wait_until(lambda: server.metric("headrace_model_behind") == 0)
        done.set()
        assert [each.result() for each in asking] == [None] * 4
    for reply in replies:
        assert reply.status == 200
        own = answers[reply.headers["x-model-version"] == "2"]
        np.testing.assert_allclose([reply.json["predictions"][0]["probabilities"]], own, atol=1e-5)
    assert capfd.readouterr().err.count("warning: version 3 goes on answering, since") == 1


def test_weights_that_are_not_the_promoted_ones_are_not_served(churn):
    from headrace import HeadraceError
    from headrace.serving.metrics import Metrics
    from headrace.serving.versions import Versions

    promote(churn / "model", "registry")
    with next(Path("registry/1/variables").glob("*.data-*")).open("ab") as weights:
        weights.write(b"\0")
    with pytest.raises(HeadraceError, match="the weights of version 1 are not those that were promoted"):
        Versions("registry", Metrics(), in_batch_transform=False).load_first()


@pytest.mark.slow
def test_the_command_listens_on_loopback_and_answers_what_it_has_begun_before_it_ends():
    registry, rows = ROOT / "tests/released/registry-1/registry", (ROOT / "tests/released/1/data.csv").read_bytes()
    with started(registry, "--name", "churn", "--max-body-mb", 50) as server:
        assert server.address.startswith("http://127.0.0.1:")
        reply = server.send("/v1/models/churn:predict", rows, content_type="text/csv")
        assert len(reply.json["predictions"]) == len(rows.splitlines()) - 1
        assert "at most 100,000 examples" in server.refusal([{}] * 100_001, "/invocations", 413)
        connection = server.connect()
        connection.request("POST", "/invocations", rows[:10], {"content-length": len(rows), "content-type": "text/csv"})
        wait_until(lambda: server.metric("headrace_queued_requests") == 1)
        server.process.send_signal(signal.SIGTERM)
        wait_until(lambda: not server.is_up())
        connection.send(rows[10:])
        assert (connection.getresponse().read(), server.process.wait(60)) == (reply.body, 0)


@pytest.mark.slow
def test_the_command_says_why_it_cannot_start(monkeypatch):
    monkeypatch.setenv("HEADRACE_OPT_ML", "ml")
    assert "name a model or a registry" in cli("serve", code=2).stderr
    assert "absent does not exist" in cli("serve", "absent", code=1).stderr
    assert "--name may hold only" in cli("serve", ".", "--name", "a/b", code=2).stderr
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in cli("serve", ".", "--port", taken.getsockname()[1], code=1).stderr
