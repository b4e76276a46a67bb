"""The pipeline's stock steps that call a platform by themselves, and so need rights of their own."""

from typing import Any

from headrace.graph.references import Reference
from headrace.targets.program import Program

Inputs = dict[str, str | None]  # the texts that a step is given, with None for what only a run will know


def deployments(program: Program[Any], platform: str) -> list[Inputs]:
    return [each for each in _inputs_of(program, "deploy_model") if each["platform"] in (None, platform)]


def athena_queries(program: Program[Any]) -> list[Inputs]:
    return [each for each in _inputs_of(program, "query_table") if (each["database"] or "").startswith("athena://")]


def _inputs_of(program: Program[Any], name: str) -> list[Inputs]:
    def known(value: Any) -> str | None:
        if isinstance(value, Reference) and value.source == "params" and not value.keys:
            value = program.parameters[value.field].default
        return str(value) if isinstance(value, str) and value else None

    module = f"headrace.components.{name}.definition"
    steps = (job.step for job in program.jobs.values() if job.step.component.function.__module__ == module)
    return [{key: known(value) for key, value in step.inputs.items()} for step in steps]
