"""A batch is split to fit a server's limits."""

from opwire.remote import RemoteExecutor
from opwire_kernels.errors import TooLarge, Unauthorized
from tests.remote.mock import answer, assert_negated, negs, refusal, reply


def test_the_default_count_of_jobs_is_kept_to_without_asking(mock, connect):
    jobs = negs(10_001, 0)
    assert [len(result.outputs) for result in connect(mock.url).run(jobs)] == [1] * 10_001
    assert (mock.job_counts(), len(mock.seen)) == ([10_000, 1], 2)


def test_a_lower_count_is_learnt_once(mock, connect):
    mock.max_jobs = 4
    executor, jobs = connect(mock.url), negs(10)
    assert_negated(jobs, executor.run(jobs))
    assert_negated(jobs, executor.run(jobs))
    assert mock.job_counts() == [10, 4, 4, 2, 4, 4, 2]


def test_request_bytes_split_and_one_large_job_fails_alone(mock, connect):
    mock.max_request_bytes = 1_000_000
    jobs = negs(6, 100_000)
    # Far more than a socket holds, so the refusal comes while it is being sent.
    outcomes = connect(mock.url, retries=0).run([*jobs[:4], *negs(1, 10_000_000), *jobs[4:]])
    error = outcomes.pop(4)
    assert (type(error), str(error)) == (TooLarge, "see --max-request-bytes")
    assert error.request_id == "id-7"
    assert_negated(jobs, outcomes)
    assert mock.job_counts() == [2, 2, 2]


def test_a_blocking_call_reads_the_refusal_of_a_proxy_that_hangs_up(mock, url):
    mock.max_request_bytes = 1000
    (error,) = RemoteExecutor(url, retries=0).run(negs(1, 10_000_000))
    assert type(error) is TooLarge


def test_a_limit_that_is_not_told_is_found_by_halving(mock, connect):
    mock.max_request_bytes, mock.tells_limits = 5000, False
    jobs = negs(40, 100)
    assert_negated(jobs, connect(mock.url).run(jobs))
    assert len(mock.seen) < 16


def test_response_bytes_split_and_one_large_job_fails_alone(mock, connect):
    mock.max_response_bytes = 1000
    jobs = negs(100, 100)
    error, *outcomes = connect(mock.url).run([*negs(1, 300), *jobs])
    assert (type(error), str(error)) == (TooLarge, "see --max-response-bytes")
    assert_negated(jobs, outcomes)
    assert sum(mock.job_counts()) < 4 * len(jobs)


def test_jobs_that_are_all_too_large_are_sent_once(mock, connect):
    mock.max_response_bytes = 1
    assert [type(error) for error in connect(mock.url).run(negs(50))] == [TooLarge] * 50
    assert mock.job_counts() == [50]


def test_a_refusal_midway_keeps_the_results_so_far(mock, connect):
    mock.max_jobs = 2
    executor, jobs = connect(mock.url), negs(5)
    executor.run(jobs)
    mock.script = [reply(200, answer(jobs[:2])), refusal(401, "unauthorized")]
    outcomes = executor.run(jobs)
    assert_negated(jobs[:2], outcomes[:2])
    assert [type(error) for error in outcomes[2:]] == [Unauthorized] * 3
