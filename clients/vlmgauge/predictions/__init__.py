"""Predictions files: a run's cells as JSON Lines, CSV or Parquet. See docs/predictions.md."""

from vlmgauge.predictions.reading import read_predictions
from vlmgauge.predictions.record import Predictions, score_predictions
from vlmgauge.predictions.writing import write_predictions

__all__ = ["Predictions", "read_predictions", "score_predictions", "write_predictions"]
