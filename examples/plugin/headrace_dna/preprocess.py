"""The component that writes a dataset of this kind."""

from headrace import Dataset, File, HeadraceError, Input, Output, component


@component
def preprocess_dna(data: Input[File], dataset: Output[Dataset], seed: int = 0) -> None:
    """Read a FASTA file whose headers end in a class, and split it.

    Args:
        data: Records with headers such as '>gene17 promoter'.
        seed: Chooses the split.
    """
    import numpy as np
    import polars as pl

    from headrace.extensions import (
        TRAIN,
        DatasetWriter,
        Label,
        Shares,
        SplitRule,
        check_split,
        hash_texts,
        split_by_key,
    )
    from headrace_dna.fasta import as_codes, read_fasta
    from headrace_dna.kind import DnaManifest

    records = read_fasta(data)
    if lacking := [header for header, _ in records if len(header.split()) < 2]:
        raise HeadraceError(f"the header '>{lacking[0]}' has no class after its name.")
    sequences = [sequence for _, sequence in records]
    classes, labels = np.unique([header.split()[-1] for header, _ in records], return_inverse=True)
    labels, keys, shares = labels.astype(np.int32), hash_texts(sequences), Shares(test=0.2, validation=0.1)
    splits = split_by_key(keys, shares, seed, labels)
    check_split(splits, shares, data.name, classes.tolist(), labels)

    length = max(len(sequence) for sequence, split in zip(sequences, splits, strict=True) if split == TRAIN)
    arrays = {"features": as_codes(sequences, length), "labels": labels, "keys": keys}
    rows = pl.DataFrame({"sequence": sequences, "length": [len(each) for each in sequences]})
    with DatasetWriter(dataset) as writer:
        writer.add(splits, {**arrays, "source_rows": np.arange(len(records))}, rows)
        manifest = DnaManifest(
            kind="dna",
            shapes=writer.shapes([length], []),
            label=Label("class", "classification", classes.tolist()).fitted(labels[splits == TRAIN]),
            split=SplitRule(by="key", seed=seed),
            columns=rows.columns,
            warnings=[],
            length=length,
        )
        writer.finish(manifest)
