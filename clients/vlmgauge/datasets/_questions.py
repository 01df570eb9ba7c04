"""Reads a row, in any layout, as a question with or without options or as a persuasion item.

Whatever a benchmark's layout makes it leave out is counted:

- VLMEvalKit and MMBench: rows that share `g_index`, or `index` modulo 1,000,000, become one item
  with rotations. If one is left out, all are.
- MMStar: a leading `Hint: … Question: …` is split. Rows whose right option is `nan` are left out.
- MMMU: only the images that the text refers to are kept, and renumbered. With no placeholder, all
  are.
- SEED-Bench: video rows are left out. ScienceQA: rows with no image are.
- MathVista: an open question gains a line for its `unit`, and one for its `precision`.
- A-OKVQA as free text: the answers are `direct_answers`, and rows with `difficult_direct_answer`
  are left out.
- BLINK: the question is `prompt` without its options, the id `idx`, and the category `sub_task`.
- MME-RealWorld: the options are `multi-choice options`, or `Answer choices`.
- MME: an image's questions share an id, so `#1` and `#2` are added, in the file's order.
- VQAv2, TextVQA, ChartQA and DocVQA: Parquet, or JSON with the answers beside the questions.
"""

import dataclasses
from collections.abc import Mapping, ValuesView

from vlmgauge.core.errors import DatasetError
from vlmgauge.core.items import YES_NO, Item
from vlmgauge.datasets._checks import bounded
from vlmgauge.datasets._choices import NO_OPTIONS, find_options, with_options
from vlmgauge.datasets._columns import plain_name
from vlmgauge.datasets._conversations import Conversation, read_conversation, system_turn
from vlmgauge.datasets._drafts import Draft, ImageCells, Kind, image_entries, row_key, take_edits
from vlmgauge.datasets._free_text import asks_directly, with_answers
from vlmgauge.datasets._image_pattern import fill_pattern
from vlmgauge.datasets._persuasion import is_persuasion, persuasion_label, persuasion_message
from vlmgauge.datasets._placeholders import keep_placed
from vlmgauge.datasets._tables import ReadState, Row
from vlmgauge.datasets._variants import take_variants
from vlmgauge.datasets.cells import (
    cell_number,
    cell_text,
    is_blank,
    lost_command,
    optional_text,
    whole_number,
)

_ROTATION_STRIDE = 1_000_000


def identify(row: Row, draft: Draft, position: int) -> None:
    """Fill in what names the row, which even a broken row needs."""
    fields = row.layout.fields
    if "id" not in fields:
        draft.id = str(position) if row.fault is None else ""
        return
    draft.id = cell_text(row["id"], "id")
    draft.key = row_key(cell_text(row["index"], "index") or draft.id)
    if group := optional_text(row["g_index"], "g_index"):
        draft.group = f"g_index {row_key(group)}"
    elif (
        "index" in fields and row.layout.options and (index := whole_number(draft.key)) is not None
    ):
        draft.group = f"index {index % _ROTATION_STRIDE}"


def read_question(row: Row, draft: Draft, images: ImageCells, reading: ReadState) -> None:
    if cell_text(row["data_type"], "data_type").casefold() == "video":
        draft.left_out = "video"
        return
    numbered = _numbered_images(row)
    if not numbered:
        # First, because other rows may borrow the images of one that is broken or left out.
        _take_images(row, draft, images, reading.options.image_pattern)
    item = _common_fields(row, draft, reading)
    _note_lost_backslashes(row, reading)
    if not item.question and is_persuasion(row, open_questions=reading.options.open_questions):
        item = _persuasion(item, row, draft, reading)
    else:
        reply = row["answer"]
        if not item.question and not is_blank(row["conversations"]):
            conversation = read_conversation(row["conversations"])
            item = _from_conversation(item, conversation, reading)
            if conversation.images and (draft.images or numbered):
                raise DatasetError("There are images both in the conversation and in a column.")
            draft.images += images.take(conversation.images, draft.table.folder)
            reply = conversation.reply if is_blank(reply) else reply
        item = _question(item, row, reply, draft, reading)
    if draft.left_out is None:
        take_edits(row, draft, images)
        take_variants(row, draft, images, reading)
    if numbered and draft.left_out is None:
        item, entries = keep_placed(item, numbered)
        draft.images = images.take(entries, draft.table.folder)
    if not draft.images and draft.left_out is None:
        if draft.variants:
            raise DatasetError("There are variants, but no image of the item's own.")
        # ScienceQA mixes in questions that never had a picture.
        if not (draft.table.typed and row.layout.column("options") == "choices"):
            raise DatasetError("There is no image.")
        draft.left_out = "no image"
    draft.item = item


def _common_fields(row: Row, draft: Draft, reading: ReadState) -> Item:
    def text(field: str) -> str | None:
        return bounded(optional_text(row[field], field) or "", field, reading.limits) or None

    weight = row["weight"]
    # NaN counts as an empty cell elsewhere, but as a weight it is a calculation that went wrong.
    draft.has_weight = bool(weight.strip()) if isinstance(weight, str) else weight is not None
    draft.written_weight = weight.strip() if isinstance(weight, str) else None
    is_subset = draft.table.subset and "category" not in map(plain_name, reading.options.columns)
    return Item(
        id=draft.id,
        question=bounded(cell_text(row["question"], "question"), "question", reading.limits),
        options=(),
        answer=None,
        images=(),
        hint=text("hint"),
        category=draft.table.subset if is_subset else text("category"),
        split=text("split") or draft.table.split,
        weight=cell_number(weight, "weight") if draft.has_weight else 1.0,
        system=text("system"),
    )


def _persuasion(item: Item, row: Row, draft: Draft, reading: ReadState) -> Item:
    draft.kind = Kind.CHOICE
    return dataclasses.replace(
        item,
        options=YES_NO,
        message=bounded(persuasion_message(row), "message", reading.limits),
        answer=None if reading.options.unlabelled else persuasion_label(row["answer"]),
        system=_one_system(item.system, system_turn(row["conversations"])),
    )


def _from_conversation(item: Item, conversation: Conversation, reading: ReadState) -> Item:
    question = bounded(conversation.question, "question", reading.limits)
    system = _one_system(item.system, conversation.system)
    return dataclasses.replace(item, question=question, system=system)


def _one_system(column: str | None, turn: str | None) -> str | None:
    if column and turn and column != turn:
        raise DatasetError("The system field and the conversation's system turn differ. Keep one.")
    return column or turn


def _question(item: Item, row: Row, reply: object, draft: Draft, reading: ReadState) -> Item:
    if not item.question:
        fields = row.layout.fields
        name = "message" if "message" in fields and "question" not in fields else "question"
        raise DatasetError(f"The {name} is empty.")
    if asks_directly(row) and reading.options.open_questions:
        draft.kind = Kind.OPEN
        return with_answers(item, row, None, draft, reading)
    stated = cell_text(row["question_type"], "question_type").casefold()
    found = None if stated == "open" else find_options(item, row, stated, reading)
    if found is None and "multi" not in stated:
        draft.kind = Kind.OPEN if stated or row.layout.images else Kind.NO_OPTIONS
        return with_answers(item, row, reply, draft, reading)
    draft.kind = Kind.CHOICE
    if found is None:
        raise DatasetError(NO_OPTIONS)
    if asks_directly(row):
        reading.note("The questions also have direct answers. --task free-text asks for those.")
    return with_options(found, row, reply, draft, reading)


def _note_lost_backslashes(row: Row, reading: ReadState) -> None:
    """JSON and Python turn a lone backslash into a control character before it gets here."""
    listed = row["options"].values() if isinstance(row["options"], Mapping) else row["options"]
    cells = [row["question"], row["hint"], *map(row.at, row.layout.options)]
    cells += listed if isinstance(listed, list | tuple | ValuesView) else ()
    for cell in cells:
        if isinstance(cell, str) and (command := lost_command(cell)):
            reading.note(
                f"Some text has a control character where LaTeX would have {command}, and was "
                "read as it is. In JSON and Python, write each backslash twice."
            )


def _take_images(row: Row, draft: Draft, images: ImageCells, pattern: str) -> None:
    entries, paths = image_entries(row["image"]), image_entries(row["image_path"])
    if pattern:
        cells = {name: row.at(position) for name, position in row.layout.pattern.items()}
        entries = [name] if (name := fill_pattern(pattern, cells)) else []
    draft.path_count = len(paths) if entries else 0
    draft.images = images.take(entries or paths, draft.table.folder)


def _numbered_images(row: Row) -> dict[int, object]:
    numbered = {}
    for number, position in sorted(row.layout.images.items()):
        if len(entries := image_entries(row.at(position))) > 1:
            raise DatasetError(f"image_{number} holds {len(entries)} images, and may hold one.")
        if entries:
            numbered[number] = entries[0]
    if numbered and image_entries(row["image"]):
        raise DatasetError("There are images both in image and in numbered image columns.")
    return numbered
