"""A kernel's parameters, as its compiler saw them, and whether the arguments fit."""

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....dtypes import BFLOAT16, FLOAT8_E4M3FN, FLOAT8_E5M2, DType, is_narrow
from ....errors import Internal, InvalidArgument
from ....jobs import InOut, Out, View
from ....jobs.arguments import BufferArgument, KernelArgument
from ....layout import Layout
from .. import headers

PROBE_FILE = "kernel-name"
"""Where a compiler reports errors that come from the kernel's name, not from its source."""
VARIABLE = "opwire_parameters"

# As in include/signature.h.
_MARK = struct.pack("<QQ", 0x9D3C51A7E1B04F26, 0x47C8E20B6A95D3F1)
_RECORD = struct.Struct("<ccHIHH")
_FAMILIES = {"i": "int", "u": "uint", "f": "float", "h": "bfloat"}
_KINDS = {BFLOAT16: "h", FLOAT8_E4M3FN: "4", FLOAT8_E5M2: "5"}
_WHOLE_NUMBERS = "biur"


class KernelParameter(NamedTuple):
    passing: str
    """v by value, w pointer, c pointer to const."""
    kind: str
    """Of the value or the element: as listed in include/signature.h."""
    lanes: int
    size: int
    """Of one lane."""
    rank: int = 0
    """Of one of PyTorch's packed accessors, which is a pointer with sizes and strides after it."""
    index_size: int = 0
    """Of each of those."""

    @property
    def element(self) -> str:
        other = {"b": "bool", "p": "pointer", "r": "char", "s": f"struct of {self.size} bytes"}
        other |= {"4": FLOAT8_E4M3FN.name, "5": FLOAT8_E5M2.name}
        name = other.get(self.kind) or f"{_FAMILIES[self.kind]}{8 * self.size}"
        return name if self.lanes == 1 else f"{name}x{self.lanes}"

    def __str__(self) -> str:
        return {"v": "{}", "w": "{}*", "c": "const {}*"}[self.passing].format(self.element)


def instrumented(code: str, name: str) -> str:
    """A kernel's code, with what makes the binary tell `read` the parameters."""
    probe = headers.located(f"OPWIRE_SIGNATURE({name})", PROBE_FILE)
    return headers.read("signature.h") + code + probe


def read(binary: bytes) -> list[KernelParameter]:
    start = binary.find(_MARK)
    if start < 0:
        raise Internal("the compiled kernel does not describe its parameters")
    offsets = itertools.count(start + len(_MARK), _RECORD.size)
    records = (_RECORD.unpack_from(binary, offset) for offset in offsets)
    return [
        KernelParameter(passing.decode(), kind.decode(), *sizes)
        for passing, kind, *sizes in itertools.takewhile(lambda record: record[3], records)
    ]


def check_arguments(parameters: Sequence[KernelParameter], args: Sequence[KernelArgument]) -> None:
    signature = f"the signature is ({', '.join(map(str, parameters))})"
    if len(args) != len(parameters):
        raise InvalidArgument(f"expected {len(parameters)} arguments, got {len(args)}; {signature}")
    for position, (parameter, arg) in enumerate(zip(parameters, args, strict=True)):
        check = _value_mismatch if parameter.passing == "v" else _pointer_mismatch
        if expected := check(parameter, arg):
            raise InvalidArgument(
                f"argument {position}: expected {expected}, got {_describe(arg)}; {signature}"
            )


def accessor_fields(parameter: KernelParameter, arg: BufferArgument) -> bytes:
    """What follows the pointer in a packed accessor; nothing for a plain pointer."""
    if not parameter.rank:
        return b""
    strides = arg.strides if isinstance(arg, View) else Layout.dense(arg.shape).strides
    return np.array([*arg.shape, *strides]).astype(f"i{parameter.index_size}").tobytes()


def _describe(arg: KernelArgument) -> str:
    if arg is None:
        return "None"
    if isinstance(arg, np.void):
        return f"a struct of {arg.itemsize} bytes"
    if isinstance(arg, np.generic):
        return f"the {arg.dtype} scalar {arg}"
    return f"an {type(arg).__name__ if isinstance(arg, Out | InOut) else 'array'} of {arg.dtype}"


def _same_family(parameter: KernelParameter, dtype: DType) -> bool:
    """Signedness is let pass, since CUDA code mixes it freely."""
    kind = _KINDS.get(dtype, dtype.kind)
    whole = kind in _WHOLE_NUMBERS and parameter.kind in _WHOLE_NUMBERS
    return parameter.size == dtype.itemsize and (whole or kind == parameter.kind)


def _value_mismatch(parameter: KernelParameter, arg: KernelArgument) -> str | None:
    """What was expected, if `arg` is not that."""
    if parameter.kind == "s" or parameter.lanes > 1:
        size = parameter.lanes * parameter.size
        if isinstance(arg, np.void) and arg.itemsize == size:
            return None
        return f"a NumPy structured scalar of {size} bytes (align=True pads a dtype as C does)"
    if not isinstance(arg, np.generic) or not _same_family(parameter, arg.dtype):
        return f"a NumPy scalar of {parameter}"
    if parameter.kind in "biu":
        bounds = np.iinfo(f"{parameter.kind.replace('b', 'u')}{parameter.size}")
        if not bounds.min <= int(arg.item()) <= (1 if parameter.kind == "b" else bounds.max):
            return f"a value that fits {parameter}"
    return None


def _pointer_mismatch(parameter: KernelParameter, arg: KernelArgument) -> str | None:
    if parameter.rank and (arg is None or len(arg.shape) != parameter.rank):
        return f"{parameter.rank} axes for a packed accessor"
    if arg is None:
        return None
    if parameter.kind == "p":
        return "a pointer to pointers, which launch cannot pass: use one buffer and offsets"
    if isinstance(arg, np.generic):
        return f"an array or an Out for the pointer {parameter}, or None"
    if isinstance(arg, Out | InOut) and parameter.passing == "c":
        return f"an input array for {parameter}, which cannot be written"
    whole = parameter.kind in "iu"
    # Kernels move any data as bytes, structs or int4, and half types as their bits.
    opaque = parameter.kind in "rs" or (
        whole and parameter.lanes * parameter.size >= 8 > parameter.size
    )
    # Many frameworks keep float8 in tensors of bytes.
    opaque |= parameter.kind in "45" and arg.dtype == np.uint8
    as_bits = whole and parameter.size == arg.dtype.itemsize and is_narrow(arg.dtype)
    if opaque or as_bits or _same_family(parameter, arg.dtype):
        return None
    return f"a buffer of {parameter._replace(lanes=1).element}"
