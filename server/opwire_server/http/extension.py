"""What opwire's own host offers a request beyond ASGI. Other hosts offer none of it."""

from collections.abc import Callable
from typing import Protocol

EXTENSION = "opwire.connection"
"""The key in a scope's `extensions` under which the `HostConnection` is found."""


class HostConnection(Protocol):
    """The connection on which a request arrived."""

    @property
    def is_plain(self) -> bool:
        """Whether it has no TLS, so that bodies can move between socket and arena uncopied."""

    @property
    def is_closing(self) -> bool: ...

    @property
    def turn_bytes(self) -> int:
        """How many bytes it may move before the other connections get their turn."""

    async def read_into(self, view: memoryview, moved: Callable[[int], None]) -> None:
        """Fills `view` with all the rest of the body, straight from a plain socket.

        It reports each read's size to `moved`, and raises `ConnectionError` if the client leaves.
        Nothing may have been awaited since the last `receive`.
        """

    def hold_head(self) -> None:
        """Sends the response's head with the first part of its body, so the client wakes once."""

    def abort(self) -> None:
        """Drops the connection at once, with whatever has not been sent."""
