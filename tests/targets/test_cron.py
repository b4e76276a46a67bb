"""Each translation, read by that platform's own rules, fires when the original does."""

from datetime import date, datetime, timedelta
from functools import cache
from itertools import takewhile

import pytest
from cronsim import CronSim, CronSimError
from graph_cases import TARGETS
from hypothesis import assume, example, given, settings, strategies

from headrace import HeadraceError
from headrace.targets.compiler import translate_cron
from headrace.targets.cron import first_unsteady_tick, same_clock

DAYS = ["SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT"]
YEAR = [date(2028, 1, 1) + timedelta(days) for days in range(366)]


def field(low, high, names=()):
    number = strategies.integers(low, high)
    span = strategies.tuples(number, number).map(lambda ends: "{}-{}".format(*sorted(ends)))
    stepped = strategies.tuples(span | strategies.just("*"), strategies.integers(1, 9)).map(
        lambda both: "{}/{}".format(*both)
    )
    part = number.map(str) | span | stepped | strategies.sampled_from(names or [str(low)])
    return strategies.just("*") | strategies.lists(part, min_size=1, max_size=3).map(",".join)


EXPRESSIONS = strategies.tuples(
    field(0, 59), field(0, 23), field(1, 31), field(1, 12, ["JAN", "jun"]), field(0, 7, DAYS)
).map(" ".join)


def members(text, low, high, first_day=0):
    for number, name in enumerate(DAYS):
        text = text.replace(name, str(number + first_day))
    spans = [[low, high] if part in "*?" else list(map(int, part.split("-"))) for part in text.split(",")]
    assert all(low <= span[0] <= span[-1] <= high for span in spans)
    return {value for span in spans for value in range(span[0], span[-1] + 1)}


def read(text, target):
    """The minutes, hours and days of a leap year on which the platform would fire."""
    fields, first_day = text.split(), 0
    if target == "kfp":
        assert fields.pop(0) == "0"
    if target == "sagemaker":
        *fields, year = text.removeprefix("cron(").removesuffix(")").split()
        assert year == "*" and (fields[2] == "?") != (fields[4] == "?")
        first_day = 1
    minutes, hours, days, months, weekdays = fields
    if target == "azureml":
        days = months = "*"
    either = days not in "*?" and weekdays not in "*?"
    days, months, weekdays = (
        members(days, 1, 31),
        members(months, 1, 12),
        members(weekdays, first_day, 6 + first_day, first_day),
    )
    fired = [
        day
        for day in YEAR
        if day.month in months
        and (any if either else all)([day.day in days, day.isoweekday() % 7 + first_day in weekdays])
    ]
    return members(minutes, 0, 59), members(hours, 0, 23), fired


@cache
def days_of(day_fields):
    daily = CronSim(f"0 0 {day_fields}", datetime(2027, 12, 31, 12))
    return [tick.date() for tick in takewhile(lambda tick: tick.year == 2028, daily)]


@given(EXPRESSIONS, strategies.sampled_from(TARGETS))
@example("0 3 * * 0", "sagemaker")
@example("0 3 * * 5-7", "argo")
@example("0 3 1-31 * MON", "azureml")
@settings(max_examples=600, derandomize=True, deadline=None)
def test_a_translation_fires_at_the_same_times_or_is_refused(expression, target):
    try:
        original = CronSim(expression, datetime(2028, 1, 1))
    except CronSimError:
        assume(False)
    try:
        translated = translate_cron(expression, target)
    except HeadraceError:
        assert expression.split()[2:4] != ["*", "*"]
        return
    days = days_of(expression.split(" ", 2)[2])
    assert read(translated, target) == (original.minutes, original.hours, days)


@pytest.mark.parametrize(
    ("expression", "target", "reason"),
    [
        ("0 3 1 * *", "azureml", "ignores the day"),
        ("0 3 1 * MON", "sagemaker", "not both"),
        ("0 3 */2 * MON", "argo", "both day fields"),
        ("0 3 L * *", "kfp", "L and #"),
    ],
)
def test_a_refusal_says_why(expression, target, reason):
    with pytest.raises(HeadraceError, match=f"for {target}: .*{reason}"):
        translate_cron(expression, target)


def test_zones_and_changes_of_the_clock():
    assert same_clock("Europe/Paris", "Europe/Berlin") and not same_clock("Europe/London", "UTC")
    assert first_unsteady_tick("30 2 * * *", "Europe/Berlin").month in (3, 10)
    assert not first_unsteady_tick("0 3 * * *", "Europe/Berlin") and not first_unsteady_tick(
        "30 2 * * MON", "Europe/Berlin"
    )


def test_changes_at_half_past_in_utc_or_on_another_day_are_seen():
    assert first_unsteady_tick("15 2 * * *", "Australia/Adelaide")
    assert not first_unsteady_tick("15 3 * * *", "Australia/Adelaide")
    assert first_unsteady_tick("15 2 * * *", "Australia/Lord_Howe").month == 10
    assert not first_unsteady_tick("45 2 * * *", "Australia/Lord_Howe")
    assert not same_clock("Asia/Jerusalem", "Europe/Athens")
