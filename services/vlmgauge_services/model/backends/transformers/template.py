"""Calls a checkpoint's chat template, and refuses the settings that it would not honour.

Those are a system turn that it drops or refuses, an option that it does not read, an option that
would take over the call, such as `tokenize` or `bos_token`, and a value that spells a control
token.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _get_template_variables

from vlmgauge.core.errors import InputError, ModelError
from vlmgauge_services.model.chat_settings import is_reserved, map_texts, texts_in

Message = dict[str, Any]

_STAND_IN = "vlmgaugestandin"
_PARTS_AS_DATA = re.compile(rf"""text['"]: ?['"]{_STAND_IN}""")
# What Jinja's expressions raise on a value of a type that they did not expect.
_FAULTS = (TemplateError, TypeError, ValueError, LookupError, ArithmeticError)


class Template:
    def __init__(self, processor: Any, control_tokens: Callable[[str], list[int]]) -> None:
        self._processor = processor
        self._control_tokens = control_tokens

    def apply(self, messages: Sequence[Message], system: str, options: Mapping[str, Any]) -> str:
        try:
            text = self._apply(messages, {})
        except TemplateError as error:
            raise InputError(f"The checkpoint's chat template refused this: {error}") from error
        if not system and not options:
            return text
        # The template takes the turns as they are, so any fault from here on is the settings'.
        self._check_read(options)
        if system:
            messages = self._with_system(messages, system, options)
        text = self._apply_options(messages, options)
        self._check_plain(messages, options)
        return text

    def _apply(self, messages: Sequence[Message], options: Mapping[str, Any]) -> str:
        text: str = self._processor.apply_chat_template(
            list(messages), add_generation_prompt=True, **options
        )
        return text

    def _apply_options(self, messages: Sequence[Message], options: Mapping[str, Any]) -> str:
        try:
            return self._apply(messages, options)
        except _FAULTS as error:
            raise ModelError(
                f"The checkpoint's chat template refused the options {dict(options)}: {error}"
            ) from error

    def _check_read(self, options: Mapping[str, Any]) -> None:
        source = self._processor.chat_template
        variables = _get_template_variables(
            source if isinstance(source, str) else source["default"]
        )
        read = sorted(name for name in variables if not is_reserved(name))
        if unread := [name for name in options if name not in read]:
            raise ModelError(
                f"The checkpoint's chat template does not read the option {unread[0]!r}. It reads "
                f"{', '.join(read) or 'none'}."
            )

    def _with_system(
        self, messages: Sequence[Message], system: str, options: Mapping[str, Any]
    ) -> list[Message]:
        self._apply_options(messages, options)
        faults = []
        # Some templates take a system turn only as a list of parts, and others only as a string.
        for system_turn in (_turn_of_parts, _turn_of_text):
            try:
                written = self._apply([system_turn(_STAND_IN), *messages], options)
            except _FAULTS as error:
                faults.append(f"refuses a system turn ({error})")
                continue
            if _STAND_IN in written and not _PARTS_AS_DATA.search(written):
                return [system_turn(system), *messages]
            faults.append("drops a system turn, or does not write it as text")
        raise ModelError(
            f"The checkpoint's chat template {faults[0]}. Leave out the system prompt, or put its "
            "words in the question's prompt."
        )

    def _check_plain(self, messages: Sequence[Message], options: Mapping[str, Any]) -> None:
        """A value may switch control tokens on. It may not spell one, even with text around it."""
        texts = texts_in(list(options.values()))
        if not texts:
            return
        spells_control = any(map(self._control_tokens, texts))
        stand_ins = {text: f"{_STAND_IN}{index}x" for index, text in enumerate(texts)}
        blanks = {name: map_texts(it, stand_ins.__getitem__) for name, it in options.items()}
        try:
            blank = filled = self._apply(messages, blanks)
        except _FAULTS:
            # The template takes only values that it knows.
            blank = filled = ""
        for text, stand_in in stand_ins.items():
            filled = filled.replace(stand_in, text)
        if spells_control or self._control_tokens(filled) != self._control_tokens(blank):
            raise ModelError(
                f"The template options {dict(options)} spell a control token of this checkpoint. "
                "Their values must be plain text."
            )


def _turn_of_parts(system: str) -> Message:
    return {"role": "system", "content": [{"type": "text", "text": system}]}


def _turn_of_text(system: str) -> Message:
    return {"role": "system", "content": system}
