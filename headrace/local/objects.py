"""Data frames and functions that are given as parameters, as files, which is how steps and the cache see them."""

import base64
import io
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, UsageError, shorten
from headrace.graph.model import Graph
from headrace.local.home import Home
from headrace.local.serialization import pickled, stable_fingerprint
from headrace.storage.fingerprint import fingerprint_bytes

_LOADER = """import base64

import cloudpickle

{name} = cloudpickle.loads(base64.b64decode({content!r}))
"""


def as_files(params: Mapping[str, Any], graph: Graph, home: Home) -> dict[str, Any]:
    found = dict(params)
    for name, value in params.items():
        if _library(value) in ("pandas", "polars") and (hasattr(value, "collect") or hasattr(value, "columns")):
            if name in graph.params and name not in graph.uri_params:
                raise UsageError(f"parameter '{name}' is given a data frame, which only one of type uri takes.")
            content = _parquet(value, name)
            found[name] = _keep(home.given(fingerprint_bytes(content)) / f"{name}.parquet", content)
        elif callable(value):
            own = getattr(value, "__name__", "")
            own = own if own.isidentifier() else "function"
            try:
                source = _LOADER.format(name=own, content=base64.b64encode(pickled(value)))
                found[name] = (
                    f"{_keep(home.given(stable_fingerprint(value)) / f'given_{own}.py', source.encode())}:{own}"
                )
            except HeadraceError as error:
                raise UsageError(f"parameter '{name}' {error}") from error
    return found


def _library(value: Any) -> str:
    """By its classes' names, so that neither library need be imported."""
    roots = (each.__module__.partition(".")[0] for each in type(value).__mro__)
    return next((root for root in roots if root in ("pandas", "polars")), "")


def _parquet(frame: Any, name: str) -> bytes:
    file = io.BytesIO()
    try:
        if _library(frame) == "polars":
            frame.lazy().collect().rechunk().write_parquet(file)
            return file.getvalue()
        from pandas.api.types import infer_dtype

        named = [level for level in frame.index.names if level is not None and level not in frame.columns]
        frame = (frame.reset_index(named) if named else frame).rename(columns=str)
        mixed = [column for column, values in frame.items() if infer_dtype(values) in ("mixed", "mixed-integer")]
        scalars = (column for column in mixed if frame[column].map(lambda cell: isinstance(cell, str)).any())
        frame.astype(dict.fromkeys(scalars, "string")).to_parquet(file, index=False)
    except Exception as error:  # each library has errors of its own
        raise UsageError(f"the data frame for '{name}' cannot be stored: {shorten(str(error), 300)}") from error
    return file.getvalue()


def _keep(path: Path, content: bytes) -> str:
    """An equal function may pickle to other bytes, so the first file stays, and the cache sees no change."""
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
            file.write(content)
        os.replace(file.name, path)
    return str(path)
