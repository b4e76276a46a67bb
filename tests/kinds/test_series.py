import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SPLITS, write
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from series_cuts import cut_series

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import evaluate, preprocess_series, train
from headrace.extensions import Shares
from headrace.kinds.series import raw_input


def prepare(frame, **options):
    pd.DataFrame(frame).to_csv("data.csv", index=False)
    preprocess_series(Path("data.csv"), Path("dataset"), "y", **options)
    return load_dataset("dataset")


def pasts_and_targets(dataset):
    slot = dataset.manifest["features"][0]["slots"][0]
    pasts = np.concatenate([dataset[split].features[:, :, 0] for split in SPLITS]) * slot["scale"] + slot["center"]
    return pasts.round(), np.concatenate([dataset[split].labels for split in SPLITS])


def test_a_windows_target_is_the_step_after_it_and_none_is_lost():
    dataset = prepare({"y": range(10)}, lookback=3)
    pasts, targets = pasts_and_targets(dataset)
    assert (pasts[0].tolist(), targets.tolist()) == ([0, 1, 2], [3, 4, 5, 6, 7, 8, 9])
    assert dataset.shapes["train"] == {"features": [5, 3, 1], "labels": [5]}


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.integers(1, 80), min_size=1, max_size=4), st.integers(1, 9), st.integers(1, 4), st.booleans())
def test_windows_stay_in_one_series_and_later_targets_are_never_seen_earlier(lengths, lookback, horizon, clocked):
    series = np.repeat(np.arange(len(lengths)), lengths)
    times, shares = np.concatenate([np.arange(length) for length in lengths]).astype(float), Shares(0.2, 0.1)
    try:
        windows = cut_series(lengths, times, clocked, lookback, horizon, shares)["window"]
    except HeadraceError:
        assume(False)
    starts = [np.flatnonzero(windows == split) - lookback for split in range(3)]
    rows = [each[:, None] + np.arange(lookback + horizon) for each in starts]
    assert all((series[each] == series[each[:, :1]]).all() for each in rows)
    for earlier, later in ((0, 1), (0, 2), (1, 2)):
        assert not np.isin(rows[later][:, lookback:], rows[earlier]).any()
        assert not clocked or times[rows[earlier]].max() < times[rows[later][:, lookback:]].min()
    assert horizon > 1 or sum(map(len, starts)) == sum(max(0, length - lookback) for length in lengths)


def test_nothing_is_fitted_on_the_future_and_windows_are_not_stored():
    values = np.sin(np.arange(2_000.0))
    plain = prepare({"y": values}, lookback=100, horizon=3)
    last_trained = plain["train"].source_rows.max() + 2
    spoilt = prepare({"y": np.where(np.arange(2_000) > last_trained, 1e6, values)}, lookback=100, horizon=3)
    assert all(spoilt.manifest[key] == plain.manifest[key] for key in ("features", "target", "window"))
    assert sum(file.stat().st_size for file in Path("dataset").rglob("*.npy")) < 2_000 * 100


def test_time_sorts_gives_calendar_features_and_is_checked(said):
    moments = pd.date_range("2024-01-01", periods=900, freq="h")
    frame = pd.DataFrame({"day": moments.strftime("%d.%m.%Y"), "clock": moments.strftime("%H:%M"), "y": range(900)})
    frame = pd.concat([frame.drop([50, 51, 52, 300]), frame[10:11]]).sample(frac=1, random_state=0)
    dataset = prepare(frame, lookback=2, time=["day", "clock"])
    assert (np.diff(pasts_and_targets(dataset)[1]) >= 0).all()
    assert [[slot["part"] for slot in each["slots"]] for each in dataset.manifest["features"][1:]] == [
        ["weekday"],
        ["hour"],
    ]
    assert any("2 gaps, with 4 steps of 1 hour absent; the longest follows 2024-01-03 01:00" in line for line in said)
    assert any("repeat the time of the row before, first at 2024-01-01 10:00" in line for line in said)


def test_months_of_different_lengths_are_no_gaps(said):
    months = pd.date_range("2015-01-01", periods=90, freq="MS")
    prepare({"year": months.year, "month": months.month, "y": np.arange(90) % 7}, lookback=3, time=["year", "month"])
    prepare({"day": months.strftime("%Y%m%d"), "y": np.arange(90) % 7}, lookback=3, time=["day"])
    assert not any("warning" in line for line in said)


def test_interleaved_series_are_told_apart():
    frame = {"shop": ["a", "b"] * 60, "y": np.arange(120) // 2 + np.tile([0, 1_000], 60)}
    pasts, targets = pasts_and_targets(prepare(frame, lookback=4, group="shop"))
    assert len(targets) == 112
    assert (pasts == targets[:, None] - [4, 3, 2, 1]).all()


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        ({"y": range(20)}, {}, "has 20 rows, which leaves no train window for lookback 24"),
        ({"y": list("abc") * 20}, {}, "a forecast needs numbers"),
        ({"y": [1] * 60}, {}, "never changes"),
        ({"y": range(60), "t": list("ab") * 30}, {"time": ["t"]}, r"`time` names 't' \(category\)"),
    ],
)
def test_bad_input_is_named(frame, options, message):
    with pytest.raises(HeadraceError, match=message):
        prepare(frame, **options)


def test_a_forecaster_beats_the_last_value_on_a_trend_and_takes_raw_windows(tf, monkeypatch):
    monkeypatch.setattr(raw_input, "_CHUNK_ROWS", 50)
    steps = np.arange(1_200)
    noise = np.random.default_rng(0).normal(size=1_200)
    frame = pd.DataFrame(
        {"y": 500 + steps + 20 * np.sin(steps / 2) + noise, "Sky (am)": np.where(noise > 0, "sun", "rain")}
    )
    frame.loc[[100, 1_100], "y"] = np.nan
    dataset = prepare(frame, lookback=12, horizon=2)
    train(Path("dataset"), Path("model"), epochs=8)
    metrics, beats = evaluate(Path("dataset"), Path("model"), Path(), Path("report.html"), ["Sky (am)"])
    scored, baseline = pd.read_csv("predictions.csv"), json.loads(Path("manifest.json").read_text())["baseline"]
    errors = scored[["label", "label_2"]].to_numpy() - frame.y.ffill().to_numpy()[scored.source_row - 1, None]
    assert baseline["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert beats
    assert metrics["rmse"] < 3
    assert "Forecast against actual" in Path("report.html").read_text()

    first = dataset["test"].source_rows[-1]
    window = frame[first - 12 : first]
    serve = tf.saved_model.load("model/saved_model").signatures["serving_default"]
    served = serve(y=tf.constant([window.y.tolist()]), Sky_am=tf.constant([window["Sky (am)"].tolist()]))["value"]
    np.testing.assert_allclose(served[0], scored[["prediction", "prediction_2"]].iloc[-1], rtol=1e-5)
    every = load_model("model").predict(frame)
    np.testing.assert_allclose(every["value"][every["last_row"] == first - 1], served, rtol=1e-5)


def test_a_users_forecaster(tf):
    write("m.py", "import keras\ndef build(x, units): return keras.layers.Dense(units)(keras.layers.GRU(8)(x))")
    prepare({"y": np.sin(np.arange(600) / 2)}, lookback=5, shuffle=False)
    train(Path("dataset"), Path("model"), epochs=8, model_fn="m.py:build", learning_rate=0.02)
    assert evaluate(Path("dataset"), Path("model"), Path(), Path("report.html")).metrics["r2"] > 0.9
