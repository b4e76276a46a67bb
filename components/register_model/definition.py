"""The `register_model` component, which acts on the gate's verdict."""

from typing import NamedTuple

from headrace.graph.artifacts import Evaluation, File, Input, Model, Report
from headrace.graph.component import component
from headrace.graph.values import Location

from ..common import TENSORFLOW


class Registered(NamedTuple):
    """The values that `register_model` returns."""

    promoted: bool
    version: int


@component(preload=TENSORFLOW, cache=False)
def register_model(
    model: Input[Model],
    verdict: Input[File],
    registry: Location,
    code_version: str | None = None,
    any_format: bool = False,
    evaluation: Input[Evaluation] | None = None,
    report: Input[Report] | None = None,
    comparison: Input[Report] | None = None,
    data_report: Input[Report] | None = None,
) -> Registered:
    """Act on a verdict: make the model live as the next version, or leave the registry as it is.

    It goes live only if it loads, and if the live version is still the one that it was compared against. The version
    keeps the verdict, and any evaluation and reports, in its folder `records`.

    Args:
        model: The candidate.
        verdict: What compare_models wrote for it.
        registry: A folder, or a prefix on s3://, gs:// or az://. TensorFlow Serving can read a folder as a model's
            base path.
        code_version: Kept with the version. By default HEADRACE_CODE_VERSION, or the working directory's git commit,
            which ends in -dirty if the run used code that is edited or that git does not track.
        any_format: Lets a model that is no SavedModel replace one, which TensorFlow Serving then cannot load.
        evaluation: What evaluate wrote. The version keeps its figures and slices, and not its row-by-row predictions.
        report: The report of evaluate, to keep with the version.
        comparison: The report of compare_models, to keep with the version.
        data_report: The report of validate_data, to keep with the version.

    Returns:
        promoted: Whether the model went live.
        version: The version that is live now, or 0.
    """
    from headrace.storage.manifest import MANIFEST

    from .work import register

    files = {
        "verdict.json": verdict,
        "evaluation.json": evaluation / MANIFEST if evaluation else None,
        "report.html": report,
        "comparison.html": comparison,
        "data_report.html": data_report,
    }
    records = {name: file for name, file in files.items() if file}
    return Registered(*register(model, verdict, registry, code_version, any_format, records))
