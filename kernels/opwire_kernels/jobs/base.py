"""What every kind of job says about itself, and the two ways in which one can run."""

import abc
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Protocol, Self

from msgspec import Raw

from ..compiler.plan import Plan
from ..errors import InvalidArgument
from ..program import Spec
from .forms import Form, FormReader
from .results import Allocate, Limits, Result, Tensor


class Job(abc.ABC):
    """One piece of work, which succeeds or fails by itself."""

    __slots__ = ()

    key: ClassVar[str]
    """The key by which this kind is known on the wire."""
    form: ClassVar[type[Form]]
    kind_name: ClassVar[str]
    """What messages and metrics call a job of this kind, if it has no better name."""
    runs_user_code: ClassVar[bool] = True
    """A server refuses these without `--allow-kernels`, and so any kind that does not say."""
    joins_groups: ClassVar[bool] = False
    """Whether a small one is so quick that many can share one deadline."""

    @property
    def title(self) -> str:
        """What messages call this job."""
        return self.kind_name

    @classmethod
    def title_on_wire(cls, value: Raw) -> str:
        """What messages call a malformed job, given the value under its key."""
        return cls.kind_name

    @property
    def label(self) -> str:
        """What metrics call this job: one of a fixed set of names, whatever a client sent."""
        return self.kind_name

    @property
    @abc.abstractmethod
    def output_count(self) -> int:
        """How many outputs its result has."""

    @property
    def gradient_count(self) -> int | None:
        """How many gradients its result has, absent ones included, if it asks for any."""
        return None

    def explain_refusal(self, message: str) -> str:
        """A server's error for this job, with what only its sender can know."""
        return message

    @abc.abstractmethod
    def to_wire(self) -> dict[str, Any]:
        """Its map in a request. Arrays within dicts and lists go as tensors."""

    @classmethod
    @abc.abstractmethod
    def from_wire(cls, form: Any, reader: FormReader) -> Self:
        """The job that an instance of `form` describes."""


class PlannedJob(Job):
    """A job that the compiler plans, so that it runs on every device."""

    __slots__ = ()

    inputs: Sequence[Tensor | None]
    runs_user_code = False

    def check(self, limits: Limits) -> None:
        """Raises if a server should not even plan it."""

    @abc.abstractmethod
    def signature(self) -> tuple[list[Hashable], Sequence[Tensor | None]]:
        """All that its plan depends on beside its tensors, and those, in the plan's order."""

    @abc.abstractmethod
    def plan(self) -> Plan:
        """Checks the job, and plans it. The gradients come after the outputs."""

    @property
    def signature_weight(self) -> int:
        """What its signature adds to a cache of plans, in instructions."""
        return 0


class Launcher(Protocol):
    """What a back end offers to jobs that bring their own code."""

    def launch(self, job: Any, allocate: Allocate) -> Result: ...


class DirectJob(Job):
    """A job that goes to the device as it is."""

    __slots__ = ()

    @property
    @abc.abstractmethod
    def result_bytes(self) -> int:
        """The size of all its outputs."""

    @abc.abstractmethod
    def run(self, backend: Launcher, allocate: Allocate) -> Result:
        """Checks the job, and runs it."""


def spec_of(tensor: Tensor) -> Spec:
    return Spec(tensor.shape, tensor.dtype)


def check_tensor(what: str, tensor: Tensor | None, expected: Spec) -> None:
    got = None if tensor is None else spec_of(tensor)
    if got != expected:
        hint = "; convert with cast" if got and got.dtype != expected.dtype else ""
        raise InvalidArgument(f"expected {what} to be {expected}, got {got}{hint}")
