"""The stock pipelines, compiled and run by the stand-ins, beside a local run."""

import json
import tarfile
from pathlib import Path

import pandas as pd
import pytest
from graph_cases import TARGETS, mainly
from helpers import customers, run_json, sales
from pictures import sound_folders

JOB = ["-p", "label=income", "-p", "epochs=4", "-p", "slices=sex"]


@pytest.fixture(scope="session")
def adult(shared_data):
    return shared_data / "adult/adult.csv"


@pytest.fixture(scope="session")
def local_run():
    found = {}

    def run(pipeline, *job):
        if pipeline not in found:
            found[pipeline] = run_json(pipeline, *job)["outputs"]
        return found[pipeline]

    return run


def uploaded(site, name, content):
    site.bucket.put(name, content)
    site.bucket.put(f"{name}.old", b"not,this\n1,2\n")
    return f"{site.bucket.uri}/{name}"


@pytest.mark.parametrize("target", TARGETS)
def test_table_gives_the_local_metrics(target, site, adult, local_run):
    local = local_run("table", "-p", f"data={adult}", *JOB)
    platform = site.compile("table", "-p", f"data={uploaded(site, 'in/my data.csv', adult.read_bytes())}", *JOB)
    assert platform.run(), platform.log
    metrics = platform.output("evaluate", "metrics")
    assert metrics == pytest.approx(local["metrics"], rel=1e-4) and metrics["auc"] > 0.9
    if target == "argo":
        assert json.loads(platform.tags["tasks.preprocess.message"]) == local["shapes"]
    if target == "sagemaker":
        with tarfile.open(platform.model_archive) as archive:
            assert {"1/saved_model.pb", "1/variables/variables.index", "saved_model/saved_model.pb"} <= set(
                archive.getnames()
            )
    if target == "kfp":
        shown = platform.shown["evaluate"]
        assert shown["metrics_view"]["metadata"] == metrics
        matrix, curve = (
            shown["classification_view"]["metadata"][key] for key in ("confusionMatrix", "confidenceMetrics")
        )
        assert [each["displayName"] for each in matrix["annotationSpecs"]] == local["classes"]
        assert sum(sum(each["row"]) for each in matrix["rows"]) == local["shapes"]["test"]["labels"][0]
        assert (curve[0]["recall"], curve[-1]["recall"], curve[-1]["falsePositiveRate"]) == (0, 1, 1)
        report = platform.storage / shown["report"]["uri"].removeprefix("minio://")
        assert report.read_text().lower().startswith("<!doctype html>")


@pytest.mark.parametrize("target", mainly("sagemaker"))
def test_retrain_gives_the_local_metrics_and_promotes(site, adult, local_run):
    local = local_run("retrain", "-p", f"data={adult}", "-p", "registry=models", *JOB)
    places = [
        "-p",
        f"data={uploaded(site, 'in/adult.csv', adult.read_bytes())}",
        "-p",
        f"registry={site.bucket.uri}/models",
    ]
    platform = site.compile("retrain", *places, *JOB)
    assert platform.run(), platform.log
    assert platform.output("evaluate", "metrics") == pytest.approx(local["metrics"], rel=1e-4)
    assert platform.output("compare", "reasons") == local["reasons"]
    assert (platform.output("register", "promoted"), platform.output("register", "version")) == (True, 1)
    graphs = [name for name in site.bucket.names() if name.startswith("models/") and name.endswith("saved_model.pb")]
    assert graphs == ["models/1/saved_model.pb"]


@pytest.mark.parametrize("target", mainly("kfp"))
def test_sweep_picks_the_local_winner(site, local_run):
    customers(800).to_csv("data.csv", index=False)
    job = ["-p", "label=churned", "-p", "epochs=3", "-p", 'settings=[{"learning_rate": 1e-7}, {"batch_size": 16}]']
    local = local_run("sweep", "-p", "data=data.csv", *job)
    platform = site.compile("sweep", "-p", f"data={uploaded(site, 'data.csv', Path('data.csv').read_bytes())}", *job)
    assert platform.run(), platform.log
    assert platform.output("evaluate", "metrics") == pytest.approx(local["metrics"], rel=1e-3)


@pytest.mark.parametrize("target", mainly("argo"))
def test_a_backtest_pools_as_the_local_one_does(site, local_run):
    sales(150).to_csv("data.csv", index=False)
    job = [f"-p{each}" for each in ("label=sales", "time=day", "group=store", "known=promo", "folds=2", "epochs=2")]
    job += ["-p", "quantiles=0.1,0.9"]
    local = local_run("backtest", "-p", "data=data.csv", *job)
    platform = site.compile("backtest", "-p", f"data={uploaded(site, 'data.csv', Path('data.csv').read_bytes())}", *job)
    assert platform.run(), platform.log
    assert platform.output("evaluate", "metrics") == pytest.approx(local["metrics"], rel=0.01)


@pytest.mark.parametrize("target", ["argo"])
def test_the_images_read_sounds_that_a_table_labels(site):
    files = sorted(sound_folders("data", 6).rglob("*.*"))
    for file in files:
        site.bucket.put(f"sounds/{file.name}", file.read_bytes())
    table = "file,label\n" + "".join(f"{each.name},{each.parent.name}\n" for each in files)
    given = {"data": f"{site.bucket.uri}/sounds/", "labels": uploaded(site, "labels.csv", table.encode()), "epochs": 1}
    platform = site.compile("audio", *(f"-p{name}={value}" for name, value in given.items()))
    assert platform.run(), platform.log
    assert platform.output("preprocess", "classes") == ["a4", "c5", "falling", "rising"]


@pytest.mark.parametrize("target", mainly("azureml"))
def test_a_search_goes_on_from_a_model_with_trees_and_a_threshold(site, local_run):
    customers(800).to_csv("data.csv", index=False)
    job = ["-p", "label=churned", "-p", "algorithm=trees", "-p", "threshold=recall>=0.9"]
    earlier = Path(run_json("table", "-p", "data=data.csv", *job, "-p", "tree_args=n_estimators=5")["outputs"]["model"])
    for file in filter(Path.is_file, earlier.rglob("*")):
        site.bucket.put(f"earlier/{file.relative_to(earlier)}", file.read_bytes())
    job += ["-p", "trials=2", "-p", 'space={"tree_args.num_leaves": {"low": 2, "high": 9}}']
    local = local_run("tune", "-p", "data=data.csv", "-p", f"start_from={earlier}", *job)
    data = uploaded(site, "data.csv", Path("data.csv").read_bytes())
    platform = site.compile("tune", "-p", f"data={data}", "-p", f"start_from={site.bucket.uri}/earlier", *job)
    assert platform.run(), platform.log
    assert platform.output("evaluate", "metrics") == pytest.approx(local["metrics"], rel=1e-3)


@pytest.mark.parametrize("target", ["sagemaker"])
def test_a_prefix_brings_no_neighbour_even_when_typed_in_the_console(site, churn):
    for file in filter(Path.is_file, (churn / "model").rglob("*")):
        site.bucket.put(f"models/1/{file.relative_to(churn / 'model')}", file.read_bytes())
    site.bucket.put("models/10/manifest.json", b"{}")
    for name, rows in (("day1", 20), ("day10", 7)):
        site.bucket.put(f"{name}/part.csv", customers(rows).to_csv(index=False).encode())
    given = {"model": f"{site.bucket.uri}/models/1", "data": f"{site.bucket.uri}/day1"}
    platform = site.compile("predict", *(f"-p{name}={value}" for name, value in given.items()))
    assert f'"{given["model"]}/"' in (platform.folder / "pipeline.json").read_text()
    assert platform.run(given), platform.log
    assert len(pd.read_csv(next(Path().glob("node-*/processing/outputs/predictions/[!.]*")))) == 20


@pytest.mark.parametrize("target", ["sagemaker"])
def test_two_isolated_instances_train_as_one(site):
    customers(800).to_csv("data.csv", index=False)
    job = ["-p", "label=churned", "-p", "epochs=3"]
    local = run_json("table", "-p", "data=data.csv", *job)["outputs"]
    job += ["-p", f"data={uploaded(site, 'data.csv', Path('data.csv').read_bytes())}"]
    platform = site.compile("table", *job, "--set", "steps.train.resources.workers=2", network_isolation=True)
    assert platform.run(), platform.log
    assert "on 2 workers" in platform.log
    assert platform.output("evaluate", "metrics") == pytest.approx(local["metrics"], rel=1e-3)


@pytest.mark.parametrize("target", ["azureml"])
@pytest.mark.parametrize("key", ["export", "export/part-0.csv"])
def test_a_name_need_not_say_whether_it_is_a_file_or_a_folder(site, key):
    site.bucket.put(key.replace("export", "export.latest"), customers(200).to_csv(index=False).encode())
    Path("p.yaml").write_text(
        "params: {data: {type: uri}}\nsteps: {check: {use: validate_data, with: {data: $params.data}}}"
    )
    platform = site.compile("p.yaml", "-p", f"data={site.bucket.uri}/export.latest")
    assert platform.run() and platform.output("check", "passed"), platform.log


@pytest.mark.parametrize("target", ["azureml"])
def test_checkpoints_can_be_written_to_a_mount(site, churn):
    for file in filter(Path.is_file, (churn / "dataset").rglob("*")):
        site.bucket.put(f"v1.final/{file.relative_to(churn / 'dataset')}", file.read_bytes())
    step = {"use": "train", "with": {"dataset": f"{site.bucket.uri}/v1.final", "epochs": 2, "checkpoint_seconds": 0}}
    Path("p.yaml").write_text(
        json.dumps({"params": {"unused": {"type": "int", "default": 1}}, "steps": {"train": step}})
    )
    platform = site.compile("p.yaml")
    assert platform.run(), platform.log
    assert len(list(platform.storage.glob("train/headrace_checkpoints/*.npz"))) == 2


@pytest.mark.parametrize("target", TARGETS)
def test_a_given_test_file_reaches_preprocessing(target, site):
    rows = customers(330)
    files = {
        name: uploaded(site, f"{name}.csv", part.to_csv(index=False).encode())
        for name, part in (("a", rows[30:]), ("b", rows[:30]))
    }
    params = {"data": {"type": "uri"}, **{name: {"type": "uri", "default": None} for name in ("test_data", "val_data")}}
    step = {"use": "preprocess_table", "with": {"label": "churned", **{name: f"$params.{name}" for name in params}}}
    Path("p.yaml").write_text(json.dumps({"params": params, "steps": {"prepare": step}}))
    platform = site.compile("p.yaml", "-p", f"data={files['a']}", "-p", f"test_data={files['b']}")
    assert platform.run(), platform.log
    assert platform.output("prepare", "shapes")["test"]["labels"] == [30]
