"""Whole jobs on the standard table, each side as a fresh process."""

import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

from .base import BIN, Pair, Side, timed

BASELINES = Path(__file__).parent.parent / "baselines"
SETTINGS = {"label": "label", "epochs": 3, "batch_size": 256, "patience": 0, "slices": "c0"}
STANDARD = "the standard job (100,000 rows, a 128-64 MLP, 3 epochs, sliced evaluation)"


def write_table(path: Path, rows: int) -> Path:
    """16 numeric and 4 categorical columns, with an interaction and some noise in the label."""
    import polars as pl

    random = np.random.default_rng(0)
    weights, words = (
        random.normal(size=16) / 2,
        [
            np.array([f"{letter}{number}" for number in range(size)])
            for letter, size in zip("abcd", (4, 8, 12, 20), strict=True)
        ],
    )
    with path.open("wb") as file:
        for start in range(0, rows, 500_000):
            numbers = random.normal(size=(min(500_000, rows - start), 16)).round(4)
            codes = [random.integers(len(each), size=len(numbers)) for each in words]
            risk = numbers @ weights + numbers[:, 0] * numbers[:, 1] + codes[0] % 2 - (codes[2] % 3 == 0)
            columns = {f"x{at}": numbers[:, at] for at in range(16)} | {
                f"c{at}": words[at][each] for at, each in enumerate(codes)
            }
            pl.DataFrame(columns | {"label": (risk + random.logistic(size=len(risk)) > 0).astype(int)}).write_csv(
                file, include_header=not start
            )
    return path


def job(data: Path, *flags: str, **settings: object) -> list[object]:
    params = [f"--param={name}={value}" for name, value in {"data": data, **SETTINGS, **settings}.items()]
    return [BIN / "headrace", "run", "table", *params, "--json", *flags]


def against_script(folder: Path) -> tuple[Side, Side]:
    data, aucs = write_table(folder / "data.csv", 100_000), []

    def ours() -> float:
        seconds, said = timed(job(data, "--no-cache"), folder)
        aucs.append(json.loads(said)["outputs"]["metrics"]["auc"])
        return seconds

    def theirs() -> float:
        seconds, _ = timed([BIN / "python", BASELINES / "script.py", data], folder)
        auc = json.loads((folder / "metrics.json").read_text())["auc"]
        assert aucs[-1] >= auc - 0.005, f"AUC {aucs[-1]:.4f} against the script's {auc:.4f}"
        return seconds

    return ours, theirs


def against_kfp(cached: bool) -> Callable[[Path], tuple[Side, Side]]:
    def prepare(folder: Path) -> tuple[Side, Side]:
        data = write_table(folder / "data.csv", 100_000)
        ours = job(data, *([] if cached else ["--no-cache"]))
        theirs = [BIN / "python", BASELINES / "with_kfp.py", "job", data, *(["cached"] if cached else [])]
        if cached:
            first = [timed(command, folder)[0] for command in (ours, theirs)]
            assert timed(theirs, folder)[0] < first[1] / 3, "kfp did not use its cache"
        return lambda: timed(ours, folder)[0], lambda: timed(theirs, folder)[0]

    return prepare


def preprocessing(folder: Path) -> tuple[Side, Side]:
    data = write_table(folder / "data.csv", 3_000_000)
    ours = [BIN / "headrace", "step", "preprocess_table", "--data", data, "--label", "label", "--dataset", "dataset"]
    theirs = [BIN / "python", BASELINES / "script.py", data, "preprocess"]
    return lambda: timed(ours, folder)[0], lambda: timed(theirs, folder)[0]


def batch_prediction(folder: Path) -> tuple[Side, Side]:
    known, data = write_table(folder / "known.csv", 100_000), write_table(folder / "data.csv", 3_000_000)
    model = json.loads(timed(job(known), folder)[1])["outputs"]["model"]
    timed([BIN / "python", BASELINES / "predict_script.py", "fit", known], folder)
    ours = [BIN / "headrace", "step", "predict", "--model", model, "--data", data, "--predictions", "ours.csv"]
    theirs = [BIN / "python", BASELINES / "predict_script.py", "predict", data]
    return lambda: timed(ours, folder)[0], lambda: timed(theirs, folder)[0]


PAIRS = {
    "job": Pair(f"{STANDARD}, cold", "one pandas and Keras script", 2, against_script, "s"),
    "job-kfp": Pair(f"{STANDARD}, cold", "kfp.local, three Python components", 2.5, against_kfp(cached=False), "s"),
    "cached": Pair(f"{STANDARD}, again", "kfp.local with its cache", 1.5, against_kfp(cached=True), "s"),
    "preprocess": Pair("preprocessing 3 million rows", "pandas and scikit-learn", 5, preprocessing, "s"),
    "predict": Pair(
        "predicting 3 million rows, from CSV to CSV", "pandas and Keras' predict", 5, batch_prediction, "s"
    ),
}
