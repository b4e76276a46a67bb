"""A checked pipeline: what runners and compilers work from."""

from dataclasses import dataclass, field
from typing import Any

from headrace.graph.component import Component, Port
from headrace.graph.faults import KeyPath, Place
from headrace.graph.references import Reference, references_in
from headrace.graph.spec import Resources, ScheduleSpec


@dataclass(frozen=True)
class Step:
    name: str
    component: Component
    inputs: dict[str, Any]  # literals, with Reference and Template objects among them
    after: list[str]
    retries: int
    timeout: float | None
    env: dict[str, str]
    resources: Resources
    mounts: dict[str, str]
    image: str | None

    @property
    def needs(self) -> list[str]:
        """The steps that must succeed before this one starts."""
        sources = (reference.source for reference in references_in(self.inputs))
        return list(dict.fromkeys([*(source for source in sources if source != "params"), *self.after]))


@dataclass
class Graph:
    name: str
    description: str
    places: dict[KeyPath, Place]
    params: dict[str, Port] = field(default_factory=dict)
    uri_params: set[str] = field(default_factory=set)
    steps: dict[str, Step] = field(default_factory=dict)  # each after those it needs
    outputs: dict[str, Reference] = field(default_factory=dict)
    schedule: ScheduleSpec | None = None

    def port(self, reference: Reference) -> Port:
        if reference.source == "params":
            return self.params[reference.field]
        return self.steps[reference.source].component.outputs[reference.field]

    def downstream(self, name: str) -> list[Step]:
        """A step, and every step that waits for it."""
        found = {name: self.steps[name]}
        for step in self.steps.values():
            if any(need in found for need in step.needs):
                found[step.name] = step
        return list(found.values())
