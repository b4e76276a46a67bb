import json
from pathlib import Path

import numpy as np
import pandas as pd
from helpers import write

from headrace import load_model
from headrace.components import preprocess_table


def weights(folder):
    return np.concatenate([each.ravel() for each in load_model(folder).keras_model().get_weights()])


def pipeline(churn, settings, **step):
    step = {"use": "train", "with": {"dataset": str(churn / "dataset"), **settings}, **step}
    return write("p.yaml", json.dumps({"steps": {"train": step}, "outputs": {"model": "$train.model"}}))


def small_dataset(rows=400, folder="numbers"):
    """Write a dataset of two numbers and two classes. Without dates and words, its model is quick to save and load."""
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, rows)).round(3)
    labels = np.where(3 * a - b + random.logistic(size=rows) > 0, "gone", "stayed")
    pd.DataFrame({"a": a, "b": b, "churned": labels}).to_csv(f"{folder}.csv", index=False)
    preprocess_table(Path(f"{folder}.csv"), Path(folder), "churned")
    return Path(folder)
