"""A SageMaker endpoint. SageMaker itself keeps the old instances until the new ones answer."""

from typing import Any

from headrace import events
from headrace.errors import HeadraceError, require

from .deployment import Deployment, digest

_BUSY = ("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting")
# What an update must not drop unasked.
_MODEL_KEYS = ("VpcConfig", "EnableNetworkIsolation")
_CONFIG_KEYS = ("DataCaptureConfig", "KmsKeyId", "AsyncInferenceConfig")

Description = dict[str, Any]


class Endpoint:
    def __init__(self, deployment: Deployment, role: str | None, instance_type: str, region: str | None) -> None:
        require("boto3", "deploying to SageMaker")
        if not role:
            raise HeadraceError("a SageMaker endpoint needs `role`, the ARN of the role that it runs as.")
        self._deployment, self._name = deployment, deployment.name
        self._role, self._instance_type, self._region = role, instance_type, region

    def deploy(self) -> tuple[bool, str]:
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            retries = Config(retries={"mode": "standard", "max_attempts": 8})
            self._client = boto3.Session().client("sagemaker", self._region, config=retries)
            changed = self._deploy(self._deployment.copy_model("SageMaker", ("s3",)))
        except (BotoCoreError, ClientError) as error:
            raise HeadraceError(f"SageMaker: {error}") from None
        events.summarize(f"endpoint {self._name} {'serves the model' if changed else 'is unchanged'}")
        host = self._client.meta.endpoint_url.replace("//api.sagemaker", "//runtime.sagemaker")
        return changed, f"{host}/endpoints/{self._name}/invocations"

    def _deploy(self, location: str) -> bool:
        before = self._settled()
        config = self._put_config(location, self._kept_settings(before["EndpointConfigName"]) if before else {})
        if before and before["EndpointStatus"] == "Failed":  # it serves nothing, and can only be deleted
            events.note(f"replacing the failed endpoint {self._name}")
            self._client.delete_endpoint(EndpointName=self._name)
            before = self._settled(before)
        if before and (before["EndpointStatus"], before["EndpointConfigName"]) == ("InService", config):
            return False
        start = self._client.update_endpoint if before else self._client.create_endpoint
        start(EndpointName=self._name, EndpointConfigName=config)
        after = self._settled(before) or {"EndpointStatus": "deleted", "EndpointConfigName": ""}
        if (after["EndpointStatus"], after["EndpointConfigName"]) == ("InService", config):
            return True
        reason = (after.get("FailureReason") or "SageMaker gave no reason").strip().rstrip(".")
        is_live = after["EndpointStatus"] == "InService"
        state = f"{after['EndpointConfigName']} stays live" if is_live else f"The endpoint is {after['EndpointStatus']}"
        raise HeadraceError(
            f"the new version did not start: {reason}. {state}. Its log is in /aws/sagemaker/Endpoints/{self._name}."
        )

    def _settled(self, stale: Description | None = None) -> Description | None:
        """Just after a call, the endpoint may still be described as it was: `stale`."""
        status = ""
        for _ in self._deployment.polls():
            if not (found := self._describe("endpoint", EndpointName=self._name)):
                return None
            is_stale = stale and all(found[key] == stale[key] for key in ("LastModifiedTime", "EndpointStatus"))
            if found["EndpointStatus"] not in _BUSY and not is_stale:
                return found
            stale = stale if is_stale else None
            if status != (status := found["EndpointStatus"]) and not is_stale:
                events.note(f"endpoint {self._name} is {status}")
        raise HeadraceError(
            f"endpoint {self._name} is still {status} after {self._deployment.wait_minutes:g} minutes. SageMaker "
            "goes on, and any old version answers until it has finished."
        )

    def _kept_settings(self, config_name: str) -> Description:
        config = self._describe("endpoint_config", EndpointConfigName=config_name) or {"ProductionVariants": [{}]}
        model_name = config["ProductionVariants"][0].get("ModelName")
        model = (model_name and self._describe("model", ModelName=model_name)) or {}
        return {key: config.get(key) for key in _CONFIG_KEYS} | {key: model.get(key) for key in _MODEL_KEYS}

    def _put_config(self, location: str, kept: Description) -> str:
        """A model and a configuration, which cannot be changed, and so are named after their content."""
        wanted = self._deployment
        settings = {key: value for key, value in (kept | wanted.extra).items() if value}
        source = {"S3Uri": location, "S3DataType": "S3Prefix", "CompressionType": "None"}
        container = {"Image": wanted.image, "ModelDataSource": {"S3DataSource": source}}
        model = {"ExecutionRoleArn": self._role, "PrimaryContainer": container}
        model |= {key: settings.pop(key) for key in _MODEL_KEYS if key in settings}
        variant = {"VariantName": "AllTraffic", "InstanceType": self._instance_type}
        name = f"{self._name}-{digest(model, variant, wanted.replicas, settings)}"
        if not self._describe("model", ModelName=name):
            self._client.create_model(ModelName=name, **model)
        if not self._describe("endpoint_config", EndpointConfigName=name):
            variants = [{**variant, "ModelName": name, "InitialInstanceCount": wanted.replicas}]
            self._client.create_endpoint_config(
                **settings | {"EndpointConfigName": name, "ProductionVariants": variants}
            )
        return name

    def _describe(self, what: str, **name: str) -> Description | None:
        try:
            return dict(getattr(self._client, f"describe_{what}")(**name))
        except self._client.exceptions.ClientError as error:
            if "Could not find" not in str(error):  # SageMaker has no code of its own for this
                raise
        return None
