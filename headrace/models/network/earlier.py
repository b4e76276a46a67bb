"""The network that `start_from` names: how it was built, and its weights."""

from dataclasses import dataclass
from typing import Any

from headrace.errors import HeadraceError
from headrace.kinds.encoding import Encoding
from headrace.models.network.history import NetworkTraining
from headrace.models.saved_model import open_saved
from headrace.models.settings import Settings
from headrace.models.trained import TrainedModel, load_model


@dataclass(frozen=True)
class EarlierNetwork:
    model: TrainedModel
    training: NetworkTraining

    def configure(self, encoding: Encoding[Any], settings: Settings) -> None:
        for name in ("backbone", "model_fn"):
            then, now = self.training.settings.get(name), settings.recorded()[name]
            if bool(then) != bool(now) or (name == "backbone" and then != now):
                raise HeadraceError(f"the model to start from has the {name} {then or 'none'}, so give the same.")
        if self.training.settings.get("finetune") and not settings.finetune:
            raise HeadraceError("the model to start from has a fine-tuned backbone, so set `finetune` too.")
        encoding.recipe = self.training.recipe
        encoding.training_examples = self.training.sized_for or self.model.info.dataset.examples("train")

    def give_weights(self, network: Any) -> None:
        """They come from the SavedModel, which needs no code. A head alone takes the last of them."""
        saved = open_saved(self.model.folder, self.model.info)
        weights = (
            list(saved.weights)[-len(network.variables) :] if self.training.settings.get("backbone") else saved.weights
        )
        if [tuple(each.shape) for each in weights] != [tuple(each.shape) for each in network.variables]:
            raise HeadraceError("the model to start from has other layers. Give the same model function and arguments.")
        for variable, weight in zip(network.variables, weights, strict=True):
            variable.assign(weight.numpy())


def earlier_network(settings: Settings) -> EarlierNetwork | None:
    if not settings.start_from:
        return None
    model = load_model(settings.start_from)
    return EarlierNetwork(model, NetworkTraining.parse(model.info.training.dump(), "the model's manifest"))
