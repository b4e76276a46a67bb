"""How often the gate promotes a worse model, and a clearly better one, when the data changes between retrains.

python benchmarks/gate.py [--retrains N] [--id] [--released]

Preprocessing, `train`'s bookkeeping and the gate are the real ones. The models are forests of varied quality, which fit
in a moment and learn their training rows by heart, so that any leak flatters them. Fresh rows say which is better.
"""

import argparse
import json
import sys
import tempfile
from collections import Counter, defaultdict
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from headrace import events, load_model, plugins
from headrace.components import compare_models, preprocess_table, train
from headrace.datasets.marks import MARKS_FILE
from headrace.extensions import Algorithm, Fitted, Training
from headrace.kinds.table.features import encode

RISK, CLEARLY = 0.05, 0.05
CHANGES = ["rounded", "retyped", "column added", "column dropped", "rows added", "class added", "new seed"]
_FORESTS = {}


class Forest(Algorithm):
    def fit(self, dataset, kind, settings, folder):
        split, random = dataset["train"], np.random.default_rng(settings.seed)
        labels = np.array(split.labels)
        spoilt = random.random(len(labels)) < settings.model_args["spoilt"]
        labels[spoilt] = random.permutation(labels[spoilt])
        _FORESTS[name := str(len(_FORESTS))] = RandomForestClassifier(20, random_state=0).fit(split.features, labels)
        (folder / "name").write_text(name)
        return Fitted(Training(settings=settings.recorded()), [], {})

    def load(self, folder, info):
        import polars as pl

        forest, features = _FORESTS[(folder / "name").read_text()], info.dataset.features

        def predict(batch):
            frame = pl.DataFrame([pl.Series(each.name, batch[each.input].tolist()) for each in features])
            return {"probabilities": forest.predict_proba(encode(features, frame))}

        return predict

    def weights(self, folder, info):
        return folder / "name"


def draw(random, rows, first_id, new_class=0.0):
    numbers = random.normal(size=(rows, 5))
    frame = pd.DataFrame(numbers, columns=["a", "b", "c", "d", "extra"])
    frame["store"], frame["region"] = random.integers(1, 12, rows), random.choice(list("nsew"), rows)
    risk = numbers @ [2, -1.5, 1, 0.5, 1] + frame.store % 2 + (frame.region == "n")
    frame["label"] = np.where(risk + random.logistic(size=rows) > 0.7, "yes", "no")
    rare = random.random(rows) < new_class
    frame.loc[rare, ["label", "d"]] = ["other", 6.0]
    frame.loc[rare, "d"] += random.normal(size=rare.sum())
    return frame.assign(id=[f"row-{first_id + number}" for number in range(rows)])


def retrain(seed, folder, with_id, as_released):
    """The changes, the gate's verdict, and the candidate's true lead."""
    random = np.random.default_rng(seed)
    changes = set(random.choice(CHANGES, random.integers(1, 4), replace=False).tolist())
    old = draw(random, 3_000, 0)
    added = draw(random, 1_500 if "rows added" in changes else 0, 10_000)
    if "class added" in changes:
        others = draw(random, 3_000, 20_000, 0.08)
        added = pd.concat([added, others[others.label == "other"]])
    new = pd.concat([old, added], ignore_index=True)
    fresh = draw(random, 10_000, 50_000, (new.label == "other").mean())
    if "rounded" in changes:
        places = {str(name): int(random.integers(0, 3)) for name in random.choice(list("abcd"), 2)}
        new, fresh = new.round(places), fresh.round(places)
    settings = {
        "types": {"store": "category"} if "retyped" in changes else {},
        "drop": ["c"] if "column dropped" in changes else [],
        "seed": int("new seed" in changes),
    }
    tables = {"live": old.drop(columns="extra"), "new": new if "column added" in changes else new.drop(columns="extra")}
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
        options = (settings if name == "new" else {}) | ({"id": "id"} if with_id else {})
        preprocess_table(folder / f"{name}.csv", folder / f"{name}-dataset", "label", **options)
        (folder / name).mkdir()
        spoilt = {"spoilt": float(random.choice([0, 0, 0.15, 0.3, 0.5]))}
        train(folder / f"{name}-dataset", folder / name, algorithm="forest", model_args=spoilt, seed=seed)
    if as_released and not with_id:
        (folder / "live" / MARKS_FILE).unlink()
        manifest = json.loads((folder / "live/manifest.json").read_text())
        del manifest["dataset"]["marked"]
        (folder / "live/manifest.json").write_text(json.dumps(manifest))
    verdict = compare_models(folder / "new-dataset", folder / "new", str(folder / "live"), folder / "v", folder / "r")

    def true_score(name):
        model = load_model(folder / name)
        chances = model.predict(fresh)["probabilities"]
        if "class added" in changes:
            return np.mean(np.array(model.classes)[chances.argmax(axis=1)] == fresh.label)
        return roc_auc_score(fresh.label == "yes", chances[:, 1])

    return changes, verdict, true_score("new") - true_score("live")


def simulate(retrains, with_id=False, as_released=False):
    """Counts, in all and for each change."""
    plugins.installed("models")["forest"] = EntryPoint("forest", f"{__name__}:Forest", "headrace.models")
    counts = defaultdict(Counter)
    for seed in range(retrains):
        with tempfile.TemporaryDirectory() as folder, events.sending_to(lambda _: None):
            changes, verdict, lead = retrain(seed, Path(folder), with_id, as_released)
        truth = "worse" if lead < 0 else "better" if lead > CLEARLY else "level"
        for name in ("all", *changes):
            counts[name].update(["retrains", truth, *([f"{truth} promoted"] if verdict.promote else [])])
            counts[name]["cannot"] += "fairly" in verdict.reasons[0]
        _FORESTS.clear()
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--retrains", type=int, default=200)
    parser.add_argument("--id", action="store_true", help="give both runs an id column")
    parser.add_argument(
        "--released", action="store_true", help="the live model keeps keys alone, as one without marks does"
    )
    arguments = parser.parse_args()
    counts = simulate(arguments.retrains, arguments.id, arguments.released)
    print(f"{'':16}retrains  worse promoted  better by {CLEARLY} promoted  cannot compare")
    for name in ("all", *CHANGES):
        each = counts[name]
        worse, better = (f"{each[f'{truth} promoted']} of {each[truth]}" for truth in ("worse", "better"))
        print(f"{name:16}{each['retrains']:8}{worse:>16}{better:>25}{each['cannot']:16}")
    sys.exit(int(counts["all"]["worse promoted"] > RISK * counts["all"]["worse"]))


if __name__ == "__main__":
    main()
