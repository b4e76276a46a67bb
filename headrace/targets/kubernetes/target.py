"""What Kubernetes leaves to a step itself: checkpoints, and starting several workers."""

from dataclasses import replace

from headrace import events
from headrace.graph.spec import Resources
from headrace.storage.paths import schemes
from headrace.targets.arguments import ArgumentBuilder
from headrace.targets.kubernetes.contract import KubernetesContract
from headrace.targets.kubernetes.manifests import RESTARTS, step_pod
from headrace.targets.kubernetes.profile import P
from headrace.targets.packaging import choose_image, has_own_image
from headrace.targets.program import Job, Program, Unsupported
from headrace.targets.target import Target


class KubernetesTarget(Target[P]):
    contract = KubernetesContract()
    largest_file = 1 << 20  # of a Workflow, which is also what Kubeflow runs
    sees_node_paths = True
    runs_commands = repeats_commands = True

    def complete(self, job: Job, program: Program[P], builder: ArgumentBuilder) -> None:
        step, plan, profile, root = job.step, job.plan, program.profile, program.profile.steps_root
        if job.trains and root:
            plan.checkpoints = builder.place_in_run(root, "checkpoints", job.name)
        elif job.trains:
            events.warn(f"step '{step.name}' keeps no checkpoints: the profile has no `storage_root` on {schemes()}.")
        if step.resources.workers > 1:
            if not root:
                raise Unsupported(
                    step, profile.target, f"its workers need a `storage_root` on {schemes()} in the profile."
                )
            plan.launch = {
                "name": job.name,
                "workers": step.resources.workers,
                "restarts": RESTARTS if profile.restarts is None else profile.restarts,
                "exchange": builder.place_in_run(root, "workers"),
                "pod": step_pod(job, profile),
            }
            # The pipeline's own pod only starts the workers, and waits.
            job.step = replace(step, resources=Resources.model_construct())
            if not has_own_image(step, profile):
                job.image = choose_image(replace(job.step, image="base"), profile)
