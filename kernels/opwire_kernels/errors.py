"""One exception per error code. The code is what crosses the wire."""

import difflib
from collections.abc import Iterable


class OpwireError(Exception):
    """The base of every opwire error. `code` is stable, and the message is for people.

    Example:
        >>> try:
        ...     ow.add([1, 2], [1, 2, 3])
        ... except ow.OpwireError as error:
        ...     print(error.code)
        invalid_argument
    """

    code: str = "internal"
    request_id: str | None = None
    """The server's id for the request, as in its logs. None for local errors."""

    @property
    def message(self) -> str:
        """The text as the server or engine gave it, without the request id."""
        return super().__str__()


class InvalidRequest(OpwireError):
    """The bytes sent were not a request."""

    code = "invalid_request"


class Unauthorized(OpwireError):
    """The token is missing or wrong."""

    code = "unauthorized"


class NotFound(OpwireError):
    """The server has no such route."""

    code = "not_found"


class MethodNotAllowed(OpwireError):
    """The route does not take this HTTP method."""

    code = "method_not_allowed"


class Timeout(OpwireError):
    """A job or a transfer passed its deadline."""

    code = "timeout"


class DeviceUnavailable(OpwireError):
    """The device asked for cannot be used; the message gives the cause."""

    code = "device_unavailable"


class TooLarge(OpwireError):
    """A request or job exceeds a limit of the server."""

    code = "too_large"


class UnsupportedMediaType(OpwireError):
    """The request was not labelled as msgpack."""

    code = "unsupported_media_type"


class Busy(OpwireError):
    """The server has no room for the request now."""

    code = "busy"


class UnknownOp(OpwireError):
    """No op has this name."""

    code = "unknown_op"


class UnsupportedDtype(OpwireError):
    """The op does not take this dtype."""

    code = "unsupported_dtype"


class InvalidArgument(OpwireError):
    """A shape, axis, attribute, index or mix of dtypes is wrong."""

    code = "invalid_argument"


class OutOfMemory(OpwireError):
    """The device ran out of memory."""

    code = "out_of_memory"


class DeviceFault(OpwireError):
    """A kernel crashed, or wrote where it must not."""

    code = "device_fault"


class WorkerCrashed(OpwireError):
    """The process that ran the job died."""

    code = "worker_crashed"


class CompileError(OpwireError):
    """Kernel source did not compile."""

    code = "compile_error"


class Forbidden(OpwireError):
    """The server does not allow this kind of job."""

    code = "forbidden"


class Internal(OpwireError):
    """A defect in opwire."""

    code = "internal"


class Unreachable(OpwireError):
    """The server could not be reached."""

    code = "unreachable"


class BadResponse(OpwireError):
    """The reply was not a valid opwire response."""

    code = "bad_response"


class KernelWarning(UserWarning):
    """A fault of a kernel, of a kind that the `warn` of `launch` names.

    Example:
        >>> import warnings
        >>> source = "__global__ void last(int* y) { *y = threadIdx.x; }"
        >>> place, y = ow.place("cuda-sim"), ow.Out(1, "int32")
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     _ = place.launch(source, "last", 1, 2, [y], warn=["race"])
        >>> caught[0].category is ow.KernelWarning
        True
    """


_BY_CODE = {kind.code: kind for kind in OpwireError.__subclasses__()}


def from_code(code: str, message: str) -> OpwireError:
    """The exception for `code`. A code from a newer release gives the base class."""
    error = _BY_CODE.get(code, OpwireError)(message)
    error.code = code
    return error


def as_opwire_error(error: Exception) -> OpwireError:
    """What a job reports when `error` ends it."""
    if isinstance(error, OpwireError):
        return error
    converted: OpwireError
    if isinstance(error, MemoryError):
        converted = OutOfMemory(f"out of host memory: {error}")
    else:
        converted = Internal(f"a defect in opwire: {type(error).__name__}: {error}")
    converted.__cause__ = error
    return converted


def brief(value: object, limit: int = 80) -> str:
    """`repr(value)`, cut short so that a huge input cannot make a huge message."""
    text = repr(value[:limit] if isinstance(value, str | bytes | list | tuple) else value)
    return text if len(text) <= limit else text[: limit - 3] + "..."


def suggestion(name: str, known: Iterable[str]) -> str:
    """`; did you mean 'x'?` for the nearest known name, or nothing."""
    near = difflib.get_close_matches(name[:80].lower(), list(known), n=1)
    return f"; did you mean {near[0]!r}?" if near else ""
