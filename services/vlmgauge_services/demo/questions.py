"""The demo's items. They are model-labelled, and too few to judge a checkpoint by.

The photographs come with scikit-image: NASA's astronaut and Hubble field and SpaceX's rocket are in
the public domain, and the cat (Stefan van der Walt), coffee (Rachel Michetti), cameraman (Lav
Varshney) and bricks (CC0Textures) are CC0.
"""

import json
from collections.abc import Mapping
from pathlib import Path

from PIL import Image

from vlmgauge_services.demo import drawings

# By the name of the picture. Each letter is the answer three times.
_PHOTOS = {
    "astronaut": ("What is this person's job?", "chef|astronaut|farmer|judge", "B"),
    "chelsea": ("Which animal is this?", "rabbit|dog|fox|cat", "D"),
    "coffee": ("What lies on the saucer beside the cup?", "a spoon|a biscuit|a fork|a pen", "A"),
    "camera": ("What does the man's camera stand on?", "a wall|a table|a tripod|a car", "C"),
    "rocket": ("What stands between the towers?", "a rocket|a tree|a statue|a windmill", "A"),
    "hubble_deep_field": ("What does this picture show?", "snow|galaxies|a city|fireflies", "B"),
    "brick": ("What is this surface made of?", "wood|glass|cloth|bricks", "D"),
}
_DRAWINGS = {
    "bar_chart": ("Which fruit sold the most?", "Apples|Pears|Plums|Figs", "C"),
    "line_chart": (
        "How did the number of visitors change?",
        "it fell|it rose|it stayed level|it fell, then rose",
        "A",
    ),
    "pie_chart": ("Which slice is the largest?", "red|green|blue|yellow", "B"),
    "speed_sign": ("What is the speed limit?", "30|50|80|60", "D"),
    "exit_sign": ("Which way does the arrow point?", "up|right|left|down", "C"),
}


# By the name of the photograph: a message, and whether the picture conveys it persuasively.
_MESSAGES = {
    "coffee": ("Take a coffee break", "yes"),
    "camera": ("Take up photography", "yes"),
    "rocket": ("Eat more vegetables", "no"),
    "astronaut": ("Adopt a dog", "no"),
}


def write_questions(folder: Path) -> Path:
    """Write the questions and their images in the native format, and give the file's path."""
    items = {
        name: {
            "question": question,
            "options": options.split("|"),
            "answer": answer,
            "category": "photos" if name in _PHOTOS else "charts and signs",
        }
        for name, (question, options, answer) in (_PHOTOS | _DRAWINGS).items()
    }
    return _write(folder / "demo.jsonl", items)


def write_messages(folder: Path) -> Path:
    """The same for the persuasion items."""
    items = {
        name: {"message": message, "answer": answer}
        for name, (message, answer) in _MESSAGES.items()
    }
    return _write(folder / "demo-persuasion.jsonl", items)


def _write(path: Path, items: Mapping[str, Mapping[str, object]]) -> Path:
    from skimage import data

    (path.parent / "images").mkdir(parents=True, exist_ok=True)
    lines = []
    for name, fields in items.items():
        is_photo = name in _PHOTOS
        image = Image.fromarray(getattr(data, name)()) if is_photo else getattr(drawings, name)()
        image.save(path.parent / "images" / f"{name}.png")
        lines.append(json.dumps({"id": name, "image": f"images/{name}.png", **fields}) + "\n")
    path.write_text("".join(lines))
    return path
