"""What Python's own syntax means in a kernel. `source` puts calls of these in its place."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton.language as tl
from triton.runtime.interpreter import TensorHandle, interpreter_semantic

from .faults import KernelFault

_MOST_TURNS = 5000


class NotScalar(TypeError):
    """A block stands where only a scalar can."""


def plain(value: Any) -> Any:
    return value.value if isinstance(value, tl.constexpr) else value


def value_of(owner: Any) -> Any:
    """Constants are plain here, where the compiler has each in a `constexpr`."""
    return getattr(owner, "value", owner)


def assigned(value: Any) -> Any:
    """A number becomes a tensor once it has a name."""
    if type(value) in (tuple, list):
        return type(value)(map(assigned, value))
    return interpreter_semantic.to_tensor(plain(value), False)


def _joined(operands: tuple[Callable[[], Any], ...], decisive: bool, method: str) -> Any:
    """Only a constant can cut the evaluation short."""
    tensors = []
    for operand in operands:
        if isinstance(value := operand(), tl.tensor):
            tensors.append(value)
        elif bool(value) is decisive:
            return value
    return functools.reduce(lambda x, y: getattr(x, method)(y), tensors) if tensors else value


def both(*operands: Callable[[], Any]) -> Any:
    return _joined(operands, False, "logical_and")


def either(*operands: Callable[[], Any]) -> Any:
    return _joined(operands, True, "logical_or")


def negated(value: Any) -> Any:
    return value.__not__() if isinstance(value, tl.tensor) else not value


def asserted(condition: Any, message: Any) -> None:
    tl.device_assert(condition, message)


def extremum(of_constants: Callable[..., Any], name: str) -> Callable[..., Any]:
    def chosen(*values: Any, **options: Any) -> Any:
        if not any(isinstance(each, tl.tensor) for each in values):
            return of_constants(*map(plain, values))
        return functools.reduce(functools.partial(getattr(tl, name), **options), values)

    return chosen


def counted(arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **hints: Any) -> Iterator[Any]:
    """A loop's counter is a tensor, and only a constant step makes it count down."""
    ends = (0, arg1) if plain(arg2) is None else (arg1, arg2)
    given = [*ends, 1 if plain(step) is None else step]
    tensors = [interpreter_semantic.to_tensor(plain(each)) for each in given]
    kind = functools.reduce(interpreter_semantic.integer_promote_impl, [x.dtype for x in tensors])
    start, end, stride = (int(each.handle.data.item()) for each in tensors)
    if stride == 0 or (stride < 0 and isinstance(step, tl.tensor)):
        if start < end:
            raise KernelFault(f"a loop from {start} to {end} has the step {stride}")
        return
    dtype = np.dtype(kind.name)
    for at in range(start, end, stride):
        yield tl.tensor(TensorHandle(np.array([at], dtype), kind), kind)


def truth(condition: Any) -> bool:
    condition = getattr(condition, "condition", condition)  # Out of a `tl.condition`.
    if not isinstance(condition, tl.tensor):
        return bool(condition)
    if condition.handle.data.size != 1:
        raise NotScalar("a block of values is used as one condition")
    return bool(condition.handle.data.item())


def turns_of_waiting() -> Iterator[int]:
    """For a `while` that watches memory. No other program runs meanwhile, to end its wait."""
    yield from range(_MOST_TURNS)
    raise NotImplementedError(
        "a program waits for another, or for ever, and Triton's interpreter runs one at a time"
    )
