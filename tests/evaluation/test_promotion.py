"""compare_models, register_model, the registry and predict."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import boto3
import numpy as np
import pandas as pd
import pytest
from botocore.client import BaseClient
from helpers import cli, customers, in_process, likeliest_terms, run_json, statuses
from pictures import colour_folders, mask_folders, tones
from PIL import Image
from threadpoolctl import threadpool_limits

from headrace import HeadraceError, components, load_dataset, load_model
from headrace.components import compare_models, predict, preprocess_table, register_model, select_model, train
from headrace.evaluation.bootstrap import paired_lead
from headrace.extensions import Metric
from headrace.storage.registry import Registry
from headrace.tasks.regression.outcome import regression_terms

pytestmark = pytest.mark.usefixtures("tf", "quick_models")


def compare(folder, model="model", name="verdict.json", **rules):
    found = compare_models(folder / "dataset", folder / model, "registry", Path(name), Path("report.html"), **rules)
    return found, json.loads(Path(name).read_text())


def promote(folder, model="model", **rules):
    compare(folder, model, **rules)
    return register_model(folder / model, Path("verdict.json"), "registry")


@pytest.fixture(scope="module")
def weak(churn):
    """Beside `model`: one that has barely learnt."""
    train(churn / "dataset", churn / "weak", epochs=1, learning_rate=3e-4)
    return churn


@pytest.mark.parametrize(
    ("metric", "examples", "grouped"),
    [("accuracy", 40, False), ("auc", 300, False), ("rmse", 300, False), ("rmse", 300, True)],
)
def test_an_equally_good_candidate_is_promoted_no_more_often_than_stated(metric, examples, grouped):
    random, groups = np.random.default_rng(1), np.arange(examples) % 6 if grouped else None

    def terms(truth, noise):
        said = truth + noise * (random.normal(size=examples) + (random.normal(size=6)[groups] if grouped else 0))
        if metric == "rmse":
            return regression_terms(truth, said)
        chance = 1 / (1 + np.exp(-said))
        return likeliest_terms((truth > 0).astype(int), np.stack([1 - chance, chance], axis=1))

    def promotions(noise, trials):
        truths = random.normal(size=(trials, examples))
        return np.mean(
            [
                paired_lead(
                    Metric(metric, "", metric == "rmse"), terms(truth, noise), terms(truth, 1), groups, 0.05
                ).is_above(0)
                for truth in truths
            ]
        )

    with threadpool_limits(1, "blas"):  # whose threads would wait for each other far longer than a small product takes
        assert promotions(1, 500) <= 0.05
        assert promotions(0.05, 30) > 0.6


def test_a_better_model_replaces_the_live_one_and_can_be_rolled_back(weak, tf):
    assert promote(weak, "weak") == (True, 1)
    assert promote(weak, "weak") == (False, 1)
    assert promote(weak) == (True, 2)
    assert promote(weak, "weak") == (False, 2)
    assert tf.saved_model.load("registry/2").signatures["serving_default"] and Path("registry/2/variables").is_dir()
    assert in_process("models", "rollback", "registry") == (0, "Version 3 is live: the model of version 1.\n")
    assert load_model("registry").fingerprint == load_model(weak / "weak").fingerprint
    first, second, third = json.loads(in_process("models", "list", "registry", "--json")[1])
    assert second["metrics"]["auc"] > first["metrics"]["auc"] == third["metrics"]["auc"] and third["live"]
    assert second["data"]["fingerprint"] and second["parameters"]["epochs"] == 6 and second["code"]["headrace"]
    assert "version 2, which was rolled back" in compare(weak)[0].reasons[0]
    assert compare(weak, check_live=False)[0].promote
    assert "no model was live" in cli("models", "rollback", "registry", code=1).stderr


def test_margin_floors_and_slices(weak):
    promote(weak)
    assert compare(weak, "weak", margin=0.4)[0].promote and not compare(weak, "weak", margin=0.001)[0].promote
    for rules, reason in [
        ({"floors": {"auc": 0.99}}, "misses its limit of 0.99"),
        ({"floors": {"loss": 0.01}}, "misses its limit"),
        ({"slices": ["region"], "slice_drop": 0}, "where region is"),
        ({"slices": ["member"], "slice_floor": 0.99}, "where member is"),
    ]:
        found, _ = compare(weak, "weak", margin=0.4, **rules)
        assert not found.promote and reason in found.reasons[0]


def test_rows_that_the_live_model_trained_on_are_left_out_even_when_the_columns_change(churn):
    promote(churn)
    preprocess_table(churn / "data.csv", Path("dataset"), "churned", drop=["member"])
    train(Path("dataset"), Path("model"), algorithm="booster")
    unseen = np.isin(load_dataset("dataset")["test"].source_rows, load_dataset(churn / "dataset")["test"].source_rows)
    verdict = compare(Path())[1]
    assert (verdict["examples"], verdict["left_out"]) == (unseen.sum(), (~unseen).sum())


def test_a_first_model_must_beat_the_baseline():
    frame = customers(1_500)
    frame.assign(churned=np.random.default_rng(0).permutation(frame.churned)).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "churned")
    train(Path("dataset"), Path("model"), algorithm="booster")
    assert promote(Path()) == (False, 0) and not Path("registry").exists()
    assert "not shown to beat the trivial baseline" in Path("report.html").read_text()


def test_of_two_runs_at_once_one_goes_live_and_the_other_says_so(weak, said):
    models = ["model", "weak"]
    for name in models:
        compare(weak, name, f"{name}.json")
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(lambda name: register_model(weak / name, Path(f"{name}.json"), "registry"), models))
    assert sorted(results) == [(False, 1), (True, 1)] and any("went live after the comparison" in each for each in said)
    winner = models[results.index((True, 1))]
    assert load_model("registry").fingerprint == load_model(weak / winner).fingerprint
    assert register_model(weak / winner, Path(f"{winner}.json"), "registry") == (True, 1)  # as a retry would
    assert not list(Path("registry/_incoming").iterdir())
    with pytest.raises(HeadraceError, match="not about this model"):
        register_model(weak / "weak", Path("model.json"), "registry")


@pytest.mark.parametrize("moment", ["_versions/", "_versions/1.json$"], ids=["first_write", "last_write"])
def test_one_of_two_runs_wins_on_a_server_that_ignores_conditional_writes(weak, moto, monkeypatch, moment):
    """As MinIO did, by minio/minio pull request 19681. The rival runs just before one of the other run's writes."""
    registry = "s3://bucket/models"
    promoted = {}
    call = BaseClient._make_api_call

    def register(name):
        promoted[name] = False
        promoted[name] = register_model(weak / name, Path(f"{name}.json"), registry)[0]

    def ignoring(client, operation, request):
        if operation == "PutObject" and re.search(moment, request["Key"]) and "weak" not in promoted:
            try:
                register("weak")
            except HeadraceError as error:
                assert "another writer has claimed it" in str(error)
        return call(client, operation, {name: value for name, value in request.items() if name != "IfNoneMatch"})

    boto3.client("s3").create_bucket(Bucket="bucket")
    for name in ("model", "weak"):
        compare(weak, name, f"{name}.json")
    monkeypatch.setattr(BaseClient, "_make_api_call", ignoring)
    monkeypatch.setattr("random.uniform", lambda *_: 0)  # for the pauses
    register("model")
    assert sorted(promoted.values()) == [False, True]
    assert load_model(registry).fingerprint == load_model(weak / max(promoted, key=promoted.get)).fingerprint
    records = boto3.client("s3").list_objects_v2(Bucket="bucket", Prefix="models/_versions/")["Contents"]
    assert [record["Key"] for record in records] == ["models/_versions/1.json"]


def test_a_writer_that_dies_after_going_live_loses_nothing(weak, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Registry, "settle", lambda *_: 1 / 0)
        promote(weak, "weak")
    assert (
        not Path("registry/1").exists() and load_model("registry").fingerprint == load_model(weak / "weak").fingerprint
    )
    assert promote(weak) == (True, 2) and Path("registry/1/saved_model.pb").is_file()


def test_predict_keeps_the_order_whatever_the_file_looks_like(churn):
    fresh = customers(9_000, seed=3).assign(id=[f"{number:05}" for number in range(9_000)]).drop(columns="churned")
    expected = load_model(churn / "model").predict(fresh)
    european = fresh[fresh.columns[::-1]].assign(joined=pd.to_datetime(fresh.joined).dt.strftime("%d.%m.%Y"))
    european.to_csv("new.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    for format, read in (("csv", lambda path: pd.read_csv(path, dtype={"id": str})), ("parquet", pd.read_parquet)):
        assert predict(churn / "model", Path("new.csv"), Path("out"), Path("masks"), ["ID"], format).rows == 9_000
        made = read("out")
        assert made.id.tolist() == fresh.id.tolist() and made.prediction.tolist() == expected["label"].tolist()
        np.testing.assert_allclose(made.probability_gone, expected["probabilities"][:, 0], atol=1e-6)
    fresh.drop(columns="region").to_csv("new.csv", index=False)
    with pytest.raises(HeadraceError, match=r"'region' is not a column of new\.csv"):
        predict(churn / "model", Path("new.csv"), Path("out"), Path("masks"))


def waves(path):
    steps = np.arange(700)
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=700), "sales": np.sin(steps) + steps % 3})
    frame.sample(frac=1, random_state=0).to_csv(path, index=False)
    return path


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "make", "options"),
    [
        ("series", waves, {"label": "sales", "time": ["day"], "lookback": 8}),
        ("images", colour_folders, {"size": 16}),
        ("masks", mask_folders, {}),
        ("arrays", tones, {}),
    ],
)
def test_the_other_kinds_are_compared_registered_and_predicted(kind, make, options):
    data = Path(make("data"))
    getattr(components, f"preprocess_{kind}")(data, Path("dataset"), **options, test_size=0.35)
    train(Path("dataset"), Path("model"), epochs=12, patience=0)
    assert promote(Path()) == (True, 1)
    assert not compare(Path())[0].promote and compare(Path())[1]["leads"]["live"]["size"] == 0
    predict(Path("registry"), data, Path("out.csv"), Path("masks"), ["sales"] if kind == "series" else [])
    made = pd.read_csv("out.csv")
    if kind == "series":
        made = made.assign(day=pd.read_csv(data).day).sort_values("day")
        assert made.prediction.isna().tolist() == [True] * 7 + [False] * 693
        assert (made.prediction.shift() - made.sales).abs().mean() < 0.3
    elif kind == "masks":
        ours, true = (
            np.asarray(Image.open(path)) > 0
            for path in (Path("masks", made.prediction[0]), sorted(data.glob("masks/*"))[0])
        )
        assert (ours == true).mean() > 0.9
    else:
        truth = made.file.str.partition("/")[0] if kind == "images" else pd.read_csv(data).label
        assert (made.prediction == truth).mean() > 0.9


@pytest.mark.slow
def test_the_stock_pipelines_never_take_the_registry_from_the_cache(churn):
    job = [
        "retrain",
        "-p",
        f"data={churn / 'data.csv'}",
        "-p",
        "label=churned",
        "-p",
        "registry=my [models]",
        "-p",
        "epochs=2",
    ]
    assert run_json(*job)["outputs"]["promoted"] is True
    again = run_json(*job)
    assert again["outputs"]["promoted"] is False
    assert [name for name, status in statuses(again).items() if status == "ran"] == ["validate", "compare", "register"]
    shutil.copy(churn / "data.csv", "new.csv")
    made = run_json("predict", "-p", "model=my [models]", "-p", "data=new.csv")
    assert (
        made["steps"]["predict"]["reason"] == "reads a registry"
        and len(pd.read_csv(made["outputs"]["predictions"]).prediction) == 3_000
    )


def test_what_an_interrupted_writer_left_is_cleared_by_the_next(churn):
    Path("registry/_incoming/0123abcd/variables").mkdir(parents=True)
    assert promote(churn) == (True, 1) and not list(Path("registry/_incoming").iterdir())


def test_select_model_picks_the_best_and_opens_each_model_once(weak, monkeypatch):
    opened = []
    work = import_module("headrace.components.select_model.work")
    monkeypatch.setattr(work, "load_model", lambda folder: opened.append(folder) or load_model(folder))
    models = [weak / "weak", weak / "model", weak / "weak"]
    position, _, scores = select_model(weak / "dataset", models, Path("chosen"))
    assert position == 1 and scores[0] == scores[2] < scores[1] and opened == models
    assert load_model("chosen").fingerprint == load_model(weak / "model").fingerprint
