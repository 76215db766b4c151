"""The client against a real server with small limits, compared with a local executor."""

import numpy as np
import pytest

from opwire_kernels.errors import DeviceUnavailable, TooLarge, Unauthorized
from opwire_kernels.executor import LocalExecutor
from opwire_kernels.jobs import OpJob, ProgramJob, Result
from tests.remote.mock import assert_negated, negs, peak_bytes
from tests.servers import running
from tests.wire.samples import BIAS, JOBS, PROGRAM, X, plain

TOKEN = "a token for tests"
LIMITS = "--max-jobs 50 --max-request-bytes 1000000 --max-response-bytes 2000000"


@pytest.fixture(scope="module")
def url():
    with running("--device", "cpu", *LIMITS.split(), token=TOKEN) as server:
        yield server.url


@pytest.fixture
def executor(connect, url):
    return connect(url, token=TOKEN, retries=0)


def untimed(outcome):
    return plain([outcome.outputs, outcome.grads] if isinstance(outcome, Result) else outcome)


def test_results_and_errors_are_the_local_ones(executor):
    jobs = [
        *JOBS[:4],
        ProgramJob(PROGRAM, [X, BIAS], ["y", "z"]),
        ProgramJob(PROGRAM, [X, X], ["y"]),
        ProgramJob(PROGRAM, [X, BIAS], ["w"]),
        OpJob("add", [X, X.T], {}),
        OpJob("sum", [X.T[::-1]], {"axis": (0, 1)}),
        OpJob("sum", [X], {"axis": 5}),
        OpJob("take", [X, np.array([1, 1])], {}, [X]),
        OpJob("sin", [X > 0], {}),
    ]
    local = LocalExecutor("cpu")
    remote = executor.run(jobs)
    assert list(map(untimed, remote)) == list(map(untimed, local.run(jobs)))
    assert all(outcome.request_id for outcome in remote if not isinstance(outcome, Result))
    assert remote[4].kernels == local.run(jobs[4:5])[0].kernels > 0
    assert remote[4].seconds > 0
    assert executor.device == local.device


def test_a_batch_past_every_limit_is_answered_but_for_the_jobs_too_large_alone(executor):
    jobs = negs(120) + negs(9, 100_000)
    growing = [OpJob("broadcast_to", [BIAS + i], {"shape": (70_000, 3)}) for i in range(7)]
    too_large = [*negs(1, 5_000_000), OpJob("broadcast_to", [BIAS], {"shape": (10**6, 3)})]
    upload, download, *outcomes = executor.run(too_large + growing + jobs)
    assert (type(upload), type(download)) == (TooLarge, TooLarge)
    assert "--max-request-bytes" in str(upload)
    assert "--max-response-bytes" in str(download)
    for job, outcome in zip(growing, outcomes[:7], strict=True):
        assert plain(outcome.outputs) == plain([np.broadcast_to(job.inputs[0], (70_000, 3))])
    assert_negated(jobs, outcomes[7:])


def test_refusals_come_through_even_in_the_middle_of_an_upload(connect, url):
    with pytest.raises(Unauthorized) as caught:
        connect(url, token="wrong", retries=0).run(negs(1, 10_000_000))
    assert caught.value.request_id
    with pytest.raises(DeviceUnavailable, match="cuda"):
        _ = connect(url, token=TOKEN, device="cuda:63").device


def test_a_refusal_in_the_middle_of_an_upload_comes_through_a_proxy(connect, url, monkeypatch):
    # The server also takes the requests that are meant for a proxy.
    monkeypatch.setenv("HTTP_PROXY", url)
    with pytest.raises(Unauthorized):
        connect("far.invalid", token="wrong", retries=0).run(negs(1, 10_000_000))


def test_info(executor):
    assert executor.info()["limits"]["max_jobs"] == 50


@pytest.fixture(scope="module")
def roomy_url():
    with running("--device", "cpu") as server:
        yield server.url


@pytest.mark.parametrize("proxied", [False, True], ids=["direct", "proxied"])
def test_a_call_allocates_its_result_and_no_copy_of_a_tensor(
    connect, roomy_url, monkeypatch, proxied
):
    monkeypatch.setenv("HTTP_PROXY", roomy_url)
    executor, jobs = connect("far.invalid" if proxied else roomy_url), negs(1, 16 << 20)
    size, outcomes = jobs[0].inputs[0].nbytes, executor.run(negs(1))
    assert size <= peak_bytes(lambda: outcomes.extend(executor.run(jobs))) < 1.1 * size
    assert_negated(jobs, outcomes[1:])
    total = [OpJob("sum", jobs[0].inputs, {})]
    assert peak_bytes(lambda: outcomes.extend(executor.run(total))) < 0.1 * size
    assert outcomes[2].outputs[0] > 0
