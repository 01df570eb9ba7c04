"""How errors cross the wire: a canonical status for any client, and a kind for this one."""

from typing import Any

import grpc

from vlmgauge.core import errors

KIND_METADATA = "vlmgauge-error"
RETRY_AFTER_SECONDS = 5
"""What a busy server tells its callers to wait."""

# A subclass comes before its base.
_STATUSES: tuple[tuple[type[errors.VlmgaugeError], grpc.StatusCode, int], ...] = (
    (errors.AuthenticationError, grpc.StatusCode.UNAUTHENTICATED, 401),
    (errors.AccessError, grpc.StatusCode.PERMISSION_DENIED, 403),
    (errors.BusyError, grpc.StatusCode.RESOURCE_EXHAUSTED, 429),
    (errors.DeadlineError, grpc.StatusCode.DEADLINE_EXCEEDED, 504),
    (errors.NotFoundError, grpc.StatusCode.NOT_FOUND, 404),
    (errors.StateError, grpc.StatusCode.FAILED_PRECONDITION, 409),
    (errors.IncomparableError, grpc.StatusCode.FAILED_PRECONDITION, 409),
    (errors.InputError, grpc.StatusCode.INVALID_ARGUMENT, 400),
    (errors.SetupError, grpc.StatusCode.FAILED_PRECONDITION, 409),
    (errors.UnavailableError, grpc.StatusCode.UNAVAILABLE, 503),
    (errors.StorageError, grpc.StatusCode.RESOURCE_EXHAUSTED, 507),
)
_CONNECTION_FAULTS = (
    grpc.StatusCode.UNAVAILABLE,
    grpc.StatusCode.DEADLINE_EXCEEDED,
    grpc.StatusCode.CANCELLED,
)


def status_of(error: errors.VlmgaugeError) -> tuple[grpc.StatusCode, int]:
    """The gRPC code and the HTTP status."""
    for error_type, code, http_status in _STATUSES:
        if isinstance(error, error_type):
            return code, http_status
    return grpc.StatusCode.INTERNAL, 500


def translate_rpc_error(error: grpc.RpcError, peer: str) -> errors.VlmgaugeError:
    details = error.details() or ""
    metadata: Any = error.trailing_metadata() or ()
    if kind := next((value for key, value in metadata if key == KIND_METADATA), None):
        return errors.error_named(str(kind), details)
    # With no kind, the status comes from gRPC itself. A peer that dies in mid-call can give
    # INTERNAL or UNKNOWN for the broken stream, which is as worth a retry as a refused connection.
    if error.code() in (*_CONNECTION_FAULTS, grpc.StatusCode.INTERNAL, grpc.StatusCode.UNKNOWN):
        return errors.UnavailableError(f"Cannot reach {peer}: {details}")
    return errors.ServiceError(f"A call to {peer} failed with {error.code().name}: {details}")
