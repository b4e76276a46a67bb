"""The small graphs in graphs/, and what each must leave in its state folder on every platform."""

import json
from pathlib import Path

import pytest

GRAPHS = Path(__file__).parent / "graphs"
TARGETS = ("kfp", "argo", "sagemaker", "azureml")
TEXT = "a \"b\" 'c' $(HOME) $$ {{workflow.name}} ${{inputs.x}}; `id` \\ é\n"
LONG = "0123456789" * 40
EXPECTED = {
    "when": {"high": "high"},
    "for_each": {"all": [[3, 8, 3], ["<B>", "<A $(X)>", "<C>"], "1.101.10|NO"], "last": None},
    "nested": {"all": {"one": "A!A!A!", "each": ["X!X!", "Y!Y!"], "again": "A!A!A!"}},
    "attempts": {"all": [2, "hello there"]},
    "on_exit": {"exit": "failed"},
    "secrets": {"secret": "open sesame"},
    "texts": {
        "all": [
            TEXT,
            f"<{TEXT}>",
            f"--text '$(x)' {{{{y}}}} {LONG}",
            "",
            LONG,
            False,
            None,
            {"it's": [1, 2.5, "{{x}}"]},
            "null",
            "12",
            12,
        ]
    },
}
# These have no golden files. Each once went wrong on one platform.
EDGES = {
    "numerals": {"all": ["008", "1e-5", "77950e8", "1e3"]},
    "empty_folder": {"all": [[], [[], []]]},
    "skipped_loop": {"unequal": "A|B"},
    "companions": {"all": "an array"},
    "on_exit_error": {"exit": ["failed", "check_word", f"cannot use {TEXT}"]},
    "on_exit_when": {"all": "done"},
    "on_exit_branches": {"exit": "succeeded", "all": "high"},
}
FAILING = ("on_exit", "on_exit_error")
GAPS = {(name, "azureml") for name in EXPECTED | EDGES if name.startswith(("on_exit", "secrets"))}


def recorded(state):
    return {path.stem: json.loads(path.read_text()) for path in Path(state).glob("*.json")}


def mainly(*targets):
    """Every target, for a long test. Unless all tests are asked for, only these run."""
    return [each if each in targets else pytest.param(each, marks=pytest.mark.exhaustive) for each in TARGETS]
