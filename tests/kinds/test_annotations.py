"""Labels from a table, a COCO file or Pascal VOC's folders, and pretrained backbones that go on learning."""

import io
import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import SPLITS, needs, write
from pictures import colour_folders, discs, mask_folders, save
from PIL import Image

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import evaluate, predict, preprocess_images, preprocess_masks, train

DATASET = Path("dataset")


def greys(folder="data", count=30):
    """Each image's brightness is 8 times its number."""
    for number in range(count):
        save(f"{folder}/{number:03}.png", np.full((8, 8, 3), 8 * number, np.uint8))
    return pd.DataFrame({"id": [f"{number:03}" for number in range(count)], "shade": ["dark", "light"] * (count // 2)})


def by_table(frame, data="data", **options):
    frame.to_csv("labels.csv", index=False)
    return preprocess_images(Path(data), DATASET, labels=Path("labels.csv"), **options)


def stored():
    """Each image's number, with its label and its split."""
    dataset = load_dataset(DATASET)
    return {
        int(pixels[0, 0, 0]) // 8: (label.tolist(), split)
        for split in SPLITS
        for pixels, label in zip(dataset[split].features, dataset[split].labels, strict=True)
    }


@pytest.mark.parametrize("spelling", ["{}", "{}.png", "{}.PNG", "data/{}.png", r"C:\photos\data\{}.png", " ./{}.png"])
def test_a_table_names_images_in_any_usual_way(spelling):
    frame = greys()
    assert by_table(frame.assign(id=frame.id.map(spelling.format)).sample(frac=1, random_state=0)).classes == [
        "dark",
        "light",
    ]
    assert {number: label for number, (label, _) in stored().items()} == {number: number % 2 for number in range(30)}


def test_a_table_gives_numbers_tags_splits_and_weights():
    frame = greys().assign(part=["train"] * 20 + ["test"] * 10, size=np.arange(30) / 7, counts=2)
    by_table(frame, label="size", split="part", weight="counts", val_size=0)
    assert stored() == {number: (pytest.approx(number / 7), "train" if number < 20 else "test") for number in range(30)}
    assert load_dataset(DATASET)["train"].weights.tolist() == [2] * 20
    shapes, classes = by_table(frame.assign(shade=["a;b", "b", "c"] * 10), label="shade", task="multilabel")
    assert (classes, shapes["test"]["labels"][1], stored()[3][0]) == (["a", "b", "c"], 3, [1, 1, 0])


def test_names_and_files_that_do_not_meet_are_said(said):
    frame = greys()
    by_table(pd.concat([frame[1:], frame[5:6], pd.DataFrame({"id": ["gone"], "shade": ["dark"]})]))
    assert len(stored()) == 29
    assert any("left out 1 image that labels.csv gives no label: 000.png" in line for line in said)
    assert any("gone (there is no such file)" in line for line in said)
    for table, message in [
        (
            pd.concat([frame, frame[:1].assign(shade="light")]),
            "rows 1 and 31 of labels.csv give 000.png different labels",
        ),
        (frame.assign(id="x" + frame.id), "no column of labels.csv names the images"),
        (frame.assign(other=1), "name the column of labels.csv to predict in `label`"),
    ]:
        with pytest.raises(HeadraceError, match=message):
            by_table(table)
    greys("two/a"), greys("two/b")
    with pytest.raises(HeadraceError, match=r"'000' in labels.csv could be any of a/000.png, b/000.png"):
        by_table(frame, "two")
    with pytest.raises(HeadraceError, match=r"no column of labels.csv names"):  # and c/000 is not a/000
        by_table(frame.assign(id="c/" + frame.id), "two")


def coco(path="coco.json", folder="data", numbers=range(12), ids=(7, 3), change=lambda file: None):
    """A square as a polygon, and a disc as run lengths in both forms. Returns each image's mask."""
    from pycocotools import mask as masks

    file, truths = {"images": [], "annotations": []}, {}
    file["categories"] = [{"id": ids[0], "name": "square"}, {"id": ids[1], "name": "disc"}, {"id": 0, "name": "unused"}]
    for number in numbers:
        image, truth = discs(number)
        save(f"{folder}/{number}.png", image)
        runs = masks.encode(np.asfortranarray(truth))
        counts = np.diff(np.flatnonzero(np.diff(np.r_[2, truth.T.ravel(), 2]))).tolist()
        runs["counts"] = runs["counts"].decode() if number % 2 else counts
        square = [[4, 4, 30, 4, 30, 30, 4, 30]]
        file["images"].append({"id": number, "file_name": f"{number}.png", "width": 48, "height": 40})
        file["annotations"] += [
            {"image_id": number, "category_id": at, "segmentation": each}
            for at, each in ((ids[1], runs), (ids[0], square))
        ]
        truth[4:30, 4:30] = np.where(truth[4:30, 4:30], 1, 2)
        truths[f"{number}.png"] = truth
    change(file)
    write(path, json.dumps(file))
    return truths


def kept_masks(split):
    own = load_dataset(DATASET)[split]
    return {
        Path(name).name: np.asarray(Image.open(io.BytesIO(mask), formats=["PNG"]))
        for name, mask in zip(own.rows()["file"], own.blobs("masks"), strict=True)
    }


def test_masks_are_drawn_from_coco_files_with_their_splits():
    truths = coco("data/train/_annotations.coco.json", "data/train")
    truths |= coco("data/valid/_annotations.coco.json", "data/valid", range(12, 16), ids=(1, 2))
    shapes, classes = preprocess_masks(Path("data"), DATASET, labels=Path("data"))
    assert (classes, shapes["test"]["labels"][0]) == (["background", "disc", "square"], 4)
    for name, mask in kept_masks("test").items():
        np.testing.assert_array_equal(mask, truths[name])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.pop("images"), "is not a COCO file of objects, at images"),
        (lambda file: [each.update(segmentation=[], bbox=[1, 1, 5, 5]) for each in file["annotations"]], "only boxes"),
        (lambda file: file["annotations"][0].update(category_id=99), "of category 99 in image 0"),
        (lambda file: file["images"][0].update(width=40, height=48), "its mask is 48×40, and not 40×48"),
        (
            lambda file: file["annotations"][0]["segmentation"].update(counts=[5, 9_999]),
            "run lengths of a mask are damaged",
        ),
        (
            lambda file: file["annotations"][0]["segmentation"].update(counts=[5, 9]),
            "run lengths of a mask are damaged",
        ),
        (lambda file: file["annotations"][1].update(segmentation=[[0, 0, 1e9, 0, 5, 5]]), "lies far outside"),
    ],
)
def test_a_bad_coco_file_is_named(change, message):
    coco(change=change)
    with pytest.raises(HeadraceError, match=message):
        preprocess_masks(Path("data"), DATASET, labels=Path("coco.json"), max_unusable=0)


def test_a_coco_file_tags_images():
    coco(change=lambda file: file.update(annotations=file["annotations"][1::2] + file["annotations"][0::4]))
    assert preprocess_images(Path("data"), DATASET, labels=Path("coco.json")).classes == ["disc", "square"]
    test = load_dataset(DATASET)["test"]
    assert test.labels.tolist() == [[int(Path(name).stem) % 2 == 0, 1] for name in test.rows()["file"]]


def voc(root, as_colours=False):
    palette = np.zeros((256, 3), np.uint8)
    palette[[1, 255]] = (128, 0, 0), (224, 224, 192)
    truths = {}
    for number in range(40):
        image, truth = discs(number)
        save(f"{root}/JPEGImages/{number}.jpg", image)
        write(f"{root}/Annotations/{number}.xml", "<annotation/>")
        if number < 12:  # most images have no mask
            truth[0] = 255
            (mask := Image.fromarray(truth)).putpalette(palette.ravel().tolist())
            save(f"{root}/SegmentationClass/{number}.png", mask.convert("RGB") if as_colours else mask)
            truths[f"{number}.jpg"] = truth
    for name, numbers in {"train": range(9), "val": range(9, 12), "trainval": range(12)}.items():
        write(f"{root}/ImageSets/Segmentation/{name}.txt", "\r\n".join(map(str, numbers)))
    return truths


@pytest.mark.parametrize("by_cvat", [False, True])
def test_pascal_voc_s_folders_are_read_as_they_are(by_cvat, said):
    truths = voc(root := "data" if by_cvat else "data/VOCdevkit/VOC2012", by_cvat)
    if by_cvat:
        write(f"{root}/labelmap.txt", "# label:color_rgb:parts:actions\nbackground:0,0,0::\nball:128,0,0::\n")
    assert preprocess_masks(Path("data"), DATASET).classes == (["background", "ball"] if by_cvat else [0, 1])
    masks = kept_masks("test")
    assert masks.keys() == {"9.jpg", "10.jpg", "11.jpg"}
    for name, mask in masks.items():
        np.testing.assert_array_equal(mask, truths[name])
    assert not any("warning" in line for line in said)


@pytest.fixture
def preset(tf):
    needs(find_spec("keras_hub"), "the backbones extra is not installed")
    import keras
    import keras_hub

    keras.utils.set_random_seed(0)
    backbone = keras_hub.models.ResNetBackbone([64], [3], [64, 16], [1, 1], [1, 2], "basic_block")
    backbone.save_to_preset("preset")
    return {each.path: each.numpy() for each in backbone.weights}


def changed(model, before):
    """The backbone's weights that are not as they were."""
    now = {each.path: each.numpy() for each in load_model(model).keras_model().get_layer("backbone").weights}
    assert now.keys() == before.keys()
    return {name for name in now if not np.array_equal(now[name], before[name])}


@pytest.mark.slow
def test_finetuning_starts_from_the_settled_head_and_trains_the_later_layers(preset, said):
    preprocess_images(colour_folders("data"), DATASET, size=32)
    (frozen,) = train(DATASET, Path("frozen"), backbone="preset")
    (barely,) = train(DATASET, Path("barely"), backbone="preset", finetune=True, epochs=1, learning_rate=1e-9)
    assert barely["loss"] == pytest.approx(frozen["loss"], rel=1e-3)
    (tuned,) = train(DATASET, Path("tuned"), backbone="preset", finetune=True, epochs=8, devices="2")
    assert tuned["loss"] < frozen["loss"]
    moved = changed("tuned", preset)
    assert moved and all(name.startswith("stack") and "_conv" in name for name in moved)
    assert evaluate(DATASET, Path("tuned"), Path(), Path("report.html")).metrics["accuracy"] == 1
    assert "fine-tuned backbone" in Path("report.html").read_text()
    same = {"backbone": "preset", "epochs": 1, "learning_rate": 1e-9, "start_from": Path("tuned")}
    assert train(DATASET, Path("more"), finetune=True, **same).validation["loss"] == pytest.approx(
        tuned["loss"], rel=1e-3
    )
    (spoilt,) = train(DATASET, Path("spoilt"), backbone="preset", finetune=True, epochs=1, learning_rate=10.0)
    assert spoilt == frozen and not changed("spoilt", preset)
    with pytest.raises(HeadraceError, match="has a fine-tuned backbone, so set `finetune` too"):
        train(DATASET, Path("other"), **same)
    with pytest.raises(HeadraceError, match="`finetune` trains a `backbone`, and none is given"):
        train(DATASET, Path("other"), finetune=True)


@pytest.mark.slow
def test_a_backbone_learns_a_weighted_number_from_a_table(preset):
    for number in range(60):
        save(f"data/{number}.png", np.full((16, 16, 3), (4 * number, 240 - 4 * number, 99), np.uint8))
    frame = pd.DataFrame({"image": range(60), "red": 1_000 + np.arange(60) / 2, "counts": [1, 2] * 30})
    by_table(frame, weight="counts", path="image")
    train(DATASET, Path("model"), backbone="preset", augment="flip", learning_rate=0.02, quantiles=[0.1, 0.9])
    assert evaluate(DATASET, Path("model"), Path(), Path("report.html")).metrics["r2"] > 0.6


@pytest.mark.slow
@pytest.mark.parametrize(("finetune", "precision"), [(False, "float32"), (True, "bfloat16")])
def test_segmentation_takes_a_pretrained_encoder(finetune, precision, preset):
    mask_folders("data")
    preprocess_masks(Path("data"), DATASET, size=36)
    train(
        DATASET, Path("model"), backbone="preset", finetune=finetune, epochs=3 if finetune else 30, precision=precision
    )
    assert evaluate(DATASET, Path("model"), Path(), Path("report.html")).metrics["foreground_iou"] > 0.75
    assert bool(changed("model", preset)) == finetune


@pytest.mark.slow
def test_named_classes_are_predicted_as_their_positions(tf):
    coco()
    preprocess_masks(Path("data"), DATASET, labels=Path("coco.json"))
    train(DATASET, Path("model"), epochs=15)
    predict(Path("model"), Path("data"), Path("scored.csv"), Path("drawn"))
    assert np.unique(Image.open("drawn/0.png")).tolist() == [0, 1, 2]
    evaluate(DATASET, Path("model"), Path(), Path("report.html"))
    assert [each["class"] for each in json.loads(Path("manifest.json").read_text())["by_class"]][1:] == [
        "disc",
        "square",
    ]
