"""Whole files run as they stand: on the simulator, through NVRTC, and on a GPU."""

import numpy as np
import pytest

from opwire_kernels.backends.cuda.user import signature
from opwire_kernels.errors import CompileError, InvalidArgument
from opwire_kernels.jobs import Out
from tests.cuda.devices import launch, on_both, shared_device, through_nvrtc
from tests.cuda.whole_files import FILES, HEADERS, ONLY_ON_A_GPU, TEXTS
from tests.support import FULL


def name_of(sample):
    return sample.name


def check(kind, sample):
    outputs = launch(kind, *sample[:5], **sample.keywords)
    for got, expected in zip(outputs, sample.expected, strict=True):
        wide = got.astype(np.float64), np.asarray(expected).astype(np.float64)
        np.testing.assert_allclose(*wide, sample.tolerance, sample.tolerance / 10, strict=True)


@on_both
@pytest.mark.parametrize("sample", FILES, ids=name_of)
def test_a_kernel_runs_from_its_file(kind, sample):
    check(kind, sample)


@pytest.mark.gpu
@pytest.mark.parametrize("sample", ONLY_ON_A_GPU.values(), ids=name_of)
def test_what_only_a_gpu_runs(sample):
    if "options" in sample.keywords and shared_device("cuda").arch != 90:
        pytest.skip("wgmma needs an sm_90 card")
    check("cuda", sample)


INSTRUCTIONS = {
    "tile_product": "wmma.mma.sync",
    "group_product": "wgmma.mma_async",
    "staged_copy": "cp.async",
    "reverse_grid": "%envreg",
    "normalise": "shfl.sync",
}
# CUB and cooperative groups take NVRTC seconds, so by default each is compiled about once.
SLOW = {"with_cub", "with_groups", "sum_once", "sort_block", "normalise"}


@pytest.mark.nvrtc
@pytest.mark.parametrize(
    "sample",
    [x for x in (*FILES, *ONLY_ON_A_GPU.values()) if FULL or x.name not in SLOW],
    ids=name_of,
)
def test_nvrtc_takes_the_same_files_and_arguments(sample):
    overload = int(sample.name == "convert" and len(sample.args) == 2)
    compiled = through_nvrtc(*sample[:2], sample.keywords.get("options", ()), HEADERS, overload)
    signature.check_arguments(signature.read(compiled.cubin), sample.args)
    assert (
        INSTRUCTIONS.get(sample.name, "st.global" * (sample.name != "column_sums<float>"))
        in compiled.ptx
    )
    # This is how a launch learns that it must be a cooperative one.
    assert ("%envreg" in compiled.ptx) == (sample.name == "reverse_grid")


@pytest.mark.sim
@pytest.mark.parametrize(
    ("name", "feature"),
    [
        ("tile_product", r"tensor cores \(mma.h\)"),
        ("group_product", "__cvta_generic_to_shared"),
        ("swap_pairs", "cuda::std::make_tuple"),
        ("staged_copy", "asynchronous copies, which __pipeline_memcpy_async needs"),
        ("sort_block", "cub::BlockRadixSort"),
        ("reverse_grid", "a barrier for the whole grid"),
        ("lane_numbers", "inline PTX"),
    ],
)
def test_the_simulator_names_what_it_cannot_run(name, feature):
    with pytest.raises(CompileError, match=f"simulator cannot run .*{feature}.* on a GPU"):
        check("cuda-sim", ONLY_ON_A_GPU[name])


@on_both
def test_windows_line_ends_and_byte_order_marks_change_nothing(kind):
    def windows(text):
        return "\ufeff" + text.replace("\n", "\r\n")

    sample = FILES[2]
    headers = {name: windows(text) for name, text in HEADERS.items()}
    check(kind, sample._replace(source=windows(sample.source), keywords={"headers": headers}))


@pytest.mark.parametrize(
    "kind",
    [pytest.param("cuda-sim", marks=pytest.mark.sim), pytest.param("", marks=pytest.mark.nvrtc)],
)
@pytest.mark.parametrize(
    ("file", "mistake"), [("training.cu", "store(out + i, x);"), ("common.h", "return all;")]
)
def test_errors_keep_the_users_lines(kind, file, mistake):
    texts = TEXTS | {file: TEXTS[file].replace(mistake, f"oops; {mistake}")}
    line = TEXTS[file].partition(mistake)[0].count("\n") + 1
    source, headers = texts["training.cu"], {"common.h": texts["common.h"]}
    shown = "kernel.cu" if file.endswith(".cu") else file
    with pytest.raises(CompileError, match=rf"{shown}[:(]{line}\b.*oops"):
        if kind:
            launch(kind, source, "residual", 1, 1, [], headers=headers)
        else:
            through_nvrtc(source, "residual", headers=headers)


@on_both
def test_arguments_choose_among_overloads(kind):
    with pytest.raises(InvalidArgument, match=r"(?s)at kernel.cu:\d+, expected 3 .*expected 2"):
        launch(kind, TEXTS["inference.cu"], "convert", 1, 1, [], headers=HEADERS)
    source = "__global__ void k(int* y) {}\n__global__ void k(unsigned* y) {}"
    with pytest.raises(InvalidArgument, match=r"overloads at kernel\.cu:1 and kernel\.cu:2"):
        launch(kind, source, "k", 1, 1, [Out(1, "int32")])


@on_both
def test_an_overload_that_does_not_compile_spares_the_others(kind):
    source = """template <int N> __global__ std::enable_if_t<(N > 4)> k(int* y) { *y = 1; }
    template <int N> __global__ std::enable_if_t<N < 4> k(int* y) { *y = 2; }
    template <int N> __global__ void k(float* y) { oops; }"""
    assert launch(kind, source, "k<3>", 1, 1, [Out((), "int32")])[0] == 2
    with pytest.raises(CompileError, match="oops"):
        launch(kind, source, "k<3>", 1, 1, [Out((), "float32")])
