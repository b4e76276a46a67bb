"""Running a pipeline from Python, where a parameter may also be a data frame or a function."""

import base64
import io
import os
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, UsageError, shorten
from headrace.graph.binding import Binding
from headrace.graph.model import Graph
from headrace.graph.pipeline import Pipeline
from headrace.local.delivery import OutputLocation
from headrace.local.display import Display, printable
from headrace.local.history import Home
from headrace.local.runner import Options, Runner
from headrace.local.step_code import pickled, stable_fingerprint
from headrace.local.tracking import describe, log_run
from headrace.runtime.records import RunRecord
from headrace.runtime.tracking import checked_server
from headrace.storage.fingerprint import fingerprint_bytes

_LOADER = """import base64

import cloudpickle

{name} = cloudpickle.loads(base64.b64decode({content!r}))
"""


class RunFailed(HeadraceError):
    """A step failed. `run` holds each step's status, and the outputs that were made."""

    def __init__(self, run: RunRecord) -> None:
        self.run = run
        failures = (f"step '{step.name}' failed: {step.error}" for step in run.steps.values() if step.error)
        super().__init__(run.error or "\n".join(failures))


def run(
    pipeline: Pipeline | str | os.PathLike[str],
    params: Mapping[str, Any] | None = None,
    *,
    cache: bool = True,
    jobs: int | None = None,
    containers: bool = False,
    image: str | None = None,
    output: OutputLocation | Mapping[str, OutputLocation] | None = None,
    home: str | os.PathLike[str] | None = None,
    quiet: bool = False,
    mlflow: str | None = None,
) -> RunRecord:
    """Run a pipeline on this machine, and return the result. If a step fails, it raises `RunFailed`.

    Args:
        pipeline: A `Pipeline`, a file, or a stock pipeline's name.
        params: Values by name. A pandas or Polars frame may stand for a table's file, and a function for
            `FILE.py:FUNCTION`.
        cache: False runs every step again.
        jobs: How many steps run at once. By default one for each core, and at least 4.
        containers: Whether each step runs in its image, with podman or Docker.
        image: The image for steps that name none.
        output: A path or a bucket location to copy all outputs to, or a mapping with one for each output to copy.
        home: The folder of the history, the cache and the artifacts. By default `HEADRACE_HOME`, or `.headrace`.
        quiet: True shows no progress.
        mlflow: The URI of a tracking server to log the run to.
    """
    server = None if mlflow is None else checked_server(mlflow)
    if not isinstance(pipeline, Pipeline):
        pipeline = Pipeline.load(pipeline)
    graph = pipeline.check()
    binding = Binding(graph, _as_files(params or {}, graph, Home(home)), pipeline.base)
    record = Runner(binding, Home(home), Display(quiet), Options(cache, jobs, containers, image, output)).run()
    if server:
        logged = log_run(server, record, binding, Home(home))
        if logged.warning or not quiet:
            print(printable("\n".join(describe(logged))), file=sys.stderr)
    if record.status == "interrupted":
        raise KeyboardInterrupt
    if record.status == "failed":
        raise RunFailed(record)
    return record


def _as_files(params: Mapping[str, Any], graph: Graph, home: Home) -> dict[str, Any]:
    """Store each parameter that is a data frame or a function as a file, which is how steps and the cache see it."""
    values = dict(params)
    for name, value in params.items():
        if _library(value) in ("pandas", "polars") and (hasattr(value, "collect") or hasattr(value, "columns")):
            if name in graph.params and name not in graph.uri_params:
                raise UsageError(f"parameter '{name}' is given a data frame, which only one of type uri takes.")
            content = _parquet(value, name)
            values[name] = _keep(home.given(fingerprint_bytes(content)) / f"{name}.parquet", content)
        elif callable(value):
            try:
                values[name] = _keep_function(value, home)
            except HeadraceError as error:
                raise UsageError(f"parameter '{name}' {error}") from error
    return values


def _keep_function(function: Any, home: Home) -> str:
    """Write a Python file that unpickles a function, and return it as FILE.py:FUNCTION."""
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        name = "function"
    source = _LOADER.format(name=name, content=base64.b64encode(pickled(function)))
    file = _keep(home.given(stable_fingerprint(function)) / f"given_{name}.py", source.encode())
    return f"{file}:{name}"


def _library(value: Any) -> str:
    """Say whether a value is from pandas or Polars, by its classes' names, so that neither need be imported."""
    roots = (cls.__module__.partition(".")[0] for cls in type(value).__mro__)
    return next((root for root in roots if root in ("pandas", "polars")), "")


def _parquet(frame: Any, name: str) -> bytes:
    """Write a pandas or Polars frame as Parquet. `name` is its parameter's."""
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
    """Write a file unless it exists. An equal function may pickle to other bytes, and the cache must see no change."""
    if not path.is_file():
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".", delete=False) as file:
            file.write(content)
        os.replace(file.name, path)
    return str(path)
