"""A blind set of specifications, each with three sound kernels and four wrong ones.

The kernels are model-written and model-labelled, without sight of the judge or of earlier sets.
"""

from . import attention, norms, products, scans, training

SPECIFICATIONS = [
    *norms.SPECIFICATIONS,
    *attention.SPECIFICATIONS,
    *products.SPECIFICATIONS,
    *scans.SPECIFICATIONS,
    *training.SPECIFICATIONS,
]

__all__ = ["SPECIFICATIONS"]
