"""A forecast goes by its rows' times, with default settings: their order, their series, their gaps and what follows."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SHARED_DATA, needs
from servers import rows_of, running

from headrace import HeadraceError, load_dataset, load_model, save_model
from headrace.components import compare_models, evaluate, predict, preprocess_series, train

pytestmark = pytest.mark.usefixtures("tf")

DAYS = pd.date_range("2023-01-02", periods=200)
COUNT = np.arange(200) + 0.5
RISING = pd.DataFrame({"day": DAYS, "y": COUNT})
WEEK = np.array([10.0, 30, 20, 50, 40, 90, 70])


def prepare(frame, lookback=3, **options):
    frame.to_csv("data.csv", index=False)
    preprocess_series(Path("data.csv"), Path("dataset"), "y", lookback, **options)
    return load_dataset("dataset")


def labels(dataset):
    return np.concatenate([dataset[split].labels[:] for split in ("train", "validation", "test")]).tolist()


def linear_model(frame, lookback=3, lags=None, **options):
    """A line through the label's last values, which is exact on a trend or a fixed week."""
    from sklearn.linear_model import LinearRegression

    dataset = prepare(frame, lookback, **options)
    columns, following = dataset["train"].to_pandas()
    columns = columns[[f"y_lag{lag}" for lag in lags or range(1, lookback + 1)]]
    save_model("model", LinearRegression().fit(columns, following), dataset)
    return dataset


def predicted(frame, future=True):
    frame.to_csv("new.csv", index=False)
    predict(Path("model"), Path("new.csv"), Path("out.csv"), Path("masks"), future=future)
    return pd.read_csv("out.csv", skip_blank_lines=False)


def evaluated():
    Path("evaluation").mkdir()
    evaluate(Path("dataset"), Path("model"), Path("evaluation"), Path("report.html"), importance=False)
    return json.loads(Path("evaluation/manifest.json").read_text())


def warnings_in(said):
    return [line for line in said if "warning" in line]


def shuffled(frame):
    return frame.sample(frac=1, random_state=0)


def stores(names=("north", "south")):
    return pd.concat(RISING.assign(store=name, y=COUNT + 1_000 * at) for at, name in enumerate(names))


def test_a_newest_first_file_is_forecast_forwards():
    linear_model(RISING[::-1], horizon=2)
    for rows in (RISING[::-1], RISING, shuffled(RISING)):
        future = predicted(rows)
        assert future.day.tolist() == ["2023-07-21", "2023-07-22"]
        np.testing.assert_allclose(future.prediction, [200.5, 201.5], atol=0.01)


HOURS = pd.date_range("2023-01-02", periods=200, freq="h")
MONTHS = pd.date_range("2000-01-01", periods=200, freq="MS")
AT_RANDOM = DAYS[0] + pd.to_timedelta(np.random.default_rng(0).permutation(5_000)[:200], "D")
TIMES = {
    "a date": ({"day": DAYS.strftime("%d/%m/%Y")}, {}),
    "a dropped date": ({"day": DAYS}, {"drop": ["day"]}),
    "uneven dates": ({"day": AT_RANDOM.sort_values()}, {}),
    "several dates": ({"expires": AT_RANDOM, "month": DAYS.to_period("M").start_time, "day": DAYS}, {}),
    "a date and an hour": ({"day": HOURS.date, "hr": HOURS.hour}, {}),
    "a named date and its hour": ({"day": HOURS.date, "hr": HOURS.hour}, {"time": ["day"]}),
    "a date and a clock": ({"day": HOURS.date, "at": HOURS.strftime("%H:%M")}, {}),
    "a year and a month": ({"year": MONTHS.year, "month": MONTHS.month}, {}),
    "numbered days": ({"on": DAYS.strftime("%Y%m%d")}, {}),
    "months with a dot": ({"month": MONTHS.strftime("%m.%Y")}, {}),
    "months as Excel writes them": ({"Month": MONTHS.strftime("%b-%y")}, {}),
    "Unix time": ({"open_time": DAYS.as_unit("ms").astype("int64")}, {}),
    "years in German": ({"Jahr": np.arange(1800, 2000)}, {}),
    "years": ({"Year": np.arange(1800, 2000)}, {}),
}


@pytest.mark.parametrize("time", TIMES)
def test_rows_in_any_order_are_put_in_time_order(time):
    columns, options = TIMES[time]
    frame = pd.DataFrame({**columns, "y": COUNT})
    for rows in (frame[::-1], shuffled(frame)):
        assert labels(prepare(rows, **options)) == COUNT[3:].tolist()


def test_file_order_stands_where_it_is_asked_for_or_a_date_is_something_else():
    assert labels(prepare(RISING[::-1], time=["none"])) == COUNT[::-1][3:].tolist()
    for dates in (AT_RANDOM, DAYS[::20].repeat(20)):
        assert labels(prepare(pd.DataFrame({"serviced": dates, "y": COUNT}))) == COUNT[3:].tolist()
    assert (
        labels(prepare(pd.DataFrame({"week": np.roll(np.arange(1, 53), 20), "y": COUNT[:52]}))) == COUNT[3:52].tolist()
    )


@pytest.mark.parametrize(
    "days",
    [
        DAYS.strftime("%b-%d"),
        pd.date_range("2023-01-02", periods=52, freq="7D").strftime("%b-%d"),
        pd.date_range("1967-01-02", periods=200, freq="7D").strftime("%m/%d/%y"),
        pd.date_range("1960-01-01", periods=200, freq="MS").strftime("%b-%y"),
    ],
)
def test_file_order_stands_where_the_dates_leave_their_year_open(days):
    counts = COUNT[: len(days)]
    assert labels(prepare(pd.DataFrame({"day": days, "y": counts}))) == counts[3:].tolist()


def test_falling_years_beside_the_names_of_months_are_not_forecast_backwards():
    frame = pd.DataFrame({"year": MONTHS.year, "month": MONTHS.strftime("%B"), "y": COUNT})
    assert labels(prepare(frame)) == COUNT[3:].tolist()
    with pytest.raises(HeadraceError, match="'year' repeats, and the rows are not in its order"):
        prepare(frame[::-1])


@pytest.mark.parametrize("zone", ["America/New_York", "Europe/London"])
@pytest.mark.parametrize("thursday", ["2024-02-08", "2024-07-11"])
def test_working_days_with_a_zone_have_no_gaps_and_skip_the_weekend(zone, thursday, said):
    linear_model(pd.DataFrame({"day": pd.bdate_range(end=thursday, periods=200, tz=zone), "y": COUNT}), horizon=2)
    coming = pd.to_datetime(predicted(pd.read_csv("data.csv")).day)
    assert coming.tolist() == pd.bdate_range(thursday, periods=3, tz=zone)[1:].tolist()
    assert not warnings_in(said)


def test_the_one_store_that_opens_at_weekends_is_forecast_alone():
    frame = stores(list("abcdefgh"))
    linear_model(frame[(frame.store == "a") | (frame.day.dt.day_of_week < 5)], time=["day"], group="store")
    assert predicted(frame[frame.store == "a"]).day.tolist() == ["2023-07-21"]


def test_events_that_share_a_time_are_all_kept():
    seconds = np.random.default_rng(0).exponential(8, 200).cumsum().round()
    frame = pd.DataFrame({"at": DAYS[0] + pd.to_timedelta(seconds, "s"), "y": COUNT})
    assert frame["at"].duplicated().sum() > 5
    assert labels(prepare(frame, time=["at"])) == COUNT[3:].tolist()


def test_bike_sharing_is_one_series_of_hours():
    needs((SHARED_DATA / "bike_sharing").is_dir(), "the bike sharing data is absent")
    frame = pd.read_csv(SHARED_DATA / "bike_sharing/hour.csv").rename(columns={"cnt": "y"})[:2_000]
    assert labels(prepare(frame, drop=["dteday"])) == frame.y[3:].tolist()
    dataset = prepare(frame[::-1])
    assert [column["name"] for column in dataset.manifest["time"]] == ["dteday", "hr"]
    assert labels(dataset)[-20:] == frame.y[-20:].tolist()


@pytest.mark.parametrize(
    ("frame", "options"),
    [
        (stores(), {"time": ["day"]}),
        (stores((7, 9)).sort_values("day"), {}),
        (stores(), {"drop": ["day"]}),
        (stores().rename(columns={"store": "branch"}), {}),
        (stores().drop(columns="day"), {}),
        (stores().assign(day=DAYS.append(DAYS + pd.Timedelta("5min"))), {"time": ["day"]}),
    ],
)
def test_two_stores_without_a_group_are_two_series(frame, options):
    assert sorted(labels(prepare(frame, **options))) == [*COUNT[3:], *(COUNT[3:] + 1_000)]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (stores().drop(columns="store"), {"time": ["day"]}, "200 rows repeat the time.* in `group`"),
        (stores().drop(columns="store"), {}, "repeats, and the rows are not in its order.* in `group`"),
        (stores((1, 2)).rename(columns={"store": "n"}), {}, "set `group` to n"),
        (pd.concat([RISING.assign(store="a"), RISING[-2:].assign(store="b", y=0)]), {}, "set `group` to store"),
        (stores().assign(town="Ayr"), {"group": "town", "time": ["day"]}, "a series for each 'town' and 'store'"),
    ],
)
def test_series_that_cannot_be_told_apart_stop_the_run(frame, options, message):
    with pytest.raises(HeadraceError, match=message):
        prepare(frame, **options)


def test_copies_and_a_few_corrections_count_once():
    wrong = RISING[[at in (50, 198) for at in range(200)]].assign(y=-1.0)
    frame = pd.concat([wrong, RISING, RISING[100:]])
    assert labels(linear_model(frame, time=["day"])) == COUNT[3:].tolist()
    assert predicted(frame).prediction[0] == pytest.approx(200.5, abs=0.01)
    with pytest.raises(HeadraceError, match="trained without `group`"):
        predicted(stores())


def test_both_readings_of_the_hour_that_autumn_repeats_are_kept():
    local = pd.date_range("2023-10-25", periods=200, freq="h", tz="Europe/Berlin").tz_localize(None)
    assert labels(prepare(pd.DataFrame({"at": local, "y": COUNT}))) == COUNT[3:].tolist()


def monthly(rule):
    return pd.DatetimeIndex([rule(month) for month in pd.date_range("2018-01-01", "2024-07-01", freq="MS")])


def every(frequency):
    return pd.date_range(end="2024-07-31", periods=80, freq=frequency)


OPEN = pd.date_range("2024-01-01", "2024-02-05 11:00", freq="h")
OPEN = OPEN[(OPEN.day_of_week < 5) & (OPEN.hour >= 9) & (OPEN.hour < 17)]
RULES = {
    "the 30th": monthly(lambda month: month.replace(day=min(30, month.days_in_month))),
    "the last day": every("ME"),
    "the last working day": every("BME"),
    "the first working day": every("BMS"),
    "the second Tuesday": every("WOM-2TUE"),
    "the last Friday": every("LWOM-FRI"),
    "the 25th or the Friday before": monthly(lambda month: pd.offsets.BDay().rollback(month.replace(day=25))),
    "a quarter's last working day": every("BQE"),
    "twice a month": every("SME"),
    "every 30 days": every("30D"),
    "every two weeks": every("14D"),
    "working days": every("B"),
    "Tuesdays and Thursdays": DAYS[DAYS.day_of_week.isin([1, 3])],
    "opening hours": OPEN,
    "two weeks of opening hours": OPEN[-85:],
}


@pytest.mark.parametrize("rule", RULES)
def test_future_times_follow_the_rule_of_the_past_ones(rule, said):
    frame = pd.DataFrame({"at": RULES[rule], "y": np.arange(len(RULES[rule])) + 0.5})
    linear_model(frame[:-5], 2, horizon=5)
    assert pd.to_datetime(predicted(frame[:-5])["at"]).tolist() == frame["at"][-5:].tolist()
    assert not [line for line in warnings_in(said) if "gap" in line or "uneven" in line]


@pytest.mark.parametrize("form", ["%Y%m", "%Y.%m"])
def test_months_written_as_numbers_go_on_into_the_next_year(form):
    frame = pd.DataFrame({"at": MONTHS.strftime(form).astype(float), "y": COUNT})
    assert labels(linear_model(frame[:190][::-1], horizon=4))[-1] == COUNT[186:190].tolist()
    assert predicted(frame[:190])["at"].tolist() == frame["at"][190:194].tolist()


def test_each_series_keeps_its_own_day_of_the_month():
    rules = ["the 30th", "the last working day", "the second Tuesday"]
    frame = pd.concat(pd.DataFrame({"rule": rule, "at": RULES[rule][-60:], "y": COUNT[:60]}) for rule in rules)
    linear_model(frame.drop(range(55, 60)), horizon=5, group="rule")
    future = predicted(frame.drop(range(55, 60)))
    assert pd.to_datetime(future["at"]).tolist() == frame["at"].loc[frame.index >= 55].tolist()


def test_a_lag_of_seven_stays_a_week_across_gaps():
    frame = pd.DataFrame({"day": DAYS, "y": WEEK[DAYS.day_of_week]}).drop([30, 31, 77, 120, 170, 196, 197])
    linear_model(frame, 7, horizon=3)
    assert evaluated()["metrics"]["rmse"] < 0.01
    np.testing.assert_allclose(predicted(frame).prediction, WEEK[[4, 5, 6]], atol=0.01)
    next_days = predicted(frame, future=False).prediction[7:]
    np.testing.assert_allclose(next_days, WEEK[(frame.day.dt.day_of_week[7:] + 1) % 7], atol=0.01)

    closed_on_saturday = pd.DataFrame({"day": pd.to_datetime(["2023-07-21", "2023-07-23", "2023-07-24"])})
    future = predicted(pd.concat([frame, closed_on_saturday]))
    assert future.day.tolist() == ["2023-07-21", "2023-07-23", "2023-07-24"]
    np.testing.assert_allclose(future.prediction, WEEK[[4, 6, 0]], atol=0.01)


@pytest.mark.parametrize("horizon", [1, 30])
def test_holidays_are_not_refused_even_if_every_horizon_has_one(horizon):
    days = pd.bdate_range("2021-01-04", periods=600).delete(range(10, 600, 25))
    dataset = prepare(pd.DataFrame({"day": days, "y": np.arange(len(days)) + 0.5}), 10, horizon=horizon)
    assert len(labels(dataset)) > 0.8 * len(days) and np.ravel(labels(dataset))[-1] == len(days) - 0.5


def test_all_series_are_forecast_from_one_origin():
    frame = pd.concat(RISING.assign(product=name, y=COUNT + WEEK[DAYS.day_of_week]) for name in "abc")
    linear_model(frame, 8, horizon=4, group="product")
    is_late = frame.day > DAYS[-11]
    frame = frame.assign(y=frame.y.mask(is_late & (frame["product"] == "b")))[~is_late | (frame["product"] != "c")]
    future = predicted(frame)
    assert future.day.tolist() == ["2023-07-21", "2023-07-22", "2023-07-23", "2023-07-24"] * 3
    np.testing.assert_allclose(future.prediction, np.tile(np.arange(200.5, 204) + WEEK[[4, 5, 6, 0]], 3), atol=0.05)
    np.testing.assert_allclose(load_model("model").predict(frame, future=True)["prediction"], future.prediction)


def test_rows_at_another_step_than_the_models_are_refused():
    linear_model(RISING)
    for rows, step in ((RISING[::7].drop(70), "7 days"), (RISING.assign(day=HOURS), "1 hour")):
        for future in (False, True):
            with pytest.raises(HeadraceError, match=f"rows are {step} apart, and the model learnt from .* 1 day"):
                predicted(rows, future)
        with pytest.raises(HeadraceError, match=f"rows are {step} apart"):
            load_model("model").predict(rows)
    linear_model(RISING[DAYS.day_of_week < 5])
    with pytest.raises(HeadraceError, match="a part of the week that the model's training rows skip"):
        predicted(RISING)
    linear_model(stores(), group="store")
    with pytest.raises(HeadraceError, match="rows are 7 days apart"):
        predicted(pd.concat([stores(), RISING[::7].assign(store="east")]))


def test_the_server_goes_by_time_as_predict_does():
    linear_model(RISING[::-1])
    weekly = RISING[::7][-3:]
    with running(Path("model").resolve()) as client:
        future = client.predict(rows_of(RISING[::-1]), "?future=true")
        assert future["prediction"] == pytest.approx([200.5], abs=0.01)
        for instances, message in (
            (rows_of(weekly), "rows are 7 days apart"),
            ([{"day": weekly.day.astype(str).tolist(), "y": [1, 2, 3]}], "rows are 7 days apart"),
            ([{"day": DAYS[2::-1].astype(str).tolist(), "y": [1, 2, 3]}], "must have the oldest time first"),
            (rows_of(stores()), "trained without `group`"),
        ):
            assert message in client.refusal({"instances": instances})


def test_the_gate_knows_learnt_windows_by_their_time_or_else_by_their_cells():
    frame = RISING.assign(y=np.random.default_rng(0).normal(size=200))
    for rows, keeps_keys in ((frame, False), (frame[["y"]], True)):
        linear_model(rows, 10, test_size=0.1)
        assert any(Path("model").glob("*keys*")) == keeps_keys
        Path("model").rename(live := f"live{keeps_keys}")
        linear_model(rows, 10, lags=[1], test_size=0.4)
        compare_models(Path("dataset"), Path("model"), live, Path("verdict"), Path("r"))
        verdict = json.loads(Path("verdict").read_text())
        assert (verdict["examples"], verdict["learnt"]) == (19, 57)


def test_a_forecast_must_beat_the_better_of_its_baselines():
    noise = np.random.default_rng(0).normal(0, 2, 400)
    days = pd.date_range("2023-01-02", periods=400)
    linear_model(pd.DataFrame({"day": days, "y": WEEK[days.day_of_week] + noise}), 7, lags=[1, 2])
    figures = evaluated()
    metrics = figures["metrics"]
    assert figures["baselines"]["seasonal"]["rmse"] < metrics["rmse"] < figures["baselines"]["last_value"]["rmse"]
    assert not figures["beats_baseline"] and figures["baseline"] == pytest.approx(figures["baselines"]["seasonal"])
    assert "does not beat the trivial baseline (the value a season before)" in Path("report.html").read_text()
    for metric in ("auto", "mae"):
        verdict = compare_models(Path("dataset"), Path("model"), "registry", Path("v"), Path("r"), metric=metric)
        assert not verdict.promote and "the value a season before" in verdict.reasons[0]


def test_steady_and_noisy_series_each_get_their_coverage():
    random = np.random.default_rng(0)
    days = pd.date_range("2022-01-03", periods=500)
    frame = pd.concat(
        pd.DataFrame(
            {"store": f"{kind} {at}", "day": days, "y": WEEK[days.day_of_week] + random.normal(100, size, 500)}
        )
        for kind, size in (("steady", 2), ("noisy", 15))
        for at in range(6)
    )
    prepare(frame, 21, group="store", test_size=0.3, val_size=0.2)
    train(Path("dataset"), Path("model"), epochs=3, quantiles=[0.1, 0.9])
    by_series = evaluated()["by_series"]
    for kind in ("steady", "noisy"):
        coverage = np.mean([row["metrics"]["coverage"] for row in by_series if kind in row["series"]])
        assert coverage == pytest.approx(0.8, abs=0.04)

    # The network counts its calendar from the last row, which a series that is behind does not have.
    future = predicted(frame[(frame.store != "steady 0") | (frame.day <= days[-4])])
    assert future.day.nunique() == 1 and list(future) == ["store", "day", "prediction", "quantile_0.1", "quantile_0.9"]
    np.testing.assert_allclose(future.prediction[:6], 100 + WEEK[500 % 7], atol=6)


def test_a_column_that_tells_the_labels_to_come_stops_the_run():
    frame = RISING.assign(y=np.random.default_rng(0).normal(500, 80, 200).round(2))
    taxed = frame.assign(tax=(0.19 * frame.y).round(2))
    with pytest.raises(HeadraceError, match="column 'tax' gives the label 'y' away"):
        prepare(taxed, known=["tax"])
    with pytest.raises(HeadraceError, match="column 'next' gives the label 'y' of a later step away"):
        prepare(shuffled(frame.assign(next=frame.y.shift(-1))))
    assert prepare(taxed, known=["tax"], allow_leaks=["tax"]).manifest["window"]["known"] == ["day", "tax"]
    assert len(prepare(taxed.assign(last=frame.y.shift(1))).manifest["features"]) == 4


def test_a_known_number_is_learnt_although_it_never_repeats():
    frame = RISING.assign(y=WEEK[DAYS.day_of_week], bookings=np.random.default_rng(0).permutation(200))
    assert prepare(frame, known=["bookings"]).manifest["window"]["known"] == ["day", "bookings"]


def test_the_range_of_the_windows_is_no_rows_label():
    walk = np.random.default_rng(0).normal(size=2_000).cumsum().round(4)
    scale = prepare(pd.DataFrame({"y": walk}), 1).manifest["window"]["scale"]
    assert not np.isin(scale["levels"], walk).any()
    assert scale["levels"][0] < walk[:1_300].min() and walk[:1_300].max() < scale["levels"][1]
