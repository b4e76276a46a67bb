import json
import shutil
import sqlite3
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, write
from same_process import cli
from training_runs import weights

from headrace import HeadraceError, Pipeline, load_dataset, load_model, migrations
from headrace.models.settings import Settings
from headrace.runtime.run_context import Context, within

SAMPLES = ROOT / "tests/released/1"


@pytest.fixture
def outputs():
    shutil.copytree(SAMPLES / "home", "home")
    run = json.loads(cli("runs", "show", "--json").stdout)
    assert (run["status"], list(run["steps"])) == ("succeeded", ["preprocess", "train", "evaluate"])
    return run["outputs"]


def test_a_stored_pipeline_history_dataset_model_and_evaluation_open(outputs, tf):
    assert Pipeline.load(SAMPLES / "pipeline.yaml").check().outputs.keys() == outputs.keys()
    scored, test = pd.read_csv(Path(outputs["evaluation"], "predictions.csv")), load_dataset(outputs["dataset"])["test"]
    model = load_model(outputs["model"])
    for chances in (model.predict(test.rows())["probabilities"], model.keras_model()(test.features).numpy()):
        np.testing.assert_allclose(chances[:, 0], scored.probability_gone, atol=1e-5)
    assert json.loads(cli("inspect", outputs["evaluation"], "--json").stdout)["metrics"] == outputs["metrics"]


def test_a_stored_dataset_with_shards_holds_what_the_first_format_did(outputs):
    sharded, whole = load_dataset(SAMPLES.with_name("dataset-2")), load_dataset(outputs["dataset"])
    for split in ("train", "validation", "test"):
        np.testing.assert_array_equal(sharded[split].source_rows, whole[split].source_rows)
        np.testing.assert_array_equal(sharded[split].features, whole[split].features)
        np.testing.assert_array_equal(sharded[split].labels, whole[split].labels)
    assert sharded["test"].rows().equals(whole["test"].rows())


def test_a_stored_checkpoint_opens(outputs, tf):
    from headrace.training.checkpoints import Checkpoints

    (path,) = shutil.copytree(SAMPLES / "checkpoints", Path("checkpoints")).iterdir()
    with np.load(path) as stored:
        variables = [tf.Variable(np.zeros_like(stored[f"arr_{number}"])) for number in range(stored["variables"])]
    state = Checkpoints(Path("checkpoints"), path.name.partition("-")[0], 60).restore(variables)
    assert len(state.history.epochs) == 2
    np.testing.assert_allclose(variables[0], load_model(outputs["model"]).keras_model().get_weights()[0], atol=1e-5)


def test_a_newer_history_is_refused(outputs):
    connection = sqlite3.connect("home/history.sqlite")
    connection.execute("PRAGMA user_version = 99")
    connection.close()
    assert "Upgrade Headrace" in cli("runs", "list", code=1).stderr


def test_a_stored_registry_and_schedule_ledger_open(tf):
    from headrace.components import validate_data
    from headrace.local.history import Home
    from headrace.scheduling import Ledger

    shutil.copytree(ROOT / "tests/released/registry-1", "stored")
    (version,) = json.loads(cli("models", "list", "stored/registry", "--json").stdout)
    assert version["live"] and version["metrics"]["auc"] > 0.7
    assert len(load_model("stored/registry").predict(SAMPLES / "data.csv")["label"]) == len(
        pd.read_csv(SAMPLES / "data.csv")
    )
    pd.read_csv(SAMPLES / "data.csv").drop(columns="churned").to_csv("new.csv", index=False)
    found = validate_data(Path("new.csv"), Path("profile"), Path("report"), "stored/registry", fail=False)
    assert found.problems == ["column 'churned' is absent"]
    ledger = Ledger(Home("stored"))
    assert ledger.outcome(ledger.schedules()["nightly"].key, datetime(2024, 5, 1, 3, tzinfo=UTC))[0] == "succeeded"


@pytest.mark.parametrize("format", ["registry", "checkpoint", "pipeline", "ledger"])
def test_a_newer_version_of_each_other_format_is_refused(format, tf):
    from headrace.training.checkpoints import Checkpoints

    if format == "checkpoint":
        np.savez("id-1.npz", state=json.dumps({"version": 3}))
        with pytest.raises(HeadraceError, match="Upgrade Headrace"):
            Checkpoints(Path(), "id", 60).restore([])
        return
    write("newer/_versions/1.json", '{"format": "registry", "version": 2}')
    write("p.yaml", "version: 2")
    Path("home").mkdir()
    sqlite3.connect("home/schedules.sqlite").execute("PRAGMA user_version = 2").connection.close()
    command = {
        "registry": ["models", "list", "newer"],
        "pipeline": ["check", "p.yaml"],
        "ledger": ["schedule", "list"],
    }[format]
    assert "Upgrade Headrace" in cli(*command, code=2 if format == "pipeline" else 1).stderr


# For each stock pipeline: its data, and its parameters beyond those that all share.
RELEASED_RUNS = {
    "forecast": ("series.csv", {"label": "y", "lookback": 4, "horizon": 2}),
    "images": ("images", {}),
    "segmentation": ("masks", {}),
    "arrays": ("arrays/list.csv", {}),
    "retrain": ("table.csv", {"label": "churned"}),
}
STORED_MODELS = [
    *(("304d321", pipeline, data) for pipeline, (data, _) in RELEASED_RUNS.items()),
    ("51e1c97", "retrain", "table.csv"),
    ("51e1c97", "forecast", "series.csv"),
    ("51e1c97", "audio", "sounds"),
]


@pytest.mark.parametrize(("release", "pipeline", "data"), STORED_MODELS)
def test_a_released_dataset_and_model_of_each_kind_score_and_predict_as_they_did(pipeline, data, released, tf):
    from headrace.components import evaluate, predict

    outputs = released[pipeline]
    dataset, model = Path(outputs["dataset"]), Path(outputs["model"])
    Path("again").mkdir()
    metrics = evaluate(dataset, model, Path("again"), Path("report")).metrics
    assert {name: metrics[name] for name in outputs["metrics"]} == pytest.approx(outputs["metrics"], rel=1e-4)
    now, then = (pd.read_csv(Path(each, "predictions.csv")) for each in ("again", outputs["evaluation"]))
    pd.testing.assert_frame_equal(now, then, rtol=1e-4)
    assert predict(model, Path(data), Path("scored.csv"), Path("drawn")).rows == len(pd.read_csv("scored.csv")) > 5
    # No key is lost or added on the way through the fields.
    assert load_dataset(dataset).info.dump() == migrations.upgrade_dataset(load_dataset(dataset).manifest)
    assert load_model(model).info.dump() == migrations.upgrade_model(load_model(model).manifest)


def in_own_units(stored, dataset):
    """A table's stored features without their center and scale, which the release did not round."""
    as_code = [{"center": 0, "scale": 1}]
    slots = [slot for feature in dataset.manifest["features"] for slot in feature.get("slots", as_code)]
    return stored * np.array([slot["scale"] for slot in slots]) + [slot["center"] for slot in slots]


@pytest.mark.parametrize("pipeline", RELEASED_RUNS)
def test_preprocessing_writes_what_the_release_wrote(pipeline, released):
    data, params = RELEASED_RUNS[pipeline]
    use = Pipeline.load(pipeline).check().steps["preprocess"].component
    use(Path(data).absolute(), Path("dataset"), **params)
    now, then = load_dataset("dataset"), load_dataset(released[pipeline]["dataset"])
    assert now.manifest.keys() >= then.manifest.keys() and (now.shapes, now.classes) == (then.shapes, then.classes)
    for name in (name for name in then.manifest["files"] if name.endswith(".npy") and "masks" not in name):
        arrays = [np.load(each.folder / name) for each in (now, then)]
        if name.endswith("features.npy") and "features" in then.manifest:
            arrays = [in_own_units(array, each) for array, each in zip(arrays, (now, then), strict=True)]
            np.testing.assert_allclose(*arrays, rtol=1e-6, atol=1e-5, err_msg=name)
        else:
            np.testing.assert_allclose(*arrays, rtol=1e-6, err_msg=name)


def test_training_goes_on_from_a_released_checkpoint_and_the_gate_knows_the_released_registry(released, tf):
    dataset = released["retrain"]["dataset"]
    flags = ["--epochs", 2, "--model_fn", "model.py:build", "--checkpoints", "checkpoints", "--model", "model"]
    assert "going on from a checkpoint, with 2 epochs done" in cli("step", "train", "--dataset", dataset, *flags).stderr

    from headrace.components import compare_models

    found = compare_models(Path(dataset), Path(released["retrain"]["model"]), "registry", Path("v"), Path("r"))
    assert found == (False, ["the candidate is the model that is already live"], 1)


@pytest.mark.parametrize("release", ["51e1c97"])
def test_shards_that_end_inside_a_series_open_and_training_on_them_resumes(released, said, tf):
    from headrace.components import train

    sharded, whole = load_dataset("sharded"), load_dataset(released["forecast"]["dataset"])
    for split in ("train", "validation", "test"):
        np.testing.assert_array_equal(sharded[split].features[:], whole[split].features[:])
        np.testing.assert_array_equal(sharded[split].labels[:], whole[split].labels[:])
    with within(Context(checkpoints=Path("checkpoints"))):
        train(Path("sharded"), Path("model"), epochs=2, model_fn="model.py:build")
    assert "going on from a checkpoint, with 2 epochs done" in " ".join(said)


@pytest.mark.parametrize("release", ["51e1c97"])
def test_rows_keep_their_splits_and_the_gate_knows_the_later_release_s_registry(released, tf):
    from headrace.components import compare_models, preprocess_table

    stored = released["retrain"]
    preprocess_table(Path("table.csv"), Path("dataset"), "churned", types={"note": "text"})
    for split in ("train", "validation", "test"):
        now, then = (load_dataset(path)[split].source_rows for path in ("dataset", stored["dataset"]))
        np.testing.assert_array_equal(now, then)
    verdict = compare_models(Path("dataset"), Path(stored["model"]), "registry", Path("v"), Path("r"))
    assert verdict == (False, ["the candidate is the model that is already live"], 1)


def test_a_released_step_record_opens(moto):
    import boto3

    from headrace.runtime.records import read_records

    bucket = boto3.resource("s3").create_bucket(Bucket="runs")
    bucket.upload_file(ROOT / "tests/released/51e1c97/step-record.json", "headrace-runs/r/train.1.json")
    (record,) = read_records("s3://runs", "r")
    assert (record.name, record.turn, record.status, record.warnings) == ("train", 1, "ran", ["few rows"])
    assert (record.values, record.artifacts) == ({"validation": {"loss": 0.5}}, ["model"])
    assert record.outputs["model"] == "s3://bucket/model"


@pytest.mark.parametrize(("trained_by", "architecture"), [("304d321", "mlp"), ("51e1c97", "mlp_ensemble")])
def test_a_release_s_stock_training_resumes_and_ends_as_it_did(trained_by, architecture, released, said, tf):
    from headrace.components import train

    stock = ROOT / "tests/released/stock-networks" / trained_by
    shutil.copytree(stock / "checkpoints", "kept")
    epochs = len(load_model(stock / "table").manifest["training"]["epochs"])
    for model, epochs_done in (("resumed", epochs - 1), ("resumed again", epochs)):
        with within(Context(checkpoints=Path("kept"))):
            train(Path(released["retrain"]["dataset"]), Path(model), checkpoint_seconds=0)
        assert f"note: going on from a checkpoint, with {epochs_done} epochs done" in said
        assert load_model(model).manifest["training"]["config"]["architecture"] == architecture
        np.testing.assert_allclose(weights(model), weights(stock / "table"), atol=1e-5)


@pytest.mark.parametrize(
    ("stored", "pipeline"), [("304d321/table", "retrain"), ("304d321/series", "forecast"), ("51e1c97/table", "retrain")]
)
def test_a_release_s_stock_network_serves_as_start_from(stored, pipeline, released, tf):
    from headrace.components import train

    earlier = ROOT / "tests/released/stock-networks" / stored
    dataset = Path(released[pipeline]["dataset"])
    train(dataset, Path("model"), start_from=earlier, epochs=1, learning_rate=1e-12)
    features = load_dataset(dataset)["test"].features[:]
    now, then = (load_model(model).keras_model()(features) for model in ("model", earlier))
    np.testing.assert_allclose(weights("model"), weights(earlier), atol=1e-6)
    np.testing.assert_allclose(now, then, atol=1e-4)


@pytest.mark.parametrize("release", ["51e1c97"])
def test_a_release_s_trees_serve_as_start_from_unless_they_split_on_other_columns(released, tf):
    from headrace.components import train

    dataset, earlier = Path(released["retrain"]["dataset"]), Path(released["retrain"]["model"])
    settings = {"algorithm": "trees", "tree_args": {"num_iterations": 2}}
    train(dataset, Path("model"), start_from=earlier, **settings)
    assert Path("model/lightgbm/0.txt").is_file() and Path("model/lightgbm/1.txt").is_file()

    manifest = Path("model/manifest.json")
    manifest.write_text(manifest.read_text().replace('"columns": "stored"', '"columns": "other"'))
    with pytest.raises(HeadraceError, match="split on other columns"):
        train(dataset, Path("third"), start_from=Path("model"), **settings)


def test_a_new_setting_changes_a_checkpoint_s_identity_only_when_it_is_set():
    @dataclass(frozen=True)
    class Later(Settings):
        dropout: float = 0.0

    assert Later(epochs=3).checkpoint_identity(["data"]) == Settings(epochs=3).checkpoint_identity(["data"])
    assert Later(dropout=0.5).checkpoint_identity(["data"]) != Later().checkpoint_identity(["data"])
    assert Later(devices="2", tensorboard="logs").checkpoint_identity([]) == Later().checkpoint_identity([])


def test_a_damaged_manifest_is_refused_with_the_place(released):
    manifest = Path(released["images"]["dataset"], "manifest.json")
    manifest.write_text(manifest.read_text().replace('"size": 8', '"size": "large"'))
    with pytest.raises(HeadraceError, match=r"the dataset's manifest is damaged at 'image\.size'"):
        load_dataset(manifest.parent)


def test_a_stored_model_takes_for_missing_the_amounts_that_it_may_have_learnt_as_missing(tf):
    folder = ROOT / "tests/released/304d321"
    model = load_model(folder / "registry/1")
    rows = pd.read_csv(folder / "table.csv").head(40).astype({"größe": object})
    rows.loc[:1, "größe"] = None
    expected = model.predict(rows)["probabilities"]
    rows.loc[:1, "größe"] = [">100", "27k"]
    rows.to_csv("new.csv", index=False)
    np.testing.assert_allclose(model.predict("new.csv")["probabilities"], expected, atol=1e-6)
