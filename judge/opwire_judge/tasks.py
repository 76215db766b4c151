"""The shares into which the validation of ops or of a program divides. Each is plain data."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from msgspec import Struct

from opwire_kernels.dtypes import NAMES, DType, as_dtype
from opwire_kernels.ops import OPS, lookup
from opwire_kernels.program import Program

from . import catalogue
from .checks import WHOLE_PROGRAM, CaseCheck, CasePass, ProgramCase
from .examples import ExampleKey, Examples
from .op_examples import DerivedCases, ExampleCall, example_call
from .op_scores import OpScores
from .options import JudgeOptions
from .programs.feeds import NamedFeeds, generated_cases, given_cases
from .programs.judging import ProgramJudge
from .reports.records import Status
from .stored import (
    StoredProgram,
    StoredTensor,
    frozen_attrs,
    pack_program,
    pack_tensor,
    unpack_program,
    unpack_tensor,
)
from .subjects import DeviceSubject
from .verdicts import Verdict


class OpTask(Struct, tag="op", forbid_unknown_fields=True):
    """The catalogue's cases of one op in one dtype."""

    op: str
    dtype: str

    @property
    def label(self) -> str:
        return f"{self.op} {self.dtype}"

    def checks(self, scores: OpScores, options: JudgeOptions) -> Iterator[CaseCheck]:
        dtype = as_dtype(self.dtype)
        if dtype not in lookup(self.op).dtypes:
            note = f"unsupported: the op does not take {NAMES[dtype]}"
            nothing = CasePass(catalogue.Case(self.op, (), {}, None, ""))
            scores.record(CaseCheck(nothing, dtype), Verdict(Status.UNSUPPORTED, note=note))
            return
        for case in catalogue.cases(self.op, dtype, options.level, options.seed):
            if scores.judge.strict or not case.places_only:
                yield from (CaseCheck(each, dtype) for each in CasePass.all_of(case))


class _ExampleForm(Struct):
    number: int
    sizes: dict[str, int]
    tensors: list[StoredTensor | None]
    attrs: dict[str, Any]


class ExamplesTask(Struct, tag="examples", forbid_unknown_fields=True):
    """A caller's examples of one op, and the cases derived from them."""

    op: str
    examples: list[list[_ExampleForm]]
    """Those of each dtype that was asked for."""
    fixed: Sequence[str] = ()
    layouts: bool = False

    @property
    def label(self) -> str:
        return self.op

    def checks(self, scores: OpScores, options: JudgeOptions) -> Iterator[CaseCheck]:
        derived = DerivedCases(self.fixed, self.layouts, options.seed, options.level)
        for forms in self.examples:
            for case, dtype in derived.cases(self.op, list(map(_call, forms))):
                yield from (CaseCheck(each, dtype) for each in CasePass.all_of(case))


class ProgramTask(Struct, tag="program", forbid_unknown_fields=True):
    """A traced program. The feeds that are stored in it give only its inputs' shapes and dtypes."""

    program: StoredProgram
    feeds: dict[str, list[StoredTensor]] | None = None
    """Sets of feeds by their label. Without them, feeds are drawn from the seed."""

    @property
    def label(self) -> str:
        return WHOLE_PROGRAM

    def checks(self, scores: OpScores, options: JudgeOptions) -> Iterator[CaseCheck]:
        """A program's checks depend on its results, so they are recorded here and none is left."""
        program, subject = unpack_program(self.program, "").program, scores.judge.subject
        assert isinstance(subject, DeviceSubject)
        if self.feeds is None:
            cases = generated_cases(program, options.level, options.seed)
        else:
            feeds = {label: list(map(unpack_tensor, each)) for label, each in self.feeds.items()}
            cases = given_cases(program, feeds, options.seed)
        for case in cases:
            ProgramJudge(case, subject, scores).run()
        return iter(())


JudgingTask: TypeAlias = OpTask | ExamplesTask | ProgramTask


def op_tasks(ops: Sequence[str], dtypes: Sequence[DType] | None) -> list[OpTask]:
    """For `ops`, or for every op if none is named."""
    chosen = [lookup(name) for name in dict.fromkeys(ops or OPS)]
    return [
        OpTask(op.name, NAMES[dtype])
        for op in chosen
        for dtype in (op.dtypes if dtypes is None else dict.fromkeys(dtypes))
        # A dtype that an op lacks is worth reporting only if the op was asked for by name.
        if ops or dtype in op.dtypes
    ]


@np.errstate(all="ignore")
def example_forms(
    op: str, examples: Examples, dtypes: Sequence[str] | None, options: JudgeOptions
) -> list[list[_ExampleForm]]:
    """Makes a caller's examples of an op, which may call a function of theirs."""

    def form(key: ExampleKey) -> _ExampleForm:
        _, tensors, attrs = example_call(op, examples, key, options.seed)
        packed = [None if x is None else pack_tensor(x) for x in tensors]
        return _ExampleForm(key.number, dict(key.sizes), packed, attrs)

    return [list(map(form, keys)) for keys in examples.keys(dtypes, options.level, options.seed)]


def _call(form: _ExampleForm) -> ExampleCall:
    tensors = [unpack_tensor(x) if x else None for x in form.tensors]
    return ExampleCall(ExampleKey(form.number, None, form.sizes), tensors, frozen_attrs(form.attrs))


def program_task(program: Program, feeds: NamedFeeds | None) -> ProgramTask:
    blanks = (np.broadcast_to(np.zeros(1, x.dtype)[0], x.shape) for x in program.inputs.values())
    stored = pack_program(ProgramCase(program, tuple(blanks), "", 0))
    if feeds is None:
        return ProgramTask(stored)
    return ProgramTask(stored, {label: list(map(pack_tensor, x)) for label, x in feeds.items()})
