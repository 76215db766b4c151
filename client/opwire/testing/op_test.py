"""`OpTest`: one op, its inputs and its expected output, checked on a place."""

import os
import unittest
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from opwire.places import Place, connect
from opwire.places import place as local_place
from opwire_judge import catalogue
from opwire_judge.catalogue import Expected
from opwire_judge.catalogue.precision import narrow, widen
from opwire_judge.programs.feeds import upstream_for
from opwire_judge.text import device_text
from opwire_kernels.dtypes import FLOATS, Array
from opwire_kernels.errors import InvalidArgument, OpwireError
from opwire_kernels.jobs import OpJob, Result

from .tolerance import Inputs, Tolerance, beyond_budget
from .translate import as_job, as_test_tensor, positions_of, require

# These steer Paddle's executors and its finite differences, and opwire needs neither.
_IDLE_OPTIONS = ("check_", "only_check_", "numeric_", "in_place", "inplace_atol", "equal_nan")


class OpTest(unittest.TestCase):
    """Set `op_type`, `inputs`, `attrs` and `outputs`, then call the checks.

    Arrays of `np.uint16` are bfloat16 bits.

    Args:
        op_type: The op's name. This and the others are attributes, usually set in `setUp`.
        inputs: The op's tensors in order, such as `{"X": x, "Y": y}`.
        attrs: The op's attributes, under opwire's names.
        outputs: The expected results in order, such as `{"Out": z}`.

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
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    attrs: Mapping[str, Any] | None = None
    in_type: Any
    in_type_str: str
    _checks_gradients = True

    @classmethod
    def setUpClass(cls) -> None:
        # Ported tests draw from NumPy's global generator, and count on it being seeded.
        cls.addClassCleanup(np.random.set_state, np.random.get_state())
        np.random.seed(123)

    @staticmethod
    def np_dtype_to_base_dtype(array: Array) -> Array:
        """Gives `array` back. Paddle's tests pass their inputs through it.

        Args:
            array: Any array.

        Example:
            >>> ow.testing.OpTest.np_dtype_to_base_dtype(np.ones(2))
            array([1., 1.])
        """
        return array

    np_dtype_to_fluid_dtype = np_dtype_to_base_dtype

    def check_output(self, *args: Any, **options: Any) -> None:
        """Checks the outputs on `self.place`, else on OPWIRE_URL's server, else on "auto".

        Args:
            *args: The arguments of `check_output_with_place` after the place.
            **options: Its keywords.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.op_type, test.inputs = "square", {"X": np.float32([1, 3])}
            >>> test.outputs = {"Out": np.float32([1, 9])}
            >>> test.check_output(atol=1e-6)
        """
        self.check_output_with_place(self._default_place(), *args, **options)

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
        **options: Any,
    ) -> None:
        """Runs the op and compares its results with `outputs`.

        With `atol` or `rtol`, the error may be `atol + rtol * abs(expected)`. One left out is 0,
        but for `rtol` in bfloat16 (0.01) and float16 (0.001), as in Paddle. With neither,
        opwire's own budget decides.

        Args:
            place: Where to run the op.
            atol: The absolute error allowed.
            rtol: The relative error allowed.
            no_check_set: Names in `outputs` that are not compared, or that the op lacks.
            **options: Paddle's own options, such as `check_pir`. They have no effect.

        Example:
            >>> test = ow.testing.OpTest()
            >>> test.op_type, test.inputs = "square", {"X": np.float32([1, 3])}
            >>> test.outputs = {"Out": np.float32([1, 9])}
            >>> test.check_output_with_place(ow.place("cpu"))
        """
        _refuse_unknown(options)
        job, unchecked = self._job(), no_check_set or ()
        names = self._result_names(job.output_count, unchecked)
        for at, (name, got) in enumerate(zip(names, _run(place, job).outputs, strict=True)):
            if name not in unchecked:
                given = as_test_tensor(self.outputs[name])
                fault = _output_fault(job, at, got, given, Tolerance(atol, rtol))
                self._fail_on(fault, f"output {name!r}", place)

    def check_grad_with_place(
        self,
        place: Place,
        inputs_to_check: Collection[str] | str,
        output_names: Sequence[str] | str,
        no_grad_set: Collection[str] | None = None,
        *,
        max_relative_error: float | None = None,
        atol: float | None = None,
        rtol: float | None = None,
        user_defined_grads: Sequence[Any] | None = None,
        user_defined_grad_outputs: Any = None,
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
            max_relative_error: The relative error allowed. It is absolute below 0.001.
            atol: The absolute error allowed.
            rtol: The relative error allowed.
            user_defined_grads: The expected gradient of each of `inputs_to_check`.
            user_defined_grad_outputs: The upstream gradient of each named float output. The
                default is random or, with `user_defined_grads`, that of the outputs' mean.
            **options: Paddle's own options, such as `numeric_grad_delta`. They have no effect.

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
        for name in _names(output_names):
            require(name, getattr(self, "outputs", None) or [name], "output")
        job = self._job()
        checked = positions_of(job.op, self.inputs, _names(inputs_to_check))
        givens = _given_gradients(user_defined_grads, len(checked))
        outputs = _run(place, job).outputs
        seeded = [
            at for at in self._positions(len(outputs), output_names) if _is_float(outputs[at])
        ]
        if not (seeded and any(map(_is_float, job.inputs))):
            return
        if not self._checks_gradients:
            self.skipTest("create_test_class was called with test_grad off")
        tolerance = Tolerance(atol, rtol, max_relative_error)
        upstream = _upstream(
            outputs, seeded, user_defined_grad_outputs, user_defined_grads is not None
        )
        grads = _run(place, OpJob(job.op, job.inputs, job.attrs, upstream)).grads or []
        for (name, at), given in zip(checked, givens, strict=True):
            fault = _gradient_fault(job, upstream, at, grads[at], given, tolerance)
            self._fail_on(fault, f"gradient of {name!r}", place)

    def _default_place(self) -> Place:
        if isinstance(place := getattr(self, "place", None), Place):
            return place
        if os.environ.get("OPWIRE_URL"):
            return self.enterContext(connect())
        return local_place("auto")

    def _fail_on(self, fault: str | None, what: str, place: Place) -> None:
        if fault:
            self.fail(f"{self.op_type}, {what}, on {device_text(place.device)}: {fault}")

    def _job(self) -> OpJob:
        for needed in ("op_type", "inputs"):
            if not hasattr(self, needed):
                raise InvalidArgument(f"{type(self).__name__} must set self.{needed}")
        return as_job(self.op_type, self.inputs, self.attrs or {})

    def _result_names(self, count: int, unchecked: Collection[str]) -> list[str]:
        """The names of the op's results, in order. Unchecked outputs beyond those are dropped."""
        names = list(getattr(self, "outputs", {}))
        for name in reversed(names.copy()):
            if name in unchecked and len(names) > count:
                names.remove(name)
        checked = [name for name in names if name not in unchecked]
        if len(names) != count or not checked:
            wanted = "one output" if count == 1 else f"{count} outputs"
            raise InvalidArgument(
                f"expected {wanted}, got {checked}; list those that the op lacks in no_check_set"
            )
        return names

    def _positions(self, count: int, output_names: Sequence[str] | str) -> list[int]:
        """The positions of the named outputs among the op's `count` results."""
        if count == 1:
            return [0]
        wanted = _names(output_names)
        names = self._result_names(count, set(getattr(self, "outputs", ())) - set(wanted))
        return list(map(names.index, wanted))


def _names(names: Collection[str] | str) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _refuse_unknown(options: Mapping[str, Any]) -> None:
    for name in options:
        if not name.startswith(_IDLE_OPTIONS):
            raise TypeError(f"unexpected keyword argument {name!r}")


def _run(place: Place, job: OpJob) -> Result:
    if not isinstance(place, Place):
        raise InvalidArgument(f"expected a place from `place` or `connect`, got {place!r}")
    (outcome,) = place._executor.run([job])
    if isinstance(outcome, OpwireError):
        raise outcome
    return outcome


def _unlike(got: Array, given: Array) -> str | None:
    return None if got.shape == given.shape else f"expected shape {given.shape}, got {got.shape}"


def _is_float(tensor: Array | None) -> bool:
    return tensor is not None and tensor.dtype in FLOATS


def _given_gradients(grads: Sequence[Any] | None, count: int) -> Sequence[Array | None]:
    if grads is None:
        return [None] * count
    if len(grads) != count:
        raise InvalidArgument(f"expected {count} user_defined_grads, got {len(grads)}")
    return list(map(as_test_tensor, grads))


@np.errstate(all="ignore")
def _output_fault(
    job: OpJob, position: int, got: Array, given: Array, tolerance: Tolerance
) -> str | None:
    def oracle(inputs: Inputs) -> Expected:
        return catalogue.expect(job.op, inputs, job.attrs, position)

    # Before Paddle had 0-d tensors, its tests wrote a scalar as shape (1,).
    given = given.reshape(()) if given.shape == (1,) and not got.ndim else given
    if fault := _unlike(got, given):
        return fault
    if tolerance.is_explicit:
        return tolerance.fault(got, given)
    return beyond_budget(got, given, job.inputs, oracle)


def _upstream(
    outputs: Sequence[Array], seeded: Sequence[int], given: Any, of_mean: bool
) -> list[Array | None]:
    """An upstream gradient for each output: zeros for a float that is not among `seeded`."""
    grads = [np.zeros_like(output) if _is_float(output) else None for output in outputs]
    givens = given if isinstance(given, list | tuple) else [given]
    if given is not None and len(givens) < len(seeded):
        raise InvalidArgument(
            f"expected {len(seeded)} user_defined_grad_outputs, got {len(givens)}"
        )
    for number, at in enumerate(seeded):
        output = outputs[at]
        if given is not None:
            grads[at] = narrow(widen(as_test_tensor(givens[number])), output.dtype)
        elif of_mean:
            share = 1 / (max(output.size, 1) * len(seeded))
            grads[at] = narrow(np.full(output.shape, share), output.dtype)
        else:
            grads[at] = upstream_for(output, seed=at)
    return grads


@np.errstate(all="ignore")
def _gradient_fault(
    job: OpJob,
    upstream: Inputs,
    position: int,
    got: Array | None,
    given: Array | None,
    tolerance: Tolerance,
) -> str | None:
    def oracle(tensors: Inputs) -> Expected:
        inputs, grad_output = tensors[: len(job.inputs)], tuple(tensors[len(job.inputs) :])
        right = catalogue.expect_gradients(job.op, inputs, job.attrs, grad_output)[position]
        assert right is not None
        return right

    if got is None:
        return "there is none, since the input is not floating point"
    if given is not None and (fault := _unlike(got, given)):
        return fault
    tensors = [*job.inputs, *upstream]
    if tolerance.is_explicit:
        return tolerance.fault(got, oracle(tensors).values if given is None else given)
    return beyond_budget(got, given, tensors, oracle)
