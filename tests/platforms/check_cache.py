"""The profile's `cache`, through each target's stand-in, with MinIO or Azurite."""

import json
import subprocess
import uuid
from pathlib import Path

import pytest
from graph_cases import GRAPHS, TARGETS
from helpers import customers, write

from headrace.containers import image_name
from headrace.runtime.records import CACHED_LINE, read_records


def computed(shared):
    """Since the last call."""
    (file := shared / "computed").touch()
    names = sorted(file.read_text().splitlines())
    file.unlink()
    return names


def put(site, key, content):
    site.bucket.put(key, content, **({"overwrite": True} if site.target == "azureml" else {}))


@pytest.mark.parametrize("target", TARGETS)
def test_a_second_run_computes_nothing_and_one_changed_byte_only_what_depends_on_it(target, site, shared):
    put(site, "in/left.txt", b"left")
    put(site, "in/right.txt", b"right")
    data = [f"--param={name}={site.bucket.uri}/in/{name}.txt" for name in ("left", "right")]
    platform = site.compile(GRAPHS / "cached.yaml", "-p", f"state={shared}", *data, cache=f"{site.bucket.uri}/cache")

    def run():
        platform.containers.clear()
        assert platform.run(), platform.log
        (shown := shared / "shown").rename(shared / "last")
        return computed(shared), shown.with_name("last").read_text()

    names, first = run()
    assert names == ["left", "pack", "repeat 1", "repeat 2", "right"] and CACHED_LINE not in platform.log
    assert "'leftleft at " in first and first.endswith("'an array', 'an array', 'left', 'right', 0]")

    assert run() == ([], first)
    # A container's two streams reach its log through separate pipes, so their lines come in no fixed order.
    served = [container for container in platform.containers if CACHED_LINE in container.log.splitlines()]
    assert len(served) == (4 if target == "azureml" else 5)  # there, one container has both turns
    assert "warning: left is stamped" in platform.log
    if target != "azureml":  # whose account only a container can find
        root = f"{site.bucket.uri}/runs" + ("/cached" if target == "sagemaker" else "")
        records = read_records(root, getattr(platform, "uid", None) or platform.execution)
        cached = {(each.name, each.turn): each for each in records if each.status == "cached"}
        assert cached.keys() == {("left", None), ("right", None), ("pack", None), ("repeat", 0), ("repeat", 1)}
        left = cached["left", None]
        assert (left.values, left.summary, left.warnings) == ({"result": "left"}, "4 letters", ["left is stamped"])
        assert set(left.artifacts) == (set() if target == "argo" else {"made", "empty"})

    if target in ("argo", "sagemaker"):  # where the step fetches its data, and where the platform mounts it
        put(site, "in/right.txt", b"fight")
        assert run() == (["pack", "right"], first.replace("right", "fight"))


@pytest.mark.parametrize("target", ["argo"])
def test_a_new_image_under_the_same_tag_computes_again(site, shared):
    tag = f"localhost/headrace-moved:{uuid.uuid4().hex[:8]}"
    site.cleanup.callback(subprocess.run, ["podman", "rmi", "--force", tag], capture_output=True)
    step = {"command": ["sh", "-c", f"sh /srv/tool.sh >> {shared}/computed"], "cache": True}
    pipeline = write("p.yaml", json.dumps({"params": {"x": {"type": "int", "default": 1}}, "steps": {"tool": step}}))
    platform = site.compile(pipeline, cache=f"{site.bucket.uri}/cache", image=tag)

    def run_with(tool, setting):
        write("image/tool.sh", f"echo {tool} $(cat /project/setting)")
        write("image/setting", setting)
        write("image/Dockerfile", f"FROM {image_name('base')}\nCOPY tool.sh /srv/\nCOPY setting /project/\n")
        subprocess.run(["podman", "build", "--quiet", "--pull-never", "--tag", tag, "image"], check=True)
        assert platform.run(), platform.log
        return computed(shared)

    assert [run_with(*each) for each in ("a1", "a1", "a2", "b2")] == [["a 1"], [], ["a 2"], ["b 2"]]


@pytest.mark.parametrize("target", ["argo"])
def test_workers_are_served_together_and_their_launcher_says_so(site, shared):
    put(site, "in/left.txt", b"left")
    inputs = {"state": str(shared), "name": "left", "data": "$params.data"}
    step = {"use": f"{GRAPHS}/counted.py:stamp", "with": inputs, "resources": {"workers": 2}}
    params = {"data": {"type": "uri", "default": f"{site.bucket.uri}/in/left.txt"}}
    pipeline = write("p.yaml", json.dumps({"params": params, "steps": {"left": step}}))
    platform = site.compile(pipeline, cache=f"{site.bucket.uri}/cache")
    platform.run_jobs()
    for state, names in (("ran", ["left", "left"]), ("cached", [])):
        assert platform.run(), platform.log
        (record,) = read_records(f"{site.bucket.uri}/runs", platform.uid)
        assert (record.status, record.warnings, computed(shared)) == (state, ["left is stamped"], names)
        assert platform.tags["tasks.left.outputs.parameters.result"] == "left"
        made = platform.storage / platform.tags["tasks.left.outputs.artifacts.made"]
        assert Path(made, "deep/text").read_text() == "left"


@pytest.mark.parametrize("target", ["sagemaker"])
def test_the_stock_pipeline_trains_once_though_its_model_travels_in_a_new_archive_each_time(site):
    put(site, "in/data.csv", customers(300).to_csv(index=False).encode())
    params = ["-p", f"data={site.bucket.uri}/in/data.csv", "-p", "label=churned", "-p", "epochs=1"]
    platform, found = site.compile("table", *params, cache=f"{site.bucket.uri}/cache"), []
    for state in ("ran", "cached"):
        assert platform.run(), platform.log
        records = read_records(f"{site.bucket.uri}/runs/table", platform.execution)
        assert {each.name: each.status for each in records} == dict.fromkeys(("preprocess", "train", "evaluate"), state)
        found.append((platform.output("preprocess", "shapes"), platform.output("evaluate", "metrics")))
    assert found[0] == found[1]
