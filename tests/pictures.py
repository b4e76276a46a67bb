"""Made-up images, masks, arrays and sounds."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image


def save(path, pixels, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def encoded(image, format, **options):
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def colour_folders(folder, each=20, seed=0, sides=(20, 40)):
    random = np.random.default_rng(seed)
    for channel, name in enumerate(["red", "green"]):
        for number in range(each):
            pixels = random.integers(0, 120, (*random.integers(*sides, 2), 3), dtype=np.uint8)
            pixels[..., channel] += 120
            save(f"{folder}/{name}/{number}.png", pixels)
    return Path(folder)


def discs(seed, size=(40, 48), classes=1):
    """An image and its mask of class numbers: one bright disc for each class."""
    random = np.random.default_rng(seed)
    image, mask = random.integers(0, 60, (*size, 3), dtype=np.uint8), np.zeros(size, np.uint8)
    rows, columns = np.indices(size)
    for number in range(1, classes + 1):
        row, column = random.integers(8, np.array(size) - 8)
        inside = (rows - row) ** 2 + (columns - column) ** 2 < random.integers(5, 9) ** 2
        mask[inside], image[inside] = number, 50
        image[inside, number - 1] = 240
    return image, mask


def mask_folders(folder, pairs=12, classes=1, draw=lambda mask: mask, name="{}.png", **options):
    for number in range(pairs):
        image, mask = discs(number, classes=classes)
        save(f"{folder}/images/{number}.png", image)
        save(f"{folder}/masks/{name.format(number)}", draw(mask), **options)
    return Path(folder)


def tones(folder, count=90, store=lambda array: array):
    """Spectrograms of uneven length, with one loud band for each label."""
    random, rows = np.random.default_rng(0), []
    Path(folder, "clips").mkdir(parents=True)
    for number in range(count):
        array = random.integers(0, 20, (random.integers(10, 30), 6)).astype(np.float32)
        array[:, number % 3] += 60
        np.save(f"{folder}/clips/{number}.npy", store(array))
        rows.append({"file": f"clips/{number}.npy", "label": "abc"[number % 3], "speaker": f"s{number // 10}"})
    pd.DataFrame(rows).to_csv(f"{folder}/manifest.csv", index=False)
    return Path(folder, "manifest.csv")


def sound(name, seed, rate):
    """A second or less of a made-up sound. The two notes are three semitones apart."""
    random = np.random.default_rng(seed)
    moments = np.arange(int(rate * random.uniform(0.3, 0.6))) / rate
    glide = {"rising": moments, "falling": moments[::-1]}.get(name, 0 * moments) / moments[-1]
    hertz = {"a4": 440, "c5": 523}.get(name, 400) * random.uniform(0.98, 1.02) * (1 + 2 * glide)
    samples = np.sin(2 * np.pi * np.cumsum(hertz) / rate) + random.normal(0, 0.05, len(moments))
    return (random.uniform(0.05, 0.6) * samples).astype(np.float32)


def sound_folders(folder, each=20, names=("a4", "c5", "rising", "falling")):
    import soundfile

    for number in range(each * len(names)):
        name, turn = names[number // each], number % each
        rate, suffix = (8_000, 16_000, 22_050, 44_100)[turn % 4], ("wav", "flac", "ogg")[turn % 3]
        samples = sound(name, number, rate)
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        soundfile.write(f"{folder}/{name}/{number}.{suffix}", np.c_[samples, samples] if turn % 5 else samples, rate)
    return Path(folder)
