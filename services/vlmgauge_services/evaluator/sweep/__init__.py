"""The one sweep: it works through a run's cells, with one cache and one limit on memory."""
