"""A command or a Kubeflow component as a step: checks, local runs, and what a target cannot do."""

import json
import os
import sys
from pathlib import Path

import pytest
import yaml
from compiling import compiled
from graph_cases import TARGETS
from helpers import write

import headrace
from headrace import File, HeadraceError, Pipeline, RunFailed
from headrace.graph.command import CommandSlot

TEXT = "a b; $(x) {{y}} $HOME $$ 'c' *"


def pipeline(steps, **more):
    return write("project/p.yaml", json.dumps({"steps": steps, **more}))


def run(steps, **more):
    return headrace.run(pipeline(steps, **more), quiet=True)


def test_arguments_arrive_as_text_and_values_come_back_typed():
    write("project/echo.py", "import json, sys\njson.dump(sys.argv[2:], open(sys.argv[1], 'w'))")
    words = [TEXT, "", "010", "$inputs.text", "--n=${inputs.n}th", "$inputs.on", "$inputs.more", "$$inputs.n $${a.b}"]
    step = {
        "command": ["python", "echo.py", "$outputs.all", *words],
        "inputs": {"text": "str", "n": "int", "on": "bool", "more": "list[int]"},
        "outputs": {"all": "list[str]"},
        "with": {"text": "a b; $(x) {{y}}", "n": "$item", "on": False, "more": "1,2"},
        "for_each": [3],
    }
    expected = [TEXT, "", "010", "a b; $(x) {{y}}", "--n=3th", "false", "[1, 2]", "$inputs.n ${a.b}"]
    assert run({"echo": step}).steps["echo"].outputs["all"] == [expected]


@pytest.mark.parametrize(
    ("command", "edited"),
    [
        (["sh", "bin/run.sh"], "bin/run.sh"),
        (["sh", "bin/run.sh"], "bin/lib.sh"),
        (["sh", "bin/run.sh"], "helper.py"),
        (["sh", "-c", "python main.py $0"], "helper.py"),
        (["python", "-m", "main"], "main.py"),
        (["python", "main.py", "--settings=settings.toml"], "settings.toml"),
    ],
)
def test_a_file_that_a_command_uses_is_part_of_its_key(command, edited):
    write("project/bin/run.sh", '. "$(dirname "$0")/lib.sh"; python main.py "$1"')
    write("project/main.py", "import sys, helper\nopen(sys.argv[-1], 'w').write('1')")
    for name in ("bin/lib.sh", "helper.py", "settings.toml", "unused.py"):
        write(f"project/{name}", "# one")
    steps = {"step": {"command": [*command, "$outputs.n"], "outputs": {"n": "int"}, "cache": True}}
    assert run(steps).steps["step"].outputs == {"n": 1}
    write("project/unused.py", "# two")
    assert run(steps).steps["step"].status == "cached"
    write(f"project/{edited}", Path("project", edited).read_text() + "\n# two")
    assert run(steps).steps["step"].status == "ran"


def test_a_command_is_tried_again_and_its_last_words_are_the_error():
    flaky = {"command": ["sh", "-c", "echo try >> tries; echo no luck >&2; exit 3"], "retries": 1}
    with pytest.raises(RunFailed, match="exited with code 3: no luck"):
        run({"flaky": flaky})
    assert Path("project/tries").read_text() == "try\ntry\n"


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"command": ["true", "$outputs.n"], "outputs": {"n": "int"}}, "without writing the output 'n'"),
        ({"command": ["true", "$outputs.f"], "outputs": {"f": "File"}}, "without writing its output 'f'"),
        (
            {"command": ["sh", "-c", "echo x > $0", "$outputs.n"], "outputs": {"n": "int"}},
            "'n' .* must be a whole number",
        ),
        ({"command": ["python clean.py"]}, "no program 'python clean.py'.*item of the list"),
        ({"command": ["./p.yaml"]}, "Name its interpreter"),
        ({"command": ["sleep", "60"], "timeout": 0.5}, "timed out"),
        ({"command": "echo hi"}, "p.yaml:1: `command` of step 's' must be a list"),
        ({"command": ["true"], "use": "train"}, "not both"),
        ({"use": "stop_if", "inputs": {"a": "int"}}, "only beside 'command'"),
        ({"command": ["cat", "$inputs.rwa"], "inputs": {"raw": "File"}}, "Did you mean 'raw'"),
        ({"command": ["cat"], "inputs": {"raw": "file"}}, "unknown type 'file'. Did you mean 'File'"),
        ({"command": ["cat"], "outputs": {"table": "File"}}, "must say where the output 'table' goes"),
        ({"command": ["echo", "$params.x"]}, "Declare an input"),
    ],
)
def test_a_fault_is_named(step, message):
    with pytest.raises(HeadraceError, match=message):
        run({"s": step})


def test_a_command_from_python_with_a_side_effect_runs_every_time():
    built = Pipeline("p")
    words = [sys.executable, "-c", "import sys; print(open(sys.argv[1]).read(), file=open('log', 'a'))", "$inputs.raw"]
    built.command("log", words, inputs={"raw": File}, raw=write("raw.txt", "x"))
    for _ in range(2):
        headrace.run(built, quiet=True)
    assert Path("log").read_text() == "x\nx\n"


OLDER = """
name: Train it
inputs:
  - {name: Training data}
  - {name: Rate, type: Float, default: '0.1'}
  - {name: Verbose, type: Boolean, default: 'False'}
  - {name: Seed, type: Integer, optional: true}
outputs: [{name: Model}, {name: Score, type: Float}]
implementation:
  container:
    image: vendor/train:1
    env: {MODE: fast}
    command: [train, {inputPath: Training data}, {concat: [--rate=, {inputValue: Rate}]}]
    args:
      - if: {cond: {isPresent: Seed}, then: [--seed, {inputValue: Seed}], else: [--random]}
      - if: {cond: {inputValue: Verbose}, then: [-v]}
      - {outputPath: Model}
      - {outputPath: Score}
"""


def test_an_older_kubeflow_component_is_read():
    write("project/c.yaml", OLDER)
    steps = {
        "a": {"use": "c.yaml", "with": {"training_data": "x"}},
        "b": {"use": "c.yaml", "with": {"training_data": "$a.model", "seed": 1, "verbose": True, "rate": "$a.score"}},
    }
    a, b = Pipeline.load(pipeline(steps)).check().steps.values()
    assert (a.image, a.env, a.component.inputs["rate"].default) == ("vendor/train:1", {"MODE": "fast"}, 0.1)
    assert a.component.words[2:-2] == [("--rate=", CommandSlot("rate")), ("--random",)]
    assert b.component.words[3:-2] == [("--seed",), (CommandSlot("seed"),), ("-v",)]
    write("project/c.yaml", OLDER.replace("{outputPath: Score}", "{executorInput: null}"))
    with pytest.raises(HeadraceError, match=r"c\.yaml: it uses .*executorInput"):
        Pipeline.load(pipeline(steps)).check()


def test_a_container_component_of_the_kubeflow_sdk_is_read():
    from kfp import compiler, dsl

    @dsl.container_component
    def shout(text: dsl.Input[dsl.Dataset], loud: dsl.Output[dsl.Dataset], times: int = 2, end: str = None):  # noqa: RUF013
        ending = dsl.IfPresentPlaceholder("end", then=["--end", end], else_=["--plain"])
        return dsl.ContainerSpec(
            "vendor/shout:1", ["shout"], [text.path, dsl.ConcatPlaceholder(["-n", times]), ending, loud.path]
        )

    Path("project").mkdir()
    compiler.Compiler().compile(shout, "project/c.yaml")
    files = compiled("argo", pipeline({"s": {"use": "c.yaml", "with": {"text": "s3://bucket/a.txt"}}}))
    container = yaml.safe_load(files["pipeline.yaml"])["spec"]["templates"][-1]["container"]
    assert (container["image"], container["command"], container["args"][1:3]) == (
        "vendor/shout:1",
        ["shout"],
        ["-n2", "--plain"],
    )
    assert "AWS" not in str(container)


@pytest.mark.parametrize(
    ("targets", "keys", "message"),
    [
        (["sagemaker", "azureml"], {"retries": 1}, "`retries` needs Headrace"),
        (["sagemaker", "azureml"], {"for_each": "$params.items"}, "`for_each` over anything but a literal list"),
        (["azureml"], {"when": "$params.text == a"}, "`when`.* needs Headrace"),
        (TARGETS, {"resources": {"workers": 2}}, "`resources.workers` needs Headrace"),
        (TARGETS, {"command": ["./p.yaml"]}, "Name its interpreter"),
    ],
)
def test_what_needs_headrace_in_the_image_is_a_compile_error(targets, keys, message):
    params = {"text": {"type": "str", "default": "{{y}}"}, "items": {"type": "list", "default": [1]}}
    file = pipeline({"s": {"image": "vendor/tool:1", "command": ["true"], **keys}}, params=params)
    for target in targets:
        with pytest.raises(HeadraceError, match=f"step 's' cannot be compiled for {target}: .*{message}"):
            compiled(target, file)
        if "workers" not in str(keys):
            assert compiled(target, file, image="vendor/tool:1")


def test_a_file_too_large_to_travel_is_named():
    write("project/big.bin", "").write_bytes(os.urandom(200_000))
    with pytest.raises(HeadraceError, match=r"big\.bin, are too large to travel"):
        compiled("argo", pipeline({"s": {"command": ["cat", "big.bin"]}}))


def test_each_copy_of_a_repeated_container_has_the_profile_s_settings_for_its_step():
    file = pipeline({"s": {"image": "vendor/tool:1", "command": ["true"], "for_each": [1, 2]}})
    jobs = yaml.safe_load(compiled("azureml", file, steps={"s": {"compute": "mine"}})["pipeline.yaml"])["jobs"]
    assert [job["compute"] for job in jobs.values()] == ["azureml:mine"] * 2
