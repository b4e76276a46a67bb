"""The pipeline's `deploy_model` steps, which need rights of their own."""

from dataclasses import dataclass
from typing import Any

from headrace.graph.references import Reference
from headrace.targets.program import Program

_MODULE = "headrace.components.deploy_model.definition"


@dataclass(frozen=True)
class Deploying:
    """None stands for what only a run will know."""

    name: str | None
    role: str | None


def deployments(program: Program[Any], platform: str) -> list[Deploying]:
    def known(value: Any) -> str | None:
        if isinstance(value, Reference) and value.source == "params" and not value.keys:
            value = program.parameters[value.field].default
        return str(value) if isinstance(value, str) and value else None

    steps = (job.step for job in program.jobs.values() if job.step.component.function.__module__ == _MODULE)
    given = ({key: known(step.inputs.get(key)) for key in ("platform", "name", "role")} for step in steps)
    return [Deploying(each["name"], each["role"]) for each in given if each["platform"] in (None, platform)]
