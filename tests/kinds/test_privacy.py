"""Models, profiles and reports hold no value that only a few rows have. Every byte of them is searched."""

import json
import re
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from headrace import load_dataset, load_model
from headrace.components import compare_models, evaluate, preprocess_images, preprocess_table, train, validate_data

CARD = "4929123456781234"
DIAGNOSIS = "fibrodysplasia"
STRAY = "ask-mallory"
COPIED = "zanzibar"
LARGEST, SMALLEST = 9_876_543.25, 1_234.125
ROWS = 600


def patients():
    """A table with something private planted in a few rows of each column."""
    random = np.random.default_rng(0)
    is_ill = random.random(ROWS) < 0.5
    frame = pd.DataFrame(
        {
            "email": [f"person{number}@example.org" for number in random.permutation(ROWS)],
            "diagnosis": random.choice(["asthma", "diabetes", "none"], ROWS),
            "note": np.where(is_ill, "feels poorly today", "feels fine today").astype(object),
            "salary": random.normal(50_000, 5_000, ROWS).round(2),
            "weight": random.normal(80, 10, ROWS).round(1).astype(object),
            "is_ill": is_ill ^ (random.random(ROWS) < 0.1),
        }
    )
    frame.loc[:3, "note"] += f" and paid by card {CARD}"
    frame.loc[4:7, "diagnosis"] = DIAGNOSIS
    frame.loc[8:9, "salary"] = LARGEST, SMALLEST
    frame.loc[10, "weight"] = STRAY
    frame.loc[11, ["diagnosis", "note"]] = COPIED, f"back from {COPIED}"
    return pd.concat([frame[:12], frame.loc[[11] * 9], frame[12:]], ignore_index=True)


def every_byte(path):
    """The content of a file or of all that a folder holds, with archives unpacked."""
    if path.is_dir():
        return b"".join(map(every_byte, sorted(path.iterdir())))
    if not zipfile.is_zipfile(path):
        return path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        return b"".join(map(archive.read, archive.namelist()))


def assert_holds_nothing_planted(path):
    content = every_byte(path)
    words = [CARD, DIAGNOSIS, STRAY, COPIED, "@example", "9876543", "9,876,543", "9.87654e", "1234.12"]
    assert [word for word in words if word.encode() in content] == []
    assert struct.pack("<d", LARGEST) not in content


@pytest.fixture(scope="module")
def clinic(tmp_path_factory, tf):
    """The planted rows come first, so all of them are trained on."""
    folder = tmp_path_factory.mktemp("clinic")
    patients().to_csv(folder / "data.csv", index=False)
    types = {"note": "text", "email": "category"}
    preprocess_table(folder / "data.csv", folder / "dataset", "is_ill", types=types, shuffle=False)
    train(folder / "dataset", folder / "network", epochs=8)
    train(folder / "dataset", folder / "trees", algorithm="trees", tree_args={"num_iterations": 20})
    return folder


@pytest.mark.parametrize("algorithm", ["network", "trees"])
def test_a_model_holds_no_rare_value_and_still_learns(clinic, algorithm):
    assert STRAY in "".join(load_dataset(clinic / "dataset").manifest["warnings"])
    assert_holds_nothing_planted(clinic / algorithm)
    assert b"diabetes" in every_byte(clinic / algorithm)
    frame = patients()[500:]
    assert (load_model(clinic / algorithm).predict(frame)["label"] == frame.is_ill).mean() > 0.8


def test_no_stored_statistic_is_one_row_s_cell(clinic):
    salaries = patients().salary
    (feature,) = (
        each for each in load_model(clinic / "trees").manifest["dataset"]["features"] if each["name"] == "salary"
    )
    (slot,) = feature["slots"]
    edges = json.loads((clinic / "trees/profile.json").read_text())["columns"]["salary"]["edges"]
    stored = [slot["center"], *slot["quantiles"], *edges]
    assert not set(stored) & set(salaries)
    assert 30_000 < min(stored) < 42_000 and 58_000 < max(stored) < 70_000
    assert slot["center"] == pytest.approx(50_000, abs=1_000) and slot["scale"] == pytest.approx(5_000, rel=0.15)
    largest_as_stored = (LARGEST - slot["center"]) / slot["scale"]
    in_forests = map(float, re.findall(rb"\d+\.\d+", every_byte(clinic / "trees/lightgbm")))
    assert not any(number == pytest.approx(largest_as_stored, rel=1e-5) for number in in_forests)


def test_the_dataset_still_gives_its_rare_values_back(clinic):
    training = load_dataset(clinic / "dataset")["train"]
    features, _ = training.to_pandas()
    for name in ("email", "diagnosis", "note"):
        assert list(features[name]) == list(patients()[name][training.source_rows])


def test_evaluations_and_verdicts_name_no_rare_value(clinic):
    """Here the planted rows are tested on."""
    patients()[::-1].to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "is_ill", types={"note": "text"}, shuffle=False)
    Path("out").mkdir()
    slices = ["email", "diagnosis", "salary", "note"]
    evaluate(Path("dataset"), clinic / "trees", Path("out"), Path("out/report.html"), slices, importance=False)
    compare_models(
        Path("dataset"), clinic / "trees", "registry", Path("out/verdict.json"), Path("out/gate.html"), slices=slices
    )
    assert_holds_nothing_planted(Path("out"))
    result = json.loads(Path("out/manifest.json").read_text())
    names = {column: [each["value"] for each in rows] for column, rows in result["slices"].items()}
    assert set(names["diagnosis"]) == {"asthma", "diabetes", "none", "(2 others)"}
    assert len(names["email"]) == 1 and len(names["salary"]) == 5
    assert all(sum(each["examples"] for each in rows) == result["examples"] for rows in result["slices"].values())


def test_a_data_check_names_new_categories_only_if_many_rows_have_them(clinic):
    frame = patients()
    frame.loc[100:199, "diagnosis"] = "measles"
    frame.assign(weight=frame.email).to_csv("new.csv", index=False)
    Path("out").mkdir()
    result = validate_data(
        Path("new.csv"), Path("out/profile.json"), Path("out/report.html"), str(clinic / "trees"), fail=False
    )
    Path("out/findings").write_text(repr(result))
    assert_holds_nothing_planted(Path("out"))
    assert "column 'weight' was a number and is now a category" in result.problems
    assert any("unseen categories" in text and text.endswith("such as 'measles'") for text in result.warnings)


def test_what_one_customer_has_in_many_rows_is_still_rare():
    customer = np.arange(1_600) % 200
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "customer": customer,
            "employer": np.where(customer < 30, [f"firm-of-{number}" for number in customer], "the state"),
            "income": 1_000.25 + customer**2,
            "spent": random.random(len(customer)),
            "left": random.random(len(customer)) < 0.5,
        }
    )
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "left", group="customer")
    validate_data(Path("data.csv"), Path("profile.json"), Path("report.html"), group="customer")
    assert validate_data(Path("data.csv"), Path("rows.json"), Path("rows.html"), group="none").passed
    assert "firm-of" not in Path("report.html").read_text() + Path("rows.html").read_text()
    features = json.dumps(load_dataset("dataset").manifest["features"])
    for text in (features, Path("dataset/train/profile.json").read_text(), Path("profile.json").read_text()):
        assert "the state" in text and "firm-of" not in text
        assert not set(map(float, re.findall(r"\d+\.\d+", text))) & set(frame.income)


def test_rare_categories_share_codes_that_any_guess_gets_too(tf):
    """Each product has three training rows and a price of its own."""
    random = np.random.default_rng(0)
    names = np.array([f"Ürün {number}" for number in range(300)])
    product = np.tile(np.arange(300), 4)
    frame = pd.DataFrame({"product": names[product], "noise": random.random(1_200)})
    frame = frame.assign(price=random.normal(size=300)[product] + frame.noise / 10)
    frame.to_csv("data.csv", index=False)
    options = {"types": {"product": "category"}, "shuffle": False, "test_size": 0.25, "val_size": 0}
    preprocess_table(Path("data.csv"), Path("dataset"), "price", **options)
    train(Path("dataset"), Path("model"), epochs=15)
    assert "rün".encode() not in every_byte(Path("model"))
    model, test = load_model("model"), load_dataset("dataset")["test"]
    predicted = model.predict(test.rows())["value"]
    assert np.corrcoef(predicted, test.labels)[0, 1] > 0.5
    np.testing.assert_allclose(model.keras_model()(test.features).numpy().ravel(), predicted, atol=1e-4)

    def answers(products):
        (outputs,) = model.predict_batches([{"product": np.array(products, object), "noise": np.zeros(300)}])
        return outputs["value"].round(4)

    assert list(answers([name.upper() for name in names])) == list(answers(names))
    assert np.isin(answers([f"guess {number}" for number in range(300)]), answers(names)).mean() > 0.75


def test_a_model_goes_on_learning_its_categories_from_a_batch_in_which_they_are_rare(tf):
    def prepare(rows_each, name):
        shop = np.tile(np.arange(40), rows_each)
        noise = np.random.default_rng(rows_each).random(len(shop))
        frame = pd.DataFrame({"shop": [f"shop {number}" for number in shop], "noise": noise, "sold": shop + noise})
        frame.to_csv("data.csv", index=False)
        options = {"types": {"shop": "category"}, "allow_leaks": ["shop"], "shuffle": False, "val_size": 0}
        preprocess_table(Path("data.csv"), Path(name), "sold", **options)
        return frame

    settings = {"algorithm": "trees", "tree_args": {"num_iterations": 40, "learning_rate": 0.3, "min_data_in_leaf": 1}}
    prepare(50, "large")
    train(Path("large"), Path("first"), **settings)
    frame = prepare(4, "small")
    train(Path("small"), Path("second"), start_from="first", **settings)
    assert np.abs(load_model("second").predict(frame)["value"] - frame.sold).mean() < 1


def test_a_table_too_small_to_list_any_category_still_trains(tf):
    Path("data.csv").write_text("colour,ripe\n" + "red,yes\ngreen,no\nblue,no\npink,yes\n" * 4)
    preprocess_table(Path("data.csv"), Path("dataset"), "ripe", shuffle=False, val_size=0, test_size=0.25)
    train(Path("dataset"), Path("model"), algorithm="trees", tree_args={"num_iterations": 2})
    assert len(load_model("model").predict({"colour": ["red", "black"]})["label"]) == 2


def test_a_report_of_images_names_no_file(tf):
    random = np.random.default_rng(0)
    for number in range(30):
        path = Path("scans", "ab"[number % 2], f"patient-{number}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(random.integers(0, 255, (8, 8, 3), np.uint8)).save(path)
    Path("scans/a/patient-broken.png").write_bytes(bytes(16))
    preprocess_images(Path("scans"), Path("dataset"), size=8, max_unusable=0.1)
    Path("small.py").write_text(
        "import keras\ndef build(x, units):\n    return keras.layers.Dense(units)(keras.layers.Flatten()(x))\n"
    )
    train(Path("dataset"), Path("model"), epochs=1, model_fn="small.py:build", augment="none")
    evaluate(Path("dataset"), Path("model"), Path(), Path("report.html"))
    assert "source row" in Path("report.html").read_text()
    assert b"patient-" not in b"".join(map(every_byte, map(Path, ("model", "report.html", "manifest.json"))))
