"""opwire's HTTP server. Run it with `opwire serve`, or from Python with the names below."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .app import create_app
    from .private import background
    from .running import serve
    from .settings import Settings

if sys.platform == "win32":
    raise ImportError("opwire's server does not run on Windows; use Linux, WSL or macOS")

__all__ = ["Settings", "background", "create_app", "serve"]

_MODULES = {
    "Settings": "settings",
    "background": "private",
    "create_app": "app",
    "serve": "running",
}


def __getattr__(name: str) -> Any:
    """Imports on first use: every worker imports this package, and none needs FastAPI."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f".{_MODULES[name]}", __name__), name)
