"""The evaluator's pages: the list of runs, each run's progress or report, and a line's history."""

from vlmgauge_services.evaluator.pages.site import PAGES, Site

__all__ = ["PAGES", "Site"]
