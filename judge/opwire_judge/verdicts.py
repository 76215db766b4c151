"""The verdict on one check, from its results and what was expected of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from opwire_kernels import errors
from opwire_kernels.dtypes import Array
from opwire_kernels.jobs.launches import cannot_launch

from .catalogue import Expected
from .compare import Mismatch, compare
from .reports.records import Status
from .user_code import error_with_line, raising_line, user_traceback

_DETAILS = re.compile(r"""[-\n(\[{'"=]|\b(\d|got\b|nan\b|inf\b)""")


class NoGradient(NotImplementedError):
    """A candidate's result has no gradient, as that of a forward-only kernel has none."""


@dataclass(frozen=True, slots=True)
class Verdict:
    """The outcome of one check."""

    status: Status
    mismatch: Mismatch | None = None
    position: int | None = None
    """Which result is at fault, if one is: for a backward pass, the gradient of that input."""
    note: str = ""
    hopeless: bool = False
    """Whether to give up on the op: the failure takes long, and every case would meet it."""
    is_undecided: bool = False
    """Whether the results differ in a way that may or may not be a fault. The note says why."""
    cause: str = ""
    """For an error, what tells it from errors with other causes."""
    traceback: str = ""
    output: str = ""
    compared: Sequence[tuple[int, Array, Expected]] = field(default=(), repr=False)
    """The first run's results by position, each with what it was held against."""

    @property
    def fault(self) -> tuple[str, int | None, str] | None:
        """What two failures share if they are the same one."""
        if self.mismatch is None:
            return None
        return self.mismatch.kind, self.position, self.cause

    def prefixed(self, context: str) -> "Verdict":
        """This verdict, with `context` in front of its fault's message."""
        if self.mismatch is None:
            return self
        return replace(
            self, mismatch=replace(self.mismatch, message=context + self.mismatch.message)
        )

    def failed(self, kind: str, message: str) -> "Verdict":
        """This verdict, with a fault that lies in no one element."""
        return replace(self, status=Status.FAILED, mismatch=Mismatch(kind, message))


@dataclass(frozen=True, slots=True)
class Comparison:
    """Holds results to what is expected of them, whatever the source of either."""

    allow: tuple[str, ...]
    slack: float
    strict: bool
    """Whether the subject is a device, which gets none of a candidate's leeway."""

    def on_results(
        self, results: Sequence[Array | None], expected: Sequence[Expected | None]
    ) -> Verdict:
        compared: list[tuple[int, Array, Expected]] = []
        passed = Verdict(Status.PASSED, compared=compared)
        if len(results) != len(expected):
            message = f"expected {len(expected)} results, got {len(results)}"
            return passed.failed("missing", message)
        for position, (got, right) in enumerate(zip(results, expected, strict=True)):
            if right is None:
                continue
            if got is None:
                mismatch: Mismatch | None = Mismatch("missing", "expected a tensor, got None")
            else:
                compared.append((position, got, right))
                mismatch = compare(
                    got, right, strict=self.strict, allow=self.allow, slack=self.slack
                )
            if mismatch:
                return replace(passed, status=Status.FAILED, mismatch=mismatch, position=position)
        return passed

    def on_error(self, error: BaseException) -> Verdict:
        if not self.strict and cannot_launch(error):
            # This is wrong with the set-up and not with the kernel, so it ends the validation.
            raise error
        text = error_with_line(error)
        unsupported = (errors.UnknownOp, errors.UnsupportedDtype)
        if isinstance(error, unsupported if self.strict else NotImplementedError):
            return Verdict(Status.UNSUPPORTED, note=f"unsupported: {text.splitlines()[0]}")
        if self.strict and isinstance(error, errors.TooLarge | errors.OutOfMemory | errors.Busy):
            return Verdict(Status.NOT_RUN, note=f"not run: {text}")
        hopeless = isinstance(error, errors.Timeout | errors.CompileError | errors.Unreachable)
        # One cause gives other numbers and shapes on other cases, so only its first words count.
        cause = _DETAILS.split(text, 1)[0] + (raising_line(error) or "")
        return Verdict(
            Status.FAILED,
            Mismatch("error", text),
            hopeless=hopeless,
            cause=type(error).__name__ if self.strict else cause,
            traceback="" if self.strict else user_traceback(error),
        )
