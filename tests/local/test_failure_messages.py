"""A failed step's summary keeps the cause, wherever the error's text has it."""

import pytest
from helpers import in_process, write

import headrace
from headrace import HeadraceError, RunFailed

STEPS = """
import tensorflow as tf
from headrace import component

def look_up():
    tf.function(lambda index: tf.gather([1, 2], index))(tf.constant([7]))

def check():
    @tf.function
    def positive(price):
        tf.debugging.assert_positive(price, "no free lunch")

    positive(tf.constant(-1))

def generate():
    def rows():
        yield {}["store 9"]

    rows = tf.data.Dataset.from_generator(rows, output_signature=tf.TensorSpec([], tf.int32))
    tf.function(lambda: rows.reduce(0, tf.add))()

def multiply():
    @tf.function
    def square(matrix):
        return tf.matmul(matrix, matrix)

    square(tf.ones((2, 3)))

def on_two_devices():
    frames = '  File "model.py", line 3, in call\\n\\n' * 100
    text = f"Graph execution error:\\n\\nDetected at node a defined at (most recent call last):\\n{frames}"
    causes = "2 root error(s) found.\\n  (0) INVALID_ARGUMENT:  logits and labels differ\\n\\t [[{{node a}}]]"
    raise tf.errors.InvalidArgumentError(None, None, text + causes)

def indented():
    text = "Graph execution error:\\n\\nDetected at node a defined at (most recent call last):\\n"
    raise tf.errors.InvalidArgumentError(None, None, text + '  File "a.py", line 1, in f\\n\\n  label 9 is too high')

@component
def fail(how: str) -> None:
    globals()[how]()
"""


@pytest.mark.parametrize(
    ("how", "cause"),
    [
        ("look_up", "indices[0] = 7 is not in [0, 2)"),
        ("check", "no free lunch"),
        ("generate", "KeyError: 'store 9'"),
        ("multiply", "Dimensions must be equal, but are 3 and 2"),
        ("on_two_devices", "logits and labels differ"),
        ("indented", "label 9 is too high"),
    ],
)
def test_a_tensorflow_error_is_summarised_by_its_cause_and_its_place(how, cause, tf):
    write("steps.py", STEPS)
    with pytest.raises(HeadraceError, match=r"^steps\.py:\d+: ") as raised:
        in_process("step", "steps.py:fail", "--how", how)
    assert cause in str(raised.value) and 'File "' not in str(raised.value)


def test_a_script_s_error_of_several_lines_is_summarised_whole():
    write("script.py", "raise ValueError('label 9 is too high\\n\\t [[{{node loss}}]]')")
    with pytest.raises(RunFailed, match=r"code 1: ValueError: label 9 is too high \[\["):
        headrace.run(write("p.yaml", "steps: {fit: {command: [python, script.py]}}"), quiet=True)
