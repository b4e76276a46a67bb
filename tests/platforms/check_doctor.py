"""`headrace doctor` against a real API server."""

import pytest
import yaml
from graph_cases import GRAPHS
from helpers import doctor, in_process, wait_until


@pytest.fixture(autouse=True)
def as_admin(cluster, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", cluster.admin)


def stored(site):
    kinds = ("pods", "serviceaccounts", "secrets", "configmaps")
    return [site.cluster.request("GET", f"/api/v1/namespaces/{site.namespace}/{kind}")["items"] for kind in kinds]


@pytest.mark.parametrize("target", ["argo", "kfp"])
def test_each_missing_part_is_named_until_it_is_there(site):
    site.write_profile(namespace="absent")
    assert doctor() == {"namespace": "absent does not exist."}
    site.write_profile(service_account="nobody")
    code, said = in_process("doctor", "--profile", "site.yaml")
    assert code == 1 and f"kubectl create serviceaccount nobody --namespace {site.namespace}" in said
    platform, before = site.compile("table"), stored(site)
    assert "runner may not create, patch workflowtaskresults" in doctor()["rights"]
    platform.apply_rights()
    wait_until(lambda: doctor() == {})
    assert "may not create, get, patch, delete jobs" in doctor(GRAPHS / "workers.yaml")["rights"]
    site.write_profile(secrets={"TOKEN": "service/other"}, storage_root="s3://absent/runs", run_as_user=0)
    found = doctor()
    assert found.keys() == {"secrets", "storage", "pods"} and "violates PodSecurity" in found["pods"]
    assert stored(site) == before


@pytest.mark.parametrize("target", ["argo"])
def test_a_gpu_step_needs_a_node_that_it_may_use(site):
    site.compile("table").apply_rights()
    gpus = {"defaults": {"train": {"resources": {"gpus": 2}}}, "gpu_node_selector": {"pool": site.namespace}}
    site.write_profile(**gpus)
    node = {"metadata": {"name": site.namespace, "labels": {"pool": site.namespace}}}
    node |= {
        "spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]},
        "status": {"allocatable": {"nvidia.com/gpu": "4"}},
    }
    site.cluster.request("POST", "/api/v1/nodes", node)
    assert doctor() == {"GPU nodes": "no node that step 'train' may use has 2 nvidia.com/gpu."}
    site.write_profile(**gpus, gpu_tolerations=[{"operator": "Exists"}])
    assert doctor() == {}


@pytest.mark.parametrize("target", ["argo"])
def test_a_namespace_s_editor_learns_of_missing_rights_too(site, monkeypatch):
    site.write_profile()
    binding = yaml.safe_load(f"""
        apiVersion: rbac.authorization.k8s.io/v1
        kind: RoleBinding
        metadata: {{name: editor}}
        roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}}
        subjects: [{{kind: ServiceAccount, name: default, namespace: {site.namespace}}}]
    """)
    site.cluster.apply(binding, site.namespace)
    wait_until(lambda: site.cluster.allows(site.namespace, "default", "create", "", "pods", ""))
    monkeypatch.setenv("KUBECONFIG", site.cluster.kubeconfig(site.cluster.token(site.namespace, "default")))
    assert doctor() == {"rights": "runner may not create, patch workflowtaskresults."}
