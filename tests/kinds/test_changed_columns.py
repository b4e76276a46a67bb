"""New data whose columns are unlike training's: what stops `predict`, and what the server warns of."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from servers import INFER, PREDICT, rows_of, running

from headrace import HeadraceError, load_model
from headrace.components import predict, preprocess_table, train

WORDS = ["parcel", "arrived", "late", "early", "broken", "fine", "thanks", "again"]


def orders(rows, seed=1):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "price": random.lognormal(3, 0.5, rows).round(2),
            "discount": random.uniform(0, 100, rows).round(1),
            "spent": random.lognormal(5, 1, rows).round(2),
            "age": np.where(random.random(rows) < 0.1, np.nan, random.integers(18, 80, rows)),
            "year": random.integers(2015, 2024, rows),
            "region": random.choice(["north", "south", "east", "west"], rows),
            "day": (pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 300, rows), "D")).astype(str),
            "note": [" ".join(random.choice(WORDS, 6)) for _ in range(rows)],
        }
    )
    frame["returned"] = np.where(frame.price + random.normal(0, 5, rows) > 22, "yes", "no")
    frame["coupon"] = np.where(random.random(rows) < 0.4, np.nan, random.integers(1, 50, rows))
    frame["risk"] = random.random(rows).round(3)
    return frame


NEW = orders(200).drop(columns="returned")


@pytest.fixture(scope="module")
def model(tmp_path_factory, tf):
    folder = tmp_path_factory.mktemp("orders")
    orders(1_500, seed=0).to_csv(folder / "data.csv", index=False)
    preprocess_table(folder / "data.csv", folder / "dataset", "returned", types={"note": "text"})
    train(folder / "dataset", folder / "model", epochs=1)
    return folder / "model"


@pytest.fixture(scope="module")
def loaded(model):
    return load_model(model)


@pytest.fixture(scope="module")
def server(model):
    with running(model) as client:
        yield client


def scored(model, frame, **options):
    frame.to_csv("new.csv", index=False)
    return predict(model, Path("new.csv"), Path("scored.csv"), Path("masks"), **options).rows


def with_unreadable(column, share):
    return NEW[column].astype(object).mask(NEW.index < share * len(NEW), "ask")


FAULTS = {
    "unreadable": ("price", "dear", "has 200 cells without a number"),
    "mostly unreadable": ("age", with_unreadable("age", 0.6), "has 120 cells without a number"),
    "a third unreadable": ("price", with_unreadable("price", 0.3), "has 60 cells without a number"),
    "no dates": ("day", "soon", "has 200 cells without a date"),
    "empty": ("age", None, "is blank in 100% of the rows"),
    "empty category": ("region", None, "is blank in 100% of the rows"),
    "recoded": ("region", NEW.region.str[0], "holds categories that training never saw in 100%"),
    "cents": ("price", NEW.price * 100, "holds numbers of about .* as if in another unit"),
    "thousands": ("price", NEW.price / 1_000, "holds numbers of about .* as if in another unit"),
    "fractions": ("discount", NEW.discount / 100, "holds numbers of about .* as if in another unit"),
    "another language": ("note", "das Paket kam zu spät", "holds no word that training saw"),
}


@pytest.mark.parametrize(("column", "cells", "fault"), FAULTS.values(), ids=FAULTS)
def test_a_column_that_would_be_misread_stops_prediction_unless_it_is_allowed(column, cells, fault, loaded):
    NEW.assign(**{column: cells}).to_csv("new.csv", index=False)
    with pytest.raises(HeadraceError, match=f"column '{column}' {fault}.* name '{column}' in `allow_drift`"):
        loaded.predict("new.csv")
    assert len(loaded.predict("new.csv", allow_drift=[column])["label"]) == 200


def test_a_column_that_was_never_blank_may_not_be_missing_throughout_a_small_file(loaded):
    NEW.head(30).assign(price="#REF!").to_csv("new.csv", index=False)
    with pytest.raises(HeadraceError, match="'price' is blank in 100% of the rows"):
        loaded.predict("new.csv")


def test_the_component_names_each_such_column_and_goes_on_when_they_are_allowed(model):
    changed = NEW.assign(age="old", price=NEW.price * 100)
    with pytest.raises(HeadraceError, match="name 'price', 'age' in `allow_drift`"):
        scored(model, changed)
    assert scored(model, changed, allow_drift=["age", "Price"]) == 200


@pytest.mark.parametrize("cells", [True, pd.Timestamp("2023-01-01")])
def test_a_typed_column_of_another_type_is_unreadable_even_in_one_row(cells, loaded):
    NEW.head(1).assign(price=cells).to_parquet("new.parquet")
    with pytest.raises(HeadraceError, match="'price' has 1 cell without a number"):
        loaded.predict("new.parquet")


HONEST = {
    "prices have doubled": NEW.assign(price=NEW.price * 2),
    "a later year": NEW.assign(year=2031, day="2031-05-06"),
    "one new region": NEW.assign(region="centre"),
    "several new regions beside the old": NEW.assign(region=NEW.region.mask(NEW.age > 40, NEW.year.astype(str))),
    "the best customers": orders(5_000).nlargest(100, "spent"),
    "the safest customers": orders(3_000).nsmallest(30, "risk"),
    "the orders without a coupon": NEW.assign(coupon=None),
    "no discounts": NEW.assign(discount=0),
    "a few typos": NEW.assign(price=with_unreadable("price", 0.05)),
    "a typo in five rows": NEW.assign(price=with_unreadable("price", 0.001)).head(5),
    "a small file with an empty column": NEW.head(30).assign(age=None),
    "one odd row": NEW.head(1).assign(price=9e4, age=None, region="centre", note="merci"),
}


@pytest.mark.parametrize("frame", HONEST.values(), ids=HONEST)
def test_honest_changes_are_still_predicted(frame, loaded):
    frame.to_csv("new.csv", index=False)
    assert len(loaded.predict("new.csv")["label"]) == len(frame)


def test_ordinary_rows_get_no_warning_in_a_file(loaded, said):
    assert len(loaded.predict(NEW)["label"]) == 200
    assert not [line for line in said if line.startswith("warning")]


def warnings_for(server, frame, form="plain"):
    rows = rows_of(frame)
    if form == "csv":
        reply = server.send("/invocations", frame.to_csv(index=False), content_type="text/csv")
    elif form == "tensors":
        inputs = [
            {"name": name, "datatype": "BYTES" if frame[name].dtype.kind == "O" else "FP64", "shape": [len(rows)]}
            | {"data": [row[name] for row in rows]}
            for name in frame
        ]
        reply = server.send(INFER, {"inputs": inputs})
    elif form == "spelt otherwise":  # which only the full reader understands
        reply = server.send(PREDICT, {"instances": [row | {"day": "6 May 2023"} for row in rows]})
    else:
        reply = server.send(PREDICT, {"instances": rows})
    assert reply.status == 200, reply.body
    return reply.headers.get_all("x-model-warning", [])


@pytest.mark.parametrize("form", ["plain", "spelt otherwise", "csv", "tensors"])
@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"price": NEW.price * 100}, "column 'price' lies outside training's range"),
        ({"price": NEW.price / 100}, "column 'price' lies outside training's range"),
        ({"spent": np.nan}, "column 'spent' is blank"),
        ({"region": "centre"}, "column 'region' holds categories that training never saw"),
        ({"note": "das Paket kam zu spät"}, "texts in column 'note' hold no word that training saw"),
    ],
)
def test_a_row_gets_the_same_warning_alone_as_in_a_batch(change, warning, form, server):
    changed = NEW.assign(**change)
    (in_a_batch,) = warnings_for(server, changed, form)
    assert in_a_batch.startswith(warning)
    assert warnings_for(server, NEW, form) == []
    assert warnings_for(server, changed.head(1), form) == [in_a_batch]
    assert warnings_for(server, pd.concat([NEW, changed.head(1)]), form) == [in_a_batch]


@pytest.mark.parametrize("change", [{"age": np.nan}, {"year": 2025}])
def test_what_is_odd_only_in_many_rows_is_warned_of_when_they_come_one_by_one(change, server):
    changed = NEW.assign(**change)
    (in_a_batch,) = warnings_for(server, changed)
    assert warnings_for(server, NEW) == []
    alone = [warnings_for(server, changed[at : at + 1]) for at in range(42)]
    assert (alone[0], alone[-1]) == ([], [in_a_batch])


def test_ordinary_rows_get_no_warning_alone(server):
    assert warnings_for(server, NEW) == []
    assert [warnings_for(server, NEW[at : at + 1]) for at in range(100)] == [[]] * 100


def test_a_stopped_prediction_leaves_nothing_behind(model):
    for options in ({}, {"shards": "parts"}):
        with pytest.raises(HeadraceError, match="allow_drift"):
            scored(model, NEW.assign(price="dear"), **options)
    assert [path.name for path in Path().rglob("*") if path.is_file()] == ["new.csv"]
