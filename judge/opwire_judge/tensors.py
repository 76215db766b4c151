"""Copies that keep a tensor's strides, and comparison bit for bit."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwire_kernels.dtypes import ALL_FLOATS, Array
from opwire_kernels.frameworks import as_array
from opwire_kernels.layout import Layout


class StridedTensor(NamedTuple):
    """A tensor as the whole buffer that it is a view of, and its place in there."""

    buffer: Array
    layout: Layout

    @staticmethod
    def of(tensor: Array) -> "StridedTensor":
        """Finds the buffer behind `tensor`, or makes a dense copy if it cannot be reached."""
        owner = tensor.base if isinstance(tensor.base, np.ndarray) else tensor
        buffer, size = owner.ravel("K"), tensor.itemsize
        if buffer.dtype != tensor.dtype or not np.may_share_memory(buffer, tensor):
            return StridedTensor(tensor.ravel(), Layout.dense(tensor.shape))
        offset = (tensor.ctypes.data - buffer.ctypes.data) // size
        strides = tuple(stride // size for stride in tensor.strides)
        return StridedTensor(buffer, Layout(tensor.shape, strides, offset))

    def copy(self) -> "StridedTensor":
        return StridedTensor(self.buffer.copy(), self.layout)

    def view(self) -> Array:
        """The tensor. NumPy raises ValueError if the layout leaves the buffer."""
        (shape, strides, offset), size = self.layout, self.buffer.itemsize
        steps = [stride * size for stride in strides]
        return np.ndarray(shape, self.buffer.dtype, self.buffer, offset * size, steps)


class WatchedCopies:
    """Private copies of tensors, strides included, for code that might write to them."""

    def __init__(self, tensors: Iterable[Array | None]) -> None:
        originals = [None if tensor is None else StridedTensor.of(tensor) for tensor in tensors]
        self._pairs = [original and (original, original.copy()) for original in originals]
        self.tensors = [pair[1].view() if pair else None for pair in self._pairs]

    def scramble(self) -> None:
        """Puts other valid contents into the copies: the same ones reversed, and floats doubled.

        Both ends stay as they are, since a cache may know a tensor by a few of its elements.
        """
        for tensor in self.tensors:
            if tensor is not None:
                middle = slice(tensor.size // 8, tensor.size - tensor.size // 8)
                other = np.flip(tensor).flatten()[middle]
                tensor.flat[middle] = other + other if tensor.dtype in ALL_FLOATS else other

    def restore(self) -> None:
        """Puts the original contents back, in place."""
        for original, copy in filter(None, self._pairs):
            copy.buffer[...] = original.buffer

    def first_changed(self) -> int | None:
        """The position of the first tensor whose buffer was written to."""
        for position, pair in enumerate(self._pairs):
            if pair and not np.array_equal(_bits(pair[0].buffer), _bits(pair[1].buffer)):
                return position
        return None


def differences(first: Array, second: Array) -> Array:
    """Where two tensors of one shape and dtype differ in their bits. All NaNs count as one."""
    differ = np.asarray(_bits(first) != _bits(second))
    if first.dtype in ALL_FLOATS and differ.any():
        with np.errstate(invalid="ignore"):
            return np.asarray(differ & ~(np.isnan(first) & np.isnan(second)))
    return differ


def same_bits(first: Array | None, second: Array | None) -> bool:
    if first is None or second is None:
        return first is second
    alike = (first.shape, first.dtype) == (second.shape, second.dtype)
    return alike and not differences(first, second).any()


def all_same(firsts: Sequence[Array | None], seconds: Sequence[Array | None]) -> bool:
    return len(firsts) == len(seconds) and all(map(same_bits, firsts, seconds))


def overlap(first: object, second: object) -> bool:
    """Whether both are NumPy arrays that may share memory."""
    arrays = isinstance(first, np.ndarray) and isinstance(second, np.ndarray)
    return arrays and np.may_share_memory(first, second)


def dense(tensor: Array | None) -> Array | None:
    return None if tensor is None else tensor.copy()


def host_copy(value: Any) -> Array:
    """A dense copy of an array of any dtype, a CuPy array, or whatever else ops take."""
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):
        value = value.get()
    is_numpy = isinstance(value, np.ndarray | np.generic)
    return np.array(value if is_numpy else as_array(value), order="C")


def total_bytes(tensors: Iterable[Array | None]) -> int:
    return sum(tensor.nbytes for tensor in tensors if tensor is not None)


def _bits(tensor: Array) -> Array:
    return tensor.view(f"u{tensor.itemsize}")
