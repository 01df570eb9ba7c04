"""Natural-language inference with a sequence classifier."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from vlmgauge.core.errors import InputError, ModelError
from vlmgauge.v1.instruments_pb2 import Entailment
from vlmgauge_services.model.instruments.networks import (
    BATCH,
    LOCAL,
    context_length,
    encode,
    load_network,
    token_count,
    windows,
)


@dataclass(frozen=True)
class Entailer:
    network: Any
    tokenizer: Any
    device: torch.device
    entailment: int
    contradiction: int | None
    """The indices of these labels."""

    def entail(self, premise: str, hypotheses: Sequence[str]) -> list[Entailment]:
        if not hypotheses:
            return []
        context = context_length(self.network, self.tokenizer)
        longest = max(token_count(text, self.tokenizer) for text in hypotheses)
        if 2 * longest > context:
            raise InputError(
                f"A hypothesis has {longest} tokens, and may have half of the model's {context}."
            )
        room = context - longest - self.tokenizer.num_special_tokens_to_add(pair=True)
        pieces = windows(premise, self.tokenizer, room)
        pairs = [(piece, hypothesis) for hypothesis in hypotheses for piece in pieces]
        probs = [self._probs(pairs[at : at + BATCH]) for at in range(0, len(pairs), BATCH)]
        return [
            Entailment(
                windows=[row[self.entailment] for row in rows],
                contradictions=[
                    0 if self.contradiction is None else row[self.contradiction] for row in rows
                ],
            )
            for rows in torch.cat(probs).reshape(len(hypotheses), len(pieces), -1).tolist()
        ]

    def _probs(self, pairs: Sequence[tuple[str, str]]) -> torch.Tensor:
        inputs = encode(self.tokenizer, self.device, *zip(*pairs, strict=True), padding=True)
        logits: torch.Tensor = self.network(**inputs).logits
        if not logits.isfinite().all():
            raise ModelError("The entailment model's output is not finite.")
        return logits.softmax(dim=-1)


def load_entailer(folder: Path, device: torch.device) -> Entailer:
    names = transformers.AutoConfig.from_pretrained(folder, **LOCAL).id2label or {}
    labels = {name.lower(): int(index) for index, name in names.items()}
    if "entailment" not in labels:
        raise ModelError(
            f"It is not an entailment model: none of its labels ({', '.join(list(labels)[:5])}) "
            "is 'entailment'."
        )
    network = load_network(transformers.AutoModelForSequenceClassification, folder, device)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder, **LOCAL)
    return Entailer(network, tokenizer, device, labels["entailment"], labels.get("contradiction"))
