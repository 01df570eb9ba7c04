"""Names a run's checkpoint, so that runs which differ only in how it was made or loaded look so."""

import re
from collections.abc import Sequence

from vlmgauge.core.provenance import Provenance
from vlmgauge.core.runs import Run

_DIGEST = re.compile(r"[0-9a-f]{40,}")
_DIGEST_SHOWN = 8
_LONGEST_TICK = 16
_LONGEST_HINT = 36


def checkpoint_facts(run: Run) -> dict[str, str]:
    """Those that mean most to a reader come first. One that is not known is empty."""
    known = run.provenance or run.spec or Provenance()
    facts = {
        "model": known.model,
        "adapter": known.adapter,
        # A branch or tag as it was asked for says more than the commit that it led to.
        "revision": (run.spec and run.spec.revision) or known.revision,
        "dtype": known.dtype,
        "processor": known.processor,
        "processor options": " ".join(map("=".join, sorted(known.processor_options.items()))),
        "back end": known.backend,
        "weights": run.provenance.weights_digest if run.provenance else "",
    }
    return {
        name: _DIGEST.sub(lambda digest: digest[0][:_DIGEST_SHOWN], value)
        for name, value in facts.items()
    }


def checkpoint_lines(run: Run) -> list[str]:
    """For a chart's hint, which does not wrap."""
    facts = checkpoint_facts(run)
    return [f"{name} {_end_of(value, _LONGEST_HINT)}" for name, value in facts.items() if value]


def short_names(runs: Sequence[Run]) -> list[tuple[str, ...]]:
    """For a chart's axis: of each run, only the facts that tell these runs apart."""
    facts = [
        {name: _last_part(value) for name, value in checkpoint_facts(run).items()} for run in runs
    ]
    names: list[tuple[str, ...]] = [()] * len(runs)
    for fact in facts[0]:
        longer = [(*name, own[fact]) for name, own in zip(names, facts, strict=True)]
        if len(set(longer)) > len(set(names)):
            names = longer
    return [
        tuple(filter(None, name)) or (own["model"],) for name, own in zip(names, facts, strict=True)
    ]


def _last_part(name: str) -> str:
    return _end_of(name.rstrip("/").rpartition("/")[2], _LONGEST_TICK)


def _end_of(text: str, most: int) -> str:
    """Names of checkpoints tend to differ at their ends."""
    return text if len(text) <= most else f"…{text[1 - most :]}"
