"""Records error against input for the plots, in a bounded amount of memory."""

import numpy as np

from opwire_kernels.dtypes import Array

_BANDS = 240
_KNEE = 10.0
"""Magnitudes from 2**-_KNEE to 2**_KNEE take half of the axis."""


def position(values: Array) -> Array:
    """Finite values on an axis from -1 to 1, zero in the middle.

    Magnitudes near 1 get the most room, yet every float64 has a place.
    """
    with np.errstate(divide="ignore"):
        exponent = np.maximum(np.log2(np.abs(values)), -1100)
    return np.asarray(np.sign(values) * (1 + exponent / (np.abs(exponent) + _KNEE)) / 2)


class ErrorProfile:
    """The worst error in each narrow band of inputs."""

    def __init__(self) -> None:
        self._worst: dict[int, tuple[float, float]] = {}
        self.against = "input"
        """What the horizontal axis shows: "input", or "expected value" if none lines up."""

    def add(self, inputs: Array, ratios: Array) -> None:
        """Takes float64 inputs, and their errors over their budgets (NaN where not judged)."""
        usable = np.isfinite(inputs) & ~np.isnan(ratios)
        inputs, ratios = inputs[usable], ratios[usable]
        bands = ((position(inputs) + 1) * (_BANDS / 2) + 0.5).astype(np.intp)
        worst = np.full(_BANDS + 1, -1.0)
        np.maximum.at(worst, bands, ratios)
        holders = np.flatnonzero(ratios == worst[bands])
        chosen = np.zeros(_BANDS + 1, np.intp)
        chosen[bands[holders]] = holders
        for band in np.flatnonzero(worst >= 0).tolist():
            if band not in self._worst or worst[band] > self._worst[band][1]:
                self._worst[band] = float(inputs[chosen[band]]), float(worst[band])

    def to_bytes(self) -> bytes:
        """The points, as pairs of little-endian float64."""
        return np.array(self.points, "<f8").tobytes()

    def add_bytes(self, points: bytes) -> None:
        self.add(*np.frombuffer(points, "<f8").reshape(-1, 2).T)

    @property
    def points(self) -> list[tuple[float, float]]:
        """(input, error over budget), in order of input."""
        return sorted(self._worst.values())

    @property
    def worst(self) -> float | None:
        return max((ratio for _, ratio in self._worst.values()), default=None)
