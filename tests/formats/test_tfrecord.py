"""The files are written by TensorFlow itself."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import customers

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import preprocess_table
from headrace.formats.tables import tfrecord
from headrace.formats.tables.source import TableSource


@pytest.fixture
def save(tf):
    def feature(cell):
        values = cell if isinstance(cell, list) else [cell]
        if not values:
            return tf.train.Feature()  # as TFX writes a missing value
        if isinstance(values[0], float):
            return tf.train.Feature(float_list={"value": values})
        if isinstance(values[0], int):
            return tf.train.Feature(int64_list={"value": values})
        return tf.train.Feature(
            bytes_list={"value": [each.encode() if isinstance(each, str) else each for each in values]}
        )

    def write(path, rows):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with tf.io.TFRecordWriter(path, "GZIP" if path.endswith(".gz") else "") as file:
            for row in rows:
                cells = {name: feature(cell) for name, cell in row.items() if cell == cell and cell is not None}
                file.write(tf.train.Example(features={"feature": cells}).SerializeToString())
        return Path(path)

    return write


def read(path):
    return pl.concat([batch.frame for batch in TableSource(Path(path)).batches()])


def test_each_kind_of_feature_becomes_a_column(save, monkeypatch):
    monkeypatch.setattr(tfrecord, "_CHUNK_BYTES", 1)
    first = {
        "n": -(2**62),
        "x": 0.5,
        "word": "Île",
        "pair": [1.0, 2.0],
        "tags": ["a", "b"],
        "png": b"\x89PNG",
        "mixed": 1,
    }
    save("data/part.tfrecord-00000-of-00003", [first, {"n": [], "tags": ["c"], "mixed": 2.5}])
    save("data/part.tfrecord-00001-of-00003", [])
    save("data/part.tfrecord-00002-of-00003", [{"late": 7, "png": b"ok"}])
    assert read("data").to_dict(as_series=False) == {
        "late": [None, None, 7],
        "mixed": [1, 2.5, None],
        "n": [-(2**62), None, None],
        "pair.0": [1, None, None],
        "pair.1": [2, None, None],
        "png": [b""] * 3,
        "tags": [b"['a', 'b']", b"['c']", b"[]"],
        "word": ["Île", None, None],
        "x": [0.5, None, None],
    }


def test_tfx_s_examples_keep_their_split_and_predict_as_the_csv_does(save, churn):
    frame = customers(300)
    for name, rows in (("train", frame[:200]), ("eval", frame[200:])):
        save(f"examples/Split-{name}/data_tfrecord-00000-of-00001.gz", rows.to_dict("records"))
    shapes, classes = preprocess_table(Path("examples"), Path("dataset"), "churned")
    assert (shapes["test"]["features"], classes) == ([100, 5], ["gone", "stayed"])
    assert load_dataset("dataset")["test"].rows()["joined"].dtype == pl.Datetime
    model = load_model(churn / "model")
    np.testing.assert_allclose(
        model.predict("examples/Split-eval")["probabilities"], model.predict(frame[200:])["probabilities"], atol=1e-5
    )


def test_reading_needs_no_tensorflow_and_no_telling_name(save):
    save("data.bin", pd.DataFrame({"a": [1, 2]}).to_dict("records"))
    code = (
        "import sys, pathlib; from headrace.formats.tables.source import TableSource; "
        "print(TableSource(pathlib.Path('data.bin')).columns, 'tensorflow' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "['a'] False\n"


def test_damage_and_other_records_are_named(save, tf):
    whole = save("data.tfrecord", [{"a": number} for number in range(3)]).read_bytes()
    for content in (whole[:-2], whole[:-5] + b"\x07" + whole[-4:], whole[: len(whole) * 2 // 3 + 5]):
        Path("data.tfrecord").write_bytes(content)
        with pytest.raises(HeadraceError, match=r"data.tfrecord is cut short or damaged at record 3"):
            read("data.tfrecord")
    steps = tf.train.SequenceExample(feature_lists={"feature_list": {"a": {"feature": [{}]}}}).SerializeToString()
    for record, message in (
        (steps, "holds tf.train.SequenceExample"),
        (b"plain text", "record 1 .* is not a tf.train"),
    ):
        with tf.io.TFRecordWriter("data.tfrecord") as file:
            file.write(record)
        with pytest.raises(HeadraceError, match=message):
            read("data.tfrecord")
    with pytest.raises(HeadraceError, match="the feature 'a' is of several kinds: bytes_list, int64_list"):
        read(save("data.tfrecord", [{"a": 1}, {"a": "one"}]))


def test_keep_copies_single_values_and_refuses_what_was_not_read(save):
    path = save("a.tfrecord", [{"id": 2**53 + 1, "tags": ["a"], "image": b"\xff"}, {"id": 2, "tags": ["a", "b"]}])
    source = TableSource(path, keep=["id"])
    assert source.first_batch.frame[source.kept["id"]].to_list() == [2**53 + 1, 2]
    for name in ("tags", "image"):
        with pytest.raises(HeadraceError, match=f"cannot copy '{name}' from a.tfrecord, because it holds lists"):
            TableSource(path, keep=[name])
