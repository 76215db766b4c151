"""Bad requests and bad replies get clear errors, at little cost."""

import re
import tracemalloc

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_kernels import wire
from opwire_kernels.errors import (
    BadResponse,
    InvalidArgument,
    InvalidRequest,
    OpwireError,
    TooLarge,
    UnsupportedDtype,
)
from opwire_kernels.jobs import Job, OpJob, Outcome
from tests.support import FULL
from tests.wire.samples import DEVICE, JOBS, OUTCOMES, X, stock

REQUEST = b"".join(wire.encode_request(JOBS))
RESPONSE = b"".join(wire.encode_response(DEVICE, OUTCOMES))
GOOD = {"op": "neg", "inputs": [stock(X)]}
*_, PROGRAM, KERNEL = msgpack.unpackb(REQUEST)["jobs"]
HOLE = "put the bytes here"


def neg(**tensor):
    return {"op": "neg", "inputs": [stock(X) | tensor]}


def program(**fields):
    return PROGRAM | {"program": PROGRAM["program"] | fields}


def packed(value, filling=b""):
    return msgpack.packb(value).replace(msgpack.packb(HOLE), filling)


def many(element, count):
    return b"\xdd" + count.to_bytes(4) + element * count


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"", "truncated"),
        (b'{"jobs": []}', "got `int`"),
        (REQUEST[:-1], "truncated"),
        (REQUEST + b"\0", "trailing"),
        (packed([]), "got `array`"),
        (packed({}), "`jobs`"),
        (packed({"jobs": {}}), "$.jobs"),
        (packed({"jobs": [], "device": 3}), "$.device"),
        (packed({"jobs": [], "devcie": "cpu"}), "`devcie`"),
        # From Python 3.14 on, only the size of the stack bounds the depth.
        (packed({"jobs": [HOLE]}, b"\x91" * 4_000_000 + b"\0"), "nested too deeply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bytes_that_are_no_request(data, text):
    with pytest.raises(InvalidRequest, match=re.escape(text)):
        wire.decode_request(data)


@pytest.mark.parametrize(
    ("job", "kind", "text"),
    [
        (3, InvalidArgument, "job: Expected `object`, got `int`"),
        ({"inputs": []}, InvalidArgument, "missing required field `op`"),
        ({"op": "neg"}, InvalidArgument, "neg: Object missing required field `inputs`"),
        (GOOD | {"atrs": {}}, InvalidArgument, "neg: Object contains unknown field `atrs`"),
        (GOOD | {"program": {}}, InvalidArgument, "unknown field `program`"),
        (GOOD | {"attrs": [1]}, InvalidArgument, "neg: attrs: Expected"),
        (GOOD | {"attrs": {"axis": {"a": 1}}}, InvalidArgument, "attrs['axis']"),
        (GOOD | {"attrs": {"axis": [[[1]]]}}, InvalidArgument, "attrs['axis']"),
        (GOOD | {"grad_outputs": [7]}, InvalidArgument, "$.grad_outputs[0]"),
        (neg(strides=[1]), InvalidArgument, "unknown field `strides` - at `$.inputs[0]`"),
        (neg(dtype="object"), UnsupportedDtype, "neg: inputs[0]: expected a dtype"),
        (neg(dtype="flaot32"), UnsupportedDtype, "did you mean 'float32'"),
        (neg(dtype="complex64"), UnsupportedDtype, "'complex64'"),
        (neg(data="text"), InvalidArgument, "$.inputs[0].data"),
        (neg(data=bytes(23)), InvalidArgument, "expected 24 bytes"),
        (neg(data=bytes(28)), InvalidArgument, "got 28"),
        (neg(shape=[-2, -3]), InvalidArgument, "sizes of 0 or more"),
        (neg(shape=[True, 6]), InvalidArgument, "got `bool`"),
        (neg(shape=[2.0, 3]), InvalidArgument, "got `float`"),
        (neg(shape=[1] * 8 + [6]), InvalidArgument, "rank of at most 8"),
        (neg(shape=[2**32, 2**32], data=b""), InvalidArgument, "2**60"),
        (neg(shape=[2**63, 0], data=b""), InvalidArgument, "2**60"),
        (neg(dtype="bool", shape=[2], data=b"\1\2"), InvalidArgument, "a byte of 2"),
        (PROGRAM | {"fused": True}, InvalidArgument, "program: Object contains unknown field"),
        (program(nodes=[{"op": "neg", "inputs": ["x"]}]), InvalidArgument, "nodes: Expected"),
        (program(nodes=7), InvalidArgument, "nodes: Expected `array`"),
        (program(inputs=PROGRAM["program"]["inputs"] * 2), InvalidArgument, "one name twice"),
        (program(nodes=[0] * 10_001), TooLarge, "(--max-program-nodes), got 10001"),
        (KERNEL | {"args": [{}]}, InvalidArgument, "launch: args[0]: expected exactly one"),
        (KERNEL | {"args": [{"value": stock(X)}]}, InvalidArgument, "of shape ()"),
        (KERNEL | {"grid": 4}, InvalidArgument, "$.grid"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_job_fails_alone(job, kind, text):
    before, error, after = wire.decode_request(packed({"jobs": [GOOD, job, GOOD]})).jobs()
    assert type(error) is kind
    assert text in str(error)
    assert before.inputs[0].tobytes() == after.inputs[0].tobytes() == X.tobytes()


def test_optional_keys_may_be_nil_or_absent():
    bare = {"program": PROGRAM["program"], "inputs": PROGRAM["inputs"]}
    jobs = [GOOD | {"attrs": None, "grad_outputs": None}, bare]
    op, run = wire.decode_request(packed({"device": None, "jobs": jobs})).jobs()
    assert (op.attrs, op.grad_outputs) == ({}, None)
    assert (run.fetch, run.grad_outputs, run.fuse) == (["y", "z"], None, True)


def test_jobs_are_counted_before_any_is_read():
    assert len(wire.decode_request(packed({"jobs": [GOOD] * 3}), max_jobs=3)) == 3
    with pytest.raises(TooLarge, match=r"at most 3 jobs.*--max-jobs"):
        wire.decode_request(packed({"jobs": HOLE}, many(b"\xc1", 4)), max_jobs=3)


def test_descriptions_have_one_allowance_for_the_whole_request():
    wide = packed({"op": "concat", "inputs": HOLE}, many(b"\xc0", 100_000))
    jobs = wire.decode_request(packed({"jobs": HOLE}, many(wide, 20))).jobs()
    assert [type(job) for job in jobs] == [OpJob] * 2 + [TooLarge] * 18


def peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def jobs_or_refusal(data):
    try:
        return list(wire.decode_request(data).jobs())
    except (InvalidRequest, TooLarge) as error:
        return [error]


@pytest.mark.parametrize("element", [b"\x90", b"\x80", b"\xc0", b"\x01"], ids=repr)
@pytest.mark.parametrize(
    "jobs",
    [
        HOLE,
        [HOLE],
        [GOOD | {"inputs": HOLE}],
        [GOOD | {"attrs": {"axis": HOLE}}],
        [GOOD | {"other": HOLE}],
        [neg(shape=HOLE)],
        [program(nodes=HOLE)],
        [program(nodes=[{"op": "neg", "inputs": HOLE}])],
        [program(nodes=[{"op": "neg", "inputs": [0], "attrs": {"a": HOLE}}])],
        [KERNEL | {"args": HOLE}],
    ],
)
def test_millions_of_elements_cost_no_memory(jobs, element):
    data = packed({"jobs": jobs}, many(element, 2_000_000))
    found = []
    assert peak_bytes(lambda: found.extend(jobs_or_refusal(data))) < 200_000
    assert isinstance(found[0], InvalidArgument | TooLarge)


def test_a_huge_key_makes_a_short_message():
    (error,) = jobs_or_refusal(packed({"jobs": [GOOD | {"k" * 1_000_000: 1}]}))
    assert "unknown field `kkk" in str(error)
    assert len(str(error)) < 300


def response(*results, **fields):
    return packed({"device": {"kind": "cpu", "name": "x"}, "results": results} | fields)


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (b"<html>", "not an opwire response"),
        (packed({"results": []}), "`device`"),
        (response(), "expected 1 results, got 0"),
        (response(*[{"outputs": []}] * 2), "expected 1 results, got 2"),
        (response({}), "either `outputs` or `error`"),
        (response({"outputs": [], "error": {"code": "a", "message": ""}}), "either"),
        (response({"error": {"code": "internal"}}), "`message`"),
        (response({"outputs": []}), "expected 1 outputs, got 0"),
        (response({"outputs": [None]}), "$.results[0].outputs[0]"),
        (response({"outputs": [stock(X)]}), "expected 1 grads, got 0"),
        (response({"outputs": [stock(X) | {"data": b""}]}), "expected 24 bytes"),
        (response({"outputs": [stock(X) | {"dtype": "O"}]}), "expected a dtype"),
        (response({"outputs": [stock(np.array([2], "u1")) | {"dtype": "bool"}]}), "byte of 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_reply(data, text):
    with pytest.raises(BadResponse, match=re.escape(text)):
        wire.decode_response(data, [OpJob("neg", [X], {}, [X])])


def test_a_reply_may_have_new_keys_and_codes():
    results = (
        {"outputs": [stock(X) | {"new": 1}], "new": 1},
        {"error": {"code": "x", "message": "m"}},
    )
    _, (result, error) = wire.decode_response(response(*results, new=1), JOBS[:1] * 2)
    assert result.outputs[0].tobytes() == X.tobytes()
    assert (type(error), error.code, str(error)) == (OpwireError, "x", "m")


def test_millions_of_results_cost_no_memory():
    data = packed({"device": {"kind": "cpu", "name": "x"}, "results": HOLE}, many(b"\x80", 10**6))

    def decode():
        with pytest.raises(BadResponse, match=r"\$\.results"):
            wire.decode_response(data, JOBS)

    assert peak_bytes(decode) < 200_000


VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats()
    | st.binary(max_size=30)
    | st.text(max_size=5)
    | st.sampled_from(["bool", "uint64", "bfloat16", msgpack.ExtType(1, b"x")]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=6,
)


def places(value):
    """Every (container, key) within `value`."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


@st.composite
def with_a_value_changed(draw, data):
    message = msgpack.unpackb(data)
    candidates = list(places(message))
    container, key = candidates[draw(st.integers(0, len(candidates) - 1))]
    if draw(st.integers(0, 5)):
        container[key] = draw(VALUES)
    else:
        del container[key]
    return msgpack.packb(message)


@st.composite
def with_bytes_changed(draw, data):
    start = draw(st.integers(0, len(data)))
    return data[:start] + draw(st.binary(max_size=5)) + data[start + draw(st.integers(0, 5)) :]


def damaged(data):
    return with_a_value_changed(data) | with_bytes_changed(data) | st.binary(max_size=40)


FUZZ = settings(max_examples=20_000 if FULL else 500, deadline=None, derandomize=True)


@FUZZ
@given(damaged(REQUEST))
def test_any_request_gives_jobs_or_our_errors(data):
    found = []
    assert peak_bytes(lambda: found.extend(jobs_or_refusal(data))) < 2_000_000
    assert all(isinstance(job, Job | OpwireError) for job in found)


@FUZZ
@given(damaged(RESPONSE))
def test_any_reply_gives_outcomes_or_bad_response(data):
    try:
        _, outcomes = wire.decode_response(data, JOBS)
    except BadResponse:
        return
    assert [isinstance(outcome, Outcome) for outcome in outcomes] == [True] * len(JOBS)
