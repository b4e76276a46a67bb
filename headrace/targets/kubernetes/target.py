"""What Kubernetes leaves to a step itself: checkpoints, and starting several workers."""

from dataclasses import replace

from headrace import events
from headrace.graph.spec import Resources
from headrace.storage.paths import schemes
from headrace.targets.arguments import ArgumentBuilder
from headrace.targets.kubernetes.contract import KubernetesContract
from headrace.targets.kubernetes.manifests import RESTARTS, step_pod
from headrace.targets.kubernetes.profile import KubernetesProfile, P
from headrace.targets.packaging import choose_image, has_own_image
from headrace.targets.program import Job, Program, Unsupported
from headrace.targets.target import Target


class KubernetesTarget(Target[P]):
    """The base of the targets that run each step in a pod."""

    contract = KubernetesContract()
    largest_file = 1 << 20  # of a Workflow, which is also what Kubeflow runs
    sees_node_paths = True
    runs_commands = True
    repeats_commands = True

    def complete(self, job: Job, program: Program[P], builder: ArgumentBuilder) -> None:
        step = job.step
        root = program.profile.steps_root
        if job.trains and root:
            job.plan.checkpoints = builder.place_in_run(root, "checkpoints", job.name)
        elif job.trains:
            events.warn(f"step '{step.name}' keeps no checkpoints: the profile has no `storage_root` on {schemes()}.")
        if step.resources.workers > 1:
            _make_launcher(job, program.profile, builder)


def _make_launcher(job: Job, profile: KubernetesProfile, builder: ArgumentBuilder) -> None:
    """Move a job's work into its plan's workers. The pipeline's own pod then only starts them, and waits."""
    step = job.step
    if not profile.steps_root:
        raise Unsupported(step, profile.target, f"its workers need a `storage_root` on {schemes()} in the profile.")
    job.plan.launch = {
        "name": job.name,
        "workers": step.resources.workers,
        "restarts": RESTARTS if profile.restarts is None else profile.restarts,
        "exchange": builder.place_in_run(profile.steps_root, "workers"),
        "pod": step_pod(job, profile),
    }
    job.step = replace(step, resources=Resources.model_construct())
    if not has_own_image(step, profile):
        job.image = choose_image(replace(job.step, image="base"), profile)
