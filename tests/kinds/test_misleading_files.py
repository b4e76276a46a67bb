"""Sounds, images and arrays on another scale, and folders that do not mean what they seem to."""

import json
import shutil
from base64 import b64encode
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from helpers import SPLITS, write
from pictures import colour_folders, discs, mask_folders, save, sound, tones
from PIL import Image
from servers import PREDICT, running
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from headrace import HeadraceError, load_dataset, load_model, save_model
from headrace.components import predict, preprocess_arrays, preprocess_audio, preprocess_images, preprocess_masks

DATA, DATASET, MODEL = Path("data"), Path("dataset"), Path("model")


def quick_model():
    split = load_dataset(DATASET)["train"]
    estimator = make_pipeline(SimpleImputer(keep_empty_features=True), LogisticRegression(C=1e-3))
    save_model(MODEL, estimator.fit(split.features.reshape(len(split), -1), split.labels), DATASET)
    return load_model(MODEL)


def by_file():
    """Each file's stored features."""
    splits = [load_dataset(DATASET)[name] for name in SPLITS]
    return {
        load_dataset(DATASET).classes[label] + str(row): np.array(features)
        for split in splits
        for row, label, features in zip(split.source_rows, split.labels, split.features, strict=True)
    }


def notes(scale_of=lambda number: 1):
    for number in range(20):
        name = ("a4", "c5")[number % 2]
        Path(DATA, name).mkdir(parents=True, exist_ok=True)
        soundfile.write(f"data/{name}/{number}.wav", sound(name, number, 8_000) * scale_of(number), 8_000, "FLOAT")


def warned(said, *words):
    return any(line.startswith("warning") and all(word in line for word in words) for line in said)


def test_floats_on_an_integer_scale_are_the_same_sounds(tf, said):
    notes()
    preprocess_audio(DATA, DATASET, seconds=0.3)
    plain = by_file()
    notes(lambda number: (1, 2**15, 2**31)[number % 3])
    preprocess_audio(DATA, DATASET, seconds=0.3)
    for name, features in by_file().items():
        np.testing.assert_allclose(features, plain[name], atol=1e-3)

    model, samples = quick_model(), np.rint(sound("a4", 99, 8_000) * 150)
    Path("new").mkdir()
    soundfile.write("new/pcm.wav", samples.astype(np.int16), 8_000)
    soundfile.write("new/floats.wav", samples, 8_000, "FLOAT")
    soundfile.write("new/silent.wav", np.zeros(2_000), 8_000)
    predict(MODEL, Path("new"), Path("scored.csv"), Path("masks"))
    chances = pd.read_csv("scored.csv", index_col="file").probability_a4
    assert chances["floats.wav"] == pytest.approx(chances["pcm.wav"], abs=1e-6)
    assert warned(said, "only silence in 1 sound", "silent.wav")
    with running(MODEL) as client:
        floats, silent = (
            client.send(PREDICT, {"instances": [{"b64": b64encode(Path("new", name).read_bytes()).decode()}]})
            for name in ("floats.wav", "silent.wav")
        )
    assert floats.json["predictions"][0]["probabilities"][0] == pytest.approx(chances["pcm.wav"], abs=1e-6)
    assert "only silence" in silent.headers["x-model-warning"]
    with pytest.raises(HeadraceError, match="Divide those of 16 bits"):
        model.predict(samples)


def test_measurements_in_units_of_their_own_keep_their_proportions():
    notes(lambda number: 1)
    preprocess_audio(DATA, DATASET, seconds=0.3)
    plain = by_file()
    notes(lambda number: 300)
    preprocess_audio(DATA, DATASET, seconds=0.3)
    gains = [np.nanmax(features) - np.nanmax(plain[name]) for name, features in by_file().items()]
    np.testing.assert_allclose(gains, 2 * np.log(300), atol=1e-3)


def test_a_silent_file_is_named_and_skipped_unless_its_class_is_silence(said):
    notes(lambda number: number != 4)
    Path("data/nothing").mkdir()
    for number in range(8):
        soundfile.write(f"data/nothing/{number}.wav", np.zeros(2_000 + number), 8_000)
    shapes, classes = preprocess_audio(DATA, DATASET)
    assert classes == ["a4", "c5", "nothing"] and sum(shape["labels"][0] for shape in shapes.values()) == 27
    assert warned(said, "a4/4.wav (it is silent)")


def test_deep_images_on_another_scale_are_named(tf, said):
    preprocess_images(colour_folders(DATA, 10), DATASET, size=8)
    model, grey = quick_model(), np.random.default_rng(0).random((16, 16), np.float32)
    save("floats.tif", grey)
    save("twelve.png", (grey * 4_095).astype(np.uint16))
    with pytest.raises(HeadraceError, match=r"floats\.tif does not fit the model: .* another scale"):
        model.predict("floats.tif")
    model.predict("twelve.png")
    assert warned(said, "twelve.png", "another scale")
    deep, shallow = (Image.fromarray((grey * 255).astype(np.uint8) * unit) for unit in (np.uint16(257), np.uint8(1)))
    np.testing.assert_allclose(*model.predict([deep, shallow])["probabilities"], atol=1e-6)

    for number in range(12):
        save(f"mixed/{number % 2}/{number}.tif", np.roll(grey, number) * (255 if number == 5 else 1))
    with pytest.raises(HeadraceError, match=r"different scales: .* 11 images run from 0 to 1 .*1/5\.tif up to"):
        preprocess_images(Path("mixed"), DATASET)


def test_arrays_on_another_scale_are_named(tf, said):
    manifest = tones(DATA, 30)
    preprocess_arrays(manifest, DATASET, length=30)
    model, array = quick_model(), np.load("data/clips/7.npy")
    model.predict(manifest)
    assert not warned(said, "scale")
    np.save("data/clips/7.npy", array * 32_768)
    model.predict(["data/clips/7.npy", np.tile(array, (7, 1))])
    assert warned(said, "another scale", "clips/7.npy") and warned(said, "first half", "array 1")
    in_other_units = tones("other", 12, lambda array: array / 1_000)
    with pytest.raises(HeadraceError, match=r"12 arrays seem to be on another scale.*`allow_drift`"):
        predict(MODEL, in_other_units, Path("scored.csv"), Path("masks"))
    assert predict(MODEL, in_other_units, Path("scored.csv"), Path("masks"), allow_drift=["array"]).rows == 12
    with pytest.raises(HeadraceError, match=r"different scales: the values of 1 array \(clips/7\.npy\)"):
        preprocess_arrays(manifest, DATASET)
    for number in range(1, 30, 3):  # all of the class b
        np.save(f"data/clips/{number}.npy", (array + number) * 32_768)
    assert preprocess_arrays(manifest, DATASET).classes == ["a", "b", "c"]


YOLO = "0 0.5 0.5 0.25 0.3\n"
LABELME = json.dumps({"version": "5.2", "shapes": [{"label": "cat", "points": [[1, 2]]}], "imagePath": "0.png"})


@pytest.mark.parametrize("preprocess", [preprocess_images, preprocess_masks])
@pytest.mark.parametrize(
    ("image", "annotation", "content", "name"),
    [
        ("images/{split}/{number}.png", "labels/{split}/{number}.txt", YOLO, "YOLO"),
        ("{split}/images/{number}.png", "{split}/labels/{number}.txt", "1 .1 0.1 0.9 0.1 0.5 0.9", "YOLO"),
        ("{number}.png", "{number}.txt", YOLO, "YOLO"),
        ("{number}.png", "{number}.json", LABELME, "LabelMe"),
        ("{split}/{number}.png", "{split}/{number}.json", LABELME, "LabelMe"),
        ("JPEGImages/{number}.png", "Annotations/{number}.xml", "<annotation><object><bndbox>", "Pascal VOC XML"),
    ],
)
def test_annotations_that_are_not_read_are_named(preprocess, image, annotation, content, name):
    for number in range(12):
        parts = {"split": "train" if number % 3 else "val", "number": number}
        save(DATA / image.format(**parts), np.full((8, 8), number, np.uint8))
        write(DATA / annotation.format(**parts), content)
    file = DATA / annotation.format(**parts)
    for labels in (None, file, file.parent):
        with pytest.raises(HeadraceError, match=f"has {name}.* annotations .*COCO file"):
            preprocess(DATA, DATASET, labels=labels)


def test_class_folders_may_hold_annotations_too():
    write(colour_folders(DATA, 10) / "red/0.json", LABELME)
    assert preprocess_images(DATA, DATASET).classes == ["green", "red"]


def test_masks_and_copied_folders_are_no_classes():
    with pytest.raises(HeadraceError, match="images with their masks"):
        preprocess_images(mask_folders("segments"), DATASET)
    shutil.copytree(colour_folders(DATA, 10) / "red", "data/warm")
    with pytest.raises(HeadraceError, match=r"two classes 10 times.*multilabel"):
        preprocess_images(DATA, DATASET)


def test_two_spellings_are_one_class():
    colour_folders("data/train", 10)
    colour_folders("data/test", 3, seed=1)
    Path("data/test/red").rename("data/test/Red")
    assert preprocess_images(DATA, DATASET).classes == ["green", "red"]
    assert sorted(load_dataset(DATASET)["test"].labels) == [0, 0, 0, 1, 1, 1]

    names = [path.relative_to("data/train").as_posix() for path in sorted(Path("data/train").rglob("*.png"))]
    labels = [name.partition("/")[0] for name in names]
    pd.DataFrame({"file": names, "label": [*labels[:-4], "RED", "Red", "red ", "Red"]}).to_csv(
        "labels.csv", index=False
    )
    assert preprocess_images(Path("data/train"), DATASET, labels=Path("labels.csv")).classes == ["green", "red"]

    square = [[2, 2, 12, 2, 12, 12, 2, 12]]
    coco = {
        "images": [{"id": number, "file_name": name} for number, name in enumerate(names)],
        "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "Cat"}],
        "annotations": [{"image_id": n, "category_id": n % 2, "segmentation": square} for n in range(len(names))],
    }
    file = write("coco.json", json.dumps(coco))
    assert preprocess_masks(Path("data/train"), DATASET, labels=file).classes == ["background", "cat"]


def test_an_image_that_was_saved_again_stays_with_its_original():
    for number in range(60):
        blobs = Image.fromarray(np.random.default_rng(number).integers(0, 256, (5, 5, 3), dtype=np.uint8))
        picture = blobs.resize((120, 90), Image.Resampling.BICUBIC)
        save(f"data/{number % 2}/{number}_a.png", picture)
        save(f"data/{number % 2}/{number}_b.jpg", picture.resize((80, 60)), quality=70)
    preprocess_images(DATA, DATASET)
    dataset = load_dataset(DATASET)
    held_out = pd.Series([*dataset["validation"].rows()["file"], *dataset["test"].rows()["file"]])
    assert len(held_out) > 20 and set(held_out.str.partition("_")[0].value_counts()) == {2}


def on_both_sides(name_of):
    """The individuals that are in the test split and in another. `name_of` tells whose a source row is."""
    dataset = load_dataset(DATASET)
    train, validation, test = ({name_of(row) for row in dataset[split].source_rows} for split in SPLITS)
    return test & (train | validation)


def test_the_files_of_one_individual_stay_on_one_side():
    for number in range(60):
        image, mask = discs(number)
        save(f"flat/{number:02}.png", image)
        save(f"scans/images/Patient{number // 4:02}_{number % 4}.png", image)
        save(f"scans/masks/Patient{number // 4:02}_{number % 4}.png", mask)
    table = pd.DataFrame({"image": [f"{n:02}.png" for n in range(60)], "patient_id": np.arange(60) // 4})
    table.assign(label=np.where(table.patient_id % 2, "ill", "well")).to_csv("labels.csv", index=False)
    manifest = tones(DATA, 60)
    pd.read_csv(manifest).assign(speaker=table.patient_id).to_csv(manifest, index=False)
    for preprocess in (
        partial(preprocess_images, Path("flat"), labels=Path("labels.csv")),
        partial(preprocess_masks, Path("scans")),
        partial(preprocess_arrays, manifest),
    ):
        preprocess(DATASET)
        assert not on_both_sides(lambda row: row // 4)
        preprocess(DATASET, group="none")
        assert on_both_sides(lambda row: row // 4)


def test_a_few_speakers_are_named_and_speakers_as_classes_are_not_held_out(said):
    manifest = tones(DATA, 120)
    table = pd.read_csv(manifest)
    table.assign(speaker_id=table.speaker).to_csv(manifest, index=False)
    preprocess_arrays(manifest, DATASET, label="speaker")
    assert len(set(load_dataset(DATASET)["train"].labels)) == 12 and not warned(said, "speaker_id")
    table[:60].to_csv(manifest, index=False)
    preprocess_arrays(manifest, DATASET)
    assert warned(said, "'speaker' has only 6 values", "`group`")


def test_an_array_of_the_test_split_is_not_learnt_from():
    preprocess_arrays(tones(DATA, 40), DATASET, test_data=tones("held", 10), group="none")
    dataset = load_dataset(DATASET)
    assert len(dataset["test"]) == 10 and min(dataset["train"].source_rows) >= 10
