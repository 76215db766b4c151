"""No body gives a 500, an internal error, a hang or a dead worker."""

import msgpack
import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from opwire_kernels.dtypes import BY_NAME
from opwire_kernels.ops import OPS
from tests.server import clients as c
from tests.support import FULL

fuzz = settings(
    max_examples=5000 if FULL else 150,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)

SIZES = st.sampled_from([-7, -1, 0, 1, 2, 3, 2**31, 2**40, 2**63 - 1, 2**64 - 1])
ANYTHING = st.recursive(
    st.none() | st.booleans() | SIZES | st.floats() | st.text(max_size=4) | st.binary(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=5,
)
DTYPES = st.sampled_from(["float32"] * 10 + list(BY_NAME))
SHAPES = st.lists(st.integers(0, 3), max_size=4)
TENSORS = st.one_of(
    st.builds(lambda shape, dtype: c.tensor(np.ones(shape, BY_NAME[dtype])), SHAPES, DTYPES),
    # Empty, so that the data fits however large the other sizes are.
    st.builds(lambda n, dtype: {"dtype": dtype, "shape": [n, 0], "data": b""}, SIZES, DTYPES),
)


@st.composite
def jobs(draw):
    op = OPS[draw(st.sampled_from(sorted(OPS)))]
    inputs = draw(st.lists(TENSORS, min_size=op.required, max_size=len(op.tensors)))
    values = SIZES | st.lists(SIZES, max_size=3) | ANYTHING
    attrs = draw(st.fixed_dictionaries({}, optional=dict.fromkeys(op.attributes, values)))
    job = {"op": op.name, "inputs": inputs, "attrs": attrs}
    return job | draw(st.dictionaries(st.just("grad_outputs"), st.lists(TENSORS, max_size=1)))


def check(server, content):
    response = c.post(server, content)
    if response.status_code == 200:
        outcomes = msgpack.unpackb(response.content)["results"]
        assert not {"internal", "worker_crashed", "timeout"} & set(c.codes(outcomes)), outcomes
    else:
        assert response.status_code in (400, 409, 413)
        assert "worker" not in response.json()["error"]["message"]


@fuzz
@given(st.lists(jobs() | ANYTHING, max_size=4))
def test_strange_jobs(plain, batch):
    check(plain, c.body(*batch))


@fuzz
@given(
    st.lists(st.tuples(st.integers(0, 200), st.integers(0, 2), st.binary(max_size=5)), max_size=3)
)
def test_damaged_requests(plain, edits):
    content = bytearray(c.body(c.job("sum", c.X, axis=[0]), c.job("add", c.X, c.X), device="cpu"))
    for position, length, replacement in edits:
        content[position : position + length] = replacement
    check(plain, bytes(content))


def test_bodies_that_grow_when_decoded(plain):
    count = 8 << 20
    lists = b"\xdd" + count.to_bytes(4) + b"\x90" * count
    c.assert_refused(c.post(plain, b"\x81\xa4jobs" + lists), 413, "too_large", "--max-jobs")
    check(plain, b"\x81\xa4jobs\x91\x82\xa2op\xa3neg\xa6inputs" + lists)
    check(plain, b"\x81\xa4jobs\x91\x83\xa2op\xa3sum\xa6inputs\x90\xa5attrs\x81\xa4axis" + lists)
