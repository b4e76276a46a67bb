"""One component for a pipeline written with a platform's own SDK."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from headrace.errors import UsageError, require, suggest
from headrace.graph.catalog import find_component, installed_name
from headrace.graph.component import Component
from headrace.graph.model import Step
from headrace.graph.spec import Resources
from headrace.graph.values import ValueType
from headrace.runtime.plan import SOURCE, Plan, write_expression
from headrace.runtime.wire import encode, has_spare_number
from headrace.targets.packaging import choose_image, locate_code
from headrace.targets.parameters import SAGEMAKER_ARGUMENT
from headrace.targets.profile import Profile
from headrace.targets.program import Argument, Job, Parameter, Unsupported, dns_name, identifier, mounted_location


def to_kfp(component: Component | str, *, image: str | None = None, images: str | None = None) -> Any:
    """A Kubeflow container component. `images` is the stock images' prefix, and `image` one of your own."""
    require("kfp", "to_kfp")
    from headrace.targets.kubeflow.compiler import container_component

    return container_component(
        _job(component, Profile.model_construct(target="kfp", images=images), image), with_defaults=True
    )


def to_hera(
    component: Component | str,
    *,
    image: str | None = None,
    images: str | None = None,
    resources: dict[str, Any] | None = None,
) -> Any:
    """A Hera Container template. Its parameters are text, with lists and null as JSON."""
    require("hera", "to_hera")
    from headrace.targets.argo.compiler import container

    profile = Profile.model_construct(target="argo", images=images)
    return container(_job(component, profile, image, resources), profile)


def to_sagemaker(
    component: Component | str,
    inputs: dict[str, Any],
    *,
    role: Any,
    storage_root: Any,
    name: str | None = None,
    image: str | None = None,
    images: str | None = None,
    resources: dict[str, Any] | None = None,
) -> Any:
    """A SageMaker pipeline step. An input is a value, an S3 URI, or a pipeline variable such as `step.output(NAME)`."""
    require("sagemaker", "to_sagemaker")
    from sagemaker.core.workflow.execution_variables import ExecutionVariables

    from headrace.targets.sagemaker.jobs import JobStep, joined

    profile = Profile.model_construct(target="sagemaker", images=images)
    job = _job(component, profile, image, resources, name)
    ports, given = job.step.component.inputs, {}
    for key in inputs.keys() - ports.keys():
        raise UsageError(f"{job.step.component.name} has no input '{key}'.{suggest(key, ports, 'Its inputs')}")
    for key, port in ports.items():
        value = inputs.get(key)
        if key not in inputs and port.required:
            raise UsageError(f"{job.step.component.name} needs the input '{key}' ({port.type_name}).")
        if key in inputs and (hasattr(value, "expr") or not isinstance(port.type, ValueType)):
            if isinstance(port.type, ValueType):
                value = value.to_string()  # type: ignore[union-attr]
            elif isinstance(value, str):
                value = mounted_location(port.type, value, "sagemaker")
            given[key] = value
        elif key in inputs and isinstance(port.type, ValueType):
            try:
                value = port.type.parse(value)
            except ValueError as error:
                raise UsageError(f"input '{key}' {error}") from None
            if len(text := encode(value, "sagemaker", port.type)) <= SAGEMAKER_ARGUMENT:
                given[key] = text
            else:
                job.plan.inputs[key] = write_expression(value, lambda _: [])
    job.arguments = [argument for argument in job.arguments if _input_of(argument) in given]
    root = storage_root.rstrip("/") if isinstance(storage_root, str) else storage_root
    return JobStep(
        job,
        profile,
        role,
        lambda *parts: joined(root, ExecutionVariables.PIPELINE_EXECUTION_ID, *parts),
        lambda argument: given[_input_of(argument)],
        [],
    )


def _input_of(argument: Argument) -> str:
    return argument.port.name if argument.port else argument.flag


def _job(
    component: Component | str,
    profile: Profile,
    image: str | None,
    resources: dict[str, Any] | None = None,
    name: str | None = None,
) -> Job:
    component, target = find_component(component) if isinstance(component, str) else component, profile.target
    step = Step(name or component.name, component, {}, image=image, resources=Resources.model_validate(resources or {}))
    if step.resources.workers > 1 and target != "sagemaker":
        raise Unsupported(step, target, "several workers need `headrace compile`.")
    use, code = locate_code(step, profile, Path())
    job = Job(
        step,
        dns_name(step.name, 60),
        use,
        choose_image(step, profile),
        Plan(target, gpus=step.resources.gpus, code=code),
    )
    job.trains = installed_name(component) == "train" or step.resources.workers > 1
    for key, port in component.inputs.items():
        argument = Argument(identifier(key), key, "output", port=port)
        if isinstance(port.type, ValueType):
            parameter = Parameter(key, port, target, unset=target == "kfp" and has_spare_number(port.type))
            parameter.default = None if port.required else parameter.wire(port.default)
            argument = replace(argument, kind="parameter", value=parameter)
        elif port.many:
            argument = replace(argument, flag=SOURCE + argument.name, turns="all")
            job.plan.sources[argument.name], job.plan.inputs[key] = (
                {"form": "path", "all": True},
                {"@": [argument.name]},
            )
        job.arguments.append(argument)
    return job
