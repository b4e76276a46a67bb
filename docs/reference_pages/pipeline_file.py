"""The page of a pipeline file's keys."""

from headrace.graph.spec import ParamSpec, PipelineSpec, Resources, ScheduleSpec, StepSpec
from reference_pages.keys import key_table
from reference_pages.markdown import page, paragraph

_TOP_LINKS = {
    "params": "[Parameters](#parameters)",
    "steps": "[Steps](#steps)",
    "on_exit": "[After a failure](../pipelines.md#after-a-failure)",
    "schedule": "[Schedule](#schedule)",
}
_STEP_LINKS = {
    "use": "[the stock components](components.md) and [Kubeflow components](../commands.md#kubeflow-components)",
    "command": "[scripts and containers](../commands.md)",
    "with": "[References](../pipelines.md#references)",
    "when": "[Conditions and loops](../pipelines.md#conditions-and-loops)",
    "mounts": "[Containers](../containers.md)",
    "image": "[Containers](../containers.md)",
    "cache": "[the cache on a platform](../platforms.md#the-cache)",
    "resources": "[Resources](#resources)",
}


def pipeline_file_page() -> str:
    return page(
        [
            "# Pipeline file",
            paragraph(
                "This page lists every key of a pipeline's YAML file. [Pipelines](../pipelines.md) shows how to write "
                "one. `headrace schema` prints the same keys as a JSON Schema, for editors."
            ),
            "## Top level",
            key_table(PipelineSpec, _TOP_LINKS),
            "## Parameters",
            "Each entry under `params` has these keys.",
            key_table(ParamSpec, {}),
            "## Steps",
            "Each entry under `steps` has these keys, and so does `on_exit`. A step needs either `use` or `command`.",
            key_table(StepSpec, _STEP_LINKS),
            "## Resources",
            "A step's `resources` has these keys, both in a pipeline and in a [profile](profiles.md).",
            key_table(Resources, {"workers": "[Scaling](../scaling.md)"}),
            "## Schedule",
            "`schedule` has these keys. [Schedules](../schedules.md) says which of them each platform supports.",
            key_table(ScheduleSpec, {}),
        ]
    )
