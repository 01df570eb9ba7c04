"""The part of a report that lists, filters and opens every item and cell."""
