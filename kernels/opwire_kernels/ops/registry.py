"""`@op` and the registry that it fills. Nothing else lists ops."""

import inspect
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar, get_args, get_origin

from ..dtypes import BOOL, FLOAT32, INT32, INT64, NAMES, DType, compute_dtype, is_half
from ..errors import InvalidArgument, OpwireError, UnknownOp, UnsupportedDtype, brief, suggestion
from ..primitives.base import Value, working_for
from ..program import Attrs, as_shape
from .attributes import AttributeType


class _Also(NamedTuple):
    """Dtypes that a tensor may have beside the op's. Float32 goes only with a half type."""

    dtypes: tuple[DType, ...]


# A tensor annotated `Value` carries the op's dtype. These have dtypes of their own.
Condition: TypeAlias = Annotated[Value, (BOOL,)]
Indices: TypeAlias = Annotated[Value, (INT64, INT32)]

Statistic: TypeAlias = Annotated[Value, _Also((FLOAT32,))]
Parameter: TypeAlias = Annotated[Value | None, _Also((FLOAT32,))]
Mask: TypeAlias = Annotated[Value | None, _Also((BOOL, FLOAT32))]

Definition = TypeVar("Definition", bound=Callable[..., Value | tuple[Value, ...]])

OPS: dict[str, "Op"] = {}


class Op:
    """A public op: its definition, and what the definition's signature says about it."""

    def __init__(self, definition: Callable[..., Any], dtypes: Sequence[DType], widen: bool):
        self.name = definition.__name__.removesuffix("_")
        self.doc, _, self.example = (inspect.getdoc(definition) or "").partition("\n\n>>> ")
        """A docstring may end with a sample call, for the op's public docstring."""
        self.dtypes = tuple(dtypes)
        self._definition = definition
        self._widen = widen
        returned = inspect.signature(definition).return_annotation
        self.has_several_results = get_origin(returned) is tuple
        """Whether its definition, and so each call of it, gives a tuple."""
        self.kinds: dict[str, AttributeType] = {}
        self.own_dtypes: dict[int, tuple[DType, ...]] = {}
        """By position, the dtypes of the tensors that do not carry the op's."""
        self.other_dtypes: dict[int, tuple[DType, ...]] = {}
        """By position, what a tensor may have in place of the op's dtype."""
        tensors: list[inspect.Parameter] = []
        parameters = inspect.signature(definition).parameters.values()
        self.parameters = tuple(parameter.name for parameter in parameters)
        """In the order in which callers give them."""
        self.added = frozenset(p.name for p in parameters if p.kind is p.KEYWORD_ONLY)
        """Those that came after the op's release. At their defaults they are never sent."""
        for parameter in parameters:
            annotation = parameter.annotation
            note = get_args(annotation)[1] if get_origin(annotation) is Annotated else None
            if isinstance(note, AttributeType):
                self.kinds[parameter.name] = note
                continue
            if isinstance(note, _Also):
                self.other_dtypes[len(tensors)] = note.dtypes
            elif note:
                self.own_dtypes[len(tensors)] = note
            tensors.append(parameter)
        self.tensors = tuple(tensor.name for tensor in tensors)
        self._leading = sum(name not in self.added for name in self.tensors)
        self.required = sum(tensor.default is tensor.empty for tensor in tensors)
        self.variadic = get_origin(tensors[0].annotation) is list
        self.attributes = tuple(self.kinds)
        self.defaults = {
            p.name: p.default
            for p in parameters
            if p.name in self.kinds and p.default is not p.empty
        }
        self._required_attributes = [name for name in self.kinds if name not in self.defaults]

    @property
    def signature(self) -> str:
        """Such as `softmax(x; axis=-1)`: tensors, then attributes and any added tensor."""
        optional = [f"{name}=None" for name in self.tensors[self.required : self._leading]]
        tensors = ", ".join([*self.tensors[: self.required], *optional])
        attributes = ", ".join(
            name if name in self._required_attributes else f"{name}={self.defaults.get(name)!r}"
            for name in self.parameters[self._leading :]
        )
        return f"{self.name}({'; '.join(filter(None, [tensors, attributes]))})"

    def arguments(self, tensors: Sequence[Any]) -> tuple[list[Any], dict[str, Any]]:
        """A job's flat tensors as a call takes them: by position, and by name."""
        if self.variadic:
            return [list(tensors)], {}
        named = zip(self.tensors[self._leading :], tensors[self._leading :], strict=False)
        return list(tensors[: self._leading]), {name: x for name, x in named if x is not None}

    def describe(self) -> dict[str, Any]:
        """The op as JSON."""
        attrs = [
            {"name": name, "expects": kind.expected, "required": name not in self.defaults}
            | ({"default": self.defaults[name]} if name in self.defaults else {})
            for name, kind in self.kinds.items()
        ]
        inputs = [
            {"name": name, "required": position < self.required, "variadic": self.variadic}
            for position, name in enumerate(self.tensors)
        ]
        return {
            "name": self.name,
            "signature": self.signature,
            "doc": self.doc,
            "dtypes": [NAMES[dtype] for dtype in self.dtypes],
            "inputs": inputs,
            "attrs": attrs,
        }

    def blame(self, error: OpwireError) -> OpwireError:
        """`error` with this op's name in front."""
        return type(error)(f"{self.name}: {error}")

    def check_attrs(self, attrs: Attrs) -> dict[str, Any]:
        """The attributes given, checked and made plain."""
        try:
            checked = {name: self._kind(name).check(name, value) for name, value in attrs.items()}
            for name in self._required_attributes:
                if name not in checked:
                    raise InvalidArgument(f"expected the attribute {name!r}, got none")
        except OpwireError as error:
            raise self.blame(error) from None
        for name in self.added:
            if name in checked and checked[name] == self.defaults[name]:
                del checked[name]
        return checked

    def _kind(self, name: str) -> AttributeType:
        if name not in self.kinds:
            raise InvalidArgument(
                f"unknown attribute {brief(name)}; the signature is {self.signature}"
                + suggestion(str(name), self.kinds)
            )
        return self.kinds[name]

    def apply(self, tensors: Sequence[Value | None], attrs: Attrs) -> list[Value]:
        """Checks everything, and expands the op into primitives. It gives each result."""
        attrs = self.check_attrs(attrs)
        try:
            self._check_count(tensors)
            dtype = self._check_dtypes(tensors)
            with working_for(self.name):
                results = self._expand(tensors, attrs, dtype)
            for result in results:
                as_shape(result.shape)
        except OpwireError as error:
            raise self.blame(error) from None
        return results

    def _expand(self, tensors: Sequence[Value | None], attrs: Attrs, dtype: DType) -> list[Value]:
        widen = self._widen and is_half(dtype)
        if widen:
            tensors = [x and x.astype(compute_dtype(x.dtype)) for x in tensors]
        positional, named = self.arguments(tensors)
        result = self._definition(*positional, **named, **attrs)
        results = result if self.has_several_results else [result]
        return [y.astype(dtype) if widen and y.dtype == FLOAT32 else y for y in results]

    def _check_count(self, tensors: Sequence[Value | None]) -> None:
        required = max(len(tensors), 1) if self.variadic else self.required
        most = len(tensors) if self.variadic else len(self.tensors)
        if not required <= len(tensors) <= most:
            wanted = (
                "1 or more" if self.variadic else " to ".join(map(str, sorted({required, most})))
            )
            raise InvalidArgument(
                f"expected {wanted} input tensor(s), as in {self.signature}, got {len(tensors)}"
            )
        if None in tensors[:required]:
            name = self.tensors[0 if self.variadic else tensors.index(None)]
            raise InvalidArgument(f"expected a tensor for {name}, got None")

    def _check_dtypes(self, tensors: Sequence[Value | None]) -> DType:
        data: dict[DType, None] = {}
        for position, tensor in enumerate(tensors):
            if position in self.own_dtypes and tensor:
                _check_dtype(self.tensors[position], tensor.dtype, self.own_dtypes[position])
            elif tensor and not self._is_other_dtype(position, tensor.dtype, tensors[0]):
                data[tensor.dtype] = None
        dtype, *others = data
        if others:
            raise InvalidArgument(
                f"expected tensors of one dtype, got {' and '.join(map(NAMES.__getitem__, data))}; "
                "convert with cast"
            )
        _check_dtype("a dtype", dtype, self.dtypes)
        return dtype

    def _is_other_dtype(self, position: int, dtype: DType, first: Value | None) -> bool:
        is_beside_half = first is not None and is_half(first.dtype)
        return dtype in self.other_dtypes.get(position, ()) and (is_beside_half or dtype != FLOAT32)


def _check_dtype(what: str, dtype: DType, allowed: Sequence[DType]) -> None:
    if dtype not in allowed:
        listed = ", ".join(NAMES[each] for each in allowed)
        raise UnsupportedDtype(f"expected {what} in ({listed}), got {NAMES[dtype]}")


def op(dtypes: Sequence[DType], widen: bool = True) -> Callable[[Definition], Definition]:
    """Registers a definition under its name, less a trailing underscore.

    With `widen`, it sees half tensors as float32, and its results are rounded back once. The
    definition itself is returned, so that one op can be written in terms of another.
    """

    def register(definition: Definition) -> Definition:
        entry = Op(definition, dtypes, widen)
        OPS[entry.name] = entry
        return definition

    return register


def lookup(name: str) -> Op:
    try:
        return OPS[name]
    except (KeyError, TypeError):
        raise UnknownOp(f"unknown op {brief(name)}{suggestion(str(name), OPS)}") from None
