"""Reads a policy from YAML, JSON or TOML."""

import json
import os
import tomllib
from pathlib import Path
from typing import Any

import yaml

from vlmgauge.comparison.policy import check_policy
from vlmgauge.core.errors import InputError
from vlmgauge.core.records import validate
from vlmgauge.core.verdicts import Policy
from vlmgauge.tables.text import unique_keys


class _Loader(yaml.BaseLoader):
    """Leaves every value as text, for the record to read: YAML's own guesses make `no` a 0."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        return unique_keys([(key.value, mapping[key.value]) for key, _ in node.value])


def load_policy(path: str | os.PathLike[str], *, check: bool = True) -> Policy:
    """Read a gate's rules from YAML, JSON or TOML.

    Anything that is not understood is an error, since a rule that is skipped always passes. Turn
    `check` off for a metric that only the server has a plug-in for: the server checks the rules.

    Example:
        >>> vlmgauge.compare(before, after, vlmgauge.load_policy("policy.yaml"))
    """
    try:
        content = Path(path).read_bytes()
        data = _parse(content.decode(json.detect_encoding(content)), Path(path).suffix.lower())
        if not isinstance(data, dict) or not data.get("rules"):
            raise InputError("it needs a list under `rules`. For the default policy, give no file.")
        policy = validate(data, Policy)
        if check:
            check_policy(policy)
    except OSError as error:
        raise InputError(f"Cannot read the policy {path}: {error.strerror or error}.") from None
    except UnicodeDecodeError:
        raise InputError(f"Cannot use the policy {path}: it is not UTF-8 text.") from None
    except (ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"Cannot use the policy {path}: {error}") from None
    return policy


def _parse(text: str, suffix: str) -> object:
    if suffix == ".toml":
        return tomllib.loads(text)
    if suffix == ".json":
        return json.loads(text, object_pairs_hook=unique_keys)
    return yaml.load(text, _Loader)
