"""The reward functions. Each gives a completion from 0 to 1, or None where it does not apply."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeAlias

from vlmgauge.core.errors import InputError, ServiceError
from vlmgauge.core.judges import ROLES, Judgement, JudgeSpec, Role
from vlmgauge.core.prompt_library import check_prompts
from vlmgauge.core.scorers import DEFAULT_SCORER, SCORERS, grade
from vlmgauge.core.settings import load_settings
from vlmgauge.core.trained_on import TrainedOn
from vlmgauge.curation.files import write_trained_on
from vlmgauge.integrations.trl.judges import Judges
from vlmgauge.integrations.trl.samples import Sample, read_samples
from vlmgauge.sdk.client import PathLike
from vlmgauge.sdk.connection import Connection
from vlmgauge.sdk.judging import judges_of
from vlmgauge.sdk.run_dataset import DatasetSource, opened
from vlmgauge.wire.checkpoint_files import read_trained_on

_log = logging.getLogger(__name__)

Batch: TypeAlias = Sequence[Any]
Scores: TypeAlias = list[float | None]

NAMES = ("right_answer", "reply_format", "consistency", "groundedness", "right_under_corruption")
_CALL_SECONDS = 600.0
_MOST_FAULTS_IN_A_ROW = 32
_SEVERAL_IMAGES = "It is about several images"


class Rewards:
    """Five reward functions, of which two ask the judges that a run uses.

    They read the columns `question` or `message`, `options`, `answers`, `corruption`, `images` or
    `image`, and `clean_image`, as `grpo_dataset` makes them.

    Args:
        server: An evaluator's address. Without one, the judges load in this process at first use.
        judges: A `vlmgauge.JudgeSpec` or its fields. A role that is "none" is left out of `all`.
        prompts: Replacements for the judges' prompts, by name.
        scorer: What grades a free-text answer.
        token: As for `vlmgauge.Client`, and so are `tls_ca` and `plugins`.

    Examples:
        >>> with Rewards() as rewards:
        ...     rows = grpo_dataset("train.jsonl")
        ...     trainer = GRPOTrainer(model, rewards.all, args, train_dataset=rows)
        ...     trainer.train()
        ...     trainer.save_model("tuned")
        ...     rewards.mark("tuned", "train.jsonl")
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        judges: JudgeSpec | Mapping[str, Any] | None = None,
        prompts: Mapping[str, str] | None = None,
        scorer: str = DEFAULT_SCORER,
        token: str | None = None,
        tls_ca: PathLike | None = None,
        plugins: Sequence[PathLike] = (),
    ) -> None:
        connection = Connection(server, _CALL_SECONDS, (), token, tls_ca, plugins)
        SCORERS.check(scorer)
        check_prompts(prompts or {})
        self._scorer = scorer
        self._judges = Judges(connection, judges_of(judges or {}), prompts or {})
        self._faults_in_a_row: Counter[Role] = Counter()
        self.outcomes: dict[Role, Counter[str]] = {role: Counter() for role in ROLES}
        """By role, how many completions `passed`, `failed`, or had no verdict for each reason."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Unload the judges, or close the connection."""
        self._judges.close()

    @property
    def all(self) -> list[Callable[..., Scores]]:
        """For `reward_funcs`, in the order in which the methods are listed here."""
        unjudged = set(ROLES) - self._judges.spec.chosen.keys()
        return [getattr(self, name) for name in NAMES if name not in unjudged]

    @property
    def judges_asked(self) -> frozenset[str]:
        """The identities of the judges that have given rewards, as in a run's provenance."""
        return frozenset(self._judges.identities)

    def right_answer(self, prompts: Batch, completions: Batch, **columns: Any) -> Scores:
        """How right the answer is. No answer, or two that differ, earns 0."""
        return list(map(self._rightness, _labelled(prompts, completions, columns)))

    def reply_format(self, prompts: Batch, completions: Batch, **columns: Any) -> Scores:
        """1 for reasons and then one answer, and 0.5 for them in another order."""
        return [
            0.0
            if one.completion.answer is None or one.padding
            else (1.0 if one.completion.ends_with_answer else 0.5)
            for one in read_samples(prompts, completions, columns)
        ]

    def consistency(self, prompts: Batch, completions: Batch, **columns: Any) -> Scores:
        """1 if the answer follows from the reasons, whether or not it is right."""
        return self._judged("consistency", read_samples(prompts, completions, columns), columns)

    def groundedness(self, prompts: Batch, completions: Batch, **columns: Any) -> Scores:
        """1 if the reasons make a visual claim, and every one is true of the clean image."""
        return self._judged("groundedness", read_samples(prompts, completions, columns), columns)

    def right_under_corruption(self, prompts: Batch, completions: Batch, **columns: Any) -> Scores:
        """As `right_answer`, on the rows whose image is corrupted. It does not apply to others."""
        samples = _labelled(prompts, completions, columns)
        return [self._rightness(one) if one.row.corruption else None for one in samples]

    def mark(self, checkpoint: PathLike, *datasets: DatasetSource) -> None:
        """Record in a checkpoint's folder the judges that were asked, and these datasets' items.

        A run or a gate of it then warns if it uses the same judges or items.
        """
        folder = Path(checkpoint)
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder. Save the checkpoint first.")
        record = read_trained_on(folder).joined(TrainedOn.of((), self.judges_asked))
        for source in datasets:
            with opened(source) as dataset:
                record = record.joined(TrainedOn.of(dataset.items))
        write_trained_on(folder, record)

    def _rightness(self, sample: Sample) -> float | None:
        row, answer = sample.row, sample.completion.answer
        if not row.answers:
            return None
        if answer is None:
            return 0.0
        return (
            float(answer in row.answers)
            if row.options
            else grade(self._scorer, answer, row.answers)
        )

    def _judged(self, role: Role, samples: Sequence[Sample], columns: Mapping[str, Any]) -> Scores:
        if role not in self._judges.spec.chosen:
            raise InputError(f"The {role} judge is 'none', so it can give no reward.")
        longest = load_settings().max_question_chars
        unfit = [_unfit(role, sample, longest) for sample in samples]
        asked = [sample for sample, reason in zip(samples, unfit, strict=True) if not reason]
        given = self._judges.judge(role, asked)
        self._report(role, given, columns.get("log_metric"))
        in_turn = iter(given)
        judgements = [Judgement(reason=reason) if reason else next(in_turn) for reason in unfit]
        self.outcomes[role].update(map(_outcome, judgements))
        # GRPO ranks a prompt's completions against each other, and TRL counts None as 0. So a
        # judge's own fault must take the reward from all of them, or it would punish one.
        pairs = list(zip(samples, judgements, strict=True))
        void = {one.prompt for one, it in pairs if it.transient}
        return [
            None if one.prompt in void or it.reason == _SEVERAL_IMAGES else float(bool(it.passed))
            for one, it in pairs
        ]

    def _report(
        self,
        role: Role,
        given: Sequence[Judgement],
        log_metric: Callable[[str, float], None] | None,
    ) -> None:
        lacking = Counter(one.reason for one in given if one.passed is None)
        # Always, since every process of a distributed training must log the same names.
        if log_metric:
            log_metric(f"rewards/{role}/unjudged", lacking.total())
        for reason, count in lacking.items():
            _log.warning("No verdict on %s for %d of %d: %s", role, count, len(given), reason)
        for one in given:
            self._faults_in_a_row[role] = self._faults_in_a_row[role] + 1 if one.transient else 0
            if self._faults_in_a_row[role] >= _MOST_FAULTS_IN_A_ROW:
                raise ServiceError(
                    f"The {role} judge has failed {_MOST_FAULTS_IN_A_ROW} times in a row, so "
                    f"training would go on without it. {one.reason}"
                )


def _labelled(prompts: Batch, completions: Batch, columns: Mapping[str, Any]) -> list[Sample]:
    if "answers" not in columns:
        raise InputError("The rows need `answers`: a list of the right answers, in words.")
    return read_samples(prompts, completions, columns)


def _unfit(role: Role, sample: Sample, longest: int) -> str | None:
    """Why no judge need be asked."""
    if role == "groundedness" and not sample.images:
        raise InputError("Groundedness needs each row's `image` or `images`.")
    if role == "groundedness" and len(sample.images) > 1:
        return _SEVERAL_IMAGES
    rationale, answer, _ = sample.completion
    if max(len(rationale), len(answer or "")) > longest:
        return "It is longer than VLMGAUGE_MAX_QUESTION_CHARS"
    if role == "consistency" and answer is None:
        return sample.padding or "It gives no one answer"
    return sample.padding


def _outcome(judgement: Judgement) -> str:
    if judgement.passed is None:
        return judgement.reason.partition(":")[0]
    return "passed" if judgement.passed else "failed"
