"""The pipeline's stock steps that call a platform by themselves, and so need rights or libraries of their own."""

from typing import Any

from headrace import events
from headrace.graph.expressions import Reference, Template
from headrace.graph.model import Step
from headrace.runtime.flags import decode
from headrace.targets.packaging import BUILD_HINT, has_own_image
from headrace.targets.program import Parameter, Program

Inputs = dict[str, Any]  # what a step is given, with None for each value that is empty or that only a run will know


def is_deployment(step: Step) -> bool:
    """Say whether a step uses the stock `deploy_model`."""
    return _uses(step, "deploy_model")


def is_query(step: Step) -> bool:
    """Say whether a step uses the stock `query_table`."""
    return _uses(step, "query_table")


def deployments(program: Program[Any], platform: str) -> list[Inputs]:
    """Give the inputs of each step that may deploy a model to this platform."""
    return [inputs for inputs in _inputs_of(program, "deploy_model") if inputs["platform"] in (None, platform)]


def athena_queries(program: Program[Any]) -> list[Inputs]:
    """Give the inputs of each step that is known to query Athena."""
    queries = _inputs_of(program, "query_table")
    return [inputs for inputs in queries if str(inputs["database"]).startswith("athena://")]


def warn_of_missing_ray(program: Program[Any]) -> None:
    """Warn of each stock step that is set to run on Ray in a stock image."""
    for step in (job.step for job in program.jobs.values()):
        is_stock = step.component.function.__module__.startswith("headrace.components.")
        if (
            is_stock
            and _known(step.inputs.get("engine"), program) == "ray"
            and not has_own_image(step, program.profile)
        ):
            events.warn(f"step '{step.name}' runs on Ray, which the stock images lack. {BUILD_HINT}.")


def _known(value: Any, program: Program[Any]) -> Any:
    """Give a value with the parameters' defaults put in, and None for each part that only a run will know."""
    if isinstance(value, dict):
        return {key: _known(item, program) for key, item in value.items()}
    if isinstance(value, list):
        return [_known(item, program) for item in value]
    if isinstance(value, Reference) and value.source == "params" and not value.keys:
        return _default(program.parameters[value.field]) or None
    if isinstance(value, Reference | Template):
        return None
    return value or None


def _default(parameter: Parameter) -> Any:
    """Give a parameter's default as a step will read it, and not as the platform holds it."""
    if parameter.long_default or not isinstance(parameter.default, str):
        return parameter.long_default or parameter.default
    return parameter.kind.read(decode(parameter.default, parameter.kind, parameter.target))


def _uses(step: Step, component: str) -> bool:
    return step.component.function.__module__ == f"headrace.components.{component}.definition"


def _inputs_of(program: Program[Any], component: str) -> list[Inputs]:
    steps = [job.step for job in program.jobs.values() if _uses(job.step, component)]
    return [_known(step.inputs, program) for step in steps]
