from typing import NamedTuple

from headrace.graph.artifacts import File, Input, Model
from headrace.graph.component import component
from headrace.graph.values import Location


class Registered(NamedTuple):
    promoted: bool
    version: int


@component(cache=False)
def register_model(
    model: Input[Model],
    verdict: Input[File],
    registry: Location,
    code_version: str | None = None,
    any_format: bool = False,
) -> Registered:
    """Act on a verdict: make the model live as the next version, or leave the registry as it is.

    It goes live only if the live version is still the one that it was compared against.

    Args:
        model: The candidate.
        verdict: What compare_models wrote for it.
        registry: A folder, or a prefix on s3://, gs:// or az://. TensorFlow Serving can read a folder as a model's
            base path.
        code_version: Kept with the version. By default HEADRACE_CODE_VERSION, or the working directory's git commit.
        any_format: Lets a model that is no SavedModel replace one, which TensorFlow Serving then cannot load.

    Returns:
        promoted: Whether the model went live.
        version: The version that is live now, or 0.
    """
    from .work import register

    return Registered(*register(model, verdict, registry, code_version, any_format))
