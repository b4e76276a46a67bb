"""One step of a compiled pipeline, in its container: what the platform does not do by itself is done here."""

import json
import os
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, Stopped, UsageError
from headrace.graph.catalog import find_component
from headrace.graph.component import Component
from headrace.graph.model import count_items
from headrace.graph.values import ValueType
from headrace.runtime import kubeflow
from headrace.runtime.bundles import unbundle
from headrace.runtime.flags import read_call
from headrace.runtime.forks import run_forked
from headrace.runtime.plan import DONE, PLAN, SOURCE, VALUES, Plan
from headrace.runtime.run_context import GPUS_VARIABLE, RUN_VARIABLE
from headrace.runtime.secrets import fetch_secrets
from headrace.runtime.sources import ONE_FILE, VALUES_FILE, Sources
from headrace.runtime.standalone import run_standalone
from headrace.runtime.step import artifact_outputs, retry_pause
from headrace.runtime.stopping import stopping_with_parent
from headrace.runtime.wire import REQUIRED, encode
from headrace.runtime.workers import Team, join_kubernetes_job
from headrace.storage.manifest import EMPTY
from headrace.storage.publish import publish, writing_to

PROJECT = Path("/project")  # where `headrace image build` puts a project's files


class CompiledStep:
    def __init__(self, name: str, flags: dict[str, str], scratch: Path) -> None:
        self._name = name
        self._flags = flags
        self._scratch = scratch
        self._plan = plan = Plan.load(flags[PLAN])
        if plan.target == "azureml" and (unset := [flag for flag, text in flags.items() if text == REQUIRED]):
            name = unset[0].removeprefix(f"{SOURCE}params_")
            raise UsageError(f"'{name}' was given no value: set the job's inputs that say {REQUIRED}.")
        if PROJECT.is_dir():  # not every platform keeps the image's working directory
            os.chdir(PROJECT)
        if plan.code:
            unbundle(plan.code, scratch / "code")
        self.component: Component = find_component(name, scratch / "code" if plan.code else Path())
        self._sources = Sources(plan, flags, scratch)

    def run(self) -> Any:
        with stopping_with_parent() if self._sources.executor else nullcontext():
            return self._run()

    def _run(self) -> Any:
        plan, sources = self._plan, self._sources
        if unmet := sources.unmet():
            events.note(f"skipped: the condition {unmet} is false")
            for name in artifact_outputs(self.component):
                self._put(EMPTY, "", self._flags[name])
            # The platform may still repeat a step over this one's result. That step is skipped in its turn.
            self._put(VALUES_FILE, json.dumps({"positions": '["0"]'}), self._flags[VALUES])
            return {}
        os.environ.update(fetch_secrets(plan.secrets) if plan.secrets else {})
        os.environ.update({GPUS_VARIABLE: str(plan.gpus), RUN_VARIABLE: sources.run["id"]})
        join_kubernetes_job()
        if plan.items is None or sources.index is not None:
            return self._attempts(partial(self._run_once, ""), forked=False)
        items, results = sources.value(plan.items), []
        if not count_items(items, self.component.name):
            raise HeadraceError("`for_each` has no items, and a compiled pipeline needs at least one.")
        for sources.index in range(len(items)):
            results.append(self._attempts(partial(self._run_once, f"{sources.index}/"), forked=True))
        return results

    def _attempts(self, work: Callable[[], Any], forked: bool) -> Any:
        plan = self._plan
        if not (forked or plan.retries or plan.timeout):
            return work()
        for attempt in range(1, plan.retries + 1):
            try:
                return run_forked([work], self.component, plan.timeout)[0]
            except Stopped:
                raise
            except HeadraceError as error:
                events.note(f"attempt {attempt} of {plan.retries + 1} failed, trying again: {error}")
                time.sleep(retry_pause(attempt))
        return run_forked([work], self.component, plan.timeout)[0]

    def _run_once(self, subfolder: str) -> dict[str, Any]:
        component, given = self.component, self._sources.given(self.component)
        values = {name: port.type for name, port in component.outputs.items() if isinstance(port.type, ValueType)}
        value_files = {name: given.pop(name) for name in values if name in given}
        given |= {name: given[name] + subfolder for name in artifact_outputs(component) if name in given}
        if "checkpoints" in given and "checkpoints" not in component.inputs:
            given["checkpoints"] += subfolder
        call = read_call(component, given)
        if self._plan.checkpoints:
            call.checkpoints = str(self._sources.value(self._plan.checkpoints))
        if self._plan.launch:
            from headrace.runtime.launcher import launch

            outputs = launch(self._name, component, call, self._plan, self._sources, self._scratch)
        else:
            outputs = run_standalone(component, call, {})
        if not Team.current().is_chief:
            return {}
        for name, target in call.targets.items():
            if outputs[name] != target:
                self._put(ONE_FILE, "", target)
            elif os.path.isdir(target) and not os.listdir(target):
                self._put(EMPTY, "", target)
        for name, path in value_files.items():
            self._put(name, encode(outputs[name], self._plan.target, values[name]), path)
        if VALUES in self._flags:
            found = {name: outputs[name] for name in values}
            # SageMaker reads only plain values from a property file, so a list to repeat over is also given as text.
            as_texts = (
                {"positions": json.dumps(list(map(str, found["result"])))}
                if self._name.endswith("flow:positions")
                else {}
            )
            self._put(VALUES_FILE, json.dumps(found | as_texts), self._flags[VALUES] + subfolder)
        if DONE in self._flags:
            self._put("done", "true", self._flags[DONE])
        if self._sources.executor:
            kubeflow.write_executor_output(self._sources.executor, component, outputs)
        return outputs

    def _put(self, name: str, text: str, target: str) -> None:
        (self._scratch / "written").mkdir(exist_ok=True)
        (self._scratch / "written" / name).write_text(text, encoding="utf-8")
        with writing_to(target):
            publish(self._scratch / "written" / name, target)
