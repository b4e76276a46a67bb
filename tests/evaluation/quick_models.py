"""Algorithms that fit in milliseconds, since they export no SavedModel. They are for tests of the gate's reasoning."""

import json

import lightgbm
import numpy as np
import polars.selectors as cs

from headrace import plugins
from headrace.extensions import Algorithm, Fitted, Training


class Booster(Algorithm):
    """Classifies a table by its numeric columns. `model_args` are LightGBM's parameters."""

    def fit(self, dataset, kind, settings, folder):
        folder.mkdir(exist_ok=True)
        columns, _ = dataset["train"].to_polars()
        numbers = columns.select(cs.numeric())
        parameters = {"objective": "multiclass", "num_class": len(kind.label.classes), "num_iterations": 10}
        parameters |= {"seed": settings.seed, "num_threads": 1, "verbose": -1, **settings.model_args}
        booster = lightgbm.train(parameters, lightgbm.Dataset(numbers.to_numpy(), np.array(dataset["train"].labels)))
        (folder / "booster").write_text(json.dumps([numbers.columns, booster.model_to_string()]))
        return Fitted(Training(settings=settings.recorded()), [], {})

    def load(self, folder, info):
        kind = plugins.load("kinds", info.kind, "")(info.dataset)
        columns, text = json.loads((folder / "booster").read_text())
        booster = lightgbm.Booster(model_str=text)

        def predict(batch):
            numbers = kind.named_columns(batch).select(columns).to_numpy()
            return {"probabilities": booster.predict(numbers, num_threads=1)}

        return predict

    def weights(self, folder, info):
        return folder / "booster"


class Untrained(Algorithm):
    """Learns nothing, from any kind of data. Its model still records the examples that it was given."""

    def fit(self, dataset, kind, settings, folder):
        folder.mkdir(exist_ok=True)
        (folder / "nothing").touch()
        return Fitted(Training(settings=settings.recorded()), [], {})

    def load(self, folder, info):
        raise AssertionError("an untrained model cannot predict")

    def weights(self, folder, info):
        return folder / "nothing"
