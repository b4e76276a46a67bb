import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT, cli, write

from headrace import Pipeline

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_generated_files_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["generated_files"]().items():
        assert path.read_text() == text, f"{path} is stale: run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_pipelines_are_valid(page):
    for link in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
        assert (page.parent / link).exists(), link
    for text in blocks(page, "yaml"):
        assert Pipeline.load(write("example.yaml", text)).check().steps


def test_the_python_examples_run():
    cli("init")
    write("mine.py", blocks("docs/training.md", "python")[0])
    job = {"data": "customers.csv", "label": "churned", "epochs": 3, "model": "mine.py:build", "loss": "mine.py:focal"}
    script = [*blocks("docs/pipelines.md", "python"), f"outputs = headrace.run('table', {job}).outputs"]
    subprocess.run(
        [sys.executable, write("all.py", "\n".join(script + blocks("docs/models.md", "python")))], check=True
    )


def test_the_example_component_runs():
    cli("init")
    write("steps.py", blocks("docs/writing-components.md", "python")[0])
    cli(*shlex.split(blocks("docs/writing-components.md", "sh")[0])[1:])
    assert len(Path("first.csv").read_text().splitlines()) == 11
