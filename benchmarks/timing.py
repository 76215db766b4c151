"""Holds the times of `validate(time=True)` against `triton.testing.do_bench`, on a GPU.

Exit status: 0 if each is within 5% of Triton's, 1 if one is not, and 2 if it could not run.
"""

import importlib.util
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import opwire as ow

TOLERANCE = 0.05

Workload = tuple[Callable[..., Any], Sequence[tuple[int, ...]]]

WORKLOADS: Mapping[str, Workload] = {
    "add": (lambda x, y: x + y, [(2048, 2048)] * 2),
    "softmax": (lambda x: x.softmax(-1), [(1024, 4096)]),
    "matmul": (lambda x, y: x @ y, [(1024, 8192), (8192, 1024)]),
}


def compare(
    workloads: Mapping[str, Workload], device: str, peer: Callable[[Callable[[], object]], float]
) -> bool:
    """Prints both times of each workload, and tells whether all agree. `peer` gives seconds."""
    ratios = []
    for name, (function, shapes) in workloads.items():
        ours, theirs = _both_times(function, shapes, device, peer)
        ratios.append(ours / theirs)
        print(f"{name}: {ours * 1e6:.1f} us, Triton's {theirs * 1e6:.1f} us, {ratios[-1]:.3f}×")
    return all(abs(ratio - 1) <= TOLERANCE for ratio in ratios)


def _both_times(
    function: Callable[..., Any],
    shapes: Sequence[tuple[int, ...]],
    device: str,
    peer: Callable[[Callable[[], object]], float],
) -> tuple[float, float]:
    import torch

    torch.manual_seed(0)
    inputs = tuple(torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes)
    options: dict[str, Any] = {"level": "quick", "seed": 0, "grad": False, "time": True}
    report = ow.assert_valid(function, candidate=function, inputs=inputs, place=device, **options)
    return report.timings[0].seconds, peer(lambda: function(*inputs))


def main() -> int:
    if not all(map(importlib.util.find_spec, ("torch", "triton"))):
        print("this needs opwire's extra `torch`", file=sys.stderr)
        return 2
    import torch
    from triton.testing import do_bench

    if not torch.cuda.is_available():
        print(f"PyTorch {torch.__version__} finds no GPU", file=sys.stderr)
        return 2
    return int(not compare(WORKLOADS, "cuda", lambda x: do_bench(x, return_mode="median") / 1e3))


if __name__ == "__main__":
    sys.exit(main())
