"""A step of the SageMaker SDK whose image follows its instance type, which the user may change in `arguments`."""

from typing import Any

from headrace.runtime.machine import is_gpu_instance
from headrace.targets.packaging import image_for_gpu_machine
from headrace.targets.sagemaker.jobs import JobStep

_IMAGE_KEYS = {"Training": ("AlgorithmSpecification", "TrainingImage"), "Processing": ("AppSpecification", "ImageUri")}


class ExportedStep(JobStep):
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
