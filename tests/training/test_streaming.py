"""`stream`: each worker's share of a sharded dataset, and the default beside it."""

import io
import json
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from pictures import colour_folders, mask_folders
from training_runs import weights

from headrace import HeadraceError, load_dataset, load_model
from headrace.components import preprocess_images, preprocess_masks, preprocess_series, preprocess_table, train
from headrace.datasets.dataset import Shards
from headrace.errors import Stopped
from headrace.formats.tables import text
from headrace.kinds.kind import kind_of
from headrace.models.settings import Settings
from headrace.training import streamed_split
from headrace.training.streamed_split import streamed

pytestmark = pytest.mark.usefixtures("tf")
ROWS, CLASSES = 6_001, 4


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """Sorted by class, in one file and as shards."""
    folder, random = tmp_path_factory.mktemp("streaming"), np.random.default_rng(0)
    kinds = np.arange(ROWS) * CLASSES // ROWS
    columns = {"a": kinds + random.normal(0, 0.2, ROWS), "b": random.random(ROWS), "weight": random.random(ROWS) * 5}
    pd.DataFrame({**columns, "kind": [f"k{each}" for each in kinds]}).to_csv(folder / "t.csv", index=False)
    preprocess_table(folder / "t.csv", folder / "whole", "kind", weight="weight")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(text, "BLOCK_BYTES", 50_000)
        patch.setattr(text, "_SAMPLE_BYTES", 4_000)
        preprocess_table(folder / "t.csv", folder / "sharded", "kind", weight="weight")
    assert len(load_dataset(folder / "sharded")["train"].shards.listed) > 4
    return folder


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(streamed_split, "_CHUNK_BYTES", (300, 300))
    monkeypatch.setattr(streamed_split, "_WINDOW_CHUNKS", (16, 16))
    monkeypatch.setattr("headrace.training.input._MAX_STEPS_PER_BLOCK", 3)


@pytest.fixture
def fetched(monkeypatch):
    """The sizes of all reads of features, from shards that count as a bucket's."""
    sizes, read = [], Shards.read

    def counted(self, file, start, length):
        sizes.extend([length] * file.endswith("features.npy"))
        return read(self, file, start, length)

    monkeypatch.setattr(Shards, "read", counted)
    monkeypatch.setattr(Shards, "is_remote", True)
    return sizes


@contextmanager
def blocks_of(folder, workers, batch_size=50, split="train", seed=1, **how):
    from headrace.training.input import StreamedBlocks

    with streamed(load_dataset(folder), workers) as dataset:
        yield StreamedBlocks(dataset[split], kind_of(dataset.info).task.examples, batch_size, seed, **how)


def batches(blocks, replicas, epoch=0, own=None):
    """Of each global batch: the features, labels, weights and draws of its real examples."""
    numbers = range(epoch * blocks.blocks_per_epoch, (epoch + 1) * blocks.blocks_per_epoch)
    shares = [[blocks.share(block, replica, replicas) for block in numbers] for replica in own or range(replicas)]
    found = []
    for block in zip(*shares, strict=True):
        parts = [np.concatenate(each, axis=1) for each in zip(*block, strict=True)]
        found += [[each[step][real > 0] for each in parts] for step, real in enumerate(parts[2]) if real.any()]
    return found


def as_rows(*arrays):
    return sorted(map(tuple, np.hstack([np.reshape(each, (len(each), -1)) for each in arrays]).tolist()))


def joined(found):
    return [np.concatenate(each) for each in zip(*found, strict=True)]


@pytest.mark.parametrize(("workers", "devices", "batch_size"), [(1, 1, 50), (2, 1, 211), (3, 2, 50), (5, 1, 3)])
def test_each_epoch_holds_every_example_once_with_its_weight(stored, workers, devices, batch_size):
    name = "validation" if batch_size < 10 else "train"
    split = load_dataset(stored / "whole")[name]
    with blocks_of(stored / "sharded", workers, batch_size, name, draws=2) as blocks:
        first, second = (batches(blocks, workers * devices, epoch) for epoch in (0, 1))
        sizes = np.concatenate([blocks.batch_sizes(block) for block in range(blocks.blocks_per_epoch)])
    expected = as_rows(split.features, split.labels, split.weights / split.weights.mean())
    for epoch in (first, second):
        assert [len(each[0]) for each in epoch] == sizes[sizes > 0].tolist()
        np.testing.assert_allclose(as_rows(*joined(epoch)[:3]), expected, rtol=1e-5)
    assert as_rows(first[0][0]) != as_rows(second[0][0])
    draws = joined(first + second)[3]
    assert len(set(as_rows(draws))) == len(draws) and draws.mean() == pytest.approx(0.5, abs=0.03)


def test_a_worker_may_have_no_examples(stored):
    split = load_dataset(stored / "whole")["validation"]
    workers = len(split) + 2
    with blocks_of(stored / "sharded", workers, workers, "validation") as blocks:
        shares = [blocks.share(0, worker, workers) for worker in (0, workers - 1)]
    assert [(each.shape, each.dtype) for each in shares[0]] == [(each.shape, each.dtype) for each in shares[1]]
    assert shares[0][2].all() and not shares[1][2].any()


def test_batches_depend_on_the_seed_and_not_on_devices_shards_or_where_it_starts(stored):
    def second_epoch(name, devices, seed=1, from_the_start=False):
        with blocks_of(stored / name, 2, seed=seed, draws=1) as blocks:
            from_the_start and batches(blocks, 2 * devices)
            return [as_rows(each[0], each[3]) for each in batches(blocks, 2 * devices, epoch=1)]

    usual = second_epoch("sharded", 1, from_the_start=True)
    assert usual == second_epoch("sharded", 3) == second_epoch("whole", 1) != second_epoch("sharded", 1, seed=2)


def test_every_batch_mixes_the_classes_of_sorted_input(stored):
    assert (np.diff(load_dataset(stored / "sharded")["train"].labels) >= 0).all()
    with blocks_of(stored / "sharded", 2, 200) as blocks:
        shares = [np.bincount(each[1], minlength=CLASSES) / len(each[1]) for each in batches(blocks, 2)[:-1]]
    assert np.abs(np.array(shares) - 1 / CLASSES).max() < 0.12


def test_an_unshuffled_split_keeps_its_order_on_one_worker(stored):
    with blocks_of(stored / "sharded", 1, shuffle=False) as blocks:
        np.testing.assert_array_equal(joined(batches(blocks, 1))[0], load_dataset(stored / "whole")["train"].features)


def test_a_worker_starts_early_and_fetches_its_half_once(stored, fetched):
    whole = load_dataset(stored / "whole")["train"].features.nbytes
    with blocks_of(stored / "sharded", 2) as blocks:
        blocks.share(0, 1, 2)
        assert sum(fetched) < 0.15 * whole
        for epoch in range(3):
            batches(blocks, 2, epoch, own=[1])
    assert sum(fetched) == pytest.approx(whole / 2, rel=0.02)


def test_what_the_cache_has_no_room_for_is_fetched_again(stored, fetched, monkeypatch):
    whole = load_dataset(stored / "whole")["train"].features
    monkeypatch.setenv(streamed_split.LIMIT_VARIABLE, "0.0001")
    with blocks_of(stored / "sharded", 1) as blocks:
        for epoch in range(2):
            assert as_rows(joined(batches(blocks, 1, epoch))[0]) == as_rows(whole)
    assert 1.2 < sum(fetched) / whole.nbytes < 1.8
    monkeypatch.setenv(streamed_split.LIMIT_VARIABLE, "lots")
    with pytest.raises(HeadraceError, match="must be a number of gigabytes"):
        streamed_split.ChunkCache(io.BytesIO())


def test_caches_on_one_disk_leave_half_of_it_free(monkeypatch):
    caches = []
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=20_000 - sum(each.size for each in caches)))
    with tempfile.TemporaryFile() as one, tempfile.TemporaryFile() as other:
        caches += [streamed_split.ChunkCache(one), streamed_split.ChunkCache(other)]
        for number in [*range(20)] * 2:
            for cache in caches:
                assert (cache.get(number, lambda at=number: {"a": np.full(100, at)})["a"] == number).all()
    assert 9_000 < sum(each.size for each in caches) <= 10_000


@pytest.mark.parametrize("known", [[], ["price"]])
def test_a_series_streams_the_windows_that_it_has_whole(known):
    random, days = np.random.default_rng(0), pd.date_range("2020-01-01", periods=400)
    columns = {"day": np.tile(days, 3), "shop": np.repeat(list("abc"), 400), "price": random.random(1_200)}
    pd.DataFrame({**columns, "sales": random.random(1_200) * np.repeat([1, 5, 9], 400)}).to_csv("s.csv", index=False)
    window = {"lookback": 5, "horizon": 2, "known": known}
    preprocess_series(Path("s.csv"), Path("series"), "sales", time=["day"], group="shop", shards="apart", **window)
    dataset = load_dataset("series")
    examples = kind_of(dataset.info).task.examples(dataset["train"])
    with blocks_of("series", 2) as blocks:
        assert as_rows(*joined(batches(blocks, 2))[:2]) == as_rows(*examples.gather(np.arange(len(examples))))


@pytest.mark.parametrize(
    ("preprocess", "make"), [(preprocess_images, colour_folders), (preprocess_masks, mask_folders)]
)
def test_pictures_stream_with_their_labels_and_a_lack_of_shards_is_said(preprocess, make, said):
    preprocess(Path(make("data")), Path("dataset"), size=16)
    split = load_dataset("dataset")["train"]
    with blocks_of("dataset", 2, 4) as blocks:
        assert as_rows(*joined(batches(blocks, 2))[:2]) == as_rows(split.features, split.labels)
    assert any("the dataset has no shards" in line for line in said)


def test_by_default_shards_give_the_model_of_one_file(stored):
    for name in ("whole", "sharded"):
        train(stored / name, Path(name), epochs=1)
    np.testing.assert_array_equal(weights("whole"), weights("sharded"))
    assert Path("whole/marks.npy").read_bytes() == Path("sharded/marks.npy").read_bytes()
    assert "stream" not in load_model("sharded").manifest["training"]["settings"]


def test_a_stopped_stream_ends_with_the_weights_of_an_undisturbed_one(stored, monkeypatch, said):
    from headrace.training.checkpoints import Checkpoints

    settings = {"epochs": 2, "batch_size": 100, "stream": True, "checkpoint_seconds": 0}
    assert train(stored / "sharded", Path("calm"), **settings).validation["accuracy"] > 0.9
    save = Checkpoints.save_if_due

    def stop_in_the_second_epoch(self, state, variables):
        self._stop_asked = bool(state.history.epochs and state.totals)
        save(self, state, variables)

    monkeypatch.setattr("headrace.models.network.earlier.context", lambda: SimpleNamespace(checkpoints=Path("saved")))
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(Checkpoints, "save_if_due", stop_in_the_second_epoch)
        train(stored / "sharded", Path("resumed"), **settings)
    train(stored / "sharded", Path("resumed"), **settings)
    assert any("going on from a checkpoint" in line for line in said)
    np.testing.assert_array_equal(weights("resumed"), weights("calm"))


def test_only_a_stream_s_checkpoints_belong_to_a_number_of_workers(monkeypatch):
    def identities():
        return [replace(Settings(), stream=stream).checkpoint_identity([]) for stream in (False, True)]

    alone = identities()
    config = {"cluster": {"worker": ["127.0.0.1:1", "127.0.0.1:2"]}, "task": {"type": "worker", "index": 0}}
    monkeypatch.setenv("TF_CONFIG", json.dumps(config))
    assert identities()[0] == alone[0] and len({*alone, *identities()}) == 3


def test_a_shard_that_is_lost_in_mid_stream_is_named(stored):
    shutil.copytree(stored / "sharded", "damaged")
    next(Path("damaged/train").glob("00003-*/features.npy")).unlink()
    with pytest.raises(HeadraceError, match=r"00003-\w+/features.npy is gone or cut short"):
        train(Path("damaged"), Path("model"), stream=True)


@pytest.mark.parametrize("settings", [{"algorithm": "trees"}, {"algorithm": "auto"}, {"start_from": Path("earlier")}])
def test_what_cannot_stream_is_refused(stored, settings):
    with pytest.raises(HeadraceError, match=r"`stream` (is for a network|does not work with `start_from`)"):
        train(stored / "sharded", Path("model"), stream=True, **settings)
