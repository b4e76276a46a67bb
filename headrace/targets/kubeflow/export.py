"""One component for a pipeline written with the kfp SDK."""

from typing import Any

from headrace.errors import require
from headrace.graph.component import Component
from headrace.targets.exports import single_job
from headrace.targets.kubeflow.profile import KubeflowProfile


def to_kfp(component: Component | str, *, image: str | None = None, images: str | None = None) -> Any:
    """A Kubeflow container component. `images` is the stock images' prefix, and `image` one of your own."""
    require("kfp", "to_kfp")
    from headrace.targets.kubeflow.compiler import container_component

    return container_component(
        single_job(component, KubeflowProfile.model_construct(target="kfp", images=images), image), with_defaults=True
    )
