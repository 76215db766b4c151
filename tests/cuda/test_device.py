"""One suite for the device interface, on the simulator and on a GPU."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opwire_kernels import dtypes
from opwire_kernels.backends.cuda import transfers
from opwire_kernels.backends.cuda.device import ALIGNMENT, GeneratedSource, Matrices, Product
from opwire_kernels.errors import CompileError, InvalidArgument, OutOfMemory
from tests.cuda.devices import KINDS, new_device, shared_device

ONE = (1, 1, 1)
PRELUDE = "struct Affine { double scale; int shift; };"
AFFINE = GeneratedSource(
    "affine",
    """extern "C" __global__ void affine(const float* x, float* y, Affine f, long long n) {
      long long i = blockIdx.x * (long long)blockDim.x + threadIdx.x;
      if (i < n) y[i] = x[i] * f.scale + f.shift;
    }""",
)
STRICT = GeneratedSource(
    "strict",
    """extern "C" __global__ void strict(float* y, float a, float b, float tiny) {
      y[0] = a * a - b, y[1] = tiny / 2, y[2] = -0.0f * a;
    }""",
)


@pytest.fixture(params=KINDS)
def device(request):
    return shared_device(request.param)


def fetch(device, buffer, shape, dtype):
    array = np.empty(shape, dtype)
    device.download([(buffer, array)])
    return array


def counts_of(device, work):
    before = device.stats()
    work()
    return {name: value - before[name] for name, value in device.stats().items()}


def affine(device, x, y, count, scale, shift):
    (kernel,) = device.load([AFFINE], PRELUDE)
    packed = np.array((scale, shift), np.dtype("f8,i4", align=True)).tobytes()
    device.launch(kernel, (-(-count // 128), 1, 1), (128, 1, 1), [x, y, packed, np.int64(count)])


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_arrays_of_any_layout_come_back_dense(device, dtype):
    whole = np.arange(120).reshape(4, 5, 6).astype(dtype)
    repeated = np.broadcast_to(whole[0, 0], (3, 6))
    arrays = [whole, whole.T, whole[::-1, 1::2], whole[:0], whole[1, 2, 3, ...], repeated]
    buffers = device.upload(arrays)
    copies = [np.empty(array.shape, dtype) for array in arrays]
    device.download(list(zip(buffers, copies, strict=True)))
    assert [copy.tobytes() for copy in copies] == [array.tobytes() for array in arrays]
    assert all(buffer.address % ALIGNMENT == 0 for buffer in buffers)


def test_transfers_larger_than_the_staging_memory(device):
    stage = transfers.STAGE_BYTES
    random = np.random.default_rng(0)
    sizes = [3, 2 * stage + 5, stage, stage // 2, 0, stage // 2 + 1, 7, stage - 300, 1]
    arrays = [np.frombuffer(random.bytes(size), np.uint8)[::-1] for size in sizes]
    copies = [np.empty_like(array) for array in arrays]
    pairs = list(zip(device.upload(arrays), copies, strict=True))
    for order in (pairs, pairs[::-1]):
        for copy in copies:
            copy[...] = 0
        device.download(order)
        assert all(map(np.array_equal, copies, arrays))


def test_a_batch_of_small_jobs_moves_once_each_way(device):
    inputs = [np.full(size, size, np.float32) for size in range(1, 200)]
    outputs = [np.empty_like(x) for x in inputs]

    def work():
        sources, targets = device.upload(inputs), device.allocate_many([x.nbytes for x in inputs])
        for x, source, target in zip(inputs, sources, targets, strict=True):
            affine(device, source, target, x.size, 2, 1)
        device.download(list(zip(targets, outputs, strict=True)))

    counts = counts_of(device, work)
    assert (counts["uploads"], counts["downloads"], counts["synchronisations"]) == (1, 1, 1)
    assert all(np.array_equal(y, 2 * x + 1) for x, y in zip(inputs, outputs, strict=True))


def test_pointers_take_byte_offsets(device):
    x, y = device.upload([np.arange(8, dtype=np.float32), np.zeros(8, np.float32)])
    affine(device, x.at(12), y.at(4), 3, -1, 0)
    assert fetch(device, y, 8, "f4").tolist() == [0, -3, -4, -5, 0, 0, 0, 0]
    assert fetch(device, y.at(8, 8), 2, "f4").tolist() == [-4, -5]


def test_arithmetic_is_not_contracted_or_flushed(device):
    (kernel,), y = device.load([STRICT], PRELUDE), device.allocate(12)
    a, tiny = np.float32(1 + 2**-12), np.float32(2**-140)
    device.launch(kernel, ONE, ONE, [y, a, a * a, tiny])
    assert fetch(device, y, 3, "f4").tobytes() == np.float32([0, 2**-141, -0.0]).tobytes()


def test_launch_limits(device):
    (kernel,), (y,) = device.load([STRICT], PRELUDE), device.upload([np.ones(3, np.float32)])
    args = [y, *np.float32([1, 1, 1])]
    for block in [(1025, 1, 1), (32, 33, 1), (1, 1, 65), (0, 1, 1)]:
        with pytest.raises(InvalidArgument, match="expected a block"):
            device.launch(kernel, ONE, block, args)
    for grid in [(2**31, 1, 1), (1, 65536, 1), (1, 1, -1)]:
        with pytest.raises(InvalidArgument, match="expected a grid"):
            device.launch(kernel, grid, ONE, args)
    with pytest.raises(InvalidArgument, match="shared"):
        device.launch(kernel, ONE, ONE, args, shared_bytes=300_000)
    device.launch(kernel, (4, 0, 1), ONE, args)
    assert fetch(device, y, 3, "f4").tolist() == [1, 1, 1]


def test_errors_leave_the_device_usable(device):
    with pytest.raises(OutOfMemory):
        device.allocate(2**50)
    with pytest.raises(CompileError, match="nonsense"):
        device.load(
            [GeneratedSource("broken", 'extern "C" __global__ void broken() { nonsense; }')]
        )
    assert fetch(device, *device.upload([np.int8([5])]), 1, "i1") == 5


def test_memory_is_freed_with_its_last_buffer(device):
    before = device.stats()["device_memory_used_bytes"]
    part = device.allocate(1 << 24).at(16)
    assert device.stats()["device_memory_used_bytes"] >= before + (1 << 24)
    del part
    assert device.stats()["device_memory_used_bytes"] <= before


@pytest.mark.parametrize("dtype", dtypes.FLOATS, ids=str)
@pytest.mark.parametrize("sizes", [(3, 5, 7, 4), (1, 1, 1, 3000), (2, 64, 1, 1)], ids=str)
@pytest.mark.parametrize("result", [dtypes.FLOAT32, dtypes.BFLOAT16], ids=str)
@pytest.mark.parametrize("tensor_cores", [True, False])
def test_matmul_with_transposed_padded_and_repeated_operands(
    device, dtype, sizes, result, tensor_cores, monkeypatch
):
    monkeypatch.setattr(device, "multiplies_halves", device.multiplies_halves and tensor_cores)
    batch, rows, columns, inner = sizes
    random = np.random.default_rng(1)
    result = dtype if dtype == np.float64 else result

    def operand(count, shape, transposed):
        lines, length = shape[::-1] if transposed else shape
        # Sums of these are exact in float32, and far beyond the half types.
        stored = random.integers(0, 40, (count, lines, length + 3)).astype(dtype)
        (buffer,) = device.upload([stored])
        step = lines * (length + 3) if count > 1 else 0
        values = stored[:, :, 1 : length + 1].astype(np.float64)
        matrices = Matrices(buffer.at(dtype.itemsize), length + 3, step, transposed)
        return matrices, values.swapaxes(1, 2) if transposed else values

    for flip_a, flip_b in itertools.product([False, True], repeat=2):
        a, left = operand(batch, (rows, inner), flip_a)
        b, right = operand(1 if flip_a else batch, (inner, columns), flip_b)
        out = device.allocate(batch * rows * columns * result.itemsize)
        device.matmul(a, b, out, Product(batch, rows, columns, inner, dtype, result))
        expected = (left @ right).astype(result)
        assert np.array_equal(fetch(device, out, (batch, rows, columns), result), expected)


def test_matmul_keeps_all_of_float32(device):
    x = np.full((256, 256), 1 + 2**-20, np.float32)
    (a, b), out = device.upload([x, np.eye(256, dtype=np.float32)]), device.allocate(x.nbytes)
    device.matmul(
        Matrices(a, 256), Matrices(b, 256), out, Product(1, 256, 256, 256, x.dtype, x.dtype)
    )
    assert np.array_equal(fetch(device, out, x.shape, x.dtype), x)


def test_threads_share_a_device(device):
    def work(seed):
        x = np.arange(1000, dtype=np.float32) + seed
        y = device.allocate(x.nbytes)
        affine(device, *device.upload([x]), y, x.size, seed, 1)
        return np.array_equal(fetch(device, y, x.shape, x.dtype), x * seed + 1)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(200)))


@pytest.mark.parametrize("kind", KINDS)
def test_kernels_are_cached_one_by_one_and_corruption_is_a_miss(kind, tmp_path, monkeypatch):
    monkeypatch.setenv("OPWIRE_CACHE_DIR", str(tmp_path))
    first, second, third = (new_device(kind) for _ in range(3))

    def load(device, *sources):
        counts = counts_of(device, lambda: device.load(sources, PRELUDE))
        return counts["compile_cache_hits"], counts["compile_cache_misses"]

    assert load(first, STRICT, AFFINE, STRICT) == (0, 2)
    assert load(first, AFFINE) == (1, 0)
    assert load(second, AFFINE) == (1, 0)
    for entry in tmp_path.glob("*.kernel"):
        entry.write_bytes(entry.read_bytes()[:-1])
    assert load(third, AFFINE) == (0, 1)
    for device in (second, third):
        (x,) = device.upload([np.float32([2])])
        affine(device, x, x, 1, 3, 1)
        assert fetch(device, x, 1, "f4") == 7


def test_a_large_batch_of_kernels_keeps_its_order(device):
    text = 'extern "C" __global__ void set{0}(int* y) {{ *y = {0}; }}'
    kernels = device.load([GeneratedSource(f"set{n}", text.format(n)) for n in range(50)])
    y = device.allocate(200)
    for n, kernel in enumerate(kernels):
        device.launch(kernel, ONE, ONE, [y.at(4 * n)])
    assert fetch(device, y, 50, "i4").tolist() == list(range(50))


def test_host_arrays_are_not_borrowed(device):
    assert device.borrow(np.zeros(3)) is None


@pytest.mark.gpu
def test_cupy_arrays_pass_without_copies_on_the_callers_stream():
    import cupy

    device = shared_device("cuda")
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.arange(1 << 24, dtype=cupy.float32)[4:]
        buffer, layout = device.borrow(x)
        assert (buffer.address, layout.is_dense) == (x.data.ptr, True)
        out = device.allocate_many([4, x.nbytes])[1]
        affine(device, buffer, out, x.size, -1, 0)
        y = device.export(out, x.shape, np.dtype("f4"))
        assert y.data.ptr == out.address
        del out
        assert bool((y == -x).all())
