"""The two checks that kernels' authors use today. Each gets the same sizes as opwire does."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from .records import Emulation, Specification

_TRIALS = 5


def kernelbench_passes(spec: Specification, kernel: Emulation, dtype: str, seed: int) -> bool:
    """Five random inputs, forward only, and `allclose` at 1e-4 in float32 or 1e-2 in halves."""
    tolerance = 1e-4 if dtype == "float32" else 1e-2
    for arguments in _examples(spec, dtype, range(seed * _TRIALS, (seed + 1) * _TRIALS)):
        right, got = (_outputs(each, arguments, None) for each in (spec.function, kernel.function))
        if [x.shape for x in right] != [x.shape for x in got] or not all(
            torch.allclose(a.double(), b.double(), tolerance, tolerance)
            for a, b in zip(right, got, strict=True)
        ):
            return False
    return True


def assert_close_passes(spec: Specification, kernel: Emulation, dtype: str, seed: int) -> bool:
    """One random input, with gradients, and `torch.testing.assert_close` as it comes."""
    for arguments in _examples(spec, dtype, [seed]):
        frozen = _frozen(spec) if spec.gradients else None
        right, got = (
            _outputs(each, arguments, frozen) for each in (spec.function, kernel.function)
        )
        try:
            torch.testing.assert_close(got, right)
        except AssertionError:
            return False
    return True


def _examples(spec: Specification, dtype: str, seeds: Any) -> Iterator[tuple[Any, ...]]:
    for sizes, seed in itertools.product(itertools.product(*spec.dims.values()), seeds):
        torch.manual_seed(seed)
        yield spec.make(getattr(torch, dtype), **dict(zip(spec.dims, sizes, strict=True)))


def _frozen(spec: Specification) -> set[int]:
    names = spec.function.__code__.co_varnames
    return {names.index(name) for name in spec.fixed}


def _outputs(
    function: Callable[..., Any], arguments: tuple[Any, ...], frozen: set[int] | None
) -> list[torch.Tensor]:
    """The results, or the arguments if it returns none. With `frozen`, the rest's gradients too."""
    given = [x.clone() if isinstance(x, torch.Tensor) else x for x in arguments]
    leaves = [
        x.requires_grad_()
        for at, x in enumerate(given)
        if frozen is not None and at not in frozen
        if isinstance(x, torch.Tensor) and x.is_floating_point()
    ]
    returned = function(*given)
    results = tree_leaves(given if returned is None else returned)
    results = [y for y in results if isinstance(y, torch.Tensor)]
    if seeded := [y for y in results if y.requires_grad]:
        generator = torch.Generator().manual_seed(0)
        upstream = [torch.randn(y.shape, generator=generator).to(y.dtype) for y in seeded]
        results += torch.autograd.grad(seeded, leaves, upstream, materialize_grads=True)
    return [y.detach() for y in results]
