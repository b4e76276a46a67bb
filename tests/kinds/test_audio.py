import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import SPLITS
from pictures import sound, sound_folders

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import compare_models, evaluate, predict, preprocess_arrays, preprocess_audio, train


@pytest.fixture(scope="module")
def heard(tmp_path_factory, tf):
    folder = tmp_path_factory.mktemp("heard")
    preprocess_audio(sound_folders(folder / "data", 30), folder / "dataset")
    train(folder / "dataset", folder / "model", epochs=40)
    return folder


def test_sounds_of_mixed_rates_and_formats_are_learnt_even_where_only_pitch_differs(heard):
    found = evaluate(heard / "dataset", heard / "model", Path(), Path("report.html"), ["sample_rate"])
    assert found.metrics["accuracy"] >= 0.95
    assert len(json.loads(Path("manifest.json").read_text())["slices"]["sample_rate"]) == 4
    names, model = ["a4", "c5", "rising", "falling"], load_model(heard / "model")
    assert list(model.predict([(sound(name, 999, 48_000), 48_000) for name in names])["label"]) == names


def test_a_file_through_predict_and_its_samples_through_the_saved_model_give_one_answer(heard, tf):
    Path("new").mkdir()
    samples = sound("rising", 1_000, 16_000)
    soundfile.write("new/short.wav", samples[:3_001], 16_000)
    soundfile.write("new/whole.wav", samples, 16_000)
    predict(heard / "model", Path("new"), Path("scored.csv"), Path("masks"))
    rows = pd.read_csv("scored.csv", index_col="file").filter(like="probability")
    serve = tf.saved_model.load(str(heard / "model/saved_model")).signatures["serving_default"]
    for name in ("short.wav", "whole.wav"):
        waveform, rate = soundfile.read(f"new/{name}", dtype="float32")
        np.testing.assert_allclose(serve(waveform=waveform[None])["probabilities"][0], rows.loc[name], atol=1e-5)
        as_16_bits = soundfile.read(f"new/{name}", dtype="int16")[0]
        np.testing.assert_allclose(
            load_model(heard / "model").predict(as_16_bits)["probabilities"][0], rows.loc[name], atol=1e-5
        )
    assert f"{rate} Hz" in load_model(heard / "model").inputs[0]["type"]


def test_the_model_computes_the_stored_spectrograms_and_a_tone_lies_at_its_pitch(heard, tf):
    model, test = load_model(heard / "model"), load_dataset(heard / "dataset")["test"]
    (batch,) = model.kind.raw_batches(test)
    np.testing.assert_allclose(model.kind.encoding().prepare(None, batch), test.features, atol=0.02)
    mel = model.info.dataset.mel
    loudest = np.nanmean(mel.spectrogram(np.sin(2 * np.pi * 1_000 * np.arange(8_000) / 16_000)), axis=0).argmax()
    assert mel.filters[:, loudest].argmax() * 16_000 / mel.fft_length == pytest.approx(1_000, abs=32)
    assert mel.highest < 4_000  # or the files at 8,000 Hz would stand out


def test_what_the_model_cannot_hear_is_said(heard, said):
    model = load_model(heard / "model")
    model.predict([np.zeros(32_000), (np.zeros(1_000), 4_000)])
    assert any("hears only the first 0.59" in line and "of 1 sound" in line for line in said)
    assert any("listens up to 3,600 Hz, which the sample rate of 1 sound does not reach" in line for line in said)
    Path("text.wav").write_text("no sound")
    for bad, message in [
        ("text.wav", "text.wav cannot be read: not a whole WAV"),
        (np.full(100, np.nan), "NaN"),
        (np.full(100, 20_000.0), "far beyond -1 to 1"),
        (np.zeros((8_000, 2)), "Average a sound's channels"),
    ]:
        with pytest.raises(HeadraceError, match=message):
            model.predict(bad)


def test_a_table_labels_sounds_and_groups_them_and_bad_files_are_named(said):
    files = sorted(path for path in sound_folders("data", 12, ["a4", "c5"]).rglob("*") if path.is_file())
    files[0].write_bytes(b"")
    soundfile.write(files[1].with_suffix(".wav"), np.zeros(0), 8_000)
    rows = pd.DataFrame({"clip": [each.name for each in files], "note": [each.parent.name for each in files]})
    rows.assign(player=np.arange(24) % 6).to_csv("labels.csv", index=False, sep=";")
    shapes, classes = preprocess_audio(Path("data"), Path("dataset"), labels=Path("labels.csv"), group="player")
    dataset = load_dataset("dataset")
    assert classes == ["a4", "c5"] and sum(each["labels"][0] for each in shapes.values()) in (22, 23)
    assert any("skipped" in line and files[0].name in line for line in said)
    players = [set(dataset[split].array("groups").tolist()) for split in SPLITS]
    assert sum(map(len, players)) == len(set.union(*players)) == 6
    kept = dataset["test"].rows()
    assert [classes[code] for code in dataset["test"].labels] == kept["note"].to_list() == kept["folder"].to_list()


def test_class_folders_can_be_grouped_by_the_folder_inside():
    for number, path in enumerate(sorted(sound_folders("data", 8, ["a4", "c5"]).rglob("*.*"))):
        (inner := path.parent / f"player {number % 4}").mkdir(exist_ok=True)
        path.rename(inner / path.name)
    preprocess_audio(Path("data"), Path("dataset"), group="subfolder")
    assert load_dataset("dataset")["test"].rows()["subfolder"].n_unique() == 1
    with pytest.raises(HeadraceError, match=r"`group` is about the table in `labels`.* it can be subfolder"):
        preprocess_audio(Path("data"), Path("other"), group="speaker")


@pytest.mark.slow
def test_the_gate_and_start_from_know_sounds_again_at_another_rate(heard):
    shutil.copytree(heard / "data", "data")
    preprocess_audio(Path("data"), Path("dataset"), sample_rate=22_050, bands=20)
    train(Path("dataset"), Path("model"), epochs=1, devices="2")
    compare_models(Path("dataset"), Path("model"), str(heard / "model"), Path("verdict"), Path("report"))
    verdict = json.loads(Path("verdict").read_text())
    assert (verdict["promote"], verdict["learnt"]) == (False, 0) and verdict["live_metrics"]["accuracy"] >= 0.95
    with pytest.raises(HeadraceError, match="`sample_rate` is 16000, and here it is 22050"):
        train(Path("dataset"), Path("more"), start_from=heard / "model")
    (validation,) = train(heard / "dataset", Path("more"), epochs=1, learning_rate=1e-5, start_from=heard / "model")
    assert validation["accuracy"] >= 0.9


def spectrogram_files(store):
    """A glide up or down, at any loudness."""
    from headrace.kinds.audio.manifest import Mel

    mel, rows = Mel(sample_rate=8_000, samples=4_800, bands=24, highest=3_600), []
    for number in range(60):
        values = mel.spectrogram(sound(name := ["rising", "falling"][number % 2], number, 8_000))
        np.save(f"{number}.npy", store(values[~np.isnan(values[:, 0])]))
        rows.append({"file": f"{number}.npy", "label": name})
    pd.DataFrame(rows).to_csv("list.csv", index=False)
    return Path("list.csv")


@pytest.mark.slow
def test_arrays_of_powers_with_time_last_are_taken_for_spectrograms(said, tf):
    preprocess_arrays(spectrogram_files(lambda values: np.exp(values).T), Path("dataset"))
    assert any("spectrograms, with time along axis 1, and their logarithm is taken" in line for line in said)
    train(Path("dataset"), Path("model"), epochs=25)
    assert evaluate(Path("dataset"), Path("model"), Path(), Path("report.html")).metrics["accuracy"] == 1


def test_channels_without_an_order_are_no_spectrogram():
    order = np.random.default_rng(0).permutation(24)
    for store, content, expected in [
        (lambda each: each, "auto", True),
        (lambda each: each, "other", False),
        (lambda each: each[:, order], "auto", False),
    ]:
        preprocess_arrays(spectrogram_files(store), Path("dataset"), content=content)
        assert bool(load_dataset("dataset").info.array.spectrogram) == expected


def test_varying_keeps_a_frame_of_every_sound_and_the_last_epochs_vary_nothing(tf):
    from headrace.kinds.arrays.encoding import DRAWS, vary
    from headrace.training.input import BatchBlocks

    frames = np.random.default_rng(0).normal(size=(200, 9, 16)).astype(np.float32)
    frames[np.arange(9) > np.arange(200)[:, None] % 9] = np.nan

    class Frames:
        def __len__(self):
            return 200

        def gather(self, indices):
            return frames[indices], indices

    blocks = BatchBlocks(Frames(), 200, 0, shuffle=False, draws=DRAWS, varied_epochs=1)
    draws = (tf.constant(blocks.share(epoch, 0, 1)[3][0]) for epoch in (0, 1))
    early, late = (vary(tf.constant(frames), each, pitch=0.08, tempo=0.25, colour=0.3).numpy() for each in draws)
    assert np.isfinite(early[:, 0]).all() and 0.7 < (early[:, 0] != frames[:, 0]).any(axis=1).mean() < 0.9
    np.testing.assert_array_equal(late, frames)
