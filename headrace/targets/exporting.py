"""One component as a job by itself, for a pipeline written with a platform's own SDK."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from headrace import events
from headrace.graph.catalog import find_component, installed_name
from headrace.graph.component import Component
from headrace.graph.model import Step
from headrace.graph.spec import Resources
from headrace.graph.values import OPTIONAL_TEXT, ValueType
from headrace.runtime.contract import contract_of
from headrace.runtime.flags import has_spare_number
from headrace.runtime.plan import PLAN, SOURCE, Plan
from headrace.targets.packaging import choose_image, locate_code, warn_unless_root
from headrace.targets.profile import Profile
from headrace.targets.program import Argument, Job, Parameter, Unsupported, dns_name, identifier


def single_job(
    component: Component | str,
    profile: Profile,
    image: str | None,
    resources: dict[str, Any] | None = None,
    name: str | None = None,
    as_step: bool = False,
) -> Job:
    """A template takes an optional artifact as a URI. With `as_step` it is for one use, with its inputs known."""
    component, target = find_component(component) if isinstance(component, str) else component, profile.target
    step = Step(name or component.name, component, {}, image=image, resources=Resources.model_validate(resources or {}))
    if step.resources.workers > 1 and not as_step:
        raise Unsupported(step, target, "several workers need `headrace compile`.")
    use, code = locate_code(step, profile, Path())
    job = Job(
        step,
        dns_name(step.name, 60),
        use,
        choose_image(step, profile),
        Plan(target, gpus=step.resources.gpus, code=code),
    )
    warn_unless_root(job.image, target)
    job.trains = installed_name(component) == "train" or step.resources.workers > 1
    for key, port in component.inputs.items():
        argument = Argument(identifier(key), key, "output", port=port)
        if isinstance(port.type, ValueType):
            parameter = Parameter(
                key, port, target, unset=contract_of(target).lacks_null and has_spare_number(port.type)
            )
            parameter.default = None if port.required else parameter.wire(port.default)
            argument = replace(argument, kind="parameter", value=parameter)
        elif not (port.required or as_step):
            parameter = Parameter(key, replace(port, type=OPTIONAL_TEXT), target)
            parameter.default = parameter.wire(None)
            argument = replace(argument, kind="parameter", value=parameter)
        elif port.many:
            argument = replace(argument, flag=SOURCE + argument.name, turns="all")
            job.plan.sources[argument.name], job.plan.inputs[key] = (
                {"form": "path", "all": True},
                {"@": [argument.name]},
            )
        job.arguments.append(argument)
    return job


def with_gpus(job: Job, profile: Profile, count: str) -> Job:
    """The job as it would be had it asked for GPUs from the start. `count` is a number, or a platform's placeholder.

    Where only the run knows the count, the step gets the GPU image, which also works without any.
    """
    is_known = count.isdecimal()
    gpus = int(count) if is_known else 1
    step = replace(job.step, resources=job.step.resources.model_copy(update={"gpus": gpus}))
    plan = replace(job.plan, gpus=gpus if is_known else 0)
    return replace(job, step=step, image=choose_image(step, profile), plan=plan)


def with_plan(words: list[str], plan: Plan) -> list[str]:
    """A container's arguments with another plan."""
    return [plan.dump() if flag == f"--{PLAN}" else word for flag, word in pairwise(["", *words])]


def warn_that_cache_stays_off(job: Job, setting: str) -> None:
    """Tell a user who has switched the platform's cache on for a step whose result is never reused."""
    events.warn(f"{job.step.component.name} must run every time, so its {setting} is ignored.")
