import io
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import SPLITS, write
from pictures import discs, mask_folders, save
from PIL import Image, ImageFilter
from sklearn import metrics as reference

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import evaluate, preprocess_masks, train

COLOURS = np.array([(0, 0, 0), (0, 200, 0), (250, 0, 0)], np.uint8)


def prepare(**options):
    preprocess_masks(Path("data"), Path("dataset"), size=32, **options)
    return load_dataset("dataset")


def sync(dataset, classes):
    """The share of stored pixels that are right."""
    right = []
    for split in map(dataset.__getitem__, SPLITS):
        for number, stored in zip(split.source_rows, split.labels, strict=True):
            drawn = Image.fromarray(discs(number, classes=classes)[1]).resize((32, 32), Image.Resampling.NEAREST)
            right.append(stored == np.asarray(drawn))
    return np.mean(right)


def with_palette(mask):
    image = Image.fromarray(mask).convert("P")
    image.putpalette([0, 0, 0, 250, 250, 0, 0, 0, 90])  # as grey levels, these would be in another order
    return image


def blurred(pixels):
    return Image.fromarray(pixels).filter(ImageFilter.GaussianBlur(1))


@pytest.mark.parametrize(
    ("draw", "name", "classes", "least"),
    [
        (lambda mask: mask, "{}.png", [0, 1, 2], 1),
        (lambda mask: mask * 255, "{}_mask.tif", [0, 1], 1),
        (lambda mask: mask * 255, "mask_{}.gif", [0, 1], 1),
        (lambda mask: mask > 0, "{}-seg.PNG", [0, 1], 1),
        (lambda mask: mask * 100, "{}.png.png", [0, 100, 200], 1),
        (with_palette, "{}.png", [0, 1, 2], 1),
        (lambda mask: COLOURS[mask], "{}_gt.bmp", ["#000000", "#00c800", "#fa0000"], 1),
        (lambda mask: np.dstack([mask * 0] * 3 + [mask * 255]), "{}.png", [0, 1], 1),
        (lambda mask: blurred(mask * 255), "{}.png", [0, 1], 0.995),
        (lambda mask: mask * 255, "{}.jpg", [0, 1], 0.995),
        (lambda mask: blurred(COLOURS[mask]), "{}.png", ["#000000", "#00c800", "#fa0000"], 0.99),
    ],
)
def test_masks_in_each_usual_form(draw, name, classes, least, said):
    mask_folders("data", classes=len(classes) - 1, draw=draw, name=name)
    dataset = prepare()
    assert dataset.classes == classes
    assert sync(dataset, len(classes) - 1) >= least
    assert any(f"{len(classes)} classes, with their share" in line for line in said)


def test_unlabelled_pixels(said):
    mask_folders("data", classes=2, draw=lambda mask: np.where(np.indices(mask.shape)[0] < 5, np.uint8(255), mask))
    for options in ({}, {"ignore": "255"}):
        dataset = prepare(**options)
        assert (dataset.classes, set(dataset["train"].labels[:, :4].ravel())) == ([0, 1, 2], {255})
    assert sum("taken as unlabelled" in line for line in said) == 1
    assert prepare(mask_values="classes").classes == [0, 1, 2, 255]


def test_an_ambiguous_set_gets_a_question():
    scales = iter([1, 255] * 6)
    mask_folders("data", draw=lambda mask: mask * next(scales))
    with pytest.raises(HeadraceError, match=r"0, 1, 255: which are classes\? Set `ignore`.*binary"):
        prepare()
    assert sync(prepare(mask_values="binary"), 1) == 1
    numbers = iter(range(3, 200, 4))
    mask_folders("data", pairs=45, draw=lambda mask: mask * next(numbers))
    with pytest.raises(HeadraceError, match="which are classes"):
        prepare()


def test_unpaired_and_ill_fitting_files_are_named(said):
    mask_folders("data", pairs=40)
    Path("data/masks/3.png").rename("data/masks/three.png")
    save("data/masks/5.png", np.zeros((40, 20), np.uint8))
    assert sum(len(prepare()[split]) for split in SPLITS) == 38
    assert any(all(each in line for each in ("images/3.png", "masks/three.png", "5.png (it is 20×40")) for line in said)
    with pytest.raises(HeadraceError, match=r"images/3\.png"):
        prepare(max_unusable=0)


def test_a_mask_is_augmented_with_its_image(tf):
    from headrace.kinds.kind import kind_of

    mask_folders("data")
    dataset = prepare()
    pixels, masks = dataset["train"].gather(np.arange(8))
    draws = np.random.default_rng(0).random((8, 8), np.float32)
    moved, moved_masks = (
        each.numpy() for each in kind_of(dataset.info).encoding().augmenter("auto")(pixels, masks, draws)
    )
    assert set(moved_masks.ravel()) == {0, 1}
    assert ((moved[..., 0] > 135) == moved_masks).mean() > 0.985 > ((moved[..., 0] > 135) == masks).mean() + 0.03


@pytest.mark.slow
def test_the_u_net_learns_and_its_scores_equal_scikit_learns(tf):
    mask_folders("data", 40, 2, lambda mask: np.where(np.indices(mask.shape)[0] < 2, np.uint8(9), mask))
    dataset = prepare(ignore="9")
    train(Path("dataset"), Path("model"), epochs=14)
    metrics, beats = evaluate(Path("dataset"), Path("model"), Path(), Path("report.html"))
    numbers = dataset["test"].source_rows
    served = load_model("model").predict([f"data/images/{number}.png" for number in numbers])["mask_png"]
    said = np.array([np.asarray(Image.open(io.BytesIO(each)))[2:] for each in served]).ravel()
    truth = np.array([discs(number, classes=2)[1][2:] for number in numbers]).ravel()
    iou = reference.jaccard_score(truth, said, average=None)
    assert (metrics["mean_iou"], metrics["foreground_iou"]) == pytest.approx((iou.mean(), iou[1:].mean()))
    dice = [row["dice"] for row in json.loads(Path("manifest.json").read_text())["by_class"]]
    assert dice == pytest.approx(reference.f1_score(truth, said, average=None))
    assert beats
    assert metrics["foreground_iou"] > 0.75
    assert "The worst masks" in Path("report.html").read_text()


def test_a_users_network_and_loss(tf):
    write(
        "m.py",
        """
        import keras
        def build(images, masks): return keras.layers.Conv2D(masks, 3, padding="same")(images)
        def shrinks(images, masks): return keras.layers.Conv2D(masks, 3)(images)
        def loss(masks, logits): return keras.losses.sparse_categorical_crossentropy(masks, logits, from_logits=True)
        """,
    )
    mask_folders("data", draw=lambda mask: np.where(np.indices(mask.shape)[0] < 2, np.uint8(255), mask))
    prepare()
    with pytest.raises(HeadraceError, match=r"\(None, 32, 32, 2\), but gave \(None, 30, 30, 2\)"):
        train(Path("dataset"), Path("model"), model_fn="m.py:shrinks")
    trained = train(Path("dataset"), Path("model"), 15, model_fn="m.py:build", loss="m.py:loss", learning_rate=0.05)
    assert trained.validation["accuracy"] > 0.97


def test_masks_with_palettes_of_their_own_go_by_colour(said):
    orders = iter([[0, 1, 2], [2, 0, 1], [1, 2, 0]] * 4)

    def draw(mask):
        order = np.array(next(orders))
        image = Image.fromarray(order[mask].astype(np.uint8))
        image.putpalette(COLOURS[np.argsort(order)].ravel().tolist())
        return image

    mask_folders("data", classes=2, draw=draw)
    dataset = prepare()
    assert dataset.classes == ["#000000", "#00c800", "#fa0000"] and sync(dataset, 2) > 0.95


def test_a_half_turn_that_the_mask_does_not_have_is_named(said):
    mask_folders("data")
    (exif := Image.Exif())[0x0112] = 3
    image = next(Path("data/images").glob("3.*"))
    Image.open(image).save(image, exif=exif)
    prepare()
    assert any(line.startswith("warning") and image.name in line and "EXIF" in line for line in said)


def test_a_broken_mask_in_a_given_split_is_skipped():
    for split, numbers in {"train": range(20), "test": range(20, 26)}.items():
        for number in numbers:
            image, mask = discs(number)
            save(f"data/{split}/images/{number}.png", image)
            save(f"data/{split}/masks/{number}.png", mask)
    Path("data/train/masks/3.png").write_bytes(b"no picture")
    dataset = prepare()
    assert (len(dataset["train"]) + len(dataset["validation"]), len(dataset["test"])) == (19, 6)


def test_an_image_that_several_patients_have_is_not_both_learnt_and_tested():
    for patient in range(20):
        for number, seed in enumerate([0, 100 + patient, 200 + patient]):
            image, mask = discs(seed)
            save(f"data/images/patient{patient}_{number}.png", image)
            save(f"data/masks/patient{patient}_{number}.png", mask)
    dataset = prepare()
    learnt, tested = ({image.tobytes() for image in dataset[split].features} for split in ("train", "test"))
    assert dataset.manifest["split"]["group"] == "individual"
    assert tested and not learnt & tested
