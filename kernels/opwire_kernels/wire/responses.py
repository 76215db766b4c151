"""Encoding and decoding responses."""

import functools
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Raw
from msgspec.msgpack import Decoder

from ..errors import BadResponse, OpwireError, from_code
from ..jobs import Device, Job, Outcome, Result
from . import forms
from .forms import MALFORMED, cause
from .tensors import Buffer, Chunk, MessageWriter, address, array_head, map_head, pack, read_tensor

_pack_timing = struct.Struct(">9sI9sd").pack
_decode_result = Decoder(forms.ResultForm).decode


def encode_response(device: Device, outcomes: Sequence[Outcome]) -> list[Chunk]:
    """A whole response."""
    head = response_head(device, len(outcomes))
    return _write_results(outcomes, len(head)).chunks(head)


def response_head(device: Device, count: int) -> bytes:
    """The start of a response. `count` results must follow it, from `encode_results`."""
    form = forms.DeviceForm(device.kind, device.name, dict(device.versions), device.note)
    return b"\x82\xa6device" + pack(form) + b"\xa7results" + array_head(count)


def encode_results(outcomes: Iterable[Outcome], offset: int = 0, timed: bool = True) -> list[Chunk]:
    """Some results of a response, aligned for a start `offset` bytes into it.

    They are valid at any other offset too, but then the client has to copy their tensors.
    Unless `timed`, they go without `kernels` and `seconds`.
    """
    return _write_results(outcomes, offset, timed).chunks()


def _write_results(outcomes: Iterable[Outcome], offset: int, timed: bool = True) -> MessageWriter:
    writer = MessageWriter(offset)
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


def _write_result(writer: MessageWriter, result: Result, timed: bool) -> None:
    outputs, grads = result.outputs, result.grads
    timing, more = b"", 0
    if timed and (result.kernels or result.seconds):
        timing = _pack_timing(
            b"\xa7kernels\xce", result.kernels, b"\xa7seconds\xcb", result.seconds
        )
        more = 2
    if result.warnings:
        timing += b"\xa8warnings" + pack(result.warnings)
        more += 1
    if grads is None:
        writer.tensors(_result_head(len(outputs), more), outputs, timing)
    else:
        writer.tensors(_result_head(len(outputs), more + 1), outputs)
        writer.tensors(b"\xa5grads" + array_head(len(grads)), grads, timing)


def _write_error(writer: MessageWriter, error: OpwireError) -> None:
    # A compiler's log can hold bytes that are not UTF-8.
    message = error.message.encode(errors="replace").decode()
    writer.write(pack({"error": forms.ErrorForm(error.code, message)}))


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
        # Tensors decoded from a `Raw` would be read-only, so each result is found in the buffer.
        message, start = memoryview(buffer), address(results[0]) - address(buffer) if jobs else 0
        for raw, job in zip(results, jobs, strict=True):
            outcomes.append(_read_result(_decode_result(message[start : start + len(raw)]), job))
            start += len(raw)
    except MALFORMED as error:
        reason = cause(error).replace("`$", f"`$.results[{len(outcomes)}]")
        raise BadResponse(f"the reply is not an opwire response: {reason}") from None
    except OpwireError as error:
        raise BadResponse(f"results[{len(outcomes)}] of the reply: {error}") from None
    device = response.device
    return Device(device.kind, device.name, device.versions, device.note), outcomes


@functools.cache
def _response_decoder(count_bits: int) -> Callable[[Buffer], Any]:
    """The bound on results is a power of two, so that a few decoders serve every count."""
    results = Annotated[list[Raw], Meta(max_length=1 << count_bits)]
    fields: list[Any] = [("device", forms.DeviceForm), ("results", results)]
    return Decoder(msgspec.defstruct("Response", fields)).decode


def _read_result(form: forms.ResultForm, job: Job) -> Outcome:
    outputs, error = form.outputs, form.error
    if outputs is None or error is not None:
        if error is None or outputs is not None:
            raise BadResponse("expected either `outputs` or `error`")
        return from_code(error.code, job.explain_refusal(error.message))
    if len(outputs) != job.output_count:
        raise BadResponse(f"expected {job.output_count} outputs, got {len(outputs)}")
    result = Result(tuple(map(read_tensor, outputs)), None, form.kernels, form.seconds)
    result.warnings = form.warnings
    if (count := job.gradient_count) is not None:
        grads = form.grads or []
        if len(grads) != count:
            raise BadResponse(f"expected {count} grads, got {len(grads)}")
        result.grads = [None if grad is None else read_tensor(grad) for grad in grads]
    return result
