"""Columns whose values recur because they name someone or something: a customer, a patient, a store.

A customer's rows must stay in one split, or the model is tested on people whom it remembers. A store or a product
recurs when the model is used too, so it is learnt. The data of the two can look alike, and then the name decides.
"""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import polars as pl

from headrace.datasets.label import Label
from headrace.engines.engine import LOCAL
from headrace.formats.tables.columns import enums_as_text
from headrace.formats.tables.typed import TableBlock, TypedTable
from headrace.kinds.table.roles import SAMPLE_ROWS, count_distinct_cells, first_rows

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
        meaning = meaning_of(self.name)
        if meaning == "individual" and _CODED.fullmatch("".join(words_of(self.name))):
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


def words_of(name: str) -> list[str]:
    """Return the words of a column's name, so that customerID, customer_id and "Customer Id" are alike."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return re.findall(r"[^\W\d_]+", spaced.lower().replace("e-mail", "email"))


def meaning_of(name: str) -> Meaning:
    """Return what a column's name says that its values are. The last word decides, apart from words such as "id"."""
    if name.lower() in ("id", "uid"):  # of whatever a row is about
        return "individual"
    words = words_of(name)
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


def find_recurrences(
    table: TypedTable, sample: pl.DataFrame, names: list[str], features: list[str], label: Label
) -> list[Recurrence]:
    """Look at each of the columns in `names` that could name anything. `sample` has the table's first rows.

    Rows with equal features count once, since they share a split anyway.
    """
    names = [name for name in names if _could_name_things(table, sample[name])]
    samples: dict[str, pl.DataFrame] = {}
    if table.rows > SAMPLE_ROWS:  # its first rows may all be of one month, or of one device
        named = [name for name in names if meaning_of(name) != "unknown"]
        named.sort(key=lambda name: meaning_of(name) != "individual")
        samples = _rows_of_some_values(table, named[:_MOST_SAMPLED_COLUMNS])
    first_hashes = _row_hashes(sample, features)

    def look_at(name: str) -> Recurrence | None:
        rows = samples.get(name, sample)
        values = count_distinct_cells(rows[name])
        is_unknown = meaning_of(name) == "unknown"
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


def column_of_individuals(table: TypedTable) -> str | None:
    """Return the column that plainly names customers, patients or devices, in a table whose label is not known."""
    columns = [name for name in table.columns if name not in table.nested]
    names = [name for name in columns if meaning_of(name) == "individual"]
    if not names:
        return None
    no_label = Label("", "regression")
    recurring = find_recurrences(table, first_rows(table), names, columns, no_label)
    individuals = [column for column in recurring if column.names_individuals]
    return max(individuals, key=lambda column: column.values).name if individuals else None


def _could_name_things(table: TypedTable, values: pl.Series) -> bool:
    if table.columns[values.name].type not in ("category", "number") or not values.count():
        return False
    if values.dtype != pl.String and meaning_of(values.name) == "individual":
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
        return {name: enums_as_text(frame.filter(_is_sampled(block.column(name)))) for name in names}

    def merge(earlier: dict[str, pl.DataFrame], later: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        joined = {name: pl.concat([earlier[name], later[name]], rechunk=True) for name in names}
        return {name: rows.filter(_is_sampled(rows[name])) for name, rows in joined.items()}

    return table.blocks.reduce(sample, merge, "looking for entities")


def _is_sampled(values: pl.Series) -> pl.Series:
    """Return the first rows of the values with the lowest hashes, which every block agrees on."""
    hashes = values.hash()
    highest = hashes.unique().bottom_k(_SAMPLED_VALUES).max()
    rows = hashes.alias("hash").to_frame().with_row_index().filter(pl.col("hash") <= highest)
    positions = rows.group_by("hash").head(_ROWS_OF_A_VALUE)["index"]
    return pl.zeros(len(values), pl.Boolean, eager=True).scatter(positions, True)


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
