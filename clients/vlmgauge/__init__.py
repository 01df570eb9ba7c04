"""vlmgauge tells you whether a vision-language checkpoint is still reliable. See docs/sdk.md."""

from importlib.metadata import version as _version

from vlmgauge._sdk.async_client import AsyncClient
from vlmgauge._sdk.client import Client
from vlmgauge._sdk.options import RunOptions
from vlmgauge.cells import Cell, Evidence
from vlmgauge.comparison import (
    Comparison,
    Leaderboard,
    Policy,
    Rule,
    compare,
    leaderboard,
    load_policy,
    to_junit,
    to_markdown,
)
from vlmgauge.conditions import CORRUPTIONS
from vlmgauge.datasets import Dataset, Example, ReadOptions, load_dataset
from vlmgauge.edits import EditorSpec
from vlmgauge.errors import (
    AccessError,
    AuthenticationError,
    BusyError,
    DatasetError,
    ImageError,
    IncomparableError,
    InputError,
    ModelError,
    NotFoundError,
    RunError,
    ServiceError,
    SetupError,
    StateError,
    StorageError,
    UnavailableError,
    VlmgaugeError,
)
from vlmgauge.judging import JudgeSpec, Rationale
from vlmgauge.monitors import Monitor
from vlmgauge.predictions import (
    Predictions,
    read_predictions,
    score_predictions,
    write_predictions,
)
from vlmgauge.provenance import Provenance
from vlmgauge.report.writing import write_report
from vlmgauge.runs import Baseline, Run, RunSpec, StoredDataset
from vlmgauge.selecting.records import Benchmark
from vlmgauge.summary import CellCounts, Estimate, Summary
from vlmgauge.teaching.report import RationaleReport

__version__ = _version("vlmgauge")

__all__ = [
    "CORRUPTIONS",
    "AccessError",
    "AsyncClient",
    "AuthenticationError",
    "Baseline",
    "Benchmark",
    "BusyError",
    "Cell",
    "CellCounts",
    "Client",
    "Comparison",
    "Dataset",
    "DatasetError",
    "EditorSpec",
    "Estimate",
    "Evidence",
    "Example",
    "ImageError",
    "IncomparableError",
    "InputError",
    "JudgeSpec",
    "Leaderboard",
    "ModelError",
    "Monitor",
    "NotFoundError",
    "Policy",
    "Predictions",
    "Provenance",
    "Rationale",
    "RationaleReport",
    "ReadOptions",
    "Rule",
    "Run",
    "RunError",
    "RunOptions",
    "RunSpec",
    "ServiceError",
    "SetupError",
    "StateError",
    "StorageError",
    "StoredDataset",
    "Summary",
    "UnavailableError",
    "VlmgaugeError",
    "compare",
    "leaderboard",
    "load_dataset",
    "load_policy",
    "read_predictions",
    "score_predictions",
    "to_junit",
    "to_markdown",
    "write_predictions",
    "write_report",
]
