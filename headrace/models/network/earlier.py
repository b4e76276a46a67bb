"""Going on from an earlier network: the model that `start_from` names, or a checkpoint of the same training.

Both keep the network's configuration, so the same layers are built even if the stock network has changed since.
"""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from headrace import migrations
from headrace.datasets.dataset import StoredDataset
from headrace.errors import HeadraceError
from headrace.kinds.encoding import NetworkConfig
from headrace.models.manifest import parse_training
from headrace.models.network.history import NetworkTraining
from headrace.models.saved_model import open_saved
from headrace.models.settings import Settings
from headrace.models.trained import TrainedModel, load_model
from headrace.runtime.run_context import context
from headrace.training.checkpoints import Checkpoints, Config, checkpoint_files, stored_config
from headrace.training.devices import WorkerSync

# Format 1 hashed the same settings, so without this it would share an identity where the user gave them all.
_FORMAT_TAG = "with its configuration"


@dataclass(frozen=True)
class EarlierNetwork:
    """A trained network that a new training goes on from."""

    model: TrainedModel
    training: NetworkTraining

    @property
    def is_finetuned(self) -> bool:
        """Whether its backbone was trained too."""
        return bool(self.training.settings.get("finetune"))

    def require_same_layers(self, settings: Settings) -> None:
        """Refuse settings that would build other layers than this network has."""
        for name in ("backbone", "model_fn"):
            old = self.training.settings.get(name)
            new = settings.recorded()[name]
            if bool(old) != bool(new) or (name == "backbone" and old != new):
                raise HeadraceError(f"the model to start from has the {name} {old or 'none'}, so give the same.")
        if self.is_finetuned and not settings.finetune:
            raise HeadraceError("the model to start from has a fine-tuned backbone, so set `finetune` too.")

    def continued_config(self, afresh: NetworkConfig) -> NetworkConfig:
        """Return the configuration to go on with. `afresh` is the one that a new network would get on the new data."""
        stored = self.training.config
        if not stored:
            return afresh
        if self.is_finetuned:  # a backbone's epochs are costly, so they follow the amount of new data
            return replace(stored, defaults=afresh.defaults)
        # Whether early stopping can be trusted depends on the new validation split.
        return replace(stored, defaults=replace(stored.defaults, patience=afresh.defaults.patience))

    def give_weights(self, network: Any) -> None:
        """Copy this network's weights into `network`. They are read from the SavedModel, which needs no code."""
        saved = open_saved(self.model.folder, self.model.info)
        weights = saved.weights
        if self.training.settings.get("backbone"):  # a head that trains alone takes only the last of them
            weights = list(weights)[-len(network.variables) :]
        saved_shapes = [tuple(weight.shape) for weight in weights]
        if saved_shapes != [tuple(variable.shape) for variable in network.variables]:
            raise HeadraceError("the model to start from has other layers. Give the same model function and arguments.")
        for variable, weight in zip(network.variables, weights, strict=True):
            variable.assign(weight.numpy())


def earlier_network(settings: Settings) -> EarlierNetwork | None:
    """Open the network that `start_from` names, if it names one."""
    if not settings.start_from:
        return None
    model = load_model(settings.start_from)
    return EarlierNetwork(model, parse_training(NetworkTraining, model.info.training))


def open_checkpoints(
    dataset: StoredDataset, given: Settings, config: NetworkConfig, sync: WorkerSync
) -> tuple[Checkpoints | None, NetworkConfig]:
    """Return the training's checkpoints, if the step has a place for them, and the configuration to train with.

    That is `config`, unless the training has begun already with another. `given` are the user's settings, without the
    defaults: those are part of the configuration, so that a change to them does not lose a checkpoint.
    """
    folder = context().checkpoints
    if not folder:
        return None, config
    message = b""
    if sync.is_chief:  # the other workers may not see the folder
        message = json.dumps(_identity_and_config(folder, dataset, given, asdict(config))).encode()
    identity, chosen = json.loads(sync.chiefs(message))
    checkpoints = Checkpoints(folder, identity, given.checkpoint_seconds, sync, chosen)
    return checkpoints, TypeAdapter(NetworkConfig).validate_python(chosen)


def _identity_and_config(folder: Path, dataset: StoredDataset, given: Settings, config: Config) -> tuple[str, Config]:
    """Return the identity and the configuration of the checkpoints in `folder`, or else those of a new training."""
    identity = given.checkpoint_identity([*dataset.learnt_fingerprints, _FORMAT_TAG])
    stored = stored_config(folder, identity)
    if stored:
        return identity, stored
    for name in migrations.checkpoint_names(dataset.info.dump(), asdict(given), config):
        old_identity = replace(given, **name.defaults).checkpoint_identity([*dataset.learnt_fingerprints, *name.tags])
        if checkpoint_files(folder, old_identity):
            return old_identity, name.config
    return identity, config
