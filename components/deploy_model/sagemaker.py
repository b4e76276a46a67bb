"""Deploying to a SageMaker endpoint. SageMaker itself keeps the old instances until the new ones answer.

The endpoint becomes all that it is now, with the new model and the step's settings on top. `_Rollout` works out the
requests for that, and `Endpoint` sends them and waits.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

from headrace import events
from headrace.errors import HeadraceError, listing, require
from headrace.runtime.machine import has_own_disk

from .deployment import Deployment, digest, flat_extra

_BUSY = ("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting")
# SageMaker has no error codes of its own for these two.
_NOT_FOUND = "Could not find"
_EXISTS = "already existing"
# What was just created may not be found at first. This many polls take about a minute.
_POLLS_TO_APPEAR = 13

Description = dict[str, Any]

_DEFAULT_INSTANCE_TYPE = "ml.m5.large"
# These families start with NVIDIA's driver 470, and CUDA 12 needs 525. The others start with 535 or later.
_OLD_DRIVER_FAMILIES = ("ml.g4dn.", "ml.g5.", "ml.p4d.", "ml.p4de.")
_DRIVER_535 = "al2-ami-sagemaker-inference-gpu-2"
_MODEL_KEYS = ("VpcConfig", "EnableNetworkIsolation")
# What `extra` may hold for neither the configuration nor its variant.
_OTHER_KEYS = (*_MODEL_KEYS, "Environment", "Tags", "DeploymentConfig")
# What names a configuration, and what only one for inference components has.
_NOT_KEPT = ("EndpointConfigName", "ProductionVariants", "ExecutionRoleArn", *_MODEL_KEYS)
# What was chosen for a variant's instance type, and may be refused on another.
_TIED_TO_TYPE = (
    "InstancePools",
    "ServerlessConfig",
    "InferenceAmiVersion",
    "CapacityReservationConfig",
    "AcceleratorPartitionLayouts",
)


@dataclass(frozen=True)
class EndpointSettings:
    """The step's inputs for SageMaker. With None, the live endpoint's value stays."""

    role: str
    instance_type: str | None
    replicas: int | None
    tags: dict[str, str]
    kms_key: str | None


@dataclass(frozen=True)
class _LiveEndpoint:
    """An endpoint as SageMaker describes it, with its configuration and its variants' models by name."""

    endpoint: Description = field(default_factory=dict)
    config: Description = field(default_factory=dict)
    models: dict[str, Description] = field(default_factory=dict)


class Endpoint:
    """A SageMaker endpoint, which need not exist yet."""

    def __init__(self, deployment: Deployment, settings: EndpointSettings, region: str | None) -> None:
        require("boto3", "deploying to SageMaker")
        self._deployment = deployment
        self._name = deployment.name
        self._settings = settings
        self._region = region

    def deploy(self) -> tuple[bool, str]:
        """Serve the model, and give whether anything changed and the endpoint's URL."""
        import boto3
        from botocore.config import Config
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            retries = Config(retries={"mode": "standard", "max_attempts": 8})
            self._client = boto3.Session().client("sagemaker", self._region, config=retries)
            location = self._deployment.copy_model("SageMaker", ("s3",))
            before = self._settled()
            rollout = _Rollout(self._deployment, self._settings, location, self._read_live(before), self._known_keys())
            changed = self._carry_out(rollout, before)
        except (BotoCoreError, ClientError) as error:
            raise HeadraceError(f"SageMaker: {error}") from None
        events.summarize(f"endpoint {self._name} {'serves the model' if changed else 'is unchanged'}")
        host = self._client.meta.endpoint_url.replace("//api.sagemaker", "//runtime.sagemaker")
        path = "async-invocations" if "AsyncInferenceConfig" in rollout.config else "invocations"
        return changed, f"{host}/endpoints/{self._name}/{path}"

    def _known_keys(self) -> dict[str, list[str]]:
        """Ask the SDK for the keys, so that a setting newer than this code is kept too."""
        shape_for = self._client.meta.service_model.shape_for
        return {
            "config": list(shape_for("CreateEndpointConfigInput").members),
            "variant": list(shape_for("ProductionVariant").members),
        }

    def _read_live(self, endpoint: Description | None) -> _LiveEndpoint:
        if not endpoint:
            return _LiveEndpoint()
        config_name = endpoint["EndpointConfigName"]
        config = self._describe("endpoint_config", EndpointConfigName=config_name)
        if not config:
            events.warn(f"the live configuration {config_name} was deleted, so its settings cannot be kept.")
            return _LiveEndpoint(endpoint)
        names = [variant["ModelName"] for variant in config["ProductionVariants"] if "ModelName" in variant]
        return _LiveEndpoint(endpoint, config, {name: self._describe("model", ModelName=name) or {} for name in names})

    def _carry_out(self, rollout: "_Rollout", before: Description | None) -> bool:
        """Create or update the endpoint, and say whether that was needed."""
        tags = {"Tags": rollout.tags} if rollout.tags else {}
        if before and tags and not rollout.is_repeat:  # an update takes none
            self._client.add_tags(ResourceArn=before["EndpointArn"], **tags)
        if before and before["EndpointStatus"] == "InService" and rollout.changes_nothing:
            return False
        rollout.explain()
        self._put("model", {"ModelName": rollout.model_name}, rollout.model | tags)
        self._put("endpoint_config", {"EndpointConfigName": rollout.config_name}, rollout.config | tags)
        if before and before["EndpointStatus"] == "Failed":  # it serves nothing, and can only be deleted
            events.note(f"replacing the failed endpoint {self._name}")
            self._client.delete_endpoint(EndpointName=self._name)
            before = self._settled(before)
        names = {"EndpointName": self._name, "EndpointConfigName": rollout.config_name}
        if before:
            self._once_found(self._client.update_endpoint, names | rollout.update_options())
        else:
            self._once_found(self._client.create_endpoint, names | tags)
        self._check_started(self._settled(before, is_new=not before), rollout.config_name)
        return True

    def _check_started(self, endpoint: Description | None, config_name: str) -> None:
        after = endpoint or {"EndpointStatus": "deleted"}
        is_live = after["EndpointStatus"] == "InService"
        if is_live and after["EndpointConfigName"] == config_name:
            return
        reason = (after.get("FailureReason") or "SageMaker gave no reason").strip().rstrip(".")
        state = f"{after['EndpointConfigName']} stays live" if is_live else f"The endpoint is {after['EndpointStatus']}"
        raise HeadraceError(
            f"the new version did not start: {reason}. {state}. Its log is in /aws/sagemaker/Endpoints/{self._name}."
        )

    def _settled(self, stale: Description | None = None, is_new: bool = False) -> Description | None:
        """Wait until the endpoint is not busy, and describe it.

        Just after a call, it may still be described as it was, `stale`, or not be found although it `is_new`.
        """
        status = ""
        for poll, _ in enumerate(self._deployment.polls()):
            endpoint = self._describe("endpoint", EndpointName=self._name)
            if not endpoint and is_new and not status and poll < _POLLS_TO_APPEAR:
                continue
            if not endpoint:
                return None
            previous_status = status
            status = endpoint["EndpointStatus"]
            if stale and all(endpoint[key] == stale[key] for key in ("LastModifiedTime", "EndpointStatus")):
                continue
            stale = None
            if status not in _BUSY:
                return endpoint
            if status != previous_status:
                events.note(f"endpoint {self._name} is {status}")
        raise HeadraceError(
            f"endpoint {self._name} is still {status or 'not found'} after {self._deployment.wait_minutes:g} minutes. "
            "SageMaker goes on, and any old version answers until it has finished."
        )

    def _put(self, what: str, name: dict[str, str], request: Description) -> None:
        """Create a model or a configuration, unless one of that name, and so of that content, exists."""
        if self._describe(what, **name):
            return
        try:
            self._once_found(getattr(self._client, f"create_{what}"), request | name)
        except self._client.exceptions.ClientError as error:
            if _EXISTS not in str(error):
                raise

    def _once_found(self, call: Callable[..., Any], request: Description) -> None:
        """Repeat a call while SageMaker, whose reads are eventually consistent, does not find what it names."""
        for _ in islice(self._deployment.polls(), _POLLS_TO_APPEAR):
            try:
                call(**request)
                return
            except self._client.exceptions.ClientError as error:
                if _NOT_FOUND not in str(error) or "model data" in str(error):  # S3's answer is final
                    raise
                not_found = error
        raise not_found

    def _describe(self, what: str, **name: str) -> Description | None:
        try:
            return dict(getattr(self._client, f"describe_{what}")(**name))
        except self._client.exceptions.ClientError as error:
            if _NOT_FOUND not in str(error):
                raise
        return None


class _Rollout:
    """The requests that put a model on an endpoint.

    Models and configurations cannot be changed, so each is named after its content.

    Attributes:
        model: The request for the model, less its name and tags.
        model_name: The live model's name if it is the same model, and otherwise a new one.
        config: The request for the configuration, less its name and tags.
        config_name: Its name. One half stands for the step's inputs, and the other for the whole content.
        tags: The tags for all that is created.
        is_repeat: Whether the live configuration was made from the very same inputs.
        changes_nothing: Whether the endpoint is already as it is to be.
    """

    def __init__(
        self,
        deployment: Deployment,
        settings: EndpointSettings,
        location: str,
        live: _LiveEndpoint,
        keys_of: Mapping[str, Collection[str]],
    ) -> None:
        """`keys_of` gives the keys that the SDK knows in a "config" and in a "variant"."""
        self._deployment = deployment
        self._settings = settings
        self._live = live
        self._keys_of = keys_of
        self._extra = flat_extra(deployment.extra)
        self._old_variants = self._find_variants()
        self._old_variant = self._choose_variant()
        self.tags = self._plan_tags()

        old_model = live.models.get(self._old_variant.get("ModelName", ""), {})
        self.model = self._plan_model(location, old_model)
        self.model_name = f"{deployment.name}-{digest(self.model)}"
        if self.model == _model_request(old_model):
            self.model_name = self._old_variant["ModelName"]

        self._variant = self._plan_variant()
        config = self._plan_config()
        self.config = self._with_live_shares(config)
        inputs = digest(location, deployment.image, vars(settings), deployment.extra)
        prefix = f"{deployment.name}-{inputs[:8]}"
        self.config_name = prefix + digest(self.config)[:8]
        # SageMaker describes a configuration with defaults filled in, so the same inputs need not look the same.
        self.is_repeat = live.endpoint.get("EndpointConfigName", "").startswith(prefix)
        live_variants = [_set_only(variant) for variant in live.config.get("ProductionVariants", [])]
        self.changes_nothing = self.is_repeat or config == self._kept_config() | {"ProductionVariants": live_variants}

    def update_options(self) -> Description:
        """Give what UpdateEndpoint needs to keep the live instance count and the way that updates roll out."""
        options: Description = {}
        if self._keeps_live_count():
            options["RetainAllVariantProperties"] = True
            # The configuration holds the live weights, or else the one in `extra`.
            options["ExcludeRetainedVariantProperties"] = [{"VariantPropertyType": "DesiredWeight"}]
        if self._extra.get("DeploymentConfig"):
            options["DeploymentConfig"] = self._extra["DeploymentConfig"]
        elif "DeploymentConfig" not in self._extra and self._live.endpoint.get("LastDeploymentConfig"):
            options["RetainDeploymentConfig"] = True
        return options

    def explain(self) -> None:
        """Tell what a user might not expect of the new version."""
        name = self._variant["VariantName"]
        live_count = _instance_count(self._status_of(name))
        if self._keeps_live_count() and live_count > self._variant["InitialInstanceCount"]:
            events.note(f"variant {name} keeps the {live_count} instances that it has scaled to")
        others = [variant["VariantName"] for variant in self.config["ProductionVariants"]]
        others.remove(name)
        if others:
            events.warn(f"only variant {name} gets the model. {listing(others)} keep their models and their weights.")
        instance_type = self._variant.get("InstanceType", "")
        if instance_type.startswith(("ml.p2.", "ml.p3.")):
            events.warn(f"the GPUs of {instance_type} are older than the T4, which is the least that the image needs.")
        elif instance_type.startswith(("ml.g", "ml.p")) and re.search(r"[-/]cpu([:@]|$)", self._deployment.image):
            events.warn(
                f"{self._deployment.image} leaves the GPUs of {instance_type} unused. Give the gpu image as `image`, "
                "or an `instance_type` without GPUs."
            )

    def _find_variants(self) -> list[Description]:
        """Give the live variants that stay. Of a configuration that was deleted, only their names are known."""
        statuses = self._live.endpoint.get("ProductionVariants", [])
        variants = self._live.config.get("ProductionVariants") or [
            _pick(status, ["VariantName"]) for status in statuses
        ]
        if "ProductionVariants" in self._extra:  # it is null, since any other value has been flattened
            named = [variant for variant in variants if variant["VariantName"] == self._extra.get("VariantName")]
            return named or variants[:1]
        return variants

    def _choose_variant(self) -> Description:
        """Give the live variant that gets the new model, or nothing for a new endpoint."""
        variants = {variant["VariantName"]: variant for variant in self._old_variants}
        if len(variants) <= 1:
            return next(iter(variants.values()), {})
        if self._extra.get("VariantName") not in variants:
            raise HeadraceError(
                f"endpoint {self._deployment.name} has the variants {listing(variants)}. Name the one that gets the "
                "model with `extra: {VariantName: NAME}`. To remove the others, add `ProductionVariants: null`."
            )
        return variants[self._extra["VariantName"]]

    def _plan_tags(self) -> list[Description]:
        extra_tags = self._extra.get("Tags") or []
        if not isinstance(extra_tags, list) or not all(isinstance(tag, dict) for tag in extra_tags):
            raise HeadraceError("Tags in `extra` must be a list of {Key: ..., Value: ...}. For a mapping, use `tags`.")
        overridden = [tag.get("Key") for tag in extra_tags]
        tags = [{"Key": key, "Value": value} for key, value in self._settings.tags.items() if key not in overridden]
        return tags + extra_tags

    def _plan_model(self, location: str, old_model: Description) -> Description:
        source = {"S3Uri": location, "S3DataType": "S3Prefix", "CompressionType": "None"}
        old_environment = old_model.get("PrimaryContainer", {}).get("Environment")
        container = {
            "Image": self._deployment.image,
            "ModelDataSource": {"S3DataSource": source},
            "Environment": self._extra.get("Environment", old_environment),
        }
        network = _pick(old_model | self._extra, _MODEL_KEYS)
        return _set_only({"ExecutionRoleArn": self._settings.role, "PrimaryContainer": _set_only(container), **network})

    def _plan_variant(self) -> Description:
        variant = self._with_instance_type(self._old_variant)
        variant |= _pick(self._extra, self._keys_of["variant"])
        variant = {"VariantName": self._old_variant.get("VariantName", "AllTraffic")} | _set_only(variant)
        variant["ModelName"] = self.model_name

        instance_types = [variant.get("InstanceType", "")]
        if "InstancePools" in variant:
            variant.pop("InstanceType", None)
            # A pool's own model would go on answering in place of the new one.
            variant["InstancePools"] = [_without(pool, ["ModelNameOverride"]) for pool in variant["InstancePools"]]
            instance_types = [pool.get("InstanceType", "") for pool in variant["InstancePools"]]
        has_old_driver = any(name.startswith(_OLD_DRIVER_FAMILIES) for name in instance_types)
        if has_old_driver and "InferenceAmiVersion" not in variant:
            variant["InferenceAmiVersion"] = _DRIVER_535

        count = self._settings.replicas or variant.get("InitialInstanceCount") or 1
        scaling = variant.get("ManagedInstanceScaling", {})
        if scaling.get("Status") == "ENABLED":
            count = max(count, scaling.get("MinInstanceCount", 0))
            if count > scaling.get("MaxInstanceCount", count):
                variant["ManagedInstanceScaling"] = scaling | {"MaxInstanceCount": count}
        return variant | {"InitialInstanceCount": count}

    def _with_instance_type(self, old_variant: Description) -> Description:
        """Give the live variant on the instance type that it is to have."""
        name = self._deployment.name
        instance_type = self._settings.instance_type
        if instance_type and instance_type != old_variant.get("InstanceType"):
            dropped = [*_TIED_TO_TYPE, "VolumeSizeInGB"] if has_own_disk(instance_type) else _TIED_TO_TYPE
            return _without(old_variant, dropped) | {"InstanceType": instance_type}
        if "ServerlessConfig" in old_variant:
            raise HeadraceError(
                f"endpoint {name} is serverless, and so cannot read a model from a prefix. Give another `name`, or "
                "give `instance_type` to move it to instances."
            )
        if old_variant and not self._live.config:
            raise HeadraceError(
                f"the configuration of endpoint {name} was deleted, so its instance type is not known. "
                "Give `instance_type`."
            )
        return dict(old_variant) or {"InstanceType": _DEFAULT_INSTANCE_TYPE}

    def _kept_config(self) -> Description:
        return _set_only(_without(_pick(self._live.config, self._keys_of["config"]), _NOT_KEPT))

    def _plan_config(self) -> Description:
        config = self._kept_config()
        if not has_own_disk(self._variant.get("InstanceType", "")):
            config.setdefault("KmsKeyId", self._settings.kms_key)
        # A key that SageMaker has nowhere goes here too, for the SDK to refuse by name.
        config |= _without(self._extra, [*_OTHER_KEYS, *self._keys_of["variant"]])
        variants = [
            self._variant if variant is self._old_variant else _set_only(variant) for variant in self._old_variants
        ]
        return _set_only(config) | {"ProductionVariants": variants or [self._variant]}

    def _with_live_shares(self, config: Description) -> Description:
        """Put in the weights, and the other variants' counts, that were changed since the configuration was made."""
        config = dict(config)
        for kind in ("ProductionVariants", "ShadowProductionVariants"):
            if config.get(kind) and not self._extra.get(kind):
                config[kind] = [self._with_live_share(variant) for variant in config[kind]]
        return config

    def _with_live_share(self, variant: Description) -> Description:
        status = self._status_of(variant["VariantName"])
        is_ours = variant is self._variant
        variant = dict(variant)
        if "DesiredWeight" in status and not (is_ours and "InitialVariantWeight" in self._extra):
            variant["InitialVariantWeight"] = status["DesiredWeight"]
        if not is_ours and _instance_count(status):
            variant["InitialInstanceCount"] = _instance_count(status)
        if variant.get("InitialVariantWeight") == 1:  # the default, which would only give the same content a new name
            del variant["InitialVariantWeight"]
        return variant

    def _keeps_live_count(self) -> bool:
        """Say whether the live count stays. It does unless `replicas` is higher, or is what set it and was lowered."""
        if self._variant["VariantName"] != self._old_variant.get("VariantName"):
            return False
        live_count = _instance_count(self._status_of(self._variant["VariantName"]))
        scaling = self._variant.get("ManagedInstanceScaling", {})
        is_in_range = scaling.get("MinInstanceCount", 0) <= live_count <= scaling.get("MaxInstanceCount", live_count)
        if scaling.get("Status") == "ENABLED" and not is_in_range:
            return False
        replicas = self._settings.replicas
        if replicas is None:
            return live_count > 0
        is_our_config = re.fullmatch(
            f"{self._deployment.name}-[0-9a-f]{{16}}", self._live.endpoint["EndpointConfigName"]
        )
        is_set_by_replicas = is_our_config and live_count == self._old_variant.get("InitialInstanceCount")
        is_lowered = is_set_by_replicas and replicas < live_count
        return live_count >= replicas and not is_lowered

    def _status_of(self, variant_name: str) -> Description:
        """Give a variant's live weight and instance count."""
        endpoint = self._live.endpoint
        statuses = [*endpoint.get("ProductionVariants", []), *endpoint.get("ShadowProductionVariants", [])]
        return next((status for status in statuses if status["VariantName"] == variant_name), {})


def _instance_count(status: Description) -> int:
    return int(status.get("DesiredInstanceCount", status.get("CurrentInstanceCount")) or 0)


def _model_request(described: Description) -> Description:
    """Give the parts of a described model that this step would have asked for."""
    container = _pick(described.get("PrimaryContainer", {}), ["Image", "Environment"])
    source = described.get("PrimaryContainer", {}).get("ModelDataSource", {}).get("S3DataSource", {})
    container["ModelDataSource"] = {"S3DataSource": _pick(source, ["S3Uri", "S3DataType", "CompressionType"])}
    return _set_only(_pick(described, ["ExecutionRoleArn", *_MODEL_KEYS]) | {"PrimaryContainer": _set_only(container)})


def _pick(settings: Description, keys: Collection[str]) -> Description:
    return {key: value for key, value in settings.items() if key in keys}


def _without(settings: Description, keys: Collection[str]) -> Description:
    return {key: value for key, value in settings.items() if key not in keys}


def _set_only(settings: Description) -> Description:
    """Leave out what is null, false or empty. A weight of zero stays."""
    return {key: value for key, value in settings.items() if value is not False and value not in (None, "", [], {})}
