"""The outcome of a validation."""

import enum
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from opwire_kernels.errors import OpwireError
from opwire_kernels.jobs import Device

from .failure import Failure, write_file
from .profile import Profile

Destination = str | os.PathLike[str] | None


class Status(enum.StrEnum):
    """The gravest comes first."""

    FAILED = "failed"
    PASSED = "passed"
    UNSUPPORTED = "unsupported"
    NOT_RUN = "not run"


@dataclass(slots=True)
class Tally:
    """The forward passes, or the gradients, of one op in one dtype."""

    counts: Counter[Status] = field(default_factory=Counter)
    profile: Profile = field(default_factory=Profile, repr=False)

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


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Report:
    """What `validate` found. `print` it for the table and the failures."""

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

    @property
    def counts(self) -> dict[str, int]:
        """How many checks were "passed", "failed", "unsupported" and "not run"."""
        total = sum((cell.counts for cell in self.cells), Counter[Status]())
        order = (Status.PASSED, Status.FAILED, Status.UNSUPPORTED, Status.NOT_RUN)
        return {status.value: total[status] for status in order}

    @property
    def ok(self) -> bool:
        """Whether something ran and nothing failed."""
        return not self.failures and self.counts[Status.PASSED] > 0

    def to_json(self, path: Destination = None) -> str:
        """The report as JSON, also written to `path` if one is given."""
        from .render.json_report import render

        return _deliver(render(self), path)

    def to_junit(self, path: Destination = None) -> str:
        """The report as JUnit XML, also written to `path` if one is given."""
        from .render.junit import render

        return _deliver(render(self), path)

    def to_html(self, path: Destination = None) -> str:
        """The report as one self-contained page, also written to `path` if one is given."""
        from .render.page import render

        return _deliver(render(self), path)

    def save_failures(self, directory: str | os.PathLike[str]) -> list[Path]:
        """Writes one file per failure, for `opwire replay`. No earlier failure is overwritten."""
        return [failure.save(_free_path(Path(directory), failure)) for failure in self.failures]

    def __str__(self) -> str:
        from .render.terminal import render

        return render(self).plain

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        return f"<Report on {self.subject}: {counts}; seed {self.seed}>"

    def __bool__(self) -> bool:
        # So that a careless `assert validate(...)` cannot pass a wrong kernel.
        return self.ok


class ValidationFailed(OpwireError, AssertionError):
    """`assert_valid` found a failure, or no case ran. The message is the report's summary."""

    code = "validation_failed"
    report: Report


def _deliver(text: str, path: Destination) -> str:
    if path is not None:
        write_file(path, text.encode())
    return text


def _free_path(directory: Path, failure: Failure) -> Path:
    stem = re.sub(r"[^\w-]+", "-", f"{failure.op}-{failure.dtype}-{failure.stage}-{failure.kind}")
    path, number = directory / f"{stem}.opwire", 1
    while path.exists() and path.read_bytes() != failure._file:
        number += 1
        path = directory / f"{stem}-{number}.opwire"
    return path
