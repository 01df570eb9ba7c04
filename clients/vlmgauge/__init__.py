"""vlmgauge tells you whether a vision-language checkpoint is still reliable. See docs/sdk.md."""

from importlib.metadata import version as _version
from typing import TYPE_CHECKING

from vlmgauge import _moved, tasks
from vlmgauge.comparison import compare, leaderboard, load_policy, to_junit, to_markdown
from vlmgauge.core.cells import Cell, Evidence
from vlmgauge.core.conditions import CORRUPTIONS, corruption
from vlmgauge.core.edits import EditorSpec, editor
from vlmgauge.core.errors import (
    AccessError,
    AuthenticationError,
    BusyError,
    DatasetError,
    GateError,
    ImageError,
    IncomparableError,
    InputError,
    ModelError,
    NotFoundError,
    PluginError,
    RunError,
    ServiceError,
    SetupError,
    StateError,
    StorageError,
    UnavailableError,
    VlmgaugeError,
)
from vlmgauge.core.forecasts import Forecast
from vlmgauge.core.housekeeping import PruneReport
from vlmgauge.core.items import Item
from vlmgauge.core.judges import JudgeSpec, Rationale, judge
from vlmgauge.core.models import Model, backend
from vlmgauge.core.monitors import Monitor
from vlmgauge.core.plugins import load_plugins
from vlmgauge.core.provenance import Provenance
from vlmgauge.core.runs import Baseline, Run
from vlmgauge.core.scorers import scorer
from vlmgauge.core.single_image import ImageReply, ImageScore
from vlmgauge.core.specs import CheckpointSpec, RunSpec
from vlmgauge.core.summary import CellCounts, Estimate, Summary
from vlmgauge.core.tasks import Question, Reply, Respondent, Task, task
from vlmgauge.core.verdicts import Comparison, Leaderboard, Policy, Rule
from vlmgauge.curation.selecting.records import Benchmark
from vlmgauge.curation.teaching.report import RationaleReport
from vlmgauge.datasets import Dataset, Example, ReadOptions, StoredDataset, load_dataset
from vlmgauge.metrics import Columns, metric
from vlmgauge.predictions import (
    Predictions,
    read_predictions,
    score_predictions,
    write_predictions,
)
from vlmgauge.report.writing import write_report
from vlmgauge.sdk.async_client import AsyncClient
from vlmgauge.sdk.client import Client
from vlmgauge.sdk.evaluation import Evaluation, evaluate
from vlmgauge.sdk.options import RunOptions
from vlmgauge.sdk.sampling import sample_rationales

__version__ = _version("vlmgauge")

_moved.install()
if not TYPE_CHECKING:  # A type checker would take any misspelt name for a moved module.
    __getattr__ = _moved.moved_module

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
    "CheckpointSpec",
    "Client",
    "Columns",
    "Comparison",
    "Dataset",
    "DatasetError",
    "EditorSpec",
    "Estimate",
    "Evaluation",
    "Evidence",
    "Example",
    "Forecast",
    "GateError",
    "ImageError",
    "ImageReply",
    "ImageScore",
    "IncomparableError",
    "InputError",
    "Item",
    "JudgeSpec",
    "Leaderboard",
    "Model",
    "ModelError",
    "Monitor",
    "NotFoundError",
    "PluginError",
    "Policy",
    "Predictions",
    "Provenance",
    "PruneReport",
    "Question",
    "Rationale",
    "RationaleReport",
    "ReadOptions",
    "Reply",
    "Respondent",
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
    "Task",
    "UnavailableError",
    "VlmgaugeError",
    "backend",
    "compare",
    "corruption",
    "editor",
    "evaluate",
    "judge",
    "leaderboard",
    "load_dataset",
    "load_plugins",
    "load_policy",
    "metric",
    "read_predictions",
    "sample_rationales",
    "score_predictions",
    "scorer",
    "task",
    "tasks",
    "to_junit",
    "to_markdown",
    "write_predictions",
    "write_report",
]
