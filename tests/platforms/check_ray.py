"""Preprocessing and prediction on a real Ray cluster of two nodes, with MinIO."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import cli, customers, in_process, sales, wait_until
from pictures import colour_folders, mask_folders, sound_folders, tones
from ray_cluster import NO_WAY_OUT, QUIET, WORKER, running_ray
from relay import relay_to
from scattered import contents

from headrace import HeadraceError, load_dataset
from headrace.components import train
from headrace.engines.engine import LOCAL, PARTITION
from headrace.storage.downloads import local_path
from headrace.storage.publish import publish

SMALL_BLOCKS = {
    "headrace.formats.tables.text.BLOCK_BYTES": 8_000,
    "headrace.engines.blocks._KEYS_IN_A_PARTITION": 400,
    "headrace.kinds.files.blocks.MOST_FILES": 8,
    "headrace.kinds.files.examples.SHARD_BYTES": 20_000,
    "headrace.kinds.series.predictions._MOST_ROWS": 200,
}


@pytest.fixture(scope="module")
def nodes(minio):
    with running_ray(AWS_ENDPOINT_URL=f"http://127.0.0.1:{minio}") as cluster:
        yield cluster


@pytest.fixture(scope="module")
def joined(nodes):
    """One connection for many steps, since each new one starts its workers anew."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in QUIET.items():
            patch.setenv(name, value)
        import ray

        ray.init(nodes.address, log_to_driver=False)
    yield nodes
    ray.shutdown()


def step(name, **flags):
    code, said = in_process("step", name, *(f"--{flag}={value}" for flag, value in flags.items()))
    assert code == 0
    return json.loads(said)


def a_table():
    customers(1_000).assign(id=np.arange(1_000) % 990).to_csv("in/data.csv", index=False)
    return "data.csv", "data.csv", {"label": "churned", "id": "id"}


def a_series():
    sales(250, 0).sample(frac=1, random_state=0).to_csv("in/data.csv", index=False)
    return "data.csv", "data.csv", {"label": "sales", "time": "day", "group": "store", "lookback": 14, "horizon": 3}


def some_images():
    colour_folders("in/photos", 12)
    return "photos", "photos", {}


def some_masks():
    mask_folders("in/pairs", 16)
    return "pairs", "pairs/images", {}


def some_sounds():
    sound_folders("in/sounds", 8)
    return "sounds", "sounds", {}


def some_arrays():
    name = Path(tones("in", 60)).name
    return name, name, {"label": "label"}


KINDS = {
    "table": a_table,
    "series": a_series,
    "images": some_images,
    "masks": some_masks,
    "audio": some_sounds,
    "arrays": some_arrays,
}


@pytest.mark.parametrize("kind", KINDS)
def test_ray_gives_the_dataset_and_the_predictions_of_one_process(kind, joined, s3, tf, monkeypatch):
    for name, size in SMALL_BLOCKS.items():
        monkeypatch.setattr(name, size)
    Path("in").mkdir()
    known, new, settings = KINDS[kind]()
    publish(Path("in"), f"{s3.uri}/in")
    here = step(f"preprocess_{kind}", data=f"in/{known}", dataset="dataset", **settings)
    there = step(
        f"preprocess_{kind}", data=f"{s3.uri}/in/{known}", dataset=f"{s3.uri}/dataset", engine="ray", **settings
    )
    assert there["shapes"] == here["shapes"] and contents(there["dataset"]) == contents("dataset")
    assert len(load_dataset(there["dataset"])["train"].shards.listed) > 1

    train(there["dataset"], Path("model"), epochs=1)
    step("predict", model="model", data=f"in/{new}", predictions="here.csv", masks="masks")
    outputs = {"predictions": f"{s3.uri}/there.csv", "masks": f"{s3.uri}/masks"}
    step("predict", model="model", data=f"{s3.uri}/in/{new}", engine="ray", **outputs)
    pd.testing.assert_frame_equal(pd.read_csv(local_path(outputs["predictions"])), pd.read_csv("here.csv"), rtol=1e-5)
    for mask in Path("masks").rglob("*.png"):
        assert local_path(f"{s3.uri}/{mask}").read_bytes() == mask.read_bytes()
    assert not [name for name in s3.names() if "scratch" in name]


@pytest.fixture
def large(s3, monkeypatch):
    """Twenty blocks, and samples that are as small a part of it as they are of a large table."""
    monkeypatch.setattr("headrace.formats.tables.text.BLOCK_BYTES", 250_000)
    monkeypatch.setattr("headrace.kinds.table.roles.SAMPLE_ROWS", 1_000)
    monkeypatch.setattr("headrace.engines.ray_engine._MOST_DELETED_HERE", 5)
    customers(105_000).to_csv("data.csv", index=False)
    publish(Path("data.csv"), f"{s3.uri}/data.csv")
    return {"data": f"{s3.uri}/data.csv", "engine": "ray"}


@contextmanager
def killing_the_worker(nodes, during):
    """In the first pass or shuffle whose text is `during`. A new worker joins afterwards.

    In a pass, the worker has then done a few blocks, and has not reported the last. The head waits, or it might take
    them all. In a shuffle, the worker has done its share of all but the last block. Either way, the rows that it kept
    in earlier passes are lost with it.
    """
    from headrace.engines.ray_engine import RayEngine

    folder = Path(tempfile.mkdtemp(dir=".")).absolute()
    plain_map, plain_reduce, plain_repartition = RayEngine.map, RayEngine.reduce, RayEngine.repartition
    done, shared, killed, enough = folder / "done", folder / "shared", folder / "killed", 4

    def wait_for(file):
        deadline = time.monotonic() + 120
        while not file.exists():
            assert time.monotonic() < deadline, f"the worker never got as far as {file.name}"
            time.sleep(0.1)

    def holding(work, block):
        import ray

        result = work(block)
        if ray.util.get_node_ip_address() == WORKER:
            with done.open("a") as file:
                file.write(".")
            if done.stat().st_size < enough:
                return result
        wait_for(killed)
        return result

    def holding_the_last(work, last, block):
        import ray

        if ray.util.get_node_ip_address() == WORKER:
            shared.touch()
        else:  # or the head might take every block
            wait_for(shared)
        if block.number == last:
            done.write_text("." * enough)
            wait_for(killed)
        return work(block)

    def kill():
        wait_until(lambda: done.exists() and done.stat().st_size == enough, 120)
        nodes.kill(WORKER)
        killed.touch()

    def held(work, blocks, text):
        if text != during or killed.exists():
            return work
        assert len(blocks) > enough + 1, "no block would be left to work on after the kill"
        killer.submit(kill)
        return partial(holding, work)

    def map_and_kill(engine, work, blocks, text=""):
        return plain_map(engine, held(work, blocks, text), blocks, text)

    def reduce_and_kill(engine, work, blocks, merge, text=""):
        return plain_reduce(engine, held(work, blocks, text), blocks, merge, text)

    def repartition_and_kill(engine, work, blocks, count, text=""):
        if text != during or killed.exists():
            return plain_repartition(engine, work, blocks, count, text)
        killer.submit(kill)
        partitions = plain_repartition(engine, partial(holding_the_last, work, blocks[-1].number), blocks, count)
        assert shared.exists(), "the worker had no rows to lose"
        return partitions

    try:
        with pytest.MonkeyPatch.context() as patch, ThreadPoolExecutor(1) as killer:
            patch.setattr(RayEngine, "map", map_and_kill)
            patch.setattr(RayEngine, "reduce", reduce_and_kill)
            patch.setattr(RayEngine, "repartition", repartition_and_kill)
            yield
    finally:
        if killed.exists():
            nodes.start_worker()
    assert killed.exists()


def test_no_data_passes_through_the_step_and_a_killed_node_changes_nothing(joined, large, s3, churn):
    step("preprocess_table", data="data.csv", label="churned", dataset="dataset")
    step("predict", model=churn / "model", data="data.csv", predictions="here.csv", masks="masks")
    size, outputs = Path("data.csv").stat().st_size, {"predictions": "parts.csv", "masks": "masks"}

    with relay_to(s3.port) as relay:
        s3.connect(relay.port)
        with killing_the_worker(joined, "writing"):
            step("preprocess_table", label="churned", dataset="index", shards=f"{s3.uri}/shards", **large)
        with killing_the_worker(joined, "predicting"):
            listed = step("predict", model=churn / "model", shards=f"{s3.uri}/parts", **outputs, **large)
    s3.connect(s3.port)
    print(f"the step carried {relay.carried:,} bytes of a table of {size:,}")
    assert relay.carried < size / 2  # the model, one block and listings; the nodes carry several times the table
    assert contents("index") == contents("dataset") and not [name for name in s3.names() if "scratch" in name]
    parts = (pd.read_csv(local_path(file)) for file in pd.read_csv(listed["predictions"])["file"])
    pd.testing.assert_frame_equal(pd.concat(parts, ignore_index=True), pd.read_csv("here.csv"), rtol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("during", ["sorting", "writing"])
def test_a_node_may_be_killed_while_a_series_is_sorted_or_written(during, joined, s3, monkeypatch):
    monkeypatch.setattr("headrace.formats.tables.text.BLOCK_BYTES", 60_000)
    regions = [sales(2_000, 0).assign(store=lambda rows, at=at: rows["store"] + str(at)) for at in range(4)]
    pd.concat(regions).sample(frac=1, random_state=0).to_csv("data.csv", index=False)
    publish(Path("data.csv"), f"{s3.uri}/data.csv")
    settings = {"label": "sales", "time": "day", "group": "store", "lookback": 14, "horizon": 3}
    step("preprocess_series", data="data.csv", dataset="dataset", **settings)
    with killing_the_worker(joined, during):
        step("preprocess_series", data=f"{s3.uri}/data.csv", dataset=f"{s3.uri}/dataset", engine="ray", **settings)
    assert contents(f"{s3.uri}/dataset") == contents("dataset")


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["images", "masks", "audio", "arrays"])
def test_a_node_may_be_killed_while_files_are_written(kind, joined, s3, monkeypatch):
    monkeypatch.setattr("headrace.kinds.files.blocks.MOST_FILES", 2)
    monkeypatch.setattr("headrace.kinds.files.examples.SHARD_BYTES", 2_000)
    Path("in").mkdir()
    known, _, settings = KINDS[kind]()
    publish(Path("in"), f"{s3.uri}/in")
    step(f"preprocess_{kind}", data=f"in/{known}", dataset="dataset", **settings)
    with killing_the_worker(joined, "spectrograms" if kind == "audio" else "writing"):
        step(f"preprocess_{kind}", data=f"{s3.uri}/in/{known}", dataset=f"{s3.uri}/dataset", engine="ray", **settings)
    assert contents(f"{s3.uri}/dataset") == contents("dataset")


@pytest.fixture
def engine(joined):
    from headrace.engines.ray_engine import connected

    with connected(Path.cwd()) as engine:
        yield engine


@pytest.mark.parametrize("blocks", [1, 7, 301])
def test_the_nodes_merge_in_the_pairs_that_one_process_does(blocks, engine):
    def bracket(earlier, later):
        return f"({earlier} {later})"

    assert engine.reduce(str, range(blocks), bracket) == LOCAL.reduce(str, range(blocks), bracket)


def test_the_first_block_s_error_reaches_the_user_as_it_was_raised(engine):
    def refuse(number):
        if number >= 20:
            raise HeadraceError(f"the bucket denied access to {number}.")
        return number

    for operation in (
        lambda: list(engine.map(refuse, range(200))),
        lambda: engine.reduce(refuse, range(200), max),
        lambda: engine.repartition(refuse, [20], 2),
    ):
        with pytest.raises(HeadraceError) as raised:
            operation()
        assert str(raised.value) == "the bucket denied access to 20."


def test_a_shuffle_takes_blocks_without_rows_and_keeps_the_order_of_the_rest(engine):
    def rows_of(size):
        return pl.DataFrame(
            {PARTITION: np.arange(size) % 3 * 2, "*": [f"{size} {row}" for row in range(size)]},
            schema={PARTITION: pl.Int64, "*": pl.String},
        )

    for sizes in ([0, 0], [0, 5, 0, 40, 1, 0]):
        there, here = (each.repartition(rows_of, sizes, 5) for each in (engine, LOCAL))
        assert [(each.number, each.read().rows()) for each in there] == [
            (each.number, each.read().rows()) for each in here
        ]


@pytest.mark.parametrize("address", ["address", "client_address"])
def test_a_step_finds_the_cluster_by_ray_address(address, nodes, s3):
    customers(500).to_csv("data.csv", index=False)
    publish(Path("data.csv"), f"{s3.uri}/data.csv")
    step("preprocess_table", data="data.csv", label="churned", dataset="here")
    flags = [f"--data={s3.uri}/data.csv", "--label=churned", "--engine=ray", f"--dataset={s3.uri}/there"]
    said = cli(
        "step", "preprocess_table", *flags, env=os.environ | QUIET | {"RAY_ADDRESS": getattr(nodes, address)}
    ).stderr
    assert "on Ray, with 2 nodes" in said and contents(f"{s3.uri}/there") == contents("here")


def test_a_step_without_the_cluster_s_token_says_so(nodes):
    customers(100).to_csv("data.csv", index=False)
    variables = os.environ | QUIET | {"RAY_ADDRESS": nodes.address, "HOME": os.getcwd()}
    del variables["RAY_AUTH_TOKEN"]
    flags = ["--data=data.csv", "--label=churned", "--engine=ray", "--dataset=out"]
    said = cli("step", "preprocess_table", *flags, env=variables, code=1).stderr
    assert "cannot join the Ray cluster" in said and "RAY_AUTH_TOKEN" in said


def test_a_run_starts_a_cluster_of_its_own_that_asks_no_metadata_service():
    customers(500).to_csv("data.csv", index=False)
    step("preprocess_table", data="data.csv", label="churned", dataset="here")
    inputs = {"data": "data.csv", "label": "churned", "engine": "ray"}
    Path("p.yaml").write_text(
        json.dumps(
            {"steps": {"it": {"use": "preprocess_table", "with": inputs}}, "outputs": {"dataset": "$it.dataset"}}
        )
    )
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        variables = NO_WAY_OUT | {"http_proxy": f"http://127.0.0.1:{proxy.getsockname()[1]}"}
        ran = json.loads(cli("run", "p.yaml", "--json", env=os.environ | variables).stdout)
        proxy.setblocking(False)
        with pytest.raises(BlockingIOError):
            proxy.accept()
    assert contents(ran["outputs"]["dataset"]) == contents("here")


def test_one_program_may_start_a_cluster_twice():
    customers(300).to_csv("data.csv", index=False)
    program = """
from pathlib import Path
from headrace.components import preprocess_table
for name in ("first", "second"):
    preprocess_table(Path("data.csv"), Path(name), "churned", engine="ray")
"""
    subprocess.run([sys.executable, "-c", program], env=os.environ | NO_WAY_OUT, check=True, timeout=600)
    assert contents("second") == contents("first")
