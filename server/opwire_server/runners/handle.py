"""The server's handles on a launcher and on each of its runners."""

import asyncio
import contextlib
import os
import re
import socket
import sys

import msgspec

from opwire_kernels.errors import DeviceUnavailable, TooLarge
from opwire_kernels.isolation import Child
from opwire_kernels.isolation.async_channel import AsyncChannel

from . import messages
from .messages import EndRunner, RunnerEnding, RunnerLimits, RunnerReady, RunnerReport

_START_SECONDS = 120
_END_SECONDS = 15
_ENDING_BYTES = 1 << 32
# What compilers, CUDA and the frameworks read. All else, where secrets may be, stays behind.
_INHERITED = re.compile(
    r"PATH|HOME|USER|LOGNAME|LANG|TZ|TMPDIR|XDG_CACHE_HOME|CC|CXX|CPATH|(LD_)?LIBRARY_PATH|MAX_JOBS"
    r"|(LC_|PYTHON|CUDA|CUBLAS|CUDNN|CUPY_|NVIDIA_|NVCC_|TORCH|PYTORCH_|TRITON_|OMP_|MKL_"
    r"|OPENBLAS_|OPWIRE_)(?!.*TOKEN).*"
)


class RunnerHandle:
    def __init__(self, control: AsyncChannel, connection: AsyncChannel) -> None:
        self._control, self._connection = control, connection
        self._ending: RunnerEnding | None = None

    @property
    def is_alive(self) -> bool:
        return self._ending is None and not self._connection.has_ended

    def send(self, message: msgspec.Struct | None = None) -> None:
        self._connection.send(b"" if message is None else messages.encode(message))

    async def receive(self, most_bytes: int) -> RunnerReport:
        """Raises `EOFError` if the runner has gone, or a wild kernel has garbled its channel."""
        try:
            report: RunnerReport = messages.decode_report(
                await self._connection.receive(most_bytes)
            )
        except OverflowError as error:
            raise TooLarge(
                f"expected a report of at most {most_bytes} bytes (--max-response-bytes), got "
                f"{error}; a function as inputs keeps large cases out of it"
            ) from None
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise EOFError from None
        return report

    async def end(self, wants_cause: bool = False) -> RunnerEnding:
        """Returns once the runner, its children and its folder are gone."""
        if self._ending is None:
            self._ending = RunnerEnding("was lost, with the process that kept it")
            try:
                self._control.send(messages.encode(EndRunner(wants_cause)))
                with contextlib.suppress(EOFError, TimeoutError):
                    async with asyncio.timeout(_END_SECONDS):
                        answer = await self._control.receive(_ENDING_BYTES)
                    self._ending = messages.decode(answer, type=RunnerEnding)
            finally:
                self.abandon()
        return self._ending

    def abandon(self) -> None:
        """Leaves it to the keeper to end the runner."""
        self._control.close()
        self._connection.close()


class LauncherHandle:
    """Its process starts ahead of need or at the first request, and again if it has died."""

    def __init__(self, module: str) -> None:
        self._module = module
        self._child: Child | None = None

    def start(self) -> Child:
        if self._child is None or not self._child.alive:
            self.close()
            self._child = Child(f"{__package__}.launcher:main", _environment())
            self._child.channel.send(self._module.encode())
        return self._child

    async def runner(self, limits: RunnerLimits) -> RunnerHandle:
        """A new runner, ready for its assignment. Raises `DeviceUnavailable` with the cause."""
        try:
            control, connection = self._fork(limits)
        except (OSError, EOFError) as error:
            raise DeviceUnavailable(f"cannot start a runner: {error!r}") from None
        runner = RunnerHandle(await AsyncChannel.over(control), await AsyncChannel.over(connection))
        try:
            async with asyncio.timeout(_START_SECONDS):
                assert isinstance(await runner.receive(_ENDING_BYTES), RunnerReady)
        except (EOFError, TimeoutError):
            ending = await runner.end(wants_cause=True)
            message = f"a runner {ending.cause} while it was starting\n{ending.output}"
            raise DeviceUnavailable(message.strip()) from None
        except BaseException:
            runner.abandon()
            raise
        return runner

    def close(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None

    def _fork(self, limits: RunnerLimits) -> tuple[socket.socket, socket.socket]:
        # At most `--runners` of these short messages wait, so sending one never blocks.
        (control, keepers), (connection, runners) = socket.socketpair(), socket.socketpair()
        with keepers, runners:
            self.start().channel.send(messages.encode(limits), [keepers.fileno(), runners.fileno()])
        return control, connection


def _environment() -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
    path = [os.path.dirname(sys.executable), inherited.get("PATH", os.defpath)]
    return inherited | {
        # The environment's own programs, such as ninja, even if it was not activated.
        "PATH": os.pathsep.join(path),
        # What was printed just before a crash must not be lost, from C either.
        "PYTHONUNBUFFERED": "1",
        # Asking whether there is a GPU must not initialise CUDA, which no fork survives.
        "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        # Runners share the cores, so OpenBLAS's idle threads should sleep and not spin.
        "OPENBLAS_THREAD_TIMEOUT": "4",
    }
