import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import customers, likeliest_terms
from sklearn import config_context
from sklearn import metrics as reference

from headrace import HeadraceError
from headrace.components import evaluate, preprocess_table, train
from headrace.evaluation.bootstrap import Bootstrap
from headrace.tasks.classification.outcome import ClassificationOutcome
from headrace.tasks.regression.outcome import regression_terms


def predictions(rows, classes, seed=0):
    random = np.random.default_rng(seed)
    labels = random.integers(classes, size=rows)
    odds = np.exp((random.normal(size=(rows, classes)) + np.eye(classes)[labels]).round(1))  # with ties
    return labels, odds / odds.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("classes", [2, 5])
def test_classification_metrics_equal_scikit_learns(classes):
    labels, chances = predictions(700, classes)
    said, average = chances.argmax(axis=1), "binary" if classes == 2 else "macro"
    assert likeliest_terms(labels, chances).metrics() == pytest.approx(
        {
            "loss": reference.log_loss(labels, chances),
            "accuracy": reference.accuracy_score(labels, chances.argmax(axis=1)),
            "auc": reference.roc_auc_score(labels, chances[:, 1] if classes == 2 else chances, multi_class="ovr"),
            "precision": reference.precision_score(labels, said, average=average),
            "recall": reference.recall_score(labels, said, average=average),
            "f1": reference.f1_score(labels, said, average=average),
            "pr_auc": reference.average_precision_score(labels, chances[:, 1] if classes == 2 else chances),
        },
        rel=1e-10,
    )


def test_regression_metrics_equal_scikit_learns():
    actual, noise = np.random.default_rng(0).normal(size=(2, 500))
    actual, predicted = actual + 1e7, actual + 1e7 + noise / 2
    assert regression_terms(actual, predicted).metrics() == pytest.approx(
        {
            "loss": reference.mean_squared_error(actual, predicted),
            "rmse": reference.root_mean_squared_error(actual, predicted),
            "mae": reference.mean_absolute_error(actual, predicted),
            "r2": reference.r2_score(actual, predicted),
        },
        rel=1e-8,
    )


def test_undefined_metrics_are_left_out():
    assert "auc" not in likeliest_terms(np.zeros(4, int), np.full((4, 2), 0.5)).metrics()
    assert "r2" not in regression_terms(np.ones(4), np.zeros(4)).metrics()


def interval_of(name, labels, chances, groups=None):
    bootstrap, terms = Bootstrap(len(labels), groups), likeliest_terms(labels, chances)
    metric = next(each for each in ClassificationOutcome.metrics if each.name == name)
    return bootstrap.interval(metric, terms, bootstrap.samples(terms)[name], terms.metrics()[name])


@pytest.mark.parametrize("rows", [200, 3_000])
@pytest.mark.parametrize("name", ["auc", "pr_auc"])
def test_the_interval_of_an_area_matches_a_plain_bootstrap(rows, name):
    labels, chances = predictions(rows, 2)
    area = reference.roc_auc_score if name == "auc" else reference.average_precision_score
    draws = np.random.default_rng(1).integers(rows, size=(500, rows))
    with config_context(skip_parameter_validation=True, assume_finite=True):
        plain = np.quantile([area(labels[drawn], chances[drawn, 1]) for drawn in draws], [0.025, 0.975])
    interval = interval_of(name, labels, chances)
    assert interval == pytest.approx(plain, abs=0.15 * np.ptp(plain))


def test_copies_within_a_group_do_not_narrow_the_interval():
    labels, chances = (np.repeat(each, 16, axis=0) for each in predictions(100, 2))
    widths = [np.ptp(interval_of("accuracy", labels, chances, each)) for each in (None, np.repeat(np.arange(100), 16))]
    assert widths[1] / widths[0] == pytest.approx(4, rel=0.25)


def test_slices_and_baseline(churn):
    metrics, beats = evaluate(churn / "dataset", churn / "model", Path(), Path("r.html"), ["Region", "größe", "joined"])
    result, scored = json.loads(Path("manifest.json").read_text()), pd.read_csv("predictions.csv")
    scored["region"] = pd.read_csv(churn / "data.csv").region.fillna("(missing)")[scored.source_row].to_numpy()
    assert beats
    assert metrics["auc"] == pytest.approx(reference.roc_auc_score(scored.label, scored.probability_stayed))
    assert result["baseline"]["accuracy"] == pytest.approx((scored.label == "stayed").mean())
    by_region = (scored.label == scored.prediction).groupby(scored.region).mean().to_dict()
    assert {each["value"]: each["metrics"]["accuracy"] for each in result["slices"]["region"]} == pytest.approx(
        by_region
    )
    for rows in result["slices"].values():
        assert sum(each["examples"] for each in rows) == len(scored)
        assert all(
            each["intervals"]["auc"][0] <= each["metrics"]["auc"] <= each["intervals"]["auc"][1] for each in rows
        )
    with pytest.raises(HeadraceError, match="Did you mean 'region'"):
        evaluate(churn / "dataset", churn / "model", Path(), Path("r.html"), ["regoin"])


def test_a_useless_model_gets_a_loud_warning_and_users_text_stays_text(tf, said):
    hostile = ["<script>alert(1)</script>", "=1+cmd|calc"]
    frame = customers(1_500).assign(churned=np.random.default_rng(5).choice(hostile, 1_500))
    frame.rename(columns={"region": "<img src=x>"}).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "churned")
    train(Path("dataset"), Path("model"), epochs=2)
    assert not evaluate(Path("dataset"), Path("model"), Path(), Path("r.html"), ["<img src=x>"]).beats_baseline
    assert any("DOES NOT BEAT THE TRIVIAL BASELINE" in line for line in said)
    page = Path("r.html").read_text()
    assert 'role="alert"' in page
    assert not re.search(r"<script|<img|<link|https?://|@import", page)
    assert all(title in page for title in ("Learning curve", "Confusion matrix", "ROC curve", "Slices", "Shapes"))
    assert set(pd.read_csv("predictions.csv").label) == {hostile[0], "'" + hostile[1]}


def test_a_call_from_python_makes_the_folders_of_its_outputs(churn):
    result = evaluate(churn / "dataset", churn / "model", Path("new/evaluation"), Path("other/report.html"))
    assert json.loads(Path("new/evaluation/manifest.json").read_text())["metrics"]["auc"] == result.metrics["auc"]
    assert Path("other/report.html").is_file()
