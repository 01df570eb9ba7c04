"""On a server's path, it stops Python from calling any address, and notes each attempt.

The services' calls to each other are made by gRPC's own library, which this does not see.
"""

import os
import sys
from pathlib import Path

_OUTBOUND = ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto")
_NOTES = Path(os.environ["SEALED_NOTES"])


def _refuse(event, arguments):
    if event in _OUTBOUND:
        with _NOTES.open("a") as notes:
            notes.write(f"{event} {arguments}\n")
        raise PermissionError("This server may call no address.")


sys.addaudithook(_refuse)
_NOTES.touch()
