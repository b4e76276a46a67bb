"""What differs between kinds of data: the encoding, the stock model and the raw input."""

from importlib import import_module

from headrace.errors import HeadraceError
from headrace.storage.manifest import Manifest
from headrace.training.kinds.base import Kind

_KINDS = {
    "table": "TableKind",
    "series": "SeriesKind",
    "images": "ImagesKind",
    "masks": "MasksKind",
    "arrays": "ArraysKind",
}


def kind_of(dataset: Manifest) -> Kind:
    name = dataset["kind"]
    if name not in _KINDS:
        raise HeadraceError(f"this Headrace does not know data of kind '{name}'. Upgrade Headrace.")
    kind: Kind = getattr(import_module(f"{__name__}.{name}"), _KINDS[name])(dataset)
    return kind
