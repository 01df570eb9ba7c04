"""The HTML report of a run or a comparison. See docs/reports.md."""
