import io
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import SPLITS, needs, write
from pictures import colour_folders, encoded, save
from PIL import ExifTags, Image

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import evaluate, preprocess_images, train
from headrace.formats.pictures import FULL_RANGE, decode, servable_bytes

ROWS, COLUMNS = np.indices((120, 160))
SCENE = Image.fromarray(np.stack([ROWS * 2, COLUMNS * 1.5, ROWS + COLUMNS / 2], axis=-1).astype(np.uint8))
GREY = SCENE.convert("L")
UNDO = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # the Pillow transposition that each orientation undoes


def turned(orientation, format, endian=">"):
    exif = Image.Exif()
    exif.endian, exif[0x010F], exif[ExifTags.Base.Orientation] = endian, "maker", orientation
    return encoded(SCENE.transpose(UNDO[orientation]), format, exif=exif)


def half_clear(format):
    image = SCENE.convert("RGBA")
    image.putalpha(128)
    return encoded(image, format), Image.blend(SCENE, Image.new("RGB", SCENE.size, "white"), 0.5)


FORMS = {
    **{format: (encoded(SCENE, format), SCENE) for format in ("JPEG", "PNG", "BMP", "WEBP", "TIFF")},
    "GIF": (encoded(GREY, "GIF"), GREY),
    "grey JPEG": (encoded(GREY, "JPEG"), GREY),
    "palette PNG": (encoded(SCENE.quantize(), "PNG"), SCENE),
    "CMYK": (encoded(SCENE.convert("CMYK"), "JPEG"), SCENE),
    **{f"RGBA {format}": half_clear(format) for format in ("PNG", "WEBP")},
    "animated WEBP": (encoded(SCENE, "WEBP", save_all=True, append_images=[SCENE.rotate(180)]), SCENE),
    "palette BMP": (encoded(SCENE.quantize(), "BMP"), SCENE),
    "grey BMP": (encoded(GREY, "BMP"), GREY),
    **{f"1-bit {format}": (encoded(GREY.convert("1"), format), GREY.convert("1")) for format in ("PNG", "BMP")},
    **{f"{n}-bit PNG": (encoded(SCENE.quantize(2**n), "PNG", bits=n), SCENE.quantize(2**n)) for n in (2, 4)},
    **{f"16-bit {f}": (encoded(Image.fromarray(np.asarray(GREY) * np.uint16(257)), f), GREY) for f in ("PNG", "TIFF")},
    **{f"EXIF {number}": (turned(number, "JPEG", "<>"[number % 2]), SCENE) for number in UNDO},
    **{f"EXIF {format}": (turned(6, format), SCENE) for format in ("PNG", "WEBP", "TIFF")},
}


@pytest.mark.parametrize("form", FORMS)
def test_preprocessing_and_serving_decode_each_form_to_the_same_upright_picture(form, tf):
    from headrace.kinds.images.ops import decode_images

    content, meant = FORMS[form]
    expected = np.asarray(meant.convert("RGB").resize((24, 24), Image.Resampling.BILINEAR), float)
    picture = decode(content, 24)
    sent = servable_bytes(content, FULL_RANGE) if "TIFF" in form else content
    pixels, sizes = decode_images(tf.constant([sent]), 24, FULL_RANGE)
    assert np.abs(picture.pixels - expected).mean() < 2.5
    assert np.abs(pixels[0].numpy() - expected).mean() < 2.5
    assert (picture.size, sizes.numpy().tolist()) == ((160, 120), [[120, 160]])


def prepare(folder="data", **options):
    preprocess_images(Path(folder), Path("dataset"), **options)
    return load_dataset("dataset")


def total(dataset):
    return sum(len(dataset[split]) for split in SPLITS)


def test_files_are_judged_by_content_and_strays_are_no_classes(said):
    colour_folders("data")
    save("data/.ipynb_checkpoints/a.png", SCENE)
    save("data/red/.thumb.png", SCENE)
    write("data/LICENSE.txt", "text")
    write("data/notes/readme.md", "text")
    Path("data/red/no extension").write_bytes(FORMS["JPEG"][0])
    Path("data/red/really webp.jpg").write_bytes(encoded(GREY, "WEBP"))
    Path("data/green/zeros.jpg").write_bytes(bytes(16))
    Path("data/green/cut.jpg").write_bytes(FORMS["CMYK"][0][:900])
    dataset = prepare(size=16)
    assert (dataset.classes, total(dataset)) == (["green", "red"], 42)
    assert dataset.shapes["test"]["features"][1:] == [16, 16, 3]
    assert any("skipped 2 of 44" in line and "green/zeros.jpg" in line and "green/cut.jpg" in line for line in said)
    with pytest.raises(HeadraceError, match=r"more than `max_unusable`.*zeros\.jpg"):
        prepare(max_unusable=0.01)


def test_a_huge_image_is_refused_unread(said):
    colour_folders("data")
    save("data/red/bomb.png", Image.new("1", (14_000, 14_000)))
    prepare()
    assert any("bomb.png (more than 170,000,000 pixels)" in line for line in said)


def test_duplicates_stay_on_one_side():
    for file in list(colour_folders("data").rglob("*.png")):
        save(file.with_suffix(".bmp"), Image.open(file))
    dataset = prepare()
    pictures = [{each.tobytes() for each in dataset[split].features} for split in SPLITS]
    assert (total(dataset), sum(map(len, pictures))) == (80, 40)


def test_twelve_bits_in_sixteen_are_not_left_dark():
    for number in range(12):
        save(f"data/{number % 2}/{number}.png", np.full((9, 9), 4_095 - number * 20, np.uint16))
    assert prepare()["train"].features.min() > 230


def test_ready_made_folders_are_kept_without_leaks(said):
    colour_folders("data/Train", 20)
    colour_folders("data/test", 4, seed=1)
    shutil.copy("data/Train/red/0.png", "data/test/red/copy.png")
    dataset = prepare()
    assert [len(dataset[split]) for split in SPLITS] == [36, 4, 8]
    assert all(name.startswith("test/") for name in dataset["test"].rows()["file"])
    assert any("test/red/copy.png" in line for line in said)


@pytest.mark.parametrize(("folder", "message"), [("data/red", "no class folders"), ("empty", "holds no JPEG")])
def test_a_folder_without_classes_is_named(folder, message):
    colour_folders("data", 3)
    Path("empty").mkdir()
    with pytest.raises(HeadraceError, match=message):
        prepare(folder)


def test_a_classifier_learns_takes_files_and_shows_its_mistakes(tf):
    colour_folders("data", 40)
    wrong = prepare()["test"].rows()["file"][0]
    Path("data", wrong).rename(Path("data/red/mislabelled.png"))
    dataset = prepare(seed=0)
    train(Path("dataset"), Path("model"), epochs=6, class_weights="balanced")
    fresh = load_model("model").predict(colour_folders("fresh", 5, seed=9))
    assert [name.split("/")[0] for name in fresh["file"]] == fresh["label"].tolist()
    served = load_model("model").predict([Image.open(io.BytesIO(each)) for each in dataset["test"].blobs("files")])
    stored = load_model("model").keras_model().predict(dataset["test"].tf_dataset(), verbose=0)
    np.testing.assert_allclose(served["probabilities"], stored, atol=0.02)
    shutil.copytree("dataset", "flipped")
    np.save("flipped/test/labels.npy", 1 - dataset["test"].labels)
    evaluate(Path("flipped"), Path("model"), Path(), Path("report.html"), ["width"])
    assert Path("report.html").read_text().count("data:image/jpeg") == 12


@pytest.mark.slow
def test_augmentation_changes_training_only_and_is_the_same_on_any_devices(tf):
    colour_folders("data")
    prepare(size=16)
    first = {}
    for name, options in {"one": {}, "two": {"devices": "2"}, "plain": {"augment": "none"}}.items():
        train(Path("dataset"), Path(name), epochs=1, batch_size=5, optimizer="sgd", precision="float32", **options)
        first[name] = load_model(name).manifest["training"]["epochs"][0]
    assert first["two"] == pytest.approx(first["one"], rel=1e-4)
    assert first["plain"]["loss"] != first["one"]["loss"]
    validation = load_dataset("dataset")["validation"]
    chances = load_model("one").keras_model()(validation.features).numpy()
    smoothed = 0.9 * np.eye(2)[validation.labels] + 0.05
    assert -(smoothed * np.log(chances)).sum(axis=1).mean() == pytest.approx(first["one"]["val_loss"], rel=1e-4)


def test_a_backbone_from_a_folder_stays_frozen(tf):
    from importlib.util import find_spec

    needs(find_spec("keras_hub"), "the backbones extra is not installed")
    import keras_hub

    backbone = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    backbone.save_to_preset("preset")
    colour_folders("data")
    prepare(size=32)
    train(Path("dataset"), Path("model"), backbone="preset", epochs=25, learning_rate=0.02)
    assert evaluate(Path("dataset"), Path("model"), Path(), Path("report.html")).metrics["accuracy"] == 1
    kept = load_model("model").keras_model().get_layer("backbone").get_weights()
    assert all(np.array_equal(*pair) for pair in zip(kept, backbone.get_weights(), strict=True))
    with pytest.raises(HeadraceError, match="cannot load the backbone 'nowhere'"):
        train(Path("dataset"), Path("model"), backbone="nowhere")


@pytest.mark.parametrize(
    ("low", "high", "dtype", "suffix", "hot"),
    [
        (-2.7, 2.4, np.float32, "tif", None),
        (0, 300, np.uint16, "png", 65_535),
        (30_000, 30_900, np.uint16, "png", None),
    ],
)
def test_deep_images_keep_their_contrast_in_the_dataset_and_in_the_model(low, high, dtype, suffix, hot, tf):
    from headrace.kinds.images.ops import decode_images

    for number in range(12):
        pixels = (
            np.random.default_rng(number).permutation(np.linspace(low, high, 32 * 32)).reshape(32, 32).astype(dtype)
        )
        pixels[0, 0] = hot or pixels[0, 0]
        save(f"data/{number % 2}/{number}.{suffix}", pixels)
    test = (dataset := prepare())["test"]
    assert len(np.unique(test.features[0])) > 200
    served = decode_images(tf.constant(list(test.blobs("files"))), 32, dataset.info.image.levels)[0].numpy()
    assert np.abs(served.astype(int) - test.features).max() <= 1


@pytest.mark.slow
def test_the_network_for_photographs_learns_the_same_on_any_number_of_devices(tf):
    colour_folders("data", sides=(64, 70))
    assert prepare(size=32).info.image.photos
    for devices in ("1", "3"):
        train(Path("dataset"), Path(devices), epochs=4, devices=devices, optimizer="sgd", precision="float32")
    one, three = (load_model(each) for each in ("1", "3"))
    assert one.manifest["training"]["config"]["architecture"] == "photo_cnn"
    for ours, theirs in zip(one.keras_model().get_weights(), three.keras_model().get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert list(one.predict(["data/red/0.png", "data/green/0.png"])["label"]) == ["red", "green"]
    train(Path("dataset"), Path("more"), epochs=1, learning_rate=1e-9, start_from=Path("1"))
    then, now = (load_model(each).keras_model().trainable_weights for each in ("1", "more"))
    assert all(np.allclose(ours, theirs, atol=1e-6) for ours, theirs in zip(then, now, strict=True))
