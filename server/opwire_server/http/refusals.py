"""How a refused request is answered."""

import json
import random

from opwire_kernels.errors import OpwireError

STATUSES = {
    "invalid_request": 400,
    "invalid_argument": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "timeout": 408,
    "device_unavailable": 409,
    "too_large": 413,
    "unsupported_media_type": 415,
    "busy": 503,
}
_HEADERS = {401: (b"www-authenticate", b"Bearer"), 503: (b"retry-after", b"1")}

# The generator is our own, since a host application may seed the global one alike in every replica.
_random_bits = random.Random().getrandbits


def new_request_id() -> str:
    return f"{_random_bits(64):016x}"


def describe(error: OpwireError) -> tuple[int, list[tuple[bytes, bytes]], bytes]:
    """The status, headers and body that tell a client of `error`."""
    status = STATUSES.get(error.code, 500)
    body = json.dumps({"error": {"code": error.code, "message": error.message}}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if status in _HEADERS:
        headers.append(_HEADERS[status])
    return status, headers, body
