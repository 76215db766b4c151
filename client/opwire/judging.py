"""Where ops and programs are judged: in this process, or on the server behind a place."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from opwire_judge.judge import built_in_oracle
from opwire_judge.options import JudgeOptions
from opwire_judge.reports.report import Report
from opwire_judge.runs import judge_tasks
from opwire_judge.subjects import DeviceSubject, Subject
from opwire_judge.tasks import JudgingTask
from opwire_kernels.errors import InvalidArgument, brief, suggestion
from opwire_kernels.executor import LocalExecutor

from .places import Place
from .places import place as local_place

if TYPE_CHECKING:
    from .remote import RemoteExecutor

_JUDGES = ("auto", "server", "client")


def checked_judge(judge: object) -> str:
    if (where := str(judge or "auto").strip().lower()) not in _JUDGES:
        raise InvalidArgument(
            f"validate: expected judge among {', '.join(_JUDGES)}, got {brief(judge)}"
            + suggestion(where, _JUDGES)
        )
    return where


def as_place(place: Place | str | None) -> Place:
    """The place itself, or the local one of that name."""
    if place is None or isinstance(place, str):
        return local_place(place or "auto")
    if not isinstance(place, Place):
        raise InvalidArgument(
            f"validate: expected a place from `place` or `connect`, got {brief(place)}"
        )
    return place


def remote_executor(place: object) -> "RemoteExecutor | None":
    """The executor of a place from `connect`. Local places never pay for importing httpx."""
    if not isinstance(place, Place) or isinstance(place._executor, LocalExecutor):
        return None
    from .remote import RemoteExecutor

    return place._executor if isinstance(place._executor, RemoteExecutor) else None


def device_subject(place: Place | str | None) -> DeviceSubject:
    return DeviceSubject(as_place(place)._executor)


def judge_place(
    place: Place,
    tasks: Sequence[JudgingTask],
    named: Collection[str],
    where: str,
    options: JudgeOptions,
) -> Report:
    # A caller's own reference is code, which stays here.
    is_data = options.rules.oracle is built_in_oracle
    if where != "client" and is_data and (executor := remote_executor(place)):
        from .remote.judging import judge_device

        report = judge_device(executor, tasks, options.heading(named), where == "server", options)
        if report is not None:
            return report
    return judge_here(device_subject(place), tasks, named, where, options)


def judge_here(
    subject: Subject,
    tasks: Sequence[JudgingTask],
    named: Collection[str],
    where: str,
    options: JudgeOptions,
) -> Report:
    if where == "server":
        raise InvalidArgument(
            'validate: judge="server" needs a remote place, and no NumPy candidate or reference'
        )
    heading = options.heading(named)
    return heading.report(judge_tasks(subject, tasks, options), subject.name, subject.device)
