import subprocess
import sys

import pytest
from helpers import write

# The features are a sparse file of 2 GB.
SCRIPT = """
from pathlib import Path
import headrace.components.preload, numpy as np
from headrace.extensions import Split
from headrace.training.devices import make_strategy
from headrace.training.input import BatchBlocks

rows = 8_000
np.lib.format.open_memmap("features.npy", "w+", np.uint8, (rows, 512, 512))
np.save("labels.npy", np.arange(rows))
strategy, _ = make_strategy("1")

def private_bytes():
    return 1024 * int(next(line for line in open("/proc/self/status") if line.startswith("RssAnon")).split()[1])

blocks, before = BatchBlocks(Split(Path()), 16, seed=0), private_bytes()
order, most = [], 0
with blocks.distribute(strategy) as iterator:
    for _ in range(blocks.blocks_per_epoch):
        ((_, labels, weights, _),) = strategy.experimental_local_results(next(iterator))
        order += labels.numpy()[weights.numpy() > 0].tolist()
        most = max(most, private_bytes() - before)
del iterator  # hangs if a gather is still under way
assert sorted(order) == list(range(rows))
assert abs(np.corrcoef(order, range(rows))[0, 1]) < 0.05 and np.ptp(order[:64]) > rows * 0.8
assert most < 400e6, most
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads memory use from /proc")
def test_a_large_dataset_streams_fully_shuffled_without_being_loaded():
    subprocess.run([sys.executable, write("script.py", SCRIPT)], check=True, timeout=240)
