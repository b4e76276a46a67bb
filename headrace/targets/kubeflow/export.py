"""One component for a pipeline written with the kfp SDK."""

from typing import Any

from headrace.errors import require
from headrace.graph.component import Component
from headrace.targets.exports import single_job
from headrace.targets.kubeflow.profile import KubeflowProfile


def to_kfp(component: Component | str, *, image: str | None = None, images: str | None = None) -> Any:
    """A Kubeflow container component. `images` is the stock images' prefix, and `image` one of your own."""
    require("kfp", "to_kfp")
    from kfp.dsl.container_component_class import ContainerComponent

    from headrace.targets.kubeflow.compiler import container_component

    class UncachedComponent(ContainerComponent):  # type: ignore[misc]
        """Its tasks start with Kubeflow's cache off, since that does not see new content at an old URI."""

        def __call__(self, *arguments: Any, **inputs: Any) -> Any:
            task = super().__call__(*arguments, **inputs)
            return task if task.state.name == "FINAL" else task.set_caching_options(False)

    job = single_job(component, KubeflowProfile.model_construct(target="kfp", images=images), image)
    cached = container_component(job, with_defaults=True)
    return UncachedComponent(cached.component_spec, cached.pipeline_func)
