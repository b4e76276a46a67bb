import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SPLITS, in_process, write
from pictures import tones

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import evaluate, preprocess_arrays, train


def prepare(manifest, name="dataset", **options):
    preprocess_arrays(manifest, Path(name), **options)
    return load_dataset(name)


def test_uneven_lengths_are_padded_or_cropped_and_split_80_10_10():
    dataset = prepare(tones("data"), length=20)
    assert [dataset.shapes[split]["features"] for split in SPLITS] == [[72, 20, 6], [9, 20, 6], [9, 20, 6]]
    for stored, row in zip(dataset["train"].features, dataset["train"].source_rows, strict=True):
        original = np.load(f"data/clips/{row}.npy")[:20]
        assert np.array_equal(stored[: len(original)], original)
        assert np.isnan(stored[len(original) :]).all()


@pytest.mark.parametrize("store", [np.asfortranarray, *(lambda a, t=t: a.astype(t) for t in ("u1", ">i4", "f2", "c8"))])
def test_any_numeric_dtype_or_order_gives_the_same_dataset(store):
    plain, other = prepare(tones("plain"), "a"), prepare(tones("other", store=store), "b")
    np.testing.assert_array_equal(other["train"].features, plain["train"].features)


def test_a_speaker_stays_on_one_side():
    dataset = prepare(tones("data"), group="Speaker")
    assert sum(len(set(dataset[split].source_rows // 10)) for split in SPLITS) == 9


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: np.save(path, np.full((12, 6), np.nan)), "holds NaN"),
        (lambda path: np.save(path, np.zeros((12, 5))), r"its shape is \(12, 5\), but the others' is \(any, 6\)"),
        (lambda path: np.save(path, np.zeros(12)), "the others have 2 axes"),
        (lambda path: np.save(path, np.array([Trap()])), "pickled"),
        (lambda path: path.write_bytes(pickle.dumps(Trap())), "pickles and archives are refused"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut short"),
    ],
)
def test_a_bad_file_is_named(spoil, message):
    manifest = tones("data", 30)
    spoil(Path("data/clips/7.npy"))
    with pytest.raises(HeadraceError, match=rf"clips/7\.npy.*{message}"):
        prepare(manifest)
    assert not Path("sprung").exists()


def test_files_outside_the_manifests_folder_are_refused():
    manifest = tones("data", 30)
    manifest.write_text(manifest.read_text().replace("clips/7", "../7").replace("clips/8", "clips\\8"))
    with pytest.raises(HeadraceError, match=r"^1 array cannot.*outside the manifest's folder"):
        prepare(manifest)


def prepare_status():
    code, output = in_process("run", "p.yaml", "--json")
    assert code == 0
    return json.loads(output)["steps"]["prepare"]["status"]


def test_editing_an_array_reruns_preprocessing():
    tones("data", 30)
    write("p.yaml", "steps: {prepare: {use: preprocess_arrays, with: {data: data/manifest.csv}}}")
    assert prepare_status() == "ran"
    write("data/notes.txt", "not data")
    assert prepare_status() == "cached"
    np.save("data/clips/3.npy", np.load("data/clips/3.npy") + 1)
    assert prepare_status() == "ran"


def test_the_model_takes_any_length_along_an_inferred_axis(tf):
    manifest = tones("data", store=np.transpose)
    assert prepare(manifest).manifest["array"]["time_axis"] == 1
    train(Path("dataset"), Path("model"), epochs=5)
    assert evaluate(Path("dataset"), Path("model"), Path(), Path("r.html"), ["speaker"]).metrics["accuracy"] == 1
    serve = tf.saved_model.load("model/saved_model").signatures["serving_default"]
    for length in (8, 500):
        array = np.full((1, 6, length), 10, np.float32)
        array[:, 1] += 60
        assert serve(array=tf.constant(array))["label"].numpy().tolist() == [b"b"]
    assert load_model("model").predict(manifest)["label"].tolist() == pd.read_csv(manifest).label.tolist()


def test_regression_on_signals_shows_the_worst_ones(tf):
    manifest = tones("data", store=lambda array: array[:, 0])
    pd.read_csv(manifest).assign(label=np.where(np.arange(90) % 3, 100.5, 300) + np.arange(90) / 9).to_csv(manifest)
    prepare(manifest)
    train(Path("dataset"), Path("model"), epochs=8)
    assert evaluate(Path("dataset"), Path("model"), Path(), Path("r.html")).metrics["r2"] > 0.8
    assert "data:image/jpeg" in Path("r.html").read_text()
