"""Evaluates a model while a Hugging Face `Trainer` trains it."""

import logging
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack, cast

from accelerate.utils import broadcast_object_list  # type: ignore[import-untyped]
from transformers import TrainerCallback
from transformers.trainer_utils import PREFIX_CHECKPOINT_DIR

from vlmgauge.core.errors import InputError, RunError, error_named
from vlmgauge.core.plugins import load_plugins
from vlmgauge.core.settings import load_settings
from vlmgauge.core.tasks import default_task
from vlmgauge.datasets import Dataset, load_dataset
from vlmgauge.metrics import METRICS
from vlmgauge.metrics.registry import added_metrics
from vlmgauge.sdk.client import PathLike
from vlmgauge.sdk.connection import check_corruptions, check_names
from vlmgauge.sdk.evaluation import Evaluation, evaluate
from vlmgauge.sdk.keywords import EvaluateOptions
from vlmgauge.sdk.options import READING_KEYWORDS, RunOptions, open_spec, reading_of
from vlmgauge.sdk.run_dataset import DatasetSource
from vlmgauge.tasks.shown import task_shown

logger = logging.getLogger(__name__)


class EvaluationCallback(TrainerCallback):
    """Runs `vlmgauge.evaluate` during training, and logs its figures as `eval_ras` and so on.

    The training's losses are those that it would have had without it. Under several processes the
    main one evaluates, and the others wait for its figures, for at most `ddp_timeout`.

    Args:
        trainer: The trainer that it is added to, through which it logs.
        dataset: As for `evaluate`.
        every: Evaluate at each so many steps, and at the last. Without it, whenever the trainer
            does, so that `metric_for_best_model="ras"` and `load_best_model_at_end` work.
        best: With `every`: a metric. A checkpoint is saved at each step that improves on it, and
            `trainer.state.best_model_checkpoint` names the last of them.
        processor: By default, the trainer's `processing_class`.
        plugins: As for `evaluate`.
        progress: Whether to show a progress bar, where the trainer shows its own.
        options: The keywords of a run, such as `corruptions` and `limit`.

    Examples:
        >>> callback = EvaluationCallback(trainer, "val.jsonl", every=200, best="ras", limit=100)
        >>> trainer.add_callback(callback)
        >>> trainer.train()
        >>> callback.latest.write_report("report.html")
    """

    def __init__(
        self,
        trainer: Any,
        dataset: DatasetSource,
        *,
        every: int | None = None,
        best: str | None = None,
        processor: Any = None,
        plugins: Sequence[PathLike] = (),
        progress: bool = True,
        **options: Unpack[EvaluateOptions],
    ) -> None:
        load_plugins(*load_settings().plugins, *plugins)
        check_names(spec := open_spec("live", cast("RunOptions", options)))
        _check_schedule(trainer.args, every, best)
        self.latest: Evaluation | None = None
        """The last result, in the main process."""
        self._trainer = trainer
        self._every = every
        self._best = best
        self._processor = processor or trainer.processing_class
        self._options = options
        self._progress = progress and not trainer.args.disable_tqdm
        self._warned: set[str] = set()
        # Read now, so that a fault in it shows before any training, and an iterator is read once.
        if not isinstance(dataset, Dataset):
            dataset = load_dataset(dataset, reading_of(options))
            weakref.finalize(self, dataset.close)
            self._options = cast(
                "EvaluateOptions", {k: v for k, v in options.items() if k not in READING_KEYWORDS}
            )
        self._dataset = dataset
        spec = spec.with_task(spec.task or default_task(dataset.items[0]))
        check_corruptions(spec, dataset.items)
        chosen = best or _trainers_metric(trainer.args)
        if chosen in METRICS and METRICS[chosen].cells == "corrupted" and not spec.corrupts:
            raise InputError(f"{chosen} needs corrupted cells, and no corruption is run.")

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        step = state.global_step
        if self._every is None or (step % self._every and step < state.max_steps):
            return
        figures = self._evaluate(control)
        if self._best is None:
            return
        if (value := figures.get(f"eval_{self._best}")) is None:
            raise InputError(f"This evaluation has no figure for {self._best}, to choose the best.")
        sign = 1 if METRICS[self._best].worse == "lower" else -1
        if state.best_metric is None or sign * value > sign * state.best_metric:
            state.best_metric, state.best_global_step = value, step
            folder = Path(args.output_dir, f"{PREFIX_CHECKPOINT_DIR}-{step}")
            state.best_model_checkpoint, control.should_save = str(folder), True

    def on_evaluate(self, args: Any, state: Any, control: Any, **given: Any) -> None:
        if self._every is None:
            # The trainer reads `metric_for_best_model` from this very dictionary.
            given["metrics"].update(self._evaluate(control))

    def _evaluate(self, control: Any) -> dict[str, float]:
        shared: list[Any] = [None, None]
        try:
            if self._trainer.is_world_process_zero():
                shared[0] = self._figures()
        except Exception as error:
            shared[1] = type(error).__name__, str(error)
            raise
        finally:
            # After a failure too, or the other processes would wait until their timeout.
            figures, failure = broadcast_object_list(shared)
        if failure or figures is None:
            raise error_named(*failure) if failure else RunError("The evaluation was interrupted.")
        # Logging clears this flag, which would cost the step its own entry for the loss.
        should_log = control.should_log
        self._trainer.log(dict(figures))
        control.should_log = should_log
        return dict(figures)

    def _figures(self) -> dict[str, float]:
        self.latest = result = evaluate(
            self._trainer.model,
            self._dataset,
            processor=self._processor,
            progress=self._progress,
            **self._options,
        )
        for warning in result.summary.warnings:
            if warning not in self._warned:
                logger.warning("vlmgauge: %s", warning)
        self._warned |= set(result.summary.warnings)
        chosen = (self._best, _trainers_metric(self._trainer.args))
        task = task_shown(result.summary.task, result.metrics)
        names = {*task.figures, *added_metrics(result.metrics), *chosen}
        return {
            f"eval_{name}": figure.value
            for name, figure in result.metrics.items()
            if figure.value is not None and name in {*names, "option_mass"}
        }


def _trainers_metric(args: Any) -> str:
    return str(args.metric_for_best_model or "").removeprefix("eval_")


def _check_schedule(args: Any, every: int | None, best: str | None) -> None:
    if every is None and (best or args.eval_strategy == "no"):
        raise InputError("Give `every`, the number of steps between evaluations.")
    if every is not None and every < 1:
        raise InputError(f"`every` must be 1 or more, not {every}.")
    own = _trainers_metric(args)
    if best and own:
        raise InputError("The trainer chooses its best checkpoint already. Leave `best` out.")
    if best and METRICS.require(best).worse is None:
        raise InputError(f"{best} has no worse direction, so it cannot choose a checkpoint.")
    if own in METRICS and every is not None:
        raise InputError(f"For metric_for_best_model to see {own}, leave `every` out.")
    if own in METRICS and (METRICS[own].worse == "higher") == args.greater_is_better:
        raise InputError(f"For {own}, set greater_is_better={not args.greater_is_better}.")
