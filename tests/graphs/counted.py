"""Components that leave a line in the folder `state` each time they compute, and whose files differ each time."""

import time
from pathlib import Path

import headrace
from headrace import ArrayManifest, Data, File, Folder, Input, Output, component


def count(state, name):
    with Path(state, "computed").open("a") as computed:
        computed.write(f"{name}\n")


@component
def stamp(state: str, name: str, data: Input[Data], made: Output[Folder], empty: Output[Folder]) -> str:
    count(state, name)
    text = (data if data.is_file() else next(data.iterdir())).read_text()
    (made / "deep").mkdir()
    (made / "deep/text").write_text(text)
    (made / "time").write_text(str(time.time_ns()))
    headrace.warn(f"{name} is stamped")
    headrace.summarize(f"{len(text)} letters")
    headrace.report_shapes(text=(len(text),))
    return text


@component
def repeat(state: str, made: Input[Folder], times: int, file: Output[Data], listing: Output[ArrayManifest]) -> None:
    count(state, f"repeat {times}")
    file.write_text((made / "deep/text").read_text() * times + f" at {time.time_ns()}")
    (listing.parent / "a.npy").write_text("an array")
    listing.write_text("a.npy")


@component
def pack(state: str, made: Input[Folder], empty: Input[Folder], file: Output[File]) -> int:
    count(state, "pack")
    file.write_text((made / "time").read_text())
    return len(list(empty.iterdir()))


@component(cache=False)
def show(state: str, files: list[Input[Data]], listings: list[Input[ArrayManifest]], more: list[str | int]) -> None:
    arrays = [(each.parent / each.read_text()).read_text() for each in listings]
    Path(state, "shown").write_text(repr([*(each.read_text() for each in files), *arrays, *more]))
