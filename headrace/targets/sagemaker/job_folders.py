"""What processing and training jobs put under /opt/ml, as flags for a step. Flags that the user gave always win."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

from headrace.errors import HeadraceError, UsageError, listing
from headrace.graph.artifacts import Dataset
from headrace.graph.component import Component
from headrace.graph.values import Text, as_text
from headrace.runtime.contract import opt_ml
from headrace.runtime.plan import PLAN, pair_compiled_flags
from headrace.runtime.step import artifact_inputs, artifact_outputs
from headrace.runtime.workers import PORT, join_hosts
from headrace.storage.files import natural_order
from headrace.storage.manifest import MANIFEST_COPY, SERVING_COPY

SPLIT_NAMES = {"train": ("train", "training"), "validation": ("validation", "val", "eval"), "test": ("test",)}


class ProcessingJob:
    """The folders of a processing job. They go by their names in the job, or else by the usual ones."""

    def __init__(self) -> None:
        self._root = opt_ml() / "processing"
        config = read_json(opt_ml() / "config" / "processingjobconfig.json")
        inputs = config.get("ProcessingInputs") or []
        outputs = (config.get("ProcessingOutputConfig") or {}).get("Outputs") or []
        self._inputs = _local_paths(inputs, "InputName", "S3Input")
        self._outputs = _local_paths(outputs, "OutputName", "S3Output")
        self._configured = bool(config)

    def defaults(self, component: Component, given: dict[str, str]) -> dict[str, str]:
        """Give a flag for each of the component's inputs and outputs that the job has a folder for."""
        if not self._root.is_dir():
            return {}
        paths = self._input_paths(component) | self._output_paths(component, given)
        # Every output of a job is a folder, also one that holds a single file.
        return {name: f"{path}/" if name in component.outputs else str(path) for name, path in paths.items() if path}

    def split_outputs(self, component: Component, given: dict[str, str]) -> dict[str, Path]:
        """Give the job's outputs that each take one split of a dataset."""
        if Dataset not in artifact_outputs(component).values() or ("dataset" in given and not self._configured):
            return {}
        paths = {split: self._output(split) for split in SPLIT_NAMES}
        return {split: path for split, path in paths.items() if path}

    def _input_paths(self, component: Component) -> dict[str, Path | None]:
        inputs = artifact_inputs(component)
        required = [name for name in inputs if component.inputs[name].required]
        spare = [path for name, path in self._inputs.items() if name not in ("code", "entrypoint", *inputs)]
        paths = {}
        for name in inputs:
            usual = [self._root / "input" / name, self._root / name]
            if required == [name]:  # the only input takes the job's data, whatever that is named
                usual += spare if len(spare) == 1 else []
                usual.append(self._root / "input")
            paths[name] = self._inputs.get(name) or next((path for path in usual if path.exists()), None)
        return paths

    def _output_paths(self, component: Component, given: dict[str, str]) -> dict[str, Path | None]:
        paths = {name: self._output(name) for name in component.outputs}
        artifacts = artifact_outputs(component)
        if any(paths[name] or name in given for name in artifacts) or self.split_outputs(component, given):
            return paths
        # No artifact has a folder of its own, so they share one.
        spare = [path for name, path in self._outputs.items() if name not in component.outputs]
        common = spare[0] if len(spare) == 1 else self._root / "output"
        return paths | {name: common if len(artifacts) == 1 else common / name for name in artifacts}

    def _output(self, name: str) -> Path | None:
        if self._configured:
            return self._outputs.get(name) or next((path for path in self._outputs.values() if path.name == name), None)
        return self._root / name if (self._root / name).is_dir() else None


def training_job() -> tuple[str, dict[str, str]]:
    """Join a training job's workers. Give the component that it names, by default `train`, and its flags."""
    if not (opt_ml() / "input").is_dir():
        raise UsageError(
            f"`headrace train` is what a SageMaker training job calls, and there is no {opt_ml() / 'input'} here. "
            "Use `headrace run` or `headrace step train`."
        )
    given = read_json(opt_ml() / "input" / "config" / "hyperparameters.json")
    _join_instances()
    if PLAN in given:  # compiled, so each text is exact; one that is too long goes on in NAME#2, NAME#3 and so on
        words = [
            word for key in sorted(given, key=natural_order) for word in (f"--{key.partition('#')[0]}", given[key])
        ]
        compiled = pair_compiled_flags(words)
        compiled = {key: text for key, text in compiled.items() if not key.startswith(("sagemaker_", "_"))}
        return compiled.pop("headrace.component"), compiled
    flags: dict[str, str] = {
        name.replace("-", "_"): Text(_unquoted(value))
        for name, value in given.items()
        if not name.startswith(("sagemaker_", "_"))
    }
    if "model" in flags:  # as on the stock pipelines; the output's place is fixed
        flags["model_fn"] = flags.pop("model")
    return flags.pop("component", "train"), flags


def _join_instances() -> None:
    """Make this process one worker of a training job that has several instances."""
    resources = read_json(opt_ml() / "input" / "config" / "resourceconfig.json")
    hosts = sorted(resources.get("hosts", []), key=natural_order)
    if len(hosts) < 2:
        return
    join_hosts([f"{host}:{PORT}" for host in hosts], hosts.index(resources["current_host"]))
    interface = resources.get("network_interface_name")
    if interface:  # an instance has several, and the one that NCCL would pick may not reach the others
        os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)


def training_paths(component: Component, scratch: Path) -> dict[str, str]:
    """Give a training job's paths as flags: channels, /opt/ml/model, and /opt/ml/output/data for other outputs."""
    root = opt_ml()
    channels = {path.name: path for path in sorted((root / "input" / "data").glob("*")) if path.is_dir()}
    paths = {name: f"{root / 'output' / 'data' / name}" for name in component.outputs}
    if "model" in paths:
        paths["model"] = str(root / "model")
    for name, kind in artifact_inputs(component).items():
        if name not in channels and not component.inputs[name].required:
            continue
        by_split = kind is Dataset and any((path / MANIFEST_COPY).is_file() for path in channels.values())
        if name in channels or (len(channels) == 1 and not by_split):
            paths[name] = str(channels.get(name) or next(iter(channels.values())))
        elif by_split:
            for split, names in SPLIT_NAMES.items():
                channel = next((channels[alias] for alias in names if alias in channels), None)
                if channel:
                    (scratch / split).symlink_to(channel)
            paths[name] = str(scratch)
        else:
            raise UsageError(
                f"{component.name} needs a channel '{name}', and the job has {listing(channels) or 'none'}."
            )
    if (root / "checkpoints").is_dir():  # the job has a CheckpointConfig
        paths["checkpoints"] = str(root / "checkpoints")
    return paths


def _unquoted(value: Any) -> str:
    """Hyperparameters are strings, which some versions of the SDK encode as JSON once more."""
    text = as_text(value)
    if len(text) > 1 and text[0] == text[-1] == '"':
        try:
            return str(json.loads(text))
        except ValueError:
            pass
    return "null" if text == "None" else text


def _local_paths(entries: list[dict[str, Any]], name_key: str, s3_key: str) -> dict[str, Path]:
    return {entry[name_key]: _moved(entry[s3_key]["LocalPath"]) for entry in entries if entry.get(s3_key)}


def _moved(path: str) -> Path:
    return opt_ml() / Path(path).relative_to("/opt/ml") if Path(path).is_relative_to("/opt/ml") else Path(path)


def read_json(path: Path) -> dict[str, Any]:
    """Read one of a job's configuration files. One that is absent counts as empty."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError):
        raise HeadraceError(f"{path} is not a JSON object.") from None


def add_serving_copy() -> None:
    """Copy the SavedModel to a folder that is named by a number, where SageMaker's TensorFlow Serving looks."""
    model = opt_ml() / "model"
    if (model / "saved_model" / "saved_model.pb").is_file():
        shutil.copytree(model / "saved_model", model / SERVING_COPY, dirs_exist_ok=True)
