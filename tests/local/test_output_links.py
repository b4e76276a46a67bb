"""A link in a step's outputs becomes a copy."""

import json
from pathlib import Path

from helpers import write

import headrace

STEPS = """
from headrace import File, Input, Output, component

@component
def link(source: Input[File], made: Output[File]) -> None:
    made.symlink_to(source)
"""
SCRIPTS = {
    "symbolic": ("File", 'ln -s "$PWD/data/a.txt" "$0"'),
    "hard": ("File", 'ln data/a.txt "$0"'),
    "whole": ("Folder", 'rmdir "$0"; ln -s "$PWD/data" "$0"'),
    "inside": (
        "Folder",
        'ln -s "$PWD/data" "$0/deep"; ln data/a.txt "$0/b"; cd "$0"; ln -s b c; ln -s . up; ln -s no d',
    ),
}


def test_a_past_run_s_artifacts_do_not_change_with_the_files_that_they_were_linked_to():
    source = write("data/a.txt", "first")
    write("steps.py", STEPS)
    steps = {
        name: {"command": ["sh", "-c", script, "$outputs.made"], "outputs": {"made": kind}}
        for name, (kind, script) in SCRIPTS.items()
    }
    steps["component"] = {"use": "steps.py:link", "with": {"source": "data/a.txt"}}
    run = headrace.run(write("p.yaml", json.dumps({"steps": steps})), quiet=True)
    source.write_text("second")
    folder = Path("home/runs", run.id)
    contents = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if not path.is_dir()}
    files = ["symbolic/made", "hard/made", "whole/made/a.txt", "component/made"]
    assert contents == dict.fromkeys([*files, "inside/made/deep/a.txt", "inside/made/b", "inside/made/c"], "first")
    assert not any(path.is_symlink() for path in folder.rglob("*"))
