"""`vlmgauge finetune`."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Group
from rich.text import Text

from vlmgauge.cli.dataset import describe_dataset
from vlmgauge.cli.flags import client_options, json_flag, server_flag
from vlmgauge.cli.option_flags import (
    as_options,
    flags_of,
    judge_flags,
    refuse_given,
    take,
    take_judges,
)
from vlmgauge.cli.output import note, show
from vlmgauge.cli.progress import ActivityLines
from vlmgauge.comparison.wording import printable
from vlmgauge.core.errors import InputError
from vlmgauge.core.extras import require_train_extra
from vlmgauge.core.judges import JudgeSpec
from vlmgauge.core.records import validate
from vlmgauge.core.scorers import DEFAULT_SCORER, check_answers
from vlmgauge.core.settings import load_settings
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import default_task
from vlmgauge.curation.files import make_folder
from vlmgauge.curation.training.cells import training_cells
from vlmgauge.curation.training.rows import with_prompts
from vlmgauge.datasets import Dataset, ReadOptions
from vlmgauge.integrations.trl import Rewards
from vlmgauge.sdk.options import open_spec, reading_of
from vlmgauge_services.training.recipe import REPORT_FILE, GrpoRecipe, Recipe, Training
from vlmgauge_services.training.records import open_items, open_records, training_records

_GRPO_OPTIONS = [name for name in GrpoRecipe.model_fields if name not in Recipe.model_fields]
_JUDGE_OPTIONS = [f"judge_{name}" for name in JudgeSpec.model_fields]
_NOT_FOR = {
    "sft": [*_GRPO_OPTIONS, *_JUDGE_OPTIONS, "scorer", "server", "token", "tls_ca"],
    "grpo": ["modes", "prompt", "answer_prefix"],
}


@click.command()
@click.argument("records")
@click.option("--model", required=True, metavar="M", help="The base: a hub name or a folder.")
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="The folder for the adapter.",
)
@click.option(
    "--method",
    type=click.Choice(list(_NOT_FOR)),
    default="sft",
    show_default=True,
    help="Supervised training on the records' replies, or GRPO on the rewards.",
)
@click.option("--test-records", metavar="FILE", help="Also measure the loss or rewards on these.")
@click.option(
    "--corruptions",
    default="none",
    metavar="NAMES",
    help="Also train on each item under these, with commas between.  [default: none]",
)
@flags_of(Recipe)
@flags_of(GrpoRecipe, *_GRPO_OPTIONS)
@flags_of(RunSpec, "task", "severities", "modes", "prompt", "prompts", "system_prompt", "scorer")
@flags_of(RunSpec, "answer_prefix", "revision", "dtype", "processor_options", "processor")
@flags_of(RunSpec, "max_side", "seed")
@judge_flags
@flags_of(ReadOptions)
@server_flag
@json_flag
def finetune(
    records: str,
    model: str,
    output: Path,
    method: str,
    test_records: str | None,
    server: str | None,
    json_path: Path | None,
    **flags: Any,
) -> None:
    """Train a LoRA adapter, which `run` and `gate` then take as a checkpoint.

    RECORDS is any dataset, such as the items.jsonl of `vlmgauge failures`. Supervised training
    teaches a question's answer or, from the train.jsonl of `vlmgauge rationales`, a persuasion
    item's `reasoning` too. GRPO rewards the model's own replies, with judges that run in this
    process or on --server.
    """
    require_train_extra("`vlmgauge finetune`")
    refuse_given(_NOT_FOR[method], f"has no effect with --method {method}")
    if flags["max_steps"]:
        refuse_given(["epochs"], "has no effect with --max-steps")
    if flags["corruptions"] == "none":
        refuse_given(["severities"], "has no effect without --corruptions")
    given = take(flags, Recipe) | take(flags, GrpoRecipe)
    recipe = validate(given, GrpoRecipe if method == "grpo" else Recipe)
    judges, prompts = take_judges(flags), flags.pop("prompts") or {}
    options = as_options(flags)
    spec, reading = open_spec(model, options), reading_of(options)
    if output.exists() and any(output.iterdir()) and not (output / REPORT_FILE).exists():
        raise InputError(f"{output} holds files that this command did not write. Name another.")
    if not spec.task:
        with open_items(records, reading) as dataset:
            spec = spec.with_task(default_task(dataset.items[0]))
    sources = {"train": records, "test": test_records}
    if isinstance(recipe, GrpoRecipe):
        scorer = spec.scorer or DEFAULT_SCORER
        rewards = Rewards(server, judges=judges, prompts=prompts, scorer=scorer, **client_options())
        with rewards, _opened(sources, partial(open_items, options=reading)) as datasets:
            training = _by_grpo(with_prompts(spec, prompts), recipe, datasets, rewards, output)
    else:
        spec = validate(dict(spec, prompts=prompts), RunSpec)
        with _opened(sources, partial(open_records, options=reading, spec=spec)) as datasets:
            training = _supervised(spec, recipe, datasets, output)
    view = Group(*(Text(printable(line)) for line in _lines(training, output)))
    show(view, training.model_dump(mode="json"), json_path)


@contextmanager
def _opened(
    sources: Mapping[str, str | None], read: Callable[[str], Dataset]
) -> Iterator[dict[str, Dataset]]:
    with ExitStack() as stack:
        datasets = {
            name: stack.enter_context(read(it)) for name, it in sources.items() if it is not None
        }
        for dataset in datasets.values():
            note(describe_dataset(dataset))
        yield datasets


def _supervised(
    spec: RunSpec, recipe: Recipe, datasets: Mapping[str, Dataset], output: Path
) -> Training:
    records = {name: training_records(dataset, spec) for name, dataset in datasets.items()}
    make_folder(output)
    # Only now, so that bad input is refused without the wait for torch.
    from vlmgauge_services.training import supervised

    return supervised.finetune(spec, recipe, records, output, load_settings(), ActivityLines())


def _by_grpo(
    spec: RunSpec,
    recipe: GrpoRecipe,
    datasets: Mapping[str, Dataset],
    rewards: Rewards,
    output: Path,
) -> Training:
    cells = {name: training_cells(dataset, spec) for name, dataset in datasets.items()}
    for item in (item for dataset in datasets.values() for item in dataset.items if item.answers):
        check_answers(spec.scorer, item.id, item.answers)
    make_folder(output)
    from vlmgauge_services.training import grpo

    return grpo.finetune(spec, recipe, cells, rewards, output, load_settings(), ActivityLines())


def _lines(training: Training, output: Path) -> Iterator[str]:
    yield f"Trained for {len(training.step_losses):,} steps on {training.examples:,} examples."
    for name, loss in training.loss.items():
        yield (
            f"Loss on {loss.examples:,} {name} examples: {loss.before:.3f} before, "
            f"{loss.after:.3f} after"
        )
    for role, counts in training.outcomes.items():
        listed = "; ".join(f"{outcome}: {count:,}" for outcome, count in sorted(counts.items()))
        yield f"Replies in training, by {role}. {listed}"
    for name, reward in training.test_rewards.items():
        yield (
            f"Reward on {reward.examples:,} test examples, {name}: {reward.before:.3f} before, "
            f"{reward.after:.3f} after"
        )
    sign = "higher reward" if training.method == "grpo" else "lower loss"
    yield (
        f"Wrote the adapter to {output}. A {sign} does not show better decisions: gate the "
        "adapter against its base on held-out items."
    )
