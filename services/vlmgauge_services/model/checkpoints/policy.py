"""Where the operator lets checkpoints come from. No refusal tells whether a source exists."""

import os
import re
from fnmatch import fnmatchcase
from pathlib import Path

from vlmgauge.core.errors import AccessError
from vlmgauge.core.settings import Settings

HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def allowed_folder(settings: Settings, name: str) -> Path | None:
    """The path with its links followed, if checkpoints may lie there. It need not exist."""
    if "\0" in name:
        return None
    # Unlike Path's methods, these do not raise on a name that is too long.
    path = os.path.expanduser(name)  # noqa: PTH111
    if _allows_any_folder(settings):
        return Path(os.path.realpath(path))
    # `..` is taken out first, so that nothing outside the allowed folders is even looked at.
    written = Path(os.path.abspath(path))  # noqa: PTH100
    roots = [root.expanduser() for root in settings.checkpoint_folders]
    spellings = [spell(root) for root in roots for spell in (os.path.abspath, os.path.realpath)]
    if not any(map(written.is_relative_to, spellings)):
        return None
    real = Path(os.path.realpath(written))
    return real if any(real.is_relative_to(root.resolve()) for root in roots) else None


def folder_refusal(name: str) -> AccessError:
    return AccessError(
        f"{name} is outside the folders from which this server loads checkpoints. Upload it, or "
        "have the operator add its folder to VLMGAUGE_CHECKPOINT_FOLDERS."
    )


def check_file(settings: Settings, path: Path) -> None:
    """A file in an allowed folder may be a link that leads out of it."""
    if allowed_folder(settings, str(path)) is None:
        raise AccessError(f"{path} is a link that leads outside VLMGAUGE_CHECKPOINT_FOLDERS.")


def check_hub_name(settings: Settings, name: str) -> None:
    # The hub ignores case.
    patterns = [pattern.lower() for pattern in settings.hub_models if pattern != "none"]
    if not any(fnmatchcase(name.lower(), pattern) for pattern in patterns):
        raise AccessError(
            f"This server does not load {name} from the hub. The operator can add it to "
            "VLMGAUGE_HUB_MODELS."
        )


def check_bucket(settings: Settings, url: str) -> None:
    if not settings.checkpoint_buckets and not settings.shared:
        return
    if not any(f"{url}/".startswith(f"{it.rstrip('/')}/") for it in settings.checkpoint_buckets):
        raise AccessError(
            f"This server does not load checkpoints from {url}. The operator can add its bucket "
            "to VLMGAUGE_CHECKPOINT_BUCKETS."
        )


def _allows_any_folder(settings: Settings) -> bool:
    return not settings.checkpoint_folders and not settings.shared
