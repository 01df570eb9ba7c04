"""A lease is the right to work on a run.

Every write checks the lease in its own transaction. A process that stalls and is replaced can
therefore store nothing afterwards, and no cell is counted twice.
"""

import os
import socket
import time
import uuid
from dataclasses import dataclass
from typing import Any

import psutil
import sqlalchemy as sa

from vlmgauge_services.evaluator.store import tables


class LeaseLostError(Exception):
    """The run was cancelled, or another process has taken it over."""


@dataclass(frozen=True)
class Lease:
    run_id: str
    holder: str
    seconds: float

    @classmethod
    def draw(cls, run_id: str, seconds: float) -> "Lease":
        return cls(run_id, f"{_machine()}/{os.getpid()}/{uuid.uuid4().hex}", seconds)

    def columns(self) -> dict[str, Any]:
        return {"lease_holder": self.holder, "lease_expires_at": time.time() + self.seconds}

    def update_run(self, connection: sa.Connection, **values: Any) -> None:
        """Renew the lease and change its run, or raise `LeaseLostError`."""
        held = (tables.runs.c.id == self.run_id) & (tables.runs.c.lease_holder == self.holder)
        statement = sa.update(tables.runs).where(held).values(self.columns() | values)
        if connection.execute(statement).rowcount == 0:
            raise LeaseLostError(self.run_id)


NO_LEASE: dict[str, Any] = {"lease_holder": None, "lease_expires_at": None}


def is_held(holder: str | None, expires_at: float | None) -> bool:
    if holder is None or expires_at is None or expires_at < time.time():
        return False
    # There is no need to wait out the lease of a process that is plainly dead.
    machine, pid, _ = holder.rsplit("/", 2)
    return machine != _machine() or _is_alive(int(pid))


def _machine() -> str:
    try:
        # Containers can share a host name, but process ids mean the same only in one namespace.
        return f"{socket.gethostname()}:{os.stat('/proc/self/ns/pid').st_ino}"  # noqa: PTH116
    except OSError:
        return socket.gethostname()


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
    except psutil.AccessDenied:
        return True
