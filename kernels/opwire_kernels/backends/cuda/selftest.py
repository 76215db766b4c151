"""Known answers that a GPU must give before it is used.

They reach what can be broken on a machine whose GPU opens: NVRTC, loading its output, each kind
of argument, shuffles and shared memory, the conversions written in PTX, subnormals, and cuBLAS.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...compiler.pipeline import plan_op
from ...dtypes import BFLOAT16, FLOAT16, FLOAT32, Array
from ...errors import DeviceUnavailable, OpwireError
from ...program import Attrs, Spec
from .. import Backend


class _Known(NamedTuple):
    op: str
    inputs: list[Array]
    attrs: Attrs
    answer: Array


def _known_answers() -> Iterator[_Known]:
    """Each is exact in any order of evaluation, so no tolerance is needed."""
    counts = np.arange(1003, dtype=FLOAT32) % 100
    yield _Known("mul", [counts * 2.0**-126, np.array(0.25, FLOAT32)], {}, counts * 2.0**-128)
    for half in (FLOAT16, BFLOAT16):
        yield _Known("add", [counts.astype(half)] * 2, {}, (2 * counts).astype(half))
    zeros = np.zeros((3, 2048), FLOAT32)
    yield _Known("softmax", [zeros], {}, zeros + 2.0**-11)
    table = np.arange(600 * 128, dtype=FLOAT32).reshape(600, 128) % 7
    yield _Known("sum", [table], {}, np.asarray(table.sum()))
    yield _Known("sum", [table], {"axis": 0}, table.sum(axis=0))
    # TF32, with its 10 bits, would lose the 1 of 4097.
    a, b = np.full((32, 16), 4097, FLOAT32), table[:16, :8]
    yield _Known("matmul", [a, b], {}, np.tile(4097 * b.sum(axis=0), (32, 1)))


def self_test(backend: Backend) -> None:
    """Raises `DeviceUnavailable` unless every answer is right."""
    cases = list(_known_answers())
    tasks = []
    for op, inputs, attrs, _ in cases:
        plan = plan_op(op, [Spec(x.shape, x.dtype) for x in inputs], attrs)
        tasks.append((backend.prepare(plan), inputs))
    for case, outcome in zip(cases, backend.run(tasks, np.empty), strict=True):
        if isinstance(outcome, OpwireError):
            cause = outcome.message
        elif outcome.outputs[0].tobytes() != case.answer.tobytes():
            cause = "it gave a wrong answer"
        else:
            continue
        raise DeviceUnavailable(
            f"{backend.device} failed its self-test at {case.op} in {case.answer.dtype}: {cause}"
        )
