"""Encoding requests."""

import functools
from collections.abc import Iterable, Mapping

import numpy as np

from ..dtypes import NAMES
from ..errors import InvalidArgument, OpwireError, brief
from ..jobs import Job, KernelJob, OpJob, Out, ProgramJob, title
from ..program import Program
from .tensors import Chunk, Writer, array_head, map_head, opening, pack


class RequestWriter:
    """Builds one request, job by job, so that a caller can stop at a server's limits."""

    def __init__(self, device: str | None = None) -> None:
        self.count = 0
        self._head = _request_head(device)
        self._writer = Writer(len(self._head) + 4)

    @property
    def nbytes(self) -> int:
        return self._writer.offset

    def add(self, job: Job, max_bytes: float = float("inf")) -> bool:
        """Append `job`, unless that takes a request that has other jobs past `max_bytes`.

        A job that cannot be encoded raises its own error, and leaves the request as it was.
        """
        writer = self._writer
        start = writer.offset
        try:
            if isinstance(job, OpJob):
                _write_op_job(writer, job)
            elif isinstance(job, ProgramJob):
                _write_program_job(writer, job)
            else:
                _write_kernel_job(writer, job)
        except (OpwireError, TypeError, ValueError, OverflowError, RecursionError) as error:
            writer.rewind(start)
            kind = type(error) if isinstance(error, OpwireError) else InvalidArgument
            raise kind(f"{title(job)}: {error}") from None
        if writer.offset > max_bytes and self.count:
            writer.rewind(start)
            return False
        self.count += 1
        return True

    def chunks(self) -> list[Chunk]:
        return self._writer.chunks(self._head + self.count.to_bytes(4))


def encode_request(jobs: Iterable[Job], device: str | None = None) -> list[Chunk]:
    """One request with all of `jobs`."""
    writer = RequestWriter(device)
    for job in jobs:
        writer.add(job)
    return writer.chunks()


@functools.lru_cache(maxsize=16)
def _request_head(device: str | None) -> bytes:
    """A request up to its count of jobs, which is always four bytes so that it can come last."""
    return opening({} if device is None else {"device": device}, 1) + b"\xa4jobs\xdd"


@functools.lru_cache(maxsize=1024)
def _op_head(op: str, inputs: int, more: int) -> bytes:
    return opening({"op": op}, 1 + more) + b"\xa6inputs" + array_head(inputs)


def _write_op_job(writer: Writer, job: OpJob) -> None:
    inputs, attrs, upstream = job.inputs, job.attrs, job.grad_outputs
    more = (1 if attrs else 0) + (upstream is not None)
    writer.tensors(_op_head(job.op, len(inputs), more), inputs)
    if attrs:
        writer.write(b"\xa5attrs" + pack(attrs))
    if upstream is not None:
        writer.tensors(b"\xacgrad_outputs" + array_head(len(upstream)), upstream)


def _write_program_job(writer: Writer, job: ProgramJob) -> None:
    upstream, constants = job.grad_outputs, job.program.constants
    fields = {"fetch": job.fetch, "fuse": bool(job.fuse)}
    writer.write(opening(fields, 2 + (upstream is not None)))
    writer.write(b"\xa7program" + opening(_program_fields(job.program), 1))
    writer.tensors(b"\xa9constants" + array_head(len(constants)), constants)
    writer.tensors(b"\xa6inputs" + array_head(len(job.inputs)), job.inputs)
    if upstream is not None:
        writer.write(b"\xacgrad_outputs" + map_head(len(upstream)))
        for name, gradient in upstream.items():
            writer.tensors(pack(name), [gradient])


def _program_fields(program: Program) -> Mapping[str, object]:
    inputs = [
        {"name": name, "dtype": NAMES[spec.dtype], "shape": spec.shape}
        for name, spec in program.inputs.items()
    ]
    nodes = [
        {"op": node.op, "inputs": node.inputs} | ({"attrs": node.attrs} if node.attrs else {})
        for node in program.nodes
    ]
    return {"inputs": inputs, "nodes": nodes, "outputs": program.outputs}


def _write_kernel_job(writer: Writer, job: KernelJob) -> None:
    fields = {
        "kernel": job.name,
        "source": job.source,
        "grid": job.grid,
        "block": job.block,
        "shared_bytes": job.shared_bytes,
        "options": job.options,
    }
    writer.write(opening(fields, 1) + b"\xa4args" + array_head(len(job.args)))
    for index, argument in enumerate(job.args):
        if isinstance(argument, Out):
            out = {"dtype": NAMES[argument.dtype], "shape": argument.shape, "fill": argument.fill}
            writer.write(pack({"out": out}))
        elif isinstance(argument, np.generic):
            writer.tensors(b"\x81\xa5value", [np.asarray(argument)])
        elif isinstance(argument, np.ndarray):
            writer.tensors(b"\x81\xa5input", [argument])
        else:
            raise InvalidArgument(
                f"args[{index}]: expected an array, a NumPy scalar or an Out, got {brief(argument)}"
            )
