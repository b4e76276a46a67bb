"""Reading FASTA files, and the stored form of a sequence."""

from pathlib import Path

import numpy as np

from headrace import HeadraceError

BASES = "ACGT"  # stored as 1 to 4. Zero is padding, or a base that is not known


def read_fasta(path: Path) -> list[tuple[str, str]]:
    """Each record's header and sequence."""
    before, *records = ("\n" + path.read_text(encoding="utf-8-sig")).split("\n>")
    if before.strip() or not records:
        raise HeadraceError(f"{path.name} is not a FASTA file: it must start with a line such as '>name class'.")
    parts = (record.partition("\n") for record in records)
    return [(header.strip(), "".join(sequence.split()).upper()) for header, _, sequence in parts]


def as_codes(sequences: list[str], length: int) -> np.ndarray:
    padded = (sequence[:length].ljust(length) for sequence in sequences)
    return np.array([[BASES.find(base) + 1 for base in sequence] for sequence in padded], np.uint8)
