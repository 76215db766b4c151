"""Small plans that are a single ufunc, run with no tiles, views or scratch arrays."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ...compiler.plan import Access, Apply, Instruction, Kernel, Load, Plan
from ...dtypes import FLOAT32, Array, is_half
from ...jobs import Allocate
from ...layout import Layout
from ...primitives.elementwise import ABS, ADD, CAST, DIV, MUL, NEG, SUB
from .threads import CONFIGURED
from .tiling import TILE_ELEMENTS

# Plain arithmetic on this much is over in about the time that another thread takes to wake.
_ONE_THREAD_BYTES = 2 << 20


def dense(x: Array) -> Array:
    """Results must not depend on strides, and NumPy's and BLAS's do."""
    flags = x.flags
    return x if flags.c_contiguous and flags.aligned else x.copy()


def _in_half(body: Sequence[Instruction]) -> list[Instruction] | None:
    """Arithmetic on halves without its casts: the half ufuncs widen and round the same way."""
    *front, narrowing = body
    if len(front) not in (3, 5) or narrowing != Apply(CAST, (len(front) - 1,), body[0].dtype):
        return None
    loads, casts, call = front[:-1:2], front[1::2], front[-1]
    widened = tuple(range(1, len(front), 2))
    if casts != [Apply(CAST, (at - 1,), FLOAT32) for at in widened] or not isinstance(call, Apply):
        return None
    if call.operands != widened or call.primitive not in (NEG, ABS, ADD, SUB, MUL, DIV):
        return None
    same = is_half(narrowing.dtype) and all(load.dtype == narrowing.dtype for load in loads)
    return [*loads, call._replace(operands=tuple(range(len(loads))))] if same else None


def ufunc_evaluator(plan: Plan) -> Callable[..., list[Array]] | None:
    """For a small plan that is one ufunc of its inputs as they are, as most eager calls are."""
    kernel = plan.steps[0] if len(plan.steps) == len(plan.results) == 1 else None
    if not isinstance(kernel, Kernel):
        return None
    *loads, last = _in_half(kernel.body) or kernel.body
    shape, dtype = plan.buffers[plan.results[0]]
    if not isinstance(last, Apply) or not isinstance(last.primitive.numpy, np.ufunc):
        return None
    ufunc, exact, context = last.primitive.numpy, last.primitive.exact, CONFIGURED.copy

    def as_it_is(number: int) -> Load | None:
        source = plan.buffers[number]
        if source.shape == shape:
            return Load(Access(number, Layout.dense(kernel.shape)), source.dtype)
        repeated = Layout(kernel.shape, (0,) * len(kernel.shape))
        return Load(Access(number, repeated), source.dtype) if exact and not source.shape else None

    numbers = range(plan.input_count)
    cheap = exact and dtype.itemsize >= 4
    limit = _ONE_THREAD_BYTES // dtype.itemsize if cheap else TILE_ELEMENTS
    if math.prod(shape) > limit or last.operands != tuple(numbers):
        return None
    if loads != [as_it_is(number) for number in numbers]:
        return None

    def evaluate(inputs: Sequence[Array], allocate: Allocate = np.empty) -> list[Array]:
        out = allocate(shape, dtype)
        if len(inputs) == 1:  # Unpacking arguments costs as much as the ufunc does.
            context().run(ufunc, inputs[0] if exact else dense(inputs[0]), out=out)
        else:
            context().run(ufunc, *(inputs if exact else map(dense, inputs)), out=out)
        return [out]

    return evaluate
