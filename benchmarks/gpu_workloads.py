"""The GPU benchmark's work, as each contender's user would write it. Each gives a list."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import opwire as ow

Function = Callable[..., Sequence[Any]]


class Workload(NamedTuple):
    name: str
    inputs: tuple[str, ...]
    opwire: Function
    """Called with a place, then the inputs; the others with their module."""
    torch: Function
    cupy: Function
    dtype: str = "float32"
    totals: tuple[int, ...] = ()
    """The outputs that are sums over all rows."""
    streams: bool = True
    """Whether memory bandwidth is its limit."""
    speedup: float = 1.0
    """The target, against PyTorch eager."""
    strays: float = 0.0
    """The share of elements that may differ."""


@functools.cache
def _chain_program(shape: tuple[int, ...]) -> ow.Program:
    specs = {"x": ow.Spec(shape, "float32"), "bias": ow.Spec(shape[1:], "float32")}
    return ow.trace(lambda x, bias: ow.ceil(-ow.sin(ow.bias_add(x, bias)) * 3.0), **specs)


def _chain(place: ow.Place, x: Any, bias: Any) -> list[Any]:
    return [place.run(_chain_program(x.shape), {"x": x, "bias": bias}).outputs["out"]]


def _vjp(op: str, place: ow.Place, *tensors: Any) -> list[Any]:
    y, gradients = place.vjp(op, *tensors[:-1], grad_output=tensors[-1])
    return [y, *gradients]


def _gelu(xp: Any, x: Any) -> list[Any]:
    special = importlib.import_module(
        "cupyx.scipy.special" if xp.__name__ == "cupy" else "scipy.special"
    )
    return [0.5 * x * (1 + special.erf(x * 0.5**0.5))]


def _softmax(xp: Any, x: Any) -> list[Any]:
    weights = xp.exp(x - x.max(-1, keepdims=True))
    return [weights / weights.sum(-1, keepdims=True)]


def _softmax_gradient(xp: Any, x: Any, dy: Any) -> list[Any]:
    (y,) = _softmax(xp, x)
    return [y, y * (dy - (dy * y).sum(-1, keepdims=True))]


def _torch_softmax_gradient(torch: Any, x: Any, dy: Any) -> list[Any]:
    # The kernel that autograd calls, in a form that torch.compile can take whole.
    y = x.softmax(-1)
    return [y, torch.ops.aten._softmax_backward_data(dy, y, -1, x.dtype)]


def _layer_norm(xp: Any, x: Any, weight: Any, bias: Any) -> list[Any]:
    centred = x - x.mean(-1, keepdims=True)
    return [centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * weight + bias]


def _same(name: str, inputs: str, opwire: Function, peers: Function, **rest: Any) -> Workload:
    """For work that PyTorch and CuPy spell alike."""
    return Workload(name, tuple(inputs.split()), opwire, peers, peers, **rest)


def _sin(module: Any, x: Any) -> list[Any]:
    return [module.sin(x)]


def _matmul(module: Any, a: Any, b: Any) -> list[Any]:
    return [module.matmul(a, b)]


def _sum(axis: int, module: Any, x: Any) -> list[Any]:
    return [module.sum(x, axis)]


_DTYPES = ("float32", "float16", "bfloat16")

WORKLOADS = [
    *(_same(f"sin, {dtype}", "x", _sin, _sin, dtype=dtype) for dtype in _DTYPES),
    _same(
        "bias_add", "x bias", lambda place, x, b: [place.bias_add(x, b)], lambda _, x, b: [x + b]
    ),
    Workload(
        "gelu",
        ("x",),
        lambda place, x: [place.gelu(x)],
        lambda torch, x: [torch.nn.functional.gelu(x)],
        _gelu,
    ),
    Workload(
        "softmax",
        ("x",),
        lambda place, x: [place.softmax(x)],
        lambda _, x: [x.softmax(-1)],
        _softmax,
    ),
    Workload(
        "layer_norm",
        ("x", "weight", "bias"),
        lambda place, *tensors: [place.layer_norm(*tensors)],
        lambda torch, x, weight, bias: [torch.layer_norm(x, x.shape[1:], weight, bias)],
        _layer_norm,
    ),
    _same("sum, axis 0", "x", *[functools.partial(_sum, 0)] * 2, totals=(0,)),
    _same("sum, axis 1", "x", *[functools.partial(_sum, 1)] * 2),
    *(
        _same(
            f"matmul, {dtype}",
            "x matrix",
            _matmul,
            _matmul,
            dtype=dtype,
            streams=False,
            speedup=1 / 1.1,
        )
        for dtype in _DTYPES
    ),
    _same(
        "chain: bias_add, sin, neg, mul, ceil",
        "x bias",
        _chain,
        lambda module, x, bias: [module.ceil(-module.sin(x + bias) * 3.0)],
        speedup=3.0,
        strays=1e-4,  # A last-bit difference in `sin` can move `ceil` by 1.
    ),
    _same(
        "bias_add and its gradients",
        "x bias dy",
        functools.partial(_vjp, "bias_add"),
        # As autograd does it: the gradient of x is dy itself, which opwire must copy.
        lambda _, x, bias, dy: [x + bias, dy, dy.sum(0)],
        totals=(2,),
    ),
    Workload(
        "softmax and its gradient",
        ("x", "dy"),
        functools.partial(_vjp, "softmax"),
        _torch_softmax_gradient,
        _softmax_gradient,
    ),
]
