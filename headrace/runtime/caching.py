"""A compiled step with the profile's `cache`. A result is delivered in one way, whether it is fetched or computed."""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError
from headrace.graph.component import Component
from headrace.graph.masking import step_masker
from headrace.graph.values import ValueType
from headrace.runtime.cache_entries import Entries, Result
from headrace.runtime.cache_key import cache_key, input_content, step_identity
from headrace.runtime.flags import Call
from headrace.runtime.listening import listening
from headrace.runtime.messages import read_message, restore_message
from headrace.runtime.plan import Plan
from headrace.runtime.reads import Reads
from headrace.runtime.reporting import only_a_warning
from headrace.runtime.staging import pin_models, stage_inputs
from headrace.runtime.step import artifact_outputs
from headrace.runtime.team_decision import announcing, hear_decision
from headrace.runtime.workers import Team
from headrace.storage.publish import publish, staging_folder

Compute = Callable[[Call], dict[str, Any]]
READS = "headrace.reads"  # among the outputs that a `Compute` gives, what the step read by itself


@dataclass(frozen=True)
class _Keyed:
    call: Call  # with staged inputs, so that the step reads the very files that the key was made from
    contents: dict[str, Any]
    entries: Entries


class StepCache:
    def __init__(self, use: str, component: Component, plan: Plan) -> None:
        self._component = component
        self._root = plan.cache
        self._is_trusted = plan.trusted
        self._identity = ""
        if Team.current().is_chief:
            with only_a_warning("this step is not cached, as its image cannot be examined"):
                self._identity = step_identity(use, component, plan)

    def run(self, call: Call, turn: int | None, compute: Compute) -> tuple[dict[str, Any], bool]:
        """The outputs, as `compute` gives them, and whether they came from the cache."""
        team, kinds = Team.current(), artifact_outputs(self._component)
        if not team.is_chief:
            return ({}, True) if hear_decision(team, f"cached {turn}") else (compute(call), False)
        with ExitStack() as cleanup:
            scratch = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="headrace-")))
            folders = {name: Path(cleanup.enter_context(staging_folder(call.targets[name])), "made") for name in kinds}
            made = {name: folders[name] / (name + kind.extension) for name, kind in kinds.items()}
            for folder in folders.values():
                folder.mkdir()
            with announcing(team, f"cached {turn}") as announce:
                keyed, result = self._look_up(call, folders, scratch)
                announce(result is not None)
            is_hit = result is not None
            if result:
                _replay(result)
                for name in (name for name in kinds if not result.files[name]):
                    made[name].mkdir()
            else:
                own_targets = {name: str(path) for name, path in made.items()}
                result = self._compute(replace(keyed.call if keyed else call, targets=own_targets), compute)
                if keyed and self._may_keep(result):
                    with only_a_warning("this step's result was not cached"):
                        self._check_unchanged(keyed, scratch)
                        keyed.entries.add(folders, result)
            places = {name: publish(made[name], call.targets[name], True, kinds[name].companions) for name in kinds}
        return places | result.values, is_hit

    def _look_up(self, call: Call, folders: Mapping[str, Path], scratch: Path) -> tuple[_Keyed | None, Result | None]:
        """No key means that the result is not to be kept."""
        component = self._component
        if not self._identity:
            return None, None
        try:
            if reason := self._objection(call):
                events.note(f"not cached: {reason}")
                return None, None
            staged = stage_inputs(component, call.arguments, scratch / "downloads", scratch, call.mounts)
            contents = {name: input_content(port, staged[name]) for name, port in component.inputs.items()}
        except (HeadraceError, OSError) as error:  # the step meets it too, and has its `retries` for it
            events.note(f"not cached, as an input cannot be read: {error}")
            return None, None
        with only_a_warning("the cache cannot be read, so this step runs without it"):
            entries = Entries(self._root, cache_key(self._identity, contents, call.mounts))
            values = {name for name, port in component.outputs.items() if not port.is_artifact}
            keyed = _Keyed(replace(call, arguments=staged), contents, entries)
            return keyed, entries.fetch(folders, values, self._is_trusted)
        return None, None

    def _objection(self, call: Call) -> str | None:
        for name, port in self._component.inputs.items():
            if isinstance(port.type, ValueType) and port.type.is_location and call.arguments[name]:
                return f"it reads or writes '{name}' by itself"
        return "it reads a registry" if pin_models(self._component, call.arguments) != call.arguments else None

    def _compute(self, call: Call, compute: Compute) -> Result:
        environment = dict(os.environ)
        with listening() as said:
            outputs = compute(call)
        reads: Reads = outputs.pop(READS).in_environment(environment)
        values = {name: value for name, value in outputs.items() if name not in call.targets}
        return Result(values, said.summary, list(dict.fromkeys(said.warnings)), read_message(), asdict(reads))

    def _may_keep(self, result: Result) -> bool:
        if (unseen := result.reads["unseen"]) and not self._is_trusted:
            events.note(f"not cached: it {unseen}, which the cache cannot check")
            return False
        if step_masker().named(result.values) != result.values:
            events.note("not cached: an output holds a secret")
            return False
        return True

    def _check_unchanged(self, keyed: _Keyed, scratch: Path) -> None:
        """A mounted input can change, and a result from half of the old content and half of the new is no result."""
        for name, port in self._component.inputs.items():
            value = keyed.call.arguments[name]
            is_private = port.is_artifact and all(
                each.startswith(os.path.join(scratch, "")) for each in port.locations(value)
            )
            if not is_private and input_content(port, value) != keyed.contents[name]:
                raise HeadraceError(f"its input '{name}' changed while it was running.")


def _replay(result: Result) -> None:
    for warning in result.warnings:
        events.warn(warning)
    if result.summary:
        events.summarize(result.summary)
    restore_message(result.message)
