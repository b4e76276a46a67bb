"""As much of each platform's API as `submit` and `schedule` use, kept in memory."""

import json
import re
import time
from contextlib import ExitStack, contextmanager
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import jwt
from compiling import example_profile, load_yaml, write_profile
from hera.workflows.models import Version
from loopback import json_server, self_signed


class Api:
    def __init__(self):
        self.items, self.ids, self.fails, self.polls = {}, count(1), False, 0

    def listed(self, folder):
        return [item for path, item in self.items.items() if re.search(f"/{folder}/[^/]+$", path)]

    def state(self, running, succeeded, failed):
        self.polls += 1
        return running if self.polls % 2 else failed if self.fails else succeeded


class KubeflowApi(Api):
    """Kubeflow's API behind its UI's server, which both documented hosts lead to, or without it.

    Source, under frontend/server: app.ts and handlers/healthz.ts.
    """

    version = "2.17.0"
    is_behind_ui = True
    multi_user_namespace = None

    def __call__(self, method, path, query, body):
        path = path.removeprefix("/apis/v2beta1")
        if path == "/healthz":
            version_field = "apiServerTagName" if self.is_behind_ui else "tag_name"
            return {"multi_user": bool(self.multi_user_namespace), version_field: self.version}
        namespace = query.get("namespace") or (isinstance(body, dict) and body.get("namespace"))
        assert not namespace or namespace == self.multi_user_namespace
        if path.startswith("/pipelines/upload"):
            assert b"pipelineInfo:" in body
            path = f"/pipelines/{query['pipelineid']}/versions" if path.endswith("version") else "/pipelines"
            body = {"display_name": query["name"]}
        folder = path.rpartition("/")[2]
        kind = {"versions": "pipeline_version", "recurringruns": "recurring_run"}.get(folder, folder[:-1])
        if method == "POST" and ":" in path:
            self.items[path.partition(":")[0]]["status"] = "ENABLED" if path.endswith(":enable") else "DISABLED"
            return {}
        if method == "POST":
            number = str(next(self.ids))
            return self.items.setdefault(f"{path}/{number}", body | {f"{kind}_id": number})
        if method == "DELETE":
            return self.items.pop(path) and {}
        if path in self.items:
            return self.items[path] | {"state": self.state("RUNNING", "SUCCEEDED", "FAILED")}
        names = [
            each["stringValue"]
            for each in json.loads(query.get("filter", "{}")).get("predicates", [])
            if each["key"] == "display_name"
        ]
        found = [each for each in self.listed(folder) if each["display_name"] in (names or [each["display_name"]])]
        return {"recurringRuns" if folder == "recurringruns" else f"{kind}s": found, "total_size": len(found)}

    def runs(self):
        return [each["runtime_config"]["parameters"] for each in self.listed("runs")]

    def pipelines(self):
        return self.listed("pipelines")


class ArgoApi(Api):
    version = "v3.6.4"

    def __call__(self, method, path, query, body):
        if path.endswith("/version"):
            return Version.model_construct(**dict.fromkeys(Version.model_fields, "")).model_dump(by_alias=True) | {
                "version": self.version
            }
        if method in ("POST", "PUT"):
            (item,) = body.values()
            metadata = item["metadata"]
            metadata.setdefault("name", f"{metadata.get('generateName')}{next(self.ids)}")
            key = path if method == "PUT" else f"{path}/{metadata['name']}"
            assert self.items.get(key, {}).get("metadata", {}).get("resourceVersion") == metadata.get("resourceVersion")
            metadata["resourceVersion"] = str(next(self.ids))
            self.items[key] = item
            return item
        if method == "DELETE":
            return self.items.pop(path) and {}
        if path.endswith("/cron-workflows/argo"):
            return {"metadata": {}, "items": self.listed("cron-workflows/argo")}
        if "/workflows/" in path:
            return self.items[path] | {"status": {"phase": self.state("Running", "Succeeded", "Failed")}}
        return self.items.get(path)

    def runs(self):
        given = (each["spec"]["arguments"]["parameters"] for each in self.listed("workflows/argo"))
        return [{each["name"]: each["value"] for each in parameters} for parameters in given]

    def pipelines(self):
        return self.listed("workflow-templates/argo")


class AzureApi(Api):
    def __call__(self, method, path, query, body):
        name = path.rpartition("/")[2]
        if method == "PUT":
            properties = body["properties"] | {"provisioningState": "Succeeded"}
            if "/jobs/" in path:
                properties["services"] = {
                    "Studio": {"jobServiceType": "Studio", "endpoint": f"https://127.0.0.1/runs/{name}"}
                }
            self.items[path] = {"id": path, "name": name, "properties": properties, "systemData": {}}
            return self.items[path]
        if method == "DELETE":
            assert not self.items.pop(path)["properties"]["isEnabled"]
            return {}
        if name == "schedules":
            return {"value": self.listed("schedules")}
        if name == "ml-workspace":
            return {
                "id": path,
                "name": name,
                "location": "here",
                "properties": {"workspaceId": "w", "discoveryUrl": f"{self.url}/discovery"},
            }
        if "/computes/" in path and name != "absent":
            return {
                "id": path,
                "name": name,
                "location": "here",
                "properties": {"computeType": "AmlCompute", "properties": {"scaleSettings": {"maxNodeCount": 1}}},
            }
        if "/jobs/" in path:
            self.items[path]["properties"]["status"] = self.state("Running", "Completed", "Failed")
        return self.items.get(path)

    def runs(self):
        given = (each["properties"]["inputs"] for each in self.listed("jobs"))
        return [{name: each.get("value", each.get("uri")) for name, each in inputs.items()} for inputs in given]


class SageMakerApi:
    def __init__(self):
        import boto3

        self.client = boto3.client("sagemaker")

    def runs(self):
        found = self.client.list_pipeline_executions(PipelineName="table")["PipelineExecutionSummaries"]
        listed = (
            self.client.list_pipeline_parameters_for_execution(PipelineExecutionArn=each["PipelineExecutionArn"])
            for each in found
        )
        return [{each["Name"]: each["Value"] for each in run["PipelineParameters"]} for run in listed]

    def pipelines(self):
        return self.client.list_pipelines()["PipelineSummaries"]


@contextmanager
def serving_api(target, request, monkeypatch, tmp_path, found=None):
    """Also writes site.yaml, the example profile pointed at the server. `found` takes the usual API's place."""
    profile = example_profile(target)
    with ExitStack() as servers:
        if target == "sagemaker" and found:
            url = servers.enter_context(json_server(found))
            for service in ("SAGEMAKER", "SCHEDULER", "CLOUDWATCH_LOGS"):
                monkeypatch.setenv(f"AWS_ENDPOINT_URL_{service}", url)
        elif target == "sagemaker":
            request.getfixturevalue("moto")
            found = SageMakerApi()
        elif target == "azureml":
            from azure.ai.ml import _azure_environments as clouds
            from azure.ai.ml.constants._common import STORAGE_ACCOUNT_URLS
            from azure.core.credentials import AccessToken

            found, certificate = found or AzureApi(), self_signed("server.pem")
            url = found.url = servers.enter_context(json_server(found, certificate))
            monkeypatch.setitem(STORAGE_ACCOUNT_URLS, "AzureBlob", url + "/{}")
            monkeypatch.setitem(
                clouds._environments, "Loopback", dict.fromkeys(clouds._environments["AzureCloud"], url)
            )
            monkeypatch.setenv("AZUREML_CURRENT_CLOUD", "Loopback")
            monkeypatch.setenv("REQUESTS_CA_BUNDLE", certificate)
            monkeypatch.setenv("HOME", str(tmp_path))
            token = AccessToken(jwt.encode({"aud": url, "tid": "tenant"}, None, "none"), int(time.time()) + 3_600)
            credential = SimpleNamespace(get_token=lambda *_, **__: token)
            monkeypatch.setattr("azure.identity.DefaultAzureCredential", lambda: credential)
        else:
            found = found or (KubeflowApi if target == "kfp" else ArgoApi)()
            profile["host"] = servers.enter_context(json_server(found))
        write_profile(profile | ({"timezone": "Europe/Berlin"} if target == "kfp" else {}))
        yield found


def change_profile(**settings):
    write_profile(load_yaml(Path("site.yaml").read_text()) | settings)
