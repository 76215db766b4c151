"""The small set of operations that back ends implement and ops are written in."""

# Importing a module registers its primitives, which `Value`'s operators look up by name.
from . import elementwise, library, movement, reductions, sorting, windows

__all__ = ["elementwise", "library", "movement", "reductions", "sorting", "windows"]
