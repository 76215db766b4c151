"""Shows that the mended interpreter still computes as a GPU does, with this release of Triton."""

from typing import Any

import torch
import triton
import triton.language as tl

from . import programs
from .language import as_jit


@triton.jit  # type: ignore[untyped-decorator]
def _samples(x_pointer: Any, out: Any) -> None:
    at = tl.arange(0, 16)
    x = tl.load(x_pointer + at)
    square = tl.dot(x[:, None] + tl.zeros((16, 16), tl.bfloat16), tl.full((16, 16), 1, tl.bfloat16))
    tl.store(out + at, x * x + x)
    tl.store(out + 16 + at, x.to(tl.float32) / 3)
    tl.store(out + 32 + at, square.max(1))
    tl.store(out + 48 + at, tl.extra.libdevice.rint(x.to(tl.float32)))


def total(x):  # type: ignore[no-untyped-def]
    """A kernel that any working compiler takes."""
    tl.store(x, tl.sum(tl.load(x + tl.arange(0, 64))))


def check() -> None:
    x = torch.arange(-8, 8, dtype=torch.bfloat16, device="cpu") * 1.37
    got = x.new_zeros(4, 16)
    arguments = {"x_pointer": x, "out": got}
    programs.run(
        programs.TritonLaunch(as_jit(_samples), arguments, ["*bf16"] * 2, (1, 1, 1)), print
    )
    if not torch.equal(got, torch.stack([x * x + x, x / 3, x * 16, x.round()])):
        raise ArithmeticError("it gives wrong answers to known questions")
