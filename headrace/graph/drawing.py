"""A pipeline's DAG as lines of text, or for Mermaid."""

from headrace.graph.model import Graph, Step
from headrace.graph.references import Reference


def draw_text(graph: Graph) -> list[tuple[str, str, str]]:
    """Lines, a name and a remark for each step. A step's line runs down for as long as another needs it."""
    waiting = {name: {step.name for step in graph.steps.values() if name in step.needs} for name in graph.steps}
    lanes: list[str | None] = []
    rows = []
    for step in graph.steps.values():
        feeding = [at for at, name in enumerate(lanes) if name in step.needs]
        marks = ["│" if name else " " for name in lanes]
        for at in feeding:
            waiting[source := str(lanes[at])].discard(step.name)
            lanes[at] = source if waiting[source] else None
        own = next((at for at in range(max(feeding, default=0), len(lanes)) if lanes[at] is None), len(lanes))
        if own == len(lanes):
            lanes, marks = [*lanes, None], [*marks, " "]
        first = min(feeding, default=own)
        for at in range(first, own):
            joins = ("├" if lanes[at] else "╰") if at == first else "┼" if lanes[at] else "┴"
            marks[at] = joins if at in feeding else marks[at].replace(" ", "─")
        marks[own], lanes[own] = "●", step.name if waiting[step.name] else None
        picture = "".join(mark + ("─" if first <= at < own else " ") for at, mark in enumerate(marks))
        rows.append((picture.rstrip(), step.name, _remark(step)))
    return rows


def draw_mermaid(graph: Graph) -> str:
    numbers = {name: f"s{number}" for number, name in enumerate(graph.steps)}
    lines = ["flowchart TD"]
    for step in graph.steps.values():
        remark = "".join(each if each.isalnum() or each in " _.,$=" else f"#{ord(each)};" for each in _remark(step))
        lines.append(f'    {numbers[step.name]}["{step.name}<br>{remark}"]')
        for need in step.needs:
            fields = ", ".join(dict.fromkeys(each.field for each in step.references if each.source == need))
            lines.append(f"    {numbers[need]} {f'-->|{fields}|' if fields else '-.->'} {numbers[step.name]}")
    return "\n".join(lines)


def _remark(step: Step) -> str:
    items = step.loop and (
        step.loop.items if isinstance(step.loop.items, Reference) else f"{len(step.loop.items)} items"
    )
    parts = [step.component.name, *(f"when {each}" for each in step.when)]
    parts += [f"for each of {items}"] if items else []
    return ", ".join([*parts, "always, at the end"] if step.at_exit else parts)
