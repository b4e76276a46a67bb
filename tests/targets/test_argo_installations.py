"""Argo as it may be installed: its pod layouts, its certificate, its users' rights and its compression."""

import base64
import json
from pathlib import Path

import pyarrow as pa
import pytest
import yaml
from compiling import load_yaml
from graph_cases import GRAPHS
from helpers import doctor, in_process, statuses, write
from loopback import json_server, self_signed
from platform_apis import change_profile, serving_api
from platforms.stand_ins.argo_pods import pod_spec, with_defaults
from run_apis import RUN_APIS, Started
from same_process import cli

pytestmark = pytest.mark.usefixtures("only_loopback")
PIPELINE = {"name": "churn", "steps": {"score": {"use": f"{GRAPHS}/steps.py:score", "with": {"given": 0.5}}}}


@pytest.fixture
def argo(request, monkeypatch, tmp_path):
    """A server that has been given the pipeline."""
    with serving_api("argo", request, monkeypatch, tmp_path, RUN_APIS["argo"]()) as api:
        change_profile(images="localhost/headrace", storage_root=None)
        assert in_process("submit", write("p.yaml", json.dumps(PIPELINE)), "--profile", "site.yaml")[0] == 0
        yield api


def runs(*arguments):
    return in_process("runs", *arguments, "--profile", "site.yaml")


@pytest.mark.parametrize(
    ("layout", "is_initless"), [("init", False), ("initless", True), ("any", False), ("any", True)]
)
def test_each_pod_layout_gets_only_containers_that_it_has(layout, is_initless):
    write("site.yaml", yaml.safe_dump({"target": "argo", "pod_layout": layout}))
    assert in_process("compile", "table", "--profile", "site.yaml", "-o", "out")[0] == 0
    workflow = load_yaml(Path("out/pipeline.yaml").read_text())["spec"]
    templates = [with_defaults(template, workflow) for template in workflow["templates"] if "container" in template]
    assert len(templates) == 3
    for template in templates:
        pod = pod_spec(workflow, template, template["container"] | {"name": "main"}, is_initless)
        for container in pod.get("initContainers", []) + pod["containers"]:
            assert container.get("image")
            assert layout == "any" or container["securityContext"]["allowPrivilegeEscalation"] is False


def test_a_pod_that_is_refused_for_its_layout_names_the_key(argo):
    run = argo.play([Started("score", end="error")])
    for node in argo.live[run]["status"]["nodes"].values():
        node["message"] = 'Pod "churn-score-1" is invalid: spec.initContainers[0].image: Required value'
    assert "`pod_layout`" in json.loads(runs("show", "--json")[1])["steps"]["score"]["error"]


def test_the_archived_log_serves_a_user_who_may_not_watch_pods(argo):
    argo.may_watch_pods = False
    argo.play([Started("score", log="scoring\n")])
    assert runs("logs", "last", "score") == (0, "scoring\n")
    argo.play([Started("score", end="running", log="scoring\n")])
    refused = cli("runs", "logs", "last", "score", "--profile", "site.yaml", code=1)
    assert 'cannot watch resource "pods"' in refused.stderr


@pytest.mark.parametrize("codec", ["gzip", "zstd", "brotli"])
def test_nodes_are_read_however_the_controller_compressed_them(argo, codec):
    status = argo.live[argo.play([Started("score")])]["status"]
    packed = pa.compress(json.dumps(status.pop("nodes")).encode(), codec, asbytes=True)
    status["compressedNodes"] = base64.b64encode(packed).decode()
    assert statuses(json.loads(runs("show", "--json")[1])) == {"score": "ran"}


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_a_self_signed_server_is_trusted_only_on_request(argo, monkeypatch):
    with json_server(argo, self_signed("server.pem")) as url:
        change_profile(host=url)
        assert "CERTIFICATE_VERIFY_FAILED" in doctor("p.yaml")["server"]
        monkeypatch.setenv("ARGO_INSECURE_SKIP_VERIFY", "true")
        assert doctor("p.yaml") == {} and runs("list")[0] == 0
