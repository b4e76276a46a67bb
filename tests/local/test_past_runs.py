"""`runs list`, `compare`, `fetch` and `logs` on the local history."""

import json
from pathlib import Path

import pytest
from graph_cases import GRAPHS
from helpers import in_process, write

import headrace
from headrace import HeadraceError
from headrace.cli.runs import headline

STEPS = """
    from typing import NamedTuple

    from headrace import Folder, Output, Report, component


    class Scored(NamedTuple):
        metrics: dict[str, float]


    @component
    def score(depth: int, page: Output[Report], parts: Output[Folder], data: str = "") -> Scored:
        print("\\x1b[31mred\\x1b[0m\\tand \\x1b]0;a title\\x07")
        page.write_text(f"depth {depth}")
        (parts / f"{depth}.txt").write_text("a part")
        return Scored({"loss": 1 / depth, "lift": depth * 1.5})
"""
LONG = "s3://a-bucket/with/a/prefix/that/goes/on/for/rather/a/long/while/"


@pytest.fixture
def two_runs():
    write("steps.py", STEPS)
    pipeline = {
        "params": {"depth": {"type": "int"}, "data": {"type": "str"}, "seed": {"type": "int", "default": 7}},
        "steps": {"score": {"use": "steps.py:score", "with": {"depth": "$params.depth", "data": "$params.data"}}},
        "outputs": {"metrics": "$score.metrics", "report": "$score.page", "parts": "$score.parts"},
    }
    write("p.yaml", json.dumps(pipeline))
    return [headrace.run("p.yaml", {"depth": n, "data": f"{LONG}day{n}"}, quiet=True).id for n in (2, 4)]


def rows(*arguments):
    return [line.split() for line in in_process("runs", *arguments)[1].splitlines()]


def test_runs_are_listed_compared_and_fetched(two_runs):
    first, second = two_runs
    assert [row[6:8] for row in rows("list")[1:]] == [["lift", "6"], ["lift", "3"]]
    assert json.loads(in_process("runs", "list", "--json")[1])[0]["headline"] == {"name": "lift", "value": 6}

    table = rows("compare", first[-6:], "last")
    assert table[0] == two_runs and ["depth", "2", "4"] in table and ["loss", "0.5", "0.25"] in table
    assert ["data", "…ng/while/day2", "…ng/while/day4"] in table
    assert ["seed", "7", "7"] not in table and ["seed", "7", "7"] in rows("compare", first, second, "--all")
    found = json.loads(in_process("runs", "compare", second, first, "--json")[1])
    assert (found["params"]["seed"], found["metrics"]) == ([7, 7], {"loss": [0.25, 0.5], "lift": [6, 3]})
    with pytest.raises(HeadraceError, match="at least two runs"):
        in_process("runs", "compare", "last")

    assert in_process("runs", "logs", "last", "score")[1] == "red\tand \\x1b]0;a title\\x07\n"

    assert rows("fetch", first, "--to", "out") == [
        ["metrics", "out/metrics.json"],
        ["report", "out/report.html"],
        ["parts", "out/parts"],
    ]
    Path("out/metrics.json").unlink()
    with pytest.raises(HeadraceError, match=r"out/report\.html already exists"):
        in_process("runs", "fetch", "last", "metrics", "report", "--to", "out")
    assert sorted(path.name for path in Path("out").iterdir()) == ["parts", "report.html"]
    assert Path("out/report.html").read_text() == "depth 2"
    in_process("runs", "fetch", "--to", "out", "--replace")
    assert Path("out/report.html").read_text() == "depth 4" and [*Path("out/parts").iterdir()] == [
        Path("out/parts/4.txt")
    ]
    assert rows("fetch", "last", "score.page", "--to", "out") == [["score.page", "out/score.page.html"]]
    for arguments, message in [
        (["last", "reprot", "--to", "out"], "no output 'reprot'. Did you mean 'report'"),
        (["last", "score.pag", "--to", "out"], "no output 'pag'. Did you mean 'page'"),
        (["--to", "s3://bucket/out"], "a folder on this machine"),
    ]:
        with pytest.raises(HeadraceError, match=message):
            in_process("runs", "fetch", *arguments)


def test_a_list_of_arrays_is_fetched_with_its_arrays():
    write("p.yaml", json.dumps({"steps": {"list": {"use": f"{GRAPHS}/steps.py:list_arrays"}}}))
    headrace.run("p.yaml", quiet=True)
    in_process("runs", "fetch", "last", "listing", "--to", "out")
    assert Path("out/listing", Path("out/listing/listing").read_text()).read_text() == "an array"


SCORES = dict.fromkeys(["loss", "accuracy", "precision", "auc", "pr_auc"], 0.5)


@pytest.mark.parametrize(
    ("metrics", "classes", "name"),
    [
        (SCORES, ["no", "yes"], "auc"),
        (SCORES, ["a", "b", "c"], "accuracy"),
        (SCORES | {"auc": None}, ["no", "yes"], "pr_auc"),
        (dict.fromkeys(["loss", "accuracy", "f1", "pr_auc"], 0.5), ["a", "b", "c"], "pr_auc"),
        (dict.fromkeys(["loss", "mae", "rmse", "mase"], 0.5), [], "rmse"),
        (dict.fromkeys(["loss", "accuracy", "mean_iou"], 0.5), [0, 1, 2], "mean_iou"),
        ({"fine": True, "test": {"lift": 0.5}}, [], "test.lift"),
    ],
)
def test_the_headline_suits_the_task(metrics, classes, name):
    steps = {"preprocess": {"outputs": {"classes": classes}}, "evaluate": {"outputs": {"metrics": metrics}}}
    run = {"status": "succeeded", "steps": steps, "outputs": {}}
    assert headline(run).name == name
    assert headline(run | {"status": "failed"}).name == f"evaluate.{name}"


def test_the_last_release_s_runs_have_headlines(released):
    for run in json.loads(in_process("runs", "list", "--json")[1]):
        if metrics := released[run["pipeline"]].get("metrics"):
            assert run["headline"]["name"] != "loss" and run["headline"]["value"] == metrics[run["headline"]["name"]]
    assert any("metrics" in outputs for outputs in released.values())
