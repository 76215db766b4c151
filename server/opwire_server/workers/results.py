"""A worker's results, laid out in the request's arena."""

import math
from collections.abc import Sequence

import numpy as np

from opwire_kernels import wire
from opwire_kernels.dtypes import Array, DType
from opwire_kernels.errors import Busy, OpwireError, TooLarge
from opwire_kernels.jobs import Outcome
from opwire_kernels.program import Shape

from .messages import Order

RESERVE_BYTES = 512 << 20
"""Address space at the end of an arena, kept for framing and error messages."""


class Results:
    """Gives out memory for result tensors within the request's limits, and encodes around it."""

    def __init__(self, view: memoryview, order: Order, limit: int) -> None:
        self.cursor = order.cursor
        self.room = order.room
        self.crowded = False
        """Whether a tensor was refused only because of other clients' responses."""
        self._view = view
        self._offset = order.offset
        self._limit = limit
        self._floor = 0 if order.spare is None else max(order.room - order.spare, 0)
        self._settled_room = order.room

    def allocate(self, shape: Shape, dtype: DType) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if self.room - nbytes < self._floor:
            raise self._refusal(nbytes)
        self.room -= nbytes
        if nbytes < wire.VIEW_BYTES:
            # The encoder copies these anyway.
            return np.empty(shape, dtype)
        start = self.cursor + -self.cursor % wire.ALIGNMENT
        if start + nbytes > len(self._view) - RESERVE_BYTES:
            raise self._too_large(nbytes)
        self.cursor = start + nbytes
        return np.ndarray(shape, dtype, self._view, start)

    def refund(self, outcomes: Sequence[Outcome]) -> None:
        """Takes back the room that failed jobs among the latest `outcomes` had been given."""
        self.room = self._settled_room - sum(
            tensor.nbytes
            for outcome in outcomes
            if not isinstance(outcome, OpwireError)
            for tensor in (*outcome.outputs, *(outcome.grads or ()))
            if tensor is not None
        )

    def encode(
        self, head: bytes, outcomes: Sequence[Outcome], timed: bool
    ) -> list[tuple[int, int]]:
        """The spans of the arena that continue the response. `head` opens it, if none has."""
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
        self._settled_room = self.room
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

    def _refusal(self, nbytes: int) -> OpwireError:
        if nbytes > self.room:
            return self._too_large(nbytes)
        self.crowded = True
        return Busy("too many responses are waiting to be read")

    def _too_large(self, nbytes: int) -> TooLarge:
        return TooLarge(
            f"expected at most {self._limit} bytes of results in a response "
            f"(--max-response-bytes), got {self._limit - self.room + nbytes} with this job"
        )
