"""A keeper process, which starts one runner, holds it to its limits, and clears up after it."""

import contextlib
import ctypes
import faulthandler
import itertools
import os
import resource
import signal
import socket
import tempfile
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import psutil

from opwire_kernels.isolation import Channel, ChildDied

from . import messages
from .files import FILES, CapturedText, folder_bytes
from .messages import EndRunner, RunnerEnding, RunnerLimits

RunnerMain = Callable[[Channel, RunnerLimits, Path], None]

_POLL_SECONDS = 0.05
_POLLS_PER_SURVEY = 5
_LAST_WORDS_SECONDS = 0.3
_REAP_SECONDS = 5
_TRACEBACK_BYTES = 32 << 10
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def keep(
    main: RunnerMain, limits: RunnerLimits, control: Channel, connection: socket.socket
) -> None:
    # In a session of its own, it outlives the launcher. Orphans of the runner become its children.
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    output, frames = CapturedText.new(limits.output_bytes), CapturedText.new(_TRACEBACK_BYTES)
    with tempfile.TemporaryDirectory(prefix="opwire-runner-", ignore_cleanup_errors=True) as name:
        folder = Path(name).resolve()
        if not (pid := os.fork()):
            control.close()
            _become_runner(main, limits, folder, connection, output, frames)
        connection.close()
        runner = _KeptRunner(pid, limits, folder, output)
        try:
            ending = runner.watch(control)
        finally:
            runner.end_with_children()
    ending.traceback, ending.output = (
        x.read().replace(f"{folder / FILES}/", "") for x in (frames, output)
    )
    with contextlib.suppress(EOFError):
        control.send(messages.encode(ending))


def _become_runner(
    main: RunnerMain,
    limits: RunnerLimits,
    folder: Path,
    connection: socket.socket,
    output: CapturedText,
    frames: CapturedText,
) -> NoReturn:
    leave, pid = os._exit, os.getpid()

    def leave_with_traceback(status: int) -> NoReturn:
        if os.getpid() == pid:
            faulthandler.dump_traceback(frames.descriptor)
        leave(status)

    try:
        os.setpgid(0, 0)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(signal.SIGKILL), 0, 0, 0)
        connection.set_inheritable(False)
        os.dup2(output.descriptor, 1)
        os.dup2(output.descriptor, 2)
        faulthandler.enable(frames.descriptor)
        faulthandler.register(signal.SIGUSR1, frames.descriptor)
        os._exit = leave_with_traceback
        resource.setrlimit(resource.RLIMIT_FSIZE, (limits.file_bytes, limits.file_bytes))
        (scratch := folder / ".tmp").mkdir()
        tempfile.tempdir = os.environ["TMPDIR"] = str(scratch)
        main(Channel(connection), limits, folder)
    except BaseException:
        traceback.print_exc()
    finally:
        leave(1)


class _KeptRunner:
    def __init__(self, pid: int, limits: RunnerLimits, folder: Path, output: CapturedText) -> None:
        self._pid, self._limits, self._output = pid, limits, output
        self._folders = [folder, *([Path(limits.builds)] if limits.builds else [])]
        self._processes: list[psutil.Process] = []
        self._status: int | None = None

    def watch(self, control: Channel) -> RunnerEnding:
        """Returns once the runner has ended, has passed a limit, or is no longer wanted."""
        for poll in itertools.count():
            if control.readable(_POLL_SECONDS):
                with contextlib.suppress(EOFError):
                    if messages.decode(control.receive(), type=EndRunner).wants_cause:
                        self._hear_last_words(_LAST_WORDS_SECONDS)
                break
            if self._has_ended():
                break
            self._output.trim()
            if ending := self._excess(surveys=poll % _POLLS_PER_SURVEY == 0):
                self._hear_last_words(_POLL_SECONDS)
                return ending
        death = ChildDied(self._status)
        if death.signal == signal.SIGKILL:
            return RunnerEnding(f"{death}, as happens when memory runs out", is_out_of_memory=True)
        return RunnerEnding(str(death))

    def end_with_children(self) -> None:
        # A process inside a hung driver call may never go.
        deadline = time.monotonic() + _REAP_SECONDS
        while (left := psutil.Process().children(recursive=True)) and time.monotonic() < deadline:
            for process in left:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(0.005)
            self._has_ended()

    def _has_ended(self) -> bool:
        """Reaps whatever has ended, and tells whether the runner has."""
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._pid:
                    self._status = os.waitstatus_to_exitcode(ended[1])
        return self._status is not None

    def _hear_last_words(self, seconds: float) -> None:
        """Has a runner that still lives write its traceback."""
        deadline = time.monotonic() + seconds
        if not self._has_ended():
            os.kill(self._pid, signal.SIGUSR1)
        while not self._has_ended() and time.monotonic() < deadline:
            time.sleep(0.005)

    def _excess(self, surveys: bool) -> RunnerEnding | None:
        limits = self._limits
        if surveys:
            self._processes = psutil.Process().children(recursive=True)
            if sum(map(folder_bytes, self._folders)) > limits.file_bytes:
                limit = f"{limits.file_bytes} bytes of files (--max-runner-file-bytes)"
                return RunnerEnding(f"wrote more than {limit}", is_out_of_disk=True)
        # The first figure is quick, but counts shared pages once for each process.
        figures = (lambda x: x.memory_info().rss, lambda x: x.memory_full_info().pss)
        if all(self._total(figure) > limits.memory_bytes for figure in figures):
            limit = f"{limits.memory_bytes} bytes of memory (--max-runner-memory-bytes)"
            return RunnerEnding(f"took more than {limit}", is_out_of_memory=True)
        return None

    def _total(self, figure: Callable[[psutil.Process], int]) -> int:
        total = 0
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                total += figure(process)
        return total
