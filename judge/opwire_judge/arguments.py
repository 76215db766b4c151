"""A PyTorch function's arguments as plain data, for failure files and for requests."""

from collections.abc import Callable, Mapping
from typing import Any


def is_plain(value: object) -> bool:
    """Whether msgpack holds it as it is."""
    is_small = type(value) is int and abs(value) < 2**63
    return is_small or value is None or type(value) in (bool, float, str)


def pack_argument(value: object, other: Callable[[object], dict[str, Any]]) -> object:
    """Plain values stay as they are. Any other is a map of one key, which names its kind.

    `other` gives that map for what is no container, or raises `TypeError`.
    """
    if type(value) is dict and all(type(key) is str for key in value):
        return {"dict": {key: pack_argument(each, other) for key, each in value.items()}}
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        items = [pack_argument(each, other) for each in value]
        return {"list" if isinstance(value, list) else "tuple": items}
    return value if is_plain(value) else other(value)


def unpack_argument(value: Any, others: Mapping[str, Callable[[Any], object]]) -> object:
    """`others` has a function for each kind that is no container."""
    match value:
        case {"dict": dict(items)}:
            return {key: unpack_argument(each, others) for key, each in items.items()}
        case {"list": list(items)}:
            return [unpack_argument(each, others) for each in items]
        case {"tuple": list(items)}:
            return tuple(unpack_argument(each, others) for each in items)
        case dict() if len(value) == 1 and value.keys() <= others.keys():
            ((kind, content),) = value.items()
            return others[kind](content)
    return value
