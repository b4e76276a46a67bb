import json
import subprocess
import sys
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import pytest
from helpers import customers

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import evaluate, preprocess_series, preprocess_table, train

pytestmark = pytest.mark.usefixtures("tf")
DATASET, MODEL = Path("dataset"), Path("model")

ONLY_TENSORFLOW = """
import gc, json, sys
gc.disable()
sys.modules.update(dict.fromkeys(["headrace", "lightgbm", "matplotlib", "pandas", "scipy", "sklearn"]))
import tensorflow as tf

raw = {name: tf.constant(values) for name, values in json.load(sys.stdin).items()}
answers = []
for folder in sys.argv[1:]:
    outputs = tf.saved_model.load(f"{folder}/saved_model").signatures["serving_default"](**raw)
    answers.append(outputs.get("probabilities", outputs.get("value")).numpy().tolist())
print(json.dumps(answers))
"""
CLASS_COUNTS = [0, 2, 3]


def shops(rows, seed=0):
    """`gappy` has gaps in training and `whole` has none. `shop` has more categories than trees keep apart."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "gappy": np.where(random.random(rows) < 0.2, np.nan, random.normal(size=rows).round(2)),
            "whole": random.integers(-5, 50, rows).astype(float),
            "town": random.choice([*"abcdefghijkl", ""], rows),
            "shop": [f"s{each}" for each in random.zipf(1.05, rows) % 1_500],
        }
    )
    effects = frame.gappy.fillna(2) + frame.whole % 3 + frame.town.isin([*"adf", ""]) + frame.shop.str.endswith("1")
    return frame.assign(y=effects + random.normal(size=rows) / 3)


def scored(**settings):
    Path("evaluation").mkdir(exist_ok=True)
    return evaluate(DATASET, MODEL, Path("evaluation"), Path("report"), **settings).metrics


@pytest.fixture(scope="module")
def forests(tmp_path_factory, tf):
    """New rows, and for each number of classes a model's folder and what TensorFlow alone makes of those rows."""
    models = []
    for classes in CLASS_COUNTS:
        folder = tmp_path_factory.mktemp("forests")
        frame = shops(9_000)
        frame["y"] = pd.qcut(frame.y, classes, labels=[*"xyz"][:classes]) if classes else frame.y
        frame.to_csv(folder / "data.csv", index=False)
        preprocess_table(folder / "data.csv", folder / DATASET, "y")
        train(folder / DATASET, folder / MODEL, algorithm="trees", learning_rate=0.3)
        models.append(folder / MODEL)

    new = shops(1_500, seed=1).drop(columns="y")
    new.loc[::7, "whole"], new.loc[::5, "town"], new.loc[::11, "shop"], new.loc[::13, "whole"] = np.nan, "new", "", 1e9
    command = [sys.executable, "-c", ONLY_TENSORFLOW, *models]
    answers = json.loads(subprocess.check_output(command, input=json.dumps(new.to_dict("list")), text=True))
    return new, dict(zip(CLASS_COUNTS, zip(models, answers, strict=True), strict=True))


@pytest.mark.parametrize("classes", CLASS_COUNTS)
def test_the_exported_forests_give_lightgbm_s_own_predictions(forests, classes):
    new, by_classes = forests
    folder, served = by_classes[classes]
    model = load_model(folder)
    stored = []
    for feature in model.manifest["dataset"]["features"]:
        if slots := feature.get("slots"):
            stored.append(
                (new[feature["name"]].astype("float32").astype(float) - slots[0]["center"]) / slots[0]["scale"]
            )
        else:
            codes = {"": 1} | {word: code for code, word in enumerate(feature["vocabulary"][:1_022], 2)}
            stored.append(new[feature["name"]].map(codes).fillna(0))
    columns = np.column_stack(stored).astype(np.float32)
    raw = sum(
        lightgbm.Booster(model_file=folder / "lightgbm" / each["files"][0]).predict(columns, raw_score=True)
        * each["weight"]
        for each in model.manifest["training"]["forests"]
    )
    if classes:
        logits = model.info.decision.calibrated(np.column_stack([raw * 0, raw]) if classes == 2 else raw)
        expected = np.exp(logits) / np.exp(logits).sum(axis=1, keepdims=True)
    else:
        expected = raw * model.info.dataset.label.std + model.info.dataset.label.mean
    np.testing.assert_allclose(served, expected, atol=1e-5)
    assert np.std(served) > 0.2


def test_auto_says_what_each_part_scored_and_serves_their_blend(churn, said):
    (validation,) = train(churn / "dataset", MODEL, algorithm="auto", epochs=1, learning_rate=1e-6)
    training = load_model(MODEL).manifest["training"]
    assert training["weights"]["trees"] > 0.8 and training["scores"]["trees"] > training["scores"]["network"]
    assert f"validation AUC: network {training['scores']['network']:.4g}, trees " in said[-1]
    Path("evaluation").mkdir()
    metrics = evaluate(churn / "dataset", MODEL, Path("evaluation"), Path("report"), split="validation").metrics
    assert metrics["auc"] == pytest.approx(training["scores"]["blend"], abs=1e-4)
    assert metrics["loss"] <= validation["loss"] + 1e-5
    assert "Learning curve: trees" in Path("report").read_text()


@pytest.mark.parametrize("algorithm", ["trees", "auto"])
def test_trees_forecast_a_trend_beyond_the_range_that_they_saw(algorithm):
    steps = np.arange(900)
    pd.DataFrame({"y": steps * 2.0 + 10 * (steps % 4 == 0), "phase": [f"p{each % 4}" for each in steps]}).to_csv(
        "data.csv", index=False
    )
    preprocess_series(Path("data.csv"), DATASET, "y", lookback=6, horizon=2)
    quick = {"learning_rate": 0.3, "num_iterations": 60}
    train(DATASET, MODEL, algorithm=algorithm, tree_args=quick, **({"epochs": 2} if algorithm == "auto" else {}))
    assert scored()["rmse"] < 0.7  # the last value is off by about 8


def test_the_same_seed_gives_the_same_trees_and_tree_args_are_lightgbm_s(churn):
    arguments = {"num_leaves": 3, "n_estimators": 5}
    for name in ("one", "two"):
        train(churn / "dataset", Path(name), algorithm="trees", tree_args=arguments)
    assert load_model("one").fingerprint == load_model("two").fingerprint
    booster = lightgbm.Booster(model_file="one/lightgbm/0.txt")
    assert {each["num_leaves"] for each in booster.dump_model()["tree_info"]} == {3} and booster.num_trees() <= 5
    with pytest.raises(HeadraceError, match="of algorithm 'trees', holds no Keras model"):
        load_model("one").keras_model()


@pytest.mark.parametrize("algorithm", ["trees", "auto"])
def test_a_tiny_table_without_a_validation_split_is_learnt(algorithm):
    pd.DataFrame({"x": np.arange(40) / 7, "y": ["low"] * 20 + ["high"] * 20}).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), DATASET, "y", val_size=0)
    assert train(DATASET, MODEL, algorithm=algorithm).validation == {}
    assert list(load_model(MODEL).predict({"x": [0.1, 5.4]})["label"]) == ["low", "high"]
    assert load_model(MODEL).predict({"x": []})["probabilities"].shape == (0, 2)


def test_trees_follow_the_sample_weights():
    frame = pd.DataFrame({"x": np.random.default_rng(0).random(2_000), "y": [0.0, 10.5] * 1_000, "w": [9, 1] * 1_000})
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), DATASET, "y", "regression", weight="w")
    train(DATASET, MODEL, algorithm="trees")
    assert load_model(MODEL).predict(frame)["value"].mean() == pytest.approx(1.05, abs=0.2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "trees", "tree_args": {"machines": "a:1"}}, "cannot set 'machines'"),
        ({"algorithm": "trees", "tree_args": {"num_leaves": 1}}, "LightGBM cannot fit the trees: .*num_leaves"),
        ({"algorithm": "trees", "model_args": {"a": 1}}, "`model_args` does not work with the algorithm trees"),
        ({"tree_args": {"num_leaves": 4}}, "`tree_args` does not work with the algorithm network"),
    ],
)
def test_settings_that_trees_cannot_follow_are_refused(churn, settings, message):
    with pytest.raises(HeadraceError, match=message):
        train(churn / "dataset", MODEL, **settings)


def test_too_many_classes_are_refused_for_trees_and_left_to_the_network_by_auto(said):
    customers(1_500).assign(churned=[f"c{at % 201}" for at in range(1_500)]).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), DATASET, "churned")
    with pytest.raises(HeadraceError, match="trees take up to 200 classes, tags or steps ahead, and there are 201"):
        train(DATASET, MODEL, algorithm="trees")
    train(DATASET, MODEL, algorithm="auto", epochs=1)
    assert any("the network is all of the model" in line for line in said)
    assert len(load_model(MODEL).predict(load_dataset(DATASET)["test"].rows())["label"]) > 100


def test_a_forest_stops_once_the_classes_are_told_apart():
    sizes = np.random.default_rng(0).uniform(size=300) + np.arange(300) % 3 * 2
    pd.DataFrame({"size": sizes, "y": np.arange(300) % 3}).to_csv("t.csv", index=False)
    preprocess_table(Path("t.csv"), DATASET, "y")
    train(DATASET, MODEL, algorithm="trees", tree_args={"learning_rate": 0.1})
    (forest,) = load_model(MODEL).manifest["training"]["forests"]
    assert forest["rounds"][-1] == 121 and scored(importance=False)["accuracy"] == 1
