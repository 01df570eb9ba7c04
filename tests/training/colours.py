"""Pictures of one colour, judges that can check what is said of them, and a model that half can."""

import json
import random

import numpy as np
from PIL import Image

COLOURS = {"red": (220, 20, 20), "blue": (20, 20, 220)}

JUDGES = """
def colours(text):
    return {word for word in ("red", "blue") if word in text}

@vlmgauge.judge("names_it", role="consistency")
def names_it(rationale, decision, question, options):
    return colours(rationale) == {decision}

@vlmgauge.judge("sees_it", role="groundedness")
def sees_it(image, rationale, message):
    seen = "red" if image[..., 0].mean() > image[..., 2].mean() else "blue"
    return colours(rationale) == {seen} if colours(rationale) else None
"""
JUDGE_FIELDS = {"consistency": "names_it", "groundedness": "sees_it"}
JUDGE_FLAGS = ("--consistency-judge", "names_it", "--groundedness-judge", "sees_it")


def write_questions(folder, count, seed):
    folder.mkdir(parents=True, exist_ok=True)
    noise, rows = np.random.default_rng(seed), []
    for number in range(count):
        colour = list(COLOURS)[number % 2]
        pixels = np.array(COLOURS[colour]) + noise.integers(-20, 20, (32, 32, 3))
        Image.fromarray(pixels.astype("uint8")).save(folder / f"{number}.png")
        question = {"question": "What colour is it?", "options": list(COLOURS), "answer": colour}
        rows.append({"id": f"c{number}", "image": f"{number}.png", **question})
    path = folder / "questions.jsonl"
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_waverer(folder, questions):
    """A tiny checkpoint that often gives no reasons, or false ones, or the wrong answer."""
    import torch
    import transformers

    from tests.model.tiny_checkpoints import build_checkpoint
    from vlmgauge.integrations.trl import grpo_dataset

    build_checkpoint(folder, "idefics3", answers=False)
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    rows, draws = list(grpo_dataset(questions)), random.Random(0)
    prompt = processor.apply_chat_template(rows[0]["prompt"], add_generation_prompt=True)
    inputs = processor(
        text=[prompt] * len(rows), images=[row["images"] for row in rows], return_tensors="pt"
    )

    def reply(row):
        said, answer = (
            row["answers"][0] if draws.random() < 0.4 else draws.choice(list(COLOURS)) for _ in "ab"
        )
        reasons = f" the picture is {said}" * (draws.random() < 0.5)
        return f"{reasons} Answer: {answer}<end_of_utterance>"

    torch.manual_seed(0)
    optimiser = torch.optim.AdamW(network.parameters(), 0.01)
    for _ in range(120):
        replies = processor.tokenizer(
            list(map(reply, rows)),
            add_special_tokens=False,
            padding=True,
            padding_side="right",
            return_tensors="pt",
        )
        ids = torch.cat([inputs["input_ids"], replies["input_ids"]], dim=1)
        learnt = torch.cat([0 * inputs["input_ids"], replies["attention_mask"]], dim=1).bool()
        network(
            ids, pixel_values=inputs["pixel_values"], labels=ids.where(learnt, -100)
        ).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    network.save_pretrained(folder)
    return folder
