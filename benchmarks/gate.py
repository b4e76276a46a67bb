"""How often the gate promotes a worse model, and a clearly better one, when the data changes between retrains.

python benchmarks/gate.py [--retrains N] [--id]

Preprocessing, `train`'s bookkeeping and the gate are the real ones. The models are forests of varied quality, which fit
in a moment and learn their training rows by heart, so that any leak flatters them. Fresh rows say which is better.
"""

import argparse
import sys
import tempfile
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from importlib.metadata import EntryPoint
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from headrace import events, load_model, plugins
from headrace.components import compare_models, preprocess_table, register_model, train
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


@dataclass
class Case:
    """The live model's table, the candidate's table and settings, and fresh rows such as the models will meet."""

    names: set
    old: pd.DataFrame
    new: pd.DataFrame
    fresh: pd.DataFrame
    settings: dict = field(default_factory=dict)


def changed_table(random):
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
    new = new if "column added" in changes else new.drop(columns="extra")
    return Case(changes, old.drop(columns="extra"), new, fresh, settings)


def repeated_customers(random):
    """Each has six rows, which differ only a little. The models will meet new customers."""
    people = draw(random, 1_200, 0).rename(columns={"id": "customer_id"})
    rows = people.loc[people.index.repeat(6)].reset_index(drop=True)
    rows["d"] += random.normal(0, 0.3, len(rows))
    rows["id"] = [f"row-{number}" for number in range(len(rows))]
    return rows[:4_200], rows, draw(random, 10_000, 50_000)


def snapshots_with_drift(random):
    """The effect of `a` turns around over a year. The models will meet the same customers in the next month."""

    def month(number, rows):
        frame = draw(random, rows, 100_000 * number)
        frame["a"] *= np.where(random.random(rows) < number / 12, -1, 1)
        return frame.assign(customer_id=[f"C{each}" for each in range(rows)], month=f"2026-{number:02}")

    history = pd.concat([month(number, 500) for number in range(1, 11)], ignore_index=True)
    return history[: 500 * random.integers(5, 10)], history, month(11, 10_000)


def swapped_labels(random):
    old = draw(random, 3_000, 0)
    new = pd.concat([old, draw(random, 1_500, 10_000)], ignore_index=True)
    return old, new.replace({"label": {"yes": "no", "no": "yes"}}), draw(random, 10_000, 50_000)


def values_moved(random):
    """Every measurement comes back slightly changed, so that no row can be known again by its cells."""
    old = draw(random, 3_000, 0)
    moved = {name: old[name] + random.normal(0, 0.02, len(old)) for name in ("a", "b", "c", "d", "extra")}
    return old, old.assign(**moved), draw(random, 10_000, 50_000)


TRAPS = {
    "repeated customers": repeated_customers,
    "snapshots with drift": snapshots_with_drift,
    "swapped labels": swapped_labels,
    "values moved": values_moved,
}


def draw_case(seed):
    """Of three retrains, two change the table and one meets a trap."""
    random = np.random.default_rng(seed)
    if seed % 3:
        return changed_table(random)
    trap = list(TRAPS)[seed // 3 % len(TRAPS)]
    return Case({trap}, *TRAPS[trap](random))


def retrain(case, seed, folder, with_id):
    """The gate's verdict, and the candidate's true lead."""
    random = np.random.default_rng([seed, 1])
    registry = str(folder / "registry")
    for name, table, settings in (("live", case.old, {}), ("new", case.new, case.settings)):
        dataset, model = folder / f"{name}-dataset", folder / name
        table.to_csv(folder / f"{name}.csv", index=False)
        preprocess_table(folder / f"{name}.csv", dataset, "label", id="id" if with_id else None, **settings)
        model.mkdir()
        spoilt = {"spoilt": float(random.choice([0, 0, 0.15, 0.3, 0.5]))}
        train(dataset, model, algorithm="forest", model_args=spoilt, seed=seed)
        verdict = compare_models(dataset, model, registry, folder / "verdict", folder / "report")
        if name == "live" and not register_model(model, folder / "verdict", registry).promoted:
            return None, 0

    def true_score(name):
        model = load_model(folder / name)
        chances = model.predict(case.fresh)["probabilities"]
        if "class added" in case.names:
            return np.mean(np.array(model.classes)[chances.argmax(axis=1)] == case.fresh.label)
        return roc_auc_score(case.fresh.label == "yes", chances[:, 1])

    return verdict, true_score("new") - true_score("live")


def simulate(retrains, with_id=False):
    """Counts, in all and for each change or trap."""
    plugins.installed("models")["forest"] = EntryPoint("forest", f"{__name__}:Forest", "headrace.models")
    counts = defaultdict(Counter)
    for seed in range(retrains):
        case = draw_case(seed)
        with tempfile.TemporaryDirectory() as folder, events.sending_to(lambda _: None):
            verdict, lead = retrain(case, seed, Path(folder), with_id)
        _FORESTS.clear()
        if verdict is None:  # the first model was too poor to go live
            continue
        truth = "worse" if lead < 0 else "better" if lead > CLEARLY else "level"
        for name in ("all", *case.names):
            counts[name].update(["retrains", truth, *([f"{truth} promoted"] if verdict.promote else [])])
            counts[name]["cannot"] += "fairly" in verdict.reasons[0]
            counts[name]["doubted"] += "`check_live`" in verdict.reasons[0]
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--retrains", type=int, default=300)
    parser.add_argument("--id", action="store_true", help="give both runs an id column")
    arguments = parser.parse_args()
    counts = simulate(arguments.retrains, arguments.id)
    print(f"{'':22}retrains  worse promoted  better by {CLEARLY} promoted  cannot compare  doubted")
    for name in ("all", *CHANGES, *TRAPS):
        row = counts[name]
        worse, better = (f"{row[f'{truth} promoted']} of {row[truth]}" for truth in ("worse", "better"))
        print(f"{name:22}{row['retrains']:8}{worse:>16}{better:>25}{row['cannot']:16}{row['doubted']:9}")
    sys.exit(int(counts["all"]["worse promoted"] > RISK * counts["all"]["worse"]))


if __name__ == "__main__":
    main()
