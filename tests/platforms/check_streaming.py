"""Training from shards in a bucket, with the bytes that each worker downloads."""

import json
import os
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from helpers import HEADRACE
from relay import relay_to

from headrace import load_model
from headrace.components import preprocess_table, train
from headrace.runtime.staging import stage_inputs

pytestmark = pytest.mark.usefixtures("tf")
CLASSES, COLUMNS = 5, 100


def sorted_dataset(s3, rows, monkeypatch):
    """Puts it in the bucket, and returns the sizes of its files."""
    random, kinds = np.random.default_rng(0), np.arange(rows) * CLASSES // rows
    values = random.normal(0, 0.5, (CLASSES, COLUMNS))[kinds] + random.normal(size=(rows, COLUMNS))
    table = pl.DataFrame(values.astype(np.float32)).with_columns(kind=pl.Series([f"k{each}" for each in kinds]))
    table.write_parquet("t.parquet", row_group_size=rows // 8)
    monkeypatch.setattr("headrace.formats.tables.parquet._CELLS_PER_FRAME", rows * COLUMNS // 8)
    preprocess_table(Path("t.parquet"), Path("dataset"), "kind")
    files = {path: path.stat().st_size for path in Path("dataset").rglob("*") if path.is_file()}
    for path in files:
        s3.put(path.as_posix(), path.read_bytes())
    assert len(list(Path("dataset/train").glob("*/features.npy"))) > 3
    return files


def learnt_bytes(files):
    return sum(size for path, size in files.items() if path.suffix == ".npy" and "test" not in path.parts)


def manifest_bytes(files):
    """They do not grow with the rows."""
    return sum(size for path, size in files.items() if path.suffix == ".json")


def test_each_of_two_workers_downloads_about_half(s3, monkeypatch):
    files = sorted_dataset(s3, 40_000, monkeypatch)
    whole, described = learnt_bytes(files), manifest_bytes(files)
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
        cluster = {"worker": [f"127.0.0.1:{each.getsockname()[1]}" for each in probes]}
    with ExitStack() as stack:
        relays, workers = [stack.enter_context(relay_to(s3.port)) for _ in range(2)], []
        for index, relay in enumerate(relays):
            command = [*HEADRACE, "step", "train", "--dataset", f"{s3.uri}/dataset", "--model", f"model-{index}"]
            variables = {
                "TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}}),
                "AWS_ENDPOINT_URL": f"http://127.0.0.1:{relay.port}",
            }
            settings = ["--stream", "true", "--epochs", "3", "--batch_size", "512"]
            workers.append(subprocess.Popen([*command, *settings], env=os.environ | variables))
            stack.callback(workers[-1].wait)
            stack.callback(workers[-1].kill)
        assert [each.wait(300) for each in workers] == [0, 0]
    chief, other = (each.carried - described for each in relays)  # with the requests and the headers
    print(f"beside {described:,} bytes of manifests, of {whole:,} ({sum(files.values()):,} with the rest):")
    print(f"the chief {chief:,}, the other worker {other:,}")
    # The chief also calibrates on all of the validation split, and keeps a key of each example.
    assert 0.45 < other / whole < 0.58 and 0.5 < chief / whole < 0.72
    assert chief < sum(files.values()) / 2
    training = load_model("model-0").manifest["training"]
    assert training["devices"].startswith("2 workers") and training["settings"]["stream"]
    assert training["epochs"][0]["val_accuracy"] > 0.9 and training["epochs"][-1]["val_accuracy"] > 0.95


def test_by_default_a_worker_downloads_only_what_it_learns_from(s3, monkeypatch):
    files = sorted_dataset(s3, 10_000, monkeypatch)
    arguments = {name: port.default for name, port in train.inputs.items()} | {"dataset": f"{s3.uri}/dataset"}
    assert stage_inputs(train, arguments, Path("downloads"), Path(), ())["dataset"] == arguments["dataset"]
    with relay_to(s3.port) as relay:
        s3.connect(relay.port)
        train(arguments["dataset"], Path("model"), epochs=1, batch_size=512)
    tested = sum(size for path, size in files.items() if "test" in path.parts and path.suffix == ".npy")
    assert relay.carried - manifest_bytes(files) < learnt_bytes(files) + tested / 2
