"""Where a tensor's elements lie in a flat buffer."""

import math
from typing import NamedTuple

from .program import Shape


class Layout(NamedTuple):
    """Element `i` is at `offset + sum(i * strides)`, in elements. Strides may be 0 or negative."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @staticmethod
    def dense(shape: Shape) -> "Layout":
        return Layout(shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))

    @property
    def is_dense(self) -> bool:
        """Whether the elements are adjacent and in C order, from `offset` on."""
        return self.collapsed().strides in ((), (1,))

    @property
    def distinct(self) -> int:
        """The number of elements, with an axis that repeats one counted once."""
        return math.prod(n for n, stride in zip(self.shape, self.strides, strict=True) if stride)

    def collapsed(self) -> "Layout":
        """The same elements in the same order, with the fewest axes."""
        shape: list[int] = []
        strides: list[int] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1:
                continue
            if shape and strides[-1] == size * stride:
                shape[-1] *= size
                strides[-1] = stride
            else:
                shape.append(size)
                strides.append(stride)
        return Layout(tuple(shape), tuple(strides), self.offset)

    def reshaped(self, shape: Shape) -> "Layout | None":
        """The same elements under `shape`, or None where no strides express that."""
        source = self.collapsed()
        runs = list(zip(source.shape, source.strides, strict=True))
        strides = []
        for size in reversed(shape):
            if size == 1:
                strides.append(0)
                continue
            length, stride = runs.pop()
            if length % size:
                return None
            strides.append(stride)
            if length > size:
                runs.append((length // size, stride * size))
        return Layout(shape, tuple(reversed(strides)), self.offset)
