"""The schema must accept what the loader accepts, and catch the keys that it refuses."""

import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml
from helpers import ROOT, cli, in_process, write

from headrace import HeadraceError
from headrace.targets.profile_files import load_profile


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(in_process("schema", "profile")[1])
    jsonschema.Draft202012Validator.check_schema(schema)
    return jsonschema.Draft202012Validator(schema)


@pytest.mark.parametrize("path", sorted(ROOT.glob("pipelines/profiles/*.yaml")), ids=lambda path: path.stem)
def test_the_example_profiles_pass(validator, path):
    validator.validate(yaml.safe_load(path.read_text()))


@pytest.mark.parametrize(
    "text",
    [
        "{target: argo, env: {THREADS: 4, RATE: 0.5, DEBUG: true}}",
        "{target: argo, env: 'A=1,B=2', image_pull_secrets: 'one,two'}",
        "{target: argo, namespace: 2027, run_as_user: any, restarts: '3'}",
        "{target: argo, run_as_user: 0, env: null, gpu_resource: null, artifact_store: null}",
        "{target: kfp, gpu_node_selector: {gpu: true}, gpu_tolerations: [{key: gpu, operator: Equal, value: 1}]}",
        "{target: sagemaker, spot: 'yes', tags: {year: 2027}, instance_types: ml.m5.large}",
        "{target: sagemaker, steps: {train: {instance_type: ml.g5.xlarge, spot: true, resources: {cpus: '0.5'}}}}",
        "{target: azureml, computes: {small: null, large: {gpus: 4}}, defaults: {train: {compute: large}}}",
        "{target: azureml, input_types: {data: uri_file}, identity: none}",
    ],
)
def test_the_forms_that_the_loader_accepts_pass(validator, text):
    load_profile(str(write("site.yaml", text)), None)
    validator.validate(yaml.safe_load(text))


def test_the_target_may_be_left_to_the_command_line(validator):
    load_profile(str(write("site.yaml", "namespace: ml")), "argo")
    assert validator.is_valid({"namespace": "ml"})
    assert not validator.is_valid({"namespce": "ml"})


@pytest.mark.parametrize(
    "text",
    [
        "{target: argo, namespce: ml}",
        "{target: argo, region: us-east-1}",
        "{target: argos}",
        "{target: azureml, storage_root: 's3://bucket/runs'}",
        "{target: kfp, steps: {train: {instance_type: ml.m5.large}}}",
        "{target: kfp, gpu_tolerations: [{kee: gpu}]}",
        "{target: sagemaker, defaults: {train: {resources: {gpu: 1}}}}",
        "{target: sagemaker, volume_gb: large}",
        "{target: sagemaker, spot: sometimes}",
        "{target: azureml, identity: mine}",
    ],
)
def test_what_the_loader_refuses_fails(validator, text):
    with pytest.raises(HeadraceError):
        load_profile(str(write("site.yaml", text)), None)
    assert not validator.is_valid(yaml.safe_load(text))


def test_schema_prints_and_init_saves_both_schemas_with_descriptions():
    cli("init")
    for subject, words in [("pipeline", []), ("profile", ["profile"])]:
        schema = json.loads(cli("schema", *words).stdout)
        assert schema["title"] == f"Headrace {subject}"
        assert schema == json.loads(Path(f"{subject}.schema.json").read_text())
        for definition in [schema, *schema["$defs"].values()]:
            assert all(key["description"] for key in definition["properties"].values())


def test_the_schema_needs_no_sdk():
    script = (
        "import runpy, sys\n"
        "sys.modules.update(dict.fromkeys(['kfp', 'hera', 'sagemaker', 'boto3', 'botocore', 'azure', 'kubernetes']))\n"
        "sys.argv[1:] = ['schema', 'profile']\n"
        "runpy.run_module('headrace', run_name='__main__')"
    )
    printed = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout
    assert json.loads(printed)["properties"]["target"]["enum"] == ["argo", "azureml", "kfp", "sagemaker"]
