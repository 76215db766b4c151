"""The place behind `opwire.sin` and its kin."""

from collections.abc import Callable
from typing import Any

from opwire_kernels.jobs import Job

from .calls import Calls, Finish, Gradients, RunResult
from .places import place


class _Auto(Calls[Any, Gradients, RunResult, Any]):
    """`place("auto")`, opened by the first call with data: looking for a GPU can take seconds."""

    @property
    def _takes_cupy(self) -> bool:
        return place("auto")._takes_cupy

    def _submit(self, finish: Finish, build: Callable[..., Job], *arguments: Any) -> Any:
        return place("auto")._submit(finish, build, *arguments)


AUTO = _Auto()
