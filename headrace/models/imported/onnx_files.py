"""An ONNX file, run by ONNX Runtime."""

import os
import shutil
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, listing, shorten
from headrace.kinds.kind import Kind
from headrace.kinds.loading import kind_of
from headrace.models.imported.adapter import Adapter, Answers, Hints, Predictor, chosen_columns
from headrace.models.imported.algorithms import ONNX_FOLDER
from headrace.models.imported.trials import Sample, fit_adapter, lead, try_inputs
from headrace.models.manifest import ModelManifest
from headrace.storage.files import is_hidden, list_files

Pixels = Literal["0..1", "0..255", "-1..1", "imagenet"]
# What is subtracted from pixels of 0 to 255, and what they are then divided by.
_SCALINGS: dict[str, tuple[Any, Any]] = {
    "0..1": (0, 255),
    "0..255": (0, 1),
    "-1..1": (127.5, 127.5),
    "imagenet": (np.array([0.485, 0.456, 0.406]) * 255, np.array([0.229, 0.224, 0.225]) * 255),
}
_TYPES = {"float": np.float32, "double": np.float64, "string": object}


def save_onnx(
    source: Path, folder: Path, kind: Kind[Any], sample: Sample, hints: Hints, pixels: Pixels | Literal["auto"]
) -> Adapter:
    name = _copy(source, folder / ONNX_FOLDER)
    session = _Session(folder / ONNX_FOLDER, "0..1" if pixels == "auto" else pixels)
    columns = hints.columns or ([each.name for each in session.inputs] if len(session.inputs) > 1 else [])
    start = Adapter(settings={}, columns=chosen_columns(columns, kind, sample.batches[0]))
    if pixels == "auto":
        session.pixels = _likeliest_pixels(session, start, hints, kind, sample)
    start = start.model_copy(update={"settings": {"algorithm": "onnx", "model": name, "pixels": session.pixels}})
    adapter = fit_adapter(session.run, start, hints, kind, sample)
    if adapter.classes and not hints.classes:
        order = [kind.label.classes[position] for position in adapter.classes]
        events.note(f"its outputs are taken for {listing(order, 10)}, in this order (`classes` overrides)")
    if session.scaled_pixels:
        events.note(f"its pixels are taken as {session.pixels} (`pixels` overrides)")
    return adapter


def _likeliest_pixels(session: "_Session", start: Adapter, hints: Hints, kind: Kind[Any], sample: Sample) -> Pixels:
    """The usual range, 0 to 1, unless the model is clearly more often right with another."""
    if kind.inputs()[0].name != "image":
        return "0..1"
    trials = {}
    for pixels in get_args(Pixels):
        session.pixels = pixels
        try:
            (trials[pixels],) = try_inputs(session.run, start, hints, kind, sample)
        except HeadraceError:  # a range may overflow. Any other fault is reported when the model is tried again
            continue
    if "0..1" not in trials:
        return "0..1"
    # By mistakes and not by loss, since larger inputs make any model surer of itself.
    usual = trials["0..1"]
    better = [pixels for pixels, trial in trials.items() if lead(trial.mistakes, usual.mistakes) > 2]
    best: Pixels = min(better, key=lambda pixels: trials[pixels].losses.mean(), default="0..1")
    return best


def load_onnx(folder: Path, info: ModelManifest) -> Predictor:
    adapter = Adapter.parse(info.training.dump(), "the model's manifest")
    return Predictor(_Session(folder / ONNX_FOLDER, adapter.settings["pixels"]).run, adapter, kind_of(info.dataset))


def _copy(source: Path, target: Path) -> str:
    """The graph as model.onnx, and from a folder also the files that hold a large graph's weights."""
    paths = [path for path in list_files(source)[1] if not is_hidden(Path(path.name))]
    graphs = [path for path in paths if path.suffix.lower() == ".onnx" or len(paths) == 1]
    if len(graphs) != 1:
        raise HeadraceError(
            f"{source} must hold one .onnx file, and has {listing(each.name for each in graphs) or 'none'}."
        )
    target.mkdir()
    content = graphs[0].read_bytes()
    (target / "model.onnx").write_bytes(content)
    for path in paths:
        if path != graphs[0] and path.parent == graphs[0].parent and os.fsencode(path.name) in content:
            shutil.copyfile(path, target / path.name)
    return graphs[0].name


class _Session:
    def __init__(self, folder: Path, pixels: Pixels) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # it warns for each batch where a converter declared two scores and gives one
        try:
            self._session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        except Exception as error:  # its own errors share no other class
            hint = (
                " If its weights are in a second file, give the folder that holds both."
                if "xternal" in str(error) or ".data" in str(error)
                else ""
            )
            raise HeadraceError(f"the ONNX file cannot be loaded: {shorten(str(error), 300)}{hint}") from None
        self.inputs = self._session.get_inputs()
        self.pixels = pixels
        self.scaled_pixels = False

    def run(self, given: Any) -> Answers:
        if not isinstance(given, pl.DataFrame):
            arrays = [self._laid_out(given)]
        else:
            columns = [each.cast(pl.String).fill_null("") if each.dtype == pl.Enum else each for each in given]
            arrays = (
                [each.to_numpy() for each in columns] if len(self.inputs) > 1 else [pl.DataFrame(columns).to_numpy()]
            )
        if len(arrays) != len(self.inputs):
            raise HeadraceError(f"it has the inputs {listing(each.name for each in self.inputs)}.")
        feed = {each.name: _fitted(array, each) for each, array in zip(self.inputs, arrays, strict=True)}
        answers = _read_outputs(self._in_batches(feed, len(given)))
        if answers.scores.ndim == 4 and answers.scores.shape[2:] == given.shape[1:3]:  # masks, with classes first
            return Answers(np.moveaxis(answers.scores, 1, -1))
        return answers

    def _laid_out(self, stored: np.ndarray) -> np.ndarray:
        wanted = self.inputs[0]
        if stored.dtype == np.uint8 and wanted.type != "tensor(uint8)":
            shift, scale = _SCALINGS[self.pixels]
            stored, self.scaled_pixels = (stored.astype(np.float32) - shift) / scale, True
        is_channels_first = (
            len(wanted.shape) == stored.ndim == 4 and wanted.shape[1] == stored.shape[3] != wanted.shape[3]
        )
        return np.moveaxis(stored, -1, 1) if is_channels_first else stored

    def _in_batches(self, feed: dict[str, np.ndarray], rows: int) -> list[Any]:
        """PyTorch exports a fixed batch size unless it is told otherwise."""
        size = self.inputs[0].shape[0] if self.inputs[0].shape and isinstance(self.inputs[0].shape[0], int) else rows
        pieces = [
            self._session.run(None, {name: each[np.arange(start, start + size) % rows] for name, each in feed.items()})
            for start in range(0, rows, size)
        ]
        return [np.concatenate(each)[:rows] for each in zip(*pieces, strict=True)]


def _fitted(array: np.ndarray, wanted: Any) -> np.ndarray:
    """In the input's type and rank. Values are never reordered to fit: that could only be a guess."""
    name = wanted.type.removeprefix("tensor(").removesuffix(")")
    if name.startswith(("int", "uint", "bool")) and array.dtype.kind == "f" and (array % 1 != 0).any():
        raise HeadraceError(f"its input '{wanted.name}' takes whole numbers, and the data has a fraction or a gap.")
    array = array.astype(_TYPES.get(name, name))
    if len(wanted.shape) == 2:
        return array.reshape(len(array), -1)
    if len(wanted.shape) == array.ndim + 1 and 1 in (wanted.shape[1], wanted.shape[-1]):  # an axis for one channel
        return np.expand_dims(array, 1 if wanted.shape[1] == 1 else -1)
    return array


def _read_outputs(outputs: list[np.ndarray]) -> Answers:
    """A converted classifier gives its labels, and its scores as an array or as a mapping for each row."""
    mappings = next((each for each in outputs if isinstance(each.flat[0], dict)), None)
    arrays = [each for each in outputs if each is not mappings]
    labels = next((each for each in arrays if each.dtype.kind != "f" and each.size == len(each)), None)
    if mappings is not None:
        return Answers(np.array([list(row.values()) for row in mappings]), labels, list(mappings[0]))
    if len(scores := [each for each in arrays if each.dtype.kind == "f"]) != 1:
        raise HeadraceError(f"it must have one output of scores or values, and has {len(scores)}.")
    return Answers(scores[0], labels)
