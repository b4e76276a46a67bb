import json
import os
import signal
import subprocess
from pathlib import Path

import helpers
import pytest
from helpers import HEADRACE, is_running, statuses, wait_until, write
from same_process import cli, run_json

import headrace
from headrace import Pipeline, component
from headrace.graph.values import NameOrFolder

STEPS = """
import ctypes, os, signal, subprocess, time
from pathlib import Path
from headrace import Data, File, Input, Output, component

@component
def copy(source: Input[Data], target: Output[File], suffix: str = "") -> int:
    import helper
    print("copying")
    target.write_text(helper.change(source.read_text()) + suffix)
    return target.stat().st_size

@component
def misbehave(how: str, out: Output[File]) -> None:
    if how == "forget":
        return
    out.write_text("half")
    if Path("mended").exists():
        return
    if how == "once":
        Path("mended").touch()
    if how == "stubborn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if how in ("hang", "stubborn"):
        child = subprocess.Popen(["sleep", "600"])
        Path(f"{how}.partial").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
        Path(f"{how}.partial").rename(f"{how}.pids")
        time.sleep(600)
    if how == "crash":
        ctypes.string_at(0)
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "exit":
        os._exit(0)
    raise ValueError("no good")

@component
def meet(me: str, other: str) -> int:
    Path(me).touch()
    while not Path(other).exists():
        time.sleep(0.01)
    return os.getpid()

@component
def tamper(source: Input[File]) -> None:
    source.write_text("changed")
"""

CHAIN = """
params: {data: {type: uri, default: in.txt}, suffix: {type: str, default: ""}}
steps:
  first: {use: "steps.py:copy", with: {source: $params.data}}
  second: {use: "steps.py:copy", with: {source: $first.target, suffix: "${params.suffix}/${first.result}"}}
outputs: {text: $second.target, size: $second.result}
"""

FAULTY = """
params: {how: {type: str}}
steps:
  before: {use: "steps.py:copy", with: {source: in.txt}}
  bad: {use: "steps.py:misbehave", with: {how: $params.how}, after: [before]}
  later: {use: "steps.py:copy", with: {source: $bad.out}}
  beside: {use: "steps.py:copy", with: {source: $before.target, suffix: x}}
"""


@pytest.fixture(autouse=True)
def project(isolated):
    write("steps.py", STEPS)
    write("helper.py", "def change(text): return text.upper()")
    write("in.txt", "abc")
    write("chain.yaml", CHAIN)
    write("faulty.yaml", FAULTY)


def reasons(result):
    return {name: step.get("reason", step["status"]) for name, step in result["steps"].items()}


def edit_unnoticeably(name, old, new):
    before = os.stat(name)
    Path(name).write_text(Path(name).read_text().replace(old, new))
    os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert os.stat(name).st_size == before.st_size


def test_artifacts_and_values_pass_between_steps():
    result = helpers.run_json("chain.yaml", "-p", "suffix=$x {{y}}")
    assert Path(result["outputs"]["text"]).read_text() == "ABC$x {{y}}/3"
    assert (result["status"], result["outputs"]["size"]) == ("succeeded", 13)


@pytest.mark.slow
def test_each_step_says_why_it_ran():
    assert reasons(run_json("chain.yaml")) == {"first": "first run", "second": "first run"}
    assert reasons(run_json("chain.yaml")) == {"first": "cached", "second": "cached"}
    assert reasons(run_json("chain.yaml", "-p", "suffix=!")) == {
        "first": "cached",
        "second": "suffix changed: /3 → !/3",
    }
    edit_unnoticeably("in.txt", "b", "x")
    assert reasons(run_json("chain.yaml"))["first"] == "source changed: in.txt"
    edit_unnoticeably("helper.py", "upper", "title")
    result = run_json("chain.yaml")
    assert reasons(result)["first"] == "code changed: helper.py"
    assert Path(result["outputs"]["text"]).read_text() == "Axc/3"
    edit_unnoticeably("steps.py", "copying", "COPYING")
    assert reasons(run_json("chain.yaml"))["first"] == "code changed: steps.py"
    assert reasons(run_json("chain.yaml", "--no-cache"))["first"] == "cache off"


def test_the_cache_follows_content_not_location():
    run_json("chain.yaml")
    write("elsewhere/other.txt", "abc")
    Path("home").rename("moved")
    os.environ["HEADRACE_HOME"] = "moved"
    assert set(statuses(run_json("chain.yaml", "-p", "data=elsewhere/other.txt")).values()) == {"cached"}
    write("in.txt", "ABC")  # another input, but the same output
    assert statuses(run_json("chain.yaml")) == {"first": "ran", "second": "cached"}


def test_a_damaged_or_deleted_artifact_is_made_again():
    Path(run_json("chain.yaml")["outputs"]["text"]).write_text("XYZ/3")
    result = run_json("chain.yaml")
    assert reasons(result)["second"] == "cached target was altered"
    Path(result["outputs"]["text"]).unlink()
    assert Path(run_json("chain.yaml")["outputs"]["text"]).read_text() == "ABC/3"


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", "ValueError: no good"),
        ("crash", "SIGSEGV"),
        ("kill", "out of memory"),
        ("exit", "exited with code 0 before"),
        ("forget", "without writing its output 'out'"),
    ],
)
def test_a_failing_step_fails_alone_and_leaves_nothing(how, message):
    done = cli("run", "faulty.yaml", "-p", f"how={how}", "--json", code=1)
    result = json.loads(done.stdout)
    assert statuses(result) == {"before": "ran", "bad": "failed", "later": "skipped", "beside": "ran"}
    assert message in result["steps"]["bad"]["error"]
    assert "Traceback" not in done.stderr
    assert not list(Path("home").rglob("out"))


@pytest.mark.slow
def test_a_rerun_goes_on_from_the_failed_step():
    failed = run_json("faulty.yaml", "-p", "how=once", code=1)
    result = run_json("faulty.yaml", "-p", "how=once")
    assert statuses(result) == {"before": "cached", "bad": "ran", "later": "ran", "beside": "cached"}
    assert [run["status"] for run in json.loads(cli("runs", "list", "--json").stdout)] == ["succeeded", "failed"]
    assert "no good" in cli("runs", "show", failed["run"][-6:]).stdout
    assert "Traceback" in cli("runs", "logs", failed["run"], "bad").stdout
    assert cli("runs", "logs", "last", "before").stdout == "copying\n"
    assert "Did you mean 'before'" in cli("runs", "logs", "last", "befor", code=2).stderr


def test_retries():
    assert (
        run_json("faulty.yaml", "-p", "how=raise", "--set", "steps.bad.retries=2", code=1)["steps"]["bad"]["attempts"]
        == 3
    )
    assert run_json("faulty.yaml", "-p", "how=once", "--set", "steps.bad.retries=5")["steps"]["bad"]["attempts"] == 2


def assert_no_process_is_left(how):
    pids = Path(f"{how}.pids").read_text().split()
    wait_until(lambda: not any(map(is_running, pids)), seconds=20)


def test_a_timeout_ends_the_step_and_all_it_started():
    steps = {how: {"use": "steps.py:misbehave", "with": {"how": how}, "timeout": "2s"} for how in ("hang", "stubborn")}
    result = run_json(write("p.yaml", json.dumps({"steps": steps})), code=1)
    for how in steps:
        assert result["steps"][how]["error"] == "timed out after 2 s."
        assert_no_process_is_left(how)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 130), (signal.SIGKILL, -9)])
def test_stopping_the_runner_leaves_no_process_and_the_same_command_succeeds(number, code):
    runner = subprocess.Popen([*HEADRACE, "run", "faulty.yaml", "-p", "how=hang"])
    wait_until(Path("hang.pids").exists)
    runner.send_signal(number)
    assert runner.wait(30) == code
    assert_no_process_is_left("hang")
    assert json.loads(cli("runs", "show", "--json").stdout)["status"] == "interrupted"
    Path("mended").touch()
    assert statuses(run_json("faulty.yaml", "-p", "how=hang"))["before"] == "cached"
    assert not list(Path("home/work").iterdir())


def test_independent_steps_run_at_once_in_other_processes():
    pipeline = Pipeline("pair")
    for me, other in ("ab", "ba"):
        pipeline.step(me, "steps.py:meet", me=me, other=other).configure(timeout=60)
    pids = {step.outputs["result"] for step in headrace.run(pipeline).steps.values()}
    assert len(pids - {os.getpid()}) == 2


def test_runs_can_share_a_home():
    runs = [subprocess.Popen([*HEADRACE, "run", "chain.yaml", "--json"], stdout=subprocess.PIPE) for _ in range(4)]
    texts = {Path(json.loads(run.communicate()[0])["outputs"]["text"]).read_text() for run in runs}
    assert texts == {"ABC/3"}


def test_an_input_that_changes_during_a_step_fails_it():
    pipeline = Pipeline("p")
    pipeline.step("a", "steps.py:tamper", source="in.txt")
    with pytest.raises(headrace.RunFailed, match="changed while the step was running"):
        headrace.run(pipeline)


def test_a_result_is_not_kept_for_a_named_folder_that_changed_during_the_step():
    @component
    def look(backbone: NameOrFolder) -> str:
        weights = Path(backbone, "weights")
        weights.write_text("new")  # as if the user saved other weights just now
        return weights.read_text()

    def run():
        write("folder/weights", "old")
        pipeline = Pipeline("p")
        pipeline.step("look", look, backbone="folder")
        return headrace.run(pipeline).steps["look"].status

    assert [run(), run()] == ["ran", "ran"]


def test_a_component_defined_in_a_function_runs_and_is_keyed_on_what_it_captures():
    def run_with(factor):
        @component
        def scale(x: int) -> int:
            return x * factor

        pipeline = Pipeline("p")
        pipeline.output("y", pipeline.step("scale", scale, x=2).result)
        result = headrace.run(pipeline)
        return result.outputs["y"], result.steps["scale"].status

    assert [run_with(3), run_with(3), run_with(4)] == [(6, "ran"), (6, "cached"), (8, "ran")]


def test_a_script_needs_no_main_guard_and_is_cached():
    write(
        "script.py",
        """
        from typing import NamedTuple
        import headrace

        class Pair(NamedTuple):
            low: int
            high: int

        @headrace.component
        def bounds(values: list[int]) -> Pair:
            return Pair(min(values), max(set(values) - {"a", "b"}))

        pipeline = headrace.Pipeline("p")
        pipeline.step("bounds", bounds, values=[3, 1, 2])
        step = headrace.run(pipeline, quiet=True).steps["bounds"]
        print(step.status, step.outputs)
        """,
    )
    lines = [subprocess.check_output([HEADRACE[0], "script.py"], text=True) for _ in range(2)]
    assert lines == ["ran {'low': 1, 'high': 3}\n", "cached {'low': 1, 'high': 3}\n"]


def test_paths_start_at_the_file_or_at_the_caller(tmp_path):
    write("sub/in.txt", "sub")
    os.chdir("sub")
    assert Path(run_json("../chain.yaml")["outputs"]["text"]).read_text() == "ABC/3"
    assert Path(run_json("../chain.yaml", "-p", "data=in.txt")["outputs"]["text"]).read_text() == "SUB/3"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tabel"], "Did you mean 'table'"),
        (["table", "-p", "data=in.txt"], "parameter 'label' is required"),
        (["table", "-p", "data=im.txt", "-p", "label=y"], "im.txt does not exist. Did you mean 'in.txt'"),
        (["table", "-p", "data=in.txt", "-p", "label=y", "-p", "epoch=3"], "Did you mean 'epochs'"),
        (["table", "-p", "data=in.txt", "-p", "label=y", "-p", "test_size=2"], "'test_size' must be less than 1"),
        (["table", "-p", "data=in.txt", "-p", "label=y", "-p", "model=m.py:f"], "m.py does not exist"),
        (["chain.yaml", "-p", "suffix"], "NAME=VALUE"),
        (["chain.yaml", "--set", "steps.frist.retries=1"], "Did you mean 'first'"),
    ],
)
def test_a_wrong_call_gets_one_line_and_exit_code_2(arguments, message):
    done = cli("run", *arguments, "--json", code=2)
    (line,) = done.stderr.splitlines()
    assert message in line
    assert json.loads(done.stdout)["status"] == "failed"


def test_a_step_sees_a_variable_that_another_file_set_as_it_loaded():
    """The command starts its first fork server before it reads any file."""
    write("first.py", "import os, headrace\n@headrace.component\ndef look() -> str:\n    return os.environ['SITE']\n")
    write("second.py", "import os, headrace\nos.environ['SITE'] = 'x'\n@headrace.component\ndef idle() -> None: ...\n")
    write("p.yaml", "steps: {look: {use: first.py:look}, idle: {use: second.py:idle}}\noutputs: {site: $look.result}")
    assert helpers.run_json("p.yaml")["outputs"] == {"site": "x"}
