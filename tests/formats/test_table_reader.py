import csv
import gzip
import io
from datetime import datetime
from pathlib import Path

import pandas as pd
import polars as pl
import pytest
from helpers import customers, write
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from headrace import HeadraceError
from headrace.formats.tables import text
from headrace.formats.tables.inference import ReadOptions
from headrace.formats.tables.source import TableSource
from headrace.formats.tables.typed import read_typed

TABLE = customers(120)


def read(path, **options):
    with read_typed(TableSource(Path(path)), ReadOptions(**options)) as table:
        return pl.concat([frame for _, frame in table.frames()]), {n: c.type for n, c in table.columns.items()}


def column(*cells, separator="\t", **options):
    Path("t.csv").write_text(f"x{separator}y\n" + "".join(f"{cell}{separator}a\n" for cell in cells))
    frame, types = read("t.csv", **options)
    return types["x"], frame["x"].to_list()


def as_csv(**options):
    return TABLE.to_csv(index=False, **options)


SPELLINGS = {
    "semicolons and decimal commas": lambda: as_csv(sep=";", decimal=",").encode(),
    "tabs": lambda: as_csv(sep="\t").encode(),
    "pipes": lambda: as_csv(sep="|").encode(),
    "BOM and CRLF": lambda: as_csv(lineterminator="\r\n").encode("utf-8-sig"),
    "CR": lambda: as_csv(lineterminator="\r").encode(),
    "UTF-16": lambda: as_csv().encode("utf-16"),
    "UTF-16 without BOM": lambda: as_csv().encode("utf-16-be"),
    "Windows-1252": lambda: as_csv().encode("cp1252"),
    "all quoted": lambda: as_csv(quoting=csv.QUOTE_ALL).encode(),
    "spaces": lambda: as_csv().replace(",", " , ").encode(),
    "spaces before quotes": lambda: as_csv(quoting=csv.QUOTE_ALL).replace(",", ", ").encode(),
    "title rows": lambda: ("Customers, 2024\n\n" + as_csv()).encode(),
    "padded title rows": lambda: ("Customers,,,,,\n,,,,,\n" + as_csv()).encode(),
    "units row": lambda: as_csv().replace("churned\n", "churned\ng,cm,,,,\n").encode(),
    "units in cells": lambda: (
        TABLE.assign(größe=TABLE.größe.map("{} cm".format, "ignore")).to_csv(index=False).encode()
    ),
    "sep line": lambda: ("sep=;\n" + as_csv(sep=";")).encode(),
    "blank rows": lambda: as_csv().replace("\n", "\n\n  \n,,,,,\n", 9).encode(),
    "footer": lambda: (as_csv() + "\nExported by the shop\n").encode(),
    "totals row": lambda: (as_csv() + "Total,512.5,,,,\n").encode(),
    "empty trailing columns": lambda: as_csv().replace("\n", ",,\n").encode(),
    "missing markers": lambda: as_csv(na_rep="N/A").encode(),
    "gzip": lambda: gzip.compress(as_csv().encode()),
    "JSON Lines": lambda: TABLE.to_json(orient="records", lines=True).encode(),
    "Parquet": lambda: TABLE.assign(joined=pd.to_datetime(TABLE.joined), member=TABLE.member == "yes").to_parquet(),
    "xlsx": lambda: workbook(TABLE.assign(joined=pd.to_datetime(TABLE.joined))),
}


def workbook(frame):
    stream = io.BytesIO()
    frame.to_excel(stream, index=False, startrow=2)
    return stream.getvalue()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ordinary_files_read_as_the_clean_one(spelling):
    clean, types = read(write("clean.csv", as_csv()))
    assert list(types.values()) == ["number", "number", "category", "boolean", "date", "category"]
    assert clean["Body Mass (g)"].to_list() == TABLE["Body Mass (g)"].tolist()
    Path("other [1]*.dat").write_bytes(SPELLINGS[spelling]())
    frame, other_types = read("other [1]*.dat")
    assert other_types == types
    assert frame.equals(clean)


def test_part_files_join_in_order_with_columns_in_any_order():
    write("parts/part-2.csv", TABLE[:50].to_csv(index=False))
    write("parts/part-10.csv", TABLE[50:].iloc[:, ::-1].rename(columns={"region": "Region"}).to_csv(index=False))
    for stray in ("_SUCCESS", "README.md", ".ipynb_checkpoints/part-1.csv"):
        write(f"parts/{stray}", "not, data\n1,2")
    clean = read(write("clean.csv", as_csv()))[0]
    assert read("parts")[0].equals(clean)
    assert read("parts/part-*.csv")[0].equals(clean)
    write("parts/part-11.csv", TABLE.drop(columns="member").to_csv(index=False))
    with pytest.raises(HeadraceError, match=r"part-11\.csv .* lacks member"):
        read("parts")


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.lists(st.tuples(*[st.text('ab,;"\né', max_size=6).map("x{}x".format)] * 3), min_size=1, max_size=40),
    st.sampled_from(",;\t|"),
    st.integers(20, 200),
)
def test_quoted_cells_survive_any_block_boundary(monkeypatch, rows, separator, block_bytes):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    with open("t.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=separator).writerows([("one", "two", "three"), *rows])
    assert [row for batch in TableSource(Path("t.csv")).batches() for row in batch.frame.rows()] == rows


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "12", "-1,000,000"], [1234.5, 12, -1e6]),
        (["1.234,5", "0,25", "1 000"], [1234.5, 0.25, 1000]),
        (["$12.50", "(3.25)", "−4", "7 $", "1e3"], [12.5, -3.25, -4, 7, 1000]),
        (["1", "NA", "-", "None", "?", "2"], [1, None, None, None, None, 2]),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    assert column(*cells) == ("number", values)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-05 14:30", "2024-03-25T00:00:00Z"],
        ["2024-03-05T16:30:00+02:00", "2024/3/25"],
        ["05.03.2024 14:30:00", "25.03.2024"],
        ["3/5/24 2:30 PM", "3/25/24 12:00 AM"],
        ["5 March 2024 14:30", "25-Mar-24"],
        ["Tue, Mar 5, 2024 2:30pm", "March 25th, 2024"],
    ],
)
def test_dates_as_people_write_them(cells):
    epoch = datetime(1970, 1, 1)
    moments = [datetime(2024, 3, 5, 14, 30), datetime(2024, 3, 25)]
    assert column(*cells) == ("date", [(each - epoch).total_seconds() for each in moments])


def test_an_ambiguous_column_names_the_parameter_that_settles_it():
    with pytest.raises(HeadraceError, match=r"(1,234|2,500).*`decimal`"):
        column("1,234", "2,500")
    assert column("1,234", "2,500", decimal=",")[1] == [1.234, 2.5]
    with pytest.raises(HeadraceError, match=r"01/0./1970.*`date_order`"):
        column("01/02/1970", "01/03/1970")
    assert column("01/02/1970", date_order="mdy")[1] == [86400]


def test_codes_with_leading_zeros_stay_text():
    assert column("01234", "98765") == ("category", ["01234", "98765"])


def test_what_comes_late_in_a_large_file_still_counts(monkeypatch, said):
    monkeypatch.setattr(text, "BLOCK_BYTES", 50_000)
    numbers = [str(1_000 + each) for each in range(30_000)]
    kind, values = column(*numbers, "oops", "5")
    assert (kind, values[-2:]) == ("number", [None, 5])
    assert any("1 cell without a number" in line and "'oops'" in line and "row 30,001" in line for line in said)
    assert column(*numbers, *(f"code {each}" for each in range(9_000)))[0] == "category"
    assert column(*numbers, "00123")[0] == "category"
    assert column(*[""] * 30_000, "1.5", "2.5")[0] == "number"
    assert column(*["01/02/2020"] * 30_000, "13/02/2020")[0] == "date"


def test_json_lines_may_vary_from_line_to_line():
    write("t.jsonl", '{"a": 1, "b": {"c": "x"}}\n\n{"a": NaN, "late": true}\n{"a": "2.5"}\n')
    assert read("t.jsonl")[0].to_dict(as_series=False) == {
        "a": [1, None, 2.5],
        "b.c": ["x", None, None],
        "late": [None, "true", None],
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "t.csv is empty"),
        (b"a,b\n", "a header but no rows"),
        (b"a,b,c\n1,2,3\n1,2\n1,2,3\n", "line 3: the row has 2 fields"),
        (b"a,b,c\n1,2,3\n1,2,3\n1,2,3,4\n", "line 4: the row has 4 fields"),
        (b"a,b,c\n1,2,3\n1,2,3\n1,2", "line 4: the row has 2 fields"),
        (b'a,b\n1,x\n2,"y, or\n3,z\n', "line 3: a quote is opened"),
        (b"a,b\n1,2\n-inf,3\n", "row 2: column 'a' is infinite"),
        (b'{"a": 1}\n{"a": \n', "line 2: not a JSON object"),
        (b"PAR1 cut short", "damaged Parquet"),
        (gzip.compress(b"a,b\n1,2\n" * 99, mtime=0)[:-12], "cannot read t.csv"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\x01\x02", "not a table"),
        ("名前,都市\n太郎、東京,x\n".encode("shift_jis"), "Set `encoding`"),
    ],
)
def test_bad_input_is_named(content, message):
    Path("t.csv").write_bytes(content)
    with pytest.raises(HeadraceError, match=message):
        read("t.csv")


@pytest.mark.parametrize("cell", ["", "NA", " 2.5 ", "n/a", "oops", "1e3", "nan", '"3.5"', "1,2", "inf", None, "blank"])
def test_a_block_that_is_parsed_straight_to_numbers_reads_as_its_text_would(monkeypatch, said, cell):
    rows = [f"{number}.5,w{number % 3},{number % 7}.25" for number in range(600)]
    rows[300] = {None: "1.5,w1", "blank": ",,\n"}.get(cell, f"1.5,,{cell}")
    Path("t.csv").write_text("\n".join(["a,b,c", *rows]) + "\n")
    monkeypatch.setattr("headrace.formats.tables.text.BLOCK_BYTES", 1_000)

    def outcome():
        said.clear()
        try:
            with read_typed(TableSource(Path("t.csv")), ReadOptions()) as table:
                return [row for _, frame in table.frames() for row in frame.rows()], [
                    each for each in said if not each.startswith("progress")
                ]
        except HeadraceError as error:
            return str(error)

    quick = outcome()
    monkeypatch.setattr("headrace.formats.tables.typed.plain_decimals", lambda *_: [])
    assert quick == outcome()


def rows_read_as_numbers(content):
    source = TableSource(Path(write("t.csv", content)))
    blocks = source.map(lambda _, batches: [batch.frame for batch in batches], numbers=source.columns)
    frames = [frame for block in blocks for frame in block]
    assert any(frame.dtypes == [pl.Float64] * 2 for frame in frames)
    return pl.concat([frame.cast(pl.Float64, strict=False) for frame in frames]).rows()


def test_a_repeated_header_of_numbers_is_no_row_among_floats(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    assert rows_read_as_numbers(("2023,2024\n" + "1.5,2.5\n" * 100) * 2) == [(1.5, 2.5)] * 200


def test_a_row_of_na_is_not_a_blank_row_among_floats(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)
    rows = rows_read_as_numbers("a,b\n" + "1.5,NA\n" * 100 + "NA,NA\n,\n" + "1.5,2.5\n" * 100)
    assert rows == [(1.5, None)] * 100 + [(None, None)] + [(1.5, 2.5)] * 100


def test_a_minus_after_an_amount_makes_it_negative_but_one_after_a_grade_does_not():
    assert column("12.50-", "3.25", "1,204.10-", "$0.75-") == ("number", [-12.5, 3.25, -1204.1, -0.75])
    assert column("12,50-", "3,25", "1.204,10-") == ("number", [-12.5, 3.25, -1204.1])
    grades = ["1", "1-", "2", "2-", "3", "3-"]
    assert column(*grades) == ("category", grades)
