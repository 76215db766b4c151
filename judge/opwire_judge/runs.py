"""The judge's entry points: each runs a whole validation and returns its report."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from opwire_kernels.dtypes import NAMES, DType
from opwire_kernels.errors import InvalidArgument
from opwire_kernels.ops import OPS, lookup
from opwire_kernels.program import Program

from . import catalogue
from .checks import CaseCheck, CasePass
from .judge import Judge
from .op_examples import OpExamples
from .op_scores import OpScores
from .options import JudgeOptions
from .programs.feeds import NamedFeeds, generated_cases, given_cases
from .programs.judging import ProgramJudge
from .reports.records import Status
from .reports.render.progress import tracked
from .reports.report import Report
from .saved import SavedFailure
from .subjects import DeviceSubject, Subject
from .verdicts import Verdict


# Cases overflow and underflow on purpose, whatever the caller has told `np.seterr`.
@np.errstate(all="ignore")
def judge_ops(
    subject: Subject, ops: Sequence[str], dtypes: Sequence[DType] | None, options: JudgeOptions
) -> Report:
    """Judges `subject` on the cases of `ops`, or of every op if none is named."""
    named = [NAMES[dtype] for dtype in dtypes or ()]
    scores = OpScores(Judge(subject, options.rules), options.seed, options.level, named)
    cells = _cells(ops, dtypes)
    shown = tracked(cells, lambda cell: f"{cell[0]} {NAMES[cell[1]]}", options.progress)
    try:
        scores.judge_all(check for cell in shown for check in _checks(scores, *cell, options))
    finally:
        shown.close()
    return scores.report()


@np.errstate(all="ignore")
def judge_op_examples(
    subject: Subject,
    ops: Sequence[str],
    dtypes: Sequence[DType] | None,
    examples: OpExamples,
    options: JudgeOptions,
) -> Report:
    """Judges `subject` on a caller's examples, and on the cases derived from them."""
    named = None if dtypes is None else [NAMES[dtype] for dtype in dtypes]
    scores = OpScores(Judge(subject, options.rules), options.seed, options.level, named or ())
    by_dtype = examples.examples.keys(named, options.level, options.seed)
    cells = [(op, keys) for op in ops for keys in by_dtype]
    shown = tracked(cells, lambda cell: f"{cell[0]} {cell[1][0].dtype or ''}", options.progress)
    with contextlib.closing(shown):
        cases = (case for op, keys in shown for case in examples.cases(op, keys))
        scores.judge_all(
            CaseCheck(run, dtype) for case, dtype in cases for run in CasePass.all_of(case)
        )
    return scores.report()


@np.errstate(all="ignore")
def judge_program(
    subject: DeviceSubject, program: Program, feeds: NamedFeeds | None, options: JudgeOptions
) -> Report:
    """Judges a traced program on the given feeds, or else on feeds drawn from the seed."""
    seed, level = options.seed, options.level
    cases = (
        generated_cases(program, level, seed)
        if feeds is None
        else given_cases(program, feeds, seed)
    )
    scores = OpScores(Judge(subject, options.rules), seed, level)
    for case in tracked(cases, lambda case: case.label, options.progress):
        ProgramJudge(case, subject, scores).run()
    return scores.report()


def replay(saved: SavedFailure, subject: Subject) -> Report:
    """Runs a saved failure again, under the rules that were saved with it."""
    scores = OpScores(Judge(subject, saved.rules), saved.seed, "replay", None)
    if isinstance(saved.work, CasePass):
        # A case that is no valid call is the file's fault, not the subject's: let that raise.
        saved.rules.oracle(saved.work)
        scores.judge_all([CaseCheck(saved.work, saved.dtype)])
    elif isinstance(subject, DeviceSubject):
        ProgramJudge(saved.work, subject, scores).run()
    else:
        raise InvalidArgument("this file holds a program, which runs on a place, not a candidate")
    return scores.report(shrinking=False)


def _cells(ops: Sequence[str], dtypes: Sequence[DType] | None) -> list[tuple[str, DType]]:
    chosen = [lookup(name) for name in dict.fromkeys(ops or OPS)]
    if dtypes is None:
        return [(op.name, dtype) for op in chosen for dtype in op.dtypes]
    wanted = dict.fromkeys(dtypes)
    # A dtype that an op lacks is worth reporting only if the op was asked for by name.
    return [(op.name, dtype) for op in chosen for dtype in wanted if ops or dtype in op.dtypes]


def _checks(scores: OpScores, op: str, dtype: DType, options: JudgeOptions) -> Iterator[CaseCheck]:
    if dtype not in lookup(op).dtypes:
        note = f"unsupported: the op does not take {NAMES[dtype]}"
        nothing = CasePass(catalogue.Case(op, (), {}, None, ""))
        scores.record(CaseCheck(nothing, dtype), Verdict(Status.UNSUPPORTED, note=note))
        return
    for case in catalogue.cases(op, dtype, options.level, options.seed):
        if scores.judge.strict or not case.places_only:
            yield from (CaseCheck(each, dtype) for each in CasePass.all_of(case))
