"""What is known of trees without LightGBM: the record of their training, and the data that they can be fitted to.

The record lies in a model's manifest, and gives the report its words and learning curves.
"""

from typing import Any

from headrace.datasets.manifest import Record
from headrace.errors import count
from headrace.formats.charts import Figure, Series, chart
from headrace.kinds.encoding import Encoding
from headrace.models.manifest import Training

FORESTS_FOLDER = "lightgbm"

MAX_OUTPUTS = 200  # each has trees of its own
MAX_TREES = 200_000  # in a model to start from


class ForestRecord(Record):
    """One forest of a model, whose logits or standardised values are the weighted sum of its forests' raw scores."""

    name: str
    files: list[str]  # in LightGBM's text format: one for all outputs, or one for each
    weight: float
    trees: int
    rounds: list[int] = []
    losses: list[float] = []  # on the validation split, after those rounds


class TreesTraining(Training):
    """The record of the training of trees, in their model's manifest."""

    forests: list[ForestRecord]
    columns: str  # the name of what the trees split on: the encoding's `tree_columns`

    def in_brief(self) -> str:
        """Count the trees and the forests in a phrase, for the step's summary."""
        trees = sum(forest.trees for forest in self.forests)
        return f"{count(trees, 'tree')} in {count(len(self.forests), 'forest')}"

    def in_words(self) -> str:
        """Describe each forest in a sentence, for the report."""
        forests = [f"{forest.name} ({forest.trees:,} trees, weight {forest.weight:.2f})" for forest in self.forests]
        return f"LightGBM's forests: {', '.join(forests)}."

    def learning_curves(self, loss_caption: str) -> list[Figure]:
        """Draw the forests' validation losses in one figure, or in none if there was no validation split."""
        lines = [Series(forest.name, forest.rounds, forest.losses) for forest in self.forests if forest.rounds]
        if not lines:
            return []
        return [Figure("Learning curve: trees", chart(lines, "round", "validation loss"), loss_caption)]


def why_no_trees(encoding: Encoding[Any]) -> str | None:
    """Return the reason why trees cannot be fitted to this data, or None if they can."""
    has_tree_input = type(encoding).tree_input is not Encoding.tree_input
    if not encoding.kind.task.objective or not has_tree_input:
        return f"trees are for tables and series, and this is {encoding.label.task} of {encoding.info.kind}"
    if encoding.units > MAX_OUTPUTS:
        counted = " with their quantiles" if encoding.label.quantiles else ""
        return f"trees take up to {MAX_OUTPUTS} classes, tags or steps ahead{counted}, and there are {encoding.units:,}"
    return None
