"""The standard job as one pandas and Keras script: python script.py DATA [preprocess]"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.metrics import accuracy_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler


def make_encoder() -> Any:
    return make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), make_column_selector(dtype_include="number")),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False, dtype=np.float32),
            make_column_selector(dtype_exclude="number"),
        ),
    )


def make_model(shape: tuple[int, ...]) -> Any:
    import keras

    layers = [keras.layers.Dense(128, "relu"), keras.layers.Dense(64, "relu"), keras.layers.Dense(1, "sigmoid")]
    model = keras.Sequential([keras.Input(shape), *layers])
    model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
    return model


def preprocess(data: str, folder: Path) -> None:
    frame = pd.read_csv(data)
    rest, test = train_test_split(frame, test_size=0.2, random_state=0, stratify=frame.label)
    training, validation = train_test_split(rest, test_size=0.125, random_state=0, stratify=rest.label)
    encoder = make_encoder()
    for name, part in (("train", training), ("validation", validation), ("test", test)):
        transform = encoder.fit_transform if name == "train" else encoder.transform
        np.savez(folder / name, x=transform(part.drop(columns="label")).astype(np.float32), y=part.label.to_numpy())
    test[["c0"]].to_parquet(folder / "slices.parquet")


def train(folder: Path) -> object:
    training, validation = np.load(folder / "train.npz"), np.load(folder / "validation.npz")
    model = make_model(training["x"].shape[1:])
    model.fit(training["x"], training["y"], 256, 3, verbose=0, validation_data=(validation["x"], validation["y"]))
    model.export(folder / "saved_model", verbose=False)
    return model


def evaluate(folder: Path, chances: np.ndarray) -> None:
    def scores(part: pd.DataFrame) -> pd.Series:
        return pd.Series({"auc": roc_auc_score(part.y, part.p), "accuracy": accuracy_score(part.y, part.p > 0.5)})

    frame = pd.read_parquet(folder / "slices.parquet").assign(y=np.load(folder / "test.npz")["y"], p=chances.ravel())
    (folder / "report.html").write_text(frame.groupby("c0")[["y", "p"]].apply(scores).to_html())
    (folder / "metrics.json").write_text(json.dumps(scores(frame).to_dict()))


if __name__ == "__main__":
    preprocess(sys.argv[1], Path())
    if len(sys.argv) == 2:
        evaluate(Path(), train(Path()).predict(np.load("test.npz")["x"], batch_size=4_096, verbose=0))
