"""All that is public is described. `test_docs.py` holds that the generated pages are current."""

import ast
import json
import re
from importlib import import_module

import pytest
from helpers import ROOT, in_process

import headrace
import headrace.extensions
from headrace import plugins
from headrace.targets.kubernetes.profile import Toleration
from headrace.targets.target import find_target


@pytest.fixture
def renderer(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    return lambda name: import_module(f"reference_pages.{name}")


def page(name):
    return (ROOT / "docs/reference" / name).read_text()


def assert_is_described(name, description, text):
    assert description, f"{name} has no description"
    assert re.search(rf"(?m)^\| `{name}` \|.*{re.escape(description[:20])}", text), name


def test_every_key_of_a_pipeline_is_described():
    schema = json.loads(in_process("schema")[1])
    for definition in [schema, *schema["$defs"].values()]:
        for name, key in definition["properties"].items():
            assert_is_described(name, key.get("description"), page("pipeline-file.md"))


@pytest.mark.parametrize("target", sorted(plugins.installed("targets")))
def test_every_key_of_a_profile_is_described(target):
    profile = find_target(target).profile_type
    for model in (profile, profile.step_type, Toleration):
        for name, field in model.model_fields.items():
            assert_is_described(field.alias or name, field.description, page("profiles.md"))


def test_every_command_argument_and_option_is_described(renderer):
    commands = renderer("commands")
    for context in commands.every_command():
        assert context.command.help, context.command_path
        assert not context.parent or f"\n## {context.command_path}\n" in page("commands.md")
        for parameter in commands.visible_parameters(context.command):
            assert commands.meaning(parameter, context), f"{context.command_path}: {parameter.name}"


def test_the_python_pages_list_the_public_names_and_no_others(renderer):
    returned = set(renderer("public_names").RETURNED)
    assert set(re.findall(r"(?m)^### (\w+)$", page("python.md"))) == {*headrace.__all__, *returned}
    assert set(re.findall(r"(?m)^### (\w+)$", page("extensions.md"))) == set(headrace.extensions.__all__)


def test_every_public_name_has_a_docstring_that_names_only_what_exists(renderer):
    names, source = renderer("public_names"), renderer("source")
    for name in {*names.exported(), *names.RETURNED}:
        node, docstring = source.find(names.module_of(name), name)
        assert docstring.paragraphs, f"{name} has no docstring"
        parts = list(ast.walk(node))
        if name in names.BASES:
            parts += ast.walk(source.find(*names.BASES[name])[0])
        stored = [each for each in parts if isinstance(getattr(each, "ctx", None), ast.Store)]
        defined = {getattr(each, "id", None) or getattr(each, "attr", None) for each in stored}
        defined |= {each.arg for each in parts if isinstance(each, ast.arg)}
        assert set(docstring.entries) <= defined, name


def test_every_parameter_and_output_of_a_stock_pipeline_is_listed():
    for section in page("stock-pipelines.md").split("\n## ")[1:]:
        graph = headrace.Pipeline.load(section.partition("\n")[0]).check()
        assert {*graph.params, *graph.outputs} <= set(re.findall(r"`(\w+)`", section))
