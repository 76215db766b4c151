"""A worker's results, laid out in the request's arena."""

import math
from collections.abc import Sequence

import numpy as np

from opwire_kernels import wire
from opwire_kernels.dtypes import Array, DType
from opwire_kernels.errors import Busy, TooLarge
from opwire_kernels.jobs import Outcome, Result
from opwire_kernels.program import Shape

from .messages import Assignment

RESERVE_BYTES = 512 << 20
"""Address space at the end of an arena, kept for framing and error messages."""


class ResultWriter:
    """Gives out the arena's memory for result tensors, and encodes the response around them."""

    def __init__(self, view: memoryview, assignment: Assignment) -> None:
        self.cursor = assignment.cursor
        self.result_bytes = assignment.result_bytes
        self.crowded = False
        """Whether a tensor was refused because of other clients' unread responses."""
        self._view = view
        self._offset = assignment.offset
        self._spare = math.inf if assignment.spare is None else assignment.spare

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        self._spare -= nbytes
        if self._spare < 0:
            self.crowded = True
            raise Busy("too many responses are waiting to be read")
        if nbytes < wire.VIEW_BYTES:
            # The encoder copies these anyway.
            return np.empty(shape, dtype)
        start = self.cursor + -self.cursor % wire.ALIGNMENT
        if start + nbytes > len(self._view) - RESERVE_BYTES:
            # This takes a limit above the machine's memory, or large jobs that failed late.
            raise TooLarge(
                f"no memory is left for a result of {nbytes} bytes in this response; "
                "send fewer or smaller jobs at once"
            )
        self.cursor = start + nbytes
        return np.ndarray(shape, dtype, self._view, start)

    def encode(
        self, head: bytes, outcomes: Sequence[Outcome], timed: bool
    ) -> list[tuple[int, int]]:
        """Adds `outcomes` to the response, after `head` if it is empty, and gives their spans."""
        head = b"" if self._offset else head
        chunks = wire.encode_results(outcomes, self._offset + len(head), timed)
        spans: list[tuple[int, int]] = []
        for chunk in (head, *chunks) if head else chunks:
            start = self._place(chunk)
            stop = start + len(chunk)
            if spans and spans[-1][1] == start:
                start = spans.pop()[0]
            spans.append((start, stop))
            self._offset += len(chunk)
        self.result_bytes += _tensor_bytes(outcomes)
        return spans

    def _place(self, chunk: wire.Chunk) -> int:
        """Where `chunk` is in the arena, after copying it there if it was not."""
        if isinstance(chunk, memoryview):
            start = wire.address(chunk) - wire.address(self._view)
            if 0 <= start < len(self._view):
                return start
        start = self.cursor
        self.cursor += len(chunk)
        self._view[start : self.cursor] = chunk
        return start


def _tensor_bytes(outcomes: Sequence[Outcome]) -> int:
    return sum(
        tensor.nbytes
        for outcome in outcomes
        if isinstance(outcome, Result)
        for tensor in (*outcome.outputs, *(outcome.grads or ()))
        if tensor is not None
    )
