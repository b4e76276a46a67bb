"""LightGBM's trees, read from its text format, and run in TensorFlow ops."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

_CATEGORICAL, _DEFAULT_LEFT, _MISSING_IS_NAN = 1, 2, 8  # bits of a split's decision_type
_STEPS_AT_ONCE = 1 << 16  # trees times rows, so that they stay in the processor's cache


@dataclass(frozen=True)
class Split:
    column: int
    threshold: float = 0.0
    missing_goes_left: bool = False
    left_codes: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Tree:
    """In breadth-first order, so that a split's two children are neighbours."""

    nodes: list[Split | float]
    depth: int
    output: int
    weight: float = 1.0


def read_trees(text: str) -> Iterator[Tree]:
    header, *blocks = text.partition("\nend of trees")[0].split("\nTree=")
    outputs = int(_fields(header)["num_tree_per_iteration"][0])
    for number, block in enumerate(blocks):
        fields, order, nodes = _fields(block), [(0, 0)], list[Split | float]()
        if fields["num_leaves"] == ["1"]:
            order = [(-1, 0)]
        for at, depth in order:  # it grows as it is gone through
            if at < 0:
                nodes.append(float(fields["leaf_value"][~at]))
            else:
                nodes.append(_split(fields, at))
                order += [(int(fields[side][at]), depth + 1) for side in ("left_child", "right_child")]
        yield Tree(nodes, order[-1][1], number % outputs)


def _fields(block: str) -> dict[str, list[str]]:
    return {name: values.split() for name, _, values in (line.partition("=") for line in block.splitlines())}


def _split(fields: dict[str, list[str]], at: int) -> Split:
    column, threshold = int(fields["split_feature"][at]), float(fields["threshold"][at])
    if (kind := int(fields["decision_type"][at])) & _CATEGORICAL:
        start, end = map(int, fields["cat_boundaries"][int(threshold) : int(threshold) + 2])
        words = np.array(list(map(int, fields["cat_threshold"][start:end])), "<u4")
        return Split(
            column, left_codes=tuple(np.flatnonzero(np.unpackbits(words.view(np.uint8), bitorder="little")).tolist())
        )
    # Where training met no missing value, LightGBM takes one for zero.
    return Split(column, threshold, bool(kind & _DEFAULT_LEFT) if kind & _MISSING_IS_NAN else threshold >= 0)


class Forest:
    """Every tree takes one step at a time, for all rows together.

    A number is first replaced by its rank among the thresholds of its column, so that ranks and codes alike are looked
    up in one table of sides. Each column comes twice: with missing values below every threshold, and above.
    """

    def __init__(self, trees: list[Tree], outputs: int) -> None:
        self._outputs, self._depth = outputs, max(each.depth for each in trees)
        splits = {node for tree in trees for node in tree.nodes if isinstance(node, Split)} or {Split(0)}
        edges = _edges(splits)
        self._columns, most = list(edges), max(map(len, edges.values()))
        sides, lookups = _sides(splits, edges, most)
        rows, roots, values = list[tuple[int, int, int]](), [], []
        for tree in trees:
            roots.append(len(rows))
            child = len(rows) + 1
            for node in tree.nodes:
                if isinstance(node, Split):
                    rows.append((*lookups[node], child))
                    child += 2
                else:  # the table begins with zeros, so a leaf leads to itself
                    rows.append((0, 0, len(rows)))
                values.append(0.0 if isinstance(node, Split) else node * tree.weight)
        column, start, first_child = np.array(rows, np.int32).T
        arrays = {
            "edges": np.array([np.pad(each, (0, most - len(each)), constant_values=np.inf) for each in edges.values()]),
            "sides": sides,
            "column": column,
            "start": start,
            "first_child": first_child,
            "value": np.array(values),
            "root": np.array(roots, np.int32),
            "output": np.array([each.output for each in trees], np.int32),
        }
        with tf.device("CPU:0"):
            self.variables = {name: tf.Variable(each, trainable=False) for name, each in arrays.items()}
        self._most = most

    def __call__(self, columns: Any) -> Any:
        """The sums of the leaves, as float32 batch × outputs."""
        with tf.device("CPU:0"):
            tables = {name: tf.convert_to_tensor(each) for name, each in self.variables.items()}
            values = tf.cast(tf.transpose(tf.gather(columns, self._columns, axis=1)), tf.float64)
            ranks, missing = tf.searchsorted(tables["edges"], values), tf.math.is_nan(values)
            ranks = tf.transpose(tf.concat([tf.where(missing, each, ranks) for each in (0, self._most)], axis=0))
            size = max(1, _STEPS_AT_ONCE // tables["root"].shape[0])
            parts = tf.maximum(1, (tf.shape(ranks)[0] + size - 1) // size)

            def body(at: Any, sums: Any) -> Any:
                return at + 1, sums.write(at, self._sums(tables, ranks[at * size : (at + 1) * size]))

            sums = tf.TensorArray(tf.float64, parts, infer_shape=False, element_shape=(None, self._outputs))
            sums = tf.while_loop(lambda at, _: at < parts, body, (0, sums))[1]
            return tf.cast(sums.concat(), tf.float32)

    def _sums(self, tables: dict[str, Any], ranks: Any) -> Any:
        flat, rows = tf.reshape(ranks, [-1]), tf.range(tf.shape(ranks)[0]) * (2 * len(self._columns))
        nodes = tables["root"][:, None] + tf.zeros_like(rows)
        for _ in range(self._depth):
            rank = tf.gather(flat, tf.gather(tables["column"], nodes) + rows)
            side = tf.gather(tables["sides"], tf.gather(tables["start"], nodes) + rank)
            nodes = tf.gather(tables["first_child"], nodes) + tf.cast(side, tf.int32)
        leaves = tf.gather(tables["value"], nodes)
        return tf.transpose(tf.math.unsorted_segment_sum(leaves, tables["output"], self._outputs))


def _edges(splits: set[Split]) -> dict[int, np.ndarray]:
    """Each column's thresholds. A category's make each code its own rank, with one more for all higher codes."""
    found: dict[int, set[float]] = {column: set() for column in sorted({each.column for each in splits})}
    for split in splits:
        found[split.column].add(max(split.left_codes, default=0) if split.left_codes is not None else split.threshold)
    categorical = {each.column for each in splits if each.left_codes is not None}
    return {
        column: np.arange(max(each) + 1) + 0.5 if column in categorical else np.array(sorted(each))
        for column, each in found.items()
    }


def _sides(
    splits: set[Split], edges: dict[int, np.ndarray], most: int
) -> tuple[np.ndarray, dict[Split, tuple[int, int]]]:
    """The table, with 1 for right. And for each split, its column among the ranks and where its sides start."""
    places = {column: at for at, column in enumerate(edges)}
    pieces, size, lookups = [np.repeat(np.array([0, 1], np.uint8), most + 1)], 2 * (most + 1), {}
    for split in sorted(splits, key=lambda each: (each.column, each.left_codes or ())):
        if split.left_codes is None:
            place = places[split.column] + (0 if split.missing_goes_left else len(edges))
            lookups[split] = place, most - int(np.searchsorted(edges[split.column], split.threshold))
        else:
            pieces.append(np.ones(len(edges[split.column]) + 1, np.uint8))
            pieces[-1][list(split.left_codes)] = 0
            lookups[split], size = (places[split.column], size), size + len(pieces[-1])
    return np.concatenate(pieces), lookups
