"""The groundedness judges that take a rationale whole."""

from collections.abc import Mapping

import numpy as np

from vlmgauge.core.digests import digest_of
from vlmgauge.core.errors import ModelError
from vlmgauge.core.judges import Judgement, JudgeSpec
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompt_library import fill, prompt_text
from vlmgauge.v1.instruments_pb2 import EmbedRequest, EmbedResponse, Instrument
from vlmgauge.wire.messages import pixels_to_message
from vlmgauge_services.evaluator.judges.identity import weights_identity
from vlmgauge_services.evaluator.judges.sentences import check_has_words
from vlmgauge_services.evaluator.judges.vlm import VlmJudge, quoted
from vlmgauge_services.evaluator.peers.model import ModelPeer

# Raise this with any change that can move a judgement: caches are keyed on it.
_VERSION = 1


class DirectJudge:
    def __init__(self, vlm: VlmJudge, prompts: Mapping[str, str]) -> None:
        self._vlm = vlm
        self._question = prompt_text("groundedness_direct", prompts)
        self.identity = (
            f"direct {_VERSION}, {vlm.identity}, prompts {digest_of(self._question)[:8]}"
        )

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        question = fill(self._question, rationale=quoted(rationale), message=quoted(message))
        (yes,) = await self._vlm.ask(image, [question])
        return Judgement(passed=yes >= 0.5, score=yes)


class SimilarityJudge:
    def __init__(self, peer: ModelPeer, model: Instrument, threshold: float) -> None:
        self._peer = peer
        self._model = model
        self._threshold = threshold
        self.identity = f"similarity {_VERSION}, {weights_identity(model)}, threshold {threshold}"

    @classmethod
    async def open(cls, peer: ModelPeer, spec: JudgeSpec) -> "SimilarityJudge":
        request = EmbedRequest(model=Instrument(name=spec.similarity_model))
        loaded: EmbedResponse = await peer.call("Embed", request)
        if not (loaded.takes_images and loaded.takes_texts):
            raise ModelError(
                f"{spec.similarity_model} does not embed both images and texts, so it cannot "
                "compare them."
            )
        return cls(peer, loaded.model, spec.similarity_threshold)

    async def judge(self, image: Pixels, rationale: str, message: str) -> Judgement:
        check_has_words(rationale)
        request = EmbedRequest(
            model=self._model, images=[pixels_to_message(image)], texts=[rationale]
        )
        response: EmbedResponse = await self._peer.call("Embed", request)
        cosine = float(np.dot(response.images[0].values, response.texts[0].values))
        return Judgement(passed=cosine >= self._threshold, score=cosine)
