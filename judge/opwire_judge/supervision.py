"""How a validation tells a supervising process what it does, so as to outlive its own process."""

import contextlib
import re
from collections.abc import Callable

from msgspec import Struct

from .messages.stream import ProgressMessage

_NOT_THE_USERS = re.compile(r"/opwire_(judge|kernels|server)/|<frozen |/contextlib|^Extension mod")


class Loss(Struct):
    """How the process that ran a validation ended before its time."""

    cause: str
    """A predicate, such as "was killed by SIGSEGV"."""
    in_candidate: bool = False
    """Whether the candidate was running then, and not the judge."""
    is_hang: bool = False
    is_out_of_memory: bool = False
    is_final: bool = False
    """Whether the validation must now report what it has, and run no more cases."""
    traceback: str = ""
    output: str = ""

    @property
    def users_frames(self) -> str:
        """The traceback without opwire's own lines."""
        lines = filter(str.strip, self.traceback.splitlines())
        return "\n".join(line for line in lines if not _NOT_THE_USERS.search(line))


class Resumption(Struct):
    """What a process needs to take over a validation."""

    state: bytes
    """As it was when the step that was lost began."""
    loss: Loss


class Supervisor:
    """This one is for a validation in the caller's own process, which nobody could take over."""

    def __init__(self, show: Callable[[ProgressMessage], None] = lambda progress: None) -> None:
        self.show = show

    def begin(self, progress: ProgressMessage, state: Callable[[], bytes], alone: bool) -> None:
        """Returns when the next step may start. With `alone`, nobody else has the device."""
        self.show(progress)

    def watching(self) -> contextlib.AbstractContextManager[None]:
        """A block in which the candidate runs."""
        return contextlib.nullcontext()

    def output(self) -> str:
        """The end of what the candidate has printed in its latest block."""
        return ""
