"""Small datasets for the fake model."""

import json

import numpy as np
from PIL import Image

GRID = {"corruptions": "gaussian_noise,contrast", "severities": [1, 5]}


def picture(number, size=(40, 32)):
    pixels = np.random.default_rng(number).integers(0, 256, (size[1], size[0], 3), np.uint8)
    return Image.fromarray(pixels)


def write_dataset(folder, count=6, changes=None):
    """`changes` maps an item's number to the fields that differ in it."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for number in range(count):
        picture(number).save(folder / f"{number}.png")
        options = ["first", "second", "third", "fourth"]
        options[number % 4] = "right"
        row = {
            "id": f"q{number}",
            "image": f"{number}.png",
            "question": f"Which is it, {number}?",
            "options": options,
            "answer": "ABCD"[number % 4],
            "category": ("even", "odd")[number % 2],
        } | (changes or {}).get(number, {})
        rows.append({name: value for name, value in row.items() if value is not None})
    path = folder / "questions.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path
