"""Puts a kernel through an op's cases, with nothing between it and the reference."""

import numpy as np

from opwire_judge import catalogue
from opwire_judge.compare import compare


def mismatches(op, dtype, run, *, strict=False, level="standard", seed=0, later=True, **options):
    """Yields (case, what, mismatch). `run(case)` gives a result and gradients, or Nones.

    `later=False` is for kernels that take only what the op took when it was released.
    """
    for case in catalogue.cases(op, dtype, level, seed):
        if (case.places_only and not strict) or (case.features and not later):
            continue
        with np.errstate(all="ignore"):
            result, gradients = run(case)
        checks, call, rules = (
            [],
            (op, case.inputs, case.attrs),
            (options.get("allow", ()), case.typical),
        )
        if result is not None:
            wanted = catalogue.expect_results(*call, *rules)
            pairs = zip(catalogue.per_result(result), wanted, strict=True)
            checks += [("output", *pair) for pair in pairs]
        if gradients is not None:
            wanted = catalogue.expect_gradients(*call, case.grad_output, *rules)
            checks += [("gradient", *pair) for pair in zip(gradients, wanted, strict=False)]
        for what, got, expected in checks:
            found = expected and compare(np.asarray(got), expected, strict=strict, **options)
            if found:
                yield case, what, found


def forward(kernel):
    """Runs `kernel` on half types widened to float32, and rounds its result once."""

    def run(case):
        result = np.asarray(kernel(*map(_wide, case.inputs), **case.attrs))
        return _rounded(result, case), None

    return run


def raw(kernel):
    """Runs `kernel` on the inputs as they are."""
    return lambda case: (kernel(*case.inputs, **case.attrs), None)


def backward(kernel):
    """Like `forward`, for `kernel(grad_output, *inputs)`, which gives the first gradient."""

    def run(case):
        if case.grad_output is None:
            return None, None
        gradient = kernel(_wide(case.grad_output), *map(_wide, case.inputs), **case.attrs)
        return None, [_rounded(np.asarray(gradient), case)]

    return run


def _wide(tensor):
    is_half = tensor is not None and tensor.dtype.name in ("float16", "bfloat16")
    return tensor.astype(np.float32) if is_half else tensor


def _rounded(result, case):
    dtype = case.inputs[0].dtype
    return result.astype(dtype) if result.dtype.kind == "f" else result
