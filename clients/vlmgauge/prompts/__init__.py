"""Every prompt that vlmgauge sends: one module for each kind of reader."""

from vlmgauge.prompts.persuasion import PersuasionPrompts, persuasion_prompt
from vlmgauge.prompts.questions import DEFAULT_PROMPT, check_prompt, option_labels, render_prompt

__all__ = [
    "DEFAULT_PROMPT",
    "PersuasionPrompts",
    "check_prompt",
    "option_labels",
    "persuasion_prompt",
    "render_prompt",
]
