"""One value has one code: in training, in `predict` and in the exported model."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from helpers import customers
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scattered import contents

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import evaluate, predict, preprocess_series, preprocess_table, train, validate_data

pytestmark = pytest.mark.usefixtures("tf")
TYPES = {"code": "category"}


def shop(rows, seed=0):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "code": pd.array(random.integers(1, 4, rows), "Int64"),
            "city": random.choice(["Rome", "New York", "Zürich"], rows),
            "share": random.integers(1, 100, rows),
            "size": random.normal(size=rows) * 10.0 ** random.integers(-12, 3, rows),
            "member": random.random(rows) < 0.5,
            "day": pd.Timestamp("2023-01-01") + pd.to_timedelta(random.integers(0, 500 * 1440, rows), "min"),
        }
    )
    risk = frame.code.astype(float) + (frame.city == "Rome") + frame.share / 30 + random.normal(size=rows)
    frame.loc[random.random(rows) < 0.1, "code"] = None
    return frame.assign(label=np.where(risk > 4, "yes", "no"))


def as_text(frame):
    return frame.assign(share=frame.share.map("{}%".format), day=frame.day.dt.strftime("%d/%m/%Y %H:%M"))


@pytest.fixture(scope="module")
def model(tmp_path_factory, tf):
    folder = tmp_path_factory.mktemp("shop")
    as_text(shop(1_500)).to_csv(folder / "data.csv", index=False)
    preprocess_table(folder / "data.csv", folder / "dataset", "label", types=TYPES)
    train(folder / "dataset", folder / "model", epochs=3)
    return folder / "model"


def scored(model, data, **options):
    if isinstance(data, pd.DataFrame):
        data.to_csv(path := Path("new.csv"), index=False)
    predict(model, path if isinstance(data, pd.DataFrame) else Path(data), Path("out.csv"), Path("masks"), **options)
    return pd.read_csv("out.csv", keep_default_na=False, na_values=[""])


WRITERS = {
    "pandas.csv": lambda frame, path: frame.astype({"code": float}).to_csv(path, index=False),
    "pandas.parquet": lambda frame, path: frame.astype({"code": float, "city": "category"}).to_parquet(path),
    "pandas.jsonl": lambda frame, path: Path(path).write_text(
        "".join(
            f"{row}\n" for row in pl.from_pandas(frame).select(pl.struct(pl.all()).struct.json_encode()).to_series()
        )
    ),
    "pandas.xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "polars.csv": lambda frame, path: pl.from_pandas(frame).write_csv(path),
    "polars.parquet": lambda frame, path: pl.from_pandas(frame).write_parquet(path),
    "polars.xlsx": lambda frame, path: pl.from_pandas(frame).write_excel(path),
    "arrow.csv": lambda frame, path: pyarrow.csv.write_csv(pa.Table.from_pandas(frame), path),
    "arrow.parquet": lambda frame, path: pyarrow.parquet.write_table(pa.Table.from_pandas(frame), path),
    "excel.csv": lambda frame, path: frame.assign(
        member=frame.member.map({True: "TRUE", False: "FALSE"}), day=frame.day.dt.strftime("%d.%m.%Y %H:%M")
    ).to_csv(path, index=False, sep=";", decimal=",", encoding="cp1252", lineterminator="\r\n"),
}
WRITERS["polars.jsonl"] = WRITERS["pandas.jsonl"]
WRITERS["pandas.jsonl"] = lambda frame, path: (
    frame.astype({"code": float})
    .assign(size=frame["size"].map(repr))
    .to_json(path, orient="records", lines=True, date_format="iso")
)


@pytest.mark.slow
@settings(max_examples=2, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 2**16), st.integers(60, 200))
def test_a_table_gives_one_dataset_and_one_prediction_whoever_wrote_it(model, seed, rows):
    frame, found = shop(rows, seed), {}
    for name, save in WRITERS.items():
        save(frame, name)
        preprocess_table(Path(name), Path(f"{name}-{seed}-{rows}"), "label", types=TYPES)
        dataset = load_dataset(f"{name}-{seed}-{rows}")
        arrays = [
            getattr(dataset[split], part) for split in dataset.shapes for part in ("features", "labels", "source_rows")
        ]
        found[name] = [*arrays, scored(model, name).probability_yes]
    for name, arrays in found.items():
        for ours, theirs in zip(arrays, found["arrow.parquet"], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-6, err_msg=name)


def test_other_spellings_get_the_same_answer_from_predict_and_from_the_exported_model(model, said):
    clean = as_text(shop(200, 1))
    other = clean.assign(
        city=clean.city.map({"Rome": "ROME", "New York": "new\u00a0 York ", "Zürich": "ZU\u0308RICH"}),
        code=clean.code.map({1: "1.0", 2: "02", 3: "3,00"}).fillna("NA"),
        member=clean.member.map({True: "1.0", False: "No"}),
    )
    expected = scored(model, clean).probability_yes
    np.testing.assert_allclose(scored(model, other).probability_yes, expected, atol=1e-6)
    assert any("'ROME' as 'Rome'" in line or "as 'Zürich'" in line for line in said)
    assert not [line for line in said if line.startswith("warning")]
    raw = {name: other[name].to_numpy(object) for name in ("city", "code", "member", "day")}
    (served,) = load_model(model).predict_batches([raw | {"share": shop(200, 1).share, "size": clean["size"]}])
    np.testing.assert_allclose(served["probabilities"][:, 1], expected, atol=1e-6)


def test_spellings_that_training_merges_are_named(said):
    frame = customers(300)
    frame.assign(region=frame.region.replace({"west": "North"})).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "churned")
    assert any("'region' has spellings" in line and "'North'" in line and "'north'" in line for line in said)


@pytest.mark.parametrize(
    ("change", "warning"),
    [
        ({"city": "Oslo"}, "'city' holds categories that training never saw in 100% of the rows, such as 'Oslo'"),
        ({"code": None}, "'code' is blank in 100%"),
    ],
)
def test_a_column_unlike_training_s_is_named(model, said, change, warning):
    assert len(scored(model, as_text(shop(50)).assign(**change))) == 50
    (line,) = (line for line in said if line.startswith("warning"))
    assert warning in line


def test_a_column_that_was_never_blank_is_refused_empty(model):
    with pytest.raises(HeadraceError, match="'size' is blank in 100%"):
        scored(model, as_text(shop(50)).assign(size=None))


def test_an_infinite_number_is_refused_as_in_training(model):
    with pytest.raises(HeadraceError, match="row 1: column 'size' is infinite"):
        scored(model, as_text(shop(5)).assign(size=np.inf))


def test_a_percentage_is_one_value_in_text_in_a_workbook_and_as_a_fraction(model, said):
    frame = shop(80, 2)
    expected, fractions = scored(model, as_text(frame)).probability_yes, frame.assign(share=frame.share / 100)
    fractions.to_excel("new.xlsx", index=False, startcol=1)
    book = openpyxl.load_workbook("new.xlsx")
    for cell in book.active["D"]:
        cell.number_format = "0%"
    book.save("new.xlsx")
    np.testing.assert_allclose(scored(model, "new.xlsx").probability_yes, expected, atol=1e-6)
    assert not [line for line in said if line.startswith("warning")]
    np.testing.assert_allclose(scored(model, fractions).probability_yes, expected, atol=1e-6)
    assert any("'share' holds fractions" in line for line in said)


@pytest.mark.slow
def test_the_order_of_dates_is_judged_on_all_rows(model, monkeypatch):
    monkeypatch.setattr("headrace.formats.tables.text.BLOCK_BYTES", 50_000)
    frame = shop(22_000).assign(day=pd.date_range("2023-03-01", periods=22_000, freq="min"))
    american = as_text(frame).assign(day=frame.day.dt.strftime("%m/%d/%Y %H:%M"))
    np.testing.assert_allclose(scored(model, american).probability_yes, scored(model, as_text(frame)).probability_yes)
    with pytest.raises(HeadraceError, match="Write them all one way"):
        scored(model, pd.concat([as_text(frame[-3_000:]), american[-5:]]))


def test_each_input_row_gets_a_row_and_kept_ids_can_be_exact(model, said):
    ids = ["-Nx3k", "@bob", "+1 (555) 12", None, "Total"]
    frame = as_text(shop(5)).astype(object)
    frame.insert(0, "id", ids)
    frame.iloc[3:, 1:] = None
    assert scored(model, frame, keep=["id"]).id.fillna("").tolist() == ["'-Nx3k", "'@bob", "'+1 (555) 12", "", "Total"]
    assert any("3 cells of id got a leading apostrophe" in line and "escape_formulas" in line for line in said)
    assert scored(model, frame, keep=["id"], escape_formulas=False).id.tolist()[:3] == ids[:3]


@pytest.mark.parametrize(
    ("labels", "options", "classes"),
    [
        (["3.1", "3.10", "3.9"], {}, ["3.1", "3.10", "3.9"]),
        (["3.1", "3.10", "3.9", "3.0"], {"task": "classification"}, ["3.0", "3.1", "3.10", "3.9"]),
        (["1", "1.0", "2"], {}, [1, 2]),
        (["9007199254740992", "9007199254740993"], {}, [9007199254740992, 9007199254740993]),
        (["NA", "EU", "APAC"], {}, ["APAC", "EU", "NA"]),
        (["NA", "EU", "APAC"], {"missing": ["NA"]}, ["APAC", "EU"]),
        (["NA", "yes", "no"], {}, ["no", "yes"]),
        (["null", "some", "all"], {"not_missing": ["null"]}, ["all", "null", "some"]),
    ],
)
def test_classes_are_exact_values(labels, options, classes):
    customers(240).assign(churned=labels * (240 // len(labels))).to_csv("data.csv", index=False)
    assert preprocess_table(Path("data.csv"), Path("dataset"), "churned", **options).classes == classes


def test_a_column_may_be_named_like_a_pattern():
    frame = customers(300).rename(columns={"region": "^a.*$", "größe": "^b+$", "member": "*", "churned": "^y$"})
    frame.to_csv("csv", index=False)
    frame.to_parquet("parquet", index=False)
    preprocess_table(Path("csv"), Path("dataset"), "^y$")
    preprocess_table(Path("parquet"), Path("same"), "^y$")
    assert contents("same") == contents("dataset")
    train(Path("dataset"), Path("model"), epochs=1)
    Path("evaluation").mkdir()
    evaluate(Path("dataset"), Path("model"), Path("evaluation"), Path("report"), ["^a.*$", "^b+$", "*"])
    for data in ("csv", "parquet"):
        assert validate_data(Path(data), Path("profile"), Path("report"), "model").passed
        assert list(scored(Path("model"), data, keep=["^a.*$", "*"]))[:2] == ["^a.*$", "*"]
    assert len(load_model("model").predict(frame)["label"]) == 300


def ordered(time, **columns):
    """The label of a shuffled series that counts up, as the dataset holds it."""
    frame = pd.DataFrame(columns)
    frame.assign(y=np.arange(len(frame)) + 0.5).sample(frac=1, random_state=0).to_csv("data.csv", index=False)
    preprocess_series(Path("data.csv"), Path("dataset"), "y", lookback=2, time=time)
    return load_dataset("dataset")["train"].array("values").tolist()


MONTHS, WEEKS = pd.date_range("2015-01-01", periods=72, freq="MS"), pd.date_range("2019-06-03", periods=120, freq="7D")


@pytest.mark.parametrize(
    "columns",
    [
        {"t": MONTHS.strftime("%m.%Y")},
        {"t": [f"{each.year}.{each.month}" for each in MONTHS]},
        {"t": MONTHS.strftime("%Y.%m")},
        {"t": MONTHS.strftime("%b %Y")},
        {"t": pd.period_range("2005Q1", periods=60, freq="Q").astype(str)},
        {"year": WEEKS.isocalendar().year.to_numpy(), "week": WEEKS.isocalendar().week.to_numpy()},
    ],
)
def test_periods_are_put_in_time_order(columns, said):
    values = ordered(list(columns), **columns)
    assert values == [number + 0.5 for number in range(len(values))] and len(values) > 30


def test_months_that_lost_a_zero_are_refused():
    with pytest.raises(HeadraceError, match="lost the zero"):
        ordered(["t"], t=[float(f"{each.year}.{each.month}") for each in MONTHS])


def test_the_hour_that_autumn_repeats_keeps_its_order_and_a_series_needs_its_columns():
    local = pd.date_range("2023-10-28 20:00", periods=200, freq="15min", tz="Europe/Berlin").tz_localize(None)
    frame = pd.concat(pd.DataFrame({"t": local, "store": name, "y": np.arange(200) + 0.5}) for name in "ab")
    frame.to_csv("data.csv", index=False)
    preprocess_series(Path("data.csv"), Path("dataset"), "y", lookback=2, time=["t"], group="store")
    assert load_dataset("dataset")["train"].array("values")[:100].tolist() == frame.y[:100].tolist()
    train(Path("dataset"), Path("model"), epochs=1)
    assert load_model("model").predict(frame)["last_row"][:199].tolist() == list(range(1, 200))
    for absent in ("store", "t"):
        with pytest.raises(HeadraceError, match=f"'{absent}' is not a column"):
            scored(Path("model"), frame.rename(columns={absent: f"{absent}_id"}))
