"""The pictures and conversations that scripts/fixtures/vision.py records and test_vision.py asks.

A picture is given as [width, height]. Everything here is made without a random generator, whose
stream may change between releases.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np

VISION = Path(__file__).resolve().parents[1] / "fixtures/vision"
REAL_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
# The least and most tokens of a picture in the tiny processors, which llama.cpp's converter drops.
LLAMA_CPP_BOUNDS = {"qwen3": (4, 24), "qwen35": (4, 24), "gemma4": (70, 70), "lfm2": (2, 8)}
COLOURS = {"red": (220, 20, 20), "green": (20, 170, 40), "blue": (20, 40, 220)}


def noise(width, height):
    """[height, width, 3]."""
    data = hashlib.shake_128(f"{width} {height}".encode()).digest(3 * width * height)
    return np.frombuffer(data, np.uint8).reshape(height, width, 3)


def mosaic(width, height):
    """Blocks of colour with some grain, so that both coarse and fine mistakes show."""
    blocks = noise(9, 8 + width % 7)[np.arange(height) * 8 // height]
    return blocks[:, np.arange(width) * 9 // width] // 4 * 3 + noise(width, height) // 4


def drawing(width, height, shapes):
    """Shapes such as "red disc" on white, in a line along the longer side."""
    y, x = np.mgrid[:height, :width]
    along, across = (x, y) if width >= height else (y, x)
    long, short = max(width, height), min(width, height)
    radius = min(short, long // len(shapes)) * 2 // 5
    picture = np.full((height, width, 3), 255, np.uint8)
    for index, name in enumerate(shapes):
        colour, shape = name.split()
        a, b = along - long * (2 * index + 1) // (2 * len(shapes)), across - short // 2
        inside = (
            a * a + b * b < radius**2 if shape == "disc" else np.maximum(a * a, b * b) < radius**2
        )
        picture[inside] = COLOURS[colour]
    return picture


def parts(pictures):
    """The content of the user's message: the first picture starts it, and text follows each."""
    texts = ["What is in this?", "And is it the same as this one?", "Say which is best."]
    return [part for pair in zip(pictures, texts, strict=False) for part in pair]


def processor_file(folder):
    """The file that holds the image processor's settings, and the key that they are under."""
    old = folder / "preprocessor_config.json"
    return (old, None) if old.exists() else (folder / "processor_config.json", "image_processor")


def with_processor(name, changes, destination):
    """A copy of a tiny model, with these settings in its image processor."""
    folder = shutil.copytree(VISION / name, destination)
    path, key = processor_file(folder)
    settings = json.loads(path.read_text())
    (settings[key] if key else settings).update(changes)
    path.write_text(json.dumps(settings))
    return folder
