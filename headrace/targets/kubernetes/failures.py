"""Reading `workflow.failures`, which Argo gives an exit handler.

It is a JSON list in Go's quotes, in no order, of every node that failed: the DAG, a task, a turn of a task as
`task(INDEX:ITEM)`, and each attempt at either as `...(NUMBER)`, even where a later one succeeded.
"""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

from headrace.runtime.failures import Failure
from headrace.runtime.messages import read_failure

_NODE = re.compile(r"(?P<job>[^(]*)(\((?P<turn>\d+):[^()]*\))?(\((?P<attempt>\d+)\))?")
_ENDED = re.compile(r"(\w+: )?[\w ]* \(exit code \d+\): (?P<message>\{.*\})\s*", re.DOTALL)


def first_failure(text: str, steps: Mapping[str, str]) -> Failure:
    """In the order of `steps`, which has each job's step, and then of the turns."""
    try:
        nodes: list[dict[str, Any]] = json.loads(ast.literal_eval(text) if text.startswith('"') else text) or []
    except (ValueError, SyntaxError):
        return Failure("", "Argo's list of failures cannot be read. `argo get` shows the reason.")
    # For each job, each turn's messages by attempt. -1 stands for a node that is no turn, or no attempt.
    messages: dict[str, dict[int, dict[int, str]]] = {job: {} for job in steps}
    for node in nodes:
        if (name := _NODE.fullmatch(node["displayName"])) and name["job"] in steps:
            attempts = messages[name["job"]].setdefault(int(name["turn"] or -1), {})
            attempts[int(name["attempt"] or -1)] = node["message"]
    for job, turns in messages.items():
        # The task of a loop only says that a turn failed, and the node above attempts that none is left.
        if lost := sorted((turn for turn in turns if -1 in turns[turn]), key=lambda turn: (turn < 0, turn)):
            attempts = turns[lost[0]]
            return Failure(steps[job], _reason(attempts[max(attempts)] or attempts[-1]))
    return Failure("", _reason(next(filter(None, (node["message"] for node in nodes)), "")))


def _reason(message: str) -> str:
    """A step's own words, where it left any, and else Argo's."""
    ended = _ENDED.fullmatch(message)
    return (ended and read_failure(ended["message"])) or message or "Argo gives no reason."
