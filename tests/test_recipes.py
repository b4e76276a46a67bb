"""The tutorial and the recipes that need no server. Those that do are followed in tests/platforms."""

import json
import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from helpers import ROOT
from pages import blocks_of, copy_recipe, follow

from headrace.cli.main import cli

RECIPES = sorted(each.parent.name for each in ROOT.glob("examples/*/README.md"))
FOLLOWED_ELSEWHERE = {
    "bring-your-own": "platforms/check_commands.py",
    "plugin": "test_plugins.py",
    "warehouse": "platforms/check_warehouse.py",
}


def last_metrics():
    (file,) = Path(".headrace").glob("runs/*/evaluate/evaluation/manifest.json")
    return json.loads(file.read_text())["metrics"]


@pytest.mark.slow
def test_the_tutorial_can_be_followed():
    follow("docs/tutorial.md")


@pytest.mark.slow
@pytest.mark.parametrize("name", [each for each in RECIPES if each not in FOLLOWED_ELSEWHERE])
def test_a_recipe_can_be_followed(name, monkeypatch):
    shutil.copytree(ROOT / "pipelines/profiles", "pipelines/profiles")
    Path("examples", name).mkdir(parents=True)
    monkeypatch.chdir(Path("examples", name))
    follow(copy_recipe(name))
    least = {
        "segment-on-several-gpus": ("foreground_iou", 0.85),
        "train-on-several-workers": ("auc", 0.8),
        "classify-spectrograms": ("accuracy", 0.9),
    }
    if name in least:
        assert last_metrics()[least[name][0]] > least[name][1]


def test_every_recipe_is_listed_and_followed():
    assert all(f"({name}/README.md)" in (ROOT / "examples/README.md").read_text() for name in RECIPES)
    for name, file in FOLLOWED_ELSEWHERE.items():
        assert f'copy_recipe("{name}")' in (ROOT / "tests" / file).read_text()


def test_every_command_in_the_manual_has_flags_that_exist():
    """That includes those that need a platform, and so never run."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")]
    text = "".join(each.text for page in pages for each in blocks_of(page) if each.language == "sh")
    lines = re.findall(r"(?m)^headrace (.*)", text.replace("\\\n", ""))
    assert len(lines) > 80
    for line in lines:
        command, words = cli, shlex.split(line, comments=True)
        while isinstance(command, click.Group):
            command = command.commands[words.pop(0)]
        command.make_parser(click.Context(command, **command.context_settings)).parse_args(words)


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("```sh\nfalse\necho done\n```", "a command failed"),
        ("```sh\necho 3 ran\n```\n```output\n4 failed\n```", "'4 failed' is not in"),
        ("```sh\nfalse &\n```", "a command failed"),
        ("```yaml\nsteps: {}\n```", "would never run"),
    ],
)
def test_a_page_that_is_wrong_is_noticed(text, fault, tmp_path):
    (tmp_path / "page.md").write_text(text + "\n")
    with pytest.raises(AssertionError, match=fault):
        follow(tmp_path / "page.md")
