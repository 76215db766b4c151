"""Encoding and decoding responses."""

import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta
from msgspec.msgpack import Decoder

from ..errors import BadResponse, OpwireError, from_code
from ..jobs import Device, Job, KernelJob, OpJob, Out, Outcome, Result
from . import forms
from .forms import MALFORMED, cause
from .tensors import Buffer, Chunk, Writer, array_head, map_head, pack, read_tensor

_pack_timing = struct.Struct(">9sI9sd").pack


def encode_response(device: Device, outcomes: Sequence[Outcome]) -> list[Chunk]:
    """A whole response."""
    head = response_head(device, len(outcomes))
    return _write_results(outcomes, len(head)).chunks(head)


def response_head(device: Device, count: int) -> bytes:
    """The start of a response. `count` results must follow it, from `encode_results`."""
    form = forms.Device(device.kind, device.name, dict(device.versions), device.note)
    return b"\x82\xa6device" + pack(form) + b"\xa7results" + array_head(count)


def encode_results(outcomes: Iterable[Outcome], offset: int = 0) -> list[Chunk]:
    """Some results of a response, aligned for a start `offset` bytes into it.

    They are valid at any other offset too, but then the client has to copy their tensors.
    """
    return _write_results(outcomes, offset).chunks()


def _write_results(outcomes: Iterable[Outcome], offset: int) -> Writer:
    writer = Writer(offset)
    for outcome in outcomes:
        if isinstance(outcome, Result):
            start = writer.offset
            try:
                _write_result(writer, outcome)
            except OpwireError as error:
                writer.rewind(start)
                _write_error(writer, error)
        else:
            _write_error(writer, outcome)
    return writer


@functools.lru_cache(maxsize=64)
def _result_head(outputs: int, more: int) -> bytes:
    return map_head(1 + more) + b"\xa7outputs" + array_head(outputs)


def _write_result(writer: Writer, result: Result) -> None:
    outputs, grads = result.outputs, result.grads
    timed = result.kernels or result.seconds
    more = (2 if timed else 0) + (grads is not None)
    writer.tensors(_result_head(len(outputs), more), outputs)
    if grads is not None:
        writer.tensors(b"\xa5grads" + array_head(len(grads)), grads)
    if timed:
        writer.write(
            _pack_timing(b"\xa7kernels\xce", result.kernels, b"\xa7seconds\xcb", result.seconds)
        )


def _write_error(writer: Writer, error: OpwireError) -> None:
    # A compiler's log can hold bytes that are not UTF-8.
    message = error.message.encode(errors="replace").decode()
    writer.write(pack({"error": forms.Error(error.code, message)}))


def decode_response(buffer: Buffer, jobs: Sequence[Job]) -> tuple[Device, list[Outcome]]:
    """The device, and the outcome of each of `jobs`. Raises `BadResponse`.

    Tensors are views of `buffer`, writable if it is, or copies where they were misaligned.
    """
    try:
        response = _response_decoder(len(jobs).bit_length())(buffer)
    except MALFORMED as error:
        raise BadResponse(f"the reply is not an opwire response: {cause(error)}") from None
    results = response.results
    if len(results) != len(jobs):
        raise BadResponse(f"expected {len(jobs)} results, got {len(results)}")
    # In place: freeing each form as it is read spares a long batch many garbage collections.
    for index, job in enumerate(jobs):
        try:
            results[index] = _read_result(results[index], job)
        except OpwireError as error:
            raise BadResponse(f"results[{index}] of the reply: {error}") from None
    device = response.device
    return Device(device.kind, device.name, device.versions, device.note), results


@functools.cache
def _response_decoder(count_bits: int) -> Callable[[Buffer], Any]:
    """Bounded by a power of two, so that a few decoders serve every count of jobs."""
    results = Annotated[list[forms.Result], Meta(max_length=1 << count_bits)]
    fields: list[Any] = [("device", forms.Device), ("results", results)]
    return Decoder(msgspec.defstruct("Response", fields)).decode


def _read_result(form: forms.Result, job: Job) -> Outcome:
    outputs, error = form.outputs, form.error
    if outputs is None or error is not None:
        if error is None or outputs is not None:
            raise BadResponse("expected either `outputs` or `error`")
        return from_code(error.code, error.message)
    if isinstance(job, OpJob) and len(outputs) == 1:
        result = Result([read_tensor(outputs[0])], None, form.kernels, form.seconds)
    elif len(outputs) == (count := _output_count(job)):
        result = Result(list(map(read_tensor, outputs)), None, form.kernels, form.seconds)
    else:
        raise BadResponse(f"expected {count} outputs, got {len(outputs)}")
    if not isinstance(job, KernelJob) and job.grad_outputs is not None:
        grads = form.grads or []
        if len(grads) != len(job.inputs):
            raise BadResponse(f"expected {len(job.inputs)} grads, got {len(grads)}")
        result.grads = [None if grad is None else read_tensor(grad) for grad in grads]
    return result


def _output_count(job: Job) -> int:
    if isinstance(job, KernelJob):
        return sum(isinstance(argument, Out) for argument in job.args)
    return 1 if isinstance(job, OpJob) else len(job.fetch)
