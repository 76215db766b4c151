"""Eager calls on the local CPU that were made before go straight to their plan.

On a small tensor, building and checking a job costs many times the arithmetic. A call with the
same op, attributes, scalars, shapes and dtypes as one that succeeded needs none of that.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from numpy import ndarray

from opwire_kernels.dtypes import Array
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.jobs import OpJob

Shortcut: TypeAlias = Callable[[Sequence[Any]], list[Array]]

_CAPACITY = 1024
_PLAIN = (bool, int, float, str, type(None))


def call_key(name: str, values: Sequence[Any], attrs: Mapping[str, Any]) -> Hashable:
    """What decides a call's plan. Numbers are spelled out, since 0.0 == -0.0 and 1 == True."""
    key: list[Any] = [name, repr(attrs)] if attrs else [name]
    for value in values:
        kind = type(value)
        if kind is ndarray:
            key += value.shape, value.dtype
        elif kind is float:
            key.append(value.hex())
        elif kind in _PLAIN:
            key += kind, value
        else:
            return None
    return tuple(key)


class Shortcuts(dict[Hashable, Shortcut]):
    """By `call_key`, functions from a call's tensor arguments to its results."""

    def __init__(self, executor: LocalExecutor) -> None:
        self._executor = executor

    def learn(self, key: Hashable, values: Sequence[Any], attrs: Any, job: OpJob) -> None:
        """Remembers `job`, which has run, for the call that it was built from."""
        arrays = [at for at, value in enumerate(values) if type(value) is ndarray]
        if not _is_plain(list(attrs.values())) or any(
            job.inputs[a] is not values[a] for a in arrays
        ):
            return
        if len(self) >= _CAPACITY:
            self.clear()
        evaluate = self._executor.evaluator(job)
        if len(arrays) == len(values):
            self[key] = evaluate
            return
        present = [at for at, x in enumerate(job.inputs) if x is not None]
        scalars = [None if at in arrays else job.inputs[at] for at in present]
        slots = [(present.index(at), at) for at in arrays]

        def with_scalars(given: Sequence[Any]) -> list[Array]:
            tensors: list[Any] = scalars.copy()
            for slot, at in slots:
                tensors[slot] = given[at]
            return evaluate(tensors)

        self[key] = with_scalars


def _is_plain(value: Any) -> bool:
    """Whether the value's `repr` says all about it."""
    return all(map(_is_plain, value)) if type(value) in (list, tuple) else type(value) in _PLAIN
