"""`OpTest`: one op, its inputs and its expected output, checked on a place."""

import os
import random
import unittest
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opwire.places import Place, connect
from opwire.places import place as local_place
from opwire_judge.text import device_text
from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument

from .closeness import over_budget
from .gradient_check import GradientCheck, given_upstream
from .op_call import OpCall
from .oracle import CallOracle
from .output_check import output_faults
from .paddle_ops import PADDLE_OPS
from .paddle_state import PaddleState
from .reading import Wording, read
from .tensors import (
    NamedTensor,
    as_test_array,
    as_test_tensor,
    is_float,
    named_tensors,
    names_in,
    require,
)
from .tolerance import DEFAULT_ATOL, GradientTolerance, OutputTolerance

# These steer Paddle's executors and its finite differences, and opwire needs neither.
_IDLE_OPTIONS = ("check_", "only_check_", "numeric_", "in_place", "inplace_atol", "equal_nan")


class OpTest(PaddleState, unittest.TestCase):
    """Set `op_type`, `inputs`, `attrs` and `outputs`, then call the checks.

    Arrays of `np.uint16` are bfloat16 bits.

    Args:
        op_type: The op's name, in Paddle or in opwire. This and the others are attributes,
            usually set in `setUp`.
        inputs: The op's tensors, such as `{"X": x, "Y": y}`.
        attrs: The op's attributes, under Paddle's names or under opwire's.
        outputs: The expected results, such as `{"Out": z}`.

    Example:
        >>> class TestSquare(ow.testing.OpTest):
        ...     def test_square(self):
        ...         x = np.float32([1, 3])
        ...         self.op_type, self.inputs, self.outputs = "square", {"X": x}, {"Out": x * x}
        ...         self.check_output()
        ...         self.check_grad(["X"], "Out")
        >>> TestSquare("test_square").run().wasSuccessful()
        True
    """

    op_type: str
    outputs: Mapping[str, Any]
    in_type: Any
    in_type_str: str
    _checks_gradients = True
    _default_atol = 0.0

    @classmethod
    def setUpClass(cls) -> None:
        # Ported tests draw from the global generators, and count on them being seeded.
        cls.addClassCleanup(np.random.set_state, np.random.get_state())
        cls.addClassCleanup(random.setstate, random.getstate())
        np.random.seed(123)
        random.seed(124)
        if not getattr(cls, "outputs", None):
            cls.outputs = {}

    def check_output(self, *args: Any, **options: Any) -> None:
        """Checks the outputs on `self.place`, else on OPWIRE_URL's server, else on "auto".

        Args:
            *args: The arguments of `check_output_with_place` after the place.
            **options: Its keywords. As in Paddle, `atol` is 1e-5 here if it is left out.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.op_type, test.inputs = "square", {"X": np.float32([1, 3])}
            >>> test.outputs = {"Out": np.float32([1, 9])}
            >>> test.check_output(atol=1e-6)
        """
        self._default_atol = DEFAULT_ATOL
        try:
            self.check_output_with_place(self._default_place(), *args, **options)
        finally:
            del self._default_atol

    def check_grad(self, *args: Any, **options: Any) -> None:
        """Checks the gradients on the place that `check_output` takes.

        Args:
            *args: The arguments of `check_grad_with_place` after the place.
            **options: Its keywords.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.op_type, test.inputs = "square", {"X": np.float32([1, 3])}
            >>> test.outputs = {"Out": np.float32([1, 9])}
            >>> test.check_grad(["X"], "Out")
        """
        self.check_grad_with_place(self._default_place(), *args, **options)

    def check_output_with_place(
        self,
        place: Place,
        atol: float | None = None,
        rtol: float | None = None,
        no_check_set: Collection[str] | None = None,
        equal_nan: bool | None = None,
        **options: Any,
    ) -> None:
        """Runs the op and compares its results with `outputs`.

        With `atol` or `rtol`, the error may be `atol + rtol * abs(expected)`, with Paddle's
        defaults and its floors for half types. With neither, opwire's own budget decides.

        Args:
            place: Where to run the op.
            atol: The absolute error allowed.
            rtol: The relative error allowed.
            no_check_set: Names in `outputs` that are not compared, or that the op lacks.
            equal_nan: Whether NaN matches NaN. By default it does only under opwire's budget.
            **options: Paddle's own options, such as `check_pir`. They have no effect.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.op_type, test.inputs = "square", {"X": np.float32([1, 3])}
            >>> test.outputs = {"Out": np.float32([1, 9])}
            >>> test.check_output_with_place(ow.place("cpu"))
        """
        _refuse_unknown(options)
        unchecked = names_in(no_check_set)
        call = self._call(self._outputs(), lambda each: not each.is_among(unchecked))
        tolerance = OutputTolerance(atol, rtol, equal_nan, self._default_atol)
        for name, fault in output_faults(call, place, tolerance, PADDLE_OPS.get(self.op_type)):
            self._fail_on(fault, f"output {name!r}", place)

    def check_output_customized(
        self,
        checker: Callable[[list[Array]], object],
        custom_place: Place | None = None,
        **options: Any,
    ) -> None:
        """Holds the results to opwire's budget, and then gives them to a check of your own.

        Args:
            checker: It gets the results that `outputs` names, the shortest first.
            custom_place: Where to run the op. The default is that of `check_output`.
            **options: Paddle's own options, such as `check_pir`. They have no effect.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.op_type, test.inputs = "square", {"X": np.float32([1, 3])}
            >>> test.outputs = {"Out": None}
            >>> test.check_output_customized(print)
            [array([1., 9.], dtype=float32)]
        """
        _refuse_unknown(options)
        place = custom_place or self._default_place()
        call = self._call(self._outputs(), lambda _: True)
        results, oracle = call.results(place), CallOracle(call)
        for at, (output, got) in enumerate(zip(call.outputs, results, strict=True)):
            self._fail_on(over_budget(got, oracle.right(at)), f"output {output.name!r}", place)
        checker(sorted(map(as_test_array, results), key=lambda each: each.shape[:1]))

    def check_output_with_place_customized(
        self, checker: Callable[[list[Array]], object], place: Place, **options: Any
    ) -> None:
        """`check_output_customized` on a given place.

        Args:
            checker: It gets the results that `outputs` names, the shortest first.
            place: Where to run the op.
            **options: Paddle's own options, such as `check_pir`. They have no effect.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.op_type, test.inputs = "square", {"X": np.float32([1, 3])}
            >>> test.outputs = {"Out": None}
            >>> test.check_output_with_place_customized(print, ow.place("cpu"))
            [array([1., 9.], dtype=float32)]
        """
        self.check_output_customized(checker, place, **options)

    def check_grad_with_place(
        self,
        place: Place,
        inputs_to_check: Collection[str] | str,
        output_names: Sequence[str] | str,
        no_grad_set: Collection[str] | None = None,
        numeric_grad_delta: float | None = None,
        in_place: bool = False,
        max_relative_error: float | None = None,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Any = None,
        *,
        atol: float | None = None,
        rtol: float | None = None,
        **options: Any,
    ) -> None:
        """Compares the named inputs' gradients with the closed form, or `user_defined_grads`.

        Without `max_relative_error`, `atol` or `rtol`, opwire's own budget decides. As in Paddle,
        a test of integers goes on after this call, which has no gradient to compare.

        Args:
            place: Where to run the op.
            inputs_to_check: The names in `inputs` whose gradients are compared.
            output_names: The names in `outputs` that get an upstream gradient.
            no_grad_set: Accepted as in Paddle. It has no effect.
            numeric_grad_delta: Accepted as in Paddle. The closed form needs no step.
            in_place: Accepted as in Paddle. It has no effect.
            max_relative_error: The relative error allowed, with Paddle's rule for each dtype.
            user_defined_grads: The expected gradient of each of `inputs_to_check`.
            user_defined_grad_outputs: The upstream gradient of each named float output. The
                default is random or, with `user_defined_grads`, that of the outputs' mean.
            atol: An absolute error that is allowed besides.
            rtol: A relative error that is allowed besides.
            **options: Paddle's own options, such as `check_prim`. They have no effect.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.op_type, test.inputs = "square", {"X": np.float32([1, 3])}
            >>> test.outputs = {"Out": np.float32([1, 9])}
            >>> of_the_mean = [np.float32([1, 3])]
            >>> test.check_grad_with_place(
            ...     ow.place("cpu"), ["X"], "Out", user_defined_grads=of_the_mean
            ... )
        """
        _refuse_unknown(options)
        names = names_in(output_names)
        outputs = self._outputs() or named_tensors(dict.fromkeys(names), "outputs")
        require(names, outputs, "output")
        call = self._call(outputs, lambda each: each.is_among(names))
        checked = _checked(call.positions(names_in(inputs_to_check)), user_defined_grads)
        if not (any(map(is_float, call.specs)) and any(map(is_float, call.feeds))):
            call.results(place)
            return
        if not self._checks_gradients:
            self.skipTest("create_test_class was called with test_grad off")
        is_loose = self.op_type in PADDLE_OPS and PADDLE_OPS[self.op_type].loose_in_float64
        tolerance = GradientTolerance(atol, rtol, max_relative_error, is_loose)
        given = user_defined_grad_outputs
        upstream = None if given is None else given_upstream(call, names, given)
        for at, fault in GradientCheck(call, place, tolerance, checked).faults(upstream):
            self._fail_on(fault, f"gradient of {call.inputs[at].name!r}", place)

    def _get_places(self) -> list[Place]:
        return [self._default_place()]

    def _default_place(self) -> Place:
        if isinstance(place := getattr(self, "place", None), Place):
            return place
        if os.environ.get("OPWIRE_URL"):
            return self.enterContext(connect())
        return local_place("auto")

    def _fail_on(self, fault: str | None, what: str, place: Place) -> None:
        if fault:
            self.fail(f"{self.op_type}, {what}, on {device_text(place.device)}: {fault}")

    def _outputs(self) -> list[NamedTensor]:
        return named_tensors(getattr(self, "outputs", {}), "outputs")

    def _call(self, outputs: list[NamedTensor], is_wanted: Callable[[NamedTensor], bool]) -> OpCall:
        for needed in ("op_type", "inputs"):
            if not hasattr(self, needed):
                raise InvalidArgument(f"{type(self).__name__} must set self.{needed}")
        inputs, attrs = named_tensors(self.inputs, "inputs"), getattr(self, "attrs", None) or {}
        return read(Wording(self.op_type, inputs, attrs, outputs, is_wanted))


def _refuse_unknown(options: Mapping[str, Any]) -> None:
    for name in options:
        if not name.startswith(_IDLE_OPTIONS):
            raise TypeError(f"unexpected keyword argument {name!r}")


def _checked(positions: list[int], grads: Sequence[Any] | None) -> list[tuple[int, Array | None]]:
    """Each input to check, with the gradient that the test gave for it."""
    if not positions:
        raise InvalidArgument("expected the name of an input to check, got none")
    if grads is None:
        return [(at, None) for at in positions]
    if len(grads) != len(positions):
        raise InvalidArgument(f"expected {len(positions)} user_defined_grads, got {len(grads)}")
    return list(zip(positions, map(as_test_tensor, grads), strict=True))
