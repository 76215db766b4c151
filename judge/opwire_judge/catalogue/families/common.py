"""What several families share: elementwise records, and the reading of attributes."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from opwire_kernels.dtypes import FLOAT8S, RECORDS, UINT16, UINT32, UINT64, Array, DType

from ..inexact import Inexact
from ..precision import Precision, nearest, saturated
from ..records import Estimate, Reference, Upstream, map_tensors, per_result
from ..samples.draw import Draw, Sample

Partials: TypeAlias = Callable[..., Inexact | Sequence[Inexact | None]]
"""`partials(g, *inputs, **attrs)`: each input's gradient, before broadcasts are summed."""


def elementwise(
    name: str,
    dtypes: tuple[DType, ...],
    forward: Callable[..., Estimate | tuple[Estimate, ...]],
    partials: Partials | None,
    samples: Callable[[Draw], Iterator[Sample]],
    **fields: Any,
) -> Reference:
    gradient = partials and functools.partial(elementwise_gradient, partials)
    return Reference(name, dtypes, forward, gradient, samples, elementwise=True, **fields)


def elementwise_gradient(
    partials: Partials, precision: Precision, grad_output: Upstream, *inputs: Array, **attrs: Any
) -> list[Estimate | None]:
    lifted = map_tensors(functools.partial(Inexact, precision), (grad_output, *inputs))
    found = partials(*lifted, **attrs)
    tensors = [each for each in (*per_result(grad_output), *inputs) if each is not None]
    finite = functools.reduce(np.logical_and, map(np.isfinite, tensors))
    return [
        None if partial is None else partial.void(~finite).sum_to(tensor.shape).estimate()
        for partial, tensor in zip(
            [found] if isinstance(found, Inexact) else found, inputs, strict=True
        )
    ]


def later_dtype(dtype: DType) -> frozenset[str]:
    """The feature that a call in this dtype uses, if the first release did not have it."""
    return frozenset([dtype.name] if dtype in (UINT16, UINT32, UINT64, *FLOAT8S) else [])


def later_attributes(*names: str) -> Callable[..., Iterable[str]]:
    """The `features` of an op that has gained these attributes."""
    return lambda *_, **attrs: attrs.keys() & names


def moved(values: Array) -> Estimate:
    """The result of an op that does no arithmetic."""
    return Estimate(values, exact=True, signed_zero=True)


def scalar(precision: Precision, value: float) -> Array:
    """A Python scalar, rounded to the tensor's dtype and widened like the tensor."""
    if precision.is_float:
        wide, dtype = np.asarray(value, np.float64), precision.dtype
        return nearest(wide if RECORDS[dtype].has_infinity else saturated(wide, dtype), dtype)
    return np.asarray(value, precision.dtype)


def channel_axis(x: Array, data_format: str) -> int:
    require(data_format.upper() in ("NCHW", "NCDHW", "NHWC"), f"no data_format {data_format!r}")
    require(x.ndim >= 2, f"expected a rank of 2 or more, got shape {x.shape}")
    return x.ndim - 1 if data_format.upper() == "NHWC" else 1


def along(vector: Array, x: Array, axis: int) -> Array:
    """`vector`, shaped to broadcast along one axis of `x`."""
    size = x.shape[axis]
    require(vector.shape == (size,), f"expected shape {(size,)}, got {vector.shape}")
    return vector.reshape(size, *(1,) * (x.ndim - 1 - axis % x.ndim))


def require(condition: object, message: str) -> None:
    if not condition:
        raise ValueError(message)


def axes_of(x: Array, axis: Any) -> tuple[int, ...]:
    """NumPy lets a 0-d tensor be reduced along axis 0 or -1."""
    if axis is None or (x.ndim == 0 and axis in (0, -1, (0,), (-1,))):
        return tuple(range(x.ndim))
    return normalize_axis_tuple(axis, x.ndim)
