import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import ROOT, cli, run_json, sales, statuses, write

from headrace import Pipeline, load_model
from headrace.components import preprocess_table

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_generated_files_are_current():
    for path, text in runpy.run_path(ROOT / "docs/generate.py")["generated_files"]().items():
        assert path.read_text() == text, f"{path} is stale: run `make docs`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_pipelines_are_valid(page):
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / link if link else page
        assert target.exists(), link
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
        assert not anchor or anchor in [each.lower().replace(" ", "-") for each in headings], anchor
    for text in blocks(page, "yaml"):
        assert Pipeline.load(write("example.yaml", text)).check().steps


@pytest.mark.slow
def test_the_python_examples_run():
    cli("init")
    write("mine.py", blocks("docs/training.md", "python")[0])
    job = {"data": "customers.csv", "label": "churned", "epochs": 3, "model": "mine.py:build", "loss": "mine.py:focal"}
    script = [*blocks("docs/pipelines.md", "python"), f"outputs = headrace.run('table', {job}).outputs"]
    subprocess.run(
        [sys.executable, write("all.py", "\n".join(script + blocks("docs/models.md", "python")))], check=True
    )


def test_the_examples_of_other_sdks_run(only_loopback, capsys):
    kubeflow, _, _ = (runpy.run_path(write("example.py", text)) for text in blocks("docs/platforms.md", "python"))
    assert set(kubeflow["churn"].pipeline_spec.root.dag.tasks) == {"importer", "preprocess-table", "train"}
    said = capsys.readouterr().out
    assert (
        "{{tasks.preprocess-table.outputs.artifacts.dataset}}" in said and "Steps.preprocess-table.Processing" in said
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
    for line in blocks("README.md", "sh")[1].splitlines():
        cli(*shlex.split(line, comments=True)[1:])
    assert len(Path("scored.csv").read_text().splitlines()) == len(Path("customers.csv").read_text().splitlines())
    churn = write("churn.yaml", blocks("README.md", "yaml")[0])
    assert Path(run_json(churn, "-p", "data=customers.csv")["outputs"]["report"]).exists()


@pytest.mark.slow
def test_the_example_of_conditions_and_loops_runs():
    cli("init")
    found = statuses(run_json(write("loops.yaml", blocks("docs/pipelines.md", "yaml")[1]), "-p", "data=customers.csv"))
    assert [found[name] for name in ("each.train[1]", "score", "on_exit")] == ["ran"] * 3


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
