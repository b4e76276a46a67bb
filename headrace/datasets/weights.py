"""A column of sample weights."""

import numpy as np

from headrace.datasets.splits import SPLITS, UNUSED, Splits
from headrace.errors import HeadraceError
from headrace.formats.tables.typed import TypedTable

_LARGEST = 1e30


def read_weights(table: TypedTable, name: str, used: np.ndarray) -> np.ndarray:
    """One for each row. Only the rows in the mask `used` need to have one."""
    weights = table.column(name).to_numpy()
    if (wrong := used & ~((weights >= 0) & (weights < _LARGEST))).any():
        at = int(wrong.argmax())
        found = "missing" if np.isnan(weights[at]) else f"{weights[at]:g}"
        raise HeadraceError(
            f"weight '{name}' is {found} in row {at + 1:,}. Each must be a number from 0 to {_LARGEST:g}."
        )
    return weights


def check_weights(weights: np.ndarray, splits: Splits, name: str) -> None:
    for split in np.unique(splits[splits != UNUSED]):
        if not weights[splits == split].any():
            raise HeadraceError(f"weight '{name}' is 0 throughout the {SPLITS[split]} split.")
