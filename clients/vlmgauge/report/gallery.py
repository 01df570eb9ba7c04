"""Fetches the cases' questions and images, within a number of bytes that no run can pass."""

import base64
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeAlias

from vlmgauge.core.errors import VlmgaugeError
from vlmgauge.core.items import Item
from vlmgauge.report.cases import Case
from vlmgauge.report.exhibits import MOST_SHOT_BYTES, Exhibit, Preview, Shot
from vlmgauge.report.subject import Side, Subject

Fetch: TypeAlias = Callable[[str, Sequence[Shot], int], Sequence[Exhibit]]
"""From a run's id, some shots and the most bytes for each, to their exhibits."""

# With Plotly's 4.8 MB, and a third more for base64, this keeps a report under 10 MB.
_IMAGE_BYTES = 3_000_000


class Gallery:
    def __init__(
        self,
        subject: Subject,
        cases: Sequence[Case],
        rationales: Sequence[Case],
        fetch: Fetch | None,
    ) -> None:
        # Comparable runs were shown the same images, so either can supply them.
        self._supplier = next(filter(None, map(_stored_id, reversed(subject.sides))), "")
        self._exhibits: dict[tuple[str, Shot], Exhibit] = {}
        self._faults: list[str] = []
        # A list, since an image takes room each time that the page shows it.
        wanted = [(self._supplier, shot) for case in (*cases[:1], *cases) for shot in case.shots]
        for case in (*rationales[:1], *rationales):
            for outcome in case.outcomes:
                # The original, and again under the masks.
                wanted += [(self._supplier, case.shots[-1])] * (1 + bool(outcome.overlay))
                wanted += [(_stored_id(outcome.side), shot) for shot in outcome.edits.values()]
        by_run = defaultdict(list)
        for run_id, shot in dict.fromkeys(wanted):
            by_run[run_id].append(shot)
        for run_id, shots in by_run.items():
            if run_id and fetch:
                self._fetch(fetch, run_id, shots, min(_IMAGE_BYTES // len(wanted), MOST_SHOT_BYTES))
            else:
                self._faults.append(_why_none(subject, some=bool(self._supplier and fetch)))

    def _fetch(self, fetch: Fetch, run_id: str, shots: Sequence[Shot], shot_bytes: int) -> None:
        try:
            exhibits = fetch(run_id, shots, shot_bytes)
        except VlmgaugeError as error:
            # The figures and the verdict are worth having without their pictures.
            self._faults.append(f"The questions and images could not be fetched. {error}")
        else:
            self._exhibits |= zip([(run_id, shot) for shot in shots], exhibits, strict=True)

    @property
    def notes(self) -> list[str]:
        """Why images are missing, or may differ from what the checkpoint saw."""
        notes = (exhibit.note for exhibit in self._exhibits.values() if exhibit.note)
        return list(dict.fromkeys((*self._faults, *notes)))

    def item(self, case: Case) -> Item | None:
        return self._exhibits.get((self._supplier, case.shots[-1]), Exhibit()).item

    def previews(self, shot: Shot, side: Side | None = None) -> tuple[Preview, ...]:
        """An edit belongs to the side whose rationale it follows from."""
        run_id = _stored_id(side) if side and shot.edit else self._supplier
        return self._exhibits.get((run_id, shot), Exhibit()).previews


def data_uri(preview: Preview) -> str:
    return f"data:image/webp;base64,{base64.b64encode(preview.webp).decode()}"


def _stored_id(side: Side) -> str:
    run = side.result.run
    return run.id if run and run.spec else ""


def _why_none(subject: Subject, *, some: bool) -> str:
    if some:
        return "One side is a file or an imported run, so its edited images are not at hand."
    if subject.main.result.run:
        return "There are no images: the run was copied here without its dataset."
    return "There are no images: a predictions file holds none. The stored run's report has them."
