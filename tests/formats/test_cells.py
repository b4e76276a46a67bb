"""Cells mean what their writer meant, or the step stops and names them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import in_process, write

from headrace import HeadraceError, load_dataset
from headrace.components import preprocess_table

ROWS = 120
NUMBERS = list(range(1, ROWS + 1))


def table(cells, labels=None):
    """The cells as column x, beside a row number, a number to learn from and a label."""
    random = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "row": range(len(cells)),
            "x": cells,
            "z": random.normal(size=len(cells)).round(4),
            "y": labels or random.choice(["gone", "stayed"], len(cells)),
        }
    )


def rows_read(path, **options):
    """The table's rows as preprocessing read them, in order. Those of the validation and test splits are stored."""
    preprocess_table(Path(path), Path("dataset"), "y", val_size=0.4, test_size=0.4, **options)
    dataset = load_dataset("dataset")
    return pl.concat([dataset[split].rows() for split in ("validation", "test")]).sort("row")


def assert_read_as(cells, expected, **options):
    table(cells).to_csv("data.csv", index=False)
    rows = rows_read("data.csv", **options)
    assert rows["x"].to_list() == [expected[int(row)] for row in rows["row"]]


def alternating(first, second, every=2):
    return [(second if number % every == 0 else first).format(number) for number in NUMBERS]


def inspected(path):
    code, output = in_process("inspect", path, "--json")
    assert code == 0
    return json.loads(output)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (alternating("${}", "¥{}00"), r"both \$ and ¥, as in '\$1' and '¥200'"),
        (alternating("${}", "€{}", every=ROWS), r"both \$ and €"),
        (alternating("{} EUR", "CHF {}"), "both EUR and CHF"),
        (alternating("${}", "{}%"), r"both \$ and %"),
        (alternating("{}.5 kg", "{} lb"), "both kg and lb"),
        (alternating("{}.5 kg", "{} lbs", every=60), "both kg and lbs"),
        (alternating("{}%", "0.{}"), "both percentages.* fractions"),
        (alternating("{}.5", "{}-200", every=5), "24 cells such as '5-200'.*`types`"),
        (alternating("{}.5", "200 or more", every=5), "24 cells such as '200 or more'"),
        (alternating("{}.5", "{},5", every=5), "24 cells such as '5,5'"),
    ],
)
def test_cells_that_are_not_on_one_scale_are_named(cells, message):
    table(cells).to_csv("data.csv", index=False)
    with pytest.raises(HeadraceError, match=f"column 'x' .*{message}"):
        rows_read("data.csv")
    assert rows_read("data.csv", types={"x": "category"})["x"].is_in(cells).all()


def test_another_currency_is_found_in_any_file():
    Path("parts").mkdir()
    table([f"${number}" for number in NUMBERS]).to_csv("parts/1.csv", index=False)
    table([f"£{number}" for number in NUMBERS]).to_csv("parts/2.csv", index=False)
    with pytest.raises(HeadraceError, match=r"both \$ and £"):
        rows_read("parts")


@pytest.mark.parametrize(
    ("first", "second", "first_factor", "second_factor"),
    [
        ("${}", "{}", 1, 1),
        ("${}", "{} USD", 1, 1),
        ("{} kg", "{}KG", 1, 1),
        ("{}%", "{}", 1, 1),
        ("{}", ">{}", 1, 1),
        ("< {}", "{}+", 1, 1),
        ("{}", "{}k", 1, 1e3),
        ("{}k", "{}k", 1e3, 1e3),
        ("${}M", "${}K", 1e6, 1e3),
        ("-£{}m", "£{}bn", -1e6, 1e9),
        ("{}m", "{}m", 1, 1),
        ("{} K", "{} K", 1, 1),
    ],
)
def test_amounts_are_numbers(first, second, first_factor, second_factor):
    expected = [number * (first_factor if number % 2 else second_factor) for number in NUMBERS]
    assert_read_as(alternating(first, second), expected)


def test_a_bound_in_a_fifth_of_a_column_is_its_number():
    cells = [">100" if number % 5 == 0 else str(number / 2) for number in NUMBERS]
    assert_read_as(cells, [100 if number % 5 == 0 else number / 2 for number in NUMBERS])


def test_an_abbreviation_far_down_a_file_is_a_number():
    Path("parts").mkdir()
    table([number / 2 for number in NUMBERS]).to_csv("parts/1.csv", index=False)
    table(["27k"] * 5).to_csv("parts/2.csv", index=False)
    assert rows_read("parts")["x"].max() == 27_000


@pytest.mark.parametrize(
    "words",
    [
        ["<=50K", ">50K"],
        ["0", "1", "2", "3+"],
        ["4K", "8K"],
        ["500 ml", "1 l"],
        ["18-24", "25-34", "65+"],
        [f"{row}{seat}" for row in range(1, 11) for seat in "ABCK"],
        ["NA", "EU", "APAC"],
        ["NA", "EMEA", "LATAM"],
        ["NA", "NO", "DE", "Other"],
        ["Na", "K", "Cl"],
    ],
)
def test_levels_and_codes_are_categories(words):
    cells = words * (ROWS // len(words))
    assert_read_as(cells, cells)


@pytest.mark.parametrize(("words", "options"), [(["male", "female"], {}), (["EU", "APAC"], {"missing": ["NA"]})])
def test_na_is_missing_beside_words_or_if_the_user_says_so(words, options):
    assert_read_as([*words, "NA"] * 40, [*words, None] * 40, **options)


def test_labels_keep_their_rows_or_are_named():
    table(NUMBERS, alternating("{}500", "{}k", every=30)).to_csv("data.csv", index=False)
    rows = rows_read("data.csv")
    expected = [number * 1_000 + (500 if number % 30 else 0) for number in NUMBERS]
    assert rows["y"].to_list() == [expected[int(row)] for row in rows["row"]]
    assert sum(len(load_dataset("dataset")[split]) for split in ("train", "validation", "test")) == ROWS

    table(NUMBERS, alternating("{}.5", "10-20", every=ROWS)).to_csv("data.csv", index=False)
    with pytest.raises(HeadraceError, match=r"label 'y' holds numbers, and also '10-20'.*`missing`"):
        rows_read("data.csv")
    assert rows_read("data.csv", missing=["10-20"])["y"].max() < ROWS


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    "odd",
    [
        {3: '"never closed'},
        {3: '"Hi" she said', 50: '"Yes" I said', 60: '"whole"'},
        {3: '"opened here', 50: 'and closed there"'},
        {3: '"opened here', 4: 'and closed there"'},
        {3: '"opened', 9: '"again', 50: 'a 5" disk'},
    ],
)
def test_a_file_without_quoting_keeps_every_row(separator, odd):
    if separator == "," and 60 in odd:
        odd = odd | {70: '"never closed'}  # without which the file is CSV with quoting
    cells = [odd.get(row, f"text {row % 7}") for row in range(ROWS)]
    frame = table(cells)
    lines = [frame.columns, *frame.astype(str).to_numpy()]
    write("data.txt", "".join(separator.join(line) + "\n" for line in lines))
    assert inspected("data.txt")["rows"] == ROWS
    rows = rows_read("data.txt", types={"x": "category"})
    assert rows["x"].to_list() == [cells[int(row)] for row in rows["row"]]


@pytest.mark.parametrize("separator", ["\t", ","])
def test_quoted_cells_may_still_span_lines(separator):
    letters = pd.DataFrame({"y": ["a", "b", "a"], "text": ["Hello\nthanks, Bob", 'He said "no"', "plain"]})
    letters.to_csv("data.txt", index=False, sep=separator)
    assert inspected("data.txt")["rows"] == 3
    letters.assign(text=["Hello\nthanks, Bob", "one", "two"]).to_csv("data.txt", index=False, sep=separator)
    assert inspected("data.txt")["rows"] == 3


def test_a_short_row_is_not_mended_by_splitting_a_quoted_cell():
    write("data.csv", 'row,x,y\n1,a,b\n2,"Smith, John"\n3,a,b\n')
    with pytest.raises(HeadraceError, match="line 3: the row has 2 fields"):
        rows_read("data.csv")


@pytest.mark.parametrize("format", ["csv", "xlsx", "parquet", "jsonl"])
def test_repeated_names_are_read_as_distinct_ones(format):
    frame = table(NUMBERS).assign(again=-1.5, last=2.5)
    names = ["row", "x", "x.1", "y", "x", "x"]
    path = f"data.{format}"
    if format == "parquet":
        pyarrow.parquet.write_table(pa.Table.from_pandas(frame).rename_columns(names), path)
    elif format == "jsonl":
        lines = frame.rename(columns={"z": "x.1"}).to_json(orient="records", lines=True)
        write(path, lines.replace('"again"', '"x"').replace('"last"', '"x"'))
    else:
        save = frame.to_csv if format == "csv" else frame.to_excel
        save(path, header=names, index=False)
    description = inspected(path)
    assert description["names"] == ["row", "x", "x.1", "y", "x.2", "x.3"]
    assert (description["columns"], description["rows"], description["format"]) == (6, ROWS, format)
    first = rows_read(path).row(0, named=True)
    assert (first["x"], first["x.2"], first["x.3"]) == (first["row"] + 1, -1.5, 2.5)


def test_a_json_key_may_be_named_like_a_nested_field():
    write("data.jsonl", '{"a.b": 1, "a": {"b": 2}}\n')
    assert inspected("data.jsonl")["names"] == ["a.b", "a.b.1"]


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("shift_jis", ["東京", "大阪", "名古屋"]),
        ("mac_roman", ["Zürich", "Genève", "São Paulo"]),
        ("mac_roman", ["café", "thé", "crème"]),
        ("cp850", ["Zürich", "Genève", "São Paulo"]),
        ("cp850", ["Málaga", "León", "España"]),
        ("cp1251", ["Москва", "Казань", "Пермь"]),
        ("gb18030", ["北京", "上海", "广州"]),
    ],
)
def test_another_encoding_must_be_named(encoding, words):
    table(words * 40).to_csv("data.csv", index=False, encoding=encoding)
    with pytest.raises(HeadraceError, match="Set `encoding`"):
        rows_read("data.csv")
    assert set(rows_read("data.csv", encoding=encoding)["x"]) == set(words)


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("utf-8-sig", ["東京", "Île", "€"]),
        ("utf-16", ["東京", "Île", "€"]),
        ("cp1252", ["Zürich", "Genève", "São Paulo"]),
        ("cp1252", ["café", "thé", "crème"]),
        ("cp1252", ["Málaga", "León", "España"]),
        ("cp1252", ["it’s good", "don’t go", "plain"]),
        ("cp1252", ["under €5", "about £9", "free"]),
    ],
)
def test_what_spreadsheets_save_needs_no_encoding(encoding, words):
    table(words * 40).to_csv("data.csv", index=False, encoding=encoding, sep="\t", lineterminator="\r\n")
    assert set(rows_read("data.csv")["x"]) == set(words)


@pytest.mark.parametrize("compression", ["", "GZIP", "ZLIB"])
def test_a_tfrecord_is_read_whatever_its_compression(tf, compression):
    Path("data").mkdir()
    frame = table(NUMBERS)
    for shard, rows in enumerate([frame[:70], frame[:0], frame[70:]]):
        with tf.io.TFRecordWriter(f"data/part.tfrecord-{shard}-of-3", compression) as file:
            for row in rows.itertuples():
                features = {
                    "row": {"int64_list": {"value": [row.row]}},
                    "z": {"float_list": {"value": [row.z]}},
                    "y": {"bytes_list": {"value": [row.y.encode()]}},
                }
                file.write(tf.train.Example(features={"feature": features}).SerializeToString())
    description = inspected("data")
    assert (description["format"], description["rows"], description["names"]) == ("tfrecord", ROWS, ["row", "y", "z"])
    rows = rows_read("data")
    assert rows["y"].to_list() == [frame.y[int(row)] for row in rows["row"]]

    first = Path("data/part.tfrecord-0-of-3")
    first.write_bytes(first.read_bytes()[:-9])
    with pytest.raises(HeadraceError, match=r"cut short|ended before"):
        rows_read("data")


def test_a_text_that_begins_as_zlib_does_is_text():
    assert inspected(write("data.csv", "x^2,y\n1,2\n"))["names"] == ["x^2", "y"]


@pytest.mark.parametrize(("encoding", "label"), [("mac_roman", "qualité"), ("cp850", "Größe"), ("shift_jis", "価格")])
def test_a_label_whose_name_is_in_another_encoding_leads_to_that_setting(encoding, label):
    table(NUMBERS).rename(columns={"y": label}).to_csv("data.csv", index=False, encoding=encoding)
    with pytest.raises(HeadraceError, match="`encoding`"):
        preprocess_table(Path("data.csv"), Path("dataset"), label)
