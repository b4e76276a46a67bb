"""A series gives one dataset and one set of forecasts, wherever its blocks end and whatever runs them."""

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import write
from polars.testing import assert_frame_equal
from scattered import Scattered, contents, in_place_of_ray

from headrace import HeadraceError, events, load_dataset, load_model
from headrace.components import compare_models, evaluate, predict, preprocess_series, train
from headrace.engines.content import wrap
from headrace.engines.destination import Destination
from headrace.engines.engine import LOCAL
from headrace.formats.tables.output import TableOutput
from headrace.kinds.kind import PredictRequest, joined, kind_of
from headrace.kinds.series.evaluation import Backtest
from headrace.tasks.regression.outcome import predicted_columns


def shrink(monkeypatch, size=4_000, rows=70):
    in_place_of_ray(monkeypatch)
    monkeypatch.setattr("headrace.formats.tables.text.BLOCK_BYTES", size)
    monkeypatch.setattr("headrace.formats.tables.text._SAMPLE_BYTES", 1_000)
    monkeypatch.setattr("headrace.kinds.series.predictions._MOST_ROWS", rows)


def shops(lengths=(90, 4, 60, 75), future=(3, 0, 5, 3), start="2024-10-25"):
    """Hours of several shops, each ending in rows without a label. The second is too short for a window."""
    random, frames = np.random.default_rng(0), []
    for number, (length, ahead) in enumerate(zip(lengths, future, strict=True)):
        rows = length + ahead
        frame = {
            "shop": f"shop {9 - number}",
            "when": pd.date_range(start, periods=rows, freq="h"),
            "y": np.append(random.normal(20, 5, length).round(2), [np.nan] * ahead),
            "price": random.normal(5, 1, rows).round(2),
            "sky": random.choice(["sun", "rain"], rows),
            "weight": random.integers(1, 4, rows),
            "part": np.where(np.arange(rows) < 0.7 * length, "train", "test"),
        }
        frames.append(pd.DataFrame(frame))
    return pd.concat(frames, ignore_index=True).rename_axis("id").reset_index()


def changed(rows, column, value):
    frame = shops().astype({column: object})
    frame.loc[rows, column] = value
    return frame


def autumn(again=50):
    """In local time, which steps back at night."""
    frame = shops()
    hour = frame.groupby("shop").cumcount()
    return frame.assign(when=pd.Timestamp("2024-10-26 14:30") + (hour - 4 * (hour >= again)) * pd.Timedelta("15min"))


TABLES = {
    "by series": shops,
    "by time": lambda: shops().sort_values("when", kind="stable"),
    "reversed": lambda: shops()[::-1],
    "shuffled": lambda: shops().sample(frac=1, random_state=0),
    "gaps": lambda: shops().drop([20, 21, 22, 120]).sample(frac=1, random_state=1),
    "blank labels": lambda: changed([*range(15, 62), 130], "y", None),
    "no times": lambda: changed([7, 150, 151], "when", None),
    "one time twice": lambda: pd.concat([shops(), shops()[30:33].assign(y=1.0)]),
    "long future": lambda: shops((60, 4, 90), (95, 50, 0)),
    "autumn": autumn,
    "autumn by time": lambda: (frame := autumn()).iloc[np.argsort(frame.groupby("shop").cumcount(), kind="stable")],
    "autumn reversed": lambda: autumn()[::-1],
    "coins": lambda: shops().assign(y=lambda frame: frame["y"].round() % 2).sort_values("when", kind="stable"),
}
COMMON = {"label": "y", "lookback": 6, "horizon": 3, "group": "shop", "time": ["when"], "drop": ["part", "id"]}
SETTINGS = {
    "plain": {},
    "known": {"known": ["price", "sky"], "derive": {"dear": "price * 2"}},
    "one series": {"group": None, "time": ["none"], "horizon": 1, "lookback": 50},
    "given": {"split": "part", "weight": "weight", "id": "id", "drop": []},
    "fold": {"fold": "1/2", "test_size": 0.3},
    "long season": {"season": 40, "lookback": 25},
    "few rows": {"time": [], "drop": ["part", "id", "when", "price", "weight"], "fold": "2/2", "test_size": 0.3},
}
DATASETS = [(table, "plain") for table in ("blank labels", "no times", "autumn reversed")]
DATASETS += [("gaps", "known"), ("by series", "one series"), ("by time", "given"), ("reversed", "fold")]
DATASETS += [("long future", "plain"), ("one time twice", "long season"), ("coins", "few rows")]


def told(work):
    """What it returns or the error that it raises, and what it says."""
    said = []
    with events.sending_to(said.append):
        try:
            result = work()
        except HeadraceError as error:
            result = str(error)
    return result, [each["text"] for each in said if each["event"] in ("note", "warning")]


def rounded(values):
    """Sums are taken part by part, so their last digits depend on where the parts end."""
    return json.loads(json.dumps(values), parse_float=lambda text: f"{float(text):.11g}")


def with_sums_rounded(found):
    sums = {key: np.frombuffer(each[1]).tolist() for key, each in found.items() if key[1] in ("naive_errors", "sizes")}
    return found | {key: rounded(each) for key, each in (sums | {"manifest": found["manifest"]}).items()}


@pytest.mark.parametrize(("table", "settings"), DATASETS)
def test_blocks_and_engines_give_the_dataset_of_one_block(table, settings, monkeypatch):
    TABLES[table]().to_csv("t.csv", index=False)

    def made(name, **more):
        _, said = told(lambda: preprocess_series(Path("t.csv"), Path(name), **COMMON | SETTINGS[settings], **more))
        return contents(name), said

    whole, said = made("whole")
    shrink(monkeypatch, 3_000)
    local = made("local")
    assert local == made("ray", engine="ray", shards="apart")
    assert (with_sums_rounded(local[0]), local[1]) == (with_sums_rounded(whole), said)
    one, sharded = (load_dataset(name)["train"] for name in ("whole", "ray"))
    assert (len(sharded.shards.listed) > 1) == (settings != "one series") and not one.shards
    np.testing.assert_equal(sharded.gather(np.arange(len(sharded))), (one.features[:], one.labels[:]))


def test_files_and_blocks_without_rows_change_nothing(monkeypatch):
    Path("files").mkdir()
    (frame := shops()).to_csv("t.csv", index=False)
    frame[:0].to_csv("files/a.csv", index=False)
    Path("files/b.csv").write_text(frame[:100].to_csv(index=False) + ",,,,,,,\n" * 600)
    frame[100:].to_csv("files/c.csv", index=False)
    preprocess_series(Path("t.csv"), Path("whole"), **COMMON)
    shrink(monkeypatch, 2_000)  # so that one block holds only blank rows
    preprocess_series(Path("files"), Path("apart"), **COMMON, engine="ray")
    assert with_sums_rounded(contents("apart")) == with_sums_rounded(contents("whole"))


def test_a_fault_is_named_by_its_first_row_in_the_file(monkeypatch):
    changed([20, 130, 200], "weight", -1)[::-1].to_csv("t.csv", index=False)
    shrink(monkeypatch, 3_000)
    with pytest.raises(HeadraceError, match="weight 'weight' is -1 in row 40"):
        preprocess_series(Path("t.csv"), Path("dataset"), **COMMON, weight="weight", engine="ray")


def test_the_step_is_sent_samples_and_summaries_but_not_the_rows(monkeypatch):
    class Counting(Scattered):
        moved = 0

        def repartition(self, *arguments):
            partitions = Scattered().repartition(*arguments)  # on a cluster, Ray carries these rows
            return list(Scattered().map(lambda partition: partition, partitions))

        def _map(self, work, blocks):
            for block, result in zip(blocks, super()._map(work, blocks), strict=True):
                if "first_batch" not in work.__qualname__:  # the columns' types are inferred from one block
                    Counting.moved += len(wrap((work, block, result)).pickled)
                yield result

    monkeypatch.setattr("headrace.engines.opening.on_ray", lambda shared: nullcontext(Counting()))
    for name in ("cadence._ROWS_LOOKED_AT", "histories._BINS", "statistics._VALUES_SAMPLED", "statistics._CELLS"):
        monkeypatch.setattr(f"headrace.kinds.series.{name}", 2_000)
    monkeypatch.setattr("headrace.kinds.table.fitting._SAMPLE_CELLS", 1)
    monkeypatch.setattr("headrace.datasets.privacy._SAMPLE_ROWS", 1)
    moved = []
    for rows in (40_000, 120_000):
        step, shop = np.divmod(np.random.default_rng(0).permutation(rows), 10)
        pl.DataFrame({"shop": shop, "step": step, "y": step % 7 + shop}).write_csv("t.csv")
        monkeypatch.setattr("headrace.formats.tables.text.BLOCK_BYTES", 4 * rows)
        monkeypatch.setattr("headrace.formats.tables.text._SAMPLE_BYTES", 1_000)
        Counting.moved = 0
        preprocess_series(Path("t.csv"), Path("dataset"), "y", 3, time=["step"], group="shop", engine="ray")
        moved.append(Counting.moved)
    info = load_dataset("dataset").info
    assert (info.season, info.cadence.step, info.cadence.even) == (7, 1, 1)
    assert moved[1] - moved[0] < 80_000  # less than a byte for each further row


def test_a_plain_table_takes_few_passes(kinds, monkeypatch):
    passes = []

    class Counting(Scattered):
        def map(self, work, blocks, text=""):
            passes.append(text)
            return super().map(work, blocks, text)

    monkeypatch.setattr("headrace.engines.opening.on_ray", lambda shared: nullcontext(Counting()))
    shops((90, 60), (0, 0)).to_csv("t.csv", index=False)
    preprocess_series(Path("t.csv"), Path("dataset"), **COMMON, engine="ray")
    assert len(passes[passes.index("reading") :]) <= 12
    for future, most in ((False, 8), (True, 7)):  # the last joins the output's parts
        passes.clear()
        written(kinds["plain"], "t.csv", future, Counting())
        assert len(passes[passes.index("reading") :]) <= most


def test_a_split_may_be_empty_and_months_may_look_like_numbers(monkeypatch):
    months = pd.date_range("1990-01-01", periods=400, freq="MS").strftime("%m.%Y")
    pd.DataFrame({"month": months, "y": np.arange(400) % 7}).to_csv("t.csv", index=False)
    shrink(monkeypatch, 1_200)
    preprocess_series(Path("t.csv"), Path("dataset"), "y", 3, time=["month"], val_size=0, engine="ray")
    dataset = load_dataset("dataset")
    assert dataset.info.cadence.months == 1 and dataset["validation"].features[:].shape[0] == 0
    assert np.append(dataset["train"].labels, dataset["test"].labels).tolist() == (np.arange(3, 400) % 7).tolist()


class Checksum:
    """A forecaster in which every cell of a window counts, and its place."""

    def __init__(self, horizon):
        self.horizon = horizon

    def predict_batches(self, batches):
        for batch in batches:
            total = 0
            for cells in (each for name, each in batch.items() if name[0] != "+"):
                numbers = np.vectorize(lambda text: sum(text.encode()))(cells) if cells.dtype == object else cells
                total += (np.nan_to_num(numbers, nan=-1) * np.arange(1, cells.shape[1] + 1)).sum(axis=1)
            passed = {name[1:]: each for name, each in batch.items() if name[0] == "+"}
            yield {"value": np.float32(total[:, None] + np.arange(self.horizon)), **passed}


@pytest.fixture(scope="module")
def kinds(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("kinds"), {}
    shops((200, 200), (0, 0)).to_csv(folder / "t.csv", index=False)
    for name in ("plain", "known", "one series"):
        preprocess_series(folder / "t.csv", folder / name, **COMMON | SETTINGS[name])
        found[name] = kind_of(load_dataset(folder / name).info)
    return found


def written(kind, path, future, engine, keep=()):
    with TableOutput(Destination(Path("out.parquet")), "parquet", False, engine) as output:
        request = PredictRequest(Path(path), list(keep), None, None)
        kind.write_predictions(Checksum(kind.info.window.horizon), request, output, future)
        output.finish()
    return pl.read_parquet(Path("out.parquet").read_bytes())


def in_memory(kind, path, future, rows):
    model = Checksum(kind.info.window.horizon)
    if future:
        return pl.concat(kind.future(model, path))
    outputs = joined(model.predict_batches(kind.feed(path)))
    values = np.full((rows, model.horizon), np.nan)
    values[outputs["last_row"]] = outputs["value"]
    return pl.DataFrame(predicted_columns({"value": values})).fill_nan(None)


def check_alike(kind, frame, monkeypatch, rows=70, path="t.csv", engine=None):
    """Returns all that was said, errors too."""
    if path == "t.csv":
        frame.to_csv(path, index=False)
    expected = [told(lambda future=future: in_memory(kind, path, future, len(frame))) for future in (False, True)]
    shrink(monkeypatch, rows=rows)
    for future, (wanted, said) in enumerate(expected):
        found = told(lambda future=future: written(kind, path, future, engine or Scattered()))
        assert found[1] == said
        if isinstance(wanted, str):
            assert found[0] == wanted
        else:
            assert_frame_equal(found[0], wanted, check_exact=True)
    return "\n".join(line for result, said in expected for line in [*said, result] if isinstance(line, str))


@pytest.mark.parametrize(("table", "model"), list(zip(TABLES, ["known", "plain"] * 6, strict=False)))
def test_forecasts_in_blocks_are_those_made_in_memory(table, model, kinds, monkeypatch):
    said = check_alike(kinds[model], TABLES[table](), monkeypatch)
    assert ("the clock goes back at 2024-10-27 02:00" in said) == table.startswith("autumn")


def test_threads_give_the_same_forecasts(kinds, monkeypatch):
    check_alike(kinds["known"], TABLES["shuffled"](), monkeypatch, engine=LOCAL)


@pytest.mark.parametrize("model", ["plain", "known"])
def test_a_series_catches_up_with_the_others_across_parts(model, kinds, monkeypatch):
    frame = shops((60, 40, 55), (3, 24, 0)).drop([30, 57, 70, 100, 110])
    assert "ends before the others'" in check_alike(kinds[model], frame, monkeypatch, rows=45)


def test_a_series_may_be_longer_than_a_partition_is_meant_to_be(kinds, monkeypatch):
    check_alike(kinds["one series"], shops((60,), (2,)), monkeypatch, rows=25)
    check_alike(kinds["known"], shops((7,), (4,)).sample(frac=1, random_state=0), monkeypatch, rows=2)


def test_the_clock_may_go_back_where_a_block_ends(kinds, monkeypatch):
    frame = autumn()[43:53].assign(y=[*range(8), None, None])
    assert "the clock goes back" in check_alike(kinds["plain"], frame, monkeypatch, rows=1)


def test_a_series_beyond_the_limit_is_refused(kinds, monkeypatch):
    monkeypatch.setattr("headrace.kinds.series.ordering.MOST_ROWS_IN_A_SERIES", 92)
    shops().to_csv("t.csv", index=False)
    with pytest.raises(HeadraceError, match="a series has 93 rows, and one may have 92"):
        preprocess_series(Path("t.csv"), Path("dataset"), **COMMON)
    with pytest.raises(HeadraceError, match="a series has 93 rows, and one may have 92"):
        written(kinds["plain"], "t.csv", False, LOCAL)


def test_series_with_times_of_their_own_are_cut_at_the_moments_that_give_each_split_its_share(monkeypatch):
    random = np.random.default_rng(0)
    times = np.round(random.lognormal(10, 6, 5_000), 9)  # most crowd into one bin of a histogram
    frame = pd.DataFrame({"shop": np.arange(5_000) % 5, "when": times, "y": random.normal(size=5_000)})
    frame.to_csv("t.csv", index=False)
    shrink(monkeypatch, 30_000)
    preprocess_series(Path("t.csv"), Path("dataset"), "y", 2, time=["when"], group="shop", engine="ray")
    dataset = load_dataset("dataset")
    in_order = frame.sort_values("when")
    forecastable = in_order.index[in_order.groupby("shop").cumcount() >= 2]
    assert sorted(dataset["test"].source_rows) == sorted(forecastable[-998:])
    assert sorted(dataset["validation"].source_rows) == sorted(forecastable[-998 - 499 : -998])


FAULTS = {
    "no series in the data is that long": lambda: shops((5, 4, 5), (0, 0, 0)),
    "Add a row for each": lambda: shops((7, 8), (0, 0)),
    "shop 6, shop 5 and 3 more, with fewer than 6 rows": lambda: shops([3] * 8 + [50], [3] * 9),
    "is blank in 2 future rows, first in row 92": lambda: changed([91, 238], "price", None),
    "must follow the last label step by step": lambda: shops().drop(157),
    "row 201: column 'price' is infinite": lambda: changed([200], "price", np.inf),
    "row 40: column 'price' is infinite": lambda: changed([200], "price", np.inf)[::-1],
    "the rows are 1 day apart": lambda: shops().assign(when=pd.date_range("2024-01-01", periods=240)),
    "has 2 cells without a number": lambda: changed([3, 200], "price", "dear"),
}


@pytest.mark.parametrize("message", FAULTS)
def test_what_is_said_of_all_series_is_said_once(message, kinds, monkeypatch):
    assert message in check_alike(kinds["known"], FAULTS[message](), monkeypatch)


def test_a_long_table_has_its_step_found_from_a_sample(kinds, monkeypatch):
    monkeypatch.setattr("headrace.kinds.series.cadence._ROWS_LOOKED_AT", 60)
    assert "1 day apart" in check_alike(kinds["plain"], FAULTS["the rows are 1 day apart"](), monkeypatch)


def test_files_may_differ_in_their_types(kinds, monkeypatch):
    Path("files").mkdir()
    (frame := shops())[:100].assign(price=5).to_parquet("files/a.parquet")
    frame[100:].to_parquet("files/b.parquet")
    check_alike(kinds["known"], frame, monkeypatch, path="files")


def test_one_file_may_hold_times_as_timestamps_and_another_as_unix_time(kinds):
    Path("files").mkdir()
    (frame := shops()).to_parquet("t.parquet")
    frame[:50].to_parquet("files/a.parquet")
    frame[50:].assign(when=frame.when.dt.as_unit("s").astype("int64")).to_parquet("files/b.parquet")
    for future in (False, True):
        assert_frame_equal(*(written(kinds["known"], path, future, LOCAL) for path in ("files", "t.parquet")))


@pytest.mark.parametrize("style", ["timestamp", "%Y-%m-%dT%H:%M:%S%z", "%d %b %Y %I:%M %p %Z", "%Y-%m-%d %H:%M"])
def test_forecast_times_have_a_zone_if_the_data_has_one(style, kinds):
    times = pd.date_range("2024-01-01", periods=30, freq="h", tz="Europe/Berlin")
    shops((30,), (0,)).assign(when=times if style == "timestamp" else times.strftime(style)).to_parquet("t.parquet")
    following = times[-1] + pd.Timedelta(hours=1)
    wanted = following.tz_localize(None) if style.endswith("%M") else following
    assert written(kinds["plain"], "t.parquet", True, LOCAL)["when"][0] == wanted
    assert in_memory(kinds["plain"], "t.parquet", True, 30)["when"][0] == wanted


@pytest.mark.parametrize("coded", [pl.Categorical, pl.Enum(["sun", "rain", *(f"shop {each}" for each in range(10))])])
def test_coded_and_empty_columns_are_sorted_with_their_rows(coded, kinds, monkeypatch):
    frame = pl.from_pandas(TABLES["shuffled"]()).cast({"shop": coded, "sky": coded}).with_columns(no=None)
    frame.write_parquet("t.parquet")
    check_alike(kinds["known"], frame, monkeypatch, path="t.parquet")
    kept = written(kinds["known"], "t.parquet", True, Scattered(), names := ["id", "sky", "no"])[names]
    assert kept.height == 9 and set(kept.rows()) < set(frame[names].rows())


def test_a_model_that_does_not_record_what_its_time_columns_hold(monkeypatch):
    frame = pd.DataFrame({"year": np.arange(104) // 52 + 2021, "n": np.arange(104) % 52 + 1, "y": np.arange(104) % 5})
    frame.to_csv("t.csv", index=False)
    preprocess_series(Path("t.csv"), Path("dataset"), "y", 3, time=["year", "n"])
    info = load_dataset("dataset").info.model_copy(update={"time_parts": [], "cadence": None})
    assert not check_alike(kind_of(info), frame, monkeypatch, rows=30)


def test_percentages_are_read_alike_in_all_parts(kinds, monkeypatch):
    info = kinds["plain"].info
    features = [replace(each, unit="%") if each.name == "price" else each for each in info.features]
    frame = changed(range(100), "price", 0.01)
    check_alike(kind_of(info.model_copy(update={"features": features})), frame, monkeypatch)


@pytest.mark.slow
def test_a_sharded_series_is_trained_on_scored_and_predicted(tf, monkeypatch):
    (frame := TABLES["shuffled"]()).to_csv("t.csv", index=False)
    settings = COMMON | {"known": ["price"], "test_size": 0.3}
    for name in ("whole", "sharded"):
        for fold in (1, 2):
            preprocess_series(Path("t.csv"), Path(f"{name}{fold}"), **settings, fold=f"{fold}/2")
        shrink(monkeypatch)
    write("m.py", "import keras\ndef build(x, units): return keras.layers.Dense(units)(keras.layers.Flatten()(x))")
    train(Path("sharded1"), Path("model"), epochs=1, model_fn="m.py:build")

    def scores(name):
        folds, model, outputs = [Path(f"{name}{fold}") for fold in (1, 2)], Path("model"), Path(name)
        outputs.mkdir()
        one = evaluate(folds[0], model, outputs, outputs / "one.html", ["sky"], importance=False)
        gate = compare_models(folds[1], model, "model", outputs / "verdict", outputs / "gate.html")
        outcomes = []
        for dataset in map(load_dataset, folds):
            kind, test = kind_of(dataset.info), dataset["test"]
            outcomes.append(kind.outcome(test, [], Checksum(3).predict_batches(kind.raw_batches(test))))
        backtest = Backtest(dataset.info, outcomes)
        return one, gate, backtest.folds, backtest.outcome.details()

    assert rounded(scores("sharded")) == rounded(scores("whole"))

    def predicted(**settings):
        predict(Path("model"), Path("t.csv"), Path("out.csv"), Path("masks"), ["id"], engine="ray", **settings)
        return pd.read_csv("out.csv")

    model, rows, future = load_model("model"), predicted(), predicted(future=True)
    expected = model.predict("t.csv")
    assert rows["id"].tolist() == frame["id"].tolist() and rows["prediction"].count() == len(expected["value"])
    np.testing.assert_allclose(rows.iloc[expected["last_row"], 1:], expected["value"], rtol=1e-5)
    np.testing.assert_allclose(future["prediction"], model.predict("t.csv", future=True)["prediction"], rtol=1e-5)
    assert sorted(future["id"]) == [90, 91, 92, 157, 158, 159, 237, 238, 239]
