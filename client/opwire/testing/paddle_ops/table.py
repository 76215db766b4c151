"""`@paddle_op` and the table that it fills. Nothing else lists Paddle's ops.

A definition's signature is its row: the positional parameters are the op's inputs, and the
keyword-only ones its attributes, with Paddle's defaults. It returns one result, a list of them, or
a dict of them under Paddle's names.
"""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar, get_origin

from opwire.default import AUTO
from opwire_kernels.dtypes import FLOATS, DType, compute_dtype, is_half
from opwire_kernels.errors import InvalidArgument, suggestion

from .attributes import read_attribute

Operand: TypeAlias = Any
"""A traced tensor."""
Definition = TypeVar("Definition", bound=Callable[..., Any])

ops = AUTO
"""opwire's ops. On traced tensors they only record."""

PADDLE_OPS: dict[str, "PaddleOp"] = {}


def spelling(name: str) -> str:
    """What is compared of a name, so that `add_value` stands for `AddValue`."""
    return str(name).lower().replace("_", "")


@dataclass(frozen=True)
class PaddleOp:
    """One of Paddle's ops."""

    definition: Callable[..., Any]
    dtypes: Collection[DType] = FLOATS
    """Those that `get_op_support_types` offers."""
    widen: bool = False
    """Whether it takes several steps, which in a half type are done in float32 and rounded once."""
    any_shape: Collection[str] = ()
    """The outputs that Paddle's releases shape differently."""
    loose_in_float64: bool = False
    """Whether Paddle exempts it from the fixed tolerance of float64 gradients."""
    accumulates: bool = False
    """Whether NumPy's form of it rounds every partial result along its axes."""

    @functools.cached_property
    def inputs(self) -> dict[str, inspect.Parameter]:
        return self._parameters(inspect.Parameter.POSITIONAL_OR_KEYWORD)

    @functools.cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return self._parameters(inspect.Parameter.KEYWORD_ONLY)

    def _parameters(self, kind: Any) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.definition).parameters.values()
        return {spelling(each.name): each for each in parameters if each.kind is kind}

    def takes_list(self, slot: str) -> bool:
        return get_origin(self.inputs[spelling(slot)].annotation) is list

    def attribute_in(self, slot: str) -> str | None:
        """The attribute that an input such as `Min` or `AxisTensor` gives, if it gives one."""
        name = spelling(slot).removesuffix("list").removesuffix("tensor")
        return name if name in self.attributes and spelling(slot) not in self.inputs else None

    def read(self, name: str, value: Any) -> tuple[str, Any]:
        """The keyword and the plain value for an attribute."""
        if (parameter := self.attributes.get(spelling(name))) is None:
            known = [each.name for each in self.attributes.values()]
            raise InvalidArgument(
                f"opwire lacks the attribute {name}={value!r}; it has {known}"
                + suggestion(str(name), known)
            )
        return parameter.name, read_attribute(name, parameter.annotation, value)

    def apply(self, operands: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
        """Traces the op. `operands` are by the spelling of their names."""
        arguments = {self.inputs[name].name: operand for name, operand in operands.items()}
        for role, parameters in ("input", self.inputs), ("attribute", self.attributes):
            for each in parameters.values():
                if each.default is each.empty and each.name not in {*arguments, *attrs}:
                    raise InvalidArgument(f"expected the {role} {each.name!r}, got none")
        if not self.widen:
            return self.definition(**arguments, **attrs)
        dtype = arguments[next(iter(self.inputs.values())).name].dtype
        result = self.definition(**{name: widened(x) for name, x in arguments.items()}, **attrs)
        return cast(result, dtype) if is_half(dtype) else result


def define(name: str, definition: Callable[..., Any], *traits: Any, **more: Any) -> None:
    PADDLE_OPS[name] = PaddleOp(definition, *traits, **more)


def paddle_op(*names: str, **traits: Any) -> Callable[[Definition], Definition]:
    """Enters a definition under `names`, or else under its own name."""

    def enter(definition: Definition) -> Definition:
        for name in names or [definition.__name__.removesuffix("_")]:
            define(name, definition, **traits)
        return definition

    return enter


def cast(x: Operand, dtype: DType | None) -> Operand:
    return x if dtype is None or x.dtype == dtype else ops.cast(x, dtype.name)


def widened(x: Any) -> Any:
    """A half tensor, or each in a list, as float32."""
    return list(map(widened, x)) if isinstance(x, list) else cast(x, compute_dtype(x.dtype))


def reshaped(x: Operand, shape: Sequence[int]) -> Operand:
    return x if x.shape == tuple(shape) else ops.reshape(x, shape)


def axis_of(axis: int, rank: int) -> int:
    """`axis` counted from the front. Paddle gives a 0-d tensor one axis."""
    if not -max(rank, 1) <= axis < max(rank, 1):
        raise InvalidArgument(f"expected an axis of a tensor of rank {rank}, got {axis}")
    return axis % max(rank, 1)


def at_least_1d(x: Operand) -> Operand:
    return reshaped(x, x.shape or (1,))


def choice(name: str, value: Any, options: Collection[Any]) -> Any:
    if value not in options:
        raise InvalidArgument(f"opwire lacks {name}={value!r}; it has {list(options)}")
    return value
