"""`headrace doctor`: asking a platform, without changing it, about what compiling cannot know."""

import re

from headrace import events
from headrace.errors import UsageError
from headrace.graph.binding import Binding
from headrace.storage.paths import BucketPath, has_store
from headrace.storage.store import NotFound
from headrace.targets.checkup import Checkup, DoctorFinding, opened_as_by_steps
from headrace.targets.compiler import compile_pipeline
from headrace.targets.profile import Profile
from headrace.targets.program import Program
from headrace.targets.target import find_target


def examine(binding: Binding, profile: Profile, is_sample: bool) -> list[DoctorFinding]:
    """Compile a pipeline and check it against its site. What compiling says of a sample pipeline is left out."""
    checkup = Checkup()

    def record(event: events.Event) -> None:
        if event["event"] == "warning" and not is_sample:
            checkup.warning("pipeline", event["text"])

    with events.sending_to(lambda event: checkup.warning("profile", event["text"])):
        profile.look_up()
    try:
        with events.sending_to(record):
            program = compile_pipeline(binding, profile).program
    except UsageError as error:
        for line in str(error).splitlines():
            checkup.problem("pipeline", line)
        return checkup.findings
    find_target(profile.target).examine(program, checkup)
    _check_storage(program, checkup)
    return checkup.findings


def _check_storage(program: Program, checkup: Checkup) -> None:
    """Check the program's buckets with this machine's credentials, which may differ from the steps'."""
    must_exist = {program.profile.steps_root: False} | {place.uri: not place.writes for place in program.places}
    for uri in filter(has_store, must_exist):
        with (
            checkup.asking("storage", "Steps have credentials of their own, and may still reach it."),
            opened_as_by_steps(uri, program.profile) as remote,
        ):
            _check_location(remote, must_exist[uri], checkup)


def _check_location(remote: BucketPath, must_exist: bool, checkup: Checkup) -> None:
    start, *wildcards = re.split(r"[*?\[]", remote.key)
    try:
        has_files = any(remote.store.list(start if wildcards else remote.prefix))
    except NotFound:
        checkup.problem("storage", f"the bucket {remote.bucket} does not exist.", "Create it, or correct its name.")
        return
    if has_files or not must_exist or (not wildcards and remote.key and remote.store.stat(remote.key)):
        checkup.ok("storage", str(remote))
    elif wildcards:
        checkup.warning("storage", f"nothing matches {remote} yet.", "It must by the time that a run starts.")
    else:
        checkup.problem("storage", f"{remote} does not exist.", "Upload it, or correct the parameter.")
