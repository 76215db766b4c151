"""`bias_add` in a traced program: fusion on against off, and both against the reference."""

import os

import numpy as np

import opwire as ow

CASES = [((2, 3), "NCHW"), ((2, 3, 4, 5), "NCHW"), ((2, 3, 4, 5), "NHWC")]


def check(place: ow.Place, shape: tuple[int, ...], data_format: str) -> None:
    def chain(x, bias):
        return ow.ceil(-ow.sin(ow.bias_add(x, bias, data_format)))

    random = np.random.default_rng(0)
    channels = shape[-1] if data_format == "NHWC" else shape[1]
    feed = {
        "x": random.standard_normal(shape, np.float32),
        "bias": random.standard_normal(channels, np.float32),
    }
    program = ow.trace(chain, x=ow.Spec(shape, "float32"), bias=ow.Spec((channels,), "float32"))
    fused = place.run(program, feed, fuse=True)
    unfused = place.run(program, feed, fuse=False)
    assert (fused.kernels, unfused.kernels) == (1, 4)
    assert fused.outputs["out"].tobytes() == unfused.outputs["out"].tobytes()
    ow.assert_valid(program, place=place, feeds=feed)
    print(f"{shape} {data_format}: 1 kernel fused, 4 unfused, the same bits, and valid")


def main(place: ow.Place) -> None:
    print(f"on {place.device}")
    for shape, data_format in CASES:
        check(place, shape, data_format)


if __name__ == "__main__":
    main(ow.connect() if "OPWIRE_URL" in os.environ else ow.place())
