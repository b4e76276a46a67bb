"""Columns that are derived by SQL travel with the model."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import in_process

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import compare_models, evaluate, predict, preprocess_series, preprocess_table, train


def bills(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {"Total Charges": random.uniform(1, 900, rows).round(2), "months": random.integers(0, 40, rows)}
    )
    frame["who"] = [f"{title}. N{number}" for number, title in enumerate(random.choice(["Mr", "Dr"], rows))]
    frame["day"] = (pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 700, rows), "D")).astype(str)
    frame["paper"] = random.choice(["yes", "no"], rows)
    ratio = frame["Total Charges"] / frame.months
    return frame.assign(y=np.where(np.log(ratio) + random.normal(size=rows) / 4 > 3, "gone", "stayed"))


DERIVE = {
    "ratio": '"total charges" / MONTHS',
    "dear": "ratio > 20 AND NOT paper",
    "title": "split_part(who, '.', 1)",
    "month": "extract(month from day)",
}


def prepared(derive, frame=None, name="dataset", **options):
    (bills(300) if frame is None else frame).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path(name), "y", derive=derive, **options)
    return load_dataset(name)


def test_the_values_are_sql_s_and_no_row_changes_its_side():
    frame, test = bills(300), prepared(DERIVE, types={"who": "category"})["test"]
    rows, raw = test.rows().to_pandas(), frame.iloc[test.source_rows]
    ratio = (raw["Total Charges"] / raw.months).replace(np.inf, np.nan)
    np.testing.assert_allclose(rows.ratio, ratio)
    assert list(rows.dear == "true") == list((ratio > 20) & (raw.paper == "no"))
    assert list(rows.title) == list(raw.who.str[:2]) and list(rows.month) == list(pd.to_datetime(raw.day).dt.month)
    assert (
        test.source_rows.tolist() == prepared({}, None, "plain", types={"who": "category"})["test"].source_rows.tolist()
    )


def test_predict_load_model_and_the_gate_derive_them_from_raw_rows(tf):
    dataset = prepared(DERIVE, bills(2_000), drop=["Total Charges", "day"])
    train(Path("dataset"), Path("live"), epochs=3)
    evaluate(Path("dataset"), Path("live"), Path(), Path("report.html"), ["title"])
    expected, live = pd.read_csv("predictions.csv").probability_gone, load_model("live")
    raw = bills(2_000).iloc[dataset["test"].source_rows].drop(columns="y")
    raw.assign(ratio=0).to_csv("new.csv", index=False, sep=";", decimal=",")  # a stale column of that name is not used
    predict(Path("live"), Path("new.csv"), Path("scored.csv"), Path("masks"))
    np.testing.assert_allclose(pd.read_csv("scored.csv").probability_gone, expected, atol=1e-6)
    np.testing.assert_allclose(live.predict(raw)["probabilities"][:, 0], expected, atol=1e-6)
    stored = live.keras_model()(dataset["test"].features)[:, 0]
    np.testing.assert_allclose(stored, expected, atol=1e-5)
    assert {each["column"]: each["derived"] for each in live.inputs if "derived" in each} == DERIVE
    with pytest.raises(HeadraceError, match="'Total Charges' is not a column"):
        live.predict(raw.drop(columns="Total Charges"))

    prepared({"ratio": "-months"}, bills(2_000), "other", drop=["Total Charges"])
    train(Path("other"), Path("model"), epochs=1)
    compare_models(Path("other"), Path("model"), "live", Path("verdict"), Path("report"))
    verdict = json.loads(Path("verdict").read_text())
    assert verdict["learnt"] and verdict["live_metrics"]["auc"] > 0.9 and not verdict["promote"]


def test_a_forecast_derives_them_too(tf):
    frame = pd.DataFrame({"y": np.sin(np.arange(200)), "a": np.arange(200) % 7, "b": np.arange(200) % 3})
    frame.to_csv("data.csv", index=False)
    preprocess_series(Path("data.csv"), Path("dataset"), "y", 4, drop=["a"], derive={"c": "a * b + y"})
    train(Path("dataset"), Path("model"), epochs=1)
    test, model = load_dataset("dataset")["test"], load_model("model")
    stored = model.keras_model()(test.features[:])[:, 0]
    np.testing.assert_allclose(model.predict(frame[:-1])["value"][-len(test) :], stored, atol=1e-5)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("months - avg(months)", "only its own row"),
        ("months - quantile_cont(months, 0.5)", "cannot be computed"),
        ("lag(months) over (order by day)", "only its own row"),
        ("day < current_date", "only its own row"),
        ("months * random()", "only its own row"),
        ("months in (select months from read_csv('data.csv'))", "only its own row"),
        ("months) AS a FROM read_csv('data.csv') --", "not one SQL expression"),
        ("Total Charges / 2", "double quotes"),
        ("monts * 2", "'monts' is not a column.*Did you mean 'months'"),
        ("no_such(months)", "cannot be computed.*no_such"),
        ("y = 'gone'", "uses the label 'y'"),
        ("1", "uses no column"),
    ],
)
def test_a_formula_that_prediction_could_not_repeat_is_refused(sql, message):
    with pytest.raises(HeadraceError, match=message):
        prepared({"new": sql})


def test_a_formula_on_a_command_line_may_hold_an_equals_sign():
    bills(300).to_csv("data.csv", index=False)
    flags = ["--data", "data.csv", "--label", "y", "--derive", "old=months>=12", "--dataset", "derived"]
    assert in_process("step", "preprocess_table", *flags)[0] == 0
    assert load_dataset("derived").manifest["derive"] == {"old": "months>=12"}
    with pytest.raises(HeadraceError, match="'Months' is taken"):
        prepared({"Months": "months + 1"})
