"""`deploy_model` against a real API server, with the rights that `compile` writes, and a stand-in for KServe."""

import json
import shutil
import subprocess
import threading
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import yaml
from compiling import compiled
from helpers import ROOT, needs, wait_until, write
from kubernetes.client import ApiException
from stand_ins.kubernetes import ACCOUNT

from headrace import HeadraceError, __version__
from headrace.components import deploy_model
from headrace.storage.opening import local_path

MODEL = ROOT / "tests/released/304d321/registry/1"
IMAGE = f"localhost/headrace-cpu:{__version__}"
KSERVE = ROOT / ".tools/kserve/bin/python"
# A container's own keys are judged by the API server, in a pod.
PREDICTOR_KEYS = "import kserve; print(*kserve.V1beta1PredictorSpec.attribute_map.values())"
CRASHED = {
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    "lastState": {"terminated": {"reason": "Error", "exitCode": 1, "message": "error: the model is damaged."}},
    "restartCount": 2,
}
STATES = {
    "crashes": CRASHED,
    "absent": {"state": {"waiting": {"reason": "ImagePullBackOff", "message": "no such image"}}},
}


class Controller:
    """As KServe's raw mode: the service stays Ready on its old pod, which goes only when a new one is ready."""

    def __init__(self, cluster, namespace):
        self.request, self.generation = cluster.request, 0
        self.path = f"/apis/serving.kserve.io/v1beta1/namespaces/{namespace}/inferenceservices/churn"
        self.pods = f"/api/v1/namespaces/{namespace}/pods"

    @property
    def service(self):
        return self.request("GET", self.path, absent_ok=True)

    def serving(self):
        pods = self.request("GET", self.pods)["items"]
        return [pod for pod in pods if any(each["type"] == "Ready" for each in pod["status"].get("conditions", []))]

    def run(self, stopped):
        while not stopped.wait(0.3):
            if (service := self.service) and service["metadata"]["generation"] != self.generation:
                self.generation = service["metadata"]["generation"]
                self.roll_out(service["spec"]["predictor"])

    def roll_out(self, predictor):
        labels = predictor["labels"] | {"serving.kserve.io/inferenceservice": "churn"}
        if any(pod["metadata"]["labels"] == labels for pod in self.serving()):
            return
        name, image = f"churn-{uuid.uuid4().hex[:6]}", predictor["containers"][0]["image"]
        pod = {"metadata": {"name": name, "labels": labels}, "spec": {"containers": predictor["containers"]}}
        self.request("POST", f"{self.pods}?fieldValidation=Strict", pod)  # under the restricted security standard
        container = {"name": "kserve-container", "image": image, "imageID": "", "ready": False, "restartCount": 0}
        if image in STATES:
            status = {"containerStatuses": [container | STATES[image]]}
        elif image == "large":
            status = {"conditions": [{"type": "PodScheduled", "status": "False", "message": "Insufficient memory."}]}
        else:
            status = {"conditions": [{"type": "Ready", "status": "True"}]}
            for old in self.serving():
                self.request("DELETE", f"{self.pods}/{old['metadata']['name']}")
            ready = {"url": "http://churn.example", "conditions": [{"type": "Ready", "status": "True"}]}
            self.request("PUT", f"{self.path}/status", self.service | {"status": ready})
        self.request("PATCH", f"{self.pods}/{name}/status", {"status": status})


@pytest.fixture
def site(s3):
    return {"platform": "kserve", "name": "churn", "storage": f"{s3.uri}/live", "image": IMAGE}


@pytest.fixture
def kserve(cluster, site, monkeypatch):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"kind": "InferenceService", "plural": "inferenceservices"}
    spec = {"group": "serving.kserve.io", "scope": "Namespaced", "names": names, "versions": [version]}
    with suppress(ApiException):  # an earlier test has
        definition = {"metadata": {"name": "inferenceservices.serving.kserve.io"}, "spec": spec}
        cluster.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    wait_until(lambda: cluster.request("GET", "/apis/serving.kserve.io/v1beta1/inferenceservices", absent_ok=True))
    namespace = cluster.new_namespace()
    monkeypatch.setenv("KUBECONFIG", cluster.kubeconfig(cluster.token(namespace, ACCOUNT), namespace))
    with pytest.raises(HeadraceError, match=r'cannot get resource "inferenceservices"'):
        deploy_model(MODEL, **site)
    step = {"use": "deploy_model", "with": site | {"model": "s3://models/churn"}}
    pipeline = write("p.yaml", yaml.safe_dump({"name": "p", "steps": {"deploy": step}}))
    for each in yaml.safe_load_all(
        compiled("argo", pipeline, namespace=namespace, service_account=ACCOUNT)["rbac.yaml"]
    ):
        cluster.apply(each, namespace)
    wait_until(lambda: cluster.allows(namespace, ACCOUNT, "list", "", "pods", ""))
    controller, stopped = Controller(cluster, namespace), threading.Event()
    (thread := threading.Thread(target=controller.run, args=(stopped,))).start()
    yield controller
    stopped.set()
    thread.join()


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
