"""`headrace serve` beside MLServer and KServe's Python server, and through ten promotions.

make bench-serving

All serve one SavedModel, of a made-up table with 14 columns. Each of 32 connections sends one row, and the next when
it has the answer. Every answer is checked against `predict`. The client shares the machine with the servers.
"""

import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
import uvloop

from headrace import events, load_model
from headrace.components import preprocess_table, train
from headrace.storage.registry import Registry

ROOT = Path(__file__).resolve().parent.parent
PEERS = ROOT / "benchmarks/baselines/peer_servers.py"
CONNECTIONS, SECONDS, ROUNDS, PROMOTIONS, TARGET = 32, 5, 3, 10, 2
PATHS = {"v1": "/v1/models/model:predict", "v2": "/v2/models/model/infer"}


def table(rows, seed):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({f"number{at}": random.normal(size=rows).round(3) for at in range(6)})
    for at in range(8):
        frame[f"category{at}"] = random.choice([f"word{each}" for each in range(5 + 4 * at)], rows)
    risk = frame.number0 - frame.number1 + (frame.category0 == "word1") + random.logistic(size=rows)
    return frame.assign(label=np.where(risk > 0, "yes", "no"))


def as_request(row, protocol):
    kinds = {str: "BYTES", float: "FP32"}
    tensors = [
        {"name": name, "shape": [1], "datatype": kinds[type(cell)], "data": [cell]} for name, cell in row.items()
    ]
    body = json.dumps({"instances": [row]} if protocol == "v1" else {"inputs": tensors})
    head = f"POST {PATHS[protocol]} HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\n"
    return f"{head}content-length: {len(body)}\r\n\r\n{body}".encode()


@dataclass
class Load:
    seconds: float = 0.0
    waits: list[float] = field(default_factory=list)
    replies: list[tuple[int, bytes, bytes]] = field(default_factory=list)  # the row's number, the head and the body


async def send_until(port, requests, is_done):
    load, started = Load(), time.perf_counter()

    async def connection(at):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while not is_done(time.perf_counter() - started):
            at, sent = (at + CONNECTIONS) % len(requests), time.perf_counter()
            writer.write(requests[at])
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(header(head, b"content-length")))
            load.waits.append(time.perf_counter() - sent)
            load.replies.append((at, head, body))
        writer.close()

    await asyncio.gather(*map(connection, range(CONNECTIONS)))
    load.seconds = time.perf_counter() - started
    return load


def header(head, name):
    return head.partition(name + b": ")[2].partition(b"\r")[0]


def wrong_replies(load, expected):
    """`expected` has the probabilities of an odd version, and then of an even one."""
    wrong = 0
    for at, head, body in load.replies:
        if head[9:12] != b"200":
            wrong += 1
            continue
        content, own = json.loads(body), expected[1 - int(header(head, b"x-model-version") or 1) % 2]
        found = (
            content["predictions"][0]["probabilities"] if "predictions" in content else content["outputs"][1]["data"]
        )
        wrong += abs(found[0] - own[at][0]) > 1e-5
    return wrong


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def headrace(folder, port):
    return [sys.executable, "-m", "headrace", "serve", folder / "registry", "--port", port, "--poll-seconds", 0.5]


def kserve(workers):
    return lambda folder, port: [ROOT / ".tools/kserve/bin/python", PEERS, folder / "model0", port, workers]


def mlserver(**batching):
    def command(folder, port):
        (settings := folder / str(port)).mkdir()
        server = {"host": "127.0.0.1", "http_port": port, "grpc_port": free_port(), "metrics_port": free_port()}
        server |= {"debug": False, "parallel_workers": 0, "gzip_enabled": False}
        model = {"name": "model", "implementation": "peer_servers.Runtime", "parameters": {"uri": f"{folder}/model0"}}
        (settings / "settings.json").write_text(json.dumps(server))
        (settings / "model-settings.json").write_text(json.dumps(model | batching))
        return [ROOT / ".tools/mlserver/bin/mlserver", "start", settings]

    return command


SERVERS = {
    "Headrace": (headrace, ["v1", "v2"]),
    "KServe, one worker": (kserve(1), ["v1"]),
    "KServe, two workers": (kserve(2), ["v1"]),
    "MLServer": (mlserver(), ["v2"]),
    "MLServer, adaptive batching": (mlserver(max_batch_size=CONNECTIONS, max_batch_time=0.005), ["v2"]),
}


@contextmanager
def started(command, folder, request):
    """Gives the process and its port, once it answers."""
    port, variables = free_port(), os.environ | {"PYTHONPATH": str(PEERS.parent), "TF_CPP_MIN_LOG_LEVEL": "3"}
    with (log := folder / f"{port}.log").open("w") as file:
        words = list(map(str, command(folder, port)))
        process = subprocess.Popen(words, stdout=file, stderr=file, env=variables, cwd=folder, start_new_session=True)
    try:
        while process.poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall(request)
                if connection.recv(12).endswith(b"200"):
                    break
            time.sleep(0.5)
        else:
            sys.exit(log.read_text())
        yield process, port
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def megabytes(process):
    return int(Path(f"/proc/{process.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def compare(running, requests, expected):
    figures = {(name, protocol): [] for name, (_, protocols) in SERVERS.items() for protocol in protocols}
    for turn in range(1 + ROUNDS):  # the first warms them up
        for (name, protocol), rounds in figures.items():
            load = uvloop.run(send_until(running[name][1], requests[protocol], lambda seconds: seconds > SECONDS))
            assert not wrong_replies(load, expected), f"{name} gave wrong answers"
            rounds += [(len(load.waits) / load.seconds, *np.percentile(load.waits, [50, 99]) * 1e3)] if turn else []
    medians = {key: np.median(rounds, axis=0) for key, rounds in figures.items()}
    for (name, protocol), (rate, usual, slow) in medians.items():
        print(f"{name:28} {protocol} {rate:7,.0f} requests/s, median {usual:5.1f} ms, 99th percentile {slow:5.1f} ms")
    peers = [each for (name, _), each in medians.items() if name != "Headrace"]
    for protocol in PATHS:
        rate, _, slow = medians["Headrace", protocol]
        lead, wait = rate / max(each[0] for each in peers), slow / min(each[2] for each in peers)
        verdict = "met" if lead >= TARGET and wait <= 1 else "MISSED"
        print(f"{protocol}: {lead:.1f}× the best peer's requests (target {TARGET}×), {wait:.2f}× its 99th: {verdict}")


def promote(folder, number):
    model = folder / f"model{1 - number % 2}"
    assert Registry(folder / "registry").publish(model, number - 1, {"model": load_model(model).fingerprint})


def promotions(folder, process, port, requests, expected):
    def promote_all():
        for number in range(2, 2 + PROMOTIONS):
            promote(folder, number)
            while True:
                with socket.create_connection(("127.0.0.1", port)) as connection:
                    connection.sendall(requests[0])
                    if int(header(connection.recv(1_000), b"x-model-version")) == number:
                        break
                time.sleep(0.2)
            time.sleep(0.5)

    before = megabytes(process)
    with ThreadPoolExecutor(1) as pool:
        promoting = pool.submit(promote_all)
        load = uvloop.run(send_until(port, requests, lambda _: promoting.done()))
        promoting.result()
    versions, lost = (
        Counter(header(head, b"x-model-version") for _, head, _ in load.replies),
        wrong_replies(load, expected),
    )
    print(
        f"{len(versions) - 1} promotions in {load.seconds:.0f} s: {lost} of {len(load.replies):,} lost or wrong "
        f"({'MISSED' if lost else 'met'}), 99th percentile {np.percentile(load.waits, 99) * 1e3:.1f} ms, the slowest "
        f"{max(load.waits) * 1e3:.0f} ms, memory from {before:,.0f} to {megabytes(process):,.0f} MB"
    )


def main():
    with tempfile.TemporaryDirectory() as name, ExitStack() as servers, events.sending_to(lambda _: None):
        folder, new = Path(name), table(1_000, 1).drop(columns="label")
        table(20_000, 0).to_csv(folder / "data.csv", index=False)
        preprocess_table(folder / "data.csv", folder / "dataset", "label")
        for seed in range(2):
            train(folder / "dataset", folder / f"model{seed}", epochs=1, seed=seed)
        expected = [load_model(folder / f"model{seed}").predict(new)["probabilities"] for seed in range(2)]
        promote(folder, 1)
        requests = {each: [as_request(row, each) for row in new.to_dict("records")] for each in PATHS}
        running = {
            name: servers.enter_context(started(command, folder, requests[protocols[0]][0]))
            for name, (command, protocols) in SERVERS.items()
        }
        compare(running, requests, expected)
        promotions(folder, *running["Headrace"], requests["v1"], expected)


if __name__ == "__main__":
    main()
