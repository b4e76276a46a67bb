"""Grouping, splitting and storing the examples of a dataset that has a file for each.

Several files may be of one patient, speaker or device. They are then a group, which stays in one split. Once each
example has its split, `write_shards` stores them, and the kind adds what it decodes from the files.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, Generic

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import assign_splits, report_shared
from headrace.datasets.keys import Keys
from headrace.datasets.label import Label
from headrace.datasets.manifest import SplitRule
from headrace.datasets.row_identity import hash_cells, name_fingerprints, with_splits
from headrace.datasets.splits import NO_COLUMN, TEST, TRAIN, UNUSED, VALIDATION, Shares, Splits, check_split
from headrace.datasets.writer import DatasetWriter, ShardWriter, Written
from headrace.engines.engine import Engine, Item, Result
from headrace.errors import HeadraceError, count, listing
from headrace.kinds.files.blocks import FileReader, map_blocks, slice_rows
from headrace.kinds.files.listing import path_text
from headrace.kinds.table.entities import Recurrence

INDIVIDUAL = "individual"  # the column for what paths such as patient7/a.png or subject_03_b.wav say
SHARD_BYTES = 64 << 20  # the most, of all three splits together

_INDIVIDUAL_IN_A_PATH = r"(?:^|[^a-z])((?:patient|subject|sub|participant|person|speaker)[-_ ]?\d+)"
_FEWEST_GROUPS_IN_A_CLASS = 4  # with fewer, the groups are the classes, as in recognising a speaker
_PROBLEMS_SHOWN = 10


@dataclass(kw_only=True)
class FileExamples:
    """All that a dataset holds of its examples, one for each file, apart from the files' content.

    Attributes:
        noun: What messages call one example.
        names: Each file's name, by which the gate knows it again.
        arrays: What is stored for each example: `labels`, and any `groups` and `weights`. Their order is part of the
            hash that names a shard.
        rows: The columns that are kept for slices.
        usable: The positions of the examples that may go into a split.
        given: The user's own split, if any.
        given_by: What the manifest says that split came from.
        group: The column whose examples stay in one split.
        weight: The column of sample weights.
    """

    noun: str
    names: list[str]
    label: Label
    arrays: dict[str, np.ndarray]
    rows: pl.DataFrame
    usable: np.ndarray
    given: Splits | None = None
    given_by: str = "given"
    group: str | None = None
    weight: str | None = None

    @property
    def classes(self) -> np.ndarray | None:
        """Each usable example's class, if the task is classification."""
        return self.arrays["labels"][self.usable] if self.label.task == "classification" else None

    def add_individuals(self) -> None:
        """Add the column `individual` to the rows, if most of the files' paths name one."""
        individuals = pl.Series(INDIVIDUAL, self.names, pl.String).str.to_lowercase().str.extract(_INDIVIDUAL_IN_A_PATH)
        if INDIVIDUAL not in self.rows.columns and individuals.null_count() <= len(individuals) / 2:
            self.rows = self.rows.with_columns(individuals)

    def find_group(self, apart_from: Sequence[str | None]) -> None:
        """Take as `group` the column that plainly tells individuals apart, if there is one."""
        columns = self.rows[self.usable].drop([name or "" for name in apart_from], strict=False)
        labels = self.arrays["labels"][self.usable] if "labels" in self.arrays else None
        self.group = _group_column(columns, self.label, labels)

    def add_groups(self, keys: Keys) -> None:
        """Store the group that was found, if any. An example without a value there stands alone, under its key."""
        if self.group:
            groups = hash_cells(self.rows[self.group])
            self.arrays["groups"] = np.where(groups == 0, keys, groups)

    def units(self, keys: Keys) -> Keys:
        """Return what decides each example's split: its group, or without groups its key."""
        return self.arrays.get("groups", keys)

    def assign_splits(self, keys: Keys, shares: Shares, seed: int) -> Splits:
        """Return each example's split. What the user has not given is drawn by group, or else by key."""
        given = None if self.given is None else self.given[self.usable]
        splits = np.full(len(self.names), UNUSED, np.int8)
        splits[self.usable] = assign_splits(given, self.units(keys)[self.usable], shares, seed, self.classes)
        return splits

    def warn_of_shared_groups(self, splits: Splits, source_rows: np.ndarray | None = None, article: str = "a") -> None:
        """Warn if the user's own split has a group on both sides."""
        if self.given is None or "groups" not in self.arrays:
            return
        if source_rows is None:
            source_rows = np.arange(len(splits))
        report_shared(splits, self.arrays["groups"], f"with {article} '{self.group}' that is also", source_rows)

    def check_splits(self, splits: Splits, keys: Keys, shares: Shares, source: str) -> None:
        """Refuse an empty split, and warn of classes that miss one. `source` names the data in the message."""
        unit = "group" if "groups" in self.arrays else f"distinct {self.noun}"
        units = count(len(np.unique(self.units(keys)[self.usable])), unit)
        classes = self.label.classes if self.label.task == "classification" else []
        check_split(splits, shares, f"{source}, with {units},", classes, self.arrays["labels"])

    def split_rule(self, seed: int, **more: Any) -> SplitRule:
        """Return the manifest's record of how the examples were split."""
        return SplitRule(by="key" if self.given is None else self.given_by, group=self.group, seed=seed, **more)

    def manifest_fields(self, writer: DatasetWriter, splits: Splits, feature_shape: list[int]) -> dict[str, Any]:
        """Return the manifest's shapes, fitted label, columns and weight, once the shards are written."""
        labels = self.arrays["labels"]
        is_training = splits == TRAIN
        weights = self.arrays["weights"][is_training] if self.weight else None
        return {
            "shapes": writer.shapes(feature_shape, list(labels.shape[1:])),
            "label": self.label.fitted(labels[is_training], weights),
            "columns": self.rows.columns,
            "weight": self.weight,
        }


def file_columns(names: list[Path]) -> dict[str, list[Any]]:
    """Return the columns `file` and `folder`, which a report names files by and slices can use."""
    return {"file": [path_text(name) for name in names], "folder": [path_text(name.parent) for name in names]}


def report_unusable(problems: dict[str, str], total: int, max_unusable: float) -> None:
    """Name the files that are skipped, each with its problem, or stop if they are too large a share of `total`."""
    if not problems:
        return
    for name, reason in problems.items():
        print(f"unusable: {name}: {reason}")
    named = "; ".join(f"{name} ({reason})" for name, reason in list(problems.items())[:_PROBLEMS_SHOWN])
    if len(problems) > _PROBLEMS_SHOWN:
        named += f"; and {len(problems) - _PROBLEMS_SHOWN:,} more in the step's log"
    allowed = max(max_unusable * total, 1) if max_unusable else 0
    if len(problems) > allowed or len(problems) >= total:
        raise HeadraceError(
            f"{len(problems):,} of {total:,} files cannot be used, which is more than `max_unusable` "
            f"({max_unusable:.0%}) allows: {named}."
        )
    events.warn(f"skipped {len(problems):,} of {total:,} files (`max_unusable` allows {max_unusable:.0%}): {named}.")


def without_held_out_copies(splits: Splits, keys: Keys, names: list[Path], noun: str) -> Splits:
    """Leave out each held-out file that an earlier split has too, since it would flatter the score."""
    is_copy = (splits > TRAIN) & np.isin(keys, keys[splits == TRAIN])
    is_copy |= (splits == TEST) & np.isin(keys, keys[splits == VALIDATION])
    if is_copy.any():
        shown = listing(names[position] for position in np.flatnonzero(is_copy))
        events.warn(f"left out {count(int(is_copy.sum()), noun)} that another split holds too: {shown}.")
    return np.where(is_copy, UNUSED, splits).astype(np.int8)


# Finding the column that tells individuals apart


def _group_column(columns: pl.DataFrame, label: Label, labels: np.ndarray | None) -> str | None:
    """Name the column that tells individuals apart, if there is one. `labels` has each file's label, if any."""
    texts = [_recurrence(cells, label, labels) for cells in columns if cells.dtype == pl.String and cells.count()]
    recurring = [column for column in texts if column.rows_each > 1 and _can_be_split(column, labels)]
    entities = [column for column in recurring if column.names_individuals]
    if not entities and label.task == "classification":
        entities = [column for column in recurring if column.would_be_remembered]
    if entities:
        entity = max(entities, key=lambda column: column.rows_each)
        events.note(
            f"each '{entity.name}' has {entity.rows_each:.3g} files on average, so it is taken as `group`. "
            f"If the model will meet the same ones again, set `group` to {NO_COLUMN}"
        )
        return entity.name
    for column in recurring:
        if column.meaning == "individual" and column.rows_each >= 2:
            events.warn(
                f"'{column.name}' has only {column.values} values, so each is in every split, and the score is not "
                f"that of a new one. To hold some out, set `group` or give a split. To go on so, set it to {NO_COLUMN}."
            )
    return None


def _recurrence(cells: pl.Series, label: Label, labels: np.ndarray | None) -> Recurrence:
    numbers = cells.cast(pl.Float64, strict=False)
    sample = pl.DataFrame([numbers if numbers.count() == cells.count() else cells])
    if labels is not None and labels.ndim == 1:
        label = Label(f"the label beside {cells.name}", label.task, label.classes)  # a name that cannot clash
        sample = sample.with_columns(pl.Series(label.name, labels))
    return Recurrence(cells.name, sample, cells.is_not_null(), label)


def _can_be_split(column: Recurrence, labels: np.ndarray | None) -> bool:
    """Return False if one value, such as "unknown", has most files, or if the values are the classes renamed."""
    if column.cells(column.name).unique_counts().to_numpy().max() > column.sample.height / 2:
        return False
    if labels is None or column.label.task != "classification":
        return True
    groups_by_class = column.sample.group_by(column.label.name).n_unique()[column.name]
    return bool(np.median(groups_by_class) >= _FEWEST_GROUPS_IN_A_CLASS)


# Writing the shards


@dataclass(frozen=True)
class _ShardBlock(Generic[Item]):
    """All that the work on one shard is sent. An example that is in no split leaves only its fingerprints there."""

    number: int
    splits: Splits
    arrays: dict[str, np.ndarray]
    rows: pl.DataFrame
    fingerprints: np.ndarray
    content: Item


def write_shards(
    writer: DatasetWriter,
    engine: Engine,
    examples: FileExamples,
    splits: Splits,
    *,
    sizes: np.ndarray,
    locate_content: Callable[[np.ndarray], Item],
    add_content: Callable[[FileReader, ShardWriter, Splits, Item], Result],
    text: str = "writing",
) -> Iterator[Result]:
    """Write the examples in shards of about one size, and yield what `add_content` returns for each shard.

    Args:
        sizes: About how many bytes each example will take.
        locate_content: Runs here. From the positions of a shard's examples, it makes what `add_content` needs.
        add_content: Runs on the engine. It adds the features, and whatever else comes from the files themselves.
        text: What the progress bar says.
    """
    fingerprints = name_fingerprints(examples.names)
    is_used = splits != UNUSED
    slices = _shard_slices(np.where(is_used, sizes, 0))
    shards = writer.shards(len(slices), engine)

    def write(reader: FileReader, block: _ShardBlock[Item]) -> tuple[Written, Result]:
        shard = shards.new(block.number)
        result = add_content(reader, shard, block.splits[block.splits != UNUSED], block.content)
        shard.add(block.splits, block.arrays, block.rows)
        shard.append("train", "marks", with_splits(block.fingerprints, block.splits))
        return shard.write(), result

    blocks = [
        _ShardBlock(
            number=number,
            splits=splits[rows],
            arrays={name: values[rows] for name, values in examples.arrays.items()},
            rows=slice_rows(examples.rows, rows),
            fingerprints=fingerprints[:, rows],
            content=locate_content(rows.start + np.flatnonzero(is_used[rows])),
        )
        for number, rows in enumerate(slices)
    ]
    for written, result in map_blocks(engine, write, blocks, text):
        writer.add_shards(written)
        yield result


def _shard_slices(sizes: np.ndarray) -> list[slice]:
    """Cut examples of these sizes into shards of about one size, each with at least one example that is stored."""
    total = int(sizes.sum())
    shard_count = -(-total // SHARD_BYTES)
    shard_bytes = -(-total // shard_count)
    stored = np.flatnonzero(sizes)
    offsets = np.cumsum(sizes) - sizes
    shard_numbers = offsets[stored] // shard_bytes
    starts = stored[1:][np.diff(shard_numbers) > 0].tolist()
    return [slice(start, stop) for start, stop in pairwise([0, *starts, len(sizes)])]
