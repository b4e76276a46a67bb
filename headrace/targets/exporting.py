"""One component as a job by itself, for a pipeline that is written with a platform's own SDK.

Users of an SDK change a step after it was made. Each platform's `export.py` keeps the step right when they do.
"""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from headrace import events
from headrace.graph.catalog import find_component
from headrace.graph.component import Component, Port
from headrace.graph.model import Step
from headrace.graph.spec import Resources
from headrace.graph.values import OPTIONAL_TEXT, ValueType
from headrace.runtime.contract import contract_of
from headrace.runtime.flags import has_spare_number
from headrace.runtime.plan import PLAN, SOURCE, Plan
from headrace.targets.packaging import choose_image, locate_code, warn_unless_root
from headrace.targets.profile import Profile
from headrace.targets.program import Argument, Job, Parameter, Unsupported, dns_name, identifier
from headrace.targets.stock import is_training


def single_job(
    component: Component | str,
    profile: Profile,
    image: str | None,
    resources: dict[str, Any] | None = None,
    name: str | None = None,
    as_step: bool = False,
) -> Job:
    """Lower a component to a job with an argument for each of its inputs.

    The job is a template, which takes an optional artifact as a URI. With `as_step` it is for one use, whose inputs
    are known.
    """
    if isinstance(component, str):
        component = find_component(component)
    step = Step(name or component.name, component, {}, image=image, resources=Resources.model_validate(resources or {}))
    if step.resources.workers > 1 and not as_step:
        raise Unsupported(step, profile.target, "several workers need `headrace compile`.")
    use, code = locate_code(step, profile, Path())
    plan = Plan(profile.target, gpus=step.resources.gpus, code=code)
    job = Job(step, dns_name(step.name, 60), use, choose_image(step, profile), plan, trains=is_training(step))
    warn_unless_root(job.image, profile.target)
    for port in component.inputs.values():
        _add_argument(job, port, profile.target, as_step)
    return job


def _add_argument(job: Job, port: Port, target: str, as_step: bool) -> None:
    argument = Argument(identifier(port.name), port.name, "output", port=port)
    if isinstance(port.type, ValueType):
        parameter = Parameter(port.name, port, target)
        parameter.unset = contract_of(target).lacks_null and has_spare_number(port.type)
        parameter.default = None if port.required else parameter.wire(port.default)
        argument = replace(argument, kind="parameter", value=parameter)
    elif not (port.required or as_step):
        parameter = Parameter(port.name, replace(port, type=OPTIONAL_TEXT), target)
        parameter.default = parameter.wire(None)
        argument = replace(argument, kind="parameter", value=parameter)
    elif port.many:
        argument = replace(argument, flag=SOURCE + argument.name, turns="all")
        job.plan.sources[argument.name] = {"form": "path", "all": True}
        job.plan.inputs[port.name] = {"@": [argument.name]}
    job.arguments.append(argument)


def with_gpus(job: Job, profile: Profile, count: str) -> Job:
    """Give the job as if it had asked for GPUs from the start. `count` is a number, or a platform's placeholder.

    Where only the run knows the count, the step gets the GPU image, which also works without any.
    """
    is_known = count.isdecimal()
    gpus = int(count) if is_known else 1
    step = replace(job.step, resources=job.step.resources.model_copy(update={"gpus": gpus}))
    plan = replace(job.plan, gpus=gpus if is_known else 0)
    return replace(job, step=step, image=choose_image(step, profile), plan=plan)


def with_plan(words: list[str], plan: Plan) -> list[str]:
    """Give a container's arguments with another plan in them."""
    return [plan.dump() if flag == f"--{PLAN}" else word for flag, word in pairwise(["", *words])]


def warn_that_cache_stays_off(job: Job, setting: str) -> None:
    """Tell a user who has switched the platform's cache on for a step whose result is never reused."""
    events.warn(f"{job.step.component.name} must run every time, so its {setting} is ignored.")
