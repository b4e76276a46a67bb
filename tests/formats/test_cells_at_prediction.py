"""A model reads new cells as training read its own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from servers import running

from headrace import HeadraceError, load_model
from headrace.components import predict, preprocess_table, train

HEADER = ["price", "weight", "region", "note", "note", "y"]
ROW = {"price": "$1200", "weight": "5 kg", "region": "NA", "note": 1, "note.1": 9}


def orders(rows):
    """An order is late if its region is NA, and only then: also not if the region is blank."""
    random = np.random.default_rng(0)
    region = random.choice(["NA", "EU", "APAC", ""], rows)
    columns = [
        [f"${price}" for price in random.integers(100, 3_000, rows)],
        [f"{weight} kg" for weight in random.integers(1, 40, rows)],
        region,
        random.integers(0, 5, rows),
        random.integers(5, 10, rows),
        np.where(region == "NA", "late", "punctual"),
    ]
    return pd.DataFrame(dict(enumerate(columns))).set_axis(HEADER, axis="columns")


@pytest.fixture(scope="module")
def model(tmp_path_factory, tf):
    folder = tmp_path_factory.mktemp("orders")
    orders(600).to_csv(folder / "data.csv", index=False)
    preprocess_table(folder / "data.csv", folder / "dataset", "y", allow_leaks=["region"])
    train(folder / "dataset", folder / "model", algorithm="trees")
    return folder / "model"


@pytest.fixture(scope="module")
def server(model):
    with running(model) as client:
        yield client


def predicted(model, frame, **options):
    frame.to_csv("new.csv", index=False)
    predict(model, Path("new.csv"), Path("out.csv"), Path("masks"), **options)
    return pd.read_csv("out.csv")


def test_the_region_na_is_not_a_gap(model, server):
    new = orders(40)
    assert predicted(model, new).prediction.tolist() == new.y.tolist()
    assert server.predict([ROW, ROW | {"region": None}])["label"] == ["late", "punctual"]
    raw = {name: np.array([1, 1], np.float32) for name in ("price", "weight", "note", "note_1")}
    (exported,) = load_model(model).predict_batches([raw | {"region": np.array(["NA", ""], object)}])
    assert list(exported["label"]) == ["late", "punctual"]


def test_repeated_names_are_found_again(model, server):
    new = orders(20)
    assert predicted(model, new, keep=["note.1"])["note.1"].tolist() == new.iloc[:, 4].tolist()
    assert list(load_model(model).predict(new)["label"]) == new.y.tolist()
    reply = server.send("/invocations", new.to_csv(index=False), content_type="text/csv", accept="text/csv")
    assert reply.status == 200, reply.body


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"price": "¥12600"}, "'price' must be in $, and holds ¥"),
        ({"price": "27 EUR"}, "'price' must be in $, and holds EUR"),
        ({"weight": "30 lb"}, "'weight' must be in kg, and holds lb"),
    ],
)
def test_another_unit_is_refused(model, server, change, message):
    with pytest.raises(HeadraceError) as error:
        predicted(model, pd.DataFrame([ROW] * 30 + [ROW | change]))
    assert message in str(error.value)
    assert message in server.refusal({"instances": [ROW | change]})


@pytest.mark.parametrize("price", [1200, "1200", "$1.2k", "1200 USD"])
def test_the_same_unit_may_be_written_otherwise(server, price):
    assert server.predict([ROW | {"price": price}]) == server.predict([ROW])
