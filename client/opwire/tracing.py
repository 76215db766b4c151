"""Tracing: a function runs once on symbolic tensors, and its ops are recorded as a program."""

from __future__ import annotations

import inspect
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from opwire_kernels.cache import BoundedCache
from opwire_kernels.compiler.expand import infer
from opwire_kernels.dtypes import BOOL, Array, DType
from opwire_kernels.errors import InvalidArgument, brief
from opwire_kernels.ops import Op, lookup
from opwire_kernels.program import Attrs, Node, Program, Shape, Spec

from .convert import Symbolic, as_tensor, is_cupy, op_tensors


def trace(function: Callable[..., Any], /, **specs: Spec) -> Program:
    """Records a function of ops as a program, which any place can run.

    Args:
        function: It returns a dict of named outputs, or one value, which is named `"out"`.
            Arrays that it uses beside its parameters are copied into the program as constants.
        **specs: A `Spec`, or an example array, for each of the function's parameters.

    Example:
        >>> program = ow.trace(lambda x: ow.relu(x) * 2, x=ow.Spec((2,), "int64"))
        >>> ow.place("cpu").run(program, {"x": [-1, 4]}).outputs["out"]
        array([0, 8])
    """
    recorder = _Recorder()
    inputs = {name: _input_spec(name, spec) for name, spec in specs.items()}
    values = {name: recorder.new("input", spec) for name, spec in inputs.items()}
    try:
        inspect.signature(function).bind(**values)
    except TypeError as error:
        raise InvalidArgument(f"trace: expected one Spec per parameter: {error}") from None
    except ValueError:
        pass  # A built-in with no signature to check.
    try:
        return recorder.program(inputs, _named(function(**values)))
    finally:
        recorder.open = False


def record(op: Op, tensors: Sequence[Any], attrs: Attrs) -> Any:
    """Adds an op, of whose tensors at least one is traced, to the trace that it belongs to."""
    recorder = next(x._recorder for x in tensors if isinstance(x, Traced))
    return recorder.node(op, tensors, attrs)


def _input_spec(name: str, spec: Any) -> Spec:
    if isinstance(spec, Spec):
        return spec
    if hasattr(spec, "dtype"):
        example = as_tensor(spec)
        return Spec(example.shape, example.dtype)
    raise InvalidArgument(f"trace: expected a Spec for {name!r}, got {brief(spec)}")


def _named(returned: Any) -> Mapping[str, Any]:
    outputs = returned if isinstance(returned, Mapping) else {"out": returned}
    for name, value in outputs.items():
        if not isinstance(name, str) or value is None or isinstance(value, list | tuple):
            raise InvalidArgument(
                "trace: expected the function to return a tensor or a dict of tensors by name, "
                f"got {brief(returned)}"
            )
    return outputs


class _Recorder:
    def __init__(self) -> None:
        self.open = True
        self._counts = {"input": 0, "constant": 0, "node": 0}
        self._constants: list[Array] = []
        self._known: dict[tuple[Spec, bytes], Traced] = {}
        self._nodes: list[tuple[str, list[Traced | None], Attrs, Spec | tuple[Spec, ...]]] = []
        self._specs: BoundedCache[tuple[Spec, ...]] = BoundedCache(1024)

    def new(self, kind: str, spec: Spec) -> Traced:
        self._counts[kind] += 1
        return Traced(self, kind, self._counts[kind] - 1, spec)

    def node(self, op: Op, tensors: Sequence[Any], attrs: Attrs) -> Traced | tuple[Traced, ...]:
        inputs = [None if x is None else self._own(x) for x in tensors]
        specs = [None if x is None else x._spec for x in inputs]
        key = (op.name, repr(attrs), *specs)
        if (results := self._specs.get(key)) is None:
            self._specs.put(key, results := infer(op.name, specs, attrs))
        several, values = op.has_several_results, tuple(self.new("node", x) for x in results)
        self._nodes.append((op.name, inputs, attrs, results if several else results[0]))
        return values if several else values[0]

    def _own(self, tensor: Any) -> Traced:
        if isinstance(tensor, Traced):
            if tensor._recorder is not self or not self.open:
                raise InvalidArgument(
                    "expected a value of the trace in progress, got one from another trace"
                )
            return tensor
        array = tensor.get() if is_cupy(tensor) else tensor
        # A copy, so that later changes to the array do not change the program.
        key = (Spec(array.shape, array.dtype), array.tobytes())
        if key not in self._known:
            self._known[key] = self.new("constant", key[0])
            self._constants.append(np.ndarray(array.shape, array.dtype, key[1]))
        return self._known[key]

    def program(self, inputs: Mapping[str, Spec], returned: Mapping[str, Any]) -> Program:
        outputs = {name: self._own(as_tensor(value)) for name, value in returned.items()}
        first = {"input": 0, "constant": len(inputs), "node": len(inputs) + len(self._constants)}

        def number(value: Traced) -> int:
            return first[value._kind] + value._index

        nodes = tuple(
            Node(op, tuple(None if x is None else number(x) for x in tensors), attrs, spec)
            for op, tensors, attrs, spec in self._nodes
        )
        numbers = {name: number(value) for name, value in outputs.items()}
        return Program(inputs, tuple(self._constants), nodes, numbers)


def _apply(name: str, *values: Any, **attrs: Any) -> Traced:
    op = lookup(name)
    result: Traced = record(op, op_tensors(op, values), op.check_attrs(attrs))
    return result


def _binary(
    name: str, reflected: bool = False, on_bools: str = ""
) -> Callable[[Traced, Any], Traced]:
    def method(self: Traced, other: Any) -> Traced:
        op = on_bools if on_bools and self.dtype == BOOL else name
        return _apply(op, *((other, self) if reflected else (self, other)))

    return method


def _both_ways(name: str, on_bools: str = "") -> tuple[Callable[[Traced, Any], Traced], ...]:
    return _binary(name, False, on_bools), _binary(name, True, on_bools)


class Traced(Symbolic):
    """A tensor inside `trace`. It has a shape and a dtype, operators and slicing, but no data."""

    __slots__ = ("_index", "_kind", "_recorder", "_spec")
    __array_ufunc__ = None  # Makes `array + traced` call `__radd__`.

    def __init__(self, recorder: _Recorder, kind: str, index: int, spec: Spec) -> None:
        self._recorder, self._kind, self._index, self._spec = recorder, kind, index, spec

    @property
    def shape(self) -> Shape:
        return self._spec.shape

    @property
    def dtype(self) -> DType:
        return self._spec.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Traced:
        return _apply("transpose", self)

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("sub")
    __mul__, __rmul__ = _both_ways("mul")
    __truediv__, __rtruediv__ = _both_ways("div")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("pow")
    __matmul__, __rmatmul__ = _both_ways("matmul")
    __and__, __rand__ = _both_ways("bitwise_and", on_bools="logical_and")
    __or__, __ror__ = _both_ways("bitwise_or", on_bools="logical_or")
    __xor__, __rxor__ = _both_ways("bitwise_xor")
    __lshift__, __rlshift__ = _both_ways("shift_left")
    __rshift__, __rrshift__ = _both_ways("shift_right")
    __lt__, __le__ = _binary("less"), _binary("less_equal")
    __gt__, __ge__ = _binary("greater"), _binary("greater_equal")
    __eq__, __ne__ = _binary("equal"), _binary("not_equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Traced:
        return _apply("neg", self)

    def __pos__(self) -> Traced:
        return self

    def __abs__(self) -> Traced:
        return _apply("abs", self)

    def __invert__(self) -> Traced:
        return _apply("logical_not" if self.dtype == BOOL else "bitwise_not", self)

    def __getitem__(self, key: Any) -> Traced:
        """NumPy's basic indexing: integers, slices, None and `...`."""
        spans: list[slice] = []
        layout: list[int | None] = []  # For each axis of the result, the axis that it comes from.
        for item in self._spelled_out(key):
            if item is None:
                layout.append(None)
            elif isinstance(item, slice):
                layout.append(len(spans))
                spans.append(item)
            else:
                spans.append(self._single(item, len(spans)))
        starts, stops, steps = (
            [getattr(s, end) for s in spans] for end in ("start", "stop", "step")
        )
        picked = _apply("slice", self, starts=starts, stops=stops, steps=steps)
        shape = tuple(1 if axis is None else picked.shape[axis] for axis in layout)
        return picked if shape == picked.shape else _apply("reshape", picked, shape=shape)

    def _spelled_out(self, key: Any) -> list[Any]:
        items = list(key) if isinstance(key, tuple) else [key]
        gaps = [at for at, item in enumerate(items) if item is Ellipsis]
        missing = self.ndim - sum(item is not None and item is not Ellipsis for item in items)
        if missing < 0 or len(gaps) > 1:
            raise InvalidArgument(
                f"slice: expected at most {self.ndim} indices and one '...' for shape "
                f"{self.shape}, got {brief(key)}"
            )
        at = gaps[0] if gaps else len(items)
        items[at : at + 1] = [slice(None)] * missing
        return items

    def _single(self, item: Any, axis: int) -> slice:
        if isinstance(item, bool) or not isinstance(item, int | np.integer):
            raise InvalidArgument(
                f"slice: expected integers, slices, None or '...', got {brief(item)}; "
                "index with a tensor through take"
            )
        index, size = operator.index(item), self.shape[axis]
        if not -size <= index < size:
            raise InvalidArgument(f"slice: index {index} is out of range for shape {self.shape}")
        return slice(index % size, index % size + 1)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __iter__(self) -> Iterator[Traced]:
        return (self[index] for index in range(len(self)))

    def _no_data(self, *_: object, **__: object) -> NoReturn:
        raise InvalidArgument(
            f"{self!r} has no data while tracing; use opwire's ops on it, and where to branch"
        )

    __bool__ = __float__ = __int__ = __array__ = _no_data

    def __repr__(self) -> str:
        return f"<traced {self._spec}>"
