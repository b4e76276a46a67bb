"""A formula computes what its writer meant, in training and in prediction, or it is refused."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import preprocess_table, train

ROWS = 400
RANDOM = np.random.default_rng(0)
DAYS = RANDOM.integers(-20, 80, ROWS)
MINUTES = RANDOM.integers(1, 300, ROWS)
DUE = pd.Timestamp("2024-01-01") + pd.to_timedelta(RANDOM.integers(0, 300, ROWS), "D")
OPENED = DUE + pd.to_timedelta(RANDOM.integers(1, 900, ROWS), "min")
BILLS = pd.DataFrame(
    {
        "due": DUE,
        "paid": DUE + pd.to_timedelta(DAYS, "D"),
        "opened": OPENED,
        "closed": OPENED + pd.to_timedelta(MINUTES, "min"),
        "amount": RANDOM.uniform(-50, 900, ROWS).round(2),
        "items": RANDOM.integers(0, 4, ROWS),
        "paper": RANDOM.choice(["yes", "no"], ROWS),
        "zip": RANDOM.choice(["01067", "80331"], ROWS),
        "y": np.where(DAYS + RANDOM.normal(0, 20, ROWS) > 30, "gone", "stayed"),
    }
)
AMOUNT = BILLS.amount
ITEMS = BILLS["items"]
MEANINGS = {
    "paid - due > 30": DAYS > 30,
    "paid - due": DAYS,
    "floor((paid - due) / 7) + 1": DAYS // 7 + 1,
    "abs(paid - due) BETWEEN 5 AND 15": (abs(DAYS) >= 5) & (abs(DAYS) <= 15),
    "greatest(paid - due, 0) * amount": DAYS.clip(0) * AMOUNT,
    "paid > due + 30": DAYS > 30,
    "paid - due > INTERVAL '30 days'": DAYS > 30,
    "paid > due + 2 * INTERVAL '1 day' * items": DAYS > 2 * ITEMS,
    "due - DATE '2024-01-01' >= 100": (DUE >= "2024-04-10"),
    "(closed - opened) / INTERVAL '1 hour'": MINUTES / 60,
    "paper = 'yes'": BILLS.paper == "yes",
    "CASE paper WHEN 'No' THEN 1 ELSE 2 END": 1 + (BILLS.paper == "yes"),
    "(items > 2) - (amount > 400)": (ITEMS > 2) * 1 - (AMOUNT > 400),
    "CAST(items AS TEXT) = '2'": ITEMS == 2,
    "items || zip = '280331'": (ITEMS == 2) & (BILLS.zip == "80331"),
    "items IN ('1', '2')": ITEMS.isin([1, 2]),
    "coalesce(amount / items, -1)": (AMOUNT / ITEMS).where(ITEMS > 0, -1),
    "CASE WHEN amount / items > 100 THEN 1 ELSE 0 END": (ITEMS > 0) & (AMOUNT > 100 * ITEMS),
    "CASE WHEN ln(amount) > 5 OR sqrt(amount) > 20 THEN 1 ELSE 0 END": np.exp(5) < AMOUNT,
    "log(2, items + 1)": np.log2(ITEMS + 1),
    "1 / 3000.0 * amount": AMOUNT / 3000,
    "7 / 2 * items": 3.5 * ITEMS,
}


def prepare(derive, frame=BILLS, **options):
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y", derive=derive, **options)
    return load_dataset("dataset")


def test_each_formula_has_the_value_that_it_reads_as():
    split = prepare({f"f{number}": sql for number, sql in enumerate(MEANINGS)})["test"]
    rows = split.rows().to_pandas().replace({"true": 1, "false": 0})
    for number, (sql, expected) in enumerate(MEANINGS.items()):
        expected = np.asarray(expected, float)[split.source_rows]
        np.testing.assert_allclose(rows[f"f{number}"].astype(float), expected, rtol=1e-9, err_msg=sql)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("closed - opened > 30", "without a unit.*INTERVAL '1 hour'"),
        ("(closed - opened) / 3600", "without a unit"),
        ("due > 2024-06-01", "mixes a date or time with a number.*DATE '2024-01-31'"),
        ("CASE WHEN paper THEN paid ELSE 0 END", "mixes a date or time with a number"),
        ("CAST(due AS BIGINT)", "makes a number of a date"),
        ("CAST(items AS DATE)", "makes a date of a number"),
        ("paper = 'maybe'", "mixes a boolean with a text"),
        ("zip + zip", "computes with texts"),
        ("zip > 50000", "cannot be computed"),
        ("0 < amount < 100", "chains two comparisons"),
        ("amount = NULL", "IS NULL"),
    ],
)
def test_a_formula_whose_meaning_is_open_is_refused(sql, message):
    with pytest.raises(HeadraceError, match=message):
        prepare({"new": sql})


def test_prediction_computes_days_and_an_earlier_model_computes_what_it_learnt(tf):
    prepare({"late": "paid - due > 30"}, BILLS[["due", "paid", "y"]], drop=["due", "paid"])
    train(Path("dataset"), Path("model"), algorithm="trees")
    rows = pd.DataFrame({"due": "2025-03-01", "paid": ["2025-02-20", "2025-03-31", "2025-04-01"]})
    assert list(load_model("model").predict(rows)["label"]) == ["stayed", "stayed", "gone"]

    # Earlier releases stored the formula as it was written, and Polars took the 30 for microseconds.
    manifest = json.loads(Path("model/manifest.json").read_text())
    manifest["dataset"]["derive"]["late"] = "paid - due > 30"
    Path("model/manifest.json").write_text(json.dumps(manifest))
    assert list(load_model("model").predict(rows)["label"]) == ["stayed", "gone", "gone"]
