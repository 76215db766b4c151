"""The examples that a caller gives as `inputs`, at each of the sizes and dtypes to try."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from opwire_kernels.errors import InvalidArgument, brief, suggestion

from .sizes import Dims, Sizes, combinations
from .text import assignments
from .user_code import call_user, error_with_line

USUAL_DTYPES = ("float32", "float16", "bfloat16")


class ExampleKey(NamedTuple):
    """All that is needed to make one example again."""

    number: int
    """Its place in a list of examples."""
    dtype: str | None
    """None leaves the example's dtypes as they are."""
    sizes: Sizes

    def label(self, variation: str) -> str:
        where = [f"inputs[{self.number}]"] * bool(self.number) + [assignments(self.sizes)]
        return ", ".join(filter(None, [variation, *where]))


@dataclass(frozen=True, slots=True)
class Examples:
    """Tuples of arguments, or a function that makes one."""

    given: Callable[..., Any] | Sequence[tuple[Any, ...]]
    dims: Dims

    @staticmethod
    def checked(inputs: object, dims: Dims) -> "Examples":
        if callable(inputs):
            _check_names(inputs, dims)
            return Examples(inputs, dims)
        if dims:
            raise InvalidArgument("validate: dims need a function as inputs, to make each size")
        if isinstance(inputs, list) and inputs and all(type(each) is tuple for each in inputs):
            return Examples(inputs, dims)
        return Examples([_as_arguments(inputs)], dims)

    @property
    def makes_dtypes(self) -> bool:
        """Whether it is a function that takes a dtype first."""
        return callable(self.given) and _dtype_parameter(self.given, self.dims) is not None

    def keys(self, dtypes: Sequence[str] | None, level: str, seed: int) -> list[list[ExampleKey]]:
        """The examples to try, for each dtype."""
        names = dtypes if dtypes is not None else USUAL_DTYPES if self.makes_dtypes else [None]
        numbers = range(1 if callable(self.given) else len(self.given))
        sizes = combinations(self.dims, level, seed)
        return [[ExampleKey(n, name, each) for n in numbers for each in sizes] for name in names]

    def arguments(self, key: ExampleKey, dtype: object) -> tuple[Any, ...]:
        """The example. `dtype` is the key's, as the caller's framework writes it."""
        if not callable(self.given):
            return self.given[key.number]
        parameter, keywords = _dtype_parameter(self.given, self.dims), dict[str, Any](key.sizes)
        by_name = parameter is not None and parameter.name == "dtype"
        keywords |= {"dtype": dtype} if by_name else {}
        first = [dtype] if parameter and not by_name else []
        try:
            return _as_arguments(call_user(self.given, *first, **keywords))
        except (MemoryError, InvalidArgument):
            raise
        except Exception as error:
            where = ", ".join(filter(None, [key.dtype, assignments(key.sizes)])) or "its one call"
            raise InvalidArgument(
                f"validate: inputs failed for {where}: {error_with_line(error)}"
            ) from error


def check_fixed(fixed: Collection[str], names: Collection[str]) -> None:
    for name in fixed:
        if name not in names:
            raise InvalidArgument(
                f"validate: expected fixed among {', '.join(names)}, got {brief(name)}"
                + suggestion(str(name), names)
            )


def _as_arguments(value: object) -> tuple[Any, ...]:
    arguments = tuple(value) if isinstance(value, tuple | list) else (value,)
    if not arguments or not (isinstance(value, tuple | list) or hasattr(value, "shape")):
        raise InvalidArgument(
            "validate: expected inputs as a tuple of arguments, a list of such tuples, or a "
            f"function that makes one, got {brief(value)}"
        )
    return arguments


def _dtype_parameter(function: Callable[..., Any], dims: Dims) -> inspect.Parameter | None:
    """The one named `dtype`, or else a first one that is no size and has no default."""
    parameters = inspect.signature(function).parameters
    first = next(iter(parameters.values()), None)
    is_spare = first and first.name not in dims and first.default is first.empty
    takes_position = first and first.kind in (first.POSITIONAL_ONLY, first.POSITIONAL_OR_KEYWORD)
    return parameters.get("dtype") or (first if is_spare and takes_position else None)


def _check_names(function: Callable[..., Any], dims: Dims) -> None:
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return
    for name in dims.keys() - parameters.keys():
        raise InvalidArgument(
            f"validate: dims has {name!r}, but inputs takes {', '.join(parameters) or 'nothing'}"
            + suggestion(name, parameters)
        )
