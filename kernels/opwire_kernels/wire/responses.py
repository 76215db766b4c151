"""Encoding and decoding responses."""

import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw
from msgspec.msgpack import Decoder

from ..errors import BadResponse, OpwireError, from_code
from ..jobs import Device, Job, KernelJob, OpJob, Out, Outcome, Result
from . import forms
from .forms import MALFORMED, cause
from .repeats import repeated_tensors, stretches
from .tensors import Buffer, Chunk, Writer, address, array_head, map_head, pack, read_tensor

_pack_timing = struct.Struct(">9sI9sd").pack
_decode_result = Decoder(forms.Result).decode


def encode_response(device: Device, outcomes: Sequence[Outcome]) -> list[Chunk]:
    """A whole response."""
    head = response_head(device, len(outcomes))
    return _write_results(outcomes, len(head)).chunks(head)


def response_head(device: Device, count: int) -> bytes:
    """The start of a response. `count` results must follow it, from `encode_results`."""
    form = forms.Device(device.kind, device.name, dict(device.versions), device.note)
    return b"\x82\xa6device" + pack(form) + b"\xa7results" + array_head(count)


def encode_results(outcomes: Iterable[Outcome], offset: int = 0, timed: bool = True) -> list[Chunk]:
    """Some results of a response, aligned for a start `offset` bytes into it.

    They are valid at any other offset too, but then the client has to copy their tensors.
    Unless `timed`, they go without `kernels` and `seconds`.
    """
    return _write_results(outcomes, offset, timed).chunks()


def _write_results(outcomes: Iterable[Outcome], offset: int, timed: bool = True) -> Writer:
    writer = Writer(offset)
    for outcome in outcomes:
        if isinstance(outcome, Result):
            start = writer.offset
            try:
                _write_result(writer, outcome, timed)
            except OpwireError as error:
                writer.rewind(start)
                _write_error(writer, error)
        else:
            _write_error(writer, outcome)
    return writer


@functools.lru_cache(maxsize=64)
def _result_head(outputs: int, more: int) -> bytes:
    return map_head(1 + more) + b"\xa7outputs" + array_head(outputs)


def _write_result(writer: Writer, result: Result, timed: bool) -> None:
    outputs, grads = result.outputs, result.grads
    timing, more = b"", 0
    if timed and (result.kernels or result.seconds):
        timing = _pack_timing(
            b"\xa7kernels\xce", result.kernels, b"\xa7seconds\xcb", result.seconds
        )
        more = 2
    if grads is None:
        writer.tensors(_result_head(len(outputs), more), outputs, timing)
    else:
        writer.tensors(_result_head(len(outputs), more + 1), outputs)
        writer.tensors(b"\xa5grads" + array_head(len(grads)), grads, timing)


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
    outcomes: list[Outcome] = []
    try:
        for part in stretches(0, len(jobs)):
            _read_results(buffer, results[part], jobs[part], outcomes)
    except MALFORMED as error:
        reason = cause(error).replace("`$", f"`$.results[{len(outcomes)}]")
        raise BadResponse(f"the reply is not an opwire response: {reason}") from None
    except OpwireError as error:
        raise BadResponse(f"results[{len(outcomes)}] of the reply: {error}") from None
    device = response.device
    return Device(device.kind, device.name, device.versions, device.note), outcomes


@functools.cache
def _response_decoder(count_bits: int) -> Callable[[Buffer], Any]:
    """Bounded by a power of two, so that a few decoders serve every count of jobs."""
    results = Annotated[list[Raw], Meta(max_length=1 << count_bits)]
    fields: list[Any] = [("device", forms.Device), ("results", results)]
    return Decoder(msgspec.defstruct("Response", fields)).decode


def _read_results(
    message: Buffer, raws: Sequence[Raw], jobs: Sequence[Job], outcomes: list[Outcome]
) -> None:
    """Adds to `outcomes`. Forms are decoded one by one, to die before a garbage collection."""
    # Tensors decoded from a `Raw` would be read-only.
    rest = memoryview(message)[address(raws[0]) - address(message) :]
    stop = len(raws[0])
    first = _read_result(_decode_result(rest[:stop]), jobs[0])
    if (
        len(jobs) > 1
        and isinstance(first, Result)
        and all(type(job) is OpJob and job.grad_outputs is None for job in jobs)
        and (each := repeated_tensors(message, raws, first.outputs))
    ):
        outcomes += [Result(outputs, None, first.kernels, first.seconds) for outputs in each]
        return
    outcomes.append(first)
    for raw, job in zip(raws[1:], jobs[1:], strict=True):
        start, stop = stop, stop + len(raw)
        outcomes.append(_read_result(_decode_result(rest[start:stop]), job))


def _read_result(form: forms.Result, job: Job) -> Outcome:
    outputs, error = form.outputs, form.error
    if outputs is None or error is not None:
        if error is None or outputs is not None:
            raise BadResponse("expected either `outputs` or `error`")
        return from_code(error.code, error.message)
    if isinstance(job, OpJob) and len(outputs) == 1:
        # The garbage collector stops tracking a tuple of arrays, but never a list.
        result = Result((read_tensor(outputs[0]),), None, form.kernels, form.seconds)
        if job.grad_outputs is None:
            return result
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
