"""A component of the kfp SDK whose tasks keep their image, resources and cache right as the user changes them."""

from functools import partial
from typing import Any

from kfp import dsl, kubernetes
from kfp.dsl.container_component_class import ContainerComponent

from headrace.targets.exporting import warn_that_cache_stays_off, with_gpus, with_plan
from headrace.targets.kubeflow.compiler import container_component, on_a_short_stack, set_requirements
from headrace.targets.kubeflow.profile import KubeflowProfile
from headrace.targets.kubernetes.manifests import SHARED_MEMORY
from headrace.targets.program import Job

# Argo fills in this tag before Kubeflow's driver makes its cache key from the arguments, so no two runs share a key.
# It holds where a task's own setting does not: in a component's file, and under `enable_caching` at submission.
_NEW_IN_EACH_RUN = ["--headrace.uncached", "{{workflow.uid}}"]
_SHARED_MEMORY = {"volumeName": SHARED_MEMORY, "mountPath": "/dev/shm", "medium": "Memory"}


class ExportedComponent(ContainerComponent):  # type: ignore[misc]
    """A job as a component. Kubeflow's cache does not see new content at an old URI, so it is off by default."""

    def __init__(self, job: Job, profile: KubeflowProfile) -> None:
        plain = container_component(job, with_defaults=True)
        super().__init__(plain.component_spec, plain.pipeline_func)
        self.component_spec.implementation.container.args += _NEW_IN_EACH_RUN
        self._job = job
        self._profile = profile

    @property
    def pipeline_spec(self) -> Any:
        """What the SDK writes when the component is compiled by itself."""
        spec = super().pipeline_spec
        for task in spec.root.dag.tasks.values():
            task.caching_options.enable_cache = False
        return spec

    def __call__(self, *arguments: Any, **inputs: Any) -> Any:
        task = super().__call__(*arguments, **inputs)
        if task.state.name != "FINAL":  # outside a pipeline, the SDK has run it already
            task.__class__ = _ExportedTask
            task.set_up(self._job, self._profile)
        return task


class _ExportedTask(dsl.PipelineTask):  # type: ignore[misc]
    """The SDK's `set_gpu_limit` and `add_node_selector_constraint` call the two accelerator methods here."""

    def set_up(self, job: Job, profile: KubeflowProfile) -> None:
        """Stand in for the constructor, since the SDK makes the task itself."""
        self._job = job
        self._profile = profile
        self._chosen_image = job.image
        self._stated: set[str] = set()  # the requests and limits that are the user's to set
        self.platform_config = _PlatformConfig()
        self.set_caching_options(False)
        if not job.step.why_never_reused:  # so the user may switch the cache on
            del self.container_spec.args[-len(_NEW_IN_EACH_RUN) :]
        self._set_requirements(job)
        if job.step.resources.gpus:
            self.set_accelerator_limit(job.step.resources.gpus)

    def set_caching_options(self, enable_caching: bool, cache_key: str | None = None) -> Any:
        if enable_caching and self._job.step.why_never_reused:
            warn_that_cache_stays_off(self._job, "`set_caching_options(True)`")
            return self
        return super().set_caching_options(enable_caching, cache_key)

    def set_accelerator_limit(self, limit: Any) -> Any:
        super().set_accelerator_limit(limit)
        return self._follow_accelerator()

    def set_accelerator_type(self, accelerator: Any) -> Any:
        super().set_accelerator_type(accelerator)
        return self._follow_accelerator()

    def set_cpu_request(self, cpu: Any) -> Any:
        self._drop_defaults("cpu")
        return super().set_cpu_request(cpu)

    def set_cpu_limit(self, cpu: Any) -> Any:
        self._drop_defaults("cpu")
        return super().set_cpu_limit(cpu)

    def set_memory_request(self, memory: Any) -> Any:
        self._drop_defaults("memory")
        return super().set_memory_request(memory)

    def set_memory_limit(self, memory: Any) -> Any:
        self._drop_defaults("memory")
        return super().set_memory_limit(memory)

    def _drop_defaults(self, resource: str) -> None:
        """Drop the request and the limit alike, since Kubernetes refuses a request above the limit."""
        for field in {f"{resource}_request", f"{resource}_limit"} - self._stated:
            setattr(self.container_spec.resources, field, None)
            self._stated.add(field)

    def _set_requirements(self, job: Job) -> None:
        stated = {field: getattr(self.container_spec.resources, field) for field in self._stated}
        on_a_short_stack(partial(set_requirements, super(), job.requirements))
        vars(self.container_spec.resources).update(stated)

    def _follow_accelerator(self) -> Any:
        container = self.container_spec
        resources = container.resources
        # The backend attaches nothing for a count without a type.
        resources.accelerator_type = resources.accelerator_type or self._profile.gpu_resource
        job = with_gpus(self._job, self._profile, resources.accelerator_count)
        if container.image == self._chosen_image:  # or else the user has set their own
            container.image = self._chosen_image = job.image
        container.args = with_plan(container.args, job.plan)
        self._set_requirements(job)
        # Vertex AI names its GPUs like NVIDIA_L4, and refuses a file that has settings for Kubernetes.
        is_for_kubernetes = not resources.accelerator_type.isupper()
        self.platform_config.drop_shared_memory()
        if job.step.resources.gpus and is_for_kubernetes:
            kubernetes.empty_dir_mount(self, SHARED_MEMORY, "/dev/shm", medium="Memory")
        return self


class _PlatformConfig(dict[str, Any]):
    """A task's settings by platform. Our /dev/shm gives way to the user's, since a pod cannot mount a path twice."""

    def __setitem__(self, platform: str, settings: dict[str, Any]) -> None:
        super().__setitem__(platform, settings)
        paths = [mount["mountPath"] for mount in settings.get("emptyDirMounts", [])]
        if paths.count("/dev/shm") > 1:
            self.drop_shared_memory()

    def drop_shared_memory(self) -> None:
        settings = self.get("kubernetes", {})
        if _SHARED_MEMORY in settings.get("emptyDirMounts", []):
            settings["emptyDirMounts"].remove(_SHARED_MEMORY)
        if settings == {"emptyDirMounts": []}:
            del self["kubernetes"]
