"""A checked pipeline: what runners and compilers work from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from headrace.errors import HeadraceError, shorten
from headrace.graph.command import Command
from headrace.graph.component import Component, Port
from headrace.graph.expressions import Condition, Reference, follow, references_in, substitute
from headrace.graph.faults import KeyPath, Origin
from headrace.graph.spec import Resources, ScheduleSpec
from headrace.graph.values import ANY, ValueType, as_text

_MAX_ITEMS = 1_000
EXIT_STEP = "on_exit"
FAILURE_FACTS = ("failed_step", "error")  # empty after a success
EXIT_FACTS = ("status", *FAILURE_FACTS)  # which only `on_exit` knows
RUN_FACTS = {name: Port(name, ValueType(str)) for name in ("id", "date", "time", *EXIT_FACTS)}


@dataclass(frozen=True)
class Loop:
    """What a step is repeated over. The steps of a repeated pipeline share one."""

    name: str
    items: Any  # a list, or a Reference to one


@dataclass(frozen=True)
class Step:
    """One use of a component in a pipeline, with its inputs and its settings."""

    name: str
    component: Component
    inputs: dict[str, Any]  # literals, with Reference and Template objects among them
    after: list[str] = field(default_factory=list)
    retries: int = 0
    timeout: float | None = None
    env: dict[str, str] = field(default_factory=dict)
    resources: Resources = field(default_factory=Resources.model_construct)
    mounts: dict[str, str] = field(default_factory=dict)
    image: str | None = None
    secrets: dict[str, str] = field(default_factory=dict)
    when: tuple[Condition, ...] = ()
    loop: Loop | None = None
    at_exit: bool = False
    cache: bool | None = None
    pin: str = ""  # what `version` demands of the component's package, such as acme>=1.2

    @property
    def is_cached(self) -> bool:
        """Whether neither the step nor its component has switched the cache off."""
        return self.cache is not False and self.component.cache is not False

    @property
    def is_trusted(self) -> bool:
        """Whether the user has asked for the cache, and so vouches for whatever the step reads unseen."""
        return bool(self.cache or self.component.cache)

    @property
    def why_never_reused(self) -> str | None:
        """The reason why no earlier result may stand for it, or None if one may."""
        has_location = any(
            isinstance(port.type, ValueType) and port.type.is_location and port.required
            for port in self.component.inputs.values()
        )
        if self.at_exit or has_location or not self.is_cached:  # no cache sees what a step does at a Location
            return "never cached"
        if self.is_trusted or self.component.is_stock:
            return None
        if isinstance(self.component, Command):
            return "a command, without `cache: true`"
        if not self.component.outputs:  # so it runs for its side effects
            return "no outputs, so never cached"
        return None

    @property
    def references(self) -> list[Reference]:
        """Every reference in its conditions, its loop and its inputs."""
        tested = [condition.value for condition in self.when]
        items = self.loop.items if self.loop else None
        return list(references_in([tested, items, self.inputs]))

    @property
    def needs(self) -> list[str]:
        """The steps that must succeed before this one starts."""
        sources = [reference.source for reference in self.references if reference.is_output]
        return list(dict.fromkeys([*sources, *self.after]))

    def for_item(self, index: int) -> "Step":
        """Return the turn of a repeated step for one item, as a step of its own."""
        assert self.loop
        items = self.loop.items

        def pick(reference: Reference) -> Any:
            if reference.source == "item":
                item = items.key(index) if isinstance(items, Reference) else items[index]
                return follow(item, reference)
            if reference.aligned:
                return replace(reference, source=turn_name(reference.source, index), aligned=False)
            return reference

        name = turn_name(self.name, index)
        return replace(self, name=name, inputs=substitute(self.inputs, pick), when=(), loop=None)


def turn_name(step: str, index: int) -> str:
    """Return the name of a repeated step's turn for the item at `index`."""
    return f"{step}[{index}]"


def count_items(items: Any, step: str) -> int:
    """Count the items of a step's `for_each`, and raise unless they are a list of an allowed length."""
    if not isinstance(items, list):
        raise HeadraceError(f"`for_each` of step '{step}' needs a list, not {shorten(as_text(items))}.")
    if len(items) > _MAX_ITEMS:
        raise HeadraceError(f"`for_each` of step '{step}' has {len(items):,} items, and may have {_MAX_ITEMS:,}.")
    return len(items)


def collect_turns(turns: Sequence[Mapping[str, Any]], names: Iterable[str]) -> dict[str, list[Any]]:
    """Gather a repeated step's outputs: for each name, a list in the order of the items."""
    return {name: [turn[name] for turn in turns] for name in names}


@dataclass
class Graph:
    """A pipeline that has passed its checks, with its steps in an order in which they can run."""

    name: str
    description: str
    origins: dict[KeyPath, Origin]
    params: dict[str, Port] = field(default_factory=dict)
    uri_params: set[str] = field(default_factory=set)
    steps: dict[str, Step] = field(default_factory=dict)  # each after those it needs
    outputs: dict[str, Reference] = field(default_factory=dict)
    schedule: ScheduleSpec | None = None
    files: set[str] = field(default_factory=set)  # those that define it and the pipelines inside it

    @property
    def secrets(self) -> list[str]:
        """The names of the variables that any step declares as a secret."""
        return sorted({variable for step in self.steps.values() for variable in step.secrets})

    def port(self, reference: Reference) -> Port:
        """Return the port that a reference names. Raise a ValueError if its keys cannot lead anywhere."""
        if reference.is_output:
            step = self.steps[reference.source]
            port = step.component.outputs[reference.field]
            if step.loop and not reference.aligned:
                port = port.collected()
        elif reference.source == "params":
            port = self.params[reference.field]
        else:
            port = RUN_FACTS[reference.field]
        return part_of(port, reference.keys)

    def downstream(self, name: str) -> list[Step]:
        """Return a step, and every step that waits for it, directly or not."""
        reached = {name: self.steps[name]}
        for step in self.steps.values():
            if any(need in reached for need in step.needs):
                reached[step.name] = step
        return list(reached.values())


def part_of(port: Port, keys: tuple[str | int, ...]) -> Port:
    """Return the port for the part of a value that `keys` lead to, or raise a ValueError if it has none."""
    for key in keys:
        is_position = str(key).isdecimal()
        containers = {"dict", "any", "list"} if is_position else {"dict", "any"}
        if port.many and is_position:
            port = replace(port, many=False)
        elif isinstance(port.type, ValueType) and containers & set(port.type.families):
            port = Port(port.name, port.type.item or ANY)
        else:
            raise ValueError(f"a value of type {port.type_name} has no part '{key}'.")
    return port
