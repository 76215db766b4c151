"""All that another process needs to take over the validation of a PyTorch function."""

from dataclasses import replace

import msgspec
from msgspec import Raw, Struct

from ..compare import Mismatch
from ..examples import ExampleKey
from ..messages.findings import decode_findings, encode_findings
from ..reports.parts import ReportPart
from ..reports.records import Status
from ..scores import Scores
from ..stored import encoded
from ..supervision import Loss
from ..variations import EXAMPLE
from ..verdicts import Verdict
from .judging import FunctionCheck
from .open_example import FunctionSetup, OpenExample

# A kernel on more elements than this may be slow in the interpreter, and no hang.
_MOST_INTERPRETED = 2**16


class RunPosition(Struct):
    """How far a validation has come."""

    example: int = 0
    """Which one is being judged or, counting on past the last of those, timed."""
    case: int = 0
    variation: str = EXAMPLE
    backward: bool = False
    is_building: bool = False
    """Whether the step is the building of models at this example's sizes."""
    unbuildable: list[dict[str, int]] = []
    taken: int = 0
    """How many derived cases the earlier examples of this dtype had."""
    chosen: int = 0
    """How many this one has."""
    lost_here: int = 0
    lost: int = 0
    hangs: int = 0
    is_stopped: bool = False
    shrinking: int | None = None
    """Which fault is being shrunk, once that has begun."""
    unshrinkable: list[int] = []
    was_interpreted: bool = False


class _FaultForm(Struct):
    """A failed check, as what is needed to make its case again."""

    key: ExampleKey
    variation: str
    backward: bool
    mismatch: Mismatch
    position: int | None
    hopeless: bool
    cause: str
    traceback: str
    output: str


class _Checkpoint(Struct):
    position: RunPosition
    findings: Raw
    faults: list[_FaultForm]


_OF_A_VERDICT = _FaultForm.__struct_fields__[3:]


def checkpoint(position: RunPosition, scores: Scores[FunctionCheck]) -> bytes:
    faults = [
        _FaultForm(
            check.case.key,
            check.case.variation,
            check.backward,
            *(getattr(verdict, name) for name in _OF_A_VERDICT),
        )
        for check, verdict in scores.faults
    ]
    return encoded(_Checkpoint(position, encode_findings(scores.found), faults))


def restored(state: bytes, setup: FunctionSetup) -> tuple[RunPosition, Scores[FunctionCheck]]:
    stored = msgspec.msgpack.decode(state, type=_Checkpoint)
    setup.pairings.unbuildable += stored.position.unbuildable
    found = decode_findings(stored.findings)
    assert isinstance(found, ReportPart)
    scores = Scores[FunctionCheck](setup.comparison, found)
    for fault in stored.faults:
        verdict = Verdict(Status.FAILED, **{name: getattr(fault, name) for name in _OF_A_VERDICT})
        scores.keep_fault(made_again(setup, fault.key, fault.variation, fault.backward), verdict)
    return stored.position, scores


def made_again(
    setup: FunctionSetup, key: ExampleKey, variation: str, backward: bool
) -> FunctionCheck:
    """With `grad` decided, making a case does not call the candidate."""
    decided = replace(setup, options=replace(setup.options, grad=backward))
    example = OpenExample(decided, key)
    return setup.judge(example.cases.specification, example.case_named(variation)).check(backward)


def verdict_on_loss(loss: Loss, check: FunctionCheck) -> Verdict:
    """The verdict on a check during which the candidate ended its process, or never returned."""
    is_slow = "/traced/interpreter/" in loss.traceback and sum(check.elements) > _MOST_INTERPRETED
    if loss.is_hang and is_slow:
        note = (
            f'on "{check.case.label}", the candidate {loss.cause}; Triton\'s interpreter is slow, '
            "so try smaller sizes"
        )
        return Verdict(Status.NOT_RUN, note=note, is_undecided=True)
    return Verdict(
        Status.FAILED,
        Mismatch("hang" if loss.is_hang else "crash", f"the candidate {loss.cause}"),
        # Each smaller case that is tried would cost another process.
        hopeless=True,
        cause=loss.cause,
        traceback=loss.users_frames,
        output=loss.output,
    )
