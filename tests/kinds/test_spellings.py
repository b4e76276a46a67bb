"""Texts and categories mean the same however their letters are written, and however long a text is."""

import unicodedata
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from headrace import load_dataset, load_model
from headrace.components import evaluate, preprocess_table, train

DATA, DATASET, MODEL = Path("data.csv"), Path("dataset"), Path("model")
# Each word as training has it, and as it may come later.
SPELLINGS = {
    "ışık": ["IŞIK", "Işık"],
    "izin": ["İzin", "İZİN", unicodedata.normalize("NFD", "İZİN")],
    "ガイド": ["ｶﾞｲﾄﾞ", unicodedata.normalize("NFD", "ガイド")],
    "ﾊﾟｽ": ["パス"],
    "wifi": ["ＷｉＦｉ", "wiﬁ"],
    "việt": ["vie\u0323\u0302t", "vie\u0302\u0323t", "VI\u00ca\u0323T"],
    "straße": ["STRASSE"],
    "οδός": ["ΟΔΌΣ"],
    "한국": [unicodedata.normalize("NFD", "한국")],
}


@pytest.mark.parametrize("kind", ["text", "category"])
def test_other_forms_of_a_word_get_its_answer_from_predict_and_the_saved_model(kind, tf, said):
    words = list(SPELLINGS) * 40
    sizes = np.random.default_rng(0).random(len(words))
    frame = pd.DataFrame({"word": words, "size": sizes, "number": sizes + np.arange(len(words)) % len(SPELLINGS)})
    frame.to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "number", types={"word": kind}, allow_leaks=["word"])
    train(DATASET, MODEL, algorithm="trees", tree_args={"num_iterations": 60, "learning_rate": 0.3})
    others = [other for forms in SPELLINGS.values() for other in forms]
    trained = [word for word, forms in SPELLINGS.items() for _ in forms]
    model = load_model(MODEL)
    said.clear()
    expected = model.predict({"word": trained, "size": [0.5] * len(trained)})["value"]
    assert list(expected) == pytest.approx([list(SPELLINGS).index(word) + 0.5 for word in trained], abs=0.4)
    assert list(model.predict({"word": others, "size": [0.5] * len(others)})["value"]) == list(expected)
    assert not [line for line in said if line.startswith("warning")]
    serve = tf.saved_model.load("model/saved_model").signatures["serving_default"]
    assert list(serve(word=tf.constant(others), size=tf.fill([len(others)], 0.5))["value"]) == list(expected)


def categories_of(cells):
    """The values that the dataset tells apart, and how many codes it stores for them."""
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"kind": cells * 30})
    frame.assign(size=random.random(len(frame)), y=random.random(len(frame))).to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "y", types={"kind": "category"})
    training = load_dataset(DATASET)["train"]
    return set(training.to_pandas()[0].kind), len(np.unique(training.features[:, 0]))


def test_categories_that_differ_only_by_case_spacing_or_width_are_one():
    cells = (
        ["New York"] * 3 + ["new york", "NEW  YORK", "Ｎｅｗ York"] + ["NY"] * 3 + ["ny"] + ["İzmir"] * 3 + ["IZMIR"]
    )
    assert categories_of(cells) == ({"New York", "NY", "İzmir"}, 3)


@pytest.mark.parametrize("codes", [["AA", "Aa", "aa"], ["AaBb", "AABb", "aabb"], ["1.1", "1.10", "01", "1"]])
def test_codes_that_only_look_alike_stay_apart(codes):
    assert categories_of(codes) == (set(codes), len(codes))


def long_texts(rows, words, times_if_not):
    """Texts of random words, which hold `refund` ten times if the label is true."""
    random = np.random.default_rng(0)
    fillers = np.array(["".join(random.choice(list("abcdefghijklmnopqrstuvwxyz"), 6)) for _ in range(1_500)])
    texts = random.choice(fillers, (rows, words))
    is_refund = random.random(rows) < 0.5
    for text, times in zip(texts, np.where(is_refund, 10, times_if_not), strict=True):
        text[random.choice(words, times, replace=False)] = "refund"
    return pd.DataFrame({"text": list(map(" ".join, texts)), "is_refund": is_refund})


@pytest.mark.parametrize(
    ("settings", "times_if_not"),
    [({"epochs": 12}, 0), ({"algorithm": "trees", "tree_args": {"num_iterations": 20}}, 1)],
    ids=["network", "trees"],
)
def test_the_deciding_word_of_a_long_text_is_learnt(settings, times_if_not, tf):
    long_texts(250, 1_000, times_if_not).to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "is_refund")
    train(DATASET, MODEL, **settings)
    assert evaluate(DATASET, MODEL, Path(), Path("report.html")).metrics["auc"] > 0.95
