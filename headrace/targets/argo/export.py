"""A Hera template that keeps its image, resources and cache right, whatever the user changes before it is built."""

import re

from hera.workflows import Container, models

from headrace.targets.argo.compiler import container
from headrace.targets.argo.profile import ArgoProfile
from headrace.targets.exporting import warn_that_cache_stays_off, with_gpus, with_plan
from headrace.targets.kubernetes.manifests import SHARED_MEMORY, container_settings
from headrace.targets.program import Job

_GPU_RESOURCE = re.compile(r"nvidia\.com/(mig-|\w*gpu)|[\w.-]+/v?gpu(-number|-count)?\b")


def exported_template(job: Job, profile: ArgoProfile) -> Container:
    """Make a job's container template for other people's workflows."""
    template = container(job, profile)
    template.__class__ = _ExportedTemplate
    vars(template).update(_job=job, _profile=profile, _own_resources=template.resources)
    return template


class _ExportedTemplate(Container):
    _job: Job
    _profile: ArgoProfile
    _own_resources: models.ResourceRequirements  # which the user may change or replace

    def _build_template(self) -> models.Template:
        """Hera calls this as it writes the workflow. The copy leaves the user's own objects as they are."""
        template = super()._build_template().model_copy(deep=True)
        assert template.container
        job = with_gpus(self._job, self._profile, _gpu_count(template))
        if template.container.image == self._job.image:  # or else the user has set their own
            template.container.image = job.image
        template.container.args = with_plan(template.container.args or [], job.plan)
        template.container.resources = self._with_requirements(template.container.resources, job)
        if job.step.resources.gpus:
            _add_shared_memory(template)
        if template.memoize and job.step.why_never_reused:
            warn_that_cache_stays_off(job, "`memoize`")
            template.memoize = None
        return template

    def _with_requirements(
        self, resources: models.ResourceRequirements | None, job: Job
    ) -> models.ResourceRequirements:
        """Give the job's CPUs and memory wherever the user states neither a request nor a limit of their own."""
        amounts = _amounts(resources)
        is_replaced = self.resources is not self._own_resources
        ours = _amounts(None) if is_replaced else container_settings(self._job, self._profile)["resources"]
        needed = container_settings(job, self._profile)["resources"]
        for name in ("cpu", "memory"):
            if all(amounts[side].get(name) in (None, ours[side].get(name)) for side in amounts):
                for side in amounts:
                    amounts[side][name] = needed[side][name]
        claims = resources.claims if resources else None
        return models.ResourceRequirements.model_validate({**amounts, "claims": claims})


def _amounts(resources: models.ResourceRequirements | None) -> dict[str, dict[str, str]]:
    """The requests and the limits as texts. A user may have put a plain number among Hera's quantities."""
    given = resources.model_dump(warnings=False) if resources else {}
    sides = {side: given.get(side) or {} for side in ("requests", "limits")}
    return {side: {name: str(amount) for name, amount in amounts.items()} for side, amounts in sides.items()}


def _gpu_count(template: models.Template) -> str:
    """A number, or other text if only the run knows it."""
    assert template.container
    for amounts in _amounts(template.container.resources).values():
        for name, amount in amounts.items():
            if _GPU_RESOURCE.match(name):
                return amount
    return "unknown" if _GPU_RESOURCE.search(template.pod_spec_patch or "") else "0"


def _add_shared_memory(template: models.Template) -> None:
    assert template.container
    mounts = template.container.volume_mounts or []
    if not any(mount.mount_path == "/dev/shm" for mount in mounts):
        volume = models.Volume(name=SHARED_MEMORY, empty_dir=models.EmptyDirVolumeSource(medium="Memory"))
        template.volumes = [*(template.volumes or []), volume]
        template.container.volume_mounts = [*mounts, models.VolumeMount(name=SHARED_MEMORY, mount_path="/dev/shm")]
