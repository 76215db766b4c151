"""`validate` and `assert_valid`, which turn their arguments into what the judge takes."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, ParamSpec, cast

import numpy as np

from opwire_judge.examples import Examples
from opwire_judge.function_validation import FunctionValidation
from opwire_judge.loading import load_named, names_code
from opwire_judge.options import JudgeOptions, checked_rules
from opwire_judge.programs.feeds import NamedFeeds
from opwire_judge.reports.failure import Failure
from opwire_judge.reports.report import Report, ValidationFailed
from opwire_judge.sizes import Dim, checked_dims
from opwire_judge.subjects import Function, FunctionSubject
from opwire_judge.tasks import ExamplesTask, JudgingTask, example_forms, op_tasks, program_task
from opwire_judge.tensors import host_copy
from opwire_kernels.dtypes import NAMES, Array, as_dtype
from opwire_kernels.errors import InvalidArgument, brief
from opwire_kernels.ops import lookup
from opwire_kernels.program import Program

from .convert import as_tensor
from .judging import as_place, checked_judge, judge_here, judge_place
from .places import Place
from .pytorch import dtype_names, validate_function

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
    time: bool = False,
    files: Iterable[str | os.PathLike[str]] = (),
    judge: Literal["auto", "server", "client"] = "auto",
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
        time: Whether to time a PyTorch candidate that passes, and fill `report.timings`.
        files: Files or folders that a PyTorch candidate needs on a server, such as headers.
        judge: Where a remote place is judged. `"auto"` takes the server if it can, and `"client"`
            sends every tensor.

    Example:
        >>> ow.validate("softmax", dtypes=["float16"], level="quick", seed=1).ok
        True
        >>> report = ow.validate(
        ...     "expm1", candidate=lambda x: np.exp(x) - 1, dtypes=["float32"], seed=1
        ... )
        >>> "value" in {failure.kind for failure in report.failures}
        True
    """
    fixed, sizes, where = _listed(fixed), checked_dims(dims), checked_judge(judge)
    rules = checked_rules(_listed(allow), slack, reference, reference_vjp)
    options = JudgeOptions.checked(seed, level, replace(rules, wants_gradients=grad), progress)
    if callable(ops) or names_code(ops):
        unused = {"candidate_vjp": candidate_vjp, "reference": reference, "feeds": feeds}
        _refuse("a PyTorch specification", **unused, reference_vjp=reference_vjp)
        named = None if dtypes is None else dtype_names(_listed(dtypes))
        asked = FunctionValidation(ops, candidate, inputs, sizes, named, fixed, layouts, time)
        return validate_function(asked, place, _listed(files), where, options)

    if time or files:
        raise InvalidArgument("validate: time and files need a PyTorch specification")
    function = load_named(str(candidate)) if names_code(candidate) else candidate
    _check_functions(
        candidate=function,
        candidate_vjp=candidate_vjp,
        reference=reference,
        reference_vjp=reference_vjp,
    )
    if candidate is not None and place is not None:
        raise InvalidArgument("validate: expected a place or a candidate, got both")

    if isinstance(ops, Program):
        if any(each is not None for each in (candidate, reference, dtypes)):
            raise InvalidArgument("validate: a program takes no candidate, reference or dtypes")
        _refuse("a program", inputs=inputs, dims=dims, fixed=fixed or None, grad=grad)
        task = program_task(ops, None if feeds is None else _named_feeds(ops, feeds))
        return judge_place(as_place(place), [task], (), where, options)

    if feeds is not None:
        raise InvalidArgument("validate: feeds are for a program, and ops were given")
    names = _op_names(ops, needed=any(each is not None for each in (candidate, reference, inputs)))
    wanted = None if dtypes is None else list(map(as_dtype, _listed(dtypes)))
    named = None if wanted is None else [NAMES[dtype] for dtype in wanted]
    own = None if candidate is None else FunctionSubject(cast(Function, function), candidate_vjp)
    if grad and not (rules.gradients and (own is None or own.has_gradients)):
        raise InvalidArgument("validate: grad is True, but the candidate or reference has no vjp")
    tasks: Sequence[JudgingTask]
    if inputs is None:
        _refuse("an op without inputs", dims=dims, fixed=fixed or None)
        tasks = op_tasks(names, wanted)
    else:
        examples = Examples.checked(
            load_named(inputs) if isinstance(inputs, str) else inputs, sizes
        )
        tasks = [
            ExamplesTask(name, example_forms(name, examples, named, options), fixed, bool(layouts))
            for name in dict.fromkeys(names)
        ]
    if own is None:
        return judge_place(as_place(place), tasks, named or (), where, options)
    return judge_here(own, tasks, named or (), where, options)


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
