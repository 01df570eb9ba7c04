"""One digest for plain data, so that equal data has equal keys in every process."""

import hashlib
import json


def digest_of(data: object) -> str:
    text = json.dumps(data, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()
