"""What deploying to either platform needs: checked settings, the model's copy in a bucket, and waiting.

Settings are checked by themselves too, so that a wrong one is refused before any training.
"""

import json
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headrace import events
from headrace.errors import HeadraceError
from headrace.storage.fingerprint import fingerprint, fingerprint_bytes
from headrace.storage.manifest import INCOMPLETE, MANIFEST, read_manifest
from headrace.storage.paths import BucketPath, as_path, is_remote
from headrace.storage.publish import publish

_LONGEST_PAUSE = 10.0

_KSERVE_NAME = re.compile(r"[a-z]([-a-z0-9]*[a-z0-9])?")
_NAMESPACE = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
_LONGEST_DNS_LABEL = 63
# The keys of SageMaker's that the step sets itself, and the input that decides each.
_OWN_KEYS = {
    "EndpointConfigName": "name",
    "ModelName": "model",
    "InstanceType": "instance_type",
    "InitialInstanceCount": "replicas",
}


@dataclass(frozen=True)
class Deployment:
    """The inputs of `deploy_model` that both platforms read."""

    name: str
    model: Path
    storage: str
    image: str
    replicas: int
    extra: dict[str, Any]
    wait_minutes: float

    def copy_model(self, platform: str, schemes: tuple[str, ...]) -> str:
        """Copy the model to `storage`, and say where. It goes under its fingerprint, so live files never change."""
        _check_storage(self.storage, platform, schemes)
        read_manifest(self.model, "model")
        location = f"{self.storage.rstrip('/')}/{self.name}/{fingerprint(self.model)}/"
        copy = as_path(location)
        if not (copy / MANIFEST).is_file() or (copy / INCOMPLETE).is_file():
            publish(self.model, location)
        return location

    def polls(self) -> Iterator[None]:
        """Yield at once and then after growing pauses, until `wait_minutes` are up."""
        deadline = time.monotonic() + 60 * self.wait_minutes
        pause = 0.05
        yield
        while time.monotonic() < deadline:
            pause = min(2 * pause, _LONGEST_PAUSE)
            time.sleep(max(0.0, min(pause, deadline - time.monotonic())))
            yield


def check_settings(known: Mapping[str, Any]) -> None:
    """Refuse settings that the chosen platform would refuse. An input that is not known yet is left out of `known`."""
    if known.get("platform") == "kserve":
        _check_kserve_names(known.get("name"), known.get("namespace"))
        if "storage" in known:
            _check_storage(known["storage"], "KServe", ("s3", "gs", "az"))
    if known.get("platform") == "sagemaker":
        if "role" in known and not known["role"]:
            raise HeadraceError("a SageMaker endpoint needs `role`, the ARN of the role that it runs as.")
        _check_sagemaker_extra(known.get("extra", {}))
        if "storage" in known:
            _check_storage(known["storage"], "SageMaker", ("s3",))


def flat_extra(extra: Mapping[str, Any]) -> dict[str, Any]:
    """Give `extra` with the keys of its one entry in ProductionVariants beside the others."""
    variants = extra.get("ProductionVariants")
    if variants is None:
        return dict(extra)
    if not (isinstance(variants, list) and len(variants) == 1 and isinstance(variants[0], dict)):
        raise HeadraceError(
            "ProductionVariants in `extra` must be a list of one mapping, with keys for the variant that serves "
            "the model."
        )
    others = {key: value for key, value in extra.items() if key != "ProductionVariants"}
    return others | variants[0]


def digest(*settings: Any) -> str:
    """Give a short fingerprint of some settings, to name a version after its content."""
    return fingerprint_bytes(json.dumps(settings, sort_keys=True).encode())[:16]


def _check_storage(storage: str, platform: str, schemes: tuple[str, ...]) -> None:
    """Refuse a place that the platform cannot fetch a model from."""
    if not is_remote(storage) or BucketPath.parse(storage).scheme not in schemes:
        wanted = " or ".join(f"{scheme}://" for scheme in schemes)
        raise HeadraceError(f"`storage` is {storage}, and {platform} needs a prefix on {wanted}.")


def _check_kserve_names(name: str | None, namespace: str | None) -> None:
    if name and not _KSERVE_NAME.fullmatch(name):
        raise HeadraceError(
            f"`name` is '{name}', and KServe takes only lower-case letters, digits and '-', with a letter first."
        )
    if namespace and not _NAMESPACE.fullmatch(namespace):
        raise HeadraceError(
            f"`namespace` is '{namespace}', and Kubernetes takes up to 63 lower-case letters, digits and '-'."
        )
    host = f"{name}-predictor-{namespace}"
    # Only the cluster knows its mode and its template for host names, so this cannot be refused here.
    if name and namespace and len(host) > _LONGEST_DNS_LABEL:
        events.warn(
            f"{host} has {len(host)} characters. Unless KServe runs on Knative, it refuses more than "
            f"{_LONGEST_DNS_LABEL}, so shorten `name`."
        )


def _check_sagemaker_extra(extra: Mapping[str, Any]) -> None:
    keys = flat_extra(extra)
    for key, own_input in _OWN_KEYS.items():
        if key in keys:
            raise HeadraceError(f"`extra` cannot set {key}, which the step makes from `{own_input}`.")
    if keys.get("ServerlessConfig"):
        raise HeadraceError(
            "`extra` cannot set ServerlessConfig, since a serverless endpoint cannot read a model from a prefix."
        )
