"""What a `Child` runs first: `python -m ... ENTRY CHANNEL LIFELINE`."""

import contextlib
import fcntl
import os
import pkgutil
import resource
import signal
import socket
import sys
import threading

from .channel import Channel


def _die_with_parent(lifeline: int) -> None:
    """Ends this process group when the pipe closes, which the parent's death does for it.

    `PR_SET_PDEATHSIG` would not do: it fires when the *thread* that started us ends.
    """
    if sys.platform == "linux":
        # The kernel sends the signal itself, so native code that holds the GIL cannot delay it.
        with contextlib.suppress(OSError):
            fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    # For other systems, and for a parent that died before the lines above.
    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="lifeline", daemon=True).start()


def _be_expendable() -> None:
    """Crashes are expected here: leave no core files, and go first when memory runs out."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # Python's own handler would wait for native code, then print a traceback into the log.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as score:
        score.write("1000")


def main() -> None:
    entry, connection, lifeline = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    _die_with_parent(lifeline)
    _be_expendable()
    os.set_inheritable(connection, False)
    with contextlib.suppress(EOFError):
        pkgutil.resolve_name(entry)(Channel(socket.socket(fileno=connection)))


if __name__ == "__main__":
    main()
