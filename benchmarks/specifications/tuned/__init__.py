"""Thirteen PyTorch specifications, each with sound and wrong kernels. Labels are model-labelled."""

from . import activations, attention, logits, norms, parameters, quantisers

SPECIFICATIONS = [
    *norms.SPECIFICATIONS,
    *attention.SPECIFICATIONS,
    *activations.SPECIFICATIONS,
    *logits.SPECIFICATIONS,
    *quantisers.SPECIFICATIONS,
    *parameters.SPECIFICATIONS,
]
