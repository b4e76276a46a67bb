"""What a manifest keeps of the training of trees, and its part of the report."""

from headrace.datasets.manifest import Record
from headrace.errors import count
from headrace.formats.charts import Figure, Series, chart
from headrace.models.manifest import Training

FORESTS_FOLDER = "lightgbm"


class ForestRecord(Record):
    """The model's logits or standardised values are the sum of its forests' raw scores, each times its weight."""

    name: str
    files: list[str]  # in LightGBM's text format: one for all outputs, or one for each
    weight: float
    trees: int
    rounds: list[int] = []
    losses: list[float] = []  # on the validation split, after those rounds


class TreesTraining(Training):
    forests: list[ForestRecord]
    recipe: int = 1  # of their input

    def in_brief(self) -> str:
        return f"{count(sum(each.trees for each in self.forests), 'tree')} in {count(len(self.forests), 'forest')}"

    def in_words(self) -> str:
        parts = ", ".join(f"{each.name} ({each.trees:,} trees, weight {each.weight:.2f})" for each in self.forests)
        return f"LightGBM's forests: {parts}."

    def learning_curves(self, loss_caption: str) -> list[Figure]:
        lines = [Series(each.name, each.rounds, each.losses) for each in self.forests if each.rounds]
        return (
            [Figure("Learning curve: trees", chart(lines, "round", "validation loss"), loss_caption)] if lines else []
        )
