"""Descriptions of pipelines and components, derived from their definitions.

People get a DAG as text or as a Mermaid chart, and tables of ports. Editors get the JSON Schema of a pipeline file,
with the inputs of every installed component.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from headrace.graph.catalog import installed_components, stock_pipelines
from headrace.graph.component import Component, Port
from headrace.graph.expressions import Reference
from headrace.graph.model import Graph, Step
from headrace.graph.spec import PipelineSpec
from headrace.graph.values import ValueType, as_text


def draw_text(graph: Graph) -> list[tuple[str, str, str]]:
    """Return a row for each step: its part of the picture, its name and a caption.

    Each column of the picture is a lane. A step's line runs down its lane for as long as a later step needs it.
    """
    dependents = {name: {step.name for step in graph.steps.values() if name in step.needs} for name in graph.steps}
    lanes: list[str | None] = []  # the step whose line runs in each lane, or None where it is free
    rows = []
    for step in graph.steps.values():
        feeding = [lane for lane, name in enumerate(lanes) if name in step.needs]
        symbols = ["│" if name else " " for name in lanes]
        for lane in feeding:
            source = str(lanes[lane])
            dependents[source].discard(step.name)
            if not dependents[source]:
                lanes[lane] = None

        step_lane = _first_free_lane(lanes, start=max(feeding, default=0))
        if step_lane == len(lanes):
            lanes.append(None)
            symbols.append(" ")
        crossed = range(min(feeding, default=step_lane), step_lane)
        for lane in crossed:
            if lane in feeding:
                symbols[lane] = _junction(is_leftmost=lane == crossed.start, runs_on=bool(lanes[lane]))
            elif symbols[lane] == " ":
                symbols[lane] = "─"
        symbols[step_lane] = "●"
        lanes[step_lane] = step.name if dependents[step.name] else None

        picture = "".join(symbol + ("─" if lane in crossed else " ") for lane, symbol in enumerate(symbols))
        rows.append((picture.rstrip(), step.name, _caption(step)))
    return rows


def _first_free_lane(lanes: list[str | None], start: int) -> int:
    return next((lane for lane in range(start, len(lanes)) if lanes[lane] is None), len(lanes))


def _junction(is_leftmost: bool, runs_on: bool) -> str:
    if is_leftmost:
        return "├" if runs_on else "╰"
    return "┼" if runs_on else "┴"


def draw_mermaid(graph: Graph) -> str:
    """Return a Mermaid flowchart. An arrow names the outputs that it carries, and is dotted if it carries none."""
    nodes = {name: f"s{number}" for number, name in enumerate(graph.steps)}
    lines = ["flowchart TD"]
    for step in graph.steps.values():
        lines.append(f'    {nodes[step.name]}["{step.name}<br>{_escape_for_mermaid(_caption(step))}"]')
        for need in step.needs:
            outputs = [reference.field for reference in step.references if reference.source == need]
            label = ", ".join(dict.fromkeys(outputs))
            arrow = f"-->|{label}|" if label else "-.->"
            lines.append(f"    {nodes[need]} {arrow} {nodes[step.name]}")
    return "\n".join(lines)


def _escape_for_mermaid(text: str) -> str:
    return "".join(char if char.isalnum() or char in " _.,$=" else f"#{ord(char)};" for char in text)


def _caption(step: Step) -> str:
    """Say which component a step runs, when, and how often."""
    parts = [step.component.name]
    parts += [f"when {condition}" for condition in step.when]
    if step.loop:
        items = step.loop.items
        parts.append(f"for each of {items}" if isinstance(items, Reference) else f"for each of {len(items)} items")
    if step.at_exit:
        parts.append("always, at the end")
    return ", ".join(parts)


def port_rows(ports: Iterable[Port], uris: Collection[str] = ()) -> list[tuple[str, str, str, str]]:
    """Return each port's name, type, default and description. Those named in `uris` have the type `uri`."""
    return [
        (
            port.name,
            "uri" if port.name in uris else port.type_name,
            "required" if port.required else as_text(port.default),
            port.description,
        )
        for port in ports
    ]


def output_rows(component: Component) -> list[tuple[str, str, str]]:
    """Return the name, type and description of each of a component's outputs."""
    return [(port.name, port.type_name, port.description) for port in component.outputs.values()]


def _markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table whose first column is set as code."""
    body = [[f"`{row[0]}`", *(cell.replace("|", "\\|") for cell in row[1:])] for row in rows]
    return "".join(f"| {' | '.join(cells)} |\n" for cells in [header, ["---"] * len(header), *body])


def component_page(component: Component) -> str:
    """Return a component's README: its summary, and tables of its inputs and outputs."""
    inputs = _markdown_table(("Input", "Type", "Default", "Meaning"), port_rows(component.inputs.values()))
    outputs = _markdown_table(("Output", "Type", "Meaning"), output_rows(component))
    return f"# {component.name}\n\n{component.summary}\n\n{inputs}\n{outputs}"


_REFERENCE = {"type": "string", "pattern": r"\$"}
_SCALAR = {"type": ["string", "number", "boolean"]}


def installed_schema() -> dict[str, Any]:
    """Return the schema of a pipeline file, in which a step's `with` depends on the component that it uses."""
    schema = PipelineSpec.model_json_schema()
    by_name = installed_components()
    step = schema["$defs"]["StepSpec"]
    keys = step["properties"]
    keys["use"]["anyOf"] = [
        {"enum": [*by_name, *stock_pipelines()]},
        {"type": "string", "pattern": r":|\.(ya?ml|py)$"},
    ]
    # The reader takes more spellings than the models' types say.
    keys["version"]["anyOf"].append({"type": "number"})
    keys["after"]["type"] = ["array", "string"]
    keys["env"]["additionalProperties"] = _SCALAR
    keys["resources"].pop("default", None)
    step["oneOf"] = [{"required": ["use"]}, {"required": ["command"]}]
    step["allOf"] = [
        {
            "if": {"required": ["use"], "properties": {"use": {"const": name}}},
            "then": {"properties": {"with": _inputs_schema(component)}},
        }
        for name, component in by_name.items()
    ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema, "title": "Headrace pipeline"}


def _inputs_schema(component: Component) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: _input_schema(port) for name, port in component.inputs.items()},
        "required": [name for name, port in component.inputs.items() if port.required],
        "additionalProperties": False,
    }


def _input_schema(port: Port) -> dict[str, Any]:
    if not isinstance(port.type, ValueType):
        return {"type": _artifact_types(port), "description": f"{port.type_name}. {port.description}".strip()}
    literal = port.type.adapter.json_schema()
    if "$defs" in literal:  # its references would not resolve inside the pipeline's schema
        literal = {}
    options = [literal, _REFERENCE]
    if {"list", "dict"} & set(port.type.families):
        options.append({"type": "string"})  # a,b or JSON
    default = {} if port.required else {"default": port.default}
    return {"anyOf": options, "description": port.description, **default}


def _artifact_types(port: Port) -> str | list[str]:
    if port.many:
        return ["string", "array"]
    return "string" if port.required else ["string", "null"]
