"""The GPU benchmark's basic work, at any size, with a version in plain CuPy for each."""

import functools
import importlib
from typing import Any

import numpy as np

import opwire as ow
from benchmarks.gpu_work import Function, Op, Tensor, Workload, program

DTYPES = ("float32", "float16", "bfloat16")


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


def _sum(axis: int, module: Any, x: Any) -> list[Any]:
    return [module.sum(x, axis)]


def _alike(
    name: str, inputs: tuple[Tensor, ...], opwire: Function, peers: Function, **fields: Any
) -> Workload:
    """For work that PyTorch and CuPy spell alike."""
    return Workload(name, inputs, opwire, peers, peers, **fields)


def basic_workloads(nbytes: int, width: int) -> list[Workload]:
    """On tensors of `nbytes` with rows of `width`, in float32 unless named."""

    def big(dtype: str) -> Tensor:
        return Tensor((nbytes // (width * np.dtype(dtype).itemsize), width), dtype)

    x, row = big("float32"), Tensor((width,), "float32", shared=True)
    sin = Op("sin", lambda module, x: module.sin(x))
    bias_add = Op("bias_add", lambda _, x, bias: x + bias)
    gelu = Op("gelu", lambda torch, x: torch.nn.functional.gelu(x))
    softmax = Op("softmax", lambda _, x: x.softmax(-1))
    layer_norm = Op("layer_norm", lambda torch, x, w, b: torch.layer_norm(x, x.shape[1:], w, b))
    matmul = Op("matmul", lambda module, a, b: module.matmul(a, b))
    return [
        *(sin.forward(f"sin, {dtype}", big(dtype), cupy=sin.torch) for dtype in DTYPES),
        bias_add.forward("bias_add", x, row, cupy=bias_add.torch),
        gelu.forward("gelu", x, cupy=_gelu),
        softmax.forward("softmax", x, cupy=_softmax),
        layer_norm.forward("layer_norm", x, row, row, cupy=_layer_norm),
        _alike("sum, axis 0", (x,), *[functools.partial(_sum, 0)] * 2, by_rows=False),
        _alike("sum, axis 1", (x,), *[functools.partial(_sum, 1)] * 2),
        *(
            matmul.forward(
                f"matmul, {dtype}",
                big(dtype),
                Tensor((width, width), dtype, shared=True),
                cupy=matmul.torch,
                memory_bound=False,
            )
            for dtype in DTYPES
        ),
        _alike(
            "chain: bias_add, sin, neg, mul, ceil",
            (x, row),
            program(lambda a, b: ow.ceil(-ow.sin(ow.bias_add(a, b)) * 3.0)),
            lambda module, x, bias: [module.ceil(-module.sin(x + bias) * 3.0)],
            tolerance=1e-2,  # A last-bit difference in `sin` can move `ceil` by 1.
        ),
        _alike(
            "bias_add and its gradients",
            (x, row, x),
            bias_add.vjp,
            # As autograd does it: the gradient of x is dy itself, which opwire must copy.
            lambda _, x, bias, dy: [x + bias, dy, dy.sum(0)],
            by_rows=False,
        ),
        Workload(
            "softmax and its gradient",
            (x, x),
            softmax.vjp,
            _torch_softmax_gradient,
            _softmax_gradient,
        ),
    ]
