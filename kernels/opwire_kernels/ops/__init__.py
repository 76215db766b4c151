"""The public ops, by family, written in primitives."""

import importlib
import pkgutil

from .registry import OPS, Op, lookup

__all__ = ["OPS", "Op", "lookup"]

# Importing a family registers its ops.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
