"""What compiling makes of a profile's `cache` and `mlflow`, and of an `on_exit` that asks what failed."""

import json

import pytest
import yaml
from compiling import compiled, sagemaker_plan, sagemaker_requests
from graph_cases import GRAPHS
from helpers import write

from headrace import HeadraceError

pytestmark = pytest.mark.usefixtures("only_loopback")
CACHE, MLFLOW = "s3://shared/cache", "https://mlflow.example.com"
PIPELINE = f"""
params: {{x: {{type: int, default: 1}}}}
steps:
  score: {{use: {GRAPHS}/steps.py:score, with: {{given: 1}}, timeout: 10}}
  each: {{use: {GRAPHS}/steps.py:same, for_each: $score.names, with: {{text: $item}}}}
  fresh: {{use: {GRAPHS}/steps.py:same, cache: false, with: {{text: a}}}}
  bare: {{image: registry.example.com/tool:1, command: [tool, $outputs.n], outputs: {{n: int}}}}
on_exit: {{use: {GRAPHS}/steps.py:same, with: {{text: $run.failed_step}}}}
outputs: {{n: $bare.n}}
"""


def argo_plans(*arguments, **site):
    files = compiled("argo", write("p.yaml", PIPELINE), *arguments, **site)
    containers = {
        each["name"]: each.get("container") for each in yaml.safe_load(files["pipeline.yaml"])["spec"]["templates"]
    }
    plans = {}
    for name, container in containers.items():
        if container and container["command"][0] == "headrace":
            variables = {variable["name"]: variable.get("value") for variable in container.get("env", [])}
            plans[name] = json.loads(container["args"][1])
            plans[name]["records"] = variables.get("HEADRACE_RECORDS", "")
            assert not plans[name]["records"] or variables["HEADRACE_RUN"] == "{{workflow.uid}}"
    return plans


def test_only_the_user_s_own_steps_are_cached_and_logged_and_on_exit_knows_the_others_by_them():
    plans = argo_plans(cache=CACHE, mlflow=MLFLOW)
    assert {name for name, plan in plans.items() if plan.get("cache") == CACHE} == {"score", "each"}
    logged = {plan["step"] for plan in plans.values() if plan.get("mlflow") == MLFLOW}
    assert logged == {
        "score",
        "each",
        "fresh",
        "on_exit",
    }
    assert plans["score"]["timeout"] == 10
    steps = dict(plans["on-exit"]["may_fail"])
    assert (steps["each-for-each"], steps["bare-values"], steps["bare"]) == ("each", "bare", "bare")
    assert not any(plan.get("cache") for plan in argo_plans("--no-cache", cache=CACHE).values())


def test_steps_put_their_records_only_in_a_bucket_that_they_may_write_anyway():
    def roots(**site):
        return {name: plan["records"] for name, plan in argo_plans(**site).items() if plan["records"]}

    assert roots() == dict.fromkeys(argo_plans(), "s3://example-bucket/headrace")
    assert roots(storage_root=None) == {}
    assert roots(storage_root=None, cache=CACHE) == {"score": CACHE, "each": CACHE}
    assert "records" not in compiled("sagemaker", GRAPHS / "attempts.yaml", network_isolation=True)["pipeline.json"]


def test_the_key_follows_the_settings_that_change_a_result():
    changes = ["retries=2", "resources.memory=2Gi", "env.A=b", "image=cpu", "secrets.A=b", "resources.workers=2"]
    usual = argo_plans(cache=CACHE)["score"]["setup"]
    same = [argo_plans("--set", f"steps.score.{each}", cache=CACHE)["score"]["setup"] == usual for each in changes]
    assert same == [True, True, False, False, False, False]


def test_sagemaker_s_role_needs_a_right_for_the_cache_and_none_for_the_records():
    def written(fact, **site):
        files = compiled("sagemaker", write("p.yaml", PIPELINE.replace("failed_step", fact)), **site)
        plan = sagemaker_plan(sagemaker_requests(files)["on-exit-after-fresh"])
        assert plan["may_fail"] == [["fresh", "fresh"]]
        assert plan["job"] == "on-exit-after-fresh"
        statements = {each["Sid"]: each["Resource"] for each in json.loads(files["iam-policy.json"])["Statement"]}
        return {each.split("/")[-2] for each in statements["WriteOutputs"]}

    assert written("error") == {"p"}
    assert written("failed_step", cache=CACHE) == {"p", "cache"}


@pytest.mark.parametrize(
    ("target", "site", "message"),
    [
        ("kfp", {"storage_root": None}, r"step 'on_exit'.*\$run.error needs a `storage_root`"),
        ("sagemaker", {"storage_root": None}, r"step 'on_exit'.*\$run.error needs a `storage_root`"),
        ("sagemaker", {"network_isolation": True}, "the steps' records by itself, which `network_isolation` forbids"),
        ("argo", {"cache": "/mnt/cache"}, "'cache' must be a prefix on s3://"),
        ("argo", {"cache": "s3://id:hush@bucket/cache"}, "'cache' must be a prefix"),
        ("argo", {"mlflow": "https://me:hush@mlflow.example.com"}, "'mlflow' must not hold a password"),
        ("argo", {"mlflow": "sqlite:///mlflow.db"}, "'mlflow' must name a server that steps can reach"),
    ],
)
def test_what_could_not_work_is_refused(target, site, message):
    with pytest.raises(HeadraceError, match=message) as raised:
        compiled(target, GRAPHS / "on_exit_error.yaml", **site)
    assert "hush" not in str(raised.value)


def test_kubeflow_cannot_name_a_failed_command_without_headrace_nor_an_isolated_job_reach_mlflow():
    with pytest.raises(HeadraceError, match=r"step 'bare'.*being named by \$run.failed_step needs Headrace"):
        compiled("kfp", write("p.yaml", PIPELINE))
    with pytest.raises(HeadraceError, match="the profile's `mlflow` by itself"):
        compiled("sagemaker", GRAPHS / "attempts.yaml", network_isolation=True, mlflow=MLFLOW)
