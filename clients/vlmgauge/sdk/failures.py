"""`Client.export_failures`."""

from pathlib import Path

from vlmgauge.core.conditions import Condition
from vlmgauge.core.errors import InputError, StateError
from vlmgauge.core.tasks import TASKS
from vlmgauge.curation.training.failures import FILES, Failures, broken_cells, write_failures
from vlmgauge.report.subject import Subject
from vlmgauge.sdk.stored_items import list_items
from vlmgauge.sdk.transport import Transport
from vlmgauge.v1.report_pb2 import GetShotImageRequest, ShotImage
from vlmgauge.wire.messages import to_message


def export_failures(transport: Transport, subject: Subject, folder: Path, wrong: bool) -> Failures:
    run = subject.main.result.run
    if run is None or run.spec is None:
        raise StateError("That run was imported without its dataset, so it has no images.")
    TASKS.require(run.spec.task)
    if taken := [name for name in FILES if (folder / name).exists()]:
        raise InputError(f"{folder / taken[0]} exists already. Name another folder.")
    broken, warnings = broken_cells(subject, wrong=wrong), set[str]()
    if run.state != "succeeded":
        state = run.state.replace("_", " ")
        warnings.add(f"The run's state is '{state}', so only the cells that it scored are here.")

    def fetch(item: str, condition: Condition, number: int) -> bytes:
        fields = {"id": run.id, "shot": {"item": item, **condition._asdict()}, "image": number}
        image = transport.call("GetShotImage", to_message(fields, GetShotImageRequest), ShotImage)
        warnings.add(image.note)
        return image.file

    write_failures(folder, list_items(transport, run.spec.dataset, run.id), broken, run.spec, fetch)
    return Failures(sum(map(len, broken.values())), len(broken), tuple(sorted(warnings - {""})))
