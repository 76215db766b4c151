"""Runs a saved failure again."""

from opwire.places import Place
from opwire_kernels.errors import InvalidArgument

from .checks import Check, Pass
from .judge import Judge
from .programs.nodes import ProgramCheck
from .reports.report import Report
from .saved import Saved
from .scores import Ledger
from .subjects import CandidateSubject, PlaceSubject


def replay(saved: Saved, on: Place | CandidateSubject) -> Report:
    subject = on if isinstance(on, CandidateSubject) else PlaceSubject(on)
    ledger = Ledger(Judge(subject, saved.rules), saved.seed, "replay")
    if isinstance(saved.work, Pass):
        # A case that is no valid call is the file's fault, not the subject's: let that raise.
        saved.rules.oracle(saved.work)
        ledger.judge_all([Check(saved.work, saved.dtype)])
    elif isinstance(subject, PlaceSubject):
        ProgramCheck(saved.work, subject, ledger).run()
    else:
        raise InvalidArgument("this file holds a program, which runs on a place, not a candidate")
    return ledger.report(shrinking=False)
