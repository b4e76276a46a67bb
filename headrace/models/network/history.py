"""What a network's manifest keeps of its training, and its part of the report."""

from headrace.errors import count
from headrace.formats.charts import Figure, Series, chart
from headrace.models.manifest import Training


class NetworkTraining(Training):
    devices: str
    parameters: int
    epochs: list[dict[str, float | int]]
    best_epoch: int
    examples_per_second: float
    input_wait: float
    recipe: int = 1
    sized_for: int | None = None  # the number of examples that its layers were sized for

    @property
    def kept_validation(self) -> dict[str, float]:
        kept = self.epochs[self.best_epoch - 1]
        return {name.removeprefix("val_"): value for name, value in kept.items() if name.startswith("val_")}

    def in_brief(self) -> str:
        best = f", kept epoch {self.best_epoch}" if self.best_epoch < len(self.epochs) else ""
        speed = f"{self.examples_per_second:,.0f} examples/s, {self.input_wait:.0%} waiting for input"
        return f"{count(len(self.epochs), 'epoch')}{best}, on {self.devices}, {speed}"

    def in_words(self) -> str:
        used = self.settings
        state = "fine-tuned" if used.get("finetune") else "frozen"
        backbone = f" on the {state} backbone {used['backbone']}" if used.get("backbone") else ""
        function = f" from {used['model_fn']}" if used.get("model_fn") else ""
        return (
            f"{self.parameters:,} parameters{backbone}{function}, {len(self.epochs)} of at most {used['epochs']} "
            f"epochs on {self.devices}, batch {used['batch_size']:,}, {used['optimizer']} at {used['learning_rate']}, "
            f"{round(self.examples_per_second):,} examples a second."
        )

    def learning_curves(self, loss_caption: str) -> list[Figure]:
        first, steps = self.epochs[0], [row["epoch"] for row in self.epochs]
        figures = []
        for name in (key for key in first if key != "epoch" and not key.startswith("val_")):
            keys = {split: key for split, key in (("training", name), ("validation", f"val_{name}")) if key in first}
            series = [Series(split, steps, [row[key] for row in self.epochs]) for split, key in keys.items()]
            values = [value for each in series for value in each.y]
            kept = Series(f"kept: epoch {self.best_epoch}", [self.best_epoch] * 2, [min(values), max(values)], "guide")
            caption = loss_caption if name == "loss" else ""
            figures.append(Figure(f"Learning curve: {name}", chart([*series, kept], "epoch", name), caption))
        return figures
