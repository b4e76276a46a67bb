"""Components in pipelines that are written with kfp, Hera or the SageMaker SDK."""

import json
import os
import subprocess
import sys
from functools import cache
from importlib.resources import files
from pathlib import Path
from unittest.mock import patch

import pytest
import yaml
from aws_shapes import check_request
from compiling import compiled, load_yaml, sagemaker_requests, with_samples
from helpers import in_process, write

import headrace
from headrace import HeadraceError

pytestmark = pytest.mark.usefixtures("only_loopback")
SITE = {"role": "arn:aws:iam::123456789012:role/r", "storage_root": "s3://bucket/runs"}


def kubeflow_file(component, change=lambda task, count: None, **inputs):
    """The documents of a compiled pipeline whose one step is the component, with each artifact imported."""
    from kfp import compiler, dsl

    @dsl.pipeline
    def theirs(count: int = 1):
        kinds = {"dataset": dsl.Dataset, "model": dsl.Model, "verdict": dsl.Artifact}
        artifacts = [name for name in component.required_inputs if name in kinds]
        change(component(**inputs, **{name: dsl.importer("s3://b/a", kinds[name]).output for name in artifacts}), count)

    compiler.Compiler().compile(theirs, "theirs.yaml")
    return list(yaml.safe_load_all(Path("theirs.yaml").read_text()))


def kubeflow_pod(change, **settings):
    """Train's container, GPUs and mounts. The driver attaches GPUs only if it has both a type and a count.

    That rule is from `initPodSpecPatch` in kubeflow/pipelines, backend/src/v2/driver/driver.go.
    """
    spec, *platform = kubeflow_file(headrace.to_kfp("train", **settings), change)
    container = spec["deploymentSpec"]["executors"]["exec-train"]["container"]
    asked = container.get("resources", {}).get("accelerator", {})
    gpus = {asked["resourceType"]: asked["resourceCount"]} if "resourceType" in asked else {}
    pod = platform[0]["platforms"]["kubernetes"]["deploymentSpec"]["executors"]["exec-train"] if platform else {}
    return container, gpus, pod.get("emptyDirMounts", [])


def promised_gpus(container):
    return json.loads(container["args"][1]).get("gpus", 0)


@pytest.mark.filterwarnings("ignore:.*is deprecated")
@pytest.mark.parametrize(
    ("change", "count"),
    [
        (lambda task, _: task.set_accelerator_limit(1), 1),
        (lambda task, _: task.set_gpu_limit("2"), 2),
        (lambda task, _: task.set_accelerator_type("nvidia.com/gpu"), 1),
        (lambda task, _: task.set_accelerator_type("nvidia.com/gpu").set_accelerator_limit(4), 4),
    ],
)
def test_a_kubeflow_task_with_an_accelerator_gets_the_gpu_its_image_and_shared_memory(change, count):
    container, gpus, mounts = kubeflow_pod(change, images="registry.example.com/ml")
    assert container["image"] == f"registry.example.com/ml-gpu:{headrace.__version__}"
    assert gpus == {"nvidia.com/gpu": str(count)} and promised_gpus(container) == count
    assert [(mount["mountPath"], mount["medium"]) for mount in mounts] == [("/dev/shm", "Memory")]


def test_a_kubeflow_task_whose_gpus_only_the_run_knows_gets_the_gpu_image():
    container, gpus, _ = kubeflow_pod(lambda task, count: task.set_accelerator_limit(count))
    assert "-gpu:" in container["image"] and list(gpus) == ["nvidia.com/gpu"] and promised_gpus(container) == 0


def test_a_kubeflow_task_whose_gpus_are_taken_back_is_as_it_was():
    container, _, mounts = kubeflow_pod(lambda task, _: task.set_accelerator_limit(0), resources={"gpus": 1})
    assert "-cpu:" in container["image"] and promised_gpus(container) == 0 and not mounts


def test_a_kubeflow_task_keeps_the_user_s_image_and_shared_memory():
    from kfp import kubernetes

    def change(task, _):
        task.set_container_image("mine:1").set_accelerator_limit(1)
        kubernetes.empty_dir_mount(task, "theirs", "/dev/shm", medium="Memory", size_limit="2Gi")

    container, _, mounts = kubeflow_pod(change)
    assert container["image"] == "mine:1" and promised_gpus(container) == 1
    assert [mount["volumeName"] for mount in mounts] == ["theirs"]
    with pytest.raises(HeadraceError, match="asks for GPUs, which the image 'cpu' cannot use"):
        kubeflow_pod(lambda task, _: task.set_accelerator_limit(1), image="cpu")


def test_a_kubeflow_task_has_requests_and_limits_that_never_contradict_the_user_s():
    container, _, _ = kubeflow_pod(lambda task, _: task.set_memory_limit("1Gi").set_accelerator_limit(1))
    resources = container["resources"]
    assert resources["resourceMemoryLimit"] == "1Gi" and "resourceMemoryRequest" not in resources
    assert 0 < resources["cpuRequest"] <= resources["cpuLimit"]


def cache_key(documents, run, enable_caching=None):
    """What Kubeflow looks a task's result up by, or None if it does not.

    `enable_caching` at submission overrides each task's setting (kfp/client/client.py). The container reaches the
    driver as a template's input (backend/src/v2/compiler/argocompiler/container.go), in which Argo fills in its global
    tags (`SubstituteParams`), and the key covers it and the inputs (backend/src/v2/driver/cache.go).
    """
    spec = documents[0]
    (name,) = (name for name in spec["root"]["dag"]["tasks"] if not name.startswith("importer"))
    task = spec["root"]["dag"]["tasks"][name]
    if not (task["cachingOptions"].get("enableCache") if enable_caching is None else enable_caching):
        return None
    container = spec["deploymentSpec"]["executors"][f"exec-{name}"]["container"]
    return json.dumps([container, task["inputs"]]).replace("{{workflow.uid}}", run)


def is_reused(documents, **submission):
    first, second = (cache_key(documents, run, **submission) for run in ("one", "two"))
    return first is not None and first == second


@pytest.mark.parametrize("name", ["compare_models", "register_model"])
def test_kubeflow_never_reuses_a_step_that_must_run(name, said):
    from kfp import compiler

    component = headrace.to_kfp(name)
    assert not is_reused(kubeflow_file(component, registry="s3://b/r"), enable_caching=True)
    asked = kubeflow_file(component, lambda task, _: task.set_caching_options(True, "key"), registry="s3://b/r")
    assert cache_key(asked, "one") is None and f"{name} must run every time" in said[0]
    compiler.Compiler().compile(component, "alone.yaml")
    assert "enableCache: true" not in Path("alone.yaml").read_text()


@pytest.mark.parametrize(("name", "inputs"), [("register_model", {"registry": "s3://b/r"}), ("train", {})])
def test_kubeflow_never_reuses_a_step_from_a_component_s_file(name, inputs):
    from kfp import components

    component = components.load_component_from_file(str(files("headrace.components") / name / "component.yaml"))
    assert not is_reused(kubeflow_file(component, lambda task, _: task.set_memory_limit("1Gi"), **inputs))


def test_kubeflow_reuses_any_other_step_only_on_request():
    train = headrace.to_kfp("train")
    assert not is_reused(kubeflow_file(train))
    assert is_reused(kubeflow_file(train, lambda task, _: task.set_caching_options(True)))


def hera_template(template):
    from hera.workflows import WorkflowTemplate

    workflow = WorkflowTemplate(name="theirs", entrypoint=template.name, templates=[template])
    return load_yaml(workflow.to_yaml())["spec"]["templates"][0]


@pytest.mark.parametrize("way", ["replaced", "changed", "patched"])
def test_a_hera_template_that_is_given_a_gpu_gets_its_image_and_shared_memory(way):
    from hera.workflows import Resources

    train = headrace.to_hera("train")
    if way == "replaced":
        train.resources = Resources(gpus=2, memory_limit="16Gi")
    elif way == "changed":
        train.resources.limits["nvidia.com/gpu"] = 2
    else:
        train.pod_spec_patch = "containers: [{name: main, resources: {limits: {nvidia.com/gpu: {{item}}}}}]"
    hera_template(train)  # building it twice adds nothing twice
    template = hera_template(train)
    container = template["container"]
    assert "-gpu:" in container["image"] and promised_gpus(container) == (0 if way == "patched" else 2)
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/dev/shm"]
    assert template["volumes"][0]["emptyDir"] == {"medium": "Memory"}
    assert container["resources"]["requests"]["cpu"] and container["resources"]["limits"]["cpu"]
    assert way != "replaced" or container["resources"]["limits"]["memory"] == "16Gi"


def test_argo_never_memoizes_a_step_that_must_run(said):
    from hera.workflows import models

    templates = [headrace.to_hera("register_model"), headrace.to_hera("train")]
    for template in templates:
        cache = models.Cache(config_map=models.LocalObjectReference(name="results"))
        template.memoize = models.Memoize(key="key", max_age="1h", cache=cache)
    assert ["memoize" in hera_template(template) for template in templates] == [False, True]
    assert said == ["warning: register_model must run every time, so its `memoize` is ignored."]


@cache
def sagemaker_session():
    from sagemaker.core.helper.session_helper import Session

    return Session()


def sagemaker_step(step, *parameters):
    from sagemaker.mlops.workflow.pipeline import Pipeline

    pipeline = Pipeline("theirs", list(parameters), steps=[step], sagemaker_session=sagemaker_session())
    (request,) = json.loads(pipeline.definition())["Steps"]
    arguments = with_samples(request["Arguments"], {"Parameters.instance": "ml.g5.xlarge"})
    check_request("sagemaker", f"Create{request['Type']}Job", arguments | {f"{request['Type']}JobName": "a"})
    assert "CacheConfig" not in request
    return arguments


def test_a_sagemaker_step_that_is_moved_to_a_gpu_instance_gets_the_gpu_image():
    train = headrace.to_sagemaker("train", {"dataset": "s3://b/d"}, **SITE)
    assert "-cpu:" in sagemaker_step(train)["AlgorithmSpecification"]["TrainingImage"]
    train.arguments["ResourceConfig"]["InstanceType"] = "ml.g6.xlarge"
    image = sagemaker_step(train)["AlgorithmSpecification"]["TrainingImage"]
    assert image.endswith(f"-gpu:{headrace.__version__}-root")


def test_a_sagemaker_step_takes_an_instance_type_or_a_variable(said):
    from sagemaker.core.workflow.parameters import ParameterString

    inputs = {"dataset": "s3://b/d", "model": "s3://b/m", "registry": "s3://b/r"}
    variable = ParameterString("instance")
    for instance_type, flavor in [("ml.g4dn.xlarge", "-gpu:"), ("ml.c5.xlarge", "-cpu:"), (variable, "-gpu:")]:
        step = headrace.to_sagemaker("compare_models", inputs, instance_type=instance_type, **SITE)
        assert flavor in sagemaker_step(step, variable)["AppSpecification"]["ImageUri"]
    step = headrace.to_sagemaker("compare_models", inputs, instance_type="ml.g5.xlarge", image="mine:1", **SITE)
    assert sagemaker_step(step)["AppSpecification"]["ImageUri"] == "mine:1" and "mine:1 must run as root" in said[0]


def test_a_compiled_step_on_a_named_gpu_machine_gets_the_gpu_image():
    steps = {name: {"instance_type": "ml.g5.xlarge"} for name in ("preprocess", "train")}
    requests = sagemaker_requests(compiled("sagemaker", "table", steps=steps, defaults={}))
    assert "-gpu:" in requests["train"]["AlgorithmSpecification"]["TrainingImage"]
    assert "-base:" in requests["preprocess"]["AppSpecification"]["ImageUri"]
    site = {"computes": {"small": {"cpus": 4}, "fast": {"gpus": 1}}, "steps": {"train": {"compute": "fast"}}}
    jobs = load_yaml(compiled("azureml", "table", defaults={}, **site)["pipeline.yaml"])["jobs"]
    assert "-gpu:" in jobs["train"]["component"]["environment"]["image"]
    assert "-cpu:" in jobs["evaluate"]["component"]["environment"]["image"]


def test_a_pod_with_a_gpu_that_its_image_cannot_use_does_not_train(tf):
    """NVIDIA's device plug-in names a pod's GPUs in this variable (k8s-device-plugin, `deviceListEnvVar`)."""
    write("data.csv", "x,y\n" + "".join(f"{number / 7},{number % 2}\n" for number in range(100)))
    in_process("step", "preprocess_table", "--data", "data.csv", "--label", "y", "--dataset", "dataset")
    variables = {"NVIDIA_VISIBLE_DEVICES": "GPU-1d2e", "KUBERNETES_SERVICE_HOST": "127.0.0.1"}
    flags = ["--dataset", "dataset", "--model", "model", "--algorithm", "network", "--epochs", "1"]
    with patch.dict(os.environ, variables, HEADRACE_OPT_ML="ml"):
        del os.environ["CUDA_VISIBLE_DEVICES"]
        with pytest.raises(HeadraceError, match=r"container has a GPU, and TensorFlow finds none.*GPU image"):
            in_process("step", "train", "--headrace.plan", '{"target":"kfp"}', *flags)


def test_an_export_imports_without_its_sdk_and_names_the_extra_when_it_is_called():
    script = """
import sys
sys.modules.update(kfp=None, hera=None, sagemaker=None)
from headrace import HeadraceError, to_hera, to_kfp, to_sagemaker

for export in (to_kfp, to_hera, lambda name: to_sagemaker(name, {}, role="r", storage_root="s3://b")):
    try:
        export("train")
    except HeadraceError as error:
        print(error)
"""
    lines = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()
    for line, sdk, extra in zip(lines, ["kfp", "hera", "sagemaker"], ["kfp", "argo", "sagemaker"], strict=True):
        assert line.startswith(f"to_{sdk} needs the Python module '{sdk}'") and f"[{extra}]" in line
