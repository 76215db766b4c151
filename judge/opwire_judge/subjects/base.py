"""What the judge asks of whatever it judges."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from opwire_kernels.dtypes import Array
from opwire_kernels.jobs import Device

from ..checks import CasePass


@dataclass(frozen=True, slots=True)
class Observation:
    """What one call gave."""

    results: Sequence[Array | None]
    """The outputs, or for a backward pass one gradient per input."""
    changed: int | None = None
    """The first of the pass's tensors that the call wrote to."""
    aliased: bool = False
    """Whether a result shares memory that it should not."""
    outputs: Sequence[Array] = ()
    """The op's outputs, which a device gives with its gradients too."""


Observations: TypeAlias = Sequence[Observation | BaseException]


class Subject(Protocol):
    """Something that runs passes, so that its results can be judged."""

    name: str
    device: Device | None
    """None for a candidate. Devices are held to stricter rules."""
    has_gradients: bool

    def run(self, passes: Sequence[CasePass]) -> list[Observations]:
        """For each pass, what its two runs gave or raised, and then any run in reused buffers."""
