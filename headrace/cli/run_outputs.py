"""Copying a past run's outputs into a folder, from the local history or from a platform."""

import os
import re
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from headrace.cli.output import outputs_by_step
from headrace.errors import HeadraceError, UsageError, listing, suggest
from headrace.graph.artifacts import ArrayManifest
from headrace.graph.values import as_text
from headrace.runtime.records import Download, RunRecord, StepRecord
from headrace.storage.manifest import MANIFEST
from headrace.storage.protection import Protected, Written, refuse_overwrites
from headrace.storage.publish import publish
from headrace.targets.client import explained


def fetch_outputs(run: RunRecord, wanted: Sequence[str], folder: Path, replace: bool) -> dict[str, Path]:
    """Copy outputs into a folder, and return where each went. Nothing appears there unless all of them arrived."""
    outputs = _choose(run, wanted)
    downloads = _downloads(run)
    names = {name: _file_name(name) for name in outputs}
    _refuse_harm(run, {name: folder / names[name] for name in outputs}, replace)
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=folder) as scratch:
        arrived: dict[str, Path] = {}
        for name, value in outputs.items():
            try:
                arrived[name] = _bring(value, downloads, Path(tempfile.mkdtemp(dir=scratch)))
            except Exception as error:
                where = f" from {value}" if isinstance(value, str) else ""
                raise HeadraceError(f"cannot fetch '{name}'{where}: {explained(error)}") from error
        places = {name: folder / (names[name] + _extension(path)) for name, path in arrived.items()}
        if len(set(places.values())) < len(places):
            raise UsageError(f"two of {listing(places)} would get the same file name. Fetch them one at a time.")
        _refuse_harm(run, places, replace)
        for name, place in places.items():
            _put(arrived[name], place, Path(scratch))
    return places


def _choose(run: RunRecord, wanted: Sequence[str]) -> dict[str, Any]:
    """Pick outputs by name, or else all of the pipeline's.

    A name is the pipeline's, STEP.OUTPUT, or a step's name for an output that no other step has.
    """
    published = run.outputs
    by_step = outputs_by_step(run)
    without_turns = {name: value for name, value in by_step.items() if "]." not in name}  # their step has them all
    if not wanted:
        everything = published if run.sources else without_turns
        if not everything:
            raise HeadraceError(f"run {run.id} has no outputs{' yet' if run.status == 'running' else ''}.")
        return everything
    chosen = {}
    for name in wanted:
        fitting = [full_name for full_name in without_turns if full_name.rpartition(".")[2] == name]
        if name in published:
            chosen[name] = published[name]
        elif name in by_step:
            chosen[name] = by_step[name]
        elif name in run.sources or name.rpartition(".")[0] in run.steps:
            raise _absent(run, name)
        elif len(fitting) > 1:
            raise UsageError(f"several steps have an output '{name}'. Name one of {listing(fitting)}.")
        elif fitting:
            chosen[name] = by_step[fitting[0]]
        else:
            near = suggest(name, [*published, *without_turns], "It has")
            raise UsageError(f"run {run.id} has no output '{name}'.{near}")
    return chosen


def _absent(run: RunRecord, name: str) -> HeadraceError:
    """Make the error for an output that the pipeline or a step declares, and the run does not have."""
    source, output = run.sources[name][:2] if name in run.sources else name.rsplit(".", 1)
    step = run.steps.get(source)
    if step and step.status not in ("ran", "cached"):
        state = {"failed": "failed", "skipped": "was skipped"}.get(step.status, "has not ended")
        return HeadraceError(f"run {run.id} has no '{name}': step '{source}' {state}.")
    if name in run.sources:
        return HeadraceError(f"'{name}' of run {run.id} is not known: step '{source}' does not give it.")
    return UsageError(
        f"step '{source}' has no output '{output}'.{suggest(output, step.outputs if step else (), 'It has')}"
    )


def _downloads(run: RunRecord) -> dict[str, Download]:
    """Give the function that fetches each of a run's artifacts, by the artifact's location."""
    downloads: dict[str, Download] = {}
    for step in run.steps.values():
        downloads |= step.downloads
        for name in step.fingerprints:  # the artifacts that lie on this machine
            location = step.outputs[name]
            downloads[location] = partial(_copy, step, Path(location))
    return downloads


def _copy(step: StepRecord, source: Path, folder: Path) -> Path:
    """Copy an artifact that lies on this machine into a folder, and return the copy."""
    if not source.exists():
        raise HeadraceError("it has been deleted.")
    if source.is_dir():
        return Path(shutil.copytree(source, folder / "output"))
    # A list of arrays lies beside the files that it names, which are no output by themselves.
    artifacts = {Path(step.outputs[name]) for name in step.fingerprints}
    beside = source.parent.rglob(f"*{ArrayManifest.companions}")
    arrays = [path for path in beside if artifacts.isdisjoint([path, *path.parents])]
    if not arrays:
        return Path(shutil.copyfile(source, folder / source.name))
    for path in (source, *arrays):
        publish(path, str(folder / "output" / path.relative_to(source.parent)))
    return folder / "output"


def _bring(value: Any, downloads: Mapping[str, Download], scratch: Path) -> Path:
    """Fetch one output into `scratch`. A value becomes a file, and a repeated step's artifacts one folder."""

    def is_artifact(item: Any) -> bool:
        return isinstance(item, str) and item in downloads

    if is_artifact(value):
        return downloads[value](scratch)
    if value and isinstance(value, list) and all(map(is_artifact, value)):
        folder = scratch / "items"
        folder.mkdir()
        for number, location in enumerate(value):
            path = downloads[location](Path(tempfile.mkdtemp(dir=scratch)))
            path.rename(folder / f"{number}{_extension(path)}")
        return folder
    path = scratch / ("value.txt" if isinstance(value, str) else "value.json")
    path.write_text(as_text(value), encoding="utf-8", errors="replace")
    return path


def _put(source: Path, place: Path, scratch: Path) -> None:
    """Move a fetched output into place.

    A link is replaced and not followed. Over an earlier artifact, the user's own files in its folder stay.
    """
    if source.is_dir() and not place.is_symlink() and (place / MANIFEST).is_file():
        publish(source, str(place), move=True)
        return
    if os.path.lexists(place) and (source.is_dir() or place.is_dir()):
        place.rename(Path(tempfile.mkdtemp(dir=scratch), "replaced"))
    source.replace(place)


def _extension(path: Path) -> str:
    return path.suffix if path.is_file() and re.fullmatch(r"\.\w+", path.suffix) else ""


def _file_name(output: str) -> str:
    """Write train[0].model as train.0.model."""
    name = output.replace("[", ".").replace("]", "")
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise HeadraceError(f"the run names an output '{output}', which cannot be a file's name.")
    return name


def _refuse_harm(run: RunRecord, places: Mapping[str, Path], replace: bool) -> None:
    """Refuse to replace what exists. Not even `replace` allows a registry, or what a parameter of the run names."""
    inputs = [
        Protected(f"the run's parameter '{name}'", value)
        for name, value in run.params.items()
        if isinstance(value, str) and value.strip("./") and os.path.exists(value)
    ]
    for name, place in places.items():
        refuse_overwrites([Written(name, str(place), place.is_dir(), may_hold=False)], inputs)
    taken = [place for place in places.values() if os.path.lexists(place)]
    if taken and not replace:
        verb = "exists" if len(taken) == 1 else "exist"
        raise UsageError(f"{listing(taken)} already {verb}. Name another folder, or give --replace.")
