"""Ties a process to the one that started it, which holds the other end of its standard input."""

import os
import signal


def stop_with_parent() -> None:
    """Block until the parent is gone, however it ended, and then send this process SIGTERM."""
    while os.read(0, 1):
        pass
    os.kill(os.getpid(), signal.SIGTERM)
