"""The profile's `cache`, inside one compiled step. tests/platforms/check_cache.py has whole runs."""

import json
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from compiled_steps import image_and_bucket, run_step
from helpers import write
from step_records import CACHED_LINE

from headrace.runtime.bundles import bundle
from headrace.runtime.workers import Team, announcing, hear_decision

STEPS = """
import time
from pathlib import Path
from headrace import *
from headrace.graph.values import Code, Location

@component
def work(
    data: Input[Data], made: Output[Folder], file: Output[Data], how: str = "", build: Code | None = None,
    place: Location | None = None, model: Input[Model] | None = None,
) -> dict:
    warn("mind the gap")
    summarize("all done")
    report_shapes(rows=3)
    (made / "time").write_text(str(time.time_ns()))
    file.write_text("one file")
    if how == "fail":
        raise HeadraceError("no good")
    if how == "data changes":
        Path("data/a.txt").write_text("later")
    return {"z": 1.0, "a": [None, time.time_ns()]}
"""
OUTPUTS = {"made": "out/made", "file": "out/file/", "result": "out/result", "headrace.values": "out/values/"}


@pytest.fixture(autouse=True)
def store(monkeypatch):
    write("steps.py", STEPS)
    write("data/a.txt", "a")
    write("model.py", "import layers")
    write("layers.py", "")
    write("site-packages/numpy-2.dist-info/RECORD", "numpy/a.py,sha256=1")
    with image_and_bucket(monkeypatch) as found:
        yield found


def work(flags=(), **plan):
    plan = {"cache": "s3://b/cache", "code": bundle([Path("steps.py")], Path())} | plan
    return run_step("steps.py:work", {"data": "data", "build": "model.py:build"} | OUTPUTS | dict(flags), **plan)


def status(*arguments, **plan):
    (record,) = work(*arguments, **plan).records()
    return record.status


def left_behind():
    return {str(path): path.is_file() and path.read_text() for top in ("out", "ml") for path in Path(top).rglob("*")}


def test_a_hit_leaves_what_a_run_without_the_cache_does_and_says_its_warnings_again():
    work(cache="")
    plain = left_behind()
    first, files = work(), left_behind()
    assert files.keys() == plain.keys() and files["ml/output/message"] == '{"rows":3}'
    second = work()
    assert (repr(second.outputs), left_behind()) == (repr(first.outputs), files)
    assert second.log.splitlines() == [*first.log.splitlines(), CACHED_LINE]
    (record,) = second.records()
    assert (record.status, record.summary, record.warnings) == ("cached", "all done", ["mind the gap"])


@pytest.mark.parametrize(
    ("file", "flags", "plan"),
    [
        ("data/a.txt", {}, {}),
        ("data/new.txt", {}, {}),
        ("steps.py", {}, {}),
        ("model.py", {}, {}),
        ("layers.py", {}, {}),
        ("site-packages/numpy-2.dist-info/RECORD", {}, {}),
        ("site-packages/copied/in.py", {}, {}),
        ("project/words.txt", {}, {}),
        (None, {"how": "otherwise"}, {}),
        (None, {"build": "model.py:other"}, {}),
        (None, {"mounts": '{"data": "mounted"}'}, {}),
        (None, {}, {"setup": "another image"}),
    ],
)
def test_any_change_computes_again(file, flags, plan):
    assert status() == "ran"
    if file:
        write(file, (Path(file).read_text() if Path(file).exists() else "") + "\n#")
    assert [status(flags, **plan), status(flags, **plan)] == ["ran", "cached"]


def test_the_same_content_from_another_place_is_a_hit():
    write("bucket/elsewhere/a.txt", "a")
    assert [status(), status({"data": "s3://b/elsewhere/"}), status(retries=1)] == ["ran", "cached", "cached"]


@pytest.mark.parametrize("damage", ["altered", "deleted", "added", "result", "unfinished"])
def test_an_entry_that_is_not_whole_is_passed_over_and_replaced(damage):
    work()
    (entry,) = Path("bucket/cache").glob("*/*")
    file = {"result": "result.json", "unfinished": "result.json", "added": "outputs/made/made/more"}
    path = entry / file.get(damage, "outputs/made/made/time")
    if damage in ("deleted", "unfinished"):
        path.unlink()
    else:
        path.write_text("0")
    again = work()
    assert again.records()[0].status == "ran" and ("is not used" in again.log) == (damage != "unfinished")
    files, third = left_behind(), work()
    assert CACHED_LINE in third.log and "is not used" not in third.log
    assert left_behind() == files and "out/made/more" not in files


@pytest.mark.parametrize(("refused", "warning"), [("list", "cannot be read"), ("upload", "was not cached")])
def test_a_cache_out_of_reach_is_a_warning(store, refused, warning):
    store.refused.add(refused)
    done = work(records="")
    assert done.outputs and Path("out/made/time").exists() and warning in done.log and "access denied" in done.log


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ({"how": "fail"}, ""),
        ({"how": "data changes"}, "its input 'data' changed while it was running"),
        ({"place": "s3://b/registry"}, "not cached: it reads or writes 'place' by itself"),
        ({"model": "data"}, "not cached: it reads a registry"),
    ],
)
def test_what_could_be_stale_is_not_kept(flags, reason, monkeypatch):
    Path("version-1").mkdir()
    monkeypatch.setattr("headrace.runtime.staging.live_model", lambda _: "version-1")
    assert reason in work(flags).log and not Path("bucket/cache").exists()


def test_each_turn_of_a_loop_in_one_container_is_cached_by_itself():
    def turns(items):
        done = work(target="azureml", items=items, inputs={"how": {"@": ["item"]}}, flags={"result": "out/r"})
        assert (CACHED_LINE in done.log) == all(each.status == "cached" for each in done.records())
        assert json.loads(Path("out/values/1/values.json").read_text())["result"] == done.outputs[1]["result"]
        return [(each.turn, each.status) for each in done.records()]

    assert turns(["a", "b"]) == [(0, "ran"), (1, "ran")]
    assert turns(["c", "a"]) == [(0, "ran"), (1, "cached")]


@pytest.mark.parametrize("answer", [True, False])
def test_every_worker_hears_the_chief_who_then_frees_its_port(answer):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    addresses = (f"127.0.0.1:{port}", "", "")
    with ThreadPoolExecutor() as pool:
        early = pool.submit(hear_decision, Team(addresses, 1), "turn 2")
        time.sleep(0.05)
        with announcing(Team(addresses, 0), "turn 2") as announce:
            with socket.create_connection(("127.0.0.1", port)) as stranger:
                stranger.sendall(b"PRI * HTTP/2.0\r\n")
            late = pool.submit(hear_decision, Team(addresses, 2), "turn 2")
            announce(answer)
            socket.create_server(("127.0.0.1", port)).close()
        assert (early.result(), late.result()) == (answer, answer)
