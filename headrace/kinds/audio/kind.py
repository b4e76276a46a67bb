"""The kind audio: files or waveforms go in, and a class, tags or a number come out."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from headrace.datasets.dataset import Split
from headrace.formats.npy import fit_length
from headrace.formats.sounds import resampled
from headrace.kinds.arrays.kind import array_picture
from headrace.kinds.audio.mel import AudioManifest
from headrace.kinds.audio.raw_input import SOUNDS, UnusualSounds, hear, sent_waveforms, waveforms
from headrace.kinds.encoding import Encoding
from headrace.kinds.files.blocks import FileReader
from headrace.kinds.files.kind import FolderKind
from headrace.kinds.kind import Batch, Predictor, TensorInfo, require_unchanged
from headrace.kinds.request import Request
from headrace.storage.paths import AnyPath
from headrace.tasks.outcome import Outputs

_SAMPLES_IN_A_BATCH = 2_000_000


class AudioKind(FolderKind[AudioManifest]):
    """Sounds, whose model takes mono samples at one rate."""

    manifest_type = AudioManifest
    file_type = SOUNDS

    def encoded_as(self, other: AudioManifest) -> dict[str, Any]:
        mel = self.info.mel
        require_unchanged("`sample_rate`", other.mel.sample_rate, mel.sample_rate)
        require_unchanged("`bands`", other.mel.bands, mel.bands)
        require_unchanged("highest frequency", other.mel.highest, mel.highest)
        return {"array": self.info.array.with_encoding_of(other.array)}

    def encoding(self) -> Encoding[AudioManifest]:
        from headrace.kinds.audio.encoding import AudioEncoding

        return AudioEncoding(self)

    @property
    def most_in_a_batch(self) -> int:
        return min(max(1, _SAMPLES_IN_A_BATCH // self.info.mel.samples), super().most_in_a_batch)

    def inputs(self) -> list[TensorInfo]:
        description = f"mono samples from -1 to 1, at {self.info.mel.sample_rate} Hz"
        return [TensorInfo(name="waveform", type=description, dtype="float32", shape=[None, None], missing="NaN")]

    def raw_batches(self, split: Split) -> Iterator[Batch]:
        """The split may be another dataset's, at another rate."""
        mel = self.info.mel
        stored = zip(split.blobs("waveforms"), split.array("rates").tolist(), strict=True)
        sounds = (resampled(np.frombuffer(content, np.float32), rate, mel.sample_rate) for content, rate in stored)
        batches = self.in_batches(samples[: mel.samples] for samples in sounds)
        return ({"waveform": _padded(batch)} for batch in batches)

    def feed(self, data: Any) -> Iterator[Batch]:
        for batch in self.in_batches(waveforms(data, self.info.mel)):
            names, sounds = zip(*batch, strict=True)
            yield {"waveform": _padded(sounds), "+file": np.array(names, object)}

    def new_input_log(self) -> UnusualSounds:
        return UnusualSounds(self.info.mel)

    def predict_files(
        self, model: Predictor, reader: FileReader, files: list[AnyPath]
    ) -> tuple[Iterator[Outputs], UnusualSounds]:
        log = self.new_input_log()

        def hear_file(source: Path | bytes, file: AnyPath) -> tuple[np.ndarray, UnusualSounds]:
            return hear(source, str(file), str(file), self.info.mel)

        def sounds() -> Iterator[np.ndarray]:
            for samples, unusual in reader.map(hear_file, files, files):
                log.add(unusual)
                yield samples

        return model.predict_batches({"waveform": _padded(batch)} for batch in self.in_batches(sounds())), log

    def request_batches(self, request: Request) -> Iterator[Batch]:
        """All have one length, so that those of several requests fit in one batch."""
        mel = self.info.mel
        for batch in self.in_batches(sent_waveforms(request.field("waveform", "audio"), mel)):
            yield {"waveform": np.stack([fit_length(samples, 0, mel.samples) for _, samples in batch])}

    def picture(self, split: Split, at: int) -> Image.Image:
        return array_picture(split, at, time_axis=0)


def _padded(sounds: Sequence[np.ndarray]) -> np.ndarray:
    """Stack sounds, with NaN after those that are shorter than the longest."""
    longest = max(map(len, sounds))
    return np.stack([fit_length(samples, 0, longest) for samples in sounds])
