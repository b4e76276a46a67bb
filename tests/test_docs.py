import os
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, cli, run_json, sales, statuses, write
from pages import assert_printed, blocks_of, follow

from headrace import Pipeline, load_model
from headrace.components import preprocess_table

PATTERNS = runpy.run_path(ROOT / "docs/site_pages.py")["PAGES"]
PAGES = [page.relative_to(ROOT) for pattern in PATTERNS for page in sorted(ROOT.glob(pattern))]


def blocks(page, language):
    return [each.text for each in blocks_of(page) if each.language == language]


def test_generated_files_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["generated_files"]().items():
        assert path.read_text() == text, f"{path} is stale: run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=str)
def test_links_lead_somewhere_and_pipelines_are_valid(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", (ROOT / page).read_text()):
        target = (ROOT / page).parent / link if link else ROOT / page
        assert target.exists(), link
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], (
            anchor
        )
    for block in blocks_of(page):
        if block.language == "yaml" and not block.file:  # a page that names its files is followed as a whole
            assert Pipeline.load(write("example.yaml", block.text)).check().steps


def test_the_manual_s_index_lists_every_page():
    index = (ROOT / "docs/README.md").read_text()
    pages = [page.relative_to("docs") for page in PAGES if page.parts[0] == "docs" and page.name != "README.md"]
    assert [page for page in pages if f"({page})" not in index] == []


def test_make_quality_says_how_to_get_its_data():
    done = subprocess.run(
        ["make", "-C", ROOT, "quality", f"DATA={Path().absolute()}"],
        capture_output=True,
        text=True,
        env={"PATH": os.environ["PATH"]},
    )
    assert done.returncode and "adult/adult.csv\n  adult.data from https://" in done.stderr


@pytest.mark.slow
def test_the_python_examples_run():
    cli("init")
    write("mine.py", blocks("docs/training.md", "python")[0])
    job = {"data": "customers.csv", "label": "churned", "epochs": 3, "model": "mine.py:build", "loss": "mine.py:focal"}
    script = [*blocks("docs/pipelines.md", "python"), f"outputs = headrace.run('table', {job}).outputs"]
    subprocess.run(
        [sys.executable, write("all.py", "\n".join(script + blocks("docs/models.md", "python")))], check=True
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", ["algorithms", "decisions", "platforms", "retraining", "scaling", "training"])
def test_the_commands_run(page):
    cli("init")
    for line in blocks(f"docs/{page}.md", "sh")[0].splitlines():
        cli(*shlex.split(line)[1:])


@pytest.mark.slow
def test_the_commands_for_series_run():
    sales(200, 14).rename(columns={"promo": "promotion"}).to_csv("sales.csv", index=False)
    for line in "".join(blocks("docs/series.md", "sh")).splitlines():
        short = [] if " predict " in line else ["-p", "epochs=2", "-p", "test_size=0.35"]
        cli(*shlex.split(line)[1:], *short)
    assert Path("next.csv").read_text().splitlines()[0] == blocks("docs/series.md", "text")[0].splitlines()[0]


@pytest.mark.slow
def test_the_readme_can_be_followed():
    """CI itself runs its two commands, and here the demo's output is compared."""
    two_commands, output, *_ = blocks_of("README.md")
    script = (ROOT / ".ci/run").read_text().splitlines()
    assert all(line.partition("#")[0].strip() in script for line in two_commands.text.splitlines())
    demo = subprocess.run(["make", "-C", ROOT, "demo"], capture_output=True, text=True, check=True)
    assert_printed(output, demo.stderr)
    follow("README.md", skip=2)
    assert len(Path("scored.csv").read_text().splitlines()) == len(Path("customers.csv").read_text().splitlines())


@pytest.mark.slow
def test_the_example_of_conditions_and_loops_runs():
    cli("init")
    found = statuses(run_json(write("loops.yaml", blocks("docs/pipelines.md", "yaml")[1]), "-p", "data=customers.csv"))
    assert [found[name] for name in ("each.train[1]", "score", "on_exit")] == ["ran"] * 3


@pytest.mark.slow
def test_the_example_of_a_scikit_learn_model_runs(churn):
    step = runpy.run_path(write("fit.py", blocks("docs/own-models.md", "python")[0]))["fit"]
    frame = pd.read_csv(churn / "data.csv").drop(columns="joined")
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "churned")
    step(Path("dataset"), Path("model"))
    assert (load_model("model").predict(frame)["label"] == frame.churned).mean() > 0.8


def test_the_example_component_runs():
    cli("init")
    write("steps.py", blocks("docs/writing-components.md", "python")[0])
    cli(*shlex.split(blocks("docs/writing-components.md", "sh")[0])[1:])
    assert len(Path("first.csv").read_text().splitlines()) == 11
