import os

from headrace import Folder, Input, component, context, note


@component
def look(exports: Input[Folder]) -> list[str]:
    """Say where the input is, and list its files."""
    note(f"argument: {exports}")
    note(f"variable: {os.environ['HEADRACE_INPUT_EXPORTS']}")
    note(f"context: {context().inputs['exports']}")
    return sorted(each.name for each in exports.iterdir())
