"""Which test examples a candidate and the live model can fairly be compared on.

The live model must not have learnt from them, and they must stand for all the data. Leaving out only what it learnt
from would leave too many of the newest examples, so those are thinned out as much as the old ones are.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from headrace.datasets.dataset import Split, StoredDataset
from headrace.datasets.keys import Keys, mix
from headrace.datasets.marks import MARKS_FILE
from headrace.datasets.rows import hash_cells
from headrace.datasets.splits import SPLITS, drawn_for_test
from headrace.evaluation.matching import Match, best_match
from headrace.formats.tables.columns import Column
from headrace.kinds.loading import kind_of
from headrace.models.manifest import GROUPS_FILE, KEYS_FILE
from headrace.models.trained import TrainedModel

_NEGLIGIBLE = 0.02  # as a share of the examples
_MOST_BY_CHANCE = 0.05
_REMEDY = (
    "Retrain once on the data as it was, with `id` set to a column that names each row and a `margin`, and after that "
    "any column may change; or start another registry"
)


class Unfair(Exception):
    """No fair comparison can be made. The text says why, and what would allow one."""


@dataclass(frozen=True)
class Overlap:
    fair: NDArray[np.int64]  # positions in the test split
    learnt: int  # how many of the others the live model learnt from


def find_overlap(live: TrainedModel, dataset: StoredDataset, split: Split) -> Overlap:
    then, now, kind = live.info.dataset, dataset.info, kind_of(dataset.info)
    _require_comparable(live, dataset)
    known = np.load(live.folder / KEYS_FILE, allow_pickle=False)
    own = np.concatenate([dataset[name].array("keys") for name in SPLITS if dataset.has(name)])
    keys, match, learnt = split.array("keys"), None, None
    if np.isin(known, own).mean() < 1 - _NEGLIGIBLE:  # examples have gone, or their keys have changed
        identity = kind.identity_as(then, split)
        keys, learnt = identity.keys, identity.learnt
        if learnt is None:
            seen = np.isin(keys, known)
            match = _by_marks(live, identity.marks, identity.changes(~seen), seen)
    seen = np.isin(keys, known) | np.isin(split.array("keys"), known)
    for more in (learnt, match.learnt if match else None):
        seen = seen if more is None else seen | more
    units = keys
    if (live.folder / GROUPS_FILE).is_file() and then.split.group:
        units = np.where((groups := _groups(split, then.split.group)) == 0, keys, groups)
        seen |= np.isin(units, np.load(live.folder / GROUPS_FILE, allow_pickle=False))

    fair = ~seen
    if seen.mean() > _NEGLIGIBLE and now.split.by not in ("time", "order"):  # else the newest are what matters
        if match is None and then.split.by == "key":
            share = then.examples("test") / sum(map(then.examples, SPLITS))
            fair &= drawn_for_test(units, share, then.split.seed)
        else:
            match = match or _stored_match(live, kind.identity_as(then, split).marks)
            fair &= match.held_out | _thinned(split, (match.held_out & fair).sum() / (match.held_out | seen).sum())
    if now.split.by == "given":  # only the user's own split can have an example on both sides
        learnt_keys = np.concatenate([dataset[name].array("keys") for name in dataset.learnt_splits])
        if (flattering := np.isin(split.array("keys"), learnt_keys)).all():
            raise Unfair("the candidate learnt from every test example. Take them out of its training data")
        fair &= ~flattering
    return Overlap(np.flatnonzero(fair), int(seen.sum()))


def _require_comparable(live: TrainedModel, dataset: StoredDataset) -> None:
    then, now = live.info.dataset, dataset.info
    if not (live.folder / KEYS_FILE).is_file():
        raise Unfair("the live model keeps no record of what it learnt from. Start another registry")
    if absent := [name for name in live.kind.needed_columns() if name not in now.columns]:
        raise Unfair(f"the live model needs the column '{absent[0]}'. Keep it in the data, and name it in `drop`")
    if (live.folder / GROUPS_FILE).is_file() and then.split.group != now.split.group:
        raise Unfair(
            "the live model was tested on whole groups of "
            f"'{then.split.group}', and the candidate may have learnt from "
            f"the groups that it is tested on. Set `group` to {then.split.group}"
        )


def _by_marks(live: TrainedModel, marks: np.ndarray | None, changes: dict[int, str], seen: np.ndarray) -> Match | None:
    """What the marks find, if that is more than the keys do."""
    if marks is None or not (live.folder / MARKS_FILE).is_file():
        if changes:
            raise Unfair(
                "the live model's rows cannot be told from new ones, since "
                f"{'; '.join(dict.fromkeys(changes.values()))}. {_REMEDY}"
            )
        return None
    match = best_match(np.load(live.folder / MARKS_FILE, mmap_mode="r"), marks, changes.keys())
    finds_more = (match.learnt & ~seen).mean() > match.chance + match.noise
    if (changes or finds_more) and match.chance > _MOST_BY_CHANCE:
        why = "; ".join(dict.fromkeys(changes.values())) or "rows have been changed"
        raise Unfair(f"{why}, and the other columns do not tell the live model's rows from new ones. {_REMEDY}")
    return match if changes or finds_more else None


def _stored_match(live: TrainedModel, marks: np.ndarray | None) -> Match:
    if marks is None or not (live.folder / MARKS_FILE).is_file():
        raise Unfair(
            "the live model learnt from some of the test examples, and the rest may not stand for the data. "
            "Split the data as it was split for the live model"
        )
    return best_match(np.load(live.folder / MARKS_FILE, mmap_mode="r"), marks, ())


def _groups(split: Split, name: str) -> Keys:
    return hash_cells(Column(name, "category").parse(split.rows([name]).to_series()))


def _thinned(split: Split, share: float) -> NDArray[np.bool_]:
    """At random, in whole groups, and apart from the draw that chose the test split."""
    units = split.array("groups" if split.has("groups") else "keys")
    return np.asarray(mix(mix(units) + np.uint64(1)) / 2.0**64 < share)
