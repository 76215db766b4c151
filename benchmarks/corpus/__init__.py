"""Model-written kernels, wrong and sound, as NumPy emulations of what kernel authors write."""

from . import (  # noqa: F401 - importing a family enters its kernels
    activations,
    attention,
    binary,
    cuda_libraries,
    functions,
    images,
    indexing,
    known_faults,
    magnitudes,
    masks,
    matmul,
    movement,
    norms,
    production_elementwise,
    production_products,
    production_reductions,
    production_rows,
    real_sizes,
    reductions,
    reported_faults,
    second_formulas,
    second_paths,
    serving_paths,
    softmax,
    state_and_strides,
)
from .entries import CORPUS, Kernel, Trap

__all__ = ["CORPUS", "Kernel", "Trap"]
