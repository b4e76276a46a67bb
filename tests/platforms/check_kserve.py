"""`deploy_model` against a real API server, with the rights that `compile` writes, and a stand-in for KServe."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, needs, wait_until
from stand_ins.kserve import allow_deploying, running_kserve
from stand_ins.kubernetes import ACCOUNT

from headrace import HeadraceError, __version__
from headrace.components import deploy_model
from headrace.storage.opening import local_path

MODEL = ROOT / "tests/released/304d321/registry/1"
IMAGE = f"localhost/headrace-cpu:{__version__}"
KSERVE = ROOT / ".tools/kserve/bin/python"
# A container's own keys are judged by the API server, in a pod.
PREDICTOR_KEYS = "import kserve; print(*kserve.V1beta1PredictorSpec.attribute_map.values())"


@pytest.fixture
def site(s3):
    return {"platform": "kserve", "name": "churn", "storage": f"{s3.uri}/live", "image": IMAGE}


@pytest.fixture
def kserve(cluster, site, monkeypatch):
    namespace = cluster.new_namespace()
    monkeypatch.setenv("KUBECONFIG", cluster.kubeconfig(cluster.token(namespace, ACCOUNT), namespace))
    with pytest.raises(HeadraceError, match=r'cannot get resource "inferenceservices"'):
        deploy_model(MODEL, **site)
    allow_deploying(cluster, namespace, site)
    with running_kserve(cluster, namespace) as controller:
        yield controller


def test_a_service_is_created_left_alone_and_updated_with_the_rest_of_its_spec_kept(kserve, site):
    assert deploy_model(MODEL, **site, extra={"nodeSelector": {"pool": "cpu"}}) == (True, "http://churn.example")
    first = kserve.service
    assert not deploy_model(MODEL, **site, extra={"nodeSelector": {"pool": "cpu"}}).changed and kserve.service == first

    (shutil.copytree(MODEL, Path("next")) / "note.txt").write_text("another model")
    assert deploy_model(Path("next"), **site, gpus=1, service_account="models").changed
    (pod,) = kserve.serving()  # so it waited for the new pod, though the service was Ready all along
    assert (local_path(pod["spec"]["containers"][0]["env"][0]["value"]) / "note.txt").is_file()
    assert (spec := kserve.service["spec"])["predictor"]["nodeSelector"] == {"pool": "cpu"}
    needs(KSERVE.exists(), "KServe's client is not installed: make .tools/kserve/.ready")
    assert set(spec["predictor"]) <= set(subprocess.check_output([KSERVE, "-c", PREDICTOR_KEYS], text=True).split())


def test_a_version_that_does_not_start_fails_with_the_reason_and_the_old_one_is_put_back(kserve, site):
    deploy_model(MODEL, **site)
    spec, serving = kserve.service["spec"], kserve.serving()
    for image, reason in {
        "crashes": "kserve-container ended with Error, exit code 1: error: the model is damaged",
        "absent": "ImagePullBackOff: no such image",
        "large": "not ready after 0.1 minutes: Insufficient memory",
    }.items():
        with pytest.raises(HeadraceError, match=rf"{reason}\. The earlier version is put back"):
            deploy_model(MODEL, **site | {"image": image}, wait_minutes=0.1)
        assert (kserve.service["spec"], kserve.serving()) == (spec, serving)


def test_the_service_s_container_passes_its_own_probe(kserve, site, shared):
    deploy_model(MODEL, **site)
    (container,) = kserve.service["spec"]["predictor"]["containers"]
    shutil.copytree(local_path(container["env"][0]["value"]), shared / "model")  # as the storage initializer does
    subprocess.run(["chmod", "-R", "a+rX", shared], check=True)
    run = ["podman", "run", "--detach", "--rm", "--timeout=300", "--memory=2g", "--network=none", "--cap-drop=ALL"]
    run += [f"--volume={shared}/model:/mnt/models:ro", f"--entrypoint={json.dumps(container['command'])}", IMAGE]
    name, probe = subprocess.check_output(run, text=True).strip(), container["readinessProbe"]["httpGet"]
    ask = f"import urllib.request as u; u.urlopen('http://127.0.0.2:{probe['port']}{probe['path']}')"
    try:
        wait_until(
            lambda: not subprocess.run(["podman", "exec", name, "python", "-c", ask], capture_output=True).returncode,
            180,
        )
    finally:
        subprocess.run(["podman", "stop", "--time=20", name], check=True, stdout=subprocess.DEVNULL)
