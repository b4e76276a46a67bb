"""One component for a pipeline written with the sagemaker SDK."""

from typing import Any

from headrace.errors import UsageError, require, suggest
from headrace.graph.component import Component
from headrace.graph.values import ValueType
from headrace.runtime.flags import encode
from headrace.runtime.plan import write_expression
from headrace.targets.exports.jobs import single_job
from headrace.targets.program import Argument
from headrace.targets.sagemaker.profile import SageMakerProfile, SageMakerStep
from headrace.targets.sagemaker.runs import LONGEST_ARGUMENT
from headrace.targets.target import find_target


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
    instance_type: Any = None,
) -> Any:
    """Turn a component into a step of a pipeline that is written with the SageMaker SDK.

    An input is a value, an S3 URI, or a pipeline variable. The step's `output(NAME)` is such a variable: an artifact's
    URI, or a processing step's value for a condition. `instance_type` is a name or a pipeline variable, and by
    default the first type that fits `resources`.
    """
    require("sagemaker", "to_sagemaker")
    from sagemaker.core.workflow.execution_variables import ExecutionVariables

    from headrace.targets.exports.sagemaker_steps import ExportedStep
    from headrace.targets.sagemaker.jobs import joined

    profile = SageMakerProfile.model_construct(target="sagemaker", images=images)
    job = single_job(component, profile, image, resources, name, as_step=True)
    if isinstance(instance_type, str):
        profile.steps = {job.step.name: SageMakerStep.model_construct(instance_type=instance_type)}
    ports, given = job.step.component.inputs, {}
    for key in inputs.keys() - ports.keys():
        raise UsageError(f"{job.step.component.name} has no input '{key}'.{suggest(key, ports, 'Its inputs')}")
    for key, port in ports.items():
        value = inputs.get(key)
        if key not in inputs and port.required:
            raise UsageError(f"{job.step.component.name} needs the input '{key}' ({port.type_name}).")
        if value is None and port.is_artifact:
            continue
        if key in inputs and (hasattr(value, "expr") or not isinstance(port.type, ValueType)):
            if isinstance(port.type, ValueType):
                value = value.to_string()  # type: ignore[union-attr]
            elif isinstance(value, str):
                value = find_target("sagemaker").mounted_location(port.type, value)
            given[key] = value
        elif key in inputs and isinstance(port.type, ValueType):
            try:
                value = port.type.parse(value)
            except ValueError as error:
                raise UsageError(f"input '{key}' {error}") from None
            if len(text := encode(value, "sagemaker", port.type)) <= LONGEST_ARGUMENT:
                given[key] = text
            else:
                job.plan.inputs[key] = write_expression(value, lambda _: [])
    job.arguments = [argument for argument in job.arguments if _input_of(argument) in given]
    root = storage_root.rstrip("/") if isinstance(storage_root, str) else storage_root
    step = ExportedStep(
        job,
        profile,
        role,
        lambda *parts: joined(root, ExecutionVariables.PIPELINE_EXECUTION_ID, *parts),
        lambda argument: given[_input_of(argument)],
        [],
    )
    if instance_type is not None:
        step.cluster["InstanceType"] = instance_type
    return step


def _input_of(argument: Argument) -> str:
    return argument.port.name if argument.port else argument.flag
