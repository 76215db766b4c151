"""Twelve specifications, each with sound and wrong kernels emulated on the CPU.

The kernels are model-written and model-labelled, without sight of the judge. Each label was
checked against the specification in float64.
"""

from . import attention, layers, losses, resampling, serving

SPECIFICATIONS = [
    *losses.SPECIFICATIONS,
    *attention.SPECIFICATIONS,
    *layers.SPECIFICATIONS,
    *resampling.SPECIFICATIONS,
    *serving.SPECIFICATIONS,
]

__all__ = ["SPECIFICATIONS"]
