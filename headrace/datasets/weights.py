"""A column of sample weights."""

import numpy as np

from headrace.datasets.splits import SPLITS, Splits
from headrace.engines.blocks import Block, Blocks, Read, in_memory, kept
from headrace.errors import HeadraceError
from headrace.formats.tables.typed import TypedTable
from headrace.formats.tables.typed_blocks import TableBlock

_LARGEST = 1e30


def read_weights(table: TypedTable, name: str, used: Read) -> Read:
    """One for each row. Only the rows in the mask `used` need to have one."""

    def weights_of(block: TableBlock) -> np.ndarray:
        return block.column(name).to_numpy()

    def check(block: TableBlock) -> None:
        if wrong := first_wrong_weight(weights_of(block), used(block), block.positions):
            raise wrong_weight(name, *wrong)

    table.blocks.run(check)
    return weights_of


def first_wrong_weight(weights: np.ndarray, used: np.ndarray, rows: np.ndarray) -> tuple[int, float] | None:
    """Its row, and itself."""
    wrong = np.flatnonzero(used & ~((weights >= 0) & (weights < _LARGEST)))
    return (int(rows[at := wrong[rows[wrong].argmin()]]), float(weights[at])) if len(wrong) else None


def wrong_weight(name: str, row: int, weight: float) -> HeadraceError:
    found = "missing" if np.isnan(weight) else f"{weight:g}"
    return HeadraceError(
        f"weight '{name}' is {found} in row {row + 1:,}. Each must be a number from 0 to {_LARGEST:g}."
    )


def require_some_weight(blocks: Blocks[Block], weights: Read, splits: Read, name: str) -> None:
    def look(block: Block) -> np.ndarray:
        own, positive = splits(block), weights(block) > 0
        return np.array([[(own == split).any(), positive[own == split].any()] for split in range(len(SPLITS))])

    for split, (has_examples, has_weight) in zip(SPLITS, np.any(list(blocks.map(look)), axis=0), strict=True):
        if has_examples and not has_weight:
            raise HeadraceError(f"weight '{name}' is 0 throughout the {split} split.")


def check_weights(weights: np.ndarray, splits: Splits, name: str) -> None:
    """As `require_some_weight`, for examples that are at hand."""
    require_some_weight(in_memory(weights=weights, splits=splits), kept("weights"), kept("splits"), name)
