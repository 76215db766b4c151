"""Long stretches of alike jobs and results decode to what each would alone."""

import msgpack
import numpy as np
import pytest

from opwire_kernels import wire
from opwire_kernels.dtypes import BFLOAT16
from opwire_kernels.errors import BadResponse, InvalidArgument, TooLarge, UnknownOp
from opwire_kernels.jobs import OpJob, Result
from tests.wire.samples import BIAS, DEVICE, X, plain, received, stock

COUNT = 300
LOOPS = {
    "one input": lambda n: OpJob("neg", [X + n], {}),
    "attributes": lambda n: OpJob("bias_add", [X + n, BIAS - n], {"data_format": "NHWC"}),
    "gradient": lambda n: OpJob("mul", [X + n, BIAS - n], {}, [X * n]),
    "bfloat16": lambda n: OpJob("neg", [(X + n).astype(BFLOAT16)], {}),
    "0-d": lambda n: OpJob("add", [X, np.array(n)], {}),
    "empty": lambda n: OpJob("neg", [X[:0]], {}),
    "absent input": lambda n: OpJob("layer_norm", [X + n, None, BIAS], {}),
    "no input": lambda n: OpJob("concat", [], {}),
    "another op": lambda n: OpJob("sin" if n == 77 else "neg", [X + n], {}),
    "another shape": lambda n: OpJob("neg", [X.T if n == 256 else X + n], {}),
    "another dtype": lambda n: OpJob("neg", [np.full(4, n, "i4" if n == 2 else "f4")], {}),
    "another attribute": lambda n: OpJob("sum", [X + n], {"axis": int(n == COUNT - 1)}),
}


def decoded(jobs, start=0):
    return list(wire.decode_request(received(wire.encode_request(jobs))).jobs(start))


@pytest.mark.parametrize("start", [0, 5])
@pytest.mark.parametrize("loop", LOOPS)
def test_jobs(loop, start):
    jobs = list(map(LOOPS[loop], range(COUNT)))
    assert plain(decoded(jobs, start)) == plain(jobs[start:])


@pytest.mark.parametrize("op", ["a" * length for length in range(1, 9)])
def test_tensors_are_aligned_whatever_the_step_between_jobs(op):
    arrays = [np.arange(3.0) + n for n in range(COUNT)]
    message = msgpack.packb({"jobs": [{"op": op, "inputs": [stock(x)]} for x in arrays]})
    got = [job.inputs[0] for job in wire.decode_request(received([message])).jobs()]
    assert plain(got) == plain(arrays)
    assert all(x.flags.aligned and x.flags.c_contiguous for x in got)


def test_a_bad_bool_fails_alone():
    good = {"op": "logical_not", "inputs": [stock(np.array([True]))]}
    bad = good | {"inputs": [good["inputs"][0] | {"data": b"\x02"}]}
    jobs = wire.decode_request(msgpack.packb({"jobs": [good] * 40 + [bad]})).jobs()
    assert list(map(type, jobs)) == [OpJob] * 40 + [InvalidArgument]


def test_every_repeat_is_charged_for_its_attributes():
    jobs = decoded([OpJob("neg", [X], {"text": "x" * 4000})] * 2500)
    fitted = sum(isinstance(job, OpJob) for job in jobs)
    assert 2000 < fitted < 2100
    assert all(isinstance(job, TooLarge) for job in jobs[fitted:])


@pytest.mark.parametrize(
    "odd", [None, Result([X.T]), Result([X], None, 1, 0.5), UnknownOp("no op")]
)
def test_results_are_writable_and_apart(odd):
    outcomes = [Result([X + n]) for n in range(COUNT)]
    outcomes[50] = odd or outcomes[50]
    message = received(wire.encode_response(DEVICE, outcomes))
    _, got = wire.decode_response(message, [OpJob("neg", [X], {})] * COUNT)
    for results in (got, outcomes):
        for n in (0, 10, 280):
            results[n].outputs[0][:] = -n
    assert plain(got) == plain(outcomes)


def test_a_repeated_result_must_still_fit_its_job():
    jobs = [OpJob("neg", [X], {}, [X] if n == 30 else None) for n in range(COUNT)]
    message = received(wire.encode_response(DEVICE, [Result([X])] * COUNT))
    with pytest.raises(BadResponse, match=r"results\[30\].*expected 1 grads"):
        wire.decode_response(message, jobs)
