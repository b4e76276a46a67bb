"""A real Kubernetes API server with etcd and the Job controller. No kubelet runs."""

import base64
import json
import socket
import subprocess
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

from helpers import wait_until
from kubernetes import client, config
from loopback import json_server, self_signed
from stand_ins.kubernetes import ACCOUNT


class Cluster:
    def __init__(self, folder, port):
        self.folder, self.port, self.certificate = folder, port, folder / "server.pem"
        self.logs = {}  # the file of each pod
        self.admin = self.kubeconfig("admin-token")
        self.api = config.new_client_from_config(self.admin)

    def kubeconfig(self, token, namespace="default"):
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.certificate)}
        content = {"clusters": [{"name": "c", "cluster": cluster}], "users": [{"name": "u", "user": {"token": token}}]}
        content["contexts"] = [{"name": "x", "context": {"cluster": "c", "user": "u", "namespace": namespace}}]
        (path := self.folder / uuid.uuid4().hex).write_text(json.dumps(content | {"current-context": "x"}))
        return str(path)

    def request(self, method, path, body=None, absent_ok=False):
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        options = {"response_type": "object", "auth_settings": ["BearerToken"], "_return_http_data_only": True}
        try:
            return self.api.call_api(path, method, header_params={"Content-Type": kind}, body=body, **options)
        except client.ApiException as error:
            if not (absent_ok and error.status == 404):
                raise

    def apply(self, manifest, namespace):
        version = manifest["apiVersion"]
        path = f"/{'api' if version == 'v1' else 'apis'}/{version}/namespaces/{namespace}/{manifest['kind'].lower()}s"
        self.request("DELETE", f"{path}/{manifest['metadata']['name']}", absent_ok=True)
        return self.request("POST", f"{path}?fieldValidation=Strict", manifest)

    def new_namespace(self, accounts=("default", ACCOUNT)):
        name, labels = f"ml-{uuid.uuid4().hex[:8]}", {"pod-security.kubernetes.io/enforce": "restricted"}
        self.request("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        for account in accounts:
            self.apply({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}, name)
        return name

    def put_secret(self, namespace, name, values):
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}, namespace)

    def secret(self, namespace, name, key):
        found = self.request("GET", f"/api/v1/namespaces/{namespace}/secrets/{name}")
        return base64.b64decode(found["data"][key]).decode()

    def token(self, namespace, account):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return self.request("POST", path, {"spec": {}})["status"]["token"]

    def allows(self, namespace, account, verb, group, resource, name):
        asked = {"namespace": namespace, "verb": verb, "group": group, "resource": resource, "name": name}
        spec = {"user": f"system:serviceaccount:{namespace}:{account}", "resourceAttributes": asked}
        return self.request("POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", {"spec": spec})["status"][
            "allowed"
        ]

    def define(self, kind):
        """Argo's resource by name only: its own linter judges the content."""
        schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
        spec = {"group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": f"{kind.lower()}s"}}
        spec["versions"] = [{"name": "v1alpha1", "served": True, "storage": True, "schema": schema}]
        definition = {"metadata": {"name": f"{kind.lower()}s.argoproj.io"}, "spec": spec}
        self.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        wait_until(lambda: self.request("GET", f"/apis/argoproj.io/v1alpha1/{kind.lower()}s", absent_ok=True))

    def is_ready(self):
        try:
            return self.request("GET", "/readyz") == "ok"
        except client.ApiException:
            return False


@contextmanager
def running_cluster(folder, serve, tool):
    pem = self_signed(folder / "server.pem")
    (folder / "tokens").write_text("admin-token,admin,1,system:masters\n")
    with ExitStack() as servers:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            peers = f"http://127.0.0.1:{probe.getsockname()[1]}"
        urls = ["--listen-client-urls=http://127.0.0.1:{port}", "--advertise-client-urls=http://127.0.0.1:{port}"]
        urls += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
        urls += [f"--initial-cluster=default={peers}", f"--data-dir={folder}/etcd"]
        etcd = servers.enter_context(serve("etcd", [*urls, "--log-level=fatal", "--unsafe-no-fsync"]))
        options = [f"--etcd-servers=http://127.0.0.1:{etcd}", "--bind-address=127.0.0.1", "--secure-port={port}"]
        options += ["--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none"]
        options += [f"--{name}-file={pem}" for name in ("tls-cert", "tls-private-key", "service-account-key")]
        options += [f"--service-account-signing-key-file={pem}", "--service-cluster-ip-range=10.0.0.0/24"]
        options += ["--service-account-issuer=tests", f"--token-auth-file={folder}/tokens", "--authorization-mode=RBAC"]
        cluster = Cluster(folder, servers.enter_context(serve("kube-apiserver", options)))
        wait_until(cluster.is_ready, 120)
        for kind in ("Workflow", "WorkflowTemplate", "CronWorkflow"):
            cluster.define(kind)
        controllers = "--controllers=job,garbagecollector,resourcequota,clusterrole-aggregation"
        command = [tool("kube-controller-manager"), f"--kubeconfig={cluster.admin}", controllers, "--secure-port=0"]
        manager = servers.enter_context(subprocess.Popen([*command, "--leader-elect=false"], stderr=subprocess.DEVNULL))
        servers.callback(manager.kill)

        def log(method, path, query, body):
            return Path(cluster.logs[path.split("/")[3]]).read_bytes()

        kubelet = int(servers.enter_context(json_server(log, pem)).rpartition(":")[2])
        status = {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}
        status["daemonEndpoints"] = {"kubeletEndpoint": {"Port": kubelet}}
        cluster.request("POST", "/api/v1/nodes", {"metadata": {"name": "node"}, "status": status})
        yield cluster
