import gzip
import json
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, customers, run_json, statuses, write
from pictures import tones
from relay import relay_to

from headrace import HeadraceError, load_dataset
from headrace.datasets.inspection import inspect_location

PREPARE = """
params: {data: {type: uri}}
steps:
  prepare: {use: preprocess_table, with: {data: $params.data, label: churned}}
outputs: {dataset: $prepare.dataset, shapes: $prepare.shapes}
"""
COPY = """
import shutil
from headrace import *

@component
def copy(source: Input[File], target: Output[Folder], tag: str = "") -> None:
    shutil.copy(source, target / "one")
    shutil.copy(source, target / "two")
"""
BIG = np.random.default_rng(0).bytes(10_000_000)


def csv(frame):
    return frame.to_csv(index=False).encode()


def assert_no_secret(secret, *texts):
    stored = [path.read_bytes().decode("latin-1") for path in Path().rglob("*") if path.is_file()]
    assert not any(secret in text for text in [*texts, *stored])


@pytest.mark.exhaustive
def test_the_table_job_reads_over_a_thousand_objects_and_writes_back(s3):
    frame = customers(2_100)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: s3.put(f"data/a/part-{n}.csv", csv(frame[2 * n : 2 * n + 2])), range(1_050)))
    s3.put("data/ab/other.csv", b"not,these\n1,2\n")
    s3.put("m.py", b"import keras\ndef build(x, units): return keras.layers.Dense(units)(x)")
    job = ["table", "-p", f"data={s3.uri}/data/a", "-p", "label=churned", "-p", "epochs=2"]
    result = run_json(*job, "-p", f"model={s3.uri}/m.py:build", "-o", f"{s3.uri}/out")
    assert sum(shape["labels"][0] for shape in result["outputs"]["shapes"].values()) == 2_100
    assert {"out/model/saved_model/saved_model.pb", "out/report.html", "out/metrics.json"} <= set(s3.names()) | {
        each["Key"] for each in s3.client.list_objects_v2(Bucket=s3.name, Prefix="out/")["Contents"]
    }
    assert inspect_location(result["delivered"]["model"])["classes"] == ["gone", "stayed"]
    assert_no_secret(s3.secret)


def test_a_pipeline_reads_and_writes_and_the_cache_sees_a_changed_object(cloud):
    write("p.yaml", PREPARE)
    content = csv(customers(300))
    cloud.put("data/a/ü [1].csv", content)
    cloud.put("data/ab/other.csv", b"not,these\n1,2\n")
    job = ["p.yaml", "-p", f"data={cloud.uri}/data/a", "-o", f"dataset={cloud.uri}/out"]
    local = load_dataset(run_json(*job)["outputs"]["dataset"])
    np.testing.assert_array_equal(load_dataset(f"{cloud.uri}/out")["train"].features, local["train"].features)
    assert statuses(run_json(*job)) == {"prepare": "cached"}
    cloud.put("data/a/ü [1].csv", content.replace(b"north", b"nirth", 1))
    assert run_json(*job)["steps"]["prepare"]["reason"] == "data changed: a"
    assert_no_secret(cloud.secret)


def test_a_step_takes_uris_and_brings_a_manifests_arrays_along(cloud):
    for file in tones("data", 30).parent.rglob("*.*"):
        cloud.put(file.as_posix(), file.read_bytes())
    cloud.put("out/mine.txt", b"kept")
    step = ["step", "preprocess_arrays", "--data", f"{cloud.uri}/data/manifest.csv", "--dataset", f"{cloud.uri}/out"]
    cli(*step, "--group", "speaker")
    cli(*step, "--shapes", f"{cloud.uri}/shapes/")
    assert {"out/mine.txt", "out/shapes.json", "shapes/shapes.json"} <= set(cloud.names())
    assert "out/train/groups.npy" not in cloud.names()
    assert inspect_location(f"{cloud.uri}/out")["rows"] == 30


def test_two_steps_share_one_download_and_a_broken_transfer_is_retried(cloud):
    write("steps.py", COPY)
    cloud.put("big.bin", BIG)
    steps = {name: {"use": "steps.py:copy", "with": {"source": f"{cloud.uri}/big.bin", "tag": name}} for name in "ab"}
    write("p.yaml", json.dumps({"steps": steps}))
    with relay_to(cloud.port, break_after=1e6, recovers=True) as relay:
        cloud.connect(relay.port)
        result = run_json("p.yaml")
    assert relay.broken
    assert relay.carried < 1.5 * len(BIG)
    assert all(Path(step["outputs"]["target"], "one").read_bytes() == BIG for step in result["steps"].values())


def test_a_missing_object_and_refused_credentials_are_named(cloud):
    write("p.yaml", PREPARE)
    cloud.put("data/ab", b"x")
    assert f"{cloud.uri}/data/a does not exist" in cli("run", "p.yaml", "-p", f"data={cloud.uri}/data/a", code=2).stderr
    cloud.connect(cloud.port, cloud.wrong_secret)
    (line,) = cli("run", "p.yaml", "-p", f"data={cloud.uri}/data/ab", code=2).stderr.splitlines()
    assert "refused the credentials" in line
    assert_no_secret(cloud.wrong_secret, line)


@pytest.mark.parametrize("direction", ["down", "up"])
def test_a_server_that_stops_mid_transfer_leaves_nothing_that_looks_whole(cloud, direction):
    write("steps.py", COPY)
    cloud.put("big.bin", BIG[:3_000_000])
    Path("big.bin").write_bytes(BIG[:3_000_000])
    source, target = (f"{cloud.uri}/big.bin", "out") if direction == "down" else ("big.bin", f"{cloud.uri}/out")
    step = ["step", "steps.py:copy", "--source", source, "--target", target]
    with relay_to(cloud.port, break_after=2e6) as relay:
        cloud.connect(relay.port)
        (line,) = cli(*step, code=1).stderr.splitlines()
    assert "broke off" in line
    cloud.connect(cloud.port)
    with pytest.raises(HeadraceError, match="does not exist" if direction == "down" else "not written whole"):
        inspect_location(target)
    assert not [name for name in os.listdir() if name.startswith(".partial")]
    cli(*step)
    assert direction == "down" or sorted(cloud.names()) == ["big.bin", "out/one", "out/two"]


def test_inspect_streams_text_and_reads_only_parquets_footer(cloud):
    frame = customers(500)
    cloud.put("t/a.csv.gz", gzip.compress(csv(frame)))
    cloud.put("t/b.jsonl", frame.to_json(orient="records", lines=True).encode())
    cloud.put("t/_SUCCESS", b"")
    cloud.put("big.parquet", pd.DataFrame(np.random.default_rng(0).random((200_000, 3))).add_prefix("c").to_parquet())
    found = json.loads(cli("inspect", f"{cloud.uri}/t", "--json").stdout)
    assert (found["rows"], found["columns"]) == (1_000, 6)
    assert inspect_location(f"{cloud.uri}/t/*.gz")["rows"] == 500
    with relay_to(cloud.port) as relay:
        cloud.connect(relay.port)
        found = inspect_location(f"{cloud.uri}/big.parquet")
    assert (found["rows"], found["columns"], relay.carried < 300_000) == (200_000, 3, True)


@pytest.mark.filterwarnings("ignore")
def test_s3_select_is_used_only_on_request_and_a_refusal_falls_back(s3, said):
    s3.put("t.csv", csv(customers(40)))
    assert inspect_location(f"{s3.uri}/t.csv", s3_select=True)["rows"] == 40
    with relay_to(s3.port, refuse=b"select-type") as relay:
        s3.connect(relay.port)
        assert inspect_location(f"{s3.uri}/t.csv")["rows"] == 40
        assert not any("refused" in line for line in said), said
        assert inspect_location(f"{s3.uri}/t.csv", s3_select=True)["rows"] == 40
    assert any("S3 Select was refused" in line for line in said)


def test_folder_markers_are_not_data(cloud):
    for key in ("data/", "data_$folder$", "data/day=1_$folder$", "data/day=2/"):
        cloud.put(key, b"")
    if cloud.uri.startswith("az://"):  # MinIO hides what lies below an object
        for key in ("data", "data/day=1"):
            cloud.put(key, b"")
    cloud.put("data/day=1/part.csv", csv(customers(60)))
    shapes = run_json(write("p.yaml", PREPARE), "-p", f"data={cloud.uri}/data")["outputs"]["shapes"]
    assert sum(shape["labels"][0] for shape in shapes.values()) == 60
