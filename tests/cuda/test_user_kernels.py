"""Sound kernels run, on both devices, and raise no alarm."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from opwire_kernels import dtypes
from opwire_kernels.backends.cuda import headers, nvrtc
from opwire_kernels.backends.cuda.user import buffers, launching, runners, signature
from opwire_kernels.errors import DeviceFault
from opwire_kernels.jobs import InOut, Out, View
from opwire_kernels.jobs.launches import KernelSource
from opwire_kernels.layout import Layout
from tests.cuda.devices import launch, on_both, shared_device, through_nvrtc
from tests.cuda.user_corpus import SAMPLES

COPY = """
__global__ void copy(const char* x, char* y, size_t bytes) {
  size_t i = blockIdx.x * (size_t)blockDim.x + threadIdx.x;
  if (i < bytes) y[i] = x[i];
}"""


def copy(kind, x, fill=None, count=None):
    count = x.nbytes if count is None else count
    args = [x, Out(x.shape, x.dtype, fill), np.int64(count)]
    return launch(kind, COPY, "copy", (-(-count // 256),), (256,), args)[0]


@on_both
@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_kernels_as_people_write_them(kind, sample):
    outputs = launch(kind, *sample[:5], **sample.keywords)
    for got, expected in zip(outputs, sample.expected, strict=True):
        wide = got.astype(np.float64), np.asarray(expected).astype(np.float64)
        np.testing.assert_allclose(*wide, sample.tolerance, sample.tolerance / 10, strict=True)


@pytest.mark.nvrtc
@pytest.mark.parametrize("sample", SAMPLES.values(), ids=SAMPLES)
def test_nvrtc_takes_the_same_kernels_and_arguments(sample):
    compiled = through_nvrtc(sample.source, sample.name, sample.keywords.get("options", ()))
    signature.check_arguments(signature.read(compiled.cubin), sample.args)
    assert f".entry {compiled.names[sample.name]}(" in compiled.ptx


EVERYTHING = "".join(f"#include <{name}>\n" for name in headers.NAMES) + (
    """#define T float
    #define size 4
    #define bytes 16
    typedef unsigned long uint64_t;
    using namespace std;
    static_assert(is_same<decay_t<const int&>, int>::value && is_integral<const long>::value, "");
    static_assert(is_signed<float>::value && !is_arithmetic<half>::value && true_type(), "");
    __global__ void k(T* y) {
      static_assert(N + K == P && S == size && alignof(half2) == 4, "");
      __shared__ alignas(float4) float s[4];
      constexpr float lowest = -INFINITY;
      s[0] = std::sqrt(16) + pow(2.0f, 3.0) + pow(2, 2) + fmax(lowest, 0.0) + VALUE;
      auto scaled = [=] __device__ (float v) { return std::move(v) * std::expf(0) + atan(0); };
      *y = scaled(s[0]);
    }"""
)
EVERY_OPTION = [
    *("--use_fast_math", "--fmad=false", "--ftz=true", "--prec-div=false", "--prec-sqrt=false"),
    *("--maxrregcount=32", "--extra-device-vectorization", "--restrict", "-lineinfo", "-O3"),
    *("-DVALUE=(1 + 2)", "-UNDEBUG", "-DN", "-DK=2", "-DP=3", "-DS=4"),
]


@on_both
def test_every_header_and_option(kind):
    listed = [*EVERY_OPTION, "-std=c++20"]
    (y,) = launch(kind, EVERYTHING, "k", 1, 1, [Out((), "float32")], options=listed)
    assert y == pytest.approx(19)


@pytest.mark.nvrtc
@pytest.mark.parametrize("standard", [11, 20])
def test_nvrtc_takes_every_header_and_option(standard):
    compiled = through_nvrtc(EVERYTHING, "k", [*EVERY_OPTION, f"--std=c++{standard}"])
    assert list(map(str, signature.read(compiled.cubin))) == ["float32*"]


@on_both
@pytest.mark.parametrize("dtype", dtypes.NUMBERS, ids=str)
def test_an_output_may_equal_the_poison(kind, dtype):
    x = np.array(buffers._POISONS[dtype.itemsize] * 3, f"u{dtype.itemsize}").view(dtype)
    assert copy(kind, x).tobytes() == x.tobytes()


@on_both
def test_inputs_of_any_layout(kind):
    whole = np.arange(24.0).reshape(4, 6)
    for x in (whole.T, whole[::-1, ::2], whole.astype(">f4"), whole[1, 1, ...], whole[:0]):
        y = copy(kind, x)
        assert np.array_equal(y, x)
        assert y.flags.writeable
        assert y.flags.c_contiguous


@on_both
def test_fill_stands_where_nothing_is_written(kind):
    assert copy(kind, np.int16([1, 2, 3]), fill=-7, count=4).tolist() == [1, 2, -7]
    assert copy(kind, np.int64([1]), fill=2**63 - 1, count=0).tolist() == [2**63 - 1]
    assert copy(kind, np.ones(1, dtypes.BFLOAT16), fill=1.5, count=0).tolist() == [1.5]


@on_both
def test_more_dynamic_shared_memory_than_the_default(kind):
    source = """__global__ void k(int* y) {
      extern __shared__ int s[];
      s[15000 + threadIdx.x] = threadIdx.x;
      __syncthreads();
      y[threadIdx.x] = s[15000 + 1023 - threadIdx.x];
    }"""
    (y,) = launch(kind, source, "k", 1, 1024, [Out(1024, "int32")], shared_bytes=64 << 10)
    assert y.tolist() == list(range(1023, -1, -1))


@on_both
def test_a_launch_does_not_see_the_variables_of_an_earlier_one(kind):
    source = """__device__ int ticket = 5;
    template <class T> __device__ T next() { static T calls; return ++calls; }
    __global__ void k(int* y) { y[0] = atomicAdd(&ticket, 1), y[1] = next<int>(); }"""
    for _ in range(3):
        assert launch(kind, source, "k", 1, 1, [Out(2, "int32")])[0].tolist() == [5, 1]


@on_both
def test_launches_from_many_threads_compile_once(kind):
    copy(kind, np.zeros(1))
    before = shared_device(kind).stats()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: copy(kind, np.arange(n)), range(40)))
    assert [y.tolist() for y in results] == [list(range(n)) for n in range(40)]
    after = shared_device(kind).stats()
    assert after["compile_cache_misses"] == before["compile_cache_misses"]
    assert after["compile_cache_hits"] > before["compile_cache_hits"]


@pytest.mark.sim
def test_the_gpus_way_of_moving_buffers_and_cupy_arrays(monkeypatch):
    """It uses nothing but the device interface, so the simulator can stand in for the GPU."""
    device = shared_device("cuda-sim")
    ((_, simulated),) = launching._compile(device, KernelSource(COPY, "copy")).compiled
    runner = runners.CompiledKernel(simulated.parameters, device.compile(COPY, ["copy"]), "copy")
    monkeypatch.setattr(launching, "_compile", lambda *_: SimpleNamespace(taking=lambda _: runner))
    monkeypatch.setitem(launching._KINDS, "cuda-sim", launching._KINDS["cuda"])
    x = np.arange(6, dtype=np.int16)
    assert copy("cuda-sim", x).tolist() == x.tolist()
    with pytest.raises(DeviceFault, match="past the end of argument 1"):
        copy("cuda-sim", x, count=13)

    args = [View(x[1:]), InOut(x), np.array((4, 0), "i4, i4")[()]]
    assert launch("cuda-sim", COPY, "copy", 1, 32, args)[0].tolist() == [1, 2, 2, 3, 4, 5]
    assert launch("cuda-sim", COPY, "copy", 1, 32, [None, None, np.int64(0)]) == []

    resident = SimpleNamespace(shape=(3,), dtype=x.dtype, nbytes=6)
    borrowed = *device.upload([x]), Layout((3,), (-2,), 5)
    monkeypatch.setattr(device, "borrow", lambda arg: borrowed if arg is resident else None)
    monkeypatch.setattr(device, "export", lambda buffer, shape, dtype: buffer)
    device.download([(copy("cuda-sim", resident), x[:3])])
    assert x[:3].tolist() == [5, 3, 1]


@pytest.mark.gpu
def test_cupy_arrays_in_give_cupy_arrays_out():
    x = nvrtc.import_cupy().arange(12, dtype="float32").reshape(3, 4)[::-1].T
    y = copy("cuda", x)
    assert type(y) is type(x)
    assert np.array_equal(y.get(), x.get())
