"""What the runner and the command cost by themselves."""

import json
from pathlib import Path

from .base import BIN, Pair, Side, timed
from .jobs import BASELINES


def no_ops(folder: Path) -> tuple[Side, Side]:
    (folder / "steps.py").write_text(
        "import headrace\n@headrace.component\ndef nothing(number: int) -> int:\n    return number + 1\n"
    )
    steps = {
        f"s{at}": {"use": "steps.py:nothing", "with": {"number": f"$s{at - 1}.result" if at else 0}} for at in range(10)
    }
    (folder / "p.yaml").write_text(json.dumps({"steps": steps}))
    ours, theirs = (
        [BIN / "headrace", "run", "p.yaml", "--no-cache"],
        [BIN / "python", BASELINES / "with_kfp.py", "no-ops"],
    )
    return lambda: timed(ours, folder)[0], lambda: timed(theirs, folder)[0]


def help_text(folder: Path) -> tuple[Side, Side]:
    return lambda: timed([BIN / "headrace", "--help"], folder)[0], lambda: timed([BIN / "kfp", "--help"], folder)[0]


PAIRS = {
    "no-ops": Pair("ten no-op steps in a row, cold", "kfp.local with install_kfp_package=False", 4, no_ops, "s"),
    "help": Pair("headrace --help", "kfp --help", 2.5, help_text, "s"),
}
