"""Runs a saved failure of a PyTorch function again."""

from collections.abc import Callable
from dataclasses import replace

from opwire_kernels.errors import InvalidArgument, WorkerCrashed

from ..function_validation import FunctionValidation
from ..messages.stream import ProgressMessage
from ..reports.parts import ReportPart
from ..scores import Scores
from ..supervision import Loss, Resumption, Supervisor
from ..text import printable
from ..verdicts import Verdict
from .cases import place_state
from .checkpoints import made_again, verdict_on_loss
from .describe import describe
from .judging import CaseJudge, FunctionCheck, Unjudgeable, judged, observe
from .open_example import FunctionSetup, OpenExample
from .pairing import Pairings
from .saved import SavedFunctionFailure


def replayed(
    saved: SavedFunctionFailure,
    asked: FunctionValidation,
    supervisor: Supervisor,
    resumption: Resumption | None,
    subject_of: Callable[[str], str],
) -> tuple[ReportPart, str]:
    """Judges the one case, under the rules that were saved with it."""
    dims, seed = {name: [size] for name, size in saved.key.sizes.items()}, saved.options.seed
    pairings = Pairings(replace(asked, dims=dims), seed, supervisor)
    setup, name = (
        FunctionSetup(pairings, saved.options, saved.comparison),
        pairings.at(saved.key.sizes).candidate.name,
    )
    scores = Scores[FunctionCheck](saved.comparison)
    if resumption:
        scores.record(*_lost(saved, setup, resumption.loss))
    else:
        supervisor.begin(ProgressMessage(0, 1, saved.variation), bytes, False)
        scores.record(*_judged_again(saved, setup))
    subject = subject_of(name)
    failures = [describe(*fault, setup, subject) for fault in scores.faults]
    return replace(scores.found, failures=failures), subject


def _lost(
    saved: SavedFunctionFailure, setup: FunctionSetup, loss: Loss
) -> tuple[FunctionCheck, Verdict]:
    if not loss.in_candidate:
        raise WorkerCrashed(f"replay: the process of the judge {loss.cause}")
    place_state(setup.pairings.at(saved.key.sizes), saved.key, saved.options.device)
    check = saved.check or made_again(setup, saved.key, saved.variation, saved.backward)
    return check, verdict_on_loss(loss, check)


def _judged_again(
    saved: SavedFunctionFailure, setup: FunctionSetup
) -> tuple[FunctionCheck, Verdict]:
    pairing, check, answers = setup.pairings.at(saved.key.sizes), saved.check, saved.answers
    if check is None:
        return _from_seed(saved, setup).verdict(pairing.candidate, saved.backward)
    place_state(pairing, saved.key, saved.options.device)
    if pairing.specification:
        judge = setup.judge(pairing.specification, check.case)
        return judge.verdict(pairing.candidate, saved.backward)
    if not answers:
        raise InvalidArgument(f"this file does not hold the answers of {saved.name}: add --spec")
    seen = observe(pairing.candidate, check, saved.comparison)
    if not isinstance(seen, Verdict):
        seen = judged(seen, check, lambda name, _: answers[name], saved.comparison)
    return check, replace(seen, output=pairing.candidate.supervisor.output())


def _from_seed(saved: SavedFunctionFailure, setup: FunctionSetup) -> CaseJudge:
    pairing = setup.pairings.at(saved.key.sizes)
    if not (pairing.specification and pairing.examples.given):
        raise InvalidArgument(
            f"this file holds only the seed and sizes of its case of {saved.name}: add the --spec "
            "and --inputs that it was found with"
        )
    example = OpenExample(setup, saved.key)
    try:
        return example.fair_judge(lambda: example.case_named(saved.variation))
    except Unjudgeable:
        raise InvalidArgument(
            f"--spec and --inputs do not give the case {printable(saved.variation)!r}; are they "
            "the ones that it was found with?"
        ) from None
