"""Keeping passwords out of database URLs, and pasted values out of SQL, by whatever way they reach a step."""

from collections.abc import Iterator, Mapping
from typing import Any

from headrace.errors import HeadraceError
from headrace.graph import expressions
from headrace.graph.expressions import Reference, Template
from headrace.graph.faults import Faults
from headrace.graph.model import EXIT_STEP, Graph, Step
from headrace.graph.values import NO_PASSWORD, ValueType, holds_password

_NO_PASTING = (
    "must not have ${...} pasted into it. Write :name in the query, and give the value in `values`, "
    "as in values: {day: $run.date}."
)


def check_queries(graph: Graph, faults: Faults) -> None:
    """Record the faults in a pipeline's queries and database URLs.

    It checks with the parameters' defaults and with the schedule's values, since a compiled file holds both.
    """
    defaults = {name: port.default for name, port in graph.params.items()}
    scheduled = expressions.parse(graph.schedule.inputs) if graph.schedule else {}
    for params in (defaults, defaults | scheduled):
        for step, name, problem in query_problems(graph, params):
            step_path = (EXIT_STEP,) if step.at_exit else ("steps", step.name.partition(".")[0])
            faults.add((*step_path, "with", name), f"input '{name}' of step '{step.name}' {problem}")


def query_problems(graph: Graph, params: Mapping[str, Any]) -> Iterator[tuple[Step, str, str]]:
    """Yield the step, the input and the problem for each query or URL that is unsafe with these parameters.

    A step that will be skipped counts too, since its values are recorded all the same.
    """
    for step in graph.steps.values():
        for name, value in step.inputs.items():
            wanted = step.component.inputs[name].type
            if not isinstance(wanted, ValueType):
                continue
            if wanted.is_sql and any(isinstance(text, Template) for text in _texts(value, step, params)):
                yield step, name, _NO_PASTING
            if wanted.is_database:
                urls = _texts(value, step, params, parts=True)
                if any(holds_password(_spelled(url, params)) for url in urls):
                    yield step, name, NO_PASSWORD


def _texts(value: Any, step: Step, params: Mapping[str, Any], parts: bool = False) -> Iterator[str | Template]:
    """Yield every text that a value may turn out to be and, with `parts`, that may be pasted into it."""
    if isinstance(value, str | Template):
        yield value
    children: list[Any] = []
    if isinstance(value, Template) and parts:
        children = list(expressions.references_in(value))
    elif isinstance(value, list | dict):
        children = list(value.values() if isinstance(value, dict) else value)
    elif isinstance(value, Reference) and value.source == "params":
        children = [_part(params.get(value.field), value)]
    elif isinstance(value, Reference) and value.source == "item" and step.loop:
        items = step.loop.items
        if isinstance(items, Reference):
            items = _part(params.get(items.field), items) if items.source == "params" else []
        children = [_part(item, value) for item in items] if isinstance(items, list) else []
    for child in children:
        yield from _texts(child, step, params, parts)


def _part(value: Any, reference: Reference) -> Any:
    try:
        return expressions.follow(value, reference)
    except HeadraceError:  # reported when the value is bound
        return None


def _spelled(text: str | Template, params: Mapping[str, Any]) -> str:
    """Spell a text out with its parameters, and with an x for each part that only the run will know."""

    def fill(reference: Reference) -> Any:
        known = _part(params.get(reference.field), reference) if reference.source == "params" else None
        return known if isinstance(known, str) else "x"

    return str(expressions.substitute(text, fill))
