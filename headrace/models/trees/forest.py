"""LightGBM's trees, read from its text format, and run in TensorFlow ops."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

# The bits of a branch's decision_type.
_CATEGORICAL = 1
_DEFAULT_LEFT = 2
_MISSING_IS_NAN = 8
_STEPS_AT_ONCE = 1 << 16  # trees times rows, so that they stay in the processor's cache


@dataclass(frozen=True)
class Branch:
    """An inner node of a tree. A row goes left if its number is at most `threshold`, or its code in `left_codes`."""

    column: int
    threshold: float = 0.0
    missing_goes_left: bool = False
    left_codes: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Tree:
    """One tree's branches and leaf values, in breadth-first order, so that a branch's two children are neighbours."""

    nodes: list[Branch | float]
    depth: int
    output: int
    weight: float = 1.0


def read_trees(text: str) -> Iterator[Tree]:
    """Parse the trees of a model in LightGBM's text format."""
    header, *sections = text.partition("\nend of trees")[0].split("\nTree=")
    outputs = int(_fields(header)["num_tree_per_iteration"][0])
    for number, section in enumerate(sections):
        yield _read_tree(_fields(section), number % outputs)


def _read_tree(fields: dict[str, list[str]], output: int) -> Tree:
    # LightGBM numbers the branches from 0 upwards, and the leaves from -1 downwards.
    root = -1 if fields["num_leaves"] == ["1"] else 0
    queue = [(root, 0)]
    nodes: list[Branch | float] = []
    for index, depth in queue:  # it grows as it is gone through
        if index < 0:
            nodes.append(float(fields["leaf_value"][~index]))
        else:
            nodes.append(_read_branch(fields, index))
            queue.append((int(fields["left_child"][index]), depth + 1))
            queue.append((int(fields["right_child"][index]), depth + 1))
    _, deepest = queue[-1]
    return Tree(nodes, deepest, output)


def _fields(section: str) -> dict[str, list[str]]:
    """Parse lines of the form `name=value value ...`."""
    fields = {}
    for line in section.splitlines():
        name, _, values = line.partition("=")
        fields[name] = values.split()
    return fields


def _read_branch(fields: dict[str, list[str]], index: int) -> Branch:
    column = int(fields["split_feature"][index])
    threshold = float(fields["threshold"][index])
    decision_type = int(fields["decision_type"][index])
    if decision_type & _CATEGORICAL:
        # The threshold is then the number of a bitset, in 32-bit words, of the codes that go left.
        bitset = int(threshold)
        start, end = map(int, fields["cat_boundaries"][bitset : bitset + 2])
        words = np.array([int(word) for word in fields["cat_threshold"][start:end]], "<u4")
        bits = np.unpackbits(words.view(np.uint8), bitorder="little")
        return Branch(column, left_codes=tuple(np.flatnonzero(bits).tolist()))
    if decision_type & _MISSING_IS_NAN:
        return Branch(column, threshold, missing_goes_left=bool(decision_type & _DEFAULT_LEFT))
    # Where training met no missing value, LightGBM takes one for zero.
    return Branch(column, threshold, missing_goes_left=threshold >= 0)


class Forest:
    """Runs trees as lookups in tables. Every tree takes one step at a time, for all rows together.

    A number is first replaced by its rank among the thresholds of its column, so that ranks and codes alike are looked
    up in one table of sides. Each column comes twice: with missing values below every threshold, and above.

    Attributes:
        trees: The number of trees.
        variables: The tables, by the names that they have in a SavedModel.
    """

    def __init__(self, trees: list[Tree], outputs: int) -> None:
        self.trees = len(trees)
        self._outputs = outputs
        self._depth = max(tree.depth for tree in trees)
        branches = {node for tree in trees for node in tree.nodes if isinstance(node, Branch)}
        if not branches:  # the tables need at least one column
            branches = {Branch(0)}
        edges = _edges(branches)
        self._columns = list(edges)
        self._max_rank = max(map(len, edges.values()))
        padded_edges = [np.pad(row, (0, self._max_rank - len(row)), constant_values=np.inf) for row in edges.values()]
        sides, lookups = _sides(branches, edges, self._max_rank)
        tables = {"edges": np.array(padded_edges), "sides": sides, **_node_tables(trees, lookups)}
        with tf.device("CPU:0"):
            self.variables = {name: tf.Variable(table, trainable=False) for name, table in tables.items()}

    def __call__(self, columns: Any) -> Any:
        """Return the sums of the leaves that each row reaches, as float32 batch × outputs."""
        with tf.device("CPU:0"):
            tables = {name: tf.convert_to_tensor(variable) for name, variable in self.variables.items()}
            ranks = self._ranks(tables, columns)
            slice_rows = max(1, _STEPS_AT_ONCE // self.trees)
            slices = tf.maximum(1, (tf.shape(ranks)[0] + slice_rows - 1) // slice_rows)

            def body(number: Any, sums: Any) -> Any:
                rows = ranks[number * slice_rows : (number + 1) * slice_rows]
                return number + 1, sums.write(number, self._sum_leaves(tables, rows))

            sums = tf.TensorArray(tf.float64, slices, infer_shape=False, element_shape=(None, self._outputs))
            _, sums = tf.while_loop(lambda number, _: number < slices, body, (0, sums))
            return tf.cast(sums.concat(), tf.float32)

    def _ranks(self, tables: dict[str, Any], columns: Any) -> Any:
        """Return each row's ranks: first with the lowest for a missing value, and then again with the highest."""
        values = tf.cast(tf.transpose(tf.gather(columns, self._columns, axis=1)), tf.float64)
        ranks = tf.searchsorted(tables["edges"], values)
        is_missing = tf.math.is_nan(values)
        missing_low = tf.where(is_missing, 0, ranks)
        missing_high = tf.where(is_missing, self._max_rank, ranks)
        return tf.transpose(tf.concat([missing_low, missing_high], axis=0))

    def _sum_leaves(self, tables: dict[str, Any], ranks: Any) -> Any:
        flat_ranks = tf.reshape(ranks, [-1])
        row_offsets = tf.range(tf.shape(ranks)[0]) * (2 * len(self._columns))
        nodes = tables["root"][:, None] + tf.zeros_like(row_offsets)  # trees × rows
        for _ in range(self._depth):
            rank = tf.gather(flat_ranks, tf.gather(tables["column"], nodes) + row_offsets)
            side = tf.gather(tables["sides"], tf.gather(tables["start"], nodes) + rank)
            nodes = tf.gather(tables["first_child"], nodes) + tf.cast(side, tf.int32)
        leaves = tf.gather(tables["value"], nodes)
        return tf.transpose(tf.math.unsorted_segment_sum(leaves, tables["output"], self._outputs))


def _edges(branches: set[Branch]) -> dict[int, np.ndarray]:
    """Return each column's sorted thresholds.

    Those of a categorical column make each code its own rank, with one more rank for all higher codes.
    """
    columns = sorted({branch.column for branch in branches})
    thresholds: dict[int, set[float]] = {column: set() for column in columns}
    categorical = set()
    for branch in branches:
        if branch.left_codes is None:
            thresholds[branch.column].add(branch.threshold)
        else:
            thresholds[branch.column].add(max(branch.left_codes, default=0))
            categorical.add(branch.column)
    edges = {}
    for column, values in thresholds.items():
        edges[column] = np.arange(max(values) + 1) + 0.5 if column in categorical else np.array(sorted(values))
    return edges


def _sides(
    branches: set[Branch], edges: dict[int, np.ndarray], max_rank: int
) -> tuple[np.ndarray, dict[Branch, tuple[int, int]]]:
    """Return the table of sides, with 1 for right. Also each branch's column among the ranks, and start in that table.

    The table begins with a run of zeros and a run of ones, which all branches on numbers share: each starts where its
    threshold's rank is the last to meet a zero. A branch on categories has a segment of its own.
    """
    rank_columns = {column: position for position, column in enumerate(edges)}
    segments = [np.repeat(np.array([0, 1], np.uint8), max_rank + 1)]
    table_size = len(segments[0])
    lookups = {}
    for branch in sorted(branches, key=lambda branch: (branch.column, branch.left_codes or ())):
        rank_column = rank_columns[branch.column]
        if branch.left_codes is None:
            if not branch.missing_goes_left:
                rank_column += len(edges)
            threshold_rank = int(np.searchsorted(edges[branch.column], branch.threshold))
            lookups[branch] = (rank_column, max_rank - threshold_rank)
        else:
            segment = np.ones(len(edges[branch.column]) + 1, np.uint8)
            segment[list(branch.left_codes)] = 0
            segments.append(segment)
            lookups[branch] = (rank_column, table_size)
            table_size += len(segment)
    return np.concatenate(segments), lookups


def _node_tables(trees: list[Tree], lookups: dict[Branch, tuple[int, int]]) -> dict[str, np.ndarray]:
    """Number the nodes of all trees in one row, and return the tables that have an item for each node or each tree."""
    links: list[tuple[int, int, int]] = []
    values = []
    roots = []
    for tree in trees:
        roots.append(len(links))
        next_child = len(links) + 1
        for node in tree.nodes:
            if isinstance(node, Branch):
                links.append((*lookups[node], next_child))
                values.append(0.0)
                next_child += 2
            else:  # the table of sides begins with zeros, so a leaf leads to itself
                links.append((0, 0, len(links)))
                values.append(node * tree.weight)
    column, start, first_child = np.array(links, np.int32).T
    return {
        "column": column,
        "start": start,
        "first_child": first_child,
        "value": np.array(values),
        "root": np.array(roots, np.int32),
        "output": np.array([tree.output for tree in trees], np.int32),
    }
