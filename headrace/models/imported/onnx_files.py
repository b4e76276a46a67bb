"""Importing an ONNX file, and running it with ONNX Runtime."""

import os
import shutil
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np
import polars as pl

from headrace import events
from headrace.errors import HeadraceError, listing, shorten
from headrace.kinds.kind import Kind, kind_of
from headrace.models.imported.adapter import AdaptedModel, Adapter, Answers, Hints, chosen_columns
from headrace.models.imported.trials import Sample, fit_adapter, lead, try_inputs
from headrace.models.manifest import ONNX_FOLDER, ModelManifest, parse_training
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
    """Copy an ONNX model into `folder`, and find its adapter by trying it on `sample`."""
    name = _copy(source, folder / ONNX_FOLDER)
    session = _Session(folder / ONNX_FOLDER, "0..1" if pixels == "auto" else pixels)
    columns = hints.columns
    if not columns and len(session.inputs) > 1:
        columns = [spec.name for spec in session.inputs]
    draft = Adapter(settings={}, columns=chosen_columns(columns, kind, sample.batches[0]))
    if pixels == "auto":
        session.pixels = _likeliest_pixels(session, draft, hints, kind, sample)
    draft = draft.model_copy(update={"settings": {"algorithm": "onnx", "model": name, "pixels": session.pixels}})
    adapter = fit_adapter(session.run, draft, hints, kind, sample)
    if adapter.classes and not hints.classes:
        order = [kind.label.classes[position] for position in adapter.classes]
        events.note(f"its outputs are taken for {listing(order, 10)}, in this order (`classes` overrides)")
    if session.scaled_pixels:
        events.note(f"its pixels are taken as {session.pixels} (`pixels` overrides)")
    return adapter


def _likeliest_pixels(session: "_Session", draft: Adapter, hints: Hints, kind: Kind[Any], sample: Sample) -> Pixels:
    """Choose the range of pixels: the usual 0 to 1, unless the model is clearly more often right with another."""
    if kind.inputs()[0].name != "image":
        return "0..1"
    trials = {}
    for pixels in get_args(Pixels):
        session.pixels = pixels
        try:
            (trials[pixels],) = try_inputs(session.run, draft, hints, kind, sample)
        except HeadraceError:  # a range may overflow. Any other fault is reported when the model is tried again
            continue
    if "0..1" not in trials:
        return "0..1"
    # By mistakes and not by loss, since larger inputs make any model surer of itself.
    usual = trials["0..1"]
    better = [pixels for pixels, trial in trials.items() if lead(trial.mistakes, usual.mistakes) > 2]
    best: Pixels = min(better, key=lambda pixels: trials[pixels].losses.mean(), default="0..1")
    return best


def load_onnx(folder: Path, info: ModelManifest) -> AdaptedModel:
    """Load the ONNX model in a model's folder."""
    adapter = parse_training(Adapter, info.training)
    session = _Session(folder / ONNX_FOLDER, adapter.settings["pixels"])
    return AdaptedModel(session.run, adapter, kind_of(info.dataset))


def _copy(source: Path, target: Path) -> str:
    """Copy the graph as model.onnx, with any files beside it that it names for its weights. Return its old name."""
    paths = [path for path in list_files(source)[1] if not is_hidden(Path(path.name))]
    graphs = [path for path in paths if path.suffix.lower() == ".onnx" or len(paths) == 1]
    if len(graphs) != 1:
        names = listing(path.name for path in graphs)
        raise HeadraceError(f"{source} must hold one .onnx file, and has {names or 'none'}.")
    graph = graphs[0]
    target.mkdir()
    content = graph.read_bytes()
    (target / "model.onnx").write_bytes(content)
    for path in paths:
        if path != graph and path.parent == graph.parent and os.fsencode(path.name) in content:
            shutil.copyfile(path, target / path.name)
    return graph.name


class _Session:
    """An ONNX Runtime session that fits its input to the types, layout and batch size that the graph declares."""

    def __init__(self, folder: Path, pixels: Pixels) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        import onnxruntime

        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3  # it warns for each batch where a converter declared two scores and gives one
        try:
            self._session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
        except Exception as error:  # its own errors share no other class
            hint = ""
            if "xternal" in str(error) or ".data" in str(error):
                hint = " If its weights are in a second file, give the folder that holds both."
            raise HeadraceError(f"the ONNX file cannot be loaded: {shorten(str(error), 300)}{hint}") from None
        self.inputs = self._session.get_inputs()
        self.pixels = pixels
        self.scaled_pixels = False  # whether `pixels` has been applied to any input

    def run(self, model_input: Any) -> Answers:
        """Run the graph on a frame of columns or an array of stored features."""
        if isinstance(model_input, pl.DataFrame):
            arrays = self._arrays_from_columns(model_input)
        else:
            arrays = [self._array_from_stored(model_input)]
        if len(arrays) != len(self.inputs):
            raise HeadraceError(f"it has the inputs {listing(spec.name for spec in self.inputs)}.")
        feed = {spec.name: _as_input(array, spec) for spec, array in zip(self.inputs, arrays, strict=True)}
        answers = _read_outputs(self._run_in_batches(feed, len(model_input)))
        is_mask_with_classes_first = answers.scores.ndim == 4 and answers.scores.shape[2:] == model_input.shape[1:3]
        if is_mask_with_classes_first:
            return Answers(np.moveaxis(answers.scores, 1, -1))
        return answers

    def _arrays_from_columns(self, frame: pl.DataFrame) -> list[np.ndarray]:
        """Return an array for each column if the graph has several inputs, and otherwise one for all."""
        columns = [column.cast(pl.String).fill_null("") if column.dtype == pl.Enum else column for column in frame]
        if len(self.inputs) > 1:
            return [column.to_numpy() for column in columns]
        return [pl.DataFrame(columns).to_numpy()]

    def _array_from_stored(self, stored: np.ndarray) -> np.ndarray:
        """Scale any pixels, and move the channels to the front if the graph has them there."""
        wanted = self.inputs[0]
        if stored.dtype == np.uint8 and wanted.type != "tensor(uint8)":
            shift, scale = _SCALINGS[self.pixels]
            stored = (stored.astype(np.float32) - shift) / scale
            self.scaled_pixels = True
        if len(wanted.shape) != 4 or stored.ndim != 4:
            return stored
        channels = stored.shape[3]
        is_channels_first = wanted.shape[1] == channels and wanted.shape[3] != channels
        return np.moveaxis(stored, -1, 1) if is_channels_first else stored

    def _run_in_batches(self, feed: dict[str, np.ndarray], rows: int) -> list[Any]:
        """Run the graph with its fixed batch size, if it has one. PyTorch exports one unless it is told otherwise."""
        shape = self.inputs[0].shape
        batch_size = shape[0] if shape and isinstance(shape[0], int) else rows
        results = []
        for start in range(0, rows, batch_size):
            indices = np.arange(start, start + batch_size) % rows  # the last batch is filled with repeats
            results.append(self._session.run(None, {name: array[indices] for name, array in feed.items()}))
        return [np.concatenate(batches)[:rows] for batches in zip(*results, strict=True)]


def _as_input(array: np.ndarray, wanted: Any) -> np.ndarray:
    """Give an array the input's type and rank. Values are never reordered to fit: that could only be a guess."""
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
    """Tell the scores from any labels. A converted classifier's scores are an array, or a mapping for each row."""
    mappings = next((output for output in outputs if isinstance(output.flat[0], dict)), None)
    arrays = [output for output in outputs if output is not mappings]
    labels = next((array for array in arrays if array.dtype.kind != "f" and array.size == len(array)), None)
    if mappings is not None:
        scores = np.array([list(row.values()) for row in mappings])
        return Answers(scores, labels, classes=list(mappings[0]))
    float_arrays = [array for array in arrays if array.dtype.kind == "f"]
    if len(float_arrays) != 1:
        raise HeadraceError(f"it must have one output of scores or values, and has {len(float_arrays)}.")
    return Answers(float_arrays[0], labels)
