"""Shows long work that is not a run, as plain lines on standard error."""

import time

from vlmgauge.cli.output import note
from vlmgauge.comparison.wording import printable

_LINE_SECONDS = 10.0


class Steps:
    """Call it with each piece of news. A count in brackets is progress within a step."""

    def __init__(self) -> None:
        self._step = ""
        self._shown_at = 0.0

    def __call__(self, news: str) -> None:
        step = news.partition(" (")[0]
        if step != self._step or time.monotonic() - self._shown_at >= _LINE_SECONDS:
            note(printable(news))
            self._step, self._shown_at = step, time.monotonic()
