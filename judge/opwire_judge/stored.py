"""Tensors with their strides, and programs, as failure files and validation requests hold them."""

import math
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from opwire_kernels.dtypes import NAMES, Array, as_dtype
from opwire_kernels.layout import Layout
from opwire_kernels.program import Node, Program, Spec, as_shape

from .checks import ProgramCase
from .programs.values import with_specs
from .tensors import StridedTensor
from .text import printable

_MOST_ELEMENTS = 2**31


class StoredTensor(msgspec.Struct):
    """The strides and the offset count elements of `data`, which is little-endian."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    data: bytes


class _StoredNode(msgspec.Struct, omit_defaults=True):
    op: str
    inputs: tuple[int | None, ...]
    attrs: dict[str, Any]
    grad_outputs: tuple[int | None, ...] | None = None


class StoredProgram(msgspec.Struct, tag="program", tag_field="type"):
    feeds: list[tuple[str, StoredTensor]]
    constants: list[StoredTensor]
    nodes: list[_StoredNode]
    outputs: list[tuple[str, int]]
    seed: int


def encoded(form: object) -> bytes:
    """msgpack, with NumPy's scalars as numbers and dtypes as their names."""
    return msgspec.msgpack.encode(form, enc_hook=_plain)


def _plain(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    return NAMES[as_dtype(value)]


def pack_tensor(tensor: Array) -> StoredTensor:
    buffer, layout = StridedTensor.of(tensor)
    size = buffer.itemsize
    data = buffer.view(f"u{size}").astype(f"<u{size}", copy=False).tobytes()
    return StoredTensor(NAMES[tensor.dtype], *layout, data)


def unpack_tensor(tensor: StoredTensor) -> Array:
    dtype, shape = as_dtype(tensor.dtype), as_shape(tensor.shape)
    count = math.prod(shape)
    if count > _MOST_ELEMENTS or tensor.offset < 0:
        raise ValueError(f"a tensor has shape {shape} and offset {tensor.offset}")
    if not tensor.data and count:
        raise ValueError(f"a tensor of shape {shape} has no data")
    bits = np.frombuffer(tensor.data, f"<u{dtype.itemsize}").astype(f"u{dtype.itemsize}")
    layout = Layout(shape, tensor.strides, tensor.offset)
    return StridedTensor(bits.view(dtype).copy(), layout).view()


def pack_program(case: ProgramCase) -> StoredProgram:
    program = case.program
    return StoredProgram(
        feeds=list(zip(map(printable, program.inputs), map(pack_tensor, case.feeds), strict=True)),
        constants=list(map(pack_tensor, program.constants)),
        nodes=[
            _StoredNode(node.op, node.inputs, dict(node.attrs), node.grad_outputs)
            for node in program.nodes
        ],
        outputs=[(printable(name), value) for name, value in program.outputs.items()],
        seed=case.seed,
    )


def unpack_program(stored: StoredProgram, label: str) -> ProgramCase:
    feeds = {name: unpack_tensor(tensor) for name, tensor in stored.feeds}
    inputs = {name: Spec(feed.shape, feed.dtype) for name, feed in feeds.items()}
    constants = tuple(map(unpack_tensor, stored.constants))
    nodes = tuple(
        Node(node.op, node.inputs, frozen_attrs(node.attrs), None, node.grad_outputs)
        for node in stored.nodes
    )
    program = with_specs(Program(inputs, constants, nodes, dict(stored.outputs)))
    return ProgramCase(program, tuple(feeds.values()), label, stored.seed)


def frozen_attrs(attrs: Mapping[str, Any]) -> dict[str, Any]:
    def frozen(value: Any) -> Any:
        return tuple(map(frozen, value)) if isinstance(value, list) else value

    return {name: frozen(value) for name, value in attrs.items()}
