"""A runner that judges one client's candidate against its PyTorch specification, and then ends."""

import contextlib
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from opwire_judge.function_validation import FunctionValidation
from opwire_judge.messages.findings import encode_findings
from opwire_judge.messages.requests import FunctionTask, RangeForm
from opwire_judge.messages.stream import ProgressMessage
from opwire_judge.options import JudgeOptions
from opwire_judge.sizes import Dim, checked_dims
from opwire_judge.supervision import Supervisor
from opwire_judge.user_code import error_with_line, user_traceback
from opwire_kernels.devices import parse_device
from opwire_kernels.errors import OpwireError, as_opwire_error
from opwire_kernels.isolation import Channel

from . import messages
from .files import FILES, CapturedText
from .messages import (
    CandidateRuns,
    CannotGoOn,
    FunctionAssignment,
    RunnerLimits,
    RunnerReady,
    RunnerReport,
    StepBegins,
    TaskFinished,
    TaskRefused,
)

_BUILD_CACHES = {
    "TORCH_EXTENSIONS_DIR": "extensions",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "CUPY_CACHE_DIR": "cupy",
    "CUDA_CACHE_PATH": "driver",
    "OPWIRE_CACHE_DIR": "opwire",
}


def preload() -> None:
    from opwire_judge.traced import hosting

    hosting.preload()


def main(channel: Channel, limits: RunnerLimits, folder: Path) -> None:
    from opwire_judge.traced import hosting
    from opwire_judge.traced.runs import judge_function, torch_device

    channel.send(messages.encode(RunnerReady()))
    work = messages.decode(channel.receive(), type=FunctionAssignment)
    task, files = work.request.function, folder / FILES
    assert task is not None
    supervisor = _ServerAsSupervisor(channel, CapturedText(1, limits.output_bytes), files)
    report: RunnerReport
    try:
        _move_in(task, folder, Path(limits.builds or folder / ".builds"))
        hosting.limit_host_memory(limits.memory_bytes)
        device = torch_device(_only_visible(work.device))
        supervisor.device_fault = lambda: hosting.device_fault(device)
        asked = _asked(task, hosting.received_examples(task.examples), folder)
        options = JudgeOptions.requested(work.request)
        found, subject = judge_function(asked, device, options, supervisor, work.resumption)
        found.failures = [
            replace(x, traceback=supervisor.plain(x.traceback)) for x in found.failures
        ]
        report = TaskFinished(subject, None, encode_findings(found))
    except Exception as error:
        supervisor.check_device(error)
        report = _refusal(error, supervisor)
    channel.send(messages.encode(report))


class _ServerAsSupervisor(Supervisor):
    def __init__(self, channel: Channel, output: CapturedText, files: Path) -> None:
        super().__init__()
        self._channel, self._output, self._files = channel, output, files
        self.device_fault: Callable[[], str | None] = lambda: None

    def begin(self, progress: ProgressMessage, state: Callable[[], bytes], alone: bool) -> None:
        self._send(StepBegins(alone, progress, state()))
        self._channel.receive()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        self._output.clear()
        self._send(CandidateRuns(True))
        try:
            yield
        except (Exception, SystemExit) as error:
            self.check_device(error)
            raise
        except BaseException as error:
            self._give_up(f"raised {error_with_line(error)}", error)
        else:
            self.check_device(None)
        finally:
            self._send(CandidateRuns(False))

    def output(self) -> str:
        return self.plain(self._output.read())

    def plain(self, text: str) -> str:
        """`text` with paths as the client knows them, and fit to be sent."""
        return text.replace(f"{self._files}/", "").encode(errors="replace").decode()

    def check_device(self, error: BaseException | None) -> None:
        """Waits for the whole device. If it has faulted, this waits to be replaced."""
        if fault := self.device_fault():
            self._give_up(
                f"made the GPU fault: {error_with_line(error) if error else fault}", error
            )

    def _give_up(self, cause: str, error: BaseException | None) -> None:
        self._send(
            CannotGoOn(self.plain(cause), self.plain(user_traceback(error) if error else ""))
        )
        self._channel.receive()

    def _send(self, report: RunnerReport) -> None:
        self._channel.send(messages.encode(report))


def _move_in(task: FunctionTask, folder: Path, builds: Path) -> None:
    """Writes the client's files, and points all that writes to disk at this runner's folders."""
    files = folder / FILES
    for name in (task.folder, *task.search):
        (files / name).mkdir(parents=True, exist_ok=True)
    for name, content in task.files.items():
        (files / name).parent.mkdir(parents=True, exist_ok=True)
        (files / name).write_bytes(content)
    os.chdir(files / task.folder)
    sys.path[:0] = [str(files / name) for name in task.search]
    sys.argv[:] = [task.candidate]
    importlib.invalidate_caches()
    os.environ["HOME"] = str(folder)
    os.environ.pop("XDG_CACHE_HOME", None)
    os.environ.update({name: str(builds / part) for name, part in _BUILD_CACHES.items()})
    # A build that was killed leaves its lock, for which the next would wait for ever.
    for lock in builds.glob("extensions/*/lock"):
        lock.unlink()


def _only_visible(device: str) -> str:
    """Hides all other GPUs, so that `"cuda"` in a client's code means this device."""
    kind, index = parse_device(device)
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    own = "" if index is None else listed.split(",")[index] if listed else str(index)
    os.environ["CUDA_VISIBLE_DEVICES"] = own
    return kind


def _asked(task: FunctionTask, examples: object, folder: Path) -> FunctionValidation:
    dims = {
        name: Dim(x.least, x.most, x.multiple_of) if isinstance(x, RangeForm) else x
        for name, x in task.dims.items()
    }
    replay = None
    if task.replay is not None:
        (replay := folder / "the failure file").write_bytes(task.replay)
    return FunctionValidation(
        task.specification,
        task.candidate,
        task.inputs or examples,
        checked_dims(dims),
        task.dtypes,
        task.fixed,
        task.layouts,
        task.time,
        replay,
        task.training,
    )


def _refusal(error: Exception, supervisor: _ServerAsSupervisor) -> TaskRefused:
    known, details = as_opwire_error(error), supervisor.output().strip()
    if not isinstance(error, OpwireError | MemoryError):
        details = "".join(traceback.format_exception(error))
    message = known.message + f"\noutput:\n{details}" * bool(details)
    return TaskRefused(known.code, supervisor.plain(message))
