"""Scripts, containers without Headrace and imported Kubeflow components, locally and under each stand-in."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from graph_cases import GRAPHS, TARGETS, mainly, recorded
from helpers import ROOT, cli, customers, needs, run_json, statuses, write
from pages import copy_recipe, follow
from published_components import AWKWARD, lightweight_component, padded
from stand_ins.sagemaker import ECR

from headrace.containers import image_name

TEXT = "a b; $(x) `id` 'c' \"d\" \\ é *"
PUBLIC = "docker.io/library/debian:bookworm-slim"


def built(name, recipe):
    needs(shutil.which("podman"), "podman is not installed")
    command = ["podman", "build", "--quiet", "--tag", f"localhost/{name}", "--file", "-", Path(__file__).parent]
    subprocess.run(command, input=recipe.encode(), check=True)
    return f"localhost/{name}"


@pytest.fixture(scope="session")
def shell():
    """An image without Python, whose entry point a step must not use."""
    recipe = 'RUN rm -rf /opt/headrace /usr/bin/python* /usr/local/bin/python*\nENTRYPOINT ["false"]'
    return built("no-python:1", f"FROM {image_name('base')}-root\n{recipe}")


def on(target, image):
    return image.replace("localhost/", ECR) if target == "sagemaker" else image


def example(image):
    shutil.copytree(ROOT / "examples/bring-your-own", "project")
    for file in Path("project").glob("*.yaml"):
        file.write_text(file.read_text().replace(PUBLIC, image))
    customers(500).iloc[[*range(500), 0, 1]].to_csv("data.csv", index=False)
    return "project/pipeline.yaml"


def test_the_example_s_commands_run_again_unless_they_opt_in_and_their_script_is_unchanged(shell, monkeypatch):
    page = copy_recipe("bring-your-own")
    for file in Path().glob("*.yaml"):
        file.write_text(file.read_text().replace(PUBLIC, shell))
    follow(page)
    monkeypatch.delenv("HEADRACE_HOME")
    arguments = "pipeline.yaml", "-p", "data=demo/customers.csv"
    again = run_json(*arguments)
    assert [name for name, status in statuses(again).items() if status != "cached"] == ["clean", "count", "head"]
    arguments += tuple(f"--set=steps.{name}.cache=true" for name in ("clean", "count", "head"))
    run_json(*arguments)
    assert set(statuses(run_json(*arguments)).values()) == {"cached"}
    assert again["outputs"]["rows"] == len(set(Path("demo/customers.csv").read_text().splitlines())) - 1
    assert again["outputs"]["metrics"]["auc"] > 0.75
    Path("clean.sh").write_text(Path("clean.sh").read_text() + "# edited\n")
    edited = run_json(*arguments)
    assert [name for name, status in statuses(edited).items() if status == "ran"] == ["clean"]
    assert edited["steps"]["clean"]["reason"] == "code changed: clean.sh"


@pytest.mark.parametrize("target", mainly("sagemaker"))
def test_the_example_runs_on_each_target(target, site, shell):
    pipeline = example(on(target, shell))
    site.bucket.put("data.csv", Path("data.csv").read_bytes())
    platform = site.compile(pipeline, "-p", f"data={site.bucket.uri}/data.csv")
    shutil.rmtree("project")
    assert platform.run(), platform.log
    assert sum(each["labels"][0] for each in platform.output("preprocess", "shapes").values()) == 500
    assert platform.output("evaluate", "metrics")["auc"] > 0.75


def record(state, value):
    return {"use": f"{GRAPHS}/steps.py:record", "with": {"state": str(state), "name": "all", "value": value}}


def run_anywhere(target, request, steps, **more):
    """Runs the steps, whose last records a value, and returns that."""
    pipeline = write("p.yaml", json.dumps({"steps": steps, **more}))
    if target == "local":
        cli("run", pipeline)
    else:
        platform = request.getfixturevalue("site").compile(pipeline)
        assert platform.run(), platform.log
    if target == "argo":
        subprocess.run([request.getfixturevalue("tool")("argo"), "lint", "--offline", "out/pipeline.yaml"], check=True)
    return recorded(request.getfixturevalue("shared"))["all"]


@pytest.mark.parametrize("target", ["local", *TARGETS])
def test_arguments_stay_text_in_loops_and_in_files_that_travel(target, request, shared, shell):
    write("tools/say.sh", 'mkdir -p "$3"; printf "%s|%s" "$1" "$2" > "$3/said"')
    image = on(target, shell)
    steps = {
        "say": {
            "image": image,
            "for_each": [TEXT, "${params.word}!"],
            "command": ["sh", "tools/say.sh", TEXT, "<$inputs.item>", "$outputs.folder"],
            "inputs": {"item": "str"},
            "outputs": {"folder": "Folder"},
            "with": {"item": "$item"},
        },
        "join": {
            "image": image,
            "command": [
                "sh",
                "-c",
                'for each; do cat "$each/said"; echo; done > "$0"',
                "$outputs.lines",
                "$inputs.parts",
            ],
            "inputs": {"parts": "list[Folder]"},
            "outputs": {"lines": "list[str]"},
            "with": {"parts": "$say.folder"},
        },
        "ours": {
            "command": ["sh", "-c", 'printf %s "$1" > "$0"', "$outputs.text", "a b; $(x) {{y}} $$ $(HOME)"],
            "outputs": {"text": "str"},
        },
        "record": record(shared, ["$join.lines", "$ours.text"]),
    }
    found = run_anywhere(target, request, steps, params={"word": {"type": "str", "default": TEXT}})
    assert found == [[f"{TEXT}|<{TEXT}>", f"{TEXT}|<{TEXT}!>"], "a b; $(x) {{y}} $$ $(HOME)"]


@pytest.mark.parametrize("target", ["kfp", "argo"])
def test_kubernetes_repeats_a_container_over_a_computed_list_and_tries_it_again(target, request, shared, shell):
    script = 'test -e "$0/tried" || { touch "$0/tried"; exit 1; }; echo "$(($1 * 2))" > "$2"'
    steps = {
        "items": {"command": ["sh", "-c", 'seq 3 4 > "$0"', "$outputs.all"], "outputs": {"all": "list[int]"}},
        "double": {
            "image": shell,
            "for_each": "$items.all",
            "when": "$params.go",
            "retries": 1,
            "command": ["sh", "-c", script, str(shared), "$inputs.number", "$outputs.twice"],
            "inputs": {"number": "int"},
            "outputs": {"twice": "int"},
            "with": {"number": "$item"},
        },
        "record": record(shared, "$double.twice"),
    }
    assert run_anywhere(target, request, steps, params={"go": {"type": "bool", "default": True}}) == [6, 8]


PYTHON_COMPONENT = """
from typing import NamedTuple
from kfp import compiler, dsl

@dsl.component(base_image={image!r}, install_kfp_package=False)
def measure(
    table: dsl.Input[dsl.Dataset], copy: dsl.Output[dsl.Dataset], shown: dsl.Output[dsl.Metrics],
    word: str, times: int = 2,
) -> NamedTuple("Out", [("size", int), ("words", list)]):
    text = open(table.path).read()
    open(copy.path, "w").write(text.upper())
    shown.log_metric("size", len(text))
    return len(text), [word] * times

compiler.Compiler().compile(measure, "measure.yaml")
"""


@pytest.fixture(scope="session")
def with_kfp(tmp_path_factory):
    """An image in which a lightweight Python component finds the SDK."""
    import kfp

    folder = tmp_path_factory.mktemp("kfp")
    shutil.copytree(Path(kfp.__file__).parent, folder / "kfp")
    write(folder / "Dockerfile", f"FROM {image_name('base')}-root\nCOPY kfp /sdk/kfp\nENV PYTHONPATH=/sdk")
    subprocess.run(["podman", "build", "--quiet", "--tag", "localhost/with-kfp:1", folder], check=True)
    return "localhost/with-kfp:1"


@pytest.mark.parametrize("target", ["local", "kfp", "argo"])
def test_a_python_component_of_the_kubeflow_sdk_is_imported(target, request, shared, with_kfp):
    subprocess.run([sys.executable, write("make.py", PYTHON_COMPONENT.format(image=with_kfp))], check=True)
    assert "{{$}}" in str(yaml.safe_load(Path("measure.yaml").read_text()))
    steps = {
        "make": {"command": ["sh", "-c", 'printf abc > "$0"', "$outputs.file"], "outputs": {"file": "File"}},
        "measure": {"use": "measure.yaml", "with": {"table": "$make.file", "word": "$params.word"}},
        "read": {
            "command": ["cp", "$inputs.file", "$outputs.text"],
            "inputs": {"file": "File"},
            "outputs": {"text": "str"},
            "with": {"file": "$measure.copy"},
        },
        "record": record(shared, ["$measure.size", "$measure.words", "$read.text"]),
    }
    found = run_anywhere(target, request, steps, params={"word": {"type": "str", "default": TEXT}})
    assert found == [3, [TEXT, TEXT], "ABC"]


TUNE = """
import sys
arguments = dict(zip(sys.argv[1::2], sys.argv[2::2]))
with open(arguments["--model"]) as old, open(arguments["--new-model"], "w") as new:
    new.write(old.read() + "|" + arguments["--label"] + "|" + open(__file__).read())
"""


@pytest.mark.parametrize("target", ["local", *TARGETS])
def test_a_published_component_with_a_script_and_one_name_for_input_and_output_runs(target, request, shared):
    """The step after it has Headrace in its image, a longer script, and the same two names."""
    script = padded(TUNE, 5_000)
    image = on(target, built("python:1", f"FROM {image_name('base')}-root"))
    write("tune.yaml", lightweight_component(script, image))
    finish = padded('cp "$0" "$1" && cp "$0" "$2/seen"', 40_000)
    steps = {
        "tune": {"use": "tune.yaml", "with": {"model": "$params.model", "label_name": "$params.label"}},
        "finish": {
            "command": ["sh", "-c", finish, "$inputs.model", "$outputs.model", str(shared)],
            "inputs": {"model": "File"},
            "outputs": {"model": "File"},
            "with": {"model": "$tune.model"},
        },
    }
    params = {"model": {"type": "uri"}, "label": {"type": "str", "default": "two\nlines\n"}}
    pipeline = write("p.yaml", json.dumps({"params": params, "steps": steps}))
    if target == "local":
        cli("run", pipeline, "-p", f"model={write('model.txt', AWKWARD)}")
    else:
        site = request.getfixturevalue("site")
        site.bucket.put("model.txt", AWKWARD.encode())
        platform = site.compile(pipeline, "-p", f"model={site.bucket.uri}/model.txt")
        assert platform.run(), platform.log
    assert (shared / "seen").read_text() == f"{AWKWARD}|two\nlines\n|{script}"


def test_a_container_that_hangs_is_removed(shell):
    write("p.yaml", f"steps: {{slow: {{image: {shell!r}, command: [sleep, '600'], timeout: 3}}}}")
    result = run_json("p.yaml", code=1)
    assert "timed out" in result["steps"]["slow"]["error"]
    assert result["run"] not in subprocess.check_output(["podman", "ps", "--all"], text=True)
