"""Reads a test's `op_type`, `inputs`, `attrs` and `outputs`, in opwire's words or in Paddle's."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opwire.tracing import record, trace
from opwire_kernels.dtypes import Array
from opwire_kernels.errors import InvalidArgument, OpwireError, UnknownOp, brief, suggestion
from opwire_kernels.ops import OPS, Op
from opwire_kernels.program import Spec

from .op_call import OpCall
from .paddle_ops import PADDLE_OPS, PaddleOp
from .paddle_ops.table import Operand, spelling
from .switches import is_idle
from .tensors import NamedTensor, as_test_tensor, listed, means_bfloat16

_OUR_NAMES = {"scale": "weight", "filter": "weight", "variance": "var"}
# Paddle keeps an input's shape in this output, for its gradient. It has no values.
_WITHOUT_VALUES = "XShape"

Results = list[tuple[NamedTensor, Operand]]
"""Outputs of the test, each with the op's result that it stands for."""


@dataclass(frozen=True)
class Wording:
    """What a test says."""

    op_type: str
    inputs: Sequence[NamedTensor]
    attrs: Mapping[str, Any]
    outputs: Sequence[NamedTensor]
    is_wanted: Callable[[NamedTensor], bool]
    """Whether the check at hand needs an output."""

    @property
    def tensors(self) -> list[NamedTensor]:
        return [each for each in self.inputs if each.value is not None]

    def effective_attrs(self) -> dict[str, Any]:
        """The attributes, less the switches that this op does not read."""
        own = PADDLE_OPS[self.op_type].attributes if self.op_type in PADDLE_OPS else {}
        arrays = [each.value for each in self.inputs if hasattr(each.value, "dtype")]
        dtypes = ["bfloat16" if means_bfloat16(x.dtype) else str(x.dtype) for x in arrays]
        return {
            name: value
            for name, value in self.attrs.items()
            if spelling(name) in own or not is_idle(name, value, dtypes)
        }


def require_op(name: str) -> None:
    if not isinstance(name, str) or (name not in OPS and name not in PADDLE_OPS):
        raise UnknownOp(f"unknown op {brief(name)}{suggestion(str(name), [*OPS, *PADDLE_OPS])}")


def read(wording: Wording) -> OpCall:
    """A test that is a valid call of opwire's op is one. Any other is read as Paddle's."""
    require_op(name := wording.op_type)
    outputs = [each for each in wording.outputs if each.slot != _WITHOUT_VALUES]
    wording = replace(wording, outputs=outputs)
    ours, theirs = OPS.get(name), PADDLE_OPS.get(name)
    if ours is None or (theirs and _has_attribute_inputs(wording, ours, theirs)):
        return _as_paddles(wording, PADDLE_OPS[name])
    return _as_ours(wording, ours) if theirs is None else _as_either(wording, ours, theirs)


def _as_either(wording: Wording, ours: Op, theirs: PaddleOp) -> OpCall:
    first = _attempt(_as_ours, wording, ours)
    if isinstance(first, OpCall) and _has_expected_shapes(first):
        return first
    second = _attempt(_as_paddles, wording, theirs)
    if isinstance(first, OpCall):
        return second if isinstance(second, OpCall) and _has_expected_shapes(second) else first
    if isinstance(second, OpCall):
        return second
    if second.message.endswith(first.message):
        raise first
    raise type(first)(f"{first}\nNor is it a call of Paddle's {second}")


def _attempt(reader: Callable[..., OpCall], *arguments: Any) -> OpCall | OpwireError:
    try:
        return reader(*arguments)
    except OpwireError as error:
        return error


def _has_expected_shapes(call: OpCall) -> bool:
    pairs = zip(call.outputs, call.specs, strict=True)
    return all(getattr(output.value, "shape", spec.shape) == spec.shape for output, spec in pairs)


def _has_attribute_inputs(wording: Wording, ours: Op, theirs: PaddleOp) -> bool:
    slots = {each.slot for each in wording.inputs if each.slot.lower() not in ours.tensors}
    return any(map(theirs.attribute_in, slots))


def _traced(inputs: Sequence[NamedTensor], function: Callable[[list[Operand]], Results]) -> OpCall:
    feeds = list(map(_feed, inputs))
    outputs: list[NamedTensor] = []

    def numbered(**values: Operand) -> dict[str, Operand]:
        results = function(list(values.values()))
        outputs.extend(output for output, _ in results)
        return {f"y{at}": value for at, (_, value) in enumerate(results)}

    specs = {f"x{at}": Spec(feed.shape, feed.dtype) for at, feed in enumerate(feeds)}
    program = trace(numbered, **specs)
    return OpCall.of(program, feeds, inputs, outputs)


def _feed(tensor: NamedTensor) -> Array:
    try:
        return as_test_tensor(tensor.value)
    except OpwireError as error:
        raise type(error)(f"input {tensor.name!r}: {error}") from None


def _as_ours(wording: Wording, op: Op) -> OpCall:
    attrs = wording.effective_attrs()
    if means_bfloat16(attrs.get("dtype")):
        attrs["dtype"] = "bfloat16"
    attrs = op.check_attrs(attrs)
    inputs = listed(list(wording.inputs)) if op.variadic else wording.inputs
    positions = zip(_positions(op, inputs), inputs, strict=True)
    given = {at: each for at, each in sorted(positions) if each.value is not None}
    if not given:
        raise InvalidArgument(f"{op.name}: expected input tensors, as in {op.signature}, got none")

    def call(values: list[Operand]) -> Results:
        placed = dict(zip(given, values, strict=True))
        results = record(op, [placed.get(at) for at in range(max(given) + 1)], attrs)
        return _in_order(wording, results if op.has_several_results else [results])

    return _traced(list(given.values()), call)


def _positions(op: Op, inputs: Sequence[NamedTensor]) -> list[int]:
    """Inputs go in order, unless all after the first bear the names of the op's parameters."""
    later = [_OUR_NAMES.get(each.slot.lower(), each.slot.lower()) for each in inputs[1:]]
    if later and len(set(later) & set(op.tensors[1:])) == len(later):
        return [0, *map(op.tensors.index, later)]
    return list(range(len(inputs)))


def _in_order(wording: Wording, results: Sequence[Operand]) -> Results:
    """Outputs go in order too. Unwanted ones beyond the op's results are dropped."""
    outputs, count = list(wording.outputs), len(results)
    if len(outputs) == 1 < count:
        outputs = listed(outputs)
    for at in reversed(range(len(outputs))):
        if not wording.is_wanted(outputs[at]) and len(outputs) > count:
            del outputs[at]
    wanted = [each.name for each in outputs if wording.is_wanted(each)]
    if len(outputs) != count or not wanted:
        expected = "one output" if count == 1 else f"{count} outputs"
        raise InvalidArgument(
            f"expected {expected}, got {wanted}; list those that the op lacks in no_check_set"
        )
    return [pair for pair in zip(outputs, results, strict=True) if wording.is_wanted(pair[0])]


def _by_name(wording: Wording, results: Mapping[str, Operand]) -> Results:
    spelled = {spelling(name): value for name, value in results.items()}
    wanted = list(filter(wording.is_wanted, wording.outputs))
    if not wanted or any(spelling(each.slot) not in spelled for each in wanted):
        raise InvalidArgument(
            f"expected outputs among {list(results)}, got {[each.slot for each in wanted]}; "
            "list those that the op lacks in no_check_set"
        )
    return [(each, spelled[spelling(each.slot)]) for each in wanted]


def _as_paddles(wording: Wording, op: PaddleOp) -> OpCall:
    def call(values: list[Operand]) -> Results:
        results = op.apply(_operands(op, inputs, values), attrs)
        if isinstance(results, Mapping):
            return _by_name(wording, results)
        return _in_order(wording, results if isinstance(results, list) else [results])

    try:
        attrs, inputs = _paddle_attrs(wording, op), _paddle_inputs(wording, op)
        return _traced(inputs, call)
    except OpwireError as error:
        is_named = error.message.startswith(f"{wording.op_type}: ")
        raise (error if is_named else type(error)(f"{wording.op_type}: {error}")) from None


def _paddle_attrs(wording: Wording, op: PaddleOp) -> dict[str, Any]:
    """An attribute that is given as an input overrides the one in `attrs`."""
    given = wording.effective_attrs().items()
    attrs = dict(op.read(name, value) for name, value in given if value is not None)
    overrides: dict[str, Any] = {}
    for slot in dict.fromkeys(each.slot for each in wording.tensors):
        if name := op.attribute_in(slot):
            keyword, value = op.read(name, [x.value for x in wording.tensors if x.slot == slot])
            if overrides.setdefault(keyword, value) != value:
                raise InvalidArgument(f"{slot} and another input give {keyword!r} different values")
    return attrs | overrides


def _paddle_inputs(wording: Wording, op: PaddleOp) -> list[NamedTensor]:
    inputs = []
    for each in wording.tensors:
        if spelling(each.slot) in op.inputs:
            inputs += listed([each]) if op.takes_list(each.slot) else [each]
        elif not op.attribute_in(each.slot):
            known = [parameter.name for parameter in op.inputs.values()]
            raise InvalidArgument(f"opwire lacks the input {each.slot!r}; it has {known}")
    return inputs


def _operands(op: PaddleOp, inputs: Sequence[NamedTensor], values: list[Operand]) -> dict[str, Any]:
    operands: dict[str, Any] = {}
    for each, value in zip(inputs, values, strict=True):
        if op.takes_list(each.slot):
            operands.setdefault(spelling(each.slot), []).append(value)
        elif operands.setdefault(spelling(each.slot), value) is not value:
            raise InvalidArgument(f"expected one tensor as {each.slot!r}, got several")
    return operands
