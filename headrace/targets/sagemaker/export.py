"""A step for the SageMaker SDK, whose image follows its instance type, which the user may change in `arguments`."""

from typing import Any

from sagemaker.core.workflow.execution_variables import ExecutionVariables

from headrace.errors import UsageError, suggest
from headrace.graph.values import ValueType
from headrace.runtime.flags import encode
from headrace.runtime.machine import is_gpu_instance
from headrace.runtime.plan import write_expression
from headrace.targets.packaging import image_for_gpu_machine
from headrace.targets.program import Argument, Job, capabilities_of
from headrace.targets.sagemaker.contract import LONGEST_ARGUMENT
from headrace.targets.sagemaker.jobs import JobStep, joined
from headrace.targets.sagemaker.profile import SageMakerProfile, SageMakerStep

_IMAGE_KEYS = {"Training": ("AlgorithmSpecification", "TrainingImage"), "Processing": ("AppSpecification", "ImageUri")}


def exported_step(
    job: Job, profile: SageMakerProfile, inputs: dict[str, Any], role: Any, storage_root: Any, instance_type: Any
) -> JobStep:
    """Make a job's step for other people's pipelines. The last four arguments are those of `to_sagemaker`."""
    if isinstance(instance_type, str):
        profile.steps = {job.step.name: SageMakerStep.model_construct(instance_type=instance_type)}
    given = _given_arguments(job, inputs)
    job.arguments = [argument for argument in job.arguments if _input_of(argument) in given]
    root = storage_root.rstrip("/") if isinstance(storage_root, str) else storage_root
    step = _ExportedStep(
        job,
        profile,
        role,
        place=lambda *parts: joined(root, ExecutionVariables.PIPELINE_EXECUTION_ID, *parts),
        resolve=lambda argument: given[_input_of(argument)],
        depends_on=[],
    )
    if instance_type is not None:
        step.cluster["InstanceType"] = instance_type
    return step


def _given_arguments(job: Job, inputs: dict[str, Any]) -> dict[str, Any]:
    """Check the user's inputs, and give each as a text or a pipeline variable. A long one goes into the job's plan."""
    component = job.step.component
    for key in inputs.keys() - component.inputs.keys():
        raise UsageError(f"{component.name} has no input '{key}'.{suggest(key, component.inputs, 'Its inputs')}")
    given = {}
    for key, port in component.inputs.items():
        if key not in inputs:
            if port.required:
                raise UsageError(f"{component.name} needs the input '{key}' ({port.type_name}).")
            continue
        value = inputs[key]
        if not isinstance(port.type, ValueType):
            if isinstance(value, str):
                given[key] = capabilities_of("sagemaker").mounted_location(port.type, value)
            elif value is not None:
                given[key] = value
        elif hasattr(value, "expr"):  # a pipeline variable
            given[key] = value.to_string()
        else:
            try:
                value = port.type.parse(value)
            except ValueError as error:
                raise UsageError(f"input '{key}' {error}") from None
            text = encode(value, "sagemaker", port.type)
            if len(text) <= LONGEST_ARGUMENT:
                given[key] = text
            else:
                job.plan.inputs[key] = write_expression(value, lambda _: [])
    return given


def _input_of(argument: Argument) -> str:
    return argument.port.name if argument.port else argument.flag


class _ExportedStep(JobStep):
    """It never has a `CacheConfig`, without which SageMaker runs a step every time."""

    @property
    def cluster(self) -> dict[str, Any]:
        """The part of `arguments` that names the instances."""
        if self.kind == "Training":
            return self.arguments["ResourceConfig"]  # type: ignore[no-any-return]
        return self.arguments["ProcessingResources"]["ClusterConfig"]  # type: ignore[no-any-return]

    def to_request(self) -> dict[str, Any]:
        request = super().to_request()
        section, key = _IMAGE_KEYS[self.kind]
        instance_type = self.cluster.get("InstanceType", "")
        # A pipeline variable may turn out to name GPUs, and the GPU image also works without any.
        may_have_gpus = not isinstance(instance_type, str) or is_gpu_instance(instance_type)
        if may_have_gpus and self.arguments[section][key] == self._job.image:
            specification = self.arguments[section] | {key: image_for_gpu_machine(self._job, self._profile)}
            request["Arguments"] = self.arguments | {section: specification}
        return request
