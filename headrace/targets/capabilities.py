"""What a platform can express. Lowering asks this, and knows nothing else of a target."""

from functools import cache
from typing import Any, Generic

from headrace import plugins
from headrace.graph.artifacts import Artifact
from headrace.graph.expressions import Reference
from headrace.graph.model import Step
from headrace.runtime.contract import Contract
from headrace.targets.profile import P


class Capabilities(Generic[P]):
    """The limits and abilities of one platform. It is the base of `Target`, whose docstring has the public ones."""

    contract = Contract()

    native_types: tuple[str, ...] = ("int", "float", "bool")
    longest_argument: int | None = None
    most_arguments: int | None = None
    largest_file: int | None = None
    lacks_run_facts: tuple[str, ...] = ()  # which it has no placeholder for
    loops_in_container = False
    waits_only_for_data = False
    conditions_only_nest = False
    # Its conditions, loops and failures can read any part of the file of values that a step leaves, unless it trains.
    reads_values_file = False
    gathers_lists = False  # a list of artifacts can enter a loop or a condition only as one folder
    runs_commands = False  # its compiler renders a job's `words`, for an image without Headrace
    repeats_commands = False  # over a list that only the run knows
    carries_only_folders = False  # between steps, even for one file
    mounts_as_root = False
    sees_node_paths = False  # an absolute path may be a volume that the user has mounted
    overlaps: tuple[str, ...] = ("allow",)
    catches_up = False
    run_is_definition = False  # it stores no pipeline, so a run's values are compiled in

    def __init__(self, name: str) -> None:
        self.name = name

    def tests_in_container(self, has_exit: bool) -> bool:
        """Whether a step starts, and then finds out whether it is skipped."""
        return False

    def can_test(self, family: str, reference: Reference, from_training: bool) -> bool:
        """Whether a condition can test this value as it is. If not, a small step decides."""
        return family in ("bool", "int", "float")

    def gives_one_turn(self, same_block: bool) -> bool:
        """Whether a repeated step can be handed only its own turn's output of another."""
        return True

    def values_in_folder(self, step: Step) -> bool:
        """Whether its values travel as one file, and not as the platform's parameters."""
        return True

    def can_mount(self, name: str, kind: type[Artifact], location: str | None, profile: P) -> bool:
        """Whether the platform brings this data. If not, the step fetches it. None is a location not yet known."""
        return False

    def mounted_location(self, kind: type[Artifact], location: str) -> str:
        """Spell a location as the platform must be given it to bring the data."""
        return location

    def job_name(self, step: Step, pipeline: str) -> str:
        """Give the text from which a step's job is named."""
        return step.name

    def variable_as_sent(self, text: str) -> str:
        """The part of an environment variable that the contract's `rewrites` applies to."""
        return text


@cache
def capabilities_of(target: str) -> Capabilities[Any]:
    """Load the installed target of this name."""
    loaded: Capabilities[Any] = plugins.load("targets", target, f"the target '{target}'")(target)
    return loaded
