"""`sin` and its gradient in every dtype that the place supports, as one batch."""

import os

import ml_dtypes
import numpy as np

import opwire as ow

SHAPES = [(4, 10, 10), (8, 16, 8), (8, 16), (4, 8, 16), (4, 8, 8)]


def assert_within_ulps(got: np.ndarray, exact: np.ndarray, ulps: int) -> None:
    limits = ml_dtypes.finfo(got.dtype)
    relative, absolute = ulps * float(limits.eps), float(limits.smallest_subnormal)
    np.testing.assert_allclose(got.astype(np.float64), exact, rtol=relative, atol=absolute)


def main(place: ow.Place) -> None:
    print(f"on {place.device}")
    random = np.random.default_rng(0)
    jobs = []
    with place.batch() as batch:
        for dtype in place.supported_dtypes("sin"):
            for shape in SHAPES:
                x, dy = random.uniform(-10, 10, (2, *shape)).astype(dtype)
                jobs.append((x, dy, batch.vjp("sin", x, grad_output=dy)))
    for x, dy, job in jobs:
        y, (dx,) = job.result()
        assert y.dtype == dx.dtype == x.dtype
        # A half type is computed in float32 and rounded once; the others carry the library's error.
        ulps = 1 if x.itemsize == 2 else 4
        assert_within_ulps(y, np.sin(x.astype(np.float64)), ulps)
        assert_within_ulps(dx, dy.astype(np.float64) * np.cos(x.astype(np.float64)), ulps)
    print(f"{len(jobs)} outputs and gradients match float64")
    print(ow.assert_valid("sin", place=place, level="quick"))


if __name__ == "__main__":
    main(ow.connect() if "OPWIRE_URL" in os.environ else ow.place())
