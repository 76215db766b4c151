"""Jobs and results of every kind, and a way to compare them."""

import dataclasses

import msgspec
import numpy as np

from opwire_kernels.dtypes import BFLOAT16
from opwire_kernels.errors import OpwireError, UnknownOp
from opwire_kernels.jobs import Device, KernelJob, OpJob, Out, ProgramJob, Result
from opwire_kernels.program import Node, Program, Spec

X = np.array([[1, -2, 3], [0.5, -0.0, 6]], np.float32)
BIAS = np.array([1, 2, 3], np.float32)

PROGRAM = Program(
    inputs={"x": Spec((2, 3), "float32"), "bias": Spec((3,), "float32")},
    constants=(np.array(3, np.float32),),
    nodes=(
        Node("bias_add", (0, 1), {"data_format": "NHWC"}),
        Node("mul", (3, 2), {}),
        Node("layer_norm", (4, None, 1), {}),
    ),
    outputs={"y": 4, "z": 5},
)

JOBS = [
    OpJob("ngé", [X.astype(BFLOAT16)], {}),
    OpJob("layer_norm", [X, None, BIAS], {"eps": 0.5}, [X]),
    OpJob("pad", [X > 0], {"widths": ((0, 1), (2, 0)), "value": True}),
    ProgramJob(PROGRAM, [X, BIAS], ["z"], {"y": X}, fuse=False),
    KernelJob(
        "__global__ void k(const float*, float*, int*, unsigned, float) {}",
        "k",
        (1, 2),
        (32,),
        [X, Out((2, 3), "float32"), Out((), "int32", 7), np.uint32(2**31), np.float32(1.5)],
        shared_bytes=16,
        options=("--use_fast_math",),
    ),
]

DEVICE = Device("cpu", "a processor", {"numpy": "2.1"}, "no GPU")

OUTCOMES = [
    UnknownOp("no op 'ngé'"),
    Result([X], [X, None, BIAS]),
    Result([X > 0]),
    Result([X], [X, BIAS], kernels=2, seconds=0.25),
    Result([X, np.array(7, np.int32)]),
]


def plain(value):
    """`value` as nested lists that are equal only if types, shapes and bits are."""
    if isinstance(value, np.ndarray | np.generic):
        return [type(value), value.dtype, value.shape, value.tobytes()]
    if isinstance(value, OpwireError):
        return [type(value), value.code, str(value)]
    if dataclasses.is_dataclass(value):
        fields = dataclasses.fields(value)
        return [type(value), *(plain(getattr(value, field.name)) for field in fields)]
    if isinstance(value, msgspec.Struct):
        return [type(value), *map(plain, msgspec.structs.astuple(value))]
    if isinstance(value, dict):
        return [dict, *map(plain, value.items())]
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return repr(value)


def received(chunks):
    """The chunks in one writable buffer that starts at a multiple of 64."""
    data = b"".join(chunks)
    memory = np.empty(len(data) + 64, np.uint8)
    buffer = memory.data[-memory.ctypes.data % 64 :][: len(data)]
    buffer[:] = data
    return buffer


def stock(array):
    return {"dtype": array.dtype.name, "shape": list(array.shape), "data": array.tobytes()}
