"""The gate promotes nothing on evidence that cannot be right, and loses no decision rule."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import customers, run_json, snapshots

from headrace import load_dataset, load_model
from headrace.components import compare_models, preprocess_table, register_model, train, validate_data

pytestmark = pytest.mark.usefixtures("tf", "quick_models")
SOUND = {"num_iterations": 30, "learning_rate": 0.15, "num_leaves": 6}
OVERFITTED = {"num_iterations": 8, "learning_rate": 1, "num_leaves": 255, "min_data_in_leaf": 1}


def retrain(frame, trees=SOUND, preprocessing=(), gate=(), stock=False, **training):
    """The verdict on a model of this table, which then goes live if it may. The `stock` trees take far longer."""
    folder = Path(f"run-{len(list(Path().glob('run-*')))}")
    folder.mkdir()
    frame.to_csv(folder / "data.csv", index=False)
    preprocess_table(folder / "data.csv", folder / "dataset", "y", **dict(preprocessing))
    algorithm = {"algorithm": "trees", "tree_args": trees} if stock else {"algorithm": "booster", "model_args": trees}
    train(folder / "dataset", folder / "model", **algorithm, **training)
    return judge(folder, **dict(gate))


def judge(folder, **gate):
    compare_models(folder / "dataset", folder / "model", "registry", folder / "verdict", folder / "report", **gate)
    register_model(folder / "model", folder / "verdict", "registry")
    return json.loads((folder / "verdict").read_text())


def measurements(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 4)).round(3), columns=[*"abcd"])
    return frame.assign(y=np.where(1.2 * frame.a + random.logistic(size=rows) > 0, "yes", "no"))


def test_swapped_labels_are_not_promoted_unless_the_user_means_it():
    frame = measurements(2_000)
    assert retrain(frame)["promote"]
    verdict = retrain(frame.replace({"y": {"yes": "no", "no": "yes"}}))
    assert not verdict["promote"] and "the labels seem swapped" in verdict["reasons"][0]
    assert judge(Path("run-1"), check_live=False)["promote"]


def test_two_swapped_classes_among_many_are_named():
    frame = measurements(2_000)
    frame["y"] = pd.qcut(frame.a + frame.b / 10, 6, labels=[*"uvwxyz"]).astype(str)
    retrain(frame)
    verdict = retrain(frame.replace({"y": {"v": "w", "w": "v"}}))
    assert not verdict["promote"] and re.search("seem swapped.*'v' for 'w'", verdict["reasons"][0])


def test_a_label_in_another_unit_is_not_promoted():
    frame = measurements(2_000)
    frame["y"] = 50 + 10 * frame.a + 5 * frame.pop("b")
    retrain(frame, stock=True)
    verdict = retrain(frame.assign(y=frame.y * 100), stock=True)
    assert not verdict["promote"] and "another unit" in verdict["reasons"][0]


def test_a_live_model_that_remembers_slightly_changed_rows_is_not_believed():
    frame = measurements(4_000)
    assert retrain(frame, OVERFITTED, {"val_size": 0})["promote"]
    moved = frame[[*"abcd"]] + np.random.default_rng(1).normal(0, 0.02, (len(frame), 4))
    verdict = retrain(moved.round(3).assign(y=frame.y))
    assert not verdict["promote"] and re.search("far above its recorded.*set `id`", verdict["reasons"][0])


@pytest.mark.parametrize("how", ["found", "time", "test_data"])
def test_with_drift_the_newer_model_wins_on_the_same_customers(how):
    def month_by_month(months):
        frame = snapshots(months, 400).drop(columns="number")
        if how != "test_data":
            return retrain(frame, preprocessing={"time": "month", "group": "customer"} if how == "time" else {})
        frame[-400:].to_csv("latest.csv", index=False)
        return retrain(frame[:-400], preprocessing={"test_data": Path("latest.csv"), "group": "customer"})

    assert month_by_month(4)["promote"]
    verdict = month_by_month(10)
    assert verdict["promote"] and verdict["examples"] == (400 if how == "test_data" else 800)
    assert verdict["metrics"]["auc"] > verdict["live_metrics"]["auc"] + 0.1


def test_only_what_is_newer_than_both_models_is_compared():
    frame = snapshots(10, 200).drop(columns="number")
    retrain(frame, preprocessing={"test_size": 0.1})
    assert retrain(frame, preprocessing={"test_size": 0.3}, seed=1)["examples"] == 200
    at_random = retrain(frame, preprocessing={"time": "none"})
    assert not at_random["promote"] and "Set `time` to month" in at_random["reasons"][0]


def test_a_live_model_of_single_rows_is_compared_on_new_customers():
    people = measurements(1_500).assign(customer_id=[f"C{number}" for number in range(1_500)])
    frame = people.loc[people.index.repeat(4)]
    frame = frame.assign(d=np.random.default_rng(1).normal(size=len(frame)))
    retrain(frame[:2_000], OVERFITTED, {"group": "none", "val_size": 0})
    verdict = retrain(frame)
    assert verdict["promote"] and verdict["live_metrics"]["auc"] < 0.7


def test_a_threshold_carries_over_and_a_candidate_without_one_is_refused():
    frame = measurements(2_000)
    retrain(frame, threshold="recall>=0.9", positive="yes", stock=True)
    verdict = retrain(frame, gate={"margin": 0.5})
    assert not verdict["promote"] and "recall>=0.9, and the candidate has no `threshold`" in verdict["reasons"][0]

    settings = validate_data(Path("run-0/data.csv"), Path("profile"), Path("report"), "registry").live_settings
    assert retrain(frame, gate={"margin": 0.5}, defaults=settings, seed=1, stock=True)["metrics"]["recall"] > 0.85
    retrain(frame, defaults=settings, costs={"no": 3}, stock=True)
    assert load_model("run-3/model").manifest["decision"]["threshold"] == 0.75


@pytest.mark.slow
def test_retrain_keeps_the_live_costs():
    customers(800).to_csv("data.csv", index=False)
    job = ["retrain", "-p", "data=data.csv", "-p", "label=churned", "-p", "registry=registry", "-p", "epochs=8"]
    assert run_json(*job, "-p", "costs=gone=9")["outputs"]["promoted"]
    decision = load_model(run_json(*job)["outputs"]["model"]).manifest["decision"]
    assert decision["costs"] == {"gone": 9, "stayed": 1}


def test_the_figures_of_the_comparison_add_up():
    frame = measurements(3_000)
    retrain(frame)
    verdict = retrain(frame, preprocessing={"seed": 1})
    assert verdict["left_out"]
    for name, other in (("baseline", verdict["baseline"]), ("live", verdict["live_metrics"])):
        assert verdict["leads"][name]["size"] == pytest.approx(verdict["metrics"]["auc"] - other["auc"])


def test_what_a_model_keeps_for_the_gate_does_not_depend_on_a_column_of_few_values():
    frame = measurements(1_000)
    kept = []
    for seed in (1, 2):
        sensitive = frame.assign(diagnosis=np.random.default_rng(seed).choice([*"pqrstu"], len(frame)))
        retrain(sensitive)
        (file,) = Path(f"run-{seed - 1}/model").glob("*.npy")
        kept.append(sorted(map(tuple, np.load(file)[:-1].T)))  # the last row is the split
    assert kept[0] == kept[1]
    # Each mark of a column stands for several of its values.
    assert len({marks[0] for marks in kept[0]}) < frame.a.nunique() / 2


def test_a_table_of_few_values_is_compared_by_the_rule_of_its_split():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.integers(0, 10, (5_000, 6)), columns=[*"abcdef"])
    frame["y"] = frame.a + random.normal(0, 3, len(frame)) > 4.5
    retrain(frame[:4_000], OVERFITTED, {"val_size": 0})
    assert not list(Path("run-0/model").glob("*.npy"))
    assert retrain(frame)["examples"] == len(load_dataset("run-1/dataset")["test"])
    verdict = retrain(frame, preprocessing={"seed": 1})
    tested = [load_dataset(f"run-{run}/dataset")["test"].source_rows for run in (1, 2)]
    assert verdict["examples"] == len(np.intersect1d(*tested))
