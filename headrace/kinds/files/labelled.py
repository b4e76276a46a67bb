"""Files with their labels, and their split."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from headrace import events
from headrace.datasets.given_splits import assign_splits, report_shared, with_a_test_split
from headrace.datasets.keys import Keys
from headrace.datasets.label import MAX_CLASSES, Label
from headrace.datasets.manifest import SplitRule
from headrace.datasets.splits import TEST, TRAIN, UNUSED, VALIDATION, Shares, Splits, check_split
from headrace.datasets.weights import check_weights
from headrace.errors import HeadraceError, count, listing
from headrace.kinds.files.folders import FoundFile, file_columns, path_text
from headrace.kinds.files.groups import find_group, keys_of_groups, with_individuals

_FEW_CONFLICTS = 5
_MOST_CONFLICTS = 0.2  # of the distinct files


@dataclass(frozen=True)
class LabelledFiles:
    noun: str
    files: list[FoundFile]
    label: Label
    arrays: dict[str, np.ndarray]  # a value for each file: labels, and any groups and weights
    rows: pl.DataFrame  # for slices
    given: Splits | None
    problems: dict[str, str]  # names that no file has
    group: str | None = None
    weight: str | None = None
    finds_group: bool = False

    def only(self, kept: np.ndarray) -> "LabelledFiles":
        """Those that could be read, and the classes that they have."""
        label, arrays = self.label, {name: each[kept] for name, each in self.arrays.items()}
        if label.task == "classification":
            present, codes = np.unique(arrays["labels"], return_inverse=True)
            if not 2 <= len(present) <= MAX_CLASSES:
                raise HeadraceError(
                    f"there are readable {self.noun}s of {len(present):,} classes; it takes 2 to {MAX_CLASSES:,}."
                )
            label, arrays["labels"] = (
                replace(label, classes=[label.classes[at] for at in present]),
                codes.astype(np.int32),
            )
            events.note(f"{count(len(kept), self.noun)} in {len(present)} classes: {listing(label.classes, 10)}")
        files, given = [self.files[at] for at in kept], None if self.given is None else self.given[kept]
        return replace(self, files=files, label=label, arrays=arrays, rows=self.rows[kept.tolist(), :], given=given)

    def with_found_group(self, keys: Keys) -> "LabelledFiles":
        """With the `group` that their table or their paths plainly have, unless the user has settled it."""
        rows = with_individuals(self.rows, (path_text(file.name) for file in self.files))
        others = rows.drop(self.label.name, self.weight or "", strict=False)
        group = find_group(others, self.label, self.arrays["labels"]) if self.finds_group else None
        if not group:
            return replace(self, rows=rows)
        return replace(self, rows=rows, group=group, arrays=self.arrays | {"groups": keys_of_groups(rows[group], keys)})

    def split(self, keys: Keys, split_keys: Keys, shares: Shares, seed: int, source: str) -> Splits:
        """By each file's group, or else by its content. Equal files share `keys`, and near copies `split_keys`."""
        labels, groups = self.arrays["labels"], self.arrays.get("groups")
        classes = labels if self.label.task == "classification" else None
        units = split_keys if groups is None else groups
        if classes is not None:
            self._check_conflicts(keys, classes)
        splits = assign_splits(self.given, units, shares, seed, classes)
        splits = without_copies(splits, keys, [file.name for file in self.files], self.noun)
        if self.given is not None and groups is not None:
            report_shared(splits, groups, f"with a '{self.group}' that is also", np.arange(len(keys)))
        what = count(len(np.unique(units)), f"distinct {self.noun}" if groups is None else "group")
        check_split(splits, shares, f"{source}, with {what},", [] if classes is None else self.label.classes, labels)
        if self.weight:
            check_weights(self.arrays["weights"], splits, self.weight)
        return splits

    def manifest_fields(self, splits: Splits, seed: int) -> dict[str, Any]:
        weights = self.arrays["weights"][splits == TRAIN] if self.weight else None
        by = "key" if self.given is None else "given" if self.files[0].split is None else "folder"
        return {
            "label": self.label.fitted(self.arrays["labels"][splits == TRAIN], weights),
            "split": SplitRule(by=by, group=self.group, seed=seed),
            **({"weight": self.weight} if self.weight else {}),
        }

    def rows_with(self, facts: dict[str, Any]) -> pl.DataFrame:
        """`file` is always the file's name. Of the other `facts`, a column of the user's own takes the place."""
        own = self.rows.rename({"file": "file (as labelled)"}, strict=False)
        facts = file_columns([file.name for file in self.files]) | facts
        return pl.DataFrame({name: each for name, each in facts.items() if name not in own.columns}).hstack(own)

    def _check_conflicts(self, keys: Keys, labels: np.ndarray) -> None:
        """A few files in two classes are mistakes like any other wrong label. Many mean that the classes overlap."""
        order = np.lexsort((labels, keys))
        clashes = np.flatnonzero((keys[order][1:] == keys[order][:-1]) & (np.diff(labels[order]) != 0))
        if not len(clashes):
            return
        pairs = listing((f"{self.files[order[at]].name} = {self.files[order[at + 1]].name}" for at in clashes), 3)
        text = f"the same {self.noun} stands in two classes {count(len(clashes), 'time')}: {pairs}."
        if len(np.unique(keys[order[clashes]])) > max(_FEW_CONFLICTS, _MOST_CONFLICTS * len(np.unique(keys))):
            raise HeadraceError(
                f"{text} Remove the copies. If one {self.noun} can have several classes, list them as a;b in a table "
                "for `labels`, and set `task` to multilabel."
            )
        events.warn(text)


def without_copies(splits: Splits, keys: Keys, names: list[Path], noun: str) -> Splits:
    """A copy of a training file would flatter the score, so the copy goes."""
    copies = (splits > TRAIN) & np.isin(keys, keys[splits == TRAIN])
    copies |= (splits == TEST) & np.isin(keys, keys[splits == VALIDATION])
    if copies.any():
        shown = listing(names[position] for position in np.flatnonzero(copies))
        events.warn(f"left out {count(int(copies.sum()), noun)} that another split holds too: {shown}.")
    return np.where(copies, UNUSED, splits).astype(np.int8)


def split_by_folders(splits: list[int | None], has_inputs: bool, noun: str) -> Splits | None:
    """The user's own split, if the folders give one."""
    if splits[0] is None:
        return None
    if TRAIN not in splits:
        raise HeadraceError(f"there are validation or test folders, but no train folder with {noun}s in it.")
    return with_a_test_split(np.array(splits, np.int8), not has_inputs)
