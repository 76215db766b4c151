"""Scores `opwire.validate` and the usual checks on kernels for PyTorch specifications."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import opwire as ow

from ..harness import table
from . import first_round, second_round, third_round, tuned
from .records import Emulation, Specification
from .usual_checks import assert_close_passes, kernelbench_passes

SETS = {
    "third_round": third_round.SPECIFICATIONS,
    "second_round": second_round.SPECIFICATIONS,
    "first_round": first_round.SPECIFICATIONS,
    "tuned": tuned.SPECIFICATIONS,
}
_USUAL_CHECKS = {"KernelBench's way": kernelbench_passes, "`assert_close`": assert_close_passes}


class Entry(NamedTuple):
    """One kernel in one dtype."""

    set_name: str
    spec: Specification
    kernel: Emulation
    dtype: str

    @property
    def name(self) -> str:
        return f"{self.spec.name}/{self.kernel.name}/{self.dtype}"

    @property
    def is_sound(self) -> bool:
        return self.kernel.fault is None

    def validated(self, seed: int) -> ow.Report:
        return ow.validate(
            self.spec.function,
            candidate=self.kernel.function,
            inputs=self.spec.make,
            dims=self.spec.dims,
            fixed=self.spec.fixed,
            grad=self.spec.gradients,
            dtypes=[self.dtype],
            seed=seed,
            progress=False,
        )


def entries() -> Iterator[Entry]:
    for set_name, specs in SETS.items():
        for spec in specs:
            for kernel in spec.kernels:
                yield from (Entry(set_name, spec, kernel, dtype) for dtype in kernel.dtypes)


def run(only: tuple[str, ...], seeds: Sequence[int]) -> bool:
    """Prints each wrong verdict of opwire's, and the scores. Tells whether there was none."""
    chosen = [each for each in entries() if each.set_name in only or each.name.startswith(only)]
    if not chosen:
        raise SystemExit(f"expected a set or the beginning of a kernel's name, got {only}")
    right = {"opwire": [opwire_is_right(each, seeds) for each in chosen]}
    for title, passes in _USUAL_CHECKS.items():
        right[title] = [_usual_is_right(passes, each, seeds) for each in chosen]
    rows = [
        [set_name, title, *_counts(chosen, verdicts, set_name)]
        for set_name in dict.fromkeys(each.set_name for each in chosen)
        for title, verdicts in right.items()
    ]
    print(table(["set", "check", "wrong caught", "sound failed"], rows))
    return all(right["opwire"])


def opwire_is_right(entry: Entry, seeds: Sequence[int]) -> bool:
    for seed in seeds:
        report = entry.validated(seed)
        # An emulation that raises by accident would otherwise count as caught.
        caught = any(failure.kind != "error" for failure in report.failures)
        if not (report.ok if entry.is_sound else caught):
            found = report.failures[0] if report.failures else entry.kernel.fault or report
            title = "false alarm" if entry.is_sound else "missed"
            print(f"{entry.name}, seed {seed}: {title}: {found}", flush=True)
            return False
    return True


def _usual_is_right(passes: Callable[..., bool], entry: Entry, seeds: Sequence[int]) -> bool:
    return all(passes(*entry[1:], seed) == entry.is_sound for seed in seeds)


def _counts(chosen: Sequence[Entry], right: Sequence[bool], set_name: str) -> list[str]:
    pairs = [pair for pair in zip(chosen, right, strict=True) if pair[0].set_name == set_name]
    wrong = [is_right for entry, is_right in pairs if not entry.is_sound]
    sound = [is_right for entry, is_right in pairs if entry.is_sound]
    return [f"{sum(wrong)} of {len(wrong)}", f"{sound.count(False)} of {len(sound)}"]
