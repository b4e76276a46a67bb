"""A table in brief: what each column holds, small enough to keep beside a model, and by the rules of `privacy`."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from headrace.datasets.keys import Keys
from headrace.datasets.privacy import blurred, common_values, find_owners, held_numbers, unlisted_share
from headrace.engines.blocks import Block, uniform_from
from headrace.formats.tables.coding import spelt_out
from headrace.formats.tables.typed import TypedTable
from headrace.storage.manifest import VERSIONS, parse_manifest

PROFILE_FILE = "profile.json"
_SAMPLE_ROWS, _SAMPLE_CELLS = 100_000, 4_000_000
_EDGES, _CATEGORIES = 100, 1_000

Profile = dict[str, Any]


@dataclass(frozen=True)
class Sampler:
    """What a profile needs of one block."""

    names: list[str]
    share: float

    def __call__(self, block: Block, frame: pl.DataFrame) -> tuple[list[int], pl.DataFrame]:
        own = pl.DataFrame([frame[name] for name in self.names])
        chosen = uniform_from(block.rows.start, frame.height) < self.share
        return [each.null_count() for each in own], spelt_out(own.filter(chosen)) if own.width else own


class Profiler:
    """Missing cells are counted in every row, and the rest in a sample from all over the table."""

    def __init__(self, table: TypedTable, names: Collection[str], group: str | None = None) -> None:
        self._table = table
        self._owners = find_owners(table, names, group)
        self._missing = {name: 0 for name in names if name not in table.derived}
        share = max(2_000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // max(1, len(names)))) / table.rows
        self.sampler = Sampler(list(dict.fromkeys([*names, *self._owners.columns])), share)
        self._pieces: list[pl.DataFrame] = []

    def add(self, missing: list[int], sample: pl.DataFrame) -> None:
        """What the sampler gave, in the blocks' order."""
        for name, cells in zip(self.sampler.names, missing, strict=True):
            if name in self._missing:
                self._missing[name] += cells
        self._pieces.append(sample)

    def read_all(self) -> Self:
        sampler = self.sampler
        for found in self._table.blocks.map(lambda block: sampler(block, block.frame(sampler.names))):
            self.add(*found)
        return self

    @property
    def sample(self) -> pl.DataFrame:
        self._pieces = [pl.concat(self._pieces)]
        return self._pieces[0]

    def finish(self, label: str = "") -> Profile:
        table, sample = self._table, self.sample
        columns: dict[str, Any] = {
            name: {} for name in table.columns if name not in table.derived
        }  # of the others, only that they exist
        all_owners = self._owners.keys(sample, np.arange(sample.height))
        for name, missing in self._missing.items():
            values = sample[name].drop_nulls()
            owners = all_owners[sample[name].is_not_null().to_numpy()]
            columns[name] = {"type": table.columns[name].type, "missing": missing / table.rows, "sampled": len(values)}
            if len(values) and table.columns[name].is_category:
                columns[name] |= _categories(values, owners)
            elif len(values):
                columns[name] |= _numbers(measured(values), owners)
        return {
            "format": "profile",
            "version": VERSIONS["profile"],
            "rows": table.rows,
            "label": label,
            "columns": columns,
        }


def measured(values: pl.Series) -> np.ndarray:
    """Of a text only its length is kept."""
    return (values.str.len_chars() if values.dtype == pl.String else values).to_numpy()


def _numbers(values: np.ndarray, owners: Keys) -> dict[str, Any]:
    ordered = np.sort(values)
    quantiles = ordered[np.linspace(0, len(ordered) - 1, _EDGES + 1).round().astype(int)]
    edges = np.unique(blurred(quantiles, held_numbers(values, owners)))
    below, up_to = cumulative(ordered, edges)
    return {"edges": edges.tolist(), "below": below.round(5).tolist(), "up_to": up_to.round(5).tolist()}


def cumulative(ordered: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shares of values below each edge, and up to and with it."""
    below, up_to = np.searchsorted(ordered, edges, "left"), np.searchsorted(ordered, edges, "right")
    return below / len(ordered), up_to / len(ordered)


def _categories(values: pl.Series, owners: Keys) -> dict[str, Any]:
    listed = common_values(values, owners).head(_CATEGORIES)
    shares = dict(zip(listed["value"], listed["count"] / len(values), strict=True))
    return {"shares": shares, "novel": unlisted_share(listed, len(values))}


def write_profile(profile: Profile, path: Path) -> None:
    path.write_text(json.dumps(profile, ensure_ascii=False), encoding="utf-8", errors="replace")


def read_profile(path: Path) -> Profile:
    return parse_manifest(path.read_bytes(), str(path))
