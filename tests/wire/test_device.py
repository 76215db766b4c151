"""A request's device is read from its ends, and agrees with decoding all of it."""

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from opwire_kernels import wire
from opwire_kernels.errors import TooLarge
from tests.wire.samples import JOBS, X, stock

# Jobs may hold bytes that look like the request's own keys, right at either end of it.
DECOYS = [b"\xa6device\xa4cuda", b"\xa4jobs\x90", b"\xa6device"]
ANY_JOBS = st.lists(st.sampled_from([*DECOYS, {"device": "cuda:7"}, bytes(300)]), max_size=20)
NAMES = st.sampled_from([None, "auto", "cpu", "cuda:12", "cuda-sim", "device", "jobs", "x" * 40])


@settings(derandomize=True, database=None, deadline=None, max_examples=300)
@given(ANY_JOBS, NAMES, st.sampled_from(["first", "last", "absent"]))
def test_it_agrees_with_decoding(jobs, name, position):
    device = {} if position == "absent" else {"device": name}
    data = msgpack.packb(
        device | {"jobs": jobs} if position == "first" else {"jobs": jobs} | device
    )
    assert wire.read_device(memoryview(data)) == wire.decode_request(data).device


@pytest.mark.parametrize("device", [None, "cuda:1"])
def test_it_reads_what_the_sdk_writes(device):
    assert wire.read_device(b"".join(wire.encode_request(JOBS, device))) == (device or "auto")


def test_it_does_not_read_the_jobs():
    never_valid = b"\xc1" * 100_000
    assert wire.read_device(b"\x82\xa6device\xa3cpu\xa4jobs\x91" + never_valid) == "cpu"
    assert wire.read_device(b"\x82\xa4jobs\x91" + never_valid + b"\xa6device\xa3cpu") == "cpu"


@pytest.mark.parametrize("data", [b"", b"\x82", b"\x82\xa4jobs", b"\x82\xa6device\x07", b"{}"])
def test_bad_bytes_are_left_to_the_decoder(data):
    assert wire.read_device(data) == "auto"


@pytest.mark.parametrize("order", [1, -1], ids=["device first", "device last"])
def test_too_many_jobs_show_in_the_count(order):
    data = msgpack.packb(dict([("device", "cpu"), ("jobs", [stock(X)] * 101)][::order]))
    assert wire.read_device(data, max_jobs=101) == "cpu"
    with pytest.raises(TooLarge, match="--max-jobs"):
        wire.read_device(data, max_jobs=100)


def test_a_large_tensor_without_a_pad_can_be_stored_aligned():
    x = np.arange(1 << 15, dtype=np.float32)
    data = msgpack.packb({"jobs": [{"op": "neg", "inputs": [stock(x)]}]})
    assert (wire.aligning_offset(data) + data.index(x.tobytes())) % wire.ALIGNMENT == 0
