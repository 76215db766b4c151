"""A reply's memory is used again only when nothing can see it any more."""

import numpy as np
import pytest

from opwire.remote.buffers import allocate
from opwire_kernels import wire
from opwire_kernels.jobs import OpJob, Result
from tests.wire.samples import DEVICE

SIZE = 1 << 20


def decode(count):
    x = np.ones((SIZE // count // 8, 2), np.float32)
    message = b"".join(wire.encode_response(DEVICE, [Result([x])] * count))
    buffer = allocate(len(message))
    buffer[:] = message
    _, results = wire.decode_response(buffer, [OpJob("neg", [x], {})] * count)
    return results[-1].outputs[0], len(message)


@pytest.mark.parametrize("count", [1, 100])
@pytest.mark.parametrize("view", [np.asarray, lambda x: x[1:].T[0], memoryview, np.from_dlpack])
def test_any_view_of_a_result_keeps_its_memory(view, count):
    result, size = decode(count)
    kept = view(result)
    del result
    for buffer in [allocate(size) for _ in range(8)]:
        buffer[:] = bytes(size)
    assert (np.asarray(kept) == 1).all()


def test_memory_that_was_let_go_is_used_again():
    buffer = allocate(SIZE)
    buffer[:] = b"x" * SIZE
    address = wire.address(buffer)
    del buffer
    in_between = np.zeros(SIZE + 64, np.uint8)
    assert wire.address(allocate(SIZE)) == address
    assert not in_between.any()
