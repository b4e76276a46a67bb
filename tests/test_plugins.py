import csv
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
from importlib.metadata import EntryPoint
from pathlib import Path

import pytest
from helpers import ROOT, cli, run_json, write
from pages import copy_recipe, follow
from servers import started

import headrace.extensions
from headrace import plugins

BIN = Path(sys.executable).parent
OTHERS = """
import json

import numpy as np
import polars as pl

from headrace.extensions import Algorithm, Fitted, Metric, Outcome, Profile, Target, Task, TensorInfo, Terms, Training


class Median(Algorithm):
    def fit(self, dataset, kind, settings, folder):
        (folder / "median.txt").write_text(str(np.median(dataset["train"].labels)))
        outputs = [TensorInfo(name="value", dtype="float64", shape=[None])]
        return Fitted(Training(settings=settings.recorded()), outputs, {})

    def load(self, folder, info):
        value = float((folder / "median.txt").read_text())
        return lambda batch: {"value": np.full(len(batch[info.inputs[0].name]), value)}

    def weights(self, folder, info):
        return folder / "median.txt"


class Misses(Outcome):
    primary = Metric("miss", "Miss", lower_is_better=True)
    metrics, baseline_name = (primary,), "always zero"

    def __init__(self, split, said):
        super().__init__(split)
        self.said = said

    def terms(self, chosen=slice(None), said=None):
        misses = abs(self.split.labels - (self.said if said is None else said))[chosen]
        terms = {"count": np.ones(len(misses)), "miss": misses}
        return Terms(terms, lambda sums: {"miss": sums["miss"] / sums["count"]})

    def baseline_terms(self, chosen=slice(None)):
        return self.terms(chosen, 0)

    def columns(self):
        return {"said": self.said}


class Guessing(Task):
    loss = last_layer = outputs = None  # no network learns it

    def columns(self, batch):
        return pl.DataFrame({"guess": batch["value"]})

    def outcome(self, split, classes, batches):
        return Misses(split, np.concatenate([batch["value"] for batch in batches]))


class QueueProfile(Profile):
    queue: str = "default"


class Listing(Target):
    profile_type = QueueProfile
    client = None

    def render(self, program, schedule):
        jobs = {job.name: [job.use, job.plan.dump()] for job in program.jobs.values()}
        return {"jobs.json": json.dumps({"queue": program.profile.queue, "jobs": jobs})}
"""


@pytest.fixture
def others(monkeypatch):
    write("site/others.py", OTHERS)
    write("site/others-1.dist-info/METADATA", "Name: others\nVersion: 1\n")
    points = {
        "models": "median = others:Median",
        "tasks": "guessing = others:Guessing",
        "targets": "listing = others:Listing",
    }
    write("site/others-1.dist-info/entry_points.txt", "".join(f"[headrace.{k}]\n{v}\n" for k, v in points.items()))
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))


def test_every_name_for_plug_ins_exists_and_is_documented():
    page = (ROOT / "docs/plugins.md").read_text()
    for name in headrace.extensions.__all__:
        assert getattr(headrace.extensions, name) is not None and f"`{name}`" in page, name


@pytest.mark.slow
def test_the_example_package_adds_a_kind_and_a_store(monkeypatch):
    page = copy_recipe("plugin")
    install = [BIN / "uv", "pip", "install", "--quiet", "--python", sys.executable, "--no-build-isolation"]
    subprocess.run([*install, "--target", "site", "."], check=True)
    for source in [*Path().glob("headrace_dna*")]:  # so that only the installed copy is found
        shutil.rmtree(source)
    monkeypatch.setenv("PYTHONPATH", str(Path("site").absolute()))
    follow(page)

    monkeypatch.setenv("SQLITE_STORE_FOLDER", os.getcwd())
    (version,) = json.loads(cli("models", "list", "sqlite://models/dna", "--json").stdout)
    assert version["data"]["kind"] == "dna" and version["metrics"]["auc"] > 0.95
    truth = re.findall(r">\w+ (\w+)", Path("genes.fasta").read_text())
    said = [row["prediction"] for row in csv.DictReader(Path("scored.csv").read_text().splitlines())]
    assert sum(one == other for one, other in zip(truth, said, strict=True)) > 0.95 * len(truth)
    (report,) = Path(".headrace").glob("runs/*/evaluate/report.html")
    assert "Classifying sequences by class" in report.read_text() and "By length" in report.read_text()

    with started("sqlite://models/dna") as server:
        first = "".join(Path("genes.fasta").read_text().split(">")[1].splitlines()[1:])
        assert server.predict([first])["label"] == said[:1]
        assert "field 'sequence' of example 1 must hold text" in server.refusal({"instances": [{"sequence": 3}]})

    model = next(Path(".headrace").glob("runs/*/train/model"))
    monkeypatch.delenv("PYTHONPATH")
    said = cli("step", "predict", "--model", model, "--data", "genes.fasta", "--predictions", "x.csv", code=1).stderr
    assert "data of kind 'dna' is not known here. Install the package that adds it" in said


@pytest.mark.slow
def test_a_package_adds_a_model_and_a_task(others):
    write("data.csv", "x,y\n" + "".join(f"{n / 7},{100.5 + n % 3 * (n % 5)}\n" for n in range(200)))
    cli("step", "preprocess_table", "--data", "data.csv", "--label", "y", "--dataset", "dataset")
    manifest = Path("dataset/manifest.json")
    manifest.write_text(manifest.read_text().replace('"regression"', '"guessing"'))
    write(
        "p.yaml",
        """
        steps:
          train: {use: train, with: {dataset: dataset, algorithm: median}}
          evaluate: {use: evaluate, with: {dataset: dataset, model: $train.model}}
          compare: {use: compare_models, with: {dataset: dataset, model: $train.model, registry: registry}}
        outputs: {metrics: $evaluate.metrics, promote: $compare.promote, model: $train.model, verdict: $compare.verdict}
        """,
    )
    dataset, outputs = headrace.load_dataset("dataset"), run_json("p.yaml")["outputs"]
    median = statistics.median(dataset["train"].labels)
    assert outputs["metrics"] == {"miss": pytest.approx(abs(dataset["test"].labels - median).mean())}
    assert outputs["promote"]
    flags = ["--model", outputs["model"], "--verdict", outputs["verdict"], "--registry", "registry"]
    cli("step", "register_model", *flags)
    cli("step", "predict", "--model", "registry", "--data", "data.csv", "--predictions", "guesses.csv")
    assert Path("guesses.csv").read_text().split() == ["guess", *[str(median)] * 200]


def test_a_package_adds_a_target(others):
    write("site.yaml", "target: listing\nqueue: nightly\n")
    cli("compile", "sweep", "--profile", "site.yaml", "-o", "out")
    compiled = json.loads(Path("out/jobs.json").read_text())
    assert compiled["queue"] == "nightly" and {"preprocess", "train", "select", "evaluate"} < set(compiled["jobs"])
    write("data.csv", "x,y\n" + "".join(f"{n / 7},{n % 2}\n" for n in range(200)))
    use, plan = compiled["jobs"]["preprocess"][0], json.dumps({"target": "listing"})
    cli("step", use, "--headrace.plan", plan, "--data", "data.csv", "--label", "y", "--dataset", "dataset")
    assert headrace.load_dataset("dataset").classes == [0, 1]
    write("site.yaml", "target: argo\nqueue: nightly\n")
    assert (
        "'queue' is a key for listing" in cli("compile", "table", "--profile", "site.yaml", "-o", "out", code=2).stderr
    )


def test_a_user_s_component_is_not_hidden_by_a_stock_one_of_its_name(monkeypatch):
    theirs = EntryPoint("import_model", "theirs:step", "headrace.components")
    ours = plugins.installed("components")["import_model"]
    for entries in ([theirs, ours], [ours, theirs]):
        monkeypatch.setattr(plugins, "_every_entry_point", entries.copy)
        assert plugins.installed.__wrapped__("components")["import_model"] is theirs
