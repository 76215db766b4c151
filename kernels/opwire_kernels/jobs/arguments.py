"""What a user's kernel can be given: buffers of four kinds, values and null pointers."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex, TypeAlias

import numpy as np

from ..dtypes import ALL_FLOATS, NAMES, Array, DType, as_dtype
from ..errors import InvalidArgument, brief
from ..frameworks import as_array, is_cupy
from ..program import Shape, as_shape

VIEW_ALIGNMENT = 256
"""A `View` keeps its offset from a multiple of this many bytes."""
_MAX_STRUCT_BYTES = 32_764
_MAX_SPAN_BYTES = 1 << 40


@dataclass(frozen=True, slots=True, init=False)
class Out:
    """An output buffer for `launch`.

    Args:
        shape: A size, or up to eight of them.
        dtype: A dtype of NumPy, PyTorch or JAX, or its name.
        fill: What every element starts as. Without it the buffer starts poisoned, and an element
            that the kernel does not write is a fault.

    Example:
        >>> source = "__global__ void first(int* y) { y[0] = 7; }"
        >>> ow.place("cuda-sim").launch(source, "first", 1, 1, [ow.Out(3, "int32", fill=0)])
        (array([7, 0, 0], dtype=int32),)
    """

    shape: Shape
    dtype: DType
    fill: bool | int | float | None

    def __init__(
        self,
        shape: Iterable[SupportsIndex] | int,
        dtype: object,
        fill: bool | int | float | np.generic | None = None,
    ) -> None:
        sizes = (shape,) if isinstance(shape, int | np.integer) else shape
        object.__setattr__(self, "shape", as_shape(sizes))
        object.__setattr__(self, "dtype", as_dtype(dtype))
        object.__setattr__(self, "fill", fill.item() if isinstance(fill, np.generic) else fill)


class ArrayHolder:
    """An argument that wraps an array, to say how the kernel gets it."""

    array: Any

    def __init__(self, array: Any) -> None:
        if isinstance(array, ArrayHolder | Out):
            name = type(self).__name__
            raise InvalidArgument(f"{name}: expected an array, got an ow.{type(array).__name__}")
        self.array = array if is_cupy(array) else as_array(array)
        as_dtype(self.array.dtype)

    @property
    def shape(self) -> Shape:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> DType:
        return np.dtype(self.array.dtype)  # type: ignore[no-any-return]

    def _holding(self, array: Any) -> Self:
        """The same, with a copy of its array."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), array=array)
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.dtype} array of shape {self.shape})"


class InOut(ArrayHolder):
    """A buffer for `launch` that starts with an array's values, and comes back as a result.

    Args:
        array: The values to start with. The kernel gets a dense copy, so this stays as it is.

    Example:
        >>> source = "__global__ void twice(int* x) { x[threadIdx.x] *= 2; }"
        >>> ow.place("cuda-sim").launch(source, "twice", 1, 2, [ow.InOut(np.int32([1, 2]))])
        (array([2, 4], dtype=int32),)
    """


class View(ArrayHolder):
    """An input for `launch` that keeps its strides, and its offset from an aligned address.

    The kernel gets a pointer to the first element. What lies between the elements is poisoned.

    Args:
        array: An array or a tensor, such as a slice or a transpose of another.

    Example:
        >>> source = "__global__ void pick(const int* x, int* y) { *y = x[2]; }"
        >>> odd = np.int32([0, 1, 2, 3])[1::2]
        >>> ow.place("cuda-sim").launch(source, "pick", 1, 1, [ow.View(odd), ow.Out((), "int32")])
        (array(3, dtype=int32),)
    """

    strides: tuple[int, ...]
    """In elements."""
    offset: int
    """Of the first element from an aligned address, in elements."""

    def __init__(self, array: Any) -> None:
        super().__init__(array)
        laid_out = array if isinstance(array, np.ndarray) else self.array
        steps, size = (_offset(laid_out), *laid_out.strides), self.dtype.itemsize
        if any(step % size for step in steps):
            raise InvalidArgument("View: expected an array whose elements are aligned; copy it")
        self.offset, self.strides = steps[0] // size, tuple(step // size for step in steps[1:])

    @classmethod
    def _of(cls, values: Array, shape: Shape, strides: Sequence[int], offset: int) -> Self:
        """The view that a request describes. An axis of stride 0 may come with one value."""
        try:
            view = cls(np.broadcast_to(values, as_shape(shape)))
        except ValueError:
            raise InvalidArgument(
                f"expected values for shape {shape}, got {values.shape}"
            ) from None
        size = values.itemsize
        if len(strides) != len(shape) or not 0 <= offset < VIEW_ALIGNMENT // size:
            raise InvalidArgument(
                f"expected a stride for each axis and an offset under {VIEW_ALIGNMENT} bytes, "
                f"got {brief(strides)} and {offset} elements"
            )
        if sum(abs(step) * n for step, n in zip(strides, shape, strict=True)) > _MAX_SPAN_BYTES:
            raise InvalidArgument(f"expected strides that memory can hold, got {brief(strides)}")
        view.strides, view.offset = tuple(strides), offset
        return view


def _offset(array: Any) -> int:
    """The offset in bytes that the array would have if what it is a view of were on a device."""
    if is_cupy(array):
        return int(array.data.ptr % VIEW_ALIGNMENT)
    whole = array
    while isinstance(inner := getattr(whole, "base", None), np.ndarray):
        whole = inner
    # The host aligns to less than a device does, so the rest of an address would be chance.
    start = whole.ctypes.data % 16
    if hasattr(whole.base, "storage_offset"):
        start = whole.base.storage_offset() * whole.base.element_size()
    return int((start + array.ctypes.data - whole.ctypes.data) % VIEW_ALIGNMENT)


BufferArgument: TypeAlias = Array | Out | InOut | View
KernelArgument: TypeAlias = BufferArgument | np.generic | None


def check_argument(arg: object) -> KernelArgument:
    """Anything may come in, since it may come from the wire."""
    if arg is None or isinstance(arg, InOut | View):
        return arg
    if isinstance(arg, Out):
        _check_fill(arg)
        return arg
    if isinstance(arg, np.void):
        return _checked_struct(arg)
    if isinstance(arg, np.ndarray):
        as_shape(arg.shape)
        return arg if arg.dtype in NAMES else arg.astype(as_dtype(arg.dtype))
    if isinstance(arg, np.generic) and arg.dtype in NAMES:
        return arg
    hint = ""
    if isinstance(arg, int | float):
        hint = "; a Python number has no C type, so write np.int32(n), np.float32(x) or the like"
    raise InvalidArgument(f"expected an array, an Out or a NumPy scalar, got {brief(arg)}{hint}")


def _checked_struct(value: np.void) -> np.void:
    """A copy of its bytes, since a structured scalar is a view of the array that it came from."""
    dtype = value.dtype
    if dtype.hasobject or not _is_native(dtype) or not 0 < dtype.itemsize <= _MAX_STRUCT_BYTES:
        raise InvalidArgument(
            f"expected a struct of 1 to {_MAX_STRUCT_BYTES} bytes, of numbers in native byte "
            f"order, got {brief(dtype)}"
        )
    return np.void(value.tobytes())


def _is_native(dtype: DType) -> bool:
    fields = (dtype.fields or {}).values()
    return dtype.isnative and all(_is_native(field[0].base) for field in fields)


def _check_fill(out: Out) -> None:
    fill, dtype = out.fill, out.dtype
    if fill is None:
        return
    if not isinstance(fill, int | float):
        fits = False
    elif dtype in ALL_FLOATS:
        fits = isinstance(fill, float) or abs(fill) < 2**1023
    else:
        least, most = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        fits = least <= fill <= most and fill == math.floor(fill)
    if not fits:
        raise InvalidArgument(f"expected a fill that {dtype} can hold, got {brief(fill)}")
