"""A user's network or loss that works with probabilities is trained as if it used logits, or refused."""

from pathlib import Path

import pytest
from helpers import customers, write
from training_runs import small_dataset

from headrace import HeadraceError, load_model
from headrace.components import preprocess_table, train

FUNCTIONS = """
    import keras
    from keras.layers import Dense, Lambda, Softmax

    def logits(features, units): return Dense(units)(features)
    def softmax(features, units): return Dense(units, "softmax")(features)
    def nested(features, units): return keras.Sequential([Dense(units), Softmax()])
    def operation(features, units): return keras.ops.sigmoid(Dense(units)(features))
    def relu(features, units): return Dense(units, "relu")(features)
    def hidden(features, units): return Lambda(keras.ops.softmax)(Dense(units)(features))
    def loss(labels, outputs): return keras.losses.sparse_categorical_crossentropy(labels, outputs)
"""


def trained(dataset, function, **settings):
    write("mine.py", FUNCTIONS)
    return train(dataset, Path(function), epochs=1, learning_rate=0.05, model_fn=f"mine.py:{function}", **settings)


def test_a_last_softmax_or_sigmoid_is_left_out(tf):
    dataset = small_dataset(3_000)
    expected = trained(dataset, "logits").validation["loss"]
    for function in ("nested", "operation"):
        assert trained(dataset, function).validation["loss"] == pytest.approx(expected, abs=0.01)


def test_a_last_relu_does_not_keep_a_number_from_going_below_its_mean(tf):
    frame = customers(600)
    frame.assign(y=frame["Body Mass (g)"] + 300 * (frame.member == "yes")).to_csv("data.csv", index=False)
    preprocess_table(Path("data.csv"), Path("dataset"), "y")
    trained(Path("dataset"), "relu")
    assert load_model("relu").predict(frame)["value"].min() < 3_700


@pytest.mark.parametrize(
    ("function", "settings", "message"),
    [
        ("softmax", {"loss": "mine.py:loss"}, "ends in a softmax.*from_logits=True"),
        ("logits", {"loss": "mine.py:loss"}, "expects probabilities.*from_logits=True"),
        ("hidden", {}, "gives probabilities, but must return logits"),
    ],
)
def test_probabilities_that_cannot_be_undone_are_refused(tf, function, settings, message):
    with pytest.raises(HeadraceError, match=message):
        trained(small_dataset(), function, **settings)
