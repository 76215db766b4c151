"""What the kinds of job write their wire forms in. Turning those into bytes is `wire`'s work.

A form is a type that msgspec checks while it decodes. Every list has a bound, which msgspec tests
before it builds the list: a byte of msgpack can otherwise cost seventy of memory. What has no
natural bound stays `Raw` until it is measured.
"""

from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from msgspec import Meta, Raw, Struct

from ..dtypes import Array
from ..errors import OpwireError
from ..program import Attrs

# Wider than anything the engine accepts, so that its own messages are the ones people see.
FEW = Meta(max_length=64)
MANY = Meta(max_length=100_000)

Name: TypeAlias = Annotated[str, Meta(max_length=4096)]
Sizes: TypeAlias = Annotated[tuple[int, ...], FEW]

# As empty as `Raw()`, which msgspec cannot put in a schema.
ABSENT = cast(Raw, b"")

_Entry = TypeVar("_Entry")


class Form(Struct, forbid_unknown_fields=True, omit_defaults=True, gc=False):
    """A map of a request, in which an unknown key is an error."""


class TensorForm(Form):
    """`data` is little-endian and in C order. `pad` is ignored; it serves to align `data`."""

    dtype: Name
    shape: Sizes
    data: memoryview
    pad: Raw = ABSENT


class NodeForm(Form):
    """One op of a program. `inputs` are the numbers of earlier values.

    With `grad_outputs`, numbered likewise, its results are the gradients of its float inputs.
    """

    op: Name
    inputs: Annotated[tuple[int | None, ...], MANY]
    attrs: Raw = ABSENT
    grad_outputs: Annotated[tuple[int | None, ...], MANY] | None = None


class Plain(NamedTuple):
    """Marks a dict or list of an outgoing job that has no tensors: it is encoded in one go."""

    value: object


class FormReader(Protocol):
    """Decodes the parts of a form, and keeps count of what a request's descriptions cost."""

    def tensor(self, form: TensorForm, /) -> Array: ...

    def scalar(self, form: TensorForm, /) -> np.generic: ...

    def attrs(self, raw: Raw) -> Attrs: ...

    def nodes(self, raw: Raw) -> list[NodeForm]: ...

    def count(self, entries: int, raw: Raw = ABSENT) -> None:
        """Charges the request for so many list entries, and for attributes."""


def read_each(
    key: str, read: Callable[[_Entry], Any], entries: Iterable[_Entry | None]
) -> list[Any]:
    """`read` of each entry that is not nil. An error says which entry it was."""
    values: list[Any] = []
    try:
        for entry in entries:
            values.append(None if entry is None else read(entry))
    except OpwireError as error:
        raise type(error)(f"{key}[{len(values)}]: {error}") from None
    return values
