import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference
from sklearn.ensemble import RandomForestClassifier

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import compare_models, evaluate, predict, preprocess_table, train, validate_data

DATA, DATASET, MODEL = Path("data.csv"), Path("dataset"), Path("model")
TAGS = ["big", "red", "very old"]


def things(rows):
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, 3)).round(3)
    truth = values + random.normal(size=values.shape) / 3 > [0, 0.5, 1]
    lists = [[tag for tag, on in zip(TAGS, row, strict=True) if on][::-1] for row in truth]
    return pd.DataFrame(values, columns=[*"xyz"]).assign(tags=lists), truth


def stored_tags():
    dataset = load_dataset(DATASET)
    rows, labels = (
        np.concatenate([dataset[each].array(name) for each in dataset.shapes]) for name in ("source_rows", "labels")
    )
    return dataset.classes, labels[np.argsort(rows)]


SPELLINGS = {
    "commas": ", ".join,
    "semicolons": lambda tags: "".join(f"{each};" for each in tags),
    "pipes": "|".join,
    "json": json.dumps,
    "python": repr,
    "numpy": lambda tags: str(np.array(tags)),
    "unquoted": lambda tags: f"[{', '.join(tags)}]",
    "braces": lambda tags: "{" + ",".join(tags) + "}",
    "postgres": lambda tags: "{" + ",".join(f'"{tag}"' if " " in tag else tag for tag in tags) + "}",
    "tuple": lambda tags: repr(tuple(tags)),
    "unquoted tuple": lambda tags: f"({', '.join(tags)})",
    "set": lambda tags: repr(set(tags)),
    "frozenset": lambda tags: repr(frozenset(tags)),
    "numpy's repr": lambda tags: repr(np.array(tags, object)),
    "numpy's texts": lambda tags: repr(list(np.array(tags))),
    "r": lambda tags: tags[0] if len(tags) == 1 else f"c({json.dumps(tags)[1:-1]})" if tags else "character(0)",
    "pipes in brackets": lambda tags: f"[{'|'.join(tags)}]",
    "bare quotes": lambda tags: ", ".join(map(repr, tags)),
    "slashes": " / ".join,
}


@pytest.mark.parametrize("spelling", [*SPELLINGS, "parquet", "jsonl"])
def test_tags_are_the_same_however_they_are_saved(spelling):
    frame, truth = things(200)
    if spelling == "parquet":
        frame.to_parquet(data := Path("data.parquet"))
    elif spelling == "jsonl":
        frame.to_json(data := Path("data.jsonl"), orient="records", lines=True)
    else:
        frame.assign(tags=frame.tags.map(SPELLINGS[spelling])).to_csv(data := DATA, index=False)
    shapes, _ = preprocess_table(data, DATASET, "tags", "multilabel")
    assert stored_tags()[0] == TAGS and shapes["test"]["labels"][1:] == [3]
    np.testing.assert_array_equal(stored_tags()[1], truth)


def test_an_empty_list_in_a_tfrecord_is_a_row_without_tags(tf):
    frame, truth = things(200)
    with tf.io.TFRecordWriter("data.tfrecord") as writer:
        for x, tags in zip(frame.x, frame.tags, strict=True):
            example = tf.train.Example()
            example.features.feature["x"].float_list.value.append(x)
            example.features.feature["tags"].bytes_list.value.extend(tag.encode() for tag in tags)
            writer.write(example.SerializeToString())
    preprocess_table(Path("data.tfrecord"), DATASET, "tags", "multilabel")
    np.testing.assert_array_equal(stored_tags()[1], truth)


def test_numbers_are_tags_and_not_decimals():
    pd.DataFrame({"x": np.arange(60) / 7, "tags": ["1,2", "2", "1,10"] * 20}).to_csv(DATA, index=False)
    assert preprocess_table(DATA, DATASET, "tags", "multilabel").classes == ["1", "10", "2"]
    assert validate_data(DATA, Path("profile"), Path("report"), "dataset/train/profile.json")[:3] == (True, [], [])


@pytest.mark.parametrize("other", ["FOOD", "food.", "ｆｏｏｄ"])
def test_two_spellings_of_a_tag_are_one_tag(other):
    pd.DataFrame({"x": np.arange(60) / 7, "tags": ["food;tv", f"tv;{other}"] * 30}).to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "tags", "multilabel")
    tags, flags = stored_tags()
    assert tags == ["food", "tv"] and flags.all()


@pytest.mark.parametrize(
    ("cells", "tags"),
    [
        (["a b", "b", "c a", "a"], ["a", "b", "c"]),
        (["[a b]", "[b]", "[]", "[a]"], ["a", "b"]),
        (["[ 1 10]", "[2]", "[]"], ["1", "10", "2"]),
        (["{men's,kids'}", '{"a, b",NULL}', "{}"], ["a, b", "kids'", "men's"]),
        (["war|comedy", "(no genres listed)", "(a)|(b)"], ["(a)", "(b)", "(no genres listed)", "comedy", "war"]),
    ],
)
def test_brackets_quotes_and_spaces_are_read_as_their_writer_meant(cells, tags):
    pd.DataFrame({"x": np.arange(60) / 7, "tags": np.resize(cells, 60)}).to_csv(DATA, index=False)
    assert preprocess_table(DATA, DATASET, "tags", "multilabel").classes == tags


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["[0, 1, 0]", "[1, 1, 0]"], "a flag for every tag"),
        (["{'a': True}", "{'a': False}"], "keys and values"),
        (["a b", "c d"], "one tag or several. Set `tag_separator`"),
    ],
)
def test_cells_that_are_no_plain_lists_of_tags_are_refused(cells, message):
    pd.DataFrame({"x": np.arange(60) / 7, "tags": cells * 30}).to_csv(DATA, index=False)
    with pytest.raises(HeadraceError, match=message):
        preprocess_table(DATA, DATASET, "tags", "multilabel")


def test_two_separators_are_ambiguous_until_one_is_named():
    pd.DataFrame({"x": np.arange(60) / 7, "tags": ["salt, fine|oil", "oil"] * 30}).to_csv(DATA, index=False)
    with pytest.raises(HeadraceError, match="Set `tag_separator` to the one that parts its tags"):
        preprocess_table(DATA, DATASET, "tags", "multilabel")
    assert preprocess_table(DATA, DATASET, "tags", "multilabel", tag_separator="|").classes == ["oil", "salt, fine"]


def test_combinations_do_not_become_classes_unseen():
    frame = things(300)[0]
    frame.assign(tags=frame.tags.map(";".join)).to_csv(DATA, index=False)
    with pytest.raises(HeadraceError, match=r"looks like lists of tags.*`task` to multilabel"):
        preprocess_table(DATA, DATASET, "tags")
    assert len(preprocess_table(DATA, DATASET, "tags", "classification").classes) == 7
    for classes in (["Lyon, France", "Paris, France", "Rome, Italy"], ["(0, 5]", "(5, 9]"], ["[0, 5]", "[5, 9]"]):
        frame.assign(tags=np.resize(classes, 300)).to_csv(DATA, index=False)
        assert preprocess_table(DATA, Path(classes[0]), "tags").classes == classes


@pytest.mark.slow
@pytest.mark.parametrize("make", ["network", "trees", "sklearn"])
def test_tags_go_through_training_evaluation_the_gate_and_predict(make, tf):
    frame, truth = things(2_000)
    frame.assign(tags=frame.tags.map(";".join)).to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "tags", "multilabel")
    if make == "sklearn":
        from headrace import save_model

        forest = RandomForestClassifier(20, min_samples_leaf=5, random_state=0)
        save_model(MODEL, forest.fit(*load_dataset(DATASET)["train"].to_pandas()), DATASET)
    else:
        train(DATASET, MODEL, algorithm=make, **({"epochs": 8} if make == "network" else {"threshold": "recall>=0.95"}))
    Path("evaluation").mkdir()
    metrics, beats_baseline = evaluate(DATASET, MODEL, Path("evaluation"), Path("report"), slices=["x"])
    test, model = load_dataset(DATASET)["test"], load_model(MODEL)
    actual, answer = truth[test.source_rows], model.predict(test.rows())
    said, chances = answer["tags"], answer["probabilities"]
    assert metrics == pytest.approx(
        {
            "loss": reference.log_loss(actual.ravel(), chances.ravel().clip(1.2e-7, 1 - 1.2e-7)),
            "accuracy": reference.accuracy_score(actual, said),
            "precision": reference.precision_score(actual, said, average="micro"),
            "recall": reference.recall_score(actual, said, average="micro"),
            "f1": reference.f1_score(actual, said, average="micro"),
            "pr_auc": reference.average_precision_score(actual, chances, average="micro"),
        },
        rel=1e-3,
    )
    assert beats_baseline and metrics["pr_auc"] > 0.9 and (make != "trees" or metrics["recall"] > 0.93)
    assert compare_models(DATASET, MODEL, "registry", Path("verdict"), Path("report"), metric="f1").promote

    pd.DataFrame({"x": [3, -3], "y": [-3, -3], "z": [3, -3]}).to_csv("new.csv", index=False)
    predict(MODEL, Path("new.csv"), Path("scored.csv"), Path("masks"))
    scored = pd.read_csv("scored.csv", keep_default_na=False)
    assert list(scored.prediction) == list(model.predict("new.csv")["label"]) == ["big;very old", ""]
    assert list(scored.columns[1:]) == [f"probability_{tag}" for tag in TAGS]
