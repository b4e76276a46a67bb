"""Files give one dataset and one set of predictions, wherever their blocks end and whatever runs them."""

import json
import pickle
import re
import shutil
from contextlib import nullcontext
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import write
from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from pictures import colour_folders, discs, encoded, mask_folders, save, sound_folders, tones
from PIL import Image
from scattered import Scattered, contents, in_place_of_ray

from headrace import HeadraceError, load_dataset, plugins
from headrace.components import predict, preprocess_arrays, preprocess_audio, preprocess_images, preprocess_masks
from headrace.kinds.arrays import manifest as frames
from headrace.kinds.files import blocks, examples
from headrace.runtime.run_context import Context, within
from headrace.storage.files import files_in
from headrace.storage.paths import as_path
from headrace.storage.s3 import S3Store


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(frames, "SAMPLE_CELLS", 2_000)

    def use():
        in_place_of_ray(monkeypatch)
        monkeypatch.setattr(blocks, "MOST_FILES", 5)
        monkeypatch.setattr(examples, "SHARD_BYTES", 6_000 if Path("data/clips").exists() else 30_000)

    return use


@pytest.fixture
def bucket(moto):
    """Puts the folder data into one, straight into the server's memory."""
    server = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    server.create_bucket("files", "us-east-1")

    def upload():
        for name, file in files_in(Path("data")).items():
            server.put_object("files", f"data/{name}", file.read_bytes())
        return as_path("s3://files/data")

    return upload


def images():
    colour_folders("data", 10)
    write("data/red/3.png", "damaged")
    write("data/red/notes", "no image")
    Path("data/green/4.png").rename("data/green/4")
    return preprocess_images, {}


def deep_images_in_a_table():
    random = np.random.default_rng(0)
    for number in range(20):
        save(f"data/{number}.png", random.integers(0, 100 + 100 * number, (30, 30)).astype(np.uint16))
    shutil.copy("data/0.png", "data/19.png")  # a copy in another split, which is left out
    rows = {"name": range(20), "label": np.arange(20) / 3, "part": ["train"] * 14 + ["test"] * 6, "w": 2}
    pd.DataFrame(rows).to_csv("data/labels.csv", index=False)
    return preprocess_images, {"labels": "labels.csv", "split": "part", "weight": "w", "path": "name", "val_size": 0}


def masks():
    mask_folders("data", 14, classes=2)
    write("data/masks/6.png", "damaged")
    return preprocess_masks, {}


def coco():
    file = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "box"}]}
    for number in range(12):
        save(f"data/{number}.png", discs(number)[0])
        outline = [[2, 2, 9 + number, 2, 9 + number, 1e9 if number == 7 else 20]]
        file["images"].append({"id": number, "file_name": f"{number}.png"})
        file["annotations"].append({"image_id": number, "category_id": 1, "segmentation": outline})
    write("data/coco.json", json.dumps(file))
    return preprocess_masks, {"labels": ""}


def voc():
    root = mask_folders("data/VOC2012")
    (root / "images").rename(root / "JPEGImages")
    (root / "masks").rename(root / "SegmentationClass")
    write(root / "class_names.txt", "_background_\ndisc")
    for name, numbers in {"train": range(9), "val": range(9, 12)}.items():
        write(root / f"ImageSets/Segmentation/{name}.txt", "\n".join(map(str, numbers)))
    return preprocess_masks, {}


def audio():
    sound_folders("data", 8, ["a4", "rising"])
    write("data/a4/empty.wav", "")
    return preprocess_audio, {}


def arrays():
    rows = pd.read_csv(manifest := tones("data", 30, np.transpose))
    rows.loc[:5, "label"] = None
    rows.to_csv(manifest, index=False)
    return preprocess_arrays, {"content": "spectrogram", "length": 26}


@pytest.mark.parametrize("make", [images, deep_images_in_a_table, masks, coco, voc, audio, arrays])
def test_blocks_engines_and_buckets_give_the_dataset_of_one_block(make, small_blocks, bucket, monkeypatch):
    component, settings = make()

    def made(name, data, **more):
        labels = {"labels": data / settings["labels"]} if "labels" in settings else {}
        component(data, Path(name), **settings | labels | more)
        return contents(name)

    monkeypatch.setattr(blocks, "_FEWEST_FILES", 100)
    whole = made("whole", Path("data"))
    small_blocks()
    local = made("local", Path("data"))
    assert made("ray", Path("data"), engine="ray") == local
    assert made("remote", bucket(), engine="ray", shards="apart") == local
    key = "image" if "image" in whole["manifest"] else "array"
    for name in ("mean", "std"):  # whose sums are added up in another order
        assert local["manifest"][key].pop(name) == pytest.approx(whole["manifest"][key].pop(name), rel=1e-12)
    assert local == whole
    one, many = load_dataset("whole"), load_dataset("remote")
    assert len(many["train"].shards.listed) > 1 and not one["train"].shards

    kind, test = kind_of("whole"), many["test"]
    assert kind.picture(test, len(test) - 1).tobytes() == kind.picture(one["test"], len(test) - 1).tobytes()
    for batch, wanted in zip(kind.raw_batches(test), kind.raw_batches(one["test"]), strict=True):
        np.testing.assert_equal(batch, wanted)
    assert "features" not in vars(test)  # which would be a joined copy


def kind_of(dataset):
    info = load_dataset(dataset).info
    return plugins.load("kinds", info.kind, "")(info)


@pytest.mark.parametrize(("make", "name"), [(images, "red/5.png"), (images, "green/4"), (masks, "masks/3.png")])
def test_a_file_that_cannot_be_fetched_is_not_skipped(make, name, small_blocks, bucket, monkeypatch):
    component, read = make()[0], S3Store.read

    def failing(store, entry, *span):
        if entry.key.endswith(name):
            raise HeadraceError("the connection failed")
        return read(store, entry, *span)

    monkeypatch.setattr(S3Store, "read", failing), small_blocks()
    with pytest.raises(HeadraceError, match=r"^the connection failed"):
        component(bucket(), Path("dataset"), engine="ray", max_unusable=0.5)


def test_a_file_that_a_node_does_not_see_is_not_skipped(monkeypatch):
    class Blind(Scattered):
        def _map(self, work, blocks):
            if blocks:
                Path("data/red/5.png").unlink(missing_ok=True)
            return super()._map(work, blocks)

    monkeypatch.setattr("headrace.engines.opening.on_ray", lambda shared: nullcontext(Blind()))
    with pytest.raises(HeadraceError, match=r"cannot read .*5.png: No such file"):
        preprocess_images(colour_folders("data", 10), Path("dataset"), size=8, engine="ray")


class Echo:
    """In place of a model: its answers tell its inputs apart."""

    def __init__(self, kind):
        self.label = kind.label

    def predict_batches(self, batches):
        for batch in batches:
            cells = next(iter(batch.values()))
            if self.label.task == "segmentation":
                yield {"mask_png": [encoded(Image.new("L", (len(each) % 97 + 1, 2), 1), "PNG") for each in cells]}
                continue
            chance = (
                np.array([len(each) if isinstance(each, bytes) else np.nansum(each[:900]) for each in cells]) % 97 / 97
            )
            chances = np.zeros((len(cells), len(self.label.classes)), np.float32)
            chances[:, 0], chances[:, 1] = chance.round(2), 1 - chance.round(2)
            chosen = chances.argmax(axis=1)
            yield {"probabilities": chances, "class": chosen, "label": np.array(self.label.classes)[chosen]}


@pytest.fixture
def echoing(monkeypatch):
    def use(make):
        component, settings = make()
        component(Path("data"), Path("dataset"), **settings)
        kind = kind_of("dataset")
        work = import_module("headrace.components.predict.work")
        monkeypatch.setattr(work, "load_model", lambda _: SimpleNamespace(kind=kind))
        monkeypatch.setattr(work, "shared", lambda *_: nullcontext(Echo(kind)))
        for damaged in ("red/3.png", "a4/empty.wav"):
            Path("data", damaged).unlink(missing_ok=True)

    return use


def stored(folder):
    return {name: file.read_bytes() for name, file in files_in(as_path(folder)).items()}


@pytest.mark.parametrize("make", [images, masks, audio, arrays])
def test_predictions_in_blocks_are_those_of_one(make, echoing, small_blocks, bucket, said):
    echoing(make)
    if make is masks:
        shutil.copy("data/images/0.png", "data/images/9.jpg")
    if make is audio:
        import soundfile

        for name in ("a4/0", "rising/99"):
            soundfile.write(f"data/{name}.wav", np.ones(20_000) / 9, 4_000)

    def predicted(name, data=Path("data"), **settings):
        said.clear(), Path(f"{name}-masks").mkdir()
        keep = ["speaker"] if make is arrays else []
        predict(Path("model"), data, Path(name), Path(f"{name}-masks"), keep, **settings)
        warnings = [re.sub(r"\S*data/", "", line) for line in said if line.startswith("warning")]
        return Path(name).read_text(), stored(f"{name}-masks"), warnings

    whole = predicted("whole")
    rows = pd.read_csv("whole")
    assert rows.filter(regex="^pr").value_counts().size > 5 and len(whole[2]) == 2 * (make is audio)
    assert sorted(whole[1]) == (sorted(rows["prediction"]) if make is masks else [])
    small_blocks()
    assert predicted("local") == predicted("ray", engine="ray") == whole
    remote = bucket()
    assert predicted("remote", remote, engine="ray") == whole
    predicted("listed", remote, engine="ray", shards="s3://files/parts")
    parts = [as_path(each) for each in pd.read_csv("listed")["file"]]
    assert len(parts) > 2 and pd.concat([pd.read_csv(each.open()) for each in parts], ignore_index=True).equals(rows)
    if make is masks:
        assert stored(parts[0].parent / "masks") == whole[1]
        with within(Context(outputs={"masks": Path("published-masks")}, buckets={"masks": "s3://files/masks"})):
            predicted("published", engine="ray")
        assert stored("s3://files/masks") == whole[1]


def test_masks_on_a_nodes_own_disk_fail_the_step(echoing, monkeypatch):
    class Apart(Scattered):
        def _map(self, work, blocks):
            yield from super()._map(work, blocks)
            shutil.rmtree("masks", ignore_errors=True)

    echoing(masks)
    monkeypatch.setattr("headrace.engines.opening.on_ray", lambda shared: nullcontext(Apart()))
    with pytest.raises(HeadraceError, match=r"the nodes wrote 14 masks to a .* that this step cannot see"):
        predict(Path("model"), Path("data"), Path("out.csv"), Path("masks"), engine="ray")


def test_a_manifest_in_a_bucket_names_its_bad_rows(small_blocks, bucket):
    manifest = tones("data", 12)
    manifest.write_text(manifest.read_text().replace("clips/7", "../7").replace("clips/8.npy", "./clips\\8"))
    Path("data/clips/2.npy").unlink(), write("data/clips/9.npy", "text"), small_blocks()
    with pytest.raises(HeadraceError, match=r"^3 arrays.*row 3\): it does not exist.*row 8\): it lies outside.*row 10"):
        preprocess_arrays(bucket() / "manifest.csv", Path("dataset"), engine="ray")


def test_a_block_carries_only_its_own_tags():
    rows = pl.DataFrame({"tags": [[f"a tag with the number {at}"] for at in range(20_000)], "*": 1})
    number, own = blocks.numbered_blocks(1, rows, first=10)[1]
    assert number == 11 and own.equals(rows[len(own) : 2 * len(own)]) and len(pickle.dumps(own)) < 20_000
