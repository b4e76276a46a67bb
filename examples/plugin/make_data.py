"""Write genes.fasta: made-up sequences, of which the promoters hold the motif TATAAT."""

import random
from pathlib import Path

draw, records = random.Random(0), []
for number in range(1_000):
    sequence = "".join(draw.choices("ACGT", k=draw.randint(40, 60)))
    if number % 2:
        at = draw.randrange(len(sequence) - 6)
        sequence = sequence[:at] + "TATAAT" + sequence[at + 6 :]
    records.append(f">gene{number} {'promoter' if number % 2 else 'other'}\n{sequence}\n")
Path("genes.fasta").write_text("".join(records))
