"""What a compiled file says of its code and components, and a step's `version`."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from compiling import compiled, load_yaml
from graph_cases import TARGETS
from helpers import cli, in_process, write

import headrace
from headrace import HeadraceError, plugins

pytestmark = pytest.mark.usefixtures("only_loopback")
PIPELINE = """
steps:
  ours: {use: stop_if, with: {problems: []}}
  theirs: {use: acme_double, with: {x: 21}, version: ">=1.4,<2"}
  mine: {use: "steps.py:one"}
  script: {command: [sh, run.sh]}
"""


def install_acme(folder, version):
    code = "from headrace import component\n@component\ndef double(x: int) -> int:\n    return 2 * x\n"
    write(f"{folder}/acme/__init__.py", code)
    write(f"{folder}/acme.dist-info/METADATA", f"Metadata-Version: 2.1\nName: acme\nVersion: {version}")
    write(f"{folder}/acme.dist-info/entry_points.txt", "[headrace.components]\nacme_double = acme:double")
    return Path(folder).absolute()


def forget_packages():
    plugins._every_entry_point.cache_clear()
    plugins.installed.cache_clear()
    sys.modules.pop("acme", None)


@pytest.fixture
def project(monkeypatch):
    """A project in project/, and another team's package acme 1.10 beside it."""
    monkeypatch.delenv("HEADRACE_CODE_VERSION", raising=False)
    monkeypatch.syspath_prepend(install_acme("site-packages", "1.10"))
    forget_packages()
    write("project/p.yaml", PIPELINE)
    step = "from headrace import component\n@component\ndef one() -> int:\n    import numbers_used\n    return 1\n"
    write("project/steps.py", step)
    write("project/numbers_used.py", "ONE = 1\n")
    write("project/run.sh", "true\n")
    yield
    forget_packages()


def git(*arguments):
    command = ["git", "-C", "project", "-c", "user.name=a", "-c", "user.email=a@example.com", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit():
    git("add", ".")
    git("commit", "-m", "work")
    return git("rev-parse", "HEAD")


def origin(target="argo", pipeline="project/p.yaml"):
    """From the platform's own place for such things."""
    files = compiled(target, pipeline)
    if target == "sagemaker":
        return json.loads(files["pipeline.json"])["Metadata"]
    document = next(yaml.safe_load_all(files["pipeline.yaml"]))
    if target == "kfp":
        return dict(re.findall(r"(headrace-[\w-]+): ([^|]*[^| ])", document["pipelineInfo"]["description"]))
    return document["tags"] if target == "azureml" else document["metadata"]["annotations"]


@pytest.mark.parametrize("target", TARGETS)
def test_a_compiled_file_names_headrace_the_commit_and_each_component(project, target):
    write("project/p.yaml", PIPELINE.replace(', version: ">=1.4,<2"', ""))
    git("init")
    git("remote", "add", "origin", "https://me:password@example.com/project")
    head = commit()
    said = origin(target)
    assert said["headrace-version"] == headrace.__version__
    assert re.fullmatch(rf"commit {head}, files \w{{12}}", said["headrace-code"])
    components = r"acme 1\.10 \(acme_double\); command \w{12} \(script\); steps\.py \w{12} \(one\)"
    assert re.fullmatch(components, said["headrace-components"])
    text = next(Path("out").glob("pipeline.*")).read_text()
    assert text.count(head) == 1 and "password" not in text and os.getcwd() not in text


def test_committing_the_compiled_files_changes_no_byte_of_them(project):
    git("init")
    commit()
    first = compiled("argo", "project/p.yaml")
    shutil.copytree("out", "project/deploy")
    commit()
    write("project/deploy/pipeline.yaml", "edited")
    assert compiled("argo", "project/p.yaml") == first


@pytest.mark.parametrize("file", ["p.yaml", "numbers_used.py", "run.sh"])
def test_an_uncommitted_change_is_marked_and_has_another_fingerprint(project, file):
    git("init")
    head = commit()
    before = origin()
    with open(f"project/{file}", "a") as source:
        source.write("# edited\n")
    after = origin()
    assert after["headrace-code"].startswith(f"commit {head}-dirty, files ")
    assert after["headrace-code"][-12:] != before["headrace-code"][-12:]
    assert (after["headrace-components"] == before["headrace-components"]) == (file == "p.yaml")


def test_without_git_the_files_fingerprint_is_the_same_in_any_folder(project, monkeypatch):
    shutil.copytree("project", "elsewhere")
    said = origin()
    assert re.fullmatch(r"files \w{12}", said["headrace-code"]) and origin(pipeline="elsewhere/p.yaml") == said
    monkeypatch.setenv("HEADRACE_CODE_VERSION", "release 7")
    assert origin()["headrace-code"] == f"release 7, {said['headrace-code']}"


def test_many_components_fit_the_tags_of_azure_ml():
    """A tag has at most 1,000 characters (MicrosoftDocs/azure-ai-docs, resource-limits-capacity.md)."""
    steps = {f"step_{number}": {"command": ["echo", str(number)]} for number in range(40)}
    tags = origin("azureml", write("p.yaml", json.dumps({"steps": steps})))
    assert max(map(len, tags.values())) <= 1_000 and all(f"({name})" in " ".join(tags.values()) for name in steps)


@pytest.mark.parametrize("version", ["1.10", "'==1.*'", "'~=1.4'", "'>=1.4, <2'"])
def test_a_pin_that_is_met_passes(project, version):
    write("p.yaml", f"steps:\n  theirs:\n    use: acme_double\n    with: {{x: 1}}\n    version: {version}\n")
    assert in_process("check", "p.yaml")[0] == 0


@pytest.mark.parametrize("command", [["check"], ["run"], ["compile", "--target", "argo", "-o", "out"]])
def test_a_pin_that_is_not_met_is_an_error_with_its_line_also_in_a_nested_pipeline(project, command):
    write("inner.yaml", "steps:\n  theirs:\n    use: acme_double\n    with: {x: 1}\n    version: 1.1\n")
    write("outer.yaml", "steps: {inner: {use: inner.yaml}}")
    with pytest.raises(HeadraceError, match=r"inner\.yaml:5: .*'theirs' asks for acme==1\.1, and acme 1\.10 is inst"):
        in_process(*command, "outer.yaml")


def test_a_pin_in_python_names_the_line_of_its_step(project):
    from acme import double

    pipeline = headrace.Pipeline("p")
    pipeline.step("theirs", double, x=1).configure(version=">=2")
    with pytest.raises(HeadraceError, match=r"test_provenance\.py:\d+: .*asks for acme>=2, and acme 1\.10"):
        pipeline.check()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ("{use: acme_double, with: {x: 1}, version: latest}", "must be a version such as 1.4.2"),
        ("{use: acme_double, with: {x: 1}, version: ''}", "must be a version such as 1.4.2"),
        ("{use: stop_if, with: {problems: []}, version: '<0.1'}", r"asks for headrace<0\.1"),
        ("{use: 'project/steps.py:one', version: 1}", "cannot pin 'one', which is not from an installed package"),
        ("{command: [ls], version: 1}", "not from an installed package"),
        ("{use: project/p.yaml, version: 1}", "cannot pin a pipeline"),
    ],
)
def test_a_pin_that_cannot_hold_is_refused(project, step, message):
    with pytest.raises(HeadraceError, match=f"p.yaml:1: `version` of step 'a' .*{message}"):
        in_process("check", write("p.yaml", f"steps: {{a: {step}}}"))


def test_a_step_refuses_an_image_with_another_version(project):
    write("outer.yaml", "steps: {inner: {use: project/p.yaml}}")
    templates = load_yaml(compiled("argo", "outer.yaml")["pipeline.yaml"])["spec"]["templates"]
    container = next(template["container"] for template in templates if template["name"] == "inner-theirs")
    words = [*container["command"][1:], *container["args"][:2], "--x", "21"]
    outside = os.environ | {"HEADRACE_OPT_ML": "ml"}
    fitting = cli(*words, env=outside | {"PYTHONPATH": str(install_acme("fitting", "1.11"))})
    assert json.loads(fitting.stdout) == {"result": 42}
    newer = cli(*words, env=outside | {"PYTHONPATH": str(install_acme("newer", "2.0"))}, code=1)
    assert "asks for acme<2,>=1.4, and this image has acme 2.0" in newer.stderr
