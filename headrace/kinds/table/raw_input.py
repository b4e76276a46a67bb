"""A table model's inputs, and the columns that `predict` keeps."""

from collections.abc import Iterator

import polars as pl

from headrace import events
from headrace.errors import HeadraceError
from headrace.formats.tables.source import TableSource
from headrace.kinds.kind import TensorInfo
from headrace.kinds.table.manifest import TableManifest


def describe_inputs(info: TableManifest, shape: list[int | None]) -> list[TensorInfo]:
    return [
        TensorInfo(
            column=each.name.strip(),
            name=each.input,
            type=each.type,
            dtype=each.dtype if each.type == "number" else "string",
            shape=shape,
            missing="NaN" if each.type == "number" else "",
            derived=info.derive.get(each.name),
        )
        for each in info.features
    ]


def with_kept_columns(source: TableSource, keep: list[str], frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """Predictions after some of their source's columns, which is read a second time, in step with them."""
    names = list(dict.fromkeys(source.find(name, "keep") for name in keep))
    yield from _beside(source, names, frames) if names else frames
    for note in source.new_notes():
        events.note(note)


def _beside(source: TableSource, names: list[str], frames: Iterator[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    batches, held = source.batches(), list[pl.DataFrame]()
    for frame in frames:
        if clashes := [name for name in names if name in frame.columns]:
            raise HeadraceError(f"`keep` names '{clashes[0]}', which is also a column of the predictions.")
        while sum(map(len, held)) < len(frame):
            rows = next(batches).frame
            held.append(pl.DataFrame([rows[name] for name in names]))
        rows = pl.concat(held, how="vertical_relaxed")
        yield rows.head(len(frame)).hstack(frame)
        held = [rows.slice(len(frame))]
