"""What can be read off a schedule with no compiler: launches, their shapes, the bytes moved."""

import math
import re
import subprocess
import sys

import pytest

import opwire as ow
from opwire_kernels.backends.cuda import explain
from opwire_kernels.backends.cuda.generate.work import Pointer
from opwire_kernels.backends.cuda.schedule import schedule
from opwire_kernels.grids import check_launch
from tests.cuda.samples import SAMPLES, chain, indices, sample, templates_of

SQUARE, LINE = (4096, 4096), (4096,)


def softmax(x):
    return ow.softmax(x)


def bias_add(x, bias):
    return ow.bias_add(x, bias)


def layer_norm(x, weight, bias):
    return ow.layer_norm(x, weight, bias)


def test_the_samples_reach_every_template():
    for each in SAMPLES:
        assert each.templates in ("", templates_of(each.launches)), each.specs
    reached = {name for each in SAMPLES for name in templates_of(each.launches).split()}
    assert reached == {
        *("vector", "strided", "tiled", "rows", "long_rows", "columns"),
        *("pad", "fold", "check_index", "gather", "merge", "sum_chunks", "sum_segments"),
        *("scan", "row_scan", "sort_tiles", "merge_runs", "unranked", "ranks"),
    }


@pytest.mark.parametrize("width", [2, 33, 515, 4096, 50257])
@pytest.mark.parametrize("op", ["softmax", "log_softmax", "logsumexp", "layer_norm", "rms_norm"])
def test_a_row_op_of_modest_size_is_one_launch_with_the_work_around_it(op, width):
    axis = (-1,) if op == "logsumexp" else ()
    for shape in [(2, width), (1, width), (width,)]:
        each = sample(lambda x: -getattr(ow, op)(ow.tanh(x), *axis), shape, dtype="float16")
        assert len(each.launches) == 1


def test_logsumexp_over_several_axes_fills_the_device():
    launches = sample(lambda x: ow.logsumexp(x), SQUARE).launches
    assert [math.prod(launch.grid) >= 1024 for launch in launches] == [True, False] * 2


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (lambda x: ow.sum(x), (2**28,)),
        (lambda x: ow.sum(x, 1), (3, 2**26)),
        (lambda x: ow.sum(x, 0), (2**26, 3)),
        (lambda x: ow.sum(x, 0), (2**14, 2**14)),
        (lambda x: ow.sum(x, (0, 2, 3)), (256, 3, 224, 224)),
    ],
)
def test_few_long_rows_fill_the_device_in_two_stages(function, shape):
    first, _ = sample(function, shape).launches
    assert math.prod(first.grid) >= 2048


@pytest.mark.parametrize(
    "each",
    [
        sample(lambda x: ow.sin(x), SQUARE, dtype="bfloat16"),
        sample(lambda x: ow.gelu(x), SQUARE),
        sample(bias_add, SQUARE, LINE),
        sample(chain, SQUARE, LINE),
        sample(softmax, SQUARE),
        sample(softmax, SQUARE, grad=True),
        sample(layer_norm, SQUARE, LINE, LINE),
        sample(lambda x: ow.sum(x, 0), SQUARE),
        sample(lambda x: ow.sum(x, 1), SQUARE),
    ],
    ids=lambda each: "-".join(node.op for node in each.program.nodes) + "-grad" * each.grad,
)
def test_bytes_moved_are_within_two_percent_of_the_least(each):
    """A kernel moves each of its buffers once, unless it loops over a row in several passes."""
    plan, launches = each.plan, each.launches
    nbytes = schedule(plan).nbytes
    least = sum(nbytes[: plan.input_count]) + plan.result_bytes
    touched = [arg.buffer for x in launches for arg in x.args if isinstance(arg, Pointer)]
    assert least <= sum(nbytes[buffer] for buffer in touched) <= 1.02 * least
    assert all(launch.source.text.count("for (I first") <= 1 for launch in launches)


@pytest.mark.parametrize(
    ("function", "shapes", "most"),
    [
        (lambda x: ow.sin(x), [(n,) for n in range(2, 3000, 7)] + [(5, 7, 9), (2**30,)], 1),
        (lambda x: x * 3 + 1, [(n, m) for n in (2, 64, 999) for m in (3, 64, 1000)], 1),
        (softmax, [(n, m) for n in (1, 3, 999) for m in range(2, 4097, 31)], 2),
        (lambda x: ow.sum(x, -1), [(n, m) for n in (1, 999) for m in range(2, 4097, 31)], 2),
    ],
)
def test_a_new_shape_rarely_needs_a_new_kernel(function, shapes, most):
    sources = {x.source for shape in shapes for x in sample(function, shape).launches}
    assert len(sources) == most


@pytest.mark.parametrize("last", [ow.neg, ow.softmax])
def test_a_long_body_is_not_unrolled(last):
    def sines(x):
        for _ in range(300):
            x = ow.sin(x)
        return last(x)

    (launch,) = sample(sines, SQUARE).launches
    assert set(re.findall(r"OW_EACH\(\w+, (\d+)\)", launch.source.text)) == {"1"}


def test_a_constant_is_an_argument():
    gentle, steep = (sample(lambda x, s=s: ow.leaky_relu(x, s), (8,)) for s in (0.1, 0.3))
    assert gentle.launches[0].source == steep.launches[0].source


@pytest.mark.parametrize(
    ("each", "index"),
    [
        (sample(softmax, (2**18, 4096)), "int"),
        (sample(softmax, (2**19 + 1, 4096)), "long long"),
        (sample(softmax, (1, 2**31 + 8)), "long long"),
        (sample(lambda x: -x, (2**31 - 1,)), "long long"),
        # Few elements, far apart; then many, from few.
        (sample(lambda x: x[:, 0], (3, 2**31)), "long long"),
        (sample(lambda x: ow.sum(ow.broadcast_to(x, (2**31, 4)), 1), (4,)), "long long"),
        (sample(lambda x, i: ow.take(x, i), (2**21, 2**13), indices(1)), "long long"),
    ],
)
def test_indices_have_64_bits_where_32_could_overflow(each, index):
    assert f"using I = {index};" in each.launches[-1].source.text


@pytest.mark.parametrize("shape", [(2**33, 2), (2, 2**33), (2**17, 2**17), (70_000, 3, 70_000)])
def test_huge_tensors_stay_within_the_launch_limits(shape):
    functions = [softmax, lambda x: x.T, lambda x: ow.sum(x, 0), lambda x: ow.cumsum(x, 1)]
    for function in functions:
        for launch in sample(function, shape).launches:
            check_launch(launch.grid, launch.block)


def test_explain_gives_groups_launches_and_source():
    text = explain(sample(lambda x, b: chain(x, b) @ x.T, (32, 8), (8,)).plan)
    assert text.startswith("// 2 kernels\n")
    assert "// group 1: bias_add, sin, neg, mul, ceil" in text
    assert "(elementwise over (32, 8))" in text
    assert "grid (1, 1, 1), block (256, 1, 1)" in text
    assert "calls cuBLAS: 1 of (32, 8) @ (8, 32), float32" in text
    assert text.count('extern "C" __global__') == 1


def test_explain_needs_neither_cupy_nor_a_compiler():
    script = (
        "import sys, opwire as ow;"
        "text = ow.place('cpu').explain(ow.trace(lambda x: -x, x=ow.Spec((8,), 'float32')));"
        "assert '__global__' in text and 'cupy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], env={"PATH": ""}, check=True)
