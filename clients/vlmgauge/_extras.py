"""Tells a user of the base install what to add."""

from importlib.util import find_spec

from vlmgauge.errors import SetupError

_SERVER_MODULES = ("bentoml", "torch", "transformers", "sqlalchemy", "numba", "imagecorruptions")


def require_server_extra(purpose: str, alternative: str = "") -> None:
    if missing := [name for name in _SERVER_MODULES if find_spec(name) is None]:
        raise SetupError(
            f"{purpose} needs the 'server' extra, and {missing[0]} is not installed. Install "
            f'vlmgauge[server], in a checkout with: pip install ".[server]". {alternative}'.strip()
        )
