"""Decoding requests. No input makes this slow or large out of proportion to its size."""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw
from msgspec.msgpack import Decoder

from ..errors import InvalidArgument, InvalidRequest, OpwireError, TooLarge, brief
from ..jobs import Job, KernelJob, OpJob, Out, ProgramJob, Tensor
from ..program import Attrs, Node, Program, Spec
from . import forms
from .forms import MALFORMED, cause
from .repeats import repeated_tensors, stretches
from .tensors import Buffer, array_length, read_scalar, read_tensor

MAX_ATTRS_BYTES = 4096

DESCRIPTION_BYTES = 8 << 20
"""What one request may spend on attributes, nodes and lists, which all grow when decoded."""

_BYTES_PER_NODE = 256
_BYTES_PER_ENTRY = 32
# The limit on jobs is enough to bound lists this short.
_FREE_ENTRIES = 8

_Form = TypeVar("_Form")
_Value = TypeVar("_Value")


class _Kind(msgspec.Struct):
    """The keys that tell jobs apart."""

    op: Raw = forms.ABSENT
    program: Raw = forms.ABSENT
    kernel: Raw = forms.ABSENT


_decode_kind = Decoder(_Kind).decode
_decode_op_job = Decoder(forms.OpJob).decode
_decode_program_job = Decoder(forms.ProgramJob).decode
_decode_kernel_job = Decoder(forms.KernelJob).decode
_decode_nodes = Decoder(list[forms.Node]).decode
_decode_attrs = Decoder(dict[str, Raw] | None).decode
_decode_attribute = Decoder(forms.Attribute).decode


@dataclass(frozen=True, slots=True)
class Request:
    """A request whose jobs have been counted and told apart, but not yet decoded."""

    device: str
    """`"auto"` where the request names none."""
    _message: Buffer
    _jobs: Sequence[Raw]
    _max_nodes: int

    def __len__(self) -> int:
        return len(self._jobs)

    def sizes(self) -> list[int]:
        """The bytes that each job takes in the request."""
        return list(map(len, self._jobs))

    def jobs(self, start: int = 0) -> Iterator[Job | OpwireError]:
        """The jobs from `start` on, with an error in the place of each malformed one.

        They are decoded as they are asked for, so a long batch can stay in the processor's cache.
        Their tensors are read-only views of the request's buffer, or copies where misaligned.
        """
        reader = _JobReader(self._message, self._max_nodes)
        parts = (reader.read_all(self._jobs[part]) for part in stretches(start, len(self)))
        return itertools.chain.from_iterable(parts)


def decode_request(buffer: Buffer, max_jobs: int = 10_000, max_nodes: int = 10_000) -> Request:
    """Open a request. Raises `InvalidRequest`, or `TooLarge` for more than `max_jobs` jobs."""
    try:
        envelope = _envelope_decoder(max_jobs)(buffer)
    except MALFORMED as error:
        reason = cause(error)
        if reason.startswith("Expected `array` of length"):
            message = f"expected at most {max_jobs} jobs in a request (--max-jobs), got more"
            raise TooLarge(message) from None
        message = f'expected a msgpack map such as {{"jobs": [...]}}: {reason}'
        raise InvalidRequest(message) from None
    device = "auto" if envelope.device is None else envelope.device
    return Request(device, buffer, envelope.jobs, max_nodes)


@functools.lru_cache(maxsize=8)
def _envelope_decoder(max_jobs: int) -> Callable[[Buffer], Any]:
    fields: list[Any] = [
        ("jobs", Annotated[list[Raw], Meta(max_length=max_jobs)]),
        ("device", forms.Name | None, None),
    ]
    return Decoder(msgspec.defstruct("Envelope", fields, forbid_unknown_fields=True)).decode


class _JobReader:
    """Decodes jobs, keeping count of what their descriptions have cost."""

    def __init__(self, message: Buffer, max_nodes: int) -> None:
        self._message = message
        self._max_nodes = max_nodes
        self._allowance = max(DESCRIPTION_BYTES, _BYTES_PER_NODE * max_nodes)
        self._spent = 0

    def read_all(self, raws: Sequence[Raw]) -> Iterable[Job | OpwireError]:
        before = self._spent
        first = self._read(raws[0])
        if len(raws) > 1 and isinstance(first, OpJob):
            spent = before + (self._spent - before) * len(raws)
            if spent <= self._allowance and (jobs := self._repeats(first, raws)):
                self._spent = spent
                return jobs
        return itertools.chain([first], map(self._read, raws[1:]))

    def _repeats(self, first: OpJob, raws: Sequence[Raw]) -> list[OpJob]:
        """All the jobs, if they are `first` but for their data."""
        op, attrs, count = first.op, first.attrs, len(first.inputs)
        tensors = [*first.inputs, *(first.grad_outputs or ())]
        each = repeated_tensors(self._message, raws, tensors) or ()
        if first.grad_outputs is None:
            return [OpJob(op, inputs, attrs) for inputs in each]
        return [OpJob(op, given[:count], attrs, given[count:]) for given in each]

    def _read(self, raw: Raw) -> Job | OpwireError:
        try:
            # Most jobs are ops, so try that before looking at the keys.
            try:
                form = _decode_op_job(raw)
            except MALFORMED as error:
                return self._other_job(raw, error)
            return self._op_job(form)
        except MALFORMED as error:
            return InvalidArgument(f"{_title(raw)}: {cause(error)}")
        except OpwireError as error:
            return type(error)(f"{_title(raw)}: {error}")

    def _other_job(self, raw: Raw, as_op: Exception) -> Job:
        kind = _decode_kind(raw)
        if kind.program and not kind.op:
            return self._program_job(_decode_program_job(raw))
        if kind.kernel and not kind.op:
            return self._kernel_job(_decode_kernel_job(raw))
        raise InvalidArgument(cause(as_op))

    def _spend(self, nbytes: int) -> None:
        if self._spent + nbytes > self._allowance:
            raise TooLarge(
                f"expected at most {self._allowance} bytes of attributes, nodes and lists in a "
                "request, got more; send fewer jobs at once, or raise --max-program-nodes"
            )
        self._spent += nbytes

    def _op_job(self, form: forms.OpJob) -> OpJob:
        if form.attrs or len(form.inputs) > _FREE_ENTRIES:
            self._spend(min(len(form.attrs), MAX_ATTRS_BYTES) + _BYTES_PER_ENTRY * len(form.inputs))
        upstream = form.grad_outputs
        return OpJob(
            form.op,
            _read_each("inputs", read_tensor, form.inputs),
            _read_attrs(form.attrs) if form.attrs else {},
            None if upstream is None else _read_each("grad_outputs", read_tensor, upstream),
        )

    def _program_job(self, form: forms.ProgramJob) -> ProgramJob:
        upstream = form.grad_outputs
        self._spend(
            _BYTES_PER_ENTRY * sum(map(len, (form.inputs, form.fetch or (), upstream or ())))
        )
        program = self._program(form.program)
        gradients = None
        if upstream is not None:
            tensors = _read_each("grad_outputs", read_tensor, upstream.values())
            gradients = dict(zip(upstream, tensors, strict=True))
        inputs = _read_each("inputs", read_tensor, form.inputs)
        fetch = list(program.outputs) if form.fetch is None else form.fetch
        return ProgramJob(program, inputs, fetch, gradients, form.fuse)

    def _program(self, form: forms.Program) -> Program:
        if (count := array_length(form.nodes)) > self._max_nodes:
            raise TooLarge(
                f"expected at most {self._max_nodes} nodes (--max-program-nodes), got {count}"
            )
        entries = len(form.inputs) + len(form.constants) + len(form.outputs)
        self._spend(len(form.nodes) + _BYTES_PER_ENTRY * entries)
        inputs = dict(_read_each("inputs", _read_input, form.inputs))
        if len(inputs) < len(form.inputs):
            raise InvalidArgument("expected inputs with different names, got one name twice")
        try:
            nodes = _decode_nodes(form.nodes)
        except MALFORMED as error:
            raise InvalidArgument(f"nodes: {cause(error)}") from None
        constants = _read_each("constants", read_tensor, form.constants)
        return Program(
            inputs, tuple(constants), tuple(_read_each("nodes", _read_node, nodes)), form.outputs
        )

    def _kernel_job(self, form: forms.KernelJob) -> KernelJob:
        self._spend(_BYTES_PER_ENTRY * (len(form.args) + len(form.options)))
        args = _read_each("args", _read_argument, form.args)
        return KernelJob(
            form.source, form.kernel, form.grid, form.block, args, form.shared_bytes, form.options
        )


def _title(raw: Raw) -> str:
    """What to call a malformed job in its error: its op, where that much can be read."""
    try:
        kind = _decode_kind(raw)
        if 1 < len(kind.op) <= 80:
            return msgspec.msgpack.decode(kind.op, type=str)
    except MALFORMED:
        return "job"
    return "program" if kind.program else "launch" if kind.kernel else "job"


def _read_each(
    key: str, read: Callable[[_Form], _Value], entries: Iterable[_Form | None]
) -> list[Any]:
    """`read` of each entry that is not nil. An error says which entry it was."""
    values: list[_Value | None] = []
    try:
        for entry in entries:
            values.append(None if entry is None else read(entry))
    except OpwireError as error:
        raise type(error)(f"{key}[{len(values)}]: {error}") from None
    return values


def _read_attrs(raw: Raw) -> Attrs:
    if len(raw) > MAX_ATTRS_BYTES:
        raise InvalidArgument(f"expected attrs of at most {MAX_ATTRS_BYTES} bytes, got {len(raw)}")
    attrs = {}
    name = None
    try:
        for name, value in (_decode_attrs(raw) or {}).items():
            attrs[name] = _decode_attribute(value)
    except MALFORMED as error:
        key = "attrs" if name is None else f"attrs[{brief(name)}]"
        raise InvalidArgument(f"{key}: {cause(error)}") from None
    return attrs


def _read_input(form: forms.ProgramInput) -> tuple[str, Spec]:
    return form.name, Spec(form.shape, form.dtype)


def _read_node(form: forms.Node) -> Node:
    return Node(form.op, form.inputs, _read_attrs(form.attrs) if form.attrs else {})


def _read_argument(form: forms.Argument) -> Tensor:
    match form.input, form.value, form.out:
        case forms.Tensor() as tensor, None, None:
            return read_tensor(tensor)
        case None, forms.Tensor() as tensor, None:
            return read_scalar(tensor)
        case None, None, forms.Out() as out:
            return Out(out.shape, out.dtype, out.fill)
    raise InvalidArgument("expected exactly one of the keys `input`, `value` and `out`")
