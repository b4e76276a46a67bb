"""Reading what a platform handed to a compiled step, and working out the step's inputs from it."""

import json
import os
import tempfile
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, shorten
from headrace.graph.component import Component
from headrace.graph.conditions import Condition
from headrace.graph.references import resolve
from headrace.graph.spec import PARAM_TYPES
from headrace.graph.ticks import tick_facts
from headrace.graph.values import ValueType
from headrace.runtime import kubeflow
from headrace.runtime.plan import LONG_DEFAULT, NO_TICK, SOURCE, Plan, read_expression
from headrace.runtime.wire import UNSET, decode
from headrace.storage.archives import unpack

VALUES_FILE = "values.json"
ONE_FILE = ".headrace-file"  # lies beside a file that a platform could only carry as a folder
_SUCCESSES = ("succeeded", "complete", "cached")  # Kubeflow's backend says COMPLETE, and its local runner SUCCEEDED


class Sources:
    """Each is read when first needed: those of a step that was skipped hold nothing."""

    def __init__(self, plan: Plan, flags: dict[str, str], scratch: Path) -> None:
        self._plan = plan
        self._flags = flags
        self._scratch = scratch
        self._read: dict[str, Any] = {}
        self.index = int(float(flags[f"{SOURCE}run_index"])) if f"{SOURCE}run_index" in flags else None
        self.executor: dict[str, Any] = json.loads(flags.get(f"{SOURCE}executor", "{}"))
        self.run = tick_facts(self._tick(), plan.zone)
        self.run["id"] = flags.get(f"{SOURCE}run_id") or os.environ.get("AZUREML_ROOT_RUN_ID", "")
        self.run["status"] = "succeeded" if self._status().lower() in _SUCCESSES else "failed"

    def given(self, component: Component) -> dict[str, Any]:
        """The component's own flags."""
        given: dict[str, Any] = {name: text for name, text in self._flags.items() if "." not in name}
        for name, port in component.inputs.items():
            if name in self._plan.inputs:
                given[name] = self.value(self._plan.inputs[name])
            elif name in given and isinstance(port.type, ValueType):
                given[name] = decode(given[name], port.type, self._plan.target)
            elif name in given:
                given[name] = _artifact(decode(given[name], ValueType(str), self._plan.target))
        if "mounts" in given and "mounts" not in component.inputs:
            given["mounts"] = decode(given["mounts"], ValueType(dict), self._plan.target)
        return given

    def value(self, expression: Any) -> Any:
        return resolve(read_expression(expression), lambda reference: self._source(reference.field))

    def unmet(self) -> Condition | None:
        for expression, operator, literal in self._plan.when:
            condition = Condition(self.value(expression), operator, literal)
            if not condition.holds(condition.value):
                return condition
        return None

    def _source(self, name: str) -> Any:
        if name == "run":
            return {**self.run, "index": self.index}
        if name == "item":
            return self.value(self._plan.items)[self.index]
        how = self._plan.sources[name]
        if name not in self._read:
            self._read[name] = (
                self._read_all(name, how) if how.get("all") else self._read_one(self._flags[SOURCE + name], how)
            )
        found = self._read[name]
        if how.get("pick"):
            return found[self.index]
        if how.get("all") and how["form"] == "values":
            return {key: [each[key] for each in found] for key in found[0]}
        return found

    def _read_all(self, name: str, how: dict[str, Any]) -> list[Any]:
        if SOURCE + name not in self._flags:
            return kubeflow.artifact_paths(self.executor, name)
        text = self._flags[SOURCE + name]
        if self._plan.target == "kfp" and how["form"] != "path":
            return [
                self._read_one(each if isinstance(each, str) else json.dumps(each), how) for each in json.loads(text)
            ]
        turns = sorted(
            (each for each in Path(text).iterdir() if each.name.isdecimal()), key=lambda each: int(each.name)
        )
        if [int(each.name) for each in turns] != list(range(len(turns) or 1)):
            raise HeadraceError(f"{text} does not hold an output for every item.")
        return [self._read_one(str(each), how) for each in turns]

    def _read_one(self, text: str, how: dict[str, Any]) -> Any:
        if how["form"] == "path":
            return _artifact(text)
        if how["form"] == "values":
            return self._values(Path(text))
        if text == LONG_DEFAULT and "default" in how:
            return how["default"]
        if how.get("unset") and text in (f"{UNSET}", f"{UNSET:.1f}"):
            return None
        for fact in ("date", "time") if how.get("ticks") else ():
            text = text.replace(f"${{run.{fact}}}", self.run[fact])
        annotation = PARAM_TYPES.get(how["form"], Any)
        kind = ValueType(annotation | None if how.get("null") else annotation)
        try:
            return kind.parse(decode(text, kind, self._plan.target))
        except ValueError as error:
            raise HeadraceError(f"a parameter {error}") from None

    def _values(self, folder: Path) -> dict[str, Any]:
        """A SageMaker training job leaves them in an archive, in a folder named after the job."""
        unpacked = (unpack(each, Path(tempfile.mkdtemp(dir=self._scratch))) for each in folder.rglob("output.tar.gz"))
        for place in (folder, *unpacked):
            if (place / VALUES_FILE).is_file():
                return dict(json.loads((place / VALUES_FILE).read_bytes()))
        raise HeadraceError(f"{folder} holds no {VALUES_FILE} from the step before.")

    def _tick(self) -> datetime:
        """The schedule's tick; for a run started by hand, its start."""
        texts = (self._flags.get(SOURCE + name, NO_TICK) for name in ("run_time", "run_start"))
        text = next((each for each in texts if each != NO_TICK), None)
        if text == kubeflow.SCHEDULE_TIME:
            events.warn("this Kubeflow gives a run no time, so $run.date and $run.time are those of this step's start.")
        elif text is not None:
            try:
                found = datetime.fromisoformat(text)
            except ValueError:
                raise HeadraceError(
                    f"the run's time is given as '{shorten(text)}', which is not a time such as 2027-03-01T03:00:00Z."
                ) from None
            return found if found.tzinfo else found.replace(tzinfo=UTC)
        return datetime.now(UTC)

    def _status(self) -> str:
        text = self._flags.get(f"{SOURCE}run_status", "")
        return str(json.loads(text).get("state")) if text.startswith("{") else text


def _artifact(location: str) -> str:
    path = Path(location)
    if (path / ONE_FILE).is_file():
        return str(next(each for each in path.iterdir() if not each.name.startswith(".")))
    # Each attempt at a SageMaker training job has a folder of its own, whose archive is empty unless it succeeded.
    archives = [*path.glob("*/output/model.tar.gz")] if path.is_dir() else []
    return str(max(archives, key=lambda each: each.stat().st_size) if archives else location)
