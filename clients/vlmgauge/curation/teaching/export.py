"""Writes the training records, in the paper's layout and as the conversations of evaluation.

- `train.jsonl` and `test.jsonl` hold the paper's records: `id`, `image`, `reasoning`, `answer` and
  LLaVA-style `conversations`, with `message` and `kind` added.
- `train.trl.jsonl` and `test.trl.jsonl` hold the same as TRL's `messages` and `images`.
- `held-out.jsonl` holds every test item once, for the gate. The filter does not thin it.
- `report.json` holds the counts, and the rationales' mean pairwise cosine distance: overall and
  within an item, as written and as kept.
- `rationales.jsonl` holds all that was written, with its judgements and its `outcome`. That is
  `kept` (up to its last whole sentence, if it reached the limit); `cut_short` or `empty`;
  `repeated` within its item; `inconsistent` or else `ungrounded`; `not_judged`; or `failed`.

Images are in `images/`, by paths relative to the folder. If a rationale could not be written or a
judge timed out, the rest are exported and the command exits with 4.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from vlmgauge.core.items import Item
from vlmgauge.core.judges import ROLES
from vlmgauge.core.modes import DECIDE_THEN_EXPLAIN, DIRECT, REASON_THEN_DECIDE
from vlmgauge.core.prompts import persuasion_prompt
from vlmgauge.core.tasks import Prompt
from vlmgauge.curation.files import ImageFolder, write_lines
from vlmgauge.curation.teaching.curation import Candidate
from vlmgauge.datasets import Dataset


class Exchange(NamedTuple):
    prompt: Prompt
    reply: str
    is_decision: bool = False


def conversations(
    mode: str, message: str, yes: bool, rationale: str, prompts: Mapping[str, str]
) -> list[tuple[Exchange, ...]]:
    """Each conversation opens with the image."""
    decide = persuasion_prompt("decide", message, prompts=prompts)
    decision = Exchange(decide, "Yes" if yes else "No", is_decision=True)
    reasoning = Exchange(persuasion_prompt("reason", message, prompts=prompts), rationale)
    explaining = Exchange(
        persuasion_prompt("explain", message, yes=yes, prompts=prompts), rationale
    )
    by_mode: dict[str, list[tuple[Exchange, ...]]] = {
        DIRECT: [(decision,)],
        REASON_THEN_DECIDE: [(reasoning, decision)],
        DECIDE_THEN_EXPLAIN: [(decision,), (explaining,)],
    }
    return by_mode[mode]


REPORT_FILE = "report.json"
FILES = (
    "rationales.jsonl",
    "train.jsonl",
    "test.jsonl",
    "train.trl.jsonl",
    "test.trl.jsonl",
    "held-out.jsonl",
    REPORT_FILE,
)


def export(
    folder: Path, dataset: Dataset, candidates: Sequence[Candidate], prompts: Mapping[str, str]
) -> None:
    images = ImageFolder(folder / "images", for_other_tools=True)
    rows = [(one, images.add(dataset, one.item.images[0])) for one in candidates]
    write_lines(folder / "rationales.jsonl", (_account(*row) for row in rows))
    for split in ("train", "test"):
        kept = [(one, image) for one, image in rows if (one.split, one.outcome) == (split, "kept")]
        write_lines(folder / f"{split}.jsonl", (_record(*row, prompts) for row in kept))
        write_lines(folder / f"{split}.trl.jsonl", (_chat(*row, prompts) for row in kept))
    # Whatever the judges said: a test set that the teacher's success had filtered would be easier.
    held_out = {one.item.id: (one, image) for one, image in rows if one.split == "test"}
    write_lines(
        folder / "held-out.jsonl",
        [
            _item(one, image)
            | _edits(one.item, dataset, images)
            | images.variants_field(dataset, one.item)
            for one, image in held_out.values()
        ],
    )


def _edits(item: Item, dataset: Dataset, images: ImageFolder) -> dict[str, object]:
    if not item.edits:
        return {}
    return {
        "edited_image": [images.add(dataset, edit.edited) for edit in item.edits],
        "control_image": [
            edit.control and images.add(dataset, edit.control) for edit in item.edits
        ],
        "edited_element": [edit.element for edit in item.edits],
    }


def _item(candidate: Candidate, image: str) -> dict[str, object]:
    item = candidate.item
    row = {"id": item.id, "image": image, "message": item.message}
    optional = {"category": item.category, "weight": None if item.weight == 1 else item.weight}
    given = {name: value for name, value in optional.items() if value is not None}
    return {**row, "answer": item.options[item.gold], **given}


def _account(candidate: Candidate, image: str) -> dict[str, object]:
    judgements = {role: getattr(candidate, role) for role in ROLES}
    return {
        **_item(candidate, image),
        "id": candidate.id,
        "item": candidate.item.id,
        "kind": candidate.written.kind,
        "split": candidate.split,
        "outcome": candidate.outcome,
        "written": candidate.written.text,
        "truncated": candidate.written.truncated,
        "error": candidate.written.error or None,
        **{role: one and one.model_dump(mode="json") for role, one in judgements.items()},
    }


def _exchanges(candidate: Candidate, prompts: Mapping[str, str]) -> tuple[Exchange, ...]:
    message, yes = candidate.item.message or "", candidate.item.answer == 0
    return conversations(REASON_THEN_DECIDE, message, yes, candidate.text, prompts)[0]


def _record(candidate: Candidate, image: str, prompts: Mapping[str, str]) -> dict[str, object]:
    turns = []
    for number, (prompt, reply, _) in enumerate(_exchanges(candidate, prompts)):
        turns.append({"from": "human", "value": prompt if number else f"<image>\n{prompt}"})
        turns.append({"from": "gpt", "value": reply})
    return {
        "id": candidate.id,
        "image": image,
        "message": candidate.item.message,
        "kind": candidate.written.kind,
        "reasoning": candidate.text,
        "answer": candidate.item.options[candidate.item.gold],
        "conversations": turns,
    }


def _chat(candidate: Candidate, image: str, prompts: Mapping[str, str]) -> dict[str, object]:
    messages = []
    for number, (prompt, reply, _) in enumerate(_exchanges(candidate, prompts)):
        shown = [] if number else [{"type": "image"}]
        messages.append({"role": "user", "content": [*shown, {"type": "text", "text": prompt}]})
        messages.append({"role": "assistant", "content": [{"type": "text", "text": reply}]})
    return {"id": candidate.id, "images": [image], "messages": messages}
