"""The CuPy device, as far as it can be checked with real CuPy and no GPU.

Without a driver, a malformed call to CuPy raises TypeError and a well-formed one a CUDA status.
"""

import contextlib
import ctypes
import os
import subprocess
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

from opwire_kernels import dtypes
from opwire_kernels.backends.cuda import cupy_device, driver, libraries, nvrtc, user
from opwire_kernels.backends.cuda.device import (
    DeviceBuffer,
    LoadedKernel,
    Matrices,
    Product,
    StickyFault,
)
from opwire_kernels.backends.cuda.source import device_code
from opwire_kernels.backends.cuda.user import runners
from opwire_kernels.errors import (
    CompileError,
    DeviceFault,
    DeviceUnavailable,
    InvalidArgument,
    OutOfMemory,
    Timeout,
)
from opwire_kernels.jobs import KernelJob, Out
from opwire_kernels.jobs.compile_options import check_options
from opwire_kernels.jobs.launches import KernelSource

pytestmark = pytest.mark.nvrtc
driverless = pytest.mark.skipif(driver.count_gpus() > 0, reason="checks a machine with no GPU")

H100 = {
    "name": b"NVIDIA H100",
    "major": 9,
    "minor": 0,
    "totalGlobalMem": 80 << 30,
    "sharedMemPerBlockOptin": 227 << 10,
}
ONE = (1, 1, 1)


@pytest.fixture
def cupy():
    return nvrtc.import_cupy()


@pytest.fixture
def device(cupy, monkeypatch):
    """Opens as if on an H100. All that it does afterwards reaches real CuPy."""
    monkeypatch.setattr(driver, "_lost", threading.Event())
    monkeypatch.setattr(cupy.cuda, "Device", lambda index: contextlib.nullcontext())
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: cupy.cuda.Stream.null)
    with monkeypatch.context() as patch:
        patch.setattr(driver, "survey", lambda: (1, ""))
        patch.setattr(cupy.cuda.runtime, "getDeviceProperties", lambda index: H100)
        patch.setattr(cupy.cuda.runtime, "memGetInfo", lambda: (0, 0))
        patch.setattr(cupy.cuda.runtime, "driverGetVersion", lambda: 13000)
        return cupy_device.CupyDevice()


def reaches_cuda():
    return pytest.raises(DeviceUnavailable, match=r"cudaError(InsufficientDriver|NoDevice)")


@driverless
def test_opening_says_why_there_is_no_gpu(monkeypatch):
    with pytest.raises(DeviceUnavailable, match="NVIDIA driver"):
        cupy_device.CupyDevice()
    monkeypatch.setattr(driver, "survey", lambda: (1, ""))
    with pytest.raises(DeviceUnavailable, match="no cuda:1 among 1"):
        cupy_device.CupyDevice(1)
    with reaches_cuda():
        cupy_device.CupyDevice()
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceUnavailable, match=r"CuPy is not installed.*cuda12"):
        cupy_device.CupyDevice()


@driverless
def test_every_call_is_well_formed(device, cupy):
    function = cupy.cuda.Function.__new__(cupy.cuda.Function)
    scalars = [dtype.type(1) for dtype in dtypes.ALL]
    args = [DeviceBuffer(2**47, 4, None), bytes(200), np.uint64(2**63), *scalars]
    for call in [
        lambda: device.allocate(100),
        lambda: device.pinned(100),
        lambda: device.copy(2**47, 2**46, 2**33, to_device=True),
        lambda: device.copy(2**47, 2**46, 1, to_device=False),
        device.mark,
        device.memory,
        lambda: device.open(b"image"),
        lambda: device.launch(LoadedKernel("k", function), (2**31 - 1, 2, 3), ONE, args),
    ]:
        with reaches_cuda():
            call()
    with pytest.raises(TypeError):
        function(ONE, ONE, [np.zeros(2)], 0, cupy.cuda.Stream.null)


@pytest.fixture
def blas(device, monkeypatch):
    """Stands in for the library, with C functions that have cuBLAS's own signatures."""
    pointer, number = ctypes.c_void_p, ctypes.c_int
    matrices = pointer, number, number, ctypes.c_longlong
    signatures = {
        "cublasCreate_v2": [ctypes.POINTER(pointer)],
        "cublasSetMathMode": [pointer, number],
        "cublasSetStream_v2": [pointer, pointer],
        "cublasGemmStridedBatchedEx": [
            *(pointer, *[number] * 5, pointer, *matrices, *matrices),
            *(pointer, *matrices, *[number] * 3),
        ],
    }
    seen = SimpleNamespace(calls=[], status=0)

    def function(name):
        def called(*arguments):
            if name == "cublasCreate_v2":
                arguments[0][0], arguments = 2**46, ()
            seen.calls.append((name, *arguments))
            return seen.status

        exported = ctypes.CFUNCTYPE(number, *signatures[name])(called)
        # As in a library, the caller is told nothing of the arguments' types.
        untyped = ctypes.cast(exported, ctypes.CFUNCTYPE(number))
        untyped.argtypes = None
        return untyped

    library = SimpleNamespace(**{name: function(name) for name in signatures})
    library.cublasGetStatusName = lambda status: b"status %d" % status
    monkeypatch.setattr(libraries, "load", lambda name, major: library)
    return seen


def test_cublas_gets_whole_addresses_and_the_current_stream(device, blas, cupy, monkeypatch):
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: SimpleNamespace(ptr=2**45))
    matrices = Matrices(DeviceBuffer(2**47, 8, None), 2, 2**33)
    for _ in range(2):
        product = Product(1, 2, 2, 2, *[dtypes.BFLOAT16] * 2)
        device.multiply(matrices, matrices, matrices.buffer, product)
    create, mode, stream, gemm, *again = blas.calls
    assert (create, again) == (("cublasCreate_v2",), [stream, gemm])
    assert mode == ("cublasSetMathMode", 2**46, 16), "no reduced precision, and no TF32"
    assert stream == ("cublasSetStream_v2", 2**46, 2**45)
    assert (gemm[1], gemm[8:16]) == (2**46, (2**47, 14, 2, 2**33) * 2)
    blas.status = 3
    with pytest.raises(OutOfMemory, match="cuBLAS: status 3"):
        device.multiply(matrices, matrices, matrices.buffer, product)


def test_cublas_is_asked_for_the_right_product(device, blas):
    def column_major(address, shape, leading, step, batch):
        memory = np.ctypeslib.as_array((ctypes.c_double * 200).from_address(address))
        return np.ndarray((batch, *shape), "f8", memory, strides=(8 * step, 8, 8 * leading))

    def gemm(handle, flip_a, flip_b, m, n, k, alpha, *rest):
        a, b, (beta, c, c_type, ldc, c_step, batch, compute, _) = rest[:4], rest[4:8], rest[8:]
        assert (a[1], b[1], c_type, compute) == (1, 1, 1, 70)
        assert [ctypes.c_double.from_address(at).value for at in (alpha, beta)] == [1, 0]
        left = column_major(a[0], (k, m) if flip_a else (m, k), *a[2:], batch)
        right = column_major(b[0], (n, k) if flip_b else (k, n), *b[2:], batch)
        product = (left.mT if flip_a else left) @ (right.mT if flip_b else right)
        column_major(c, (m, n), ldc, c_step, batch)[...] = product

    host = np.random.default_rng(0).integers(0, 9, (3, 200)).astype(np.float64)
    a, b, out = (DeviceBuffer(row.ctypes.data, row.nbytes, None) for row in host)
    product = Product(2, 3, 5, 4, dtypes.FLOAT64, dtypes.FLOAT64)
    device.matmul(Matrices(a, 6, 24, transposed=True), Matrices(b, 7), out, product)
    gemm(*blas.calls[-1][1:])
    expected = host[0, :48].reshape(2, 4, 6)[..., :3].mT @ host[1, :28].reshape(4, 7)[:, :5]
    assert np.array_equal(host[2, :30].reshape(2, 3, 5), expected)


def test_cupy_arrays_are_borrowed_and_exported_in_place(device, cupy):
    memory = cupy.cuda.UnownedMemory(4096, 1000, None, 0)
    pointer = cupy.cuda.MemoryPointer(memory, 0)
    array = device.export(DeviceBuffer(4096 + 256, 48, pointer), (4, 6), dtypes.BFLOAT16)
    assert (array.data.ptr, array.data.mem, array.dtype) == (4096 + 256, memory, dtypes.BFLOAT16)
    buffer, layout = device.borrow(array)
    assert (buffer.address, buffer.nbytes, layout) == (4096 + 256, 48, None)
    buffer, layout = device.borrow(array[::-1, 1::2].T)
    assert (buffer.address, buffer.nbytes, layout) == (4096 + 258, 46, ((3, 4), (2, -6), 18))
    assert device.borrow(array[:0])[0].nbytes == 0
    device._index = 1
    with pytest.raises(InvalidArgument, match="on cuda:1, got one on cuda:0"):
        device.borrow(array)


def test_errors_are_translated_and_sticky_ones_remembered(device, cupy):
    def fail(error):
        with device.in_use():
            raise error

    status = cupy.cuda.runtime.CUDARuntimeError
    for error, kind in [
        (cupy.cuda.memory.OutOfMemoryError(1, 2), OutOfMemory),
        (status(2), OutOfMemory),
        (status(701), InvalidArgument),
        (status(999), DeviceFault),
    ]:
        with pytest.raises(kind):
            fail(error)
        assert not driver.is_lost()
    with pytest.raises(StickyFault, match="illegal memory access"):
        fail(status(700))
    assert driver.is_lost()
    with pytest.raises(StickyFault, match="earlier fault"):
        device.allocate(1)
    assert device.stats()["device_memory_total_bytes"] == 80 << 30


def test_our_kernels_are_compiled_strictly():
    source = 'extern "C" __global__ void k(float* y) { y[0] = sqrtf(y[1] * y[2] + y[3]) / y[4]; }'
    for arch in (80, 90):
        compiled = nvrtc.compile_source(source, arch, verbose=True)
        assert compiled.cubin.startswith(b"\x7fELF")
        assert f".target sm_{arch}" in compiled.ptx
        assert all(f"{name}.rn.f32" in compiled.ptx for name in ("mul", "add", "sqrt", "div"))
        assert "ftz" not in compiled.ptx
        assert "0 bytes spill stores" in compiled.log


def test_a_gpu_newer_or_older_than_nvrtc(device):
    assert nvrtc.target_for(90) == 90
    assert 90 <= nvrtc.target_for(990) < 990
    with pytest.raises(DeviceUnavailable, match="this GPU is sm_30"):
        nvrtc.target_for(30)
    device._capability = 990
    assert b".entry k(" in device.compile('extern "C" __global__ void k() {}', ["k"])


def test_a_driver_older_than_nvrtc():
    with pytest.raises(DeviceUnavailable, match=r"needs a driver for CUDA 1\d.*is for CUDA 11"):
        nvrtc.check_driver(11)


def test_a_worker_makes_its_own_gpu_current(monkeypatch):
    def device_get(gpu, index):
        gpu._obj.value = 100 + index

    def retain(context, gpu):
        context._obj.value = 1000 + gpu.value

    current = []
    library = SimpleNamespace(
        cuDeviceGet=device_get,
        cuDevicePrimaryCtxRetain=retain,
        cuCtxSetCurrent=lambda context: current.append(context.value),
    )
    monkeypatch.setattr(driver, "survey", lambda: (2, ""))
    monkeypatch.setattr(ctypes, "CDLL", lambda name: library)
    driver.make_current(1)
    driver.make_current(2)
    assert current == [1101]


def compiled_for(device, program):
    code = device_code(program, runners.target_on_gpu(device, program))
    return runners.compile_for_gpu(device, program, code)


def test_a_users_kernel_is_compiled_and_checked_before_any_gpu_work(device):
    source = "template <class T> __global__ void fill(T* y, T value) {\n*y = value; }"
    for _from_nvrtc_then_from_disk in range(2):
        runner = compiled_for(device, KernelSource(source, "fill<float>"))
        assert (runner.binary[:4], runner.symbol) == (b"\x7fELF", "_Z4fillIfEvPT_S0_")
        assert list(map(str, runner.parameters)) == ["float32*", "float32"]

    def launch(text, name):
        user.launch(device, KernelJob(text, name, 1, 1, [Out(1, "float32"), np.int32(1)]), np.empty)

    with pytest.raises(InvalidArgument, match="argument 1: expected a NumPy scalar of float32"):
        launch(source, "fill<float>")
    with pytest.raises(CompileError, match=r'kernel\.cu\(2\): error: identifier "valu"'):
        launch(source.replace("= value", "= valu"), "fill<float>")
    with pytest.raises(CompileError, match="did you mean 'fill'"):
        launch(source, "fil<float>")
    with pytest.raises(CompileError, match="template arguments"):
        launch(source, "fill")
    with pytest.raises(CompileError, match="no __global__ function"):
        launch("__device__ void helper() {}", "helper")


def test_arch_names_only_the_gpus_own_architecture(device):
    source = "#ifdef __CUDA_ARCH_FEAT_SM90_ALL\n__global__ void k() {}\n#endif"
    assert compiled_for(device, KernelSource(source, "k", check_options(["-arch=sm_90a"]))).symbol
    with pytest.raises(CompileError, match="no __global__ function"):
        compiled_for(device, KernelSource(source, "k"))
    with pytest.raises(InvalidArgument, match=r"own architecture, sm_90, .* got sm_100f"):
        compiled_for(device, KernelSource(source, "k", check_options(["-arch=sm_100f"])))


def test_nvrtc_is_held_to_the_limits_of_a_compile(device, monkeypatch):
    table = "__device__ char big[N] = {1}; __global__ void k(char* y) { *y = big[*y]; }"
    program = KernelSource(table, "k", check_options(["-DN=400000000"]))
    with monkeypatch.context() as patch:
        patch.setenv("OPWIRE_COMPILE_MEBIBYTES", "64")
        with pytest.raises(CompileError, match="more than 64 MiB of memory"):
            compiled_for(device, program)
    assert compiled_for(device, KernelSource(table, "k", check_options(["-DN=4"]))).symbol
    monkeypatch.setenv("OPWIRE_COMPILE_TIMEOUT", "0.01")
    with pytest.raises(Timeout, match="OPWIRE_COMPILE_TIMEOUT"):
        compiled_for(device, program)


def test_cupy_imports_without_a_usable_home(tmp_path):
    (tmp_path / "home").write_text("a file, so nothing can be made below it")
    environment = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    environment.update(HOME=str(tmp_path / "home"), TMPDIR=str(tmp_path))
    script = "from opwire_kernels.backends.cuda import nvrtc; print(nvrtc.version())"
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.strip() == nvrtc.version()
