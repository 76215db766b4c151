"""Keeps an interpreted kernel inside its tensors, since it runs in the judge's own memory."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from torch import Tensor
from triton._C.libtriton import interpreter as native
from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

from opwire_kernels.dtypes import Array

from .arithmetic import numpy_dtype
from .changes import Change
from .faults import KernelFault


class Bounds:
    """A stray write raises. A stray read gives NaN, or -1, and so fails only where it is used."""

    def __init__(self, arguments: Sequence[Any]) -> None:
        storages = [x.untyped_storage() for x in _tensors(arguments)]
        for device in {str(each.device) for each in storages} - {"cpu"}:
            raise NotImplementedError(f"Triton's interpreter cannot reach a tensor on {device}")
        self._spans: list[tuple[int, int]] | None = [
            (each.data_ptr(), each.data_ptr() + each.nbytes()) for each in storages
        ]
        """None once the kernel has made a pointer from an integer, which may lead anywhere."""

    def mends(self) -> Iterator[Change]:
        kind, atomic = InterpreterBuilder, InterpreterBuilder.create_atomic_rmw
        exchange = InterpreterBuilder.create_atomic_cas

        # Triton's own two functions take only NumPy's own dtypes, so these move plain bits.
        def loaded(_: Any, pointers: Any, mask: Any, other: Any, *hints: Any, **named: Any) -> Any:
            stray, dtype = self._stray(pointers, mask), numpy_dtype(pointers.get_element_ty())
            spare = _bits(np.zeros(stray.shape, dtype) if other is None else other.data)
            wanted = np.asarray(mask.data, bool) & ~stray
            found = native.load(pointers.data, wanted, spare, spare.dtype)
            found[stray] = np.iinfo(found.dtype).max
            return TensorHandle(found.view(dtype), pointers.get_element_ty())

        def stored(_: Any, pointers: Any, values: Any, mask: Any, *hints: Any) -> None:
            self._refuse_stray(pointers, mask)
            native.store(pointers.data, _bits(values.data), mask.data)

        def updated(builder: Any, op: Any, pointers: Any, x: Any, mask: Any, *rest: Any) -> Any:
            self._refuse_stray(pointers, mask)
            return atomic(builder, op, pointers, x, mask, *rest)

        def exchanged(builder: Any, pointers: Any, *rest: Any) -> Any:
            self._refuse_stray(pointers, builder.get_int1(True))
            return exchange(builder, pointers, *rest)

        def from_integers(builder: Any, *arguments: Any) -> Any:
            self._spans = None
            return builder.create_bitcast(*arguments)

        yield kind, "create_masked_load", loaded
        yield kind, "create_masked_store", stored
        yield kind, "create_atomic_rmw", updated
        yield kind, "create_atomic_cas", exchanged
        yield kind, "create_int_to_ptr", from_integers

    def _stray(self, pointers: Any, mask: Any) -> Array:
        addresses = pointers.data
        stray = np.broadcast_to(mask.data, addresses.shape) & (self._spans is not None)
        for start, end in self._spans or ():
            stray = stray & ((addresses < start) | (addresses >= end))
        return np.asarray(stray, bool)

    def _refuse_stray(self, pointers: Any, mask: Any) -> None:
        if count := np.count_nonzero(self._stray(pointers, mask)):
            raise KernelFault(f"the kernel writes {count} elements outside its tensors")


def _bits(x: Array) -> Array:
    return np.ascontiguousarray(x).view(f"u{x.itemsize}")


def _tensors(values: Sequence[Any]) -> Iterator[Tensor]:
    """Those among a launch's arguments, also inside tuples, descriptors and reinterpretations."""
    for value in values:
        if isinstance(value, tuple):
            yield from _tensors(value)
        elif isinstance(value, Tensor):
            yield value
        elif hasattr(value, "base"):
            yield from _tensors([value.base])
