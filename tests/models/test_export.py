import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import customers, write

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import evaluate, preprocess_table, train

pytestmark = pytest.mark.usefixtures("tf")

PLAIN_TENSORFLOW = """
import json, sys
sys.modules["headrace"] = None
import keras, pandas as pd, tensorflow as tf

folder = sys.argv[1]
rows = pd.read_csv("raw.csv")
inputs = {
    each["name"]: tf.constant(rows[each["column"]].fillna("" if each["dtype"] == "string" else float("nan")).tolist(), each["dtype"])
    for each in json.load(open(f"{folder}/manifest.json"))["inputs"]
}
outputs = tf.saved_model.load(f"{folder}/saved_model").signatures["serving_default"](**inputs)
keras.saving.load_model(f"{folder}/model.keras")
print(json.dumps([[each.decode() for each in outputs["label"].numpy()], outputs["probabilities"].numpy().tolist()]))
"""  # noqa: E501


@pytest.mark.slow
def test_plain_tensorflow_reproduces_the_evaluated_predictions_from_raw_rows(churn):
    evaluate(churn / "dataset", churn / "model", Path(), Path("report.html"))
    evaluated = pd.read_csv("predictions.csv")
    pd.read_csv(churn / "data.csv").iloc[evaluated.source_row].to_csv("raw.csv", index=False)
    script = write("serve.py", PLAIN_TENSORFLOW)
    labels, probabilities = json.loads(subprocess.check_output([sys.executable, script, churn / "model"]))
    assert labels == evaluated.prediction.tolist()
    np.testing.assert_allclose(probabilities, evaluated[["probability_gone", "probability_stayed"]], atol=1e-6)


def test_every_form_of_input_gives_the_same_predictions(churn):
    model, frame = load_model(churn / "model"), customers(40, seed=3).drop(columns="churned").iloc[:, ::-1]
    frame.to_csv("rows.csv", index=False, sep=";", decimal=".")
    expected = model.predict(frame)["probabilities"]
    dated = frame.assign(joined=pd.to_datetime(frame.joined), member=frame.member == "yes")
    for data in ("rows.csv", pl.from_pandas(frame), frame.to_dict("list"), frame.to_dict("records"), dated):
        np.testing.assert_allclose(model.predict(data)["probabilities"], expected, atol=1e-6)
    with pytest.raises(HeadraceError, match="'region' is not a column"):
        model.predict(frame.drop(columns="region"))


def test_missing_and_unseen_values_are_served(churn):
    model = load_model(churn / "model")
    rows = [dict.fromkeys(customers(1)), {**customers(1).iloc[0], "region": "moon", "joined": "soon", "größe": 1e38}]
    np.testing.assert_allclose(model.predict(rows)["probabilities"].sum(axis=1), 1, rtol=1e-5)


def test_training_and_serving_see_the_same_features_for_awkward_columns(tf):
    random, rows = np.random.default_rng(0), 600
    moments = pd.Timestamp("1965-01-01") + pd.to_timedelta(random.integers(0, 2 * 10**9, rows), "s")
    frame = pd.DataFrame(
        {
            "a b": random.normal(size=rows),
            "a_b": 1.7e9 + random.normal(size=rows).round(2),
            "A_B": random.choice([1.5, 2.5, -999], rows),
            "class": random.choice([f" w{n} " for n in range(150)], rows),
            "1st": moments.strftime("%d/%m/%Y %H:%M"),
            "日付": moments.strftime("%b %d, %Y %I:%M:%S %p"),
            "^.*$": moments.strftime("%Y-%m-%dT%H:%M:%S-03:30"),
            "*": moments.strftime("%H:%M"),
            "unknown": random.choice(["TRUE", "false", "?"], rows),
            "Zip": random.choice(["0123", "4567"], rows),
        }
    )
    frame["price"] = 5e6 + 1e5 * frame["a b"]
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "price", missing=["-999"], allow_leaks=["a b"])
    train(Path("dataset"), Path("model"), epochs=30)
    model, test = load_model("model"), load_dataset("dataset")["test"]
    raw = frame.iloc[test.source_rows]
    tensors = {each["name"]: tf.constant(raw[each["column"]].tolist(), each["dtype"]) for each in model.inputs}
    assert len(tensors) == 10
    served = tf.saved_model.load("model/saved_model").signatures["serving_default"](**tensors)["value"].numpy()
    stored = model.keras_model().predict(test.tf_dataset(), verbose=0)[:, 0]
    np.testing.assert_allclose(served, stored, atol=2)
    np.testing.assert_allclose(model.predict(raw)["value"], served, atol=0.1)
    assert np.abs(served - raw.price).mean() < 5e4  # original units


@pytest.mark.parametrize("classes", [[2, 10], [False, True], ["no", "yes"]])
def test_labels_come_back_as_they_were_given(classes):
    frame = customers(200)[["Body Mass (g)", "churned"]]
    frame["churned"] = np.where(frame.churned == "gone", *classes)
    frame.to_csv("data.csv", index=False)
    assert json.dumps(preprocess_table(Path("data.csv"), Path("dataset"), "churned").classes) == json.dumps(classes)
    train(Path("dataset"), Path("model"), epochs=10)
    assert (load_model("model").predict(frame)["label"] == frame.churned).mean() > 0.6


def test_a_process_loads_the_same_small_model_once_and_notices_any_change(churn, tf, monkeypatch):
    rows = customers(20)
    expected = load_model(churn / "model").predict(rows)["probabilities"]
    shutil.copytree(churn / "model", "copy")
    with monkeypatch.context() as patch:
        patch.delattr(tf.saved_model, "load")
        np.testing.assert_array_equal(load_model("copy").predict(rows)["probabilities"], expected)

    (variables,) = Path("copy/saved_model/variables").glob("*.data-*")
    variables.write_bytes(bytes(variables.stat().st_size))
    with pytest.raises(HeadraceError, match="is damaged"):
        load_model("copy").predict(rows)


def test_a_model_whose_asset_has_changed_is_loaded_again(churn, tf, monkeypatch):
    shutil.copytree(churn / "model", "copy")
    loads = []
    monkeypatch.setattr(tf.saved_model, "load", lambda path, load=tf.saved_model.load: loads.append(path) or load(path))
    for words in ("north", "north", "south"):
        write("copy/saved_model/assets/words.txt", words)
        load_model("copy").predict(customers(20))
    assert len(loads) == 2


def test_a_model_that_draws_random_numbers_starts_afresh_each_time_it_is_loaded():
    write(
        "own.py",
        """
        import keras

        class AlwaysDrops(keras.layers.Dropout):
            def call(self, values, training=False):
                return super().call(values, training=True)

        def build(encoded, units):
            return keras.layers.Dense(units)(AlwaysDrops(0.5)(encoded))
        """,
    )
    rows = pd.DataFrame({"x": np.random.default_rng(0).random(100), "y": np.arange(100) / 7})
    rows.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y")
    train(Path("dataset"), Path("model"), model_fn="own.py:build", epochs=1)
    model = load_model("model")
    first = model.predict(rows)["value"]
    assert (model.predict(rows)["value"] != first).any()
    np.testing.assert_array_equal(load_model("model").predict(rows)["value"], first)
