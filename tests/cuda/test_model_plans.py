"""What the schedules show at the sizes of real models, and what NVRTC makes of their kernels."""

import dataclasses
import functools
import math
import re

import pytest

import opwire as ow
from opwire_kernels.backends.cuda.generate.geometry import MULTIPROCESSORS
from opwire_kernels.backends.cuda.generate.work import Launch, Multiply
from opwire_kernels.backends.cuda.schedule import schedule
from opwire_kernels.compiler.pipeline import plan_op
from opwire_kernels.compiler.plan import Kernel
from tests.cuda.ptx import SIXTEEN_BYTES, check_unit, compiled, entry

MIB = 2**20
VOCABULARIES = (32000, 50257, 128256)
IMAGES, HUGE, TOKENS = (64, 128, 56, 56), (8, 2**24), (32768, 4096)


def job(op, *shapes, grad=False, **attrs):
    specs = [x if isinstance(x, ow.Spec) else ow.Spec(x, "bfloat16") for x in shapes]
    return op, specs, attrs, grad


def labels(count):
    return ow.Spec((count,), "int64")


def both(name, *arguments, **attrs):
    return {name: job(*arguments, **attrs), f"{name} +grad": job(*arguments, grad=True, **attrs)}


JOBS = {
    **both("matmul", "matmul", (4096, 4096), (4096, 4096)),
    **both("attention", "attention", *[(2, 32, 2048, 128)] * 3, causal=True),
    **both("attention 32k", "attention", *[(1, 32, 32768, 128)] * 3, causal=True),
    **both("conv2d", "conv2d", IMAGES, (128, 128, 3, 3), padding=1),
    **both("depthwise", "conv2d", IMAGES, (128, 1, 3, 3), padding=1, groups=128),
    **both("max_pool2d", "max_pool2d", (128, 64, 112, 112), window=3, stride=2, padding=1),
    **both("layer_norm", "layer_norm", TOKENS, (4096,), (4096,)),
    **both("rms_norm", "rms_norm", TOKENS, (4096,)),
    **both("take", "take", (32000, 4096), labels(32768)),
    **both("wide conv2d", "conv2d", (32, 1280, 64, 64), (1280, 1280, 3, 3), padding=1),
    "odd add": job("add", (128, 30001), (30001,)),
    "cumsum": job("cumsum", TOKENS),
    "cumsum float32": job("cumsum", ow.Spec((16384, 4096), "float32")),
    **{f"huge {op}": job(op, HUGE, axis=-1) for op in ("softmax", "log_softmax", "logsumexp")},
    **{f"huge {op}": job(op, HUGE, HUGE[1:]) for op in ("layer_norm", "rms_norm")},
}
for width in VOCABULARIES:
    JOBS |= {f"{op} {width}": job(op, (2048, width), axis=-1) for op in ("softmax", "argmax")}
    JOBS |= both(f"cross_entropy {width}", "cross_entropy", (2048, width), labels(2048))


@functools.cache
def scheduled(name):
    return schedule(plan_op(*JOBS[name]))


def work_of(name, kind):
    return [x for stage in scheduled(name).stages for x in stage.work if isinstance(x, kind)]


def traffic(name):
    """Bytes moved if no cache helps, in units of the first input. A loop reads on each pass."""
    whole, moved = scheduled(name), 0
    for launch in work_of(name, Launch):
        text = launch.source.text
        names = re.findall(r"__restrict__ (\w+)", text)
        for parameter, (_, buffer, _) in zip(names, launch.pointers, strict=True):
            loops = text.split("for (I first")[1:]
            passes = sum(bool(re.search(rf"load.*\({parameter} ", loop)) for loop in loops)
            moved += whole.nbytes[buffer] * max(passes, 1)
    return moved / whole.nbytes[0]


def peak(name):
    """The most device memory in use, beside the inputs and results."""
    whole, alive, most = scheduled(name), 0, 0
    for stage in whole.stages:
        alive += sum(whole.nbytes[buffer] for buffer in stage.allocates)
        most = max(most, alive)
        alive -= sum(whole.nbytes[buffer] for buffer in stage.frees)
    return most


@pytest.mark.parametrize(
    ("name", "tensors"),
    [
        ("softmax 32000", 2),
        *((f"softmax {width}", 3) for width in VOCABULARIES[1:]),
        *((f"argmax {width}", 1) for width in VOCABULARIES),
        *((f"cross_entropy {width}", 1) for width in VOCABULARIES),
        *((f"cross_entropy {width} +grad", 3) for width in VOCABULARIES),
        ("huge softmax", 3),
        ("huge log_softmax", 3),
        ("huge logsumexp", 1),
        ("huge rms_norm", 3.125),
        ("layer_norm +grad", 6),
        ("rms_norm +grad", 6),
        ("depthwise", 4.37),
        ("max_pool2d", 3.4),
    ],
)
def test_tensors_moved(name, tensors):
    assert tensors - 0.01 < traffic(name) < tensors * 1.015


@pytest.mark.parametrize("op", ["softmax", "argmax", "cross_entropy"])
def test_an_odd_vocabulary_is_loaded_in_whole_packs(op):
    (launch,) = [x for x in work_of(f"{op} 50257", Launch) if x.grid[0] == 2048]
    for loop in launch.source.text.split("for (I first")[1:]:
        assert set(re.findall(r"ow::load\w*<\d+", loop.split("// Pass")[0])) == {"ow::load<8"}


def test_a_huge_layer_norm_reads_an_eighth_and_then_twice():
    kernels = [step for step in scheduled("huge layer_norm").plan.steps if isinstance(step, Kernel)]
    assert [math.prod(kernel.shape) for kernel in kernels] == [2**24, 2**27]
    assert traffic("huge layer_norm") < 4.15, "the first kernel counts here as a whole read"


@pytest.mark.parametrize("name", ["cumsum", "cumsum float32"])
def test_cumsum_is_one_launch_with_no_copy(name):
    assert (scheduled(name).launches, peak(name)) == (1, 0)


@pytest.mark.parametrize(
    ("name", "mebibytes"),
    [
        ("matmul +grad", 0),
        ("layer_norm +grad", 9),
        ("rms_norm +grad", 5),
        ("cross_entropy 128256 +grad", 1),
        ("take +grad", 4),
        ("huge softmax", 1),
        ("conv2d", 128),
        ("conv2d +grad", 210),
        ("wide conv2d +grad", 420),
        ("depthwise", 58),
        ("max_pool2d +grad", 700),
        ("attention 32k", 5 * 1024),
        ("attention 32k +grad", 10 * 1024),
    ],
)
def test_memory_beside_the_inputs_and_results(name, mebibytes):
    assert peak(name) <= mebibytes * MIB


@pytest.mark.parametrize("name", ["attention 32k", "attention 32k +grad"])
def test_later_buffers_fit_where_earlier_ones_were(name):
    """A pool keeps what is freed, so buffers that grow from block to block would all stay."""
    whole = scheduled(name)
    sizes = [whole.nbytes[buffer] for stage in whole.stages for buffer in stage.allocates]
    tenth = len(sizes) // 10
    largest = [max(sizes[start : start + tenth]) for start in range(5 * tenth, 9 * tenth, tenth)]
    assert largest == sorted(largest, reverse=True) and largest[0] > largest[-1]


@pytest.mark.parametrize("name", ["matmul +grad", "conv2d +grad"])
def test_products_take_half_operands_as_they_are(name):
    assert {x.product.dtype.name for x in work_of(name, Multiply)} == {"bfloat16"}


def test_a_half_matmul_is_nothing_but_its_products():
    assert (len(work_of("matmul +grad", Multiply)), work_of("matmul +grad", Launch)) == (3, [])


def test_causal_attention_skips_masked_blocks_and_uses_tensor_cores():
    def operations(products):
        return sum(math.prod(each.product[:4]) for each in products)

    products, unmasked = work_of("attention 32k", Multiply), 32 * 32768**2 * 128
    # One product for the scores, and one for each of the weights' two terms.
    assert 1.5 * unmasked < operations(products) < 1.55 * unmasked
    assert operations(x for x in products if x.product.dtype == "float32") < unmasked / 1000


@pytest.mark.parametrize("name", JOBS)
def test_large_kernels_fill_the_card(name):
    for stage in scheduled(name).stages:
        size = math.prod(stage.step.shape)
        grids = [math.prod(x.grid) for x in stage.work if isinstance(x, Launch)]
        assert size < 2**21 or not grids or max(grids) >= MULTIPROCESSORS


@pytest.mark.parametrize("name", ["huge logsumexp", "huge softmax", "argmax 50257"])
def test_a_schedule_does_not_depend_on_the_ops_names(name):
    plan = scheduled(name).plan
    steps = tuple(dataclasses.replace(step, ops=("other",)) for step in plan.steps)
    renamed = schedule(dataclasses.replace(plan, steps=steps))
    assert [x.work for x in renamed.stages] == [x.work for x in scheduled(name).stages]


@pytest.mark.nvrtc
def test_kernels_for_more_than_2_to_the_32_elements_compile():
    shape = (2**20 + 4, 4096)
    jobs = [job(op, shape) for op in ("argmax", "softmax", "layer_norm", "cumsum", "transpose")]
    jobs += [job("cross_entropy", shape, labels(shape[0]), grad=True)]
    stages = [stage for each in jobs for stage in schedule(plan_op(*each)).stages]
    launches = {x.source: x for stage in stages for x in stage.work}.values()
    check_unit(compiled(launches, 90), launches)


@pytest.mark.nvrtc
def test_their_kernels_spill_nothing_and_move_16_bytes_at_a_time():
    launches = {x.source: x for name in JOBS for x in work_of(name, Launch)}
    unit = compiled(launches.values(), 90)
    check_unit(unit, launches.values())
    for name in JOBS:
        nbytes = scheduled(name).nbytes
        for launch in work_of(name, Launch):
            large = any(nbytes[buffer] >= 32 * MIB for _, buffer, _ in launch.pointers)
            if large and not re.search("conv2d|depthwise|max_pool2d|odd add", name):
                assert re.search(f"(ld|st){SIXTEEN_BYTES}", entry(unit, launch)), name
    for launch in work_of("conv2d", Launch) + work_of("depthwise", Launch):
        assert re.search(f"st{SIXTEEN_BYTES}", entry(unit, launch))
