"""Records what a PyTorch function does, backward pass included, as a `Graph`."""

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.weak import WeakTensorKeyDictionary

from opwire_kernels.errors import InvalidArgument

from ..user_code import user_line
from .graph import Graph, GraphStep, ValueForm, ValueNumber, mapped, tensors_in
from .op_kinds import KEPT_WHOLE, KNOWN, SELECTIONS
from .roundings import is_inexact

_LEAVES_PYTORCH = frozenset(["numpy", "__array__", "__dlpack__", "data_ptr"])


class Untraceable(InvalidArgument):
    """The specification does something that cannot be replayed."""

    @classmethod
    def at(cls, line: str, op: object, reason: str) -> "Untraceable":
        return cls(f"validate: the specification cannot be traced at {line}: {op} {reason}")


def record(run: Callable[[], Mapping[Any, torch.Tensor]], inputs: Sequence[torch.Tensor]) -> Graph:
    """The graph of `run`, which works on `inputs`, and gives the graph's outputs by name."""
    recorder = _OpRecorder()
    graph = recorder.graph
    graph.inputs = [recorder.add(tensor) for tensor in inputs]
    with _plain_ops(), _ExitGuard(), recorder:
        outputs = run()
    graph.outputs = {name: recorder.number(tensor) for name, tensor in outputs.items()}
    return graph


@contextlib.contextmanager
def _plain_ops() -> Iterator[None]:
    """Vendors' fused kernels would hide their steps, and most take no float64."""
    backends: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn]
    before = [backend.enabled for backend in backends]
    try:
        for backend in backends:
            backend.enabled = False
        with sdpa_kernel(SDPBackend.MATH), _uncompiled():
            yield
    finally:
        for backend, enabled in zip(backends, before, strict=True):
            backend.enabled = enabled


def _uncompiled() -> contextlib.AbstractContextManager[Any]:
    """Runs a compiled specification as it was written. Until the compiler is loaded, none is."""
    is_loaded = "torch._dynamo" in sys.modules
    return torch.compiler.set_stance("force_eager") if is_loaded else contextlib.nullcontext()


def _current_line() -> str:
    return user_line(traceback.walk_stack(sys._getframe())) or "a line of PyTorch's own"


class _ExitGuard(TorchFunctionMode):  # type: ignore[misc]
    """Refuses work outside PyTorch, whose results would pass for exact constants."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "") in _LEAVES_PYTORCH:
            reason = "takes a tensor out of PyTorch; write the specification in PyTorch's own ops"
            raise Untraceable.at(_current_line(), f"Tensor.{func.__name__}", reason)
        return func(*args, **(kwargs or {}))


class _OpRecorder(TorchDispatchMode):  # type: ignore[misc]
    """Sees each ATen op, breaks it into ops with known rounding, and runs those."""

    def __init__(self) -> None:
        super().__init__()
        self.graph = Graph()
        self._numbers: Any = WeakTensorKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Otherwise PyTorch imports its compiler, for seconds, only to switch it off here."""
        return False

    def add(self, tensor: torch.Tensor) -> int:
        self._numbers[tensor] = number = len(self.graph.forms)
        self.graph.forms.append(ValueForm(tuple(tensor.shape), tensor.stride(), tensor.dtype))
        return number

    def number(self, tensor: torch.Tensor) -> int:
        """A tensor that no recorded op has made is a constant, such as a global table."""
        if tensor not in self._numbers:
            self.graph.constants[self.add(tensor)] = tensor.detach().clone()
        return int(self._numbers[tensor])

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded in op.tags:
            reason = "draws random numbers; put modules in eval mode, or pass the draw as an input"
            raise Untraceable.at(_current_line(), op, reason)
        with self:
            result = _in_simpler_ops(op, args, kwargs)
        return self._recorded(op, args, kwargs) if result is NotImplemented else result

    def _recorded(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        reads = []

        def numbered(value: Any) -> Any:
            if not isinstance(value, torch.Tensor):
                return value
            if value.layout != torch.strided or value.is_quantized:
                raise Untraceable.at(_current_line(), op, "takes a sparse or quantised tensor")
            reads.append(self.number(value))
            if _name(op) in SELECTIONS and not is_inexact(value.dtype):
                self.graph.selectors[reads[-1]] = value.clone()
            return ValueNumber(reads[-1])

        arguments = mapped(numbered, (args, kwargs))
        result = op(*args, **kwargs)
        results = tuple(map(self.add, tensors_in(result)))
        step = GraphStep(op, _name(op), *arguments, tuple(reads), results, _current_line())  # type: ignore[call-arg]
        self.graph.steps.append(step)
        return result


def _name(op: Any) -> str:
    name: str = op.overloadpacket.__name__
    return name if name.endswith("__") else name.removesuffix("_")


def _in_simpler_ops(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """The op's result by way of other ops, or NotImplemented if it is to be recorded as it is."""
    name = _name(op)
    if isinstance(kwargs.get("out"), torch.Tensor):
        result = op.overloadpacket(*args, **{k: v for k, v in kwargs.items() if k != "out"})
        return kwargs["out"].resize_(result.shape).copy_(result)
    if pure := _without_writing(op):
        return args[0].copy_(pure(*args, **kwargs))
    result = op.decompose(*args, **kwargs)
    if result is not NotImplemented or name in KNOWN or name in KEPT_WHOLE or op.is_view:
        return result
    decomposition = _core_decompositions().get(op) or decomposition_table.get(op)
    return decomposition(*args, **kwargs) if decomposition else NotImplemented


@functools.cache
def _without_writing(op: Any) -> Any:
    """The twin of an op that works in place, so that the rules see its operands unchanged."""
    name = _name(op)
    if name in (op.overloadpacket.__name__, "copy") or torch.Tag.inplace_view in op.tags:
        return None
    twin = getattr(getattr(torch.ops.aten, name, None), op._overloadname, None)
    takes_one = twin and isinstance(op._schema.arguments[0].type, torch.TensorType)
    return twin if takes_one else None


@functools.cache
def _core_decompositions() -> dict[Any, Callable[..., Any]]:
    return dict(core_aten_decompositions())
