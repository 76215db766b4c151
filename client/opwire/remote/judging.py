"""Has a server judge one of its devices, or a PyTorch candidate."""

import contextlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import msgspec

from opwire_judge.function_validation import FunctionValidation
from opwire_judge.messages.findings import decode_findings
from opwire_judge.messages.requests import ValidationRequest
from opwire_judge.messages.stream import ReportMessage
from opwire_judge.options import JudgeOptions
from opwire_judge.reports.parts import ReportPart
from opwire_judge.reports.render.progress import progress_bar, tracked
from opwire_judge.reports.report import Report, ReportHeading
from opwire_judge.runs import judge_tasks
from opwire_judge.stored import encoded
from opwire_judge.subjects import DeviceSubject
from opwire_judge.tasks import JudgingTask
from opwire_judge.text import printable
from opwire_kernels.errors import BadResponse, DeviceUnavailable, Forbidden, OpwireError, TooLarge
from opwire_kernels.wire import forms

from ..shipping.tasks import function_task
from .executors import RemoteExecutor
from .spreading import spread
from .streams import ValidationStreams


class _JudgeLimits(msgspec.Struct):
    max_source_bytes: int = 1 << 62
    max_request_bytes: int = 1 << 62


class _ServerAbilities(msgspec.Struct):
    """What `/v1/info` says about judging. A server from before `/v1/validate` judges nothing."""

    judges: list[str] = []
    cannot_judge: dict[str, str] = {}
    allow_kernels: bool = False
    limits: _JudgeLimits = msgspec.field(default_factory=_JudgeLimits)

    def refusal(self, what: str) -> str:
        """Why the server cannot judge `what`, or nothing if it can."""
        if what in self.judges:
            return ""
        reason = "this server runs an opwire that cannot judge; upgrade it"
        return printable(f"validate: {self.cannot_judge.get(what, reason)}")


def judge_device(
    executor: RemoteExecutor,
    tasks: Sequence[JudgingTask],
    heading: ReportHeading,
    must: bool,
    options: JudgeOptions,
) -> Report | None:
    """Gives None if the server cannot judge, unless it `must`."""
    if refusal := _abilities(executor).refusal("devices"):
        if must:
            raise DeviceUnavailable(refusal)
        return None
    request = _request(executor, options)
    request.tasks = [msgspec.Raw(encoded(task)) for task in tasks]
    with (
        contextlib.closing(ValidationStreams(executor.options)) as streams,
        progress_bar(options.progress) as show,
    ):
        answers = spread(streams, request, show)
    found: dict[int, ReportPart | str] = {}
    for share, message in answers:
        found |= zip(share, _findings(message, len(share)), strict=True)
    # Jobs that are sent one by one show which of them ends a process.
    left = [at for at in range(len(tasks)) if not isinstance(found.get(at), ReportPart)]
    for at in tracked(left, lambda at: tasks[at].label, options.progress and bool(left)):
        part = judge_tasks(DeviceSubject(executor), [tasks[at]], replace(options, progress=False))
        for cell in part.cells if found.get(at) else ():
            part.notes[*cell, "server"] = f"judged by the client, since {found[at]}"
        found[at] = part
    whole = ReportPart.joined([x for _, x in sorted(found.items()) if isinstance(x, ReportPart)])
    if not (named := [message for _, message in answers if message.device]):
        subject = DeviceSubject(executor)
        return heading.report(whole, subject.name, subject.device)
    subjects = sorted({printable(message.subject) for message in named})
    return heading.report(whole, " and ".join(subjects), named[0].device)


def judge_candidate(
    executor: RemoteExecutor,
    asked: FunctionValidation,
    files: Iterable[object],
    options: JudgeOptions,
) -> tuple[ReportPart, str]:
    """The findings, and the words for the candidate and where it ran."""
    server = _abilities(executor)
    request = _request(executor, options)
    request.function = function_task(asked, files, server.limits.max_source_bytes)
    if refusal := server.refusal("pytorch"):
        raise (Forbidden if server.judges and not server.allow_kernels else DeviceUnavailable)(
            refusal
        )
    if len(request.function.examples) > (limit := server.limits.max_request_bytes):
        raise TooLarge(
            f"validate: the examples have more than the server's {limit} bytes "
            "(--max-request-bytes); pass a function as inputs, which makes them there"
        )
    with (
        contextlib.closing(ValidationStreams(executor.options)) as streams,
        progress_bar(options.progress) as show,
    ):
        message = streams.validate(request, show)
    (found,) = _findings(message, 1)
    if isinstance(found, str):
        raise BadResponse(f"expected findings from {executor.url}, got none: {found}")
    return found, printable(message.subject)


def _abilities(executor: RemoteExecutor) -> _ServerAbilities:
    try:
        return msgspec.convert(executor.info(), _ServerAbilities)
    except msgspec.ValidationError as error:
        raise BadResponse(f"bad reply from {executor.url} to /v1/info: {error}") from None


def _request(executor: RemoteExecutor, options: JudgeOptions) -> ValidationRequest:
    rules = options.rules
    grad = None if rules.wants_gradients is None else bool(rules.wants_gradients)
    return ValidationRequest(
        options.seed, options.level, executor.device_name, list(rules.allow), rules.slack, grad
    )


def _findings(message: ReportMessage, count: int) -> list[ReportPart | str]:
    if len(message.findings) != count:
        raise BadResponse(f"expected the findings of {count} tasks, got {len(message.findings)}")
    try:
        return list(map(decode_findings, message.findings))
    except (*forms.MALFORMED, ValueError, TypeError, OpwireError) as error:
        raise BadResponse(f"expected findings in the report: {forms.cause(error)}") from None
