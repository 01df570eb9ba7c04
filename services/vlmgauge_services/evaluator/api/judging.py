"""The evaluator's calls that judge rationales outside a run."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial

from vlmgauge.core.errors import InputError, NotFoundError
from vlmgauge.core.items import ImageRef
from vlmgauge.core.judges import JudgedRationale, Judgement, JudgeSpec, Ratings, Rationale, Role
from vlmgauge.core.prompt_library import check_prompts
from vlmgauge.judging.check import measure_judges
from vlmgauge.v1 import judge_check_pb2 as api
from vlmgauge.wire.messages import from_message, to_message
from vlmgauge_services.evaluator.context import Context
from vlmgauge_services.evaluator.judges.panel import Panel
from vlmgauge_services.evaluator.memory import cost_of_showing
from vlmgauge_services.evaluator.sweep.images import load_pixels
from vlmgauge_services.evaluator.sweep.steps import Admission, Job, JobRunner, Steps

# A judge's timeout includes its wait, so few rationales are in flight at once.
_IN_FLIGHT = 4

_Request = api.JudgeRationalesRequest | api.CheckJudgesRequest


async def judge_rationales(
    context: Context, request: api.JudgeRationalesRequest
) -> AsyncIterator[api.JudgeRationalesResponse]:
    rationales = [from_message(one, Rationale) for one in request.rationales]
    spec, images = await _check_request(context, _judges(request), request, rationales)
    # An HTTP stream is kept alive only once it has begun, and a judge may load for minutes.
    yield api.JudgeRationalesResponse()
    judges = await _CachedPanel.open(context, spec, request, images, rationales)
    first = {"judges": judges.panel.identity}
    async with aclosing(judges.judge_all(rationales)) as results:
        async for judged in results:
            yield to_message({"judged": judged, **first}, api.JudgeRationalesResponse)
            first = {}


async def check_judges(
    context: Context, request: api.CheckJudgesRequest
) -> AsyncIterator[api.CheckJudgesResponse]:
    ratings = from_message(request.ratings, Ratings)
    spec = _for_ratings(_judges(request), ratings)
    rationales = ratings.rationales
    spec, images = await _check_request(context, spec, request, rationales)
    yield api.CheckJudgesResponse(total=len(rationales))
    judges = await _CachedPanel.open(context, spec, request, images, rationales)
    judged: dict[Rationale, JudgedRationale] = {}
    async with aclosing(judges.judge_all(rationales)) as results:
        async for result in results:
            judged[rationales[len(judged)]] = result
            yield api.CheckJudgesResponse(done=len(judged), total=len(rationales))
    identity = judges.panel.identity
    check = await asyncio.to_thread(measure_judges, ratings, judged, identity, request.seed)
    last = {"done": len(judged), "total": len(rationales), "result": check}
    yield to_message(last, api.CheckJudgesResponse)


def _judges(request: _Request) -> JudgeSpec:
    spec = from_message(request.judges, JudgeSpec)
    spec.check()
    return spec


def _for_ratings(spec: JudgeSpec, ratings: Ratings) -> JudgeSpec:
    """Without any judge that nobody has rated."""
    for one in ratings.labels:
        if one.consistent and one.rationale.decided is None:
            raise InputError(f"{one.rationale.id!r} has consistency labels, and no decision.")
        if one.grounded and not one.rationale.image:
            raise InputError(f"{one.rationale.id!r} has groundedness labels, and no image.")
    rated = {
        "consistency": ratings.preferences or any(one.consistent for one in ratings.labels),
        "groundedness": ratings.preferences or any(one.grounded for one in ratings.labels),
    }
    return spec.model_copy(update={role: "none" for role, some in rated.items() if not some})


async def _check_request(
    context: Context, spec: JudgeSpec, request: _Request, rationales: Sequence[Rationale]
) -> tuple[JudgeSpec, dict[str, ImageRef]]:
    """Gives the judges that have something to judge, and the images by their blob digests."""
    most = context.settings.max_question_chars
    if long := [one.id for one in rationales if max(map(len, _texts(one))) > most]:
        raise InputError(
            f"These rationales have more than VLMGAUGE_MAX_QUESTION_CHARS, {most:,} "
            f"characters: {long[:20]}."
        )
    blobs = sorted({one.image for one in rationales if one.image})
    images = await asyncio.to_thread(context.store.images.find, blobs)
    if missing := [blob[:64] for blob in blobs if blob not in images]:
        raise NotFoundError(f"No uploaded image has these blob digests: {missing[:20]}.")
    if all(one.decided is None for one in rationales):
        spec = spec.model_copy(update={"consistency": "none"})
    if not blobs:
        spec = spec.model_copy(update={"groundedness": "none"})
    if not spec.chosen:
        raise InputError(
            "There is nothing to judge. Consistency needs a judge and rationales with "
            "decisions, and groundedness a judge and rationales with images."
        )
    check_prompts(request.prompts)
    return spec, images


def _texts(one: Rationale) -> tuple[str, ...]:
    return one.text, one.message, one.question, one.answer, "".join(one.options)


@dataclass(frozen=True)
class _CachedPanel:
    context: Context
    panel: Panel
    images: Mapping[str, ImageRef]
    no_cache: bool

    @classmethod
    async def open(
        cls,
        context: Context,
        spec: JudgeSpec,
        request: _Request,
        images: Mapping[str, ImageRef],
        rationales: Sequence[Rationale],
    ) -> "_CachedPanel":
        on_questions = any(one.answer for one in rationales)
        panel = await Panel.open(
            context.model, spec, dict(request.prompts), on_questions=on_questions
        )
        return cls(context, panel, images, request.no_cache)

    def judge_all(self, rationales: Sequence[Rationale]) -> AsyncGenerator[JudgedRationale]:
        """In order."""
        runner = JobRunner(self.context, _IN_FLIGHT, no_cache=self.no_cache)
        jobs = [Job(1, self._cost(one), partial(self._judge, one)) for one in rationales]
        return runner.results(jobs)

    def _cost(self, one: Rationale) -> int:
        is_shown = one.image and "groundedness" in self.panel.identity
        return cost_of_showing([self.images[one.image]] if is_shown else [], None, judged=True)

    async def _judge(self, one: Rationale, admission: Admission) -> JudgedRationale:
        steps, panel, image = Steps(admission, {}), self.panel, self.images.get(one.image)
        message = one.message or one.question

        async def judged(role: Role, asked: object) -> Judgement | None:
            if role not in panel.identity:
                return None
            key = ["judgement", panel.cache_identity(role), asked]
            return await steps.take(
                key, Judgement, partial(ask, role), cacheable=panel.cacheable(role)
            )

        async def ask(role: Role) -> Judgement:
            if role == "consistency":
                return await panel.ask(role, one.text, one.decided)
            assert image is not None
            (pixels,) = await asyncio.to_thread(load_pixels, self.context, [image], None)
            return await panel.ask(role, pixels, one.text, message)

        consistency = groundedness = None
        if one.decided is not None:
            consistency = await judged("consistency", [one.text, one.decided])
        if image:
            groundedness = await judged("groundedness", [one.text, image.sha256, message])
        await steps.save()
        return JudgedRationale(id=one.id, consistency=consistency, groundedness=groundedness)
