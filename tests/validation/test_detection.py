"""The detection benchmark's kernels get the verdicts that their labels call for."""

from dataclasses import replace

import pytest

from benchmarks import usual_test
from benchmarks.corpus import CORPUS
from benchmarks.detection import BrokenEmulation, opwire_error, score, summary
from tests.support import FULL

KERNELS = {kernel.name: kernel for kernel in CORPUS}

# Each of these lies close to a budget's edge, or needs one particular case.
DELICATE = {
    "pow_from_library[float64]",
    "mean_scaled_first[float32]",
    "softmax_online[float32]",
    "gelu_gradient_stored_slope[float16]",
    "sum_sequential[float16]",
    "softmax_with_epsilon[float32]",
    "gelu_gradient_of_other_form[float16]",
    "div_gradient_half_square[float16]",
    "take_gradient_half_atomics[float16]",
    "prod_half[float16]",
    "long_max_from_zero[float32]",
    "relu_gradient_capped_grid[float32]",
}

# Each of these, or its wrong twin, shows its fault only at the sizes of real models.
REAL_SIZES = {
    "attention_batch_as_grid[float32]",
    "attention_in_launches[float32]",
    "cross_entropy_short_labels[bfloat16]",
    "matmul_swizzled_whole_groups[float16]",
    "rms_norm_vectors[bfloat16]",
    "rms_norm_vectors_without_tail[bfloat16]",
}
FAMILIES = ("known_faults", "reported_faults", "state_and_strides", "cuda_libraries")


def test_names_are_distinct():
    assert len(KERNELS) == len(CORPUS)
    assert set(KERNELS) >= DELICATE | REAL_SIZES


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.real_sizes] * (name in REAL_SIZES))
        for name, kernel in KERNELS.items()
        if FULL or kernel.family in FAMILIES or name in DELICATE | REAL_SIZES
    ],
)
def test_verdict_matches_label(name):
    assert opwire_error(KERNELS[name], seed=0) is None


@pytest.mark.parametrize("name", ["ceil_always_one", "neg_of_magnitude", "softmax_gradient_zero"])
def test_the_usual_test_is_blind_to(name):
    assert usual_test.passes(KERNELS[f"{name}[float32]"], seed=0)


def test_the_summary_counts_both_tests():
    names = ("neg_of_magnitude", "log_gradient_alone")
    scores = [score(KERNELS[f"{name}[float32]"], [0]) for name in names]
    assert summary(scores).splitlines()[-1] == "| all | 2 | 2 | 0 | 0 | 0 | 0 |"


def test_an_accidental_exception_is_not_a_catch():
    broken = replace(KERNELS["neg_of_magnitude[float32]"], forward=lambda x: x.missing)
    with pytest.raises(BrokenEmulation):
        opwire_error(broken, seed=0)
