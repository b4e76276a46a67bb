"""The Argo Workflows target: what Argo can express, and `to_hera`. Hera is imported only when it is used."""

from typing import Any

from headrace.errors import require
from headrace.graph.component import Component
from headrace.graph.model import Step
from headrace.runtime.command_helpers import CommandInputs
from headrace.targets.argo.profile import ArgoProfile
from headrace.targets.checkup import Checkup
from headrace.targets.client import Client
from headrace.targets.exporting import single_job
from headrace.targets.kubernetes.target import KubernetesTarget
from headrace.targets.program import Program, Schedule


class Argo(KubernetesTarget[ArgoProfile]):
    """Compiles to a WorkflowTemplate, and starts it through the Argo Server."""

    profile_type = ArgoProfile
    native_types = ()
    overlaps = ("skip", "allow", "replace")

    def render(self, program: Program[ArgoProfile], schedule: Schedule | None) -> dict[str, str]:
        require("hera", "compiling for argo")
        from headrace.targets.argo.compiler import render

        return render(program, schedule)

    def client(self, profile: ArgoProfile) -> Client[ArgoProfile]:
        require("hera", "working with argo")
        from headrace.targets.argo.client import ArgoClient

        return ArgoClient(profile)

    def examine(self, program: Program[ArgoProfile], checkup: Checkup) -> None:
        from headrace.targets.argo.client import examine

        examine(program, checkup)

    def values_in_folder(self, step: Step) -> bool:
        """A command's texts are gathered by Argo, which then repeats the command over them."""
        return bool(step.loop) and not isinstance(step.component, CommandInputs)


def to_hera(
    component: Component | str,
    *,
    image: str | None = None,
    images: str | None = None,
    resources: dict[str, Any] | None = None,
) -> Any:
    """Turn a component into a Hera Container template. Its parameters are text, with lists and null as JSON."""
    require("hera", "to_hera")
    from headrace.targets.argo.export import exported_template

    profile = ArgoProfile.model_construct(target="argo", images=images)
    return exported_template(single_job(component, profile, image, resources), profile)
