"""The parent's side of a child process that cannot outlive it."""

import contextlib
import io
import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Mapping

from .channel import Channel

_REAP_SECONDS = 5
_EXIT_SECONDS = 0.2


class ChildDied(Exception):
    """The child ended. Reads as a predicate: `was killed by SIGSEGV`, `exited with status 1`."""

    def __init__(self, status: int | None) -> None:
        super().__init__(status)
        self.signal = -status if status is not None and status < 0 else None

    def __str__(self) -> str:
        if self.signal is not None:
            names = {member.value: member.name for member in signal.Signals}
            return f"was killed by {names.get(self.signal, f'signal {self.signal}')}"
        (status,) = self.args
        return "stopped answering" if status is None else f"exited with status {status}"


class Child:
    """A fresh interpreter that runs `entry(channel)`, given as `"module:function"`.

    It dies, with whatever it started, when this process does or this object is collected.
    It never imports the parent's `__main__`, and does not inherit the access token.
    """

    def __init__(self, entry: str, environment: Mapping[str, str] = os.environ) -> None:
        ours, theirs = socket.socketpair()
        watched, lifeline = os.pipe()
        self.channel = Channel(ours)
        self._lifeline = open(lifeline, "wb", buffering=0)  # noqa: SIM115
        inherited = (theirs.fileno(), watched)
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", f"{__package__}.boot", entry, *map(str, inherited)],
                stdin=subprocess.DEVNULL,
                pass_fds=inherited,
                env=_environment(environment),
                # Its own group: Ctrl-C is the parent's to handle, and one signal ends them all.
                start_new_session=True,
            )
        finally:
            theirs.close()
            os.close(watched)
        self.pid = self._process.pid
        self._finalizer = weakref.finalize(self, _end, self._process, self._lifeline, ours)
        _CHILDREN.add(self)

    @property
    def alive(self) -> bool:
        return self._finalizer.alive and self._process.poll() is None

    def kill(self) -> None:
        """Ends the child and waits for that. What it has sent can still be read."""
        _kill(self._process)

    def cause_of_death(self) -> ChildDied:
        """For a child whose channel has ended."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        status = self._process.returncode
        self.kill()
        return ChildDied(status)

    def close(self) -> None:
        self._finalizer()

    def _disown(self) -> None:
        self._finalizer.detach()
        self._lifeline.close()
        self.channel.close()


def _environment(given: Mapping[str, str]) -> dict[str, str]:
    environment = {name: value for name, value in given.items() if name.upper() != "OPWIRE_TOKEN"}
    # The child must find the same modules, even where opwire runs from a plain checkout.
    environment["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    return environment


def _kill(process: "subprocess.Popen[bytes]") -> None:
    # Once it has been reaped, its number may be another process's.
    if process.returncode is None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process inside a hung driver call may never go.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(_REAP_SECONDS)


def _end(process: "subprocess.Popen[bytes]", *ends: io.FileIO | socket.socket) -> None:
    _kill(process)
    for end in ends:
        end.close()


def _disown_children() -> None:
    """A forked copy of the parent must neither keep its children alive nor talk to them."""
    for child in list(_CHILDREN):
        child._disown()


_CHILDREN: "weakref.WeakSet[Child]" = weakref.WeakSet()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=_disown_children)
