"""The Kubeflow Pipelines target: what Kubeflow can express, and `to_kfp`. Its SDK is imported only when it is used."""

from typing import Any

from headrace import events
from headrace.errors import require
from headrace.graph.component import Component
from headrace.graph.expressions import Reference
from headrace.graph.model import Step
from headrace.runtime.tracking import SET_BY_KUBEFLOW
from headrace.targets.arguments import ArgumentBuilder
from headrace.targets.checkup import Checkup
from headrace.targets.client import Client
from headrace.targets.commands import file_in_folder
from headrace.targets.cron import CronFields
from headrace.targets.exporting import single_job
from headrace.targets.kubeflow.contract import KubeflowContract
from headrace.targets.kubeflow.profile import KubeflowProfile, prepare_launchers
from headrace.targets.kubernetes.target import KubernetesTarget
from headrace.targets.program import Job, Program, Schedule, dns_name
from headrace.targets.reporting import with_protected_copies


class Kubeflow(KubernetesTarget[KubeflowProfile]):
    """Compiles to Kubeflow's IR YAML, and starts it through Kubeflow's API."""

    profile_type = KubeflowProfile
    contract = KubeflowContract()
    native_types = ("int", "float", "bool", "list", "dict")
    lacks_run_facts = ("start",)  # its tick falls back to the start by itself
    conditions_only_nest = True
    gathers_lists = True  # its backend keeps one artifact for each input of a loop or a condition
    overlaps = ("skip", "allow")
    catches_up = True

    def render(self, program: Program[KubeflowProfile], schedule: Schedule | None) -> dict[str, str]:
        require("kfp", "compiling for kfp")
        from headrace.targets.kubeflow.compiler import render

        prepare_launchers(program)
        return render(program, schedule)

    def client(self, profile: KubeflowProfile) -> Client[KubeflowProfile]:
        require("kfp", "working with kfp")
        from headrace.targets.kubeflow.client import KubeflowClient

        return KubeflowClient(profile)

    def examine(self, program: Program[KubeflowProfile], checkup: Checkup) -> None:
        from headrace.targets.kubeflow.client import examine

        examine(program, checkup)

    def cron(self, fields: CronFields) -> str:
        return f"0 {fields.plain}"  # seconds first

    def can_test(self, family: str, reference: Reference, from_training: bool) -> bool:
        """Its local runner can test a step's output only if that is named Output, as a deciding step's is."""
        return family == "bool" and not reference.is_output

    def gives_one_turn(self, same_block: bool) -> bool:
        return same_block

    def values_in_folder(self, step: Step) -> bool:
        return False

    def complete(self, job: Job, program: Program[KubeflowProfile], builder: ArgumentBuilder) -> None:
        if program.profile.mlflow:
            job.step = with_protected_copies(job.step, SET_BY_KUBEFLOW)
        super().complete(job, program, builder)

    def check_bare(self, job: Job) -> None:
        folders = [port.name for port in job.artifacts if not file_in_folder(port)]
        if folders:
            events.warn(
                f"Kubeflow does not make the folder '{folders[0]}' for step '{job.step.name}', so its command must."
            )

    def job_name(self, step: Step, pipeline: str) -> str:
        """The SDK loads a pipeline that shares its name with one of its components as that component."""
        return f"{step.name}-step" if dns_name(step.name, 52) == pipeline else step.name


def to_kfp(
    component: Component | str,
    *,
    image: str | None = None,
    images: str | None = None,
    resources: dict[str, Any] | None = None,
) -> Any:
    """Turn a component into a Kubeflow container component.

    `images` is the stock images' prefix, and `image` one of your own. A task that is given an accelerator gets the
    stock GPU image.
    """
    require("kfp", "to_kfp")
    from headrace.targets.kubeflow.export import ExportedComponent

    profile = KubeflowProfile.model_construct(target="kfp", images=images)
    return ExportedComponent(single_job(component, profile, image, resources), profile)
