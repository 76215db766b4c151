"""The judge's entry points for ops and programs."""

import contextlib
from collections.abc import Sequence

import numpy as np

from opwire_kernels.errors import InvalidArgument

from .checks import CaseCheck, CasePass
from .judge import Judge
from .op_scores import OpScores
from .options import JudgeOptions
from .programs.judging import ProgramJudge
from .reports.parts import ReportPart
from .reports.render.progress import tracked
from .reports.report import Report, ReportHeading
from .saved import SavedFailure
from .subjects import DeviceSubject, Subject
from .tasks import JudgingTask


# Cases overflow and underflow on purpose, whatever the caller has told `np.seterr`.
@np.errstate(all="ignore")
def judge_tasks(
    subject: Subject, tasks: Sequence[JudgingTask], options: JudgeOptions
) -> ReportPart:
    """Judges `subject` on the cases of each task."""
    scores = OpScores(Judge(subject, options.rules), options.seed)
    with contextlib.closing(tracked(tasks, lambda task: task.label, options.progress)) as shown:
        scores.judge_all(check for task in shown for check in task.checks(scores, options))
    return scores.finished()


def replay(saved: SavedFailure, subject: Subject) -> Report:
    """Runs a saved failure again, under the rules that were saved with it."""
    heading = ReportHeading(saved.seed, "replay", saved.rules.allow, saved.rules.slack, None)
    scores = OpScores(Judge(subject, saved.rules), saved.seed)
    if isinstance(saved.work, CasePass):
        # A case that is no valid call is the file's fault, not the subject's: let that raise.
        saved.rules.oracle(saved.work)
        scores.judge_all([CaseCheck(saved.work, saved.dtype)])
    elif isinstance(subject, DeviceSubject):
        ProgramJudge(saved.work, subject, scores).run()
    else:
        raise InvalidArgument("this file holds a program, which runs on a place, not a candidate")
    return heading.report(scores.finished(shrinking=False), subject.name, subject.device)
