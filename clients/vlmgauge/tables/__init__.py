"""The one reader of CSV, JSON and Parquet, for datasets, predictions and ratings alike."""
