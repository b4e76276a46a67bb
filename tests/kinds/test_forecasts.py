import json
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import run_json, sales, write
from series_cuts import cut_series

from headrace import HeadraceError, load_dataset, load_model, save_model
from headrace.components import compare_models, evaluate, predict, preprocess_series, preprocess_table, train
from headrace.datasets.splits import TEST, TRAIN, UNUSED, VALIDATION, Shares

STORES = {"label": "sales", "lookback": 14, "horizon": 3, "time": ["day"], "group": "store"}
QUANTILES = ["quantile_0.1", "quantile_0.5", "quantile_0.9"]


def prepare(frame, **options):
    pd.DataFrame(frame).to_csv("data.csv", index=False)
    preprocess_series(Path("data.csv"), Path("dataset"), **options)
    return load_dataset("dataset")


def scored(dataset, model):
    evaluate(Path(dataset), Path(model), Path(), Path("report.html"), importance=False)
    return json.loads(Path("manifest.json").read_text())


def future_of(model, frame, **options):
    frame.to_csv("new.csv", index=False)
    predict(Path(model), Path("new.csv"), Path("future.csv"), Path("masks"), future=True, **options)
    return pd.read_csv("future.csv")


@pytest.fixture(scope="module")
def planned(tmp_path_factory, tf):
    folder = tmp_path_factory.mktemp("planned")
    sales().to_csv(folder / "data.csv", index=False)
    preprocess_series(folder / "data.csv", folder / "dataset", **STORES, known=["promo"])
    train(folder / "dataset", folder / "model", epochs=12, quantiles="0.9,0.1,0.5")
    return folder


def test_every_size_of_store_is_forecast_well_from_its_promotions(planned):
    found, sizes = scored(planned / "dataset", planned / "model"), {"kiosk": 20, "shop": 200, "market": 2_000}
    assert {each["series"] for each in found["by_series"]} == sizes.keys()
    for each in found["by_series"]:  # without the promotions, the error would be 0.43 of the size
        assert each["metrics"]["rmse"] < 0.15 * sizes[each["series"]] and not each["loses_to"]
    rows = pd.read_csv("predictions.csv")
    actual = rows.filter(like="label").to_numpy()
    low, middle, high = (rows.filter(like=name).to_numpy() for name in QUANTILES)
    assert (low <= middle).all() and (middle <= high).all()
    assert found["metrics"]["coverage"] == pytest.approx(((low <= actual) & (actual <= high)).mean())
    assert 0.7 < found["metrics"]["coverage"] < 0.9
    assert "to 2024-02-05." in Path("report.html").read_text()


def test_mase_and_the_seasonal_baseline_are_as_defined(planned):
    found, rows, frame = scored(planned / "dataset", planned / "model"), pd.read_csv("predictions.csv"), sales()
    steps = rows.source_row.to_numpy()[:, None] + np.arange(3)
    actual, week_before = frame.sales.to_numpy()[steps], frame.sales.to_numpy()[steps - 7]
    before_test = frame[frame.day < frame.day[rows.source_row].min()]
    naive = before_test.groupby("store").sales.apply(lambda each: each.diff(7).abs().mean())
    errors = np.abs(rows.filter(like="prediction").to_numpy() - actual).mean(axis=1)
    assert found["season"] == 7
    assert found["metrics"]["mase"] == pytest.approx((errors / naive[frame.store[rows.source_row]].to_numpy()).mean())
    assert found["baselines"]["seasonal"]["rmse"] == pytest.approx(np.sqrt(((week_before - actual) ** 2).mean()))


def test_the_seasonal_baseline_goes_by_time_and_never_looks_into_the_horizon():
    from headrace.kinds.series.statistics import seasonal_forecasts

    days = pd.date_range("2024-01-01", periods=300).delete([100, 270])
    frame = {"day": days, "y": days.day_of_week + days.day_of_year / 1e3}
    test = prepare(frame, label="y", time=["day"], horizon=10)["test"]
    first = test.starts + test.lookback
    said = seasonal_forecasts(test.array("season_values"), test.array("season_lags"), first, 10)
    assert np.isnan(said).mean() < 0.1
    assert ((said.astype(int) == test.labels[:].astype(int)) | np.isnan(said)).all()
    assert not (said % 1 >= test.labels[:, :1] % 1 - 1e-9).any()


def test_noise_on_a_short_trend_is_no_season():
    from headrace.kinds.series.statistics import season_by_correlation

    steps, noises = np.arange(50), np.random.default_rng(0).normal(size=(40, 50))
    for values, season in ((3.0 * steps, 1), (3.0 * steps + 9 * (steps % 4), 4)):
        assert {season_by_correlation(values + each, 0 * steps) for each in noises} == {season}


def test_the_future_is_a_row_for_each_store_and_day_as_the_saved_model_gives_it(planned, tf, said):
    frame = sales()
    rows = future_of(planned / "model", frame.sample(frac=1, random_state=0), keep=["promo"])
    assert list(rows) == ["store", "day", "promo", "prediction", *QUANTILES]
    wanted = frame[frame.sales.isna()].assign(day=lambda each: each.day.astype(str))
    assert len(rows) == len(rows.merge(wanted, on=["store", "day", "promo"])) == 9
    assert not any("warning" in line for line in said)

    shop = frame[frame.store == "shop"][-17:]
    past = {name: tf.constant([shop[name][:14].tolist()]) for name in ("sales", "weather")}
    known = {"promo": tf.constant([shop.promo.astype(float).tolist()]), "day": tf.constant([shop.day.astype(str)])}
    served = tf.saved_model.load(str(planned / "model/saved_model")).signatures["serving_default"](**past, **known)
    for output, column in (("value", "prediction"), ("quantile_0.9", "quantile_0.9")):
        np.testing.assert_allclose(served[output][0], rows[rows.store == "shop"][column], rtol=1e-5)

    model = load_model(planned / "model")
    off, on = (
        model.predict(frame.assign(promo=frame.promo.mask(frame.sales.isna(), each)), future=True) for each in (0, 1)
    )
    np.testing.assert_allclose(on["prediction"] / off["prediction"], 2, rtol=0.2)


def test_rows_with_a_blank_label_are_no_history(planned, said):
    frame = sales()
    frame.to_csv("new.csv", index=False)
    predict(planned / "model", Path("new.csv"), Path("scored.csv"), Path("masks"))
    rows = pd.read_csv("scored.csv", skip_blank_lines=False)
    assert rows.prediction[frame.sales.isna()].isna().all()
    assert any("no forecast follows the 9 rows after the last label" in line for line in said)
    last = rows.iloc[399].filter(like="prediction")
    np.testing.assert_allclose(last, future_of(planned / "model", frame).prediction[:3], rtol=1e-5)
    without = prepare(frame.dropna(), **STORES, known=["promo"])
    assert without.shapes == load_dataset(planned / "dataset").shapes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.dropna(), "needs day, promo for the 3 steps after the last label.* has none"),
        (lambda rows: rows.assign(promo=rows.promo.mask(rows.index == 401)), "'promo' must be known.* row 402"),
        (
            lambda rows: rows.assign(day=rows.day + pd.to_timedelta(rows.sales.isna() * 7, "D")),
            "02-13 follows 2024-02-05",
        ),
        (lambda rows: rows.groupby("store").tail(10), "looks back 14 rows"),
    ],
)
def test_a_future_that_cannot_be_forecast_is_refused(planned, change, message):
    with pytest.raises(HeadraceError, match=message):
        future_of(planned / "model", change(sales()))


def test_a_store_that_gets_no_forecast_is_named(planned, said):
    frame = sales(future=5)
    rows = future_of(planned / "model", frame[(frame.store != "shop") | frame.sales.notna()])
    assert set(rows.store) == {"kiosk", "market"} and len(rows) == 6
    assert any("warning: no forecast for store shop" in line for line in said)
    late = frame.sales.mask((frame.store == "kiosk") & (frame.day == "2024-02-05"))
    assert future_of(planned / "model", frame.assign(sales=late)).day.min() == "2024-02-06"
    assert any("the history of store kiosk ends before the others'" in line for line in said)
    assert any("left out 4 future rows beyond the horizon" in line for line in said)


def test_only_known_columns_show_their_future(planned):
    train_split, frame = load_dataset(planned / "dataset")["train"], sales()
    names = [each["name"] for each in load_dataset(planned / "dataset").manifest["features"]]
    assert names == ["sales", "day", "promo", "weather"]
    assert train_split.features[:, 14:].any(axis=(0, 1)).tolist() == [False, True, True, False]
    columns, _ = train_split.to_pandas()
    assert {name.rpartition("_")[0] for name in columns.filter(like="_lead")} == {"day_weekday", "promo"}
    assert list(columns.promo_lead2) == list(frame.promo[train_split.source_rows + 1])


@pytest.mark.slow
def test_trees_and_estimators_use_what_is_known(planned, said):
    from sklearn.linear_model import LinearRegression

    dataset = load_dataset(planned / "dataset")
    train(dataset.folder, Path("trees"), algorithm="trees", quantiles=[0.1, 0.9], tree_args={"learning_rate": 0.2})
    found = scored(dataset.folder, "trees")
    assert max(each["metrics"]["mase"] for each in found["by_series"]) < 0.45
    assert 0.7 < found["metrics"]["coverage"] < 0.9

    columns, labels = dataset["train"].to_pandas()
    save_model("linear", estimator := LinearRegression().fit(columns, labels), dataset)
    found = scored(dataset.folder, "linear")
    own = estimator.predict(dataset["test"].to_pandas()[0])
    np.testing.assert_allclose(pd.read_csv("predictions.csv").filter(like="prediction"), own, atol=0.01)
    # One line for all sizes is good only for the largest, under a good headline.
    assert found["beats_baseline"] and found["by_series"][0]["series"] == "kiosk"
    assert any(
        "warning: the model loses to the last value in 2 of 3 series: store kiosk, shop." in line for line in said
    )
    assert "verdict mixed" in Path("report.html").read_text()

    floors = {"coverage": 0.99, "mase": 1}
    verdict = compare_models(dataset.folder, Path("trees"), str(planned / "model"), Path("v"), Path("r"), floors=floors)
    assert any(each.startswith("Coverage") and "misses" in each for each in verdict.reasons)
    assert any("the live model gives the quantiles 0.5, and the candidate does not" in line for line in said)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"known": ["sales"]}, "is the label, so its future is not known"),
        ({"known": ["half"], "derive": {"half": "sales / 2"}}, "is computed from the label"),
        ({"known": ["store"]}, "is the group"),
        ({"known": ["prom"]}, "Did you mean 'promo'"),
        ({"fold": "4/3"}, "must be such as 2/5"),
        ({"fold": "1/50"}, "need 150 steps to test on"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(HeadraceError, match=message):
        prepare(sales(), **STORES, **options)


def times(frequency, periods=400, start="2021-01-01"):
    return pd.Series(pd.date_range(start, periods=periods, freq=frequency))


OPENING_HOURS = times("h", 3_000)[lambda each: each.dt.hour.between(9, 16) & (each.dt.day_of_week < 6)]
CLOCKS = {
    "days": (times("D", 1_200, "2021-03-01"), lambda at: {"day": at.dt.strftime("%Y-%m-%d")}),
    "working days": (times("B"), lambda at: {"day": at.dt.strftime("%Y-%m-%d")}),
    "opening hours": (OPENING_HOURS, lambda at: {"day": at.dt.strftime("%Y-%m-%d"), "hour": at.dt.hour}),
    "quarter hours": (times("15min", 2_400), lambda at: {"at": at.dt.strftime("%Y-%m-%d %H:%M:%S")}),
    "month ends": (times("ME", 80), lambda at: {"day": at.dt.strftime("%Y-%m-%d")}),
    "months": (times("MS", 80), lambda at: {"year": at.dt.year, "month": at.dt.month}),
    "quarters": (times("QS", 80), lambda at: {"year": at.dt.year, "quarter": at.dt.quarter}),
    "weeks": (times("W-MON", 315), lambda at: {name: at.dt.isocalendar()[name] for name in ("year", "week")}),
    "numbered days": (times("D", 368), lambda at: {"day": at.dt.strftime("%Y%m%d").astype(int)}),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_future_times_and_their_calendar_go_on_as_the_rows_do(clock, tf):
    from headrace.kinds.kind import kind_of
    from headrace.kinds.series.window_inputs import future_calendar

    moments, spelt = CLOCKS[clock]
    frame = pd.DataFrame(spelt(moments)).reset_index(drop=True)
    time, frame["y"] = list(frame), np.random.default_rng(0).normal(size=len(frame))
    dataset = prepare(frame[:-6], label="y", time=time, lookback=2, horizon=6)

    class Zeros:
        def predict_batches(self, batches):
            return ({"value": np.zeros((len(each["y"]), 6))} for each in batches)

    for given in (frame[:-6], frame[:-4].assign(y=frame.y[:-6])):
        (rows,) = kind_of(dataset.info).future(Zeros(), given)
        assert (
            rows[time].to_pandas().astype(str).to_numpy().tolist() == frame[time][-6:].astype(str).to_numpy().tolist()
        )

    split = dataset["train"]
    counted = future_calendar(tf.constant(split.features[:]), dataset.info)
    told = prepare(frame[:-6], label="y", time=time, lookback=2, horizon=6, known=time[-1:])
    true = future_calendar(tf.constant(told["train"].features[:]), told.info)
    assert len(counted) >= (clock not in ("quarters", "weeks", "numbered days"))
    total = [
        np.concatenate([each.numpy() for each in sorted(found, key=lambda each: each.shape[-1])] or [np.zeros(1)], -1)
        for found in (counted, true)
    ]
    np.testing.assert_allclose(*total, atol=0.05)


def test_without_a_time_the_future_has_steps_and_is_never_negative(tf):
    frame = pd.DataFrame({"y": np.tile([0, 0, 0, 9, 4], 60)})
    dataset = prepare(frame, label="y", lookback=5, horizon=2)
    train(Path("dataset"), Path("model"), epochs=6)
    rows, model = future_of("model", frame), load_model("model")
    assert list(rows) == ["step", "prediction"] and list(rows.step) == [1, 2]
    assert model.predict(frame)["value"].min() == 0
    assert "mase" not in (found := scored("dataset", "model"))["metrics"] and found["season"] == 5
    own = model.keras_model()(dataset["test"].features[:]).numpy()
    np.testing.assert_allclose(own, pd.read_csv("predictions.csv").filter(like="prediction"), atol=1e-4)


def test_a_table_s_quantiles_follow_its_noise(tf, churn):
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"x": random.random(3_000)}).assign(y=lambda each: each.x * random.normal(5, 1, 3_000))
    frame.to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y")
    train(Path("dataset"), Path("model"), epochs=6, quantiles=[0.1, 0.9])
    said = load_model("model").predict({"x": [0.2, 0.8]})
    np.testing.assert_allclose(said["quantile_0.9"] - said["quantile_0.1"], 2.563 * np.array([0.2, 0.8]), rtol=0.25)
    with pytest.raises(HeadraceError, match="`future` is for a forecast"):
        future_of("model", frame)
    with pytest.raises(HeadraceError, match="`quantiles` is for a number or a forecast"):
        train(churn / "dataset", Path("other"), quantiles=[0.5])
    with pytest.raises(HeadraceError, match="between 0 and 1"):
        train(Path("dataset"), Path("other"), quantiles=[10, 90])
    with pytest.raises(HeadraceError, match=r"`quantiles` is \[0.1, 0.9\], and here it is \[\]"):
        train(Path("dataset"), Path("other"), start_from=Path("model"))


@pytest.mark.parametrize("clocked", [True, False])
def test_folds_test_each_late_row_once_and_learn_only_from_before_it(clocked):
    series, moments = np.repeat([0, 1], [200, 150]), np.r_[0:200, 50:200].astype(float)
    folds = [
        cut_series([200, 150], moments, clocked, 5, 2, Shares(0.3, 0.1), (each, 4))["split"] for each in (1, 2, 3, 4)
    ]
    tested = np.sum([each == TEST for each in folds], axis=0)
    assert tested.max() == 1 and tested.sum() == pytest.approx(0.3 * 340, abs=2)
    for splits in folds:
        for own in (series == 0, series == 1) if not clocked else (series >= 0,):
            periods = [moments[own & (splits == each)] for each in (TRAIN, VALIDATION, TEST, UNUSED)]
            assert all(one.max() < other.min(initial=np.inf) for one, other in pairwise(periods))


@pytest.mark.slow
def test_a_backtest_retrains_at_each_cut_off_and_pools():
    sales().to_csv("data.csv", index=False)
    params = "data=data.csv label=sales time=day group=store horizon=3 known=promo folds=2 epochs=8 quantiles=0.1,0.9"
    outputs = run_json("backtest", *(word for each in params.split() for word in ("-p", each)), "-p", "slices=promo")[
        "outputs"
    ]
    first, second = outputs["folds"]
    assert first["last"] < second["first"] and second["last"] == "2024-02-05"
    rows = pd.read_csv(Path(outputs["evaluation"], "predictions.csv"))
    assert rows.source_row.is_unique and rows.fold.value_counts().to_dict() == {
        1: first["examples"],
        2: second["examples"],
    }
    np.testing.assert_allclose(rows.label, sales().sales[rows.source_row])
    errors = rows.filter(like="prediction").to_numpy() - rows.filter(like="label").to_numpy()
    assert outputs["metrics"]["rmse"] == pytest.approx(np.sqrt((errors**2).mean()))
    assert outputs["metrics"]["mase"] < 0.5 and "By fold" in Path(outputs["report"]).read_text()
    assert len(load_model(outputs["model"]).predict(sales(), future=True)["day"]) == 9


@pytest.mark.slow
def test_own_networks_blends_and_continued_training_take_known_columns_and_quantiles(planned):
    write("m.py", "import keras\ndef build(x, units): return keras.layers.Dense(units)(keras.layers.Flatten()(x))")
    common = {"quantiles": [0.1, 0.5, 0.9], "epochs": 2}
    train(planned / "dataset", Path("own"), model_fn="m.py:build", devices="2", **common)
    train(planned / "dataset", Path("blend"), algorithm="auto", tree_args={"learning_rate": 0.3}, **common)
    train(
        planned / "dataset",
        Path("more"),
        start_from=Path("blend"),
        algorithm="auto",
        tree_args={"learning_rate": 0.3},
        **common,
    )
    assert list(future_of("own", sales())) == ["store", "day", "prediction", *QUANTILES]
    assert scored(planned / "dataset", "more")["metrics"]["mase"] < 0.45
    metrics = evaluate(planned / "dataset", planned / "model", Path(), Path("report.html")).metrics
    ranked = [each["column"] for each in json.loads(Path("manifest.json").read_text())["importance"]]
    assert ranked[:2] == ["sales", "promo"] and metrics["mase"] < 0.3


@pytest.mark.parametrize("stores_scale", [True, False])
@pytest.mark.parametrize("wanders", [True, False])
def test_intervals_widen_beyond_the_horizon_only_if_the_level_wanders(wanders, stores_scale):
    from headrace.kinds.kind import kind_of, parse_dataset

    class Fixed:
        def predict_batches(self, batches):
            for batch in batches:
                middle = np.full(len(batch["y"]), 100.0)
                yield {"value": middle, "quantile_0.1": middle - 1, "quantile_0.9": middle + 1}

    noise = np.random.default_rng(0).normal(size=2_000)
    one = pd.DataFrame({"step": np.arange(2_000), "y": 100 + (noise.cumsum() if wanders else noise)})
    frame = pd.concat([one.assign(store="on time"), one[:-3].assign(store="late")])
    manifest = prepare(frame, label="y", lookback=4, time=["step"], group="store").manifest | {"files": []}
    if not stores_scale:  # as in the datasets of the first release
        del manifest["window"]["scale"]
    (rows,) = kind_of(parse_dataset(manifest)).future(Fixed(), frame)
    assert (rows["quantile_0.9"] - 100).to_list() == [1, 2 if wanders else 1]  # the root of four steps
