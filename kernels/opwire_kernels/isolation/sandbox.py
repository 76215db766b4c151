"""Blocking calls into a child process, for code that may crash or never return.

This contains accidents, not attacks: the child has all of its parent's privileges.
"""

import io
import pickle
import pkgutil
from typing import Any

from ..locks import fork_safe_lock
from .channel import Channel
from .child import Child
from .memory import SharedMemory


class Sandbox:
    """Runs calls one at a time in a child, which starts on demand and is replaced when lost."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._child: Child | None = None

    def call(self, function: str, *arguments: object, timeout: float | None = None) -> Any:
        """Returns or raises what `"module:function"` does, called there with `arguments`.

        Arguments are pickled, but a `SharedMemory` among them arrives as the same pages.
        Raises `ChildDied` after a crash, and `TimeoutError` after `timeout` seconds.
        """
        message = io.BytesIO()
        pickler = _Pickler(message)
        pickler.dump((function, arguments))
        with self._lock:
            reply = self._exchange(message.getvalue(), pickler.descriptors, timeout)
        value, error = pickle.loads(reply)
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        """Ends the child. A later call starts another."""
        with self._lock:
            self._discard()

    def _exchange(self, message: bytes, descriptors: list[int], timeout: float | None) -> bytes:
        try:
            child = self._running_child()
            try:
                child.channel.send(message, descriptors)
                return child.channel.receive(timeout)
            except EOFError:
                raise child.cause_of_death() from None
        except BaseException:
            # After Ctrl-C too: the call may still be running.
            self._discard()
            raise

    def _running_child(self) -> Child:
        if self._child is None or not self._child.alive:
            self._discard()
            self._child = Child(f"{__name__}:answer_calls")
            # Its start does not count against the call's timeout.
            try:
                self._child.channel.receive()
            except EOFError:
                raise self._child.cause_of_death() from None
        return self._child

    def _discard(self) -> None:
        if self._child is not None:
            self._child.close()
            self._child = None


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.descriptors: list[int] = []

    def persistent_id(self, value: object) -> int | None:
        if not isinstance(value, SharedMemory):
            return None
        self.descriptors.append(value.descriptor)
        return value.size


class _Unpickler(pickle.Unpickler):
    def __init__(self, channel: Channel) -> None:
        super().__init__(io.BytesIO(channel.receive()))
        self._descriptors = channel.descriptors

    def persistent_load(self, size: int) -> SharedMemory:
        return SharedMemory(size, self._descriptors.popleft())


def answer_calls(channel: Channel) -> None:
    """The child's side."""
    channel.send(b"")
    while True:
        channel.send(_answer(*_Unpickler(channel).load()))


def _answer(function: str, arguments: tuple[object, ...]) -> bytes:
    try:
        return pickle.dumps((pkgutil.resolve_name(function)(*arguments), None))
    except Exception as error:
        return pickle.dumps((None, error))
