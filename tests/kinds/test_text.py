import json
import shlex
import unicodedata
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from headrace import load_dataset, load_model
from headrace.components import evaluate, preprocess_table, train, validate_data
from headrace.graph.values import Text, ValueType
from headrace.kinds.table.features import Feature, encode, fit_terms

DATA, DATASET, MODEL = Path("data.csv"), Path("dataset"), Path("model")
# Filler, a word for each of two classes, and what stands between words.
SCRIPTS = {
    "latin": ("the parcel came today and it was quite as I had thought really", "superb", "dreadful", " "),
    "cyrillic": ("посылка пришла сегодня и она была совсем как я думал", "Отлично", "УЖАСНО", " "),
    "arabic": ("وصل الطرد اليوم وكان كما توقعت تماما في البيت", "ممتاز", "سيئ", " "),
    "devanagari": ("पार्सल आज आया और वह वैसा ही था जैसा सोचा", "बढ़िया", "बेकार", " "),
    "chinese": ("包裹 今天 到了 而且 和我 想的 一样 真的 东西", "很棒", "糟糕", ""),
    "thai": ("พัสดุ มาถึง วันนี้ และ เป็น อย่าง ที่ คิด ไว้", "เยี่ยม", "ห่วย", ""),
}


def reviews(rows, script="latin", seed=0):
    random, (filler, good, bad, space) = np.random.default_rng(seed), SCRIPTS[script]
    liked = random.random(rows) < 0.5
    words = ([*random.choice(filler.split(), 7), good if each else bad] for each in liked)
    return pd.DataFrame({"review": [space.join(random.permutation(each)) for each in words], "liked": liked})


def accuracy():
    Path("evaluation").mkdir(exist_ok=True)
    return evaluate(DATASET, MODEL, Path("evaluation"), Path("report")).metrics["accuracy"]


@pytest.mark.parametrize("script", SCRIPTS)
def test_text_alone_is_inferred_and_its_words_are_found_in_any_script(script):
    reviews(400, script).assign(id=range(400), source="web").to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "liked")
    dataset = load_dataset(DATASET)
    (feature,), (training, test) = dataset.info.features, (dataset[name] for name in ("train", "test"))
    present = [(each.features[..., None] == np.arange(1, 400)).any(axis=1) for each in (training, test)]
    assert feature.type == "text"
    assert LogisticRegression().fit(present[0], training.labels).score(present[1], test.labels) > 0.95


def test_the_saved_model_takes_raw_text_in_several_scripts(tf, said):
    pd.concat([reviews(300, each) for each in SCRIPTS]).to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "liked")
    train(DATASET, MODEL, epochs=15)
    assert accuracy() > 0.97
    serve = tf.saved_model.load("model/saved_model").signatures["serving_default"]
    texts = ["It was SUPERB!!", "dreadful,really", "东西很棒。", "ужасно", "", "zzz"]
    assert list(serve(review=tf.constant(texts))["label"].numpy()[:4]) == [True, False, True, False]
    test, model = load_dataset(DATASET)["test"], load_model(MODEL)
    np.testing.assert_allclose(
        model.keras_model()(test.features), model.predict(test.rows())["probabilities"], atol=1e-5
    )
    model.predict({"review": ["ganz wunderbar!", "schrecklich"]})
    assert "hold no word that training saw" in said[-1]


PIECES = [*"ab İßΣς.,!?-'’%€😀é漢かก\u200d\t\n\x00\u00a0٣", "word", "words", "NA", " ", " ", "ΟΔΟΣ", "❤️"]
PIECES += [*"Iıｶﾞガ한Ｗ™½ệ\u0302\u0323\u0307", "a a a a "]
TEXTS = st.lists(st.lists(st.sampled_from(PIECES), max_size=30).map("".join), min_size=1, max_size=6)


@pytest.fixture(scope="module", params=[False, True], ids=["as earlier releases read it", "as it is read today"])
def tokeniser(tf, request):
    from headrace.kinds.table.encoding import columns_to_slots

    random = np.random.default_rng(0)
    pieces = np.array(PIECES, object)
    texts = pl.Series(["".join(random.choice(pieces, 30)) for _ in range(3_000)])
    feature = fit_terms(Feature("t", "text", input="t"), texts, np.arange(len(texts), dtype=np.uint64))
    feature = replace(feature, length=40)
    if not request.param:
        feature = replace(feature, buckets=0, normalises=False, counts_repeats=False, keeps_lowest_codes=False)
    module = tf.Module()
    traced = tf.function(lambda text: columns_to_slots(module, [feature], {"t": text}), autograph=False)
    return feature, traced.get_concrete_function(tf.TensorSpec([None], tf.string))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(TEXTS)
@example(["NA", " ? ", "", "ΟΔΟΣ ΟΔΟΣ."])
def test_the_saved_model_cuts_text_as_preprocessing_does(tokeniser, tf, texts):
    feature, in_graph = tokeniser
    if not feature.normalises:  # it takes composed text
        texts = [unicodedata.normalize("NFC", text) for text in texts]
    stored = encode([feature], feature.parse(pl.Series("t", texts)).to_frame())
    np.testing.assert_array_equal(in_graph(tf.constant(texts)), stored)


@pytest.mark.parametrize("name", ["review", "their words, typed"])
@pytest.mark.parametrize(
    "training", [{"epochs": 20}, {"algorithm": "trees", "tree_args": {"num_iterations": 40}}], ids=["network", "trees"]
)
def test_beside_other_columns_text_stays_off_until_the_printed_setting_is_given(name, training, said, tf):
    frame = reviews(1_500).assign(price=np.random.default_rng(1).random(1_500).round(3), zip=[1, 2, 3] * 500)
    frame["liked"] &= frame.price < 0.6
    frame.loc[::50, "review"] = None
    frame.rename(columns={"review": name}).to_csv(DATA, index=False)
    preprocess_table(DATA, Path("without"), "liked", types={"zip": "category"})
    assert load_dataset("without").info.left_out == {name: "free text"}
    (hint,) = (line for line in said if "To learn from its words" in line)
    setting = shlex.split(hint.partition("add -p ")[2])[0].removeprefix("types=")
    types = ValueType(dict[str, str]).parse(Text(setting))
    assert types == {"zip": "category", name: "text"}
    if name == "review":
        preprocess_table(DATA, DATASET, "liked", types=types)
        train(DATASET, MODEL, **training)
        assert accuracy() > 0.93  # either column alone gives 0.8 at most
        importance = json.loads(Path("evaluation/manifest.json").read_text())["importance"]
        assert {each["column"] for each in importance if each["loss"] > 0.05} == {"review", "price"}


def test_codes_and_answers_from_a_list_are_no_free_text():
    answers = [f"I would rather {each} than not" for each in ("go", "stay", "wait", "ask")]
    frame = pd.DataFrame(
        {"answer": answers * 100, "code": [f"a{at}-f{at * 7}-x" for at in range(400)], "y": [0, 1] * 200}
    )
    frame.to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "y", allow_leaks=["answer"])
    assert [(each.name, each.type) for each in load_dataset(DATASET).info.features] == [("answer", "category")]


def test_a_user_s_own_model_gets_the_text_as_it_was_written(tf):
    from sklearn.compose import make_column_transformer

    from headrace import save_model

    (frame := reviews(300)).to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "liked")
    training = load_dataset(DATASET)["train"]
    features, labels = training.to_pandas()
    assert list(features.review) == list(frame.review[training.source_rows])
    pipeline = make_pipeline(make_column_transformer((TfidfVectorizer(), "review")), LogisticRegression())
    save_model(MODEL, pipeline.fit(features, labels), DATASET)
    assert accuracy() > 0.95


def test_drift_of_a_text_is_that_of_its_length_and_the_profile_keeps_no_text():
    reviews(600).to_csv(DATA, index=False)
    preprocess_table(DATA, DATASET, "liked")
    reference = "dataset/train/profile.json"
    assert "parcel" not in Path(reference).read_text()

    def problems(frame):
        frame.to_csv("new.csv", index=False)
        return validate_data(Path("new.csv"), Path("profile"), Path("report"), reference, fail=False).problems

    assert problems(new := reviews(600, seed=1)) == []
    assert "its median length was" in problems(new.assign(review=new.review.str[:12]))[0]
