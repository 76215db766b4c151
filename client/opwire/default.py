"""The place behind `opwire.sin` and its kin."""

from collections.abc import Callable
from typing import Any

from opwire_kernels.jobs import Job

from .calls import Calls, Finish, Gradients, RunResult
from .places import place


class _Auto(Calls[Any, Gradients, RunResult, Any]):
    """`place("auto")`, opened by the first call with data: looking for a GPU can take seconds."""

    def _submit(self, finish: Finish, build: Callable[..., Job], *arguments: Any) -> Any:
        auto = place("auto")
        # From here on, calls go straight to that place.
        vars(self).update(_takes_cupy=auto._takes_cupy, _op=auto._op, _submit=auto._submit)
        return self._submit(finish, build, *arguments)


AUTO = _Auto()
