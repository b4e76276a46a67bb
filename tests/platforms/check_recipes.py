"""The parts of the tutorial and the recipes that need a platform, under the stand-ins."""

import json
import runpy
import subprocess
from pathlib import Path

import pytest
import yaml
from aws_shapes import check_request
from helpers import in_process, write
from pages import blocks_of, copy_recipe
from stand_ins.kserve import running_kserve
from stand_ins.kubernetes import ACCOUNT
from stand_ins.sagemaker import ECR

from headrace import __version__, load_model
from headrace.containers import image_name
from headrace.storage.downloads import local_path

STOCK_IMAGES = image_name("base").rpartition("-base")[0]


@pytest.fixture
def table():
    in_process("init", "demo")
    return Path("demo/customers.csv").read_bytes()


def adapted(file, site):
    """With this site's bucket and images, as a reader would put in their own."""
    text = Path(file).read_text().replace("s3://my-bucket", site.bucket.uri)
    text = text.replace("registry.example.com/ml/headrace", STOCK_IMAGES)
    return write(file, text.replace("docker.io/library/debian:bookworm-slim", image_name("base")))


@pytest.mark.parametrize("target", ["argo"])
def test_the_tutorial_s_weekly_pipeline_promotes_and_deploys(site, table):
    for block in filter(lambda each: each.file in ("churn.yaml", "weekly.yaml"), blocks_of("docs/tutorial.md")):
        adapted(write(block.file, block.text), site)
    site.bucket.put("churn/2030-01-01/customers.csv", table)
    with running_kserve(site.cluster, site.namespace) as kserve:
        argo = site.compile("weekly.yaml")
        scheduled = yaml.safe_load(Path("out/schedule.yaml").read_text())["spec"]["workflowSpec"]["arguments"]
        given = {each["name"]: each["value"] for each in scheduled["parameters"]}
        tick = {
            name: text.replace("{{workflow.scheduledTime}}", "2030-01-01T02:00:00Z") for name, text in given.items()
        }
        assert argo.run(tick), argo.log
        (pod,) = kserve.serving()
    (container,) = pod["spec"]["containers"]
    assert container["image"] == image_name("cpu")
    assert (load_model(local_path(container["env"][0]["value"])).predict("demo/customers.csv")["label"] == "yes").any()


@pytest.mark.parametrize("target", ["sagemaker"])
def test_the_processing_job_leaves_its_shapes_in_three_places(site, table):
    copy_recipe("shapes-from-sagemaker")
    request = json.loads(adapted("job.json", site).read_text())
    check_request("sagemaker", "CreateProcessingJob", request)
    assert request["AppSpecification"]["ImageUri"] == f"{ECR}headrace-base:{__version__}-root"
    site.bucket.put("churn/customers.csv", table)
    sagemaker = site.platform(Path())
    sagemaker.assume_role()
    sagemaker.known = {}
    assert sagemaker.processing({"Name": "job"}, request, request["ProcessingJobName"]), sagemaker.log
    (message,) = Path().glob("node-*/output/message")
    shapes = json.loads(message.read_text())
    assert sum(each["labels"][0] for each in shapes.values()) == 2_000
    assert json.loads(local_path(f"{site.bucket.uri}/prepared/shapes/shapes.json").read_text()) == shapes
    assert json.loads(in_process("inspect", f"{site.bucket.uri}/prepared/dataset", "--json")[1])["shapes"] == shapes


@pytest.mark.parametrize("target", ["azureml"])
def test_the_named_input_is_at_the_path_that_the_step_asks_for(site, table):
    copy_recipe("named-input-on-azure")
    site.bucket.put("exports/customers.csv", table)
    azure = site.compile("pipeline.yaml", "-p", f"exports={site.bucket.uri}/exports/")
    assert azure.run(), azure.log
    assert azure.output("look", "result") == ["customers.csv"]
    assert all(f"{way}: /tmp/exports" in azure.log for way in ("argument", "variable", "context"))


@pytest.mark.parametrize("target", ["kfp", "argo", "sagemaker"])
def test_a_pipeline_written_with_the_platform_s_sdk_runs(target, site, table, tool):
    copy_recipe("use-in-other-pipelines")
    runpy.run_path(str(adapted(f"with_{'hera' if target == 'argo' else target}.py", site)))
    platform = site.compile("table")  # for the rights that any pipeline needs
    if target == "sagemaker":
        Path("out/iam-policy.json").unlink()
        Path("sagemaker.json").replace("out/pipeline.json")
        site.bucket.put("churn/customers.csv", table)
        given = {"data": f"{site.bucket.uri}/churn/"}
    elif target == "argo":
        subprocess.run([tool("argo"), "lint", "--offline", "argo.yaml"], check=True)
        workflow = yaml.safe_load(Path("argo.yaml").read_text())
        workflow["spec"]["serviceAccountName"] = ACCOUNT
        write("out/pipeline.yaml", yaml.safe_dump(workflow))
        (platform.storage / "customers.csv").write_bytes(table)
        given = {}
    else:
        Path("kfp.yaml").replace("out/pipeline.yaml")
        (platform.storage / "mlpipeline").mkdir(exist_ok=True)
        (platform.storage / "mlpipeline/customers.csv").write_bytes(table)
        given = {"data": "minio://mlpipeline/customers.csv"}
    assert platform.run(given), platform.log
    assert platform.output("evaluate", "metrics")["auc"] > 0.75
    assert target != "kfp" or 'scored {"' in platform.log
