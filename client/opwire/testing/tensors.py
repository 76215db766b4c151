"""The tensors in a test's `inputs` and `outputs`."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from opwire.convert import as_tensor
from opwire_kernels.dtypes import ALL_FLOATS, BFLOAT16, Array
from opwire_kernels.errors import InvalidArgument, brief


class NamedTensor(NamedTuple):
    """One entry of `inputs` or `outputs`, or one item of an entry that is a list."""

    slot: str
    """The entry's key."""
    name: str
    """The item's own name, or else the entry's key."""
    value: Any
    is_listed: bool = False

    def is_among(self, names: Collection[str]) -> bool:
        return self.slot in names or self.name in names


def named_tensors(entries: Mapping[str, Any], role: str) -> list[NamedTensor]:
    """Paddle writes several tensors under one key as `[(name, array), ...]`."""
    if not isinstance(entries, Mapping):
        raise InvalidArgument(f"expected self.{role} to be a dict, got {brief(entries)}")
    tensors = []
    for slot, value in entries.items():
        if isinstance(value, list | tuple) and value and all(map(_is_pair, value)):
            tensors += [NamedTensor(slot, name, _without_lod(x), True) for name, x in value]
        else:
            tensors.append(NamedTensor(slot, slot, _without_lod(value)))
    return tensors


def listed(tensors: list[NamedTensor]) -> list[NamedTensor]:
    """Where an op takes or gives a list, the items of a test's list need no names."""
    unpacked = []
    for each in tensors:
        is_bare = not each.is_listed and isinstance(each.value, list | tuple)
        items = each.value if is_bare else [each.value]
        unpacked += [each._replace(value=item, is_listed=True) for item in items]
    return unpacked


def _is_pair(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) == 2 and isinstance(item[0], str)


def _without_lod(value: Any) -> Any:
    """`(array, lod)` gives the lengths of sequences in the array, which no op here reads."""
    is_pair = isinstance(value, tuple) and len(value) == 2
    has_lod = is_pair and isinstance(value[0], np.ndarray) and isinstance(value[1], list)
    return value[0] if has_lod else value


def require(names: Collection[str], tensors: Collection[NamedTensor], role: str) -> None:
    known = {name for each in tensors for name in (each.slot, each.name)}
    for name in names:
        if name not in known:
            raise InvalidArgument(f"expected an {role} among {sorted(known)}, got {name!r}")


def means_bfloat16(dtype: object) -> bool:
    return dtype in (np.uint16, "uint16")


def as_test_tensor(value: Any) -> Array:
    if isinstance(value, np.ndarray | np.generic) and value.dtype == np.uint16:
        return np.asarray(value).view(BFLOAT16)
    return np.asarray(as_tensor(value))


def as_test_array(result: Array) -> Array:
    """A result as Paddle's tests expect it."""
    return result.view(np.uint16) if result.dtype == BFLOAT16 else result


def is_float(tensor: Any) -> bool:
    return tensor is not None and tensor.dtype in ALL_FLOATS


def names_in(names: Collection[str] | str | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())
