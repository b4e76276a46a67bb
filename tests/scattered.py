"""An engine as unkind as a cluster, without one: work and results are pickled, and blocks run backwards and twice."""

import pickle
import uuid
from contextlib import nullcontext

import cloudpickle

from headrace.engines.content import unwrap, wrap, wrap_in_packs
from headrace.engines.engine import Engine
from headrace.errors import HeadraceError


class Scattered(Engine):
    is_local = False

    def reachable(self, place):
        return place.absolute() if hasattr(place, "absolute") else place

    def _map(self, work, blocks):
        work, packs, done = wrap(work), {}, []

        def run(block):
            block = wrap(block)
            packs.update(work.packs | block.packs)
            try:
                result = unwrap(work.pickled, work.packs)(unwrap(block.pickled, block.packs))
            except HeadraceError as error:
                result = error
            message = wrap_in_packs(result, uuid.uuid4().hex)
            packs.update({name: [bytes(content.read()) for content in pack] for name, pack in message.packs.items()})
            return message.pickled

        for block in reversed(blocks):
            done.append(run(block))
        if blocks:
            run(blocks[0])
        for pickled in reversed(done):
            result = unwrap(pickled, packs)
            if isinstance(result, HeadraceError):
                raise result
            yield result

    def reduce(self, work, blocks, merge, text=""):
        merge = cloudpickle.dumps(merge)
        return super().reduce(work, blocks, pickle.loads(merge), text)


def in_place_of_ray(monkeypatch):
    monkeypatch.setattr("headrace.engines.opening.on_ray", lambda shared: nullcontext(Scattered()))


def contents(path):
    """All that a dataset holds, however it is sharded."""
    from headrace import load_dataset

    dataset = load_dataset(path)
    found = {"manifest": {key: each for key, each in dataset.manifest.items() if key not in ("files", "version")}}
    for name in ("train", "validation", "test"):
        split = dataset[name]
        names = {file.stem for file in split.folder.glob("*.npy")}
        names |= {each for shard in split.shards.listed for each in shard.arrays} if split.shards else set()
        for array in names - {"marks"}:
            if f"{array}_ends" in names:
                found[name, array] = list(split.blobs(array))
            elif not array.endswith("_ends"):
                found[name, array] = split.array(array).shape, split.array(array).tobytes()
        if "marks" in names:
            found[name, "marks"] = [b"".join(map(bytes, rows)) for rows in zip(*split.parts("marks"), strict=True)]
        if name != "train":
            found[name, "rows"] = split.rows().write_csv()
        if (profile := split.folder / "profile.json").is_file():
            found["profile"] = profile.read_text()
    return found
