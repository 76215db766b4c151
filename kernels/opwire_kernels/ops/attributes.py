"""The types of attributes. An op's annotations say how each is checked and made canonical."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, TypeAlias

import numpy as np

from ..dtypes import ALL_FLOATS, NAMES, as_dtype
from ..errors import InvalidArgument, brief, suggestion
from ..program import MAX_RANK
from ..scalars import as_float


@dataclass(frozen=True)
class AttributeType:
    """A type of attribute."""

    expected: str
    """For error messages."""
    hint: str
    """The type that callers see."""
    convert: Callable[[Any], object]
    """Gives a plain, hashable value, or raises TypeError or ValueError."""
    choices: tuple[str, ...] = ()

    def check(self, name: str, value: object) -> object:
        try:
            return self.convert(value)
        except (TypeError, ValueError):
            near = suggestion(value, self.choices) if isinstance(value, str) else ""
            raise InvalidArgument(
                f"expected {name} to be {self.expected}, got {brief(value)}{near}"
            ) from None

    def or_none(self) -> "AttributeType":
        return AttributeType(
            f"{self.expected}, or None",
            f"{self.hint} | None",
            lambda value: None if value is None else self.convert(value),
        )


def _integer(value: Any, least: int = -(2**63)) -> int:
    if isinstance(value, bool | np.bool_) or not least <= operator.index(value) < 2**63:
        raise ValueError
    return operator.index(value)


def _number(value: Any) -> bool | int | float:
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = float(value) if value.dtype in ALL_FLOATS else value.item()
    if not isinstance(value, int | float):
        raise TypeError
    return value if isinstance(value, int) and -(2**63) <= value < 2**64 else as_float(value)


def _real(value: Any) -> float:
    if isinstance(value, bool | np.bool_):
        raise TypeError
    return float(_number(value))


def _flag(value: Any) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise TypeError
    return bool(value)


def _bound(value: Any) -> int | None:
    """As in Python, a bound may lie any distance past the end."""
    if value is None:
        return None
    return _integer(max(-(2**62), min(value, 2**62)) if type(value) is int else value)


def _is_sequence(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or (
        isinstance(value, np.ndarray) and value.ndim > 0
    )


def _each(value: Any, convert: Callable[[Any], Any]) -> tuple[Any, ...]:
    if not _is_sequence(value) or len(value) > MAX_RANK:
        raise TypeError
    return tuple(map(convert, value))


def _integers(value: Any) -> tuple[int, ...]:
    return _each(value, _integer) if _is_sequence(value) else (_integer(value),)


def _pair(value: Any, least: int) -> tuple[int, int]:
    first, second = _each(value, lambda item: _integer(item, least))
    return first, second


def _one_or_pair(value: Any, least: int) -> tuple[int, int]:
    return _pair(value if _is_sequence(value) else (value, value), least)


def _single(value: Any, least: int) -> int:
    (only,) = value if _is_sequence(value) else (value,)
    return _integer(only, least)


def _lengths(value: Any) -> int | tuple[int, ...]:
    return tuple(_integer(x, 0) for x in value) if _is_sequence(value) else _integer(value, 0)


def _real_within(value: Any, least: float, most: float) -> float:
    if not least <= _real(value) <= most:
        raise ValueError
    return _real(value)


def _choice(*choices: str, any_case: bool = False) -> AttributeType:
    def convert(value: Any) -> str:
        if not isinstance(value, str):
            raise TypeError
        return choices[choices.index(value.upper() if any_case else value)]

    return AttributeType(f"one of {', '.join(map(repr, choices))}", "str", convert, choices)


_INTEGER = AttributeType("an integer", "int", _integer)
_REAL = AttributeType("a number", "float", _real)
_NUMBER = AttributeType("a number", "float", _number)
_INTEGERS = AttributeType(
    f"an integer or a sequence of integers (the rank is at most {MAX_RANK})",
    "int | Sequence[int]",
    lambda value: _integers(value) if _is_sequence(value) else _integer(value),
)
_SIZES = AttributeType(_INTEGERS.expected, _INTEGERS.hint, _integers)
_BOUNDS = AttributeType(
    "a sequence with an integer or None for each leading axis",
    "Sequence[int | None]",
    lambda value: _each(value, _bound),
)
_POSITIVE_PAIR = AttributeType(
    "a positive integer or a pair of them", "int | Sequence[int]", lambda v: _one_or_pair(v, 1)
)
_PADDING = AttributeType(
    "an integer of 0 or more, or a pair of them",
    "int | Sequence[int]",
    lambda v: _one_or_pair(v, 0),
)
_WIDTHS = AttributeType(
    "one (before, after) pair of integers, 0 or more, for each axis",
    "Sequence[Sequence[int]]",
    lambda value: _each(value, lambda width: _pair(width, 0)),
)

_COUNT = AttributeType("a positive integer", "int", lambda v: _integer(v, 1))
_NATURAL = AttributeType("an integer of 0 or more", "int", lambda v: _integer(v, 0))
_CAP = AttributeType(
    "a positive number that float32 holds", "float", lambda v: _real_within(v, 2.0**-126, 2.0**127)
)
_FRACTION = AttributeType("a number from 0 to 1", "float", lambda v: _real_within(v, 0, 1))
_LENGTHS = AttributeType(
    "an integer of 0 or more, or a sequence of them", "int | Sequence[int]", _lengths
)

Axis: TypeAlias = Annotated[int, _INTEGER]
OptionalAxis: TypeAlias = Annotated[int | None, _INTEGER.or_none()]
Axes: TypeAlias = Annotated[int | tuple[int, ...] | None, _INTEGERS.or_none()]
Permutation: TypeAlias = Annotated[tuple[int, ...] | None, _SIZES.or_none()]
Sizes: TypeAlias = Annotated[tuple[int, ...], _SIZES]
Integer: TypeAlias = Annotated[int, _INTEGER]
OptionalInteger: TypeAlias = Annotated[int | None, _INTEGER.or_none()]
Natural: TypeAlias = Annotated[int, _NATURAL]
Count: TypeAlias = Annotated[int, _COUNT]
OptionalCount: TypeAlias = Annotated[int | None, _COUNT.or_none()]
Lengths: TypeAlias = Annotated[int | tuple[int, ...], _LENGTHS]
Step: TypeAlias = Annotated[int, replace(_COUNT, convert=lambda v: _single(v, 1))]
Margin: TypeAlias = Annotated[int, replace(_NATURAL, convert=lambda v: _single(v, 0))]
"""This and `Step` are for one axis, and may come as a sequence of one, as in PyTorch."""
Fraction: TypeAlias = Annotated[float, _FRACTION]
OptionalCap: TypeAlias = Annotated[float | None, _CAP.or_none()]
Flag: TypeAlias = Annotated[bool, AttributeType("True or False", "bool", _flag)]
Real: TypeAlias = Annotated[float, _REAL]
OptionalReal: TypeAlias = Annotated[float | None, _REAL.or_none()]
Scalar: TypeAlias = Annotated[int | float, _NUMBER]
OptionalScalar: TypeAlias = Annotated[int | float | None, _NUMBER.or_none()]
Bounds: TypeAlias = Annotated[tuple[int | None, ...], _BOUNDS]
OptionalBounds: TypeAlias = Annotated[tuple[int | None, ...] | None, _BOUNDS.or_none()]
Pair: TypeAlias = Annotated[int | tuple[int, int], _POSITIVE_PAIR]
OptionalPair: TypeAlias = Annotated[int | tuple[int, int] | None, _POSITIVE_PAIR.or_none()]
Padding: TypeAlias = Annotated[int | tuple[int, int], _PADDING]
Widths: TypeAlias = Annotated[tuple[tuple[int, int], ...], _WIDTHS]
DTypeName: TypeAlias = Annotated[
    str, AttributeType("a dtype", "DTypeLike", lambda v: NAMES[as_dtype(v)])
]
ChannelFormat: TypeAlias = Annotated[str, _choice("NCHW", "NHWC", "NCDHW", any_case=True)]
ImageFormat: TypeAlias = Annotated[str, _choice("NCHW", "NHWC", any_case=True)]
Approximation: TypeAlias = Annotated[str, _choice("none", "tanh")]
LossReduction: TypeAlias = Annotated[str, _choice("mean", "sum", "none")]
SignalFormat: TypeAlias = Annotated[str, _choice("NCL", "NLC", any_case=True)]
Interpolation: TypeAlias = Annotated[str, _choice("nearest", "bilinear")]
