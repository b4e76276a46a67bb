"""What trees are not fitted for."""

from typing import Any

from headrace.kinds.encoding import Encoding

MAX_OUTPUTS = 200  # each has trees of its own
MAX_TREES = 200_000  # in a model to start from


def obstacle(encoding: Encoding[Any]) -> str | None:
    if not encoding.kind.task.objective or type(encoding).tree_input is Encoding.tree_input:
        return f"trees are for tables and series, and this is {encoding.label.task} of {encoding.info.kind}"
    if encoding.units > MAX_OUTPUTS:
        counted = " with their quantiles" if encoding.label.quantiles else ""
        return f"trees take up to {MAX_OUTPUTS} classes, tags or steps ahead{counted}, and there are {encoding.units:,}"
    return None
