"""Earlier releases' manifests as today's. `test_released.py` opens and trains from the whole samples."""

import json
from copy import deepcopy

import pytest
from helpers import ROOT

from headrace.migrations import upgrade_dataset, upgrade_model

SAMPLES = ROOT / "tests/released"
MANIFESTS = {
    str(path.parent.relative_to(SAMPLES)): json.loads(path.read_text("utf-8"))
    for path in sorted(SAMPLES.rglob("manifest.json"))
}
MODELS = [name for name, manifest in MANIFESTS.items() if manifest["format"] == "model"]


def sample(name):
    return deepcopy(MANIFESTS[f"stock-networks/{name}"])


def without(mapping, *keys):
    return {key: value for key, value in mapping.items() if key not in keys}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_keeps_all_but_its_recipe_and_is_upgraded_only_once(name):
    stored = deepcopy(MANIFESTS[name])
    upgraded = upgrade_model(stored)
    assert stored == MANIFESTS[name]
    assert without(upgraded, "training", "dataset") == without(stored, "training", "dataset")
    assert without(upgraded["dataset"], "window", "features") == without(stored["dataset"], "window", "features")
    for now, then in zip(upgraded["dataset"].get("features", []), stored["dataset"].get("features", []), strict=True):
        assert then.items() <= now.items()
    assert without(stored["training"], "recipe", "sized_for").items() <= upgraded["training"].items()
    assert "recipe" not in upgraded["training"]
    assert upgrade_model(upgraded) == upgraded


@pytest.mark.parametrize(
    ("name", "architecture", "widths", "members", "epochs", "learning_rate"),
    [
        ("304d321/table", "mlp", [128, 64], 0, 100, 0.002),
        ("304d321/series", "mlp", [256, 128], 0, 60, 0.002),
        ("51e1c97/table", "mlp_ensemble", [128, 64], 4, 100, 0.005),
    ],
)
def test_a_recipe_becomes_a_configuration(name, architecture, widths, members, epochs, learning_rate):
    training = upgrade_model(sample(name))["training"]
    config = training["config"]
    assert (config["architecture"], config["widths"], config["members"]) == (architecture, widths, members)
    assert (config["defaults"]["epochs"], config["defaults"]["learning_rate"]) == (epochs, learning_rate)
    # The samples were trained with the defaults, which their settings record.
    assert without(config["defaults"], "weight_decay").items() <= training["settings"].items()


def test_both_parts_of_a_blend_are_upgraded():
    blend = sample("51e1c97/table")
    network = upgrade_model(blend)["training"]
    trees = {"settings": {}, "forests": [], "recipe": 1}
    blend["training"] = {"settings": {"algorithm": "auto"}, "network": blend["training"], "trees": trees}
    upgraded = upgrade_model(blend)["training"]
    assert upgraded["network"] == network
    assert upgraded["trees"] == {"settings": {}, "forests": [], "columns": "stored"}


def test_a_plug_in_s_network_gets_no_configuration_and_its_algorithm_s_record_is_left_alone():
    model = sample("51e1c97/table")
    model["dataset"]["kind"] = "dna"
    assert upgrade_model(model)["training"]["config"] is None
    model["training"]["settings"]["algorithm"] = "nearest"
    assert upgrade_model(model) == model


@pytest.mark.parametrize(
    ("stored", "reads_amounts", "others"),
    [
        ({"missing_share": 0.1, "recipe": 1}, True, True),
        ({"missing_share": 0.1}, False, False),
        ({"missing_share": 0.0}, True, False),
    ],
)
def test_a_feature_s_recipe_becomes_rules_for_reading_its_cells(stored, reads_amounts, others):
    rules = {"reads_amounts": reads_amounts} | dict.fromkeys(
        ["normalises", "counts_repeats", "keeps_lowest_codes"], others
    )
    upgraded = upgrade_dataset({"kind": "table", "features": [stored], "sources": [stored]})
    assert upgraded["features"] == upgraded["sources"] == [without(stored, "recipe") | rules]
    assert upgrade_dataset(upgraded) == upgraded


def test_series_without_a_scale_are_seen_in_units_of_their_typical_change():
    dataset = sample("304d321/series")["dataset"]
    scale = upgrade_dataset(dataset)["window"]["scale"]
    assert (scale["by"], scale["factor"]) == ("constant", pytest.approx(dataset["window"]["typical_change"]))


def test_damage_is_left_for_the_parser_to_name():
    model = sample("304d321/series")
    model["dataset"]["window"]["typical_change"] = "large"
    model["training"] = None
    assert upgrade_dataset(model["dataset"]) == model["dataset"]
    assert upgrade_model(model) == model
