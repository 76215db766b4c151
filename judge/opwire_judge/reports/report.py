"""`Report`: a validation's findings, with a method for each form in which they can be written."""

import os
import re
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from opwire_kernels.errors import OpwireError
from opwire_kernels.jobs import Device

from .failure import Failure, write_file
from .parts import ReportPart
from .records import Findings
from .render import json_report, junit, page, terminal

Destination = str | os.PathLike[str] | None


class Report(Findings):
    """What `validate` found. `print` it for the table and the failures. It is true if it is `ok`.

    Args:
        subject: What ran, in words: the device, or the candidate's name.
        device: The device that ran, or None for a candidate.
        seed: The seed that decided the cases. Pass it to `validate` to run them again.
        level: The level that `validate` was given.
        allow: The departures that were accepted.
        slack: The factor on every error budget.
        cells: The counts for each op and dtype.
        failures: One for each op, dtype, stage and kind of fault.
        notes: Remarks, such as why some checks did not run.
        seconds: How long the validation took.
        inconclusive: Why the passes prove nothing, if that is so.
        timings: With `time=True`, and only if the report is ok, one for each example and stage.

    Example:
        >>> report = ow.validate("neg", candidate=np.negative, dtypes=["int8"], seed=1)
        >>> report.ok, report.counts["failed"], report.failures
        (True, 0, [])
    """

    def to_json(self, path: Destination = None) -> str:
        """Returns the report as JSON.

        Args:
            path: A file to write it to as well.

        Example:
            >>> report = ow.validate("neg", dtypes=["int8"], level="quick", seed=1)
            >>> '"ok": true' in report.to_json("report.json")
            True
        """
        return _deliver(json_report.render(self), path)

    def to_junit(self, path: Destination = None) -> str:
        """Returns the report as JUnit XML, with a test case for each op, dtype and stage.

        Args:
            path: A file to write it to as well.

        Example:
            >>> report = ow.validate("neg", dtypes=["int8"], level="quick", seed=1)
            >>> 'name="neg int8 forward"' in report.to_junit("report.xml")
            True
        """
        return _deliver(junit.render(self), path)

    def to_html(self, path: Destination = None) -> str:
        """Returns the report as one self-contained page, with plots of the errors.

        Args:
            path: A file to write it to as well.

        Example:
            >>> report = ow.validate("neg", dtypes=["int8"], level="quick", seed=1)
            >>> report.to_html("report.html").splitlines()[0]
            '<!doctype html>'
        """
        return _deliver(page.render(self), path)

    def save_failures(self, directory: str | os.PathLike[str]) -> list[Path]:
        """Writes one file for each failure, for `opwire replay`, and returns their paths.

        Args:
            directory: Where to write them. No earlier failure there is overwritten.

        Example:
            >>> report = ow.validate("neg", candidate=np.abs, dtypes=["int8"], seed=1)
            >>> [path.name for path in report.save_failures("failures")]
            ['neg-int8-forward-value.opwire']
        """
        return [failure.save(_free_path(Path(directory), failure)) for failure in self.failures]

    def __str__(self) -> str:
        return terminal.render(self).plain

    def __repr__(self) -> str:
        counts = ", ".join(f"{count} {status}" for status, count in self.counts.items())
        return f"<Report on {self.subject}: {counts}; seed {self.seed}>"

    def __bool__(self) -> bool:
        # So that a careless `assert validate(...)` cannot pass a wrong kernel.
        return self.ok


@dataclass(frozen=True, slots=True)
class ReportHeading:
    """What is known of a report when its validation starts, which is when this is made."""

    seed: int
    level: str
    allow: Sequence[str]
    slack: float
    named: Collection[str] | None = ()
    """The dtypes that must each have a pass that means something. None takes any pass."""
    started: float = field(default_factory=time.monotonic)

    def report(self, found: ReportPart, subject: str, device: Device | None) -> Report:
        inconclusive = found.inconclusive(self.named)
        report = Report(
            subject=subject,
            device=device,
            seed=self.seed,
            level=self.level,
            allow=self.allow,
            slack=self.slack,
            cells=list(found.cells.values()),
            failures=found.failures,
            notes=[inconclusive] * bool(inconclusive) + found.gathered_notes(),
            seconds=time.monotonic() - self.started,
            inconclusive=inconclusive,
        )
        return replace(report, timings=found.timings if report.ok else [])


class ValidationFailed(OpwireError, AssertionError):
    """`assert_valid` found a failure, or no real pass. Its `report` attribute has the details.

    Args:
        message: The report as text.

    Example:
        >>> try:
        ...     ow.assert_valid("neg", candidate=np.abs, dtypes=["int8"], seed=1)
        ... except ow.ValidationFailed as error:
        ...     print(error.report.failures[0].title)
        neg, int8, forward: value
    """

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
