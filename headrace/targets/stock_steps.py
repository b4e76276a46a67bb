"""The pipeline's stock steps that call a platform by themselves, and so need rights or libraries of their own."""

from typing import Any

from headrace import events
from headrace.graph.references import Reference
from headrace.targets.packaging import BUILD_HINT, has_own_image
from headrace.targets.program import Program

Inputs = dict[str, str | None]  # the texts that a step is given, with None for what only a run will know


def deployments(program: Program[Any], platform: str) -> list[Inputs]:
    return [each for each in _inputs_of(program, "deploy_model") if each["platform"] in (None, platform)]


def athena_queries(program: Program[Any]) -> list[Inputs]:
    return [each for each in _inputs_of(program, "query_table") if (each["database"] or "").startswith("athena://")]


def warn_of_missing_ray(program: Program[Any]) -> None:
    for step in (job.step for job in program.jobs.values()):
        is_stock = step.component.function.__module__.startswith("headrace.components.")
        if (
            is_stock
            and _known(step.inputs.get("engine"), program) == "ray"
            and not has_own_image(step, program.profile)
        ):
            events.warn(f"step '{step.name}' runs on Ray, which the stock images lack. {BUILD_HINT}.")


def _known(value: Any, program: Program[Any]) -> str | None:
    if isinstance(value, Reference) and value.source == "params" and not value.keys:
        value = program.parameters[value.field].default
    return str(value) if isinstance(value, str) and value else None


def _inputs_of(program: Program[Any], name: str) -> list[Inputs]:
    module = f"headrace.components.{name}.definition"
    steps = (job.step for job in program.jobs.values() if job.step.component.function.__module__ == module)
    return [{key: _known(value, program) for key, value in step.inputs.items()} for step in steps]
