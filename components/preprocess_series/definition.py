import re
from typing import Literal

from headrace.errors import HeadraceError
from headrace.graph.artifacts import Data, Dataset, Input, Output
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import EngineName, Positive, Prepared, Seed, TestSize, ValSize, given_data, preprocessing, read_by_nodes


def _fold_numbers(fold: str) -> tuple[int, int]:
    numbers = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", fold)
    if not numbers or not 1 <= int(numbers[1]) <= int(numbers[2]):
        raise HeadraceError(f"`fold` must be such as 2/5, for the second of five, and not '{fold}'.")
    return int(numbers[1]), int(numbers[2])


@component
def preprocess_series(
    data: Input[Data],
    dataset: Output[Dataset],
    label: str,
    lookback: Positive = 24,
    horizon: Positive = 1,
    time: list[str] = [],
    group: str | None = None,
    drop: list[str] = [],
    types: dict[str, Literal["number", "category", "boolean", "date"]] = {},
    missing: list[str] = [],
    shuffle: bool = True,
    test_size: TestSize = 0.2,
    val_size: ValSize = 0.1,
    seed: Seed = 0,
    decimal: Literal["auto", ".", ","] = "auto",
    date_order: Literal["auto", "dmy", "mdy", "ymd"] = "auto",
    encoding: str | None = None,
    id: str | None = None,
    not_missing: list[str] = [],
    skip_rows: Literal["auto", "none"] = "auto",
    test_data: Input[Data] | None = None,
    val_data: Input[Data] | None = None,
    split: str | None = None,
    weight: str | None = None,
    derive: dict[str, str] = {},
    known: list[str] = [],
    season: Positive | None = None,
    fold: str | None = None,
    engine: EngineName = "local",
    shards: Location | None = None,
    allow_leaks: list[str] = [],
) -> Prepared:
    """Cut a table in time order into windows, each with the steps after it as its label.

    Rows are stored once; windows are gathered from them during training.

    Args:
        data: CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx: a file, a folder or a glob.
        dataset: The rows, encoded, and where each window starts.
        label: The column to forecast. Its own past is a feature.
        lookback: Rows in a window.
        horizon: How many steps after the window to forecast.
        time: The column to sort by, or several: date,hour. By default it is found in the data. none takes
            the rows in file order.
        group: A column that tells several series apart. No window crosses two. By default it is found where the time
            repeats.
        drop: Columns not to learn from. They can still serve as slices.
        types: Column types to use in place of the inferred ones, as zip=category,joined=date.
        missing: More texts or numbers that stand for a missing value.
        shuffle: Whether training takes its windows in random order. The split is always in time order.
        test_size: The share of the steps, at the end, to test on.
        val_size: The share of the steps, before those, to validate on.
        seed: Has no effect on a split in time; taken so that all preprocess steps are called alike.
        decimal: The decimal mark, where the file leaves it open.
        date_order: Day, month or year first, where the file leaves it open.
        encoding: Needed only if the text is not UTF-8, UTF-16 or Windows-1252.
        id: A column that names each row for good. It is not learnt from.
        not_missing: Words such as NA that are real categories or classes here.
        skip_rows: auto leaves out, and reports, titles, units, blank rows, repeated headers and footers.
        test_data: Your own test split, in the same form as `data`.
        val_data: Your own validation split. Without it, that is drawn from `data`.
        split: A column that says train, validation or test. none also ignores the names of a folder's files.
        weight: A column of sample weights, for training and for the metrics. It is not learnt from.
        derive: New columns as SQL expressions over one row, such as {"ratio": "charges / months"}.
        known: Columns whose future is known, such as promotions and prices. The model gets them for the steps that it
            forecasts, as it does their calendar.
        season: The steps after which the series repeats, for the model, the seasonal baseline and MASE; 1 for none. By
            default, found from the data.
        fold: For a backtest, such as 2/5: tests on the second of five periods of the test split, and learns from
            what comes before it.
        engine: ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.
        shards: A bucket prefix or a shared folder for the dataset's shards. `dataset` then holds only their index.
        allow_leaks: Columns that may give the label away.

    Returns:
        shapes: Each split's windows × lookback × columns, and its labels.
        classes: Empty.
    """
    from headrace.datasets.splits import Shares
    from headrace.formats.tables.inference import ReadOptions
    from headrace.formats.tables.names import find_column
    from headrace.formats.tables.source import TableSource
    from headrace.kinds.series.layout import FILE_ORDER, find_known
    from headrace.kinds.series.preprocess import Framing, preprocess
    from headrace.kinds.table.roles import Roles

    options = ReadOptions(types, missing, decimal, date_order, not_missing)
    with preprocessing(engine, dataset, shards) as (running, destination):
        source = TableSource(data, encoding, skip_rows, given_data(val_data, test_data), running)
        roles = Roles.find(source, label, drop, group, id, split, weight, derive)
        columns = [*source.columns, *roles.formulas.sql]
        in_file_order = time == [FILE_ORDER] and FILE_ORDER not in source.columns
        framing = Framing(
            [] if in_file_order else [source.find(name, "time") for name in time],
            in_file_order,
            lookback,
            horizon,
            shuffle,
            find_known(known, source, roles),
            season,
            _fold_numbers(fold) if fold else None,
            [find_column(name, columns, "allow_leaks", source.name) for name in allow_leaks],
        )
        manifest = preprocess(source, destination, roles, framing, options, Shares(test_size, val_size))
    return Prepared.of(manifest)


preprocess_series.reads_in_place = read_by_nodes
