"""The contract of a platform that cannot start several workers for a step, so that the step starts them itself."""

from abc import ABC, abstractmethod
from typing import Any

from headrace.graph.component import Component
from headrace.runtime.contract import Contract
from headrace.runtime.flags import StepCall
from headrace.runtime.plan import Plan, Sources

CHIEF_RECORD = "headrace.chief"  # among the outputs that `launch` gives, the StepRecord of the first worker


class LaunchingContract(Contract, ABC):
    """A `Contract` whose target may put `launch` into a step's plan."""

    @abstractmethod
    def launch(self, use: str, component: Component, call: StepCall, plan: Plan, sources: Sources) -> dict[str, Any]:
        """Run the step as the workers that `plan.launch` describes, and return its outputs."""
