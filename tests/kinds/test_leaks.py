"""A column that copies the label stops the run, and a strong feature does not."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headrace import HeadraceError, load_dataset
from headrace.components import preprocess_table

ROWS = 1_000


def prepare(frame, label="y", **options):
    frame.to_csv("data.csv", index=False)
    return preprocess_table(Path("data.csv"), Path("dataset"), label, **options)


def noise(rows=ROWS):
    random = np.random.default_rng(1)
    return pd.DataFrame({"a": random.normal(size=rows).round(3), "b": random.choice([*"pqr"], rows)})


def some(share, random):
    return random.random(ROWS) < share


def with_classes(column, name="extra"):
    random = np.random.default_rng(0)
    gone = some(0.3, random)
    return noise().assign(**{"y": np.where(gone, "yes", "no"), name: column(gone, random)})


def with_amounts(column, name="extra"):
    random = np.random.default_rng(0)
    amount = random.uniform(80, 160, ROWS).round(2)
    return noise().assign(**{"y": amount, name: column(amount, random)})


def stale_status(gone, random):
    return np.where(gone ^ some(0.02, random), "closed", "open")


def drifted(amount, random):
    return amount + random.normal(0, 0.01, ROWS)


COPIES = {
    "status": with_classes(lambda gone, random: np.where(gone, "closed", random.choice(["open", "new"], ROWS))),
    "stale status": with_classes(stale_status),
    "status not yet set": with_classes(lambda gone, random: gone & ~some(0.06, random)),
    "status codes": with_classes(lambda gone, random: np.where(gone, 9, random.integers(1, 6, ROWS))),
    "refund": with_classes(lambda gone, random: (gone ^ some(0.02, random)) * random.exponential(size=ROWS)),
    "amount": with_amounts(lambda amount, _: amount),
    "stale amount": with_amounts(lambda amount, random: np.where(some(0.02, random), amount[::-1], amount)),
    "stale logarithm": with_amounts(lambda amount, random: np.log(np.where(some(0.02, random), 99, amount))),
    "amount in some rows": with_amounts(lambda amount, random: np.where(some(0.3, random), amount, np.nan)),
    "tax": with_amounts(lambda amount, random: (amount * random.choice([0.19, 0.195], ROWS)).round(2)),
    "rounded": with_amounts(lambda amount, _: amount.round()),
    "rest of a budget": with_amounts(lambda amount, _: 500 - amount),
}


@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_or_a_near_copy_stops_the_run(kind):
    with pytest.raises(HeadraceError, match=r"column 'extra' gives the label 'y' away.*`drop`.*`allow_leaks`"):
        prepare(COPIES[kind])
    assert not Path("dataset/manifest.json").exists()


def test_an_allowed_copy_is_learnt(said):
    prepare(COPIES["tax"], allow_leaks=["extra"])
    assert "extra" in [feature["name"] for feature in load_dataset("dataset").manifest["features"]]
    assert not [line for line in said if line.startswith("warning")]


STRONG = {
    "test result": with_classes(lambda gone, random: gone ^ some(0.08, random)),
    "measurement": with_classes(lambda gone, random: random.normal(10 * gone)),
    "estimate": with_amounts(lambda amount, random: (amount * random.lognormal(0, 0.03, ROWS)).round(2)),
    "unit price": with_amounts(lambda amount, random: amount / random.integers(1, 12, ROWS)),
}


@pytest.mark.parametrize("kind", STRONG)
def test_a_strong_feature_is_no_leak(kind, said):
    prepare(STRONG[kind])
    assert not [line for line in said if line.startswith("warning")]


DOUBTFUL = {
    "status_last_month": with_classes(stale_status, "status_last_month"),
    "prevBalance": with_amounts(drifted, "prevBalance"),
    "band": with_amounts(lambda amount, _: np.where(amount > 120, "dear", "cheap"), "band"),
    "people": noise().assign(y=np.arange(ROWS) ** 1.1, people=np.random.default_rng(0).random(ROWS).cumsum()),
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_column_that_may_be_honest_is_named_and_learnt(name, said):
    prepare(DOUBTFUL[name])
    assert any(f"column '{name}' gives much of the label 'y' away" in line for line in said)


@pytest.mark.parametrize(("rows", "every"), [(30_000, 2), (50_000, 5_000)])
def test_neither_the_order_of_rows_nor_a_rare_class_makes_a_leak(rows, every, said):
    is_case = np.arange(rows) % every == 1
    frame = noise(rows).assign(y=np.where(is_case, "case", "control"))
    frame["exposed"] = is_case | (np.random.default_rng(0).random(rows) < 0.3)
    assert prepare(frame).classes == ["case", "control"]
    assert not [line for line in said if "away" in line]
    with pytest.raises(HeadraceError, match="column 'treated' gives the label"):
        prepare(frame.assign(treated=is_case))


def test_columns_that_spell_out_the_classes_or_the_tags_are_copies(said):
    kind = np.random.default_rng(0).choice(["cat", "dog", "eel"], ROWS)
    with pytest.raises(HeadraceError, match="columns 'is_cat', 'is_dog' give the label 'y' away"):
        prepare(noise().assign(y=kind, is_cat=kind == "cat", is_dog=kind == "dog"))
    tags = [f"{one};{other}" for one, other in zip(kind, kind[::-1], strict=True)]
    tagged = noise().assign(y=tags, barks=["dog" in cell for cell in tags])
    with pytest.raises(HeadraceError, match="columns 'barks', 'purrs' give the label 'y' away"):
        prepare(tagged.assign(purrs=["cat" in cell for cell in tags]), task="multilabel")
    prepare(tagged, task="multilabel")
    assert any("column 'barks' gives much of the label" in line for line in said)


def test_a_label_is_not_learnt_from_the_columns_that_it_is_derived_from():
    frame = with_amounts(lambda _, random: random.uniform(20, 90, ROWS), "area").rename(columns={"y": "price"})
    derive = {"y": "price / area"}
    with pytest.raises(HeadraceError, match=r"columns 'price', 'area' give the label 'y' away.*`allow_leaks`"):
        prepare(frame, derive=derive)
    with pytest.raises(HeadraceError, match="columns 'area', 'cents' give the label 'y' away"):
        prepare(frame, derive=derive | {"cents": "price * 100"}, drop=["price"])
    assert prepare(frame, derive=derive, drop=["price"]).shapes["test"]["features"][1] == 3
    assert prepare(frame, derive=derive, allow_leaks=["price", "area"]).shapes["test"]["features"][1] == 4


@pytest.mark.parametrize(
    ("file", "label"),
    [
        ("penguins/penguins.csv", "species"),
        ("abalone/abalone.csv", "rings"),
        ("adult/adult.csv", "income"),
        ("bike_sharing/hour.csv", "cnt"),
    ],
)
def test_public_tables_have_no_copy(file, label, shared_data, said):
    preprocess_table(shared_data / file, Path("dataset"), label)
    assert not [line for line in said if "away" in line]
