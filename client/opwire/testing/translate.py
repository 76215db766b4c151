"""Turns a Paddle-style test's `inputs` and `attrs` into a job."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from opwire.convert import as_tensor
from opwire_kernels.dtypes import BFLOAT16, Array
from opwire_kernels.errors import InvalidArgument
from opwire_kernels.jobs import OpJob
from opwire_kernels.ops import lookup

# These choose a device or a library in Paddle, which here is the place's business.
_DEVICE_ATTRS = ("use_xpu", "use_cudnn", "use_mkldnn", "use_onednn")
_OUR_NAMES = {"scale": "weight", "filter": "weight", "variance": "var"}


class _NamedInput(NamedTuple):
    """One of a test's input tensors, and its position among the op's."""

    position: int
    names: Collection[str]
    """Any of these selects the tensor for a gradient check."""
    value: Any


def as_job(op: str, inputs: Mapping[str, Any], attrs: Mapping[str, Any]) -> OpJob:
    given = {
        each.position: each.value for each in _named_inputs(op, inputs) if each.value is not None
    }
    positions = range(max(given, default=-1) + 1)
    tensors = [as_test_tensor(given[at]) if at in given else None for at in positions]
    kept = {name: value for name, value in attrs.items() if name not in _DEVICE_ATTRS}
    if means_bfloat16(kept.get("dtype")):
        kept["dtype"] = "bfloat16"
    return OpJob(op, tensors, lookup(op).check_attrs(kept))


def positions_of(op: str, inputs: Mapping[str, Any], names: Sequence[str]) -> list[tuple[str, int]]:
    """Where in the job the tensors with these names are."""
    named = _named_inputs(op, inputs)
    for name in names:
        require(name, {alias for each in named for alias in each.names}, "input")
    return [(name, each.position) for name in names for each in named if name in each.names]


def require(name: str, known: Collection[str], role: str) -> None:
    if name not in known:
        raise InvalidArgument(f"expected an {role} among {sorted(known)}, got {name!r}")


def means_bfloat16(dtype: object) -> bool:
    return dtype in (np.uint16, "uint16")


def as_test_tensor(value: Any) -> Array:
    if isinstance(value, np.ndarray | np.generic) and value.dtype == np.uint16:
        return np.asarray(value).view(BFLOAT16)
    return np.asarray(as_tensor(value))


def _named_inputs(op: str, inputs: Mapping[str, Any]) -> list[_NamedInput]:
    """Inputs go in order, unless all after the first bear the names of the op's parameters."""
    definition = lookup(op)
    if definition.variadic:
        named = [pair for name, value in inputs.items() for pair in _unpacked(name, value)]
        return [_NamedInput(position, *pair) for position, pair in enumerate(named)]
    later = [_OUR_NAMES.get(name.lower(), name.lower()) for name in list(inputs)[1:]]
    positions = list(range(len(inputs)))
    if len(set(later) & set(definition.tensors[1:])) == len(later):
        positions[1:] = map(definition.tensors.index, later)
    return [
        _NamedInput(at, [name], inputs[name]) for at, name in zip(positions, inputs, strict=True)
    ]


def _unpacked(name: str, value: Any) -> list[tuple[list[str], Any]]:
    """Paddle writes several tensors under one name as `[(name, array), ...]`."""
    items = value if isinstance(value, list | tuple) else [value]
    pairs = [item if isinstance(item, tuple) else (name, item) for item in items]
    return [([name, inner], tensor) for inner, tensor in pairs]
