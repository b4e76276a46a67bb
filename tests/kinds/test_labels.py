"""A label means what its writer meant: its classes, their spellings, and whether it has classes at all."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headrace import HeadraceError, load_dataset
from headrace.components import compare_models, evaluate, preprocess_table, train

ROWS = 600
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, 3)).round(3)
FEW_TREES = {"algorithm": "trees", "tree_args": {"num_iterations": 30, "learning_rate": 0.15}}


def prepare(labels, name="y", features=X, folder="dataset", **options):
    frame = pd.DataFrame(features, columns=[*"abc"])
    frame.assign(**{name: np.resize(labels, len(frame))}).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path(folder), name, **options)
    return load_dataset(folder)


def stored_labels(dataset):
    rows = np.concatenate([dataset[split].source_rows for split in dataset.shapes])
    labels = np.concatenate([dataset[split].labels for split in dataset.shapes])[np.argsort(rows)]
    return [dataset.classes[code] for code in labels] if dataset.classes else labels


@pytest.mark.parametrize(
    "meanings",
    [
        {"Yes": "yes", "yes": "yes", "No": "no", "no": "no"},
        {"Y": "yes", "yes": "yes", "1": "yes", "N": "no", "no": "no", "0": "no"},
        {">50K": ">50K", ">50K.": ">50K", "<=50K": "<=50K", "<=50K.": "<=50K"},
        {"not spam": "not spam", "Not  Spam": "not spam", "not_spam": "not spam", "spam": "spam", "ＳＰＡＭ": "spam"},
        {"A": "A", "A-": "A-", "A+": "A+", "C#": "C#", "C": "C"},
        {"T": "T", "F": "F", "N": "N"},
        {letter: letter for letter in "abcdefghijnyABCDEFGHIJNY"},
    ],
)
def test_each_class_has_one_name(meanings):
    dataset = prepare(list(meanings))
    assert dataset.classes == sorted(set(meanings.values()))
    assert stored_labels(dataset) == list(np.resize(list(meanings.values()), ROWS))


def test_a_class_keeps_its_name_when_a_slip_appears_or_two_spellings_trade_places():
    assert prepare(["Yes"] * 29 + ["yes"] + ["No"] * 30).classes == ["No", "Yes"]
    assert prepare(["Yes", "Yes", "yes", "no"]).classes == prepare(["Yes", "yes", "yes", "no"]).classes


def test_codes_that_differ_only_in_case_need_a_word_from_the_user():
    with pytest.raises(HeadraceError, match=r"both 'AA' and 'aa'.*`types` to y=text"):
        prepare(["AA", "Aa", "aa"])
    assert prepare(["AA", "Aa", "aa"], types={"y": "text"}).classes == ["AA", "Aa", "aa"]


def test_a_model_is_scored_on_an_export_that_spells_its_classes_otherwise(tf):
    is_gone = X[:, 0] + np.random.default_rng(1).normal(size=ROWS) > 0
    prepare(np.where(is_gone, "Gone", "Stayed"), folder="old")
    train(Path("old"), Path("model"), **FEW_TREES, costs={"gone": 3}, positive="gone")
    prepare(np.where(is_gone, "gone", "STAYED"), folder="new")  # which also sorts the other way round
    Path("evaluation").mkdir()
    old, new = (evaluate(Path(name), Path("model"), Path("evaluation"), Path("report"))[0] for name in ("old", "new"))
    assert new == pytest.approx(old) and old["auc"] > 0.7 and "cost" in old
    compare_models(Path("new"), Path("model"), "model", Path("verdict"), Path("report"))
    assert json.loads(Path("verdict").read_text())["live_metrics"]["auc"] == pytest.approx(old["auc"])


@pytest.mark.parametrize(("task", "metric"), [("classification", "auc"), ("multilabel", "pr_auc")])
def test_a_model_that_learnt_two_spellings_is_scored_on_their_sum(task, metric, tf):
    random = np.random.default_rng(1)
    is_yes = X[:, 0] + random.normal(size=ROWS) / 2 > 0
    labels = np.array(["no", "No", "yes", "Yes"])[2 * is_yes + random.integers(0, 2, ROWS)]
    assert len(prepare(labels, folder="old", task=task, types={"y": "text"}).classes) == 4
    train(Path("old"), Path("model"), **FEW_TREES)
    assert prepare(labels, task=task).classes == ["no", "yes"]
    Path("evaluation").mkdir()
    metrics = evaluate(Path("dataset"), Path("model"), Path("evaluation"), Path("report"))[0]
    assert metrics[metric] > 0.85 and metrics["loss"] < 0.6  # half of the probability would give at least 0.69


def poisson(mean):
    return np.random.default_rng(1).poisson(mean * np.exp(0.3 * X[:, 0])).clip(0, 15)


def cut(levels, first=0):
    """Equally common values that follow the first feature."""
    return pd.qcut(X[:, 0] + np.random.default_rng(1).normal(size=ROWS), levels, labels=False) + first


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("y", poisson(4)),
        ("y", poisson(11)),
        ("y", poisson(1.5)),
        ("y", np.random.default_rng(1).poisson(5, ROWS)),
        ("y", cut(16)),
        ("visits", np.arange(16)),
        ("num_children", np.arange(4)),
    ],
)
def test_a_count_is_a_number(name, labels):
    dataset = prepare(labels, name)
    assert dataset.task == "regression"
    np.testing.assert_array_equal(stored_labels(dataset), np.resize(labels, ROWS))


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("y", cut(10)),
        ("y", cut(5, first=1)),
        ("y", np.random.default_rng(1).binomial(6, 0.45, ROWS) + 3),
        ("rating", poisson(2).clip(0, 10)),
        ("y", np.arange(20)),
        ("fault_code", poisson(4)),
    ],
)
def test_digits_ratings_and_codes_are_classes(name, labels):
    assert prepare(labels, name).classes == sorted(set(labels))


def test_classes_that_are_numbered_from_the_commonest_are_no_count():
    random = np.random.default_rng(2)
    codes = np.minimum(random.geometric(0.2, ROWS) - 1, 40) % 15
    features = X + 3 * random.normal(size=(15, 3))[codes]
    assert prepare(codes, features=features).classes == list(range(15))


def test_a_label_in_thousands_is_a_number():
    labels = [f"{size}k" if size % 5 == 0 else str(size * 1_000) for size in range(1, 101)]
    np.testing.assert_array_equal(stored_labels(prepare(labels)), np.resize(np.arange(1, 101) * 1_000, ROWS))


@pytest.mark.parametrize("others", [["10-20"], [f"{low}-{low + 5}" for low in range(100)]])
def test_a_label_that_is_no_plain_number_is_not_dropped_or_taken_for_a_class(others):
    with pytest.raises(HeadraceError, match=r"10-20|0-5"):
        prepare([*map(str, range(200)), *others])
