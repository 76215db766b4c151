"""What `inputs`, `dims` and `fixed` mean, and the errors for what cannot be judged."""

import subprocess
import sys

import pytest
import torch

import opwire as ow
from opwire_judge.traced import memory
from tests.pytorch.helpers import add_rms_norm, judge, make_rows, passes


def recording(seen, function=torch.neg):
    def candidate(*tensors):
        seen.append([x.detach().clone() for x in tensors])
        return function(*tensors)

    return candidate


def test_a_dim_gives_its_ends_the_neighbours_of_tiles_and_real_widths():
    seen, dims = [], {"n": ow.Dim(8, 6000, multiple_of=8), "rows": [1, 3]}

    def make(dtype, rows, n):
        return (torch.randn(rows, n, dtype=dtype),)

    passes(torch.neg, recording(seen), make, dims=dims, dtypes=[torch.float16], grad=False)
    rows, widths = map(set, zip(*(x.shape for (x,) in seen), strict=True))
    assert rows == {1, 3} and {8, 6000} < widths and all(n % 8 == 0 for n in widths)
    assert widths & {768, 1024, 2048, 3072, 4096, 5120}
    assert widths & {2**power + 8 for power in range(5, 13)}
    assert {x.dtype for (x,) in seen} == {torch.float16}


def test_each_of_a_list_of_examples_is_tried_in_its_own_dtype():
    examples = [(torch.randn(3),), (torch.randn(2, 2).bfloat16(),)]
    report = passes(torch.neg, torch.neg, examples, level="quick")
    assert [cell.dtype for cell in report.cells] == ["float32", "bfloat16"]


def test_a_fixed_argument_keeps_its_values():
    seen, table = [], torch.arange(6.0).cos()

    def rotate(x, cos):
        return x * cos

    passes(rotate, recording(seen, rotate), (torch.randn(4, 6), table), fixed=["cos"])
    assert all(torch.equal(cos, table) for _, cos in seen)
    assert len({x.sum().item() for x, _ in seen}) > 10


def test_a_case_on_which_the_specification_is_not_finite_is_dropped():
    def positive_only(x):
        assert (x > 0).all()
        return x.log()

    passes(torch.log, positive_only, (torch.rand(20) + 0.5,))


def test_a_random_specification_is_refused_with_its_line_and_op():
    def noisy(x):
        return x + torch.randn_like(x)

    line = noisy.__code__.co_firstlineno + 1
    with pytest.raises(ow.InvalidArgument, match=rf"test_arguments.py:{line}: aten.randn_like"):
        judge(noisy, noisy, (torch.randn(3),))


def test_a_specification_that_leaves_pytorch_is_refused_with_its_line_and_op():
    def through_numpy(x):
        return torch.from_numpy(x.detach().numpy() * 2)

    line = through_numpy.__code__.co_firstlineno + 1
    with pytest.raises(ow.InvalidArgument, match=rf"test_arguments.py:{line}: Tensor.numpy"):
        judge(through_numpy, through_numpy, (torch.randn(3),))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": None}, "needs inputs"),
        ({"candidate": None}, "needs a candidate"),
        ({"inputs": 3}, "expected inputs as a tuple"),
        ({"inputs": (torch.ones(2),)}, "fails on the example.*missing 2 required"),
        ({"inputs": lambda dtype: 1 / 0}, "inputs failed for .*ZeroDivisionError"),
        ({"inputs": make_rows(torch.float32), "dims": {"T": [2]}}, "dims need a function"),
        ({"dims": {"h": [2]}}, "dims has 'h', but inputs takes dtype, T, H"),
        ({"dims": {"H": [2.5]}}, "expected a list of sizes or a Dim for 'H'"),
        ({"fixed": ["wieght"]}, "did you mean 'weight'"),
        ({"reference": abs}, "takes no reference"),
        ({"candidate": torch.nn.Linear}, "pass an instance of it"),
        ({"candidate": "absent.py:kernel"}, "cannot read absent.py"),
        ({"place": "cuda-sim"}, "PyTorch does not run on 'cuda-sim'"),
    ],
)
def test_bad_arguments_are_named(changes, message):
    with pytest.raises(ow.InvalidArgument, match=message):
        judge(add_rms_norm, **{"candidate": add_rms_norm, "inputs": make_rows} | changes)


def test_a_case_that_cannot_fit_is_not_run(monkeypatch):
    monkeypatch.setattr(memory, "_free_bytes", lambda device: 2**20)
    options = {"dtypes": ["float32"], "level": "quick"}
    report = passes(add_rms_norm, add_rms_norm, make_rows, dims={"T": [2, 500]}, **options)
    assert report.counts["not run"] == 1 and "for want of memory: the example, T=500" in str(report)
    report = judge(add_rms_norm, add_rms_norm, make_rows, dims={"T": [500]}, **options)
    assert not report.ok and report.counts["passed"] == 0


PEAK = """
import resource, torch, opwire as ow
def chain(x):
    for _ in range(6):
        x = torch.tanh(x) * 1.5
    return x
def peak(size):
    options = dict(inputs=(torch.randn(size),), grad=False, level="quick", seed=1, place="cpu")
    assert ow.validate(chain, candidate=chain, **options).ok
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
print(-peak(8) + peak(2**20))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="ru_maxrss is in KiB only on Linux")
def test_memory_follows_the_live_tensors_and_not_the_length_of_the_graph():
    live = 3 * 2**20 * 8  # The input, one operand and one result, in float64.
    assert int(subprocess.check_output([sys.executable, "-c", PEAK])) < 12 * live
