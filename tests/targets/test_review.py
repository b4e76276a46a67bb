"""What a platform team looks for in a compiled file before they merge it."""

import importlib
import json
import os
import re
from pathlib import Path

import pytest
import yaml
from compiled_steps import image_and_bucket, run_step
from compiling import compiled, load_yaml, sagemaker_jobs, sagemaker_plan
from graph_cases import GRAPHS, TARGETS
from helpers import write

from headrace import HeadraceError, component

pytestmark = pytest.mark.usefixtures("only_loopback")
DAY = 86_400
NIGHTLY = """
    name: nightly
    params:
      data: {type: uri}
    steps:
      retrain:
        use: retrain
        with: {data: $params.data, label: churned, registry: "s3://bucket/models/churn", seed: 0, test_size: 0.25}
    schedule:
      cron: "0 3 * * MON-FRI"
      timezone: UTC
      with: {data: "s3://bucket/churn/${run.date}/"}
"""
# The bytes and the lines of that pipeline with every default, path and repeated setting spelt out.
SPELT_OUT = {"argo": (20_752, 689), "kfp": (30_157, 1_024), "sagemaker": (24_956, 1_089)}


def pipeline_text(target, pipeline, *arguments, **site):
    files = compiled(target, pipeline, *arguments, **site)
    return files.get("pipeline.yaml") or files["pipeline.json"]


def argo_steps(text):
    return {each["name"]: each for each in load_yaml(text)["spec"]["templates"] if "container" in each}


def deadlines(target, text):
    """Of every step that takes a container."""
    if target == "argo":
        return [each["activeDeadlineSeconds"] for each in argo_steps(text).values()]
    if target == "kfp":
        settings = list(yaml.safe_load_all(text))[1]["platforms"]["kubernetes"]["deploymentSpec"]["executors"]
        return [int(each["activeDeadlineSeconds"]) for each in settings.values()]
    if target == "azureml":
        return [each["limits"]["timeout"] for each in load_yaml(text)["jobs"].values()]
    jobs = sagemaker_jobs(json.loads(text)["Steps"])
    return [each["Arguments"]["StoppingCondition"]["MaxRuntimeInSeconds"] for each in jobs]


@pytest.mark.parametrize("target", TARGETS)
def test_retrain_is_short_and_has_six_steps_with_deadlines(target):
    text = pipeline_text(target, write("nightly.yaml", NIGHTLY))
    assert sorted(deadlines(target, text)) == [DAY] * 5 + [5 * DAY]
    assert "stop_if" not in text
    assert "test_size" in text and "0.25" in text
    assert "val_size" not in text and "seed" not in text
    if target in SPELT_OUT:
        size, lines = SPELT_OUT[target]
        assert len(text.encode()) <= size / 2
        assert text.count("\n") <= lines / 2


def test_the_default_of_a_user_s_component_may_differ_in_the_image_so_a_given_value_stays():
    path = write("p.yaml", f"steps: {{a: {{use: '{GRAPHS}/steps.py:write', with: {{text: x, times: 1}}}}}}")
    assert "--times" in argo_steps(pipeline_text("argo", path))["a"]["container"]["args"]


def test_a_pod_asks_for_what_its_component_needs_unless_the_step_says():
    write("mine.py", "from headrace import component\n@component(size='small')\ndef tiny() -> int:\n    return 1")
    steps = {
        "tiny": {"use": "mine.py:tiny"},
        "script": {"command": ["true"], "image": "example.com/tool:1"},
        "train": {"use": "train", "with": {"dataset": "s3://b/d"}},
        "gpus": {"use": "train", "with": {"dataset": "s3://b/d"}, "resources": {"gpus": 2, "memory": "1.5Gi"}},
    }
    path = write("p.yaml", json.dumps({"steps": steps}))
    expected = {
        "tiny": ["100m", "1", "256Mi", "1Gi"],
        "script": ["1", "4", "2Gi", "16Gi"],
        "train": ["1", "8", "4Gi", "32Gi"],
        "gpus": ["4", "16", "1.5Gi", "1.5Gi"],
    }
    pods = argo_steps(pipeline_text("argo", path, defaults={}))
    executors = next(yaml.safe_load_all(pipeline_text("kfp", path, defaults={})))["deploymentSpec"]["executors"]
    for name, amounts in expected.items():
        argo = pods[name]["container"]["resources"]
        assert [argo[part][kind] for kind in ("cpu", "memory") for part in ("requests", "limits")] == amounts
        kfp = executors[f"exec-{name}"]["container"]["resources"]
        asked = [kfp[f"resource{kind}{part}"] for kind in ("Cpu", "Memory") for part in ("Request", "Limit")]
        assert asked == [each.replace("1.5Gi", str(3 << 29)) for each in amounts]


def test_an_unknown_size_is_refused():
    with pytest.raises(HeadraceError, match="small, medium or large, and not 'huge'"):
        component(size="huge")(lambda: None)


def test_workers_get_a_training_s_share_and_their_launcher_little():
    (launcher,) = argo_steps(pipeline_text("argo", GRAPHS / "workers.yaml", defaults={})).values()
    assert launcher["container"]["resources"]["limits"] == {"cpu": "1", "memory": "1Gi"}
    assert launcher["activeDeadlineSeconds"] == 5 * DAY
    (worker,) = json.loads(launcher["container"]["args"][1])["launch"]["pod"]["containers"]
    assert worker["resources"]["limits"]["cpu"] == "8"


def test_an_argo_run_ends_and_is_cleared_away():
    spec = load_yaml(pipeline_text("argo", "table"))["spec"]
    assert spec["activeDeadlineSeconds"] == 7 * DAY
    assert spec["ttlStrategy"] == {"secondsAfterCompletion": 30 * DAY}
    assert "ttlStrategy" not in pipeline_text("argo", "table", keep_days="forever")


def test_an_argo_run_has_time_for_every_item_of_a_loop():
    each = {"use": "list_folds", "for_each": list(range(1, 11)), "timeout": "48h", "with": {"folds": "$item"}}
    spec = load_yaml(pipeline_text("argo", write("p.yaml", json.dumps({"steps": {"each": each}}))))["spec"]
    assert spec["activeDeadlineSeconds"] >= 20 * DAY
    computed = load_yaml(pipeline_text("argo", GRAPHS / "for_each.yaml"))["spec"]
    assert "activeDeadlineSeconds" not in computed


def test_a_sagemaker_job_fails_before_it_is_stopped_if_on_exit_waits_for_it():
    first, *_ = sagemaker_jobs(json.loads(pipeline_text("sagemaker", GRAPHS / "on_exit.yaml"))["Steps"])
    plan = sagemaker_plan(first["Arguments"])
    assert 0 < plan["timeout"] < first["Arguments"]["StoppingCondition"]["MaxRuntimeInSeconds"]


SCORE = {"use": f"{GRAPHS}/steps.py:score", "with": {"given": 1}}
SMALL = {"use": "list_folds"}


@pytest.mark.parametrize(
    "steps",
    [
        # The key may be absent unless the other condition holds.
        {"first": SMALL | {"when": "$params.wished"}, "a": SMALL | {"after": "first", "when": "$s.metrics.auc > 0"}},
        # Its value may be null.
        {"a": SMALL | {"when": "$s.metrics.auc != 0"}},
        # The check's own error must be heard if the list is empty.
        {
            "gate": {"use": "stop_if", "with": {"problems": "$s.names"}},
            "a": SMALL | {"for_each": "$s.names", "after": "gate"},
        },
    ],
)
def test_sagemaker_gets_a_helper_where_it_could_not_do_what_a_local_run_does(steps):
    document = {"params": {"wished": {"type": "bool"}}, "steps": {"s": SCORE} | steps}
    assert "headrace.runtime.flow" in pipeline_text("sagemaker", write("p.yaml", json.dumps(document)))


def test_sagemaker_s_own_steps_take_no_name_that_the_user_has():
    check = {"use": "stop_if", "with": {"problems": "$s.names"}}
    steps = {"s": SCORE, "gate": check, "fail_gate": SMALL, "a": SMALL | {"when": "$s.good"}, "if_a": SMALL}
    names = re.findall(
        r'"Name": ?"([^"]+)",\s*"Type"', pipeline_text("sagemaker", write("p.yaml", json.dumps({"steps": steps})))
    )
    assert len(names) == len(set(names)) == 7


def test_a_loop_in_one_container_gets_the_time_of_each_item():
    jobs = load_yaml(pipeline_text("azureml", GRAPHS / "for_each.yaml"))["jobs"]
    assert [jobs[name]["limits"]["timeout"] for name in ("score", "fixed", "write")] == [DAY, 2 * DAY, 21 * DAY]


@pytest.mark.parametrize("graph", ["when", "for_each"])
def test_sagemaker_rents_no_machine_to_test_a_metric_or_to_count_items(graph):
    assert "headrace.runtime.flow" not in pipeline_text("sagemaker", GRAPHS / f"{graph}.yaml")


@pytest.mark.parametrize(
    "waiting",
    [{"when": "$params.wished"}, {"for_each": [1]}, {"use": None, "command": ["true"], "image": "example.com/tool:1"}],
)
def test_a_check_keeps_its_container_if_the_next_step_might_not_make_it(waiting):
    after = {"use": "list_folds", "after": "gate"} | waiting
    steps = {"gate": {"use": "stop_if", "with": {"problems": ["no"]}}, "next": {k: v for k, v in after.items() if v}}
    path = write("p.yaml", json.dumps({"params": {"wished": {"type": "bool"}}, "steps": steps}))
    assert "gate" in argo_steps(pipeline_text("argo", path))


@pytest.mark.parametrize(
    ("limits", "threads", "memory"),
    [
        ({"cpu.max": "400000 100000", "memory.max": "1000"}, "4", 1_000),
        ({"cpu.max": "max 100000", "memory.max": "max"}, None, None),
        (
            {"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "9"},
            "2",
            9,
        ),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None, None),
    ],
)
def test_a_step_on_a_large_node_keeps_to_its_container_s_limits(limits, threads, memory, monkeypatch):
    for name, text in limits.items():
        write(f"cgroup/{name}", text)
    monkeypatch.setattr("headrace.runtime.machine.CGROUP", Path("cgroup"))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    importlib.import_module("headrace.runtime.read_watcher")  # which must see the real environment's class
    monkeypatch.setattr(os, "environ", {name: text for name, text in os.environ.items() if "THREADS" not in name})
    write(
        "limits.py",
        """
        import os
        from headrace import component
        from headrace.runtime.machine import usable_memory
        @component
        def limits() -> list:
            return [os.environ.get("OMP_NUM_THREADS"), os.environ.get("TF_NUM_INTRAOP_THREADS"), usable_memory()]
        """,
    )
    with image_and_bucket(monkeypatch):
        seen = run_step("limits.py:limits").outputs["result"]
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert seen == [threads, threads, memory or machine]
