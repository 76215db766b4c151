"""What is encoded is what is decoded, aligned and uncopied, and stock msgpack agrees."""

import json
import re
from pathlib import Path

import msgpack
import numpy as np
import pytest

from opwire_kernels import dtypes, wire
from opwire_kernels.errors import CompileError, InvalidArgument, TooLarge, UnsupportedDtype
from opwire_kernels.jobs import KINDS, KernelJob, OpJob, Result
from tests.wire.samples import DEVICE, JOBS, OUTCOMES, X, plain, received, stock

HERE = Path(__file__).parent


def through(jobs):
    return wire.decode_request(received(wire.encode_request(jobs))).jobs()


def test_the_frozen_request_still_reads():
    request = wire.decode_request((HERE / "request-v1.msgpack").read_bytes())
    assert request.device == "cuda:1"
    assert plain(list(request.jobs())) == plain(JOBS)


def test_the_frozen_response_still_reads():
    decoded = wire.decode_response((HERE / "response-v1.msgpack").read_bytes(), JOBS)
    assert plain(decoded) == plain((DEVICE, OUTCOMES))


def test_what_is_written_is_still_the_frozen_form():
    request, response = wire.encode_request(JOBS, "cuda:1"), wire.encode_response(DEVICE, OUTCOMES)
    assert b"".join(request) == (HERE / "request-v1.msgpack").read_bytes()
    assert b"".join(response) == (HERE / "response-v1.msgpack").read_bytes()


def test_stock_msgpack_reads_the_documented_form():
    def unpadded(chunks):
        return msgpack.unpackb(
            b"".join(chunks), object_hook=lambda map: {k: v for k, v in map.items() if k != "pad"}
        )

    job = OpJob("sum", [X], {"axis": (0, 1)}, [X])
    form = {"op": "sum", "inputs": [stock(X)], "attrs": {"axis": [0, 1]}}
    assert unpadded(wire.encode_request([job])) == {"jobs": [form | {"grad_outputs": [stock(X)]}]}
    results = unpadded(wire.encode_response(DEVICE, OUTCOMES[:3]))["results"]
    assert results[0] == {"error": {"code": "unknown_op", "message": "no op 'ngé'"}}
    assert results[1]["grads"][:2] == [stock(X), None]
    assert results[2] == {"outputs": [stock(X > 0)]}


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_shape_and_stride_arrives_aligned(dtype):
    big = (np.arange(300 * 400) % 7).astype(dtype).reshape(300, 400)
    arrays = [big, big.T, big[::-2, 1:], big[:3, :5], big[0, 0, ...], big[:0], big[:, :0]]
    arrays += [np.broadcast_to(big[0], (200, 400)), big[0, :1].reshape((1,) * 8)] * 2
    (job,) = through([OpJob("concat", arrays, {})])
    assert plain(job.inputs) == plain(arrays)
    assert all(array.ctypes.data % 64 == 0 for array in job.inputs if array.size)


def test_large_tensors_are_copied_by_neither_end():
    big = np.ones(wire.VIEW_BYTES, dtypes.BFLOAT16)
    job = OpJob("add", [big, X], {})
    chunks = wire.encode_request([job])
    assert np.shares_memory(np.asarray(chunks[1]), big)
    buffer = received(chunks)
    (decoded,) = wire.decode_request(buffer).jobs()
    assert all(np.shares_memory(array, np.asarray(buffer)) for array in decoded.inputs)

    chunks = wire.encode_response(DEVICE, [Result([big])])
    assert np.shares_memory(np.asarray(chunks[1]), big)
    buffer = received(chunks)
    (output,) = wire.decode_response(buffer, [job])[1][0].outputs
    assert np.shares_memory(output, np.asarray(buffer))
    assert output.flags.writeable


@pytest.mark.parametrize("shift", range(8))
def test_a_stock_clients_misaligned_data_is_realigned(shift):
    x = np.arange(5.0)
    tensor = {"pad": bytes(shift)} | stock(x)
    buffer = received([msgpack.packb({"jobs": [{"op": "neg", "inputs": [tensor]}]})])
    (array,) = next(wire.decode_request(buffer).jobs()).inputs
    assert array.flags.aligned
    assert plain(array) == plain(x)


def test_a_response_can_be_put_together_from_parts():
    head = wire.response_head(DEVICE, len(OUTCOMES))
    parts = [chunk for outcome in OUTCOMES for chunk in wire.encode_results([outcome])]
    _, outcomes = wire.decode_response(received([head, *parts]), JOBS)
    assert plain(outcomes) == plain(OUTCOMES)


def test_decoding_can_resume_at_any_job():
    data = b"".join(wire.encode_request(JOBS))
    request = wire.decode_request(data)
    assert sum(request.sizes()) == len(data) - wire.RequestWriter().nbytes
    assert (len(request), request.device) == (5, "auto")
    assert plain(list(request.jobs(3))) == plain(JOBS[3:])


def test_numpy_values_in_attributes_travel_as_plain_ones():
    attrs = {"a": np.int64(2), "b": np.dtype(dtypes.BFLOAT16), "c": np.arange(2), "d": np.float16}
    (job,) = through([OpJob("cast", [X], attrs)])
    assert job.attrs == {"a": 2, "b": "bfloat16", "c": (0, 1), "d": "float16"}


def test_stray_bytes_in_a_bool_tensor_leave_as_true():
    (job,) = through([OpJob("any", [np.array([0, 7, 1], np.uint8).view(bool)], {})])
    assert job.inputs[0].tobytes() == b"\0\1\1"


def test_a_message_that_is_not_unicode_still_travels():
    chunks = wire.encode_response(DEVICE, [CompileError("bad \udcff byte")])
    assert str(wire.decode_response(received(chunks), JOBS[:1])[1][0]) == "bad ? byte"


@pytest.mark.parametrize(
    ("job", "kind", "text"),
    [
        (OpJob("pad", [X], {"value": object()}), InvalidArgument, "pad: expected numbers"),
        (OpJob("pad", [X], {"value": 2**70}), InvalidArgument, "pad: "),
        (OpJob("add", [X, X.astype(complex)], {}), UnsupportedDtype, "complex128"),
        (OpJob("neg", [X.astype(">f4")], {}), InvalidArgument, "byte order"),
        (OpJob("neg", [np.broadcast_to(X, (2**30, 2, 3))], {}), TooLarge, "4 GiB"),
        (KernelJob("", "k", (1,), (1,), [X, 3]), InvalidArgument, "args[1]"),
    ],
)
def test_a_job_that_cannot_be_encoded_leaves_the_request_intact(job, kind, text):
    writer = wire.RequestWriter()
    writer.add(JOBS[0])
    with pytest.raises(kind, match=re.escape(text)):
        writer.add(job)
    writer.add(JOBS[1])
    assert b"".join(writer.chunks()) == b"".join(wire.encode_request(JOBS[:2]))


def test_the_writer_stops_at_a_size_but_always_takes_a_first_job():
    big = OpJob("neg", [np.zeros(wire.VIEW_BYTES)], {})
    writer = wire.RequestWriter()
    assert writer.add(big, max_bytes=10)
    assert not writer.add(big, max_bytes=writer.nbytes + 1000)
    assert writer.add(JOBS[0], max_bytes=writer.nbytes + 1000)
    data = b"".join(writer.chunks())
    assert len(data) == writer.nbytes
    assert plain(list(wire.decode_request(data).jobs())) == plain([big, JOBS[0]])


def test_the_openapi_schemas_are_whole():
    schemas = wire.openapi_schemas()
    assert list(schemas) == ["Request", "Response", "Refusal"]
    assert not re.search(r'\$ref|Form"', json.dumps(schemas))
    jobs = schemas["Request"]["properties"]["jobs"]["items"]["oneOf"]
    assert [job["title"] for job in jobs] == [kind.__name__ for kind in KINDS]
