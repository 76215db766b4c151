"""Locks that a forked child finds free. The thread that held one does not exist there."""

import os
import sys
import threading
import weakref

_LOCKS: "weakref.WeakSet[threading.Lock]" = weakref.WeakSet()


def fork_safe_lock() -> threading.Lock:
    """For state that is still usable if its holder stops half way."""
    lock = threading.Lock()
    _LOCKS.add(lock)
    return lock


def _release_all() -> None:
    for lock in list(_LOCKS):
        if lock.locked():
            lock.release()


if sys.platform != "win32":
    os.register_at_fork(after_in_child=_release_all)
