"""The judges of one run."""

import asyncio
from collections.abc import Awaitable, Mapping

from vlmgauge.core.judges import Judgement, JudgeSpec, Role
from vlmgauge.core.pixels import Pixels
from vlmgauge.core.prompt_library import check_prompts
from vlmgauge_services.evaluator.judges.consistency import EntailmentJudge, LlmJudge
from vlmgauge_services.evaluator.judges.groundedness import (
    AtomicJudge,
    DirectJudge,
    SimilarityJudge,
)
from vlmgauge_services.evaluator.judges.vlm import JudgeFault, VlmJudge, as_faults
from vlmgauge_services.evaluator.peers.model import ModelPeer, model_identity


class Panel:
    """Opened once for a run. It stays on the same weights, and stores nothing.

    A judge that fails gives a `Judgement` that says why. Only `StateError` is raised, when the
    weights have changed.
    """

    def __init__(self, peer: ModelPeer, spec: JudgeSpec) -> None:
        self._peer = peer
        self._spec = spec
        self._vlm: VlmJudge | None = None
        self._opening = asyncio.Lock()
        self._consistency: EntailmentJudge | LlmJudge | None = None
        self._groundedness: AtomicJudge | DirectJudge | SimilarityJudge | None = None

    @classmethod
    async def open(
        cls, peer: ModelPeer, spec: JudgeSpec, prompts: Mapping[str, str] | None = None
    ) -> "Panel":
        """Loads the judges that `spec` names, and raises if one cannot be used."""
        prompts = prompts or {}
        check_prompts(prompts)
        panel = cls(peer, spec)
        match spec.consistency:
            case "entailment":
                panel._consistency = await EntailmentJudge.open(peer, spec, prompts)
            case "llm":
                panel._consistency = LlmJudge(await panel.vlm(), prompts)
        match spec.groundedness:
            case "atomic":
                panel._groundedness = AtomicJudge(await panel.vlm(), spec, prompts)
            case "direct":
                panel._groundedness = DirectJudge(await panel.vlm(), prompts)
            case "similarity":
                panel._groundedness = await SimilarityJudge.open(peer, spec)
        return panel

    async def vlm(self) -> VlmJudge:
        async with self._opening:
            if self._vlm is None:
                self._vlm = await VlmJudge.open(self._peer, self._spec)
            return self._vlm

    @property
    def identity(self) -> dict[str, str]:
        """For each role that is filled: the method, weights, prompts and threshold."""
        judges = {"consistency": self._consistency, "groundedness": self._groundedness}
        return {role: judge.identity for role, judge in judges.items() if judge}

    def cache_identity(self, role: Role) -> object:
        """Adds what ran the judge, which `identity` leaves out so that machines can compare."""
        vlm = self._vlm_of(role)
        return [self.identity[role], vlm and model_identity(vlm.info)]

    def cacheable(self, role: Role) -> bool:
        """False for an endpoint with no revision, whose weights may change unseen."""
        vlm = self._vlm_of(role)
        return not (vlm and vlm.info.unpinned)

    def warnings_for(self, weights_digest: str) -> list[str]:
        """What a reader should know of these judges' figures for the checkpoint under test."""
        warnings = []
        if self._vlm and self._vlm.info.checkpoint.digest == weights_digest:
            warnings.append(
                "The checkpoint is its own judge, so it may approve of its own mistakes. Choose "
                "another with --judge-model."
            )
        if self._vlm:
            warnings += [f"The judge: {notice}" for notice in self._vlm.info.notices]
        if self._spec.groundedness == "similarity":
            warnings.append(
                "Groundedness comes from image-text similarity, which is a baseline: it seldom "
                "notices one invented object."
            )
        return warnings

    async def consistency(self, rationale: str, decision: bool) -> Judgement | None:
        """None if the role is not filled."""
        if self._consistency is None:
            return None
        return await self._settle(
            self._spec.consistency, self._consistency.judge(rationale, decision)
        )

    async def groundedness(self, image: Pixels, rationale: str, message: str) -> Judgement | None:
        """None if the role is not filled."""
        if self._groundedness is None:
            return None
        return await self._settle(
            self._spec.groundedness, self._groundedness.judge(image, rationale, message)
        )

    def _vlm_of(self, role: Role) -> VlmJudge | None:
        return self._vlm if getattr(self._spec, role) in ("llm", "atomic", "direct") else None

    async def _settle(self, method: str, judging: Awaitable[Judgement]) -> Judgement:
        try:
            async with as_faults(self._spec.timeout_seconds):
                judgement = await judging
        except JudgeFault as fault:
            return Judgement(judge=method, reason=str(fault), transient=fault.transient)
        return judgement.model_copy(update={"judge": method})
