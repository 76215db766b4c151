"""`ceil` in float32 and float16: one input against NumPy, then the validator's cases."""

import os

import numpy as np

import opwire as ow


def main(place: ow.Place) -> None:
    print(f"on {place.device}")
    for dtype in ("float32", "float16"):
        x = np.random.default_rng(0).uniform(-4, 4, (3, 8)).astype(dtype)
        np.testing.assert_array_equal(place.ceil(x), np.ceil(x), strict=True)
    print(ow.assert_valid("ceil", place=place, dtypes=["float32", "float16"], level="quick"))


if __name__ == "__main__":
    main(ow.connect() if "OPWIRE_URL" in os.environ else ow.place())
