"""Models of other makes go through evaluate, the gate, the registry and predict, and answer as their library does."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
import skops.io
from helpers import customers, in_process, run_json, write
from onnx import helper, numpy_helper
from pictures import colour_folders, mask_folders, tones
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

from headrace import HeadraceError, load_dataset, load_model, save_model
from headrace.components import (
    compare_models,
    evaluate,
    import_model,
    predict,
    preprocess_arrays,
    preprocess_images,
    preprocess_masks,
    preprocess_series,
    preprocess_table,
    register_model,
    train,
)

pytestmark = pytest.mark.usefixtures("tf")
NUMBERS = ["Body Mass (g)", "größe", "member"]


def typed(frame):
    """Raw rows as a user would give them to their own library."""
    frame = frame.assign(member=(frame.member == "yes").astype(float), joined=pd.to_datetime(frame.joined))
    return frame.astype({"region": "category"}).drop(columns="churned")


def pipeline(last):
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    words = OneHotEncoder(handle_unknown="ignore", sparse_output=False), make_column_selector(dtype_include="category")
    return make_pipeline(make_column_transformer((numbers, NUMBERS), words), SelectKBest(k=6), last)


def scored(model, frame):
    frame.to_csv("new.csv", index=False)
    predict(Path(model), Path("new.csv"), Path("scored.csv"), Path("masks"))
    return pd.read_csv("scored.csv")


def test_a_split_is_the_source_s_rows_again():
    frame = customers(1_000).assign(
        rare=[f"w{n if n % 3 else n % 2}" for n in range(1_000)], count=np.arange(1_000) % 97 * 1_001
    )
    frame["joined"] = pd.to_datetime(frame.joined) + pd.to_timedelta(np.arange(1_000) * 61, "s")
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "churned")
    for split in map(load_dataset("dataset").__getitem__, ("train", "test")):
        (features, labels), raw = split.to_pandas(), frame.iloc[split.source_rows].reset_index(drop=True)
        pd.testing.assert_frame_equal(
            features, typed(raw), check_dtype=False, check_categorical=False, check_exact=True
        )
        assert list(labels) == list(raw.churned) == split.to_polars()[1].to_list()


def boosted(library, name):
    return getattr(__import__(library), name)(
        n_estimators=8, **({"verbose": -1} if library == "lightgbm" else {"enable_categorical": True})
    )


@pytest.mark.parametrize(
    ("make", "columns"),
    [
        (lambda: pipeline(LogisticRegression()), None),
        (lambda: FixedThresholdClassifier(pipeline(RandomForestClassifier(5)), threshold=0.8), None),
        (lambda: HistGradientBoostingClassifier(max_iter=5), [*NUMBERS, "region"]),
        (lambda: boosted("lightgbm", "LGBMClassifier"), ["region", *NUMBERS]),
        (lambda: boosted("xgboost", "XGBClassifier"), ["region", *NUMBERS]),
    ],
)
def test_an_estimator_answers_as_in_its_own_library(churn, make, columns, monkeypatch):
    data, estimator = load_dataset(churn / "dataset"), make()
    features, labels = data["train"].to_pandas()
    by_position = "XGB" in type(estimator).__name__
    estimator.fit(features[columns or features.columns], data["train"].labels if by_position else labels)
    save_model("model", estimator, data)
    monkeypatch.setattr(pickle, "loads", None), monkeypatch.setattr(pickle, "load", None)
    new = customers(200, 1)
    ours, given = scored("model", new), typed(new)[columns or features.columns]
    np.testing.assert_allclose(ours.probability_stayed, estimator.predict_proba(given)[:, 1], atol=1e-6)
    said = estimator.predict(given)
    assert list(ours.prediction) == list(np.array(data.classes)[said] if by_position else said)
    metrics, beats = evaluate(churn / "dataset", Path("model"), Path(), Path("report.html"), ["region"])
    features, labels = data["test"].to_pandas()
    own = estimator.score(features[columns or features.columns], data["test"].labels if by_position else labels)
    assert beats and metrics["accuracy"] == pytest.approx(own)
    assert len(scored("model", new.assign(region="Mars"))) == 200


@pytest.mark.parametrize("takes", ["columns", "stored"])
def test_what_a_bare_array_holds_is_found_by_trying(takes, said):
    frame = customers(600).drop(columns=["region", "joined", "churned"]).dropna()
    frame.assign(y=frame["Body Mass (g)"] / 7 + frame.größe).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y")
    split = load_dataset("dataset")["train"]
    given = split.to_pandas()[0].to_numpy() if takes == "columns" else split.features
    save_model("model", LinearRegression().fit(given, split.labels), "dataset")
    np.testing.assert_allclose(scored("model", frame).prediction, pd.read_csv("data.csv").y, rtol=1e-5)
    assert any("found by trying it" in line for line in said)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x, y: LogisticRegression(), "not fitted"),
        (lambda x, y: LinearRegression().fit(x[NUMBERS[:1]], y == "gone"), "task is classification"),
        (lambda x, y: LogisticRegression().fit(x[NUMBERS[:1]], y.str.upper()), "classes \\(GONE, STAYED\\) are not"),
        (lambda x, y: LogisticRegression().fit(x.assign(z=1)[["z"]], y), "'z' is not a column.*`derive`"),
        (
            lambda x, y: make_pipeline(FunctionTransformer(typed_copy), pipeline(RidgeClassifier())).fit(x, y),
            "typed_copy.*run code",
        ),
        (lambda x, y: object(), "not a object"),
    ],
)
def test_a_model_that_cannot_be_kept_is_refused_and_leaves_nothing(churn, make, message):
    with pytest.raises(HeadraceError, match=message):
        save_model("model", make(*load_dataset(churn / "dataset")["train"].to_pandas()), churn / "dataset")
    assert not Path("model").exists()


def typed_copy(frame):
    return frame.copy()


def test_a_stored_file_cannot_name_its_own_code(churn):
    from sklearn.datasets import fetch_openml

    data = load_dataset(churn / "dataset")
    save_model("model", pipeline(RidgeClassifier()).fit(*data["train"].to_pandas()), data)
    for function in (shutil.rmtree, fetch_openml):
        skops.io.dump(FunctionTransformer(function), "model/model.skops")
        with pytest.raises(HeadraceError, match=f"{function.__name__}.*run code"):
            load_model("model").predict(customers(3))


def linear_onnx(path, shape, weights, bias, **options):
    """As PyTorch exports a Flatten and a Linear layer."""
    nodes = [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("Gemm", ["flat", "w", "b"], ["y"])]
    values = [numpy_helper.from_array(np.float32(each), name) for name, each in (("w", weights), ("b", bias))]
    ends = [
        [helper.make_tensor_value_info(name, 1, each)] for name, each in (("x", shape), ("y", [shape[0], len(bias)]))
    ]
    model = helper.make_model(
        helper.make_graph(nodes, "g", *ends, values), opset_imports=[helper.make_opsetid("", 17)], ir_version=9
    )
    Path(path).parent.mkdir(exist_ok=True)
    onnx.save(model, path, **options)
    return Path(path)


def converted(estimator, features, **options):
    from skl2onnx import to_onnx

    Path("model.onnx").write_bytes(to_onnx(estimator, features, **options).SerializeToString())
    return Path("model.onnx")


def test_makes_are_compared_and_only_a_request_puts_another_among_saved_models(churn):
    def promote(model, **options):
        compare_models(churn / "dataset", Path(model), "registry", Path("verdict"), Path("report"))
        return register_model(Path(model), Path("verdict"), "registry", **options)

    data = load_dataset(churn / "dataset")
    features, labels = data["train"].to_pandas()
    train(churn / "dataset", Path("weak"), epochs=1, learning_rate=4e-4)
    save_model("good", good := pipeline(LogisticRegression()).fit(features, labels), data)
    poor = RandomForestClassifier(3, random_state=0).fit(mass := np.float32(features[NUMBERS[:1]]), labels)
    import_model(churn / "dataset", converted(poor, mass), Path("poor"), columns=NUMBERS[:1])

    assert promote("weak") == (True, 1)
    with pytest.raises(HeadraceError, match=r"no SavedModel.*`any_format`"):
        promote("good")
    versions = json.loads(in_process("models", "list", "registry", "--json")[1])
    assert [version["version"] for version in versions] == [1] and promote("good", any_format=True) == (True, 2)
    assert promote("poor") == (False, 2) and promote("weak") == (False, 2)
    new = customers(50, 1)
    np.testing.assert_allclose(
        scored("registry", new).probability_gone, good.predict_proba(typed(new))[:, 0], atol=1e-6
    )
    theirs = poor.predict_proba(np.float32(new[NUMBERS[:1]]))[:, 0]
    np.testing.assert_allclose(scored("poor", new).probability_gone, theirs, atol=1e-6)
    for restored in ("weak", "good"):
        assert in_process("models", "rollback", "registry", "--to", {"weak": 1, "good": 2}[restored])[0] == 0
        assert load_model("registry").fingerprint == load_model(restored).fingerprint


def test_an_onnx_pipeline_is_given_its_columns_by_name_and_can_go_live(churn):
    features, labels = load_dataset(churn / "dataset")["train"].to_pandas()

    def given(frame):
        return pd.DataFrame(
            {"region": frame.region.astype(object).fillna(""), "Body Mass (g)": np.float32(frame["Body Mass (g)"])}
        )

    parts = make_column_transformer((OneHotEncoder(), ["region"]), (StandardScaler(), [1]))
    estimator = make_pipeline(parts, LogisticRegression()).fit(given(features), labels)
    import_model(churn / "dataset", converted(estimator, given(features), options={"zipmap": False}), Path("model"))
    assert evaluate(churn / "dataset", Path("model"), Path(), Path("report.html")).beats_baseline
    train(churn / "dataset", Path("weak"), epochs=1, learning_rate=1e-4)
    assert compare_models(churn / "dataset", Path("model"), "weak", Path("verdict"), Path("report")).promote
    ours, new = scored("model", new := customers(80, 1)), given(new)
    np.testing.assert_allclose(ours.probability_gone, estimator.predict_proba(new)[:, 0], atol=1e-5)
    assert list(ours.prediction) == list(estimator.predict(new))


def test_a_pytorch_image_model_has_a_fixed_batch_channels_first_and_a_file_of_weights():
    preprocess_images(colour_folders("photos"), Path("dataset"), 8)
    weights = np.repeat([[1, -1], [-1, 1], [0, 0]], 64, axis=0) / 64  # red, then green
    file = linear_onnx(
        "export/net.onnx",
        [3, 3, 8, 8],
        weights,
        [0, 0],
        save_as_external_data=True,
        location="net.onnx.data",
        size_threshold=100,
    )
    with pytest.raises(HeadraceError, match="give the folder"):
        import_model(Path("dataset"), file, Path("model"))
    import_model(Path("dataset"), file.parent, Path("model"), classes=["red", "green"])
    assert evaluate(Path("dataset"), Path("model"), Path(), Path("report.html")).metrics["accuracy"] == 1
    red = load_model("model").predict(np.tile(np.uint8([255, 0, 0]), (8, 8, 1)))
    assert red["label"] == ["red"] and red["probabilities"][0, 1] == pytest.approx(1 / (1 + np.exp(-2)))


def test_estimators_take_windows_and_arrays():
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=300), "y": np.sin(np.arange(300) / 3).round(5)})
    frame.to_csv("data.csv", index=False)
    preprocess_series(Path("data.csv"), Path("series"), "y", 3, 2, ["day"])
    features, labels = load_dataset("series")["train"].to_pandas()
    assert list(features.y_lag1[:2]) == list(frame.y[2:4]) and list(labels.iloc[0]) == list(frame.y[3:5])
    save_model("forecaster", LinearRegression().fit(features, labels), "series")
    assert evaluate(Path("series"), Path("forecaster"), Path(), Path("report.html")).metrics["rmse"] < 1e-3
    np.testing.assert_allclose(scored("forecaster", frame).prediction_2[2:-2], frame.y[4:], atol=1e-3)

    preprocess_arrays(tones("clips"), Path("arrays"))
    split = load_dataset("arrays")["train"]
    estimator = make_pipeline(SimpleImputer(), RidgeClassifier()).fit(
        split.features.reshape(len(split), -1), split.labels
    )
    save_model("listener", estimator, "arrays")
    assert evaluate(Path("arrays"), Path("listener"), Path(), Path("report.html")).metrics["accuracy"] == 1


def test_a_keras_model_becomes_a_saved_model_of_raw_input(churn, tf):
    import keras

    data = load_dataset(churn / "dataset")
    new = customers(40, 1)

    def check(model, given, **options):
        save_model("model", model, data, **options)
        np.testing.assert_allclose(scored("model", new).probability_stayed, model(given)[:, -1], atol=1e-5)
        assert Path("model/saved_model/saved_model.pb").is_file()

    used, scale = [NUMBERS[0], "member"], keras.layers.Normalization(mean=[4_000, 0], variance=[250_000, 1])
    model = keras.Sequential([keras.Input((2,)), scale, keras.layers.Dense(1, "sigmoid")])
    check(model, typed(new)[used].to_numpy(), columns=used)
    save_model("logits", model, data, columns=used, gives="logits")
    assert scored("logits", new).probability_stayed.min() > 0.5
    inputs = {"region": keras.Input((1,), dtype="string", name="region"), "member": keras.Input((1,), name="member")}
    words = keras.layers.StringLookup(vocabulary=["north", "Île"], output_mode="one_hot")(inputs["region"])
    joined = keras.ops.concatenate([keras.ops.cast(words, "float32"), inputs["member"]], -1)
    model = keras.Model(inputs, keras.layers.Dense(2, "softmax")(joined))
    check(
        model,
        {"region": tf.constant(list(new.region.fillna("")))[:, None], "member": tf.constant(typed(new)[["member"]])},
    )
    with pytest.raises(HeadraceError, match=r"NaN.*missing values"):
        save_model(
            "other", keras.Sequential([keras.Input(data["train"].features.shape[1:]), keras.layers.Dense(2)]), data
        )


def test_a_keras_model_draws_masks():
    import keras

    preprocess_masks(mask_folders("data"), Path("dataset"), 32)
    model = keras.Sequential([keras.Input((32, 32, 3)), keras.layers.Conv2D(1, 1)])
    model.set_weights([np.float32([1, 0, 0]).reshape(1, 1, 3, 1), np.float32([-150])])
    save_model("model", model, "dataset")
    assert evaluate(Path("dataset"), Path("model"), Path(), Path("report.html")).metrics["foreground_iou"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize("keys", ["with: {devices: 2, ", "resources: {workers: 2}, with: {devices: 1, "])
def test_a_user_s_loop_runs_under_the_step_s_strategy(churn, keys):
    write("steps.py", Path(__file__).with_name("own_loop.py").read_text())
    write(
        "p.yaml",
        f"""
        steps:
          fit: {{use: "steps.py:fit", {keys}dataset: {churn}/dataset}}}}
          evaluate: {{use: evaluate, with: {{dataset: {churn}/dataset, model: $fit.model}}}}
        """,
    )
    steps = run_json("p.yaml")["steps"]
    assert steps["fit"]["outputs"]["result"] == 2 and steps["evaluate"]["outputs"]["metrics"]["auc"] > 0.8


@pytest.mark.slow
def test_an_optimizer_comes_from_a_file_and_named_ones_can_be_swept(churn):
    write(
        "mine.py",
        """
        import keras

        def sgd(rate):
            return keras.optimizers.SGD(rate, momentum=0.9)

        def decaying():
            return keras.optimizers.Adam(keras.optimizers.schedules.ExponentialDecay(0.004, 10, 0.9))
        """,
    )
    named, own, decaying = (
        train(churn / "dataset", Path(str(number)), epochs=1, optimizer=name).validation["loss"]
        for number, name in enumerate(["sgd", "mine.py:sgd", "mine.py:decaying"])
    )
    assert named == own > decaying
    assert load_model("2").manifest["training"]["settings"]["learning_rate"] == pytest.approx(0.004)
    train(churn / "dataset", Path("swept"), epochs=1, settings={"optimizer": "lion"})
    assert json.loads(Path("swept/manifest.json").read_text())["training"]["settings"]["optimizer"] == "lion"
