"""Leads a client's candidate through as many runners as it ends."""

import asyncio
import time
from pathlib import Path

from opwire_judge.messages.stream import ReportMessage
from opwire_judge.supervision import Loss, Resumption
from opwire_judge.text import printable
from opwire_kernels.errors import OpwireError, Timeout, WorkerCrashed

from ..runners.files import builds_for, trim_builds
from ..runners.following import Deadlines, RunnerFollower, TimeLimit
from ..runners.messages import FunctionAssignment, StepBegins, TaskFinished
from ..runners.turns import DeviceTurns
from ..settings import Settings
from .base import AdmittedValidation, Validator

RUNNER = "opwire_server.runners.function_runner"
_JUDGES_SHARE = 5
"""With the judge's own work, a case may take this many times `--case-timeout`."""


class FunctionValidator(Validator):
    """Each request gets runners of its own."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings, RUNNER)

    async def run(self, validation: AdmittedValidation) -> ReportMessage:
        assert validation.request.function is not None
        settings = self.settings
        async with self.slot(validation) as device:
            try:
                with builds_for(validation.request.function.candidate) as builds:
                    answer = await self._judged(validation, device, builds)
            finally:
                limits = settings.max_build_cache_bytes, settings.max_runner_file_bytes // 2
                asyncio.get_running_loop().run_in_executor(None, trim_builds, *limits)
        return ReportMessage(answer.subject, None, [answer.findings])

    async def _judged(
        self, validation: AdmittedValidation, device: DeviceTurns, builds: Path | None
    ) -> TaskFinished:
        started, resumption = time.monotonic(), None
        while True:
            is_last = resumption is not None and resumption.loss.is_final
            work = FunctionAssignment(device.name, validation.request, resumption)
            deadlines = self._deadlines(None if is_last else time.monotonic() - started)
            answer, state = await self._attempt(validation, work, device, deadlines, builds)
            if isinstance(answer, TaskFinished):
                return answer
            self.record(answer, validation)
            if state is None and resumption is not None and answer.is_final:
                # Time ran out while it took over, so the earlier loss is still to be reported.
                resumption.loss.is_final = True
                continue
            if state is None or is_last:
                raise _before_any_case(answer, resumption)
            resumption = Resumption(state, answer)

    async def _attempt(
        self,
        validation: AdmittedValidation,
        work: FunctionAssignment,
        device: DeviceTurns,
        deadlines: Deadlines,
        builds: Path | None,
    ) -> tuple[TaskFinished | Loss, bytes | None]:
        """One runner's outcome, and the state at the start of its last step, if it began one."""
        state = None

        def on_step(step: StepBegins) -> None:
            nonlocal state
            state = step.state
            if step.progress:
                validation.show(step.progress)

        runner = await self.launcher.runner(self.limits(builds))
        try:
            runner.send(work)
            follower = RunnerFollower(runner, device, deadlines, self.settings.max_response_bytes)
            return await follower.outcome(on_step), state
        finally:
            await runner.end()

    def _deadlines(self, spent: float | None) -> Deadlines:
        """With `spent` as None, the runner only has to write the report."""
        case, whole = self.settings.case_timeout, self.settings.validation_timeout
        step = _JUDGES_SHARE * case
        deadlines = Deadlines(
            TimeLimit(step, f"took more than {step:g} s ({_JUDGES_SHARE} times --case-timeout)"),
            TimeLimit(case, f"did not return within {case:g} s (--case-timeout)"),
        )
        if spent is None:
            return deadlines
        cause = f"was stopped after {whole:g} s (--validation-timeout)"
        return deadlines._replace(whole=TimeLimit(whole - spent, cause))


def _before_any_case(loss: Loss, resumption: Resumption | None) -> OpwireError:
    doing = "loading the files" if loss.in_candidate else "preparing the first case"
    if resumption is not None:
        doing = f"taking over from one that {resumption.loss.cause}"
    lines = [f"validate: the runner {loss.cause} while it was {doing}"]
    for title, text in (("traceback", loss.users_frames), ("output", loss.output.strip())):
        lines += [f"{title}:", text] * bool(text)
    return (Timeout if loss.is_hang else WorkerCrashed)(printable("\n".join(lines)))
