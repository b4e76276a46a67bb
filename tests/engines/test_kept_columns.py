"""`keep` copies a column exactly, with one type in all blocks."""

import json
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write
from scattered import in_place_of_ray

from headrace import HeadraceError
from headrace.components import predict, preprocess_arrays, preprocess_series, preprocess_table, train

ROWS = 12
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)
ID = uuid.UUID(int=7)
# A cell, its type, and its text in CSV.
SAME_TYPE = {
    "money": (Decimal("12345678901234567.89"), pa.decimal128(19, 2), "12345678901234567.89"),
    "zoned": (NOON, pa.timestamp("us", "Europe/Berlin"), "2026-01-01T13:00:00.000000+0100"),
    "tags": (["a", "ü"], pa.large_list(pa.large_string()), '["a", "ü"]'),
    "counts": ([("a", 1)], pa.map_(pa.large_string(), pa.int64()), '{"a": 1}'),
    "digest": (b"\x00\xff", pa.large_binary(), "00ff"),
    "wait": (timedelta(seconds=1.5), pa.duration("us"), "1.5"),
    "hash": (2**64 - 1, pa.uint64(), "18446744073709551615"),
}
# A cell, its type, and what comes back.
OTHER_TYPE = {
    "offset": (NOON, pa.timestamp("us", "+05:30"), NOON),
    "wide": (Decimal(f"{10**40}.5"), pa.decimal256(50, 1), f"{10**40}.5"),
    "wides": ([Decimal("1.5")], pa.list_(pa.decimal256(50, 1)), "[1.5]"),
    "json": ('{"a": 1}', pa.json_(), '{"a": 1}'),
    "uuid": (ID.bytes, pa.uuid(), str(ID)),
}


@pytest.fixture(scope="module")
def models(tmp_path_factory, tf):
    folder, steps = tmp_path_factory.mktemp("models"), np.arange(120)
    frame = pd.DataFrame({"x": steps % 7 + 0.5, "y": steps % 5 + 0.5, "file": [f"{each}.npy" for each in steps]})
    for seed, name in enumerate(frame.file):
        np.save(folder / name, np.random.default_rng(seed).random(8))
    frame.to_csv(data := folder / "data.csv", index=False)
    preprocess_table(data, folder / "table.data", "y", drop=["file"])
    preprocess_series(data, folder / "series.data", "y", 3, drop=["file"])
    preprocess_arrays(data, folder / "arrays.data", "y")
    for kind in ("table", "series", "arrays"):
        train(folder / f"{kind}.data", folder / kind, epochs=1)
    return folder


def save(path, **columns):
    """The last row has no label, and so is a series' next step."""
    np.save("a.npy", np.zeros(8))
    inputs = {"x": [1.5] * ROWS, "y": [*[2.5] * (ROWS - 1), None], "file": ["a.npy"] * ROWS}
    pq.write_table(pa.table(inputs | columns), path)


def kept(model, data, names, format="parquet", **settings):
    predict(model, Path(data), Path("out"), Path("masks"), list(names), format=format, **settings)
    return pq.read_table("out", columns=list(names)) if format == "parquet" else pd.read_csv("out", dtype=str)


@pytest.mark.parametrize(("kind", "future"), [("table", False), ("series", False), ("series", True), ("arrays", False)])
def test_a_parquet_column_comes_back_as_it_is_stored(models, kind, future):
    cells = {
        name: pa.array([None, *[cell] * (ROWS - 1)], of) for name, (cell, of, _) in (SAME_TYPE | OTHER_TYPE).items()
    }
    cells["x"] = pa.array([Decimal("1.50")] * ROWS, pa.decimal128(4, 2))  # which the model reads too
    save("t.parquet", **cells, record=pa.StructArray.from_arrays([cells["money"], cells["tags"]], ["money", "tags"]))
    cells |= {"record.money": cells["money"], "record.tags": cells["tags"]}

    found = kept(models / kind, "t.parquet", cells, future=future)
    assert len(found) == (1 if future else ROWS)
    for name, column in cells.items():
        if name in OTHER_TYPE:
            assert found[name][-1].as_py() == OTHER_TYPE[name][2]
        else:
            assert found[name].to_pylist() == column.to_pylist()[-len(found) :]
            assert found[name].type.equals(column.type)
    texts = kept(models / kind, "t.parquet", SAME_TYPE, "csv", future=future)
    assert texts[list(SAME_TYPE)].iloc[-1].tolist() == [text for _, _, text in SAME_TYPE.values()]


# A column's cell in the first file and in the second, and what comes back.
MIXED = {
    "late": (None, "a", [None, "a"]),
    "price": (1, 1.5, [1.0, 1.5]),
    "code": (1, "007", ["1", "007"]),
    "flag": (True, 5, ["true", "5"]),
    "tags": ([], ["a"], [[], ["a"]]),
    "either": (["a"], "b", ['["a"]', "b"]),
    "items": ([{"a": 1, "b": 2}], [{"c": 4, "b": 3}], [[{"a": 1, "b": 2, "c": None}], [{"a": None, "b": 3, "c": 4}]]),
    "long": (1, 2**64 + 1, ["1", str(2**64 + 1)]),
}


def save_lines(path, *rows):
    write(path, "".join(json.dumps({"x": 1.5, "y": 2.5, **row}) + "\n" for row in rows for _ in range(ROWS)))


@pytest.mark.parametrize("kind", ["table", "series"])
def test_all_blocks_give_a_column_one_type(models, kind, monkeypatch):
    in_place_of_ray(monkeypatch)
    monkeypatch.setattr("headrace.formats.tables.text.BLOCK_BYTES", 2_000)
    for at in (0, 1):
        save_lines(f"lines/{at}.jsonl", {name: cells[at] for name, cells in MIXED.items()})
    wanted = {name: cells[2] for name, cells in MIXED.items()}
    assert kept(models / kind, "lines", MIXED).take([0, ROWS]).to_pydict() == wanted

    predict(models / kind, Path("lines"), Path("list"), Path("masks"), list(MIXED), "parquet", engine="ray", shards="s")
    first, *others = map(pq.read_schema, pq.read_table("list")["file"].to_pylist())
    assert others and all(each == first for each in others)


def test_lines_that_disagree_on_one_column_leave_the_others_their_types(models):
    save_lines("t.jsonl", {"flag": True, "tags": ["a"], "id": 1}, {"flag": 5, "tags": ["b"], "id": 2})
    found = kept(models / "table", "t.jsonl", ["flag", "tags", "id"]).take([0, ROWS])
    assert found.to_pydict() == {"flag": ["true", "5"], "tags": [["a"], ["b"]], "id": [1, 2]}


@pytest.mark.parametrize(
    ("exact", "other", "message"),
    [
        (pa.array([2**53 + 1] * ROWS), pa.array([1.5] * ROWS), "9007199254740993 exactly, because 'id' is Int64 in a"),
        (pa.array([1] * ROWS, pa.timestamp("ns")), pa.array([1] * ROWS, pa.timestamp("ms")), "00.000000001 exactly"),
    ],
)
def test_a_value_that_the_shared_type_would_round_is_refused(models, exact, other, message):
    Path("files").mkdir()
    save("files/a.parquet", id=exact)
    save("files/b.parquet", id=other)
    with pytest.raises(HeadraceError, match=message):
        kept(models / "table", "files", ["id"])


def test_whole_numbers_beyond_64_bits_are_preprocessed_as_in_a_csv_file():
    frame = pd.DataFrame({"id": [2**64 + each for each in range(300)], "x": np.arange(300) % 7, "y": ["a", "b"] * 150})
    frame.to_csv("t.csv", index=False)
    write("t.jsonl", "".join(json.dumps(row) + "\n" for row in frame.to_dict("records")))
    csv, lines = (preprocess_table(Path(f"t.{each}"), Path(each), "y", id="id") for each in ("csv", "jsonl"))
    assert csv == lines
