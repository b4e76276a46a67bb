from typing import Literal

from headrace.graph.artifacts import Data, Dataset, Input, Output
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import EngineName, Prepared, Seed, TestSize, ValSize, given_data, preprocessing, read_by_nodes


@component
def preprocess_table(
    data: Input[Data],
    dataset: Output[Dataset],
    label: str,
    task: Literal["auto", "classification", "regression", "multilabel"] = "auto",
    drop: list[str] = [],
    types: dict[str, Literal["number", "category", "boolean", "date", "text"]] = {},
    missing: list[str] = [],
    group: str | None = None,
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
    leaks: Literal["warn", "stop"] = "stop",
    allow_leaks: list[str] = [],
    test_data: Input[Data] | None = None,
    val_data: Input[Data] | None = None,
    split: str | None = None,
    weight: str | None = None,
    derive: dict[str, str] = {},
    tag_separator: str | None = None,
    engine: EngineName = "local",
    shards: Location | None = None,
    time: str | None = None,
) -> Prepared:
    """Read a table, split it, and fit its encoding on the training split.

    It streams, so the table need not fit in memory.

    Args:
        data: CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx: a file, a folder or a glob.
        dataset: The examples, split and encoded.
        label: The column to predict.
        task: auto takes text and codes as classes, and counts as numbers. multilabel is for lists of tags.
        drop: Columns not to learn from. They can still serve as slices.
        types: Column types to use in place of the inferred ones, as zip=category,joined=date,review=text.
        missing: More texts or numbers that stand for a missing value.
        group: A column whose rows stay in one split, such as a customer. It is not learnt from. By default, one that
            plainly names customers, patients or devices. none splits row by row.
        shuffle: false splits in file order: train, validation, test.
        test_size: The test split's share of the whole.
        val_size: The validation split's share of the whole.
        seed: Chooses the split.
        decimal: The decimal mark, where the file leaves it open.
        date_order: Day, month or year first, where the file leaves it open.
        encoding: Needed only if the text is not UTF-8, UTF-16 or Windows-1252.
        id: A column that names each row for good. It decides the row's split, and is not learnt from.
        not_missing: Words such as NA that are real categories or classes here.
        skip_rows: auto leaves out, and reports, titles, units, blank rows, repeated headers and footers.
        leaks: What a column that copies the label leads to.
        allow_leaks: Columns that may give the label away.
        test_data: Your own test split, in the same form as `data`.
        val_data: Your own validation split. Without it, that is drawn from `data`.
        split: A column that says train, validation or test. none also ignores the names of a folder's files.
        weight: A column of sample weights, for training and for the metrics. It is not learnt from.
        derive: New columns as SQL expressions over one row, such as {"ratio": "charges / months"}.
        tag_separator: What parts a row's tags, where that is not the only one of | ; and , in the label.
        engine: ray spreads the work over the Ray cluster that RAY_ADDRESS names, or over one that it starts here.
        shards: A bucket prefix or a shared folder for the dataset's shards. `dataset` then holds only their index.
        time: A column of dates or periods, whose latest are the validation and test splits. By default, that of
            stacked snapshots. none splits at random.

    Returns:
        shapes: The sizes of each split's features and labels. Columns are counted before encoding.
        classes: The sorted classes or tags; empty for regression.
    """
    from headrace.datasets.splits import NO_COLUMN, Shares
    from headrace.formats.tables.inference import ReadOptions
    from headrace.formats.tables.names import find_column
    from headrace.formats.tables.source import TableSource
    from headrace.kinds.table.entities import SplitOptions
    from headrace.kinds.table.leaks import LeakRule
    from headrace.kinds.table.preprocess import preprocess
    from headrace.kinds.table.roles import Roles

    splitting = SplitOptions(Shares(test_size, val_size), shuffle, seed, group != NO_COLUMN, time != NO_COLUMN)
    group = None if group == NO_COLUMN else group
    time = None if time == NO_COLUMN else time
    options = ReadOptions(types, missing, decimal, date_order, not_missing)
    with preprocessing(engine, dataset, shards) as (running, destination):
        source = TableSource(data, encoding, skip_rows, given_data(val_data, test_data), running)
        roles = Roles.find(source, label, drop, group, id, split, weight, derive, time)
        columns = [*source.columns, *roles.formulas.sql]
        allowed = [find_column(name, columns, "allow_leaks", source.name) for name in allow_leaks]
        rule = LeakRule(leaks == "stop", allowed)
        made = preprocess(source, destination, roles, options, task, splitting, rule, tag_separator)
    return Prepared.of(made)


preprocess_table.reads_in_place = read_by_nodes
