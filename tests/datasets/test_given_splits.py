"""The user's own split and sample weights, for each kind."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import customers, run_json
from pictures import colour_folders, discs, mask_folders, save, tones
from sklearn import metrics as reference

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import (
    compare_models,
    evaluate,
    preprocess_arrays,
    preprocess_images,
    preprocess_masks,
    preprocess_series,
    preprocess_table,
    train,
    validate_data,
)

ROWS = customers(600).assign(name=[f"c{number}" for number in range(600)])
TRAIN, VALIDATION, TEST = ROWS[:400], ROWS[400:450], ROWS[450:]


def put(name, frame):
    (path := Path(name)).parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(path) if name.endswith(".parquet") else frame.to_csv(path, index=False)
    return path


def names(split, **options):
    return load_dataset("dataset")[split].rows(["name"])["name"].to_list()


def test_given_files_are_the_splits_and_nothing_is_fitted_on_them():
    test = TEST.assign(region="nowhere")
    given = {"test_data": put("b/data.parquet", test), "val_data": put("c/data.csv", VALIDATION)}
    preprocess_table(put("a/data.csv", TRAIN), Path("dataset"), "churned", **given)
    dataset = load_dataset("dataset")
    assert (names("test"), names("validation")) == (list(TEST.name), list(VALIDATION.name))
    assert len(dataset["train"]) == 400 and dataset["test"].source_rows.tolist() == list(range(150))
    assert "nowhere" not in json.dumps(dataset.manifest["features"])


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("train.csv", "test.csv"),
        ("churn_Train_2024.csv", "churnTest.parquet"),
        ("training/train/part-0.csv", "training/test/part-0.csv"),
        ("split=train/0.parquet", "split=test/0.parquet"),
        ("train-00000-of-00001.parquet", "validation-00000-of-00001.parquet"),
    ],
)
def test_a_folder_s_own_split_is_honoured_unless_the_user_merges_it(train, test, said):
    put(f"data/{train}", ROWS[:450]), put(f"data/{test}", TEST)
    preprocess_table(Path("data"), Path("dataset"), "churned")
    assert names("test") == list(TEST.name) and 20 < len(names("validation")) < 70
    assert any("names of the files give the split" in line for line in said)
    preprocess_table(Path("data"), Path("dataset"), "churned", split="none")
    assert set(names("test")) & set(TRAIN.name)


def test_a_file_named_train_is_no_split_by_itself():
    put("data/train.csv", TRAIN), put("data/bus.csv", TEST)
    preprocess_table(Path("data"), Path("dataset"), "churned")
    assert load_dataset("dataset").manifest["split"]["by"] == "key"


def test_a_column_gives_the_split_and_may_be_derived():
    frame = ROWS.assign(part=["Train"] * 400 + [" val"] * 50 + ["TEST"] * 150)
    preprocess_table(put("data.csv", frame), Path("dataset"), "churned", split="part")
    assert (names("test"), names("validation")) == (list(TEST.name), list(VALIDATION.name))
    assert load_dataset("dataset").manifest["left_out"]["part"] == "the split"
    late = {"part": "CASE WHEN joined >= DATE '2022-01-01' THEN 'test' ELSE 'train' END"}
    preprocess_table(put("data.csv", ROWS), Path("dataset"), "churned", split="part", derive=late)
    assert names("test") == list(ROWS.name[ROWS.joined >= "2022"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda: {"split": "region"}, "split 'region' holds '\\w+' in row 1. It takes train"),
        (lambda: {"split": "region", "test_data": put("t.csv", TEST)}, "not both"),
        (lambda: {"test_data": put("t.csv", TEST.drop(columns="churned"))}, "test_data/t.csv .* lacks churned"),
        (lambda: {"test_data": put("t.csv", TEST[:0])}, "`test_data` has a header but no rows"),
        (lambda: {"test_data": put("t.csv", TEST.assign(churned=TEST.churned + " again"))}, "spelt alike"),
        (lambda: {"weight": "größe"}, "weight 'größe' is missing in row"),
        (lambda: {"weight": "w", "derive": {"w": '4000 - "Body Mass (g)"'}}, "weight 'w' is -\\d"),
        (lambda: {"weight": "region"}, "'region' cannot be read as number"),
    ],
)
def test_a_split_or_a_weight_that_cannot_be_used_is_named(options, message):
    with pytest.raises(HeadraceError, match=message):
        preprocess_table(put("data.csv", TRAIN), Path("dataset"), "churned", **options())


@pytest.mark.parametrize(("change", "fate"), [({}, "Their copies are not learnt"), ({"größe": 99}, "They are kept")])
def test_rows_and_groups_on_both_sides_are_reported(change, fate, said):
    test = put("test.csv", pd.concat([TEST, TRAIN[:6].assign(**change)]))
    preprocess_table(put("data.csv", TRAIN), Path("dataset"), "churned", test_data=test, group="name")
    (both,) = (line for line in said if "both sides" in line)
    assert len(names("test")) == 156
    assert "6 test rows (3.8%)" in both and "row 151" in both and fate in both


@pytest.mark.slow
def test_adult_is_scored_on_exactly_its_test_file(shared_data):
    frame = pd.read_csv(shared_data / "adult/adult.csv")
    label = frame.columns[-1]
    put("train.csv", frame[:-9_000]), put("test.csv", test := frame[-9_000:])
    result = run_json(
        "table", "-p", "data=train.csv", "-p", "test_data=test.csv", "-p", f"label={label}", "-p", "epochs=1"
    )
    scored = pd.read_csv(Path(result["outputs"]["evaluation"], "predictions.csv"))
    assert list(scored.source_row) == list(range(9_000)) and list(scored.label) == list(test[label].str.strip())
    assert any("found on both sides" in each for each in result["steps"]["preprocess"]["warnings"])


@pytest.mark.slow
def test_a_retrain_on_a_given_split_is_compared_on_all_of_it(tf):
    data, test = put("data.csv", TRAIN), put("test.csv", TEST)
    preprocess_table(data, Path("dataset"), "churned", test_data=test, derive={"heavy": '"Body Mass (g)" > 4000'})
    train(Path("dataset"), Path("live"), epochs=1)
    assert validate_data(data, Path("p"), Path("r"), "live", test_data=test)[:3] == (True, [], [])
    preprocess_table(put("data.csv", ROWS[:450]), Path("dataset"), "churned", test_data=test)
    train(Path("dataset"), Path("model"), epochs=1)
    compare_models(Path("dataset"), Path("model"), "live", Path("verdict"), Path("report"))
    verdict = json.loads(Path("verdict").read_text())
    assert verdict["examples"] == 150 and verdict["live_metrics"]
    preprocess_table(put("data.csv", ROWS[:550]), Path("dataset"), "churned", test_data=test)
    learnt = [load_dataset("dataset")[split].source_rows.max() for split in ("train", "validation")]
    assert max(learnt) == 449  # the later rows are in the test file


SERIES = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=200), "y": np.sin(np.arange(200))})


@pytest.mark.parametrize("time", [["day"], []])
def test_a_series_is_tested_on_every_given_row_and_looks_back_into_training(time):
    put("data/train.csv", SERIES[:150]), put("data/test.csv", SERIES[150:])
    preprocess_series(Path("data"), Path("dataset"), "y", lookback=5, time=time)
    dataset = load_dataset("dataset")
    np.testing.assert_allclose(dataset["test"].labels[:], SERIES.y[150:])
    np.testing.assert_allclose(dataset["validation"].labels[:][-1], SERIES.y[149])


def test_a_series_whose_splits_overlap_in_time_is_refused():
    with pytest.raises(HeadraceError, match="train and test rows of a series overlap"):
        test = put("test.csv", SERIES[140:])
        preprocess_series(put("data.csv", SERIES[:150]), Path("dataset"), "y", 5, time=["day"], test_data=test)


def test_arrays_images_and_masks_take_a_test_folder():
    test = tones("other", 12, store=lambda array: array + 1)
    assert preprocess_arrays(tones("clips"), Path("arrays"), test_data=test).shapes["test"]["labels"] == [12]
    assert np.nanmin(load_dataset("arrays")["test"].features) == 1
    found = preprocess_images(colour_folders("photos"), Path("images"), test_data=colour_folders("more", 4, seed=1))
    assert found.shapes["test"]["labels"] == [8] and found.shapes["validation"]["labels"] == [4]
    for folder, layout in (("a", "{kind}/{split}"), ("b", "{split}/{kind}")):
        for number in range(12):
            for kind, pixels in zip(("images", "masks"), discs(number), strict=True):
                place = layout.format(kind=kind, split="test" if number < 5 else "train")
                save(f"{folder}/{place}/{number}.png", pixels)
        assert preprocess_masks(Path(folder), Path("masks")).shapes["test"]["labels"][0] == 5
    found = preprocess_masks(Path("b/train"), Path("masks"), test_data=mask_folders("c", 7))
    assert found.shapes["test"]["labels"][0] == 5  # two are copies of training images


def test_weights_decide_what_is_learnt_and_are_in_every_metric(tf):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.normal(size=3_000), "w": random.choice([0.1, 9], 3_000, p=[0.7, 0.3])})
    frame["y"] = (frame.x + random.normal(size=3_000) / 2) * np.where(frame.w > 1, 1, -1)  # the few heavy rows rise
    frame["up"] = frame.y > 0
    for label, other in (("y", "up"), ("up", "y")):
        preprocess_table(put("data.csv", frame), Path(label), label, drop=[other], weight="w")
        train(Path(label), Path(f"{label}-model"), epochs=6)
        metrics, beats = evaluate(Path(label), Path(f"{label}-model"), Path(), Path("report.html"))
        scored = pd.read_csv("predictions.csv")
        weighed = {"sample_weight": frame.w[scored.source_row]}
        assert beats and [each["column"] for each in load_model(f"{label}-model").inputs] == ["x"]
        if label == "y":
            expected = {
                "rmse": reference.root_mean_squared_error(scored.label, scored.prediction, **weighed),
                "mae": reference.mean_absolute_error(scored.label, scored.prediction, **weighed),
                "r2": reference.r2_score(scored.label, scored.prediction, **weighed),
            }
        else:
            expected = {
                "auc": reference.roc_auc_score(scored.label, scored.probability_True, **weighed),
                "accuracy": reference.accuracy_score(scored.label, scored.prediction, **weighed),
                "loss": reference.log_loss(scored.label, scored.probability_True, **weighed),
            }
            recall = json.loads(Path("manifest.json").read_text())["by_class"][1]["recall"]
            assert recall == pytest.approx(reference.recall_score(scored.label, scored.prediction, **weighed))
        assert {name: metrics[name] for name in expected} == pytest.approx(expected, rel=1e-4)


def test_a_window_and_an_array_have_their_row_s_weight():
    preprocess_series(put("data.csv", SERIES.assign(w=range(200))), Path("dataset"), "y", 5, weight="w")
    test = load_dataset("dataset")["test"]
    assert test.weights.tolist() == test.source_rows.tolist()
    manifest = tones("clips")
    put(str(manifest), pd.read_csv(manifest).assign(w=range(90), part=["test"] * 9 + ["train"] * 81))
    preprocess_arrays(manifest, Path("arrays"), weight="w", split="part")
    assert load_dataset("arrays")["test"].weights.tolist() == list(range(9))
