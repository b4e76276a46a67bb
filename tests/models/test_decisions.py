import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import write
from sklearn import metrics as reference

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import compare_models, evaluate, predict, preprocess_table, register_model, train
from headrace.graph.values import Text
from headrace.models.settings import ClassName, Settings, read_input
from headrace.tasks.classification.deciding import choose_threshold, fit_calibration
from headrace.tasks.decision import Scored

MODEL = Path("model")
TREES = {"algorithm": "trees", "tree_args": {"num_leaves": 4, "learning_rate": 0.2}}


def frauds(rows, seed=0):
    """The rarer class sorts first, and each row's true chance is known."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({name: random.normal(size=rows).round(4) for name in ("strong", "weak", "noise")})
    chance = 1 / (1 + np.exp(3 - 2 * frame.strong - 0.7 * frame.weak))
    return frame.assign(kind=np.where(random.random(rows) < chance, "fraud", "honest")), chance.to_numpy()


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, tf):
    folder = tmp_path_factory.mktemp("frauds")
    frauds(12_000)[0].to_csv(folder / "data.csv", index=False)
    preprocess_table(folder / "data.csv", folder / "dataset", "kind")
    return folder / "dataset"


def evaluated(dataset, importance=False):
    Path("evaluation").mkdir(exist_ok=True)
    evaluate(dataset, MODEL, Path("evaluation"), Path("report"), importance=importance)
    return json.loads(Path("evaluation/manifest.json").read_text())


@pytest.mark.parametrize(("goal", "settings"), [("recall>=0.9", {"epochs": 4}), ("precision >= 0.7", TREES)])
def test_a_goal_is_reached_and_evaluate_predict_and_the_saved_model_all_decide_by_it(dataset, goal, settings, tf):
    train(dataset, MODEL, threshold=goal, **settings)
    metric, least = goal.replace(" ", "").split(">=")
    found, model = evaluated(dataset), load_model(MODEL)
    assert found["intervals"][metric][1] >= float(least) and found["metrics"][metric] < float(least) + 0.15
    assert found["positive"] == "fraud" and "chosen on the validation split" in Path("report").read_text()

    threshold, rows = model.manifest["decision"]["threshold"], load_dataset(dataset)["test"].rows()
    rows.write_csv("test.csv")
    predict(MODEL, Path("test.csv"), Path("scored.csv"), Path("masks"))
    serve = tf.saved_model.load("model/saved_model").signatures["serving_default"]
    served = serve(**{name: tf.constant(rows[name].to_list()) for name in ("strong", "weak", "noise")})["label"]
    chances = model.predict(rows)["probabilities"][:, model.classes.index("fraud")]
    cut_off, _, recall = found["roc"][len(found["roc"]) // 2]
    assert recall == pytest.approx((chances[rows["kind"] == "fraud"] >= cut_off).mean(), abs=0.02)
    for scored in map(pd.read_csv, ("scored.csv", "evaluation/predictions.csv")):
        said = scored.prediction == "fraud"
        assert said.equals(scored.probability_fraud >= threshold) and not said.equals(scored.probability_fraud > 0.5)
        assert list(served.numpy() == b"fraud") == list(said)
    actual = rows["kind"].to_numpy() == "fraud"
    assert found["metrics"]["f1"] == pytest.approx(reference.f1_score(actual, said))


# With few positives, one example more is a large step, so the goal is met more often.
@pytest.mark.parametrize(("positives", "most"), [(20, 0.98), (30, 0.98), (50, 0.98), (400, 0.9)])
def test_thresholds_meet_their_goals_on_new_data_four_times_in_five(positives, most):
    random, positive, reached = np.random.default_rng(0), np.arange(2_000) < positives, []
    for _ in range(1_000):
        chances = 1 / (1 + np.exp(-random.normal(size=2_000) - 2 * positive))
        threshold = choose_threshold("recall>=0.9", positive, chances, np.ones(2_000))
        reached.append(np.log(threshold / (1 - threshold)) <= 2 - 1.2816)
    assert 0.78 < np.mean(reached) < most
    precision, recall, thresholds = reference.precision_recall_curve(positive, chances)
    best_threshold = thresholds[np.argmax(precision * recall / np.maximum(precision + recall, 1e-9))]
    best = reference.f1_score(positive, chances >= best_threshold)
    assert reference.f1_score(positive, chances >= choose_threshold("f1", positive, chances, np.ones(2_000))) >= best


def test_with_too_few_positives_for_a_margin_the_threshold_finds_them_all_and_says_so(said):
    positive, chances = np.arange(100) % 10 == 0, np.linspace(0.01, 0.99, 100)
    assert choose_threshold("recall>=0.9", positive, chances, np.ones(100)) < chances[positive].min()
    assert "leaves no margin for a recall of 0.9" in str(said)


def test_positive_names_the_class_that_a_threshold_and_the_metrics_are_about(dataset):
    train(dataset, MODEL, threshold=0.95, positive="HONEST", **TREES)
    found, scored = evaluated(dataset), pd.read_csv("evaluation/predictions.csv")
    assert (scored.prediction == "honest").equals(scored.probability_honest >= 0.95)
    actual = scored.label == "honest"
    assert found["metrics"]["pr_auc"] == pytest.approx(
        reference.average_precision_score(actual, scored.probability_honest), abs=1e-4
    )


def test_costs_choose_the_cheapest_class_and_the_gate_can_judge_by_them(dataset, said):
    train(dataset, Path("plain"), **TREES)
    train(dataset, MODEL, costs={"fraud": 9}, **TREES)
    found, scored = evaluated(dataset), pd.read_csv("evaluation/predictions.csv")
    assert (scored.prediction == "fraud").equals(scored.probability_fraud >= 0.1)
    missed = scored.label != scored.prediction
    assert found["metrics"]["cost"] == pytest.approx((missed * np.where(scored.label == "fraud", 9, 1)).mean())

    def gate(model, **rules):
        promote = compare_models(dataset, model, "registry", Path("verdict"), Path("report"), **rules).promote
        register_model(model, Path("verdict"), "registry")
        return promote

    assert gate(Path("plain"))
    assert not gate(MODEL, metric="cost", floors={"precision": 0.9})
    assert gate(MODEL, metric="cost", floors={"recall": 0.7})  # the same trees, deciding otherwise
    assert not gate(Path("plain"), metric="recall")
    assert any("the candidate has no `threshold` or `costs`" in line for line in said)


def test_class_names_stay_as_they_are_typed():
    assert [read_input("positive", ClassName, each) for each in (Text("3.10"), Text("007"), 1)] == ["3.10", "007", "1"]
    assert Settings(costs={1: 5, False: 2}).overridden().costs == {"1": 5, "False": 2}


def test_costs_work_for_more_classes_and_name_booleans_as_they_are_typed(tf):
    frame = frauds(1_500)[0]
    thirds = pd.cut(frame.strong + frame.weak, [-9, -1, 1, 9], labels=[*"abc"])
    frame.drop(columns="weak").assign(kind=thirds).to_csv("three.csv", index=False)
    preprocess_table(Path("three.csv"), Path("three"), "kind")
    train(Path("three"), MODEL, costs={"c": 6}, **TREES)
    answer = load_model(MODEL).predict(frame)
    assert list(answer["label"]) == [*np.array([*"abc"])[(answer["probabilities"] * [1, 1, 6]).argmax(axis=1)]]
    with pytest.raises(HeadraceError, match="`threshold` is for two classes, and 'kind' has 3"):
        train(Path("three"), Path("other"), threshold=0.3)

    frame.assign(kind=frame.kind == "fraud").to_csv("two.csv", index=False)
    preprocess_table(Path("two.csv"), Path("two"), "kind")
    train(Path("two"), Path("other"), costs={"yes": 4, "no": 1}, **TREES)
    assert load_model("other").manifest["decision"]["threshold"] == pytest.approx(0.2)


@pytest.mark.slow
@pytest.mark.parametrize("settings", [{"epochs": 6}, TREES], ids=["network", "trees"])
def test_under_class_weights_probabilities_stay_true_and_the_rare_class_is_still_favoured(dataset, settings):
    train(dataset, MODEL, class_weights="balanced", **settings)
    frame, chance = frauds(5_000, seed=1)
    answer = load_model(MODEL).predict(frame)
    assert answer["probabilities"][:, 0].mean() == pytest.approx(chance.mean(), abs=0.03)
    assert np.abs(answer["probabilities"][:, 0] - chance).mean() < 0.04
    assert (answer["label"] == "fraud").mean() > 1.7 * chance.mean()
    if "epochs" in settings:
        test = load_dataset(dataset)["test"]
        served = load_model(MODEL).predict(test.rows())["probabilities"]
        np.testing.assert_allclose(load_model(MODEL).keras_model()(test.features), served, atol=1e-5)


@pytest.mark.slow
def test_a_loss_that_makes_a_model_unsure_is_calibrated_away(dataset):
    source = "import keras\ndef loss(y, z):\n    return keras.losses.sparse_categorical_crossentropy(y, z * 3, True)"
    train(dataset, MODEL, epochs=6, loss=f"{write('mine.py', source)}:loss")
    assert load_model(MODEL).manifest["decision"]["scale"] == pytest.approx(3, rel=0.2)


def test_calibration_finds_a_wrong_scale_and_leaves_a_right_one():
    random = np.random.default_rng(0)
    logits = random.normal(size=(3_000, 4)) * 2
    labels, ones = (logits + random.gumbel(size=logits.shape)).argmax(axis=1), np.ones(3_000)
    assert fit_calibration(Scored(logits, labels, ones), np.zeros(4), 0.0) == (1, 0)
    assert fit_calibration(Scored(logits * 20, labels, ones), np.zeros(4), 0.0)[0] == pytest.approx(0.05, rel=0.1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"threshold": "recall>0.9"}, "must be a number between 0 and 1, f1, or a goal such as recall>=0.9"),
        ({"threshold": 30}, "must be a number between 0 and 1"),
        ({"threshold": 0.3, "costs": {"fraud": 2}}, "give either it or `threshold`"),
        ({"positive": "fruad"}, "`positive` names no class 'fruad'. Did you mean 'fraud'"),
        ({"costs": {"theft": 2}}, "`costs` names no class 'theft'"),
    ],
)
def test_a_wrong_decision_is_refused_before_training(dataset, settings, message):
    with pytest.raises(HeadraceError, match=message):
        train(dataset, MODEL, **settings)
    assert not list(MODEL.rglob("*"))


def test_a_goal_that_cannot_be_met_is_refused():
    with pytest.raises(HeadraceError, match=r"no threshold gives a precision of 0\.9 .* the most is 0\.5"):
        choose_threshold("precision>=0.9", np.array([False, True] * 5), np.linspace(1, 0, 10), np.ones(10))


def test_importance_is_by_raw_column_also_through_a_formula(tf):
    frauds(6_000)[0].to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "kind", derive={"twice": "strong * 2"}, drop=["strong"])
    train(Path("dataset"), MODEL, **TREES)
    strong, weak, noise = evaluated(Path("dataset"), importance=True)["importance"]
    assert [each["column"] for each in (strong, weak, noise)] == ["strong", "weak", "noise"]
    assert strong["interval"][0] > 0.2 and weak["interval"][0] > 0 and abs(noise["loss"]) < 0.01
    for title in ("with a column shuffled", "Precision-recall curve", "Calibration"):
        assert title in Path("report").read_text()
    low, high = weak["interval"]
    assert f'{weak["loss"]:.3f} <span class="soft">{low:.3f} to {high:.3f}<' in Path("report").read_text()
