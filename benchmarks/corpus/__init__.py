"""Model-written kernels, wrong and sound, as NumPy emulations of what kernel authors write."""

from . import (  # noqa: F401 - importing a family enters its kernels
    activations,
    attention,
    binary,
    functions,
    images,
    known_faults,
    matmul,
    movement,
    norms,
    reductions,
    second_formulas,
    second_paths,
    softmax,
)
from .entries import CORPUS, Kernel, Trap

__all__ = ["CORPUS", "Kernel", "Trap"]
