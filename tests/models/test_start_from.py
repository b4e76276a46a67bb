import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import customers, run_json, statuses
from training_runs import weights

from headrace import HeadraceError, Pipeline, load_dataset, load_model
from headrace.components import compare_models, preprocess_table, train

pytestmark = pytest.mark.usefixtures("tf")
DATASET, MODEL = Path("dataset"), Path("model")
STANDING_STILL = {"epochs": 1, "learning_rate": 1e-12}


def later(seed=0, change=lambda frame: frame, **settings):
    """Other rows, with other statistics, another order of columns and of categories, and a new category."""
    frame = customers(1_500, seed=5).iloc[:, ::-1]
    frame["größe"] *= 3
    frame.loc[:500, "region"] = "west"
    frame.loc[501:550, "region"] = "east"
    change(frame).to_csv("later.csv", index=False)
    preprocess_table(Path("later.csv"), DATASET, "churned", seed=seed, **settings)


def validation_loss(model):
    """The cross-entropy of a model on the dataset's raw validation rows."""
    rows = load_dataset(DATASET)["validation"].rows()
    probabilities = model.predict(rows)["probabilities"]
    labels = [model.classes.index(label) for label in rows["churned"]]
    return -np.log(probabilities[np.arange(len(rows)), labels]).mean()


def test_a_network_goes_on_from_its_weights_in_its_own_encoding_twice_over(churn):
    later()
    first = load_model(churn / "model")
    assert first.info.decision.scale == 1
    (validation,) = train(DATASET, MODEL, start_from=churn / "model", **STANDING_STILL)
    assert validation_loss(first) == pytest.approx(validation["loss"], rel=1e-3)
    train(DATASET, Path("third"), start_from=MODEL, **STANDING_STILL)
    third = load_model("third")
    assert third.info.dataset.features == first.info.dataset.features != load_dataset(DATASET).info.features
    np.testing.assert_allclose(weights("third"), weights(churn / "model"), atol=1e-6)
    assert str(churn) not in Path("model/manifest.json").read_text()

    # The gate must know that it has learnt the first model's rows too.
    preprocess_table(churn / "data.csv", Path("reseeded"), "churned", seed=1)
    compare_models(Path("reseeded"), churn / "model", "third", Path("verdict"), Path("report"))
    tested = [load_dataset(folder)["test"].source_rows for folder in ("reseeded", churn / "dataset")]
    compared = json.loads(Path("verdict").read_text())["examples"]
    assert 0.8 * len(np.intersect1d(*tested)) < compared <= len(np.intersect1d(*tested))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["trees", "auto"])
def test_new_trees_are_added_to_the_old_ones(churn, algorithm):
    settings = {"algorithm": algorithm, **({"epochs": 2} if algorithm == "auto" else {})}
    train(churn / "dataset", Path("first"), tree_args={"num_iterations": 8}, **settings)
    later()
    (continued,) = train(DATASET, MODEL, start_from=Path("first"), tree_args={"num_iterations": 8}, **settings)
    (afresh,) = train(DATASET, Path("afresh"), tree_args={"num_iterations": 8}, **settings)
    assert continued["loss"] < afresh["loss"] - 0.01
    assert Path("model/lightgbm/0.txt").read_text() == Path("first/lightgbm/0.txt").read_text()
    assert Path("model/lightgbm/1.txt").is_file()


def test_text_and_fewer_classes_are_coded_as_the_earlier_model_codes_them():
    def notes(rows, kinds, seed):
        random = np.random.default_rng(seed)
        kind = random.choice(kinds, rows)
        filler = (" ".join(random.choice(list("abcdefgh")[seed:], 6)) for _ in kind)
        pd.DataFrame({"note": [f"{a} {b}" for a, b in zip(kind, filler, strict=True)], "kind": kind}).to_csv(
            "notes.csv", index=False
        )

    notes(600, ["ant", "bee", "cow"], 0)
    preprocess_table(Path("notes.csv"), Path("old"), "kind")
    train(Path("old"), Path("first"), epochs=20)
    notes(300, ["bee", "cow"], 2)
    preprocess_table(Path("notes.csv"), DATASET, "kind")
    (validation,) = train(DATASET, MODEL, start_from=Path("first"), **STANDING_STILL)
    assert validation["accuracy"] == 1 and load_model(MODEL).classes == ["ant", "bee", "cow"]


@pytest.mark.parametrize(
    ("pipeline", "data", "params"),
    [
        ("forecast", "series.csv", {"label": "y", "lookback": 4, "horizon": 2}),
        ("images", "images", {}),
        ("segmentation", "masks", {}),
        ("arrays", "arrays/list.csv", {}),
        ("table", "table.csv", {"label": "churned"}),
    ],
)
def test_each_kind_goes_on_from_a_released_model(pipeline, data, params, released):
    earlier = load_model(released["retrain" if pipeline == "table" else pipeline]["model"])
    Pipeline.load(pipeline).check().steps["preprocess"].component(Path(data).absolute(), DATASET, **params)
    own = {"model_fn": earlier.info.training.settings["model_fn"]}
    train(DATASET, MODEL, start_from=earlier.folder, precision="float32", **own, **STANDING_STILL)
    for then, now in zip(
        earlier.keras_model().get_weights(), load_model(MODEL).keras_model().get_weights(), strict=True
    ):
        np.testing.assert_allclose(now, then, atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="member"), "needs the column 'member'"),
        (lambda frame: frame.assign(extra=frame.größe**2), "has no input for extra. Name it in `drop`"),
        (lambda frame: frame.assign(member=frame.größe), "type of 'member' is boolean, and here it is number"),
        (lambda frame: frame.assign(churned=["gone", "stayed", "paused"] * 500), "has no output for paused"),
    ],
)
def test_data_that_the_encoding_does_not_fit_is_refused(churn, change, message):
    later(change=change)
    with pytest.raises(HeadraceError, match=message):
        train(DATASET, MODEL, start_from=churn / "model")


def test_a_test_split_that_the_earlier_model_learnt_from_is_refused(churn):
    preprocess_table(churn / "data.csv", DATASET, "churned", seed=1)
    with pytest.raises(HeadraceError, match=r"has learnt from 4\d\d of the \d+ test examples"):
        train(DATASET, MODEL, start_from=churn / "model")
    with pytest.raises(HeadraceError, match="is of the algorithm network, and not trees"):
        train(churn / "dataset", MODEL, start_from=churn / "model", algorithm="trees")


@pytest.mark.slow
def test_retrain_starts_from_whatever_version_is_live():
    customers(2_000).to_csv("data.csv", index=False)
    job = ["retrain", "-p", "data=data.csv", "-p", "label=churned", "-p", "registry=models", "-p", "margin=0.2"]
    job += ["-p", "epochs=1"]
    runs = [run_json(*job, *more) for more in ([], ["-p", "start_from=models"], ["-p", "start_from=models"])]
    assert [each["outputs"]["version"] for each in runs] == [1, 2, 3] and statuses(runs[2])["train"] == "ran"
    losses = [each["outputs"]["metrics"]["loss"] for each in runs]
    assert losses[2] < losses[1] < losses[0]
