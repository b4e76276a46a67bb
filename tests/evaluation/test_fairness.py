"""The gate compares fairly or says that it cannot, and intervals fit the number of examples."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, cli, customers
from pictures import colour_folders
from PIL import Image

from headrace import load_dataset, load_model
from headrace.components import compare_models, preprocess_images, preprocess_series, preprocess_table, train
from headrace.evaluation.assessment import assess
from headrace.evaluation.overlap import Unfair, find_overlap
from headrace.extensions import Label
from headrace.tasks.classification.outcome import ClassificationOutcome

pytestmark = pytest.mark.usefixtures("tf", "quick_models")


def table(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)), columns=["a", "b", "c"])
    frame = frame.assign(store=random.integers(1, 9, rows), id=[f"{seed}-{number}" for number in range(rows)])
    return frame.assign(y=np.where(frame.a + random.normal(size=rows) > 0, "yes", "no"))


OLD = table(4_000)
LEARNT = ("train", "validation")


@pytest.fixture(scope="module")
def live(tmp_path_factory, tf, quick_models):
    """`marks` is a model without an id, `keys` the same with whole keys as 304d321 kept, and `id` one with an id."""
    folder = tmp_path_factory.mktemp("live")
    OLD.to_csv(folder / "data.csv", index=False)
    for name, options in (("marks", {}), ("id", {"id": "id"})):
        preprocess_table(folder / "data.csv", folder / f"{name}-dataset", "y", **options)
        train(folder / f"{name}-dataset", folder / name, algorithm="booster")
    shutil.copytree(folder / "marks", folder / "keys", ignore=shutil.ignore_patterns("marks.npy"))
    manifest = json.loads((folder / "keys/manifest.json").read_text())
    del manifest["dataset"]["marked"], manifest["dataset"]["mark_sizes"]
    dataset = load_dataset(folder / "marks-dataset")
    np.save(folder / "keys/training_keys.npy", np.concatenate([dataset[name].array("keys") for name in LEARNT]))
    (folder / "keys/manifest.json").write_text(json.dumps(manifest))
    return folder


def compared(live, make, frame, **options):
    """The rows of the comparison, once it is checked that the live model learnt from none of them."""
    # Each kind of live model meets the same datasets, so they are made once.
    made = live / f"dataset-{hash((pd.util.hash_pandas_object(frame).sum(), *frame.columns, str(options)))}"
    if not made.exists():
        frame.to_csv("data.csv", index=False)
        preprocess_table(Path("data.csv"), made, "y", **options)
    Path("dataset").symlink_to(made)
    dataset, theirs = load_dataset("dataset"), load_dataset(live / f"{make.replace('keys', 'marks')}-dataset")
    rows = frame.iloc[dataset["test"].source_rows[find_overlap(load_model(live / make), dataset, dataset["test"]).fair]]
    learnt = OLD.id[np.concatenate([theirs[split].source_rows for split in LEARNT])]
    assert not rows.id.isin(learnt).any()
    return rows


@pytest.mark.parametrize("make", ["marks", "keys", "id"])
@pytest.mark.parametrize("options", [{}, {"types": {"store": "category"}}, {"drop": ["b"]}, {"seed": 1}, {"id": "id"}])
def test_no_learnt_row_is_compared_and_a_new_class_keeps_its_share(live, make, options):
    frame = pd.concat([OLD, table(1_000, 1).assign(y="new")], ignore_index=True)
    rows = compared(live, make, frame, **options)
    assert len(rows) > 150 and (rows.y == "new").mean() == pytest.approx(0.2, abs=0.08)


@pytest.mark.parametrize("make", ["marks", "id"])
@pytest.mark.parametrize(
    "change",
    [
        lambda frame: frame.round({"a": 1}),
        lambda frame: frame.assign(a=frame.a * 100, store=frame.store + 1),
        lambda frame: frame.assign(b=frame.b.where(frame.index % 4 > 0, 0.0)),
    ],
)
def test_rows_are_known_again_after_their_values_change(live, make, change):
    rows = compared(live, make, change(pd.concat([OLD, table(1_000, 1).assign(y="new")], ignore_index=True)))
    assert len(rows) > 150 and (rows.y == "new").mean() == pytest.approx(0.2, abs=0.08)


@pytest.mark.parametrize("make", ["marks", "keys", "id"])
@pytest.mark.parametrize("kept", [0, 2_000])
def test_a_window_that_moves_on_is_compared_in_full(live, make, kept):
    frame = pd.concat([OLD[:kept], table(3_000, 2)], ignore_index=True)
    assert len(compared(live, make, frame, **({"id": "id"} if make == "id" else {}))) == len(
        load_dataset("dataset")["test"]
    )


@pytest.mark.parametrize(
    ("make", "frame", "reason"),
    [
        ("keys", OLD.round({"a": 1}), "'a' is rounded in another way.*`id`"),
        ("marks", OLD.round({"a": 1, "b": 1}).assign(c=OLD.c.round()), "'a' is rounded in another way"),
        ("marks", OLD.round(0), "do not tell the live model's rows from new ones.*`id`"),
        ("marks", OLD.drop(columns="b"), "needs the column 'b'.*`drop`"),
    ],
)
def test_where_rows_cannot_be_known_again_nothing_is_promoted(live, make, frame, reason):
    with pytest.raises(Unfair, match=reason):
        compared(live, make, frame)
    train(Path("dataset"), Path("model"), algorithm="booster")
    found = compare_models(Path("dataset"), Path("model"), str(live / make), Path("verdict"), Path("report"), margin=1)
    assert not found.promote and "cannot be compared fairly" in found.reasons[0]


def test_rows_whose_ids_have_changed_are_known_by_their_cells(live):
    OLD.assign(id="x" + OLD.id).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y", id="id")
    dataset = load_dataset("dataset")
    fair = find_overlap(load_model(live / "id"), dataset, dataset["test"]).fair
    assert len(fair) > 100
    assert np.isin(dataset["test"].source_rows[fair], load_dataset(live / "id-dataset")["test"].source_rows).all()


def test_with_an_id_a_row_keeps_its_split_whatever_changes(live):
    OLD.round(0).drop(columns="c")[::-1].to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y", id="id")
    assert set(load_dataset("dataset")["test"].rows()["id"]) == set(
        load_dataset(live / "id-dataset")["test"].rows()["id"]
    )


def test_images_that_were_saved_again_are_known_by_their_names():
    preprocess_images(Path(colour_folders("data", 60)), Path("old"), 16)
    train(Path("old"), Path("live"), algorithm="untrained")
    for path in Path("data").glob("*/*"):
        Image.open(path).convert("RGB").rotate(1).save(path)
    preprocess_images(Path("data"), Path("dataset"), 16)
    test = (dataset := load_dataset("dataset"))["test"]
    fair = test.rows()["file"].gather(find_overlap(load_model("live"), dataset, test).fair)
    assert set(fair) == set(test.rows()["file"]) & set(load_dataset("old")["test"].rows()["file"])


def test_a_series_is_known_by_its_time():
    frame = pd.DataFrame({"day": pd.date_range("2020-01-01", periods=500), "y": np.sin(np.arange(500))})
    for name, data, share in (("old", frame, 0.1), ("dataset", frame.round({"y": 1}), 0.4)):
        data.to_csv("data.csv", index=False)
        preprocess_series(Path("data.csv"), Path(name), "y", lookback=3, time=["day"], test_size=share)
    train(Path("old"), Path("live"), algorithm="untrained")
    test = (dataset := load_dataset("dataset"))["test"]
    fair = find_overlap(load_model("live"), dataset, test).fair
    assert test.source_rows[fair].tolist() == load_dataset("old")["test"].source_rows.tolist()


def test_a_series_without_a_time_is_known_by_keys_too_short_to_find_its_values_by():
    pd.DataFrame({"y": np.random.default_rng(0).normal(size=500)}).to_csv("data.csv", index=False)
    for name, share in (("old", 0.1), ("dataset", 0.4)):
        preprocess_series(Path("data.csv"), Path(name), "y", lookback=3, test_size=share)
    train(Path("old"), Path("live"), algorithm="untrained")
    assert np.load("live/training_keys.npy").max() < 2**16
    test = (dataset := load_dataset("dataset"))["test"]
    compared = test.source_rows[find_overlap(load_model("live"), dataset, test).fair]
    assert len(compared) >= 45 and np.isin(compared, load_dataset("old")["test"].source_rows).all()


@pytest.mark.slow
def test_the_simulation_promotes_better_models_and_no_worse_one(monkeypatch):
    from headrace import plugins

    monkeypatch.setitem(plugins.installed("models"), "forest", None)
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    counts = __import__("gate").simulate(12)["all"]
    assert counts["worse"] and not counts["worse promoted"] and counts["better promoted"]


@pytest.mark.parametrize(
    "copy",
    [
        lambda gone, random: np.where(gone, "closed", random.choice(["open", "new"], len(gone))),
        lambda gone, random: np.where(gone, random.exponential(size=len(gone)), 0),
        lambda gone, random: np.where(gone, random.normal(size=len(gone)), np.nan),
    ],
)
def test_a_column_that_copies_the_label_is_named(copy, said):
    frame = customers(500)
    frame.assign(status=copy(frame.churned == "gone", np.random.default_rng(0))).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "churned", leaks="warn")
    (warning,) = (line for line in said if "away" in line)
    assert "'status' gives the label 'churned' away" in warning
    preprocess_table(Path("data.csv"), Path("allowed"), "churned", leaks="stop", allow_leaks=["status"])
    preprocess_table(Path("data.csv"), Path("dropped"), "churned", leaks="stop", drop=["status"])


def test_a_copy_of_the_label_stops_retrain_and_a_strong_measurement_does_not():
    OLD.assign(y=OLD.a > 0).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y", leaks="stop")
    OLD.assign(y=np.exp(OLD.b)).to_csv("data.csv", index=False)
    said = cli("run", "retrain", "-p", "data=data.csv", "-p", "label=y", "-p", "registry=r", code=1).stderr
    assert "column 'b' gives the label 'y' away" in " ".join(said.split()) and not Path("r").exists()


class Labels:
    def __init__(self, labels):
        self.labels = labels

    def __len__(self):
        return len(self.labels)

    def has(self, name):
        return False


def outcome(labels, classes, chances):
    label = Label("y", "classification", list(range(classes)), [1] * classes)
    return ClassificationOutcome(label, Labels(labels), label.classes, ({"probabilities": each} for each in chances))


@pytest.mark.parametrize(("examples", "accuracy", "auc"), [(12, 0.757, 0.610), (1_200, 0.997, 0.994)])
def test_a_perfect_score_has_an_interval_that_fits_its_examples(examples, accuracy, auc):
    labels = np.arange(examples) % 2
    found = assess(outcome(labels, 2, [np.eye(2)[labels] * 0.8 + 0.1]), []).intervals
    assert found["accuracy"] == pytest.approx((accuracy, 1), abs=1e-3) and found["auc"] == pytest.approx(
        (auc, 1), abs=1e-3
    )


def test_of_thousands_of_classes_only_the_top_one_is_kept():
    labels = np.arange(1_000)
    found = outcome(
        labels, 5_000, (np.eye(100, 5_000, first, np.float32) for first in [0] * 5 + [*range(500, 1_000, 100)])
    )
    assert found.probabilities.size == 0 and list(found.columns()) == ["label", "prediction", "probability"]
    assert assess(found, []).metrics["accuracy"] == 0.6
