"""Write made-up images of bright discs to cells/images, and their masks to cells/masks."""

from pathlib import Path

import numpy as np
from PIL import Image

random = np.random.default_rng(0)
rows, columns = np.indices((48, 48))
for number in range(80):
    mask = np.zeros((48, 48), np.uint8)
    for row, column in random.integers(6, 42, (3, 2)):
        mask[np.hypot(rows - row, columns - column) < random.uniform(4, 8)] = 1
    image = random.normal(70 + 90 * mask, 25).clip(0, 255).astype(np.uint8)
    for folder, pixels in (("images", image), ("masks", mask)):
        Path("cells", folder).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(f"cells/{folder}/{number}.png")
