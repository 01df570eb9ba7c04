"""The checkpoint to tune and its examples, fed by the model service's own code."""

import asyncio
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import torch

from vlmgauge.core.errors import InputError, ModelError
from vlmgauge.core.items import Item
from vlmgauge.core.prompts import DECISION_LABELS
from vlmgauge.core.settings import Settings
from vlmgauge.core.specs import RunSpec
from vlmgauge.core.tasks import TASKS, prompt_parts
from vlmgauge.curation.training.cells import TrainingCell
from vlmgauge.curation.training.rows import images_in_order
from vlmgauge.v1 import model_pb2
from vlmgauge_services.evaluator.peers.model import checkpoint_of
from vlmgauge_services.evaluator.tasks.answer_prefix import probe_request
from vlmgauge_services.model.backend import Checkpoint, Turn
from vlmgauge_services.model.backends.transformers import TransformersBackend
from vlmgauge_services.model.backends.transformers.architectures import load_config
from vlmgauge_services.model.backends.transformers.chat import Chat
from vlmgauge_services.model.backends.transformers.device import Device
from vlmgauge_services.model.backends.transformers.feeds import Feed, PlainFeed, Prompt, ReusingFeed
from vlmgauge_services.model.backends.transformers.inference import greedy_config
from vlmgauge_services.model.backends.transformers.loading import load_network
from vlmgauge_services.model.backends.transformers.processor_options import parse_options
from vlmgauge_services.model.backends.transformers.processors import load_processor
from vlmgauge_services.model.chat_settings import ChatSettings
from vlmgauge_services.model.checkpoints.sources import fetch
from vlmgauge_services.model.labels import Tokens
from vlmgauge_services.model.servicer import ModelServicer
from vlmgauge_services.training.records import TrainingRecord

_STAND_IN = "Zq"
_OPENERS = "([*`'\">"


class Example(NamedTuple):
    record: TrainingRecord
    prompt: str
    """The very text after which evaluation reads the last reply."""
    reply: Tokens
    learnt: tuple[bool, ...]
    """Whether each token counts in the loss, up to the last. The image's tokens come before."""


class Encoder:
    def __init__(
        self,
        chat: Chat,
        stops: Collection[int],
        answer_prefix: str,
        settings_of: Callable[[Item], ChatSettings],
    ) -> None:
        self._chat = chat
        self._settings_of = settings_of
        self._prefix = answer_prefix
        asking = Turn("user", ("a",))
        whole = chat.render([asking, Turn("assistant", (_STAND_IN,)), asking], "")
        before, _, after = whole.partition(_STAND_IN)
        self._spaced = before.endswith(" ")
        # The template's own end of a turn, if generation stops at it.
        ends = [token for token in chat.encode(after) if token in stops] or sorted(stops)
        if not ends:
            raise ModelError("The checkpoint has no end token, so it cannot learn where to stop.")
        self._end = ends[0]

    def examples(self, record: TrainingRecord) -> list[Example]:
        """One example, unless the chat template writes an earlier reply otherwise than it came."""
        examples: list[Example] = []
        last_tokens: Tokens = ()
        for prompt, tokens, reply, start in self._replies(record):
            learnt = tuple(position >= start for position in range(len(tokens)))
            if examples and tokens[: len(last_tokens)] == last_tokens:
                learnt = tuple(map(any, zip_longest(examples.pop().learnt, learnt)))
            examples.append(Example(record, prompt, reply, learnt))
            last_tokens = tokens
        return [one._replace(learnt=one.learnt[one.learnt.index(True) :]) for one in examples]

    def _replies(self, record: TrainingRecord) -> Iterator[tuple[str, Tokens, Tokens, int]]:
        """For each reply: its prompt, all tokens so far, its own, and where the model's begin."""
        chat = self._chat
        turns: list[Turn] = []
        item = record.cell.item
        settings = self._settings_of(item)
        for exchange in record.exchanges:
            turns.append(
                Turn("user", prompt_parts(exchange.prompt, 0 if turns else len(item.images)))
            )
            opening = prompt = chat.render(turns, "", settings)
            spaced = self._spaced
            if exchange.is_decision:
                # The prefix is the model's speech too. Learning it keeps it the one that is found.
                prompt = chat.render(turns, self._prefix, settings).rstrip(" ")
                spaced = self._prefix[-1] not in _OPENERS if self._prefix else spaced
            space = " " if spaced and not prompt[-1].isspace() else ""
            given = chat.encode(prompt)
            reply = (*self._after(prompt, given, space + chat.escape(exchange.reply)), self._end)
            shared = (a == b for a, b in zip(chat.encode(opening), given, strict=False))
            yield prompt, given + reply, reply, [*shared, False].index(False)
            turns.append(Turn("assistant", (exchange.reply,)))

    def _after(self, prompt: str, given: Tokens, text: str) -> Tokens:
        """The prompt's tokens are fixed, even where the vocabulary would merge across its end."""
        whole = self._chat.encode(prompt + text)
        return whole[len(given) :] if whole[: len(given)] == given else self._chat.encode(text)


IGNORED = -100


class Student:
    def __init__(self, spec: RunSpec, settings: Settings) -> None:
        source = fetch(settings, spec.model, spec.revision, processor=spec.processor)
        if source.adapter_folder:
            raise ModelError(f"{spec.model} is an adapter. Tune its base, or a merge of the two.")
        self.info, self.answer_prefix = asyncio.run(_examine(spec, source.digest, settings))
        self._spec = spec
        device = Device(settings)
        config = load_config(spec.model, source)
        checkpoint = Checkpoint(spec.model, dtype=self.info.checkpoint.dtype)
        self.network = load_network(checkpoint, source, config, device)
        source.verify()
        self.processor = load_processor(spec.model, source)
        self.chat = chat = Chat(self.processor)
        self.options = parse_options(self.processor, spec.processor_options.items())
        self._plain = plain = PlainFeed(self.network, self.processor, chat, self.options)
        # The vision tower stays frozen, so one pass of it serves an image's every example.
        reuses = self.info.libraries["feed"] == "reusing"
        self.feed: Feed = ReusingFeed(plain, device.images) if reuses else plain
        stops = greedy_config(self.network, self.processor.tokenizer).eos_token_id
        self._encoder = Encoder(chat, stops or (), self.answer_prefix, self.chat_settings)

    def chat_settings(self, item: Item) -> ChatSettings:
        return ChatSettings(item.system or self._spec.system_prompt)

    def examples(self, records: Sequence[TrainingRecord]) -> list[Example]:
        if any(len(record.cell.images) > 1 for record in records):
            # A processor may lay an image out in one way alone, and in another among several.
            self.feed = self._plain
        examples = [example for record in records for example in self._encoder.examples(record)]
        by_length = sorted(examples, key=lambda one: (len(one.prompt), len(one.reply)))
        longest = {example.record.cell.images: example for example in by_length}
        for record, prompt, reply, _ in longest.values():
            self.check_fits(record.cell, prompt, len(reply))
        return examples

    def check_fits(self, cell: TrainingCell, prompt: str, reply_tokens: int) -> None:
        """Each image is tried beforehand, so that none ends the training part of the way in."""
        context = getattr(self.network.config.get_text_config(), "max_position_embeddings", None)
        length = len(self._prepare(cell, prompt, range(len(cell.images))).tokens) + reply_tokens
        if context and length > context:
            raise InputError(
                f"Record {cell.item.id!r} takes {length:,} tokens, and the checkpoint holds "
                f"{context:,}. Try --max-side."
            )

    def batch(self, examples: Sequence[Example]) -> dict[str, Any]:
        prompts = [
            self._prepare(one.record.cell, one.prompt, _order(one.record)).followed_by(one.reply)
            for one in examples
        ]
        with torch.no_grad():
            inputs = self.feed.collate(prompts)
        labels = torch.full_like(inputs["input_ids"], IGNORED)
        for row, (example, prompt) in enumerate(zip(examples, prompts, strict=True)):
            tail = slice(len(prompt.tokens) - len(example.learnt), len(prompt.tokens))
            learnt = torch.tensor(example.learnt, device=labels.device)
            labels[row, tail] = inputs["input_ids"][row, tail].where(learnt, IGNORED)
        return {**inputs, "labels": labels}

    def language_layers(self) -> list[str]:
        """The names of the language model's linear layers, without its head."""
        own = set(self.network.get_decoder().modules()) - {self.network.get_output_embeddings()}
        return [
            name
            for name, layer in self.network.named_modules()
            if layer in own and isinstance(layer, torch.nn.Linear)
        ]

    def _prepare(self, cell: TrainingCell, prompt: str, order: Sequence[int]) -> Prompt:
        pixels = cell.pixels(self._spec)
        try:
            return self.feed.prepare(prompt, [pixels[number] for number in order])
        # A processor has no exception of its own for an image that it cannot take.
        except Exception as error:
            raise InputError(
                f"The checkpoint's processor refused record {cell.item.id!r}: {error}"
            ) from error


def _order(record: TrainingRecord) -> list[int]:
    return images_in_order(prompt_parts(record.exchanges[0].prompt, len(record.cell.images)))


async def _examine(
    spec: RunSpec, digest: str, settings: Settings
) -> tuple[model_pb2.ModelInfo, str]:
    """What a run would find: how the checkpoint is served, and how it starts a decision."""
    checkpoint = checkpoint_of(spec)
    checkpoint.digest = digest
    service = ModelServicer(settings, TransformersBackend(settings))
    try:
        info = await service.LoadModel(model_pb2.LoadModelRequest(checkpoint=checkpoint), None)
        task = TASKS[spec.task]
        if spec.answer_prefix is not None or task.free_text:
            return info, spec.answer_prefix or ""
        probes = probe_request(info.checkpoint, spec, DECISION_LABELS if task.yes_no else ())
        return info, (await service.FindAnswerPrefix(probes, None)).answer_prefix
    finally:
        await service.close()
