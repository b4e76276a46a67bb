"""The `validate_data` component, which compares a table with the live model's data."""

from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from headrace.graph.artifacts import Data, File, Input, Output, Report
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import given_data

Rule = Literal["absent", "retyped", "new", "missing", "unseen", "drift", "fewer_rows", "more_rows"]
LimitByRule = dict[Rule, Annotated[float, Field(ge=0)] | None]


class Validated(NamedTuple):
    """The values that `validate_data` returns."""

    passed: bool
    problems: list[str]
    warnings: list[str]
    live_settings: dict[str, Any]


@component(cache=False)
def validate_data(
    data: Input[Data],
    profile: Output[File],
    report: Output[Report],
    registry: Location | None = None,
    warn: LimitByRule = {},
    stop: LimitByRule = {},
    ignore: list[str] = [],
    fail: bool = True,
    types: dict[str, Literal["number", "category", "boolean", "date", "text"]] = {},
    missing: list[str] = [],
    decimal: Literal["auto", ".", ","] = "auto",
    date_order: Literal["auto", "dmy", "mdy", "ymd"] = "auto",
    encoding: str | None = None,
    not_missing: list[str] = [],
    skip_rows: Literal["auto", "none"] = "auto",
    test_data: Input[Data] | None = None,
    val_data: Input[Data] | None = None,
    group: str | None = None,
) -> Validated:
    """Profile a table, and compare it with the data that the live model learnt from.

    With nothing to compare with, any readable table passes.

    Args:
        data: CSV, TSV, Parquet, JSON Lines, TFRecord or .xlsx: a file, a folder or a glob.
        profile: Each column's type, missing share and distribution, as JSON.
        report: One HTML page, with a plot for each column.
        registry: Holds the live model. A model's folder or an earlier `profile` will also do.
        warn: Sizes above which a difference is a warning, by rule, such as drift=0.05. null turns one off.
        stop: Sizes above which a difference is a problem.
        ignore: Columns not to compare.
        fail: Whether a problem fails this step. A failed step keeps no report, so `retrain` leaves that to stop_if.
        types: Column types to use in place of the inferred ones.
        missing: More texts or numbers that stand for a missing value.
        decimal: The decimal mark, where the file leaves it open.
        date_order: Day, month or year first, where the file leaves it open.
        encoding: Needed only if the text is not UTF-8, UTF-16 or Windows-1252.
        not_missing: Words such as NA that are real categories or classes here.
        skip_rows: auto leaves out, and reports, titles, units, blank rows, repeated headers and footers.
        test_data: Your own test split, in the same form as `data`.
        val_data: Your own validation split.
        group: A column such as the customer. The profile and the report name no value that only a few groups have.
            By default, one that plainly names customers, patients or devices.

    Returns:
        passed: Whether there are no problems.
        problems: The differences that should stop a run, each naming its column.
        warnings: The smaller ones.
        live_settings: The live model's threshold, costs and quantiles, for `defaults` of train.
    """
    from headrace.datasets.splits import NO_COLUMN
    from headrace.errors import HeadraceError
    from headrace.evaluation.drift import STOP, WARN
    from headrace.formats.tables.inference import ReadOptions
    from headrace.formats.tables.source import TableSource

    from .work import DifferenceLimits, live_settings, validate

    source = TableSource(data, encoding, skip_rows, given_data(val_data, test_data))
    options = ReadOptions(types, missing, decimal, date_order, not_missing)
    limits = DifferenceLimits(
        warn=WARN | {str(rule): size for rule, size in warn.items()},
        stop=STOP | {str(rule): size for rule, size in stop.items()},
    )
    group = None if group == NO_COLUMN else group  # a pipeline gives preprocessing the same value
    problems, warnings = validate(source, options, registry, limits, ignore, group, profile, report)
    if problems and fail:
        raise HeadraceError("; ".join(problems) + ".")
    return Validated(not problems, problems, warnings, live_settings(registry) if registry else {})
