"""`Client.judge` and `Client.check_judges`."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypedDict

from vlmgauge.core.errors import ImageError, UnavailableError
from vlmgauge.core.images import check_file_size, describe_image
from vlmgauge.core.judges import JudgedRationale, JudgeSpec, Ratings, Rationale
from vlmgauge.core.prompt_library import check_prompts
from vlmgauge.core.records import validate
from vlmgauge.core.settings import load_settings
from vlmgauge.judging.check import JudgeCheck
from vlmgauge.judging.ratings_file import read_ratings
from vlmgauge.metrics.intervals import check_seed
from vlmgauge.sdk.options import plain_fields
from vlmgauge.sdk.transport import Transport
from vlmgauge.sdk.uploads import send_images
from vlmgauge.v1 import judge_check_pb2 as api
from vlmgauge.wire.messages import from_message, to_message

_BLOB = re.compile(r"[0-9a-f]{64}")
_CUT = "The judges' stream was cut before its end."


class JudgeOptions(TypedDict, total=False):
    """The keywords of `Client.judge` and `Client.check_judges`.

    `progress` is called with the number done and the total. The rest are as in `RunOptions`.
    """

    judges: JudgeSpec | Mapping[str, Any] | None
    prompts: Mapping[str, str] | None
    no_cache: bool
    progress: Callable[[int, int], object]


def judge(
    connect: Callable[[], Transport], rationales: Iterable[Rationale], options: JudgeOptions
) -> list[JudgedRationale]:
    return judge_with_identities(connect, rationales, options)[0]


def judge_with_identities(
    connect: Callable[[], Transport], rationales: Iterable[Rationale], options: JudgeOptions
) -> tuple[list[JudgedRationale], dict[str, str]]:
    """Also gives each judge's identity, by its role."""
    if not (given := list(rationales)):
        return [], {}
    fields = _request_fields(options)
    sent = _with_blobs(connect, given)
    fields["rationales"] = [sent[one] for one in given]
    request = to_message(fields, api.JudgeRationalesRequest)
    judged: list[JudgedRationale] = []
    identities: dict[str, str] = {}
    events = connect().receive("JudgeRationales", request, api.JudgeRationalesResponse)
    with closing(events):
        for event in events:
            identities.update(event.judges)
            if event.HasField("judged"):
                judged.append(from_message(event.judged, JudgedRationale))
            _report(options, len(judged), len(given))
    if len(judged) < len(given):
        raise UnavailableError(_CUT)
    return judged, identities


def check_judges(
    connect: Callable[[], Transport],
    source: str | os.PathLike[str] | Ratings,
    seed: int,
    options: JudgeOptions,
) -> JudgeCheck:
    check_seed(seed)
    fields = _request_fields(options)
    ratings = source if isinstance(source, Ratings) else read_ratings(Path(source))
    sent = _with_blobs(connect, ratings.rationales)
    fields["ratings"] = {
        "labels": [dict(one, rationale=sent[one.rationale]) for one in ratings.labels],
        "preferences": [
            dict(one, preferred=sent[one.preferred], other=sent[one.other])
            for one in ratings.preferences
        ],
    }
    request = to_message(fields | {"seed": seed}, api.CheckJudgesRequest)
    with closing(connect().receive("CheckJudges", request, api.CheckJudgesResponse)) as events:
        for event in events:
            if event.HasField("result"):
                return from_message(event.result, JudgeCheck)
            _report(options, event.done, event.total)
    raise UnavailableError(_CUT)


def judges_of(given: JudgeSpec | Mapping[str, Any]) -> JudgeSpec:
    """With the folders that it names made absolute."""
    return validate(plain_fields(dict(given), JudgeSpec), JudgeSpec)


def _report(options: JudgeOptions, done: int, total: int) -> None:
    if progress := options.get("progress"):
        progress(done, total)


def _request_fields(options: JudgeOptions) -> dict[str, Any]:
    if unknown := options.keys() - JudgeOptions.__optional_keys__:
        raise TypeError(f"Unknown options: {', '.join(sorted(unknown))}.")
    prompts = options.get("prompts") or {}
    check_prompts(prompts)
    return {
        "judges": judges_of(options.get("judges") or {}),
        "prompts": prompts,
        "no_cache": options.get("no_cache", False),
    }


def _with_blobs(
    connect: Callable[[], Transport], rationales: Sequence[Rationale]
) -> dict[Rationale, Rationale]:
    """Each rationale as it is sent, once its image is on the server."""
    limits, blobs, faults = load_settings(), {}, []
    for name in dict.fromkeys(one.image for one in rationales):
        if not name or _BLOB.fullmatch(name):
            continue
        try:
            check_file_size(Path(name).stat().st_size, limits)
            blobs[name] = describe_image(Path(name).read_bytes(), limits).blob
        except (OSError, ValueError) as error:
            faults.append(f"{name}: {getattr(error, 'strerror', None) or error}")
    if faults:
        raise ImageError("\n  ".join(["Some images cannot be used.", *faults]))
    paths = {blob: Path(name) for name, blob in blobs.items()}
    send_images(connect(), paths, lambda blob: paths[blob].read_bytes())
    return {
        one: one.model_copy(update={"image": blobs.get(one.image, one.image)}) for one in rationales
    }
