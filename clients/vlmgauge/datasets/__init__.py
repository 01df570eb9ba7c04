"""Reads the datasets that people already have into one item type, and selects from them."""

from vlmgauge.core.specs import Selection
from vlmgauge.datasets._checks import check_items, dataset_digest
from vlmgauge.datasets._dataset import Dataset, ReadOptions, ReadReport, StoredDataset
from vlmgauge.datasets._excerpt import Excerpt, keep_ids, read_excerpt
from vlmgauge.datasets._load import DatasetSource, Example, load_dataset
from vlmgauge.datasets._selection import as_asked, rotate_options, select_items

__all__ = [
    "Dataset",
    "DatasetSource",
    "Example",
    "Excerpt",
    "ReadOptions",
    "ReadReport",
    "Selection",
    "StoredDataset",
    "as_asked",
    "check_items",
    "dataset_digest",
    "keep_ids",
    "load_dataset",
    "read_excerpt",
    "rotate_options",
    "select_items",
]
