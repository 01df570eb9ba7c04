"""Loaded by Schemathesis: lets its requests get past the checks for names that do not exist."""

import json
import os
from itertools import count

import schemathesis

_REAL = json.loads(os.environ["FUZZING_NAMES"])
_turns = count()

# One message is a stream of one line.
schemathesis.serializer.alias("application/jsonl", "application/json")


@schemathesis.hook
def before_call(context, case, kwargs):
    # The run has to outlast the requests that need it.
    if next(_turns) % 2 or case.method == "DELETE":
        return
    if "id" in (case.path_parameters or {}):
        case.path_parameters["id"] = _REAL["dataset" if "datasets" in case.path else "run"]
    if not isinstance(case.body, dict):
        return
    if case.path == "/v1/runs:compare":
        case.body |= {"baseline": _REAL["run"], "candidate": _REAL["run"]}
    elif case.path == "/v1/runs:rank":
        case.body["runs"] = [_REAL["run"]] * 2
    elif case.path == "/v1/runs" and isinstance(spec := case.body.setdefault("spec", {}), dict):
        spec |= {"dataset": _REAL["dataset"], "model": spec.get("model") or _REAL["model"]}
    elif case.path.startswith("/v1/models:"):
        case.body["checkpoint"] = {"name": _REAL["model"]}
