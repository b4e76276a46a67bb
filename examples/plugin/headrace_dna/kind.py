"""The kind: its manifest, and its raw input."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from headrace.extensions import DatasetManifest, Kind, Split, TensorInfo
from headrace_dna.fasta import read_fasta

_BATCH = 512


class DnaManifest(DatasetManifest):
    length: int  # sequences are padded or cut to it


class DnaKind(Kind[DnaManifest]):
    manifest_type = DnaManifest
    activity = "Classifying sequences by"

    def encoding(self) -> Any:
        from headrace_dna.encoding import DnaEncoding

        return DnaEncoding(self)

    def inputs(self) -> list[TensorInfo]:
        return [TensorInfo(name="sequence", dtype="string", shape=[None])]

    def raw_batches(self, split: Split) -> Iterator[dict[str, Any]]:
        return self.feed(split.rows(["sequence"]).to_series().to_list())

    def feed(self, data: Any) -> Iterator[dict[str, Any]]:
        """From a FASTA file, or a list of sequences."""
        is_file = isinstance(data, str | os.PathLike)
        sequences = [sequence for _, sequence in read_fasta(Path(data))] if is_file else list(data)
        for start in range(0, len(sequences), _BATCH):
            yield {"sequence": sequences[start : start + _BATCH]}
