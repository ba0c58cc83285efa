"""Draws photos of mixed sizes for the two image examples.

    python draw_shapes.py FOLDER [COUNT]

FOLDER/photos has a folder for each class. FOLDER/images and FOLDER/masks have the same photos, and the class of each of
their pixels: 0 for the background, and 1 to 3 for the shapes.
"""

import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

# By class, the corners of its shape and its colour.
SHAPES = {"disc": (60, (200, 60, 60)), "square": (4, (60, 200, 60)), "triangle": (3, (60, 60, 200))}

root, rng = Path(sys.argv[1]), np.random.default_rng(0)
for number in range(int(sys.argv[2]) if sys.argv[2:] else 600):
    name, (corners, colour) = list(SHAPES.items())[number % 3]
    size = rng.integers(100, 200, 2)
    mask = Image.new("L", size.tolist())
    circle = (*(size * rng.uniform(0.4, 0.6, 2)), size.min() * rng.uniform(0.3, 0.45))
    ImageDraw.Draw(mask).regular_polygon(circle, corners, rotation=rng.uniform(0, 360), fill=1 + number % 3)
    pixels = np.where(np.asarray(mask)[..., None], colour, rng.integers(70, 180))
    photo = Image.fromarray(rng.normal(pixels, 15).clip(0, 255).astype(np.uint8))
    for image, path in [
        (photo, f"photos/{name}/{number}.jpg"),
        (photo, f"images/{number}.jpg"),
        (mask, f"masks/{number}.png"),
    ]:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        image.save(root / path)
