"""Finding the entities and the periods in a table, by which it must be split if the test is to be fair.

A column's values may recur because they name someone or something. A customer's rows must stay in one split, or the
model is tested on people whom it remembers. A store or a product recurs when the model is used too, so it is learnt.
The data of the two can look alike, and then the name decides.

A table with one row for each entity in each period is stacked snapshots, and is tested on its latest periods.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.label import Label
from headrace.datasets.splits import Shares
from headrace.engines.engine import LOCAL
from headrace.errors import HeadraceError
from headrace.formats.tables.columns import Column
from headrace.formats.tables.typed import TableBlock, TypedTable, detached
from headrace.kinds.table.roles import SAMPLE_ROWS, Roles, count_distinct_cells, first_rows, words_in

Meaning = Literal["individual", "category", "id", "unknown"]

_PEOPLE = re.compile(
    "account|acct|applicant|borrower|cardholder|cust|customer|donor|driver|email|employee|guest|household|"
    "individual|member|mrn|participant|passenger|patient|person|player|policyholder|respondent|speaker|student|"
    "subscriber|user|visitor|kunden?|cliente|paciente|usuario"
)
# These name one individual only as a code. `device` may hold "mobile", and `subject` "history".
_CODED = re.compile("animal|client|device|engine|machine|meter|sensor|subj|subject|vehicle")
_CATEGORIES = re.compile(
    "area|article|branch|brand|category|channel|city|class|country|county|department|dept|district|item|location|"
    "make|market|merchant|model|outlet|postal|postcode|product|region|segment|shop|site|sku|state|station|store|"
    "supplier|type|vendor|warehouse|zip|zipcode|zone"
)
_ID_WORDS = re.compile("id|identifier|uid|uuid|guid|key|ref|serial|hash|no|nr|nbr|num|number|nummer|code|name|address")
_SURE_ID_WORDS = re.compile("id|identifier|uid|uuid|guid|key|ref|serial|hash")
_CODE = r"^(\p{L}{0,10}[-_ #]?\d+|[0-9a-fA-F:-]{8,})$"

_FEWEST_INDIVIDUALS = 10
_FEWEST_VALUES = 20
_FEWEST_DISAGREEMENTS = 20  # that chance would give among rows of one value. With fewer, their absence says nothing
_SAMPLED_VALUES = 500
_ROWS_OF_A_VALUE = 200
_MOST_SAMPLED_COLUMNS = 4
_ENOUGH_VALUES = 3_000  # of a measurement, whose other values would only take time

# What tells periods.
_PERIOD = re.compile("(snapshot)?(date|day|week|month|quarter|year|yr|period)|snapshot|yyyymm(dd)?|yearmonth|ym")
_SNAPSHOT = re.compile("(snapshot|asof)(date|day|week|month|quarter|year|period|dt)?")
_DATE_IN_DIGITS = r"^(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?(\.0)?$"  # 202403 or 20240331
_EARLIEST_IN_DIGITS = 190001
_PARTS_OF_A_YEAR = ("week", "month", "quarter")
_NUMBERING = re.compile("id|index|idx|key|no|nr|num|number")
_LEAST_FILLED = 0.3  # of all pairs of an entity and a period. Customers come and go
_WEEK = 7 * 86_400


@dataclass(frozen=True)
class SplitOptions:
    """The user's settings. A `group` or a `time` that is not named is looked for, unless it is set to none."""

    shares: Shares
    shuffle: bool
    seed: int
    finds_group: bool
    finds_time: bool


@dataclass(frozen=True)
class Recurrence:
    """How the values of one column recur.

    Attributes:
        name: The column's name.
        sample: Some rows of the table.
        counted: Which of those rows are distinct and have a value in the column.
        label: What is to be predicted.
    """

    name: str
    sample: pl.DataFrame
    counted: pl.Series
    label: Label

    def cells(self, column: str) -> pl.Series:
        """Return the counted rows' cells in any column."""
        return self.sample[column].filter(self.counted)

    @cached_property
    def meaning(self) -> Meaning:
        """What the column's values are, by its name and, for a name such as `device`, by its cells."""
        meaning = _meaning_of(self.name)
        if meaning == "individual" and _CODED.fullmatch("".join(_words_of(self.name))):
            return "individual" if self._holds_codes() else "unknown"
        return meaning

    def _holds_codes(self) -> bool:
        """Return whether the cells are like C0042, 17 or a UUID."""
        is_code = self.cells(self.name).cast(pl.String).str.strip_suffix(".0").str.contains(_CODE)
        return bool(is_code.sum() >= 0.95 * len(is_code))

    @cached_property
    def values(self) -> int:
        """The number of distinct values in the counted rows."""
        return count_distinct_cells(self.cells(self.name))

    @property
    def rows_each(self) -> float:
        """The average number of counted rows that a value has."""
        return int(self.counted.sum()) / self.values

    @property
    def is_key(self) -> bool:
        """Whether many values recur, and they name things rather than measure them."""
        names_things = self.meaning != "unknown" or self.sample[self.name].dtype == pl.String
        # Plain numbers may also be hours or minutes, of which there are fewer.
        fewest = _FEWEST_VALUES if names_things else 100
        return self.values >= fewest and self.rows_each >= 1.5

    @property
    def names_individuals(self) -> bool:
        """Whether the column plainly names people or devices that have several rows each."""
        # A yes-or-no `member` has too few values, and a `customer_id` with a few stray repeats is a row's id.
        if self.meaning != "individual" or self.values < _FEWEST_INDIVIDUALS:
            return False
        return self.rows_each >= 1.05

    @property
    def fixes_the_label(self) -> bool:
        """Whether the label is a fact about each value, and hardly ever differs between its rows."""
        return self.agreement >= (0.85 if self.label.classes else 0.98)

    @property
    def would_be_remembered(self) -> bool:
        """Whether a column of no known meaning would let a model look the label up."""
        if self.meaning in ("individual", "category") or self.rows_each < 1.5:
            return False
        if self.meaning == "id":
            if self.values >= 100:
                return self.agreement >= 0.5
            return self.values >= _FEWEST_VALUES and self.fixes_the_label
        is_spread_thin = self.values >= 50 and self.rows_each <= 16
        if self.sample[self.name].dtype != pl.String or not self._holds_codes():
            return is_spread_thin and self.fixes_the_label
        if is_spread_thin and self.values >= 100:
            return self.agreement >= 0.5
        return self.values >= _FEWEST_VALUES and self.fixes_the_label

    @cached_property
    def agreement(self) -> float:
        """From 0 where rows of one value differ in their labels as much as any rows do, to 1 where they never differ.

        A measurement that decides the label is no identifier, so for numbers only what exceeds the agreement between
        neighbouring values counts.
        """
        rows = pl.DataFrame({"value": self.cells(self.name), "label": self.cells(self.label.name)}).drop_nulls()
        shuffled = rows.sample(fraction=1, shuffle=True, seed=0)
        if not self.label.classes:
            shuffled = shuffled.with_columns(pl.col("label").rank())
        ordered = shuffled.sort("value", maintain_order=True)
        is_repeat = (ordered["value"] == ordered["value"].shift()).slice(1)
        differences = self._differences(ordered["label"])
        if not is_repeat.any() or is_repeat.all():
            return 0.0

        overall = self._differences(shuffled["label"]).to_numpy().mean()
        if not overall or (self.label.classes and overall * is_repeat.sum() < _FEWEST_DISAGREEMENTS):
            return 0.0
        within = differences.filter(is_repeat).to_numpy().mean()
        between = overall
        if rows["value"].dtype != pl.String and self.meaning == "unknown":
            between = min(overall, differences.filter(~is_repeat).to_numpy().mean())
        if between < overall / 2:
            return 0.0
        return float(1 - within / between)

    def _differences(self, labels: pl.Series) -> pl.Series:
        """Return how much each label differs from the one before it."""
        if self.label.classes:
            return (labels != labels.shift()).slice(1).cast(pl.Float64)
        return labels.diff().slice(1) ** 2


def with_group_and_time(
    table: TypedTable,
    sample: pl.DataFrame,
    roles: Roles,
    features: list[str],
    label: Label,
    typed: Collection[str],
    options: SplitOptions,
    has_own_split: bool,
) -> Roles:
    """Return the roles with the `group` and the `time` that the table plainly has and the user did not name.

    `sample` has the table's first rows, and `typed` names the columns whose type the user gave.
    """
    finds_group = options.finds_group and not roles.group
    finds_time = options.finds_time and not roles.time
    if not options.shuffle or not (finds_group or finds_time):  # the file's order is the user's own choice
        return roles
    others = (roles.label, roles.split, roles.weight, roles.time)
    names = [name for name in table.columns if name not in others and name not in table.nested]
    recurring = _find_recurrences(table, sample, names, features, label)
    entity = None
    if finds_group:
        # A column with a type is one that the user wants learnt, unless the label could be looked up by it.
        entity = _find_entity([column for column in recurring if column.name not in typed or column.fixes_the_label])
    if finds_time:
        holds_out_groups = bool(roles.group) and not has_own_split
        periods = _snapshot_time(table, sample, roles.label, recurring, entity, holds_out_groups)
        roles = with_calendar(table, sample, _with_time(table, roles, periods))
    if entity is None or entity.name == roles.id:  # the rows of an `id` already share a split
        return roles
    return _with_group(roles, entity, features, is_typed=entity.name in typed)


def with_calendar(table: TypedTable, sample: pl.DataFrame, roles: Roles) -> Roles:
    """Make `time` a feature too if it holds dates or moments.

    Longer periods are not learnt from, since none of those to come is in the data.
    """
    if (
        roles.time
        and roles.time not in table.derived
        and _has_a_calendar(table.columns[roles.time], sample[roles.time])
    ):
        return replace(roles, learns_time=True)
    return roles


def column_of_individuals(table: TypedTable) -> str | None:
    """Return the column that plainly names customers, patients or devices, in a table whose label is not known."""
    columns = [name for name in table.columns if name not in table.nested]
    names = [name for name in columns if _meaning_of(name) == "individual"]
    if not names:
        return None
    no_label = Label("", "regression")
    recurring = _find_recurrences(table, first_rows(table), names, columns, no_label)
    individuals = [column for column in recurring if column.names_individuals]
    return max(individuals, key=lambda column: column.values).name if individuals else None


def aliases_of(group: str, sample: pl.DataFrame, names: list[str]) -> list[str]:
    """Find the text columns that name the groups again, as an e-mail address names a customer."""
    groups = sample[group].n_unique()
    if groups < _FEWEST_VALUES:
        return []
    aliases = []
    for name in names:
        if sample[name].dtype != pl.String or not 0.9 * groups <= sample[name].n_unique() <= 1.1 * groups:
            continue
        if pl.DataFrame([sample[name], sample[group]]).hash_rows().n_unique() <= 1.1 * groups:
            aliases.append(name)
    return aliases


# Entities


def _find_recurrences(
    table: TypedTable, sample: pl.DataFrame, names: list[str], features: list[str], label: Label
) -> list[Recurrence]:
    """Look at each of the columns in `names` that could name anything. `sample` has the table's first rows.

    Rows with equal features count once, since they share a split anyway.
    """
    names = [name for name in names if _could_name_things(table, sample[name])]
    samples: dict[str, pl.DataFrame] = {}
    if table.rows > SAMPLE_ROWS:  # its first rows may all be of one month, or of one device
        named = [name for name in names if _meaning_of(name) != "unknown"]
        named.sort(key=lambda name: _meaning_of(name) != "individual")
        samples = _rows_of_some_values(table, named[:_MOST_SAMPLED_COLUMNS])
    first_hashes = _row_hashes(sample, features)

    def look_at(name: str) -> Recurrence | None:
        rows = samples.get(name, sample)
        values = count_distinct_cells(rows[name])
        is_unknown = _meaning_of(name) == "unknown"
        if values < _FEWEST_INDIVIDUALS or (is_unknown and values > rows.height / 1.5):
            return None
        hashes = rows[name].hash()
        counted = rows[name].is_not_null()
        if is_unknown and values > _ENOUGH_VALUES:
            counted &= hashes % (values // _ENOUGH_VALUES) == 0
        hashes ^= _row_hashes(rows, features) if name in samples else first_hashes
        counted.scatter(counted.arg_true(), hashes.filter(counted).is_first_distinct())
        return Recurrence(name, rows, counted, label)

    return [recurrence for recurrence in LOCAL.map(look_at, names) if recurrence]


def _could_name_things(table: TypedTable, values: pl.Series) -> bool:
    if table.columns[values.name].type not in ("category", "number") or not values.count():
        return False
    if values.dtype != pl.String and _meaning_of(values.name) == "individual":
        return bool((values == values.floor()).all())
    return True


def _row_hashes(rows: pl.DataFrame, features: list[str]) -> pl.Series:
    if not features:
        return pl.zeros(rows.height, pl.UInt64, eager=True)
    return pl.DataFrame([rows[name] for name in features]).hash_rows()


def _rows_of_some_values(table: TypedTable, names: list[str]) -> dict[str, pl.DataFrame]:
    """Sample, for each column, the rows of a few hundred of its values from all over the table."""
    if not names:
        return {}

    def sample(block: TableBlock) -> dict[str, pl.DataFrame]:
        frame = block.frame()
        return {name: detached(frame.filter(_is_sampled(block.column(name)))) for name in names}

    def merge(earlier: dict[str, pl.DataFrame], later: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        joined = {name: pl.concat([earlier[name], later[name]], rechunk=True) for name in names}
        return {name: detached(rows.filter(_is_sampled(rows[name]))) for name, rows in joined.items()}

    return table.blocks.reduce(sample, merge, "looking for entities")


def _is_sampled(values: pl.Series) -> pl.Series:
    """Return the first rows of the values with the lowest hashes, which every block agrees on."""
    hashes = values.hash()
    highest = hashes.unique().bottom_k(_SAMPLED_VALUES).max()
    rows = hashes.alias("hash").to_frame().with_row_index().filter(pl.col("hash") <= highest)
    positions = rows.group_by("hash").head(_ROWS_OF_A_VALUE)["index"]
    return pl.zeros(len(values), pl.Boolean, eager=True).scatter(positions, True)


def _find_entity(recurring: list[Recurrence]) -> Recurrence | None:
    """Choose the column that most surely names those whose rows must stay in one split, if any does."""
    entities = [column for column in recurring if column.names_individuals]
    if not entities:
        entities = [column for column in recurring if column.would_be_remembered]
    if not entities:
        return None
    return max(entities, key=lambda column: (column.meaning != "unknown", column.is_key, column.agreement))


def _with_group(roles: Roles, entity: Recurrence, features: list[str], is_typed: bool) -> Roles:
    """Take the entity as `group` if it plainly is one. If it may as well be a feature, make the user choose."""
    name = entity.name
    if (entity.names_individuals and not is_typed) or name not in features:
        events.note(
            f"each '{name}' has {entity.rows_each:.3g} rows on average, so it is taken as `group`, and not learnt. "
            "If the model will meet the same ones again, set `group` to none"
        )
        return replace(roles, group=name)
    if roles.time:  # the same ones are on both sides, as they will be in use
        return roles
    raise HeadraceError(
        f"rows with the same '{name}' mostly have the same label, so a model would be tested on what it remembers. "
        f"If that column tells customers, patients or the like apart, set `group` to {name}. "
        "If the model will meet the same values again, as with products, set `group` to none."
    )


def _meaning_of(name: str) -> Meaning:
    """Return what a column's name says that its values are. The last word decides, apart from words such as "id"."""
    if name.lower() in ("id", "uid"):  # of whatever a row is about
        return "individual"
    words = _words_of(name)
    id_words = [words.pop(0)] if words[:1] == ["id"] else []
    while words and _ID_WORDS.fullmatch(words[-1]):
        id_words.append(words.pop())
    noun = words[-1] if words else ""
    for nouns in (_PEOPLE, _CODED, _CATEGORIES):
        has_suffix = re.fullmatch(f"({nouns.pattern})({_ID_WORDS.pattern})", noun)
        if not nouns.fullmatch(noun) and not has_suffix:
            continue
        if nouns is _CATEGORIES:
            return "category"
        # `revenue_per_user` and `num_customer` measure something, but `anonymous_user_id` does not.
        if id_words or has_suffix or len(words) == 1:
            return "individual"
    return "id" if any(map(_SURE_ID_WORDS.fullmatch, id_words)) else "unknown"


def _words_of(name: str) -> list[str]:
    """Return the words of a column's name, so that customerID and "Customer Id" are alike, as are e-mail and email."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return words_in(spaced.lower().replace("e-mail", "email"))


# Periods


def _snapshot_time(
    table: TypedTable,
    sample: pl.DataFrame,
    label: str,
    recurring: list[Recurrence],
    entity: Recurrence | None,
    holds_out_groups: bool,
) -> list[str]:
    """Return the columns that tell the period, if the table is stacked snapshots and should be tested on the latest."""
    columns = {name: column for name, column in table.columns.items() if name not in (label, *table.derived)}
    keys = [entity] if entity else [column for column in recurring if column.is_key]
    key = next((key for key in keys if _snapshot_periods(key, columns)), None)
    periods = _snapshot_periods(key, columns) if key else _named_as_snapshots(sample, columns)
    if not periods:
        return []
    of_each = f" of each '{key.name}'" if key else ""
    what = f"the table stacks snapshots{of_each} by " + " and ".join(f"'{name}'" for name in periods)
    if key and key.meaning != "category" and key.fixes_the_label:
        events.note(f"{what}, but the label hardly changes between them. To test on the latest, set `time`")
        return []
    if len(periods) == 1 and not _can_be_ordered((key.sample if key else sample)[periods[0]]):
        events.warn(
            f"{what}, whose cells do not tell which are the latest. For the score in the latest periods, write them "
            "like 2024-03; to keep this split, set `time` to none."
        )
        return []
    if holds_out_groups:
        setting = f"set `time` to {periods[0]}" if len(periods) == 1 else "set `time`, or leave `group` out"
        events.warn(
            f"{what}. With `group` alone, the score is for new groups over all periods. For the score in the "
            f"latest periods, {setting}; to keep this split, set `time` to none."
        )
        return []
    events.note(f"{what}, so that is taken as `time`. To split at random, set `time` to none")
    return periods


def _with_time(table: TypedTable, roles: Roles, periods: list[str]) -> Roles:
    """Return the roles with the period's column as `time`. A year and its part are joined in a new column."""
    if len(periods) < 2:
        return replace(roles, time=periods[0] if periods else None)
    name = " and ".join(periods)
    formulas = roles.formulas.adding(name, _period_formula(*periods))
    table.derive(formulas)
    return replace(roles, time=name, formulas=formulas)


def _snapshot_periods(key: Recurrence, columns: dict[str, Column]) -> list[str]:
    """Return the columns that tell the period, if the table has one row for each of `key`'s values in most periods.

    That is one column, or a year and its part, such as `year` and `month`.
    """
    names = [name for name in columns if name != key.name and _could_be_periods(columns[name], key.sample[name])]
    names = [name for name in names if not key.cells(name).null_count() and key.cells(name).n_unique() > 1]
    numbered = [name for name in names if not _as_numbers(key.cells(name)).null_count()]
    years = [name for name in numbered if _words_of(name) in (["year"], ["yr"]) and columns[name].type != "date"]
    parts = [name for name in numbered if _is_part_of_a_year(key.cells(name))]
    candidates = [[name] for name in names if not (years and name in parts)]
    candidates += [[year, part] for year in years for part in parts]
    # A customer's months of tenure never repeat either, but the true periods are shared by more customers.
    candidates.sort(key=lambda candidate: (_filled_share(key, candidate), columns[candidate[0]].type == "date"))
    if candidates and _filled_share(key, candidates[-1]) >= _LEAST_FILLED:
        return candidates[-1]
    return []


def _filled_share(key: Recurrence, names: list[str]) -> float:
    """Return the share of all pairs of a value of `key` and a period that have a row. It is 0 if pairs repeat."""
    periods = pl.DataFrame([key.cells(name) for name in names])
    pairs = periods.with_columns(key.cells(key.name)).hash_rows().n_unique()
    if pairs < 0.98 * periods.height:
        return 0.0
    return pairs / (key.values * periods.hash_rows().n_unique())


def _named_as_snapshots(sample: pl.DataFrame, columns: dict[str, Column]) -> list[str]:
    """Find a column such as `snapshot_date` with several periods, which tells of snapshots where no key recurs."""
    names = [name for name in columns if _SNAPSHOT.fullmatch("".join(_words_of(name)))]
    names = [name for name in names if _could_be_periods(columns[name], sample[name])]
    return [name for name in names if sample[name].n_unique() > 1 and not sample[name].null_count()][:1]


def _could_be_periods(column: Column, cells: pl.Series) -> bool:
    if column.type == "date":
        return column.date_order != "time"
    if column.type == "number" and _are_dates_in_digits(cells.head(100)):
        return True
    words = [word for word in _words_of(column.name) if not _NUMBERING.fullmatch(word)]
    if words[-3:-1] == ["as", "of"]:
        del words[-3:-1]
    return bool(words) and bool(_PERIOD.fullmatch(words[-1])) and "of" not in words[-2:-1]


def _are_dates_in_digits(numbers: pl.Series) -> bool:
    if (numbers.to_numpy() < _EARLIEST_IN_DIGITS).any():  # which is far quicker than the pattern
        return False
    return bool(numbers.cast(pl.String).str.contains(_DATE_IN_DIGITS).all())


def _is_part_of_a_year(cells: pl.Series) -> bool:
    words = [word for word in _words_of(cells.name) if not _NUMBERING.fullmatch(word)]
    return len(words) == 1 and words[0] in _PARTS_OF_A_YEAR and bool(_as_numbers(cells).is_between(0, 53).all())


def _can_be_ordered(cells: pl.Series) -> bool:
    """Return whether a later period has a higher number. Names do not tell, nor do the months 11, 12, 1 and 2."""
    periods = _as_numbers(cells.unique())
    if periods.null_count():
        return False
    if not _is_part_of_a_year(periods) or len(periods) < 2:
        return True
    gaps = np.diff(periods.sort().to_numpy())
    return not (periods.min() == 1 and gaps.max() > 1 and np.count_nonzero(gaps > 1) == 1)


def _period_formula(year: str, part: str) -> str:
    """Return SQL for one number that rises with time, such as 202403 from a year and a month."""
    return f'CAST("{year}" AS DOUBLE) * 100 + CAST("{part}" AS DOUBLE)'


def _as_numbers(values: pl.Series) -> pl.Series:
    """Periods such as 01 and 02 are read as codes, and are numbers here."""
    return values.cast(pl.Float64, strict=False)


def _has_a_calendar(column: Column, times: pl.Series) -> bool:
    """Return whether the times are close enough for their hours or weekdays to be worth learning from."""
    if column.type != "date":
        return False
    gaps = np.diff(times.drop_nulls().unique().sort().to_numpy())
    return bool(len(gaps) and np.median(gaps) < _WEEK - 3_600)
