"""The place behind `opwire.sin` and its kin."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from .calls import Calls, Gradients, RunResult
from .places import Place, place


class _Auto(Calls[Any, Gradients, RunResult, Any]):
    """`place("auto")`, opened at the first call, since looking for a GPU can take seconds."""

    @cached_property
    def _place(self) -> Place:
        return place("auto")

    def _op(self, name: str, values: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        if "_place" in self.__dict__:
            return self._place._op(name, values, attrs)
        return super()._op(name, values, attrs)  # Tracing needs no device.

    def _submit(self, *request: Any) -> Any:
        self._takes_cupy = self._place._takes_cupy
        return self._place._submit(*request)


AUTO = _Auto()
