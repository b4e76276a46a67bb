"""Components for the small graphs. Each run leaves what it saw in the folder `state`."""

import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from wording import shout

from headrace import ArrayManifest, Data, File, Folder, HeadraceError, Input, Output, component


class Scores(NamedTuple):
    auc: float
    good: bool
    metrics: dict[str, float]
    names: list[str]


@component(cache=False)
def record(state: str, name: str, value: Any = None) -> None:
    Path(state, f"{name}.json").write_text(json.dumps(value))


@component
def score(given: float) -> Scores:
    return Scores(given, given > 0.5, {"auc": given}, ["b", "a $(x)", "c"])


@component
def same(text: str) -> str:
    return text


@component
def write(text: str, file: Output[Data], times: int = 1) -> int:
    file.write_text(shout(text) * times)
    return file.stat().st_size


@component
def read(file: Input[Data]) -> str:
    return file.read_text()


@component
def join(files: list[Input[Data]], joined: Output[File]) -> str:
    joined.write_text("|".join(each.read_text() for each in files))
    return joined.read_text()


@component(cache=False)
def flaky(state: str, hang: bool = False) -> int:
    with Path(state, "attempts").open("a") as attempts:
        attempts.write(".")
    if (number := len(Path(state, "attempts").read_text())) == 1:
        time.sleep(600 if hang else 0)
        raise ValueError("not this time")
    return number


@component
def check(word: str) -> None:
    if len(word) > 1:
        raise HeadraceError(f"cannot use {word}")


@component
def variable(name: str) -> str:
    return os.environ[name]


@component
def nothing(folder: Output[Folder], tag: str = "") -> None:
    pass


@component
def names(folder: Input[Folder]) -> list[str]:
    return sorted(os.listdir(folder))


@component
def list_arrays(listing: Output[ArrayManifest]) -> None:
    (listing.parent / "clips").mkdir()
    (listing.parent / "clips/a.npy").write_text("an array")
    listing.write_text("clips/a.npy")


@component
def read_arrays(listing: Input[ArrayManifest]) -> str:
    return (listing.parent / listing.read_text()).read_text()
