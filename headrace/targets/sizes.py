"""Refusing a step or a compiled file that is larger than its platform takes."""

from collections.abc import Mapping
from typing import Any

from headrace.errors import UsageError
from headrace.targets.commands import LONGEST_COMMAND
from headrace.targets.packaging import BUILD_HINT
from headrace.targets.program import Job, Program, Unsupported


def check_step_sizes(program: Program) -> None:
    """Refuse each step whose plan and literal values could not be handed to its container."""
    if program.target.longest_argument:  # its compiler cuts a plan into pieces, and counts those
        return
    problems = []
    for job in program.jobs.values():
        size = _command_bytes(job)
        if size <= LONGEST_COMMAND:
            continue
        reason = f"its command takes {size:,} bytes, and may take {LONGEST_COMMAND:,}."
        if _code_bytes(job) > size / 2:
            reason += f" Most of that is its code. {BUILD_HINT}."
        else:
            reason += " Pass long values as files."
        problems.append(str(Unsupported(job.step, program.target.name, reason)))
    if problems:
        raise UsageError("\n".join(problems))


def check_file_size(program: Program, files: Mapping[str, str]) -> None:
    """Refuse a compiled file that the platform could not store."""
    limit = program.target.largest_file
    for name, text in files.items():
        size = len(text.encode())
        if limit and size > limit:
            reason = f"{name} takes {size:,} bytes, and may take {limit:,}.{shrinking_hint(program)}"
            raise Unsupported("the pipeline", program.target.name, reason)


def shrinking_hint(program: Program[Any]) -> str:
    """Sentences that say how to make a pipeline smaller, with a space before them."""
    code = sum(map(_code_bytes, program.jobs.values()))
    if not code:
        return " Split it into several pipelines."
    return f" The code that travels with its steps takes {code:,} bytes. {BUILD_HINT}."


def _command_bytes(job: Job) -> int:
    literals = [str(argument.value) for argument in job.arguments if argument.kind == "literal"]
    return sum(len(text.encode()) for text in [job.plan.dump(), *literals])


def _code_bytes(job: Job) -> int:
    """The size of the files and the scripts that a step carries."""
    scripts = [job.plan.command.get(key, "") for key in ("compressed", "script")]
    words = [part for word in job.words for part in word if isinstance(part, str)]
    return sum(map(len, [job.plan.code, *scripts, *words]))
