"""How many wrong kernels `opwire.validate` catches and how many sound ones it fails.

    python -m benchmarks.detection [--seeds 5] [--first-seed 0] [--pytorch] [NAME_OR_FAMILY ...]

A wrong kernel counts as caught only if it fails on every seed, a sound one as passed only if it
passes on every seed. The exit status is 1 unless opwire gets every kernel right. The kernels are
for opwire's own ops, or with `--pytorch` for PyTorch functions, in the sets `tuned`,
`first_round`, `second_round` and `third_round`.
"""

import argparse
import functools
import sys
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

import opwire as ow
from opwire_judge.catalogue import lookup

from . import usual_test
from .corpus import CORPUS, Kernel, Trap
from .harness import table


class BrokenEmulation(BaseException):
    """A kernel raised by accident. Not an Exception, which the validator would count as a catch."""


@dataclass(frozen=True)
class Score:
    kernel: Kernel
    opwire_errors: dict[int, str]
    """What opwire got wrong, by seed."""
    usual_is_right: bool


def opwire_error(kernel: Kernel, seed: int) -> str | None:
    """How opwire's verdict at the default level differs from the kernel's label, if it does."""
    # The default level begins with the quick one's cases, so a catch there settles it.
    failures = [] if kernel.is_sound else _failures(kernel, seed, "quick")
    failures = failures or _failures(kernel, seed, "standard")
    # A wrong gradient comes with a sound forward pass, so a failure there is a false alarm too.
    faulty_stage = None if kernel.is_sound else "gradient" if kernel.vjp else "forward"
    for failure in failures:
        if failure.stage != faulty_stage:
            return f"false alarm: {failure}"
    return None if failures or kernel.is_sound else "missed"


def _failures(kernel: Kernel, seed: int, level) -> list[ow.Failure]:
    return ow.validate(
        kernel.op,
        candidate=_guarded(kernel, kernel.forward),
        candidate_vjp=kernel.vjp and _guarded(kernel, kernel.vjp),
        dtypes=[kernel.dtype],
        seed=seed,
        level=level,
        progress=False,
    ).failures


def _guarded(kernel: Kernel, function):
    # The validator reads the signature, to tell how `concat` takes its tensors.
    @functools.wraps(function)
    def call(*inputs, **attrs):
        try:
            with np.errstate(all="ignore"):
                return function(*inputs, **attrs)
        except Trap:
            raise
        except Exception as error:
            # Most emulations take only what the op took at first. The validator sees to those.
            if lookup(kernel.op).features(*inputs[function is kernel.vjp :], **attrs):
                raise
            raise BrokenEmulation(f"{kernel.name} raised {error!r}, given {attrs}") from error

    return call


def score(kernel: Kernel, seeds: Sequence[int]) -> Score:
    errors = {seed: error for seed in seeds if (error := opwire_error(kernel, seed))}
    with np.errstate(all="ignore"):
        usual = all(usual_test.passes(kernel, seed) == kernel.is_sound for seed in seeds)
    return Score(kernel, errors, usual)


def _row(title: str, scores: Sequence[Score]) -> list[object]:
    wrong = [each for each in scores if not each.kernel.is_sound]
    sound = [each for each in scores if each.kernel.is_sound]
    return [
        title,
        len(wrong),
        sum(not each.opwire_errors for each in wrong),
        sum(each.usual_is_right for each in wrong),
        len(sound),
        sum(bool(each.opwire_errors) for each in sound),
        sum(not each.usual_is_right for each in sound),
    ]


def summary(scores: Sequence[Score]) -> str:
    header = ["family", "wrong", "opwire caught", "usual caught"]
    header += ["sound", "opwire failed", "usual failed"]
    rows = [
        _row(family.replace("_", " "), [each for each in scores if each.kernel.family == family])
        for family in sorted({each.kernel.family for each in scores})
    ]
    return table(header, [*rows, _row("all", scores)])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("only", nargs="*", help="families, or beginnings of kernels' names")
    parser.add_argument("--seeds", type=int, default=5, help="how many")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--pytorch", action="store_true", help="score the PyTorch specifications")
    options = parser.parse_args()
    only = tuple(options.only) or ("",)
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    if not seeds:
        parser.error("expected at least one seed")
    if options.pytorch:
        from .specifications.scoring import run

        return int(not run(only, seeds))
    chosen = [each for each in CORPUS if each.family in only or each.name.startswith(only)]
    if not chosen:
        parser.error("expected at least one kernel")
    scores = []
    for kernel in chosen:
        scores.append(score(kernel, seeds))
        if errors := scores[-1].opwire_errors:
            first = next(iter(errors.values()))
            print(f"{kernel.name} ({kernel.note}), seeds {list(errors)}: {first}", flush=True)
    print(summary(scores))
    return int(any(each.opwire_errors for each in scores))


if __name__ == "__main__":
    sys.exit(main())
