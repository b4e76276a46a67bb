"""Devices, input, the training loop and its checkpoints."""

import os
import platform

# TensorFlow reads this as it is imported, and turns it on by itself only for recent processors. On an older
# Xeon it made convolutions about half as fast again.
if platform.machine() == "x86_64":
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
