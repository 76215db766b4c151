"""`validate` and `assert_valid`."""

import math
import numbers
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, ParamSpec

import numpy as np

import opwire
from opwire.places import Place
from opwire_judge import catalogue
from opwire_judge.checks import Check, Pass
from opwire_judge.compare import ALLOWANCES
from opwire_judge.judge import Judge, Rules, Verdict, own_oracle
from opwire_judge.programs.feeds import generated_cases, given_cases
from opwire_judge.programs.nodes import ProgramCheck
from opwire_judge.reports.failure import Failure
from opwire_judge.reports.render.progress import tracked
from opwire_judge.reports.report import Report, Status, ValidationFailed
from opwire_judge.scores import Ledger
from opwire_judge.subjects import CandidateSubject, Function, PlaceSubject
from opwire_kernels.dtypes import NAMES, DType, as_dtype
from opwire_kernels.errors import InvalidArgument, brief, suggestion
from opwire_kernels.ops import OPS, lookup
from opwire_kernels.program import Program

__all__ = ["Failure", "Report", "ValidationFailed", "assert_valid", "validate"]

Feeds = Mapping[str, Any]
Parameters = ParamSpec("Parameters")

_SEED_LIMIT = 2**63


# Cases overflow and underflow on purpose, whatever the caller has told `np.seterr`.
@np.errstate(all="ignore")
def validate(
    ops: str | Iterable[str] | Program | None = None,
    *,
    place: Place | str | None = None,
    candidate: Function | None = None,
    candidate_vjp: Function | None = None,
    reference: Function | None = None,
    reference_vjp: Function | None = None,
    dtypes: Iterable[object] | None = None,
    feeds: Feeds | Sequence[Feeds] | None = None,
    seed: int | None = None,
    level: Literal["quick", "standard", "thorough"] = "standard",
    allow: Iterable[str] = (),
    slack: float = 1.0,
    progress: bool = True,
) -> Report:
    """Judges a place or a function of yours against opwire's references.

    Args:
        ops: An op's name, several, or a traced program. None means every op.
        place: The place to judge. The default is the local `"auto"` one.
        candidate: Judge this function instead: `candidate(*inputs, **attrs)` on NumPy arrays.
            It raises NotImplementedError for what it does not support.
        candidate_vjp: `candidate_vjp(grad_output, *inputs, **attrs)`, giving one gradient per
            input. The default is `candidate.vjp`; with neither, gradients are not judged.
        reference: The right answer in float64, for an op of your own on the named op's cases.
        reference_vjp: Its gradients, called like `candidate_vjp`.
        dtypes: The default is all that each op takes.
        feeds: For a program: tensors by input name, or a list of such. The default is random.
        seed: Decides every case. The default is a fresh one, recorded in the report.
        level: How many cases to run.
        allow: Departures to accept: `"signed-zero"`, `"flush-subnormals"`.
        slack: Multiplies every error budget.
        progress: Show a progress bar, where standard error is a terminal.
    """
    _check_functions(
        candidate=candidate,
        candidate_vjp=candidate_vjp,
        reference=reference,
        reference_vjp=reference_vjp,
    )
    seed, rules = _seed(seed), _rules(allow, slack, reference, reference_vjp)
    _check_choice("level", level, catalogue.LEVELS)
    if candidate is not None and place is not None:
        raise InvalidArgument("validate: expected a place or a candidate, got both")

    if isinstance(ops, Program):
        if any(each is not None for each in (candidate, reference, dtypes)):
            raise InvalidArgument("validate: a program takes no candidate, reference or dtypes")
        cases = (
            generated_cases(ops, level, seed) if feeds is None else given_cases(ops, feeds, seed)
        )
        subject = _place_subject(place)
        ledger = Ledger(Judge(subject, rules), seed, level)
        for case in tracked(list(cases), lambda case: case.label, progress):
            ProgramCheck(case, subject, ledger).run()
        return ledger.report()

    if feeds is not None:
        raise InvalidArgument("validate: feeds are for a program, and ops were given")
    cells = _cells(ops, dtypes, needs_names=candidate is not None or reference is not None)
    tested = (
        _place_subject(place) if candidate is None else CandidateSubject(candidate, candidate_vjp)
    )
    ledger = Ledger(Judge(tested, rules), seed, level)
    shown = tracked(cells, lambda cell: f"{cell[0]} {NAMES[cell[1]]}", progress)
    try:
        ledger.judge_all(check for cell in shown for check in _checks(ledger, *cell, level, seed))
    finally:
        shown.close()
    return ledger.report()


def _raising(run: Callable[Parameters, Report]) -> Callable[Parameters, Report]:
    def assert_valid(*args: Parameters.args, **keywords: Parameters.kwargs) -> Report:
        """Like `validate`, but raises `ValidationFailed` with the summary unless all is well."""
        __tracebackhide__ = True
        report = run(*args, **keywords)
        if not report.ok:
            error = ValidationFailed(str(report))
            error.report = report
            raise error
        return report

    assert_valid.__qualname__ = assert_valid.__name__
    assert_valid.__dict__["__wrapped__"] = run
    return assert_valid


assert_valid = _raising(validate)


def _checks(ledger: Ledger, op: str, dtype: DType, level: str, seed: int) -> Iterator[Check]:
    if dtype not in lookup(op).dtypes:
        note = f"unsupported: the op does not take {NAMES[dtype]}"
        nothing = Pass(catalogue.Case(op, (), {}, None, ""))
        ledger.record(Check(nothing, dtype), Verdict(Status.UNSUPPORTED, note=note))
        return
    for case in catalogue.cases(op, dtype, level, seed):
        if ledger.judge.strict or not case.places_only:
            yield from (Check(each, dtype) for each in Pass.all_of(case))


def _cells(
    ops: str | Iterable[str] | None, dtypes: Iterable[object] | None, needs_names: bool
) -> list[tuple[str, DType]]:
    names = _listed(ops)
    if not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"validate: expected op names or a program, got {brief(ops)}")
    if needs_names and not names:
        raise InvalidArgument("validate: name the op that the candidate or reference stands for")
    chosen = [lookup(name) for name in dict.fromkeys(names or OPS)]
    if dtypes is None:
        return [(op.name, dtype) for op in chosen for dtype in op.dtypes]
    wanted = dict.fromkeys(map(as_dtype, _listed(dtypes)))
    # A dtype that an op lacks is worth reporting only if the op was asked for by name.
    return [(op.name, dtype) for op in chosen for dtype in wanted if names or dtype in op.dtypes]


def _listed(value: object) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def _place_subject(place: Place | str | None) -> PlaceSubject:
    if place is None or isinstance(place, str):
        place = opwire.place(place or "auto")
    if not isinstance(place, Place):
        raise InvalidArgument(
            f"validate: expected a place from `place` or `connect`, got {brief(place)}"
        )
    return PlaceSubject(place)


def _check_functions(**functions: Function | None) -> None:
    for name, function in functions.items():
        if function is None:
            continue
        if not callable(function):
            raise InvalidArgument(f"validate: expected a function as {name}, got {brief(function)}")
        if functions[partner := name.removesuffix("_vjp")] is None:
            raise InvalidArgument(f"validate: {name} needs a {partner}")


def _check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise InvalidArgument(
            f"validate: expected {name} among {', '.join(choices)}, "
            f"got {brief(value)}{suggestion(str(value), choices)}"
        )


def _seed(seed: object) -> int:
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < _SEED_LIMIT:
        raise InvalidArgument(f"validate: expected a seed from 0 to 2**63 - 1, got {brief(seed)}")
    return int(seed)


def _rules(
    allow: Iterable[str], slack: object, reference: Function | None, reference_vjp: Function | None
) -> Rules:
    allowed = _listed(allow)
    for each in allowed:
        _check_choice("allow", each, ALLOWANCES)
    if not isinstance(slack, numbers.Real) or not 0 < float(slack) < math.inf:
        raise InvalidArgument(f"validate: expected a finite slack above 0, got {brief(slack)}")
    leniency = tuple(sorted(set(allowed))), float(slack)
    if reference is None:
        return Rules(*leniency)
    return Rules(*leniency, own_oracle(reference, reference_vjp), reference_vjp is not None)
