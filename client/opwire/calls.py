"""All that can be asked of a place, as jobs. Places and batches differ only in when jobs run."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from opwire_kernels.dtypes import NAMES, Array
from opwire_kernels.errors import InvalidArgument, OpwireError, brief, suggestion
from opwire_kernels.frameworks import is_cupy
from opwire_kernels.jobs import Device, Job, KernelJob, OpJob, ProgramJob, Result, Tensor
from opwire_kernels.ops import OPS, Op, lookup
from opwire_kernels.program import Program, Spec

from ._ops import OpResult, Ops
from .convert import Symbolic, as_tensor, is_scalar, op_tensors
from .kernel_jobs import outputs_and_warnings, ready_job
from .tracing import Traced, record, record_vjp

VjpResult = TypeVar("VjpResult")
ProgramResult = TypeVar("ProgramResult")
LaunchResult = TypeVar("LaunchResult")

Gradients: TypeAlias = tuple[Array, tuple[Any, ...]]
"""An output, and an array or None for each input."""
Finish: TypeAlias = Callable[[Result, Callable[[], Device]], Any]
"""Makes the caller's value from a result, and a way to learn the device that ran it."""


@dataclass(frozen=True)
class RunResult:
    """What running a program gives.

    Example:
        >>> program = ow.trace(lambda x: x * x, x=ow.Spec((), "float64"))
        >>> result = ow.place("cpu").run(program, {"x": 3.0}, grad_outputs={"out": 1.0})
        >>> result.outputs, result.grads
        ({'out': array(9.)}, {'x': array(6.)})
    """

    outputs: dict[str, Any]
    """The outputs fetched, by name."""
    grads: dict[str, Any]
    """With `grad_outputs`, each input's gradient by name; None for one that is not a float."""
    device: Device
    kernels: int
    """How many kernels ran."""
    seconds: float
    """The time on the device, without the network's."""


class Calls(Ops[OpResult], Generic[OpResult, VjpResult, ProgramResult, LaunchResult]):
    """The ops, `call`, `vjp`, `run` and `launch`."""

    @property
    def _takes_cupy(self) -> bool:
        return False

    def _submit(self, finish: Finish, build: Callable[..., Job], *arguments: Any) -> Any:
        """Runs or queues the job `build(*arguments)`, which may raise for bad arguments."""
        raise NotImplementedError

    def _op(self, name: str, values: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
        op = lookup(name)
        for value in values:
            if isinstance(value, Symbolic):
                return record(op, op_tensors(op, values), op.check_attrs(attrs))
        finish = _outputs if op.has_several_results else _first_output
        return self._submit(finish, self._op_job, op, values, attrs)

    def call(self, op: str, /, *inputs: Any, **attrs: Any) -> OpResult:
        """Runs an op by its name.

        Args:
            op: A name from `list_ops`.
            *inputs: The positional arguments of the op's method.
            **attrs: Its keyword arguments.

        Example:
            >>> ow.place("cpu").call("sum", [[1, 2], [3, 4]], axis=0)
            array([4, 6])
        """
        try:
            values, attrs = _bind(op, inputs, attrs)
        except OpwireError as error:
            # In a batch this is the job's error, not the block's.
            return self._submit(_first_output, _refuse, error)  # type: ignore[no-any-return]
        return self._op(op, values, attrs)  # type: ignore[no-any-return]

    def vjp(self, op: str, /, *inputs: Any, grad_output: Any, **attrs: Any) -> VjpResult:
        """Gives an op's output, and the gradient of each tensor input (None unless a float).

        Inside `trace` both are traced values, so the program's gradients are of second order.

        Args:
            op: A name from `list_ops`.
            *inputs: The positional arguments of the op's method.
            grad_output: The gradient of the output, with the output's shape and dtype.
            **attrs: The op's keyword arguments.

        Example:
            >>> ow.vjp("mul", [2.0], [5.0], grad_output=[1.0])
            (array([10.]), (array([5.]), array([2.])))
        """
        if (traced := _first_traced((*inputs, *attrs.values(), grad_output))) is not None:
            return _traced_vjp(traced, op, inputs, attrs, grad_output)  # type: ignore[no-any-return]
        several = isinstance(op, str) and op in OPS and OPS[op].has_several_results
        finish = functools.partial(_with_gradients, _outputs if several else _first_output)
        return self._submit(finish, self._vjp_job, op, inputs, attrs, grad_output)  # type: ignore[no-any-return]

    def run(
        self,
        program: Program,
        feed: Mapping[str, Any],
        fetch: Sequence[str] | None = None,
        fuse: bool = True,
        grad_outputs: Mapping[str, Any] | None = None,
    ) -> ProgramResult:
        """Runs a traced program, and gives a `RunResult`.

        Args:
            program: What `trace` gave.
            feed: A tensor for each input, by name.
            fetch: The names of the outputs wanted; by default all.
            fuse: False keeps the ops apart.
            grad_outputs: The gradients of some outputs, by name. With them, the inputs'
                gradients come back too.

        Example:
            >>> program = ow.trace(lambda x: {"y": x + 1}, x=ow.Spec((2,), "int64"))
            >>> ow.place("cpu").run(program, {"x": [1, 2]}).outputs
            {'y': array([2, 3])}
        """
        names = fetch_names(program, fetch)

        def finish(result: Result, device: Callable[[], Device]) -> RunResult:
            outputs = dict(zip(names, result.outputs, strict=True))
            grads = dict(zip(program.inputs, result.grads or (), strict=False))
            return RunResult(outputs, grads, device(), result.kernels, result.seconds)

        return self._submit(finish, self._program_job, program, feed, names, fuse, grad_outputs)  # type: ignore[no-any-return]

    def launch(
        self,
        source: str,
        name: str,
        grid: int | Sequence[int],
        block: int | Sequence[int],
        args: Sequence[Any],
        shared_bytes: int = 0,
        options: Sequence[str] = (),
        headers: Mapping[str, str] | None = None,
        warn: Sequence[str] = (),
    ) -> LaunchResult:
        """Compiles and runs your CUDA kernel, and gives one array for each `Out` and `InOut`.

        Args:
            source: CUDA C++ that defines the kernel. Its host code is ignored.
            name: The kernel's C++ name, template arguments included.
            grid: The number of blocks, along up to three axes.
            block: The number of threads in a block, along up to three axes.
            args: One for each parameter. An array is a dense input buffer, and a `View` one with
                its own strides. An `Out` or an `InOut` is a buffer to write. NumPy scalars,
                structured ones too, are passed by value. None is a null pointer.
            shared_bytes: The size of the `extern __shared__` memory.
            options: Compiler options, such as `-DWIDTH=4`.
            headers: The text of each of your own includes, by name.
            warn: Faults to report as a `KernelWarning` and not as an error: any of `"race"`,
                `"barrier"` and `"read"`.

        Example:
            >>> source = "__global__ void count(int* y) { y[threadIdx.x] = threadIdx.x; }"
            >>> ow.place("cuda-sim").launch(source, "count", 1, 3, [ow.Out(3, "int32")])
            (array([0, 1, 2], dtype=int32),)
        """
        job = KernelJob(source, name, grid, block, args, shared_bytes, options, headers, warn)  # type: ignore[arg-type]
        return self._submit(outputs_and_warnings, ready_job, job, self._concrete)  # type: ignore[no-any-return]

    def _op_job(self, op: Op, values: Sequence[Any], attrs: Mapping[str, Any]) -> OpJob:
        tensors = self._concrete(op_tensors(op, values))
        return OpJob(op.name, tensors, op.check_attrs(attrs) if op.attributes or attrs else attrs)

    def _vjp_job(
        self, name: str, inputs: Sequence[Any], attrs: Mapping[str, Any], grad_output: Any
    ) -> OpJob:
        values, attrs = _bind(name, inputs, attrs)
        job = self._op_job(lookup(name), values, attrs)
        job.grad_outputs = self._concrete(_seeds(lookup(name), grad_output, job.result_specs))
        return job

    def _program_job(
        self,
        program: Program,
        feed: Mapping[str, Any],
        fetch: Sequence[str],
        fuse: bool,
        grad_outputs: Mapping[str, Any] | None,
    ) -> ProgramJob:
        _check_names("feed", feed, program.inputs)
        if missing := [name for name in program.inputs if name not in feed]:
            raise InvalidArgument(f"expected feed to have every input, but it lacks {missing}")
        inputs = [
            _tensor(f"input {n!r}", feed[n], spec.dtype) for n, spec in program.inputs.items()
        ]
        seeds = None
        if grad_outputs is not None:
            _check_names("grad_outputs", grad_outputs, program.outputs)
            seeds = {
                name: _tensor(f"grad_outputs[{name!r}]", value, program._output_dtype(name))
                for name, value in grad_outputs.items()
            }
            seeds = dict(zip(seeds, self._concrete(list(seeds.values())), strict=True))
        return ProgramJob(program, self._concrete(inputs), fetch, seeds, bool(fuse))

    def _concrete(self, tensors: list[Any]) -> list[Any]:
        for tensor in tensors:
            if type(tensor) is np.ndarray:
                continue
            if isinstance(tensor, Symbolic):
                raise InvalidArgument(
                    f"expected data, got {tensor!r}; only ops and vjp can be traced, and a "
                    "program's gradients come from run(..., grad_outputs=...)"
                )
            if is_cupy(tensor) and not self._takes_cupy:
                raise InvalidArgument(
                    "expected a CPU tensor, got a CuPy array, which only a local 'cuda' place "
                    "takes; call .get() on it"
                )
        return tensors


def _bind(
    name: str, positional: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Sequence[Any], dict[str, Any]]:
    """Splits Python arguments into tensors, without trailing absent ones, and attributes."""
    if callable(name):
        raise InvalidArgument(f"expected an op's name, such as 'sin', got a {type(name).__name__}")
    op = lookup(name)
    names = op.parameters
    given = dict(zip(names, positional, strict=False))
    if len(positional) > len(names) or not given.keys().isdisjoint(keywords):
        raise InvalidArgument(
            f"{name}: expected the arguments of {op.signature}, each once, got "
            f"{len(positional)} by position and {sorted(keywords)} by name"
        )
    given |= keywords
    for added in op.added.intersection(op.tensors):
        if given.get(added) is None:
            given.pop(added, None)
    count = max((at + 1 for at, tensor in enumerate(op.tensors) if tensor in given), default=0)
    values = [given.pop(tensor, None) for tensor in op.tensors[:count]]
    return _listed(name, values[0]) if op.variadic and values else values, given


def _seeds(op: Op, grad_output: Any, result_specs: Callable[[], Sequence[Spec]]) -> list[Any]:
    """A tensor or None for each result. A Python scalar takes its result's dtype."""
    what = f"{op.name}: grad_output"
    given = grad_output if op.has_several_results else [grad_output]
    if not isinstance(given, list | tuple):
        raise InvalidArgument(
            f"{what}: expected a tuple with a tensor for each result, or None for an integer one, "
            f"got {type(grad_output).__name__}"
        )
    specs = result_specs() if any(map(is_scalar, given)) else ()
    dtypes = dict(enumerate(spec.dtype for spec in specs))
    return [
        None if x is None and op.has_several_results else _tensor(what, x, dtypes.get(at))
        for at, x in enumerate(given)
    ]


def _first_traced(arguments: Sequence[Any]) -> Traced | None:
    """Among the arguments, and in those that are lists of tensors."""
    for argument in arguments:
        for each in argument if isinstance(argument, list | tuple) else (argument,):
            if isinstance(each, Traced):
                return each
    return None


def _traced_vjp(
    traced: Traced, name: str, inputs: Sequence[Any], attrs: Mapping[str, Any], grad_output: Any
) -> Any:
    values, attrs = _bind(name, inputs, attrs)
    op = lookup(name)

    def seeds(specs: Sequence[Spec]) -> list[Any]:
        return _seeds(op, grad_output, lambda: specs)

    return record_vjp(op, op_tensors(op, values), op.check_attrs(attrs), seeds, traced)


def _listed(name: str, tensors: Any) -> Sequence[Any]:
    if not isinstance(tensors, list | tuple):
        raise InvalidArgument(f"{name}: expected a list of tensors, got {brief(tensors)}")
    return tensors


def _refuse(error: OpwireError) -> Job:
    raise error


def fetch_names(program: Program, fetch: Sequence[str] | None) -> tuple[str, ...]:
    if not isinstance(program, Program):
        raise InvalidArgument(f"expected a program made by trace, got {brief(program)}")
    names = program.outputs if fetch is None else [fetch] if isinstance(fetch, str) else fetch
    return tuple(dict.fromkeys(map(str, names)))


def _check_names(what: str, given: Mapping[str, Any], known: Mapping[str, Any]) -> None:
    if not isinstance(given, Mapping):
        raise InvalidArgument(
            f"expected {what} to be a dict of tensors by name, got {brief(given)}"
        )
    for name in given:
        if name not in known:
            raise InvalidArgument(
                f"expected {what} to have names among {brief(list(known), 200)}, got {brief(name)}"
                + suggestion(str(name), known)
            )


def _tensor(what: str, value: Any, scalar_dtype: Any = None) -> Tensor:
    try:
        return as_tensor(value, scalar_dtype)
    except OpwireError as error:
        raise type(error)(f"{what}: {error}") from None


def _first_output(result: Result, _: object) -> Any:
    return result.outputs[0]


def _outputs(result: Result, _: object) -> tuple[Any, ...]:
    return tuple(result.outputs)


def _with_gradients(outputs: Finish, result: Result, device: Callable[[], Device]) -> Gradients:
    return outputs(result, device), tuple(result.grads or ())


def supported_dtypes(op: str) -> list[str]:
    return [NAMES[dtype] for dtype in lookup(op).dtypes]


def list_ops() -> list[str]:
    """Gives every op's name, in alphabetical order.

    Example:
        >>> "softmax" in ow.list_ops()
        True
    """
    return sorted(OPS)
