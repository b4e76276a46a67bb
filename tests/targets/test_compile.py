"""What `headrace compile` writes. UPDATE_GOLDEN=1 rewrites the golden files."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from aws_shapes import check_request
from compiling import compiled, load_yaml, sagemaker_jobs, with_samples
from graph_cases import EXPECTED, GAPS, GRAPHS, TARGETS
from helpers import ROOT, STOCK_PIPELINES, cli, in_process, run_json, write
from hypothesis import given, strategies

import headrace
from headrace import HeadraceError
from headrace.components import evaluate, preprocess_table, train
from headrace.graph.values import ANY
from headrace.runtime import flags

pytestmark = pytest.mark.usefixtures("only_loopback")
CASES = [
    (name, target)
    for name in [*STOCK_PIPELINES, *EXPECTED, "scheduled", "workers"]
    for target in TARGETS
    if (name, target) not in GAPS
]


@pytest.mark.parametrize(("name", "target"), CASES)
def test_the_platform_s_sdk_takes_the_output_and_each_graph_shape_is_golden(name, target, monkeypatch):
    site = {"timezone": "Europe/Berlin"} if target == "kfp" else {}
    if name in STOCK_PIPELINES:
        files = compiled(target, name, **site)
    else:
        monkeypatch.syspath_prepend(GRAPHS)
        monkeypatch.setenv("HEADRACE_CODE_VERSION", "golden")  # and not a commit of this repository
        images = {"image": "registry.example.com/project:1", "gpu_image": "registry.example.com/project:2"}
        files = compiled(target, GRAPHS / f"{name}.yaml", **site, **images)
        golden = ROOT / "tests/golden" / target / name
        if os.environ.get("UPDATE_GOLDEN"):
            shutil.rmtree(golden, ignore_errors=True)
            shutil.copytree("out", golden, ignore=shutil.ignore_patterns(".*"))
        assert files == {each.name: each.read_text() for each in golden.iterdir()}
    if target == "kfp":
        from kfp import components

        assert components.load_component_from_file("out/pipeline.yaml").pipeline_spec.root.dag.tasks
        assert "enableCache" not in files["pipeline.yaml"]
    elif target == "sagemaker":
        definition = json.loads(files["pipeline.json"])
        defaults = {f"Parameters.{each['Name']}": each.get("DefaultValue") for each in definition["Parameters"]}
        for step in sagemaker_jobs(definition["Steps"]):
            request = with_samples(step["Arguments"], defaults) | {f"{step['Type']}JobName": step["Name"]}
            check_request("sagemaker", f"Create{step['Type']}Job", request)
        if "schedule.json" in files:
            schedule = json.loads(files["schedule.json"])
            check_request("scheduler", "CreateSchedule", schedule)
            check_request("sagemaker", "StartPipelineExecution", json.loads(schedule["Target"]["Input"]))
    elif target == "azureml":
        from azure.ai.ml import load_job
        from azure.ai.ml.constants import TimeZone
        from azure.ai.ml.entities._load_functions import load_schedule

        assert load_job("out/pipeline.yaml")._validate().passed
        if "schedule.yaml" in files:
            schedule = load_schedule("out/schedule.yaml")
            assert (
                schedule._validate().passed and TimeZone(schedule.trigger.time_zone) == TimeZone.W_EUROPE_STANDARD_TIME
            )


@pytest.mark.parametrize("target", TARGETS)
def test_another_process_without_credentials_or_a_profile_writes_the_same_bytes(target):
    bare = {name: value for name, value in os.environ.items() if not name.startswith("AWS_") or "METADATA" in name}
    job = ["compile", GRAPHS / "for_each.yaml", "--target", target, "-o"]
    said = cli(*job, "first", env=bare | {"PYTHONHASHSEED": "1", "AWS_PROFILE": "absent"})
    assert in_process(*job, "second")[0] == 0 and said.stderr.count("\n") == (target == "sagemaker")  # about ECR
    assert next(Path("first").glob("p*")).read_bytes() == next(Path("second").glob("p*")).read_bytes()


@pytest.mark.parametrize(("name", "target"), sorted(GAPS))
def test_a_gap_names_the_step_and_the_target(name, target):
    feature = "secrets" if name == "secrets" else "on_exit"
    with pytest.raises(HeadraceError, match=f"step '(on_exit|variable)' cannot be compiled for {target}: .*{feature}"):
        compiled(target, GRAPHS / f"{name}.yaml")


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        (
            "kfp",
            ["-p", "model=mine.py:build"],
            "step 'train'.*parameter 'model' is mine.py:build, a path that only this machine has",
        ),
        ("argo", ["-p", "data=local.csv"], "step 'preprocess'.*only this machine"),
        ("sagemaker", ["-p", "data=/data/local.csv"], "only this machine"),
        ("argo", ["--set", "steps.train.env.A=$(B)"], r"variable A holds '\$\('"),
        ("sagemaker", ["--set", f"steps.evaluate.env.A={'x' * 257}"], "257 characters in the variable A"),
        ("sagemaker", ["--set", "steps.train.resources.gpus=9"], "no machine has its resources"),
        ("azureml", ["--set", "steps.train.resources.gpus=8"], "no machine has its resources"),
        ("sagemaker", ["--set", "steps.evaluate.resources.workers=2"], "several workers need a training job"),
        ("kfp", ["--set", "schedule.cron=0 3 * * *"], "would have no data, label"),
        ("argo", ["-p", "data=s3a://b/k"], "cannot read parameter 'data': s3a:// is not supported.* Write it as s3://"),
        ("kfp", ["-p", "data=ftp://b/k"], "ftp:// is not supported"),
        ("sagemaker", ["-p", "data=https://host/a.csv"], "https:// is not supported"),
        ("sagemaker", ["-p", "data=azureml://datastores/d/paths/a"], "azureml:// is not supported"),
        ("azureml", ["-p", "data=ftp://b/k"], "ftp:// is not supported"),
        ("azureml", ["-p", "data=https://host/*.csv"], "https:// is not supported"),
        ("argo", ["-p", "model=ftp://b/m.py:build"], "ftp:// is not supported"),
        ("argo", ["--set", "schedule.cron=0 3 * * *", "-p", "data=ftp://b/${run.date}/"], "ftp:// is not supported"),
        ("kfp", ["-p", "epochs=0"], "parameter 'epochs' must be greater"),
    ],
)
def test_what_would_fail_on_the_platform_is_refused(target, arguments, message):
    with pytest.raises(HeadraceError, match=message):
        compiled(target, "table", *arguments)


def test_a_database_that_is_a_file_on_this_machine_is_refused():
    path = write("p.yaml", "steps: {q: {use: query_table, with: {database: 'sqlite:///shop.db', sql: select 1}}}")
    with pytest.raises(HeadraceError, match=r"shop\.db, a path that only this machine has\. Give a database server"):
        compiled("argo", path)
    assert compiled("argo", path, "--set", "steps.q.with.database=postgresql://me@warehouse/shop")


def test_conditions_that_do_not_nest_are_refused_for_kubeflow_alone():
    changes = ["--set", "steps.also.after=low,high"]
    assert compiled("argo", GRAPHS / "when.yaml", *changes)
    with pytest.raises(HeadraceError, match=r"step 'also' cannot be compiled for kfp: .*different conditions"):
        compiled("kfp", GRAPHS / "when.yaml", *changes)


def test_gpus_bring_the_image_the_node_and_shared_memory():
    more = ["--set", "steps.train.resources.gpus=4"]
    template = next(
        each
        for each in load_yaml(compiled("argo", "table", *more)["pipeline.yaml"])["spec"]["templates"]
        if each["name"] == "train"
    )
    assert "headrace-gpu:" in template["container"]["image"] and template["nodeSelector"] and template["tolerations"]
    assert template["container"]["resources"]["limits"] == {"cpu": "32", "memory": "128Gi", "nvidia.com/gpu": "4"}
    assert template["volumes"][0]["emptyDir"] == {"medium": "Memory"}
    request = json.loads(compiled("sagemaker", "table", *more, spot=True)["pipeline.json"])["Steps"][1]["Arguments"]
    assert (request["ResourceConfig"]["InstanceType"], request["EnableManagedSpotTraining"]) == ("ml.g5.12xlarge", True)


def test_the_profile_s_steps_beat_the_file_and_set_beats_both():
    def memory(*arguments, **site):
        path = write("p.yaml", "steps: {train: {use: train, with: {dataset: 's3://b/d'}, resources: {memory: 2Gi}}}")
        return load_yaml(compiled("argo", path, *arguments, **site)["pipeline.yaml"])["spec"]["templates"][1][
            "container"
        ]["resources"]["limits"]["memory"]

    mine = {"train": {"resources": {"memory": "3Gi"}}}
    assert [
        memory(defaults=mine),
        memory(steps=mine),
        memory("--set", "steps.train.resources.memory=4Gi", steps=mine),
    ] == ["2Gi", "3Gi", "4Gi"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("target: argo\nnamespce: a", "site.yaml:2: .*Did you mean 'namespace'"),
        ("target: argo\nspot: true", "site.yaml:2: 'spot' is a key for sagemaker"),
        ("target: argo\nnamespace: ML Team", "site.yaml:2: 'namespace' of the profile must be up to 63 lower-case"),
        ("target: argo\nimages: my images", "site.yaml:2: 'images' of the profile must be an image's name"),
        ("target: argo\nkms_key: alias/mine", "site.yaml:2: 'kms_key' of the profile must be a KMS key's id or ARN"),
        ("target: argo\nkms_key: a-1\ns3_encryption: AES256", "site.yaml:3: AES256 uses S3's own keys"),
        ("target: kfp", "is for kfp, and --target is argo"),
    ],
)
def test_a_faulty_profile_is_reported_with_its_line(text, message):
    with pytest.raises(HeadraceError, match=message):
        in_process("compile", "table", "--target", "argo", "--profile", write("site.yaml", text), "-o", "out")


def test_a_profile_may_have_a_bom_crlf_tabs_and_words_that_yaml_takes_for_others():
    Path("site.yaml").write_bytes(
        "\ufefftarget: argo\r\nnamespace: no\r\nenv:\r\n\tCODE: 010\r\n\tMODE: on\r\n".encode()
    )
    in_process("compile", "table", "--profile", "site.yaml", "-o", "out")
    template = load_yaml(Path("out/pipeline.yaml").read_text())
    assert template["metadata"]["namespace"] == "no"
    assert [each["value"] for each in template["spec"]["templates"][1]["container"]["env"]] == ["010", "on"]


def test_compiling_replaces_only_its_own_files():
    assert "schedule.yaml" in compiled("argo", GRAPHS / "scheduled.yaml")
    assert (
        compiled("argo", "table").keys()
        == {each.name for each in Path("out").glob("*.yaml")}
        == {"pipeline.yaml", "rbac.yaml"}
    )
    shutil.copy(ROOT / "pipelines/table.yaml", "pipeline.yaml")
    with pytest.raises(HeadraceError, match="would overwrite"):
        in_process("compile", "pipeline.yaml", "--target", "argo", "-o", ".")


PIECES = strategies.sampled_from(
    ["$(", "$$", "{{", "${{", "'", '"', "\n", " ", "percent:", "%41", "null", "1", "[", "é", "${run.date}", "true"]
)
TEXTS = strategies.lists(PIECES, max_size=4).map("".join)
VALUES = strategies.recursive(
    TEXTS | strategies.integers(-9, 9) | strategies.booleans() | strategies.none(),
    lambda inner: strategies.lists(inner, max_size=3) | strategies.dictionaries(TEXTS, inner, max_size=3),
)


@given(VALUES, strategies.sampled_from(TARGETS))
def test_any_value_crosses_as_harmless_text_and_comes_back(value, target):
    text = flags.encode(value, target)
    assert text and not flags.hazard(text.replace(flags.PREFIX, ""), target)
    assert repr(ANY.parse(flags.decode(text, ANY, target))) == repr(value)


def test_one_call_makes_a_kubeflow_component():
    from kfp import dsl

    @dsl.pipeline
    def mine(data: dsl.Input[dsl.Dataset]):
        prepared = headrace.to_kfp(preprocess_table, image="mine:1")(data=data, label="y", shuffle=False)
        headrace.to_kfp("train")(dataset=prepared.outputs["dataset"], epochs=2).set_accelerator_limit(1)

    assert mine.pipeline_spec.root.dag.tasks["train"].dependent_tasks == ["preprocess-table"]


def test_one_call_makes_a_sagemaker_step():
    from sagemaker.core.workflow.parameters import ParameterInteger
    from sagemaker.mlops.workflow.pipeline import Pipeline, PipelineGraph

    site, epochs = (
        {"role": "arn:aws:iam::123456789012:role/r", "storage_root": "s3://bucket/runs"},
        ParameterInteger("epochs", 5),
    )
    prepared = headrace.to_sagemaker(preprocess_table, {"data": "s3://bucket/a.csv", "label": "y" * 300}, **site)
    trained = headrace.to_sagemaker(
        train, {"dataset": prepared.output("dataset"), "epochs": epochs}, resources={"gpus": 1}, **site
    )
    scored = headrace.to_sagemaker(
        evaluate, {"dataset": prepared.output("dataset"), "model": trained.output("model")}, **site
    )
    pipeline = Pipeline("mine", [epochs], steps=[scored, trained, prepared])
    assert [step.name for step in PipelineGraph.from_pipeline(pipeline)] == ["preprocess-table", "train", "evaluate"]
    for step in json.loads(pipeline.definition())["Steps"]:
        check_request(
            "sagemaker",
            f"Create{step['Type']}Job",
            with_samples(step["Arguments"], {}) | {f"{step['Type']}JobName": "a"},
        )
    with pytest.raises(HeadraceError, match="Did you mean 'epochs'"):
        headrace.to_sagemaker(train, {"epoch": 1}, **site)


def test_a_pipeline_uses_a_component_from_another_installed_package(monkeypatch):
    write(
        "site/acme/__init__.py",
        "from headrace import component\n@component\ndef double(x: int) -> int:\n    return 2 * x",
    )
    write("site/acme-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: acme\nVersion: 1.0")
    write("site/acme-1.0.dist-info/entry_points.txt", "[headrace.components]\nacme_double = acme:double")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(Path("site").absolute()), *sys.path[1:]]))
    write("p.yaml", "steps: {twice: {use: acme_double, with: {x: 21}}}")
    assert run_json("p.yaml")["steps"]["twice"]["outputs"] == {"result": 42}
    assert "needs the package acme" in cli("compile", "p.yaml", "--target", "argo", "-o", "out").stderr
    assert "step, acme_double]" in Path("out/pipeline.yaml").read_text()
