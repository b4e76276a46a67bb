"""KServe's resource in a real API server, and a stand-in for its controller."""

import threading
import uuid
from contextlib import contextmanager, suppress

import yaml
from compiling import compiled
from helpers import wait_until, write
from kubernetes.client import ApiException

from .kubernetes import ACCOUNT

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


def allow_deploying(cluster, namespace, inputs):
    """Applies the rights that `compile` writes for a `deploy_model` step with these inputs."""
    step = {"use": "deploy_model", "with": inputs | {"model": "s3://models/churn"}}
    pipeline = write("p.yaml", yaml.safe_dump({"name": "p", "steps": {"deploy": step}}))
    written = compiled("argo", pipeline, namespace=namespace, service_account=ACCOUNT)
    for each in yaml.safe_load_all(written["rbac.yaml"]):
        cluster.apply(each, namespace)
    wait_until(lambda: cluster.allows(namespace, ACCOUNT, "list", "", "pods", ""))


@contextmanager
def running_kserve(cluster, namespace):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1beta1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    names = {"kind": "InferenceService", "plural": "inferenceservices"}
    spec = {"group": "serving.kserve.io", "scope": "Namespaced", "names": names, "versions": [version]}
    with suppress(ApiException):  # an earlier test has
        definition = {"metadata": {"name": "inferenceservices.serving.kserve.io"}, "spec": spec}
        cluster.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    wait_until(lambda: cluster.request("GET", "/apis/serving.kserve.io/v1beta1/inferenceservices", absent_ok=True))
    controller, stopped = Controller(cluster, namespace), threading.Event()
    (thread := threading.Thread(target=controller.run, args=(stopped,))).start()
    try:
        yield controller
    finally:
        stopped.set()
        thread.join()
