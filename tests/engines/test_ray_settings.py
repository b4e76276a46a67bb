"""What a user sets for Ray, without a cluster."""

from contextlib import nullcontext
from pathlib import Path

import pytest
import yaml
from compiling import compiled
from helpers import ROOT, customers, in_process
from scattered import contents

from headrace import HeadraceError, __version__, load_dataset
from headrace.components import preprocess_table
from headrace.engines import ray_engine, ray_task
from headrace.formats.tables import text

EXAMPLE = ROOT / "examples/ray"


@pytest.mark.parametrize("target", ["argo", "kfp"])
def test_the_example_s_step_is_given_the_cluster_s_address_and_image(target, said, only_loopback):
    cluster = yaml.safe_load((EXAMPLE / "kuberay/cluster.yaml").read_text())
    (head,) = cluster["spec"]["headGroupSpec"]["template"]["spec"]["containers"]
    address = "ray://{name}-head-svc.{namespace}.svc:10001".format(**cluster["metadata"])
    written = "".join(compiled(target, EXAMPLE / "pipeline.yaml").values())
    assert address in written and head["image"] in written
    assert not [line for line in said if "Ray" in line]


def test_a_stock_image_is_said_to_lack_ray(said, only_loopback):
    compiled("argo", "table", "-p", "engine=ray")
    assert any("step 'preprocess' runs on Ray, which the stock images lack" in line for line in said)


@pytest.mark.parametrize(
    ("version", "paths", "message"),
    [("0.0.1", [], "has Headrace .*, and this step has 0.0.1"), (__version__, ["/not/here"], "cannot see /not/here")],
)
def test_a_node_that_differs_from_the_step_does_no_work(version, paths, message):
    with pytest.raises(HeadraceError, match=message):
        ray_task.Setup(version, paths, {}, None).apply()


def test_shards_go_straight_to_a_bucket_and_replace_an_earlier_dataset_s(moto, monkeypatch):
    import boto3

    (client := boto3.Session().client("s3")).create_bucket(Bucket="data")
    monkeypatch.setattr(text, "BLOCK_BYTES", 30_000)
    for rows in (1_500, 1_000, 1_000):
        customers(rows).to_csv("t.csv", index=False)
        assert (
            in_process("step", "preprocess_table", "--data", "t.csv", "--label", "churned", "--dataset", "s3://data/d")[
                0
            ]
            == 0
        )
    preprocess_table(Path("t.csv"), Path("here"), "churned")
    assert contents("s3://data/d") == contents("here")
    stored = {each["Key"].removeprefix("d/") for each in client.list_objects_v2(Bucket="data")["Contents"]}
    assert stored == {"manifest.json", *load_dataset("here").manifest["files"]}
    assert not list(load_dataset("s3://data/d").folder.rglob("*.npy"))


@pytest.mark.parametrize(
    ("reason", "failures", "attempts"),
    [("Starting Ray client server failed.", 2, 3), ("Starting Ray client server failed.", 9, 6), ("No token.", 9, 1)],
)
def test_joining_is_tried_again_only_when_the_head_lost_the_client_s_server(reason, failures, attempts, monkeypatch):
    tried = []

    def init(address, **_):
        tried.append(address)
        if len(tried) <= failures:
            raise ConnectionAbortedError(f"Initialization failure from server:\nRuntimeError: {reason}")

    monkeypatch.setattr(ray_engine.ray, "init", init)
    with pytest.raises(HeadraceError, match=reason) if failures >= attempts else nullcontext():
        ray_engine._join("ray://head:10001")
    assert len(tried) == attempts


@pytest.mark.parametrize(
    ("blocks", "cores", "size"), [(3, 16, 1), (20, 2, 2), (100, 2, 8), (5_000, 400, 2), (79_300, 1_600, 8), (40, 0, 8)]
)
def test_a_task_takes_several_blocks_only_where_every_core_still_gets_a_few_tasks(blocks, cores, size):
    assert ray_engine.blocks_in_a_task(blocks, cores) == size
