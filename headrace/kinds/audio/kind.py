"""Sounds: files or waveforms in, a class, tags or a number out."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from PIL import Image

from headrace.datasets.dataset import Split
from headrace.datasets.marks import name_marks
from headrace.errors import HeadraceError
from headrace.formats.npy import fit_length
from headrace.formats.sounds import resampled
from headrace.formats.tables.parts import Part, TableOutput
from headrace.kinds.arrays.kind import ArraysManifest, array_picture
from headrace.kinds.audio.mel import Mel
from headrace.kinds.audio.raw_input import SOUNDS, Unheard, hear, sent_waveforms, waveforms
from headrace.kinds.files.blocks import Reader, map_blocks, numbered
from headrace.kinds.files.folders import path_text
from headrace.kinds.kind import Batch, Identity, Kind, Predictor, PredictRequest, TensorInfo, require_unchanged
from headrace.kinds.request import Request
from headrace.storage.places import Place

if TYPE_CHECKING:
    from headrace.kinds.encoding import Encoding

_SERVING_SAMPLES = 2_000_000


class AudioManifest(ArraysManifest):
    mel: Mel


class AudioKind(Kind[AudioManifest]):
    manifest_type = AudioManifest

    def identity_as(self, other: AudioManifest, split: Split) -> Identity:
        return Identity(split.array("keys"), name_marks(self.file_names(split)))

    def encoded_as(self, other: AudioManifest) -> dict[str, Any]:
        for name, what in (("sample_rate", "`sample_rate`"), ("bands", "`bands`"), ("highest", "highest frequency")):
            require_unchanged(what, getattr(other.mel, name), getattr(self.info.mel, name))
        return {"array": self.info.array.with_encoding_of(other.array)}

    def encoding(self) -> "Encoding[AudioManifest]":
        from headrace.kinds.audio.encoding import AudioEncoding

        return AudioEncoding(self)

    def inputs(self) -> list[TensorInfo]:
        what = f"mono samples from -1 to 1, at {self.info.mel.sample_rate} Hz"
        return [TensorInfo(name="waveform", type=what, dtype="float32", shape=[None, None], missing="NaN")]

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        """The split may be another dataset's, at another rate."""
        kept, mel = zip(split.blobs("waveforms"), split.array("rates").tolist(), strict=True), self.info.mel
        sounds = (resampled(np.frombuffer(each, np.float32), rate, mel.sample_rate) for each, rate in kept)
        return ({"waveform": each["waveform"]} for each in self._batched(("", each[: mel.samples]) for each in sounds))

    def feed(self, data: Any) -> Iterator[Batch]:
        return self._batched(waveforms(data, self.info.mel))

    @property
    def most_in_a_batch(self) -> int:
        return min(max(1, _SERVING_SAMPLES // self.info.mel.samples), super().most_in_a_batch)

    def request_batches(self, request: Request) -> Iterator[Batch]:
        """All of one length, so that those of several requests fit in one batch."""
        mel = self.info.mel
        for batch in self.in_batches(sent_waveforms(request.field("waveform", "audio"), mel)):
            yield {"waveform": np.stack([fit_length(samples, 0, mel.samples) for _, samples in batch])}

    def _batched(self, sounds: Iterable[tuple[str, np.ndarray]]) -> Iterator[Batch]:
        for batch in self.in_batches(sounds):
            names, samples = zip(*batch, strict=True)
            longest = max(map(len, samples))
            yield {
                "waveform": np.stack([fit_length(each, 0, longest) for each in samples]),
                "+file": np.array(names, object),
            }

    def write_predictions(self, model: Predictor, request: PredictRequest, output: TableOutput, future: bool) -> None:
        if future:
            self.future(model, request)  # which refuses
        if request.keep:
            raise HeadraceError("`keep` names columns, and sounds have none. Each row has its file's name.")
        files, parts, mel = SOUNDS.find(request.data, output.engine), output.parts, self.info.mel

        def predict(reader: Reader, block: tuple[int, list[str], list[Place]]) -> tuple[Part, Unheard]:
            (number, names, own), unheard = block, Unheard()

            def sounds() -> Iterator[tuple[str, np.ndarray]]:
                for samples, lost in reader.map(lambda source, name: hear(source, name, name, mel), own, map(str, own)):
                    unheard.add(lost)
                    yield "", samples

            found = pl.concat(map(self.task.columns, model.predict_batches(self._batched(sounds()))))
            return parts.write(number, [pl.DataFrame({"file": names}).hstack(found)]), unheard

        blocks, total = numbered(self.most_in_a_batch, list(map(path_text, files)), list(files.values())), Unheard()
        for part, unheard in map_blocks(output.engine, predict, blocks, "predicting"):
            output.add(part)
            total.add(unheard)
        total.warn(mel)

    def file_names(self, split: Split) -> pl.Series:
        return split.rows(["file"]).to_series()

    def picture(self, split: Split, at: int) -> Image.Image:
        return array_picture(split.gather(np.array([at]))[0][0])
