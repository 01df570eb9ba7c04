"""Reads the batch that TRL gives a reward function."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vlmgauge.core.errors import InputError
from vlmgauge.core.items import YES_NO
from vlmgauge.core.judges import Rationale
from vlmgauge.core.records import Record, validate
from vlmgauge.curation.training.completions import Completion, read_completion
from vlmgauge.curation.training.padding import padding_in


class Row(Record):
    """The columns of a dataset that the rewards read. An empty cell is as good as none."""

    question: str = ""
    message: str = ""
    options: tuple[str, ...] = ()
    answers: tuple[str, ...] = ()
    corruption: str = ""


class Sample(NamedTuple):
    """One completion, with the row that it answers."""

    row: Row
    prompt: str
    completion: Completion
    images: Sequence[Any]
    """As the groundedness judge should see them: paths or PIL images."""

    @property
    def padding(self) -> str | None:
        row, (rationale, answer, _) = self.row, self.completion
        asked = row.question or row.message
        return padding_in(rationale, self.prompt, asked, row.options or [answer or ""])

    def rationale(self, *, image: str = "") -> Rationale:
        """With an image it is judged for groundedness alone, and without one for consistency."""
        row, (text, answer, _) = self.row, self.completion
        if row.message:
            decision = None if image else str(answer).casefold() == YES_NO[0]
            return Rationale(text=text, image=image, message=row.message, decision=decision)
        answered = {} if image else {"answer": answer, "options": row.options}
        return validate(dict(text=text, image=image, question=row.question, **answered), Rationale)


def read_samples(
    prompts: Sequence[Any], completions: Sequence[Any], columns: Mapping[str, Any]
) -> list[Sample]:
    samples = []
    for number, (prompt, completion) in enumerate(zip(prompts, completions, strict=True)):
        names = (*Row.model_fields, "image", "images", "clean_image")
        cells = {name: columns[name][number] for name in names if name in columns}
        cells = {name: cell for name, cell in cells.items() if cell is not None}
        row = _row(cells)
        images = cells.get("images") or ([cells["image"]] if "image" in cells else [])
        if len(images) == 1:
            images = [cells.get("clean_image") or images[0]]
        reply = read_completion(_text(completion), row.options)
        samples.append(Sample(row, _text(prompt), reply, images))
    return samples


def _row(cells: Mapping[str, Any]) -> Row:
    row = validate(cells, Row)
    if bool(row.question) == bool(row.message):
        raise InputError(
            "Each row needs a `question` or, for persuasion, a `message`, and not both. "
            "`grpo_dataset` makes such rows."
        )
    if row.message:
        row = row.model_copy(
            update={"options": YES_NO, "answers": tuple(map(str.casefold, row.answers))}
        )
    if row.options and (strangers := set(row.answers) - set(row.options)):
        raise InputError(
            f"The answer {min(strangers)!r} is not among the options {list(row.options)}. "
            "`answers` holds the right option's text, and not its letter."
        )
    return row


def _text(said: Any) -> str:
    """Of plain text, of a conversation, or of one of its turns or parts."""
    if isinstance(said, str):
        return said
    if isinstance(said, Mapping):
        # TRL moves a model's thinking out of its content, if the tokenizer says how.
        keys = ("reasoning_content", "thinking", "content", "text")
        return _text([said[key] for key in keys if said.get(key)])
    return "\n".join(filter(None, map(_text, said)))
