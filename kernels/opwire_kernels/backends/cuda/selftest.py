"""Known answers that a GPU must give before it is used.

They reach what can be broken on a machine whose GPU opens: NVRTC, loading its output, each kind
of argument, shuffles and shared memory, the conversions written in PTX, subnormals, and cuBLAS.
A GPU that fails only on its tensor cores is used without them.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...compiler.pipeline import plan_op
from ...dtypes import BFLOAT16, FLOAT16, FLOAT32, INT64, Array
from ...errors import DeviceUnavailable, OpwireError
from ...program import Attrs, Spec
from .backend import CudaBackend


class _KnownAnswer(NamedTuple):
    op: str
    inputs: list[Array]
    attrs: Attrs
    answer: Array


def _known_answers() -> Iterator[_KnownAnswer]:
    """Each is exact in any order of evaluation, so no tolerance is needed."""
    counts = np.arange(1003, dtype=FLOAT32) % 100
    yield _KnownAnswer("mul", [counts * 2.0**-126, np.array(0.25, FLOAT32)], {}, counts * 2.0**-128)
    for half in (FLOAT16, BFLOAT16):
        yield _KnownAnswer("add", [counts.astype(half)] * 2, {}, (2 * counts).astype(half))
    zeros = np.zeros((3, 2048), FLOAT32)
    yield _KnownAnswer("softmax", [zeros], {}, zeros + 2.0**-11)
    table = np.arange(600 * 128, dtype=FLOAT32).reshape(600, 128) % 7
    yield _KnownAnswer("sum", [table], {}, np.asarray(table.sum()))
    yield _KnownAnswer("sum", [table], {"axis": 0}, table.sum(axis=0))
    yield _KnownAnswer("cumsum", [table], {}, table.cumsum(axis=-1))
    # Long rows of an odd width start at every alignment, and keep a running maximum.
    odd = np.arange(4 * 8195, dtype=FLOAT32).reshape(4, 8195) * 37 % 8209
    yield _KnownAnswer("argmax", [odd], {"axis": -1}, odd.argmax(axis=-1).astype(INT64))
    # TF32, with its 10 bits, would lose the 1 of 4097.
    a, b = np.full((32, 16), 4097, FLOAT32), table[:16, :8]
    yield _KnownAnswer("matmul", [a, b], {}, np.tile(4097 * b.sum(axis=0), (32, 1)))


def _half_products() -> Iterator[_KnownAnswer]:
    """Sums that no half type could carry, so long that cuBLAS is likely to split them."""
    terms = np.arange(16 * 4096).reshape(16, 4096) % 13 + 1
    a = np.hstack([terms, terms, np.ones((16, 8))])
    b = np.hstack([terms, -terms, np.arange(128).reshape(16, 8) % 5]).T
    for half in (FLOAT16, BFLOAT16):
        yield _KnownAnswer("matmul", [a.astype(half), b.astype(half)], {}, (a @ b).astype(half))


def self_test(backend: CudaBackend) -> None:
    """Raises `DeviceUnavailable` unless every answer is right, with tensor cores or without."""
    failure = _first_failure(backend, _known_answers()) or _first_failure(backend, _half_products())
    if failure and backend.cuda.multiplies_halves:
        backend.cuda.multiplies_halves = False
        self_test(backend)
        note = f"tensor cores are off, because they failed the self-test at {failure}"
        backend.device = replace(backend.device, note=note)
    elif failure:
        raise DeviceUnavailable(f"{backend.device} failed its self-test at {failure}")


def _first_failure(backend: CudaBackend, known: Iterable[_KnownAnswer]) -> str | None:
    cases = list(known)
    tasks = []
    for op, inputs, attrs, _ in cases:
        plan = plan_op(op, [Spec(x.shape, x.dtype) for x in inputs], attrs)
        tasks.append((backend.prepare(plan), inputs))
    for case, outcome in zip(cases, backend.run(tasks, np.empty), strict=True):
        if isinstance(outcome, OpwireError):
            return f"{case.op} in {case.answer.dtype}: {outcome.message}"
        if outcome.outputs[0].tobytes() != case.answer.tobytes():
            return f"{case.op} in {case.answer.dtype}: it gave a wrong answer"
    return None
