import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SPLITS, customers
from scattered import contents

from headrace import HeadraceError, load_dataset
from headrace.components import preprocess_table
from headrace.formats.tables import text


def prepare(frame, label="churned", name="dataset", **options):
    frame.to_csv(f"{name}.csv", index=False)
    preprocess_table(Path(f"{name}.csv"), Path(name), label, **options)
    return load_dataset(name)


def sides_of(dataset):
    sides = np.full(sum(len(dataset[split]) for split in SPLITS), "", object)
    for split in SPLITS:
        sides[dataset[split].source_rows] += split
    return sides


def test_shapes_classes_and_what_was_inferred(said):
    frame = customers(1_000).assign(id=range(1_000), email=[f"u{n}@x" for n in range(1_000)], shop="main")
    dataset = prepare(frame, "CHURNED")
    assert dataset.classes == ["gone", "stayed"]
    assert sum(shape["labels"][0] for shape in dataset.shapes.values()) == 1_000
    assert {shape["features"][1] for shape in dataset.shapes.values()} == {5}
    assert set(sides_of(dataset)) == set(SPLITS)
    assert "note: 1 date: joined" in said
    assert any(line.startswith("warning: left out as an identifier or free text: id, email") for line in said)
    assert "warning: left out as constant: shop." in said


def test_the_user_overrides_types_and_task():
    frame = customers(600).assign(step=range(600), zip=np.arange(600) % 7, stars=np.arange(600) % 5)
    assert prepare(frame, "stars").classes == [0, 1, 2, 3, 4]
    dataset = prepare(frame, "stars", task="regression", types={"zip": "category", "step": "number"}, drop=["region"])
    types = {each["name"]: each["type"] for each in dataset.manifest["features"]}
    assert (dataset.classes, types["zip"], types["step"], "region" in types) == ([], "category", "number", False)


def test_a_row_keeps_its_side_when_rows_columns_and_labels_change():
    frame = customers(3_000)
    before = sides_of(prepare(frame[:2_000].assign(year=[2022, 2023] * 1_000, id=range(2_000))))
    later = frame.assign(year=[2022, 2023] * 1_000 + [2024] * 1_000, churned=frame.churned[::-1].to_numpy())
    after = sides_of(prepare(later.iloc[::-1, ::-1].assign(id=range(3_000))))
    assert (after[::-1][:2_000] == before).all()


def test_duplicates_stay_together_even_with_other_identifiers():
    frame = pd.concat([customers(300)] * 4).assign(order_id=range(1_200))
    sides = sides_of(prepare(frame)).reshape(4, 300)
    assert (sides == sides[0]).all()


def test_repeats_in_a_table_of_few_distinct_rows_are_separate_observations():
    dataset = prepare(customers(4_000)[["region", "member", "churned"]])
    assert len(dataset["test"]) == pytest.approx(800, abs=80)
    assert len(np.unique(dataset["test"].features, axis=0)) == 10


def test_rows_sorted_by_class_leave_every_class_on_each_side():
    frame = customers(400).assign(churned=["a"] * 380 + ["b"] * 17 + ["c"] * 3)
    dataset = prepare(frame)
    assert all(set(dataset[split].labels) == {0, 1, 2} for split in SPLITS)


def test_a_group_stays_on_one_side_and_is_not_learnt():
    frame = customers(900).assign(shop=np.arange(900) % 9)
    dataset = prepare(frame, group="shop")
    assert (frame.assign(side=sides_of(dataset)).groupby("shop").side.nunique() == 1).all()
    assert dataset.shapes["test"]["features"] == [200, 5]


def test_without_shuffle_the_split_is_in_file_order():
    assert (
        sides_of(prepare(customers(100), shuffle=False)).tolist()
        == ["train"] * 70 + ["validation"] * 10 + ["test"] * 20
    )


def test_nothing_is_fitted_on_validation_or_test_rows():
    frame = customers(500).assign(spend=np.arange(500) * 1.5)
    plain = prepare(frame, "spend", shuffle=False).manifest
    frame.loc[350:, ["Body Mass (g)", "spend"]] *= 1_000
    frame.loc[350:, "region"] = "only later"
    spoilt = prepare(frame, "spend", shuffle=False).manifest
    assert (spoilt["features"], spoilt["target"]) == (plain["features"], plain["target"])


def test_the_dataset_does_not_depend_on_how_the_stream_is_cut(monkeypatch):
    prepare(customers(2_000), name="whole")
    monkeypatch.setattr(text, "BLOCK_BYTES", 5_000)
    prepare(customers(2_000), name="pieces")
    assert contents("pieces") == contents("whole")


def test_missing_markers_and_missing_labels(said):
    frame = customers(300)
    frame.loc[:29, "Body Mass (g)"] = -999
    frame.loc[290:, "churned"] = None
    dataset = prepare(frame, missing=["-999"], shuffle=False)
    assert np.isnan(dataset["train"].features[:, 0]).sum() == 30
    assert "warning: left out 10 rows without a label; the first is row 291." in "\n".join(said)


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (customers(50), {"label": "churn"}, "not a column of dataset.csv. Did you mean 'churned'"),
        (customers(50), {"drop": ["regoin"]}, "Did you mean 'region'"),
        (customers(50), {"task": "regression"}, "regression needs numbers"),
        (customers(50), {"types": {"region": "number"}}, "cannot be read as number"),
        (customers(50).assign(churned=np.arange(50) * 1e200), {}, "values beyond 1e"),
        (customers(50).assign(churned="gone"), {}, "only the value 'gone'"),
        (customers(50).assign(churned=[f"n{n}" for n in range(50)]), {}, "50 classes in 50 rows"),
        (customers(50).assign(shop=[1, 2] * 25), {"group": "shop"}, "with 2 groups, cannot be split"),
        (customers(50).assign(churned=["a"] * 45 + ["b"] * 5), {"shuffle": False}, "sorted by class"),
        (customers(50)[["churned"]].assign(id=range(50)), {}, "no column to learn from: id is an identifier"),
    ],
)
def test_bad_input_is_named(frame, options, message):
    with pytest.raises(HeadraceError, match=message):
        prepare(frame, **options)
    assert not Path("dataset/manifest.json").exists()


def test_a_newer_format_is_refused():
    manifest = prepare(customers(100)).manifest
    Path("dataset/manifest.json").write_text(json.dumps({**manifest, "version": 99}))
    with pytest.raises(HeadraceError, match=r"version 99.*Upgrade"):
        load_dataset("dataset")


def test_the_shortcuts_for_large_files_change_nothing(monkeypatch):
    frame = customers(4_000).assign(
        padded=[[" a", "a ", "b", "?"][n % 4] for n in range(4_000)], late=[None] * 3_000 + ["x", "y"] * 500
    )
    Path("t.csv").write_text(frame.to_csv(index=False) + "Source: our own survey\n")

    def stored(name):
        preprocess_table(Path("t.csv"), Path(name), "churned", drop=["region"])
        return contents(name)

    with monkeypatch.context() as patch:
        patch.setattr("headrace.formats.tables.columns._MOST_ENUM_VALUES", 0)
        patch.setattr("headrace.formats.tables.parsing._ROWS_FOR_A_KNOWN_CELL", 5_000)
        plain = stored("plain")
    monkeypatch.setattr(text, "BLOCK_BYTES", 40_000)
    monkeypatch.setattr("headrace.formats.tables.delimited._LAST_BYTES", 500)
    assert stored("quick") == plain
