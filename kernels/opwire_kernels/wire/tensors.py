"""Tensors to and from msgpack, with no copy of a large one."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import msgspec
import numpy as np

from ..dtypes import BOOL, NAMES, UINT8, Array, DType, as_dtype
from ..errors import InvalidArgument, TooLarge, brief
from ..jobs.forms import Plain, TensorForm
from ..program import Shape, as_shape
from . import forms

ALIGNMENT = 64
"""Encoders start each tensor's data at a multiple of this, counted from the message's start."""

VIEW_BYTES = 32 << 10
"""Tensors of this size or more are sent from where they lie; smaller ones are cheaper to copy."""

Buffer: TypeAlias = bytes | bytearray | memoryview
Chunk: TypeAlias = bytes | memoryview

NIL = b"\xc0"
# A tensor's key `data`, and the marker of bytes whose length follows in four more.
_DATA_KEY = b"\xa4data\xc6"


def _plain(value: object) -> object:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, np.dtype | type):
        return NAMES[as_dtype(value)]
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"expected numbers, strings or sequences of them, got {brief(value)}")


pack = msgspec.msgpack.Encoder(enc_hook=_plain).encode


def map_head(count: int) -> bytes:
    return bytes([0x80 + count]) if count < 16 else b"\xdf" + count.to_bytes(4)


@functools.lru_cache(maxsize=64)
def array_head(count: int) -> bytes:
    return bytes([0x90 + count]) if count < 16 else b"\xdd" + count.to_bytes(4)


def array_length(raw: msgspec.Raw) -> int:
    """The length that an encoded array declares; 0 for anything else."""
    head = memoryview(raw)[:5]
    if head[0] in (0xDC, 0xDD):
        return int.from_bytes(head[1:3] if head[0] == 0xDC else head[1:5])
    return head[0] - 0x90 if 0x90 <= head[0] <= 0x9F else 0


def opening(fields: Mapping[str, object], more: int) -> bytes:
    """The start of a map that holds `fields`, and `more` entries that the caller writes."""
    entries = [pack(part) for entry in fields.items() for part in entry]
    return b"".join([map_head(len(fields) + more), *entries])


@functools.lru_cache(maxsize=4096)
def _tensor_head(dtype: DType, shape: Shape, phase: int) -> tuple[bytes, int, bool]:
    """The bytes that precede a tensor's data, the size of the data, and whether it holds bools.

    The padding is for a start `phase` bytes past an aligned offset.
    """
    name = NAMES[as_dtype(dtype)]
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes >= 1 << 32:
        raise TooLarge(
            "expected a tensor under 4 GiB, which is all that msgpack holds whatever "
            f"--max-request-bytes and --max-response-bytes allow, got {nbytes} bytes"
        )
    if not dtype.isnative:
        raise InvalidArgument(f"expected a tensor in native byte order, got {dtype.str}")
    before = opening({"dtype": name, "shape": shape}, 2) + b"\xa3pad\xc4"
    after = _DATA_KEY + nbytes.to_bytes(4)
    padding = -(phase + len(before) + 1 + len(after)) % ALIGNMENT
    return before + bytes([padding]) + bytes(padding) + after, nbytes, name == "bool"


def address(buffer: Buffer | msgspec.Raw) -> int:
    """Where `buffer` starts in this process's memory."""
    return np.frombuffer(memoryview(buffer), UINT8).ctypes.data


def aligning_offset(start: bytes) -> int:
    """Where to store a message that begins with `start`, so that its first large tensor is aligned.

    A plain msgpack client sends no `pad`, and its tensor would otherwise be copied. If the bytes
    found here are not a tensor's, the only cost is that copy.
    """
    found = start.find(_DATA_KEY, 0, 1024)
    return 0 if found < 0 else -(found + len(_DATA_KEY) + 4) % ALIGNMENT


def _largest_byte(flags: Array) -> int:
    return int(flags.view(UINT8).max(initial=0))


class MessageWriter:
    """Collects a message piece by piece, counting its bytes in order to align tensors."""

    __slots__ = ("_pieces", "_views", "offset")

    def __init__(self, offset: int = 0) -> None:
        self.offset = offset
        self._pieces: list[Any] = []
        """Bytes and dense arrays."""
        self._views: list[int] = []
        """Which of the pieces are too large to copy."""

    def write(self, data: bytes) -> None:
        self._pieces.append(data)
        self.offset += len(data)

    def value(self, value: object) -> None:
        """Writes dicts and lists, with their arrays as tensors, and anything else as it is."""
        if type(value) is dict:
            self.write(map_head(len(value)))
            for key, entry in value.items():
                self.write(pack(key))
                self.value(entry)
        elif type(value) is list:
            self.write(array_head(len(value)))
            for entry in value:
                self.value(entry)
        elif isinstance(value, np.ndarray):
            self.tensors(b"", (value,))
        else:
            self.write(pack(value.value if type(value) is Plain else value))

    def tensors(self, prefix: bytes, arrays: Sequence[Array | None], suffix: bytes = b"") -> None:
        """Writes `prefix`, `arrays` and `suffix` in one call, since it runs for every job."""
        pieces = self._pieces
        pieces.append(prefix)
        self.offset += len(prefix)
        for array in arrays:
            if array is None:
                self.write(NIL)
                continue
            head, size, is_bool = _tensor_head(array.dtype, array.shape, self.offset % ALIGNMENT)
            if is_bool and _largest_byte(array) > 1:
                array = np.asarray(array.view(UINT8) != 0)
            pieces += head, array if array.flags.c_contiguous else array.copy()
            self.offset += len(head) + size
            if size >= VIEW_BYTES:
                self._views.append(len(pieces) - 1)
        if suffix:
            pieces.append(suffix)
            self.offset += len(suffix)

    def rewind(self, offset: int) -> None:
        """Forgets all that was written since `offset`."""
        while self.offset > offset:
            piece = self._pieces.pop()
            self.offset -= len(piece) if isinstance(piece, bytes) else piece.nbytes
        while self._views and self._views[-1] >= len(self._pieces):
            self._views.pop()

    def chunks(self, head: bytes = b"") -> list[Chunk]:
        """`head` and all that was written: large tensors as views, and the rest joined."""
        chunks: list[Chunk] = []
        start = 0
        for index in self._views:
            # The view is of bytes, because bfloat16 has no buffer format.
            view = np.frombuffer(self._pieces[index], UINT8).data
            chunks += b"".join([head, *self._pieces[start:index]]), view
            head, start = b"", index + 1
        tail = b"".join([head, *self._pieces[start:]])
        return [*chunks, tail] if tail else chunks


@functools.lru_cache(maxsize=4096)
def _measure(name: str, shape: Shape) -> tuple[DType, int]:
    dtype = as_dtype(name)
    return dtype, math.prod(as_shape(shape)) * dtype.itemsize


def read_tensor(tensor: TensorForm | forms.ResultTensorForm) -> Array:
    """A view of the tensor's data, or a copy if the writer did not align it."""
    shape, data = tensor.shape, tensor.data
    dtype, nbytes = _measure(tensor.dtype, shape)
    if len(data) != nbytes:
        raise InvalidArgument(
            f"expected {nbytes} bytes of data for {tensor.dtype} of shape {shape}, got {len(data)}"
        )
    array: Array = np.ndarray(shape, dtype, data)
    if dtype is BOOL and (largest := _largest_byte(array)) > 1:
        raise InvalidArgument(f"expected bool data of bytes 0 and 1, got a byte of {largest}")
    # On misaligned memory NumPy is slower, and sums in another order.
    return array if array.flags.aligned else array.copy()


def read_scalar(tensor: TensorForm) -> np.generic:
    """The value of a 0-d tensor."""
    if tensor.shape:
        raise InvalidArgument(f"expected a value of shape (), got shape {tensor.shape}")
    value: np.generic = read_tensor(tensor).reshape(1)[0]
    return value
