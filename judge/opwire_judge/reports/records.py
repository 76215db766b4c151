"""The records of what a validation found. Renderers read these, and nothing here renders."""

import enum
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from opwire_kernels.jobs import Device

from .failure import Failure
from .profile import ErrorProfile


class Status(enum.StrEnum):
    """The outcome of one check. The members are in order of gravity, the gravest first."""

    FAILED = "failed"
    PASSED = "passed"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not run"


@dataclass(slots=True)
class Tally:
    """The forward passes, or the gradients, of one op in one dtype."""

    counts: Counter[Status] = field(default_factory=Counter)
    profile: ErrorProfile = field(default_factory=ErrorProfile, repr=False)

    @property
    def status(self) -> Status:
        return _gravest(self.counts)


@dataclass(slots=True)
class Cell:
    """One op in one dtype."""

    op: str
    dtype: str
    forward: Tally = field(default_factory=Tally)
    gradient: Tally = field(default_factory=Tally)

    @property
    def stages(self) -> dict[str, Tally]:
        """The stages that had any case."""
        both = {"forward": self.forward, "gradient": self.gradient}
        return {stage: tally for stage, tally in both.items() if tally.counts}

    @property
    def counts(self) -> Counter[Status]:
        return self.forward.counts + self.gradient.counts

    @property
    def status(self) -> Status:
        return _gravest(self.counts)


def _gravest(counts: Counter[Status]) -> Status:
    return next((status for status in Status if counts[status]), Status.NOT_RUN)


@dataclass(frozen=True, slots=True)
class Timing:
    """How long the candidate took on one example."""

    label: str
    """The example's dtype and sizes."""
    stage: str
    """Either "forward", or "gradient" for the forward and the backward pass together."""
    seconds: float
    """The median of the timed runs."""
    spread: float
    """The distance between their quartiles, in seconds."""
    reference_seconds: float
    """The median of the specification's runs, which took turns with the candidate's."""
    bytes_per_second: float
    """The least bytes that the work can move, over `seconds`."""

    @property
    def speedup(self) -> float:
        return self.reference_seconds / self.seconds


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Findings:
    """The data of a report."""

    subject: str
    """What ran, in words: the device, or the candidate's name."""
    device: Device | None
    """None for a candidate."""
    seed: int
    level: str
    allow: Sequence[str]
    slack: float
    cells: Sequence[Cell]
    failures: list[Failure]
    """One per op, dtype, stage and kind of fault. For a program, the earliest node first."""
    notes: Sequence[str]
    seconds: float
    inconclusive: str = ""
    """Why the passes prove nothing, where none of the checks failed; otherwise empty."""
    timings: Sequence[Timing] = ()

    @property
    def counts(self) -> dict[str, int]:
        """How many checks were "passed", "failed", "unsupported" and "not run"."""
        total = sum((cell.counts for cell in self.cells), Counter[Status]())
        order = (Status.PASSED, Status.FAILED, Status.UNSUPPORTED, Status.NOT_RUN)
        return {status.value: total[status] for status in order}

    @property
    def ok(self) -> bool:
        """Whether nothing failed, and the passes mean something."""
        return not self.failures and not self.inconclusive and self.counts[Status.PASSED] > 0
