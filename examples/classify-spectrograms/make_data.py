"""Write made-up log spectrograms of whistles that rise, fall or stay level, and a manifest that lists them."""

from pathlib import Path

import numpy as np

SLOPES = {"rising": 12, "falling": -12, "level": 0}

random = np.random.default_rng(0)
Path("clips").mkdir(exist_ok=True)
lines = ["path,call,bird"]
for bird in range(10):
    pitch = random.uniform(12, 20)
    for take in range(30):
        call, frames = list(SLOPES)[take % 3], random.integers(20, 33)
        peak = pitch + SLOPES[call] * np.linspace(-0.5, 0.5, frames)
        power = np.exp(-(((np.arange(32) - peak[:, None]) / 3) ** 2)) + random.uniform(0.01, 0.02, (frames, 32))
        np.save(f"clips/{bird}-{take}.npy", np.log(power).astype(np.float32))
        lines.append(f"clips/{bird}-{take}.npy,{call},bird {bird}")
Path("manifest.csv").write_text("\n".join(lines) + "\n")
