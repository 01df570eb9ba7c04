"""Stored times come from the wall clock, which an operator or NTP can set back."""

import time

CLOCK_SLACK_SECONDS = 60
"""Evaluators that share a store may disagree by this much, with no clock having been set."""

SECONDS_PER_DAY = 86_400


def in_order(moment: float) -> tuple[bool, float]:
    """A key to compare stored times by. One in the future is from before the clock went back."""
    return moment <= time.time() + CLOCK_SLACK_SECONDS, moment
