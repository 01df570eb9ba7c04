"""`Client.write_rationales`: the teacher's work, the judges', and the files that come of it."""

import os
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from vlmgauge.core.errors import InputError, RunError, UnavailableError
from vlmgauge.core.items import Item
from vlmgauge.core.judges import JudgedRationale, JudgeSpec, Rationale
from vlmgauge.core.records import validate
from vlmgauge.core.specs import RunSpec, Selection
from vlmgauge.curation.files import make_folder, write_bytes
from vlmgauge.curation.selecting.records import DEFAULT_TEXT_EMBEDDER
from vlmgauge.curation.teaching.curation import Candidate, assign_splits, candidates_for
from vlmgauge.curation.teaching.export import FILES, REPORT_FILE, export
from vlmgauge.curation.teaching.report import RationaleReport, tally
from vlmgauge.curation.teaching.teacher import KINDS, Teacher, TeacherRationale, check_teachable
from vlmgauge.datasets import Dataset, ReadOptions, load_dataset, select_items
from vlmgauge.sdk.checkpoints import with_uploads
from vlmgauge.sdk.judging import judges_of
from vlmgauge.sdk.options import build_spec, checkpoint_name
from vlmgauge.sdk.transport import Transport
from vlmgauge.sdk.uploads import send_dataset
from vlmgauge.v1 import teaching_pb2 as api
from vlmgauge.v1.instruments_pb2 import EmbedResponse
from vlmgauge.wire.messages import from_message, to_message

if TYPE_CHECKING:
    from vlmgauge.sdk.client import Client, PathLike
    from vlmgauge.sdk.run_dataset import DatasetSource

_TEXTS_PER_CALL = 256
# Within the server's limit on a text, which a teacher that rambles can pass.
_EMBEDDED_CHARS = 8000
_JUDGED_PER_CALL = 32
_REQUEST_FILE = ".unfinished"


class RationaleOptions(TypedDict, total=False):
    """The keywords of `Client.write_rationales`, named as the flags of `vlmgauge rationales` are.

    Giving `judges` is `--filter`. `progress` is called with each piece of news, as text.
    """

    judges: JudgeSpec | None
    test_share: float | None
    test_split: str | None
    seed: int
    embedder: str
    max_tokens: int
    prompts: Mapping[str, str]
    revision: str
    adapter: str | os.PathLike[str]
    processor: str | os.PathLike[str]
    backend: str
    dtype: str
    processor_options: Mapping[str, object]
    max_side: int | None
    limit: int | None
    sample: int | None
    categories: Sequence[str]
    splits: Sequence[str]
    read_options: ReadOptions
    progress: Callable[[str], object]


def write_rationales(
    client: "Client",
    model: "PathLike",
    source: "DatasetSource",
    folder: Path,
    options: RationaleOptions,
) -> RationaleReport:
    if unknown := options.keys() - RationaleOptions.__annotations__.keys():
        raise InputError(f"There is no option {min(unknown)!r} for writing rationales.")
    teacher, spec = _settings(model, options)
    judges, progress = options.get("judges"), options.get("progress", lambda _: None)
    judges = None if judges is None else judges_of(judges)
    if judges and judges.consistency == judges.groundedness == "none":
        raise InputError("Both judges are 'none', so nothing could be filtered.")
    if isinstance(source, str | os.PathLike):
        _refuse_own_file(Path(source), folder)
    with ExitStack() as opened:
        if not isinstance(source, Dataset):
            source = opened.enter_context(load_dataset(source, options.get("read_options")))
        items = select_items(source.items, spec.selection, spec.seed)
        check_teachable(items)
        splits = assign_splits(
            items,
            test_share=options.get("test_share"),
            test_split=options.get("test_split"),
            seed=spec.seed,
        )
        request_id = _claim(folder)
        transport, embedder = client._transport, options.get("embedder", DEFAULT_TEXT_EMBEDDER)
        stored = send_dataset(transport, source, items)
        # A model that does not load must not come to light after the teacher's hours.
        progress("Loading the embedder")
        _embed(transport, embedder, ["A trial."])
        located = with_uploads(transport, spec).model_dump(
            include={"model", "adapter", "processor"}
        )
        sent = teacher.model_copy(update=located)
        request = {
            "dataset": stored.id,
            "teacher": sent,
            "request_id": request_id,
            "judges": judges,
        }
        digest, warnings, written = _receive(transport, request, items, progress)
        candidates = [
            candidate
            for item in items
            for candidate in candidates_for(item, splits[item.id], written[item.id])
        ]
        if judges:
            judge = partial(client.judge, judges=judges, prompts=teacher.prompts)
            _judge(judge, candidates, progress)
        vectors = _embed(transport, embedder, [one.text for one in candidates if one.text])
        made_by = {"teacher": teacher, "weights_digest": digest, "judges": judges}
        report = validate(
            {**made_by, "embedder": embedder, **tally(candidates, vectors, warnings)},
            RationaleReport,
        )
        export(folder, source, candidates, teacher.prompts)
    write_bytes(folder / REPORT_FILE, report.model_dump_json(indent=2).encode() + b"\n")
    _raise_if_incomplete(candidates, folder)
    (folder / _REQUEST_FILE).unlink(missing_ok=True)
    return report


def _settings(model: "PathLike", options: RationaleOptions) -> tuple[Teacher, RunSpec]:
    """A teacher is named, and its items are chosen, by the rules of a run."""
    given: dict[str, Any] = dict(options)
    own = {name: given.pop(name) for name in ("max_tokens", "prompts") if name in given}
    shared = {*Teacher.model_fields, *Selection.model_fields, "seed"}
    run_options: Any = {name: value for name, value in given.items() if name in shared}
    spec = build_spec(model, run_options)
    named = spec.model_dump(include=Teacher.model_fields.keys() - {"prompts"})
    return validate(named | own, Teacher), spec


def _refuse_own_file(source: Path, folder: Path) -> None:
    if os.path.realpath(source) in {os.path.realpath(folder / name) for name in FILES}:
        raise InputError(f"The records would replace the dataset {source}. Name another folder.")


def _claim(folder: Path) -> str:
    """Make the folder ready, and give the id of its unfinished request or of a new one."""
    marker = folder / _REQUEST_FILE
    if marker.is_file():
        return marker.read_bytes().decode(errors="replace")
    report = folder / REPORT_FILE
    is_ours = report.is_file() and b'"kept_by_kind"' in report.read_bytes()
    if not is_ours and (taken := [name for name in FILES if (folder / name).exists()]):
        raise InputError(
            f"{folder} holds a {taken[0]} that this command did not write. Name another folder."
        )
    make_folder(folder)
    request_id = uuid.uuid4().hex
    write_bytes(marker, request_id.encode())
    return request_id


def _receive(
    transport: Transport,
    fields: Mapping[str, object],
    items: Sequence[Item],
    progress: Callable[[str], object],
) -> tuple[str, list[str], dict[str, list[TeacherRationale]]]:
    request = to_message(fields, api.WriteRationalesRequest)
    digest, count, planned = "", 0, len(items) * len(KINDS)
    warnings = []
    written: dict[str, list[TeacherRationale]] = defaultdict(list)
    events = transport.receive("WriteRationales", request, api.WriteRationalesResponse)
    with closing(events):
        for event in events:
            if event.HasField("rationale"):
                rationale = from_message(event.rationale, TeacherRationale)
                written[rationale.item].append(rationale)
                count += 1
                progress(f"Writing rationales ({count:,}/{planned:,})")
            elif event.warning:
                warnings.append(event.warning)
                progress(f"Warning: {event.warning}")
            elif event.activity:
                progress(event.activity)
            digest = event.weights_digest or digest
    if count < planned:
        raise UnavailableError(f"The stream ended after {count:,} of {planned:,} rationales.")
    for rationales in written.values():
        rationales.sort(key=lambda rationale: KINDS.index(rationale.kind))
    return digest, warnings, written


def _judge(
    judge: Callable[[Iterable[Rationale]], Sequence[JudgedRationale]],
    candidates: Sequence[Candidate],
    progress: Callable[[str], object],
) -> None:
    waiting = [candidate for candidate in candidates if candidate.outcome == "kept"]
    for start in range(0, len(waiting), _JUDGED_PER_CALL):
        progress(f"Judging rationales ({start:,}/{len(waiting):,})")
        some = waiting[start : start + _JUDGED_PER_CALL]
        rationales = [_to_judge(candidate.item, candidate.text) for candidate in some]
        for candidate, judged in zip(some, judge(rationales), strict=True):
            candidate.take_verdicts(judged.consistency, judged.groundedness)


def _to_judge(item: Item, text: str) -> Rationale:
    image, message = item.images[0].blob, item.message or ""
    return Rationale(text=text, decision=item.answer == 0, image=image, message=message)


def _embed(
    transport: Transport, model: str, texts: Sequence[str]
) -> dict[str, NDArray[np.float32]]:
    distinct, vectors = list(dict.fromkeys(texts)), []
    for start in range(0, len(distinct), _TEXTS_PER_CALL):
        some = [text[:_EMBEDDED_CHARS] for text in distinct[start : start + _TEXTS_PER_CALL]]
        request = api.EmbedTextsRequest(model=checkpoint_name(model), texts=some)
        response = transport.call("EmbedTexts", request, EmbedResponse)
        vectors += [np.array(one.values, np.float32) for one in response.texts]
    return dict(zip(distinct, vectors, strict=True))


def _raise_if_incomplete(candidates: Sequence[Candidate], folder: Path) -> None:
    faults = [(one.id, cause) for one in candidates if (cause := one.passing_fault)]
    if faults:
        raise RunError(
            f"{len(faults):,} of {len(candidates):,} rationales could not be written or judged, "
            f"such as {faults[0][0]!r}: {faults[0][1].removesuffix('.')}. The rest are in "
            f"{folder}. Repeat the command to try these again."
        )
