"""The `cpu` place beside PyTorch eager with the same threads, and small calls beside NumPy."""

import os

# PyTorch's best setting for large outputs. It is read at import.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

import statistics
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import opwire as ow
from benchmarks.harness import interleaved, machine, milliseconds, ratio, table
from opwire_kernels.backends.numpy.threads import thread_count

SIDE = 4096
CHAIN = "chain: bias_add, sin, neg, mul, ceil"
CPU = ow.place("cpu")
Work = tuple[str, Callable[[], Any], Callable[[], Any]]


def to_torch(x: np.ndarray) -> torch.Tensor:
    return torch.tensor(x.astype(np.float32)).to(getattr(torch, x.dtype.name))


def with_gradients(function: Callable[..., Any], seed: torch.Tensor, *inputs: torch.Tensor) -> Any:
    leaves = [x.detach().requires_grad_() for x in inputs]
    y = function(*leaves)
    return y.detach(), torch.autograd.grad(y, leaves, seed)


def workloads() -> Iterator[Work]:
    random = np.random.default_rng(0)
    x, dy = random.standard_normal((2, SIDE, SIDE), np.float32)
    weight, bias = random.standard_normal((2, SIDE), np.float32)
    tx, tdy, tweight, tbias = map(to_torch, (x, dy, weight, bias))
    for dtype in ("float32", "float16", "bfloat16"):
        narrow = x.astype(dtype)
        yield f"sin, {dtype}", lambda narrow=narrow: CPU.sin(narrow), to_torch(narrow).sin
    yield "bias_add", lambda: CPU.bias_add(x, bias), lambda: tx + tbias
    yield "gelu", lambda: CPU.gelu(x), lambda: functional.gelu(tx)
    yield "softmax", lambda: CPU.softmax(x), lambda: tx.softmax(-1)
    yield (
        "layer_norm",
        lambda: CPU.layer_norm(x, weight, bias),
        lambda: functional.layer_norm(tx, (SIDE,), tweight, tbias),
    )
    yield "sum, axis 0", lambda: CPU.sum(x, 0), lambda: tx.sum(0)
    yield "sum, axis 1", lambda: CPU.sum(x, 1), lambda: tx.sum(1)
    yield "matmul", lambda: CPU.matmul(x, dy), lambda: tx @ tdy
    yield "sort", lambda: CPU.sort(x), lambda: tuple(tx.sort(stable=True))
    yield "topk, 50", lambda: CPU.topk(x, 50)[0], lambda: tx.topk(50).values
    at = random.integers(0, SIDE, (SIDE, SIDE))
    yield (
        "scatter_add",
        lambda: CPU.scatter_add(x, at, dy, axis=1),
        lambda: tx.scatter_add(1, torch.from_numpy(at), tdy),
    )
    images, vectors = (16, 256, 64, 64), (weight[:256], bias[:256])
    yield (
        "group_norm",
        lambda: CPU.group_norm(x.reshape(images), *vectors, groups=32),
        lambda: functional.group_norm(tx.reshape(images), 32, tweight[:256], tbias[:256]),
    )
    feed = {"x": x, "bias": bias}
    chain = ow.trace(lambda x, bias: ow.ceil(-ow.sin(ow.bias_add(x, bias)) * 3.0), **feed)
    yield (
        CHAIN,
        lambda: CPU.run(chain, feed).outputs["out"],
        lambda: (-(tx + tbias).sin() * 3.0).ceil(),
    )
    yield (
        "bias_add and its gradients",
        lambda: CPU.vjp("bias_add", x, bias, grad_output=dy),
        lambda: with_gradients(torch.add, tdy, tx, tbias),
    )
    yield (
        "softmax and its gradient",
        lambda: CPU.vjp("softmax", x, grad_output=dy),
        lambda: with_gradients(lambda x: x.softmax(-1), tdy, tx),
    )


def flattened(answer: Any) -> list[np.ndarray]:
    if isinstance(answer, tuple):
        return [array for part in answer for array in flattened(part)]
    return [answer.float().numpy() if torch.is_tensor(answer) else np.asarray(answer, np.float32)]


def checker(work: str, expected: Any) -> Callable[[str, Any], None]:
    """Compares with PyTorch's first answer, at a tolerance that only tells right from wrong."""
    wanted = flattened(expected)
    tolerance = 1e-2 if "16" in work else 1e-5
    # A last-bit difference in `sin` can move `ceil` by 1.
    allowed = SIDE * SIDE // 100_000 if work == CHAIN else 0

    def check(name: str, answer: Any) -> None:
        for got, right in zip(flattened(answer), wanted, strict=True):
            close = np.abs(got - right) <= tolerance * np.abs(right).max()
            if got.shape != right.shape or close.size - np.count_nonzero(close) > allowed:
                raise AssertionError(f"{name} gave a wrong answer for {work}")
        time.sleep(0.1)  # Until BLAS and OpenMP threads stop spinning on the next one's cores.

    return check


def large_tensors(chosen: list[str]) -> None:
    rows, speeds = [], {}
    for work, ours, theirs in workloads():
        if not chosen or any(word in work for word in chosen):
            times = interleaved({"opwire": ours, "torch": theirs}, checker(work, theirs()))
            speeds[work] = times["torch"] / times["opwire"]
            rows.append([work, *map(milliseconds, times.values()), ratio(speeds[work])])
    print(table([f"{SIDE}×{SIDE}", "opwire, ms", "PyTorch, ms", "opwire's speed"], rows), "\n")
    print(f"Geometric mean: {ratio(statistics.geometric_mean(speeds.values()))}\n")


def small_calls() -> None:
    x = np.random.default_rng(0).standard_normal((32, 8), np.float32)
    half = x.astype(np.float16)
    calls = {
        "neg(x)": (lambda: ow.neg(x), lambda: np.negative(x)),
        "sin(x)": (lambda: ow.sin(x), lambda: np.sin(x)),
        "add(x, x)": (lambda: ow.add(x, x), lambda: np.add(x, x)),
        "mul(x, 3.0)": (lambda: ow.mul(x, 3.0), lambda: np.multiply(x, 3.0)),
        "neg(x), float16": (lambda: ow.neg(half), lambda: np.negative(half)),
        "sum(x, 0)": (lambda: ow.sum(x, 0), lambda: np.sum(x, 0)),
    }
    rows, repeats = [], 1000
    for work, (ours, theirs) in calls.items():
        np.testing.assert_array_equal(ours(), theirs(), strict=True)
        loops = {
            name: lambda call=call: timeit.timeit(call, number=repeats)
            for name, call in [("opwire", ours), ("numpy", theirs)]
        }
        mine, own = interleaved(loops, lambda *_: None, rounds=31).values()
        micro = [f"{seconds / repeats * 1e6:.2f}" for seconds in (mine, own)]
        rows.append([f"`{work}`", *micro, ratio(mine / own)])
    print(table(["32×8", "opwire, µs", "NumPy, µs", "cost"], rows))


def main() -> None:
    """Words on the command line choose workloads by name."""
    torch.set_num_threads(thread_count())
    print(f"{machine()}, NumPy {np.__version__}, PyTorch {torch.__version__}\n")
    large_tensors(sys.argv[1:])
    small_calls()


if __name__ == "__main__":
    main()
