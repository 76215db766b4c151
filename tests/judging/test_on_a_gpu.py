"""What only a real GPU shows of a candidate on a server."""

import pytest

import opwire as ow
from tests.judging.helpers import TOKEN, judge
from tests.servers import running

pytestmark = [pytest.mark.gpu, pytest.mark.torch]

TRITON = """
    import torch, triton, triton.language as tl

    @triton.jit
    def kernel(x, y, n, stray):
        at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(y + at + stray, tl.load(x + at, at < n) * 2, at < n)

    def forward(x):
        y = torch.empty_like(x)
        kernel[(triton.cdiv(len(x), 1024),)](x, y, len(x), 2**40 * (len(x) == 7))
        return y
"""


@pytest.fixture
def gpu():

    with (
        running("--allow-kernels", "--device", "cuda", token=TOKEN) as server,
        ow.connect(server.url, token=TOKEN) as server.place,
    ):
        yield server


@pytest.mark.triton
def test_triton_runs_on_the_card_and_a_fault_costs_one_case(gpu, project):
    report = judge(gpu, TRITON, dims={"N": [5, 7, 9]})
    (failure,) = report.failures
    assert "made the GPU fault" in failure.message and failure.inputs["x"].shape == (7,)
    assert report.counts["passed"] and "interpreter" not in report.subject
    assert judge(gpu, dims={"N": [4096]}, time=True).timings


def test_cupy_works(gpu, project):
    source = "import cupy, torch\ndef forward(x): return torch.from_dlpack(cupy.from_dlpack(x) * 2)"
    assert judge(gpu, source).ok


def test_work_on_another_stream_is_not_hidden_from_the_clock(gpu, project):
    source = """
        import torch
        side = torch.cuda.Stream()
        def forward(x):
            with torch.cuda.stream(side):
                torch.cuda._sleep(10**7)
            return x * 2
    """
    assert "other streams" in str(judge(gpu, source, time=True))
