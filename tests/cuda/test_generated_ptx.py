"""What NVRTC and ptxas make of the generated kernels."""

import functools
import itertools
import re

import pytest

import opwire as ow
from opwire_judge import catalogue
from opwire_kernels.backends.cuda import explain, nvrtc
from opwire_kernels.backends.cuda.generate.work import Launch
from opwire_kernels.backends.cuda.schedule import schedule
from opwire_kernels.compiler.pipeline import plan_op
from tests.cuda.ptx import SIXTEEN_BYTES, check_unit, compiled, entry
from tests.cuda.samples import SAMPLES, chain, crowded, indices, sample
from tests.support import FULL

pytestmark = pytest.mark.nvrtc

ARCHS = (80, 90) if FULL else (90,)
PARTS = 10 if FULL else 1
HUGE = [
    sample(lambda x: ow.softmax(x), (2**19 + 1, 4096)),
    sample(lambda x: ow.sum(x, 0), (2**19 + 1, 4096)),
    sample(lambda x: ow.cumsum(x.T), (2**19 + 1, 4096)),
    sample(chain, (2**19 + 1, 4096), (4096,)),
    sample(lambda x, i: ow.take(x, i), (2**19 + 1, 4096), indices(999), grad=True),
    sample(lambda x: ow.sort(x)[1], (2**19 + 1, 4096), dtype="int64"),
    crowded(),
]


@functools.cache
def sample_unit(arch):
    launches = [launch for each in SAMPLES + HUGE for launch in each.launches]
    return launches, compiled(launches, arch)


@pytest.mark.parametrize("arch", ARCHS)
def test_every_template_takes_its_arguments_and_spills_nothing(arch):
    launches, unit = sample_unit(arch)
    check_unit(unit, launches)
    assert "constexpr ow::Strides" in launches[-1].source.text


def test_dense_operands_move_in_16_bytes():
    launches, unit = sample_unit(90)
    packed = [x for x in launches if re.search(r"load<(2|4|8|16)>\(in0", x.source.text)]
    same_width = [x for x in packed if len(_widths(x)) == 1]
    assert {x.source.name.rpartition("_")[0] for x in same_width} == {
        *("vector", "rows", "long_rows", "columns")
    }
    for launch in packed:
        body = entry(unit, launch)
        assert re.search(f"(ld|st){SIXTEEN_BYTES}", body), launch.source.text
        if launch in same_width:
            assert re.search(f"ld{SIXTEEN_BYTES}", body), launch.source.text
        if launch in same_width and not re.search(
            r", 1> y0;", launch.source.text.split("tail)")[0]
        ):
            assert re.search(f"st{SIXTEEN_BYTES}", body), launch.source.text


def _widths(launch):
    return set(
        re.findall(r"(?:const )?([\w: ]+)\* __restrict__", launch.source.text.replace("const ", ""))
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_arithmetic_is_strict(dtype):
    each = sample(lambda x, y: (x * y + x) / y, (99,), (99,), dtype=dtype)
    ptx = compiled(each.launches, 90).ptx
    assert "div.rn.f32" in ptx
    assert not re.search(r"fma|\.ftz|\.approx", ptx)


def test_an_older_gpu_without_bfloat16_instructions():
    each = sample(lambda x: ow.softmax(x), (3, 64), dtype="bfloat16")
    check_unit(compiled(each.launches, 75), each.launches)


def test_unaligned_inputs_are_read_without_vectors():
    stages = schedule(sample(lambda x: ow.softmax(x), (3, 64)).plan, frozenset([0])).stages
    ptx = compiled(stages[0].work, 90).ptx
    assert re.search(f"st{SIXTEEN_BYTES}", ptx)
    assert not re.search(r"ld\.global(\.nc)?\.v", ptx)


def test_the_text_of_explain_compiles_as_it_is():
    text = explain(sample(chain, (32, 8), (8,), grad=True).plan)
    assert nvrtc.compile_source(text, 80).cubin


def _op_launches(op):
    """A launch of each kernel that the op's quick cases need: all of them, or the first case's."""
    dtypes = ow.place("cpu").supported_dtypes(op)
    found = {}
    for dtype in dtypes if FULL else ["float32" if "float32" in dtypes else dtypes[0]]:
        for case in itertools.islice(catalogue.cases(op, dtype, "quick"), None if FULL else 1):
            specs = [None if x is None else ow.Spec(x.shape, x.dtype) for x in case.inputs]
            plan = plan_op(op, specs, case.attrs, case.grad_output is not None)
            for stage in schedule(plan).stages:
                found.update({x.source: x for x in stage.work if isinstance(x, Launch)})
    return list(found.values())


@pytest.mark.parametrize("arch", ARCHS)
@pytest.mark.parametrize("part", range(PARTS))
def test_every_op_compiles(part, arch):
    """Between them, the ops use every primitive's expression."""
    launches = [launch for op in ow.list_ops()[part::PARTS] for launch in _op_launches(op)]
    check_unit(compiled(launches, arch), launches)
