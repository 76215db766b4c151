"""Every kernel template against the `cpu` place, at sizes around where it changes its ways."""

import itertools

import numpy as np
import pytest

import opwire as ow
from opwire_kernels.backends.cuda.generate import geometry, writer
from tests.cuda.samples import SAMPLES, WIDTHS, indices, on_cuda, place, run_both, sample


def around(*edges):
    return sorted({edge + step for edge in edges for step in (-1, 0, 1)} - {0})


@on_cuda
def test_the_samples(device):
    run_both(place(device), SAMPLES, exact=False)


@on_cuda
def test_the_samples_with_64_bit_indices(device, monkeypatch):
    monkeypatch.setattr(geometry, "_INT32_REACH", 0)
    texts = [launch.source.text for each in SAMPLES for launch in each.launches]
    assert all("using I = long long;" in text for text in texts)
    run_both(ow.place(device), SAMPLES, exact=False)


@on_cuda
def test_strides_that_do_not_fit_in_the_parameters(device, monkeypatch):
    monkeypatch.setattr(writer, "PARAMETER_BYTES", 0)
    samples = [sample(lambda x: x.T + 1, (3, 5, 7)), sample(lambda x: ow.sum(x, (0, 2)), (3, 5, 7))]
    assert all("constexpr ow::Strides" in each.launches[0].source.text for each in samples)
    run_both(ow.place(device), samples)


@on_cuda
@pytest.mark.parametrize("dtype", WIDTHS)
def test_packs_and_tails(device, dtype):
    pack = 16 // np.dtype(dtype).itemsize
    sizes = around(1, pack, 32 * pack, 256 * pack, 512 * pack, 1024 * pack)
    pairs = [((size,), other) for size in sizes for other in ((size,), ())]
    run_both(place(device), [sample(lambda x, y: x - y, *pair, dtype=dtype) for pair in pairs])


@on_cuda
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_broadcasts(device, dtype):
    samples = []
    for last in (3, 8, 24, 520):
        shape = (2, 3, 2, 5, last)
        for kept in itertools.product((False, True), repeat=len(shape)):
            other = tuple(size if keep else 1 for size, keep in zip(shape, kept, strict=True))
            samples.append(sample(lambda x, y: x - y, shape, other, dtype=dtype))
    run_both(place(device), samples)


@on_cuda
def test_views(device):
    views = [
        lambda x: x[1:],
        lambda x: x[:, 1:, 4:],
        lambda x: x[:, :, 1:5],
        lambda x: x[::-1, ::-1, ::-1],
        lambda x: x[::-1, ::2],
        lambda x: x[1, 2, 3],
        lambda x: ow.concat([x, -x[:, :, :3], x], 2),
        lambda x: ow.pad(x, [(1, 0), (0, 2), (4, 4)], 7),
    ]
    samples = [sample(view, (3, 5, 12)) for view in views]
    for shape, axes in itertools.product(
        [(3, 95, 65), (33, 32, 31), (16, 1, 1025)], itertools.permutations(range(3))
    ):
        samples.append(sample(lambda x, axes=axes: ow.flip(ow.transpose(x, axes), 0), shape))
    samples.append(sample(lambda x: ow.transpose(x), (2, 3) * 4))
    run_both(place(device), samples)


@on_cuda
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_rows_of_every_width(device, dtype):
    widths = around(2, 8, 16, 32, 256, 512, 1536, 4096, 8192, 16384, 32768)
    widths += [width + 8 for width in (512, 8192, 16384, 32768)]
    shapes = [(3, width) for width in widths] + [(rows, 24) for rows in around(1, 16, 128, 256)]

    def centred(x):
        # Two dependent reductions, with an output from each pass.
        shifted = x - ow.max(x, -1, keepdims=True)
        wide = ow.cast(shifted, "float32")
        return {"shifted": shifted, "out": wide - ow.sum(wide, -1, keepdims=True)}

    run_both(place(device), [sample(centred, shape, dtype=dtype) for shape in shapes])


@on_cuda
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_sums_along_rows_and_down_columns(device, dtype):
    def rows(x):
        return ow.sum(x, 1)

    def columns(x):
        return ow.sum(x, 0)

    widths = [*around(2, 16, 32, 512, 2048, 4096, 30720), 61440, 61456, 300_000]
    samples = [sample(rows, (count, width), dtype=dtype) for count in (1, 3) for width in widths]
    shapes = itertools.product([*around(2, 8, 32), 480, 481, 961], [2, 3, 16, 33, 128, 272, 1040])
    samples += [sample(columns, shape, dtype=dtype) for shape in [*shapes, (40_000, 3)]]
    run_both(place(device), samples)


@on_cuda
def test_reductions_over_every_set_of_axes(device):
    sets = [axes for count in (1, 2, 3, 4) for axes in itertools.combinations(range(4), count)]
    samples = []
    for shape, axes in itertools.product([(3, 5, 7, 9), (2, 6, 3, 40)], sets):
        samples.append(sample(lambda x, axes=axes: ow.sum(x, axes), shape))
        samples.append(sample(lambda x, axes=axes: ow.max(x.T[::-1], axes), shape))
    run_both(place(device), samples)


@on_cuda
def test_split_reductions_keep_their_stores_and_epilogues(device):
    def down(x, scale):
        doubled = x * 2
        return {"doubled": doubled, "out": ow.sum(doubled, 0) * scale - ow.min(doubled, 0)}

    def channels(x, bias):
        return ow.bias_add(x, bias)

    samples = [
        sample(down, (1000, 132), (132,)),
        sample(down, (20_000, 3), (3,)),
        sample(down, (100_000,), ()),
        sample(channels, (9, 2, 100, 100), (2,), grad=True),
    ]
    assert [len(each.launches) for each in samples[:3]] == [2, 2, 2]
    run_both(place(device), samples)


@on_cuda
def test_a_large_tensors_variance_fills_the_device(device):
    each = sample(lambda x: ow.var(x), (2**22,))
    assert all(launch.grid[1] >= 256 for launch in each.launches[::2])
    run_both(place(device), [each], exact=False)


@on_cuda
def test_more_stores_than_one_kernel_takes(device):
    def many_stores(x):
        return {f"y{number}": x + number for number in range(100)}

    def many_per_row(x, scale):
        total = ow.sum(x * scale, 1, keepdims=True)
        return many_stores(total) | {f"z{number}": scale + number for number in range(70)}

    run_both(place(device), [sample(many_stores, (37,)), sample(many_per_row, (3, 70_000), (3, 1))])


@on_cuda
def test_scans(device):
    shapes = [(2, length, 1) for length in around(1, 8, 256, 2048, 4096)]
    shapes += [
        (outer, length, inner) for outer in (1, 70) for length in (5, 65) for inner in (1, 3, 33)
    ]
    shapes += [(1, 5000, 32), (1, 3, 300), (1, 300_001, 1)]
    shapes += [(5, length, 1) for length in around(128, 132, 512, 516)]
    run_both(place(device), [sample(lambda x: ow.cumsum(x, 1), shape) for shape in shapes])


@on_cuda
def test_a_scan_keeps_negative_zero(device):
    zeros = np.full(3000, -0.0, np.float32)
    assert np.signbit(place(device).cumsum(zeros)).all()


@on_cuda
def test_gathers_and_their_gradients(device):
    samples = [
        sample(lambda x, i: ow.take(x, i, 1), (outer, 5, inner), indices(count), grad=True)
        for count in around(1, 256, 1024, 2048)
        for outer, inner in [(1, 1), (2, 3), (1, 4), (3, 2)]
    ]
    run_both(place(device), samples)


@on_cuda
@pytest.mark.parametrize("entries", [1, 3, 1000, 100_000])
def test_scatter_of_a_long_index_list(device, entries):
    random = np.random.default_rng(entries)
    picks = random.integers(0, entries, 20_000)
    weights = random.standard_normal(picks.size).astype(np.float32)
    x = np.zeros(entries, np.float32)
    _, (got, _) = place(device).vjp("take", x, picks, grad_output=weights)
    exact = np.bincount(picks, weights, entries)
    bound = 2.0**-23 * np.bincount(picks, np.abs(weights), entries)
    assert (np.abs(got - exact) <= bound).all()


@on_cuda
def test_matrix_products_read_views_in_place(device):
    samples = [
        sample(lambda a, b: a @ b, (2, 3, 5), (5, 4), grad=True),
        sample(lambda a, b: a.T @ b.T, (5, 3), (4, 5), grad=True),
        sample(lambda a, b: a[1:, 2:7] @ b[::2], (4, 9), (10, 1), grad=True),
        sample(lambda a, b: a[:, 1] @ b[:, 2], (6, 3), (6, 4), grad=True),
        sample(lambda a, b: a @ b, (3, 1), (1, 4), dtype="float16", grad=True),
    ]
    assert not samples[1]._replace(grad=False).launches
    run_both(place(device), samples)


@on_cuda
@pytest.mark.parametrize(
    "function",
    [
        lambda x: ow.sum(x),
        lambda x: ow.sum(ow.reshape(x, (-1, 4)), 0) * 4,
        lambda x: ow.max(ow.sum(x - ow.min(x) * 0, keepdims=True) + x * 0),
    ],
    ids=["split", "columns", "one block"],
)
def test_long_sums_stay_accurate(device, function):
    x = np.full(2**21, 0.1, np.float32)
    (got,) = place(device).run(ow.trace(function, x=x), {"x": x}).outputs.values()
    np.testing.assert_allclose(got, float(x[0]) * x.size, rtol=2.0**-21)


@on_cuda
def test_long_sums_that_are_not_finite(device):
    x = np.ones((4, 10_000), np.float32)
    x[0, 17], x[1, 9999], x[2], x[3, :2] = np.inf, np.nan, -3e38, (np.inf, -np.inf)
    np.testing.assert_array_equal(place(device).sum(x, 1), [np.inf, np.nan, -np.inf, np.nan])
