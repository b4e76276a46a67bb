"""Compiling with an example profile, and reading what comes out."""

import json
from itertools import pairwise
from pathlib import Path

import yaml
from helpers import ROOT, in_process, write


def load_yaml(text):
    return yaml.load(text, yaml.CSafeLoader)


def example_profile(target):
    return load_yaml((ROOT / f"pipelines/profiles/{target}.yaml").read_text())


def write_profile(profile):
    write("site.yaml", yaml.dump(profile, Dumper=yaml.CSafeDumper))


def compiled(target, pipeline, *arguments, **site):
    write_profile(example_profile(target) | site)
    code, said = in_process("compile", pipeline, "--target", target, "--profile", "site.yaml", "-o", "out", *arguments)
    assert code == 0
    return {Path(name).name: Path(name).read_text() for name in said.split()}


def sagemaker_jobs(steps):
    for step in steps:
        inner = step["Arguments"].get("IfSteps") or step["Arguments"].get("ForEachBody")
        if inner:
            yield from sagemaker_jobs(inner)
        elif step["Type"] != "Condition":
            yield step


def sagemaker_requests(files):
    """By step, with samples for what only a run knows."""
    steps = sagemaker_jobs(json.loads(files["pipeline.json"])["Steps"])
    return {step["Name"]: with_samples(step["Arguments"], {}) for step in steps}


def sagemaker_plan(request):
    """The plan of a processing job, whose flag is repeated for each piece."""
    arguments = request["AppSpecification"]["ContainerArguments"]
    return json.loads("".join(text for flag, text in pairwise(arguments) if flag == "--headrace.plan"))


def with_samples(part, parameters):
    match part:
        case {"Get": name}:
            return parameters.get(name) or "s3://bucket/sample"
        case {"Std:Join": join}:
            return join["On"].join(str(with_samples(each, parameters)) for each in join["Values"])
        case dict():
            return {key: with_samples(value, parameters) for key, value in part.items()}
        case list():
            return [with_samples(each, parameters) for each in part]
    return part
