"""A table gives one dataset and one set of predictions, wherever its blocks end and whatever runs them."""

import gzip
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import customers
from scattered import Scattered, contents, in_place_of_ray

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import predict, preprocess_table
from headrace.engines import blocks as by_key
from headrace.engines.blocks import Block, Blocks, kept
from headrace.formats.tables import text
from headrace.formats.tables.source import TableSource

ROWS = 1_500


@pytest.fixture
def small_blocks(monkeypatch):
    def use(size=12_000):
        in_place_of_ray(monkeypatch)
        monkeypatch.setattr(text, "BLOCK_BYTES", size)
        monkeypatch.setattr(text, "_SAMPLE_BYTES", 4_000)
        monkeypatch.setattr(by_key, "_KEYS_IN_A_PARTITION", 400)
        monkeypatch.setattr("headrace.formats.tables.parquet._CELLS_PER_FRAME", 3_000)

    return use


def table():
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "id": random.integers(0, 20_000, ROWS),
            "size": np.where(random.random(ROWS) < 0.1, np.nan, random.normal(size=ROWS).round(3)),
            "town": random.choice(["Oslo", "Köln", 'the "old"\ntown', None], ROWS),
            "shop": random.integers(0, 120, ROWS),
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(random.integers(0, 900, ROWS), "D"),
            "weight": random.integers(0, 4, ROWS),
            "part": random.choice(["train", "train", "test"], ROWS),
            "tags": random.choice(["a|b", "b", "c|a", None], ROWS),
            "kind": random.choice(["usual", "other", "rare", None], ROWS, p=[0.6, 0.37, 0.01, 0.02]),
        }
    )


SETTINGS = {
    "plain": {},
    "id": {"id": "id"},
    "groups": {"group": "shop"},
    "in order": {"shuffle": False},
    "groups in order": {"group": "shop", "shuffle": False},
    "given": {"split": "part", "group": "shop", "id": "id"},
    "few distinct rows": {"drop": ["id", "size", "shop", "day", "tags"]},
    "tags": {"label": "tags", "task": "multilabel"},
    "derived": {"derive": {"twice": "size * 2"}, "types": {"town": "text"}, "val_size": 0},
    "weighted number": {"label": "size", "weight": "weight"},
}


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_blocks_and_engines_give_the_dataset_of_one_block(settings, small_blocks):
    table().to_csv("t.csv", index=False)
    settings = {"label": "kind"} | settings
    preprocess_table(Path("t.csv"), Path("whole"), **settings)
    small_blocks()
    for engine in ("local", "ray"):
        preprocess_table(Path("t.csv"), Path(engine), engine=engine, **settings)
    whole, local, scattered = map(contents, ("whole", "local", "ray"))
    assert local == scattered
    label = whole["manifest"].pop("target")  # whose sums are added up in another order
    assert local["manifest"].pop("target") == label | {key: pytest.approx(label[key]) for key in ("mean", "std")}
    assert local == whole
    assert len(load_dataset("ray")["train"].shards.listed) > 5 and not load_dataset("whole")["train"].shards
    assert [load_dataset(name).manifest["version"] for name in ("whole", "ray")] == [3, 3]


def test_one_table_always_gives_the_same_bytes_and_its_categories_come_back_as_text():
    towns = np.random.default_rng(0).choice([f"town {number}" for number in range(40)], ROWS)
    table().assign(town=towns).to_csv("t.csv", index=False)
    for name in ("first", "second"):
        preprocess_table(Path("t.csv"), Path(name), "kind")
    assert Path("first/test/rows.parquet").read_bytes() == Path("second/test/rows.parquet").read_bytes()
    test = load_dataset("first")["test"]
    assert test.rows()["town"].dtype == pl.String and test.rows()["town"].to_list() == list(towns[test.source_rows[:]])


def test_a_plain_table_is_split_fitted_and_written_in_one_pass_each(small_blocks, monkeypatch):
    passes = []
    for name in ("map_zip", "reduce_zip"):
        method = getattr(Blocks, name)
        monkeypatch.setattr(Blocks, name, lambda *given, method=method: passes.append(given[-1]) or method(*given))
    customers(1_000).to_csv("t.csv", index=False)
    small_blocks()
    preprocess_table(Path("t.csv"), Path("dataset"), "churned")
    assert passes == ["splitting", "fitting", "writing"]


def with_notes(rows):
    """Each note has one of 200 words, and is too long for Polars to hold it apart from its column."""
    random = np.random.default_rng(0)
    notes = [f"the note of row {row} has word{random.integers(200)} in it" for row in range(rows)]
    return pd.DataFrame({"note": notes, "page": notes, "y": random.integers(0, 2, rows)})


def test_too_much_text_is_thinned_alike_in_blocks_and_whole(small_blocks, monkeypatch):
    with_notes(3_000).drop(columns="page").to_csv("t.csv", index=False)

    def vocabulary(name):
        preprocess_table(Path("t.csv"), Path(name), "y")
        return load_dataset(name).info.features[0].vocabulary

    of_all_rows = vocabulary("all")
    monkeypatch.setattr("headrace.kinds.table.fitting._SAMPLE_CHARACTERS", 50_000)
    thinned = vocabulary("whole")
    small_blocks(30_000)
    assert vocabulary("blocks") == thinned and len(thinned) < 0.8 * len(of_all_rows)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the mapped files from /proc")
def test_samples_of_text_do_not_keep_their_blocks_in_memory(small_blocks, monkeypatch):
    def mapped_blocks():
        return len(re.findall(r"/headrace-\w+( \(deleted\))?$", Path("/proc/self/maps").read_text(), re.MULTILINE))

    counts = [mapped_blocks()]
    monkeypatch.setattr("headrace.kinds.table.preprocess.write_profile", lambda *_: counts.append(mapped_blocks()))
    monkeypatch.setattr("headrace.kinds.table.roles.SAMPLE_ROWS", 500)
    with_notes(12_000).to_csv("t.csv", index=False)
    small_blocks(100_000)
    preprocess_table(Path("t.csv"), Path("dataset"), "y", types={"page": "category"}, drop=["note"])
    assert len(load_dataset("dataset")["train"].shards.listed) > 8
    assert counts[1] <= counts[0] + 1  # the first rows, which are kept for judging the columns


def with_title_and_footer(frame, path):
    path.write_text(f"Export of March\n\n{frame.to_csv(index=False)}Total rows: {len(frame)}\n")


def in_many_files(frame, path):
    path.mkdir()
    for start in range(0, len(frame), 50):
        frame[start : start + 50].to_csv(path / f"part-{start}.csv", index=False)


SAVED = {
    "windows.csv": lambda frame, path: frame.to_csv(
        path, index=False, sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n"
    ),
    "marked.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-8-sig"),
    "wide.csv": lambda frame, path: frame.to_csv(path, index=False, encoding="utf-16"),
    "packed.csv.gz": lambda frame, path: path.write_bytes(gzip.compress(frame.to_csv(index=False).encode())),
    "titled.csv": with_title_and_footer,
    "lines.jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True, date_format="iso"),
    "groups.parquet": lambda frame, path: frame.to_parquet(path, row_group_size=200),
    "folder": in_many_files,
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_in_blocks_reads_as_it_does_whole(name, small_blocks, said):
    SAVED[name](table(), Path(name))
    preprocess_table(Path(name), Path("whole"), "kind")
    told = [line for line in said if not line.startswith("progress")]
    small_blocks(), said.clear()
    preprocess_table(Path(name), Path("blocks"), "kind", engine="ray")
    assert contents("blocks") == contents("whole")
    assert [line for line in said if not line.startswith("progress")] == told
    assert len(load_dataset("blocks")["train"].shards.listed) > 2


def test_lists_are_left_out_however_late_the_first_one_comes(small_blocks):
    frame = table()[["size", "kind"]].assign(items=[None] * (ROWS - 200) + [["a"], ["b"]] * 100)
    frame.to_json("t.jsonl", orient="records", lines=True)
    preprocess_table(Path("t.jsonl"), Path("whole"), "kind")
    small_blocks()
    preprocess_table(Path("t.jsonl"), Path("blocks"), "kind", engine="ray")
    assert list(load_dataset("blocks").info.left_out) == ["items"]
    assert contents("blocks") == contents("whole")


@pytest.mark.parametrize("size", [100, 12_000])
def test_json_lines_without_keys_are_rows(size, small_blocks):
    Path("t.jsonl").write_text('{"a": true}\n{"a": 5}\n' + "{}\n" * 200)
    small_blocks(size)
    blocks = TableSource(Path("t.jsonl")).map(lambda _, batches: [cell for each in batches for cell in each.frame["a"]])
    assert [cell for each in blocks for cell in each] == ["true", "5", *[None] * 200]


@pytest.mark.parametrize("size", [40, 97, 256])
def test_no_span_ends_inside_quotes(size, small_blocks):
    random = np.random.default_rng(size)
    cells = ["".join(random.choice(list('ab,"\né'), random.integers(0, 60))) + "." for _ in range(200)]
    pd.DataFrame({"a": cells, "b": range(200)}).to_csv("t.csv", index=False)
    small_blocks(size)
    source = TableSource(Path("t.csv"), skip="none", engine=Scattered())
    blocks = list(source.map(lambda _, batches: [cell for each in batches for cell in each.frame["a"]]))
    assert len(blocks) > 20 and [cell for each in blocks for cell in each] == cells


@pytest.mark.parametrize(
    ("column", "cell", "settings", "message"),
    [
        ("size", "inf", {}, "t.csv, row 1,201: column 'size' is infinite"),
        ("id", "", {"id": "id"}, "id 'id' is missing in row 1,201"),
        ("weight", "-1", {"weight": "weight"}, "weight 'weight' is -1 in row 1,201"),
        ("part", "tset", {"split": "part"}, "holds 'tset' in row 1,201"),
        ("shop", "1,2", {}, "t.csv, line 1,202: the row has 9 fields"),
    ],
)
def test_a_fault_in_a_late_block_names_its_row(column, cell, settings, message, small_blocks):
    frame = table().drop(columns="town").astype({column: object})
    frame.loc[1_200, [column, "kind"]] = ["HERE", "usual"]
    Path("t.csv").write_text(frame.to_csv(index=False).replace("HERE", cell))
    small_blocks()
    with pytest.raises(HeadraceError, match=message):
        preprocess_table(Path("t.csv"), Path("dataset"), "kind", engine="ray", **settings)


def test_what_depends_on_a_key_is_found_across_blocks(small_blocks):
    small_blocks()
    random = np.random.default_rng(0)
    keys = random.choice(random.integers(0, 2**64, 300, np.uint64), 2_000)
    values = random.integers(0, 1_000, len(keys))
    blocks = Blocks(Scattered(), [Block(at, slice(250 * at, 250 * at + 250)) for at in range(8)])
    by_key.lowest_by_key(blocks, lambda block: keys[block.rows], lambda block: values[block.rows], "lowest")
    by_key.count_earlier(blocks, lambda block: keys[block.rows], "earlier")
    groups = pd.Series(values).groupby(keys)
    assert blocks.joined(kept("lowest")).tolist() == groups.transform("min").tolist()
    assert blocks.joined(kept("earlier")).tolist() == groups.cumcount().tolist()
    assert by_key.count_distinct(blocks, lambda block: keys[block.rows]) == len(set(keys))


def test_a_sharded_split_reads_as_arrays(small_blocks, monkeypatch):
    table().to_csv("t.csv", index=False)
    preprocess_table(Path("t.csv"), Path("whole"), "kind")
    small_blocks()
    preprocess_table(Path("t.csv"), Path("index"), "kind", shards="apart")
    assert not list(Path("index").rglob("*.npy"))
    monkeypatch.setattr("headrace.datasets.dataset._JOINED_IN_MEMORY", 5_000)
    whole, split = load_dataset("whole")["train"], load_dataset("index")["train"]
    indices = np.random.default_rng(0).integers(0, len(whole), (3, 200))
    for one, other in zip(split.gather(indices), whole.gather(indices), strict=True):
        np.testing.assert_array_equal(one, other)
    np.testing.assert_array_equal(split.shards.array("features").read(100, 700), whole.features[100:700])
    assert type(split.features) is type(split.labels) is np.ndarray
    np.testing.assert_array_equal(split.features, whole.features)
    assert split.to_polars()[0].equals(whole.to_polars()[0])

    (file := next(Path("apart/train").glob("00002-*/features.npy"))).write_bytes(file.read_bytes()[:-4])
    with pytest.raises(HeadraceError, match=r"00002-\w+/features.npy is gone or cut short"):
        load_dataset("index")["train"].gather(indices)


def test_shards_are_named_for_their_content(small_blocks):
    small_blocks()
    prints = []
    for name, size in (("first", 0.5), ("again", 0.5), ("changed", 0.7)):
        frame = table()
        frame.loc[frame.index % 100 == 0, "size"] = size
        frame.to_csv("t.csv", index=False)
        preprocess_table(Path("t.csv"), Path(name), "kind", shards="apart")
        prints.append((load_dataset(name).learnt_fingerprint, contents("first")))
    assert prints[0] == prints[1] and prints[0][0] != prints[2][0] and prints[0][1] == prints[2][1]


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_predictions_in_blocks_are_those_of_one(format, churn, small_blocks, said):
    read = getattr(pd, f"read_{format}")
    customers(1_000).assign(row=range(1_000)).to_csv("new.csv", index=False)

    def predicted(name, **settings):
        found = predict(churn / "model", Path("new.csv"), Path(name), Path("masks"), ["row"], format, **settings)
        assert found.rows == 1_000
        return read(name)

    whole = predicted("whole")
    assert whole["row"].astype(int).tolist() == list(range(1_000))
    small_blocks()
    for engine in ("local", "ray"):
        pd.testing.assert_frame_equal(predicted(engine, engine=engine), whole, atol=1e-6)
    listed = predicted("listed", engine="ray", shards="parts")
    assert len(listed) > 2 and listed["rows"].sum() == 1_000
    pd.testing.assert_frame_equal(pd.concat(map(read, listed["file"]), ignore_index=True), whole, atol=1e-6)


def test_a_long_block_s_categories_are_read_as_a_short_one_s(churn):
    frame = customers(12_000)
    frame.loc[::50, "region"], frame.loc[::70, "member"] = "nowhere", None
    frame.to_csv("new.csv", index=False)
    predict(churn / "model", Path("new.csv"), Path("out.csv"), Path("masks"))
    in_batches = load_model(churn / "model").predict("new.csv")["probabilities"]
    np.testing.assert_allclose(pd.read_csv("out.csv").filter(like="probability"), in_batches, atol=1e-6)


def test_prediction_names_a_bad_row_of_a_late_block(churn, small_blocks):
    features = json.loads((churn / "dataset/manifest.json").read_text())["features"]
    number = next(each["name"] for each in features if each["type"] == "number")
    frame = customers(1_000).astype({number: float})
    frame.loc[900, number] = np.inf
    frame.to_csv("new.csv", index=False)
    small_blocks()
    with pytest.raises(HeadraceError, match=re.escape(f"row 901: column '{number}' is infinite")):
        predict(churn / "model", Path("new.csv"), Path("out.csv"), Path("masks"), engine="ray")
