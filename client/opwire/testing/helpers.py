"""What Paddle's op tests import beside `OpTest`."""

import os
import unittest
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument, brief

from .gradient_check import upstream_of_mean
from .oracle import CallOracle
from .reading import Wording, read
from .tensors import is_float, named_tensors, names_in, require

Decorated = TypeVar("Decorated", bound=Callable[..., Any])

_BIG_SHAPES = "FLAGS_xpu_big_shape_test"


def skip_check_grad_ci(reason: str) -> Callable[[Decorated], Decorated]:
    """Sets `no_need_check_grad` on a test class. As in Paddle, it skips nothing.

    Args:
        reason: Why the class need not check gradients.

    Example:
        >>> @ow.testing.skip_check_grad_ci(reason="A comparison has no gradient.")
        ... class TestLess(ow.testing.OpTest):
        ...     op_type = "less_than"
        >>> TestLess.no_need_check_grad
        True
    """
    if not isinstance(reason, str):
        raise InvalidArgument(f"skip_check_grad_ci: expected a reason, got {brief(reason)}")

    def mark(test: Any) -> Any:
        test.no_need_check_grad = True
        return test

    return mark


def check_run_big_shape_test() -> Callable[[Decorated], Decorated]:
    """Skips a test class unless the variable `FLAGS_xpu_big_shape_test` is "true".

    Example:
        >>> @ow.testing.check_run_big_shape_test()
        ... class TestHuge(ow.testing.OpTest):
        ...     shape = (8192, 31776)
    """
    is_asked_for = os.environ.get(_BIG_SHAPES) == "true"
    return unittest.skipUnless(is_asked_for, f"big shapes need {_BIG_SHAPES}=true")


def create_op(
    scope: object,
    op_type: str,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, Any],
    attrs: Mapping[str, Any] | None,
) -> Wording:
    """Describes an op for `get_numeric_gradient`.

    Args:
        scope: Accepted as in Paddle. It has no effect.
        op_type: The op's name. This and the others are as in `OpTest`.
        inputs: The op's tensors.
        outputs: Its results. Only their names are read.
        attrs: Its attributes.

    Example:
        >>> op = ow.testing.create_op(None, "square", {"X": np.ones(2)}, {"Out": None}, {})
    """
    tensors, results = named_tensors(inputs, "inputs"), named_tensors(outputs, "outputs")
    return Wording(op_type, tensors, attrs or {}, results, lambda _: True)


def get_numeric_gradient(
    place: object,
    scope: object,
    op: Wording,
    inputs: Mapping[str, Any],
    input_to_check: str,
    output_names: Sequence[str] | str,
    delta: float = 0.005,
    in_place: bool = False,
) -> Array:
    """The gradient of the mean of the named outputs' means, from opwire's references.

    Args:
        place: Accepted as in Paddle. The references need no place.
        scope: Accepted as in Paddle. It has no effect.
        op: What `create_op` gave.
        inputs: The op's tensors, which replace those given to `create_op`.
        input_to_check: The name of the input whose gradient is wanted.
        output_names: The names of the outputs.
        delta: Accepted as in Paddle. The gradient comes from a closed form, with no step.
        in_place: Accepted as in Paddle. It has no effect.

    Example:
        >>> inputs = {"X": np.array([1.0, 3.0])}
        >>> op = ow.testing.create_op(None, "square", inputs, {"Out": None}, {})
        >>> ow.testing.get_numeric_gradient(None, None, op, inputs, "X", ["Out"])
        array([1., 3.])
    """
    if not isinstance(op, Wording):
        raise InvalidArgument(f"expected an op from opwire's create_op, got {brief(op)}")
    require(names := names_in(output_names), op.outputs, "output")
    tensors = named_tensors(inputs, "inputs")
    call = read(replace(op, inputs=tensors, is_wanted=lambda each: each.is_among(names)))
    at, *others = call.positions([input_to_check])
    if others or not is_float(call.feeds[at]):
        raise InvalidArgument(f"expected {input_to_check!r} to name one floating-point tensor")
    return CallOracle(call, upstream_of_mean(call.specs)).right(at).values
