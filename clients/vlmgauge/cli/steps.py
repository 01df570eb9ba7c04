"""Shows long work that is not a run, as plain lines on standard error."""

import time

from vlmgauge.cli.output import note
from vlmgauge.comparison.wording import printable

_LINE_SECONDS = 10.0


class Steps:
    """Call it with each piece of news. A count in brackets is progress within a step."""

    def __init__(self) -> None:
        self._shown = ""
        self._shown_at = 0.0

    def __call__(self, news: str) -> None:
        due = news != self._shown and time.monotonic() - self._shown_at >= _LINE_SECONDS
        if due or news.partition(" (")[0] != self._shown.partition(" (")[0]:
            note(printable(news))
            self._shown, self._shown_at = news, time.monotonic()
