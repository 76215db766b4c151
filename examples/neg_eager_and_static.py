"""`neg` in six dtypes, called eagerly and as a static program with feed and fetch."""

import os

import numpy as np

import opwire as ow


def main(place: ow.Place) -> None:
    print(f"on {place.device}")
    for dtype in ("float64", "float32", "int64", "int32", "int16", "int8"):
        x = np.random.default_rng(0).uniform(-100, 100, (32, 8)).astype(dtype)
        program = ow.trace(lambda x: {"y": -x}, x=ow.Spec((32, 8), dtype))
        static = place.run(program, {"x": x}, fetch=["y"]).outputs["y"]
        for result in (place.neg(x), static):
            np.testing.assert_array_equal(result, np.negative(x), strict=True)
        print(f"{dtype}: eager and static both match NumPy")


if __name__ == "__main__":
    main(ow.connect() if "OPWIRE_URL" in os.environ else ow.place())
