"""Files as their writers meant them."""

import decimal
import json
import uuid
from datetime import UTC, date, datetime, time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headrace import HeadraceError
from headrace.formats.tables import text
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import read_typed

ROWS = "".join(f"n{number},{number},{number % 7}\n" for number in range(60))


def read(path, skip="auto", encoding=None, **options):
    with read_typed(TableSource(Path(path), encoding, skip), ReadOptions(**options)) as table:
        return pl.concat([frame for _, frame in table.frames()]).to_dict(as_series=False)


def days(*cells, **options):
    write("t.csv", "x\ty\n" + "".join(f"{cell}\ta\n" for cell in cells))
    return [
        f"{datetime.fromtimestamp(each, UTC):%Y-%m-%d %H:%M}".removesuffix(" 00:00")
        for each in read("t.csv", **options)["x"]
    ]


def parquet(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


def test_a_partitioned_folder_keeps_its_columns_and_not_a_failed_write():
    parquet("t/region=n/day=2024-01-02/part-0.parquet", x=[1])
    parquet("t/region=s%2Fe/day=__HIVE_DEFAULT_PARTITION__/part-0.parquet", x=[2])
    parquet("t/_temporary/0/region=n/day=2024-01-02/part-1.parquet", x=[3])
    assert read("t") == read("t/*/*/*.parquet") == {"x": [1, 2], "region": ["n", "s/e"], "day": [1704153600, None]}


def test_a_delta_table_gives_its_current_rows():
    def commit(number, *actions):
        write(f"t/_delta_log/{number:020}.json", "\n".join(map(json.dumps, actions)))

    for name, value in (("old", 1), ("new one", 2), ("uncommitted", 3), ("later", 4)):
        parquet(f"t/{name}.parquet", x=[value])
    commit(0, {"add": {"path": "old.parquet"}})
    commit(1, {"remove": {"path": "old.parquet"}}, {"add": {"path": "new%20one.parquet"}})
    assert read("t") == read("t/*.parquet") == {"x": [2]}
    Path(f"t/_delta_log/{0:020}.json").unlink()
    with pytest.raises(HeadraceError, match=r"Delta.*not whole"):
        read("t")
    parquet(f"t/_delta_log/{1:020}.checkpoint.parquet", add=[{"path": "new%20one.parquet"}, None])
    commit(2, {"add": {"path": "later.parquet"}})
    assert read("t") == {"x": [4, 2]}
    commit(3, {"add": {"path": "later.parquet", "deletionVector": {"cardinality": 1}}})
    with pytest.raises(HeadraceError, match=r"Delta.*deletion vectors"):
        read("t")


@pytest.mark.parametrize("frequency", ["Y", "Y-JUN", "Q", "Q-MAR", "M", "W", "W-WED", "W-SAT", "D", "h", "min"])
def test_a_period_is_its_first_moment(frequency):
    periods = pd.PeriodIndex([*pd.period_range("1969-11-05", periods=30, freq=frequency), None])
    pd.DataFrame({"x": periods}).to_parquet("t.parquet")
    assert read("t.parquet")["x"] == [*(each.start_time.timestamp() for each in periods[:-1]), None]


def test_every_parquet_type_is_read_or_left_out():
    one = uuid.UUID(int=1)
    columns = {
        "json": (pa.array(['{"a": 1}'], pa.json_()), None),
        "map": (pa.array([[("a", 1)]], pa.map_(pa.string(), pa.int8())), None),
        "list": (pa.array([[1]]), None),
        "uuid": (pa.array([one.bytes], pa.uuid()), str(one)),
        "wide": (pa.array([decimal.Decimal("1.50")], pa.decimal256(50, 2)), 1.5),
        "whole": (pa.array([decimal.Decimal(7)], pa.decimal128(38, 0)), 7),
        "half": (pa.array(np.array([0.5], np.float16)), 0.5),
        "coded": (pa.array(["a"]).dictionary_encode(), "a"),
        "zoned": (pa.array([60], pa.timestamp("s", "+05:30")), 60),
        "day": (pa.array([date(1970, 1, 2)], pa.date64()), 86_400),
        "clock": (pa.array([time(0, 1)]), 60),
        "lasted": (pa.array([2_000], pa.duration("ms")), 2),
        "unsigned": (pa.array([2**63], pa.uint64()), 2.0**63),
    }
    parquet("t.parquet", **{name: array for name, (array, _) in columns.items()}, nothing=pa.nulls(1))
    with read_typed(TableSource(Path("t.parquet")), ReadOptions()) as table:
        assert table.nested == ["json", "map", "list"]
        expected = {name: value for name, (_, value) in columns.items() if value}
        assert {name: table.column(name)[0] for name in expected} == pytest.approx(expected)


def test_a_stray_quote_swallows_no_rows_unseen():
    for last in ('said "hi"', '5"'):
        cells = read(write("t.csv", f'a,b,c\n"big,1,2\n{ROWS}{last},1,2\n{ROWS}'))["a"]
        assert (len(cells), cells[0], cells[61]) == (122, '"big', last)
    with pytest.raises(HeadraceError, match="line 3: a quote is opened"):
        read(write("t.csv", f'a,b,c\n"x,y",1,2\n"big,1,2\n{ROWS}said "hi",1,2\n{ROWS}'))
    with pytest.raises(HeadraceError, match="spans 62 lines that look like rows"):
        read(write("t.csv", f'a,b,c\n"x,y",1,2\n"big,1,2\n{ROWS}5",1,2\n{ROWS}'))
    assert read(write("t.csv", 'a,b\n5" disk,1\n"big" one,2\nsaid "hi",3\n'))["b"] == [1, 2, 3]


def test_a_stray_nul_does_not_make_a_file_utf_16():
    assert read(write("t.csv", f"a,b,c\nx\0y,1,2\n{ROWS}"))["a"][0] == "x\0y"


def test_an_assumed_encoding_is_named_and_can_be_given(said, monkeypatch):
    Path("t.csv").write_bytes("city,n\nŁódź,1\n".encode("cp1250"))
    read("t.csv")
    assert any("read as Windows-1252" in line and "`encoding`" in line for line in said)
    assert read("t.csv", encoding="cp1250")["city"] == ["Łódź"]
    monkeypatch.setattr(text, "BLOCK_BYTES", 10_000)
    Path("t.csv").write_bytes(("city,n\n" + "Rome,1\n" * 200_000 + "España,2\n").encode("cp1252"))
    assert read("t.csv")["city"][-1] == "España"


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.sampled_from(["España", "Île", "€5", "ÀÉÎ", "Ñ", "°C", "½", "#@!", "x", "“q”", "ÿ"]), min_size=1),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-le", "utf-16-be"]),
    st.sampled_from(",;\t|"),
)
def test_each_usual_encoding_is_told_from_the_others(words, encoding, separator):
    Path("t.csv").write_bytes("".join(f"{word}{separator}1\n" for word in ["a", *words]).encode(encoding))
    try:
        source = TableSource(Path("t.csv"), skip="none")
    except HeadraceError as error:  # a few lone signs fit Mac Roman and cp850 as well
        assert encoding == "cp1252" and "Set `encoding`" in str(error)
        source = TableSource(Path("t.csv"), encoding, skip="none")
    assert [each for batch in source.batches() for each in batch.frame["a"]] == words


def test_rows_that_only_look_like_units_or_a_footer_are_kept():
    found = read(write("t.csv", f"a,b,c\nfirst,$5,$7\n{ROWS}end,5,7\n"))
    assert (found["a"][0], found["b"][0], found["a"][-1], len(found["a"])) == ("first", 5, "end", 62)
    assert read(write("t.csv", "firm,land,n\nShell,UK,1\nEni,IT,2\nRenault,FR,3\nTotal,FR,4\n"))["firm"][-1] == "Total"


def test_each_row_that_is_left_out_is_reported_and_that_can_be_switched_off(said):
    write("t.csv", f"a,b,c\n,mm,g\n{ROWS},,\n\ufeffa,b,c\n{ROWS}Total,9,9\n")
    assert read("t.csv") == read(write("clean.csv", f"a,b,c\n{ROWS}{ROWS}"))
    (note,) = (line for line in said if "skipped" in line)
    assert all(each in note for each in ("units", "1 blank row", "1 repeated header", "'Total'", "`skip_rows`"))
    assert len(read("t.csv", "none")["a"]) == 124


def test_r_s_header_is_one_name_short():
    assert read(write("t.csv", '"x" "y"\n"1" 5 "a"\n"2" 6 "b"\n"3" 7 "a"\n'.replace(" ", "\t"))) == {
        "column_1": [1, 2, 3],
        "x": [5, 6, 7],
        "y": ["a", "b", "a"],
    }


@pytest.mark.parametrize("start", ['[{"a": 1}', "[[1]", '{"a": {"0": 1'])
def test_one_long_line_of_json_is_refused(start):
    write("t.json", start + (', "1": 1' if start[0] == "{" else ", [1]") * 500_000)
    with pytest.raises(HeadraceError, match=r"JSON array|the limit is 20,000"):
        read("t.json")


def test_json_lines_may_change_a_column_s_type():
    assert read(
        write("t.jsonl", '{"a": 1, "b": "NaN x"}\n{"a": true}\n{"a": {"c": 2}}\n'), types={"a": "category"}
    ) == {
        "a": ["1", "true", None],
        "b": ["NaN x", None, None],
        "a.c": [None, None, 2],
    }


DATES = {
    "2005Q3": "2005-07-01",
    "Q4 2005": "2005-10-01",
    "Jan 2020": "2020-01-01",
    "September 2020": "2020-09-01",
    "02/2020": "2020-02-01",
    "2020M03": "2020-03-01",
    "2021-W01": "2021-01-04",
    "Jan 22, 2023": "2023-01-22",
    "2023-10-27 00:00:00 CEST": "2023-10-26 22:00",
    "2023-10-27 10:00 AEST": "2023-10-27",
    "2023-10-27 1:00 PM PST": "2023-10-27 21:00",
    "2023-10-27T02:00:00+02:00[Europe/Berlin]": "2023-10-27",
    "2023-10-27 02:00:00 +0200 CEST": "2023-10-27",
    "Tue Mar 05 14:30:00 UTC 2024": "2024-03-05 14:30",
    "2024年3月5日": "2024-03-05",
}
TYPED_AS_DATES = {
    "45292": "2024-01-01",
    "45292.5": "2024-01-01 12:00",
    "1704067200": "2024-01-01",
    "1704067260000": "2024-01-01 00:01",
    "20240131143000": "2024-01-31 14:30",
    "202402": "2024-02-01",
    "Mar-24": "2024-03-01",
    "01.2020": "2020-01-01",
}


@pytest.mark.parametrize("cell", DATES | TYPED_AS_DATES)
def test_dates_and_periods_as_they_are_stored(cell):
    assert days(cell, types={} if cell in DATES else {"x": "date"}) == [(DATES | TYPED_AS_DATES)[cell]]


@pytest.mark.parametrize("order", ["ymd", "dmy", "mdy", "yy"])
def test_the_exported_model_reads_dates_as_preprocessing_does(order, tf):
    from headrace.formats.tables.spelling import parse_dates
    from headrace.kinds.table import encoding

    cells = [*DATES, *TYPED_AS_DATES, "23-01-22", "01/02/03 4:05 pm", "2021-W60", "soon", "", "13.2020"]
    expected = parse_dates(pl.Series(cells), order).to_numpy()
    np.testing.assert_array_equal(encoding.parse_dates(tf.constant(cells), order).numpy(), expected)


@pytest.mark.parametrize("form", ["%F", "%F %R", "%F %T", "%FT%T", "%FT%TZ"])
@pytest.mark.parametrize("order", ["ymd", "dmy"])
def test_a_column_of_iso_dates_is_read_as_each_would_be_beside_other_spellings(form, order):
    from headrace.formats.tables.spelling import parse_dates

    moments = pl.Series(np.random.default_rng(0).integers(-20 * 10**12, 30 * 10**12, 500)).cast(pl.Datetime("ms"))
    cells = moments.dt.to_string(form).to_list()
    cells += [None, "", "2023-02-29" + cells[0][10:], "2024-13-01" + cells[0][10:]]
    alone = parse_dates(pl.Series(cells), order)
    assert alone.null_count() == 4
    assert alone.to_list() == parse_dates(pl.Series([*cells, "5 May 2020"]), order).to_list()[:-1]


def test_a_short_year_that_may_come_first_is_asked_about():
    year = pd.date_range("2023-01-01", "2023-12-31")
    with pytest.raises(HeadraceError, match=r"the year first.*`date_order`"):
        days(*year.strftime("%y-%m-%d"))
    assert (
        days(*year.strftime("%y-%m-%d"), date_order="ymd") == days(*year.strftime("%d.%m.%y")) == list(year.astype(str))
    )


def test_dates_in_both_orders_are_refused():
    year = pd.date_range("2023-01-01", "2023-12-31")
    with pytest.raises(HeadraceError, match=r"day first, such as .* month first"):
        days(*year[:300].strftime("%d/%m/%Y"), *year[300:].strftime("%m/%d/%Y"))
