"""An imported model gives its own library's answers or is refused, and `tree_args` mean what they do in LightGBM."""

from pathlib import Path

import lightgbm
import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import helper, numpy_helper
from pictures import colour_folders
from skl2onnx import to_onnx
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression, Perceptron, RidgeClassifier
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.svm import SVC, LinearSVC, NuSVC

from headrace import HeadraceError, load_dataset, load_model, save_model
from headrace.components import import_model, preprocess_images, preprocess_table, train

pytestmark = pytest.mark.usefixtures("tf")
MODEL = Path("model")


def measurements(classes, rows=600, seed=0):
    """Four columns that are far from standardised, and a class that goes with the largest of the first few."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(rows, 4))
    chosen = (values + random.normal(0, 0.4, values.shape))[:, : len(classes)].argmax(axis=1)
    frame = pd.DataFrame((values * 3 + [5, -4, 2, 0]).round(3), columns=list("abcd"))
    return frame.assign(y=np.array(classes)[chosen])


def prepared(classes):
    """The dataset, its training columns and labels, and new rows."""
    measurements(classes).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y", "classification", val_size=0.2)
    features, labels = load_dataset("dataset")["train"].to_pandas()
    return Path("dataset"), np.float32(features), np.array(list(labels)), measurements(classes, 300, 1)


def converted(estimator, features, **options):
    Path("model.onnx").write_bytes(to_onnx(estimator, features, **options).SerializeToString())
    return Path("model.onnx")


def columns_of(frame):
    return np.float32(frame[list("abcd")])


def written(nodes, shape, outputs, **weights):
    values = [numpy_helper.from_array(np.float32(value), name) for name, value in weights.items()]
    graph = helper.make_graph(nodes, "g", [helper.make_tensor_value_info("x", 1, shape)], outputs, values)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), "model.onnx")
    return Path("model.onnx")


def network_of(fitted, order, *ending):
    """A logistic regression as a framework exports it: bare scores in this order, then the nodes of `ending`."""
    nodes = [helper.make_node("Gemm", ["x", "w", "b"], ["logits"]), *ending]
    outputs = [helper.make_tensor_value_info("scores", 1, None)]
    if any(node.output == ["label"] for node in nodes):
        outputs.append(helper.make_tensor_value_info("label", 7, None))
    return written(nodes, [None, 4], outputs, w=fitted.coef_[order].T, b=fitted.intercept_[order], hundred=100)


AS_THEY_ARE = helper.make_node("Identity", ["logits"], ["scores"])


@pytest.mark.parametrize(
    ("estimator", "classes", "options", "takes"),
    [
        (SVC(), ["no", "yes"], None, "auto"),
        (SVC(), [0, 1], {"zipmap": False}, "columns"),
        (NuSVC(), [1, 2], {"zipmap": False}, "auto"),
        (LinearSVC(), ["no", "yes"], None, "auto"),
        (SVC(), ["x", "y", "z"], None, "auto"),
    ],
)
def test_a_support_vector_machine_from_onnx_gives_its_own_answers(estimator, classes, options, takes):
    dataset, features, labels, new = prepared(classes)
    import_model(dataset, converted(estimator.fit(features, labels), features, options=options), MODEL, takes=takes)
    answers = load_model(MODEL).predict(new)
    assert list(answers["label"]) == list(estimator.predict(columns_of(new)))
    margins = estimator.decision_function(columns_of(new)).reshape(len(new), -1)[:, -1]
    is_last = new.y == classes[-1]
    assert roc_auc_score(is_last, answers["probabilities"][:, -1]) > roc_auc_score(is_last, margins) - 0.01


def test_scores_for_pairs_of_classes_are_refused_from_onnx_and_read_from_scikit_learn():
    dataset, features, labels, new = prepared(["x", "y", "z"])
    estimator = SVC(decision_function_shape="ovo").fit(features, labels)
    with pytest.raises(HeadraceError, match="own labels do not follow from its scores"):
        import_model(dataset, converted(estimator, features), MODEL)
    save_model(MODEL, estimator, dataset)
    likeliest = np.array(["x", "y", "z"])[load_model(MODEL).predict(new)["probabilities"].argmax(axis=1)]
    assert np.mean(likeliest == estimator.predict(columns_of(new))) > 0.98
    assert estimator.decision_function_shape == "ovo"


@pytest.mark.parametrize("estimator", [RidgeClassifier(), Perceptron(random_state=0)])
def test_a_decision_function_becomes_honest_probabilities(estimator, said):
    dataset, features, labels, new = prepared(["no", "yes"])
    save_model(MODEL, estimator.fit(features, labels), dataset)
    answers = load_model(MODEL).predict(new)
    margins = estimator.decision_function(columns_of(new))[:, None]
    best = LogisticRegression(fit_intercept=False).fit(margins, new.y).predict_proba(margins)
    assert log_loss(new.y, answers["probabilities"]) < log_loss(new.y, best) + 0.04
    assert list(answers["label"]) == list(estimator.predict(columns_of(new)))
    assert not any(line.startswith("warning") for line in said)
    with pytest.raises(HeadraceError, match="they are no probabilities"):
        save_model("other", estimator, dataset, gives="probabilities")


def test_outputs_in_another_order_are_refused_until_it_is_stated():
    dataset, features, labels, new = prepared([1, 2, 3])
    fitted = LogisticRegression().fit(features, labels)
    file = network_of(fitted, [2, 0, 1], AS_THEY_ARE, helper.make_node("ArgMax", ["logits"], ["label"], axis=1))
    with pytest.raises(HeadraceError, match=r"stand for 3, 1, 2 than .*`classes`"):
        import_model(dataset, file, MODEL)
    import_model(dataset, file, MODEL, classes=["3", "1", "2"])
    expected = fitted.predict(columns_of(new))
    np.testing.assert_allclose(
        load_model(MODEL).predict(new)["probabilities"], fitted.predict_proba(columns_of(new)), atol=1e-5
    )
    # Its label for these rows is 1, which is a class's name too.
    assert set(load_model(MODEL).predict(new[expected == 1])["label"]) == {1}
    assert set(load_model(MODEL).predict(new[expected == 2])["label"]) == {2}


def test_a_model_of_the_other_class_is_refused_until_its_classes_are_stated():
    import keras

    dataset, features, labels, new = prepared(["gone", "stayed"])
    fitted = LogisticRegression().fit(features, (labels == "gone").astype(int))
    network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1, "sigmoid")])
    network.set_weights([fitted.coef_.T, fitted.intercept_])
    for model in (fitted, network):
        with pytest.raises(HeadraceError, match="stand for stayed, gone than"):
            save_model(MODEL, model, dataset)
        save_model(MODEL, model, dataset, classes=["stayed", "gone"])
        assert list(load_model(MODEL).predict(new)["label"] == "gone") == list(fitted.predict(columns_of(new)) == 1)


def test_a_model_that_has_only_learnt_by_heart_still_gets_its_own_input():
    dataset = Path("dataset")
    frame, new = measurements(["no", "yes"]), measurements(["no", "yes"], 100, 1)
    frame.assign(y=np.random.default_rng(0).permutation(frame.y)).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), dataset, "y")
    features, labels = load_dataset(dataset)["train"].to_pandas()
    forest = RandomForestClassifier(10, random_state=0).fit(features.to_numpy(), labels)
    save_model(MODEL, forest, dataset)
    assert list(load_model(MODEL).predict(new)["label"]) == list(forest.predict(columns_of(new)))


def test_percentages_are_probabilities():
    dataset, features, labels, new = prepared(["x", "y", "z"])
    fitted = LogisticRegression().fit(features, labels)
    ending = helper.make_node("Softmax", ["logits"], ["p"]), helper.make_node("Mul", ["p", "hundred"], ["scores"])
    import_model(dataset, network_of(fitted, [0, 1, 2], *ending), MODEL)
    np.testing.assert_allclose(
        load_model(MODEL).predict(new)["probabilities"], fitted.predict_proba(columns_of(new)), atol=1e-5
    )


def test_the_range_of_pixels_is_found():
    preprocess_images(colour_folders("photos", 40), Path("dataset"), 8, val_size=0.3)
    weights = np.tile([[0, 1], [0, 0], [0, 0]], (64, 1)) / 64 / 20  # red, if the mean of that channel is over 120
    nodes = [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("Gemm", ["flat", "w", "b"], ["y"])]
    file = written(nodes, [None, 8, 8, 3], [helper.make_tensor_value_info("y", 1, None)], w=weights, b=[0, -6])
    import_model(Path("dataset"), file, MODEL)
    assert list(load_model(MODEL).predict(["photos/red/0.png", "photos/green/0.png"])["label"]) == ["red", "green"]


def test_the_keys_that_tree_args_leaves_out_have_lightgbm_s_defaults():
    frame = measurements([0], 2_000).assign(y=lambda frame: frame.a * frame.b / 9 + frame.c)
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y")
    train(Path("dataset"), MODEL, algorithm="trees", tree_args={"num_boost_round": 30, "eta": 0.1})
    data = load_dataset("dataset")
    theirs = lightgbm.LGBMRegressor(n_estimators=30, learning_rate=0.1, verbose=-1, n_jobs=1)
    theirs.fit(*data["train"].to_pandas())
    features, labels = data["test"].to_pandas()
    our_error = np.std(load_model(MODEL).predict(features)["value"] - labels)
    assert our_error == pytest.approx(np.std(theirs.predict(features) - labels), rel=0.05)
    assert lightgbm.Booster(model_file="model/lightgbm/0.txt").num_trees() == 30
    assert "feature_infos=[-inf:inf] [-inf:inf] [-inf:inf] [-inf:inf]" in Path("model/lightgbm/0.txt").read_text()
    with pytest.raises(HeadraceError, match="n_estimators and num_round different values"):
        train(Path("dataset"), MODEL, algorithm="trees", tree_args={"n_estimators": 5, "num_round": 6})


def test_a_model_whose_loss_is_better_on_the_wrong_input_is_refused_until_takes_is_given():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"a": random.normal(1, 1, 1000), "b": random.normal(0, 1, 1000)}).round(3)
    frame.assign(y=frame.a + random.normal(0, 0.7, 1000) > 2.3).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y")
    features, labels = load_dataset("dataset")["train"].to_pandas()
    fitted = LogisticRegression(class_weight="balanced").fit(np.float32(features), list(labels))
    with pytest.raises(HeadraceError, match="set `takes`"):
        save_model(MODEL, fitted, "dataset")
    save_model(MODEL, fitted, "dataset", takes="columns")
    assert list(load_model(MODEL).predict(frame)["label"]) == list(fitted.predict(np.float32(frame)))
