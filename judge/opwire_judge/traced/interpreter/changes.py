"""Changes attributes of Triton and PyTorch for a while."""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

Change: TypeAlias = tuple[Any, str, Any]
"""An owner, the name of its attribute, and the value to give it."""

_ABSENT = object()


@contextlib.contextmanager
def changed(changes: Iterable[Change]) -> Iterator[None]:
    """Each launch makes some hundred changes, for which `mock.patch` is too slow."""
    before: list[Change] = []
    try:
        for owner, name, value in changes:
            old = type(owner) if name == "__class__" else vars(owner).get(name, _ABSENT)
            setattr(owner, name, value)
            before.append((owner, name, old))
        yield
    finally:
        for owner, name, old in reversed(before):
            if old is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, old)
