"""What training builds for a GPU, run on the CPU and held against TensorFlow's list of GPU kernels."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import customers, needs, write
from pictures import colour_folders, mask_folders, sound_folders, tones
from training_runs import small_dataset

from headrace import HeadraceError, components, load_dataset, load_model
from headrace.components import train

pytestmark = pytest.mark.usefixtures("tf")
DATASET = Path("dataset")


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Gives the trainers that are made, each with the arguments of its last block."""
    from headrace.training.loop import Trainer

    calls, call = [], Trainer._call

    def recording(self, training, arguments):
        if training:
            calls[:] = [self, arguments]
        return call(self, training, arguments)

    monkeypatch.setattr(import_module("headrace.models.network.fit"), "uses_gpus", lambda _: True)
    monkeypatch.setattr(Trainer, "_call", recording)
    return calls


def table():
    frame = customers(900).assign(shop=[f"s{number % 80}" for number in range(900)])  # enough for an embedding
    frame.to_csv("data.csv", index=False)
    components.preprocess_table(Path("data.csv"), DATASET, "churned")


def series():
    pd.DataFrame({"y": np.sin(np.arange(300) / 3), "x": np.arange(300) % 7}).to_csv("data.csv", index=False)
    components.preprocess_series(Path("data.csv"), DATASET, "y", lookback=6)


def dated_series(known):
    frame = pd.DataFrame({"day": pd.bdate_range("2020-01-01", periods=900), "x": np.arange(900) % 7})
    frame.assign(y=np.arange(900) % 11).to_csv("data.csv", index=False)
    components.preprocess_series(Path("data.csv"), DATASET, "y", 6, 2, ["day"], known=known)


KINDS = {
    "table": (table, "float32"),
    "series": (lambda: dated_series([]), "float32"),
    "series with known columns": (lambda: dated_series(["x"]), "float32"),
    "images": (lambda: components.preprocess_images(colour_folders("data"), DATASET, size=16), "float16"),
    "photos": (lambda: components.preprocess_images(colour_folders("data", sides=(64, 70)), DATASET), "float16"),
    "masks": (lambda: components.preprocess_masks(mask_folders("data"), DATASET, size=18), "float16"),
    "arrays": (lambda: components.preprocess_arrays(tones("data"), DATASET), "float16"),
    "audio": (lambda: components.preprocess_audio(sound_folders("data", 5), DATASET, bands=16), "float16"),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_no_stock_training_step_leaves_the_gpu(kind, as_on_a_gpu, tf):
    from gpu_kernels import trips_to_the_host

    needs(tf.test.is_built_with_cuda(), "this TensorFlow has no GPU kernels to look up")
    prepare, precision = KINDS[kind]
    prepare()
    train(DATASET, Path("model"), epochs=1)
    trainer, arguments = as_on_a_gpu
    assert trips_to_the_host(trainer._train_block.get_concrete_function(*arguments)) == set()
    assert load_model("model").manifest["training"]["settings"]["precision"] == precision
    assert {layer.compute_dtype for layer in load_model("model").keras_model().layers} == {"float32"}


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["images", "masks"])
def test_no_step_of_finetuning_leaves_the_gpu(kind, as_on_a_gpu, tf):
    from gpu_kernels import trips_to_the_host

    needs(tf.test.is_built_with_cuda() and find_spec("keras_hub"), "it takes GPU kernels and the backbones extra")
    hub = import_module("keras_hub")
    hub.models.ResNetBackbone([64], [3], [64, 16], [1, 1], [1, 2], "basic_block").save_to_preset("preset")
    KINDS[kind][0]()
    train(DATASET, Path("model"), epochs=1, backbone="preset", finetune=True, precision="float32")
    trainer, arguments = as_on_a_gpu
    assert trips_to_the_host(trainer._train_block.get_concrete_function(*arguments)) == set()


def test_the_kernel_check_finds_8_bit_crops_and_int32_classes(tf):
    from gpu_kernels import trips_to_the_host

    needs(tf.test.is_built_with_cuda(), "this TensorFlow has no GPU kernels to look up")

    @tf.function(autograph=False)
    def loop(pixels, labels):
        def body(number, total):
            cropped = tf.image.crop_and_resize(pixels, [[0, 0, 1, 1]], [0], (2, 2))
            return number + 1, total + tf.reduce_sum(cropped) * tf.cast(labels == 1, tf.float32)

        return tf.while_loop(lambda number, _: number < 2, body, (0, tf.zeros(1)))

    traced = loop.get_concrete_function(tf.TensorSpec((1, 4, 4, 3), tf.uint8), tf.TensorSpec((1,), tf.int32))
    assert trips_to_the_host(traced) == {"CropAndResize(uint8)", "Equal(int32)"}


@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_a_gpu_s_crop_equals_the_cpu_s(method):
    from headrace.kinds.images import ops as image_ops

    random = np.random.default_rng(0)
    pixels = random.integers(0, 256, (32, 9, 12, 3), np.uint8)
    boxes = image_ops.crop_boxes(random.random((32, 8), np.float32), 0.8, 0.1, flip=True)
    cpu, gpu = (image_ops.crop(pixels, boxes, method, 255, on_gpu).numpy() for on_gpu in (False, True))
    assert (cpu[..., 0] == 255).mean() > 0.02  # some of each kind of box overhangs
    np.testing.assert_allclose(gpu, cpu, atol=0.01 if method == "bilinear" else 0)


@pytest.mark.slow
def test_a_gpu_s_u_net_compiles_and_trains_as_the_cpu_s(as_on_a_gpu, monkeypatch, said):
    KINDS["masks"][0]()
    work, settings = import_module("headrace.models.network.fit"), {"epochs": 2, "precision": "float32"}
    with monkeypatch.context() as patch:
        patch.setattr(work, "worth_compiling", lambda *_: True)
        train(DATASET, Path("gpu"), **settings, optimizer="sgd", deterministic=True)
    assert as_on_a_gpu[0]._xla, said
    monkeypatch.setattr(work, "uses_gpus", lambda _: False)
    train(DATASET, Path("cpu"), **settings, optimizer="sgd")
    gpu, cpu = (load_model(name).predict(Path("data/images"))["probabilities"] for name in ("gpu", "cpu"))
    np.testing.assert_allclose(gpu, cpu, atol=1e-4)


LOSSES = """
import tensorflow as tf

def faint(labels, logits):
    return 1e-6 * tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)

def loud(labels, logits):
    return 1e3 * tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits)
"""


@pytest.mark.parametrize(("loss", "rate", "devices"), [("faint", 2e4, "1"), ("loud", 2e-5, "2")])
def test_float16_learns_from_gradients_that_it_could_not_hold(loss, rate, devices):
    dataset = small_dataset(3_000)
    write("m.py", LOSSES)
    settings = {"epochs": 3, "optimizer": "sgd", "learning_rate": rate, "loss": f"m.py:{loss}", "devices": devices}
    (half,), (whole,) = (train(dataset, Path(each), precision=each, **settings) for each in ("float16", "float32"))
    assert half["loss"] == pytest.approx(whole["loss"], rel=0.03)
    assert half["accuracy"] > 0.75


def test_the_loss_scale_falls_with_overflows_and_grows_without():
    from headrace.training.optimization import LossScale

    scale = LossScale(1_024)
    scale.observe(overflows=2.5, steps=100)
    scale.observe(overflows=0, steps=1_999)
    assert scale.value == 128
    scale.observe(overflows=0, steps=1)
    assert scale.value == 256


RECURRENT = """
import keras
import tensorflow as tf

def build(steps, units):
    steps = keras.layers.Bidirectional(keras.layers.LSTM(4, return_sequences=True))(steps)
    return keras.layers.Dense(units)(keras.layers.GRU(4)(steps))

class OnlyOnGpus(keras.layers.Layer):
    def call(self, values, training=None):
        if training is False and values.shape[0] is None:
            return tf.raw_ops.NcclAllReduce(input=values, reduction="sum", num_devices=1, shared_name="x")
        return values

    def compute_output_shape(self, shape):
        return shape

def odd(steps, units):
    return keras.layers.Dense(units)(OnlyOnGpus()(keras.layers.Flatten()(steps)))
"""


def test_a_recurrent_model_is_exported_without_cudnn(monkeypatch):
    rnn = import_module("keras.src.backend.tensorflow.rnn")
    work = import_module("headrace.models.network.fit")
    export = work.export_network

    def beside_a_gpu(*arguments):
        with monkeypatch.context() as patch:
            patch.setattr(rnn, "_is_gpu_available", lambda: True)
            return export(*arguments)

    monkeypatch.setattr(work, "export_network", beside_a_gpu)
    series()
    (validation,) = train(DATASET, Path("model"), epochs=1, model_fn=f"{write('m.py', RECURRENT)}:build")
    assert b"CudnnRNN" not in Path("model/saved_model/saved_model.pb").read_bytes()
    model, dataset = load_model("model"), load_dataset(DATASET)
    served = np.concatenate(
        [each["value"] for each in model.predict_batches(model.kind.raw_batches(dataset["validation"]))]
    )
    errors = (served - np.ravel(dataset["validation"].labels[:])) / dataset.label.std
    assert np.mean(errors**2) == pytest.approx(validation["loss"], rel=1e-3)


def test_an_op_that_only_a_gpu_runs_is_named_at_export(tf):
    needs(tf.test.is_built_with_cuda(), "this TensorFlow has no GPU kernels to look up")
    series()
    with pytest.raises(HeadraceError, match="it uses NcclAllReduce, which no CPU can run"):
        train(DATASET, Path("model"), epochs=1, model_fn=f"{write('m.py', RECURRENT)}:odd")
