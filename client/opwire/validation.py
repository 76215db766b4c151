"""`validate` and `assert_valid`, which turn their arguments into what the judge takes."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, ParamSpec, cast

import numpy as np

from opwire_judge.examples import Examples
from opwire_judge.loading import load_named, names_code
from opwire_judge.op_examples import OpExamples
from opwire_judge.options import JudgeOptions, checked_rules
from opwire_judge.programs.feeds import NamedFeeds
from opwire_judge.reports.failure import Failure
from opwire_judge.reports.report import Report, ValidationFailed
from opwire_judge.runs import judge_op_examples, judge_ops, judge_program
from opwire_judge.sizes import Dim, checked_dims
from opwire_judge.subjects import DeviceSubject, Function, FunctionSubject
from opwire_judge.tensors import host_copy
from opwire_kernels.dtypes import Array, as_dtype
from opwire_kernels.errors import InvalidArgument, brief
from opwire_kernels.ops import lookup
from opwire_kernels.program import Program

from .convert import as_tensor
from .places import Place
from .places import place as local_place
from .pytorch import validate_function

__all__ = ["Dim", "Failure", "Report", "ValidationFailed", "assert_valid", "validate"]

Feeds = Mapping[str, Any]
Parameters = ParamSpec("Parameters")


def validate(
    ops: str | Iterable[str] | Program | Function | os.PathLike[str] | None = None,
    *,
    place: Place | str | None = None,
    candidate: Function | str | os.PathLike[str] | None = None,
    candidate_vjp: Function | None = None,
    reference: Function | None = None,
    reference_vjp: Function | None = None,
    dtypes: Iterable[object] | None = None,
    feeds: Feeds | Sequence[Feeds] | None = None,
    seed: int | None = None,
    level: Literal["quick", "standard", "thorough"] = "standard",
    allow: Iterable[str] = (),
    slack: float = 1.0,
    progress: bool = True,
    inputs: Any = None,
    dims: Mapping[str, Dim | Iterable[int] | int] | None = None,
    fixed: Iterable[str] = (),
    layouts: bool = False,
    grad: bool | None = None,
) -> Report:
    """Judges a place or a function of yours against opwire's references or a PyTorch function.

    Args:
        ops: The specification: an op's name, several, a traced program, or a PyTorch function or
            module, which may be named as `"file.py:name"`. None means every op.
        place: The place to judge, or the one on whose device a PyTorch candidate runs. The default
            is the local `"auto"` one.
        candidate: Judge this function instead: `candidate(*inputs, **attrs)` on NumPy arrays.
            With a PyTorch specification it is called like that, on torch tensors. It raises
            NotImplementedError for what it does not support.
        candidate_vjp: `candidate_vjp(grad_output, *inputs, **attrs)`, giving one gradient per
            input. The default is `candidate.vjp`; with neither, gradients are not judged.
        reference: The right answer in float64, for an op of your own on the named op's cases.
        reference_vjp: Its gradients, called like `candidate_vjp`.
        dtypes: The default is all that each op takes.
        feeds: For a program: tensors by input name, or a list of such. The default is random.
        seed: Decides every case. The default is a fresh one, recorded in the report.
        level: How many cases to run.
        allow: Departures to accept: `"signed-zero"`, `"flush-subnormals"`, `"tf32"`,
            `"fast-math"`, `"changed-input"`.
        slack: Multiplies every error budget.
        progress: Show a progress bar, where standard error is a terminal.
        inputs: A tuple of example arguments, a list of such tuples, or `inputs(dtype, **sizes)`,
            which makes one. A PyTorch specification needs them; for an op they replace its cases.
        dims: The sizes to call `inputs` with, by name: a list to try, or a `Dim`.
        fixed: The names of arguments whose values must stay as given.
        layouts: Whether to try transposed, strided, offset and expanded tensors too.
        grad: Whether to judge gradients. None judges them if the candidate has them.

    Example:
        >>> ow.validate("softmax", dtypes=["float16"], level="quick", seed=1).ok
        True
        >>> report = ow.validate(
        ...     "expm1", candidate=lambda x: np.exp(x) - 1, dtypes=["float32"], seed=1
        ... )
        >>> "value" in {failure.kind for failure in report.failures}
        True
    """
    fixed, sizes = _listed(fixed), checked_dims(dims)
    if callable(ops) or names_code(ops):
        unused = {"candidate_vjp": candidate_vjp, "reference": reference, "feeds": feeds}
        _refuse("a PyTorch specification", **unused, reference_vjp=reference_vjp)
        options = JudgeOptions.checked(seed, level, checked_rules(_listed(allow), slack), progress)
        asked = None if dtypes is None else _listed(dtypes)
        return validate_function(
            ops, candidate, place, asked, inputs, sizes, fixed, layouts, grad, options
        )

    function = load_named(str(candidate)) if names_code(candidate) else candidate
    _check_functions(
        candidate=function,
        candidate_vjp=candidate_vjp,
        reference=reference,
        reference_vjp=reference_vjp,
    )
    rules = checked_rules(_listed(allow), slack, reference, reference_vjp)
    options = JudgeOptions.checked(seed, level, replace(rules, wants_gradients=grad), progress)
    if candidate is not None and place is not None:
        raise InvalidArgument("validate: expected a place or a candidate, got both")

    if isinstance(ops, Program):
        if any(each is not None for each in (candidate, reference, dtypes)):
            raise InvalidArgument("validate: a program takes no candidate, reference or dtypes")
        _refuse("a program", inputs=inputs, dims=dims, fixed=fixed or None, grad=grad)
        given = None if feeds is None else _named_feeds(ops, feeds)
        return judge_program(device_subject(place), ops, given, options)

    if feeds is not None:
        raise InvalidArgument("validate: feeds are for a program, and ops were given")
    names = _op_names(ops, needed=any(each is not None for each in (candidate, reference, inputs)))
    wanted = None if dtypes is None else list(map(as_dtype, _listed(dtypes)))
    subject = (
        device_subject(place)
        if candidate is None
        else FunctionSubject(cast(Function, function), candidate_vjp)
    )
    if grad and not (subject.has_gradients and rules.gradients):
        raise InvalidArgument("validate: grad is True, but the candidate or reference has no vjp")
    if inputs is None:
        _refuse("an op without inputs", dims=dims, fixed=fixed or None)
        return judge_ops(subject, names, wanted, options)
    examples = Examples.checked(load_named(inputs) if isinstance(inputs, str) else inputs, sizes)
    own = OpExamples(examples, fixed, layouts, options.seed, options.level)
    return judge_op_examples(subject, names, wanted, own, options)


def _refuse(what: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise InvalidArgument(f"validate: {what} takes no {name}")


def _raising(run: Callable[Parameters, Report]) -> Callable[Parameters, Report]:
    def assert_valid(*args: Parameters.args, **keywords: Parameters.kwargs) -> Report:
        """Calls `validate`, and raises `ValidationFailed` unless the report is ok.

        Args:
            *args: The ops or the program, as for `validate`.
            **keywords: Any keyword of `validate`.

        Example:
            >>> ow.assert_valid("neg", candidate=np.negative, dtypes=["int8"], seed=1)
            <Report on candidate negative: ... 0 failed, 0 unsupported, 0 not run; seed 1>
        """
        __tracebackhide__ = True
        report = run(*args, **keywords)
        if not report.ok:
            error = ValidationFailed(str(report))
            error.report = report
            raise error
        return report

    assert_valid.__qualname__ = assert_valid.__name__
    assert_valid.__dict__["__wrapped__"] = run
    return assert_valid


assert_valid = _raising(validate)


def device_subject(place: Place | str | None) -> DeviceSubject:
    """The judge's subject for a place, or for the local place of that name."""
    if place is None or isinstance(place, str):
        place = local_place(place or "auto")
    if not isinstance(place, Place):
        raise InvalidArgument(
            f"validate: expected a place from `place` or `connect`, got {brief(place)}"
        )
    return DeviceSubject(place._executor)


def _op_names(ops: object, needed: bool) -> list[str]:
    names = _listed(ops)
    if not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"validate: expected op names or a program, got {brief(ops)}")
    if needed and not names:
        raise InvalidArgument("validate: name the op that the candidate or reference stands for")
    return [lookup(name).name for name in names]


@np.errstate(all="ignore")
def _named_feeds(program: Program, feeds: object) -> NamedFeeds:
    """Copies a user's `feeds`: tensors by input name, or a list of such mappings."""
    given: dict[str, object] = {"the given feeds": feeds}
    if isinstance(feeds, list | tuple):
        given = {f"the given feeds[{number}]": feed for number, feed in enumerate(feeds)}
    return {label: _in_order(program, feed) for label, feed in given.items()}


def _in_order(program: Program, feed: object) -> list[Array]:
    if not isinstance(feed, Mapping) or set(feed) != set(program.inputs):
        got = list(feed) if isinstance(feed, Mapping) else feed
        raise InvalidArgument(
            f"validate: expected feeds for {list(program.inputs)}, got {brief(got)}"
        )
    return [host_copy(as_tensor(feed[name], spec.dtype)) for name, spec in program.inputs.items()]


def _listed(value: object) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, str):
        return list(value)
    return [value]


def _check_functions(**functions: object) -> None:
    for name, function in functions.items():
        if function is None:
            continue
        if not callable(function):
            raise InvalidArgument(f"validate: expected a function as {name}, got {brief(function)}")
        if functions[partner := name.removesuffix("_vjp")] is None:
            raise InvalidArgument(f"validate: {name} needs a {partner}")
